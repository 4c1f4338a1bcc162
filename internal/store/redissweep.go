package store

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
)

// A sweep goes through all keys. It deletes the records that have expired, and brings the indexes
// into line with the others. Each step is whole by itself, so a sweep may be killed, or run twice at once.

const (
	// sweptKey lasts for a while after a sweep, and spares other gateways theirs.
	sweptKey = keyPrefix + "v2:swept"

	redisSweepStep = 500
	// restFactor is how many times as long as a step a sweep rests after it, so that it
	// leaves Redis to the calls.
	restFactor = 9
	// upkeepPause is short, so that lists work soon after Redis does, and a lost index is soon back.
	upkeepPause = time.Second
)

var errScanForbidden = errors.New("the Redis user may not run SCAN")

// StartSweeping begins the migration and the upkeep that ownership needs. They last until Close.
func (r *Redis) StartSweeping() {
	r.startSweeping.Do(func() {
		time.AfterFunc(migrationWait, func() { close(r.migration.waitOver) })
		s := &sweeper{connection: r.connection, failureLog: rate.Sometimes{Interval: soonSweep}}
		r.stopSweeping = periodic.Start(context.Background(), 0, s.run)
	})
}

type sweeper struct {
	*connection
	failureLog rate.Sometimes
	// hasSwept says that this gateway has finished a sweep. Its first is not left to another.
	hasSwept bool
	due      time.Time
	// lastMending is when a sweep last began because an index had lost an entry.
	lastMending time.Time
}

// run migrates and sweeps if that is due, and returns the pause until the next time.
func (s *sweeper) run(ctx context.Context) time.Duration {
	mends := time.Since(s.lastMending) > soonSweep && s.entriesLost.Swap(false)
	if mends {
		s.lastMending = time.Now()
	} else if time.Now().Before(s.due) {
		return upkeepPause
	}
	event, failure, pause, err := "store_not_migrated", "the store was not migrated", upkeepPause, s.migrate(ctx)
	if err == nil && (mends || !s.hasSwept || s.client.Exists(ctx, sweptKey).Val() == 0) {
		event, failure, pause, err = "store_not_swept", "the store was not swept", soonSweep, s.sweep(ctx)
	}
	switch {
	case errors.Is(err, errScanForbidden):
		s.migration.giveUp()
		s.logger().Warn("without SCAN, expired records are deleted only when their caller lists its tasks or reaches max_tasks, and records from earlier releases are not migrated", zap.String("event", "scan_forbidden"), zap.Error(err))
		pause = sweepInterval
	case err != nil:
		s.logFailure(ctx, event, failure, err)
	default:
		pause = sweepInterval
	}
	s.due = time.Now().Add(pause)
	return upkeepPause
}

func (s *sweeper) logFailure(ctx context.Context, event, message string, err error) {
	if ctx.Err() == nil {
		s.failureLog.Do(func() { s.logger().Error(message, zap.String("event", event), zap.Error(err)) })
	}
}

func (s *sweeper) sweep(ctx context.Context) error {
	// One gateway whose clock is ahead must not delete what the others still use.
	now := time.Now()
	if redisNow, err := s.client.Time(ctx).Result(); err == nil && redisNow.Before(now) {
		now = redisNow
	}
	rest := resting(ctx)
	err := s.scan(ctx, func(view *Redis, found keysByKind) error {
		defer rest()
		return errors.Join(view.persist(ctx, found), view.sweepRecords(ctx, found[recordKind], now))
	})
	if err != nil {
		return err
	}
	err = s.scan(ctx, func(view *Redis, found keysByKind) error {
		defer rest()
		var errs []error
		for _, index := range found[indexKind] {
			errs = append(errs, view.prune(ctx, index, now, rest))
		}
		for _, index := range found[earlierIndexKind] {
			errs = append(errs, view.pruneEarlier(ctx, index, rest))
		}
		return errors.Join(errs...)
	})
	if err == nil {
		s.hasSwept = true
		// A store that cannot be written may do without the note, which only saves work.
		s.client.Set(ctx, sweptKey, "", sweepInterval*3/4)
	}
	return err
}

// resting returns a function that pauses in proportion to the work since its last pause.
func resting(ctx context.Context) (rest func()) {
	resumed := time.Now()
	return func() {
		select {
		case <-ctx.Done():
		case <-time.After(min(restFactor*time.Since(resumed), time.Second)):
		}
		resumed = time.Now()
	}
}

// keysByKind holds the keys that one step of a scan has found in one view.
type keysByKind map[string][]Key

// scan visits all keys of ownership, some at a time. In a cluster, it goes through one
// master after the other.
func (c *connection) scan(ctx context.Context, visit func(*Redis, keysByKind) error) error {
	cluster, ok := c.client.(*redis.ClusterClient)
	if !ok {
		return c.scanNode(ctx, c.client, visit)
	}
	var oneAtATime sync.Mutex
	return cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		return c.scanNode(ctx, node, visit)
	})
}

func (c *connection) scanNode(ctx context.Context, node redis.Cmdable, visit func(*Redis, keysByKind) error) error {
	for cursor, begun := uint64(0), false; cursor != 0 || !begun; begun = true {
		names, next, err := node.Scan(ctx, cursor, keyPrefix+"*", redisSweepStep).Result()
		if redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command") { // as it is if it has been renamed
			return fmt.Errorf("%w: %w", errScanForbidden, err)
		} else if err != nil {
			return err
		}
		for prefix, found := range groupByView(names) {
			if err := visit(c.view(prefix), found); err != nil {
				return err
			}
		}
		cursor = next
	}
	return nil
}

// groupByView returns the keys of ownership among some names, by the prefix of their view.
func groupByView(names []string) map[string]keysByKind {
	views := map[string]keysByKind{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) { // SCAN may repeat a name
		for _, kind := range [...]string{recordKind, indexKind, earlierIndexKind, version1Kind} {
			prefix, digits, ok := strings.Cut(name, kind)
			key, err := hex.DecodeString(digits)
			if !ok || err != nil || len(key) != len(Key{}) {
				continue
			}
			if views[prefix] == nil {
				views[prefix] = keysByKind{}
			}
			views[prefix][kind] = append(views[prefix][kind], Key(key))
		}
	}
	return views
}

// persist removes any TTL from records and indexes, as that would let Redis evict them.
func (r *Redis) persist(ctx context.Context, found keysByKind) error {
	pipeline := r.client.Pipeline()
	for _, kind := range [...]string{recordKind, indexKind, earlierIndexKind} {
		for _, name := range r.names(kind, found[kind]) {
			pipeline.Persist(ctx, name)
		}
	}
	_, err := pipeline.Exec(ctx)
	return err
}

// sweepRecords deletes those that have expired, and restores the entries of the others.
func (r *Redis) sweepRecords(ctx context.Context, keys []Key, now time.Time) error {
	records, err := r.lookUp(ctx, keys, now)
	if err != nil {
		return err
	}
	var expired, others []Change
	for i, record := range records {
		if c := (Change{Key: keys[i], Record: record}); record.Exists() {
			others = append(others, c)
		} else {
			expired = append(expired, c)
		}
	}
	if _, err := r.Shrink(ctx, expired); err != nil {
		return err
	}
	if _, err := r.mend(ctx, others); !takesNoWrites(err) { // a full store needs the rest of its sweep
		return err
	}
	return nil
}

// prune removes the entries that still count although their records are gone. A list removes the
// others as it meets them.
func (r *Redis) prune(ctx context.Context, index Key, now time.Time, rest func()) error {
	for _, section := range ByExpiry {
		err := EachRecord(ctx, r, index, Span{Section: section, Before: Position{At: now}}, func([]Entry, []Record) error {
			rest()
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

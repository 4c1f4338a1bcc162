package store

import (
	"context"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
)

// A sweep goes through all keys, and deletes the records that have expired and their index
// entries. Each step is whole by itself, so a sweep may be killed, or run twice at once.

const (
	// sweptKey lasts for a while after a sweep, and spares other gateways theirs.
	sweptKey = keyPrefix + "v2:swept"

	redisSweepStep = 500
	// restFactor is how many times as long as a step a sweep rests after it, so that it
	// leaves Redis to the calls.
	restFactor = 9
	// migrationRetry is short, so that lists work soon after Redis does.
	migrationRetry = time.Second
)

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
}

// run migrates and sweeps if that is due, and returns the pause until the next time.
func (s *sweeper) run(ctx context.Context) time.Duration {
	if err := s.migrate(ctx); err != nil {
		s.logFailure(ctx, "the store was not migrated", err)
		return migrationRetry
	}
	if s.hasSwept && s.client.Exists(ctx, sweptKey).Val() > 0 {
		return sweepInterval
	}
	if err := s.sweep(ctx); err != nil {
		s.logFailure(ctx, "the store was not swept", err)
		return soonSweep
	}
	s.hasSwept = true
	// A store that cannot be written may do without the note, which only saves work.
	s.client.Set(ctx, sweptKey, "", sweepInterval*3/4)
	return sweepInterval
}

func (s *sweeper) logFailure(ctx context.Context, message string, err error) {
	if ctx.Err() == nil {
		s.failureLog.Do(func() { s.logger().Error(message, zap.Error(err)) })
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
		return errors.Join(view.persist(ctx, found), view.deleteExpired(ctx, found[recordKind], now))
	})
	if err != nil {
		return err
	}
	return s.scan(ctx, func(view *Redis, found keysByKind) error {
		defer rest()
		for _, index := range found[indexKind] {
			if err := view.prune(ctx, index, rest); err != nil {
				return err
			}
		}
		return nil
	})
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
		if err != nil {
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
		for _, kind := range [...]string{recordKind, indexKind, version1Kind} {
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
	for _, name := range slices.Concat(r.names(recordKind, found[recordKind]), r.names(indexKind, found[indexKind])) {
		pipeline.Persist(ctx, name)
	}
	_, err := pipeline.Exec(ctx)
	return err
}

func (r *Redis) deleteExpired(ctx context.Context, keys []Key, now time.Time) error {
	records, err := r.lookUp(ctx, keys, now)
	if err != nil {
		return err
	}
	var changes []Change
	for i, record := range records {
		if !record.Exists() {
			changes = append(changes, Change{Key: keys[i], Record: record})
		}
	}
	_, err = r.Swap(ctx, changes) // after a conflict, the next sweep does it
	return err
}

// prune removes the entries of an index whose records have been deleted.
func (r *Redis) prune(ctx context.Context, index Key, rest func()) error {
	return EachEntry(ctx, r, index, func(entries []Entry, records []Record) error {
		defer rest()
		var changes []Change
		for i, entry := range entries {
			if records[i].stored == "" {
				changes = append(changes, Change{Key: entry.Key, Record: records[i], Index: index, Name: entry.Name})
			}
		}
		_, err := r.Swap(ctx, changes) // after a conflict, the next sweep does it
		return err
	})
}

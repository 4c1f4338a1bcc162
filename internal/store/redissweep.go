package store

import (
	"context"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
)

// A sweep goes through all keys. It migrates the records of version 1, which old
// gateways may still be writing, and removes the index entries of expired records.
// Each step is whole by itself, so a sweep may be killed, or run twice at once.

const (
	// migratedKey says that some gateway has finished a sweep.
	migratedKey = keyPrefix + "v2:migrated"
	// sweptKey lasts for a while after a sweep, and spares other gateways theirs.
	sweptKey = keyPrefix + "v2:swept"

	redisSweepStep = 500
	// restFactor is how many times as long as a step a sweep rests after it, so that it
	// leaves Redis to the calls. Only the migration, which lists wait for, does not rest.
	restFactor = 9
	// migrationWait is how long after its start lists wait for a gateway's first sweep.
	migrationWait = time.Second
	// firstSweepRetry is short, so that lists work soon after Redis does.
	firstSweepRetry = time.Second
)

var errMigrating = errors.New("the records of format version 1 are still being migrated")

// StartSweeping begins the upkeep that ownership needs. It lasts until Close.
func (r *Redis) StartSweeping() {
	r.startSweeping.Do(func() {
		time.AfterFunc(migrationWait, func() { close(r.waited) })
		s := &sweeper{connection: r.connection, needed: true}
		r.stopSweeping = repeat(0, s.run)
	})
}

// Migrated implements [Owners].
func (r *Redis) Migrated(ctx context.Context) error {
	select {
	case <-r.scanned:
	case <-r.waited:
	case <-ctx.Done():
	}
	if r.hasSwept() {
		return nil
	}
	// Another gateway may have finished a sweep.
	found, err := r.client.Exists(ctx, migratedKey).Result()
	if err == nil && found == 0 {
		err = errMigrating
	}
	return failed(err)
}

// hasSwept reports whether this gateway has finished a sweep.
func (c *connection) hasSwept() bool {
	select {
	case <-c.scanned:
		return true
	default:
		return false
	}
}

type sweeper struct {
	*connection
	// complained is when a failure was last logged.
	complained time.Time
	// needed says that the next sweep is not to be left to another gateway.
	needed bool
	// inherited says that the current sweep has found records of version 1.
	inherited atomic.Bool
}

// run sweeps if that is due, and returns the pause until the next time.
func (s *sweeper) run(ctx context.Context) time.Duration {
	if !s.needed && s.client.Exists(ctx, sweptKey).Val() > 0 {
		return sweepInterval
	}
	first := !s.hasSwept()
	s.inherited.Store(false)
	if err := s.sweep(ctx); err != nil {
		if ctx.Err() == nil && time.Since(s.complained) >= soonSweep {
			s.complained = time.Now()
			s.logger().Error("the store was not swept", zap.Error(err))
		}
		if first {
			return firstSweepRetry
		}
		return soonSweep
	}
	if first {
		close(s.scanned)
	}
	// These only save work, so a store that cannot be written may do without them.
	s.client.Set(ctx, migratedKey, "", 0)
	s.client.Set(ctx, sweptKey, "", sweepInterval*3/4)

	// In a rolling upgrade, old gateways outlive the start of a new one.
	if s.needed = first || s.inherited.Load(); s.needed {
		return soonSweep
	}
	return sweepInterval
}

func (s *sweeper) sweep(ctx context.Context) error {
	migrated := s.client.Exists(ctx, migratedKey).Val() > 0
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error { return s.sweepNode(ctx, node, migrated) })
	}
	return s.sweepNode(ctx, s.client, migrated)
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

func (s *sweeper) sweepNode(ctx context.Context, node redis.Cmdable, migrated bool) error {
	rest := func() {}
	if migrated {
		rest = resting(ctx)
	}
	for cursor, begun := uint64(0), false; cursor != 0 || !begun; begun = true {
		rest()
		names, next, err := node.Scan(ctx, cursor, keyPrefix+"*", redisSweepStep).Result()
		owners := map[Key]bool{}
		for _, name := range names {
			// Version 1 has no keys in a cluster, where all have a longer prefix.
			if prefix, key, ok := parseName(name, ownerKind); ok && prefix == keyPrefix {
				owners[key] = true
			} else if prefix, key, ok := parseName(name, indexKind); ok && err == nil {
				err = s.view(prefix).prune(ctx, key, rest)
			}
		}
		if err == nil {
			err = s.migrate(ctx, slices.Collect(maps.Keys(owners)))
		}
		if cursor = next; err != nil {
			return err
		}
	}
	return nil
}

func parseName(name, kind string) (prefix string, _ Key, ok bool) {
	prefix, digits, ok := strings.Cut(name, kind)
	key, err := hex.DecodeString(digits)
	if !ok || err != nil || len(key) != len(Key{}) {
		return "", Key{}, false
	}
	return prefix, Key(key), true
}

// migrate gives the version 1 records among some keys their detail, and their owners
// a new record under [InheritanceKey], all at once.
func (s *sweeper) migrate(ctx context.Context, keys []Key) error {
	r := s.view(keyPrefix)
	for {
		records, err := r.Lookup(ctx, keys)
		if err != nil {
			return err
		}
		found := heirs{}
		var changes []Change
		for i, record := range records {
			if found.add(record); record.fromVersion1 {
				changes = append(changes, Change{Key: keys[i], Record: record})
			}
		}
		if len(changes) == 0 {
			return nil
		}
		s.inherited.Store(true)

		var noteKeys []Key
		owners := slices.Collect(maps.Keys(found))
		for _, owner := range owners {
			noteKeys = append(noteKeys, InheritanceKey(owner))
		}
		notes, err := r.Lookup(ctx, noteKeys)
		if err != nil {
			return err
		}
		for i, note := range notes {
			if note.Owner = RandomKey(); found[owners[i]].After(note.Expires) {
				note.Expires = found[owners[i]]
			}
			changes = append(changes, Change{Key: noteKeys[i], Record: note})
		}
		if swapped, err := r.Swap(ctx, changes); swapped || err != nil {
			return err
		}
	}
}

// prune removes the entries of an index whose records are gone.
func (r *Redis) prune(ctx context.Context, index Key, rest func()) error {
	return EachEntry(ctx, r, index, func(entries []Entry, records []Record) error {
		defer rest()
		var changes []Change
		for i, entry := range entries {
			if !records[i].Exists() {
				changes = append(changes, Change{Key: entry.Key, Record: records[i], Index: index, Name: entry.Name})
			}
		}
		_, err := r.Swap(ctx, changes) // after a conflict, the next sweep does it
		return err
	})
}

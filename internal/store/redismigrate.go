package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file brings a Redis to the current format, in the background and while calls go on.
// Each step is whole by itself, so a migration may be killed, or run twice at once.

const (
	// formatKey holds the format version, once some gateway has finished the migration.
	formatKey = keyPrefix + "format"
	// version1Kind is that of the records of format 1. Format 2 wrote such a record beside
	// each of its own. The migration leaves them to their TTL.
	version1Kind = "v1:owner:"

	// migrationWait is how long after a gateway's start calls wait for the migration.
	migrationWait = time.Second
)

var errMigrating = errors.New("its records are still being migrated to format " + formatVersion)

// migration says how far the migration is, as this gateway knows it.
type migration struct {
	// done ends when finish is called.
	done   context.Context
	finish context.CancelFunc
	// waitOver is closed when calls no longer wait for that.
	waitOver chan struct{}
	// forbidden ends when giveUp is called, as Redis does not let the gateway go through its keys.
	forbidden context.Context
	giveUp    context.CancelFunc
}

func newMigration() migration {
	done, finish := context.WithCancel(context.Background())
	forbidden, giveUp := context.WithCancel(context.Background())
	return migration{done, finish, make(chan struct{}), forbidden, giveUp}
}

func (m migration) isDone() bool { return m.done.Err() != nil }

// MayHoldEarlier implements [Owners]. Gateways of several releases may share one Redis.
func (*Redis) MayHoldEarlier() bool { return true }

// Migrated implements [Owners]. A migration that is forbidden holds nothing up, since most stores
// have nothing to migrate. Records of earlier formats are found without it.
func (r *Redis) Migrated(ctx context.Context) error {
	select {
	case <-r.migration.done.Done():
	case <-r.migration.forbidden.Done():
	case <-r.migration.waitOver:
	case <-ctx.Done():
	}
	if r.migration.isDone() || r.migration.forbidden.Err() != nil {
		return nil
	}
	err := r.readFormat(ctx) // another gateway may have finished the migration
	if err == nil && !r.migration.isDone() {
		err = errMigrating
	}
	return failed(err)
}

// readFormat finds out whether the migration is done, and refuses a later format.
func (c *connection) readFormat(ctx context.Context) error {
	version, err := c.client.Get(ctx, formatKey).Result()
	switch {
	case errors.Is(err, redis.Nil), version == "3":
		return nil
	case err != nil:
		return err
	case version != formatVersion:
		return fmt.Errorf("%w: it has format version %.20q, and this release reads up to %q", ErrUnfit, version, formatVersion)
	}
	c.migration.finish()
	return nil
}

// migrate does nothing if the store has the current format.
func (c *connection) migrate(ctx context.Context) error {
	if err := c.readFormat(ctx); err != nil || c.migration.isDone() {
		return err
	}
	err := c.scan(ctx, func(view *Redis, found keysByKind) error {
		keys := slices.Concat(found[recordKind], found[version1Kind])
		slices.SortFunc(keys, func(a, b Key) int { return bytes.Compare(a[:], b[:]) })
		return errors.Join(view.persist(ctx, found), view.migrateRecords(ctx, slices.Compact(keys)))
	})
	if err != nil {
		return err
	}
	// A store that cannot be written may do without the note, which only saves work.
	c.client.Set(ctx, formatKey, formatVersion, 0)
	c.migration.finish()
	return nil
}

// withVersion1 adds to a record what its key has in format 1.
func withVersion1(record Record, value string, now time.Time) (Record, error) {
	version1, err := decodeStored(value, now)
	switch {
	case !version1.Exists():
	case !record.Exists():
		version1.stored = record.stored
		return version1, nil
	case version1.Owner == record.Owner && version1.Expires.After(record.Expires):
		record.Expires, record.fromVersion1 = version1.Expires, true
	}
	return record, err
}

// migrateRecords writes the records of format 1 among some keys anew, together with the
// notes that the records need.
func (r *Redis) migrateRecords(ctx context.Context, keys []Key) error {
	for {
		records, err := r.lookUp(ctx, keys, time.Now())
		if err != nil {
			return err
		}
		needed := notes{}
		var changes []Change
		for i, record := range records {
			needed.addFor(record)
			if record.fromVersion1 {
				changes = append(changes, Change{Key: keys[i], Record: record})
			}
		}
		noteKeys := slices.Collect(maps.Keys(needed))
		stored, err := r.lookUp(ctx, noteKeys, time.Now())
		if err != nil {
			return err
		}
		for i, key := range noteKeys {
			changes = append(changes, Change{Key: key, Record: merge(stored[i], needed[key])})
		}
		if swapped, err := r.Swap(ctx, changes); swapped || err != nil {
			return err
		}
	}
}

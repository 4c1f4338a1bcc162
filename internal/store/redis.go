package store

import (
	"context"
	"encoding/hex"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// The name of a Redis key is keyPrefix, one of these kinds and a hash. A kind begins with
// the format version that introduced it.
//
// Records and indexes have no TTL, because a full Redis with a volatile-* policy evicts
// the keys that have one. A record holds its own expiry, and the sweep deletes it.
const (
	keyPrefix        = "a2a:"
	recordKind       = "v2:detail:"
	indexKind        = "v4:index:"
	earlierIndexKind = "v2:index:"
	windowKind       = "v1:rate:"
	slotsKind        = "v1:streams:"
)

// Redis is the store that replicas of the gateway share.
type Redis struct {
	*connection
	prefix  string
	health  writeHealth
	fitness fitness
}

// connection is what the views of one Redis have in common.
type connection struct {
	client redis.UniversalClient
	views  sync.Map // of *Redis, by prefix
	logger Logger

	startSweeping sync.Once
	stopSweeping  func()
	migration     migration
	// entriesLost asks for a sweep, as an index has been found to lack an entry.
	entriesLost atomic.Bool
	// ownCounts counts calls while Redis refuses to.
	ownCounts *Memory
}

// OpenRedis returns a store that connects when it is first used. In a cluster, only
// the views from [Redis.ForAgent] work.
func OpenRedis(config RedisConfig, logger Logger) (*Redis, error) {
	connect, err := config.connector()
	if err != nil {
		return nil, err
	}
	c := &connection{client: connect(), logger: logger, stopSweeping: func() {}, migration: newMigration(), ownCounts: NewMemory()}
	return c.view(keyPrefix), nil
}

func (c *connection) view(prefix string) *Redis {
	view, _ := c.views.LoadOrStore(prefix, &Redis{connection: c, prefix: prefix})
	return view.(*Redis)
}

// ForAgent returns the store as an agent uses it. In a cluster, all of an agent's keys
// are in one slot, because a script can change no others together.
func (r *Redis) ForAgent(name string) *Redis {
	if _, clustered := r.client.(*redis.ClusterClient); !clustered {
		return r
	}
	tag := Hash("agent", name)
	return r.view(keyPrefix + "{" + hex.EncodeToString(tag[:4]) + "}:")
}

func (r *Redis) name(kind string, key Key) string {
	return r.prefix + kind + hex.EncodeToString(key[:])
}

// Lookup implements [Owners].
func (r *Redis) Lookup(ctx context.Context, keys []Key) ([]Record, error) {
	if err := r.CheckFitness(ctx); err != nil {
		return nil, failed(err)
	}
	records, err := r.lookUp(ctx, keys, time.Now())
	return records, failed(err)
}

// lookUp treats the records that have expired by now as absent.
func (r *Redis) lookUp(ctx context.Context, keys []Key, now time.Time) ([]Record, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	names := r.names(recordKind, keys)
	migrating := !r.migration.isDone()
	if migrating {
		names = append(names, r.names(version1Kind, keys)...)
	}
	values, err := r.values(ctx, names)
	records := make([]Record, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		records[i], err = decodeStored(values[i], now)
		if migrating && err == nil {
			records[i], err = withVersion1(records[i], values[len(keys)+i], now)
		}
	}
	return records, err
}

// values returns "" for a key that does not exist.
func (r *Redis) values(ctx context.Context, names []string) ([]string, error) {
	values := make([]string, len(names))
	// While a cluster moves the agent's slot, a command may have only one key.
	if _, clustered := r.client.(*redis.ClusterClient); clustered {
		pipeline, gets := r.client.Pipeline(), make([]*redis.StringCmd, len(names))
		for i, name := range names {
			gets[i] = pipeline.Get(ctx, name)
		}
		if _, err := pipeline.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
			return nil, err
		}
		for i, get := range gets {
			if err := get.Err(); err != nil && !errors.Is(err, redis.Nil) {
				return nil, err
			}
			values[i] = get.Val()
		}
		return values, nil
	}
	found, err := r.client.MGet(ctx, names...).Result()
	for i, value := range found {
		values[i], _ = value.(string)
	}
	return values, err
}

func (r *Redis) names(kind string, keys []Key) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = r.name(kind, key)
	}
	return names
}

// Close implements [Owners]. It closes all views.
func (r *Redis) Close() error {
	r.startSweeping.Do(func() {})
	r.stopSweeping()
	return r.client.Close()
}

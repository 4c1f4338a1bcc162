package store

import (
	"context"
	"encoding/hex"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// The name of a Redis key is keyPrefix, one of these kinds and a hash. A kind begins with
// the format version that introduced its encoding.
//
// Records and indexes have no TTL, because a full Redis with a volatile-* policy evicts
// the keys that have one. A record holds its own expiry, and the sweep deletes it.
const (
	keyPrefix  = "a2a:"
	recordKind = "v2:detail:"
	indexKind  = "v2:index:"
	windowKind = "v1:rate:"
	slotsKind  = "v1:streams:"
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
}

// OpenRedis returns a store that connects when it is first used. In a cluster, only
// the views from [Redis.ForAgent] work.
func OpenRedis(config RedisConfig, logger Logger) (*Redis, error) {
	connect, err := config.connector()
	if err != nil {
		return nil, err
	}
	c := &connection{client: connect(), logger: logger, stopSweeping: func() {}, migration: newMigration()}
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
	values, err := r.client.MGet(ctx, names...).Result()
	records := make([]Record, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		value, _ := values[i].(string)
		records[i], err = decode([]byte(value), now)
		if migrating && err == nil {
			version1, _ := values[len(keys)+i].(string)
			records[i], err = withVersion1(records[i], version1, now)
		}
	}
	return records, err
}

func (r *Redis) names(kind string, keys []Key) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = r.name(kind, key)
	}
	return names
}

// swapScript takes two keys for each change: the record and the index. Its four arguments
// are the record as it was, the new record or "", the index entry or "", and whether that
// is to be listed. The record is written last, as Redis keeps what a script has done
// before a command that it refuses.
var swapScript = redis.NewScript(`
for i = 0, #KEYS/2 - 1 do
	if (redis.call('GET', KEYS[2*i+1]) or '') ~= ARGV[4*i+1] then return 0 end
end
for i = 0, #KEYS/2 - 1 do
	local key, index = unpack(KEYS, 2*i+1, 2*i+2)
	local record, entry, listed = unpack(ARGV, 4*i+2, 4*i+4)
	if entry ~= '' and listed == '1' then
		redis.call('ZADD', index, 0, entry)
	elseif entry ~= '' then
		redis.call('ZREM', index, entry)
	end
	if record == '' then redis.call('DEL', key) else redis.call('SET', key, record) end
end
return 1`)

// Swap implements [Owners]. It is as durable as Redis is configured to be.
func (r *Redis) Swap(ctx context.Context, changes []Change) (bool, error) {
	if len(changes) == 0 {
		return true, nil
	}
	swapped, err := r.swap(ctx, changes)
	return swapped, r.health.note(err)
}

func (r *Redis) swap(ctx context.Context, changes []Change) (bool, error) {
	names, args := make([]string, 0, 2*len(changes)), make([]any, 0, 4*len(changes))
	for _, c := range changes {
		var entry []byte
		if c.Index != (Key{}) {
			entry = c.entry()
		}
		names = append(names, r.name(recordKind, c.Key), r.name(indexKind, c.Index))
		args = append(args, c.Record.stored, c.Record.encode(), entry, c.Record.Listed)
	}
	// A client that leaves is no failure of the store.
	return swapScript.Run(context.WithoutCancel(ctx), runsOnce{r.client}, names, args...).Bool()
}

// Entries implements [Owners].
func (r *Redis) Entries(ctx context.Context, index Key, after Entry, limit int) ([]Entry, error) {
	from := "-"
	if after != (Entry{}) {
		from = "(" + string(after.encode())
	}
	// ZRANGE can do this only from Redis 6.2 on.
	members, err := r.client.ZRangeByLex(ctx, r.name(indexKind, index), &redis.ZRangeBy{Min: from, Max: "+", Count: int64(limit)}).Result()
	entries := make([]Entry, len(members))
	for i := 0; i < len(members) && err == nil; i++ {
		entries[i], err = decodeEntry([]byte(members[i]))
	}
	return entries, failed(err)
}

// Writable implements [Owners].
func (r *Redis) Writable(ctx context.Context) error {
	return r.health.check(func() error {
		test := Change{Key: RandomKey(), Record: Record{Owner: RandomKey(), Expires: time.Now(), Listed: true}, Index: RandomKey()}
		if _, err := r.swap(ctx, []Change{test}); err != nil {
			return err
		}
		test.Record = Record{stored: string(test.Record.encode())}
		_, err := r.swap(ctx, []Change{test})
		return err
	})
}

// Close implements [Owners]. It closes all views.
func (r *Redis) Close() error {
	r.startSweeping.Do(func() {})
	r.stopSweeping()
	return r.client.Close()
}

// runsOnce is a client that never repeats a script. After a timeout go-redis would,
// although the script may have run.
type runsOnce struct{ redis.UniversalClient }

type unrepeatable struct{ *redis.Cmd }

func (unrepeatable) NoRetry() bool { return true }

func (c runsOnce) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return c.run(ctx, "eval", script, keys, args)
}

func (c runsOnce) EvalSha(ctx context.Context, hash string, keys []string, args ...any) *redis.Cmd {
	return c.run(ctx, "evalsha", hash, keys, args)
}

func (c runsOnce) run(ctx context.Context, command, script string, keys []string, args []any) *redis.Cmd {
	words := append(make([]any, 0, 3+len(keys)+len(args)), command, script, len(keys))
	for _, key := range keys {
		words = append(words, key)
	}
	cmd := redis.NewCmd(ctx, append(words, args...)...)
	cmd.SetFirstKeyPos(3)
	_ = c.Process(ctx, unrepeatable{cmd}) // cmd has the error
	return cmd
}

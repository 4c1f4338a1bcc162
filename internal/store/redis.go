package store

import (
	"context"
	"encoding/hex"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// The names of Redis keys start with keyPrefix and one of the kinds. Owners and rate
// windows are exactly those of format version 1, so that releases of both versions
// agree on them. A detail holds the whole record, as version 2 has it.
const (
	keyPrefix  = "a2a:"
	ownerKind  = "v1:owner:"
	windowKind = "v1:rate:"
	slotsKind  = "v1:streams:"
	detailKind = "v2:detail:"
	indexKind  = "v2:index:"
)

// Redis is the store that replicas of the gateway share.
type Redis struct {
	*connection
	prefix string
	health writeHealth
}

// connection is what the views of one Redis have in common.
type connection struct {
	client redis.UniversalClient
	views  sync.Map // of *Redis, by prefix
	logger Logger

	startSweeping sync.Once
	stopSweeping  func()
	scanned       chan struct{} // closed after the first whole sweep
	waited        chan struct{} // closed when lists no longer wait for that
}

// OpenRedis returns a store that connects when it is first used. In a cluster, only
// the views from [Redis.ForAgent] work.
func OpenRedis(config RedisConfig, logger Logger) (*Redis, error) {
	connect, err := config.connector()
	if err != nil {
		return nil, err
	}
	c := &connection{client: connect(), logger: logger, stopSweeping: func() {}, scanned: make(chan struct{}), waited: make(chan struct{})}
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
	if len(keys) == 0 {
		return nil, nil
	}
	names := make([]string, 0, 2*len(keys))
	for _, key := range keys {
		names = append(names, r.name(ownerKind, key), r.name(detailKind, key))
	}
	values, err := r.client.MGet(ctx, names...).Result()
	records := make([]Record, len(keys))
	for i := 0; i < len(keys) && err == nil; i++ {
		owner, _ := values[2*i].(string)
		detail, _ := values[2*i+1].(string)
		records[i], err = join(owner, detail)
	}
	return records, failed(err)
}

// join makes one record of a key's two values. The owner value decides, as a release
// of version 1 may have written it alone.
func join(owner, detail string) (Record, error) {
	value := owner
	if len(owner) == version1Length && len(detail) > version1Length && detail[:len(Key{})] == owner[:len(Key{})] {
		value += detail[version1Length:]
	}
	// Redis expires records by its own clock, the one that all replicas share.
	record, err := decode([]byte(value), time.Time{})
	if record.Sends > 0 && value != detail { // that release has used the context
		record.Sends = 0
	}
	record.stored = owner + detail
	return record, err
}

// swapScript takes three keys for each change: owner, detail and index. Its five
// arguments are the values as they were, the new record or "", its lifetime, the
// index entry or "", and whether that is to be listed. The owner is written last, as
// Redis keeps what a script has done before a command that it refuses.
var swapScript = redis.NewScript(`
for i = 0, #KEYS/3 - 1 do
	if (redis.call('GET', KEYS[3*i+1]) or '') .. (redis.call('GET', KEYS[3*i+2]) or '') ~= ARGV[5*i+1] then return 0 end
end
for i = 0, #KEYS/3 - 1 do
	local owner, detail, index = unpack(KEYS, 3*i+1, 3*i+3)
	local record, lifetime, entry, listed = unpack(ARGV, 5*i+2, 5*i+5)
	if entry ~= '' and listed == '1' then
		redis.call('ZADD', index, 0, entry)
		if redis.call('PTTL', index) < tonumber(lifetime) then redis.call('PEXPIRE', index, lifetime) end
	elseif entry ~= '' then
		redis.call('ZREM', index, entry)
	end
	if record == '' then
		redis.call('DEL', owner, detail)
	else
		redis.call('SET', detail, record, 'PX', lifetime)
		redis.call('SET', owner, record:sub(1, 24), 'PX', lifetime)
	end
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
	names, args := make([]string, 0, 3*len(changes)), make([]any, 0, 5*len(changes))
	for _, c := range changes {
		var entry []byte
		if c.Index != (Key{}) {
			entry = c.entry()
		}
		names = append(names, r.name(ownerKind, c.Key), r.name(detailKind, c.Key), r.name(indexKind, c.Index))
		args = append(args, c.Record.stored, c.Record.encode(), max(1, time.Until(c.Record.Expires).Milliseconds()), entry, c.Record.Listed)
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
		record := Record{Owner: RandomKey(), Expires: time.Now().Add(time.Second), Listed: true}
		_, err := r.swap(ctx, []Change{{Key: RandomKey(), Record: record, Index: RandomKey()}})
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

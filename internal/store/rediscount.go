package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file counts calls and open streams in Redis.

const findWait = `
local wait = 0
for i, key in ipairs(KEYS) do
	if tonumber(redis.call('GET', key) or 0) >= tonumber(ARGV[2*i-1]) then
		wait = math.max(wait, 1, redis.call('PTTL', key))
	end
end
`

var waitScript = redis.NewScript(findWait + `return wait`)

var countScript = redis.NewScript(findWait + `
if wait > 0 then return wait end
for i, key in ipairs(KEYS) do
	if redis.call('INCR', key) == 1 then redis.call('PEXPIRE', key, ARGV[2*i]) end
end
return 0`)

// Count implements [Counter].
func (r *Redis) Count(ctx context.Context, windows []Window) (time.Duration, error) {
	return r.runOnWindows(ctx, runsOnce{r.client}, countScript, windows)
}

// Wait implements [Counter].
func (r *Redis) Wait(ctx context.Context, windows []Window) (time.Duration, error) {
	return r.runOnWindows(ctx, r.client, waitScript, windows)
}

func (r *Redis) runOnWindows(ctx context.Context, client redis.Scripter, script *redis.Script, windows []Window) (time.Duration, error) {
	var names []string
	var args []any
	for _, w := range windows {
		names, args = append(names, r.name(windowKind, w.Key)), append(args, w.Limit, max(1, w.Length.Milliseconds()))
	}
	wait, err := script.Run(ctx, client, names, args...).Int64()
	return time.Duration(wait) * time.Millisecond, failed(err)
}

// holdScript keeps the holders in a sorted set, by when their slots lapse on Redis's own
// clock. Running it twice does no more than running it once.
var holdScript = redis.NewScript(`
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local holder, limit, lifetime = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if limit > 0 and not redis.call('ZSCORE', KEYS[1], holder) and redis.call('ZCARD', KEYS[1]) >= limit then
	return 0
end
redis.call('ZADD', KEYS[1], now + lifetime, holder)
redis.call('PEXPIRE', KEYS[1], math.max(lifetime, redis.call('PTTL', KEYS[1])))
return 1`)

// Hold implements [Slots].
func (r *Redis) Hold(ctx context.Context, key Key, holder string, limit int, lifetime time.Duration) (bool, error) {
	held, err := holdScript.Run(ctx, r.client, []string{r.name(slotsKind, key)}, holder, limit, lifetime.Milliseconds()).Bool()
	return held, failed(err)
}

// Release implements [Slots].
func (r *Redis) Release(ctx context.Context, key Key, holder string) error {
	return failed(r.client.ZRem(ctx, r.name(slotsKind, key), holder).Err())
}

package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// This file counts calls in Redis: those in a window, and those that are open.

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
	wait, err := r.runOnWindows(ctx, runsOnce{r.client}, countScript, windows)
	switch {
	case takesNoWrites(err):
		return r.ownCounts.Count(ctx, windows)
	case !redis.IsTryAgainError(err):
		return wait, failed(err)
	}
	// While a cluster moves the agent's slot, a command may have only one key.
	if wait, err := r.Wait(ctx, windows); wait > 0 || err != nil {
		return wait, err
	}
	return r.runOnEachWindow(ctx, runsOnce{r.client}, countScript, windows)
}

// takesNoWrites reports whether an error is from a Redis that is full, is a replica, or cannot
// save or replicate. Owners still reach their tasks then, so each gateway counts for itself.
func takesNoWrites(err error) bool {
	return redis.IsOOMError(err) || redis.IsReadOnlyError(err) || redis.IsNoReplicasError(err) || redis.HasErrorPrefix(err, "MISCONF")
}

// Wait implements [Counter].
func (r *Redis) Wait(ctx context.Context, windows []Window) (time.Duration, error) {
	wait, err := r.runOnWindows(ctx, r.client, waitScript, windows)
	if redis.IsTryAgainError(err) {
		return r.runOnEachWindow(ctx, r.client, waitScript, windows)
	}
	return wait, failed(err)
}

func (r *Redis) runOnEachWindow(ctx context.Context, client redis.Scripter, script *redis.Script, windows []Window) (wait time.Duration, err error) {
	for i := 0; i < len(windows) && wait == 0 && err == nil; i++ {
		wait, err = r.runOnWindows(ctx, client, script, windows[i:i+1])
	}
	return wait, failed(err)
}

func (r *Redis) runOnWindows(ctx context.Context, client redis.Scripter, script *redis.Script, windows []Window) (time.Duration, error) {
	var names []string
	var args []any
	for _, w := range windows {
		names, args = append(names, r.name(windowKind, w.Key)), append(args, w.Limit, max(1, w.Length.Milliseconds()))
	}
	wait, err := script.Run(ctx, client, names, args...).Int64()
	return time.Duration(wait) * time.Millisecond, err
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
	if takesNoWrites(err) {
		return true, nil
	}
	return held, failed(err)
}

// Release implements [Slots].
func (r *Redis) Release(ctx context.Context, key Key, holder string) error {
	return failed(r.client.ZRem(ctx, r.name(slotsKind, key), holder).Err())
}

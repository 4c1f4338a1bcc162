package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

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

package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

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

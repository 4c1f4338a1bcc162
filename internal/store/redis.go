package store

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	ownerPrefix  = "a2a:v" + formatVersion + ":owner:"
	windowPrefix = "a2a:v" + formatVersion + ":rate:"
	redisTimeout = 2 * time.Second
)

// Redis is the store that replicas share.
type Redis struct {
	client *redis.Client
}

// RedisOptions reads a redis://, rediss:// or unix:// URL. Roots, if not nil,
// replace the system's certificate authorities.
func RedisOptions(address string, roots *x509.CertPool) (*redis.Options, error) {
	options, err := redis.ParseURL(address)
	if err != nil { // its text may hold the password
		return nil, errors.New("the Redis URL is malformed; expected redis[s]://[[user]:password@]host[:port][/db], with the password percent-encoded")
	}
	if options.TLSConfig != nil {
		options.TLSConfig.RootCAs = roots
	} else if roots != nil {
		return nil, errors.New("`ca` needs a rediss:// URL")
	}
	options.DialTimeout = cmp.Or(options.DialTimeout, redisTimeout)
	options.ReadTimeout = cmp.Or(options.ReadTimeout, redisTimeout)
	options.MaxRetries = cmp.Or(options.MaxRetries, 1)
	options.DialerRetries = 1
	return options, nil
}

// OpenRedis returns a store that connects when it is first used.
func OpenRedis(options *redis.Options) *Redis { return &Redis{redis.NewClient(options)} }

func names(prefix string, keys ...Key) []string {
	texts := make([]string, len(keys))
	for i, key := range keys {
		texts[i] = prefix + hex.EncodeToString(key[:])
	}
	return texts
}

// Lookup implements [Owners].
func (r *Redis) Lookup(ctx context.Context, keys []Key) ([]Record, error) {
	values, err := r.client.MGet(ctx, names(ownerPrefix, keys...)...).Result()
	if err != nil {
		return nil, failed(err)
	}
	records := make([]Record, len(keys))
	for i, value := range values {
		if text, ok := value.(string); ok {
			// Redis expires records by its own clock, the one all replicas share.
			if records[i], err = decode([]byte(text), time.Time{}); err != nil {
				return nil, failed(err)
			}
		}
	}
	return records, nil
}

var claimScript = redis.NewScript(`
for _, key in ipairs(KEYS) do
	local current = redis.call('GET', key)
	if current and current:sub(1, 16) ~= ARGV[1]:sub(1, 16) then return 0 end
end
for _, key in ipairs(KEYS) do redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) end
return 1`)

// Claim implements [Owners]. It is as durable as Redis is configured to be.
func (r *Redis) Claim(ctx context.Context, keys []Key, record Record) (bool, error) {
	lifetime := max(1, time.Until(record.Expires).Milliseconds())
	claimed, err := claimScript.Run(ctx, r.client, names(ownerPrefix, keys...), record.encode(), lifetime).Bool()
	return claimed, failed(err)
}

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
	return r.runOnWindows(ctx, countScript, windows)
}

// Wait implements [Counter].
func (r *Redis) Wait(ctx context.Context, windows []Window) (time.Duration, error) {
	return r.runOnWindows(ctx, waitScript, windows)
}

func (r *Redis) runOnWindows(ctx context.Context, script *redis.Script, windows []Window) (time.Duration, error) {
	var keys []Key
	var args []any
	for _, w := range windows {
		keys, args = append(keys, w.Key), append(args, w.Limit, max(1, w.Length.Milliseconds()))
	}
	wait, err := script.Run(ctx, r.client, names(windowPrefix, keys...), args...).Int64()
	return time.Duration(wait) * time.Millisecond, failed(err)
}

// Close implements [Owners].
func (r *Redis) Close() error { return r.client.Close() }

package caddymodule

import (
	"context"
	"path/filepath"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/redis/go-redis/v9"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/store"
)

// redisLog keeps go-redis's plain lines out of Caddy's structured log. Each
// failure is also reported with the request that it failed.
type redisLog struct{}

func (redisLog) Printf(_ context.Context, format string, args ...any) {
	caddy.Log().Named("redis").Sugar().Debugf(format, args...)
}

func init() { redis.SetLogger(redisLog{}) }

// storeOpener opens a handler's stores when its config starts to run. Owners is
// nil if nothing needs it.
type storeOpener func() (store.Owners, store.Counter, error)

func (h *Handler) storeOpener(s *settings, c gateway.Config) storeOpener {
	location := filepath.Join(caddy.AppDataDir(), "a2a", "tasks.db")
	var authorities string
	if h.Store != nil {
		location, authorities = s.text("store", h.Store.Location), h.Store.CA
	}
	roots, pem := s.authorities("store: ca", authorities)

	if strings.Contains(location, "://") {
		options, err := store.RedisOptions(location, roots)
		s.check("store", err)
		return func() (store.Owners, store.Counter, error) {
			shared := shareNew(h, []any{location, pem}, func() *store.Redis { return store.OpenRedis(options) })
			return shared, shared, nil
		}
	}

	if location == "" || roots != nil || strings.Contains(location, "@") && strings.Contains(location, ":") {
		s.fail("store: expected a file or a redis:// URL, and `ca` only with rediss://")
	}
	file, err := filepath.Abs(location)
	s.check("store", err)
	return func() (store.Owners, store.Counter, error) {
		counter := shareNew(h, c.Name, store.NewMemory)
		if c.Retention == 0 {
			return nil, counter, nil
		}
		owners, err := share(h, file, func() (*store.File, error) { return store.OpenFile(file) })
		return owners, counter, err
	}
}

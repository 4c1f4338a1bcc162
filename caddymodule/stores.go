package caddymodule

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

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

// storeOpener opens a handler's stores once its config runs. It may be called again for the owners.
type storeOpener func(_ context.Context, withOwners bool) (gateway.Stores, error)

func (h *Handler) storeOpener(s *settings, c gateway.Config) storeOpener {
	options, location := Store{}, filepath.Join(caddy.AppDataDir(), "a2a", "tasks.db")
	if h.Store != nil {
		options, location = *h.Store, s.text("store", h.Store.Location)
	}
	roots, pem := s.authorities("store: ca", options.CA)
	sharedCounters := func(counterOf func(name string) store.Counter) map[string]store.Counter {
		counters := map[string]store.Counter{}
		for _, name := range sharedNames(&c) {
			counters[name] = counterOf(name)
		}
		return counters
	}

	if strings.Contains(location, "://") {
		config := store.RedisConfig{
			URL: location, Roots: roots, Cluster: options.Cluster, Addresses: strings.Fields(s.text("store", options.Addresses)),
			Master:           s.text("store: sentinel", options.Sentinel),
			SentinelUser:     s.text("store: sentinel_user", options.SentinelUser),
			SentinelPassword: s.secret("store: sentinel_password", options.SentinelPassword),
		}
		s.check("store", config.Check())
		h.countsIn = store.Hash(location, config.Master)
		return func(ctx context.Context, withOwners bool) (gateway.Stores, error) {
			opened, err := share(h, []any{config, pem}, func() (*store.Redis, error) { return store.OpenRedis(config, storeLogger) })
			if err != nil {
				return gateway.Stores{}, err
			}
			view := opened.ForAgent(c.Name)
			shared := sharedCounters(func(name string) store.Counter { return opened.ForAgent("shared " + name) })
			if !withOwners {
				return gateway.Stores{Counter: view, Shared: shared}, nil
			}
			// A Redis that is down does not stop the start. Calls are refused until it has been checked.
			if err := view.CheckFitness(ctx); errors.Is(err, store.ErrUnfit) {
				return gateway.Stores{}, fmt.Errorf("store: %w", err)
			}
			opened.StartSweeping()
			return gateway.Stores{Owners: view, Counter: view, Shared: shared}, nil
		}
	}

	if location == "" || roots != nil || strings.Contains(location, "@") && strings.Contains(location, ":") {
		s.fail("store: expected a file or a redis:// URL, and `ca` only with rediss://")
	}
	if options.Cluster || options.Addresses+options.Sentinel+options.SentinelUser+options.SentinelPassword != "" {
		s.fail("store: `sentinel` and `cluster` need a redis:// URL")
	}
	file, err := filepath.Abs(location)
	s.check("store", err)
	return func(_ context.Context, withOwners bool) (gateway.Stores, error) {
		counter := shareNew(h, c.Name, store.NewMemory)
		shared := sharedCounters(func(name string) store.Counter { return shareNew(h, []string{"shared", name}, store.NewMemory) })
		if !withOwners {
			return gateway.Stores{Counter: counter, Shared: shared}, nil
		}
		opened, err := share(h, file, func() (*store.File, error) { return store.OpenFile(file, storeLogger) })
		switch {
		case err == nil:
			h.file.Store(opened)
		case h.Store != nil:
		case h.Deduplicate != nil || !h.isolates():
			err = fmt.Errorf("the default store cannot be opened: %w. Name a store with `store <file>` or `store <Redis URL>`", err)
		default:
			err = fmt.Errorf("the default store for task ownership cannot be opened: %w. Either name a store with `store <file>` or `store <Redis URL>`, or write `isolate_tasks off` to let every caller reach every task", err)
		}
		return gateway.Stores{Owners: opened, Counter: counter, Shared: shared}, err
	}
}

// storeLogger is the log that Caddy has now, as a store outlives the config that opened it.
func storeLogger() *zap.Logger { return caddy.Log().Named("a2a.store") }

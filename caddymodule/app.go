package caddymodule

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/sync/errgroup"
)

const appID = "a2a"

func init() {
	caddy.RegisterModule(new(app))
}

// app knows all handlers of one config. They load it themselves, and it has no
// options. It exists because only apps learn that a config is really run, and
// not merely validated.
type app struct {
	ctx      context.Context
	handlers []*Handler
	catalogs []*Catalog
	// adding guards handlers while the config is provisioned, for the sake of the logs. Some
	// modules write to those from goroutines that they start before the config runs.
	adding sync.RWMutex
}

// CaddyModule returns the Caddy module information.
func (*app) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appID, New: func() caddy.Module { return new(app) }}
}

// Provision registers the metrics and guards the logs, once for all handlers.
func (a *app) Provision(ctx caddy.Context) error {
	if err := checkPrivateFields(); err != nil {
		return err
	}
	a.ctx = ctx
	wrapLogs(ctx, a.wrapLog)
	return registerMetrics(ctx.GetMetricsRegistry(), a)
}

// runningApp returns that of the config in force, which is empty if that has no handler.
func runningApp() *app {
	if loaded, err := caddy.ActiveContext().AppIfConfigured(appID); err == nil {
		return loaded.(*app)
	}
	return new(app)
}

// add admits one name twice only for one agent, as when a site has two listeners.
func (a *app) add(h *Handler) error {
	for _, other := range a.handlers {
		if mine, theirs := h.gateway, other.gateway; mine.Name == theirs.Name && (mine.Card.Location != theirs.Card.Location || *mine.PublicURL != *theirs.PublicURL) {
			return fmt.Errorf("two agents are both known as %q, and would share keys and tasks; give each its own `public_url` or `name`", mine.Name)
		}
	}
	for _, other := range append([]*Handler{h}, a.handlers...) {
		if err := h.checkSharedLimits(other); err != nil {
			return err
		}
	}
	a.adding.Lock()
	defer a.adding.Unlock()
	a.handlers = append(a.handlers, h)
	return nil
}

// agents returns one handler for each name.
func (a *app) agents() (agents []*Handler) {
	for _, h := range a.handlers {
		if !slices.ContainsFunc(agents, func(other *Handler) bool { return other.gateway.Name == h.gateway.Name }) {
			agents = append(agents, h)
		}
	}
	return agents
}

// Start opens the stores and starts all gateways at once, so that agents which
// do not answer cost one wait together.
func (a *app) Start() error {
	for _, c := range a.catalogs {
		if _, err := c.fleet(); err != nil {
			return err
		}
	}
	var starts errgroup.Group
	for _, h := range a.handlers {
		starts.Go(func() error {
			if err := h.start(a.ctx); err != nil {
				return fmt.Errorf("agent %s: %w", h.gateway.Name, err)
			}
			return nil
		})
	}
	return starts.Wait()
}

// Stop has nothing to do: all background work ends with the config's context.
func (*app) Stop() error { return nil }

var (
	_ caddy.App         = (*app)(nil)
	_ caddy.Provisioner = (*app)(nil)
)

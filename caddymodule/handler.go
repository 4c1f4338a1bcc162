// Package caddymodule plugs the A2A gateway into Caddy: the a2a and a2a_catalog
// handlers with their Caddyfile syntax, metrics, the admin API and the command
// line. [Config] describes every option.
package caddymodule

import (
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

func init() {
	caddy.RegisterModule(Handler{})
}

// Handler guards an A2A agent. It serves and signs the Agent Card, and passes on
// to the next handler only the requests that the card allows.
type Handler struct {
	Config

	gateway   *gateway.Gateway
	server    *caddyhttp.Server // nil outside an HTTP server
	logger    *zap.Logger
	metrics   *agentMetrics
	openStore storeOpener
	held      []string // keys in the shared pool
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.a2a", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the config. As it also runs for `caddy validate`, beside a
// live server, all that makes keys, takes locks or calls out waits for start.
func (h *Handler) Provision(ctx caddy.Context) error {
	h.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	config, err := h.gatewayConfig(ctx)
	if err != nil {
		return err
	}
	h.logger = ctx.Logger().With(zap.String("agent", config.Name))
	h.warnOfServer()
	h.metrics = newAgentMetrics(config.Name)
	config.Logger, config.OnFault = h.logger, h.metrics.fault
	if h.gateway, err = gateway.New(ctx, config); err != nil {
		return err
	}
	loaded, err := ctx.App(appID)
	if err != nil {
		return err
	}
	return loaded.(*app).add(h)
}

// Cleanup lets go of the state shared with other configs. Streams go on.
func (h *Handler) Cleanup() error {
	var errs []error
	for _, key := range h.held {
		_, err := pool.Delete(key)
		errs = append(errs, err)
	}
	h.held = nil
	return errors.Join(errs...)
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	ctx := r.Context()
	o := &observation{handler: h, started: time.Now()}
	if repl, ok := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		repl.Map(o.placeholder)
	}
	// Caddy has applied trusted_proxies to this address.
	text, _ := caddyhttp.GetVar(ctx, caddyhttp.ClientIPVarKey).(string)
	o.client, _ = netip.ParseAddr(text)

	defer o.finish(ctx) // a response that cannot be completed panics
	h.gateway.Serve(w, r, o.client, &o.Record, func(w http.ResponseWriter, r *http.Request) error {
		return explain(next.ServeHTTP(w, r), w.Header())
	})
	return nil
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddy.CleanerUpper          = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)

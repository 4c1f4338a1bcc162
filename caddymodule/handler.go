// Package caddymodule plugs the A2A gateway into Caddy: the a2a and a2a_catalog
// handlers and the a2a selection policy with their Caddyfile syntax, metrics, the
// admin API and the command line. [Config] describes every option.
package caddymodule

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/certmagic"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

func init() {
	caddy.RegisterModule(Handler{})
}

// Handler guards an A2A agent. It serves and signs the Agent Card, and passes on
// to the next handler only the requests that the card allows.
type Handler struct {
	Config

	app       *app
	gateway   *gateway.Gateway
	server    *caddyhttp.Server // nil outside an HTTP server
	logger    *zap.Logger
	metrics   *agentMetrics
	callers   *callerMetrics // nil without caller_metrics
	openStore storeOpener
	storage   certmagic.Storage
	file      *atomic.Pointer[store.File] // the embedded store, once it is open
	ancestors []caddy.Module              // the modules around this one
	poolRefs  *poolRefs
	// entrance may be called once the config runs, and not outside an HTTP server.
	entrance func() entrance
	// countsIn tells one Redis from another, and is zero for counts in memory.
	countsIn store.Key
	// auditWriter is nil without audit.
	auditWriter caddy.WriterOpener
	// agentAuthHeader is the name in `agent_auth header`, or "".
	agentAuthHeader string
	// lastSuccessors are the gateways that were last known to stand before this agent.
	lastSuccessors []*gateway.Gateway
}

// CaddyModule returns the Caddy module information.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.a2a", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the config. As it also runs for `caddy validate`, beside a
// live server, all that makes keys, takes locks or calls out waits for start.
func (h *Handler) Provision(ctx caddy.Context) error {
	h.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	h.ancestors, h.poolRefs, h.storage = ctx.Modules(), newPoolRefs(), ctx.Storage()
	h.file, h.entrance = new(atomic.Pointer[store.File]), findEntrance(h.server, h)
	if err := checkPrivateFields(); err != nil {
		return err
	}
	config, err := h.gatewayConfig(ctx)
	if err != nil {
		return err
	}
	h.logger = ctx.Logger().With(zap.String("agent", config.Name))
	h.warnOfServer()
	h.warnOfReportOnly(&config)
	h.warnOfQuotas(&config)
	if err := h.connectAgent(&config); err != nil {
		return err
	}
	h.metrics = newAgentMetrics(config.Name)
	config.Logger, config.OnFault, config.OnFinished = h.logger, h.metrics.fault, h.metrics.finishedTask
	config.OnFindings, config.OnGuardFailure = h.metrics.guardFindings, h.metrics.guardFailure
	h.metrics.expectGuards(h.Guards)
	h.watchCards(&config)
	config.Recent = shareNew(h, config.Name, func() *gateway.Recent { return new(gateway.Recent) })
	if config.Push != nil {
		config.Push.Count = h.metrics.notifications
	}
	h.gateway, err = gateway.New(ctx, config)
	if err != nil {
		return err
	}
	h.APIKey = nil // The schemes have the keys now, and a stream would keep this copy in memory.
	h.lastSuccessors = []*gateway.Gateway{h.gateway}
	loaded, err := ctx.App(appID)
	if err != nil {
		return err
	}
	h.app = loaded.(*app)
	if h.server != nil && !slices.ContainsFunc(h.app.handlers, func(other *Handler) bool { return other.server == h.server }) {
		h.server.RegisterOnStop(awaitCalls)
		h.server.RegisterConnContext(pauseAccepting)
	}
	return h.app.add(h)
}

func (h *Handler) start(ctx context.Context) error {
	stores, err := h.openStore(ctx, h.gateway.NeedsOwners())
	if err == nil && (h.Deduplicate != nil || h.Files != nil) {
		stores.Cipher, err = h.loadCipher(ctx)
	}
	if err == nil && h.Audit != nil {
		stores.Record, err = h.openRecord()
	}
	if err != nil {
		return err
	}
	stores.OpenForRelay = func(ctx context.Context) (store.Owners, *sealed.Cipher, error) {
		opened, err := h.openStore(ctx, true)
		if err != nil {
			return nil, nil, err
		}
		cipher, err := h.loadCipher(ctx)
		return opened.Owners, cipher, err
	}
	stores.HasCipher = func(ctx context.Context) bool { return h.storage.Exists(ctx, h.cipherName()) }
	return h.gateway.Start(ctx, stores)
}

func (h *Handler) cipherName() string { return keyName(h.gateway.Name, "-content") }

func (h *Handler) loadCipher(ctx context.Context) (*sealed.Cipher, error) {
	return sealed.LoadCipher(ctx, h.storage, h.cipherName())
}

func (h *Handler) isolates() bool { return h.IsolateTasks == nil || !h.IsolateTasks.Off }

// MarshalLogObject keeps the config, which may hold keys, out of Caddy's trace log.
func (h *Handler) MarshalLogObject(encoder zapcore.ObjectEncoder) error {
	encoder.AddString("agent", h.gateway.Name)
	return nil
}

// Cleanup lets go of the state shared with other configs, once the calls that are
// under way have ended. What those no longer need, it frees at once.
func (h *Handler) Cleanup() error {
	if running := runningApp(); h.app != nil && h.app != running {
		if successors := h.successorsIn(running); len(successors) > 0 {
			h.gateway.Auth.Retire(successors[0].Auth)
		}
	}
	if h.poolRefs != nil {
		h.poolRefs.done()
	}
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	ctx := r.Context()
	errand := errandOf(ctx)
	if errand != nil && errand.agent == "" { // It is on its way to a catalog, and has to pass as a client's request would.
		errand = nil
	} else if errand != nil && errand.agent != h.gateway.Name {
		return caddyhttp.Error(http.StatusBadGateway, fmt.Errorf("a request for the agent %q is routed to the agent %q; each `public_url` must lead to its own agent", errand.agent, h.gateway.Name))
	}
	h.poolRefs.use()
	defer h.poolRefs.done()
	o := &observation{handler: h, started: time.Now()}
	later := &laterHandlers{next: next, observation: o, clientURL: r.URL}
	openCalls.Add(1)
	defer later.uncount()
	if repl, ok := ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		repl.Map(o.placeholder)
		mapFirst(repl, later.placeholder)
	}
	o.client = clientAddress(ctx)

	later.noteRoutes(ctx)
	if errand != nil && errand.probe != nil {
		errand.arrived = true
		errand.finding = h.gateway.Probe(w, r, errand.probe, &o.Record, later.serve)
		return nil
	}
	if trace.SpanFromContext(ctx).IsRecording() {
		o.Trace = new(gateway.Trace)
	}
	defer o.finish(ctx) // a response that cannot be completed panics
	if errand != nil {
		errand.arrived = true
		h.gateway.ServeHandoff(w, r, errand.handoff, o.client, &o.Record, later.serve)
		return nil
	}
	h.gateway.Serve(w, r, o.client, &o.Record, later.serve)
	if o.Unchecked && o.Err == nil {
		return later.err // Caddy answers, as it does without the gateway
	}
	return nil
}

// clientAddress returns the one to which Caddy has applied trusted_proxies.
func clientAddress(ctx context.Context) netip.Addr {
	text, _ := caddyhttp.GetVar(ctx, caddyhttp.ClientIPVarKey).(string)
	address, _ := netip.ParseAddr(text)
	return address
}

var (
	_ caddy.Provisioner  = (*Handler)(nil)
	_ caddy.CleanerUpper = (*Handler)(nil)
)

package caddymodule

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file sends a request through the server's routes to one of our handlers. Only those routes know what the
// operator has put before and after a handler, so that is the one way to it.

// errand is what the gateway itself wants of one handler. It travels in a request's context, so no client can send one.
type errand struct {
	// agent is empty if the errand is for a catalog. Otherwise probe or handoff is set.
	agent   string
	probe   *protocol.Endpoint
	handoff *gateway.Handoff
	// wantsStandardList asks a catalog for the list in the drafts' form.
	wantsStandardList bool

	arrived bool
	finding gateway.Finding
}

type errandKey struct{}

// errandOf returns nil for a client's own request.
func errandOf(ctx context.Context) *errand {
	e, _ := ctx.Value(errandKey{}).(*errand)
	return e
}

// entrance is the way to a handler.
type entrance struct {
	routes caddyhttp.Handler
	placed
}

// findEntrance returns a function that may be called once the config runs.
func findEntrance(server *caddyhttp.Server, handler caddyhttp.MiddlewareHandler) func() entrance {
	return sync.OnceValue(func() entrance { return entrance{server.Routes.Compile(noHandler), placeOf(server, handler)} })
}

// reroute routes a request from the start, as if its client had asked for another path. As Caddy's own rewrite does,
// it changes the request in place, since placeholders describe that very request.
func (way entrance) reroute(w http.ResponseWriter, r *http.Request, path string, e *errand) error {
	ctx := r.Context()
	r.URL.Path, r.URL.RawPath = path, ""
	r.RequestURI = r.URL.RequestURI()
	if original, ok := ctx.Value(caddyhttp.OriginalRequestCtxKey).(http.Request); ok {
		*original.URL = *r.URL
		ctx.Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Set("http.request.orig_uri", r.RequestURI)
	}
	return way.routes.ServeHTTP(w, e.with(r, map[string]struct{}{}))
}

// with returns a request that has the errand, and has used some groups of routes.
func (e *errand) with(r *http.Request, groups map[string]struct{}) *http.Request {
	return r.WithContext(context.WithValue(context.WithValue(r.Context(), errandKey{}, e), routeGroupsKey, groups))
}

// enter reroutes a request to a path below the agent's public URL.
func (h *Handler) enter(w http.ResponseWriter, r *http.Request, path string, e *errand) error {
	way, public := h.entrance(), h.gateway.PublicURL
	r.Host, e.agent = public.Host, h.gateway.Name
	// A proxy before Caddy may call the site by another name.
	if hosts := way.hosts(); hosts != nil && !hosts.Match(r) {
		r.Host = hosts[0]
	}
	return way.reroute(w, r, public.Path+path, e)
}

// probe is a [gateway.Prober]. If what stands before the handler keeps its request out, it goes to the handler directly.
func (h *Handler) probe(ctx context.Context, endpoint *protocol.Endpoint) gateway.Finding {
	e := &errand{probe: endpoint, finding: gateway.Finding{State: gateway.Unknown, Why: "a handler aborts a call in no caller's name"}}
	if h.server == nil {
		return gateway.Finding{State: gateway.Unknown, Why: "`a2a` is in no HTTP server"}
	}
	h.poolRefs.use()
	defer h.poolRefs.done()
	w := &discardingWriter{header: http.Header{}}
	r, path := probeRequest(endpoint)
	r = caddyhttp.PrepareRequest(r.WithContext(ctx), caddy.NewReplacer(), w, h.server)
	isRefused := w.refuses(func() error { return h.enter(w, r, path, e) })
	if e.arrived {
		return e.finding
	}

	// The request keeps the variables that handlers have set so far.
	next, groups := h.entrance().following()
	r.Host = h.gateway.PublicURL.Host
	w.refuses(func() error { return h.ServeHTTP(w, e.with(r, groups), next) })
	switch {
	case e.finding.State != gateway.Up:
		e.finding.Why += " (asked past the handlers before `a2a`)"
	case !isRefused:
		return gateway.Finding{State: gateway.Unknown, Why: "it answers, but this Caddy does not route its public_url to it"}
	}
	return e.finding
}

// probeRequest returns a request that matchers take for one to an interface, and its path. The gateway writes the call itself.
func probeRequest(endpoint *protocol.Endpoint) (_ *http.Request, path string) {
	r := &http.Request{
		Method: http.MethodPost, URL: new(url.URL), Proto: "HTTP/2.0", ProtoMajor: 2, RemoteAddr: "127.0.0.1:0", Body: http.NoBody,
		Header: http.Header{"Content-Type": {"application/json"}, "User-Agent": {"caddy-a2a status"}},
	}
	path, _ = url.PathUnescape(endpoint.Path) // The endpoint is valid.
	switch endpoint.Binding {
	case protocol.GRPC:
		path, r.Header["Content-Type"], r.Header["Te"] = endpoint.Version.Traits().GRPCService+"GetTask", []string{"application/grpc"}, []string{"trailers"}
	case protocol.REST:
		path = strings.TrimSuffix(path, "/") + "/tasks"
	}
	return r, path
}

// discardingWriter is a response writer that keeps only the header and the status.
type discardingWriter struct {
	header http.Header
	status int
}

func (w *discardingWriter) Header() http.Header       { return w.header }
func (*discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (w *discardingWriter) WriteHeader(status int)    { w.status = status }

// refuses runs handlers that write to w, and reports whether one has turned the request away, as opposed to not knowing its path.
func (w *discardingWriter) refuses(serve func() error) (isRefused bool) {
	defer func() { isRefused = recover() != nil || isRefused }() // No HTTP server is there to stop a panic, and Caddy's `abort` is one.
	if failure, ok := errors.AsType[caddyhttp.HandlerError](serve()); ok {
		w.status = failure.StatusCode
	}
	return w.status >= http.StatusMultipleChoices && w.status != http.StatusNotFound
}

package caddymodule

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file finds the handlers of a site, and sends a request through the server's routes to one of them.
// Only Caddy's routes know what comes before and after a handler, so that is the one way to an agent.

// site is a top-level route with a host matcher. Those without one together make another.
type site struct {
	hosts    caddyhttp.MatchHost
	handlers []caddyhttp.MiddlewareHandler
}

// siteOf returns the site that has a handler. All routes of the server must have been provisioned.
func siteOf(server *caddyhttp.Server, member caddyhttp.MiddlewareHandler) site {
	var hostless site
	for _, route := range server.Routes {
		own := site{handlers: handlersIn(server, caddyhttp.RouteList{route}, 0)}
		for _, matcher := range slices.Concat(route.MatcherSets...) {
			if hosts, ok := matcher.(*caddyhttp.MatchHost); ok {
				own.hosts = append(own.hosts, *hosts...)
			}
		}
		if own.hosts == nil {
			hostless.handlers = append(hostless.handlers, own.handlers...)
		} else if slices.Contains(own.handlers, member) {
			return own
		}
	}
	return hostless
}

// agents returns one handler for each of the site's agents.
func (s site) agents() []*Handler {
	found := new(app)
	for _, handler := range s.handlers {
		if h, ok := handler.(*Handler); ok {
			found.handlers = append(found.handlers, h)
		}
	}
	return found.agents()
}

func handlersIn(server *caddyhttp.Server, routes caddyhttp.RouteList, invoked int) (all []caddyhttp.MiddlewareHandler) {
	for _, route := range routes {
		for _, handler := range route.Handlers {
			switch h := handler.(type) {
			case *caddyhttp.Subroute:
				all = append(all, handlersIn(server, h.Routes, invoked)...)
			case *caddyhttp.Invoke:
				if named := server.NamedRoutes[h.Name]; named != nil && invoked < len(server.NamedRoutes) { // they may form a cycle
					all = append(all, handlersIn(server, caddyhttp.RouteList{*named}, invoked+1)...)
				}
			default:
				all = append(all, handler)
			}
		}
	}
	return all
}

// errand is what the gateway itself wants of one handler. It travels in a request's context, so no client can send one.
type errand struct {
	agent string
	// Exactly one of these is set.
	probe   *protocol.Endpoint
	handoff *gateway.Handoff

	arrived bool
	finding gateway.Finding
}

type errandKey struct{}

// errandOf returns nil for a client's own request.
func errandOf(ctx context.Context) *errand {
	e, _ := ctx.Value(errandKey{}).(*errand)
	return e
}

// entrance is the start of the way to a handler.
type entrance struct {
	routes caddyhttp.Handler
	site   site
}

// noHandler follows the last route.
var noHandler = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

func (h *Handler) findEntrance() func() entrance {
	return sync.OnceValue(func() entrance { return entrance{h.server.Routes.Compile(noHandler), siteOf(h.server, h)} })
}

// enter turns a request into one for a path below the agent's public URL, and routes it from the start. As Caddy's
// own rewrite does, it changes the request in place, since placeholders describe that very request.
func (h *Handler) enter(w http.ResponseWriter, r *http.Request, path string, e *errand) error {
	way, public := h.entrance(), h.gateway.PublicURL
	r.URL.Path, r.URL.RawPath, r.Host = public.Path+path, "", public.Host
	r.RequestURI = r.URL.RequestURI()
	// A proxy before Caddy may call the site by another name.
	if isPublic, _ := way.site.hosts.MatchWithError(r); !isPublic && way.site.hosts != nil {
		r.Host = way.site.hosts[0]
	}
	e.agent = h.gateway.Name
	ctx := context.WithValue(r.Context(), errandKey{}, e)
	return way.routes.ServeHTTP(w, r.WithContext(context.WithValue(ctx, routeGroupsKey, map[string]struct{}{})))
}

// probe is a [gateway.Prober].
func (h *Handler) probe(ctx context.Context, endpoint *protocol.Endpoint) (found gateway.Finding) {
	found = gateway.Finding{State: gateway.Unknown, Why: "a handler before `a2a`, or its matcher, keeps out a request from the gateway itself"}
	if h.server == nil {
		return found
	}
	h.poolRefs.use()
	defer h.poolRefs.done()
	defer func() {
		// No HTTP server is there to stop a panic, and Caddy's `abort` is one.
		if panicked := recover(); panicked != nil {
			found.Why = "a handler aborts a request from the gateway itself"
		}
	}()
	r := &http.Request{
		Method: http.MethodPost, URL: new(url.URL), Proto: "HTTP/2.0", ProtoMajor: 2, RemoteAddr: "127.0.0.1:0", Body: http.NoBody,
		Header: http.Header{"Content-Type": {"application/json"}, "User-Agent": {"caddy-a2a status"}},
	}
	path, _ := url.PathUnescape(endpoint.Path) // The endpoint is valid.
	switch endpoint.Binding {
	case protocol.GRPC:
		path, r.Header["Content-Type"], r.Header["Te"] = endpoint.Version.Traits().GRPCService+"GetTask", []string{"application/grpc"}, []string{"trailers"}
	case protocol.REST:
		path = strings.TrimSuffix(path, "/") + "/tasks"
	}
	w, e := discardingWriter{}, &errand{probe: endpoint}
	_ = h.enter(w, caddyhttp.PrepareRequest(r.WithContext(ctx), caddy.NewReplacer(), w, h.server), path, e) // An error is an earlier handler's refusal.
	if e.arrived {
		return e.finding
	}
	return found
}

// discardingWriter is a response writer that keeps only the header.
type discardingWriter http.Header

func (w discardingWriter) Header() http.Header       { return http.Header(w) }
func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardingWriter) WriteHeader(int)             {}

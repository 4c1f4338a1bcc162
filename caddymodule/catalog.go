package caddymodule

import (
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
)

func init() {
	caddy.RegisterModule(Catalog{})
}

// Catalog lists the agents of its site from their public cards: as a page for a browser,
// and as JSON for everyone else. With ?q= it lists those that have all the words, and with
// ?tag=, which may be repeated, those whose skills have all the tags.
type Catalog struct {
	catalog func() *catalog.Catalog
}

// CaddyModule returns the Caddy module information.
func (Catalog) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.a2a_catalog", New: func() caddy.Module { return new(Catalog) }}
}

// Provision implements caddy.Provisioner.
func (c *Catalog) Provision(ctx caddy.Context) error {
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("a2a_catalog belongs in an HTTP server")
	}
	// The site's other handlers may not be there yet.
	c.catalog = sync.OnceValue(func() *catalog.Catalog {
		var agents []func() catalog.Agent
		for _, h := range c.siteAgents(server) {
			agents = append(agents, h.gateway.Listing)
		}
		return catalog.New(agents)
	})
	return nil
}

// siteAgents returns the agents in the catalog's own site. A site is a top-level
// route with a host matcher; those without one together make another.
func (c *Catalog) siteAgents(server *caddyhttp.Server) []*Handler {
	var hostless []caddyhttp.MiddlewareHandler
	site := &hostless
	for _, route := range server.Routes {
		handlers := handlersIn(server, caddyhttp.RouteList{route}, 0)
		if !slices.ContainsFunc(slices.Concat(route.MatcherSets...), func(m any) bool { _, ok := m.(*caddyhttp.MatchHost); return ok }) {
			hostless = append(hostless, handlers...)
		} else if slices.ContainsFunc(handlers, func(h caddyhttp.MiddlewareHandler) bool { own, _ := h.(*Catalog); return own == c }) {
			site = &handlers
		}
	}
	found := new(app)
	for _, handler := range *site {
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

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (c *Catalog) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	return c.catalog().Serve(w, r)
}

var _ caddy.Provisioner = (*Catalog)(nil)

package caddymodule

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// This file finds where handlers stand among a server's routes. All of those must have been provisioned.

// position is a handler's place in one list of routes.
type position struct {
	routes         caddyhttp.RouteList
	route, handler int
}

// placed is a handler with the positions that lead to it, the outermost first.
type placed struct {
	handler   caddyhttp.MiddlewareHandler
	positions []position
}

// handlersIn returns the handlers in some routes, and in those that they hold or invoke.
func handlersIn(server *caddyhttp.Server, routes caddyhttp.RouteList, outer []position, invoked int) (all []placed) {
	for i, route := range routes {
		for j, handler := range route.Handlers {
			positions := append(slices.Clip(outer), position{routes, i, j})
			switch h := handler.(type) {
			case *caddyhttp.Subroute:
				all = append(all, handlersIn(server, h.Routes, positions, invoked)...)
			case *caddyhttp.Invoke:
				if named := server.NamedRoutes[h.Name]; named != nil && invoked < len(server.NamedRoutes) { // they may form a cycle
					all = append(all, handlersIn(server, caddyhttp.RouteList{*named}, positions, invoked+1)...)
				}
			default:
				all = append(all, placed{handler, positions})
			}
		}
	}
	return all
}

// placeOf has no positions for a handler that only an error or a response leads to.
func placeOf(server *caddyhttp.Server, handler caddyhttp.MiddlewareHandler) placed {
	for _, p := range handlersIn(server, server.Routes, nil, 0) {
		if p.handler == handler {
			return p
		}
	}
	return placed{handler: handler}
}

// hosts returns those that the handler's top-level route matches, or nil for any.
func (p placed) hosts() (hosts caddyhttp.MatchHost) {
	if len(p.positions) == 0 {
		return nil
	}
	for _, matcher := range slices.Concat(p.positions[0].own().MatcherSets...) {
		if own, ok := matcher.(*caddyhttp.MatchHost); ok {
			hosts = append(hosts, *own...)
		}
	}
	return hosts
}

func (p position) own() *caddyhttp.Route { return &p.routes[p.route] }

// siteAgents returns one handler for each agent in the same site. A site is a top-level route with a host matcher.
// Those without one together make another.
func (p placed) siteAgents(server *caddyhttp.Server) []*Handler {
	found, isHostless := new(app), p.hosts() == nil
	for _, other := range handlersIn(server, server.Routes, nil, 0) {
		h, isAgent := other.handler.(*Handler)
		if isAgent && (isHostless && other.hosts() == nil || !isHostless && other.positions[0].route == p.positions[0].route) {
			found.handlers = append(found.handlers, h)
		}
	}
	return found.agents()
}

// mayGet is false if the matchers of paths keep each of some paths from the handler.
func (p placed) mayGet(paths ...string) bool {
	letsThrough := func(set caddyhttp.MatcherSet) bool {
		return slices.ContainsFunc(paths, func(path string) bool {
			r := caddyhttp.PrepareRequest(&http.Request{URL: &url.URL{Path: path}}, caddy.NewReplacer(), nil, nil)
			return !slices.ContainsFunc(set, func(matcher any) bool {
				switch m := matcher.(type) {
				case *caddyhttp.MatchPath:
					return !m.Match(r)
				case *caddyhttp.MatchPathRE:
					return !m.Match(r)
				}
				return false
			})
		})
	}
	return !slices.ContainsFunc(p.positions, func(at position) bool {
		return len(at.own().MatcherSets) > 0 && !slices.ContainsFunc(at.own().MatcherSets, letsThrough)
	})
}

// noHandler follows the last route.
var noHandler = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

// following returns what Caddy gives the handler as the next one, and the groups of routes that a request has used by then.
func (p placed) following() (next caddyhttp.Handler, groups map[string]struct{}) {
	next, groups = noHandler, map[string]struct{}{}
	for _, at := range p.positions {
		next, groups[at.own().Group] = at.routes[at.route+1:].Compile(next), struct{}{}
		if at.own().Terminal {
			next = noHandler
		}
		for _, handler := range slices.Backward(at.own().Handlers[at.handler+1:]) {
			after := next
			next = caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { return handler.ServeHTTP(w, r, after) })
		}
	}
	return next, groups
}

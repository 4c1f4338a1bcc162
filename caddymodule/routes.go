package caddymodule

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// This file looks at the routes around a handler while that is provisioned. Caddy provisions
// routes in order, and clears the JSON of each when it is done.

// enclosingRoutes returns the lists of routes that hold the handler, the innermost first.
// Each list begins with the route that leads to the handler.
func (h *Handler) enclosingRoutes() (lists []caddyhttp.RouteList) {
	add := func(routes caddyhttp.RouteList) {
		if i := slices.IndexFunc(routes, func(route caddyhttp.Route) bool { return route.HandlersRaw != nil }); i >= 0 {
			lists = append(lists, routes[i:])
		}
	}
	for _, ancestor := range slices.Backward(h.ancestors) {
		if subroute, ok := ancestor.(*caddyhttp.Subroute); ok {
			add(subroute.Routes)
		}
	}
	if h.server != nil {
		add(h.server.Routes)
	}
	return lists
}

// matchBarePrefix makes a route for `<prefix>/*` take a POST to the prefix itself too. That
// is the agent's public URL, and clients drop the slash that the card has after it. Caddy
// would answer them with an empty 200.
//
// Only the matcher nearest to the handler is widened, so such a call cannot pass the gateway by.
func (h *Handler) matchBarePrefix(prefix string) {
	for _, routes := range h.enclosingRoutes() {
		route := &routes[0]
		for _, set := range route.MatcherSets {
			for i, matcher := range set {
				if paths, ok := matcher.(*caddyhttp.MatchPath); ok && slices.ContainsFunc(*paths, func(path string) bool { return strings.EqualFold(path, prefix+"/*") }) {
					bare := caddyhttp.MatcherSet{caddyhttp.MatchPath{strings.ToLower(prefix)}, caddyhttp.MatchMethod{http.MethodPost}}
					route.MatcherSets = append(route.MatcherSets, slices.Concat(set[:i], bare, set[i+1:]))
				}
			}
		}
		if len(route.MatcherSets) > 0 {
			return
		}
	}
}

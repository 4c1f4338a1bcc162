package caddymodule

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// This file goes through the proxies that a handler's calls can reach, while that handler is
// provisioned. Caddy provisions routes in order, and clears the JSON of each when it is done.
// So the later ones are still JSON, which can be changed before Caddy reads it.

// jsonObject is an object of which only some members are looked at. As in Caddy, their names
// may have any letter case.
type jsonObject map[string]json.RawMessage

// spelling returns the name under which the object has a member.
func (o jsonObject) spelling(name string) string {
	for spelled := range o {
		if o[name] == nil && strings.EqualFold(spelled, name) {
			return spelled
		}
	}
	return name
}

// member decodes one member. It leaves one that is malformed to Caddy, which reports it.
func member[T any](object jsonObject, name string) (value T) {
	_ = json.Unmarshal(object[object.spelling(name)], &value)
	return value
}

func (o jsonObject) set(name string, value any) {
	o[o.spelling(name)], _ = json.Marshal(value) // it has come from JSON
}

// routeWalk is one pass through the routes after a handler.
type routeWalk struct {
	// visit may change a proxy. onlyGRPC says that a matcher keeps all other calls from it.
	visit func(proxy jsonObject, onlyGRPC bool)
	// uninvoked holds the named routes that have not been looked at.
	uninvoked map[string]*caddyhttp.Route
}

var gatewayInJSON = regexp.MustCompile(`"handler"\s*:\s*"a2a"`)

// walkProxies visits each reverse_proxy that a call can reach after the handler.
func (h *Handler) walkProxies(visit func(proxy jsonObject, onlyGRPC bool)) {
	w := &routeWalk{visit: visit}
	if h.server != nil {
		w.uninvoked = maps.Clone(h.server.NamedRoutes)
	}
	for _, routes := range h.enclosingRoutes() {
		own := routes[0]
		position := slices.IndexFunc(own.HandlersRaw, func(raw json.RawMessage) bool { return gatewayInJSON.Match(raw) })
		if w.handlers(own.HandlersRaw[position+1:], false) || own.Terminal {
			return
		}
		for _, later := range routes[1:] {
			if later.Group != "" && later.Group == own.Group { // of one group, only one route runs
				continue
			}
			answers := w.handlers(later.HandlersRaw, takesOnlyGRPC(later.MatcherSets)) || later.Terminal
			if answers && len(later.MatcherSets) == 0 && later.Group == "" {
				return
			}
		}
	}
}

func takesOnlyGRPC(alternatives caddyhttp.MatcherSets) bool {
	return len(alternatives) > 0 && !slices.ContainsFunc(alternatives, func(set caddyhttp.MatcherSet) bool {
		return !slices.ContainsFunc(set, func(matcher any) bool {
			protocol, ok := matcher.(*caddyhttp.MatchProtocol)
			return ok && *protocol == "grpc"
		})
	})
}

// handlers reports whether one of the handlers answers every call, so that none gets further.
func (w *routeWalk) handlers(handlers []json.RawMessage, onlyGRPC bool) (answers bool) {
	for i := 0; i < len(handlers) && !answers; i++ {
		var handler jsonObject
		if json.Unmarshal(handlers[i], &handler) != nil || handler == nil {
			continue
		}
		switch member[string](handler, "handler") {
		case "reverse_proxy":
			w.visit(handler, onlyGRPC)
			answers = !handlesResponse(handler)
		case "error", "static_response", "copy_response":
			answers = member[caddyhttp.WeakString](handler, "status_code") != "103" // which is only a hint
		case "file_server":
			answers = !member[bool](handler, "pass_thru")
		case "subroute":
			answers = w.routesIn(handler, onlyGRPC)
		case "invoke":
			name := member[string](handler, "name")
			if route := w.uninvoked[name]; route != nil {
				delete(w.uninvoked, name)
				answers = w.handlers(route.HandlersRaw, onlyGRPC) && len(route.MatcherSetsRaw) == 0
			}
		}
		if blocks := member[[]jsonObject](handler, "handle_response"); blocks != nil {
			for _, block := range blocks {
				w.routesIn(block, onlyGRPC)
			}
			handler.set("handle_response", blocks)
		}
		handlers[i], _ = json.Marshal(handler) // it has come from JSON
	}
	return answers
}

// responseRoutes returns a proxy's blocks of routes for its response. Those can pass the call
// on to further handlers.
func responseRoutes(proxy jsonObject) []jsonObject {
	return slices.DeleteFunc(member[[]jsonObject](proxy, "handle_response"), func(block jsonObject) bool {
		return member[json.RawMessage](block, "status_code") != nil
	})
}

func handlesResponse(proxy jsonObject) bool { return len(responseRoutes(proxy)) > 0 }

// passesOn reports whether one of a proxy's routes for its response leaves the call unanswered.
func passesOn(proxy jsonObject) bool {
	w := routeWalk{visit: func(jsonObject, bool) {}}
	return slices.ContainsFunc(responseRoutes(proxy), func(block jsonObject) bool { return !w.routesIn(block, false) })
}

// routesIn is handlers for an object that has routes.
func (w *routeWalk) routesIn(object jsonObject, onlyGRPC bool) (answers bool) {
	var routes []jsonObject
	if json.Unmarshal(object[object.spelling("routes")], &routes) != nil {
		return false
	}
	for i := 0; i < len(routes) && !answers; i++ {
		route := routes[i]
		handlers, matchers := member[[]json.RawMessage](route, "handle"), member[[]jsonObject](route, "match")
		if handlers == nil {
			continue
		}
		matchesGRPC := len(matchers) > 0 && !slices.ContainsFunc(matchers, func(set jsonObject) bool { return member[string](set, "protocol") != "grpc" })
		answers = w.handlers(handlers, onlyGRPC || matchesGRPC) && len(matchers) == 0 && member[string](route, "group") == ""
		route.set("handle", handlers)
	}
	object.set("routes", routes)
	return answers
}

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

// takesWholeSite reports whether the handler stands directly in its site, and without a matcher. Otherwise
// another handler for the same agent may get some of the calls.
func (h *Handler) takesWholeSite() bool {
	lists := h.enclosingRoutes()
	if len(lists) == 0 || len(lists[0][0].MatcherSets) > 0 || lists[0][0].Group != "" {
		return false
	}
	// Of the routes that hold others, only those of sites are terminal.
	return !slices.ContainsFunc(lists[1:], func(outer caddyhttp.RouteList) bool { return !outer[0].Terminal })
}

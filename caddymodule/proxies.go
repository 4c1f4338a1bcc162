package caddymodule

import (
	"encoding/json"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// This file finds the proxies after a handler while that is provisioned. Caddy provisions
// routes in order, and clears the JSON of each when it is done.

// agentProxies are the reverse_proxy handlers that a handler's calls can reach.
type agentProxies struct {
	found bool
	// listeners are the addresses of their upstreams, where the config has those.
	listeners []string
	// uninvoked holds the named routes that have not been looked at.
	uninvoked map[string]*caddyhttp.Route
}

// hasUpstreamAt reports whether a URL is on the host and port of an upstream.
func (p *agentProxies) hasUpstreamAt(u *url.URL) bool {
	return slices.Contains(p.listeners, listener(fetch.HostPort(u)))
}

// listener gives one spelling to the names that reach the same port of this machine.
func listener(hostPort string) string {
	host, port, _ := net.SplitHostPort(strings.ToLower(hostPort))
	if slices.Contains([]string{"", "127.0.0.1", "::1", "0.0.0.0"}, host) {
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

var gatewayInJSON = regexp.MustCompile(`"handler"\s*:\s*"a2a"`)

// adoptProxies gives the proxies after the handler the a2a transport in place of Caddy's, so
// that the operator need not. Caddy has no hook for that, so it is done in their JSON, which
// Caddy has yet to read.
func (h *Handler) adoptProxies() *agentProxies {
	p := new(agentProxies)
	if h.server != nil {
		p.uninvoked = maps.Clone(h.server.NamedRoutes)
	}
	for _, routes := range h.enclosingRoutes() {
		own := routes[0]
		p.adoptIn(own.HandlersRaw[slices.IndexFunc(own.HandlersRaw, func(raw json.RawMessage) bool { return gatewayInJSON.Match(raw) })+1:])
		if own.Terminal {
			break
		}
		for _, later := range routes[1:] {
			if later.Group == "" || later.Group != own.Group { // of one group, only one route runs
				p.adoptIn(later.HandlersRaw)
			}
		}
	}
	return p
}

// jsonObject is an object of which only some members are looked at.
type jsonObject map[string]json.RawMessage

// member decodes one member. It leaves one that is malformed to Caddy, which reports it.
func member[T any](object jsonObject, name string) (value T) {
	_ = json.Unmarshal(object[name], &value)
	return value
}

func (o jsonObject) set(name string, value any) {
	o[name], _ = json.Marshal(value) // it has come from JSON
}

// adoptIn changes the JSON of handlers in place.
func (p *agentProxies) adoptIn(handlers []json.RawMessage) {
	for i, raw := range handlers {
		var handler jsonObject
		if json.Unmarshal(raw, &handler) != nil {
			continue
		}
		switch member[string](handler, "handler") {
		case "reverse_proxy":
			p.adopt(handler)
		case "subroute":
			p.adoptInSubroute(handler)
		case "invoke":
			name := member[string](handler, "name")
			if route := p.uninvoked[name]; route != nil {
				delete(p.uninvoked, name)
				p.adoptIn(route.HandlersRaw)
			}
		}
		handlers[i], _ = json.Marshal(handler) // it has come from JSON
	}
}

func (p *agentProxies) adoptInSubroute(subroute jsonObject) {
	var routes []jsonObject
	if json.Unmarshal(subroute["routes"], &routes) != nil {
		return
	}
	for _, route := range routes {
		if handlers := member[[]json.RawMessage](route, "handle"); handlers != nil {
			p.adoptIn(handlers)
			route.set("handle", handlers)
		}
	}
	subroute.set("routes", routes)
}

func (p *agentProxies) adopt(proxy jsonObject) {
	for name := range proxy {
		if name != "transport" && strings.EqualFold(name, "transport") {
			return // Caddy takes any letter case, and a second member would replace the operator's
		}
	}
	settings := jsonObject{"protocol": json.RawMessage(`"http"`)}
	if given := proxy["transport"]; given != nil && json.Unmarshal(given, &settings) != nil {
		return
	}
	// A proxy that sets the method and handles the response itself, as forward_auth does, asks
	// about a call and does not pass it on.
	asksAnother := member[string](member[jsonObject](proxy, "rewrite"), "method") != "" && proxy["handle_response"] != nil
	if name := member[string](settings, "protocol"); name != transportName && (name != "http" || asksAnother) {
		return
	}
	settings.set("protocol", transportName)
	proxy.set("transport", settings)

	p.found = true
	for _, u := range member[[]jsonObject](proxy, "upstreams") {
		dial, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceKnown(member[string](u, "dial"), ""))
		if err == nil && !dial.IsUnixNetwork() {
			p.listeners = append(p.listeners, listener(dial.JoinHostPort(0)))
		}
	}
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

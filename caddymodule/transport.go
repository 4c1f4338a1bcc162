package caddymodule

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddya2a/caddy-a2a/internal/address"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// Credentials are added to a request in the transport of reverse_proxy. Only there does it
// have its final host and path, which a signature covers. And from there neither Caddy's
// logs nor another service, such as that of forward_auth, gets to see them.

func init() {
	caddy.RegisterModule(transport{})
}

const transportName = "a2a"

// transport is Caddy's HTTP transport, with the same options. It adds the gateway's
// credential and identity token to the calls that have passed an a2a handler.
type transport struct {
	reverseproxy.HTTPTransport
}

// CaddyModule returns the Caddy module information.
func (transport) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.transport." + transportName, New: func() caddy.Module { return new(transport) }}
}

// RoundTrip implements http.RoundTripper.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.SetScheme(r)
	leaving, err := upstream.Leaving(r)
	if err != nil {
		return nil, err
	}
	response, err := t.HTTPTransport.RoundTrip(leaving)
	if err == nil {
		response.Request = r
	}
	return response, err
}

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
	return slices.Contains(p.listeners, address.Listener(u))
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
	settings := jsonObject{"protocol": json.RawMessage(`"http"`)}
	if given := proxy["transport"]; given != nil && json.Unmarshal(given, &settings) != nil {
		return
	}
	// A proxy that sets the method, as forward_auth does, asks about a call and does not pass it on.
	asksAnother := member[string](member[jsonObject](proxy, "rewrite"), "method") != ""
	if name := member[string](settings, "protocol"); name != transportName && (name != "http" || asksAnother) {
		return
	}
	settings.set("protocol", transportName)
	proxy.set("transport", settings)

	p.found = true
	for _, u := range member[[]jsonObject](proxy, "upstreams") {
		dial, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceKnown(member[string](u, "dial"), ""))
		if err == nil && !dial.IsUnixNetwork() {
			dial.Host = cmp.Or(dial.Host, "localhost")
			p.listeners = append(p.listeners, address.Listener(&url.URL{Host: dial.JoinHostPort(0)}))
		}
	}
}

var _ http.RoundTripper = (*transport)(nil)

package caddymodule

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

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

	// The gateway sets this where it has chosen the transport itself, to the names of the
	// agents that the proxy leads to. Default: every agent whose calls reach the proxy.
	AdoptedFor []string `json:"adopted_for,omitempty"`
}

// agentVar is the request's variable that names the agent whose call it is.
const agentVar = "a2a.agent"

// CaddyModule returns the Caddy module information.
func (transport) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.transport." + transportName, New: func() caddy.Module { return new(transport) }}
}

// RoundTrip implements http.RoundTripper.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	t.SetScheme(r)
	agent, _ := caddyhttp.GetVar(r.Context(), agentVar).(string)
	if t.AdoptedFor != nil && !slices.Contains(t.AdoptedFor, agent) {
		return t.HTTPTransport.RoundTrip(r)
	}
	return upstream.Send(&t.HTTPTransport, r)
}

var _ http.RoundTripper = (*transport)(nil)

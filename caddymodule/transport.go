package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"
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

var _ http.RoundTripper = (*transport)(nil)

package caddymodule

import (
	"bytes"
	"io"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// noCall stands in for a request that matches no interface.
var noCall protocol.Call

// placeholder is a caddy.ReplacerFunc. Each value is a text, which is empty if there is
// nothing to say, so that an expression can compare it without a check.
func (o *observation) placeholder(name string) (any, bool) {
	if name == "http.auth.user.id" && !o.Caller.Anonymous() {
		return o.Caller.Name, true
	}
	name, ours := strings.CutPrefix(name, "http.a2a.")
	if !ours || o.Document != "" {
		return nil, false
	}
	call := o.Call
	if call == nil {
		call = &noCall
	}
	switch name {
	case "request_id":
		return o.RequestID, true
	case "caller_id":
		return identity.CallerID(&o.Caller), true
	case "scheme":
		return o.Caller.Scheme, true
	case "issuer":
		return o.Caller.Issuer, true
	case "scopes":
		return identity.Join(o.Caller.Scopes), true
	case "operation":
		return string(call.Operation), true
	case "binding":
		return o.binding(), true
	case "version":
		return string(call.Version), true
	case "tenant":
		return call.Endpoint.Tenant, true
	case "task_id":
		return o.TaskID, true
	}
	if claim, ok := strings.CutPrefix(name, "claim."); ok {
		text, list := o.Caller.Claim(claim)
		return text + identity.Join(list), true
	}
	return nil, false
}

// outgoingPlaceholders are the beginnings of Caddy's placeholders for what the gateway may
// change in a request.
var outgoingPlaceholders = []string{"http.request.body", "http.request.header.", "http.request.cookie.", "http.request.uri", "http.request.method"}

// placeholder is a caddy.ReplacerFunc. While later handlers run, it has Caddy's placeholders
// describe the request that the agent is about to get. Caddy's own provider reads the request
// that came from the client, whose body has been consumed and which a translation has replaced.
// Variables come from the call's own copy of them, if [withOwnVariables] has made one.
func (l *laterHandlers) placeholder(name string) (any, bool) {
	r := l.outgoing.Load()
	if r == nil {
		return nil, false
	}
	if variable, ok := strings.CutPrefix(name, "http.vars."); ok {
		return caddyhttp.GetVar(r.Context(), variable), true
	}
	if !slices.ContainsFunc(outgoingPlaceholders, func(start string) bool { return strings.HasPrefix(name, start) }) {
		return nil, false
	}
	repl := caddy.NewEmptyReplacer()
	described := caddyhttp.PrepareRequest(r.Request, repl, nil, nil)
	if !strings.HasPrefix(name, "http.request.body") {
		return repl.Get(name)
	}
	if r.peekBody == nil {
		body, err := io.ReadAll(r.Body) // which max_body limits
		if err != nil {
			return err, true // an expression then fails, and does not take the body for empty
		}
		r.Body, r.peekBody = io.NopCloser(bytes.NewReader(body)), func() []byte { return body }
	}
	// Caddy gets a copy, since the first read of the body itself counts as sending it.
	described.Body = io.NopCloser(bytes.NewReader(r.peekBody()))
	return repl.Get(name)
}

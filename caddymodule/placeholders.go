package caddymodule

import (
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/identity"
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

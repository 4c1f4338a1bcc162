package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds all that report_only changes beyond [rules.Verdict.Refuse]. Rules and steps know
// nothing of it.

// enforces reports whether a rule refuses calls.
func (c *Config) enforces(rule string) bool {
	return !c.ReportOnly.Covers(rule) && (rule != rules.Ownership || c.Retention > 0)
}

// passedAuth is false for a call that auth would have refused. Only the agent's own check is left
// then. So the call gets nothing that the gateway keeps for callers who pass: not its credential,
// and not its extended card.
func (x *exchange) passedAuth() bool { return !x.record.Reported(rules.Auth) }

// forwardsCredentials holds while auth is only reported, as the agent may still check them
// itself. It never holds for MCP, whose specification forbids a server to pass its client's
// token on, nor for an agent that is not to know its callers.
func (x *exchange) forwardsCredentials() bool {
	return (x.gateway.ForwardCredentials || !x.gateway.enforces(rules.Auth)) && !x.record.MCP && x.gateway.Hider == nil
}

// leavesWebhookToAgent holds for a config that would have been refused. The gateway neither calls nor
// signs for such a client, so the agent gets the config as it would from a plain proxy.
func (x *exchange) leavesWebhookToAgent() bool {
	return len(x.record.Call.Webhooks) > 0 && slices.ContainsFunc(x.record.WouldRefuse, func(r rules.Refusal) bool { return r.Rule != rules.Limits })
}

// claims says what the caller may come to own.
func (x *exchange) claims() ledger.Claims {
	switch anonymous := x.record.Caller.Anonymous(); {
	case x.gateway.enforces(rules.Ownership):
		return ledger.ClaimNamed
	case anonymous && !x.passedAuth(): // its tasks stay free until it comes back with a good credential
		return ledger.ClaimNothing
	case anonymous, !x.passedAuth(): // what the one owns is open to all, and the other may not make this call
		return ledger.ClaimMade
	}
	return ledger.ClaimServed
}

// accessRefusals returns the reported refusals that keep a caller from what is not its own. They end
// its stream once their rule is enforced.
func (x *exchange) accessRefusals() []rules.Refusal {
	return slices.DeleteFunc(slices.Clone(x.record.WouldRefuse), func(r rules.Refusal) bool {
		return r.Rule != rules.Auth && r.Rule != rules.Protocol && !errors.Is(r.Err, ledger.ErrAnothers)
	})
}

// refuseUnread returns the error for a request that is no call. While every rule only reports it
// returns nil, and the request passes unchecked.
func (x *exchange) refuseUnread(r *http.Request, refusal *protocol.Error) *protocol.Error {
	if !x.gateway.enforces(rules.Protocol) && refusal.Cause == nil { // the operator has to find out what it is
		refusal = new(*refusal).Because(fmt.Errorf("the request is %.20q for %.200q", r.Method, r.URL.Path))
	}
	refusal = x.record.Refuse(rules.Protocol, refusal)
	x.record.Unchecked = refusal == nil
	return refusal
}

// admitUnmatched is refuseUnread for a request that matches no interface.
func (x *exchange) admitUnmatched(r *http.Request, client netip.Addr, refusal *protocol.Error) *protocol.Error {
	if refusal := x.refuseUnread(r, refusal); refusal != nil {
		return refusal
	}
	if limit := x.gateway.MaxBody; r.ContentLength > int64(limit) {
		return overMaxBody(limit)
	}
	if x.snapshot != nil {
		x.record.Caller, _ = x.snapshot.Auth.Authenticate(r, client) // no credential would get this request past the rules
		if !x.forwardsCredentials() {
			x.snapshot.Auth.Strip(r)
		}
	}
	return nil
}

// passUnchecked passes a request on as a plain proxy would, a WebSocket too. It gets neither the
// gateway's credential nor an identity token, since no rule could check it.
func (x *exchange) passUnchecked(r *http.Request) {
	identity.SetHeaders(r.Header, &x.record.Caller)
	// Connection could make the proxy drop an identity header. A trailer could forge one, and
	// so could the requests inside a tunnel of another kind.
	r.Trailer = nil
	delete(r.Header, "Connection")
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.Header.Set("Connection", "Upgrade")
	} else {
		delete(r.Header, "Upgrade")
	}

	if x.body.Len() > 0 {
		reader := x.body.Reader(nil)
		defer reader.Close()
		r.Body = reader
	} else if r.ContentLength != 0 {
		r.Body = http.MaxBytesReader(nil, r.Body, int64(x.gateway.MaxBody))
	}
	x.client.policy = nil
	x.client.Header().Set(requestIDHeader, x.record.RequestID) // also for an error that Caddy sends
	err := x.proxy.Next(&x.client, x.watch(r))
	x.record.Completed = true
	if x.record.Call == nil {
		return
	}
	// It came by an interface, so its client reads A2A errors.
	if refusal, refused := errors.AsType[*protocol.Error](err); refused {
		x.client.policy = x.snapshot.Auth
		x.finish(refusal)
	} else if status := x.client.head.Status; status != upstream.StatusClientLeft {
		x.record.AgentError = upstream.KindByStatus(x.record.Call, status, x.client.Header())
	}
}

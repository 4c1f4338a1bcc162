package gateway

import (
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/step/extended"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// upstream returns the way to the agent for this call, from the agent outwards.
func (x *exchange) upstream() upstream.Upstream {
	g, call := x.gateway, x.record.Call
	var agent upstream.Upstream = &x.proxy
	if g.IdentityTokens != nil && !x.record.Caller.Anonymous() {
		agent = &identity.Upstream{Agent: agent, Signer: g.IdentityTokens, Caller: x.subject.Caller}
	}
	// Where auth would refuse a call, only the agent's own check is left. So the call gets nothing
	// that the gateway keeps for callers who pass: not its credential, and not its extended card.
	passedAuth := !x.record.Reported(rules.Auth)
	if g.AgentAuth != nil && passedAuth {
		agent = &credential.Upstream{Agent: agent, Keeper: g.AgentAuth, Caller: x.subject.Caller, Policy: x.subject.Snapshot.Auth}
	}
	// Ownership sees the agent's own messages, so only the caller's own tasks are
	// ever translated, and nobody else's can make that fail.
	if x.subject.Ledger != nil {
		agent = x.isolate(agent)
	}
	switch {
	case call.Operation == protocol.GetExtendedAgentCard && (passedAuth || call.Endpoint.Via != nil):
		agent = &extended.Upstream{Agent: agent, AgentDecides: !passedAuth, Snapshot: x.subject.Snapshot, Caller: x.subject.Caller, Source: g.Card, Signer: g.extendedCards}
	case call.Endpoint.Via != nil:
		agent = &bridge.Upstream{Agent: agent, MaxMessage: g.maxMessage()}
	}
	return agent
}

// forwardsCredentials holds while auth is only reported, as the agent may still check them
// itself. It never holds for MCP, whose specification forbids a server to pass its client's
// token on.
func (x *exchange) forwardsCredentials() bool {
	return (x.gateway.ForwardCredentials || x.gateway.ReportsAuth) && !x.record.MCP
}

// hintAtCredential tells the operator why an agent that gets no credential refuses every call.
func (x *exchange) hintAtCredential(err *protocol.Error) {
	g := x.gateway
	refused := x.client.head.Status == http.StatusUnauthorized || err != nil && err.FromAgent && err.Reason == protocol.Unauthenticated
	if refused && g.AgentAuth == nil && !x.forwardsCredentials() {
		g.credentialHint.Do(func() {
			g.Logger.Warn("the agent answered 401, and gets no credential; give the gateway its own with `agent_auth`, or pass on an A2A caller's with `forward_credentials`")
		})
	}
}

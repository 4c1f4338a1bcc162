package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// hasScopes holds a caller to what its tenant and its operation require.
type hasScopes struct{}

func (hasScopes) Check(_ context.Context, r *Request) *protocol.Error {
	return r.Snapshot.Auth.AuthorizeCall(*r.Caller, r.Call)
}

// hasToken refuses a caller without a token, if the agent's credential is exchanged for that.
type hasToken struct{ needed bool }

func (t hasToken) Check(_ context.Context, r *Request) *protocol.Error {
	servedFromFile := r.Call.Operation == protocol.GetExtendedAgentCard && r.Snapshot.Extended != nil
	if !t.needed || servedFromFile || r.Caller.Token() != "" {
		return nil
	}
	reason := protocol.Unauthorized
	if r.Caller.Anonymous() {
		reason = protocol.Unauthenticated
	}
	return protocol.Errorf(reason, "this agent acts in its caller's name, so the call needs a bearer token from a provider in the Agent Card")
}

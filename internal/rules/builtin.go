package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the rules that take a few lines, as another package does their work.

// declared holds a call to the card's capabilities and required extensions (§3.3.4).
type declared struct{}

func (declared) Check(_ context.Context, r *Request) *protocol.Error {
	return r.Snapshot.Gate.Check(r.Call)
}

// extendedCardExists refuses to look for an extended card that has no source.
type extendedCardExists struct{ fromAgent bool }

func (e extendedCardExists) Check(_ context.Context, r *Request) *protocol.Error {
	if r.Call.Operation == protocol.GetExtendedAgentCard && r.Snapshot.Extended == nil && !e.fromAgent {
		return protocol.Errorf(protocol.ExtendedCardNotConfigured, "this agent declares an extended card, but none is configured")
	}
	return nil
}

// inputModes holds a message's parts to the media types that the card accepts.
type inputModes struct{ enforced bool }

func (m inputModes) Check(_ context.Context, r *Request) *protocol.Error {
	if !m.enforced {
		return nil
	}
	return r.Snapshot.Gate.CheckInputModes(r.Call)
}

// translatable refuses an extension method on an interface that the bridge adds.
type translatable struct{}

func (translatable) Check(_ context.Context, r *Request) *protocol.Error {
	if r.Call.Operation == protocol.Extension && r.Call.Endpoint.Via != nil {
		return protocol.Errorf(protocol.UnsupportedOperation, "extension methods are not translated; use the first interface in the Agent Card")
	}
	return nil
}

// notReplayable refuses early data that would change something (RFC 8470).
type notReplayable struct{}

func (notReplayable) Check(_ context.Context, r *Request) *protocol.Error {
	if r.Call.EarlyData && !r.Call.Operation.ReadOnly() {
		return protocol.Errorf(protocol.TooEarly, "%s arrived as TLS early data or with an Early-Data header, so it could be a replay; send it again after the handshake", r.Call.Operation)
	}
	return nil
}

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

// rateHasRoom refuses a caller that has already reached a rate limit.
type rateHasRoom struct{ rates *quota.Rates }

func (l rateHasRoom) Check(ctx context.Context, r *Request) *protocol.Error {
	return l.rates.Check(ctx, r.QuotaKey, r.Caller, r.Call)
}

// countRate counts the call towards each rate limit that covers it.
type countRate struct{ rates *quota.Rates }

func (l countRate) Check(ctx context.Context, r *Request) *protocol.Error {
	return l.rates.Admit(ctx, r.QuotaKey, r.Caller, r.Call)
}

// countStream counts a stream among the caller's for as long as it is open.
type countStream struct{ limits *quota.StreamLimits }

func (l countStream) Check(ctx context.Context, r *Request) *protocol.Error {
	if !r.Call.Operation.Streams() {
		return nil
	}
	release, refusal := l.limits.Open(ctx, r.QuotaKey, r.Caller)
	r.OnClose(release)
	return refusal
}

// allowedWebhooks refuses a URL that the agent may not be told to call (§13.2).
type allowedWebhooks struct{ guard *webhook.Guard }

func (w allowedWebhooks) Check(ctx context.Context, r *Request) *protocol.Error {
	if w.guard == nil {
		return nil
	}
	return w.guard.Check(ctx, r.Call.Webhooks)
}

// ownsTasks refuses a call that names another caller's task or context (§13.1).
type ownsTasks struct{}

func (ownsTasks) Check(ctx context.Context, r *Request) *protocol.Error {
	if r.Ledger == nil {
		return nil
	}
	return r.Ledger.Check(ctx, r.Call)
}

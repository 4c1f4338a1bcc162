package rules

import (
	"context"
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the rules that take a few lines, as another package does their work.

// notReplayable refuses early data that would change something (RFC 8470).
func notReplayable(_ context.Context, r *Request) *protocol.Error {
	if r.Call.EarlyData && !r.Call.Operation.ReadOnly() {
		return protocol.Errorf(protocol.TooEarly, "%s arrived as TLS early data or with an Early-Data header, so it could be a replay; send it again after the handshake", r.Call.Operation)
	}
	return nil
}

// freshCard refuses every call while the card in force may no longer describe the agent.
func freshCard(_ context.Context, r *Request) *protocol.Error {
	if !r.Config.CardIsStale() {
		return nil
	}
	return protocol.Errorf(protocol.Unavailable, "calls to this agent are stopped, as its card has changed or cannot be read").
		Because(errors.New("no acceptable card has been read within `max_stale`; `caddy a2a status` says why")).Retry(time.Minute, "try again later")
}

// declared holds a call to the card's capabilities and required extensions (§3.3.4).
func declared(_ context.Context, r *Request) *protocol.Error { return r.Snapshot.Gate.Check(r.Call) }

// extendedCardExists refuses to look for an extended card that has no source.
func extendedCardExists(_ context.Context, r *Request) *protocol.Error {
	if r.Call.Operation == protocol.GetExtendedAgentCard && r.Snapshot.Extended == nil && !r.Config.ExtendedFromAgent {
		return protocol.Errorf(protocol.ExtendedCardNotConfigured, "this agent declares an extended card, but none is configured")
	}
	return nil
}

// hasScopes holds a caller to what its tenant and its operation require.
func hasScopes(_ context.Context, r *Request) *protocol.Error {
	return r.Snapshot.Auth.AuthorizeCall(*r.Caller, r.Call)
}

// hasToken refuses a caller without a token, if the agent's credential is exchanged for that.
func hasToken(_ context.Context, r *Request) *protocol.Error {
	servedFromFile := r.Call.Operation == protocol.GetExtendedAgentCard && r.Snapshot.Extended != nil
	if !r.Config.NeedsToken || servedFromFile || r.Caller.Token() != "" {
		return nil
	}
	reason := protocol.Unauthorized
	if r.Caller.Anonymous() {
		reason = protocol.Unauthenticated
	}
	return protocol.Errorf(reason, "this agent acts in its caller's name, so the call needs a bearer token from a provider in the Agent Card")
}

// inputModes holds a message's parts to the media types that the card accepts.
func inputModes(_ context.Context, r *Request) *protocol.Error {
	if !r.Config.EnforceInputModes {
		return nil
	}
	return r.Snapshot.Gate.CheckInputModes(r.Call)
}

// translatable refuses an extension method on an interface that the bridge adds.
func translatable(_ context.Context, r *Request) *protocol.Error {
	if r.Call.Operation == protocol.Extension && r.Call.Endpoint.Via != nil {
		return protocol.Errorf(protocol.UnsupportedOperation, "extension methods are not translated; use the first interface in the Agent Card")
	}
	return nil
}

// allowedWebhooks refuses a URL that the agent may not be told to call (§13.2).
func allowedWebhooks(ctx context.Context, r *Request) *protocol.Error {
	if r.Config.Webhooks == nil {
		return nil
	}
	return r.Config.Webhooks.Check(ctx, r.Call.Webhooks)
}

// ownsTasks refuses a call that names another caller's task or context (§13.1).
func ownsTasks(ctx context.Context, r *Request) *protocol.Error {
	if r.Ledger == nil {
		return nil
	}
	return r.Ledger.Check(ctx, r.Call)
}

// rateHasRoom refuses a caller that has already reached a rate limit.
func rateHasRoom(ctx context.Context, r *Request) *protocol.Error {
	return r.Config.Rates.Check(ctx, r.QuotaKey, r.Caller, r.Call)
}

// countRate counts the call towards each rate limit that covers it.
func countRate(ctx context.Context, r *Request) *protocol.Error {
	return r.Config.Rates.Admit(ctx, r.QuotaKey, r.Caller, r.Call)
}

// storeHasRoom refuses a new task or context to a caller that has as many as it may.
func storeHasRoom(ctx context.Context, r *Request) *protocol.Error {
	if r.Ledger == nil {
		return nil
	}
	return r.Ledger.CheckRoom(ctx, r.Call)
}

// countCall counts a call among the caller's until its response has ended.
func countCall(ctx context.Context, r *Request) *protocol.Error {
	release, refusal := r.Config.Calls.Open(ctx, r.QuotaKey, r.Caller)
	r.OnClose(release)
	return refusal
}

// countStream counts a stream among the caller's for as long as it is open.
func countStream(ctx context.Context, r *Request) *protocol.Error {
	if !r.Call.Operation.Streams() {
		return nil
	}
	release, refusal := r.Config.Streams.Open(ctx, r.QuotaKey, r.Caller)
	r.OnClose(release)
	return refusal
}

func readableMethod(_ context.Context, r *Request) *protocol.Error {
	if name := r.Config.RefusesUnreadable; name != "" && r.Call.Operation == protocol.Extension && !r.Call.GRPCService {
		return protocol.Errorf(protocol.UnsupportedOperation, "the guard %q refuses extension methods, as it cannot read them", name)
	}
	return nil
}

func readableDownload(_ context.Context, r *Request) *protocol.Error {
	if name := r.Config.RefusesDownloads; name != "" && r.Call.Operation == protocol.Download {
		return protocol.Errorf(protocol.Unauthorized, "the guard %q refuses downloads, as it cannot read them", name)
	}
	return nil
}

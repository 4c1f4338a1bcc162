package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/protocol"
)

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

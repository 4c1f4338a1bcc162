package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/quota"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// rateHasRoom refuses a caller that has already reached a rate limit.
type rateHasRoom struct{ rates *quota.Rates }

func (l rateHasRoom) Check(ctx context.Context, r *Request) *protocol.Error {
	return l.rates.Check(ctx, r.QuotaKey, r.Call)
}

// countRate counts the call towards each rate limit that covers it.
type countRate struct{ rates *quota.Rates }

func (l countRate) Check(ctx context.Context, r *Request) *protocol.Error {
	return l.rates.Admit(ctx, r.QuotaKey, r.Call)
}

// countStream counts a stream among the caller's for as long as it is open.
type countStream struct {
	streams *quota.Streams
	limit   int
}

func (l countStream) Check(_ context.Context, r *Request) *protocol.Error {
	if !r.Call.Operation.Streams() {
		return nil
	}
	refusal := l.streams.Open(r.QuotaKey, l.limit)
	if refusal == nil {
		r.OnClose(func() { l.streams.Close(r.QuotaKey) })
	}
	return refusal
}

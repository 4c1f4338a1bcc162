package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/internal/step/ownership"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// ownsTasks refuses a call that names another caller's task or context (§13.1).
type ownsTasks struct{}

func (ownsTasks) Check(ctx context.Context, r *Request) *protocol.Error {
	if r.Ledger == nil {
		return nil
	}
	if r.ReportOnly.Covers(Ownership) {
		r.Ledger.Rollout = rolloutOf(r)
	}
	r.OnClose(func() { r.Ledger.Close(ctx) })
	return r.Ledger.Check(ctx, r.Call)
}

// rolloutOf says what a caller may come to own while ownership is only reported.
func rolloutOf(r *Request) ownership.Rollout {
	switch anonymous, wouldBeRefused := r.Caller.Anonymous(), r.Verdict.Reported(Auth); {
	case anonymous && wouldBeRefused: // its tasks stay free until it comes back with a good credential
		return ownership.ClaimNothing
	case anonymous, wouldBeRefused: // what the one owns is open to all, and the other may not make this call
		return ownership.ClaimMade
	}
	return ownership.ClaimServed
}

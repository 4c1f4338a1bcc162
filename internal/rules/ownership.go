package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// ownsTasks refuses a call that names another caller's task or context (§13.1).
type ownsTasks struct{}

func (ownsTasks) Check(ctx context.Context, r *Request) *protocol.Error {
	if r.Ledger == nil {
		return nil
	}
	return r.Ledger.Check(ctx, r.Call)
}

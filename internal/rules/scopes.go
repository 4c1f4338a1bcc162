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

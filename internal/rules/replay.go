package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// notReplayable refuses early data that would change something (RFC 8470).
type notReplayable struct{}

func (notReplayable) Check(_ context.Context, r *Request) *protocol.Error {
	if r.Call.EarlyData && !r.Call.Operation.ReadOnly() {
		return protocol.Errorf(protocol.TooEarly, "%s arrived as TLS early data or with an Early-Data header, so it could be a replay; send it again after the handshake", r.Call.Operation)
	}
	return nil
}

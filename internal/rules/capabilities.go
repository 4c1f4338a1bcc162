package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/protocol"
)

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

package mcp

import (
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file keeps a tool's arguments from the SDK. That copies a request many times, and
// would round large numbers in it. So it gets only the small envelope around them.

const (
	maxEnvelope = 64 << 10
	// An envelope of up to usualEnvelope bytes costs no more than its connection. A larger
	// one can take decodingFactor times its size, as the SDK reads it into maps.
	usualEnvelope  = 2 << 10
	decodingFactor = 100
)

func decodedSize(envelope []byte) int { return max(0, len(envelope)-usualEnvelope) * decodingFactor }

var withArguments = view.ObjectWith("arguments")

// splitRequest returns a JSON-RPC request without its params.arguments, and those.
func splitRequest(body []byte) (envelope []byte, arguments view.Value, _ *protocol.Error) {
	message := view.Request(view.JSON, nil, body)
	request := message.Root()
	if err := protocol.Invalid(message.Err()); err != nil {
		return nil, arguments, err
	}
	if !request.IsObject() {
		return nil, arguments, protocol.Errorf(protocol.InvalidRequest, "send one JSON-RPC message, and no batch")
	}
	if params := request.Exact("params"); params.IsObject() {
		arguments = params.As(withArguments).Exact("arguments")
	}
	switch {
	case message.Err() != nil:
		return nil, arguments, protocol.Errorf(protocol.InvalidRequest, "%v", message.Err())
	case len(request.Raw())-len(arguments.Raw()) > maxEnvelope:
		return nil, arguments, protocol.Errorf(protocol.InvalidRequest, "apart from a tool's arguments, the request is larger than %d bytes", maxEnvelope)
	}
	arguments.Replace([]byte("{}"))
	return request.Edited(), arguments, nil
}

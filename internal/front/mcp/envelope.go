package mcp

import (
	"bytes"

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

// splitRequest returns a JSON-RPC request without its params.arguments, and those.
func splitRequest(body []byte) (envelope []byte, arguments value, refusal *protocol.Error) {
	if refusal = protocol.CheckJSON(body); refusal != nil {
		return nil, nil, refusal
	}
	request := value(bytes.TrimSpace(body))
	if request.kind() != '{' {
		return nil, nil, protocol.Errorf(protocol.InvalidRequest, "send one JSON-RPC message, and no batch")
	}
	params, repeatedParams := request.only("params")
	arguments, repeatedArguments := params.only("arguments")
	switch {
	case repeatedParams || repeatedArguments:
		return nil, nil, protocol.Errorf(protocol.InvalidRequest, "params or their arguments are given more than once")
	case len(request)-len(arguments) > maxEnvelope:
		return nil, nil, protocol.Errorf(protocol.InvalidRequest, "apart from a tool's arguments, the request is larger than %d bytes", maxEnvelope)
	case arguments == nil:
		return request, nil, nil
	}
	return request.with("params", params.with("arguments", value("{}"))), arguments, nil
}

// only returns the member of an object that has a name, and whether there are several.
func (v value) only(name string) (found value, repeated bool) {
	for key, member := range v.members {
		if key.text() == name {
			found, repeated = member, found != nil
		}
	}
	return found, repeated
}

// with returns a copy of an object, in which one member has another value.
func (v value) with(name string, replacement value) (object value) {
	separator := byte('{')
	for key, member := range v.members {
		if key.text() == name {
			member = replacement
		}
		object = append(append(append(append(object, separator), key...), ':'), member...)
		separator = ','
	}
	return append(object, '}')
}

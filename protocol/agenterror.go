package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Limits on what is kept of an agent's error.
const (
	maxErrorMessage = 2 << 10 // gRPC carries it in a header, twice
	maxErrorData    = 32 << 10
)

// AgentError returns an error that is the agent's own.
func AgentError(reason Reason, message string) *Error {
	message = strings.ToValidUTF8(message[:min(len(message), maxErrorMessage)], "")
	e := Errorf(reason, "%s", cmp.Or(message, "the agent reported an error without a message"))
	e.FromAgent = true
	return e
}

// ReadRPCError reads an agent's JSON-RPC error object. It keeps the agent's own code and data
// for [Call.WriteError].
func ReadRPCError(object view.Value) *Error {
	code, _ := object.Get("code").Int()
	message, data := object.Get("message"), object.Get("data")
	if !object.IsObject() || code == 0 && object.Get("code").Given() && object.Get("code").Scalar() != "0" {
		return Unreadable(errors.New("the agent's error is no object with a whole number for its code"))
	}
	e := AgentError(Internal, message.TextUpTo(maxErrorMessage))
	e.agentCode = code
	if data.Given() && len(data.Raw()) <= maxErrorData {
		e.agentData = bytes.Clone(data.Raw())
	}
	for reason, mapped := range codesByReason {
		// Several reasons share the codes of Internal and InvalidRequest, and RateLimited
		// has the generic server error code. An agent that sends one of those codes does
		// not mean a reason that is specific to the gateway.
		gatewayOnly := mapped.rpc == codesByReason[Internal].rpc && reason != Internal || reason == TooLarge || reason == RateLimited
		if mapped.rpc == code && !gatewayOnly {
			e.Reason = reason
		}
	}
	return e
}

// Unreadable returns the error for a response that is not valid A2A.
func Unreadable(cause error) *Error {
	return Errorf(InvalidAgentResponse, "the agent's answer is not valid A2A").Because(cause)
}

// Unreachable returns the error for an agent that sent no response, or only part of one.
func Unreachable(cause error) *Error {
	return Errorf(AgentUnavailable, "the agent is not available").Because(cause).Retry(0, "try again later")
}

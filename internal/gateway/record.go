package gateway

import (
	"slices"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Record is what became of a request. Serve fills it in as it goes, so that
// later handlers can read it too.
type Record struct {
	// Document is "AgentCard", "JWKS" or "ResourceMetadata" for a request for one
	// of those.
	Document string
	// RequestID is empty only for a document.
	RequestID string
	// MCP says that the request came to the MCP server. Its Call has an operation only if a
	// tool has made one. MCPMethod is the method, or the tool, if the server has it.
	MCP       bool
	MCPMethod string
	// Call is nil for a request that matched no interface.
	Call   *protocol.Call
	Caller authn.Caller
	// TaskID is the task that the call named, or the gateway saw it create.
	TaskID string
	// TaskState is the last state that the response has given that task. It is 0 without isolation.
	TaskState view.State
	// Trace is filled in unless it is nil. Whoever calls Serve sets it.
	Trace *Trace
	// File is the path at the agent of the file that a link has asked for.
	File string
	// Repeat says that the call was a send that had been made before, and has not reached the agent again.
	Repeat bool
	// Err is the error that the gateway answered with. It is nil for a success, and
	// for an error of the agent's own.
	Err *protocol.Error
	// AgentError is the kind of the agent's own error, as far as it is known.
	AgentError protocol.Reason
	rules.Verdict
	// Unchecked says that the request is no call, and that report_only has let it pass. If
	// the next handler has returned an error and Err is nil, the client has had no response yet.
	Unchecked bool
	// Completed is false if the client left, or the response had to be aborted.
	Completed bool
}

// Failed reports whether the request has ended in a fault, and not in a refusal.
func (r *Record) Failed() bool {
	faults := []protocol.Reason{protocol.AgentUnavailable, protocol.AgentAuthFailed, protocol.InvalidAgentResponse, protocol.Unavailable}
	return r.Err != nil && slices.Contains(faults, r.Err.Reason) && !r.Err.CausedBy(upstream.ErrWithheld)
}

// noteError takes the error with which a call has ended, or nil.
func (r *Record) noteError(err *protocol.Error) {
	if err != nil && !err.FromAgent && err != errClientLeft {
		r.Err = err
	}
	r.AgentError = err.AgentReason()
}

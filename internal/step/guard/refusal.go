package guard

import (
	"fmt"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file tells a client why its message or its response has not passed. It never quotes what was found.

// refusal is why an event may not pass.
type refusal struct {
	Guard string
	// Kind is empty if the guard's service has failed, and cause then says how.
	Kind  string
	cause error
	// IsCounted says that the finding is counted elsewhere.
	IsCounted bool
}

func (r *refusal) isFailure() bool { return r.Kind == "" }

// why completes a sentence about the message.
func (r *refusal) why() string {
	switch r.Kind {
	case "":
		return "its service has failed"
	case kindBlocked:
		return "its service has blocked it"
	case kindUnreadable:
		return "it holds a file that is not text"
	case kindTooMany:
		return "it holds too many values to check"
	}
	return "it holds content of the kind " + r.Kind
}

func (r *refusal) failure() error {
	return fmt.Errorf("the service of the guard %s: %w", r.Guard, r.cause)
}

func (r *refusal) ofRequest() *protocol.Error {
	err := protocol.Errorf(protocol.InvalidParams, "the guard %q has refused this message, as %s", r.Guard, r.why())
	if r.isFailure() {
		err = protocol.Unavailablef(r.failure(), "the guard %q cannot check this message right now, so the agent has not got it", r.Guard)
	}
	err.Metadata, err.DidNotRun = map[string]string{"guard": r.Guard}, true
	return err
}

// subject is the task and the context that a response is about, as far as they are known.
type subject struct{ taskID, contextID string }

func (r *refusal) ofResponse(client *protocol.Call, about subject) *protocol.Error {
	err := protocol.Errorf(protocol.InvalidAgentResponse, "the guard %q has withheld the agent's response, as %s", r.Guard, r.why()).Because(upstream.ErrWithheld)
	if r.isFailure() {
		err = protocol.Unavailablef(r.failure(), "the guard %q cannot check the agent's response right now", r.Guard)
	}
	err.Metadata = map[string]string{"guard": r.Guard}
	if !client.Operation.ReadOnly() {
		err.Message, err.MayHaveRun = err.Message+"; the agent did run this call, so do not send it again", true
		err.RetryAfter, err.RetryAdvice = 0, ""
	}
	if about.taskID != "" {
		err.Message, err.Metadata["taskId"] = fmt.Sprintf("%s; the task is %q", err.Message, about.taskID), about.taskID
	}
	if about.contextID != "" {
		err.Metadata["contextId"] = about.contextID
	}
	return err
}

// errRefused stops an inspection at an event that may not pass. The step puts the reason in its place.
var errRefused = protocol.Errorf(protocol.Internal, "a guard has refused a message")

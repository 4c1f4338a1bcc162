// Package failover keeps a task from seeming lost while its replica is down. The call then goes to
// another replica, which has the task only if the replicas share their tasks.
package failover

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// ErrReplicaDown is the cause of the error that takes the place of another replica's "task not found".
var ErrReplicaDown = errors.New("the task's replica is down, and the one that stood in does not have the task")

// Step turns that "task not found" into an error which invites a retry.
type Step struct{ Next upstream.Upstream }

// Do implements [upstream.Upstream].
func (s Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if request.Route == nil || request.Call.TaskID == "" || request.Call.Operation == protocol.Extension {
		return s.Next.Do(request, to)
	}
	request.ReadsResponse = true
	r := &receiver{Receiver: to, request: request}
	err := s.Next.Do(request, r)
	if err == nil && request.Call.Binding == protocol.GRPC {
		return r.inPlaceOf(upstream.GRPCError(r.Header()))
	}
	return err
}

type receiver struct {
	upstream.Receiver
	request *upstream.Request
	// holdsHeader says that the header has a gRPC status which is going to be replaced.
	holdsHeader atomic.Bool
	// hasResult says that the replica has shown that it has the task.
	hasResult bool
}

// inPlaceOf returns the error for the client in place of the agent's, or nil to let that pass.
func (r *receiver) inPlaceOf(failure *protocol.Error) *protocol.Error {
	route := r.request.Route
	if failure.AgentReason() != protocol.TaskNotFound || r.hasResult || !route.Diverted() || !route.HomeListed() {
		return nil
	}
	refusal := protocol.Unavailablef(fmt.Errorf("%s: %w", route.Home.Address, ErrReplicaDown), "the part of the agent that has this task is not available")
	refusal.DidNotRun = true
	return refusal
}

func (r *receiver) Begin(head upstream.Head) {
	r.holdsHeader.Store(head.Framing == upstream.GRPCFrames && r.inPlaceOf(upstream.GRPCError(r.Header())) != nil)
	r.Receiver.Begin(head)
}

func (r *receiver) Flush() {
	if !r.holdsHeader.Load() {
		r.Receiver.Flush()
	}
}

func (r *receiver) Receive(reply upstream.Reply) *protocol.Error {
	if refusal := r.inPlaceOf(reply.Failure); refusal != nil {
		return refusal
	}
	r.hasResult = r.hasResult || reply.Message != nil && reply.Failure == nil
	return r.Receiver.Receive(reply)
}

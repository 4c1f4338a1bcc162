// Package ownership keeps callers' tasks and contexts apart (§13.1 of the A2A specification),
// whether or not the agent does. It stores the ids in a call and in each message of its response
// as the caller's, before that goes on.
package ownership

import (
	"context"
	"net/http"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Step records who owns what.
type Step struct {
	Next upstream.Upstream
	// Ledger has checked the client's call.
	Ledger *ledger.Ledger
	// WaitForIDs is how long a send without a client waits for its ids, or for the store.
	// Abandoned counts such sends by QuotaKey.
	WaitForIDs time.Duration
	Abandoned  *quota.Streams
	QuotaKey   string
	// OnTask is told of each task that a response is about.
	OnTask func(id string)
	// Refuse is given each refusal, which may be nil. The call goes on if it returns nil.
	Refuse func(*protocol.Error) *protocol.Error
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	ctx, call := request.HTTP.Context(), request.Call
	if refusal := s.Refuse(s.Ledger.Claim(ctx, call)); refusal != nil {
		return refusal
	}
	defer s.Ledger.Release(ctx)
	request.Route = s.Ledger.Route(ctx)

	// The response to a call on a push config does not name its task. Where a caller gets what it
	// is served, its success stands for that.
	learnsFromSuccess := s.Ledger.Claims == ledger.ClaimServed && call.Operation.Needs() == protocol.PushNotifications
	if !call.Operation.YieldsIDs() && !learnsFromSuccess {
		return s.Next.Do(request, to)
	}
	request.ReadsResponse = true
	// Ids that have arrived are stored even if the client leaves meanwhile.
	r := &recorder{Receiver: to, step: s, request: request, ctx: context.WithoutCancel(ctx)}
	if call.Operation.Sends() {
		return r.send()
	}
	err := s.Next.Do(request, r)
	if err == nil && learnsFromSuccess && !r.failed && upstream.KindByStatus(call, r.head.Status, r.Header()) == "" {
		return s.Refuse(r.learn(ledger.Sighting{IDs: view.IDs{Tasks: []string{call.TaskID}}}))
	}
	return err
}

// recorder lets a message through once its ids are stored as the caller's.
type recorder struct {
	upstream.Receiver
	step    *Step
	request *upstream.Request
	ctx     context.Context
	head    upstream.Head

	// detached is the send, until the agent has answered it.
	detached *detachedSend
	// learned says that a message has named a task or a context, and storeFailed that those could
	// not be stored.
	learned, storeFailed bool
	// failed says that a message was no result. failure is the agent's own error, if it has sent one.
	failed  bool
	failure *protocol.Error
}

func (r *recorder) send() *protocol.Error {
	ctx, detached := r.step.detach(r.request.HTTP.Context())
	defer detached.end()
	if r.request.Call.TaskID == "" {
		r.detached = detached
		// The agent would stop at the client's deadline. The client keeps to that by itself.
		delete(r.request.HTTP.Header, "Grpc-Timeout")
	} else { // the message continues a task that has its owner
		detached.stopWaiting()
	}
	request := *r.request
	request.HTTP = request.HTTP.WithContext(ctx)
	request.OnSend = func() error {
		if err := detached.onSend(); err != nil || r.request.OnSend == nil {
			return err
		}
		return r.request.OnSend()
	}
	// A task stays its owner's even if its response is too large to be delivered.
	request.OnOutline = func(outline *view.Message) {
		if !outline.ErrorObject().Given() {
			_ = r.check(upstream.Reply{Message: outline}) // the call fails either way
		}
	}

	refused := false
	defer func() { // also if a later handler aborts the response
		if detached.wasSent() && !refused {
			r.step.Ledger.KeepContext()
		}
	}()
	err := r.step.Next.Do(&request, r)
	refused = !r.learned && r.wasRefused(err)
	return err
}

// wasRefused reports whether a send that ended in this way is sure to have done nothing.
// After a mere failure, the agent may hold the message.
func (r *recorder) wasRefused(err *protocol.Error) bool {
	refusal := func(status int) bool { return status >= http.StatusBadRequest && status < upstream.StatusClientLeft }
	if refusal(r.head.Status) || err != nil && refusal(err.HTTPStatus) || err.CausedBy(upstream.ErrNotSent) || err.CausedBy(upstream.ErrTurnedAway) {
		return true
	}
	if err == nil && r.head.Framing == upstream.GRPCFrames {
		r.failure = upstream.GRPCError(r.Header())
	}
	reason := r.failure.AgentReason()
	return r.head.Succeeded() && reason != "" && reason != protocol.Internal && reason != protocol.InvalidAgentResponse && reason != protocol.Unavailable
}

func (r *recorder) Begin(head upstream.Head) {
	r.head = head
	r.Receiver.Begin(head)
}

func (r *recorder) Receive(reply upstream.Reply) *protocol.Error {
	isRead := reply.Message != nil
	if isRead {
		if refusal := r.step.Refuse(r.check(reply)); refusal != nil {
			return refusal
		}
	}
	switch waiting := r.detached; {
	case waiting == nil:
	case !isRead || !r.learned && !r.failed && reply.Message.Event().Kind == view.UnknownEvent:
		// The task is yet to be named, so a lost client is no reason to stop waiting.
		if err := r.Receiver.Receive(reply); waiting.clientCtx.Err() == nil && isRead {
			return err
		}
		return nil
	case waiting.stopWaiting():
		return protocol.Unreachable(context.Canceled) // nobody is left to get the response
	default:
		r.detached = nil
	}
	return r.Receiver.Receive(reply)
}

// check stores the ids in a message, and returns an error if it may not go on to the client.
func (r *recorder) check(reply upstream.Reply) *protocol.Error {
	message, op := reply.Message, r.request.Call.Operation
	r.failure, r.failed = reply.Failure, reply.Failure != nil
	if !op.YieldsIDs() {
		r.failed = r.failed || r.request.Call.Binding == protocol.JSONRPC && message.Err() != nil
		return nil
	}
	event := message.Event()
	if event.Kind == view.UnknownEvent && op.Streams() && (r.learned || event.Get("taskId").Blank()) && message.Err() == nil {
		return nil // it need not be about this call's task, so its ids are only screened
	}
	seen := ledger.Sighting{IDs: message.IDs(), Status: event.Status()}
	if !r.failed && (event.Kind == view.NoEvent || event.Kind == view.UnknownEvent && !op.Streams() && len(seen.Tasks) == 0) {
		message.Root().Fail("holds no task, message, update or error")
	}
	switch err := message.Err(); {
	case err != nil && r.head.Succeeded():
		r.failed = true
		return upstream.ResponseError(err)
	case err != nil, r.failed && seen.Status.State == 0: // an HTTP error may be any text, and its id that of anything
		return nil
	}
	return r.learn(seen)
}

func (r *recorder) learn(seen ledger.Sighting) *protocol.Error {
	r.learned = r.learned || seen.Count() > 0
	if r.storeFailed { // if the stream has gone on all the same, it must not wait for the store at each event
		return nil
	}
	refusal := r.step.Ledger.Learn(r.ctx, r.request.Call, seen, r.request.Route)
	r.storeFailed = refusal.CausedBy(store.ErrFailed)
	switch {
	case refusal == nil && len(seen.Tasks) > 0:
		r.step.OnTask(seen.Tasks[0])
	case r.storeFailed && r.request.Call.Operation.Sends():
		r.step.learnLater(r.request, seen)
	}
	return refusal
}

// Package ownership keeps callers' tasks and contexts apart (§13.1 of the A2A specification),
// whether or not the agent does. It stores the ids in a call and in each message of its response
// as the caller's, before that goes on.
package ownership

import (
	"context"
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
	// WaitForIDs is how long the ids from a send wait for a store that has failed.
	// Unsaved counts such sends by QuotaKey.
	WaitForIDs time.Duration
	Unsaved    *quota.Tally
	QuotaKey   string
	// OnTask is told of each task that a response is about, and of its state if the response gives that.
	OnTask func(id string, state view.State)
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
	r := &recorder{Attempt: upstream.Attempt{Receiver: to}, step: s, request: request, ctx: context.WithoutCancel(ctx)}
	if call.Operation.Sends() {
		return r.send()
	}
	err := s.Next.Do(request, r)
	if err == nil && learnsFromSuccess && !r.failed && upstream.KindByStatus(call, r.Head.Status, r.Header()) == "" {
		return s.Refuse(r.learn(ledger.Sighting{IDs: view.IDs{Tasks: []string{call.TaskID}}}))
	}
	return err
}

// recorder lets a message through once its ids are stored as the caller's.
type recorder struct {
	upstream.Attempt
	step    *Step
	request *upstream.Request
	ctx     context.Context

	// learned says that a message has named a task or a context, and storeFailed that those could
	// not be stored.
	learned, storeFailed bool
	// learnsLater says that something is waiting for the store in the background.
	learnsLater bool
	// failed says that a message was no result.
	failed bool
}

func (r *recorder) send() *protocol.Error {
	request := r.Of(r.request)
	// A task stays its owner's even if its response is too large to be delivered.
	request.OnOutline = func(outline *view.Message) {
		if !outline.ErrorObject().Given() {
			_ = r.check(upstream.Reply{Message: outline}) // the call fails either way
		}
	}

	refused := false
	defer func() { // also if a later handler aborts the response
		if r.WasSent() && !refused {
			r.step.Ledger.KeepContext()
		}
	}()
	err := r.step.Next.Do(request, r)
	refused = !r.learned && r.DidNothing(err)
	return err
}

func (r *recorder) Receive(reply upstream.Reply) *protocol.Error {
	if reply.Message != nil {
		if refusal := r.step.Refuse(r.check(reply)); refusal != nil {
			return refusal
		}
	}
	return r.Attempt.Receive(reply)
}

// check stores the ids in a message, and returns an error if it may not go on to the client.
func (r *recorder) check(reply upstream.Reply) *protocol.Error {
	message, op := reply.Message, r.request.Call.Operation
	r.failed = reply.Failure != nil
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
	case err != nil && r.Head.Succeeded():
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
	if refusal == nil && len(seen.Tasks) > 0 {
		r.step.OnTask(seen.Tasks[0], seen.Status.State)
	}
	// No list would find out that a call has changed a task which waited for input.
	op := r.request.Call.Operation
	if r.storeFailed && op.Sends() || r.step.Ledger.LostUpdate() && !op.ReadOnly() && !r.learnsLater {
		r.learnsLater = true
		r.step.learnLater(r.request, seen)
	}
	return refusal
}

package ownership

import (
	"context"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Upstream shows a caller only its own tasks. It records the ids in each message
// before that goes on, and answers ListTasks itself.
type Upstream struct {
	Agent upstream.Upstream
	// Ledger has checked the call.
	Ledger *Ledger
	// Caller is what limits count by.
	Caller string
	// Anonymous says that the caller has brought no credential.
	Anonymous bool
	// MaxPage is the size past which a list takes no further task, and MaxTask that of
	// the largest task which it holds in full.
	MaxPage, MaxTask int
	// OnTask is told of each task that a response is about.
	OnTask func(id string)
	// Report is given each refusal that a ledger in a rollout spares the client.
	Report func(*protocol.Error)
}

// Do implements [upstream.Upstream].
func (u *Upstream) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	op, rollout := request.Call.Operation, u.Ledger.Rollout
	if op == protocol.ListTasks && rollout == 0 {
		return u.list(request, to)
	}
	ctx := request.HTTP.Context()
	request.Route = u.Ledger.route(ctx)
	if rollout != 0 && !request.ReadsResponse { // nothing else depends on reading it
		request.OnUnreadable = u.Report
	}
	if rollout == ClaimServed && op.Needs() == protocol.PushNotifications {
		return u.learnFromSuccess(request, to)
	} else if !op.YieldsIDs() {
		return u.Agent.Do(request, to)
	}

	request.ReadsResponse = true
	// Ids that have arrived are stored even if the client leaves meanwhile.
	r := &recorder{Receiver: to, owner: u, ctx: context.WithoutCancel(ctx), call: request.Call, route: request.Route}
	if op.Sends() {
		request.OnOutline = r.learnFromOutline
		return r.send(request)
	}
	return r.do(request)
}

// recorder lets a message through once its ids are stored as the caller's.
type recorder struct {
	upstream.Receiver
	owner *Upstream
	ctx   context.Context
	call  *protocol.Call
	route *replica.Route
	head  upstream.Head

	// patience is that of a send, until the agent has answered it.
	patience *patience
	// learned says that a message has named a task or a context.
	learned bool
	// storeFailed says that they could not be stored.
	storeFailed bool
	// failure is the agent's own error, if it has sent one.
	failure *protocol.Error
}

func (r *recorder) do(request *upstream.Request) *protocol.Error {
	err := r.owner.Agent.Do(request, r)
	if err == nil && r.head.Framing == upstream.GRPCFrames {
		r.screenGRPCStatus()
	}
	return err
}

func (r *recorder) send(request *upstream.Request) *protocol.Error {
	client := request.HTTP.Context()
	ctx, patience := newPatience(client, r.owner.Ledger, r.owner.Caller)
	defer patience.end()
	if r.call.TaskID == "" {
		r.patience = patience
		// The agent would stop at the client's deadline. The client keeps to that by itself.
		delete(request.HTTP.Header, "Grpc-Timeout")
	} else { // the message continues a task that has its owner
		patience.stop()
	}
	detached := *request
	detached.HTTP = request.HTTP.WithContext(ctx)
	detached.OnSend = func() error {
		if err := patience.send(); err != nil || request.OnSend == nil {
			return err
		}
		return request.OnSend()
	}

	refused := false
	defer func() { // also if a later handler aborts the response
		if patience.wasSent() && !refused {
			r.owner.Ledger.keepContext()
		}
	}()
	err := r.do(&detached)
	refused = !r.learned && r.wasRefused(err)
	return err
}

// statusClientLeft is how a proxy reports a request that was cancelled.
const statusClientLeft = 499

// wasRefused reports whether a send that ended in this way is sure to have done nothing.
// After a mere failure, the agent may hold the message.
func (r *recorder) wasRefused(err *protocol.Error) bool {
	refusal := func(status int) bool { return status >= http.StatusBadRequest && status < statusClientLeft }
	switch {
	case refusal(r.head.Status), err != nil && refusal(err.HTTPStatus), causedBy(err, upstream.ErrNotSent), causedBy(err, upstream.ErrTurnedAway):
		return true
	case r.failure == nil || !r.failure.FromAgent || !r.head.Succeeded():
		return false
	}
	reason := r.failure.Reason
	return reason != protocol.Internal && reason != protocol.InvalidAgentResponse && reason != protocol.Unavailable
}

func (r *recorder) Begin(head upstream.Head) {
	if r.head = head; head.Framing == upstream.GRPCFrames {
		r.screenGRPCStatus() // a response without messages has it in its header
	}
	r.Receiver.Begin(head)
}

func (r *recorder) Relay(m upstream.Message) *protocol.Error {
	if len(m.Data) == 0 && r.head.Framing == upstream.Events { // a comment says nothing
		if err := r.Receiver.Relay(m); r.patience == nil { // a lost client is no reason to stop waiting
			return err
		}
		return nil
	}
	if refusal := r.owner.tolerate(r.check(m.Data)); refusal != nil {
		return refusal
	}
	m.Failure = upstream.KindOf(r.failure)
	if waited := r.patience; waited != nil {
		if r.patience = nil; waited.stop() {
			return protocol.Unreachable(context.Canceled) // nobody is left to get the answer
		}
	}
	return r.Receiver.Relay(m)
}

// check stores the ids in a message, and returns an error if it may not go on to the client.
func (r *recorder) check(message []byte) *protocol.Error {
	answer, err := r.call.ReadAnswer(message)
	if err != nil && r.head.Succeeded() { // an HTTP error may be any text
		return protocol.Unreadable(err)
	}
	failed := answer.Failed || !r.head.Succeeded()
	if !failed || answer.Status.State != 0 { // the id in an error may be that of anything
		if refusal := r.learn(answer); refusal != nil {
			return refusal
		}
	}
	if failed {
		return r.screenError(message)
	}
	return nil
}

func (r *recorder) learn(answer protocol.Answer) *protocol.Error {
	r.learned = r.learned || len(answer.Tasks)+len(answer.Contexts) > 0
	if r.storeFailed { // in a rollout a stream goes on, and must not wait for the store at each event
		return nil
	}
	refusal := r.owner.Ledger.learn(r.ctx, r.call, answer, r.route)
	switch r.storeFailed = causedBy(refusal, store.ErrFailed); {
	case refusal == nil && len(answer.Tasks) > 0:
		r.owner.OnTask(answer.Tasks[0])
	case r.call.Operation.Sends() && r.storeFailed:
		r.learnLater(answer)
	}
	return refusal
}

// learnFromOutline keeps a task for its owner although its answer cannot be delivered.
func (r *recorder) learnFromOutline(outline []byte) {
	if answer, err := r.call.ReadAnswer(outline); err == nil && !answer.Failed {
		_ = r.learn(answer) // the call fails either way
	}
}

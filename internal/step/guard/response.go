package guard

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Responses is the step that guards what comes from the agent.
//
// Events that have waited leave from a timer. So the steps before this one may get replies on another
// goroutine than the request's, although never two at once.
type Responses struct {
	Checks
	Next upstream.Upstream
	// Client is the client's call, which may take several requests.
	Client *protocol.Call
}

// Do implements [upstream.Upstream].
func (s *Responses) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	request.ReadsResponse = true
	r := &receiver{step: s, request: request, to: to, header: to.Header(), about: subject{request.Call.TaskID, request.Call.ContextID}}
	if request.Call.Operation.Streams() {
		ctx, cancel := context.WithCancelCause(request.HTTP.Context())
		defer cancel(nil)
		r.request, r.header, r.hasOwnHeader, r.cancel = new(*request), r.header.Clone(), true, cancel
		r.request.HTTP = request.HTTP.WithContext(ctx)
		r.stream = r.inspection(r.pass)
		// MCP cancels a stream when it has waited long enough, and still takes what is left.
		r.stream.call, r.stream.ctx = request.Call, context.WithoutCancel(ctx)
	}
	defer r.stop() // also if a later handler aborts the response
	return r.end(s.Next.Do(r.request, r))
}

// receiver guards one response.
type receiver struct {
	step    *Responses
	request *upstream.Request
	to      upstream.Receiver
	cancel  context.CancelCauseFunc
	// header is the one that the agent's fields go to. A stream has its own, as the proxy may add trailers while
	// the timer writes to the client. published is what the client has had of that.
	header, published http.Header
	hasOwnHeader      bool
	head              upstream.Head
	// guardedStatus holds the fields of a gRPC status as the guards have left them.
	guardedStatus http.Header
	// withholds says that not even the header may go out.
	withholds atomic.Bool

	mu sync.Mutex // against the timer
	// stream is nil if the response is a single message.
	stream    *inspection
	timer     *time.Timer
	isStopped bool
	about     subject
	findings  Findings
	// refusal is the first, and failure the error that ends the response.
	refusal *refusal
	failure *protocol.Error
}

func (r *receiver) inspection(leave func(upstream.Reply, *refusal) *protocol.Error) *inspection {
	return r.step.inspection(r.request.HTTP.Context(), r.request.Memory, buffer.Response, leave)
}

// inspectAlone inspects a message that is no event of a stream.
func (r *receiver) inspectAlone(reply upstream.Reply, leave func(upstream.Reply, *refusal) *protocol.Error) *protocol.Error {
	in := r.inspection(leave)
	defer r.conclude(in)
	return in.takeAlone(reply)
}

// conclude takes over what an inspection has found, and releases it.
func (r *receiver) conclude(in *inspection) {
	for finding, count := range in.findings {
		r.findings.add(finding, count)
	}
	r.refusal, in.findings = cmp.Or(r.refusal, in.firstRefusal), nil
	in.release()
}

func (r *receiver) pass(reply upstream.Reply, why *refusal) *protocol.Error {
	if why != nil {
		return errRefused
	}
	return r.to.Receive(reply)
}

func (r *receiver) Header() http.Header { return r.header }

// publish gives the client the fields that have come since it was last called.
func (r *receiver) publish() {
	if !r.hasOwnHeader {
		return
	}
	client := r.to.Header()
	if r.published == nil {
		upstream.SaveHeader(r.header).Restore(client)
		r.published = r.header.Clone()
		return
	}
	for name, values := range r.header {
		if !slices.Equal(values, r.published[name]) {
			client[name] = values
		}
	}
}

func (r *receiver) Begin(head upstream.Head) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.head = head
	r.fail(r.guardGRPCStatus()) // A response without messages has that in its header.
	r.publish()
	r.to.Begin(head)
}

func (r *receiver) Flush() {
	if !r.withholds.Load() {
		r.to.Flush()
	}
}

// fail ends the response with an error, unless that is nil. Guards that only report go on with each event by itself.
func (r *receiver) fail(err *protocol.Error) {
	switch {
	case err == nil:
	case !r.step.ReportsOnly:
		r.failure = cmp.Or(r.failure, err)
		r.withholds.Store(true)
	case r.stream != nil:
		r.conclude(r.stream)
		r.stream = nil
	}
}

func (r *receiver) Receive(reply upstream.Reply) *protocol.Error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.published == nil {
		r.publish()
	}
	if r.step.ReportsOnly {
		r.failure = r.to.Receive(reply)
	}
	if r.failure == nil {
		r.fail(r.inspect(reply))
		r.awaitDue()
	}
	return r.failure
}

func (r *receiver) inspect(reply upstream.Reply) *protocol.Error {
	message, op := reply.Message, r.request.Call.Operation
	hasContent := message != nil && !message.IsEmpty() && op.YieldsContent()
	switch {
	case reply.Failure != nil && !message.IsEmpty():
		return cmp.Or(r.endStream(false), r.guardFailure(reply))
	case message == nil && r.stream != nil:
		return r.stream.take(reply)
	case !hasContent && r.step.ReportsOnly:
		return nil
	case !hasContent:
		return cmp.Or(r.endStream(false), r.to.Receive(reply))
	case op == protocol.ListTasks:
		return r.guardPage(reply)
	}
	if event := message.Event(); event.Kind != view.UnknownEvent {
		r.about = subject{cmp.Or(r.about.taskID, event.TaskID()), cmp.Or(r.about.contextID, event.ContextID())}
	}
	if r.stream != nil {
		return r.stream.take(reply)
	}
	return r.inspectAlone(reply, r.pass)
}

func (r *receiver) endStream(isWhole bool) *protocol.Error {
	if r.stream == nil {
		return nil
	}
	return r.stream.end(isWhole)
}

// awaitDue sets the timer for what waits.
func (r *receiver) awaitDue() {
	if r.stream == nil || r.failure != nil {
		return
	}
	switch due := r.stream.due(); {
	case due.IsZero():
	case r.timer == nil:
		r.timer = time.AfterFunc(time.Until(due), r.advance)
	default:
		r.timer.Reset(time.Until(due))
	}
}

func (r *receiver) advance() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isStopped || r.failure != nil || r.stream == nil {
		return
	}
	r.fail(r.stream.advance(time.Now()))
	if r.failure != nil {
		r.cancel(upstream.ErrEnded) // as the request's goroutine waits for the agent
	} else {
		r.to.Flush()
	}
	r.awaitDue()
}

func (r *receiver) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isStopped = true
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.stream != nil {
		r.conclude(r.stream)
	}
	r.step.Report(r.findings)
}

// end returns the error for a response that has ended with err, which may be nil.
func (r *receiver) end(err *protocol.Error) *protocol.Error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isStopped = true
	if r.failure == nil {
		r.fail(r.endStream(r.request.HTTP.Context().Err() == nil && err == nil && upstream.GRPCError(r.header) == nil))
	}
	if r.failure == nil {
		r.fail(cmp.Or(r.guardGRPCStatus(), r.guardError(err)))
	}
	if r.failure == nil {
		r.publish()
	}
	if r.stream != nil {
		r.refusal = cmp.Or(r.stream.firstRefusal, r.refusal)
	}
	if r.refusal != nil && (r.failure == errRefused || r.step.ReportsOnly) {
		return cmp.Or(r.step.Refuse(r.refusal.ofResponse(r.step.Client, r.about)), err)
	}
	return cmp.Or(r.failure, err)
}

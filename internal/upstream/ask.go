package upstream

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file lets a step make requests of its own, read their results, and answer its client.

// Derive builds a request to the agent's own interface, on behalf of this one. It is for [Ask],
// which releases its body.
func (r *Request) Derive(o protocol.Outgoing) (*Request, *protocol.Error) {
	body := r.Memory.Buffer(buffer.Request, r.MaxMessage)
	derived := &Request{Call: r.Call.Derive(o), Body: &body, Memory: r.Memory, MaxMessage: r.MaxMessage, ResponseHeader: http.Header{}}
	if o.Operation.Sends() {
		derived.OnSend = r.OnSend
	}
	var err error
	derived.HTTP, derived.Message, err = derived.Call.Build(o, r.Call, r.HTTP, &body)
	if r.Message != nil { // its values may have been copied
		err = cmp.Or(r.Message.Err(), err)
	}
	if err != nil {
		body.Release()
		return nil, RequestError(err)
	}
	return derived, nil
}

// Release frees the request's body, for a step that has no more use for it.
func (r *Request) Release() {
	r.Message.Release()
	r.Body.Release()
}

// Answer gives a receiver a result that write writes, or one event of a stream. Unless source is
// nil, it is the response that write copies from.
func (r *Request) Answer(to Receiver, source *view.Message, write func(*view.Writer)) *protocol.Error {
	out := r.Memory.Buffer(buffer.Response, r.MaxMessage)
	defer out.Release()
	result, err := r.Call.WriteResult(&out, write)
	if source != nil {
		err = cmp.Or(source.Err(), err)
	}
	if err != nil {
		return ResponseError(err)
	}
	defer result.Release()
	return to.Receive(Reply{Message: result, IsMade: true})
}

// ErrNoResult is the cause of the error for a response that holds neither a result nor an error.
var ErrNoResult = errors.New("the response holds neither a result nor an error")

// Ask performs a derived request, and releases its body. It gives the result, or each event of a
// stream, to onResult. If that leaves a fault in the message, the call fails. An error of the
// agent's own comes back with [protocol.Error.FromAgent] set.
func Ask(agent Upstream, request *Request, onResult func(*view.Message) *protocol.Error) *protocol.Error {
	defer request.Release()
	request.ReadsResponse = true
	a := &asker{Request: request, onResult: onResult}
	err := agent.Do(request, a)
	if err == nil && !a.answered {
		err = cmp.Or(GRPCError(a.Header()), protocol.Unreadable(ErrNoResult))
	}
	if call := request.Call; err.AgentReason() == protocol.MethodNotFound {
		return protocol.AgentError(protocol.UnsupportedOperation, "this agent, which speaks A2A "+string(call.Version)+", does not have "+string(call.Operation))
	}
	return err
}

// asker is the Receiver for Ask.
type asker struct {
	*Request
	onResult func(*view.Message) *protocol.Error
	head     Head
	answered bool
}

func (a *asker) Header() http.Header { return a.ResponseHeader }
func (a *asker) Begin(head Head)     { a.head = head }
func (*asker) Flush()                {}

func (a *asker) Receive(reply Reply) *protocol.Error {
	call, result := a.Call, reply.Message
	// Over HTTP+JSON, a body that comes with a success is a result, even if it has a member "error".
	isRESTResult := call.Binding == protocol.REST && a.head.Succeeded() && a.head.Framing == OneBody
	// Some agents say "done" or "none" with an empty body, and some with null or no result.
	mayBeNothing := call.Operation == protocol.DeletePushConfig || call.Operation == protocol.ListPushConfigs
	switch {
	case result == nil:
		return nil
	case reply.Failure != nil && !isRESTResult:
		return reply.Failure
	case mayBeNothing && result.IsEmpty() && a.head.Framing == OneBody:
		result = view.Response(view.JSON, view.Other, []byte("null"))
	case result.Err() != nil:
		return ResponseError(result.Err())
	case !result.Body().Given() && (!mayBeNothing || call.Binding == protocol.JSONRPC && result.Root().Get("jsonrpc").Scalar() != "2.0"):
		return protocol.Unreadable(errors.New("the response holds no result"))
	case a.answered && !call.Operation.Streams():
		return protocol.Unreadable(errors.New("the response holds more than one result"))
	}
	a.answered = true
	return cmp.Or(a.onResult(result), ResponseError(result.Err()))
}

type concurrentKey struct{}

// Concurrent returns a context for requests that run beside others of the same client request. They
// must change nothing at the agent, and [Next] must share no state between them.
func Concurrent(ctx context.Context) context.Context {
	return context.WithValue(ctx, concurrentKey{}, true)
}

// IsConcurrent reports whether a context is from [Concurrent].
func IsConcurrent(ctx context.Context) bool { return ctx.Value(concurrentKey{}) != nil }

// Within returns a context that is cancelled after some time. It has no deadline, which a proxy
// would hold against the agent.
func Within(ctx context.Context, wait time.Duration) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(wait, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

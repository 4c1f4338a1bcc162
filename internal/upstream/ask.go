package upstream

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file lets a step make requests of its own, read their results, and answer its client.

// Derive builds a request to the agent's own interface, on behalf of this one. It is for [Ask],
// which releases its body.
func (r *Request) Derive(o protocol.Outgoing) (*Request, *protocol.Error) {
	body := r.Memory.Buffer(buffer.Request, r.MaxMessage)
	derived := &Request{Call: r.Call.Derive(o), Body: &body, Memory: r.Memory, MaxMessage: r.MaxMessage}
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
	return to.Receive(Reply{Message: result, IsMade: true})
}

// ErrNoResult is the cause of the error for a response that holds neither a result nor an error.
var ErrNoResult = errors.New("the response holds neither a result nor an error")

// Question is a call whose results the gateway wants for itself.
type Question struct {
	*Request
	// OnResult takes the result, or each event of a stream. If it leaves a fault in that, the call fails.
	OnResult func(*view.Message) *protocol.Error
	// Header, unless it is nil, is where the header of the agent's response goes.
	Header http.Header
	// ErrorsTo, unless it is nil, is given an error response of the agent as it is.
	// Ask then returns nil, and has not called OnResult.
	ErrorsTo Receiver
}

// Ask performs a call, and releases its body. If it returns nil, then OnResult or ErrorsTo has had
// a response. An error of the agent's own comes back with [protocol.Error.FromAgent] set.
func Ask(agent Upstream, question Question) *protocol.Error {
	defer question.Release()
	question.ReadsResponse = true
	a := &asker{question: question, header: question.Header}
	if a.header == nil {
		a.header = http.Header{}
	}
	err := agent.Do(question.Request, a)
	if status := GRPCError(a.header); err == nil && !a.answered && status != nil {
		err = a.fail(Reply{Failure: status})
	}
	switch call := question.Call; {
	case err == nil && !a.answered:
		return protocol.Unreadable(ErrNoResult)
	case err.AgentReason() == protocol.MethodNotFound:
		return protocol.AgentError(protocol.UnsupportedOperation, "this agent, which speaks A2A "+string(call.Version)+", does not have "+string(call.Operation))
	}
	return err
}

// asker is the Receiver of a question.
type asker struct {
	question Question
	header   http.Header
	head     Head
	answered bool
}

func (a *asker) Header() http.Header { return a.header }
func (a *asker) Begin(head Head)     { a.head = head }
func (*asker) Flush()                {}

func (a *asker) Receive(reply Reply) *protocol.Error {
	call, result := a.question.Call, reply.Message
	// Over HTTP+JSON, a body that comes with a success is a result, even if it has a member "error".
	isRESTResult := call.Binding == protocol.REST && a.head.Succeeded() && a.head.Framing == OneBody
	// Some agents say "done" or "none" with an empty body, and some with null or no result.
	mayBeNothing := call.Operation == protocol.DeletePushConfig || call.Operation == protocol.ListPushConfigs
	switch {
	case result == nil:
		return nil
	case reply.Failure != nil && !isRESTResult:
		return a.fail(reply)
	case mayBeNothing && len(result.Bytes()) == 0 && a.head.Framing == OneBody:
		result = view.Response(view.JSON, view.Other, []byte("null"))
	case result.Err() != nil:
		return ResponseError(result.Err())
	case !result.Body().Given() && (!mayBeNothing || call.Binding == protocol.JSONRPC && result.Root().Get("jsonrpc").Scalar() != "2.0"):
		return protocol.Unreadable(errors.New("the response holds no result"))
	case a.answered && !call.Operation.Streams():
		return protocol.Unreadable(errors.New("the response holds more than one result"))
	}
	a.answered = true
	return cmp.Or(a.question.OnResult(result), ResponseError(result.Err()))
}

// fail returns the agent's error, or passes on its response.
func (a *asker) fail(reply Reply) *protocol.Error {
	to := a.question.ErrorsTo
	if to == nil {
		return reply.Failure
	}
	a.answered = true
	JoinTrailers(a.header)
	maps.Copy(to.Header(), a.header)
	to.Begin(a.head)
	return to.Receive(reply)
}

// JoinTrailers moves the trailers of a response that has not been sent into its header,
// which makes a gRPC status a trailers-only response.
func JoinTrailers(header http.Header) {
	delete(header, "Trailer")
	for name, values := range header {
		if plain, isTrailer := strings.CutPrefix(name, http.TrailerPrefix); isTrailer {
			delete(header, name)
			header[plain] = values
		}
	}
}

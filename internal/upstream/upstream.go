// Package upstream is the only way to the agent.
//
// An [Upstream] performs a call, and hands the response to a [Receiver] one
// message at a time. [Proxy] does that through the next HTTP handler. Whatever
// else has to happen on the way, such as translating a call or recording who owns
// a task, is a step: an Upstream that wraps another. All steps share one view of
// each message. A step that changes messages is an [Editor], and one that makes
// requests of its own calls [Request.Derive] and [Ask].
//
// A call runs on the goroutine of the client's request, so a slow client slows
// the agent, and nothing piles up in between. Only requests that are marked as
// [Concurrent] may run beside each other.
package upstream

import (
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Upstream performs calls.
type Upstream interface {
	// Do returns when the response has ended. An error is for the client, and may
	// follow any number of messages. If the receiver fails, Do stops, and returns
	// the receiver's error.
	Do(request *Request, to Receiver) *protocol.Error
}

// Request is a call that the rules have admitted.
type Request struct {
	Call *protocol.Call
	// HTTP has the context, method, URL and header to send.
	HTTP *http.Request
	// Body is emptied as it is sent. If it is nil, the body of HTTP is passed on as
	// it arrives.
	Body *buffer.Buffer
	// Message is a view of the call's parameters. It is empty once Body has been sent.
	Message *view.Message
	// Memory is charged for whatever grows with a message, and MaxMessage limits each message
	// that is read or made.
	Memory     *buffer.Account
	MaxMessage int
	// ResponseHeader is where [Ask] puts the header of the response to a derived request.
	ResponseHeader http.Header
	// IsFollowUp marks a request with which the gateway follows the task of a send.
	IsFollowUp bool
	// ReadsResponse asks for whole, uncompressed messages. Without it, the agent's
	// bytes are passed on as they arrive.
	ReadsResponse bool
	// ReadsErrors is ReadsResponse for just the start of a response, which is enough for an error.
	ReadsErrors bool
	// Route, unless it is nil, chooses among the agent's replicas.
	Route *replica.Route
	// OnSend, unless it is nil, is called before any of Body is sent, perhaps from
	// another goroutine. If it returns an error, nothing is.
	OnSend func() error
	// OnOutline, unless it is nil, is given the outline of a successful message that there
	// is no memory for, before the call fails. That has a task's ids and status.
	OnOutline func(*view.Message)
}

// Receiver takes one response. It gets either Begin and then the agent's
// messages, or results that the gateway has made.
type Receiver interface {
	// Header is where the response's header goes, and later its trailers.
	Header() http.Header
	// Begin says that the agent's header is complete.
	Begin(Head)
	// Receive takes a reply, which is valid only until it returns.
	Receive(Reply) *protocol.Error
	// Flush asks that what has been received be sent now. Unlike the other methods,
	// it may be called from another goroutine.
	Flush()
}

// Head is the start of the agent's response.
type Head struct {
	Status  int
	Framing Framing
}

// Succeeded reports whether the HTTP status is that of a success.
func (h Head) Succeeded() bool { return h.Status < http.StatusMultipleChoices }

// Framing is how a response is divided into messages.
type Framing int

// The framings of the three bindings.
const (
	OneBody    Framing = iota // the whole body is the only message
	Events                    // server-sent events
	GRPCFrames                // length-prefixed protobuf messages
)

// Reply is one message of a response. Unless the request reads the response, it is
// any run of bytes instead.
type Reply struct {
	// Wire is the message with its framing.
	Wire []byte
	// Partial says that Wire ends inside a message, so nothing else may follow it.
	Partial bool
	// Message is nil for bytes that are not read, and for an event without data, such as a comment.
	Message *view.Message
	// Failure is the agent's error, if the message is one and has been read.
	Failure *protocol.Error
	// IsMade says that the gateway has made or edited the message, which then has yet to be framed.
	IsMade bool
}

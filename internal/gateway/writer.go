package gateway

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// keepaliveComment ends with one newline. A blank line after it would reach some
// clients as an empty event, once the stream has had an id.
const keepaliveComment = ": keepalive\n"

// writer writes all that a client gets for a call: the agent's messages, the gateway's results,
// keep-alives and errors. It is an [upstream.Receiver] for the steps, and an [http.ResponseWriter]
// for the MCP server and for a request that passes unchecked. It sends the header as late as it
// can, so that an error can still take its place.
type writer struct {
	w         http.ResponseWriter
	call      *protocol.Call
	policy    *authn.Policy
	caller    *authn.Caller
	keepalive time.Duration
	// stream is nil unless the call can be ended from outside. After that it takes no more messages.
	stream *stream
	// failure is the agent's error, if one has been read on its way here.
	failure *protocol.Error
	// errorText is the start of a body that Write has been given under the status of an error.
	errorText string
	// discards has all that is written dropped, as the gateway is going to answer instead, or to abort.
	discards bool

	// ownHeader is the header as it was before the agent's fields were added.
	ownHeader upstream.SavedHeader
	// staged stands in for the header while a keep-alive could send it at any time.
	staged http.Header

	mu         sync.Mutex // against the keep-alive timer and Flush
	head       upstream.Head
	sent       bool // the header has gone out
	ownStream  bool // the gateway makes the stream, and so has to end it
	midMessage bool
	stopped    bool
	timer      *time.Timer
}

// awaitAgent is called before the upstream is.
func (c *writer) awaitAgent() {
	c.ownHeader = upstream.SaveHeader(c.w.Header())
	// The header of a translated stream is not the agent's, so the stream can be
	// kept alive before the agent has answered.
	if c.call.Endpoint.Via != nil && c.call.Operation.Streams() && c.call.Binding != protocol.GRPC {
		c.staged = http.Header{}
		c.expectOwnStream()
	}
}

// expectOwnStream lets keep-alives begin an event stream. The header must be staged.
func (c *writer) expectOwnStream() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.postponeKeepalive()
}

// Header implements [upstream.Receiver].
func (c *writer) Header() http.Header {
	if c.staged != nil {
		return c.staged
	}
	return c.w.Header()
}

// Begin implements [upstream.Receiver].
func (c *writer) Begin(head upstream.Head) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.head = head
	if head.Framing != upstream.OneBody {
		delete(c.w.Header(), "Content-Length") // comments and errors add to it
	}
	if head.Framing == upstream.Events {
		c.postponeKeepalive()
	}
}

// Receive implements [upstream.Receiver].
func (c *writer) Receive(reply upstream.Reply) *protocol.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal := c.stream.refusal(); refusal != nil {
		return refusal.Err
	}
	c.failure = cmp.Or(c.failure, reply.Failure)
	if reply.IsMade {
		return c.writeMade(reply)
	}
	c.sendHeader(c.head.Status)
	if len(reply.Wire) == 0 {
		return nil
	}
	c.midMessage = reply.Partial
	return c.write(reply.Wire)
}

// writeMade frames a message that the gateway has made or edited. It writes in pieces, as the message
// may be too large to copy.
func (c *writer) writeMade(reply upstream.Reply) *protocol.Error {
	h, message, streams := c.w.Header(), reply.Message.Bytes(), c.call.Operation.Streams()
	isOwn, mediaType := c.head.Status == 0 && !c.sent, h.Get("Content-Type")
	if isOwn {
		mediaType = "application/json"
	}
	if isOwn && (streams || c.call.Binding == protocol.GRPC) {
		maps.Copy(h, c.staged)
		c.startOwnStream()
	} else if c.head.Framing == upstream.OneBody {
		for _, name := range [...]string{"Etag", "Content-Digest", "Repr-Digest"} { // these describe the agent's bytes
			delete(h, name)
		}
		protocol.SetBodyHeader(h, mediaType, len(message))
	}
	c.sendHeader(c.head.Status)
	if streams {
		defer c.flush()
	}
	switch c.head.Framing {
	case upstream.GRPCFrames:
		return c.write(wire.FramePrefix(len(message)), message)
	case upstream.Events:
		wire.JoinLines(message)
		return c.write(wire.OtherFields(reply.Wire), []byte("data: "), message, []byte("\n\n"))
	default:
		return c.write(message)
	}
}

func (c *writer) write(pieces ...[]byte) *protocol.Error {
	for _, piece := range pieces {
		if _, err := c.w.Write(piece); err != nil {
			return errClientLeft
		}
	}
	if c.timer != nil {
		c.postponeKeepalive()
	}
	return nil
}

// WriteHeader implements [http.ResponseWriter].
func (c *writer) WriteHeader(status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.sent || c.discards:
	case status < http.StatusOK && status != http.StatusSwitchingProtocols:
		c.w.WriteHeader(status)
	case c.staged.Get("Content-Type") == "text/event-stream":
		c.startOwnStream()
	default:
		delete(c.staged, "Connection")
		maps.Copy(c.w.Header(), c.staged)
		c.head.Status = status
		c.sendHeader(status)
	}
}

// Write implements [http.ResponseWriter]. An event has to be written whole.
func (c *writer) Write(p []byte) (int, error) {
	c.WriteHeader(http.StatusOK)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.head.Status >= http.StatusBadRequest && c.errorText == "" {
		c.errorText = wire.Clip(p, 200)
	}
	if !c.discards && c.write(p) != nil {
		return 0, errClientLeft
	}
	return len(p), nil
}

// Unwrap serves [http.ResponseController], which a WebSocket needs.
func (c *writer) Unwrap() http.ResponseWriter { return c.w }

// Flush implements [upstream.Receiver] and [http.Flusher].
func (c *writer) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped && !c.discards {
		c.sendHeader(c.head.Status)
		c.flush()
	}
}

func (c *writer) flush() {
	_ = http.NewResponseController(c.w).Flush() // a lost client shows in the next write
}

func (c *writer) sendHeader(status int) {
	if !c.sent {
		c.sent = true
		c.w.Header()[requestIDHeader] = []string{c.call.RequestID}
		correctHeader(c.w.Header(), status, c.policy, c.caller)
		c.w.WriteHeader(cmp.Or(status, http.StatusOK))
	}
}

func (c *writer) startOwnStream() {
	h := c.w.Header()
	if c.call.Binding == protocol.GRPC {
		c.head.Framing = upstream.GRPCFrames
		h.Set("Content-Type", "application/grpc")
	} else {
		c.head.Framing = upstream.Events
		h.Set("Content-Type", "text/event-stream")
		h.Set("Cache-Control", "no-cache")
		h.Set("X-Accel-Buffering", "no") // or nginx would hold events back
		c.postponeKeepalive()
	}
	c.ownStream = true
	c.sendHeader(http.StatusOK)
}

func (c *writer) postponeKeepalive() {
	switch {
	case c.stopped:
	case c.timer != nil:
		c.timer.Reset(c.keepalive)
	case c.keepalive > 0:
		c.timer = time.AfterFunc(c.keepalive, c.keepAlive)
	}
}

func (c *writer) keepAlive() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	if c.staged != nil && !c.sent {
		c.startOwnStream()
	}
	if !c.midMessage {
		c.sendHeader(c.head.Status)
		_, _ = io.WriteString(c.w, keepaliveComment) // a client that has left ends the call through its context
		c.flush()
	}
	c.postponeKeepalive()
}

// stop ends all writing from other goroutines.
func (c *writer) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	if c.timer != nil {
		c.timer.Stop()
	}
}

// discard has all further writes dropped, if nothing has been sent yet or evenIfSent says so. It
// then ends the keep-alives, which would send the header.
func (c *writer) discard(evenIfSent bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.sent || evenIfSent {
		c.stopped, c.discards = true, true
	}
}

// end completes the response, with an error unless that is nil. It returns false
// if only aborting the response can tell the client that it has failed.
func (c *writer) end(err *protocol.Error) bool {
	c.stop()
	switch {
	case err == nil:
		c.sendHeader(c.head.Status)
		if c.ownStream && c.call.Binding == protocol.GRPC {
			c.w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		}
		return true
	case !c.sent:
		if c.head.Status != 0 {
			c.ownHeader.Restore(c.w.Header())
		}
		if err == errClientLeft {
			c.sendHeader(upstream.StatusClientLeft)
		} else {
			c.staged, c.discards = nil, false
			c.call.WriteError(c, err)
		}
		return true
	case err == errClientLeft || c.midMessage || c.head.Framing == upstream.OneBody:
		return false
	}
	c.call.EndStream(c.w, err)
	if c.call.AbortsFailedStream() {
		c.flush()
		return false
	}
	return true
}

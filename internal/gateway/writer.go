package gateway

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// statusClientLeft is what Caddy logs for a client that hung up.
const statusClientLeft = 499

// keepaliveComment ends with one newline. A blank line after it would reach some
// clients as an empty event, once the stream has had an id.
const keepaliveComment = ": keepalive\n"

// writer writes all that a client gets for a call: the agent's messages, the
// gateway's results, keep-alives and errors. It is an [upstream.Receiver]. It sends
// the header as late as it can, so that an error can still take its place.
type writer struct {
	w         http.ResponseWriter
	call      *protocol.Call
	policy    *authn.Policy
	caller    *authn.Caller
	keepalive time.Duration
	// stream is nil unless the call can be ended from outside. After that it takes no more messages.
	stream *stream
	// failure is the kind of the agent's error, if one has been read on its way here.
	failure protocol.Reason

	// ownHeader is the header as it was before the agent's fields were added.
	ownHeader []headerField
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

type headerField struct {
	name   string
	values []string
}

// awaitAgent is called before the upstream is.
func (c *writer) awaitAgent() {
	for name, values := range c.w.Header() {
		c.ownHeader = append(c.ownHeader, headerField{name, values})
	}
	// The header of a translated stream is not the agent's, so the stream can be
	// kept alive before the agent has answered.
	if c.call.Endpoint.Via != nil && c.call.Operation.Streams() && c.call.Binding != protocol.GRPC {
		c.expectOwnStream()
	}
}

// expectOwnStream lets keep-alives begin an event stream.
func (c *writer) expectOwnStream() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.staged = http.Header{}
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
	if c.head = head; head.Framing != upstream.OneBody {
		delete(c.w.Header(), "Content-Length") // comments and errors add to it
	}
	if head.Framing == upstream.Events {
		c.postponeKeepalive()
	}
}

// Relay implements [upstream.Receiver].
func (c *writer) Relay(m upstream.Message) *protocol.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal := c.stream.refusal(); refusal != nil {
		return refusal.Err
	}
	c.failure = cmp.Or(c.failure, m.Failure)
	c.sendHeader(c.head.Status)
	if len(m.Wire) == 0 {
		return nil
	}
	c.midMessage = m.Partial
	_, err := c.w.Write(m.Wire)
	return c.wrote(err)
}

// Result implements [upstream.Receiver].
func (c *writer) Result(result []byte) *protocol.Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if refusal := c.stream.refusal(); refusal != nil {
		return refusal.Err
	}
	if !c.call.Operation.Streams() {
		c.call.WriteResult(corrected{c}, result)
		return nil
	}
	if !c.sent {
		maps.Copy(c.w.Header(), c.staged)
		c.startOwnStream()
	}
	err := c.call.WriteEvent(c.w, result)
	c.flush()
	return c.wrote(err)
}

// Flush implements [upstream.Receiver].
func (c *writer) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.stopped {
		c.sendHeader(c.head.Status)
		c.flush()
	}
}

func (c *writer) flush() {
	_ = http.NewResponseController(c.w).Flush() // a lost client shows in the next write
}

// wrote follows the write of a message.
func (c *writer) wrote(err error) *protocol.Error {
	if err != nil {
		return errClientLeft
	}
	if c.timer != nil {
		c.postponeKeepalive()
	}
	return nil
}

func (c *writer) sendHeader(status int) {
	if !c.sent {
		c.sent = true
		c.w.Header()[requestIDHeader] = []string{c.call.RequestID}
		correctHeader(c.w.Header(), status, c.policy, c.caller)
		c.w.WriteHeader(status)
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
	}
	c.ownStream = true
	c.sendHeader(http.StatusOK)
}

func (c *writer) postponeKeepalive() {
	switch {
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
	if c.stopped = true; c.timer != nil {
		c.timer.Stop()
	}
}

// takeBack reports whether nothing has been sent yet. If so, it ends the keep-alives, which
// would send the header.
func (c *writer) takeBack() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = c.stopped || !c.sent
	return !c.sent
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
		c.dropAgentHeader()
		if err == errClientLeft {
			c.sendHeader(statusClientLeft)
		} else {
			c.call.WriteError(corrected{c}, err)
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

func (c *writer) dropAgentHeader() {
	if c.head.Status == 0 {
		return
	}
	h := c.w.Header()
	clear(h)
	for _, field := range c.ownHeader {
		h[field.name] = field.values
	}
}

// corrected lets the protocol package write a whole response through the writer.
type corrected struct{ client *writer }

func (c corrected) Header() http.Header    { return c.client.w.Header() }
func (c corrected) WriteHeader(status int) { c.client.sendHeader(status) }

func (c corrected) Write(p []byte) (int, error) {
	c.client.sendHeader(http.StatusOK)
	return c.client.w.Write(p)
}

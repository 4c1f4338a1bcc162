package upstream

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxErrorSize is how much of a response is read for [Request.ReadsErrors].
const maxErrorSize = 8 << 10

// response is the [http.ResponseWriter] that the next handler writes to. It
// divides what is written into messages for a receiver.
type response struct {
	*Request
	to     Receiver
	header http.Header // the receiver's
	// reads says that the receiver gets whole messages. If it only looks for an error, that ends
	// once more than maxErrorSize bytes have been written.
	reads, seeksError bool
	written           int

	// awaitsBody is read by Flush, perhaps on another goroutine.
	awaitsBody atomic.Bool

	head    Head
	events  wire.Events
	frames  wire.Frames
	pending buffer.Buffer   // the start of a message whose end has not arrived
	joined  buffer.Buffer   // the data of an event that has several lines of it
	err     *protocol.Error // why no more is accepted

	// compressed stands for each piece of a stream that cannot be divided into messages.
	compressed *view.Message
	oversized  *oversized // the current message, if it is not being kept
}

// oversized is a message of which only an outline is kept.
type oversized struct {
	err     *protocol.Error // why
	size    int
	outline interface {
		Add([]byte)
		Bytes() []byte
	}
}

func (r *response) release() {
	r.pending.Release()
	r.joined.Release()
}

func (r *response) Header() http.Header { return r.header }

// WriteHeader drops informational responses, which A2A has no use for.
func (r *response) WriteHeader(status int) {
	if r.head.Status != 0 || status < http.StatusOK {
		return
	}
	r.head = Head{Status: status}
	readsAll := r.ReadsResponse || r.mayAskForRetry()
	r.reads, r.seeksError = readsAll || r.ReadsErrors, !readsAll && r.ReadsErrors
	h := r.header
	switch mediaType := h.Get("Content-Type"); {
	case !r.head.Succeeded():
	case strings.HasPrefix(mediaType, "application/grpc"):
		r.head.Framing = GRPCFrames
	case !strings.HasPrefix(strings.ToLower(mediaType), "text/event-stream"):
	case h["Content-Encoding"] == nil || h.Get("Content-Encoding") == "identity":
		r.head.Framing = Events
	case r.reads:
		r.compressed = view.Unreadable(errors.New("the stream is compressed, although the agent was asked not to"))
	}
	r.awaitsBody.Store(r.reads && r.head.Framing == OneBody)
	r.to.Begin(r.head)
}

func (r *response) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	r.written += len(p)
	if r.reads && r.seeksError && r.written > maxErrorSize && r.err == nil {
		r.reads, r.err = false, r.to.Receive(Reply{Wire: r.pending.Bytes(), Partial: true})
	}
	switch {
	case r.err != nil || len(p) == 0:
	case r.reads && r.compressed == nil:
		r.err = r.collect(p)
	default:
		r.err = r.pass(p)
		r.awaitsBody.Store(r.err != nil && r.awaitsBody.Load())
	}
	if r.err != nil {
		return 0, r.err.ForLog() // as the proxy logs it
	}
	return len(p), nil
}

// Flush implements [http.Flusher]. While a whole body is awaited, not even the
// header may go out, as an error may yet take its place.
func (r *response) Flush() {
	r.WriteHeader(http.StatusOK)
	if !r.awaitsBody.Load() {
		r.to.Flush()
	}
}

// next consumes p up to the end of the current message.
func (r *response) next(p []byte) (n int, ended bool) {
	switch r.head.Framing {
	case Events:
		return r.events.Next(p)
	case GRPCFrames:
		return r.frames.Next(p)
	default:
		return len(p), false
	}
}

// pass relays p at once, and only keeps track of where messages end.
func (r *response) pass(p []byte) *protocol.Error {
	ended := false
	for rest := p; len(rest) > 0; {
		var n int
		n, ended = r.next(rest)
		rest = rest[n:]
	}
	return r.to.Receive(Reply{Wire: p, Partial: !ended, Message: r.compressed})
}

// collect relays each message that p completes, and keeps the rest.
func (r *response) collect(p []byte) *protocol.Error {
	for len(p) > 0 {
		n, ended := r.next(p)
		message := p[:n]
		if r.oversized != nil {
			return r.addToOutline(message, ended)
		}
		p = p[n:]
		if !ended || r.pending.Len() > 0 {
			if _, err := r.pending.Write(message); err != nil {
				return r.startOutline(ResponseError(err), message, ended)
			} else if !ended {
				return nil
			}
			message = r.pending.Bytes()
		}
		if err := r.relay(message); err != nil {
			return err
		}
	}
	return nil
}

// startOutline gives up keeping the current message, of which a piece has not fitted.
func (r *response) startOutline(cause *protocol.Error, piece []byte, ended bool) *protocol.Error {
	if r.OnOutline == nil || !r.head.Succeeded() {
		return cause
	}
	r.oversized = &oversized{err: cause, outline: new(wire.JSONOutline)}
	if r.head.Framing == GRPCFrames {
		r.oversized.outline = new(wire.FrameOutline)
	}
	r.oversized.outline.Add(r.pending.Bytes())
	r.pending.Release()
	return r.addToOutline(piece, ended)
}

// addToOutline returns the message's error once that has ended.
func (r *response) addToOutline(piece []byte, ended bool) *protocol.Error {
	o := r.oversized
	o.outline.Add(piece)
	o.size += len(piece)
	if !ended && o.size < outlinedSizes*r.MaxMessage {
		return nil
	}
	if data, err := r.unframe(o.outline.Bytes()); err == nil {
		r.OnOutline(r.Call.Response(data))
	}
	return o.err
}

// relay hands over one whole message, and frees its memory.
func (r *response) relay(framed []byte) *protocol.Error {
	defer r.release()
	var reply Reply
	switch data, err := r.unframe(framed); {
	case err != nil:
		reply.Message = view.Unreadable(err)
	case r.Call.Binding == protocol.GRPC && r.head.Framing != GRPCFrames && r.head.Succeeded():
		reply.Message = view.Unreadable(errors.New("the response is not gRPC"))
	case len(data) > 0 || r.head.Framing != Events:
		reply.Message = r.Call.Response(data)
	}
	defer reply.Message.Release()
	mayBeError := reply.Message != nil && (!r.seeksError || bytes.Contains(framed, []byte(`"error"`))) // which spares the parsing
	if mayBeError && (!r.head.Succeeded() || reply.Message.ErrorObject().Given()) {
		reply.Failure = ReadError(r.Call, r.head.Status, r.header, reply.Message)
	}
	if r.mayAskForRetry() && reply.Failure.Reason == protocol.Unavailable {
		return reply.Failure.WithoutDetails()
	}
	reply.Wire = framed
	return r.to.Receive(reply)
}

// mayAskForRetry reports whether the response may be one that means "try again" in a way
// that no client knows. That has to be read, even if nothing else is.
func (r *response) mayAskForRetry() bool {
	return r.head.Status == http.StatusConflict && r.Call.Binding == protocol.JSONRPC
}

func (r *response) unframe(framed []byte) ([]byte, error) {
	switch r.head.Framing {
	case Events:
		return r.eventData(framed)
	case GRPCFrames:
		return wire.Unframe(framed)
	default:
		return framed, nil
	}
}

// eventData copies nothing unless the data has several lines.
func (r *response) eventData(event []byte) (data []byte, _ error) {
	lines := 0
	for line, err := range wire.DataLines(event) {
		lines++
		if err == nil && lines == 2 {
			err = r.joined.Grow(len(event))
			_, _ = r.joined.Write(data) // after an error it is not used
		}
		if err != nil {
			return nil, err
		}
		data = line
		if lines > 1 {
			_, _ = r.joined.WriteString("\n") // there is room for the whole event
			_, _ = r.joined.Write(line)
			data = r.joined.Bytes()
		}
	}
	return data, nil
}

// end relays what is still pending when the response is complete.
func (r *response) end() *protocol.Error {
	r.WriteHeader(http.StatusOK)
	if r.err == nil && r.oversized != nil {
		return r.addToOutline(nil, true)
	}
	// Some agents leave the last event open, and some clients accept that.
	if r.err == nil && r.reads && r.compressed == nil && (r.head.Framing == OneBody || r.pending.Len() > 0) {
		return r.relay(r.pending.Bytes())
	}
	return r.err
}

package gateway

import (
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// form is how an answer is divided.
type form int

const (
	opaque form = iota // not looked into
	whole              // one JSON value, or an HTTP error
	events             // server-sent events
	frames             // gRPC messages
)

// relay stands between the agent's answer and the client. It keeps a quiet
// stream alive, and ends a broken one with an error that the client can read.
// If it learns, it lets each unit through only once its ids are stored.
type relay struct {
	q      *request
	learns bool
	before http.Header // as the header was without the agent's

	mu       sync.Mutex // against the keepalive timer
	status   int
	form     form
	sent     bool // the header has gone out
	done     bool
	events   wire.Events
	held     buffer.Buffer
	timer    *time.Timer
	refusal  *protocol.Error
	received bool
}

// relay forwards the call. Like answer, it returns an error only if nothing has
// been written.
func (q *request) relay(learns bool) (err *protocol.Error) {
	askPlain(q.r.Header, q.Call.Binding)
	r := &relay{q: q, learns: learns, before: maps.Clone(q.w.Header()), held: q.Budget.New(q.maxAnswer)}
	defer func() { err = r.finish(err, recover()) }()
	return q.forward(r)
}

func (r *relay) Header() http.Header { return r.q.w.Header() }

func (r *relay) WriteHeader(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.begin(status)
}

func (r *relay) begin(status int) {
	if r.status != 0 || status < http.StatusOK {
		return
	}
	r.status = status
	switch mediaType := r.Header().Get("Content-Type"); {
	case status >= http.StatusMultipleChoices:
		r.form = whole
	case strings.HasPrefix(mediaType, "application/grpc"):
		r.form = frames
	case strings.HasPrefix(strings.ToLower(mediaType), "text/event-stream"):
		r.form = events
	default:
		r.form = whole
	}
	plain := r.Header()["Content-Encoding"] == nil || r.Header().Get("Content-Encoding") == identity[0]
	if r.learns && r.form == whole {
		return
	}
	if r.learns && !plain {
		r.refusal = protocol.Unreadable(errors.New("the stream is compressed, although the agent was asked not to"))
		return
	}
	if r.form == events && plain {
		delete(r.Header(), "Content-Length") // comments and errors add to it
		if interval := r.q.Keepalive; interval > 0 {
			r.timer = time.AfterFunc(interval, r.keepAlive)
		}
	} else if r.form != frames {
		r.form = opaque
	}
	r.sent = true
	r.q.w.WriteHeader(status)
}

func (r *relay) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.begin(http.StatusOK)
	if r.refusal != nil {
		return 0, r.refusal
	}
	if r.timer != nil && (!r.learns || len(r.held.Bytes()) == 0) {
		r.timer.Reset(r.q.Keepalive)
	}
	r.received = true
	switch {
	case r.form == events:
		return len(p), r.writeEvents(p)
	case !r.learns:
		return r.q.w.Write(p)
	case r.form == frames:
		return len(p), r.writeFrames(p)
	}
	return len(p), r.hold(p)
}

func (r *relay) writeEvents(p []byte) error {
	for rest := p; len(rest) > 0; {
		n, ended := r.events.Next(rest)
		piece := rest[:n]
		if rest = rest[n:]; !r.learns {
			continue
		}
		if !ended || len(r.held.Bytes()) > 0 {
			if err := r.hold(piece); err != nil || !ended {
				return err
			}
			piece = r.held.Bytes()
		}
		if err := r.releaseEvent(piece); err != nil {
			return err
		}
		r.held.Release()
	}
	if r.learns {
		return nil
	}
	_, err := r.q.w.Write(p)
	return err
}

func (r *relay) writeFrames(p []byte) error {
	if err := r.hold(p); err != nil {
		return err
	}
	rest := r.held.Bytes()
	for n := wire.FrameLength(rest); n > 0; n = wire.FrameLength(rest) {
		message, err := wire.Unframe(rest[:n])
		if err != nil {
			return r.refuse(protocol.Unreadable(err))
		}
		if err := r.release(rest[:n], message); err != nil {
			return err
		}
		rest = rest[n:]
	}
	r.held.Keep(len(rest))
	return nil
}

func (r *relay) hold(p []byte) error {
	if _, err := r.held.Write(p); err != nil {
		return r.refuse(bufferFailure(err))
	}
	return nil
}

func bufferFailure(err error) *protocol.Error {
	if errors.Is(err, buffer.ErrNoRoom) {
		return errNoRoom(err)
	}
	return protocol.Unreadable(err)
}

func (r *relay) refuse(err *protocol.Error) error {
	r.refusal = err
	return err
}

func (r *relay) releaseEvent(event []byte) error {
	data, err := wire.EventData(event)
	if err != nil {
		return r.refuse(protocol.Unreadable(err))
	}
	return r.release(event, data)
}

// release stores the ids in content, and then sends the unit that holds it.
func (r *relay) release(unit, content []byte) error {
	if len(content) > 0 || r.form != events { // a comment or an empty event says nothing
		ids, err := r.q.Call.ReadIDs(content)
		if err != nil && r.status < http.StatusMultipleChoices { // an HTTP error may be any text
			return r.refuse(protocol.Unreadable(err))
		}
		if err := r.q.ledger.Learn(r.q.r.Context(), ids); err != nil {
			return r.refuse(err)
		}
		if r.q.TaskID == "" && len(ids.Tasks) > 0 {
			r.q.TaskID = ids.Tasks[0]
		}
	}
	if !r.sent {
		r.sent = true
		r.q.w.WriteHeader(r.status)
	}
	_, err := r.q.w.Write(unit)
	return err
}

// Flush implements [http.Flusher].
func (r *relay) Flush() { _ = r.FlushError() }

// FlushError is what [http.ResponseController] looks for.
func (r *relay) FlushError() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.sent || r.done {
		return nil
	}
	return http.NewResponseController(r.q.w).Flush()
}

// between reports whether the client's stream stands between two units.
func (r *relay) between() bool {
	return r.learns || r.form == events && r.events.Between() || r.form == frames && !r.received
}

func (r *relay) keepAlive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done {
		return
	}
	if r.between() {
		// A client that has left ends the request through its context.
		_, _ = r.q.w.Write([]byte(": keepalive\n\n"))
		_ = http.NewResponseController(r.q.w).Flush()
	}
	r.timer.Reset(r.q.Keepalive)
}

// finish sends what is still held, or an error. A proxy reports an answer that
// broke off by panicking.
func (r *relay) finish(err *protocol.Error, panicked any) *protocol.Error {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.held.Release()
	if r.done = true; r.timer != nil {
		r.timer.Stop()
	}
	if panicked != nil {
		gone := r.q.r.Context().Err() != nil
		if panicked != http.ErrAbortHandler || gone || r.sent && (r.form == opaque || !r.between()) { //nolint:errorlint // as net/http compares it
			panic(panicked)
		}
		err = protocol.Unreachable(errors.New("the answer broke off"))
	}

	if rest := r.held.Bytes(); err == nil && r.refusal == nil && r.learns {
		switch {
		case r.form == whole || r.status == 0:
			r.status = max(r.status, http.StatusOK)
			_ = r.release(rest, rest) // a refusal is kept; a lost client needs no answer
		case r.form == events && len(rest) > 0: // some clients take a last, open event
			_ = r.releaseEvent(rest)
		case len(rest) > 0:
			r.refusal = protocol.Unreadable(errors.New("the last gRPC message lacks its end"))
		}
	}
	if r.refusal != nil {
		err = r.refusal
	}
	if err == nil {
		return nil
	}
	if !r.sent {
		clear(r.Header())
		maps.Copy(r.Header(), r.before)
		return err
	}
	r.q.Err = err
	r.q.Call.EndStream(r.q.w, err)
	return nil
}

package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	recheckInterval = time.Second
	// maxDoubts is how many checks in a row a stream's credential may fail. A key file that
	// is read while an editor writes it lacks keys for one interval, and that must end nothing.
	maxDoubts = 2
)

// Watch ends the streams whose credential has been withdrawn. Streams outlive their
// configuration, so one Watch serves all. Its zero value is ready for use, and it runs
// only while a stream is open.
type Watch struct {
	mu      sync.Mutex
	open    map[*stream]struct{}
	running bool
}

// stream is a call that may last for ever.
type stream struct {
	gateway *Gateway
	caller  *authn.Caller
	cancel  context.CancelCauseFunc
	doubts  int
	// ended is the error that ends the stream, and spared one that report_only keeps from it.
	ended, spared atomic.Pointer[protocol.Error]
}

// refusal returns nil while a stream may go on, and for a call that is none.
func (s *stream) refusal() *protocol.Error {
	if s == nil {
		return nil
	}
	return s.ended.Load()
}

// end reports whether the stream had not been ended before.
func (s *stream) end(refusal *protocol.Error) bool {
	defer s.cancel(upstream.ErrEnded)
	return s.ended.CompareAndSwap(nil, refusal)
}

// watch lets the call be ended from outside, until it is closed.
func (x *exchange) watch() {
	ctx, cancel := context.WithCancelCause(x.request.HTTP.Context())
	s, w := &stream{gateway: x.gateway, caller: &x.record.Caller, cancel: cancel}, x.gateway.Watch
	x.request.HTTP, x.client.stream = x.request.HTTP.WithContext(ctx), s
	w.add(s)
	x.subject.OnClose(func() {
		w.remove(s)
		cancel(nil)
		if spared := s.spared.Load(); spared != nil && !x.record.Reported(rules.Auth) {
			x.record.WouldRefuse = append(x.record.WouldRefuse, rules.Refusal{Rule: rules.Auth, Err: spared})
		}
	})
}

func (w *Watch) add(s *stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		w.open, w.running = map[*stream]struct{}{}, true
		time.AfterFunc(recheckInterval, w.recheck)
	}
	w.open[s] = struct{}{}
}

func (w *Watch) remove(s *stream) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.open, s)
}

func (w *Watch) streams() []*stream {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.open))
}

// End ends the streams that are chosen by their agent's name and their caller, and returns
// their number.
func (w *Watch) End(chosen func(agent string, caller *authn.Caller) bool) (ended int) {
	for _, s := range w.streams() {
		if chosen(s.gateway.Name, s.caller) && s.end(protocol.Errorf(protocol.Unauthenticated, "the agent's operator has ended this stream")) {
			ended++
		}
	}
	return ended
}

func (w *Watch) recheck() {
	inForce := map[*Gateway][]*Gateway{}
	for _, s := range w.streams() {
		judges, known := inForce[s.gateway]
		if !known {
			if judges = []*Gateway{s.gateway}; isClosed(s.gateway.ended) {
				judges = s.gateway.Successors()
			}
			inForce[s.gateway] = judges
		}
		s.recheck(judges)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running = len(w.open) > 0; w.running {
		time.AfterFunc(recheckInterval, w.recheck)
	}
}

var errAgentRemoved = errors.New("the agent has been removed from the config")

// recheck lets a stream go on if any of the gateways in force still takes its credential.
func (s *stream) recheck(inForce []*Gateway) {
	cause := errAgentRemoved
	for _, g := range inForce {
		if cause = g.Auth.Recheck(s.caller); cause == nil {
			break
		}
	}
	if cause == nil || s.caller.Anonymous() {
		s.doubts = 0
		return
	}
	if s.doubts++; s.doubts <= maxDoubts {
		return
	}
	refusal := protocol.Errorf(protocol.Unauthenticated, "the stream was ended, as its credential has expired or been withdrawn").Because(cause)
	if slices.ContainsFunc(inForce, func(g *Gateway) bool { return g.ReportsAuth }) {
		s.spared.Store(refusal)
	} else {
		s.end(refusal)
	}
}

package gateway

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/ownership"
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

// Watch ends the streams whose credential has been withdrawn, or that only report_only has
// let in. Streams outlive their configuration, so one Watch serves all. Its zero value is
// ready for use, and it runs only while a stream is open.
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
	// excused holds the refusals that report_only has kept from the call, and that end it
	// once their rule is enforced.
	excused []rules.Refusal
	// ended is the refusal that ends the stream, and spared one that report_only keeps from it.
	ended, spared atomic.Pointer[rules.Refusal]
}

// refusal returns nil while a stream may go on, and for a call that is none.
func (s *stream) refusal() *rules.Refusal {
	if s == nil {
		return nil
	}
	return s.ended.Load()
}

// end reports whether the stream had not been ended before.
func (s *stream) end(refusal rules.Refusal) bool {
	defer s.cancel(upstream.ErrEnded)
	return s.ended.CompareAndSwap(nil, &refusal)
}

// watch lets the exchange be ended from outside until it is closed. It returns the request
// to go on with.
func (x *exchange) watch(r *http.Request) *http.Request {
	ctx, cancel := context.WithCancelCause(r.Context())
	s, w := &stream{gateway: x.gateway, caller: &x.record.Caller, cancel: cancel}, x.gateway.Watch
	for _, refusal := range x.record.WouldRefuse { // those that keep a caller from what is not its own
		if refusal.Rule == rules.Auth || refusal.Rule == rules.Protocol || errors.Is(refusal.Err, ownership.ErrAnothers) {
			s.excused = append(s.excused, refusal)
		}
	}
	x.client.stream = s
	w.add(s)
	x.subject.OnClose(func() {
		w.remove(s)
		cancel(nil)
		if spared := s.spared.Load(); spared != nil && !x.record.Reported(rules.Auth) {
			x.record.WouldRefuse = append(x.record.WouldRefuse, *spared)
		}
	})
	return r.WithContext(ctx)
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
		if chosen(s.gateway.Name, s.caller) && s.end(unauthenticated("the agent's operator has ended this stream", nil)) {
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

func unauthenticated(message string, cause error) rules.Refusal {
	return rules.Refusal{Rule: rules.Auth, Err: protocol.Errorf(protocol.Unauthenticated, "%s", message).Because(cause)}
}

// recheck lets a stream go on if any of the gateways in force would.
func (s *stream) recheck(inForce []*Gateway) {
	isEnforced := func(rule string) bool {
		if len(inForce) == 0 { // the agent is gone, or is back behind a plain proxy
			return s.gateway.enforces(rule)
		}
		return !slices.ContainsFunc(inForce, func(g *Gateway) bool { return !g.enforces(rule) })
	}
	for _, refusal := range s.excused {
		if isEnforced(refusal.Rule) {
			s.end(refusal)
			return
		}
	}

	cause := s.withdrawal(inForce)
	if cause == nil {
		s.doubts = 0
		return
	}
	if s.doubts++; s.doubts <= maxDoubts {
		return
	}
	if refusal := unauthenticated("the stream was ended, as its credential has expired or been withdrawn", cause); isEnforced(rules.Auth) {
		s.end(refusal)
	} else if len(inForce) > 0 {
		s.spared.Store(&refusal)
	}
}

func (g *Gateway) enforces(rule string) bool {
	return !g.ReportOnly.Covers(rule) && (rule != rules.Ownership || g.Retention > 0)
}

var errAgentRemoved = errors.New("the agent has been removed from the config")

// withdrawal says why none of the gateways in force takes the stream's credential, or is nil.
func (s *stream) withdrawal(inForce []*Gateway) error {
	if s.caller.Anonymous() {
		return nil
	}
	cause := errAgentRemoved
	for _, g := range inForce {
		if cause = g.Auth.Recheck(s.caller); cause == nil {
			break
		}
	}
	return cause
}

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
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const recheckInterval = time.Second

// Watch ends the streams that the config in force would no longer let in. Streams outlive
// their config, so one Watch serves all. Its zero value is ready for use, and it runs only
// while a stream is open.
type Watch struct {
	mu      sync.Mutex
	open    map[*stream]struct{}
	running bool
}

// stream is a call that may last for ever.
type stream struct {
	gateway *Gateway
	caller  *authn.Caller
	// call is nil for a download, and for a request that has passed unchecked.
	call   *protocol.Call
	cancel context.CancelCauseFunc
	// reportedRefusals were not enforced when the call began, and end it once they are.
	reportedRefusals []rules.Refusal
	// ended is the refusal that ends the stream, and reportedEnd one that would if it were enforced.
	ended, reportedEnd atomic.Pointer[rules.Refusal]
}

// refusal returns nil while a stream may go on, and for a call that is none.
func (s *stream) refusal() *rules.Refusal {
	if s == nil {
		return nil
	}
	return s.ended.Load()
}

// end reports whether the stream had not been ended before. A client that has stopped reading gets
// no more events, but its stream counts as open until Caddy's write timeout.
func (s *stream) end(refusal rules.Refusal) bool {
	defer s.cancel(upstream.ErrEnded)
	return s.ended.CompareAndSwap(nil, &refusal)
}

// watch lets the exchange be ended from outside until it is closed. It returns the request
// to go on with.
func (x *exchange) watch(r *http.Request) *http.Request {
	ctx, cancel := context.WithCancelCause(r.Context())
	s, w := &stream{gateway: x.gateway, caller: &x.record.Caller, cancel: cancel, reportedRefusals: x.accessRefusals()}, x.gateway.Watch
	if !x.record.Unchecked && x.checked.Call.Operation != protocol.Download {
		s.call = x.checked.Call
	}
	x.client.stream = s
	w.add(s)
	x.checked.OnClose(func() {
		w.remove(s)
		cancel(nil)
		if reportedEnd := s.reportedEnd.Load(); reportedEnd != nil && x.passedAuth() {
			x.record.WouldRefuse = append(x.record.WouldRefuse, *reportedEnd)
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
		gateways, known := inForce[s.gateway]
		if !known {
			gateways = []*Gateway{s.gateway}
			if isClosed(s.gateway.ended) {
				gateways = s.gateway.Successors()
			}
			inForce[s.gateway] = gateways
		}
		s.recheck(gateways)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.running = len(w.open) > 0
	if w.running {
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
	for _, refusal := range s.reportedRefusals {
		if isEnforced(refusal.Rule) {
			s.end(refusal)
			return
		}
	}

	refusal := s.withdrawal(inForce)
	switch {
	case refusal.Err == nil:
	case isEnforced(rules.Auth):
		s.end(refusal)
	case len(inForce) > 0:
		s.reportedEnd.Store(&refusal)
	}
}

// withdrawal says why none of the gateways in force lets the stream's caller in. The
// refusal has no error if one does.
func (s *stream) withdrawal(inForce []*Gateway) rules.Refusal {
	if len(inForce) == 0 {
		return rules.Refusal{Err: protocol.Errorf(protocol.AgentUnavailable, "the stream was ended, as this agent is no longer available here").
			Because(errors.New("the agent has been removed from the config"))}
	}
	if s.caller.Anonymous() && len(s.reportedRefusals) > 0 && s.reportedRefusals[0].Rule != rules.Ownership { // which already says why
		return rules.Refusal{}
	}
	var cause error
	for _, g := range inForce {
		cause = g.recheck(s.caller, s.call)
		if cause == nil {
			return rules.Refusal{}
		}
	}
	refusal, lacksRights := errors.AsType[*protocol.Error](cause)
	switch {
	case lacksRights:
		refusal.Message = "the stream was ended, as its caller may no longer make this call: " + refusal.Message
		return rules.Refusal{Rule: rules.Auth, Err: refusal}
	case s.caller.Anonymous():
		return unauthenticated("the stream was ended, as this agent now needs credentials", cause)
	}
	return unauthenticated("the stream was ended, as its credential has expired or been withdrawn", cause)
}

// recheck goes by the config alone while the gateway has no card.
func (g *Gateway) recheck(caller *authn.Caller, call *protocol.Call) error {
	if s := g.cards.Current(); s != nil {
		return s.Auth.Recheck(caller, call)
	}
	return g.Auth.Recheck(caller)
}

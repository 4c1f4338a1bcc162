// Package quota limits each caller's rate of calls and open streams.
package quota

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Rate allows a number of calls in each window. With operations it counts only
// the calls that perform one of those, all together.
type Rate struct {
	Count      int
	Window     time.Duration
	Operations []protocol.Operation
}

// Rates applies an agent's rate limits.
type Rates struct {
	counter store.Counter
	rates   []Rate
	names   []string // the same on every replica and after a reload
}

// NewRates returns the limits of the named agent.
func NewRates(agent string, rates []Rate, counter store.Counter) *Rates {
	r := &Rates{counter: counter}
	for _, rate := range rates {
		name := fmt.Sprintf("%q %d %v %v", agent, rate.Count, rate.Window, slices.Sorted(slices.Values(rate.Operations)))
		if !slices.Contains(r.names, name) { // or each call would count twice
			r.rates, r.names = append(r.rates, rate), append(r.names, name)
		}
	}
	return r
}

// Admit counts a call, or refuses it without counting it.
func (r *Rates) Admit(ctx context.Context, caller string, call *protocol.Call) *protocol.Error {
	return r.consult(ctx, caller, call, store.Counter.Count)
}

// Check refuses a call that Admit would refuse, and counts nothing. Of a call whose
// operation is not known yet, it checks the limits that cover every operation.
func (r *Rates) Check(ctx context.Context, caller string, call *protocol.Call) *protocol.Error {
	return r.consult(ctx, caller, call, store.Counter.Wait)
}

func (r *Rates) consult(ctx context.Context, caller string, call *protocol.Call, ask func(store.Counter, context.Context, []store.Window) (time.Duration, error)) *protocol.Error {
	var windows []store.Window
	for i, rate := range r.rates {
		if len(rate.Operations) == 0 || slices.ContainsFunc(rate.Operations, call.Performs) {
			windows = append(windows, store.Window{Key: store.Hash(r.names[i], caller), Limit: rate.Count, Length: rate.Window})
		}
	}
	if len(windows) == 0 {
		return nil
	}
	wait, err := ask(r.counter, ctx, windows)
	switch {
	case err != nil:
		return protocol.Errorf(protocol.Unavailable, "the rate limit cannot be checked right now; try again shortly").Because(err).Retry(time.Second)
	case wait > 0:
		return protocol.Errorf(protocol.RateLimited, "the rate limit is reached; try again in %v", (wait + time.Second - 1).Truncate(time.Second)).Retry(wait)
	}
	return nil
}

// Streams counts open streams. It holds an entry only for a caller that has
// one, and its zero value is ready for use.
type Streams struct {
	mu    sync.Mutex
	open  map[string]int
	total int
}

// Open counts a stream, unless the caller already has limit of them. A limit of
// 0 is none. Each success needs a Close.
func (s *Streams) Open(caller string, limit int) *protocol.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if limit > 0 && s.open[caller] >= limit {
		return protocol.Errorf(protocol.RateLimited, "a caller may have %d streams open; close one first", limit).Retry(time.Second)
	}
	if s.open == nil {
		s.open = map[string]int{}
	}
	s.open[caller]++
	s.total++
	return nil
}

// Close ends one of the caller's streams.
func (s *Streams) Close(caller string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	if s.open[caller]--; s.open[caller] == 0 {
		delete(s.open, caller)
	}
}

// Total returns the number of open streams.
func (s *Streams) Total() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

package quota

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Streams counts open streams. It holds an entry only for a caller that has
// one, and its zero value is ready for use.
type Streams struct {
	mu    sync.Mutex
	open  map[string]int
	total int
}

// Open counts a stream, unless the caller already has limit of them. Each success needs a Close.
func (s *Streams) Open(caller string, limit int) (opened bool) {
	if s.add(caller) > limit {
		s.Close(caller)
		return false
	}
	return true
}

// add counts a stream, and returns how many the caller has then.
func (s *Streams) add(caller string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[string]int{}
	}
	s.open[caller]++
	s.total++
	return s.open[caller]
}

// Close ends one of the caller's streams.
func (s *Streams) Close(caller string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total--
	s.open[caller]--
	if s.open[caller] == 0 {
		delete(s.open, caller)
	}
}

// Total returns the number of open streams.
func (s *Streams) Total() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

func tooManyStreams(limit int) *protocol.Error {
	return protocol.Errorf(protocol.RateLimited, "a caller may have %d streams open; close one first", limit).Retry(time.Second, "")
}

// StreamPlan allows the callers of a plan a number of open streams.
type StreamPlan struct {
	Count int
	Plan
}

// Shadows reports whether a later limit can never apply, because p comes first.
func (p StreamPlan) Shadows(later StreamPlan) bool { return p.shadows(later.Plan) }

// StreamLimits applies an agent's limits on open streams.
type StreamLimits struct {
	Agent string
	// Plain is the limit for callers that no plan matches, or 0 for none.
	Plain int
	Plans []StreamPlan
	// Local counts the streams of this process.
	Local *Streams
	// Shared, unless it is nil, counts those of all gateways. It is used only where there
	// are plans, because a plain limit alone is defined as one for each gateway.
	Shared store.Slots
}

// slotLifetime is how long the streams of a gateway that has died go on counting.
const slotLifetime = 30 * time.Second

// Open counts a stream under a key until release is called, and says whether it is over the limit.
func (l *StreamLimits) Open(ctx context.Context, key string, caller *authn.Caller) (release func(), _ *protocol.Error) {
	limit := l.Plain
	if i := slices.IndexFunc(l.Plans, func(p StreamPlan) bool { return p.matches(caller) }); i >= 0 {
		limit = l.Plans[i].Count
	}
	release = func() { l.Local.Close(key) }
	switch open := l.Local.add(key); {
	case limit > 0 && open > limit:
		return release, tooManyStreams(limit)
	case l.Shared == nil || len(l.Plans) == 0 || limit == 0:
		return release, nil
	}

	// A client that leaves must not cut off the answer that says whether it has a slot.
	ctx = context.WithoutCancel(ctx)
	slots, holder := store.Hash("streams", l.Agent, key), rand.Text()
	switch held, err := l.Shared.Hold(ctx, slots, holder, limit, slotLifetime); {
	case err != nil:
		return release, protocol.Unavailablef(err, "the limit on streams cannot be checked right now")
	case !held:
		return release, tooManyStreams(limit)
	}
	// A renewal has no limit, as the stream is open whether or not its slot has lapsed. It is
	// never cut off, or it could reach the store after the release.
	stopRenewing := periodic.Start(ctx, slotLifetime/3, func(context.Context) time.Duration {
		_, _ = l.Shared.Hold(ctx, slots, holder, 0, slotLifetime) // after a failure, the next renewal will do
		return slotLifetime / 3
	})
	return func() {
		stopRenewing()
		_ = l.Shared.Release(ctx, slots, holder) // after a failure, the slot lapses
		l.Local.Close(key)
	}, nil
}

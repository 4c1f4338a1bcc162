package quota

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file limits what a caller has open at once: its calls, and the streams among them.

// Tally counts what each caller has open. It holds an entry only for a caller that has
// something, and its zero value is ready for use.
type Tally struct {
	mu    sync.Mutex
	open  map[string]int
	total int
}

// Open counts one more, unless the caller already has limit. Each success needs a Close.
func (t *Tally) Open(caller string, limit int) (opened bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[caller] >= limit {
		return false
	}
	if t.open == nil {
		t.open = map[string]int{}
	}
	t.open[caller]++
	t.total++
	return true
}

// Close counts one less.
func (t *Tally) Close(caller string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.total--
	t.open[caller]--
	if t.open[caller] == 0 {
		delete(t.open, caller)
	}
}

// Total returns the count of all callers together.
func (t *Tally) Total() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// OpenPlan says how many the callers of a plan may have open.
type OpenPlan struct {
	Count int
	Plan
}

// Shadows reports whether a later limit can never apply, because p comes first.
func (p OpenPlan) Shadows(later OpenPlan) bool { return p.shadows(later.Plan) }

// OpenLimit is an agent's limit on open calls, or that on open streams.
type OpenLimit struct {
	// What is "calls" or "streams". With Agent, it names the count in the store.
	What, Agent string
	// Plain is the limit for callers that no plan matches, or 0 for none.
	Plain int
	Plans []OpenPlan
	// Local counts in this process.
	Local *Tally
	// Shared, unless it is nil, counts on all gateways. It is used only where there
	// are plans, because a plain limit alone is defined as one for each gateway.
	Shared store.Slots
}

// slotLifetime is how long what a gateway had open goes on counting after it has died.
const slotLifetime = 30 * time.Second

// Open counts one more under a key until release is called, and says whether that is over the limit.
// It counts even then, as the limit may only be reported.
func (l *OpenLimit) Open(ctx context.Context, key string, caller *authn.Caller) (release func(), _ *protocol.Error) {
	limit := l.Plain
	if i := slices.IndexFunc(l.Plans, func(p OpenPlan) bool { return p.matches(caller) }); i >= 0 {
		limit = l.Plans[i].Count
	}
	release = func() { l.Local.Close(key) }
	switch {
	case !l.Local.Open(key, cmp.Or(limit, math.MaxInt)):
		l.Local.Open(key, math.MaxInt)
		return release, l.tooMany(limit)
	case l.Shared == nil || len(l.Plans) == 0 || limit == 0:
		return release, nil
	}

	// A client that leaves must not cut off the answer that says whether it has a slot.
	ctx = context.WithoutCancel(ctx)
	slots, holder := store.Hash(l.What, l.Agent, key), rand.Text()
	switch held, err := l.Shared.Hold(ctx, slots, holder, limit, slotLifetime); {
	case err != nil:
		return release, protocol.Unavailablef(err, "the limit on %s cannot be checked right now", l.What)
	case !held:
		return release, l.tooMany(limit)
	}
	// A renewal has no limit, as the call is open whether or not its slot has lapsed. It is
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

func (l *OpenLimit) tooMany(limit int) *protocol.Error {
	return protocol.Errorf(protocol.RateLimited, "a caller may have %d %s open; end one first", limit, l.What).Retry(time.Second, "")
}

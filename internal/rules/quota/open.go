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
	t.count(caller)
	return true
}

// add is Open without a limit. It returns how many the caller had before.
func (t *Tally) add(caller string) (earlier int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count(caller)
	return t.open[caller] - 1
}

func (t *Tally) count(caller string) {
	if t.open == nil {
		t.open = map[string]int{}
	}
	t.open[caller]++
	t.total++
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
	// Shared is nil unless other agents have the same count.
	Shared *SharedTally
}

// SharedTally is a count that all agents with a limit of its name add to.
type SharedTally struct {
	Name  string
	Local *Tally
	// Slots, unless it is nil, counts on all gateways.
	Slots store.Slots
}

// Shadows reports whether a later limit can never apply, because p comes first.
func (p OpenPlan) Shadows(later OpenPlan) bool { return p.shadows(later.Plan) }

// OpenLimit is an agent's limit on open calls, or that on open streams.
type OpenLimit struct {
	// What is "calls" or "streams". With Agent, it names the count in the store.
	What, Agent string
	// Plain is the limit for callers that no plan matches. Its count is 0 for none.
	Plain OpenPlan
	Plans []OpenPlan
	// Local counts in this process.
	Local *Tally
	// Slots, unless it is nil, counts on all gateways. It is used only where there
	// are plans, because a plain limit alone is defined as one for each gateway.
	Slots store.Slots
}

// SharedTallies returns those of the plain limit and of the plans.
func (l *OpenLimit) SharedTallies() (all []*SharedTally) {
	for _, limit := range slices.Concat([]OpenPlan{l.Plain}, l.Plans) {
		if limit.Shared != nil {
			all = append(all, limit.Shared)
		}
	}
	return all
}

// slotLifetime is how long what a gateway had open goes on counting after it has died.
const slotLifetime = 30 * time.Second

// Open counts one more under a key until release is called, and says whether that is over the limit.
// It counts even then, as the limit may only be reported.
func (l *OpenLimit) Open(ctx context.Context, key string, caller *authn.Caller) (release func(), _ *protocol.Error) {
	applying := l.Plain
	if i := slices.IndexFunc(l.Plans, func(p OpenPlan) bool { return p.matches(caller) }); i >= 0 {
		applying = l.Plans[i]
	}
	limit, shared := applying.Count, applying.Shared
	release = func() { l.Local.Close(key) }
	earlier, everywhere := l.Local.add(key), l.Slots
	if shared != nil {
		earlier, everywhere = shared.Local.add(key), shared.Slots
		release = func() {
			shared.Local.Close(key)
			l.Local.Close(key)
		}
	}
	switch {
	case limit > 0 && earlier >= limit:
		return release, l.tooMany(applying)
	case everywhere == nil || limit == 0 || len(l.Plans) == 0 && shared == nil:
		return release, nil
	}

	// A client that leaves must not cut off the answer that says whether it has a slot.
	ctx = context.WithoutCancel(ctx)
	slots, holder := store.Hash(l.What, l.Agent, key), rand.Text()
	if shared != nil {
		slots = store.Hash("shared "+l.What, shared.Name, key)
	}
	switch held, err := everywhere.Hold(ctx, slots, holder, limit, slotLifetime); {
	case err != nil:
		return release, protocol.Unavailablef(err, "the limit on %s cannot be checked right now", l.What)
	case !held:
		return release, l.tooMany(applying)
	}
	// A renewal has no limit, as the call is open whether or not its slot has lapsed. It is
	// never cut off, or it could reach the store after the release.
	stopRenewing := periodic.Start(ctx, slotLifetime/3, func(context.Context) time.Duration {
		_, _ = everywhere.Hold(ctx, slots, holder, 0, slotLifetime) // after a failure, the next renewal will do
		return slotLifetime / 3
	})
	releaseLocally := release
	return func() {
		stopRenewing()
		_ = everywhere.Release(ctx, slots, holder) // after a failure, the slot lapses
		releaseLocally()
	}, nil
}

func (l *OpenLimit) tooMany(limit OpenPlan) *protocol.Error {
	where := ""
	if limit.Shared != nil {
		where = " at this agent and others together"
	}
	return protocol.Errorf(protocol.RateLimited, "a caller may have %d %s open%s; end one first", limit.Count, l.What, where).Retry(time.Second, "")
}

package quota

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Rate allows a number of calls in each window. With operations it counts only
// the calls that count as one of those, all together.
type Rate struct {
	Count      int
	Window     time.Duration
	Operations []protocol.Operation
	Plan
}

// Shadows reports whether a later limit can never apply, because r comes first.
func (r Rate) Shadows(later Rate) bool { return r.hasOperationsOf(later) && r.shadows(later.Plan) }

func (r Rate) hasOperationsOf(other Rate) bool {
	return isSubset(r.Operations, other.Operations) && isSubset(other.Operations, r.Operations)
}

// Rates applies an agent's rate limits.
type Rates struct {
	counter store.Counter
	groups  []rateGroup
}

// rateGroup holds the limits on the same operations.
type rateGroup struct {
	first        Rate
	plans, plain []namedRate
}

type namedRate struct {
	Rate
	name string // the same on every replica and after a reload
}

// coversAny reports whether the group's limits count one of the operations.
func (g *rateGroup) coversAny(operations ...protocol.Operation) bool {
	named := g.first.Operations
	return len(named) == 0 || slices.ContainsFunc(named, func(op protocol.Operation) bool { return slices.Contains(operations, op) })
}

// of returns the limits that apply to a caller.
func (g *rateGroup) of(caller *authn.Caller) []namedRate {
	for i := range g.plans {
		if g.plans[i].matches(caller) {
			return g.plans[i : i+1]
		}
	}
	return g.plain
}

// NewRates returns the limits of the named agent.
func NewRates(agent string, rates []Rate, counter store.Counter) *Rates {
	r := &Rates{counter: counter}
	for _, rate := range rates {
		i := slices.IndexFunc(r.groups, func(g rateGroup) bool { return g.first.hasOperationsOf(rate) })
		if i < 0 {
			i, r.groups = len(r.groups), append(r.groups, rateGroup{first: rate})
		}
		group := &r.groups[i]
		named := namedRate{rate, fmt.Sprintf("%q %d %v %v", agent, rate.Count, rate.Window, slices.Sorted(slices.Values(rate.Operations)))}
		if !rate.IsPlain() {
			group.plans = append(group.plans, named)
		} else if !slices.ContainsFunc(group.plain, func(other namedRate) bool { return other.name == named.name }) { // or each call would count twice
			group.plain = append(group.plain, named)
		}
	}
	return r
}

// Admit counts a call under a key, or refuses it without counting it.
func (r *Rates) Admit(ctx context.Context, key string, caller *authn.Caller, call *protocol.Call) *protocol.Error {
	return r.consult(ctx, r.windows(key, caller, call), store.Counter.Count)
}

// Check refuses a call that Admit would refuse, and counts nothing. Of a call whose
// operation is not known yet, it checks the limits that cover every operation.
func (r *Rates) Check(ctx context.Context, key string, caller *authn.Caller, call *protocol.Call) *protocol.Error {
	return r.consult(ctx, r.windows(key, caller, call), store.Counter.Wait)
}

func (r *Rates) windows(key string, caller *authn.Caller, call *protocol.Call) (windows []store.Window) {
	countsAs := call.CountsAs(r.setsStreamedSendsApart(caller))
	for i := range r.groups {
		group := &r.groups[i]
		if !group.coversAny(countsAs...) {
			continue
		}
		for _, rate := range group.of(caller) {
			windows = append(windows, store.Window{Key: store.Hash(rate.name, key), Limit: rate.Count, Length: rate.Window})
		}
	}
	return windows
}

// setsStreamedSendsApart reports whether a limit that applies to the caller names
// SendStreamingMessage without SendMessage.
func (r *Rates) setsStreamedSendsApart(caller *authn.Caller) bool {
	return slices.ContainsFunc(r.groups, func(g rateGroup) bool {
		named := g.first.Operations
		return slices.Contains(named, protocol.SendStreamingMessage) && !slices.Contains(named, protocol.SendMessage) && len(g.of(caller)) > 0
	})
}

func (r *Rates) consult(ctx context.Context, windows []store.Window, ask func(store.Counter, context.Context, []store.Window) (time.Duration, error)) *protocol.Error {
	if len(windows) == 0 {
		return nil
	}
	wait, err := ask(r.counter, ctx, windows)
	switch {
	case err != nil:
		return protocol.Unavailablef(err, "the rate limit cannot be checked right now")
	case wait > 0:
		return protocol.Errorf(protocol.RateLimited, "the rate limit is reached").Retry(wait, "try again in "+(wait+time.Second-1).Truncate(time.Second).String())
	}
	return nil
}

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
	// Shared, unless it is empty, names a count that all agents with a limit of that name add to.
	Shared string
}

// CountsLike reports whether two limits count the same calls in the same window.
func (r Rate) CountsLike(other Rate) bool {
	return r.Window == other.Window && r.hasOperationsOf(other)
}

// Shadows reports whether a later limit can never apply, because r comes first.
func (r Rate) Shadows(later Rate) bool { return r.hasOperationsOf(later) && r.shadows(later.Plan) }

func (r Rate) hasOperationsOf(other Rate) bool {
	return isSubset(r.Operations, other.Operations) && isSubset(other.Operations, r.Operations)
}

// Rates applies an agent's rate limits.
type Rates struct {
	counter store.Counter
	limits  []namedRate // those with a plan come first
}

type namedRate struct {
	Rate
	name string // the same on every replica and after a reload
}

// coversAny reports whether the limit counts one of the operations.
func (r Rate) coversAny(operations []protocol.Operation) bool {
	return len(r.Operations) == 0 || slices.ContainsFunc(r.Operations, func(op protocol.Operation) bool { return slices.Contains(operations, op) })
}

// NewRates returns the limits of the named agent.
func NewRates(agent string, rates []Rate, counter store.Counter) *Rates {
	var plans, plain []namedRate
	for _, rate := range rates {
		named := namedRate{rate, fmt.Sprintf("%q %d %v %v", agent, rate.Count, rate.Window, slices.Sorted(slices.Values(rate.Operations)))}
		if rate.Shared != "" { // Each agent holds the one count against its own number.
			named.name = fmt.Sprintf("shared %q %v", rate.Shared, rate.Window)
		}
		switch twin := slices.IndexFunc(plain, func(other namedRate) bool { return other.name == named.name }); {
		case !rate.IsPlain():
			plans = append(plans, named)
		case twin < 0:
			plain = append(plain, named)
		default: // or each call would count twice
			plain[twin].Count = min(plain[twin].Count, rate.Count)
		}
	}
	return &Rates{counter, slices.Concat(plans, plain)}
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
	applying := make([]namedRate, 0, 4) // which usually stays off the heap
	for _, rate := range r.limits {
		replaces := func(earlier namedRate) bool { return !earlier.IsPlain() && earlier.hasOperationsOf(rate.Rate) }
		if (rate.IsPlain() || rate.matches(caller)) && !slices.ContainsFunc(applying, replaces) {
			applying = append(applying, rate)
		}
	}
	countsAs := call.CountsAs(slices.ContainsFunc(applying, namedRate.setsStreamedSendsApart))
	for _, rate := range applying {
		if rate.coversAny(countsAs) {
			windows = append(windows, store.Window{Key: store.Hash(rate.name, key), Limit: rate.Count, Length: rate.Window, Shared: rate.Shared})
		}
	}
	return windows
}

// setsStreamedSendsApart reports whether the limit names SendStreamingMessage without SendMessage.
func (r Rate) setsStreamedSendsApart() bool {
	return slices.Contains(r.Operations, protocol.SendStreamingMessage) && !slices.Contains(r.Operations, protocol.SendMessage)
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

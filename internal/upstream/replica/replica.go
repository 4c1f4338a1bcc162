// Package replica leads a call to the replica of the agent that has its task.
//
// The gateway knows which replica a call belongs to, and only the proxy behind it
// knows which replicas there are. So the gateway puts a [Route] into the request's
// context, and the proxy's selection policy has that choose.
package replica

import (
	"context"
	"net"
	"slices"
)

// Replica is one upstream of a proxy. The zero Replica is "not known".
type Replica struct {
	Address string
	// Position is its place in the proxy's list of upstreams.
	Position int
}

// Upstream is a replica as the proxy sees it now.
type Upstream struct {
	Address string
	Healthy bool
}

// Route chooses the replica for one call, and for each further attempt another. It
// is not for concurrent use.
type Route struct {
	// Home is the replica that has the call's task or context.
	Home Replica
	// Settle, unless it is nil, is offered the replica for a call without a home. It
	// returns the one to use, which differs if another call has just chosen one.
	Settle func(Replica) Replica

	chosen   Replica
	diverted bool
	pool     []Upstream
	tried    []string
	untried  bool
}

// NewRoute returns a route that leaves out some addresses, as if they had been tried.
func NewRoute(home Replica, avoid []string) *Route {
	return &Route{Home: home, tried: slices.Clone(avoid)}
}

type contextKey struct{}

// NewContext returns a context that carries the route.
func NewContext(ctx context.Context, route *Route) context.Context {
	return context.WithValue(ctx, contextKey{}, route)
}

// FromContext returns the context's route, or nil.
func FromContext(ctx context.Context) *Route {
	route, _ := ctx.Value(contextKey{}).(*Route)
	return route
}

// Choose returns the position of the upstream for the next attempt, or -1 for none.
// If the call has no home, or that is gone, fallback chooses. It is given the
// positions to leave out, and returns one as Choose does.
func (r *Route) Choose(pool []Upstream, fallback func(excluded []int) int) int {
	r.pool = pool
	var excluded []int
	healthy := 0
	for i, upstream := range pool {
		if upstream.Healthy {
			healthy++
			if slices.Contains(r.tried, upstream.Address) {
				excluded = append(excluded, i)
			}
		}
	}
	remaining := healthy - len(excluded)
	if remaining == 0 { // the proxy is set up to go on trying
		excluded = nil
	}
	usable := func(i int) bool { return i >= 0 && pool[i].Healthy && !slices.Contains(excluded, i) }

	choice := r.Home.in(pool)
	if !usable(choice) {
		choice = fallback(excluded)
	}
	if choice >= 0 && r.Home == (Replica{}) && r.Settle != nil {
		r.Home, r.Settle = r.Settle(Replica{pool[choice].Address, choice}), nil
		if home := r.Home.in(pool); usable(home) {
			choice = home
		}
	}
	r.untried = choice >= 0 && remaining > 1
	if choice >= 0 {
		r.chosen, r.diverted = Replica{pool[choice].Address, choice}, choice != r.Home.in(pool)
		if remaining > 0 {
			r.tried = append(r.tried, r.chosen.Address)
		}
	}
	return choice
}

// in returns the replica's position in a pool, or -1. A replica may have another
// address in each proxy, as when it serves gRPC on a port of its own. Then it is the
// only upstream on its host, or else the one at the same position.
func (r Replica) in(pool []Upstream) int {
	if r == (Replica{}) {
		return -1
	}
	var onHost []int
	for i, upstream := range pool {
		if upstream.Address == r.Address {
			return i
		} else if hostOf(upstream.Address) == hostOf(r.Address) {
			onHost = append(onHost, i)
		}
	}
	switch {
	case len(onHost) == 1:
		return onHost[0]
	case r.Position < len(pool):
		return r.Position
	}
	return -1
}

func hostOf(address string) string {
	if host, _, err := net.SplitHostPort(address); err == nil {
		return host
	}
	return address
}

// The methods below describe the latest attempt. A nil route has made none.

// Chosen returns the replica, which is zero if no selection policy has asked.
func (r *Route) Chosen() Replica {
	if r == nil {
		return Replica{}
	}
	return r.chosen
}

// Retry reports whether a further attempt would go to a further replica. It says so once
// for each choice, so retrying ends even if an attempt never gets as far as the proxy.
func (r *Route) Retry() bool {
	if r == nil || !r.untried {
		return false
	}
	r.untried = false
	return true
}

// Repeat lets the next attempt go to the same replica again.
func (r *Route) Repeat() {
	if r != nil {
		r.tried = slices.DeleteFunc(r.tried, func(address string) bool { return address == r.chosen.Address })
	}
}

// Diverted reports whether the call went to a replica that is not its home.
func (r *Route) Diverted() bool { return r != nil && r.diverted }

// HomeListed reports whether the proxy still has the home's address, up or down.
func (r *Route) HomeListed() bool {
	return r != nil && slices.ContainsFunc(r.pool, func(u Upstream) bool { return u.Address == r.Home.Address })
}

// AllAmong reports whether the proxy has no upstream but those at some addresses.
func (r *Route) AllAmong(addresses []string) bool {
	return r == nil || !slices.ContainsFunc(r.pool, func(u Upstream) bool { return !slices.Contains(addresses, u.Address) })
}

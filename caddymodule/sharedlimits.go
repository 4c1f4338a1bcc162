package caddymodule

import (
	"fmt"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
)

// This file refuses a config in which limits have one `shared` name, and yet would count apart.

// sharedNames returns the names under which an agent's limits share their counts.
func sharedNames(c *gateway.Config) (names []string) {
	for _, rate := range c.Rates {
		if rate.Shared != "" {
			names = append(names, rate.Shared)
		}
	}
	for _, tally := range slices.Concat(c.Calls.SharedTallies(), c.Streams.SharedTallies()) {
		names = append(names, tally.Name)
	}
	return names
}

// checkSharedLimits compares a handler's shared limits with those of another, which may be itself.
func (h *Handler) checkSharedLimits(other *Handler) error {
	mine, theirs := h.gateway, other.gateway
	for _, name := range sharedNames(&mine.Config) {
		if h.countsIn != other.countsIn && slices.Contains(sharedNames(&theirs.Config), name) {
			return fmt.Errorf("the agents %q and %q both have `shared %s`, but do not count in the same place; give both the same `store redis://…`, or neither", theirs.Name, mine.Name, name)
		}
	}
	for _, rate := range mine.Rates {
		if rate.Shared != "" && slices.ContainsFunc(theirs.Rates, func(r quota.Rate) bool { return r.Shared == rate.Shared && !r.CountsLike(rate) }) {
			return fmt.Errorf("rate_limit: `shared %s` is one count, so each limit with that name needs the same window and operations; give a limit of the agent %q another name", rate.Shared, mine.Name)
		}
	}
	return nil
}

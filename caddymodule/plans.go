package caddymodule

import (
	"cmp"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
)

// configureQuotas sets up rate_limit, max_calls and max_streams. The schemes must be known by then.
func (h *Handler) configureQuotas(s *settings, c *gateway.Config) {
	for _, limit := range h.RateLimits {
		if limit.Count < 1 || limit.Window == 0 {
			s.fail("rate_limit: needs a count and a window above 0, as in `rate_limit 100 1m`")
		}
		c.Rates = append(c.Rates, quota.Rate{
			Count: limit.Count, Window: s.duration("rate_limit", limit.Window, 0), Operations: s.operations("rate_limit", limit.Operations),
			Plan: s.plan("rate_limit", limit.Plan, c.Auth), Shared: s.text("rate_limit: shared", limit.Shared),
		})
	}
	c.Calls = h.openLimit(s, c, "call", h.MaxCalls, h.CallLimits)
	c.Calls.Plain.Count = cmp.Or(c.Calls.Plain.Count, defaultMaxCalls)
	c.Streams = h.openLimit(s, c, "stream", h.MaxStreams, h.StreamLimits)
}

const defaultMaxCalls = 1000

// openLimit sets up max_calls or max_streams, by the name of one such thing.
func (h *Handler) openLimit(s *settings, c *gateway.Config, thing string, plain int, plans []OpenLimit) quota.OpenLimit {
	open := quota.OpenLimit{What: thing + "s", Agent: c.Name, Plain: quota.OpenPlan{Count: plain}}
	if plain < 0 {
		s.fail("max_%s: must be above 0", open.What)
	}
	for _, limit := range plans {
		plan := quota.OpenPlan{Count: limit.Count, Plan: s.plan("max_"+open.What, limit.Plan, c.Auth)}
		if name := s.text("max_"+open.What+": shared", limit.Shared); name != "" {
			plan.Shared = &quota.SharedTally{Name: name, Local: h.tally("shared", name, open.What)}
		}
		switch {
		case limit.Count < 1 || plan.IsPlain() && plan.Shared == nil:
			s.fail("%s_limits: each needs a count above 0, and scopes, callers or a shared name", thing)
		case !plan.IsPlain():
			open.Plans = append(open.Plans, plan)
		case open.Plain.Count != 0:
			s.fail("max_%s: it is given twice; a limit for some callers has a block with `scope` or `caller`", open.What)
		default:
			open.Plain = plan
		}
	}
	open.Local = h.tally(c.Name, open.What)
	return open
}

// tally returns a count that outlasts a reload.
func (h *Handler) tally(identity ...string) *quota.Tally {
	return shareNew(h, identity, func() *quota.Tally { return new(quota.Tally) })
}

// warnOfQuotas names the limits that cannot have the effect that they are written for.
func (h *Handler) warnOfQuotas(c *gateway.Config) {
	warnOfShadowed(h, "`rate_limit`", c.Rates)
	warnOfShadowed(h, "the `max_calls` block", c.Calls.Plans)
	warnOfShadowed(h, "the `max_streams` block", c.Streams.Plans)
	highest := func(limit quota.OpenLimit) int {
		count := limit.Plain.Count
		for _, plan := range limit.Plans {
			count = max(count, plan.Count)
		}
		return count
	}
	if calls, streams := highest(c.Calls), highest(c.Streams); streams > calls {
		h.logger.Warn(fmt.Sprintf("`max_streams %d` cannot be reached, as streams also count towards `max_calls`, which is %d; raise that", streams, calls), zap.String("event", "max_streams_unreachable"))
	}
}

func (s *settings) plan(option string, p Plan, auth authn.Rules) quota.Plan {
	plan := quota.Plan{Scopes: p.Scopes}
	for scheme, names := range p.Callers {
		if auth.Schemes[scheme] == nil || len(names) == 0 {
			s.fail("%s: `caller %s` names no scheme block; expected `caller <scheme> <names...>`", option, scheme)
		}
		for _, name := range s.texts(option, names) {
			plan.Callers = append(plan.Callers, authn.Identity{Scheme: scheme, Name: name})
		}
	}
	return plan
}

// warnOfShadowed names the limits that an earlier one keeps from ever applying.
func warnOfShadowed[T interface{ Shadows(T) bool }](h *Handler, option string, limits []T) {
	for i, limit := range limits {
		if slices.ContainsFunc(limits[:i], func(earlier T) bool { return earlier.Shadows(limit) }) {
			h.logger.Warn(fmt.Sprintf("%s number %d never applies: an earlier one matches all of its callers, and only the first that matches counts", option, i+1),
				zap.String("event", "limit_never_applies"), zap.String("option", option), zap.Int("number", i+1))
		}
	}
}

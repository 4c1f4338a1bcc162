package caddymodule

import (
	"fmt"
	"slices"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
)

// configureQuotas sets up rate_limit and max_streams. The schemes must be known by then.
func (h *Handler) configureQuotas(s *settings, c *gateway.Config) {
	for _, limit := range h.RateLimits {
		if limit.Count < 1 || limit.Window == 0 {
			s.fail("rate_limit: needs a count and a window above 0, as in `rate_limit 100 1m`")
		}
		c.Rates = append(c.Rates, quota.Rate{
			Count: limit.Count, Window: s.duration("rate_limit", limit.Window, 0), Operations: s.operations("rate_limit", limit.Operations),
			Plan: s.plan("rate_limit", limit.Plan, c.Auth),
		})
	}
	c.MaxStreams = h.MaxStreams
	if c.MaxStreams < 0 {
		s.fail("max_streams: must be above 0")
	}
	for _, limit := range h.StreamLimits {
		plan := s.plan("max_streams", limit.Plan, c.Auth)
		if limit.Count < 1 || plan.IsPlain() {
			s.fail("stream_limits: each needs a count above 0, and scopes or callers")
		}
		c.StreamPlans = append(c.StreamPlans, quota.StreamPlan{Count: limit.Count, Plan: plan})
	}
	c.Streams = shareNew(h, c.Name, func() *quota.Streams { return new(quota.Streams) })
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
			h.logger.Warn(fmt.Sprintf("%s number %d never applies: an earlier one matches all of its callers, and only the first that matches counts", option, i+1))
		}
	}
}

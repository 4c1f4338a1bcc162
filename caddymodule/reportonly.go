package caddymodule

import (
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules"
)

// warnOfReportOnly says what is not enforced, and what the log cannot foretell of enforcing it.
func (h *Handler) warnOfReportOnly(c *gateway.Config) {
	mode := c.ReportOnly
	if mode == nil {
		return
	}
	h.logger.Warn("`report_only` is on: these rules are NOT enforced, and what they would refuse reaches the agent", zap.String("event", "report_only"), zap.Strings("rules", mode.Covered()))
	if mode.Covers(rules.Auth) && !h.ForwardCredentials && c.AgentAuth == nil {
		h.logger.Warn("callers' credentials reach the agent only while `auth` is not enforced; if the agent checks them, write `forward_credentials` or `agent_auth` before you enforce it", zap.String("event", "credentials_pass_for_now"))
	}
	if mode.Covers(rules.Ownership) && h.isolates() && c.AgentAuth != nil && !c.AgentAuth.ActsAsCaller() {
		h.logger.Warn("with `agent_auth` the agent takes all verified callers for one, and `ownership` is not enforced, so each can reach the others' tasks; if the agent has kept them apart, use `forward_credentials` until `ownership` is enforced", zap.String("event", "callers_share_tasks"))
	}
	if mode.Covers(rules.Auth) && h.isolates() && !mode.Covers(rules.Ownership) {
		h.logger.Warn("`ownership` is enforced and `auth` is not, so unverified callers share their tasks, and lose them once they are verified; add `ownership` to `report_only`", zap.String("event", "anonymous_owners"))
	}
}

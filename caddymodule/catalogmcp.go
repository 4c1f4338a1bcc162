package caddymodule

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

// This file sets up the one MCP address of a site's agents.

// checkMCPAddress returns the URL before the address's path: base unless that is nil, and otherwise the agents' origin.
func (c *Catalog) checkMCPAddress(agents []*Handler, base *url.URL) (*url.URL, error) {
	members := slices.DeleteFunc(slices.Clone(agents), func(h *Handler) bool { return h.MCP == nil })
	if len(members) == 0 {
		return nil, errors.New("a2a_catalog: mcp: no agent of this site has the option `mcp`; write that in the `a2a` block of each agent to serve")
	}
	if base == nil {
		first := members[0].gateway.PublicURL
		base = &url.URL{Scheme: first.Scheme, Host: first.Host}
		if slices.ContainsFunc(members, func(h *Handler) bool { return !fetch.SameOrigin(h.gateway.PublicURL, base) }) {
			return nil, errors.New("a2a_catalog: mcp: the agents are on several hosts; name the one for this address with `public_url <URL>` beside `mcp`")
		}
	}
	for _, path := range []string{c.mcpPath(), c.metadataPaths()[0]} {
		if !c.entrance().mayGet(path, base.Path+path) {
			return nil, fmt.Errorf("a2a_catalog: mcp: a matcher keeps %s from the catalog; write `a2a_catalog <path> { … }` in the site's own block, or below a prefix add `public_url`", base.Path+path)
		}
	}
	for _, h := range members {
		if g := h.gateway; g.PublicURL.String()+g.MCP.Path == base.String()+c.mcpPath() {
			return nil, fmt.Errorf("a2a_catalog: `mcp %s` would hide the MCP server of the agent %q; choose another path for one of them", c.MCP, g.Name)
		}
	}
	return base, nil
}

func (c *Catalog) sharedMCP(agents []*Handler, list *catalog.Catalog, base *url.URL) *gateway.SharedMCP {
	m := &gateway.SharedMCP{
		URL: base.String() + c.mcpPath(), MetadataURL: base.String() + c.metadataPaths()[0],
		Catalog: list, Server: mcp.NewSharedServer(), Origins: []string{originOf(base)},
	}
	var holder *Handler // which keeps what outlasts a reload
	for i, h := range agents {
		if h.MCP != nil {
			m.Members = append(m.Members, gateway.Member{Gateway: h.gateway, ID: list.ID(i), Enter: h.takeHandoff})
			m.Origins, m.MaxBody, holder = append(m.Origins, h.gateway.MCP.Origins...), max(m.MaxBody, h.gateway.MaxBody), h
		}
	}
	identity := []any{"shared mcp", m.URL, m.MaxBody}
	m.Throttle, m.Reading = shareNew(holder, identity, authn.NewThrottle), holder.tally("shared mcp", m.URL)
	m.Budget = shareNew(holder, identity, func() *buffer.Budget { return buffer.NewBudget(usualBudget(m.MaxBody), int64(m.MaxBody)) })
	return m
}

// takeHandoff is [gateway.Member.Enter].
func (h *Handler) takeHandoff(w http.ResponseWriter, r *http.Request, handoff *gateway.Handoff) error {
	e := &errand{handoff: handoff}
	err := h.enter(w, r, handoff.Path, e)
	if !e.arrived {
		h.logger.Warn("a tool call from the catalog's MCP address has not reached `a2a`; either a handler before that has answered it, or `public_url` does not lead there", zap.String("event", "tool_call_diverted"),
			zap.String("path", h.gateway.PublicURL.Path+handoff.Path))
	}
	return err
}

// serveMCP logs and counts the requests that no agent gets. The address stands in the place of an agent's name.
func (c *Catalog) serveMCP(w http.ResponseWriter, r *http.Request, shared *gateway.SharedMCP) error {
	var record gateway.Record
	client := clientAddress(r.Context())
	err := shared.Serve(w, r, client, &record)
	if record.Call == nil {
		return err
	}
	outcome := "ok"
	if refusal := record.Err; refusal != nil {
		outcome = label(refusal.Reason)
		if kind := authn.FailureKind(refusal); kind != "" {
			authFailures.WithLabelValues(shared.URL, kind).Inc()
		}
		const maxCause = 2000 // It may have a line for each agent.
		fields := map[string]string{"agent": shared.URL, "binding": "MCP", "mcp_method": c.app.redact(record.MCPMethod), "caller": record.Caller.Name, "scheme": record.Caller.Scheme,
			"outcome": outcome, "reason": c.app.redact(refusal.Error()), "rule": record.Rule}
		if refusal.Cause != nil {
			fields["cause"] = wire.Clip(c.app.redact(refusal.Cause.Error()), maxCause)
		}
		maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
		c.logger.Info("request refused", zap.Stringer("client_ip", client), zap.String("request_id", record.RequestID), zap.Reflect("a2a", fields))
	}
	requests.WithLabelValues(shared.URL, "none", "MCP", outcome).Inc()
	return err
}

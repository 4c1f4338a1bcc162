package caddymodule

import (
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
)

// This file sets up what the gateway adds to each call: agent_auth and identity_token.

// parseAgentAuth reads the rest of `agent_auth <kind> …`.
func (c *Config) parseAgentAuth(d *caddyfile.Dispenser) error {
	var err error
	c.AgentAuthRaw, err = parseModule(d, "agent_auth", agentauth.Namespace)
	return err
}

// identityLifetime returns 0 without identity tokens.
func (h *Handler) identityLifetime(s *settings) time.Duration {
	if h.IdentityToken == nil {
		return 0
	}
	lifetime := s.duration("identity_token: lifetime", h.IdentityToken.Lifetime, 5*time.Minute)
	if lifetime < 2*time.Second || lifetime > time.Hour {
		s.fail("identity_token: lifetime: must be between 2s and 1h, as such a token cannot be revoked")
	}
	return lifetime
}

func (h *Handler) identityTokens(s *settings, c gateway.Config) *identity.Signer {
	if h.IdentityToken == nil {
		return nil
	}
	audiences := s.texts("identity_token: audience", h.IdentityToken.Audiences)
	if slices.Contains(audiences, "") {
		s.fail("identity_token: an audience is empty")
	} else if audiences == nil {
		audiences = []string{c.PublicURL.String()}
	}
	return identity.NewSigner(c.Keys, c.PublicURL.String(), audiences, h.identityLifetime(s))
}

func (h *Handler) agentAuth(s *settings, ctx caddy.Context, c gateway.Config) *credential.Keeper {
	raw := h.AgentAuthRaw // which loading clears
	if raw == nil {
		if h.Card != nil && h.Card.AgentAuth != nil && *h.Card.AgentAuth {
			s.fail("card: `agent_auth on` needs an `agent_auth <kind>` line beside `card`")
		}
		return nil
	}
	module, err := ctx.LoadModule(h, "AgentAuthRaw")
	s.check("agent_auth", err)
	if header, ok := module.(*headerAuth); ok {
		h.agentAuthHeader = header.Name
	}
	source, ok := module.(agentauth.Source)
	if !ok {
		s.fail("agent_auth: the module %T is no source of credentials", module)
	}
	return &credential.Keeper{Source: source, Cache: shareNew(h, []any{c.Name, raw}, credential.NewCache)}
}

// connectAgent finds the proxies that are to add credentials, and decides whether the card's
// URLs get one. A card may be on another host than its agent, and that must not.
func (h *Handler) connectAgent(c *gateway.Config) error {
	if c.ForwardCredentials && c.MCP != nil && c.AgentAuth == nil {
		h.logger.Warn("`forward_credentials` does not hold for `mcp`, as MCP forbids passing a client's token on; if the agent needs a credential, add `agent_auth`", zap.String("event", "mcp_forwards_nothing"))
	}
	if c.AgentAuth == nil && c.IdentityTokens == nil {
		return nil
	}
	var cardURLs []*url.URL // none if the operator has said that they are not the agent's
	for _, location := range c.Card.Locations() {
		if u, err := url.Parse(location); err == nil && fetch.IsURL(location) && (h.Card.AgentAuth == nil || *h.Card.AgentAuth) {
			cardURLs = append(cardURLs, u)
		}
	}
	agents, err := h.adoptProxies(c.Name, cardURLs)
	if err != nil || c.AgentAuth == nil {
		return err
	}
	if c.AgentAuth.ActsAsCaller() && len(h.Bearer)+len(h.OAuth2)+len(h.OIDC) == 0 {
		h.logger.Warn("`agent_auth` exchanges each caller's token, but no scheme takes tokens, so every call will be refused", zap.String("event", "no_token_to_exchange"))
	}
	c.CardIsAgents = agents.hasUpstreamAt
	if chosen := h.Card.AgentAuth; chosen != nil {
		c.CardIsAgents = func(*url.URL) bool { return *chosen }
	}
	for _, u := range cardURLs {
		if !c.CardIsAgents(u) {
			h.logger.Warn("the card at "+u.Host+" is fetched without the credential of `agent_auth`, as no upstream has that address; settle it with `agent_auth on` or `agent_auth off` in the block of `card`", zap.String("event", "card_fetched_without_credential"))
		}
	}
	return nil
}

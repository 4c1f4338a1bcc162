package caddymodule

import (
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
)

// HideCallers keeps from the agent who calls, and from where.
type HideCallers struct {
	// Headers of a request that pass beside those that A2A needs.
	Keep []string `json:"keep,omitempty"`
}

func (c *Config) hideCallersOptions([]string) (options, func() error) {
	c.HideCallers = new(HideCallers)
	return options{"keep": words("<headers...>", &c.HideCallers.Keep)}, done
}

// hider returns nil if the option is not set. The options towards the agent must be known by then.
func (h *Handler) hider(s *settings, c *gateway.Config) *identity.Hider {
	if h.HideCallers == nil {
		return nil
	}
	for option, isSet := range map[string]bool{
		"`forward_credentials` gives it their credentials":                 h.ForwardCredentials,
		"`identity_token` names them to it":                                h.IdentityToken != nil,
		"`agent_auth token_exchange` gives it a token in each one's name":  c.AgentAuth != nil && c.AgentAuth.Source != nil && c.AgentAuth.ActsAsCaller(),
		"`relay off` gives it the addresses and secrets of their webhooks": c.Push == nil,
	} {
		if isSet {
			s.fail("hide_callers: it keeps the callers from the agent, but %s; remove one of the two", option)
		}
	}
	hider := new(identity.Hider)
	for _, name := range h.HideCallers.Keep {
		if !httpguts.ValidHeaderFieldName(name) {
			s.fail("hide_callers: keep: expected the names of headers, with spaces between them")
		}
		hider.Keep = append(hider.Keep, http.CanonicalHeaderKey(name))
	}
	return hider
}

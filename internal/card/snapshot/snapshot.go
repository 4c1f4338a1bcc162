// Package snapshot joins one version of the agent's card with the operator's
// configuration. The result holds the card to publish and all that enforces it, and
// never changes.
package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/capability"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Config is the part of an agent's settings that shapes its snapshots.
type Config struct {
	// PublicURL has no trailing slash.
	PublicURL *url.URL
	Card      *cardcache.Source
	// ExtendedFile holds the extended card, or is nil.
	ExtendedFile *cardcache.Source
	// Interfaces replace the card's, unless there are none.
	Interfaces       []protocol.Endpoint
	Capabilities     Capabilities
	Auth             authn.Rules
	ExtensionMethods []string
	JWKSPath         string
	Bridge           bool
	// MCP is nil unless the agent is served as an MCP server too.
	MCP *MCP
	// Upstreams are the hosts and ports of the proxies that lead to the agent.
	Upstreams []string
	// GRPCReachable says whether a gRPC client can get through to the gateway.
	GRPCReachable bool
	// ProxiesLackHTTP2 says that no gRPC call can get from the gateway to the agent.
	ProxiesLackHTTP2 bool
	// KeepsAgentSecurity publishes the agent's own schemes too, as callers get through with those.
	KeepsAgentSecurity bool
	Logger             *zap.Logger
}

// Capabilities override the card's, except where they are nil.
type Capabilities struct {
	Streaming         *bool `json:"streaming,omitempty"`
	PushNotifications *bool `json:"push_notifications,omitempty"`
	ExtendedCard      *bool `json:"extended_card,omitempty"`
}

// Snapshot is one version of the card with all that enforces it. A request uses
// one snapshot throughout, so what is served and what is enforced agree.
type Snapshot struct {
	// Card is the card as it is published.
	Card *a2apb.AgentCard
	// Extended is the extended card from the file, with every skill, or nil.
	Extended *a2apb.AgentCard
	Router   *protocol.Router
	Auth     *authn.Policy
	Gate     *capability.Gate
	// MCP has the addresses for MCP clients.
	MCP []*MCPAddress

	// DeclaredSchemes are those of the agent's own card, enforced or not.
	DeclaredSchemes []*a2apb.SecurityScheme

	// endpoints are those of Router.
	endpoints []protocol.Endpoint

	// agentSecurity has the agent's own schemes and requirements, if those are published.
	agentSecurity *a2apb.AgentCard

	// fileAddresses are all that the agent may call its own.
	fileAddresses  agentAddresses
	agentAddresses agentAddresses
	leaks          int // how often the card still names one of them
}

// Build makes a snapshot from the card and, if there is one, the extended file. It
// refuses one that is weaker than previous, unless that is nil.
func (c *Config) Build(documents [][]byte, previous *Snapshot) (*Snapshot, error) {
	card, err := agentcard.Read(documents[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.Card, err)
	}
	var extended *agentcard.Card
	var hiddenSkills []*a2apb.AgentSkill
	if c.ExtendedFile != nil {
		extended, err = agentcard.Read(documents[1])
		if err != nil {
			return nil, fmt.Errorf("extended_card %s: %w", c.ExtendedFile, err)
		}
		hiddenSkills = extended.GetSkills()
	}

	s := &Snapshot{Card: card.AgentCard, agentAddresses: c.agentAddresses(card), fileAddresses: c.fileAddresses(card)}
	s.DeclaredSchemes = slices.Collect(maps.Values(card.GetSecuritySchemes()))
	notes := &notes{findings: card.Findings}
	endpoints, err := c.endpoints(card, notes)
	if err != nil {
		return nil, err
	}
	s.Router, err = protocol.NewRouter(endpoints, c.ExtensionMethods)
	if err != nil {
		return nil, err
	}
	s.Auth, err = c.Auth.Policy(card, hiddenSkills)
	if err != nil {
		return nil, err
	}

	s.endpoints, s.Card.SupportedInterfaces = endpoints, c.interfaces(endpoints)
	c.overrideCapabilities(s.Card.GetCapabilities(), notes)
	if c.KeepsAgentSecurity {
		s.agentSecurity = &a2apb.AgentCard{SecuritySchemes: card.GetSecuritySchemes(), SecurityRequirements: card.GetSecurityRequirements()}
	}
	s.rewrite(s.Card, notes)
	if extended != nil {
		s.Extended = s.extend(extended, notes)
	}
	s.Gate = capability.New(s.Card, hiddenSkills)
	for _, warning := range s.Auth.Warnings() {
		notes.warn("securitySchemes", "%s", warning)
	}
	s.leaks = s.agentAddresses.mentions(s.Card)
	if s.leaks > 0 {
		notes.warn("", "the published card still names the agent's own address")
	}

	if c.MCP != nil {
		s.MCP, err = c.mcpAddresses(s)
		if err != nil {
			return nil, err
		}
	}

	if previous != nil {
		if err := c.checkReplacement(s, previous); err != nil {
			return nil, fmt.Errorf("the new card is not used, because %w; to accept it, restart Caddy or POST /a2a/refresh?accept=true to the admin API", err)
		}
	}
	notes.log(c.Logger, s.Card)
	return s, nil
}

// checkReplacement refuses a card that would weaken what is in force.
func (c *Config) checkReplacement(s, previous *Snapshot) error {
	if s.leaks > previous.leaks {
		return errors.New("it starts to name the agent's own address")
	}
	for _, e := range s.endpoints {
		wasUnguarded := slices.ContainsFunc(previous.endpoints, func(old protocol.Endpoint) bool {
			return old.Tenant == "" && old.Binding == e.Binding && old.Version == e.Version && old.Path == e.Path
		})
		if len(c.Auth.Tenants) > 0 && e.Tenant == "" && !wasUnguarded {
			return fmt.Errorf("it adds the interface %s %s %s without a tenant, which no `tenant` block would guard", e.Binding, e.Version, e.Path)
		}
	}
	return s.Auth.Weakens(previous.Auth)
}

func (c *Config) overrideCapabilities(declared *a2apb.AgentCapabilities, notes *notes) {
	if c.ExtendedFile != nil && declared.ExtendedAgentCard == nil {
		declared.ExtendedAgentCard = new(true)
	}
	declared.Streaming = cmp.Or(c.Capabilities.Streaming, declared.Streaming)
	declared.PushNotifications = cmp.Or(c.Capabilities.PushNotifications, declared.PushNotifications)
	declared.ExtendedAgentCard = cmp.Or(c.Capabilities.ExtendedCard, declared.ExtendedAgentCard)
	if c.ExtendedFile != nil && !declared.GetExtendedAgentCard() {
		notes.warn("capabilities.extendedAgentCard", "is off, so the extended_card file is not served")
	}
}

// rewrite makes a card's security the gateway's, and drops its links to the
// agent's own address.
func (s *Snapshot) rewrite(card *a2apb.AgentCard, notes *notes) {
	s.publishSecurity(card, notes)
	for name, link := range map[string]**string{"documentationUrl": &card.DocumentationUrl, "iconUrl": &card.IconUrl} {
		if *link != nil && s.agentAddresses.has(**link) {
			*link = nil
			notes.warn(name, "is not published: it points at the agent's own address")
		}
	}
	if s.agentAddresses.has(card.GetProvider().GetUrl()) {
		card.Provider = nil
		notes.warn("provider", "is not published: it points at the agent's own address")
	}
}

// Extend gives an extended card the public card's interfaces, capabilities and
// security, which are what is enforced.
func (s *Snapshot) Extend(extended *agentcard.Card) *a2apb.AgentCard {
	return s.extend(extended, new(notes))
}

func (s *Snapshot) extend(extended *agentcard.Card, notes *notes) *a2apb.AgentCard {
	card := extended.AgentCard
	capabilities := proto.CloneOf(s.Card.GetCapabilities())
	for _, extension := range card.GetCapabilities().GetExtensions() {
		if !slices.ContainsFunc(capabilities.GetExtensions(), func(e *a2apb.AgentExtension) bool { return e.GetUri() == extension.GetUri() }) {
			capabilities.Extensions = append(capabilities.Extensions, extension)
		}
	}
	card.SupportedInterfaces, card.Capabilities = s.Card.GetSupportedInterfaces(), capabilities
	s.rewrite(card, notes)
	return card
}

// notes collects what the operator should hear of a card.
type notes struct {
	findings []agentcard.Finding
}

func (n *notes) warn(field, format string, args ...any) {
	n.findings = append(n.findings, agentcard.Finding{Level: agentcard.Warning, Field: field, Message: fmt.Sprintf(format, args...)})
}

func (n *notes) log(logger *zap.Logger, card *a2apb.AgentCard) {
	var repairs []string
	for _, f := range n.findings {
		if f.Level == agentcard.Repair {
			repairs = append(repairs, f.String())
		} else {
			logger.Warn("card warning", zap.String("event", "card_warning"), zap.String("field", f.Field), zap.String("warning", f.Message))
		}
	}
	logger.Info("card loaded", zap.String("event", "card_loaded"), zap.String("card", card.GetName()), zap.String("version", card.GetVersion()), zap.Strings("repairs", repairs))
}

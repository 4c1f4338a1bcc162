package gateway

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/capability"
	"github.com/caddya2a/caddy-a2a/internal/bridge"
	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// snapshot is one version of the card with all that enforces it. A request uses
// one snapshot throughout, so what is served and what is enforced agree.
type snapshot struct {
	card   *a2apb.AgentCard // as published
	router *protocol.Router
	auth   *authn.Policy
	gate   *capability.Gate

	// unguarded holds the interfaces without a tenant, if tenants are guarded.
	unguarded []string

	own   ownAddresses
	leaks int // how often the card still names one of them

	extended *a2apb.AgentCard // from the file, with every skill; or nil
	variants *lru.Cache[variantKey, []byte]
}

// build makes a snapshot from the card and, if there is one, the extended file.
func (g *Gateway) build(documents [][]byte, previous *snapshot) (*snapshot, error) {
	card, err := agentcard.Read(documents[0])
	if err != nil {
		return nil, fmt.Errorf("%s: %w", g.Card, err)
	}
	var extended *agentcard.Card
	var hiddenSkills []*a2apb.AgentSkill
	if g.ExtendedFile != nil {
		if extended, err = agentcard.Read(documents[1]); err != nil {
			return nil, fmt.Errorf("extended_card %s: %w", g.ExtendedFile, err)
		}
		hiddenSkills = extended.GetSkills()
	}

	s := &snapshot{card: card.AgentCard, own: g.ownAddresses(card)}
	s.variants, _ = lru.New[variantKey, []byte](maxVariants) // fails only for a size below 1
	notes := &notes{findings: card.Findings}
	endpoints, err := g.endpoints(card, notes)
	if err != nil {
		return nil, err
	}
	if s.router, err = protocol.NewRouter(endpoints, g.ExtensionMethods); err != nil {
		return nil, err
	}
	if s.auth, err = g.Auth.Policy(card, hiddenSkills); err != nil {
		return nil, err
	}

	s.card.SupportedInterfaces = g.interfaces(endpoints)
	for _, e := range endpoints {
		if e.Tenant == "" && len(g.Auth.Tenants) > 0 {
			s.unguarded = append(s.unguarded, fmt.Sprint(e.Binding, " ", e.Version, " ", e.Path))
		}
	}
	g.overrideCapabilities(s.card.GetCapabilities(), notes)
	s.rewrite(s.card, notes)
	if extended != nil {
		s.extended = s.extend(extended, notes)
	}
	s.gate = capability.New(s.card, hiddenSkills)
	for _, warning := range s.auth.Warnings() {
		notes.warn("securitySchemes", "%s", warning)
	}
	if s.leaks = s.own.mentions(s.card); s.leaks > 0 {
		notes.warn("", "the published card still names the agent's own address")
	}

	if previous != nil {
		if err := s.replaces(previous); err != nil {
			return nil, fmt.Errorf("the new card is not used, because %w; to accept it, restart Caddy or POST /a2a/refresh?accept=true to the admin API", err)
		}
	}
	notes.log(g.Logger, s.card)
	return s, nil
}

// replaces refuses a card that would weaken what is in force.
func (s *snapshot) replaces(previous *snapshot) error {
	if s.leaks > previous.leaks {
		return errors.New("it starts to name the agent's own address")
	}
	for _, open := range s.unguarded {
		if !slices.Contains(previous.unguarded, open) {
			return fmt.Errorf("it adds the interface %s without a tenant, which no `tenant` block would guard", open)
		}
	}
	return s.auth.Weakens(previous.auth)
}

func (g *Gateway) endpoints(card *agentcard.Card, notes *notes) (endpoints []protocol.Endpoint, err error) {
	if endpoints = g.Interfaces; len(endpoints) == 0 {
		var dropped []agentcard.Finding
		endpoints, dropped = card.Endpoints(g.PublicURL)
		notes.findings = append(notes.findings, dropped...)
	} else {
		notes.findings = slices.DeleteFunc(notes.findings, aboutInterfaces)
	}
	if len(endpoints) == 0 {
		var why []string
		for _, f := range notes.findings {
			if f.Level == agentcard.Warning && aboutInterfaces(f) {
				why = append(why, f.String())
			}
		}
		return nil, fmt.Errorf("%s has no interface to publish: %s", g.Card, strings.Join(why, "; "))
	}
	if g.Bridge {
		if endpoints, err = bridge.Endpoints(endpoints, g.GRPCReachable); err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(endpoints, func(e protocol.Endpoint) bool { return e.Path == g.JWKSPath }) {
		return nil, fmt.Errorf("`jwks_path %s` would hide the interface at that path", g.JWKSPath)
	}
	if !g.GRPCReachable && slices.ContainsFunc(endpoints, func(e protocol.Endpoint) bool { return e.Binding == protocol.GRPC }) {
		notes.warn("supportedInterfaces", "gRPC clients may not get through: they need a public_url without a path, and HTTPS or the server option `protocols h1 h2c`")
	}
	return endpoints, g.checkTenants(endpoints, notes)
}

func aboutInterfaces(f agentcard.Finding) bool {
	return f.Field == "url" || f.Field == "protocolVersion" || strings.Contains(f.Field, "Interfaces")
}

// checkTenants fails closed: once one tenant is guarded, all have to be.
func (g *Gateway) checkTenants(endpoints []protocol.Endpoint, notes *notes) error {
	tenants := map[string]bool{}
	for _, e := range endpoints {
		tenants[e.Tenant] = true
	}
	for _, name := range slices.Sorted(maps.Keys(g.Auth.Tenants)) {
		if !tenants[name] {
			return fmt.Errorf("`tenant %s` is for a tenant that no interface declares", name)
		}
	}
	if len(g.Auth.Tenants) == 0 {
		if len(tenants) > 1 {
			notes.warn("supportedInterfaces", "every caller may use every tenant; a block `tenant <name>` with the line `require <scheme> <scope>` in it keeps them apart")
		}
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(tenants)) {
		if name != "" && g.Auth.Tenants[name] == nil {
			return fmt.Errorf("tenant %q is not guarded like the others; add the block `tenant %[1]q` with the line `require <scheme> <scope>` in it", name)
		}
	}
	return nil
}

// interfaces publishes endpoints at the gateway's address.
func (g *Gateway) interfaces(endpoints []protocol.Endpoint) (interfaces []*a2apb.AgentInterface) {
	for _, e := range endpoints {
		address := g.PublicURL.String() + e.Path
		switch e.Binding {
		case protocol.GRPC: // clients hand this to their dialler as it is
			address = fetch.HostPort(g.PublicURL)
		case protocol.REST: // and append routes to this
			address = strings.TrimSuffix(address, "/")
		case protocol.JSONRPC:
		}
		interfaces = append(interfaces, &a2apb.AgentInterface{Url: address, ProtocolBinding: string(e.Binding), ProtocolVersion: string(e.Version), Tenant: e.Tenant})
	}
	return interfaces
}

func (g *Gateway) overrideCapabilities(c *a2apb.AgentCapabilities, notes *notes) {
	if g.ExtendedFile != nil && c.ExtendedAgentCard == nil {
		c.ExtendedAgentCard = new(true)
	}
	for name, field := range map[protocol.Capability]**bool{
		protocol.Streaming: &c.Streaming, protocol.PushNotifications: &c.PushNotifications, protocol.ExtendedCard: &c.ExtendedAgentCard,
	} {
		if on, ok := g.Capabilities[name]; ok {
			*field = &on
		}
	}
	if g.ExtendedFile != nil && !c.GetExtendedAgentCard() {
		notes.warn("capabilities.extendedAgentCard", "is off, so the extended_card file is not served")
	}
}

// rewrite makes a card's security the gateway's, and drops its links to the
// agent's own address.
func (s *snapshot) rewrite(card *a2apb.AgentCard, notes *notes) {
	for _, skill := range s.auth.Publish(card) {
		notes.warn("skills", "%q is not published: its requirements name no scheme that is enforced", skill.GetId())
	}
	for name, link := range map[string]**string{"documentationUrl": &card.DocumentationUrl, "iconUrl": &card.IconUrl} {
		if *link != nil && s.own.has(**link) {
			*link = nil
			notes.warn(name, "is not published: it points at the agent's own address")
		}
	}
	if s.own.has(card.GetProvider().GetUrl()) {
		card.Provider = nil
		notes.warn("provider", "is not published: it points at the agent's own address")
	}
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
		} else if !aboutInterfaces(f) || !strings.HasPrefix(f.Message, "names the private address") { // those are replaced
			logger.Warn("card warning", zap.String("field", f.Field), zap.String("warning", f.Message))
		}
	}
	logger.Info("card loaded", zap.String("card", card.GetName()), zap.String("version", card.GetVersion()), zap.Strings("repairs", repairs))
}

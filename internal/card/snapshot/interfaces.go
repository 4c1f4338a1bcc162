package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// endpoints returns the interfaces to publish: the agent's own, and the bridge's.
func (c *Config) endpoints(card *agentcard.Card, notes *notes) (endpoints []protocol.Endpoint, err error) {
	endpoints = c.Interfaces
	if len(endpoints) == 0 {
		var dropped []agentcard.Finding
		endpoints, dropped = card.Endpoints(c.PublicURL, c.Card.Locations()...)
		notes.findings = slices.Concat(notes.findings, dropped, AtCardsAddress(endpoints, c.Card))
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
		return nil, fmt.Errorf("%s has no interface to publish: %s", c.Card, strings.Join(why, "; "))
	}
	if err := c.checkTenants(endpoints, notes); err != nil {
		return nil, err
	}
	if c.ProxiesLackHTTP2 && slices.ContainsFunc(endpoints, isGRPC) {
		const wayOut = "no `reverse_proxy` speaks HTTP/2; add `@grpc protocol grpc` and `reverse_proxy @grpc h2c://<the agent's address>`"
		if others := slices.DeleteFunc(slices.Clone(endpoints), isGRPC); len(others) > 0 && len(c.Interfaces) == 0 {
			endpoints = others
			notes.warn("supportedInterfaces", "the agent's own gRPC is not published, as "+wayOut)
		} else {
			notes.warn("supportedInterfaces", "gRPC calls may not reach the agent, as "+wayOut)
		}
	}
	if c.Bridge {
		endpoints, err = bridge.Endpoints(endpoints, c.GRPCReachable)
		if err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(endpoints, func(e protocol.Endpoint) bool { return e.Path == c.JWKSPath }) {
		return nil, fmt.Errorf("`jwks_path %s` would hide the interface at that path", c.JWKSPath)
	}
	if !c.GRPCReachable && slices.ContainsFunc(endpoints, isGRPC) {
		notes.warn("supportedInterfaces", "gRPC clients may not get through: they need a public_url without a path, and HTTPS or the server option `protocols h1 h2c`")
	}
	return endpoints, nil
}

func isGRPC(e protocol.Endpoint) bool { return e.Binding == protocol.GRPC }

// AtCardsAddress warns of each endpoint that is the card's own address, by its name or
// because the card has come from there.
func AtCardsAddress(endpoints []protocol.Endpoint, source *cardcache.Source) (warnings []agentcard.Finding) {
	for _, e := range endpoints {
		likely, isCard := address.OfCard(e.Path)
		if !isCard && e.Path != "" && e.Path == source.FoundAt() {
			likely, isCard = path.Dir(e.Path), true
		}
		if isCard {
			warnings = append(warnings, agentcard.Finding{Level: agentcard.Warning, Field: "supportedInterfaces", Message: fmt.Sprintf(
				"%s is the card's own address; unless the agent takes calls there too, name its endpoint, such as `interface %s %s %s`", e.Path, e.Binding, e.Version, likely)})
		}
	}
	return warnings
}

func aboutInterfaces(f agentcard.Finding) bool {
	return f.Field == "url" || f.Field == "protocolVersion" || strings.Contains(f.Field, "Interfaces")
}

// checkTenants fails closed: once one tenant is guarded, all have to be.
func (c *Config) checkTenants(endpoints []protocol.Endpoint, notes *notes) error {
	tenants := map[string]bool{}
	for _, e := range endpoints {
		tenants[e.Tenant] = true
	}
	for _, name := range slices.Sorted(maps.Keys(c.Auth.Tenants)) {
		if !tenants[name] {
			return fmt.Errorf("`tenant %s` is for a tenant that no interface declares", name)
		}
	}
	if len(c.Auth.Tenants) == 0 {
		if len(tenants) > 1 {
			notes.warn("supportedInterfaces", "every caller may use every tenant; a block `tenant <name>` with the line `require <scheme> <scope>` in it keeps them apart")
		}
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(tenants)) {
		if name != "" && c.Auth.Tenants[name] == nil {
			return fmt.Errorf("tenant %q is not guarded like the others; add the block `tenant %[1]q` with the line `require <scheme> <scope>` in it", name)
		}
	}
	return nil
}

// interfaces publishes endpoints at the gateway's address.
func (c *Config) interfaces(endpoints []protocol.Endpoint) (interfaces []*a2apb.AgentInterface) {
	for _, e := range endpoints {
		address := c.PublicURL.String() + e.Path
		switch e.Binding {
		case protocol.GRPC: // clients hand this to their dialler as it is
			address = fetch.HostPort(c.PublicURL)
		case protocol.REST: // and append routes to this
			address = strings.TrimSuffix(address, "/")
		case protocol.JSONRPC:
		}
		interfaces = append(interfaces, &a2apb.AgentInterface{Url: address, ProtocolBinding: string(e.Binding), ProtocolVersion: string(e.Version), Tenant: e.Tenant})
	}
	return interfaces
}

// HasCardAt reports whether the card is served at a URL. That is at the well-known paths,
// and at those below each interface too, as some clients are given only an endpoint.
func (s *Snapshot) HasCardAt(u *url.URL) bool {
	base, found := strings.CutSuffix(u.Path, cardcache.WellKnownPath)
	if !found {
		base, found = strings.CutSuffix(u.Path, cardcache.LegacyPath)
	}
	base = strings.TrimSuffix(base, "/")
	return found && (base == "" || slices.ContainsFunc(s.endpoints, func(e protocol.Endpoint) bool {
		own, _ := url.PathUnescape(e.Path) // the endpoint is valid
		return strings.TrimSuffix(own, "/") == base
	}))
}

// AgentInterface returns the first of the agent's own interfaces for a tenant that is not gRPC, or nil.
func (s *Snapshot) AgentInterface(tenant string) *protocol.Endpoint {
	i := slices.IndexFunc(s.endpoints, func(e protocol.Endpoint) bool {
		return e.Via == nil && e.Binding != protocol.GRPC && e.Tenant == tenant
	})
	if i < 0 {
		return nil
	}
	return &s.endpoints[i]
}

// AgentInterfaces returns one of the agent's own interfaces for each tenant. That is gRPC only if the tenant has no other.
func (s *Snapshot) AgentInterfaces() (chosen []*protocol.Endpoint) {
	for i, e := range s.endpoints {
		if e.Via == nil && !slices.ContainsFunc(chosen, func(other *protocol.Endpoint) bool { return other.Tenant == e.Tenant }) {
			chosen = append(chosen, cmp.Or(s.AgentInterface(e.Tenant), &s.endpoints[i]))
		}
	}
	return chosen
}

package authn

import (
	"maps"
	"slices"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file tells a person what to bring, which is more than a card's requirements can say.

// Need is one credential that a call needs.
type Need struct {
	Scheme string
	// Scopes are spelled as a client asks for them.
	Scopes []string
	// Audience is one that a token may be for. It is empty for any other credential.
	Audience string
	// ForTenant says that the credential also needs the tenant's scopes, which are not public.
	ForTenant bool
}

// WaysToSend returns each set of credentials with which a message to a tenant gets through. The tenant
// may be empty. If a message needs no credential, the first set is empty.
func (p *Policy) WaysToSend(tenant string) (ways [][]Need) {
	ofSend := p.rules.scopesFor(protocol.SendMessage)
	identities := p.requirements
	if p.rules.AllowAnonymous {
		identities = slices.Concat([]Requirement{{}}, identities)
		// A credential that is only there for a skill or a tenant can bring the scopes too.
		if len(ofSend) > 0 && len(p.requirements) == 0 {
			for _, scheme := range p.ordered {
				identities = append(identities, Requirement{scheme.name: nil})
			}
		}
	}
	tenants, isGuarded := p.rules.Tenants[tenant]
	if !isGuarded {
		tenants = []Requirement{{}}
	}
	for _, identity := range identities {
		for _, ofTenant := range tenants {
			way := p.needs(identity, ofTenant, ofSend)
			if (len(way) > 0 || len(ofSend) == 0) && p.fitsOneRequest(way) && !slices.ContainsFunc(ways, func(known []Need) bool { return slices.EqualFunc(known, way, Need.equals) }) {
				ways = append(ways, way)
			}
		}
	}
	if !isGuarded {
		return ways
	}
	// Nobody is to bring a second credential where the tenant's own will do.
	return slices.DeleteFunc(slices.Clone(ways), func(way []Need) bool {
		return slices.ContainsFunc(ways, func(other []Need) bool {
			return len(other) < len(way) && !slices.ContainsFunc(other, func(n Need) bool { return !slices.ContainsFunc(way, n.hasSchemeOf) })
		})
	})
}

func (n Need) hasSchemeOf(other Need) bool { return n.Scheme == other.Scheme }

func (n Need) equals(other Need) bool {
	return n.Scheme == other.Scheme && n.ForTenant == other.ForTenant && slices.Equal(n.Scopes, other.Scopes)
}

// needs joins a requirement with one of a tenant's. An operation's scopes count on any credential that names
// the caller, so they are asked of the one that names it most closely.
func (p *Policy) needs(identity, ofTenant Requirement, ofOperation []string) (way []Need) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(identity)), maps.Keys(ofTenant))
	slices.Sort(names)
	names = slices.Compact(names)
	slices.SortStableFunc(names, func(a, b string) int {
		return slices.Index(closestFirst, p.schemes[a].authScheme) - slices.Index(closestFirst, p.schemes[b].authScheme)
	})
	for _, name := range names {
		scheme := p.schemes[name]
		scopes, namesCaller := identity[name]
		if namesCaller || len(identity) == 0 {
			scopes, ofOperation = slices.Concat(scopes, ofOperation), nil
		}
		need := Need{Scheme: name, Scopes: slices.Compact(slices.Sorted(slices.Values(scheme.scopePrefix.add(scopes)))), ForTenant: len(ofTenant[name]) > 0}
		if v, takesTokens := scheme.verifier.(*tokenVerifier); takesTokens {
			need.Audience = v.config.Audiences[0]
		}
		way = append(way, need)
	}
	return way
}

// fitsOneRequest is false if the Authorization header would have to be there twice.
func (p *Policy) fitsOneRequest(way []Need) bool {
	var kinds []string
	for _, need := range way {
		if scheme := p.schemes[need.Scheme]; scheme.place == authorization {
			kinds = append(kinds, scheme.authScheme)
		}
	}
	return len(slices.Compact(kinds)) < 2
}

// AllowsAnonymous reports whether a request without credentials is let in. Its operation or its tenant may still need some.
func (p *Policy) AllowsAnonymous() bool { return p.rules.AllowAnonymous }

// FurtherScopes returns the scopes of the operations that need more than a send does.
func (p *Policy) FurtherScopes() map[protocol.Operation][]string {
	further := map[protocol.Operation][]string{}
	for op, scopes := range p.rules.Operations {
		if lacking := missingScopes(p.rules.scopesFor(protocol.SendMessage), scopes); lacking != nil {
			further[op] = lacking
		}
	}
	return further
}

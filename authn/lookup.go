package authn

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
)

// Identity is how an operator names a caller in one scheme.
type Identity struct {
	Scheme, Name string
	// Issuer is the token's issuer, in any spelling. It is nil if the operator gave none,
	// and points to "" for introspected tokens whose issuer is not known.
	Issuer *string
	// ByUsername says that the token has no sub, and so its username is the name.
	ByUsername bool
	// CallerID is the caller_id claim if the token is another gateway's identity token.
	// Otherwise it is empty.
	CallerID string
}

func (i Identity) namespace() string {
	switch {
	case i.ByUsername:
		return "username"
	case i.CallerID != "":
		return delegatedNamespace(i.CallerID)
	}
	return ""
}

// OwnerIDs returns the [Caller.OwnerIDs] of a caller that the operator names, without a
// request from that caller. A caller under a requirement with several schemes needs one
// identity for each scheme. No identities stand for the anonymous caller.
func (p *Policy) OwnerIDs(identities ...Identity) ([]string, error) {
	var caller Caller
	requirement := Requirement{}
	for _, identity := range identities {
		scheme := p.schemes[identity.Scheme]
		if scheme == nil {
			return nil, fmt.Errorf("the agent has no scheme %q", identity.Scheme)
		}
		if _, twice := requirement[scheme.name]; twice || identity.Name == "" {
			return nil, errors.New("each scheme needs one caller")
		}
		g := &grant{subject: identity.Name}
		if v, takesTokens := scheme.verifier.(*tokenVerifier); takesTokens {
			if issuers := v.issuers(); identity.Issuer == nil && len(issuers) == 1 && !strings.Contains(issuers[0], issuer.TenantTemplate) && v.config.TrustDomain == "" {
				identity.Issuer = &issuers[0]
			}
			if identity.Issuer == nil {
				return nil, fmt.Errorf("a caller of scheme %q needs its issuer, as the log has it", scheme.name)
			}
			g.issuer, g.spellings, g.namespace = *identity.Issuer, possibleSpellings(*identity.Issuer), identity.namespace()
		}
		caller.credentials, requirement[scheme.name] = append(caller.credentials, acceptedCredential{scheme: scheme, grant: g}), nil
	}
	if len(identities) > 0 {
		caller.identify(requirement)
	}
	return caller.OwnerIDs(), nil
}

// possibleSpellings returns every spelling that any config could treat as the same issuer
// as name.
func possibleSpellings(name string) []string {
	full := name
	if !fetch.IsURL(name) {
		full = "https://" + name
	}
	_, bare, _ := strings.Cut(full, "://")
	spellings := issuer.Spellings(full, []string{full, bare})
	if !slices.Contains(spellings, name) {
		return []string{name}
	}
	return spellings
}

// JointSchemes returns the sorted schemes of each requirement that has several.
func (p *Policy) JointSchemes() (joint [][]string) {
	for _, requirement := range p.requirements {
		if len(requirement) > 1 {
			joint = append(joint, slices.Sorted(maps.Keys(requirement)))
		}
	}
	return joint
}

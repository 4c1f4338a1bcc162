package authn

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/issuer"
)

// Identity is how an operator names a caller in one scheme.
type Identity struct {
	Scheme, Name string
	// Issuer is that of a token, in any spelling. It is nil if it was not given, and
	// empty for introspected tokens whose issuer is not known.
	Issuer *string
	// ByUsername says that the token has no sub, and so its username is the name.
	ByUsername bool
	// CallerID is that claim of another gateway's identity token, and otherwise empty.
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

// OwnerIDs returns what [Caller.OwnerIDs] does for a caller that is not present. Under a
// requirement with several schemes, that has an identity in each. With none it is the
// anonymous caller.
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
		if _, takesTokens := scheme.verifier.(*tokenVerifier); takesTokens {
			if identity.Issuer == nil {
				return nil, fmt.Errorf("a caller of scheme %q needs its issuer, as the log has it", scheme.name)
			}
			g.issuer, g.spellings, g.namespace = *identity.Issuer, possibleSpellings(*identity.Issuer), identity.namespace()
		}
		caller.held, requirement[scheme.name] = append(caller.held, held{scheme: scheme, grant: g}), nil
	}
	if len(identities) > 0 {
		caller.identify(requirement)
	}
	return caller.OwnerIDs(), nil
}

// possibleSpellings returns each name that some config may take for this issuer's.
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

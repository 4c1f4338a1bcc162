package authn

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// Requirement is one way to be let in: all of its schemes, each with all of its
// scopes. An empty one needs nothing.
type Requirement map[string][]string

func requirementsOf(declared []*a2apb.SecurityRequirement) (requirements []Requirement) {
	for _, d := range declared {
		requirement := Requirement{}
		for name, scopes := range d.GetSchemes() {
			requirement[name] = scopes.GetList()
		}
		requirements = append(requirements, requirement)
	}
	return requirements
}

func (r Requirement) proto() *a2apb.SecurityRequirement {
	declared := &a2apb.SecurityRequirement{Schemes: map[string]*a2apb.StringList{}}
	for name, scopes := range r {
		declared.Schemes[name] = &a2apb.StringList{List: scopes}
	}
	return declared
}

// requiresScheme reports whether one of the requirements asks for a scheme.
func requiresScheme(requirements []Requirement, scheme string) bool {
	return slices.ContainsFunc(requirements, func(r Requirement) bool {
		_, ok := r[scheme]
		return ok
	})
}

// implies reports whether whoever meets r also meets other.
func (r Requirement) implies(other Requirement) bool {
	for name, scopes := range other {
		if own, ok := r[name]; !ok || len(missingScopes(own, scopes)) > 0 {
			return false
		}
	}
	return true
}

func (r Requirement) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		parts = append(parts, strings.Join(append([]string{name}, r[name]...), " "))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

// missingScopes returns the wanted scopes that are not held.
func missingScopes(held, wanted []string) (scopes []string) {
	for _, scope := range wanted {
		if !slices.Contains(held, scope) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

// Caller is who sent a request. The zero Caller is anonymous.
type Caller struct {
	// Name is the caller's subject in Scheme. Where a requirement has several
	// schemes, it is the one that names a caller most closely: a token before a
	// password, an API key and a certificate.
	Name   string
	Scheme string
	// Scopes are those of all schemes in the requirement that the caller met.
	Scopes []string
	// Issuer is who vouches for Name, in its usual spelling. It is empty unless
	// Name is from a token.
	Issuer string

	identity    []acceptedCredential // the schemes of that requirement
	credentials []acceptedCredential // every credential that was accepted
}

// acceptedCredential is a credential that a scheme has accepted, with what it grants.
type acceptedCredential struct {
	scheme *binding
	*grant
	// token is the credential itself, if it is a bearer token.
	token string
}

// Anonymous reports whether the caller brought no credential.
func (c Caller) Anonymous() bool { return len(c.identity) == 0 }

// Token returns the bearer token that identifies the caller, or "" if none does.
func (c Caller) Token() string {
	for _, h := range c.identity {
		if h.token != "" {
			return h.token
		}
	}
	return ""
}

// KeyID returns the id of the API key that identifies the caller, or "".
func (c Caller) KeyID() string {
	for _, h := range c.identity {
		if h.keyID != "" {
			return h.keyID
		}
	}
	return ""
}

// Claim returns a claim of the token that identifies the caller: as a text, or else as a list
// of texts. Dots in the name lead into nested objects.
func (c Caller) Claim(name string) (text string, list []string) {
	i := slices.IndexFunc(c.identity, func(h acceptedCredential) bool { return h.token != "" })
	if i < 0 {
		return "", nil
	}
	// The claims are read anew, so that the cache of tokens need not hold them.
	token := parseClaims(c.identity[i].introspected)
	if token == nil {
		_, token = decodeUnverifiedJWT(c.identity[i].token) // whose signature has been verified
	}
	if _, isList := token.find(name).([]any); isList {
		return "", token.texts(name)
	}
	return token.text(name), nil
}

// Is reports whether the caller has an identity. If that names no issuer, any will do.
func (c Caller) Is(identity Identity) bool {
	return slices.ContainsFunc(c.identity, func(h acceptedCredential) bool {
		return h.scheme.name == identity.Scheme && h.subject == identity.Name &&
			(identity.Issuer == nil || *identity.Issuer == h.issuer || slices.Contains(h.spellings, *identity.Issuer)) &&
			(identity.namespace() == "" || identity.namespace() == h.namespace)
	})
}

// ID returns a text that only this caller has: scheme, issuer and subject of
// each of its identities. Stored task ownership depends on this format.
func (c Caller) ID() string {
	id := make([]byte, 0, 128)
	for _, h := range c.identity {
		id = h.appendID(id, h.issuer)
	}
	return string(id)
}

// OwnerIDs returns the texts under which the caller's tasks may be stored: its ID
// with each spelling of its issuer. The first has the usual spelling, and is the one
// for new tasks.
func (c Caller) OwnerIDs() []string {
	if !slices.ContainsFunc(c.identity, func(h acceptedCredential) bool { return len(h.spellings) > 0 }) {
		return []string{c.ID()}
	}
	ids := []string{""}
	for _, h := range c.identity {
		issuers := h.spellings
		if len(issuers) == 0 {
			issuers = []string{h.issuer}
		}
		var longer []string
		for _, id := range ids {
			for _, issuer := range issuers {
				longer = append(longer, string(h.appendID([]byte(id), issuer)))
			}
		}
		ids = longer
	}
	return ids
}

func (h acceptedCredential) appendID(id []byte, issuer string) []byte {
	for _, part := range [...]string{h.scheme.name, issuer, h.subject} {
		id = append(append(strconv.AppendInt(id, int64(len(part)), 10), ':'), part...)
	}
	// A namespace starts with a letter, so it cannot be taken for a next part.
	return append(id, h.namespace...)
}

// Meets reports whether the caller meets one of the requirements, or there are
// none.
func (c Caller) Meets(requirements []*a2apb.SecurityRequirement) bool {
	return len(requirements) == 0 || slices.ContainsFunc(requirementsOf(requirements), c.meets)
}

func (c Caller) meets(requirement Requirement) bool {
	presented, scopes := c.compare(requirement)
	return presented && len(scopes) == 0
}

// compare reports whether the caller holds a credential for each scheme of the
// requirement and, if so, which scopes it lacks.
func (c Caller) compare(requirement Requirement) (presented bool, lacks []string) {
	for name, scopes := range requirement {
		i := slices.IndexFunc(c.credentials, func(h acceptedCredential) bool { return h.scheme.name == name })
		if i < 0 {
			return false, nil
		}
		held := c.credentials[i]
		lacks = append(lacks, missingScopes(held.scopes, held.scheme.scopePrefix.remove(scopes))...)
	}
	return true, lacks
}

// identify makes the caller who it is under a requirement that it meets.
func (c *Caller) identify(requirement Requirement) {
	c.identity = c.credentials
	if len(c.credentials) > 1 {
		c.identity = slices.DeleteFunc(slices.Clone(c.credentials), func(h acceptedCredential) bool {
			_, used := requirement[h.scheme.name]
			return !used
		})
		rank := func(h acceptedCredential) int { return slices.Index(closestFirst, h.scheme.authScheme) }
		slices.SortFunc(c.identity, func(a, b acceptedCredential) int {
			return cmp.Or(rank(a)-rank(b), strings.Compare(a.scheme.name, b.scheme.name))
		})
	}
	first := c.identity[0]
	c.Name, c.Scheme, c.Scopes, c.Issuer = first.subject, first.scheme.name, first.scopes, first.issuer
	for _, h := range c.identity[1:] {
		c.Scopes = slices.Concat(c.Scopes, missingScopes(c.Scopes, h.scopes))
	}
}

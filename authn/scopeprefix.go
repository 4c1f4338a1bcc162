package authn

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// scopePrefix is what a provider wants before a scope when a client asks for that, and
// leaves out in its tokens. With Entra ID, a client asks for api://app/use and gets use.
// So all that is published has the prefix, and all that is compared with a token lacks it.
// The config and the card may spell a scope in either way.
type scopePrefix string

// openIDScopes belong to no application, and so never have a prefix.
var openIDScopes = []string{"openid", "profile", "email", "address", "phone", "offline_access"}

// add returns a copy of scopes, spelled as a client asks for them.
func (p scopePrefix) add(scopes []string) []string {
	prefixed := slices.Clone(scopes)
	for i, scope := range scopes {
		if !strings.HasPrefix(scope, string(p)) && !strings.Contains(scope, "://") && !slices.Contains(openIDScopes, scope) {
			prefixed[i] = string(p) + scope
		}
	}
	return prefixed
}

// remove returns scopes as a token holds them. The result must not be changed.
func (p scopePrefix) remove(scopes []string) []string {
	if p == "" {
		return scopes
	}
	short := make([]string, len(scopes))
	for i, scope := range scopes {
		short[i] = strings.TrimPrefix(scope, string(p))
	}
	return short
}

// addToFlows spells the scopes of an OAuth 2 scheme's flow as a client asks for them.
func (p scopePrefix) addToFlows(flows *a2apb.OAuthFlows) {
	for _, described := range [...]map[string]string{
		flows.GetAuthorizationCode().GetScopes(), flows.GetClientCredentials().GetScopes(), flows.GetDeviceCode().GetScopes(),
		flows.GetImplicit().GetScopes(), flows.GetPassword().GetScopes(), //nolint:staticcheck // cards may still have them
	} {
		scopes := slices.Sorted(maps.Keys(described))
		for i, prefixed := range p.add(scopes) {
			description := described[scopes[i]]
			delete(described, scopes[i])
			described[prefixed] = cmp.Or(described[prefixed], description)
		}
	}
}

// scopePrefix returns the prefix of the scheme that has accepted the caller's token, if any has.
func (c Caller) scopePrefix() scopePrefix {
	for _, h := range c.credentials {
		if h.scheme.scopePrefix != "" {
			return h.scheme.scopePrefix
		}
	}
	return ""
}

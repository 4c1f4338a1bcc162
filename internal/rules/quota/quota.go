// Package quota limits each caller's rate of calls, and its open calls and streams.
package quota

import (
	"slices"

	"github.com/caddya2a/caddy-a2a/authn"
)

// Plan says which callers a limit is for. For them it replaces the plain limits, which are
// those with a zero Plan. Of several plans that match a caller, the first counts.
type Plan struct {
	// Scopes match a caller that has any of them.
	Scopes  []string
	Callers []authn.Identity
}

// IsPlain reports whether the limit is for every caller that no plan matches.
func (p Plan) IsPlain() bool { return len(p.Scopes) == 0 && len(p.Callers) == 0 }

func (p Plan) matches(caller *authn.Caller) bool {
	return slices.ContainsFunc(p.Scopes, func(scope string) bool { return slices.Contains(caller.Scopes, scope) }) ||
		slices.ContainsFunc(p.Callers, caller.Is)
}

// shadows reports whether p matches every caller that a later plan does.
func (p Plan) shadows(later Plan) bool {
	return !later.IsPlain() && isSubset(later.Scopes, p.Scopes) && isSubset(later.Callers, p.Callers)
}

func isSubset[T comparable](some, all []T) bool {
	return !slices.ContainsFunc(some, func(one T) bool { return !slices.Contains(all, one) })
}

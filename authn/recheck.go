package authn

import (
	"fmt"
	"time"
)

// Recheck returns an error if a caller's key, user, certificate or scheme has been removed,
// or its key has expired. The caller may have been authenticated under earlier rules. A
// token's own expiry does not count.
func (r Rules) Recheck(caller *Caller) error {
	for _, h := range caller.credentials { // including the credentials for a tenant or a skill
		scheme := r.Schemes[h.scheme.name]
		if scheme == nil || isToken(scheme) != (h.token != "") {
			return fail(missing, "scheme %q has been removed", h.scheme.name)
		}
		if err := scheme.recheck(h.grant); err != nil {
			return fmt.Errorf("scheme %q: %w", h.scheme.name, err)
		}
	}
	return nil
}

// NextKeyExpiries returns, by scheme name, the next time at which one of the scheme's API
// keys expires. It leaves out schemes that have no such time.
func (r Rules) NextKeyExpiries(now time.Time) map[string]time.Time {
	expiries := map[string]time.Time{}
	for name, scheme := range r.Schemes {
		if keys, ok := scheme.(*apiKey); ok {
			if next := keys.nextExpiry(now); !next.IsZero() {
				expiries[name] = next
			}
		}
	}
	return expiries
}

func isToken(scheme Scheme) bool {
	_, ok := scheme.(*token)
	return ok
}

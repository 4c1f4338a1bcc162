package authn

import (
	"fmt"
	"time"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file decides whether a call that lasts, such as a stream, may go on. Its caller may
// have been authenticated under an earlier config. A token's own expiry does not count.

// Recheck returns an error if a caller's key, user, certificate or scheme has been removed,
// or has expired, or if anonymous callers are no longer let in.
func (r Rules) Recheck(caller *Caller) error {
	_, err := r.currentCredentials(caller)
	return err
}

// Recheck is [Rules.Recheck], and also holds the caller to the requirements and scopes that
// the call needs now. A refusal for those is a [*protocol.Error]. The call is nil if it is
// not known.
func (p *Policy) Recheck(caller *Caller, call *protocol.Call) error {
	credentials, err := p.rules.currentCredentials(caller)
	if err != nil {
		return err
	}
	for i, h := range credentials {
		credentials[i].scheme = p.schemes[h.scheme.name]
	}
	current, refusal := p.admit(credentials)
	if refusal == nil && call != nil {
		refusal = p.AuthorizeCall(current, call)
	}
	if refusal != nil {
		return refusal
	}
	return nil
}

// currentCredentials returns a caller's credentials with what they grant now. That includes
// those for a tenant or a skill.
func (r Rules) currentCredentials(caller *Caller) (current []acceptedCredential, _ error) {
	if caller.Anonymous() && !r.AllowAnonymous {
		return nil, fail(missing, "anonymous callers are no longer let in")
	}
	for _, h := range caller.credentials {
		scheme := r.Schemes[h.scheme.name]
		if scheme == nil || isToken(scheme) != (h.scheme.authScheme == bearerScheme) {
			return nil, fail(missing, "scheme %q has been removed", h.scheme.name)
		}
		granted, err := scheme.recheck(h.grant)
		if err != nil {
			return nil, fmt.Errorf("scheme %q: %w", h.scheme.name, err)
		}
		current = append(current, acceptedCredential{h.scheme, granted, h.token})
	}
	return current, nil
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

package authn

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	maxCredentialLength = 16 << 10
	retryUndecided      = 5 * time.Second
)

// attempt is one request's authentication.
type attempt struct {
	policy  *Policy
	request *http.Request
	client  netip.Addr
	caller  Caller
	// open is a check that could not be made, although another scheme accepted
	// the same credential.
	open error
}

// Authenticate identifies the caller from headers, query and TLS state. Every
// credential that a scheme reads must be good, even where anonymous callers are
// let in, and together they must meet one requirement.
func (p *Policy) Authenticate(r *http.Request, client netip.Addr) (Caller, *protocol.Error) {
	a := attempt{policy: p, request: r, client: client}
	for _, shared := range p.places {
		values := shared.values(r)
		for i, value := range values {
			// Only Authorization can hold two, and then of different types.
			if i > 0 && (i > 1 || shared.place != authorization || strings.EqualFold(firstWord(value), firstWord(values[0]))) {
				return Caller{}, p.rejected(shared, fail(malformed, "the %s %s is given more than once", shared.in, shared.name))
			}
			if err := a.check(shared, value); err != nil {
				return Caller{}, err
			}
		}
	}
	if len(a.caller.held) == 0 && p.rules.AllowAnonymous {
		return Caller{}, nil
	}

	met, err := p.choose(a.caller, p.requirements, "")
	if err != nil {
		if a.open != nil {
			return Caller{}, unavailable(a.open)
		}
		return Caller{}, err
	}
	a.caller.identify(met)
	return a.caller, nil
}

func firstWord(value string) string {
	word, _, _ := strings.Cut(value, " ")
	return word
}

// credential returns the scheme's part of a value in its place.
func (s *enforced) credential(value string) (string, bool) {
	if !s.prefixed {
		return value, true
	}
	word, rest, _ := strings.Cut(value, " ")
	return strings.TrimLeft(rest, " "), strings.EqualFold(word, s.authScheme)
}

// check offers one value to each scheme that reads its place.
func (a *attempt) check(shared sharedPlace, value string) *protocol.Error {
	if len(value) > maxCredentialLength {
		return a.policy.rejected(shared, fail(malformed, "the credential is longer than %d bytes", maxCredentialLength))
	}
	var cost int64
	for _, scheme := range shared.schemes {
		if credential, ok := scheme.credential(value); ok {
			cost = max(cost, scheme.cost(credential))
		}
	}
	throttle := a.policy.rules.Throttle
	pass, wait, err := throttle.admit(a.request.Context(), a.client, value, cost)
	if err != nil {
		return unavailable(err)
	} else if wait > 0 {
		return tooManyFailures(wait, "the credential was not checked")
	}
	defer pass.leave()

	before := len(a.caller.held)
	var faults []error
	var open error
	guess := true
	for _, scheme := range shared.schemes {
		credential, ok := scheme.credential(value)
		if !ok {
			continue
		}
		granted, err := scheme.verify(a.request.Context(), a.request, credential)
		if err == nil {
			a.caller.held = append(a.caller.held, held{scheme, granted})
			continue
		}
		err = fmt.Errorf("scheme %q: %w", scheme.name, err)
		faults = append(faults, err)
		switch FailureKind(err) {
		case undecided:
			open = err
		case expired: // a client with an old token must learn to renew it
			guess = false
		}
	}

	switch {
	case len(a.caller.held) > before:
		a.open = cmp.Or(a.open, open)
		pass.succeeded()
		return nil
	case open != nil:
		return unavailable(open)
	case faults == nil:
		faults = []error{fail(malformed, "no scheme takes this type of Authorization header")}
	}
	cause := errors.Join(faults...)
	if guess {
		if wait := pass.failed(); wait > 0 {
			return tooManyFailures(wait, cause.Error())
		}
	}
	return a.policy.rejected(shared, cause)
}

// Authorize checks what the operation and the tenant need on top.
func (p *Policy) Authorize(caller Caller, op protocol.Operation, tenant string) *protocol.Error {
	scopes := p.rules.Operations[op]
	if caller.Anonymous() && (len(scopes) > 0 || op == protocol.GetExtendedAgentCard) { // §13.3
		return p.unauthenticated(nil, fail(missing, "%s is not open to anonymous callers", op), "%s needs credentials; the Agent Card's securityRequirements say which", op)
	}
	if lacks := lacking(caller.Scopes, scopes); len(lacks) > 0 {
		return p.insufficient(scopes, lacks)
	}
	if requirements, ok := p.rules.Tenants[tenant]; ok {
		_, err := p.choose(caller, requirements, tenant)
		return err
	}
	return nil
}

// choose returns the first requirement that the caller meets.
func (p *Policy) choose(caller Caller, requirements []Requirement, tenant string) (Requirement, *protocol.Error) {
	var nearest Requirement
	var lacks []string
	for _, requirement := range requirements {
		presented, scopes := caller.compare(requirement)
		if presented && len(scopes) == 0 {
			return requirement, nil
		}
		if presented && (nearest == nil || len(scopes) < len(lacks)) {
			nearest, lacks = requirement, scopes
		}
	}
	switch {
	case tenant != "" && !caller.Anonymous():
		return nil, protocol.Errorf(protocol.Unauthorized, "this caller may not use tenant %q", tenant).
			Because(fail(insufficientScope, "tenant %q needs one of %v", tenant, requirements))
	case nearest != nil:
		var needed []string
		for _, scopes := range nearest {
			needed = append(needed, scopes...)
		}
		return nil, p.insufficient(needed, lacks)
	}
	return nil, p.unauthenticated(nil, fail(missing, "credentials for one of %v are needed", requirements),
		"credentials are missing; the Agent Card's securityRequirements say which to send")
}

func (p *Policy) rejected(shared sharedPlace, cause error) *protocol.Error {
	if FailureKind(cause) == expired {
		return p.unauthenticated(shared.schemes, cause, "the token has expired; get a new one")
	}
	return p.unauthenticated(shared.schemes, cause, "the credential was not accepted; the Agent Card's securitySchemes say what to send")
}

// unauthenticated challenges with every scheme of every requirement.
func (p *Policy) unauthenticated(tried []*enforced, cause error, format string, args ...any) *protocol.Error {
	err := protocol.Errorf(protocol.Unauthenticated, format, args...).Because(cause)
	for _, requirement := range p.requirements {
		for _, shared := range p.places {
			for _, scheme := range shared.schemes {
				scopes, ok := requirement[scheme.name]
				if !ok {
					continue
				}
				if c := scheme.challenge(p.rules.Realm, scopes, slices.Contains(tried, scheme)); !slices.Contains(err.Challenges, c) {
					err.Challenges = append(err.Challenges, c)
				}
			}
		}
	}
	return err
}

func (s *enforced) challenge(realm string, scopes []string, rejected bool) string {
	challenge := s.authScheme + " realm=" + quoted(realm)
	switch s.authScheme {
	case "ApiKey":
		key := s.published.GetApiKeySecurityScheme()
		challenge += ", in=" + quoted(key.GetLocation()) + ", name=" + quoted(key.GetName())
	case "Basic": // RFC 7617 §2.1
		challenge += `, charset="UTF-8"`
	case "Bearer": // RFC 6750 §3
		if rejected {
			challenge += `, error="invalid_token"`
		}
		if len(scopes) > 0 {
			challenge += ", scope=" + quoted(strings.Join(scopes, " "))
		}
	}
	return challenge
}

// insufficient is RFC 6750 §3.1's answer, whichever scheme granted too little.
func (p *Policy) insufficient(needed, lacks []string) *protocol.Error {
	slices.Sort(lacks)
	err := protocol.Errorf(protocol.Unauthorized, "insufficient_scope: the caller lacks %s", strings.Join(lacks, " ")).
		Because(fail(insufficientScope, "the caller lacks the scopes %q", lacks))
	scope := strings.Join(slices.Compact(slices.Sorted(slices.Values(needed))), " ")
	err.Challenges = []string{"Bearer realm=" + quoted(p.rules.Realm) + `, error="insufficient_scope", scope=` + quoted(scope)}
	return err
}

// quoted returns an HTTP quoted-string, with "?" for what that cannot hold.
func quoted(text string) string {
	return `"` + strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			return '?'
		}
		return r
	}, text) + `"`
}

func unavailable(cause error) *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "the credential cannot be checked right now; try again shortly").Because(cause).Retry(retryUndecided)
}

func tooManyFailures(wait time.Duration, detail string) *protocol.Error {
	return protocol.Errorf(protocol.RateLimited, "too many failed attempts came from this address; try again later").
		Because(fail(throttled, "the address is throttled: %s", detail)).Retry(wait)
}

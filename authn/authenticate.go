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

	// throttle is nil if a [Group] has already held the credentials to its own.
	throttle *Throttle
	// groupAddress is empty unless the request has come to a group.
	groupAddress string
	// checks is nil unless the group itself makes the attempt.
	checks *checks
	// oneWillDo says that a value need not be offered to further schemes once one has accepted it.
	oneWillDo bool
}

// Authenticate identifies the caller from headers, query and TLS state. Every
// credential that a scheme reads must be good, even where anonymous callers are
// let in, and together they must meet one requirement.
func (p *Policy) Authenticate(r *http.Request, client netip.Addr) (Caller, *protocol.Error) {
	a := attempt{policy: p, request: r, client: client, throttle: p.rules.Throttle, groupAddress: p.groupAddress}
	return a.authenticate()
}

func (a *attempt) authenticate() (Caller, *protocol.Error) {
	p := a.policy
	for _, shared := range p.places {
		if refusal := a.checkPlace(shared); refusal != nil {
			return Caller{}, refusal
		}
	}
	caller, refusal := p.admit(a.caller.credentials)
	if a.open != nil && !slices.ContainsFunc(p.requirements, a.caller.meets) {
		return Caller{}, unavailable(a.open)
	}
	return caller, refusal
}

// admit returns the caller that some accepted credentials make, if that is let in.
func (p *Policy) admit(credentials []acceptedCredential) (Caller, *protocol.Error) {
	if len(credentials) == 0 && p.rules.AllowAnonymous {
		return Caller{}, nil
	}
	caller := Caller{credentials: credentials}
	met, refusal := p.choose(caller, p.requirements, "")
	if refusal != nil {
		met = p.optionalSchemes(caller)
	}
	if met == nil {
		return Caller{}, refusal
	}
	caller.identify(met)
	return caller, nil
}

// optionalSchemes returns the schemes that identify a caller who meets no
// requirement, or nil if the caller is to be refused.
//
// Where anyone may call, credentials that a skill or a tenant asks for must not
// keep their holder out. A caller who merely falls short of a requirement is still
// refused: it learns what it lacks, and does not pass for one who has met it.
func (p *Policy) optionalSchemes(caller Caller) Requirement {
	if !p.rules.AllowAnonymous {
		return nil
	}
	if slices.ContainsFunc(caller.credentials, func(h acceptedCredential) bool { return requiresScheme(p.requirements, h.scheme.name) }) {
		if i := slices.IndexFunc(p.optional, caller.meets); i >= 0 {
			return p.optional[i]
		}
		return nil
	}
	schemes := Requirement{}
	for _, h := range caller.credentials {
		schemes[h.scheme.name] = nil
	}
	return schemes
}

func firstWord(value string) string {
	word, _, _ := strings.Cut(value, " ")
	return word
}

// credential returns the scheme's part of a value in its place.
func (s *binding) credential(value string) (string, bool) {
	if s.authScheme != bearerScheme && s.authScheme != "Basic" { // only these precede their credentials
		return value, true
	}
	word, rest, _ := strings.Cut(value, " ")
	return strings.TrimLeft(rest, " "), strings.EqualFold(word, s.authScheme)
}

// checkPlace checks each value that the request has in a place.
func (a *attempt) checkPlace(shared sharedPlace) *protocol.Error {
	values := shared.values(a.request)
	for i, value := range values {
		// Only Authorization can hold two, and then of different types.
		if i > 0 && (i > 1 || shared.place != authorization || strings.EqualFold(firstWord(value), firstWord(values[0]))) {
			return a.policy.rejectedError(shared, fail(malformed, "the %s %s is given more than once", shared.in, shared.name))
		}
		if refusal := a.check(shared, value); refusal != nil {
			return refusal
		}
	}
	return nil
}

// check offers one value to each scheme that reads its place.
func (a *attempt) check(shared sharedPlace, value string) *protocol.Error {
	if len(value) > maxCredentialLength {
		return a.policy.rejectedError(shared, fail(malformed, "the credential is longer than %d bytes", maxCredentialLength))
	}
	var cost int64
	for _, scheme := range shared.schemes {
		if credential, ok := scheme.credential(value); ok {
			cost = max(cost, scheme.cost(credential))
		}
	}
	pass, wait, err := a.throttle.admit(a.request.Context(), a.client, value, cost)
	if err != nil {
		return unavailable(err)
	} else if wait > 0 {
		return tooManyFailures(wait, "the credential was not checked")
	}
	defer pass.leave()

	before := len(a.caller.credentials)
	var faults []error
	var open error
	guess, charged := true, false
	for _, scheme := range a.inOrder(shared.schemes, value) {
		credential, ok := scheme.credential(value)
		if !ok || a.oneWillDo && len(a.caller.credentials) > before {
			continue
		}
		granted, err := a.verify(scheme, credential)
		if err == nil {
			accepted := acceptedCredential{scheme: scheme, grant: granted}
			if _, isToken := scheme.verifier.(*tokenVerifier); isToken {
				accepted.token = credential
			}
			a.caller.credentials = append(a.caller.credentials, accepted)
			continue
		}
		err = fmt.Errorf("scheme %q: %w", scheme.name, err)
		faults = append(faults, err)
		switch FailureKind(err) {
		case undecided:
			f, _ := errors.AsType[*failure](err)
			open, charged = err, charged || f.charged
		case expired: // a client with an old token or key must learn to renew it
			guess = false
		}
	}

	switch {
	case len(a.caller.credentials) > before:
		a.open = cmp.Or(a.open, open)
		pass.succeeded()
		return nil
	case open != nil:
		if charged {
			pass.failed() // once the address is throttled, admit refuses its next token
		}
		return unavailable(open)
	case shared.in == inTLS && slices.ContainsFunc(a.caller.credentials, func(h acceptedCredential) bool { return h.certificate != nil }):
		return nil // the certificate is there for a token that is bound to it
	case faults == nil:
		faults = []error{fail(malformed, "no scheme takes this type of Authorization header")}
	}
	cause := errors.Join(faults...)
	if guess {
		if wait := pass.failed(); wait > 0 {
			return tooManyFailures(wait, cause.Error())
		}
	}
	return a.policy.rejectedError(shared, cause)
}

func unavailable(cause error) *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "the credential cannot be checked right now").Because(cause).Retry(retryUndecided, "try again shortly")
}

func tooManyFailures(wait time.Duration, detail string) *protocol.Error {
	return protocol.Errorf(protocol.RateLimited, "too many failed attempts came from this address").
		Because(fail(throttled, "the address is throttled: %s", detail)).Retry(wait, "try again later")
}

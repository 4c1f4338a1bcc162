package authn

import (
	"context"
	"slices"
	"sync"
)

// This file keeps a request to a [Group] from costing as much as one to each member. Members mostly have the
// same provider, but each its own verifier, as their audiences differ.

// checks remembers what has been found out about the credentials of one request.
type checks struct {
	results map[checkedCredential]checkResult
	// faults has what is wrong with a JWT whatever its audience, by where its keys come from.
	faults map[string]error
	// introspections has the response of each provider's endpoint, by the gateway's login there.
	introspections sync.Map
}

type checkedCredential struct {
	verifier   verifier
	credential string
}

type checkResult struct {
	granted *grant
	err     error
}

// verify asks a scheme about a credential, in a group only once.
func (a *attempt) verify(scheme *binding, credential string) (*grant, error) {
	// A provider that is asked gets the token itself, and could use it at the other members.
	if v, isToken := scheme.verifier.(*tokenVerifier); a.groupAddress != "" && isToken && v.introspects(credential) && !slices.Contains(v.config.Audiences, a.groupAddress) {
		return nil, fail(wrongAudience, "the token is not introspected, as the scheme lacks the audience %s", a.groupAddress)
	}
	if a.checks == nil {
		return scheme.verify(a.request, a.client, credential)
	}
	key := checkedCredential{scheme.verifier, credential}
	result, known := a.checks.results[key]
	if !known {
		result.granted, result.err = a.verifyInGroup(scheme, credential)
		a.checks.results[key] = result
	}
	return result.granted, result.err
}

func (a *attempt) verifyInGroup(scheme *binding, credential string) (*grant, error) {
	v, isToken := scheme.verifier.(*tokenVerifier)
	switch {
	case isSlow(scheme, credential) && a.request.Context().Err() != nil:
		return nil, fail(undecided, "checking the credential for the other agents has taken too long")
	case !isToken || v.introspects(credential):
		return scheme.verify(a.request, a.client, credential)
	case a.checks.faults[v.keySource] != nil:
		return nil, a.checks.faults[v.keySource]
	}
	granted, err := scheme.verify(a.request, a.client, credential)
	if slices.Contains([]string{malformed, wrongIssuer, unknownKey, badSignature, expired, notYetValid}, FailureKind(err)) {
		a.checks.faults[v.keySource] = err
	}
	return granted, err
}

// inOrder puts the slow checks last, if one acceptance will do.
func (a *attempt) inOrder(schemes []*binding, value string) []*binding {
	if !a.oneWillDo {
		return schemes
	}
	var quick, slow []*binding
	for _, scheme := range schemes {
		if credential, _ := scheme.credential(value); isSlow(scheme, credential) {
			slow = append(slow, scheme)
		} else {
			quick = append(quick, scheme)
		}
	}
	return append(quick, slow...)
}

// isSlow reports whether a check hashes a password, or asks a provider about a token.
func isSlow(scheme *binding, credential string) bool {
	v, isToken := scheme.verifier.(*tokenVerifier)
	return scheme.authScheme == "Basic" || isToken && v.introspects(credential)
}

type checksKey struct{}

// introspectionOf identifies a call to a provider within one request. The token is empty for a probe.
type introspectionOf struct{ endpoint, clientID, clientSecret, token string }

// shareIntrospection makes a call, unless another member's verifier has made the same for this request.
func shareIntrospection(ctx context.Context, of introspectionOf, call func() introspectionResponse) introspectionResponse {
	c, inGroup := ctx.Value(checksKey{}).(*checks)
	if !inGroup {
		return call()
	}
	once, _ := c.introspections.LoadOrStore(of, sync.OnceValue(call))
	response := once.(func() introspectionResponse)()
	if response.claims != nil { // which each verifier adds to
		response.claims = parseClaims(response.body)
	}
	return response
}

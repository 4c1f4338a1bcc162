package authn

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Group is the policies of several agents that share one address.
//
// A credential that is good for one agent is wrong for the others. So only one that no agent accepts is a
// guess, and counts against the client, once and at the group's own throttle.
type Group struct {
	members []*Policy
	// all has the schemes of all members, and no requirement.
	all *Policy
	// logins are the members that take tokens for the address.
	logins []*Policy
}

// NewGroup returns the group for an address. The members are from [Policy.AsResource], and the metadata URL
// is the address's own.
func NewGroup(members []*Policy, address, metadataURL string, throttle *Throttle) *Group {
	g := &Group{members: members, all: &Policy{
		rules: Rules{Realm: address, ResourceMetadataURL: metadataURL, Throttle: throttle}, schemes: map[string]*binding{}, isResource: true,
	}}
	for _, member := range members {
		for _, scheme := range member.ordered {
			g.all.add(scheme)
		}
		g.all.ordered = append(g.all.ordered, member.ordered...)
		if member.HasAudience(address) {
			g.logins = append(g.logins, member)
		}
	}
	// A client logs in once, so it has to ask for the scopes of all.
	var scopes []string
	for _, member := range g.providers() {
		scopes = append(scopes, member.loginScopes()...)
	}
	slices.Sort(scopes)
	g.all.extraChallengeScopes = slices.Compact(scopes)
	return g
}

// providers returns the members whose providers a client is sent to. If none has the address as an audience,
// that is all, since many providers choose the audience by themselves.
func (g *Group) providers() []*Policy {
	if len(g.logins) == 0 {
		return g.members
	}
	return g.logins
}

// loginScopes returns the scopes that the first Bearer challenge names.
func (p *Policy) loginScopes() []string {
	for _, requirement := range p.requirements {
		for _, scheme := range p.ordered {
			if scopes, isRequired := requirement[scheme.name]; isRequired && scheme.authScheme == bearerScheme {
				return scheme.scopePrefix.add(slices.Concat(scopes, p.extraChallengeScopes))
			}
		}
	}
	return nil
}

// Result is what one member makes of a request.
type Result struct {
	Caller  Caller
	Refusal *protocol.Error
}

// Authenticate returns a result for each member, or else refuses the request as a whole. It does that if no
// member accepts one of its credentials, or none lets the caller in. Where clients can log in, it also refuses a
// request without credentials, since they do so only after a 401.
func (g *Group) Authenticate(r *http.Request, client netip.Addr) ([]Result, *protocol.Error) {
	// All checks together may wait as long as one does alone.
	ctx, cancel := context.WithTimeout(r.Context(), maxQueueTime)
	defer cancel()
	r = r.WithContext(ctx)

	// Any check counts as one that has a cost, since it is made many times.
	whole := attempt{policy: g.all, request: r, client: client, throttle: g.all.rules.Throttle, leastCost: cheapCheckCost, checked: checks{}}
	for _, shared := range g.all.places {
		if shared.in == inTLS { // A certificate is no guess, and may be meant for another purpose.
			continue
		}
		if refusal := whole.checkPlace(shared); refusal != nil {
			return nil, refusal
		}
	}

	results := make([]Result, len(g.members))
	var refusal *protocol.Error
	someLetIn, isKnown := false, len(whole.caller.credentials) > 0
	for i, member := range g.members {
		own := attempt{policy: member, request: r, client: client, checked: whole.checked}
		caller, err := own.authenticate()
		results[i], someLetIn, isKnown = Result{caller, err}, someLetIn || err == nil, isKnown || !caller.Anonymous()
		if refusal == nil && err != nil && err.Reason != protocol.Unauthenticated { // which says more
			own = attempt{policy: g.Member(member), request: r, client: client, checked: whole.checked}
			_, refusal = own.authenticate() // again, for the group's challenge
		}
	}
	switch {
	case someLetIn && (isKnown || len(g.logins) == 0):
		return results, nil
	case refusal != nil:
		return nil, refusal
	}
	return nil, g.all.unauthenticated(nil, nil, fail(missing, "no agent's requirements are met"), "credentials are missing; each Agent Card's securityRequirements say which to send")
}

// Member returns a copy of a member's policy whose challenges are for the group's address. A client that gets a
// token for more scopes so keeps those that it needs for the other members.
func (g *Group) Member(p *Policy) *Policy {
	member := *p
	member.rules.Realm, member.rules.ResourceMetadataURL = g.all.rules.Realm, g.all.rules.ResourceMetadataURL
	member.extraChallengeScopes = g.all.extraChallengeScopes
	return &member
}

// Strip removes the credentials of all members from a request, as one agent must not get those for another.
func (g *Group) Strip(r *http.Request) { g.all.Strip(r) }

// TakesTokens is [Policy.TakesTokens] for any member.
func (g *Group) TakesTokens() bool { return g.all.TakesTokens() }

// TokenScopes returns the scopes that a login asks for.
func (g *Group) TokenScopes() []string { return g.all.extraChallengeScopes }

// AuthorizationServers is [Policy.AuthorizationServers] for the group.
func (g *Group) AuthorizationServers(ctx context.Context) (servers []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, maxQueueTime)
	defer cancel()
	var faults []error
	for _, member := range g.providers() {
		own, err := member.AuthorizationServers(ctx)
		servers, faults = append(servers, missingScopes(servers, own)...), append(faults, err)
	}
	return servers, errors.Join(faults...)
}

// checks remembers what each verifier has made of a credential, during one request.
type checks map[checkedCredential]checkResult

type checkedCredential struct {
	verifier   verifier
	credential string
}

type checkResult struct {
	granted *grant
	err     error
}

// verify asks a scheme about a credential. In a group it does so once, and only while there is time.
func (a *attempt) verify(scheme *binding, credential string) (*grant, error) {
	if a.checked == nil {
		return scheme.verify(a.request, a.client, credential)
	}
	key := checkedCredential{scheme.verifier, credential}
	result, known := a.checked[key]
	if !known {
		result.err = fail(undecided, "checking the credential for the other agents has taken too long")
		if a.request.Context().Err() == nil {
			result.granted, result.err = scheme.verify(a.request, a.client, credential)
		}
		a.checked[key] = result
	}
	return result.granted, result.err
}

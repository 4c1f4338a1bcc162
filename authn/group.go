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
	// Waiting holds the rules of the agents that are no members yet, as they have no card.
	Waiting []Rules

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

// Visit is a request that a group has let in. What a member makes of it is found out when that is asked for.
type Visit struct {
	// Caller is as the first member to let it in knows it.
	Caller Caller

	group   *Group
	request *http.Request
	client  netip.Addr
	checks  *checks
}

// Result is what one member makes of a request.
type Result struct {
	Caller  Caller
	Refusal *protocol.Error
}

// Authenticate refuses a request if no member accepts one of its credentials, or none lets the caller in. Where clients
// can log in, it also refuses a request without credentials, since they do so only after a 401.
func (g *Group) Authenticate(r *http.Request, client netip.Addr) (*Visit, *protocol.Error) {
	v := &Visit{group: g, request: r, client: client, checks: &checks{results: map[checkedCredential]checkResult{}, faults: map[string]error{}}}
	r, stop := v.withinTime()
	defer stop()
	whole := attempt{policy: g.all, request: r, client: client, throttle: g.all.rules.Throttle, groupAddress: g.all.rules.Realm, checks: v.checks, oneWillDo: true}
	for _, shared := range g.all.places {
		if shared.in == inTLS { // A certificate is no guess, and may be meant for another purpose.
			continue
		}
		refusal := whole.checkPlace(shared)
		if refusal != nil && refusal.Reason == protocol.Unauthenticated && slices.Contains(g.waitingKeysIn(r), shared.place) {
			return nil, unavailable(errors.New("the key is for an agent that has no card yet"))
		} else if refusal != nil {
			return nil, refusal
		}
	}

	// Those that have accepted a credential come first, as the others may have to ask their providers.
	hasAccepted := func(member *Policy) bool {
		return slices.ContainsFunc(whole.caller.credentials, func(h acceptedCredential) bool { return member.schemes[h.scheme.name] == h.scheme })
	}
	likely := slices.DeleteFunc(slices.Clone(g.members), func(member *Policy) bool { return !hasAccepted(member) })
	var refusal *protocol.Error
	for _, member := range slices.Concat(likely, slices.DeleteFunc(slices.Clone(g.members), hasAccepted)) {
		result := v.at(r, member)
		switch isKnown := len(likely) > 0 || !result.Caller.Anonymous(); {
		case result.Refusal == nil && (isKnown || len(g.logins) == 0):
			v.Caller = result.Caller
			return v, nil
		case refusal == nil && result.Refusal != nil && result.Refusal.Reason != protocol.Unauthenticated: // which says more
			refusal = v.at(r, g.Member(member)).Refusal // again, for the group's challenge
		}
	}
	if refusal != nil {
		return nil, refusal
	}
	return nil, g.all.unauthenticated(nil, nil, fail(missing, "no agent's requirements are met"), "credentials are missing; each Agent Card's securityRequirements say which to send")
}

// withinTime returns the request for some checks, which together may wait as long as one does alone.
func (v *Visit) withinTime() (_ *http.Request, stop func()) {
	ctx, stop := context.WithTimeout(context.WithValue(v.request.Context(), checksKey{}, v.checks), maxQueueTime)
	return v.request.WithContext(ctx), stop
}

func (v *Visit) at(r *http.Request, member *Policy) (result Result) {
	own := attempt{policy: member, request: r, client: v.client, groupAddress: v.group.all.rules.Realm, checks: v.checks}
	result.Caller, result.Refusal = own.authenticate()
	return result
}

// At returns what each of some members makes of the request.
func (v *Visit) At(members ...*Policy) (results []Result) {
	r, stop := v.withinTime()
	defer stop()
	for _, member := range members {
		results = append(results, v.at(r, member))
	}
	return results
}

// waitingKeysIn returns the places in which a request has a valid key of an agent without a card. Only
// that card may know where the key belongs.
func (g *Group) waitingKeysIn(r *http.Request) (places []place) {
	if len(g.Waiting) == 0 {
		return nil
	}
	note := func(at place, value string) {
		field := newField(place{}, value)
		if slices.ContainsFunc(g.Waiting, func(rules Rules) bool { return rules.HasKeyIn(field) }) {
			places = append(places, at)
		}
	}
	for name, values := range r.Header {
		for _, value := range values {
			note(place{inHeader, name}, value)
		}
	}
	for _, in := range [...]string{inQuery, inCookie} {
		for pair := range (place{in: in}).pairs(r) {
			note(place{in, pair.name}, pair.value)
		}
	}
	return places
}

// Member returns a copy of a member's policy whose challenges are for the group's address. A client that gets a
// token for more scopes so keeps those that it needs for the other members.
func (g *Group) Member(p *Policy) *Policy {
	member := *p
	member.rules.Realm, member.rules.ResourceMetadataURL = g.all.rules.Realm, g.all.rules.ResourceMetadataURL
	member.extraChallengeScopes, member.groupAddress = g.all.extraChallengeScopes, g.all.rules.Realm
	return &member
}

// Strip removes the credentials of all members from a request, as one agent must not get those for another.
func (g *Group) Strip(r *http.Request) {
	g.all.Strip(r)
	for _, at := range g.waitingKeysIn(r) {
		at.strip(r)
	}
}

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

package authn

import (
	"fmt"
	"maps"
	"slices"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// AuthorizeCall checks what a call needs on top of the requirements: the scopes
// of everything that it does, and access to its tenant.
func (p *Policy) AuthorizeCall(caller Caller, call *protocol.Call) *protocol.Error {
	op, scopes := call.Operation, p.rules.scopesOf(call)
	if caller.Anonymous() && (len(scopes) > 0 || op == protocol.GetExtendedAgentCard) { // §13.3
		cause := fail(missing, "%s is not open to anonymous callers", op)
		if len(p.schemes) == 0 {
			return p.unauthenticated(nil, nil, cause, "%s needs a known caller, but this agent takes no credentials", op)
		}
		return p.unauthenticated(p.requirements, nil, cause, "this %s call needs credentials; the Agent Card's securitySchemes say which", op)
	}
	if lacks := missingScopes(caller.Scopes, caller.scopePrefix().remove(scopes)); len(lacks) > 0 {
		return p.insufficientScopeError(caller, scopes, lacks)
	}
	if requirements, ok := p.rules.Tenants[call.Endpoint.Tenant]; ok {
		_, err := p.choose(caller, requirements, call.Endpoint.Tenant)
		return err
	}
	return nil
}

// scopesOf returns the scopes of every operation that the call counts as.
func (r *Rules) scopesOf(call *protocol.Call) (scopes []string) {
	for _, op := range call.CountsAs(r.Operations[protocol.SendStreamingMessage] != nil) {
		scopes = append(scopes, missingScopes(scopes, r.scopesFor(op))...)
	}
	return scopes
}

// scopesFor returns one operation's scopes, which must not be changed.
func (r *Rules) scopesFor(op protocol.Operation) []string {
	if own := r.Operations[op]; own != nil {
		return own
	}
	return r.Operations[OtherOperations]
}

// scopeWarnings names the operations that have no scopes, although they return
// what a guarded one does.
func (r *Rules) scopeWarnings() (warnings []string) {
	for _, pair := range [...]struct{ guarded, sibling protocol.Operation }{
		{protocol.GetTask, protocol.ListTasks},
		{protocol.GetTask, protocol.SubscribeToTask},
		{protocol.GetPushConfig, protocol.ListPushConfigs},
	} {
		if r.Operations[pair.guarded] != nil && r.scopesFor(pair.sibling) == nil {
			warnings = append(warnings, fmt.Sprintf("%s needs scopes, but %s returns the same data without any; name it in an `operation` line too", pair.guarded, pair.sibling))
		}
	}
	return warnings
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
		return nil, p.insufficientScopeError(caller, slices.Concat(slices.Collect(maps.Values(nearest))...), lacks)
	}
	return nil, p.unauthenticated(requirements, nil, fail(missing, "credentials for one of %v are needed", requirements),
		"credentials are missing; the Agent Card's securityRequirements say which to send")
}

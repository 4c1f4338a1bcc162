package gateway

import (
	"cmp"

	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/step/dedupe"
	"github.com/caddya2a/caddy-a2a/internal/step/detach"
	"github.com/caddya2a/caddy-a2a/internal/step/extended"
	"github.com/caddya2a/caddy-a2a/internal/step/failover"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/step/ownership"
	"github.com/caddya2a/caddy-a2a/internal/step/screen"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// A step returns the way to the agent with itself in front, or next if a call does not need it.
type step func(x *exchange, next upstream.Upstream) upstream.Upstream

// steps are in the order in which a request passes them. Its response passes them in reverse.
var steps = []step{
	// These two answer in the client's form. All that follow see the agent's own messages, so only
	// the caller's own tasks are ever translated, and nobody else's can make that fail.
	serveExtendedCard,
	translate,
	// A response's own ids are stored before the rest of it is searched for those of others.
	screenResponses,
	// The steps after this one get the agent's answer to a send even if the client has left.
	detachSends,
	recordOwners,
	// The answer to a repeat passes for the agent's, so all steps before this one check it again.
	deduplicate,
	// A list asks the agent about tasks without using them, so it comes after recordOwners.
	listOwnTasks,
	// Each request to the agent gets these, whichever step has made it.
	failOver,
	addCredential,
	addIdentityToken,
}

// wayToAgent returns the steps that the call needs, ending in the next handler.
func (x *exchange) wayToAgent() upstream.Upstream {
	var next upstream.Upstream = lastStop{x}
	for i := len(steps) - 1; i >= 0; i-- {
		next = steps[i](x, next)
	}
	return next
}

// lastStop hands a request to the next handler.
type lastStop struct{ x *exchange }

func (l lastStop) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if record := l.x.record; request.IsFollowUp {
		// Later handlers see the call that they pass on. The log has the send.
		send, followUp := record.Call, *record.Call
		followUp.Operation, followUp.TaskID = request.Call.Operation, request.Call.TaskID
		record.Call, record.TaskID = &followUp, cmp.Or(record.TaskID, followUp.TaskID)
		defer func() { record.Call = send }()
	}
	return l.x.proxy.Do(request, to)
}

func serveExtendedCard(x *exchange, next upstream.Upstream) upstream.Upstream {
	g, call := x.gateway, x.record.Call
	if call.Operation != protocol.GetExtendedAgentCard || !x.passedAuth() && call.Endpoint.Via == nil {
		return next
	}
	return &extended.Step{Next: next, AgentDecides: !x.passedAuth(), Snapshot: x.snapshot, Caller: &x.record.Caller, Source: g.Card, Signer: g.extendedCards}
}

// translate leaves out MCP, which writes and reads the agent's own form.
func translate(x *exchange, next upstream.Upstream) upstream.Upstream {
	if call := x.record.Call; call.Endpoint.Via == nil || call.Operation == protocol.GetExtendedAgentCard || x.record.MCP {
		return next
	}
	return &bridge.Step{Next: next, DropsUnknown: x.gateway.BridgeDropsUnknown}
}

func screenResponses(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.ledger == nil {
		return next
	}
	return &screen.Step{Next: next, Ledger: x.ledger, Refuse: x.refuseForOwnership}
}

func detachSends(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.stored == nil || !x.record.Call.Operation.Sends() {
		return next
	}
	return &detach.Step{Next: next, EverySend: x.deduplicates(), Wait: x.gateway.WaitForIDs, Log: x.stored.Log}
}

func recordOwners(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.ledger == nil {
		return next
	}
	x.ledger.Claims = x.claims()
	return &ownership.Step{
		Next: next, Ledger: x.ledger, WaitForIDs: x.gateway.WaitForIDs, Unsaved: x.gateway.Unsaved, QuotaKey: x.checked.QuotaKey,
		OnTask: x.noteTask, Refuse: x.refuseForOwnership,
	}
}

func deduplicate(x *exchange, next upstream.Upstream) upstream.Upstream {
	if !x.deduplicates() {
		return next
	}
	return &dedupe.Step{
		Next: next, Ledger: x.stored, Tenant: x.record.Call.Endpoint.Tenant, Window: x.gateway.Deduplicate,
		AdmitNew: func() *protocol.Error { return x.applyRules(rules.BeforeNewWork) },
		Refuse:   func(refusal *protocol.Error) *protocol.Error { return x.record.Refuse(rules.Limits, refusal) },
		OnRepeat: func() { x.record.Repeat = true },
	}
}

// maxGRPCPage keeps a page of tasks within the 4 MiB that gRPC clients take by default.
const maxGRPCPage = 3 << 20

func listOwnTasks(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.record.Call.Operation != protocol.ListTasks || !x.gateway.enforces(rules.Ownership) {
		return next
	}
	call, most := x.record.Call, x.gateway.maxMessage()
	s := &list.Step{
		Next: next, Ledger: x.ledger, Shared: &x.gateway.lists, Anonymous: x.record.Caller.Anonymous(), MaxPage: most / 4, MaxTask: most,
		Patience: x.gateway.ListPatience, QuotaKey: x.checked.QuotaKey,
	}
	if call.Endpoint.Via != nil { // the page has to fit beside its translation
		s.MaxTask /= 2
	}
	if call.Binding == protocol.GRPC {
		if call.Endpoint.Via != nil { // which takes decoding
			s.MaxTask = s.MaxPage
		}
		s.MaxPage = min(s.MaxPage, maxGRPCPage)
	}
	return s
}

func failOver(x *exchange, next upstream.Upstream) upstream.Upstream {
	if !x.gateway.Replicated {
		return next
	}
	return failover.Step{Next: next}
}

func addCredential(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.gateway.AgentAuth == nil || !x.passedAuth() {
		return next
	}
	return &credential.Step{Next: next, Keeper: x.gateway.AgentAuth, Caller: &x.record.Caller, Policy: x.snapshot.Auth}
}

func addIdentityToken(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.gateway.IdentityTokens == nil || x.record.Caller.Anonymous() {
		return next
	}
	return &identity.Step{Next: next, Signer: x.gateway.IdentityTokens, Caller: &x.record.Caller}
}

package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/internal/step/credential"
	"github.com/caddya2a/caddy-a2a/internal/step/dedupe"
	"github.com/caddya2a/caddy-a2a/internal/step/detach"
	"github.com/caddya2a/caddy-a2a/internal/step/extended"
	"github.com/caddya2a/caddy-a2a/internal/step/failover"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/step/ownership"
	"github.com/caddya2a/caddy-a2a/internal/step/relay"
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
	// A response gets its links last, so that a repeat gets fresh ones, and none is made for a task that is withheld.
	linkFiles,
	// The record has what the guards have left of a response. Neither they nor their services get a link, which is a credential.
	recordResponses,
	guardResponses,
	// A span gets no id from a response that the next step withholds.
	traceIDs,
	// A response's own ids are stored before the rest of it is searched for those of others.
	screenResponses,
	// The steps after this one get the agent's answer to a send even if the client has left.
	detachSends,
	// The next step needs the callbacks' secrets, to find the configs that they stand for.
	concealCallbacks,
	// A hook is given the task in the answer only once that has turned out to be the caller's.
	relayWebhooks,
	recordOwners,
	// The answer to a repeat passes for the agent's, so all steps before this one check it again.
	deduplicate,
	// A repeat is known by what its client wrote, as a service may redact the same text in another way.
	guardRequests,
	recordRequests,
	// A list asks the agent about tasks without using them, so it comes after recordOwners.
	listOwnTasks,
	// Each request for a task gets this, whichever step has made it.
	failOver,
}

// lastSteps follow those. Each request to the agent passes them, even a download.
var lastSteps = []step{addCredential, addIdentityToken}

// wayToAgent returns the steps that the call needs, ending in the next handler.
func (x *exchange) wayToAgent() upstream.Upstream {
	return x.chain(steps, x.chain(lastSteps, lastStop{x}))
}

// chain puts those of some steps that the call needs before an upstream.
func (x *exchange) chain(some []step, next upstream.Upstream) upstream.Upstream {
	for _, add := range slices.Backward(some) {
		next = add(x, next)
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
	s := &extended.Step{Next: next, AgentDecides: !x.passedAuth(), Snapshot: x.snapshot, Caller: &x.record.Caller, Source: g.Card, Signer: g.extendedCards}
	if g.OnExtendedCard != nil {
		caller := fmt.Sprintf("%q", []any{x.record.Caller.ID(), x.record.Caller.Scopes})
		if g.Hider != nil { // The agent then knows only one.
			caller = ""
		}
		// The same card is spelled differently on each of the agent's interfaces.
		asked := fmt.Sprint(caller, *call.AgentEndpoint())
		s.OnRead = func(ctx context.Context, document []byte) { g.OnExtendedCard(ctx, asked, document) }
	}
	return s
}

// translate leaves out MCP, which writes and reads the agent's own form.
func translate(x *exchange, next upstream.Upstream) upstream.Upstream {
	if call := x.record.Call; call.Endpoint.Via == nil || call.Operation == protocol.GetExtendedAgentCard || x.record.MCP {
		return next
	}
	return &bridge.Step{Next: next, DropsUnknown: x.gateway.BridgeDropsUnknown}
}

// linkFiles leaves a notification alone, as that may wait for longer than a link lasts. It gets its links at each try.
func linkFiles(x *exchange, next upstream.Upstream) upstream.Upstream {
	switch g, call := x.gateway, x.record.Call; {
	case g.links != nil && call.Operation != protocol.Notification:
		return x.linker().Step(next)
	case g.links == nil && x.snapshot != nil && !g.hintedAtFiles.Load() && call.Operation.YieldsContent():
		return &files.Hint{Next: next, IsAgents: x.snapshot.IsAgents, Logger: g.Logger, Given: &g.hintedAtFiles}
	}
	return next
}

// concealCallbacks also holds with the relay off, as the agent may have callbacks from before.
func concealCallbacks(x *exchange, next upstream.Upstream) upstream.Upstream {
	if !declaresPush(x.snapshot) && x.gateway.Relay() == nil {
		return next
	}
	return relay.Concealer{Next: next}
}

func relayWebhooks(x *exchange, next upstream.Upstream) upstream.Upstream {
	g, call := x.gateway, x.record.Call
	if len(call.Webhooks) == 0 && call.Operation.Needs() != protocol.PushNotifications || !g.relays(x.snapshot) || x.leavesWebhookToAgent() {
		return next
	}
	running, err := g.relay.get()
	if err != nil {
		return refusing{push.Failure(err)}
	}
	hook := push.Hook{Caller: x.record.Caller.Save(false), QuotaKey: x.checked.QuotaKey}
	hook.OwnsTask = x.ledger != nil && x.passedAuth() && !x.record.Reported(rules.Ownership)
	return &relay.Step{Next: next, Relay: running, Ledger: x.ledgerIn(running.Book), Client: call, Hook: hook}
}

// refusing stands for a step that cannot do its work.
type refusing struct{ err *protocol.Error }

func (r refusing) Do(*upstream.Request, upstream.Receiver) *protocol.Error { return r.err }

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

package gateway

import (
	"cmp"
	"crypto/rand"

	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/audit"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file holds the audit record's steps, and records what passes neither of them.

func recordRequests(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.gateway.Audit == nil || !x.record.Call.Operation.Sends() {
		return next
	}
	return x.auditTrail().Requests(next)
}

// recordResponses leaves out notifications, which are recorded once they are stored.
func recordResponses(x *exchange, next upstream.Upstream) upstream.Upstream {
	if op := x.record.Call.Operation; x.gateway.Audit == nil || !op.YieldsContent() || op == protocol.Notification {
		return next
	}
	return x.auditTrail().Responses(next)
}

func (x *exchange) auditTrail() *audit.Trail {
	if x.trail != nil {
		return x.trail
	}
	record := x.record
	call, caller := record.Call, &record.Caller
	x.trail = &audit.Trail{
		Options: *x.gateway.Audit, CallerID: caller.ID(), Token: caller.Token(), Memory: &x.memory,
		Call: audit.Call{
			RequestID: record.RequestID, CallID: rand.Text(), Agent: x.gateway.Name, Caller: caller.Name, Scheme: caller.Scheme, Issuer: caller.Issuer,
			Tenant: call.Endpoint.Tenant, Operation: call.Operation, TaskID: cmp.Or(call.TaskID, record.TaskID), ContextID: call.ContextID,
		},
	}
	return x.trail
}

// recordRefusal records a send that has not reached the agent. Its message may be nil, or have been released.
func (x *exchange) recordRefusal(message *view.Message, refusal *protocol.Error) {
	if op := x.record.Call.Operation; x.gateway.Audit == nil || op != "" && !op.Sends() {
		return
	}
	trail := x.auditTrail()
	if x.record.Call.Operation == "" || message != nil && !trail.MayKeepRefused(len(message.Bytes())) {
		message = nil
	}
	x.gateway.requestGuards.Censor(message, &x.memory, func(censored *view.Message) { trail.Refused(censored, x.record.Rule, refusal) })
}

// recordWithheld records a notification, or a task of a list, that a guard has refused.
func (x *exchange) recordWithheld(refusal *protocol.Error) {
	if x.gateway.Audit != nil {
		x.auditTrail().Failed(rules.Guard, refusal)
	}
}

// recordEnd records what is left to say of a call that has ended.
func (x *exchange) recordEnd() {
	record := x.record
	if x.gateway.Audit == nil || record.Call == nil || !isClosed(x.gateway.started) || record.Call.Operation == protocol.Notification {
		return
	}
	op, isOnRecord := record.Call.Operation, x.trail != nil && x.trail.Request() != ""
	switch {
	case record.Repeat:
		x.auditTrail().Note(audit.Repeat)
	// In JSON-RPC and MCP, a request may be refused before its operation is known.
	case record.Err != nil && !isOnRecord && (op.Sends() || op == "" && record.Call.Binding == protocol.JSONRPC):
		x.recordRefusal(x.request.Message, record.Err)
		return
	case record.Err == nil && op == protocol.Download:
		x.auditTrail().Download(record.File)
	case record.Err == nil && (op == protocol.Extension || record.Unchecked):
		x.auditTrail().Note(audit.Passed)
	}
	// A call that only reads has a trail once the rules have let it in.
	if record.Err != nil && x.trail != nil && x.trail.Request() != audit.Refused {
		x.trail.Failed(record.Rule, record.Err)
	}
}

package ownership

import (
	"cmp"
	"context"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file learns who owns what while ownership is only reported. No caller takes anything
// from another then, and a caller gets a task or a context only once the agent has served it that. A list
// does not count: an agent that lists everyone's tasks would give them all to one caller.

// Rollout says what a caller may come to own while ownership is only reported. It is zero
// when ownership is enforced.
type Rollout int

const (
	// ClaimServed gives the caller whatever has no owner.
	ClaimServed Rollout = iota + 1
	// ClaimMade gives it only what its own call has made.
	ClaimMade
	// ClaimNothing leaves even that without an owner.
	ClaimNothing
)

// claims reports whether something without an owner, in the answer to a call, becomes the caller's.
func (r Rollout) claims(call *protocol.Call, s subject) bool {
	if r == ClaimMade {
		return call.Operation.Sends() && call.TaskID == "" && (s.kind == taskKind || call.ContextID == "")
	}
	return r != ClaimNothing
}

// rehearse returns what [Ledger.Check] would refuse, and claims nothing. It still finds the
// replica, whoever the owner is.
func (l *Ledger) rehearse(ctx context.Context, subjects []subject) *protocol.Error {
	var first *protocol.Error
	failure := l.update(ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		l.home = cmp.Or(l.home, record.Replica)
		switch {
		case l.owns(*record):
			return l.use(s, record), nil
		case s.kind == taskKind || record.Exists():
			first = cmp.Or(first, notFound(s, *record))
		}
		return unchanged, nil
	})
	refusal := cmp.Or(failure, first)
	l.namedOthers = refusal != nil
	return refusal
}

// tolerate returns a refusal, unless that is only to be reported.
func (u *Upstream) tolerate(refusal *protocol.Error) *protocol.Error {
	if refusal == nil || u.Ledger.Rollout == 0 {
		return refusal
	}
	u.Report(refusal)
	return nil
}

// learnFromSuccess performs a call whose response does not say which task it is about, and
// takes its success for the agent serving the task that it names.
func (u *Upstream) learnFromSuccess(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	call := request.Call
	request.ReadsResponse = true
	response := &outcome{Receiver: to, call: call}
	err := u.Agent.Do(request, response)
	if err == nil && !response.failed && response.head.Succeeded() && upstream.KindByStatus(call, response.head.Status, to.Header()) == "" {
		served := protocol.Answer{IDs: protocol.IDs{Tasks: []string{call.TaskID}}}
		return u.tolerate(u.Ledger.learn(context.WithoutCancel(request.HTTP.Context()), call, served, request.Route))
	}
	return err
}

// outcome passes a response on, and notes whether it is a JSON-RPC error.
type outcome struct {
	upstream.Receiver
	call   *protocol.Call
	head   upstream.Head
	failed bool
}

func (o *outcome) Begin(head upstream.Head) {
	o.head = head
	o.Receiver.Begin(head)
}

func (o *outcome) Relay(m upstream.Message) *protocol.Error {
	if o.call.Binding == protocol.JSONRPC {
		result, _ := o.call.Result(m.Data) // what cannot be read is no success either
		if o.failed = result == nil; o.failed {
			m.Failure = upstream.KindOf(upstream.AgentError(o.call, o.head.Status, o.Header(), m.Data))
		}
	}
	return o.Receiver.Relay(m)
}

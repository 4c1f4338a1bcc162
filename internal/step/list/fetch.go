package list

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/screen"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file asks the agent about the tasks of a list.

// presence is what has become of a task at the agent.
type presence int

const (
	present presence = iota + 1
	// unreadable is a task that the agent cannot return, or the gateway not hold.
	unreadable
	// gone is a task that its replica does not have, or that no other has while its own
	// cannot be asked.
	gone
)

// keeper takes a task while its bytes are valid.
type keeper func(task view.Value) *protocol.Error

// find gets a task from its replica, or else from any that has it, and brings the
// candidate up to date. The error of an unreadable task says why it is.
func (l *listing) find(c *candidate, historyLength int, keep keeper) (presence, *protocol.Error) {
	route := l.Ledger.RouteTo(c.replica, l.down...)
	for someLackIt := false; ; {
		refusal := l.askReplica(c, route, historyLength, keep)
		if refusal == nil {
			return present, nil
		}
		if refusal.CausedBy(ledger.ErrGivenOutTwice) {
			l.Ledger.Log().Error("a task is left out of a list", zap.String("task_id", c.id), zap.Error(refusal.Cause))
		}
		isDown := refusal.Reason == protocol.AgentUnavailable || refusal.AgentReason() == protocol.Unavailable
		if (isDown || route.Diverted()) && route.HomeListed() && !slices.Contains(l.down, c.replica.Address) {
			l.down = append(l.down, c.replica.Address)
		}
		lacksIt := refusal.AgentReason() == protocol.TaskNotFound
		someLackIt = someLackIt || lacksIt

		switch atHome := route.Chosen().Address == c.replica.Address; {
		case (isDown || lacksIt && !atHome) && route.Retry():
		case lacksIt, isDown && someLackIt, refusal.CausedBy(ledger.ErrGivenOutTwice):
			l.findings[c.id] = ledger.Finding{Missing: true}
			return gone, nil
		case isDown, refusal.Reason == protocol.RateLimited, !refusal.FromAgent && refusal.Reason != protocol.InvalidAgentResponse:
			return 0, refusal
		default:
			if l.failure == nil && !refusal.CausedBy(buffer.ErrTooLarge) {
				l.failure = refusal
			}
			return unreadable, refusal
		}
	}
}

// askReplica is one attempt of find.
func (l *listing) askReplica(c *candidate, route *replica.Route, historyLength int, keep keeper) *protocol.Error {
	request, refusal := l.request.DeriveGetTask(c.id, historyLength)
	if refusal != nil && refusal.Reason == protocol.InvalidParams { // the id is the agent's, and not the client's
		return protocol.Unreadable(refusal)
	} else if refusal != nil {
		return refusal
	}
	request.Route = route
	// Even a task that is too large tells how it stands.
	request.OnOutline = func(outline *view.Message) { _ = l.note(c, outline, route) }
	refusal = upstream.Ask(l.Next, request, func(response *view.Message) *protocol.Error {
		if refusal := cmp.Or(l.note(c, response, route), screen.Unknown(l.ctx, l.Ledger, response)); refusal != nil {
			return refusal
		}
		return keep(response.Event().Value)
	})
	if refusal.AgentReason() != "" { // its details have not been screened for other callers' tasks
		return refusal.WithoutDetails()
	}
	return refusal
}

// note brings a candidate up to date with the task that the agent has returned for it.
func (l *listing) note(c *candidate, response *view.Message, route *replica.Route) *protocol.Error {
	task := response.Event()
	id, contextID, status := task.TaskID(), task.ContextID(), task.Status()
	switch {
	case response.Err() != nil:
		return upstream.ResponseError(response.Err())
	case task.Kind != view.TaskEvent || id != c.id:
		return protocol.Unreadable(errors.New("the agent returned another task than it was asked for"))
	case ledger.ContextsDiffer(c.contextID, contextID):
		if refusal := l.Ledger.CheckSameTask(context.WithoutCancel(l.ctx), id, contextID); refusal != nil {
			return refusal
		}
	}

	switch {
	case !status.Updated.IsZero():
	case c.updated.IsZero() || status.State != c.state && (view.Settled(status.State) || view.Settled(c.state)):
		status.Updated = time.Now() // as it will be stored
	default:
		status.Updated = c.updated
	}
	c.contextID, c.state, c.updated = contextID, status.State, status.Updated
	l.findings[c.id], l.answered = ledger.Finding{ContextID: contextID, Status: status, Route: route}, true
	return nil
}

// askAbout is find for a task whose bytes are not needed.
func (l *listing) askAbout(c *candidate) (presence, *protocol.Error) {
	found, refusal := l.find(c, 0, func(view.Value) *protocol.Error { return nil })
	if finding, asked := l.findings[c.id]; asked && !finding.Missing { // perhaps by its outline
		return present, nil
	} else if found == unreadable {
		return found, nil
	}
	return found, refusal
}

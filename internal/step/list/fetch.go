package list

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/failover"
	"github.com/caddya2a/caddy-a2a/internal/step/screen"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file asks the agent about the tasks of a list. All of it may run on several goroutines at once.

// presence is what has become of a task at the agent.
type presence int

const (
	// undecided comes with an error that the whole list cannot get past.
	undecided presence = iota
	present
	// unreadable is a task that the agent cannot return now, or the gateway not hold.
	unreadable
	// gone is a task that the agent does not have.
	gone
)

// keeper takes a task while its bytes are valid.
type keeper func(task view.Value) *protocol.Error

var errNoAnswer = errors.New("the agent has not returned the task in time")

// find gets a task from its replica, or else from any that has it, and brings the
// candidate up to date. The error of an unreadable task says why it is.
func (l *listing) find(ctx context.Context, c *candidate, historyLength int, keep keeper) (presence, *protocol.Error) {
	if c.id == "" {
		return gone, nil
	}
	route := l.Ledger.RouteTo(c.replica, l.heard.downReplicas()...)
	for someLackIt, homeIsDown := false, false; ; {
		refusal := l.askReplica(ctx, c, route, historyLength, keep)
		if refusal == nil {
			return present, nil
		}
		if refusal.CausedBy(ledger.ErrGivenOutTwice) {
			l.Ledger.Log().Error("a task is left out of a list", zap.String("event", "task_not_listed"), zap.String("task_id", c.id), zap.Error(refusal.Cause))
		}
		if l.asksMany && refusal.AgentReason() == protocol.Unavailable { // The replica may only be busy with this very list.
			return undecided, refusal
		}
		standsIn, lacksIt := refusal.CausedBy(failover.ErrReplicaDown), refusal.AgentReason() == protocol.TaskNotFound
		isDown := refusal.Reason == protocol.AgentUnavailable || refusal.AgentReason() == protocol.Unavailable
		if isDown && ctx.Err() == nil {
			l.heard.noteDown(route.Chosen().Address)
		}
		if route.Diverted() && route.HomeListed() {
			l.heard.noteDown(c.replica.Address)
		}
		someLackIt, homeIsDown = someLackIt || lacksIt, homeIsDown || standsIn

		switch atHome := route.Chosen().Address == c.replica.Address; {
		case (isDown || standsIn || lacksIt && !atHome) && ctx.Err() == nil && route.Retry():
		case standsIn, isDown && homeIsDown:
			return unreadable, refusal
		case lacksIt, isDown && someLackIt, refusal.CausedBy(ledger.ErrGivenOutTwice):
			l.heard.noteFinding(c.id, ledger.Finding{Missing: true})
			return gone, nil
		case refusal.CausedBy(errNoAnswer):
			if ctx.Err() != nil { // Otherwise it may be the fault of this task alone.
				l.heard.noteFailure(refusal)
			}
			return unreadable, refusal
		case isDown, refusal.Reason == protocol.RateLimited, !refusal.FromAgent && refusal.Reason != protocol.InvalidAgentResponse:
			return undecided, refusal
		default:
			if !refusal.CausedBy(buffer.ErrTooLarge) {
				l.heard.noteFailure(refusal)
			}
			return unreadable, refusal
		}
	}
}

// askReplica is one attempt of find.
func (l *listing) askReplica(ctx context.Context, c *candidate, route *replica.Route, historyLength int, keep keeper) *protocol.Error {
	request, refusal := l.request.DeriveGetTask(c.id, historyLength)
	if refusal != nil && refusal.Reason == protocol.InvalidParams { // the id is the agent's, and not the client's
		return protocol.Unreadable(refusal)
	} else if refusal != nil {
		return refusal
	}
	asking, stop := upstream.Within(ctx, l.Patience.Task)
	defer stop()
	owners := l.Ledger.Copy()
	request.HTTP, request.Route = request.HTTP.WithContext(upstream.Concurrent(asking)), route
	// Even a task that is too large tells how it stands.
	request.OnOutline = func(outline *view.Message) { _ = l.note(owners, c, outline, route) }
	refusal = upstream.Ask(l.Next, request, func(response *view.Message) *protocol.Error {
		if refusal := cmp.Or(l.note(owners, c, response, route), screen.Unknown(l.ctx, owners, response)); refusal != nil {
			return refusal
		}
		return keep(response.Event().Value)
	})
	switch {
	case refusal != nil && asking.Err() != nil:
		return protocol.Unreachable(fmt.Errorf("GetTask for a list: %w", errNoAnswer))
	case refusal.AgentReason() != "": // its details have not been screened for other callers' tasks
		return refusal.WithoutDetails()
	}
	return refusal
}

// note brings a candidate up to date with the task that the agent has returned for it.
func (l *listing) note(owners *ledger.Ledger, c *candidate, response *view.Message, route *replica.Route) *protocol.Error {
	task := response.Event()
	id, contextID, status := task.TaskID(), task.ContextID(), task.Status()
	switch {
	case response.Err() != nil:
		return upstream.ResponseError(response.Err())
	case task.Kind != view.TaskEvent || id != c.id:
		return protocol.Unreadable(errors.New("the agent returned another task than it was asked for"))
	case ledger.ContextsDiffer(c.contextID, contextID):
		if refusal := owners.CheckSameTask(context.WithoutCancel(l.ctx), id, contextID); refusal != nil {
			return refusal
		}
	}

	switch {
	case !status.Updated.IsZero():
	case c.At.IsZero() || status.State != c.state && (view.Settled(status.State) || view.Settled(c.state)):
		status.Updated = time.Now().Round(0) // as it will be stored
	default:
		status.Updated = c.At
	}
	c.contextID, c.state, c.At = contextID, status.State, status.Updated
	l.heard.noteFinding(c.id, ledger.Finding{ContextID: contextID, Status: status, Route: route})
	return nil
}

// askAbout is find for a task whose bytes are not needed.
func (l *listing) askAbout(ctx context.Context, c *candidate) (presence, *protocol.Error) {
	found, refusal := l.find(ctx, c, 0, func(view.Value) *protocol.Error { return nil })
	if finding, asked := l.heard.finding(c.id); asked && !finding.Missing { // perhaps by its outline
		return present, nil
	} else if found == unreadable {
		return found, nil
	}
	return found, refusal
}

// heard is what a list has found out from the agent.
type heard struct {
	mu sync.Mutex
	// findings holds what the agent has said of tasks, by their id.
	findings map[string]ledger.Finding
	// down holds the addresses of replicas that could not be reached.
	down []string
	// answered says that the agent has returned some task, and failure is its first error for one.
	answered bool
	failure  *protocol.Error
}

func (h *heard) noteFinding(id string, finding ledger.Finding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.findings[id], h.answered = finding, h.answered || !finding.Missing
}

func (h *heard) finding(id string) (_ ledger.Finding, asked bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	finding, asked := h.findings[id]
	return finding, asked
}

func (h *heard) noteFailure(failure *protocol.Error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.failure = cmp.Or(h.failure, failure)
}

func (h *heard) noteDown(address string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if address != "" && !slices.Contains(h.down, address) {
		h.down = append(h.down, address)
	}
}

func (h *heard) downReplicas() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.down)
}

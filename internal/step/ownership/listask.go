package ownership

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file asks the agent about the tasks of a list, and stores what it says.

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

// finding is what the agent has said of a task.
type finding struct {
	presence presence
	// task, without its bytes, and route are those of a task that is present.
	task  protocol.ListedTask
	route *replica.Route
}

// ask makes one call to the agent. The details of its errors are not checked for other
// callers' tasks, and so are dropped.
func (l *listing) ask(request upstream.Request, content []byte, onResult func([]byte) *protocol.Error) *protocol.Error {
	body := l.memory.Buffer(buffer.Request, len(content))
	defer body.Release()
	if _, err := body.Write(content); err != nil {
		return upstream.RequestMemoryError(err)
	}
	request.Body, request.Memory = &body, l.memory
	refusal := upstream.Ask(l.Agent, upstream.Question{
		Request: request, OnResult: func(result []byte, _ http.Header) *protocol.Error { return onResult(result) },
	})
	if refusal != nil && refusal.FromAgent {
		return refusal.WithoutDetails()
	}
	return refusal
}

// routeTo returns nil if no selection policy would follow a route.
func (l *listing) routeTo(home replica.Replica) *replica.Route {
	if !l.Ledger.guard.Replicated {
		return nil
	}
	route := &replica.Route{Home: home}
	route.Avoid(l.down...)
	return route
}

// keeper takes a task's bytes while they are valid.
type keeper func(task *protocol.ListedTask, encoded []byte) *protocol.Error

// find gets a task from its replica, or else from any that has it, and brings the
// candidate up to date. The error of an unreadable task says why it is.
func (l *listing) find(c *candidate, historyLength int, keep keeper) (presence, *protocol.Error) {
	route := l.routeTo(c.replica)
	for someLackIt := false; ; {
		refusal := l.askReplica(c, route, historyLength, keep)
		if refusal == nil {
			return present, nil
		}
		if causedBy(refusal, errGivenOutTwice) {
			l.Ledger.log().Error("a task is left out of a list", zap.String("task_id", c.id), zap.Error(refusal.Cause))
		}
		isDown := refusal.Reason == protocol.AgentUnavailable || refusal.FromAgent && refusal.Reason == protocol.Unavailable
		if (isDown || route.Diverted()) && route.HomeListed() && !slices.Contains(l.down, c.replica.Address) {
			l.down = append(l.down, c.replica.Address)
		}
		lacksIt := refusal.FromAgent && refusal.Reason == protocol.TaskNotFound
		someLackIt = someLackIt || lacksIt

		switch atHome := route.Chosen().Address == c.replica.Address; {
		case (isDown || lacksIt && !atHome) && route.Retry():
		case lacksIt, isDown && someLackIt, causedBy(refusal, errGivenOutTwice):
			l.findings[c.id] = finding{presence: gone}
			return gone, nil
		case isDown, refusal.Reason == protocol.RateLimited, !refusal.FromAgent && refusal.Reason != protocol.InvalidAgentResponse:
			return 0, refusal
		default:
			if l.failure == nil && !causedBy(refusal, buffer.ErrTooLarge) {
				l.failure = refusal
			}
			return unreadable, refusal
		}
	}
}

// askReplica is one attempt of find.
func (l *listing) askReplica(c *candidate, route *replica.Route, historyLength int, keep keeper) *protocol.Error {
	r, body, call, err := l.call.TaskRequest(l.template, c.id, historyLength)
	if err != nil {
		return protocol.Unreadable(err)
	}
	read := func(encoded []byte) (protocol.ListedTask, *protocol.Error) {
		task, err := call.ReadTask(encoded)
		switch {
		case err != nil:
			return task, protocol.Unreadable(err)
		case task.ID != c.id:
			return task, protocol.Unreadable(errors.New("the agent returned another task than it was asked for"))
		case contextsDiffer(c.contextID, task.ContextID):
			if refusal := l.Ledger.checkSameTask(context.WithoutCancel(l.ctx), task.ID, task.ContextID); refusal != nil {
				return task, refusal
			}
		}
		l.found(c, task, route)
		return task, nil
	}
	// Even a task that is too large tells how it stands.
	onOutline := func(outline []byte) {
		if call.Binding == protocol.JSONRPC {
			outline, _ = call.Result(outline)
		}
		_, _ = read(outline)
	}
	return l.ask(upstream.Request{Call: call, HTTP: r, Route: route, OnOutline: onOutline}, body, func(encoded []byte) *protocol.Error {
		task, refusal := read(encoded)
		if refusal != nil {
			return refusal
		}
		return keep(&task, encoded)
	})
}

// found takes note of a task that the agent has returned.
func (l *listing) found(c *candidate, task protocol.ListedTask, route *replica.Route) {
	switch {
	case !task.Updated.IsZero():
	case c.updated.IsZero() || task.State != c.state && (!running(task.State) || !running(c.state)):
		task.Updated = time.Now() // as it will be stored
	default:
		task.Updated = c.updated
	}
	c.contextID, c.state, c.updated = task.ContextID, task.State, task.Updated
	l.findings[c.id], l.answered = finding{present, task, route}, true
}

// askAbout is find for a task whose bytes are not needed.
func (l *listing) askAbout(c *candidate) (presence, *protocol.Error) {
	found, refusal := l.find(c, 0, func(*protocol.ListedTask, []byte) *protocol.Error { return nil })
	if l.findings[c.id].presence == present { // perhaps by its outline
		return present, nil
	} else if found == unreadable {
		return found, nil
	}
	return found, refusal
}

// room is the memory of a page, and the size of the tasks that it has so far.
type room struct {
	memory *buffer.Reservation
	used   int
}

// copiesOfPage counts the tasks, and the result that is made of them.
const copiesOfPage = 2

// errPageFull ends a page early.
var errPageFull = protocol.Errorf(protocol.Internal, "the page is full")

// get returns a task as the page shows it, or nil if it is gone. A task that is too
// large even for an empty page loses its history, and then all but its status.
func (l *listing) get(c *candidate, page room) (*protocol.ListedTask, *protocol.Error) {
	for filter := l.filter; ; filter.HistoryLength = 0 {
		var kept *protocol.ListedTask
		found, refusal := l.find(c, filter.HistoryLength, func(task *protocol.ListedTask, encoded []byte) *protocol.Error {
			if err := page.memory.Resize(page.used + len(encoded)); err != nil {
				return upstream.ResponseMemoryError(err)
			}
			l.call.KeepTask(task, encoded, filter)
			if kept = task; task.Size() > l.MaxTask || page.used > 0 && page.used+task.Size() > l.MaxPage {
				return upstream.ResponseMemoryError(buffer.ErrTooLarge)
			}
			return nil
		})
		if found == present {
			if refusal = upstream.ResponseMemoryError(page.memory.Resize(copiesOfPage * (page.used + kept.Size()))); refusal == nil {
				return kept, nil
			}
		}
		if refusal == nil {
			return nil, nil
		}
		_ = page.memory.Resize(page.used) // shrinking cannot fail

		switch tooLarge, noRoom := causedBy(refusal, buffer.ErrTooLarge), causedBy(refusal, buffer.ErrNoRoom); {
		case page.used > 0 && (tooLarge || noRoom || refusal.Reason == protocol.RateLimited):
			return nil, errPageFull
		case tooLarge && filter.HistoryLength != 0:
		case tooLarge || found == unreadable:
			return l.summary(*c, refusal)
		default:
			return nil, refusal
		}
	}
}

// saveFindings stores what the agent has said, so that later lists need not ask. A list
// is no use of a task, so it renews nothing.
func (l *listing) saveFindings() {
	subjects := make([]subject, 0, len(l.findings))
	for id := range l.findings {
		subjects = append(subjects, l.Ledger.subject(taskKind, id))
	}
	refusal := l.Ledger.update(context.WithoutCancel(l.ctx), subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		switch f := l.findings[s.id]; {
		case !l.Ledger.owns(*record):
			return unchanged, nil
		case f.presence == present:
			return adopt(record, f.task, f.route), nil
		}
		now := time.Now().UnixMilli()
		record.Missing = store.Absence{First: cmp.Or(record.Missing.First, now), Last: now}
		return useful, nil
	})
	if refusal != nil {
		l.Ledger.log().Warn("what a list found out was not stored", zap.Error(refusal.Cause))
	}
}

// adopt lists a task of the caller's as the agent has returned it.
func adopt(record *store.Record, task protocol.ListedTask, route *replica.Route) need {
	needed := noteTask(record, task.ContextID, protocol.TaskStatus{State: task.State, Updated: task.Updated}, route)
	if !record.Listed {
		record.Listed, needed = true, useful
	}
	return needed
}

package ownership

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/replica"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file asks the agent about the tasks of a list, and stores what it says.

// presence is what has become of a task at the agent.
type presence int

const (
	present presence = iota + 1
	// unreadable is a task that the agent cannot return, or the gateway not hold.
	unreadable
	// forgotten is a task that the replica which made it no longer has.
	forgotten
	// elsewhere is a task that no replica has, but its own could not be asked.
	elsewhere
)

// finding is what the agent has said of a task.
type finding struct {
	presence presence
	// task, without its bytes, and route are those of a task that is present.
	task  protocol.ListedTask
	route *replica.Route
}

// savingTime is how long an agent may take to store a task that it has announced.
const savingTime = time.Minute

// ask makes one call to the agent.
func (l *listing) ask(call *protocol.Call, r *http.Request, content []byte, route *replica.Route, onResult func([]byte) *protocol.Error) *protocol.Error {
	body := l.memory.Buffer(buffer.Request, len(content))
	defer body.Release()
	if _, err := body.Write(content); err != nil {
		return upstream.RequestMemoryError(err)
	}
	return upstream.Ask(l.Agent, upstream.Question{
		Request:  upstream.Request{Call: call, HTTP: r, Body: &body, Memory: l.memory, Route: route},
		OnResult: func(result []byte, _ http.Header) *protocol.Error { return onResult(result) },
	})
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
	for first := true; ; first = false {
		r, body, call, err := l.call.TaskRequest(l.template, c.id, historyLength)
		if err != nil {
			return unreadable, protocol.Unreadable(err)
		}
		refusal := l.ask(call, r, body, route, func(encoded []byte) *protocol.Error {
			task, err := call.ReadTask(encoded)
			if err == nil && task.ID != c.id {
				err = errors.New("the agent returned another task than it was asked for")
			}
			if err != nil {
				return protocol.Unreadable(err)
			}
			l.found(c, task, route)
			return keep(&task, encoded)
		})
		if first && route.Diverted() && route.HomeListed() && !slices.Contains(l.down, c.replica.Address) {
			l.down = append(l.down, c.replica.Address)
		}

		switch notFound := refusal != nil && refusal.FromAgent && refusal.Reason == protocol.TaskNotFound; {
		case refusal == nil:
			return present, nil
		case notFound && route.Chosen().Address == c.replica.Address, notFound && route.Chosen() == replica.Replica{}:
			l.findings[c.id] = finding{presence: forgotten}
			return forgotten, nil
		case notFound && route.Untried():
		case notFound, !first && causedBy(refusal, upstream.ErrNotSent):
			l.findings[c.id] = finding{presence: elsewhere}
			return elsewhere, nil
		case refusal.Reason == protocol.Internal && refusal.FromAgent:
			if l.failure == nil {
				l.failure = refusal
			}
			return unreadable, refusal
		case refusal.Reason == protocol.InvalidAgentResponse:
			if l.failure == nil && !causedBy(refusal, buffer.ErrTooLarge) {
				l.failure = refusal
			}
			return unreadable, refusal
		default:
			return 0, refusal
		}
	}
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
	c.contextID, c.state, c.updated, c.missing = task.ContextID, task.State, task.Updated, false
	l.findings[c.id], l.answered = finding{present, task, route}, true
}

// askAbout is find for a task whose bytes are not needed.
func (l *listing) askAbout(c *candidate) (presence, *protocol.Error) {
	found, refusal := l.find(c, 0, func(*protocol.ListedTask, []byte) *protocol.Error { return nil })
	if found == unreadable {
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
		case page.used > 0 && (tooLarge || noRoom):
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
		case f.presence == present:
			return adopt(record, f.task, f.route), nil
		case f.presence == forgotten && (!running(record.State) || time.Since(record.Updated) > savingTime):
			// It stays the caller's, and is listed again if the agent returns it after all.
			record.Listed = false
			return useful, nil
		case !record.Missing:
			record.Missing = true
			return useful, nil
		}
		return unchanged, nil
	})
	if refusal != nil {
		l.Ledger.guard.Logger.Warn("what a list found out was not stored", zap.Error(refusal.Cause))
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

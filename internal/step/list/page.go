package list

import (
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file puts the page together. Its tasks keep the agent's own bytes.

type page struct {
	tasks     []listedTask
	nextToken string
	// size is that of the tasks. memory covers them, and the result that is made of them.
	size   int
	memory buffer.Reservation
}

type listedTask struct {
	encoded []byte
	updated time.Time
}

// copiesOfPage counts the tasks, and the result that is made of them.
const copiesOfPage = 2

// errPageFull ends a page early.
var errPageFull = protocol.Errorf(protocol.Internal, "the page is full")

// get returns a task as the page shows it, or nil if it is gone. A task that is too
// large even for an empty page loses its history, and then all but its status.
func (l *listing) get(c *candidate, p *page) ([]byte, *protocol.Error) {
	for historyLength := l.filter.HistoryLength; ; historyLength = 0 {
		var kept []byte
		found, refusal := l.find(c, historyLength, func(task view.Value) *protocol.Error {
			if err := p.memory.Resize(p.size + len(task.Raw())); err != nil {
				return upstream.ResponseError(err)
			}
			kept = l.trim(task, historyLength)
			if len(kept) > l.MaxTask || p.size > 0 && p.size+len(kept) > l.MaxPage {
				return upstream.ResponseError(buffer.ErrTooLarge)
			}
			return nil
		})
		if found == present {
			refusal = upstream.ResponseError(p.memory.Resize(copiesOfPage * (p.size + len(kept))))
		}
		if refusal == nil {
			return kept, nil
		}
		_ = p.memory.Resize(p.size) // shrinking cannot fail

		switch tooLarge, noRoom := refusal.CausedBy(buffer.ErrTooLarge), refusal.CausedBy(buffer.ErrNoRoom); {
		case p.size > 0 && (tooLarge || noRoom || refusal.Reason == protocol.RateLimited):
			return nil, errPageFull
		case tooLarge && historyLength != 0:
		case tooLarge || found == unreadable:
			return l.summary(*c, refusal)
		default:
			return nil, refusal
		}
	}
}

// trim returns a copy of a task without the artifacts and the history that are not asked for.
func (l *listing) trim(task view.Value, historyLength int) []byte {
	artifacts, history := task.Get("artifacts"), task.Get("history")
	if !l.filter.IncludeArtifacts || !artifacts.IsList() {
		artifacts.Remove()
	}
	if l.filter.IncludeArtifacts && !artifacts.IsList() && l.request.Call.Binding != protocol.GRPC {
		task.Add("artifacts", []byte("[]"))
	}
	if historyLength == 0 {
		history.Remove()
	} else if historyLength > 0 && history.IsList() {
		excess := history.Count() - historyLength
		for message := range history.Elements() {
			if excess <= 0 {
				break
			}
			message.Remove()
			excess--
		}
	}
	return task.Edited()
}

// incompleteKey marks a summary in its metadata, and says why it is one.
const incompleteKey = "caddy-a2a/incomplete"

// summary stands in for a task that a list cannot hold, so that one task does not keep
// a caller from all that follow it. It has what the index knows.
func (l *listing) summary(c candidate, failure *protocol.Error) ([]byte, *protocol.Error) {
	why := "the agent could not return this task"
	if failure.CausedBy(buffer.ErrTooLarge) {
		why = "this task is too large for a list"
	}
	l.Ledger.Log().Warn("a task is listed without its content", zap.String("task_id", c.id), zap.Error(errors.Join(failure, failure.Cause)))

	out := l.request.Memory.Buffer(buffer.Response, l.MaxTask)
	defer out.Release()
	w := view.NewWriter(l.request.Call.Form(), &out)
	w.Body(view.Task, func() {
		w.Text("id", c.id)
		w.Text("contextId", c.contextID)
		w.Object("status", func() {
			w.Enum("state", int32(c.state))
			w.Time("timestamp", c.updated)
		})
		if l.filter.IncludeArtifacts {
			w.List("artifacts", func() {})
		}
		w.Copy("metadata", view.JSONValue([]byte(`{"`+incompleteKey+`":"`+why+`"}`)))
	})
	return slices.Clone(out.Bytes()), upstream.ResponseError(w.Close())
}

// deliver writes the page. The memory that was reserved for the result goes to its buffer.
func (l *listing) deliver(p *page, to upstream.Receiver) *protocol.Error {
	// A task may have changed since it was chosen.
	slices.SortStableFunc(p.tasks, func(a, b listedTask) int { return b.updated.Compare(a.updated) })
	_ = p.memory.Resize(p.size) // shrinking cannot fail
	to.Header().Set("Cache-Control", "private, no-store")
	return l.request.Answer(to, nil, func(w *view.Writer) {
		w.Expect(p.size + len(p.nextToken) + 8*len(p.tasks))
		w.Body(view.TaskPage, func() {
			w.List("tasks", func() {
				for _, task := range p.tasks {
					w.Raw("tasks", task.encoded)
				}
			})
			w.Text("nextPageToken", p.nextToken)
			w.Int("pageSize", l.filter.PageSize)
			w.Int("totalSize", l.total)
		})
		p.tasks = nil
		p.memory.Release()
	})
}

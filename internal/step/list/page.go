package list

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/failover"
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

// emptyArtifacts is all that trim may add to a task.
const emptyArtifacts = `,"artifacts":[]`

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

// summary stands in for a task that a list cannot hold, so that one task does not keep
// a caller from all that follow it. It has what the index knows.
func (l *listing) summary(c candidate, failure *protocol.Error) ([]byte, *protocol.Error) {
	why := "the agent could not return this task"
	if failure.CausedBy(buffer.ErrTooLarge) {
		why = "this task is too large for a list"
	} else if failure.CausedBy(failover.ErrReplicaDown) || failure.Reason == protocol.AgentUnavailable {
		why = "the agent cannot return this task right now"
	}
	l.Ledger.Log().Warn("a task is listed without its content", zap.String("event", "task_listed_bare"), zap.String("task_id", c.id), zap.Error(failure.ForLog()))

	out := l.request.Memory.Buffer(buffer.Response, l.MaxTask)
	defer out.Release()
	w := view.NewWriter(l.request.Call.Form(), &out)
	w.Body(view.Task, func() {
		w.Text("id", c.id)
		w.Text("contextId", c.contextID)
		w.Object("status", func() {
			w.Enum("state", int32(c.state))
			w.Time("timestamp", c.At)
		})
		if l.filter.IncludeArtifacts {
			w.List("artifacts", func() {})
		}
		w.Copy("metadata", view.Incomplete(why))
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

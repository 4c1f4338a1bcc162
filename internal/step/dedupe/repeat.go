package dedupe

import (
	"cmp"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file answers a repeat with the result of the first send.

// repeat is a send that has found the record of another.
type repeat struct {
	*Step
	send          *upstream.Request
	to            upstream.Receiver
	blocks        bool
	historyLength int

	// followed is the note that names the first send's task, once there is one.
	followed *note
	// isAnswered says that the client has had all that it gets, and failure is the error in giving it that.
	isAnswered bool
	failure    *protocol.Error
	stream     streamState
}

// look answers the repeat as far as the first send's record allows. It reports false if it has to look again.
func (r *repeat) look(record sealed.Record) (done bool, _ *protocol.Error) {
	n := readNote(record.Label)
	if record.Label == "" { // the window has ended while the task was followed
		n = *r.followed
	}
	if n.Phase == running && time.Now().UnixMilli() < n.Until {
		return false, nil
	}
	r.OnRepeat()
	r.send.Release()
	switch n.Phase {
	case hasReply:
		return true, r.replay(record)
	case hasTask:
		r.followed = &n
		err := r.followTask()
		return r.isAnswered, cmp.Or(r.failure, r.explain(err))
	}
	return true, alreadySent("the agent may have run it, but its result is unknown; look for its task with ListTasks before you send it under a new messageId")
}

func alreadySent(sequel string) *protocol.Error {
	refusal := protocol.Errorf(protocol.AlreadySent, "this message has been sent before, and is not sent again: %s", sequel)
	refusal.MayHaveRun = true
	return refusal
}

// replay answers with the Message that the first send got.
func (r *repeat) replay(record sealed.Record) *protocol.Error {
	if record.Err != nil {
		r.Ledger.Log().Error("a kept reply cannot be read", zap.String("event", "reply_unreadable"), zap.Error(record.Err))
	}
	if len(record.Content) == 0 {
		return alreadySent("the agent has answered it with a Message, which the gateway no longer has").Because(record.Err)
	}
	reply := view.Response(view.JSON, view.EventResult, record.Content)
	defer reply.Release()
	r.answerWith(reply)
	return r.failure
}

// followTask gives the client the task, or as much of its stream as the agent has to tell for now.
func (r *repeat) followTask() *protocol.Error {
	if r.send.Call.Operation.Streams() {
		return r.followStream()
	}
	return r.fetch(func(task *view.Message) {
		r.isAnswered = !r.blocks || r.followed.ReturnedEarly || isOver(task.Event().Status().State)
		if r.isAnswered {
			r.answerWith(task)
		}
	})
}

// isOver reports whether a send has nothing to wait for. An agent that gives no state will never give another.
func isOver(state view.State) bool { return state == 0 || view.Settled(state) }

func (r *repeat) route() *replica.Route {
	return r.Ledger.RouteTo(replica.Replica{Address: r.followed.Address, Position: r.followed.Position})
}

func (r *repeat) fetch(onTask func(*view.Message)) *protocol.Error {
	followUp := upstream.FollowUp{Agent: r.Next, Send: r.send, TaskID: r.followed.TaskID, HistoryLength: r.historyLength, Route: r.route()}
	return followUp.Fetch(r.send.HTTP.Context(), func(task *view.Message) *protocol.Error {
		onTask(task)
		return r.failure
	})
}

// answerWith gives the client the event in one of the agent's responses.
func (r *repeat) answerWith(response *view.Message) {
	r.answer(response, func(w *view.Writer) { w.CopyEvent(response) })
}

func (r *repeat) answer(source *view.Message, write func(*view.Writer)) {
	if r.failure == nil {
		r.failure = r.send.Answer(r.to, source, func(w *view.Writer) {
			w.HistoryLength, w.KeepsUnknown = r.historyLength, true
			write(w)
		})
	}
}

// explain returns the error for a task that could not be fetched. The agent's own error would pass for
// a refusal of the send, and has not been screened for other callers' tasks.
func (r *repeat) explain(err *protocol.Error) *protocol.Error {
	switch {
	case err == nil || !err.FromAgent && err.Reason != protocol.AgentUnavailable:
		return err
	case err.Reason == protocol.TaskNotFound:
		return alreadySent("the agent has run it, and no longer has its task")
	}
	return protocol.Errorf(protocol.Unavailable, "this message has been sent before, and its task cannot be fetched right now").
		Because(err.ForLog()).Retry(max(err.RetryAfter, time.Second), "send it again shortly")
}

package bridge

import (
	"cmp"
	"crypto/sha256"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file gives the client a stream that is valid in its version, whatever the agent's is like.

// streamedTask is what a stream has told of its task.
type streamedTask struct {
	id, contextID string
	state         view.State
	// endsWithAnswer says that the last event is the task's answer, if the stream ends there.
	endsWithAnswer bool
}

func (t *translation) replyWithEvent(response *view.Message) *protocol.Error {
	return t.reply(response, func(w *view.Writer) { w.CopyEvent(response) })
}

// streamEvent passes on one event of the agent's stream.
func (t *translation) streamEvent(response *view.Message) *protocol.Error {
	event := response.Event()
	switch {
	case event.Kind == view.NoEvent:
		response.Body().Fail("must be a task, a message or an update")
		return nil
	case event.Kind == view.UnknownEvent:
		return t.passUnknown(response)
	case event.Kind == view.MessageEvent && t.streamed.id != "":
		// A message is valid only alone in a stream (§3.1.2), and clients stop reading at one.
		t.streamed.endsWithAnswer = t.agent.MessageEndsTask && !event.IsUsers()
		return t.replyWithStatus(cmp.Or(t.streamed.state, view.Working), response)
	case event.Kind == view.MessageEvent:
		return t.replyWithEvent(response)
	}

	lacksTask := !t.replied && event.Kind != view.TaskEvent && t.client.StreamsBeginWithTask && !t.agent.StreamsBeginWithTask
	t.streamed = streamedTask{id: event.TaskID(), contextID: cmp.Or(event.ContextID(), t.streamed.contextID), state: cmp.Or(event.Status().State, t.streamed.state)}
	return t.reply(response, func(w *view.Writer) {
		w.CopyEvent(response)
		if !lacksTask || response.Err() != nil {
			return
		}
		if err := t.replyWithTaskBefore(); err != nil {
			w.Abort(err)
		}
	})
}

// passUnknown passes on an event that 1.0.1 does not define, if the client's form is the agent's
// but for the envelope. No other form has a place for it.
func (t *translation) passUnknown(response *view.Message) *protocol.Error {
	if t.DropsUnknown || !t.call.Form().SharesJSON(response.Form) {
		return nil
	}
	return t.reply(response, func(w *view.Writer) { w.Encoded(response.Body().Raw()) })
}

// replyWithTaskBefore begins a stream with the task that its first update is about. Asking the
// agent for it would give a later state, which may hold what the updates have yet to add. So it
// has only the ids, and a state that no client takes for the end.
func (t *translation) replyWithTaskBefore() *protocol.Error {
	state := view.Submitted
	if t.call.TaskID != "" {
		state = view.Working
	}
	return t.reply(nil, func(w *view.Writer) {
		w.Event(view.TaskEvent, func() {
			w.Text("id", t.streamed.id)
			w.Text("contextId", t.streamed.contextID)
			w.Object("status", func() { w.Enum("state", int32(state)) })
		})
	})
}

// replyWithStatus gives the client an update with a state, and with the message in a response unless that is nil.
func (t *translation) replyWithStatus(state view.State, response *view.Message) *protocol.Error {
	return t.reply(response, func(w *view.Writer) {
		w.Event(view.StatusEvent, func() {
			w.Text("taskId", t.streamed.id)
			w.Text("contextId", t.streamed.contextID)
			w.Object("status", func() {
				w.Enum("state", int32(state))
				if response != nil {
					w.Copy("message", response.Event().Value)
				}
			})
			w.Bool("final", view.Terminal(state))
		})
	})
}

// subscribe keeps two promises of 1.0 (§3.1.6) that 0.3 agents do not all keep: a subscription
// begins with the task, and a finished task has none.
func (t *translation) subscribe(view.Value) *protocol.Error {
	subscription, getTask := protocol.Outgoing{Operation: protocol.SubscribeToTask}, protocol.Outgoing{Operation: protocol.GetTask}
	if t.agent.StreamsBeginWithTask {
		return t.ask(subscription, t.streamEvent)
	}
	var firstTask [sha256.Size]byte
	err := t.ask(getTask, func(task *view.Message) *protocol.Error {
		if view.Terminal(task.Event().Status().State) {
			return protocol.Errorf(protocol.UnsupportedOperation, "the task has ended, so there is nothing to subscribe to")
		}
		firstTask = sha256.Sum256(task.Body().Raw())
		return t.streamEvent(task)
	})
	if err != nil {
		return err
	}

	heard := false
	err = t.ask(subscription, func(response *view.Message) *protocol.Error {
		isRepeat := !heard && sha256.Sum256(response.Body().Raw()) == firstTask
		heard = true
		if isRepeat {
			return nil
		}
		return t.streamEvent(response)
	})
	wasEmpty := err.CausedBy(upstream.ErrNoResult)
	if heard || !wasEmpty && !err.FromAgent {
		return err
	}

	// The agent had nothing to subscribe to. The task may have moved on between the
	// two calls, or it may be waiting for the client. The Python SDK says "not found"
	// for both, since it only finds tasks that are running.
	before := t.streamed.state
	failure := t.ask(getTask, func(task *view.Message) *protocol.Error {
		if task.Event().Status().State == before {
			return nil
		}
		return t.streamEvent(task)
	})
	if t.streamed.state != before || wasEmpty || view.Interrupted(before) && err.Reason == protocol.TaskNotFound {
		return failure
	}
	return err
}

package dedupe

import (
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file gives a streamed repeat the task as it stands, and then its updates.

// streamState is what the client of a stream has been told.
type streamState struct {
	hasTask bool
	status  view.Status
	// hasSubscribed says that a subscription has been tried.
	hasSubscribed bool
	// mayLackUpdates says that the task may have changed while no subscription was open.
	mayLackUpdates bool
}

// errEnough ends a subscription, which would go on while the task waits for input.
var errEnough = protocol.Errorf(protocol.Internal, "the subscription is no longer needed")

// followStream fetches the task, and then subscribes to it. If the subscription fails or ends early,
// the next round fetches the task again.
//
// An agent of 0.3 is only asked again and again. Its subscription lacks what has happened since the
// task was fetched, and makes the Python SDK append each further chunk to its artifact twice.
func (r *repeat) followStream() *protocol.Error {
	subscribes := r.send.Call.Version.Traits().StreamsBeginWithTask
	err := r.fetch(func(task *view.Message) {
		// The task that begins a subscription is the better one, as no update is lost after that.
		if isOver(task.Event().Status().State) || r.stream.hasSubscribed || !subscribes {
			r.tellTask(task)
			r.stream.mayLackUpdates = true
		}
	})
	if err != nil || r.isAnswered || !subscribes {
		return err
	}

	request, err := r.send.Derive(protocol.Outgoing{Operation: protocol.SubscribeToTask, TaskID: r.followed.TaskID})
	if err != nil {
		return err
	}
	request.Route, request.IsFollowUp, r.stream.hasSubscribed = r.route(), true, true
	_ = upstream.Ask(r.Next, request, r.passOn) // A fault that lasts shows in the next round.
	return nil
}

// passOn takes one event of a subscription.
func (r *repeat) passOn(response *view.Message) *protocol.Error {
	switch event := response.Event(); {
	case event.Kind == view.TaskEvent:
		r.tellTask(response)
	case !r.stream.hasTask, event.Kind == view.NoEvent:
		return errEnough
	case event.Kind == view.UnknownEvent:
		r.answer(response, func(w *view.Writer) { w.Encoded(response.Body().Raw()) })
	case event.Kind != view.StatusEvent:
		r.answerWith(response)
	case view.Settled(event.Status().State) && r.stream.mayLackUpdates:
		return errEnough // The next round tells the end, after the whole artifacts.
	default:
		r.stream.status = event.Status()
		r.isAnswered = view.Settled(r.stream.status.State)
		r.answerWith(response)
	}
	if r.isAnswered || r.failure != nil {
		return errEnough
	}
	return nil
}

// tellTask brings the client up to date with a whole task. Clients refuse a second task in a stream,
// so any but the first is told as updates.
func (r *repeat) tellTask(response *view.Message) {
	task := response.Event()
	status, before := task.Status(), r.stream
	r.stream.hasTask, r.stream.status, r.isAnswered = true, status, isOver(status.State)
	update := func(kind view.EventKind, write func(*view.Writer)) {
		r.answer(response, func(w *view.Writer) {
			w.Event(kind, func() {
				w.Text("taskId", task.TaskID())
				w.Text("contextId", task.ContextID())
				write(w)
			})
		})
	}
	if !before.hasTask {
		r.answerWith(response)
		return
	}
	if r.isAnswered {
		for artifact := range task.Get("artifacts").Elements() { // Each replaces what the client has of it.
			update(view.ArtifactEvent, func(w *view.Writer) {
				w.Copy("artifact", artifact)
				w.Bool("lastChunk", true)
			})
		}
	}
	if r.isAnswered || status.State != before.status.State || !status.Updated.Equal(before.status.Updated) {
		update(view.StatusEvent, func(w *view.Writer) {
			w.Copy("status", task.Get("status"))
			w.Bool("final", r.isAnswered)
		})
	}
}

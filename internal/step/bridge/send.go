package bridge

import (
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxWait is how long a blocking send waits for a task that the agent has returned early.
const maxWait = time.Hour

// send returns the request for the client's send, and whether that blocks.
func (t *translation) send(params view.Value) (_ protocol.Outgoing, blocks bool) {
	configuration := params.Get("configuration")
	options := configuration.SendOptions()
	t.historyLength = options.HistoryLength
	if len(t.call.Webhooks) > 1 {
		configuration.Fail("may hold only one push notification config")
	}
	return protocol.Outgoing{Operation: t.call.Operation, Params: func(w *view.Writer) {
		w.Copy("message", params.Get("message"))
		w.Object("configuration", func() {
			w.SendOptions(options)
			if config := configuration.Get("taskPushNotificationConfig"); config.Given() {
				w.Object("taskPushNotificationConfig", func() {
					w.Copy("taskId", config.Get("taskId"))
					copyWebhook(w, config)
				})
			}
			w.CopyUnknown(configuration)
		})
	}}, options.Blocks
}

// sendMessage keeps the promise of a blocking send (§3.2.2) for an agent that does not. If that
// returns a task which is still under way, the task is fetched until it has settled.
func (t *translation) sendMessage(params view.Value) *protocol.Error {
	outgoing, blocks := t.send(params)
	waitsFor := "" // the id of such a task
	onResult := func(response *view.Message) (done bool, _ *protocol.Error) {
		event := response.Event()
		if event.Kind != view.TaskEvent && event.Kind != view.MessageEvent {
			return true, protocol.Unreadable(errors.New("the result is neither a task nor a message"))
		}
		// An agent that gives no state at all is taken to have blocked.
		if state := event.Status().State; blocks && event.TaskID() != "" && !view.Settled(state) && (state != 0 || waitsFor != "") {
			waitsFor = event.TaskID()
			return false, nil
		}
		return true, t.replyWithEvent(response)
	}
	err := t.ask(outgoing, func(response *view.Message) *protocol.Error {
		_, err := onResult(response)
		return err
	})
	if err != nil || t.replied {
		return err
	}

	followUp := upstream.FollowUp{Agent: t.Next, Send: t.request, TaskID: waitsFor, HistoryLength: t.historyLength}
	err = followUp.Poll(t.request.HTTP.Context(), time.Now().Add(maxWait), onResult)
	if err == nil && t.replied || err.CausedBy(upstream.ErrWithheld) {
		return err
	}
	cause := errors.New("the task has not settled within " + maxWait.String())
	if err != nil {
		cause = err.ForLog()
	}
	// The error of a GetTask must not pass for a refusal of the send.
	return protocol.Errorf(protocol.AgentUnavailable, "the agent has the task %q, but waiting for it failed, so fetch it with GetTask", waitsFor).Because(cause)
}

// streamMessage completes a task whose stream the agent ends with a message. With the 0.3 SDKs such
// a message is the answer, and the client would otherwise take it for progress and wait on.
func (t *translation) streamMessage(params view.Value) *protocol.Error {
	outgoing, _ := t.send(params)
	if err := t.ask(outgoing, t.streamEvent); err != nil || !t.streamed.endsWithAnswer || view.Settled(t.streamed.state) {
		return err
	}
	return t.replyWithStatus(view.Completed, nil)
}

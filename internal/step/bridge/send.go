package bridge

import (
	"errors"
	"strconv"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

var errNoEvents = errors.New("the stream ended without an event")

func (x *exchange) sendMessage(params value) *protocol.Error {
	return x.relay(x.sendParams(params), func(t *translator, result value) {
		kind, event := t.readEvent(result)
		if kind != wire.TaskEvent && kind != wire.MessageEvent {
			t.fail("result", "must be a task or a message")
		}
		t.event(kind, event)
	})
}

func (x *exchange) streamMessage(params value) *protocol.Error {
	err := x.ask(protocol.SendStreamingMessage, x.sendParams(params), func(result value) *protocol.Error {
		t := x.forClient()
		defer t.out.Release()
		t.expect(len(result) + framingRoom)
		kind, event := t.readEvent(result)
		t.event(kind, event)
		// A 1.0 stream of updates begins with the task (§3.1.2). 0.3 does not ask that.
		if t.err == nil && !x.replied && t.from == protocol.V03 && t.to == protocol.V1 && (kind == wire.StatusEvent || kind == wire.ArtifactEvent) {
			if err := x.reply(event, (*translator).taskBefore); err != nil {
				return err
			}
		}
		return x.deliver(t)
	})
	if err == nil && !x.replied {
		return protocol.Unreadable(errNoEvents)
	}
	return err
}

// taskBefore writes a 1.0 event with the task that an update is about. Asking the
// agent for it would give a later state, which may hold what the updates have yet
// to add. So it has only the ids, and a state that no client takes for the end.
func (t *translator) taskBefore(update value) {
	o := t.object("update", update, "taskId", "contextId")
	state := a2apb.TaskState_TASK_STATE_SUBMITTED
	if t.call.TaskID != "" {
		state = a2apb.TaskState_TASK_STATE_WORKING
	}
	t.write("{")
	t.open("task")
	t.text("id", o.get("taskId"))
	t.requiredText("contextId", o.get("contextId"))
	t.open("status")
	t.enum("state", states, int32(state))
	t.write("}}}")
}

func (x *exchange) sendParams(params value) func(*translator) {
	return func(t *translator) {
		o := t.object("params", params, "message", "configuration", "metadata")
		t.require("message", o.get("message"))
		t.name("message")
		t.message(o.get("message"))
		x.sendConfiguration(t, o.get("configuration"))
		t.metadata(o.get("metadata"))
	}
}

func (x *exchange) sendConfiguration(t *translator, v value) {
	o := t.object("configuration", v, "acceptedOutputModes", "historyLength", "blocking", "returnImmediately",
		"taskPushNotificationConfig", "pushNotificationConfig", "pushNotification")
	t.open("configuration")
	t.texts("acceptedOutputModes", o.get("acceptedOutputModes"))
	if length, ok := x.readHistoryLength(t, o.get("historyLength")); ok {
		t.number("historyLength", length)
	}

	// 1.0 blocks by default. 0.3 leaves the default to the agent, so it is always told.
	blocks := t.boolean("blocking", o.get("blocking"), true) && !t.boolean("returnImmediately", o.get("returnImmediately"), false)
	if t.to == protocol.V03 {
		t.literal("blocking", strconv.FormatBool(blocks))
	} else if !blocks {
		t.literal("returnImmediately", "true")
	}

	if len(t.call.Webhooks) > 1 {
		t.fail("configuration", "may hold only one push notification config")
	}
	if config := o.get("taskPushNotificationConfig").or(o.get("pushNotificationConfig")).or(o.get("pushNotification")); config.given() {
		switch {
		case t.writesProto03():
			t.open("pushNotification")
		case t.to == protocol.V03:
			t.open("pushNotificationConfig")
		default:
			t.open("taskPushNotificationConfig")
			about := t.object("taskPushNotificationConfig", config, "taskId")
			t.text("taskId", about.get("taskId"))
		}
		t.webhook(config)
		t.close()
	}
	t.close()
}

// readHistoryLength notes the length that the client asks for, if it does.
func (x *exchange) readHistoryLength(t *translator, v value) (int, bool) {
	length, ok := t.integer("historyLength", v)
	if length < 0 {
		t.fail("historyLength", "must not be negative")
	} else if ok {
		x.historyLength = length
	}
	return length, ok
}

package bridge

import (
	"strconv"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file translates tasks, and the events that tell of them.

func (t *translator) task(v value) {
	o := t.object("task", v, "id", "contextId", "status", "artifacts", "history", "metadata")
	t.require("id", o.get("id"))
	t.write("{")
	t.kind("task")
	t.text("id", o.get("id"))
	t.requiredText("contextId", o.get("contextId"))
	t.status(o.get("status"))
	t.list("artifacts", o.get("artifacts"), (*translator).artifact)
	// Some 0.3 agents take a length of 0 for "all", and some ignore the length.
	if history := o.get("history"); history.given() && t.historyLength != 0 {
		skip := 0
		if t.historyLength > 0 {
			skip = t.count("history", history) - t.historyLength
		}
		t.requiredList("history", history, skip, func(t *translator, message value) { t.message(message) })
	}
	t.metadata(o.get("metadata"))
	t.close()
}

// status writes the member of that name, and returns its state.
func (t *translator) status(v value) a2apb.TaskState {
	o := t.object("status", v, "state", "message", "timestamp")
	state := t.enumValue("state", o.get("state"), states)
	t.open("status")
	t.enum("state", states, state)
	if message := o.get("message"); message.given() {
		t.name("message")
		t.message(message)
	}
	t.timestamp("timestamp", o.get("timestamp"))
	t.close()
	return a2apb.TaskState(state)
}

// stateOf returns the state of a task.
func (t *translator) stateOf(task value) a2apb.TaskState {
	o := t.object("task", task, "status")
	status := t.object("status", o.get("status"), "state")
	return a2apb.TaskState(t.enumValue("state", status.get("state"), states))
}

var eventKinds03 = map[string]wire.EventKind{"task": wire.TaskEvent, "message": wire.MessageEvent, "status-update": wire.StatusEvent, "artifact-update": wire.ArtifactEvent}

// readEvent finds the event in a result. 1.0 wraps it, and 0.3 gives it a kind.
func (t *translator) readEvent(result value) (kind wire.EventKind, event value) {
	o := t.object("result", result, "kind", string(wire.TaskEvent), string(wire.MessageEvent), string(wire.StatusEvent), string(wire.ArtifactEvent))
	if kind, ok := eventKinds03[t.scalar("kind", o.get("kind"))]; ok {
		return kind, result
	}
	found := 0
	for _, wrapper := range [...]wire.EventKind{wire.TaskEvent, wire.MessageEvent, wire.StatusEvent, wire.ArtifactEvent} {
		if wrapped := o.get(string(wrapper)); wrapped.given() {
			kind, event, found = wrapper, wrapped, found+1
		}
	}
	if found != 1 {
		t.fail("result", "must be one task, message or update")
	}
	return kind, event
}

// event writes an event as the result of a send or a stream.
func (t *translator) event(kind wire.EventKind, v value) {
	if t.to == protocol.V1 {
		t.write("{")
		t.name(string(kind))
		defer t.close()
	}
	switch kind {
	case wire.TaskEvent:
		t.task(v)
	case wire.MessageEvent:
		if !t.message(v) {
			t.fail("message", "is empty")
		}
	case wire.StatusEvent:
		t.statusUpdate(v)
	case wire.ArtifactEvent:
		t.artifactUpdate(v)
	}
}

func (t *translator) anyEvent(result value)  { t.event(t.readEvent(result)) }
func (t *translator) taskAsEvent(task value) { t.event(wire.TaskEvent, task) }

// startUpdate writes what both kinds of update begin with.
func (t *translator) startUpdate(kind03 string, o *object) {
	t.require("taskId", o.get("taskId"))
	t.write("{")
	t.kind(kind03)
	t.text("taskId", o.get("taskId"))
	t.requiredText("contextId", o.get("contextId"))
	t.metadata(o.get("metadata"))
}

func (t *translator) statusUpdate(v value) {
	o := t.object("statusUpdate", v, "taskId", "contextId", "metadata", "status")
	t.startUpdate("status-update", &o)
	// A stream may go on after auth-required, when the credential comes another way.
	if state := t.status(o.get("status")); t.to == protocol.V03 {
		t.literal("final", strconv.FormatBool(wire.Terminal(state) || state == a2apb.TaskState_TASK_STATE_INPUT_REQUIRED))
	}
	t.close()
}

func (t *translator) artifactUpdate(v value) {
	o := t.object("artifactUpdate", v, "taskId", "contextId", "metadata", "artifact", "append", "lastChunk")
	t.startUpdate("artifact-update", &o)
	t.require("artifact", o.get("artifact"))
	t.name("artifact")
	t.artifact(o.get("artifact"))
	t.flag("append", o.get("append"))
	t.flag("lastChunk", o.get("lastChunk"))
	t.close()
}

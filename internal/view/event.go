package view

import (
	"iter"
	"slices"
	"time"
)

// EventKind is a kind of event, by the member of 1.0's StreamResponse that holds it.
type EventKind string

// The kinds of event.
const (
	// NoEvent is a result that no version would take for an event.
	NoEvent       EventKind = ""
	TaskEvent     EventKind = "task"
	MessageEvent  EventKind = "message"
	StatusEvent   EventKind = "statusUpdate"
	ArtifactEvent EventKind = "artifactUpdate"
	// UnknownEvent is a kind that A2A 1.0.1 does not define.
	UnknownEvent EventKind = "unknown"
)

// Event is a task, a message or an update, without its wrapper.
type Event struct {
	Kind EventKind
	Value
}

// Event returns what the result of a send, a stream, GetTask or CancelTask holds. It reads the
// shapes of both versions, whichever the agent claims to speak.
func (m *Message) Event() Event {
	if m.event.Kind == NoEvent {
		m.event = m.findEvent()
	}
	return m.event
}

func (m *Message) findEvent() Event {
	body := m.Body()
	if !body.IsObject() || body.Empty() {
		return Event{}
	}
	if m.body == TaskResult && body.Get("id").Given() {
		return Event{TaskEvent, body}
	}
	tag := body.Get("kind").Scalar()
	var wrapped Event
	for i := range wrappers {
		wrapper := &wrappers[i]
		if tag == wrapper.of.tag {
			return Event{EventKind(wrapper.name), body}
		}
		if inner := body.Get(wrapper.name); inner.IsObject() { // in a 0.3 error, "message" is a string
			if wrapped.Kind != NoEvent {
				inner.Fail("stands beside another task, message or update")
			}
			wrapped = Event{EventKind(wrapper.name), inner}
		}
	}
	if tag != "" && (wrapped.Kind == NoEvent || dialects[m.Form.dialect].tagged) {
		return Event{UnknownEvent, body}
	}
	if wrapped.Kind != NoEvent {
		return wrapped
	}
	return Event{kindByMembers(body), body}
}

// kindByMembers tells the kind of an event that has neither a wrapper nor a tag.
func kindByMembers(event Value) EventKind {
	has := func(name string) bool { return event.Get(name).Given() }
	switch {
	case has("messageId"):
		return MessageEvent
	case has("taskId") && has("artifact"):
		return ArtifactEvent
	case has("taskId") && has("status"):
		return StatusEvent
	case has("taskId"), event.inProtobuf():
		return UnknownEvent
	case has("id"):
		return TaskEvent
	}
	for _, member := range event.Members() {
		if member.IsObject() { // which may be the wrapper of a new kind
			return UnknownEvent
		}
	}
	return NoEvent
}

// TaskID returns the id of the task that the event is, or is about.
func (e Event) TaskID() string {
	if e.Kind == TaskEvent {
		return e.Exact("id").ShortText(MaxID)
	}
	return e.Exact("taskId").ShortText(MaxID)
}

// ContextID returns the id of the event's context.
func (e Event) ContextID() string { return e.Exact("contextId").ShortText(MaxID) }

// Status is what an agent says of a task's progress. Each field is zero if the agent leaves it
// out, or writes it in a way that cannot be read.
type Status struct {
	State   State
	Updated time.Time
}

// Status returns that of a task or a status update.
func (e Event) Status() Status {
	status := e.Exact("status")
	if !status.IsObject() {
		return Status{}
	}
	return Status{status.Exact("state").State(), status.Exact("timestamp").Time()}
}

// State is [Event.Status] for the state alone, which spares reading the time.
func (e Event) State() State {
	if status := e.Exact("status"); status.IsObject() {
		return status.Exact("state").State()
	}
	return 0
}

// IDs holds ids of tasks and of contexts.
type IDs struct {
	Tasks, Contexts []string
}

func appendID(ids []string, id string) []string {
	if id == "" || slices.Contains(ids, id) {
		return ids
	}
	return append(ids, id)
}

// IDs returns each id by which a client of any version could take the result to be about a task
// or a context. Those of the event come first.
func (m *Message) IDs() (ids IDs) {
	body := m.Body()
	if !body.IsObject() {
		return ids
	}
	note := func(event Value) {
		for _, name := range [...]string{"id", "taskId"} {
			ids.Tasks = appendID(ids.Tasks, event.Exact(name).ShortText(MaxID))
		}
		ids.Contexts = appendID(ids.Contexts, event.Exact("contextId").ShortText(MaxID))
	}
	for i := range wrappers {
		for inner := range body.Each(wrappers[i].name) {
			if inner.IsObject() {
				note(inner)
			}
		}
	}
	note(body)
	return ids
}

// ErrorObject returns a response's JSON-RPC error object, or the body of an HTTP+JSON error that has
// come in the place of an event. It is absent for any other response.
func (m *Message) ErrorObject() Value {
	switch root := m.Root(); {
	case !root.IsObject():
	case m.Form.enveloped:
		return root.Exact("error")
	case root.Exact("error").Given() || root.Exact("code").Given():
		return root
	}
	return Value{}
}

// Events yields the event of a result, or each task of a page.
func (m *Message) Events() iter.Seq[Event] {
	return func(yield func(Event) bool) {
		if body := m.Body(); m.body != TaskPage {
			yield(m.Event())
		} else if body.IsObject() {
			for task := range body.Get("tasks").Elements() {
				if !yield(Event{TaskEvent, task}) {
					return
				}
			}
		}
	}
}

// Alone returns a task of a page as a message of its own, without an envelope.
func (e Event) Alone() *Message {
	form := e.message.Form
	form.enveloped = false
	return Response(form, TaskResult, e.Raw())
}

// Messages yields the messages that an event holds, the oldest first. A task's status comes after its history.
func (e Event) Messages() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		if e.Kind == MessageEvent {
			yield(e.Value)
		}
		if e.Kind != TaskEvent && e.Kind != StatusEvent {
			return
		}
		for message := range e.Get("history").Elements() {
			if !yield(message) {
				return
			}
		}
		if status := e.Get("status"); status.IsObject() && status.Get("message").Given() {
			yield(status.Get("message"))
		}
	}
}

// Artifacts yields those of a task, or that of an update.
func (e Event) Artifacts() iter.Seq[Value] {
	if e.Kind == TaskEvent {
		return e.Get("artifacts").Elements()
	}
	return func(yield func(Value) bool) {
		if e.Kind == ArtifactEvent && e.Get("artifact").Given() {
			yield(e.Get("artifact"))
		}
	}
}

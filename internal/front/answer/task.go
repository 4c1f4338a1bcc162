// Package answer puts a task together from what an agent tells of it, and decides what its answer
// is. Frameworks put that in artifacts, in the status, in the history or in a closing message.
package answer

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Task is what is known of a task, or of the message that an agent gives in place of one.
type Task struct {
	ID, ContextID string
	view.Status
	// Replied says that a message has ended the exchange.
	Replied bool

	artifacts []*parts
	byID      map[string]*parts
	// status is the message of the current status, and progress holds those of earlier ones.
	status   parts
	progress []parts
	// history holds the agent's messages in the task's history, since the user's last one.
	history []parts
	// direct holds the messages that have come as events of their own.
	direct          []parts
	endsWithMessage bool
	// echo is a reply or a last status that has the user's role. It is the answer if nothing else is.
	echo parts

	// size is the memory that all this takes, which held covers, up to limit. progressSize is a part of it.
	size, progressSize, limit int
	held                      *buffer.Reservation
	err                       error
}

// NewTask returns a task that may take up to a number of bytes, which it charges to a reservation.
func NewTask(held *buffer.Reservation, limit int) *Task { return &Task{held: held, limit: limit} }

// Size returns the memory that the task takes.
func (t *Task) Size() int { return t.size }

// Settled reports whether the agent has nothing more to do for now.
func (t *Task) Settled() bool { return view.Settled(t.Outcome()) }

// Outcome returns the state to show. An exchange that a message has ended is completed, whatever its task says.
func (t *Task) Outcome() view.State {
	if t.Replied {
		return view.Completed
	}
	return t.State
}

// Answer returns all that the agent has to say, each thing once: its artifacts, then its messages,
// and last its status.
func (t *Task) Answer() (all []Part) {
	for _, artifact := range t.artifacts {
		all = append(all, artifact.list...)
	}
	hasText := holds(all, view.TextPart)
	all = appendNew(all, t.direct...)
	if len(t.direct) > 0 && slices.EqualFunc(lastOf(t.direct), lastOf(t.history), parts.equals) { // the history ends with that Message, so the rest of it is older
		hasText = holds(all, view.TextPart)
	}

	// Earlier messages are mostly progress reports, so they count only if nothing else says as much.
	var earlier []parts
	switch {
	case view.Interrupted(t.State) && len(t.status.list) == 0: // the question has to be somewhere
		earlier = lastOf(slices.Concat(t.history, t.progress))
	case hasText:
	case !holds(t.status.list, view.TextPart) && holds(all, view.DataPart):
		earlier = t.history
	case !holds(t.status.list, view.TextPart):
		earlier = slices.Concat(t.history, without(t.progress, t.history))
	case t.State == view.Completed: // the status may say no more than that the work is done
		earlier = lastOf(without(t.history, append(slices.Clip(t.progress), t.status)))
	}
	all = appendNew(appendNew(all, earlier...), t.status)
	if len(all) == 0 {
		return t.echo.list
	}
	return all
}

func holds(all []Part, kind view.PartKind) bool {
	return slices.ContainsFunc(all, func(p Part) bool { return p.Kind == kind && len(bytes.TrimSpace(p.Content)) > 0 })
}

func lastOf(messages []parts) []parts { return messages[max(0, len(messages)-1):] }

// without returns the messages that are not among some others.
func without(messages, others []parts) []parts {
	return slices.DeleteFunc(slices.Clone(messages), func(m parts) bool { return slices.ContainsFunc(others, m.equals) })
}

// appendNew appends the parts of messages, but for those that only repeat what the answer had before.
func appendNew(all []Part, messages ...parts) []Part {
	// A repeat is among the last parts, and looking no further keeps the work linear.
	const lookBack = 100
	before := all[max(0, len(all)-lookBack):]
	for _, message := range messages {
		for _, part := range message.list {
			if !slices.ContainsFunc(before, part.Equals) {
				all = append(all, part)
			}
		}
	}
	return all
}

// StatusText returns the first text of the current status, or of a message that has come since.
func (t *Task) StatusText() []byte {
	latest := t.status
	if t.endsWithMessage {
		latest = t.direct[len(t.direct)-1]
	}
	if i := slices.IndexFunc(latest.list, func(p Part) bool { return p.Kind == view.TextPart }); i >= 0 {
		return latest.list[i].Content
	}
	return nil
}

// Apply takes a result or an event. For an update of an artifact, it returns the text that has been
// added. An error says that the task needs too much memory.
func (t *Task) Apply(event view.Event) (fresh []byte, _ error) {
	if event.Kind == view.UnknownEvent || event.Kind == view.NoEvent {
		return nil, nil
	}
	t.ContextID, t.endsWithMessage = cmp.Or(event.ContextID(), t.ContextID), event.Kind == view.MessageEvent && !event.IsUsers()
	if event.Kind == view.MessageEvent { // the task that it may name need not exist
		t.grow(EntrySize)
		message := t.readLatest(event.Value, true)
		if holds(message.list, view.TextPart) { // it replaces the progress reports, but not a file in the current one
			t.forgetEarlierMessages()
			t.status.list = slices.DeleteFunc(t.status.list, func(p Part) bool { return p.Kind == view.TextPart && !view.Settled(t.State) })
		}
		t.direct, t.Replied = append(t.direct, message), t.ID == ""
		return nil, t.err
	}
	t.ID, t.Replied = cmp.Or(t.ID, event.TaskID()), false
	if event.Kind == view.ArtifactEvent {
		appends := event.Get("append").Bool(false)
		return t.readArtifact(event.Get("artifact"), appends, func(_ *parts, i int, cutAtSpaces bool) bool { return appends && (i == 0 || cutAtSpaces) }), t.err
	}
	status := event.Status()
	t.setStatus(status, t.readLatest(event.Get("status").Get("message"), view.Settled(status.State)))
	// Some agents leave these out of a task in a stream, or empty.
	if artifacts := event.Get("artifacts"); !artifacts.Empty() {
		t.replaceArtifacts(artifacts)
	}
	if history := event.Get("history"); !history.Empty() {
		t.replaceHistory(history)
	}
	return nil, t.err
}

// End says that the agent has ended its response. With the 0.3 SDKs a last message ends the
// exchange, even after a task that is still working. Others go on after a message.
func (t *Task) End() { t.Replied = t.Replied || t.endsWithMessage && !view.Settled(t.State) }

// Resume says that the task's question has been answered, although the agent has not said so yet.
func (t *Task) Resume() { t.setStatus(view.Status{State: view.Working}, parts{}) }

// maxProgressShare is the share of the limit, as its reciprocal, past which the oldest progress
// reports are dropped.
const maxProgressShare = 16

func (t *Task) setStatus(status view.Status, message parts) {
	switch {
	case len(t.status.list) == 0 && !view.Interrupted(t.State), t.status.equals(message) && status.State == t.State:
		t.drop(t.status)
	case view.Interrupted(t.State): // all that was said belongs to a question that is no longer open
		t.drop(t.status)
		t.forgetEarlierMessages()
	default:
		t.progress, t.progressSize = append(t.progress, t.status), t.progressSize+t.status.size
	}
	for len(t.progress) > 1 && t.progressSize > t.limit/maxProgressShare {
		t.drop(t.progress[0])
		t.progressSize -= t.progress[0].size
		t.progress[0], t.progress = parts{}, t.progress[1:]
	}
	t.Status, t.status = status, message
}

// forgetEarlierMessages drops the history and the earlier statuses, as something later replaces them.
func (t *Task) forgetEarlierMessages() {
	t.drop(slices.Concat(t.history, t.progress)...)
	t.history, t.progress, t.progressSize = nil, nil, 0
}

func (t *Task) replaceHistory(history view.Value) {
	t.drop(t.history...)
	t.history = nil
	for message := range history.Elements() {
		if message.IsUsers() {
			t.drop(t.history...)
			t.history = nil
		} else if said := t.readMessage(message); len(said.list) > 0 {
			t.history = append(t.history, said)
		}
	}
}

// replaceArtifacts takes those of a whole task. That holds chunks as parts like any others, so they are
// known by their cuts, or by the artifact as it was streamed.
func (t *Task) replaceArtifacts(artifacts view.Value) {
	streamed := t.byID
	for _, old := range t.artifacts {
		t.drop(*old)
	}
	t.artifacts, t.byID = nil, nil
	for artifact := range artifacts.Elements() {
		t.readArtifact(artifact, false, func(own *parts, _ int, cutAtSpaces bool) bool {
			return cutAtSpaces || streamed[own.id].hasMoreThan(own)
		})
	}
}

func (t *Task) readArtifact(artifact view.Value, appends bool, isChunk isChunk) (fresh []byte) {
	id := artifact.Get("artifactId").ShortText(view.MaxURL)
	own := t.byID[id]
	if own == nil || id == "" && !appends { // artifacts without ids are not one and the same
		if t.byID == nil {
			t.byID = map[string]*parts{}
		}
		own = new(parts)
		t.artifacts, t.byID[id] = append(t.artifacts, own), own
	}
	if !appends || own.size == 0 {
		t.drop(*own)
		*own = parts{id: id, size: EntrySize + len(id)}
		t.grow(own.size)
	}
	from := len(own.list)
	fresh = t.readParts(own, artifact.Get("parts"))
	t.joinChunks(own, from, isChunk)
	return fresh
}

// grow charges memory, and reports whether the task may take it.
func (t *Task) grow(size int) bool {
	t.size += size
	if t.err == nil && t.size > t.limit {
		t.err = buffer.ErrTooLarge
	} else if t.err == nil {
		t.err = t.held.Resize(t.size)
	}
	return t.err == nil
}

// drop gives up the memory of messages or artifacts.
func (t *Task) drop(all ...parts) {
	for _, p := range all {
		t.size -= p.size
	}
}

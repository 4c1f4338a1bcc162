package mcp

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file puts a task together from what the agent tells of it.

// task is what is known of a task, or of the message that an agent gives in place of one.
type task struct {
	id, contextID string
	state         a2apb.TaskState
	updatedAt     string
	// replied says that the agent has answered with a message.
	replied bool
	// message is that of the status, or the reply.
	message parts
	// earlier is the agent's last message before that.
	earlier   parts
	artifacts []*parts
	byID      map[string]*parts

	// size is the memory that all this takes, which held covers, up to limit.
	size, limit int
	held        *buffer.Reservation
	err         error
}

// parts are those of a message or an artifact.
type parts struct {
	list []part
	size int
}

type partKind string

// The kinds of part, by the member that has the content.
const (
	textPart partKind = "text"
	dataPart partKind = "data"
	rawPart  partKind = "raw"
	urlPart  partKind = "url"
)

type part struct {
	kind partKind
	// content is the text, the JSON of the data, the file's bytes, or the URL.
	content             []byte
	mediaType, filename string
}

// entrySize is about the memory that a part, an artifact or a listed task takes beside its content.
const entrySize = 256

// settled reports whether the agent has nothing more to do for now.
func (t *task) settled() bool {
	return t.replied || wire.Terminal(t.state) || wire.Interrupted(t.state)
}

// stateName returns the short name of a state that has been parsed.
func stateName(state a2apb.TaskState) string { return wire.StateNames03[state] }

// statusLine returns the start of the status's text, or else says what the state is.
func (t *task) statusLine(most int) string {
	if i := slices.IndexFunc(t.message.list, func(p part) bool { return p.kind == textPart }); i >= 0 {
		return wire.Clip(t.message.list[i].content, most)
	}
	return "The task is " + stateName(t.state) + "."
}

// grow charges memory, and reports whether the task may take it.
func (t *task) grow(size int) bool {
	if t.size += size; t.err == nil && t.size > t.limit {
		t.err = buffer.ErrTooLarge
	} else if t.err == nil {
		t.err = t.held.Resize(t.size)
	}
	return t.err == nil
}

func (t *task) failure() *protocol.Error { return upstream.ResponseMemoryError(t.err) }

// drop gives up the memory of parts.
func (t *task) drop(p *parts) {
	t.size -= p.size
	*p = parts{}
}

// maxID is far above the length of any id that a call can name.
const maxID = 8 << 10

func (t *task) setIDs(id, contextID value) {
	if len(id) > maxID || len(contextID) > maxID {
		t.err = errors.New("an id is too long")
		return
	}
	t.id, t.contextID = cmp.Or(t.id, id.text()), cmp.Or(contextID.text(), t.contextID)
}

// replace takes the whole task.
func (t *task) replace(result []byte) *protocol.Error {
	fields := value(result).fields()
	t.setIDs(fields["id"], fields["contextId"])
	if fields["artifacts"] != nil { // some agents leave them out of a task in a stream
		t.artifacts, t.byID, t.size = nil, nil, t.message.size+t.earlier.size
	}
	t.readStatus(fields["status"])
	for artifact := range fields["artifacts"].elements {
		t.readArtifact(artifact, false)
	}
	for message := range fields["history"].elements {
		if t.drop(&t.earlier); string(message.fields()["role"]) == `"ROLE_AGENT"` {
			t.readParts(&t.earlier, message.fields()["parts"], false)
		}
	}
	return t.failure()
}

// apply takes the result of a send, or an event of its stream. For an update of an
// artifact, it returns the text that has been added.
func (t *task) apply(result []byte) (kind wire.EventKind, fresh []byte, _ *protocol.Error) {
	for name, event := range value(result).members {
		if kind = wire.EventKind(name.text()); kind == wire.TaskEvent {
			return kind, nil, t.replace(event)
		}
		switch fields := event.fields(); kind {
		case wire.MessageEvent: // the task that it may name need not exist
			t.setIDs(nil, fields["contextId"])
			t.setStatus(t.state, parts{})
			t.readParts(&t.message, fields["parts"], false)
			t.replied = t.id == ""
		case wire.StatusEvent:
			t.setIDs(fields["taskId"], fields["contextId"])
			t.readStatus(fields["status"])
		case wire.ArtifactEvent:
			t.setIDs(fields["taskId"], fields["contextId"])
			fresh = t.readArtifact(fields["artifact"], string(fields["append"]) == "true")
		}
	}
	return kind, fresh, t.failure()
}

// setStatus keeps the message that it replaces, unless that was a question.
func (t *task) setStatus(state a2apb.TaskState, message parts) {
	if wire.Interrupted(t.state) {
		t.drop(&t.message)
		t.drop(&t.earlier)
	} else if len(t.message.list) > 0 {
		t.drop(&t.earlier)
		t.earlier = t.message
	}
	t.state, t.message = state, message
}

func (t *task) readStatus(status value) {
	fields := status.fields()
	state, _ := wire.ParseState(fields["state"].text())
	t.setStatus(state, parts{})
	t.updatedAt = fields["timestamp"].text()
	t.readParts(&t.message, fields["message"].fields()["parts"], false)
}

func (t *task) readArtifact(artifact value, appends bool) (fresh []byte) {
	fields := artifact.fields()
	if t.byID == nil {
		t.byID = map[string]*parts{}
	}
	id := fields["artifactId"]
	own := t.byID[string(id)]
	switch {
	case own == nil || !id.given() && !appends: // artifacts without ids are not one and the same
		if !t.grow(entrySize + len(id)) {
			return nil
		}
		own = new(parts)
		t.artifacts, t.byID[string(id)] = append(t.artifacts, own), own
	case !appends:
		t.drop(own)
	}
	return t.readParts(own, fields["parts"], true)
}

// continuesText reports whether a text part with a name and a media type goes on with the
// last of the parts. A chunk that is appended need not repeat those two.
func (p *parts) continuesText(filename, mediaType string, isAppended bool) bool {
	if len(p.list) == 0 {
		return false
	}
	last := p.list[len(p.list)-1]
	return last.kind == textPart && (filename == last.filename && mediaType == last.mediaType || isAppended && filename+mediaType == "")
}

// readParts adds parts, and returns the text of the last text part among them. With joins,
// the chunks of one text become one part.
func (t *task) readParts(into *parts, array value, joins bool) (lastText []byte) {
	isFirst := true
	for element := range array.elements {
		fields := element.fields()
		filename, mediaType := fields["filename"].text(), fields["mediaType"].text()
		kinds := [...]partKind{textPart, dataPart, rawPart, urlPart}
		kind := kinds[max(0, slices.IndexFunc(kinds[:], func(kind partKind) bool { return fields[string(kind)] != nil }))]
		content := fields[string(kind)]
		joined := joins && kind == textPart && into.continuesText(filename, mediaType, isFirst)
		isFirst = false
		size := len(content)
		if !joined {
			size += entrySize + len(fields["mediaType"]) + len(fields["filename"])
		}
		if into.size += size; !t.grow(size) {
			return nil
		}
		if !joined {
			into.list = append(into.list, part{kind: kind, mediaType: mediaType, filename: filename})
		}

		switch p := &into.list[len(into.list)-1]; kind {
		case textPart:
			start := len(p.content)
			p.content = content.appendText(p.content)
			lastText = p.content[start:]
		case dataPart:
			p.content = slices.Clone(content)
		case rawPart:
			p.content, t.err = base64.StdEncoding.AppendDecode([]byte{}, bytes.Trim(content, `"`))
		case urlPart:
			p.content = content.appendText(nil)
		}
	}
	return lastText
}

// answer returns all that the agent has to show: its artifacts, and then its message.
func (t *task) answer() (all []part) {
	for _, artifact := range t.artifacts {
		all = append(all, artifact.list...)
	}
	all = append(all, t.message.list...)
	if len(all) == 0 || len(t.message.list) == 0 && wire.Interrupted(t.state) {
		all = append(all, t.earlier.list...)
	}
	return all
}

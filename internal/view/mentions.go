package view

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// This file finds ids in what no type describes: an agent's errors, and the events and members
// of a later version.

// MaxMentions is the number of ids past which a search stops.
const MaxMentions = 1000

// Count returns the number of ids.
func (ids *IDs) Count() int { return len(ids.Tasks) + len(ids.Contexts) }

// searchScope says where a search looks for ids.
type searchScope int

const (
	// byName takes the members that are named as ids are.
	byName searchScope = iota
	// outsideContent does so too, but not in data and metadata, which are the sender's own.
	outsideContent
	// everyString also takes each key and each string for a task's id.
	everyString
)

// Search adds the ids that JSON names. It reads values up to the end of a text, or to where
// that is no longer JSON.
func (ids *IDs) Search(text []byte) { ids.search(text, byName) }

// UnknownIDs returns what may be ids in a result that has more than 1.0.1 defines. In an
// unknown event that is any string, and beside an unknown member whatever is named as a task.
func (m *Message) UnknownIDs() (ids IDs) {
	switch event, body := m.Event(), m.Body(); {
	case event.Kind == NoEvent:
	case event.Kind == UnknownEvent && m.Form.protobuf:
		ids.searchProtobuf(body.Raw(), 0)
	case event.Kind == UnknownEvent:
		ids.search(body.Raw(), everyString)
	case !m.Form.protobuf && (body.node.hasUnknown || event.node.hasUnknown):
		ids.search(body.Raw(), outsideContent)
		ids.Contexts = nil // callers choose those, so an agent's fixed value could be anyone's
	}
	return ids
}

// taskMembers are those by which an object with an "id" is known for a task.
var taskMembers = []string{"status", "contextid", "history", "artifacts"}

func (ids *IDs) search(text []byte, scope searchScope) {
	type object struct {
		member, id string
		isTask     bool
	}
	var open []object                                                 // for each depth; those of arrays stay empty
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), lenient...) // which reads a Buffer in place
	for ids.Count() <= MaxMentions {
		container, position := decoder.StackIndex(decoder.StackDepth())
		isKey, start := container == '{' && position%2 == 0, decoder.InputOffset()
		if scope == outsideContent && container == '{' && !isKey && slices.Contains([]string{"data", "metadata"}, open[len(open)-1].member) {
			_ = decoder.SkipValue() // a fault shows at the next token
			continue
		}
		token, err := decoder.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return
		case kind == '{' || kind == '[':
			open = append(open, object{isTask: len(open) > 0 && open[len(open)-1].member == "task"})
		case kind == '}' || kind == ']':
			open = open[:len(open)-1]
		case kind == '"':
			content := ""
			if quoted := bytes.TrimLeft(text[start:decoder.InputOffset()], separators+":"); len(quoted) <= len(`\u0000`)*MaxID+len(`""`) {
				content = token.String()
			}
			if scope == everyString {
				ids.Tasks = appendID(ids.Tasks, content)
			}
			if container != '{' {
				continue
			}
			o := &open[len(open)-1]
			switch {
			case isKey:
				o.member = strings.ToLower(strings.ReplaceAll(content, "_", ""))
				o.isTask = o.isTask || slices.Contains(taskMembers, o.member)
			case o.member == "id":
				o.id = content
			case o.member == "taskid":
				ids.Tasks = appendID(ids.Tasks, content)
			case o.member == "contextid":
				ids.Contexts = appendID(ids.Contexts, content)
			}
			if o.isTask {
				ids.Tasks = appendID(ids.Tasks, o.id)
			}
		}
	}
}

// searchProtobuf takes each field for a string and for a message, as only a schema could tell
// those apart.
func (ids *IDs) searchProtobuf(data []byte, depth int) {
	eachProtoField(data, 0, len(data), func(f protoField) bool {
		if content := data[f.from:f.end]; f.kind == withLength && depth < 6*maxDepth {
			if len(content) <= MaxID && utf8.Valid(content) {
				ids.Tasks = appendID(ids.Tasks, string(content))
			}
			ids.searchProtobuf(content, depth+1)
		}
		return ids.Count() <= MaxMentions
	})
}

package view

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// This file finds ids in what no type describes: an agent's errors, and the events and members
// of a later version. If an agent repeats a user's text in those, a client can tell whether an id
// that it knows is in use.

// MaxMentions is the number of ids past which a search stops.
const MaxMentions = 1000

// Count returns the number of ids.
func (ids *IDs) Count() int { return len(ids.Tasks) + len(ids.Contexts) }

// searchScope says which strings a search takes for ids. Each scope includes those before it.
type searchScope int

const (
	// namedIDs are the values of members such as taskId, and the ids of what looks like a task.
	namedIDs searchScope = iota
	// namedTasks are also the values of members such as parentTask, and resource names of tasks.
	namedTasks
	// everyString is each key and each string.
	everyString
)

// Search adds the ids that JSON names. It reads values up to the end of a text, or to where
// that is no longer JSON. It returns false if the JSON is nested too deeply to be searched.
func (ids *IDs) Search(text []byte) bool { return ids.search(text, nil, "", namedIDs) }

// UnknownIDs returns what may be ids in a result that has more than 1.0.1 defines. In an unknown
// event that is any string. In an unknown member, at any depth, it is whatever is named as a task.
func (m *Message) UnknownIDs() (ids IDs) {
	switch isUnknown := m.Event().Kind == UnknownEvent; {
	case isUnknown && m.Form.protobuf:
		ids.searchProtobuf(m.data, 0)
	case isUnknown:
		ids.search(m.Body().Raw(), nil, "", everyString)
	case m.hasUnknown:
		ids.search(m.data, m.root.of, "", namedTasks)
		ids.Contexts = nil // callers choose those, so an agent's fixed value could be anyone's
	}
	return ids
}

// UnknownTasks returns the tasks that [Message.UnknownIDs] would find in a client's message, if an agent
// echoed it. There are none in protobuf, nor in a message with the user's role.
func (v Value) UnknownTasks() []string {
	if v.inProtobuf() || isUsersRole(v.Exact("role").Raw()) {
		return nil
	}
	var ids IDs
	// The agent may add a contextId, with which a message that has an "id" looks like a task.
	ids.search(v.Raw(), messageType, "task", namedTasks)
	return ids.Tasks
}

// isUsersRole reports whether a value of JSON is the user's role. [Value.IsUsers] would refuse a
// request with a role that a later version adds.
func isUsersRole(role []byte) bool {
	return string(role) == `"ROLE_USER"` || string(role) == `"user"` || string(role) == "1"
}

// search reads values of a type and with a name, and looks only where that type does not describe them.
func (ids *IDs) search(text []byte, of *Type, name string, scope searchScope) (wasShallow bool) {
	// The search has a view of its own, since a fault that it meets is no fault of the message.
	s := search{jsonReader: Response(JSON, Other, text).jsonReader(0, len(text)), IDs: ids, scope: scope}
	for s.peek() != 0 && !s.broken && s.hasRoom() {
		s.value(of, name)
	}
	fault, _ := errors.AsType[*Fault](s.message.err)
	return fault == nil || fault.Kind != OverLimit
}

// search is one pass over JSON that collects ids.
type search struct {
	jsonReader
	*IDs
	scope searchScope
}

func (ids *IDs) hasRoom() bool { return ids.Count() <= MaxMentions }

// value searches the next value, which is a member with a name or an element of one. The name is in
// lower case, without underscores. The search returns the value if that is a short string.
func (s *search) value(of *Type, name string) string {
	switch kind, from := s.peek(), s.at; kind {
	case '{':
		s.object(of, name)
	case '[':
		if s.scope == namedIDs { // in an error, a list under a field's name holds what is wrong with that
			name = ""
		}
		s.each(func([]byte, int) bool {
			s.value(of, name)
			return s.hasRoom()
		})
	case '"':
		s.text()
		if of == nil {
			text := shortContent(s.data[from:s.at])
			s.note(name, text)
			return text
		}
	default:
		s.skip()
	}
	return ""
}

// shortContent returns the content of a quoted string, or "" if that is far too long for an id.
func shortContent(quoted []byte) string {
	if len(quoted) > len(`\u0000`)*MaxID+len(`"tasks/"`) {
		return ""
	}
	content, _ := jsontext.AppendUnquote(nil, quoted) // a string that is cut off still counts
	return string(content)
}

// isNamed reports whether a name is a word. Beyond namedIDs it may also end in the word or in its plural.
func (s *search) isNamed(name, word string) bool {
	return name == word || s.scope > namedIDs && strings.HasSuffix(strings.TrimSuffix(name, "s"), word)
}

func (s *search) note(name, text string) {
	if resource, isResource := strings.CutPrefix(text, "tasks/"); isResource && s.scope >= namedTasks {
		id, _, _ := strings.Cut(resource, "/")
		s.Tasks = appendID(s.Tasks, id)
	}
	if name == "contextid" {
		s.Contexts = appendID(s.Contexts, text)
	}
	if s.scope == everyString || s.isNamed(name, "taskid") || s.scope == namedTasks && s.isNamed(name, "task") {
		s.Tasks = appendID(s.Tasks, text)
	}
}

// maxIDsOfObject is above the ways in which one object spells "id", such as a database's "_id".
const maxIDsOfObject = 8

// taskMembers are those by which an object with an "id" is known for a task.
var taskMembers = []string{"status", "contextid", "history", "artifacts"}

func (s *search) object(of *Type, name string) {
	var ownIDs []string
	before, taskID, isUsers, isTask := *s.IDs, "", false, s.isNamed(name, "task")
	s.each(func(quoted []byte, _ int) bool {
		key := shortContent(quoted)
		if of == nil && s.scope > namedIDs && !Task.Knows(key) && !statusUpdateType.Knows(key) { // tasks may be keyed by their ids
			s.note(name, key)
		}
		member := strings.ToLower(strings.ReplaceAll(key, "_", ""))
		isContent := member == "metadata" || member == "data" && (name == "parts" || name == "content")
		switch known := of.member(key); {
		case member == "role":
			from := s.at
			s.value(nil, member)
			isUsers = isUsersRole(bytes.TrimSpace(s.data[from:s.at]))
		case known != nil && known.of != nil:
			s.value(known.of, member)
		case known != nil && s.peek() != '{' && !known.leavesOpen(s.peek()), isContent && s.scope == namedTasks:
			s.skip()
		case member == "id" && len(ownIDs) < maxIDsOfObject:
			ownIDs = appendID(ownIDs, s.value(nil, member))
		case member == "taskid" && messageType.Knows(key):
			taskID = s.value(nil, member)
		default:
			s.value(nil, member)
		}
		isTask = isTask || slices.Contains(taskMembers, member)
		return s.hasRoom()
	})
	// Agents echo the user's message. If the ids in its content counted, a client could find out which
	// tasks exist. Its own taskId is one that the client has had to own.
	isEcho := isUsers && (of == messageType || of == anyEvent || name == "history" || name == "message")
	if isEcho && s.scope == namedTasks && s.hasRoom() {
		*s.IDs = IDs{appendID(before.Tasks, taskID), before.Contexts}
	} else if isTask {
		for _, id := range ownIDs {
			s.Tasks = appendID(s.Tasks, id)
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
		return ids.hasRoom()
	})
}

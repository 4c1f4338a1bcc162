package view

import (
	"bytes"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/segmentio/asm/utf8" // which checks 32 bytes at a time
)

// This file finds the members that a type knows in JSON.

// maxIndexed is the most values that one pass remembers inside lists. A longer list is read
// again when it is asked for, one element at a time, so a view's own memory stays small.
const maxIndexed = 256

// nodeBlock spares a message most of its allocations. A message that is released leaves it to the next.
type nodeBlock [24]node

var nodeBlocks = sync.Pool{New: func() any { return new(nodeBlock) }}

// keep returns a copy of the members of an object.
func (m *Message) keep(members []node) []node {
	from, end := m.usedNodes, m.usedNodes+len(members)
	if m.nodes == nil || end > len(m.nodes) {
		return slices.Clone(members)
	}
	m.usedNodes = end
	return append(m.nodes[from:from:end], members...)
}

// readJSON checks the syntax of the whole message, and finds the members of its objects.
func (m *Message) readJSON() {
	if !utf8.Valid(m.data) {
		m.root.end = 0
		m.fail(BadSyntax, "the body is not UTF-8")
		return
	}
	r := m.jsonReader(0, len(m.data))
	if m.isResponse { // most are read only for their ids, whereas the rules see a request's parts
		r.room = 0
	}
	m.root = r.value(m.root)
	r.peek()
	if r.at < len(m.data) {
		m.fail(BadSyntax, "the body goes on after its JSON value")
	}
}

// value reads the next value, and completes a node whose type is set.
func (r *jsonReader) value(n node) node {
	n.kind = r.peek()
	n.from = r.at
	switch {
	case n.of != nil && n.kind == '{' && !n.isList:
		r.object(&n)
	case n.of != nil && n.kind == '[' && n.isList && r.room > 0:
		r.list(&n)
	default:
		r.skipAs(n.of)
	}
	n.end = r.at
	return n
}

// skipAs is skip for a value of a type, which may be nil. It only notes whether a member is unknown.
func (r *jsonReader) skipAs(of *Type) {
	if kind := r.peek(); of == nil || kind != '{' && kind != '[' || r.message.hasUnknown {
		r.skip()
		return
	}
	r.each(func(quoted []byte, _ int) bool {
		if quoted == nil {
			r.skipAs(of)
		} else if name, _ := of.lookUp(unquoteKey(quoted)); name != nil && !name.leavesOpen(r.peek()) {
			r.skipAs(name.of)
		} else {
			r.message.hasUnknown = true
			r.skip()
		}
		return true
	})
}

// unquoteKey decodes every key that a client may send. A longer one of an agent's stays as it is written.
func unquoteKey(quoted []byte) []byte {
	if len(quoted) > maxKeyBytes || bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	key, _ := jsontext.AppendUnquote(nil, quoted) // half a surrogate pair spells no name
	return key
}

func (r *jsonReader) object(n *node) {
	members := make([]node, 0, 8) // which is on the stack
	r.each(func(quoted []byte, start int) bool {
		name, proper := n.of.lookUp(unquoteKey(quoted))
		if name == nil {
			n.hasUnknown, r.message.hasUnknown = true, true
			r.skip()
			return true
		}
		member := r.value(node{spelling: name, of: name.of, isList: name.repeated, start: start, misspelled: !proper})
		r.message.hasUnknown = r.message.hasUnknown || name.leavesOpen(member.kind)
		switch i := slices.IndexFunc(members, func(other node) bool { return other.spelling == name }); {
		case r.broken:
		case i < 0:
			members, r.room = append(members, member), r.room-1
		default:
			r.noteRepeat(&members[i], &member)
		}
		return true
	})
	n.members = r.message.keep(members)
}

// noteRepeat marks a member that is given again, and remembers only the first. A name in both of
// its proper spellings with one value leaves no doubt. Anything else does.
func (r *jsonReader) noteRepeat(first, again *node) {
	m := r.message
	inSnakeCase := func(n *node) bool { return bytes.IndexByte(m.data[n.start:n.from], '_') >= 0 }
	isTwin := !first.hasTwin && inSnakeCase(first) != inSnakeCase(again) && bytes.Equal(m.data[first.from:first.end], m.data[again.from:again.end])
	first.hasTwin, first.repeated, first.misspelled = true, first.repeated || !isTwin, first.misspelled || again.misspelled
	if isTwin && again.of != nil {
		m.twins = append(m.twins, removal(again))
	}
}

// list remembers the elements of a list, unless there is no room for them all.
func (r *jsonReader) list(n *node) {
	n.isIndexed = true
	r.each(func(_ []byte, start int) bool {
		if r.room > 0 {
			n.members = append(n.members, r.value(node{spelling: n.spelling, of: n.of, start: start}))
			r.room--
		} else {
			n.members, n.isIndexed = nil, false
			r.skipAs(n.of)
		}
		return true
	})
}

// eachInJSON reads the elements of an array, or the members of an object with their quoted
// names, one at a time. Each is read as a value of a type, unless that is nil.
func (m *Message) eachInJSON(container *node, of *Type, visit func(quoted []byte, n *node) bool) {
	r := m.jsonReader(container.from, container.end)
	r.each(func(quoted []byte, start int) bool {
		r.room = maxIndexed
		return visit(quoted, new(r.value(node{of: of, start: start}))) && m.err == nil
	})
}

package view

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
)

// This file changes messages. An edit is only noted, so a value reads as before. The changed
// message comes from [Message.AppendEdited].

// edit replaces the bytes between two offsets. In protobuf those are whole fields.
type edit struct {
	start, end int
	with       []byte
	// movesCommas says that a member is added or removed.
	movesCommas bool
}

func removal(n *node) edit { return edit{start: n.start, end: n.end, movesCommas: true} }

// separators is what may stand between two members of JSON.
const separators = ", \t\r\n"

func isSeparator(json []byte) bool { return len(bytes.TrimLeft(json, separators)) == 0 }

// Replace puts another value, encoded in the message's form, in the place of one that is there.
func (v Value) Replace(encoded []byte) {
	if v.node == nil {
		return
	}
	m := v.message
	e := edit{start: v.node.from, end: v.node.end, with: encoded}
	if m.Form.protobuf {
		number, _, _ := protowire.ConsumeTag(m.data[v.node.start:])
		e.start, e.with = v.node.start, appendProtoField(nil, number, encoded)
	}
	m.edits = append(m.edits, e)
}

// SetText replaces a string.
func (v Value) SetText(text string) {
	encoded := bytes.ToValidUTF8([]byte(text), []byte("\ufffd"))
	if !v.inProtobuf() {
		encoded, _ = jsontext.AppendQuote(nil, encoded) // it is valid UTF-8
	}
	v.Replace(encoded)
}

// Remove takes a member out of its object, or an element out of its list.
func (v Value) Remove() {
	switch m := v.message; {
	case v.node == nil:
	case m.Form.protobuf && v.node.isList: // other fields may lie between its elements
		for element := range v.Elements() {
			element.Remove()
		}
	case len(m.edits) > 0 && m.edits[len(m.edits)-1].removesUpTo(m, v.node.start):
		m.edits[len(m.edits)-1].end = v.node.end // so that a run of elements takes one edit
	default:
		m.edits = append(m.edits, removal(v.node))
	}
}

// removesUpTo reports whether the edit removes the member right before an offset.
func (e edit) removesUpTo(m *Message, offset int) bool {
	if m.Form.protobuf { // where the field before may also be the last one inside another
		return false
	}
	return e.movesCommas && e.with == nil && e.end <= offset && isSeparator(m.data[e.end:offset])
}

// Add gives an object a member that it lacks. The value is encoded in the message's form.
func (v Value) Add(name string, encoded []byte) {
	m, f := v.message, v.node.of.field(name)
	e := edit{start: v.node.end - 1, with: slices.Concat([]byte(`"`+f.names[m.Form.dialect]+`":`), encoded), movesCommas: true}
	if m.Form.protobuf { // the offset just before the object is the start of no field
		e.start, e.with = v.node.from-1, appendProtoField(nil, f.numbers[m.Form.dialect], encoded)
	}
	e.end = e.start
	m.edits = append(m.edits, e)
}

func appendProtoField(message []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
}

// Edited reports whether the message has an edit.
func (m *Message) Edited() bool { return len(m.edits) > 0 }

// EditedSize returns about the most bytes that the message has with its edits.
func (m *Message) EditedSize() int { return m.editedSize(len(m.data)) }

func (m *Message) editedSize(unedited int) int {
	const roomForLengths = 16
	size := unedited
	for _, e := range m.edits {
		size += len(e.with) + roomForLengths - (e.end - e.start)
	}
	return max(size, 0) // edits may overlap
}

// AppendEdited appends the message with its edits. Without any, that is the bytes as they came.
func (m *Message) AppendEdited(to []byte) []byte { return m.appendEdited(to, 0, len(m.data)) }

// Edited returns a copy of an object with the edits inside it.
func (v Value) Edited() []byte {
	return v.message.appendEdited(make([]byte, 0, v.message.editedSize(len(v.Raw()))), v.node.from, v.node.end)
}

func (m *Message) appendEdited(to []byte, from, end int) []byte {
	if !m.Edited() {
		return append(to, m.data[from:end]...)
	}
	// Of two edits in one place the later counts, and of two that overlap the outer.
	edits := slices.DeleteFunc(slices.Concat(m.edits, m.twins), func(e edit) bool { return e.start < from-1 || e.end > end })
	slices.Reverse(edits)
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	if m.Form.protobuf {
		return appendEditedProtobuf(to, m.data, from, end, &edits)
	}

	atSeam := false // a comma may be missing or left over here
	add := func(piece []byte) {
		if atSeam && isSeparator(piece) {
			return
		}
		if atSeam {
			to, piece, atSeam = bytes.TrimRight(to, separators), bytes.TrimLeft(piece, separators), false
			if last := to[len(to)-1]; last != '{' && last != '[' && piece[0] != '}' && piece[0] != ']' {
				to = append(to, ',')
			}
		}
		to = append(to, piece...)
	}
	for _, e := range edits {
		if e.start >= from {
			add(m.data[from:e.start])
			atSeam = atSeam || e.movesCommas
			add(e.with)
			atSeam, from = atSeam || e.movesCommas, e.end
		}
	}
	add(m.data[from:end])
	return to
}

// appendEditedProtobuf appends the fields between two offsets, and uses up the edits among them.
// A field with an edit inside it gets its new length.
func appendEditedProtobuf(to, data []byte, from, end int, edits *[]edit) []byte {
	applyAt := func(offset int) (applied bool) {
		for ; len(*edits) > 0 && (*edits)[0].start <= offset; *edits = (*edits)[1:] {
			if e := (*edits)[0]; e.start == offset && (!applied || e.start == e.end) {
				to, applied = append(to, e.with...), true
			}
		}
		return applied
	}
	applyAt(from - 1)
	eachProtoField(data, from, end, func(f protoField) bool {
		switch {
		case applyAt(f.start):
		case len(*edits) == 0 || (*edits)[0].start >= f.end:
			to = append(to, data[f.start:f.end]...)
		default:
			to = protowire.AppendTag(to, f.number, protowire.BytesType)
			start := len(to)
			to = appendEditedProtobuf(to, data, f.from, f.end, edits)
			to = slices.Insert(to, start, protowire.AppendVarint(nil, uint64(len(to)-start))...) //nolint:gosec // a length
		}
		return true
	})
	return to
}

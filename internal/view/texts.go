package view

import (
	"cmp"
	"strings"
	"sync"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
)

// This file and the two beside it walk all that a message says, as opposed to what it is about. The walk
// follows the bytes, so it also meets what is repeated, misspelled or unknown.

// Text is one thing that a message says: a string, a key, a number, or the content of a file.
type Text struct {
	// Content is decoded, and is valid until the visitor returns. That must not change it.
	Content []byte
	// Key is the name under which the text stands in data, or nil.
	Key []byte
	// At is [Value.Offset] of a part's content, if the text is all of that and is in UTF-8. Otherwise it is 0.
	At int
	// IsUnreadable marks a file that is not text. It has no content.
	IsUnreadable bool
}

// Visitor is given each text. It returns what is to take the text's place, or nil.
type Visitor func(Text) (replacement []byte, _ error)

// Offset tells a value that is given from every other in its message.
func (v Value) Offset() int { return v.node.from }

// EditTexts visits the texts of a message in the order of its bytes, until the visitor fails. It leaves out ids,
// states, media types, push configs and the names of A2A's own members. It charges what it decodes, and its
// edits, to a reservation.
func (m *Message) EditTexts(held *buffer.Reservation, visit Visitor) error {
	if m.Err() != nil {
		return m.err
	}
	scratch := scratches.Get().(*scratch)
	defer scratches.Put(scratch)
	w := &walk{message: m, visit: visit, memory: &walkMemory{held: held}, decoded: scratch[:0]}
	if m.Form.protobuf {
		w.protoObject(0, len(m.data), m.root.of)
	} else {
		w.jsonReader = m.jsonReader(0, len(m.data))
		w.typed(m.root.of)
	}
	return cmp.Or(w.err, held.Resize(w.memory.lasting))
}

// walk is one pass over the texts of a message.
type walk struct {
	jsonReader
	message *Message
	visit   Visitor
	memory  *walkMemory
	err     error
	// decoded is reused for each string with escapes.
	decoded []byte
}

// scratch has room for a usual text.
type scratch [4 << 10]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// walkMemory is what a walk has allocated. The walk of a file inside the message shares it.
type walkMemory struct {
	held *buffer.Reservation
	// lasting stays taken, and peak is the most that one text has needed for a while.
	lasting, peak int
}

// take charges memory, and reports whether the walk can go on.
func (w *walk) take(lasting, forNow int) bool {
	m := w.memory
	m.lasting, m.peak = m.lasting+lasting, max(m.peak, forNow)
	if w.err == nil {
		w.err = m.held.Resize(m.lasting + m.peak)
	}
	return w.err == nil
}

// say visits a text, and returns its replacement or nil.
func (w *walk) say(text Text) (replacement []byte) {
	if w.err == nil {
		replacement, w.err = w.visit(text)
	}
	// The replacement lasts in its encoding, which may be base64, and its edit is copied once.
	const sizeOfEdits = 128
	if replacement == nil || !w.take(QuotedLength(replacement)*4/3+sizeOfEdits, len(text.Content)+len(replacement)) {
		return nil
	}
	return replacement
}

func (w *walk) edit(start, end int, with []byte) {
	w.message.edits = append(w.message.edits, edit{start: start, end: end, with: with})
}

// part collects the members of a part that can be read only once its media type is known.
type part struct {
	mediaType string
	files     []protoField
}

func (p *part) noteMediaType(mediaType string) {
	if !IsTextType(p.mediaType) {
		p.mediaType = mediaType
	}
}

// isIDName reports whether a member that no type describes holds one of A2A's ids.
func isIDName(key []byte) bool {
	if len(key) > len("artifact_id") {
		return false
	}
	name := strings.ToLower(strings.ReplaceAll(string(key), "_", ""))
	return name == "taskid" || name == "contextid" || name == "messageid" || name == "artifactid"
}

package view

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient has JSON read as users wrote it. What they put in text, data and metadata is
// theirs, repeated keys and half surrogate pairs included.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// maxIndexed is the most values that one pass remembers inside lists. A longer list is read
// again when it is asked for, one element at a time, so a view's own memory stays small.
const maxIndexed = 256

// jsonReader is one pass over a span of a message's JSON.
type jsonReader struct {
	message *Message
	decoder jsontext.Decoder
	source  bytes.Buffer
	// base is where the span begins in the message.
	base   int
	broken bool
	// room is how many more values the pass may remember inside lists.
	room int
	// open holds the members of the objects and lists that have not ended yet.
	open []node
	// keyBytes holds, for each depth, the length of the keys that lead to the current value.
	keyBytes [maxDepth + 1]int
}

var jsonReaders = sync.Pool{New: func() any { return new(jsonReader) }}

// newJSONReader returns a reader, which must be released.
func (m *Message) newJSONReader(from, end int) *jsonReader {
	r := jsonReaders.Get().(*jsonReader)
	r.message, r.base, r.broken, r.room = m, from, false, maxIndexed
	r.source = *bytes.NewBuffer(m.data[from:end]) // the decoder reads a Buffer in place
	r.decoder.Reset(&r.source, lenient...)
	return r
}

func (r *jsonReader) release() {
	r.message, r.source = nil, bytes.Buffer{}
	r.decoder.Reset(&r.source)
	jsonReaders.Put(r)
}

// readJSON checks the syntax of the whole message, and finds the members of its objects.
func (m *Message) readJSON() {
	if !utf8.Valid(m.data) {
		m.root.end = 0
		m.fail(BadSyntax, "the body is not UTF-8")
		return
	}
	r := m.newJSONReader(0, len(m.data))
	defer r.release()
	if m.isResponse { // most are read only for their ids, whereas the rules see a request's parts
		r.room = 0
	}
	m.root = r.value(m.root)
	if r.broken {
		return
	}
	if _, err := r.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		m.fail(BadSyntax, "the body goes on after its JSON value")
	}
}

func (r *jsonReader) offset() int { return r.base + int(r.decoder.InputOffset()) }

// nextOffset returns where the next key or value begins.
func (r *jsonReader) nextOffset() int {
	at, data := r.offset(), r.message.data
	for at < len(data) && (data[at] <= ' ' || data[at] == ':' || data[at] == ',') {
		at++
	}
	return at
}

// token reads one token, and reports whether the pass can go on.
func (r *jsonReader) token() bool {
	if r.broken {
		return false
	}
	m, before := r.message, r.offset()
	_, err := r.decoder.ReadToken()
	switch depth := r.decoder.StackDepth(); {
	case err != nil:
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			before = r.base + int(syntax.ByteOffset)
		}
		m.fail(BadSyntax, "the body is not valid JSON (at byte %d)", before)
	case depth > 2*maxDepth || depth > maxDepth && !m.isResponse:
		m.failTooDeep()
	case len(m.data) > maxKeyBytes && !m.isResponse && depth > 0 && r.keysTooLong(depth, before):
		m.fail(OverLimit, "a JSON key, with those around it, is longer than %d bytes", maxKeyBytes)
	default:
		return true
	}
	r.broken = true
	return false
}

// keysTooLong follows the read of a token that began at an offset.
func (r *jsonReader) keysTooLong(depth, start int) bool {
	switch container, tokens := r.decoder.StackIndex(depth); {
	case tokens == 0:
		r.keyBytes[depth] = r.keyBytes[depth-1]
	case container == '{' && tokens%2 == 1:
		r.keyBytes[depth] = r.keyBytes[depth-1] + len(bytes.TrimLeft(r.message.data[start:r.offset()], separators))
	}
	return r.keyBytes[depth] > maxKeyBytes
}

// more reports whether the open object or list has a further member. If not, it reads its end.
func (r *jsonReader) more() bool {
	if kind := r.decoder.PeekKind(); kind == '}' || kind == ']' {
		r.token()
		return false
	}
	return !r.broken
}

// value reads the next value, and completes a node whose type is set.
func (r *jsonReader) value(n node) node {
	n.from, n.kind = r.nextOffset(), r.decoder.PeekKind()
	first := len(r.open)
	switch {
	case n.of != nil && n.kind == '{' && !n.isList:
		n.hasUnknown = r.object(n.of)
	case n.of != nil && n.kind == '[' && n.isList && r.room > 0:
		n.isIndexed = r.list(n.spelling)
	default:
		r.skip()
	}
	n.end = max(n.from, r.offset())
	if members := r.open[first:]; len(members) > 0 && (n.isIndexed || !n.isList) {
		n.members = slices.Clone(members)
	}
	clear(r.open[first:])
	r.open = r.open[:first]
	return n
}

func (r *jsonReader) skip() {
	depth := r.decoder.StackDepth()
	for r.token() && r.decoder.StackDepth() > depth {
		continue
	}
}

// key reads the name of a member. It returns that with its quotes, and where it begins.
func (r *jsonReader) key() (quoted []byte, start int) {
	start = r.nextOffset()
	if !r.token() {
		return []byte(`""`), start
	}
	return r.message.data[start:r.offset()], start
}

// maxKeyLength is above any way to write a name of the protocol.
const maxKeyLength = 1024

func unquoteKey(quoted []byte) []byte {
	if len(quoted) > maxKeyLength || bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	key, _ := jsontext.AppendUnquote(nil, quoted) // half a surrogate pair spells no name
	return key
}

// object remembers the members that a type knows, and reports whether there are others.
func (r *jsonReader) object(of *Type) (hasUnknown bool) {
	first := len(r.open)
	for r.token(); r.more(); {
		quoted, start := r.key()
		name, proper := of.lookUp(unquoteKey(quoted))
		if name == nil {
			hasUnknown = true
			r.skip()
			continue
		}
		member := r.value(node{spelling: name, of: name.of, isList: name.repeated, start: start, misspelled: !proper})
		switch i := slices.IndexFunc(r.open[first:], func(other node) bool { return other.spelling == name }); {
		case r.broken:
		case i < 0:
			r.open, r.room = append(r.open, member), r.room-1
		default:
			r.noteRepeat(&r.open[first+i], &member)
		}
	}
	return hasUnknown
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
func (r *jsonReader) list(name *spelling) (isIndexed bool) {
	isIndexed = true
	for r.token(); r.more(); {
		if r.room <= 0 {
			isIndexed = false
			r.skip()
			continue
		}
		element := r.value(node{spelling: name, of: name.of, start: r.nextOffset()})
		r.open, r.room = append(r.open, element), r.room-1
	}
	return isIndexed
}

// eachInJSON reads the elements of an array, or the members of an object with their quoted
// names, one at a time. Each is read as a value of a type, unless that is nil.
func (m *Message) eachInJSON(container *node, of *Type, visit func(quoted []byte, n *node) bool) {
	r := m.newJSONReader(container.from, container.end)
	defer r.release()
	for r.token(); r.more(); {
		n := node{of: of, start: r.nextOffset()}
		var quoted []byte
		if m.data[container.from] == '{' {
			quoted, _ = r.key()
		}
		r.room = maxIndexed
		n = r.value(n)
		if m.err != nil || !visit(quoted, &n) {
			return
		}
	}
}

package bridge

import (
	"bytes"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// translator writes one message in the version of its receiver. It reads the
// names and shapes of both versions, whichever the sender claims to speak.
//
// It keeps its first error and does nothing after that, so that its users need
// check only once.
type translator struct {
	call       *protocol.Call
	from, to   protocol.Version
	isResponse bool
	// historyLength is the most messages that a task may keep.
	historyLength int

	out buffer.Buffer
	err error
}

// 0.3 has two forms of JSON. Over HTTP+JSON it is that of its proto file, which only an
// agent's interface ever has here.
func (t *translator) writesProto03() bool { return !t.isResponse && t.agentHasProto03() }
func (t *translator) readsProto03() bool  { return t.isResponse && t.agentHasProto03() }

func (t *translator) agentHasProto03() bool {
	via := t.call.Endpoint.Via
	return via.Binding == protocol.REST && via.Version == protocol.V03
}

// fieldError is a fault in the message that is translated.
type fieldError struct{ field, why string }

func (e *fieldError) Error() string { return e.field + " " + e.why }

func (t *translator) fail(field, why string) {
	if t.err == nil {
		t.err = &fieldError{field, why}
	}
}

// require fails if a member is missing or empty.
func (t *translator) require(field string, v value) {
	if v.blank() {
		t.fail(field, "is required")
	}
}

// failure returns the translation's error as the client gets it, or nil.
func (t *translator) failure() *protocol.Error {
	if t.isResponse {
		return upstream.ResponseMemoryError(t.err)
	}
	if fault, ok := errors.AsType[*fieldError](t.err); ok {
		return &protocol.Error{Reason: protocol.InvalidParams, Message: fault.Error(), Field: fault.field}
	}
	return upstream.RequestMemoryError(t.err)
}

// expect makes room for a message of about a size. It is only a hint: what does
// not fit fails when it is written.
func (t *translator) expect(size int) { _ = t.out.Grow(size) }

func (t *translator) write(text string) {
	if t.err == nil {
		_, t.err = t.out.WriteString(text)
	}
}

// copy writes a value as it is.
func (t *translator) copy(v value) {
	switch {
	case t.err != nil:
	case t.isResponse && t.call.Binding == protocol.GRPC && (bytes.Contains(v, []byte(`\ud`)) || bytes.Contains(v, []byte(`\uD`))):
		// Protobuf cannot hold half a surrogate pair, which an agent sends if it
		// cuts a text inside an emoji. Formatting replaces it.
		t.err = t.out.Append(len(v), func(out []byte) ([]byte, error) { return jsontext.AppendFormat(out, []byte(v), wire.Lenient) })
	default:
		_, t.err = t.out.Write(v)
	}
}

// comma separates what follows from an earlier member or element.
func (t *translator) comma() {
	if written := t.out.Bytes(); len(written) > 0 && written[len(written)-1] != '{' && written[len(written)-1] != '[' {
		t.write(",")
	}
}

// name starts a member.
func (t *translator) name(name string) {
	t.comma()
	t.write(`"`)
	t.write(name)
	t.write(`":`)
}

// open starts a member that is an object, and close ends an object.
func (t *translator) open(name string) { t.name(name); t.write("{") }
func (t *translator) close()           { t.write("}") }

// literal writes a member whose value is given as JSON.
func (t *translator) literal(name, json string) {
	t.name(name)
	t.write(json)
}

// number writes a member that is a whole number.
func (t *translator) number(name string, n int) { t.literal(name, strconv.Itoa(n)) }

// string writes a member from a Go string, unless that is empty.
func (t *translator) string(name, text string) {
	if text != "" {
		quoted, _ := jsontext.AppendQuote(nil, text) // it came from JSON, or has been checked
		t.text(name, quoted)
	}
}

// text copies a member that is a string, unless it is blank.
func (t *translator) text(name string, v value) {
	if !v.blank() {
		t.requiredText(name, v)
	}
}

// requiredText copies a member that is a string, and writes an empty one for none.
func (t *translator) requiredText(name string, v value) {
	t.name(name)
	t.stringValue(name, v.or(value(`""`)))
}

func (t *translator) stringValue(field string, v value) {
	if v.kind() != '"' {
		t.fail(field, "must be a string")
	}
	t.copy(v)
}

// texts copies a member that is an array of strings, if it is given.
func (t *translator) texts(name string, array value) {
	t.list(name, array, func(t *translator, element value) { t.stringValue(name, element) })
}

// list writes a member that is an array, if it is given.
func (t *translator) list(name string, array value, writeElement func(*translator, value)) {
	if array.given() {
		t.requiredList(name, array, 0, writeElement)
	}
}

// requiredList writes a member that is an array, without its first skip elements.
// It writes an empty array for none.
func (t *translator) requiredList(name string, array value, skip int, writeElement func(*translator, value)) {
	t.name(name)
	t.write("[")
	t.each(name, array, func(element value) {
		if skip--; skip < 0 {
			t.comma()
			writeElement(t, element)
		}
	})
	t.write("]")
}

// metadata copies the member of that name, if it is given.
func (t *translator) metadata(v value) {
	if !v.given() {
		return
	}
	if v.kind() != '{' {
		t.fail("metadata", "must be an object")
	}
	t.name("metadata")
	t.copy(v)
}

// kind writes the member by which 0.3 tells objects apart.
func (t *translator) kind(kind string) {
	if t.to == protocol.V03 && !t.writesProto03() {
		t.name("kind")
		t.write(`"`)
		t.write(kind)
		t.write(`"`)
	}
}

// joinLines puts JSON on one line, in place. In valid JSON a line break can only
// be white space.
func joinLines(json []byte) {
	for _, lineBreak := range []byte("\n\r") {
		for rest := json; ; {
			i := bytes.IndexByte(rest, lineBreak)
			if i < 0 {
				break
			}
			rest[i], rest = ' ', rest[i:]
		}
	}
}

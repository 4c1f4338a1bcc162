package view

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
)

// This file checks the syntax of JSON (RFC 8259) while it steps through it. A general decoder looks
// at each byte of a string by itself, which takes most of the time of a large call.
// FuzzJSONSyntax holds this one to the verdicts of package jsontext.
//
// What users put in text, data and metadata is theirs, so repeated keys and half surrogate pairs pass.

// jsonReader is one pass over a span of a message's JSON. It stops at the first fault.
type jsonReader struct {
	message *Message
	// data is the message up to the end of the span, and at is the offset of what comes next.
	data      []byte
	at, depth int
	broken    bool
	// values counts the members and elements that have been read.
	values int
	// room is how many more values the pass may remember inside lists.
	room int
}

func (m *Message) jsonReader(from, end int) jsonReader {
	return jsonReader{message: m, data: m.data[:end], at: from, room: maxIndexed}
}

// require ends the pass with a syntax error, unless a condition holds.
func (r *jsonReader) require(holds bool) {
	if !holds && !r.broken {
		r.message.fail(BadSyntax, "the body is not valid JSON (at byte %d)", r.at)
		r.broken = true
	}
}

// peek skips white space, and returns the next byte. That is 0 at the end.
func (r *jsonReader) peek() byte {
	for ; r.at < len(r.data); r.at++ {
		if c := r.data[r.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

// take reads a byte if it is the very next one.
func (r *jsonReader) take(c byte) bool {
	if r.at == len(r.data) || r.data[r.at] != c {
		return false
	}
	r.at++
	return true
}

// takeSign is take for punctuation, which white space may precede.
func (r *jsonReader) takeSign(c byte) bool { return r.peek() == c && r.take(c) }

// skip reads a value, and remembers nothing of it.
func (r *jsonReader) skip() {
	switch r.peek() {
	case '{', '[':
		r.each(func([]byte, int) bool {
			r.skip()
			return true
		})
	case '"':
		r.text()
	case 't':
		r.word("true")
	case 'f':
		r.word("false")
	case 'n':
		r.word("null")
	default:
		r.number()
	}
}

// each reads the object or the array that has been peeked at. It leaves each value to readValue, with
// its quoted key and the offset at which the two begin, until that returns false.
func (r *jsonReader) each(readValue func(key []byte, start int) bool) {
	closer := byte('}')
	if !r.take('{') && r.take('[') {
		closer = ']'
	}
	r.depth++
	if r.depth > 2*maxDepth || r.depth > maxDepth && !r.message.isResponse {
		r.message.failTooDeep()
		r.broken = true
	}
	for more := r.peek() != closer; more; more = r.takeSign(',') {
		r.peek()
		start, key := r.at, []byte(nil)
		if closer == '}' {
			key = r.key()
		}
		r.values++
		if r.broken || !readValue(key, start) {
			return
		}
	}
	r.require(r.takeSign(closer))
	r.depth--
}

// key reads a member up to its value, and returns its name with the quotes.
func (r *jsonReader) key() []byte {
	start := r.at
	r.text()
	quoted := r.data[start:r.at]
	if len(quoted) > maxKeyBytes && !r.message.isResponse {
		r.message.fail(OverLimit, "a JSON key is longer than %d bytes", maxKeyBytes)
		r.broken = true
	}
	r.require(r.takeSign(':'))
	return quoted
}

func (r *jsonReader) word(word string) {
	r.require(bytes.HasPrefix(r.data[r.at:], []byte(word)))
	r.at = min(r.at+len(word), len(r.data))
}

func (r *jsonReader) number() {
	r.take('-')
	if !r.take('0') {
		r.digits()
	}
	if r.take('.') {
		r.digits()
	}
	if r.take('e') || r.take('E') {
		_ = r.take('+') || r.take('-')
		r.digits()
	}
}

func (r *jsonReader) digits() {
	start := r.at
	for r.at < len(r.data) && '0' <= r.data[r.at] && r.data[r.at] <= '9' {
		r.at++
	}
	r.require(r.at > start)
}

func (r *jsonReader) text() {
	r.require(r.take('"'))
	if !r.broken {
		r.at += contentLength(r.data[r.at:])
		r.require(r.take('"'))
	}
}

// isShortEscape has the bytes that complete an escape right after its backslash.
var isShortEscape = [256]bool{'"': true, '\\': true, '/': true, 'b': true, 'f': true, 'n': true, 'r': true, 't': true}

// contentLength returns the number of bytes before the first quote that is not escaped, or the first fault.
func contentLength(text []byte) int {
	rest := text
	for {
		for len(rest) >= 8 {
			if found := specialBytes(binary.LittleEndian.Uint64(rest)); found != 0 {
				rest = rest[bits.TrailingZeros64(found)/8:]
				break
			}
			rest = rest[8:]
		}
		switch {
		case len(rest) > 1 && rest[0] == '\\' && isShortEscape[rest[1]]:
			rest = rest[2:]
		case len(rest) > 5 && rest[0] == '\\' && rest[1] == 'u' && isHex(rest[2:6]):
			rest = rest[6:]
		case len(rest) > 0 && rest[0] >= ' ' && rest[0] != '"' && rest[0] != '\\':
			rest = rest[1:]
		default:
			return len(text) - len(rest)
		}
	}
}

func isHex(digits []byte) bool {
	var unit [2]byte
	_, err := hex.Decode(unit[:], digits)
	return err == nil
}

// specialBytes tests eight bytes at once. The lowest bit that it returns is in the first quote, backslash
// or control character.
func specialBytes(word uint64) uint64 {
	// Taking x from a byte below x sets its high bit. One XOR turns a quote into the byte just above the
	// control characters, and the other a backslash into 0. Bytes whose high bit was set before are masked out.
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	return (((word ^ 2*ones) - 0x21*ones) | ((word ^ '\\'*ones) - ones)) &^ word & highBits
}

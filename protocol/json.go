package protocol

import (
	"bytes"
	"errors"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// What users put in text, data and metadata is theirs, repeated keys and half
// surrogate pairs included. The shapes are strict about the protocol's own keys.
// What is written again keeps its escapes.
var jsonOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true)}

// CheckJSON refuses a body that is not one JSON value within the limits of a request.
func CheckJSON(body []byte) *Error {
	s := newScan(nil)
	defer s.release()
	s.readJSON(body, func() { s.skip() })
	return s.err
}

// readJSON runs read over data, which must be exactly one JSON value.
func (s *scan) readJSON(data []byte, read func()) {
	if !utf8.Valid(data) {
		s.abort(Errorf(ParseError, "the body is not UTF-8"))
		return
	}
	s.input, s.source = data, *bytes.NewBuffer(data) // the decoder reads a Buffer in place
	s.dec.Reset(&s.source, jsonOptions...)
	read()
	if !s.broken {
		if _, err := s.dec.ReadToken(); !errors.Is(err, io.EOF) {
			s.abort(Errorf(ParseError, "the body goes on after its JSON value"))
		}
	}
	s.input = nil
}

// abort ends the pass. Its error replaces an earlier one, which may only have
// been a symptom.
func (s *scan) abort(err *Error) {
	if !s.broken {
		s.err, s.broken = err, true
	}
}

// check aborts on a syntax error. The decoder's own text would quote the body.
func (s *scan) check(err error) bool {
	if err != nil && !s.broken {
		offset := s.dec.InputOffset()
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			offset = syntax.ByteOffset
		}
		s.abort(Errorf(ParseError, "the body is not valid JSON (at byte %d)", offset))
	}
	return !s.broken
}

func (s *scan) token() bool {
	if s.broken {
		return false
	}
	start := s.dec.InputOffset()
	_, err := s.dec.ReadToken()
	if depth := s.dec.StackDepth(); depth > s.depthLimit() {
		s.abort(tooDeep())
	} else if !s.isResponse && len(s.input) > maxKeyBytes && depth > 0 && err == nil {
		s.limitKeys(depth, start)
	}
	return s.check(err)
}

// limitKeys follows the read of a token that began at an offset. Only an input that
// is longer than the limit needs it.
func (s *scan) limitKeys(depth int, start int64) {
	switch container, tokens := s.dec.StackIndex(depth); {
	case tokens == 0:
		s.keyBytes[depth] = s.keyBytes[depth-1]
	case container == '{' && tokens%2 == 1:
		if s.keyBytes[depth] = s.keyBytes[depth-1] + len(s.since(start)); s.keyBytes[depth] > maxKeyBytes {
			s.abort(Errorf(InvalidRequest, "a JSON key, with those around it, is longer than %d bytes", maxKeyBytes))
		}
	}
}

// skip passes over the next value and returns its text.
func (s *scan) skip() []byte {
	start, depth := s.dec.InputOffset(), s.dec.StackDepth()
	for s.token() && s.dec.StackDepth() > depth {
		continue
	}
	return s.since(start)
}

// since returns the value that was read from an offset on.
func (s *scan) since(start int64) []byte {
	read := s.input[start:s.dec.InputOffset()]
	for len(read) > 0 && (read[0] <= ' ' || read[0] == ':' || read[0] == ',') { // far cheaper than bytes.TrimLeft
		read = read[1:]
	}
	return read
}

// unquote decodes a JSON string, and fails on half a surrogate pair, which
// servers decode differently.
func unquote(quoted []byte) ([]byte, bool) {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1], true
	}
	plain, err := jsontext.AppendUnquote(nil, quoted)
	return plain, err == nil
}

// object reads an object against a shape, and a few more fields.
func (s *scan) object(sh, more shape) {
	if s.dec.PeekKind() != '{' {
		if s.skip(); !s.broken {
			s.invalid("must be an object")
		}
		return
	}
	s.token()
	var seen [maxFields]struct{ key, value []byte }
	for !s.broken && s.dec.PeekKind() != '}' {
		start := s.dec.InputOffset()
		if !s.token() {
			return
		}
		key, _ := unquote(s.since(start))
		i, exact := sh.find(key)
		var f *field
		if i >= 0 {
			f = &sh[i]
		} else if i, exact = more.find(key); i >= 0 {
			f, i = &more[i], len(sh)+i
		} else {
			s.skip()
			continue
		}

		s.path = append(s.path, f.name)
		if !exact {
			s.invalid("is misspelled as %s, which servers read differently", quote(string(key)))
		}
		if first := &seen[i]; first.key == nil && exact {
			start = s.dec.InputOffset()
			s.member(f)
			first.key, first.value = key, s.since(start)
		} else if value := s.skip(); bytes.Equal(key, first.key) || !bytes.Equal(value, first.value) {
			// Both spellings with one value leave no doubt; anything else does.
			s.invalid("is given more than once")
		}
		s.path = s.path[:len(s.path)-1]
	}
	s.token()
}

func (s *scan) member(f *field) {
	kind := s.dec.PeekKind()
	switch {
	case kind == 'n', f.lenient && kind != '{':
		s.skip()
	case !f.repeated:
		s.value(f)
	case kind != '[':
		s.skip()
		s.invalid("must be an array")
	default:
		s.token()
		for !s.broken && s.dec.PeekKind() != ']' {
			s.value(f)
		}
		s.token()
	}
}

func (s *scan) value(f *field) {
	if f.take == nil || f.read != nil {
		s.inside(f, func() {
			switch {
			case f.read != nil:
				f.read(s)
			case f.fields != nil:
				s.object(*f.fields, nil)
			default:
				s.skip()
			}
		})
		return
	}
	// JavaScript servers turn any value into a string: ["T"] would name task T.
	kind, raw := s.dec.PeekKind(), s.skip()
	switch {
	case s.broken:
	case kind == '0' && f.numeric:
		s.take(f, string(raw))
	case kind != '"':
		s.invalid("must be a string")
	case len(raw) > len(`\u0000`)*maxURLLength+len(`""`): // too long however it is escaped, so spare the copy
		s.invalid("is longer than %d bytes", f.maxLength())
	default:
		if plain, ok := unquote(raw); ok {
			s.take(f, string(plain))
		} else {
			s.invalid("is not valid Unicode")
		}
	}
}

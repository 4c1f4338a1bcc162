package wire

import (
	"bytes"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Lenient has JSON read as users wrote it. What they put in text, data and metadata is
// theirs, repeated keys and half surrogate pairs included.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// scanner reads JSON in place.
type scanner struct {
	jsontext.Decoder
	source bytes.Buffer
	input  []byte
}

var scanners = sync.Pool{New: func() any { return new(scanner) }}

func newScanner(input []byte) *scanner {
	s := scanners.Get().(*scanner)
	s.input, s.source = input, *bytes.NewBuffer(input)
	s.Reset(&s.source, Lenient)
	return s
}

func (s *scanner) release() {
	s.input, s.source = nil, bytes.Buffer{}
	s.Reset(&s.source)
	scanners.Put(s)
}

// next returns the next name or value, as a part of the input.
func (s *scanner) next() ([]byte, error) {
	read, err := s.ReadValue()
	end := int(s.InputOffset())
	return s.input[end-len(read) : end : end], err
}

// Walk visits the elements of a JSON array, or the members of an object with their quoted
// names, until visit returns false. It neither copies nor decodes any of them.
func Walk(container []byte, visit func(name, element []byte) bool) error {
	s := newScanner(container)
	defer s.release()
	opening, err := s.ReadToken()
	isObject := opening.Kind() == '{'
	for err == nil && s.PeekKind() != '}' && s.PeekKind() != ']' {
		var name, element []byte
		if isObject {
			name, err = s.next()
		}
		if err == nil {
			element, err = s.next()
		}
		if err == nil && !visit(name, element) {
			break
		}
	}
	return err
}

// CountValues counts the values in valid JSON, until there are more than a number.
func CountValues(json []byte, most int) (values int) {
	s := newScanner(json)
	defer s.release()
	for values <= most {
		container, length := s.StackIndex(s.StackDepth())
		token, err := s.ReadToken()
		if err != nil {
			break
		}
		if isName := container == '{' && length%2 == 0; !isName && token.Kind() != ']' {
			values++
		}
	}
	return values
}

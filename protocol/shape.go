package protocol

import (
	"bytes"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"
)

// A shape lists the fields of one message that a decision depends on. The JSON,
// query and protobuf readers all follow it, so each rule exists once. Whatever
// it does not list is only checked for syntax and depth.
type shape []field

// maxFields bounds a shape, so that readers keep their state on the stack.
const maxFields = 13

type field struct {
	name     string           // in lowerCamelCase
	snake    string           // the other spelling that ProtoJSON accepts
	number   protowire.Number // 0 for a field that only JSON has
	repeated bool
	numeric  bool
	long     bool // may be maxURLLength long

	take         func(*scan, string) // receives a scalar
	fields       *shape              // of a nested message
	enter, leave func(*scan)         // run around a value that is not taken
	read         func(*scan)         // JSON only: reads the value itself
	decode       func(*scan, []byte) // protobuf only: decodes a message itself
	lenient      bool                // JSON only: ignore a value that is no object
}

func named(name string, number protowire.Number) field {
	var snake strings.Builder
	for _, r := range name {
		if unicode.IsUpper(r) {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(r))
	}
	return field{name: name, snake: snake.String(), number: number}
}

func text(name string, number protowire.Number, take func(*scan, string)) field {
	f := named(name, number)
	f.take = take
	return f
}

func nested(name string, number protowire.Number, fields shape) field {
	f := named(name, number)
	f.fields = &fields
	return f
}

func (f field) list() field {
	f.repeated = true
	return f
}

func (f field) around(enter, leave func(*scan)) field {
	f.enter, f.leave = enter, leave
	return f
}

func (f *field) maxLength() int {
	if f.long {
		return maxURLLength
	}
	return maxIDLength
}

// find returns the index of the field that some server would take key for, or
// -1, and whether key is one of its two proper spellings. Go servers fold case,
// Unicode included.
func (sh shape) find(key []byte) (index int, exact bool) {
	for i := range sh {
		if string(key) == sh[i].name || string(key) == sh[i].snake && len(key) > 0 {
			return i, true
		}
	}
	if bytes.IndexByte(key, '_') >= 0 || bytes.IndexByte(key, '-') >= 0 {
		key = bytes.Map(func(r rune) rune {
			if r == '_' || r == '-' {
				return -1
			}
			return r
		}, key)
	}
	for i := range sh {
		if len(key) >= len(sh[i].name) && bytes.EqualFold(key, []byte(sh[i].name)) {
			return i, false
		}
	}
	return -1, false
}

// protoStruct and protoValue are google.protobuf.Struct and Value. They are
// followed in protobuf for their depth alone.
var protoStruct, protoValue = func() (*shape, *shape) {
	object, value := &shape{}, &shape{}
	values := field{name: "values", number: 1, fields: value}.list()
	*object = shape{nested("fields", 1, shape{field{name: "value", number: 2, fields: value}.list()}).list()}
	*value = shape{field{name: "structValue", number: 5, fields: object}.list(), nested("listValue", 6, shape{values}).list()}
	return object, value
}()

// freeForm is a field whose content belongs to the user.
func freeForm(name string, number protowire.Number, content *shape) field {
	f := named(name, number)
	f.fields = content
	f.read = func(s *scan) { s.skip() }
	return f
}

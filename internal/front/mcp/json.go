package mcp

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// value is a value in JSON that is known to be valid, as it stands there. It is nil if it
// is absent. Reading it in place keeps numbers exact, and costs no memory.
type value []byte

func (v value) kind() jsontext.Kind { return jsontext.Value(v).Kind() }

// given reports whether the value is there, and is neither null nor the empty string.
// Models write both for an argument that they do not mean.
func (v value) given() bool { return len(v) > 0 && v[0] != 'n' && string(v) != `""` }

// members yields those of an object, with their quoted names.
func (v value) members(yield func(name, member value) bool) {
	if v.kind() == '{' {
		_ = wire.Walk(v, func(name, member []byte) bool { return yield(name, member) }) // the JSON is valid
	}
}

// elements yields those of an array.
func (v value) elements(yield func(value) bool) {
	if v.kind() == '[' {
		_ = wire.Walk(v, func(_, element []byte) bool { return yield(element) }) // the JSON is valid
	}
}

// fields returns the members of an object that the bridge has written, and so has only
// the protocol's few.
func (v value) fields() map[string]value {
	fields := map[string]value{}
	for name, member := range v.members {
		fields[name.text()] = member
	}
	return fields
}

// appendText adds the content of a string to text, and nothing for any other value.
func (v value) appendText(text []byte) []byte {
	if v.kind() == '"' {
		text, _ = jsontext.AppendUnquote(text, v) // half a surrogate pair becomes U+FFFD
	}
	return text
}

func (v value) text() string { return string(v.appendText(nil)) }

// quoted returns text as a JSON string.
func quoted(text string) value {
	encoded, _ := jsontext.AppendQuote(nil, text) // what is not UTF-8 becomes U+FFFD
	return encoded
}

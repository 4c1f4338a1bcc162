package bridge

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file takes JSON apart without copying or decoding any of it.

// value is a JSON value as it stands in its document. It is nil if it is absent.
type value []byte

func (v value) kind() jsontext.Kind { return jsontext.Value(v).Kind() }

// given reports whether the value is there and not null.
func (v value) given() bool { return len(v) > 0 && v[0] != 'n' }

// blank reports whether the value is absent, null or the empty string.
func (v value) blank() bool { return !v.given() || string(v) == `""` }

// or returns the value if it is given, and otherwise the other one.
func (v value) or(other value) value {
	if v.given() {
		return v
	}
	return other
}

// walk visits the elements of an array, or the members of an object with their
// quoted names, until the translation fails. It takes an absent value for an
// empty one. The field is the value's own name, for errors.
func (t *translator) walk(field string, v value, kind jsontext.Kind, visit func(name, element value)) {
	switch {
	case !v.given() || t.err != nil:
		return
	case v.kind() != kind && kind == '[':
		t.fail(field, "must be an array")
		return
	case v.kind() != kind:
		t.fail(field, "must be an object")
		return
	}
	err := wire.Walk(v, func(name, element []byte) bool {
		visit(name, element)
		return t.err == nil
	})
	if err != nil {
		t.fail(field, "is not valid JSON")
	}
}

// each visits the elements of an array.
func (t *translator) each(field string, array value, visit func(value)) {
	t.walk(field, array, '[', func(_, element value) { visit(element) })
}

// count returns the number of elements in an array.
func (t *translator) count(field string, array value) (n int) {
	t.each(field, array, func(value) { n++ })
	return n
}

// object holds the members of a JSON object that a translation has asked for.
type object struct {
	names  []string
	values [10]value
}

// get returns a member, which must be one of those asked for.
func (o *object) get(name string) value { return o.values[slices.Index(o.names, name)] }

// object finds the named members. Others are ignored, as §5.7 asks.
func (t *translator) object(field string, v value, names ...string) object {
	o := object{names: names}
	t.walk(field, v, '{', func(quoted, member value) {
		key := keyOf(quoted)
		i := slices.IndexFunc(names, func(name string) bool { return spells(key, name) })
		switch {
		case i < 0:
		case !o.values[i].given():
			o.values[i] = member
		case member.given() && !bytes.Equal(o.values[i], member):
			t.fail(names[i], "is given more than once")
		}
	})
	return o
}

// maxKeyLength is above any way to write a name of the protocol.
const maxKeyLength = 256

func keyOf(quoted value) []byte {
	if len(quoted) > maxKeyLength || bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	key, _ := jsontext.AppendUnquote(nil, quoted) // a key that is no Unicode spells no name
	return key
}

// spells reports whether key is the name, in any ASCII case and with or without
// underscores.
func spells(key []byte, name string) bool {
	const caseBit = 'a' - 'A'
	for _, c := range key {
		switch isLetter := c|caseBit >= 'a' && c|caseBit <= 'z'; {
		case c == '_':
		case name != "" && (c == name[0] || isLetter && c^caseBit == name[0]):
			name = name[1:]
		default:
			return false
		}
	}
	return name == ""
}

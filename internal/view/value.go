package view

import (
	"iter"
)

// Value is a place in a message, which may be absent. The zero Value is absent too. It is
// valid for as long as the message's bytes are.
type Value struct {
	message *Message
	node    *node
	// parent and name lead to the value, for its path.
	parent *node
	name   string
}

// Literal returns a value that holds some bytes as they are, as a text or a file.
func Literal(content []byte) Value {
	m := &Message{Form: Protobuf, data: content, isRead: true, root: node{end: len(content), kind: withLength}}
	return m.Root()
}

// Raw returns the value as it is encoded, or nil if it is absent.
func (v Value) Raw() []byte {
	if v.node == nil {
		return nil
	}
	return v.message.data[v.node.from:v.node.end:v.node.end]
}

func (v Value) inProtobuf() bool { return v.message != nil && v.message.Form.protobuf }

// is reports whether the value is of the kind of JSON that begins with a byte. Protobuf does not tell a text from an object.
func (v Value) is(kind byte) bool {
	return v.node != nil && (v.node.kind == kind || v.node.kind == withLength && (kind == '"' || kind == '{'))
}

// Given reports whether the value is there, and is not null.
func (v Value) Given() bool { return v.node != nil && !v.is('n') }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return v.is('{') }

// IsText reports whether the value is a string.
func (v Value) IsText() bool { return v.is('"') }

// IsList reports whether the value is an array.
func (v Value) IsList() bool { return v.is('[') || v.inProtobuf() && v.node != nil && v.node.isList }

// Blank reports whether the value is absent, null or the empty string.
func (v Value) Blank() bool {
	if v.inProtobuf() {
		return len(v.Raw()) == 0
	}
	return !v.Given() || string(v.Raw()) == `""`
}

// Empty reports whether the value is blank, or is an object or an array that holds nothing.
func (v Value) Empty() bool {
	switch raw := v.Raw(); {
	case v.inProtobuf() && v.IsList():
		return false
	case v.Blank():
		return true
	default:
		return !v.inProtobuf() && (v.IsObject() || v.IsList()) && isSeparator(raw[1:max(1, len(raw)-1)])
	}
}

// Or returns the value if it is given, and otherwise the other one.
func (v Value) Or(other Value) Value {
	if v.Given() {
		return v
	}
	return other
}

// known returns the members of an object that its type knows.
func (v Value) known() []node {
	if v.IsObject() && !v.node.isList {
		return v.node.members
	}
	if v.Given() {
		v.Fail("must be an object")
	}
	return nil
}

func (v Value) member(n *node) Value {
	found := Value{message: v.message, node: n, parent: v.node, name: n.spelling.key}
	if n.repeated {
		found.Fail("is given more than once")
	}
	return found
}

// Get returns a member of an object. If the object has it under several names, such as "parts"
// and "content", the name of 1.0 counts.
func (v Value) Get(name string) Value {
	found, members := Value{message: v.message, parent: v.node, name: name}, v.known()
	for i := range members {
		if members[i].spelling.name != name {
			continue
		}
		if other := v.member(&members[i]); !found.Given() || other.Given() && other.node.spelling.rank < found.node.spelling.rank {
			found = other
		}
	}
	return found
}

// Exact is Get for a member that a decision rests on. It takes any spelling that servers read
// differently for a fault.
func (v Value) Exact(name string) Value {
	found, _ := v.nextExact(name, 0)
	return found
}

// Each is Exact for a member with several names. It yields the value under each of them.
func (v Value) Each(name string) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		found, next := v.nextExact(name, 0)
		for found.Given() && yield(found) {
			found, next = v.nextExact(name, next)
		}
	}
}

// nextExact searches the members from a position on, and also returns the position to go on from.
func (v Value) nextExact(name string, from int) (_ Value, next int) {
	members := v.known()
	for i := from; i < len(members); i++ {
		if members[i].spelling.name != name {
			continue
		}
		if members[i].misspelled {
			Value{message: v.message, parent: v.node, name: members[i].spelling.key}.Fail("is misspelled, in a way that servers read differently")
		}
		if found := v.member(&members[i]); found.Given() {
			return found, i + 1
		}
	}
	return Value{message: v.message, parent: v.node, name: name}, len(members)
}

// Elements yields those of a list, until the message has a fault.
func (v Value) Elements() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		visit := func(n *node) bool { return yield(Value{message: v.message, node: n, parent: v.node}) }
		switch {
		case !v.Given() || v.message.err != nil:
		case !v.IsList():
			v.Fail("must be an array")
		case v.inProtobuf():
			v.message.eachInProtobuf(v.node, visit)
		case v.node.isIndexed:
			for i := 0; i < len(v.node.members) && v.message.err == nil && visit(&v.node.members[i]); i++ {
				continue
			}
		default:
			v.message.eachInJSON(v.node, v.node.of, func(_ []byte, n *node) bool { return visit(n) })
		}
	}
}

// Count returns the number of elements in a list.
func (v Value) Count() (count int) {
	for range v.Elements() {
		count++
	}
	return count
}

// Members yields all members of a JSON object with their keys, known or not.
func (v Value) Members() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		v.known()
		if !v.IsObject() || v.inProtobuf() || v.message.err != nil {
			return
		}
		v.message.eachInJSON(v.node, nil, func(quoted []byte, n *node) bool {
			key := unquoteKey(quoted)
			name := string(key[:min(len(key), MaxID)])
			return yield(name, Value{message: v.message, node: n, parent: v.node, name: name})
		})
	}
}

// As reads an object, or each element of a JSON array, as one of a type.
func (v Value) As(of *Type) Value {
	if !v.Given() || v.message.err != nil {
		return v
	}
	v.node = &node{spelling: v.node.spelling, of: of, start: v.node.start, from: v.node.from, end: v.node.end, kind: v.node.kind, isList: v.IsList()}
	if v.inProtobuf() {
		v.message.readProtobuf(v.node)
	} else if v.IsObject() {
		r := v.message.jsonReader(v.node.from, v.node.end)
		*v.node = r.value(*v.node)
	}
	return v
}

package view

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// protoField is one field of a protobuf message. Its node has only its place and its kind.
type protoField struct {
	node
	number protowire.Number
}

// eachProtoField visits the fields between two offsets until visit returns false, and reports
// whether they were well formed. Groups, which proto3 does not have, count as malformed.
func eachProtoField(data []byte, from, end int, visit func(protoField) bool) bool {
	for from < end {
		number, kind, tagLength := protowire.ConsumeTag(data[from:end])
		if tagLength < 0 || kind == protowire.StartGroupType {
			return false
		}
		rest := data[from+tagLength : end]
		length := protowire.ConsumeFieldValue(number, kind, rest)
		if length < 0 {
			return false
		}
		f := protoField{node{start: from, from: from + tagLength, end: from + tagLength + length, kind: fixedSize}, number}
		switch kind { //nolint:exhaustive // the others have a fixed size
		case protowire.BytesType:
			content, _ := protowire.ConsumeBytes(rest)
			f.from, f.kind = f.end-len(content), withLength
		case protowire.VarintType:
			f.kind = varint
		}
		if !visit(f) {
			break
		}
		from = f.end
	}
	return true
}

// readProtobuf finds the members of an object whose place and type are set. A list is only
// marked, from its first element to its last.
func (m *Message) readProtobuf(n *node) {
	wellFormed := eachProtoField(m.data, n.from, n.end, func(f protoField) bool {
		if f.number > maxFieldNumber || n.of.byNumber[m.Form.dialect][f.number] == nil {
			n.hasUnknown = true
			return true
		}
		name := n.of.byNumber[m.Form.dialect][f.number]
		switch i := slices.IndexFunc(n.members, func(other node) bool { return other.spelling == name }); {
		case i >= 0 && name.repeated:
			n.members[i].end = f.end
		case i >= 0: // protobuf would merge the two values, or take the last
			n.members[i].repeated = true
		default:
			f.spelling, f.of, f.isList = name, name.of, name.repeated
			if !f.isList {
				m.readProtoValue(&f.node)
			}
			n.members = append(n.members, f.node)
		}
		return true
	})
	if !wellFormed {
		m.failMalformed()
	}
}

func (m *Message) failMalformed() { m.fail(BadSyntax, "the message is not valid protobuf") }

func (m *Message) readProtoValue(n *node) {
	switch kind := n.spelling.kind; {
	case n.kind != withLength:
	case n.of != nil:
		m.readProtobuf(n)
	case m.isResponse:
	case kind == valueField && dialects[m.Form.dialect].wrapsData:
		m.countValues(n, inDataWrapper, 0)
	case kind == valueField || kind == structField:
		m.countValues(n, containerOf(kind), 0)
	}
}

// eachInProtobuf reads the elements of a list, one at a time.
func (m *Message) eachInProtobuf(list *node, visit func(*node) bool) {
	eachProtoField(m.data, list.start, list.end, func(f protoField) bool {
		if f.number != list.spelling.numbers[m.Form.dialect] {
			return true
		}
		f.spelling, f.of = list.spelling, list.of
		m.readProtoValue(&f.node)
		return m.err == nil && visit(&f.node)
	})
}

// container is one of the messages that google.protobuf.Struct and Value are made of.
type container int

const (
	inStruct container = iota + 1
	inEntry
	inValue
	inList
	inDataWrapper
)

// nested says which fields of a container hold another, by their number.
var nested = map[container]map[protowire.Number]container{
	inStruct: {1: inEntry}, inEntry: {2: inValue}, inValue: {5: inStruct, 6: inList}, inList: {1: inValue}, inDataWrapper: {1: inStruct},
}

func containerOf(kind fieldKind) container {
	if kind == structField {
		return inStruct
	}
	return inValue
}

// countValues returns the number of values in a Struct or a Value, and checks how deep they
// nest. Each level of a Struct takes three messages.
func (m *Message) countValues(n *node, in container, depth int) (values int) {
	if depth > 3*maxDepth {
		m.failTooDeep()
		return 0
	}
	wellFormed := eachProtoField(m.data, n.from, n.end, func(f protoField) bool {
		if inner := nested[in][f.number]; inner != 0 && f.kind == withLength {
			values += m.countValues(&f.node, inner, depth+1)
			if in == inStruct || in == inList {
				values++
			}
		}
		return m.err == nil
	})
	if !wellFormed {
		m.failMalformed()
	}
	return values
}

package view

import (
	"bytes"
	"encoding/binary"
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file walks the texts of protobuf.

// eachField is eachProtoField for a walk, which ends at the first fault.
func (w *walk) eachField(from, end int, visit func(f protoField, content []byte)) {
	data := w.message.data
	wellFormed := eachProtoField(data, from, end, func(f protoField) bool {
		visit(f, data[f.from:f.end])
		return w.err == nil
	})
	if !wellFormed && w.err == nil {
		w.message.failMalformed()
		w.err = w.message.err
	}
}

// setField replaces a field's content, unless the replacement is nil.
func (w *walk) setField(f protoField, replacement []byte) {
	if replacement != nil {
		w.edit(f.start, f.end, appendProtoField(nil, f.number, replacement))
	}
}

func validUTF8(text []byte) []byte {
	if text == nil || utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte("\ufffd"))
}

func (w *walk) protoObject(from, end int, of *Type) {
	var p part
	w.protoMembers(from, end, of, &p)
	for _, file := range p.files {
		w.setField(file, w.file(w.message.data[file.from:file.end], p.mediaType, file.from))
	}
}

func (w *walk) protoMembers(from, end int, of *Type, p *part) {
	d := w.message.Form.dialect
	w.eachField(from, end, func(f protoField, content []byte) {
		var known *spelling
		if f.number <= maxFieldNumber {
			known = of.byNumber[d][f.number]
		}
		switch {
		case f.kind != withLength:
		case known == nil:
			// Only a schema could say what is inside, so the field can be searched and removed, but not edited.
			if w.take(0, len(content)) && w.say(Text{Content: Printable(content)}) != nil {
				w.edit(f.start, f.end, nil)
			}
		case known.of == fileType:
			w.protoMembers(f.from, f.end, fileType, p)
		case known.of != nil:
			w.protoObject(f.from, f.end, known.of)
		case known.kind == valueField && dialects[d].wrapsData:
			w.protoData(f, inDataWrapper, nil, 0)
		case known.kind == valueField || known.kind == structField:
			w.protoData(f, containerOf(known.kind), nil, 0)
		case known.says == saysText:
			w.setField(f, validUTF8(w.say(Text{Content: content, At: f.from})))
		case known.says == saysURL:
			w.setField(f, w.url(content))
		case known.kind == bytesField:
			p.files = append(p.files, f)
			w.take(sizeOfNode, 0)
		case known.name == "mediaType":
			p.noteMediaType(string(content[:min(len(content), MaxID)]))
		}
	})
}

// The numbers of the fields of a Struct's entry and of a Value that hold a text.
const keyField, numberValue, stringValue protowire.Number = 1, 2, 3

// protoData walks one of the messages that a Struct or a Value is made of. Each level of a Struct takes three.
func (w *walk) protoData(outer protoField, in container, key []byte, depth int) {
	if depth > 6*maxDepth {
		w.message.failTooDeep()
		w.err = w.message.err
		return
	}
	keys := objectKeys{from: outer.from, end: outer.end}
	w.eachField(outer.from, outer.end, func(f protoField, content []byte) {
		switch inner := nested[in][f.number]; {
		case inner == inEntry && f.kind == withLength:
			w.protoData(f, inner, w.protoKey(f, &keys), depth+1)
		case inner != 0 && f.kind == withLength:
			w.protoData(f, inner, key, depth+1)
		case in == inValue && f.number == stringValue && f.kind == withLength:
			w.setField(f, validUTF8(w.say(Text{Content: content, Key: key})))
		case in == inValue && f.number == numberValue && f.kind == fixedSize && len(content) == 8:
			f.number = stringValue
			w.setField(f, validUTF8(w.say(Text{Content: floatText(math.Float64frombits(binary.LittleEndian.Uint64(content))), Key: key})))
		}
	})
}

// protoKey walks the key of a Struct's entry, and returns it.
func (w *walk) protoKey(entry protoField, keys *objectKeys) (key []byte) {
	w.eachField(entry.from, entry.end, func(f protoField, content []byte) {
		if f.number != keyField || f.kind != withLength {
			return
		}
		key = content
		if replacement := w.say(Text{Content: content}); replacement != nil {
			w.setField(f, keys.unique(w, validUTF8(replacement), w.eachProtoKey))
		}
	})
	return key
}

func (w *walk) eachProtoKey(from, end int, visit func([]byte)) {
	w.eachField(from, end, func(entry protoField, _ []byte) {
		if entry.kind != withLength {
			return
		}
		w.eachField(entry.from, entry.end, func(f protoField, content []byte) {
			if f.number == keyField {
				visit(content)
			}
		})
	})
}

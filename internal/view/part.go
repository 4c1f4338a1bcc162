package view

import (
	"iter"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// PartKind says what a part holds, by the member of 1.0 that has the content.
type PartKind string

// The kinds of part.
const (
	TextPart PartKind = "text"
	DataPart PartKind = "data"
	RawPart  PartKind = "raw"
	URLPart  PartKind = "url"
	// UnknownPart is a kind that A2A 1.0.1 does not define. Only an agent may send one.
	UnknownPart PartKind = "unknown"
)

// DefaultMediaType returns the media type of a part of this kind that names none.
func (k PartKind) DefaultMediaType() string {
	switch k {
	case TextPart:
		return "text/plain"
	case DataPart:
		return "application/json"
	default:
		return "application/octet-stream"
	}
}

// Part is a part of a message or an artifact, in any form. None of its values is decoded.
type Part struct {
	Kind                          PartKind
	Content                       Value
	MediaType, Filename, Metadata Value

	source Value
	// wasBoxed says that Content has been taken out of a box, which Metadata still marks.
	wasBoxed bool
}

// Parts yields every part of the message, wherever it is: in a request's message, a status, a
// history, an artifact or a page of tasks.
func (m *Message) Parts() iter.Seq[Part] {
	return func(yield func(Part) bool) { m.Body().eachPart(func(part Value) bool { return yield(part.Part()) }) }
}

// URLs yields the URL of every part inside the value that has one. It finds no fault with other parts.
func (v Value) URLs() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		v.eachPart(func(part Value) bool {
			if !part.IsObject() {
				return true
			}
			if address := part.Get("url"); address.IsText() && !yield(address) {
				return false
			}
			file := part.Get("file")
			return !file.IsObject() || !file.Get("url").IsText() || yield(file.Get("url"))
		})
	}
}

func (v Value) eachPart(yield func(Value) bool) (goOn bool) {
	switch {
	case v.node == nil || v.node.of == nil:
	case v.node.isList && !v.IsList():
	case v.node.isList:
		for element := range v.Elements() {
			if !element.eachPart(yield) {
				return false
			}
		}
	case v.node.of == partType:
		return yield(v)
	default:
		for i := range v.node.members {
			if !v.member(&v.node.members[i]).eachPart(yield) {
				return false
			}
		}
	}
	return true
}

// Part reads an element of "parts".
func (v Value) Part() Part {
	file, data := v.Get("file"), v.Get("data")
	if data.Given() && dialects[v.message.Form.dialect].wrapsData {
		data = data.As(dataWrapper).Get("data").Or(JSONValue([]byte("{}")))
	}
	p := Part{source: v, MediaType: file.Get("mediaType").Or(v.Get("mediaType")), Filename: file.Get("filename").Or(v.Get("filename")), Metadata: v.Get("metadata")}

	// Some encoders write every member, with null or "" in those that are not meant. But null
	// is a value for data, and a2a-go writes it for an empty file.
	for _, candidate := range [...]struct {
		kind    PartKind
		content Value
	}{{TextPart, v.Get("text")}, {DataPart, data}, {RawPart, v.Get("raw")}, {RawPart, file.Get("raw")}, {URLPart, v.Get("url")}, {URLPart, file.Get("url")}} {
		switch content := candidate.content; {
		case content.node == nil, !content.Given() && candidate.kind != DataPart && candidate.kind != RawPart:
		case !content.Blank() && !p.Content.Blank():
			v.Fail("must each hold only one of text, data and a file")
		case p.Kind == "", !content.Blank(), content.Given() && !p.Content.Given():
			p.Kind, p.Content = candidate.kind, content
		}
	}
	if p.Content.Blank() && data.node != nil && v.Get("kind").Scalar() == string(DataPart) {
		p.Kind, p.Content = DataPart, data
	}
	switch {
	case p.Kind == "" && v.IsObject() && v.node.hasUnknown && v.message.isResponse && !slices.Contains([]string{"text", "data", "file"}, v.Get("kind").Scalar()):
		p.Kind = UnknownPart
	case p.Kind == "":
		v.Fail("must each hold text, data or a file")
	case p.Kind == DataPart && dialects[v.message.Form.dialect].dataIsObject:
		p.unbox()
	}
	return p
}

// boxMark is how the official SDKs mark, in its metadata, a 0.3 part that holds {"value": …}
// in the place of data that is no object.
const boxMark = "data_part_compat"

var (
	marks = newType(member(boxMark, boolField, 1, 1), member("adk_thought", boolField, 2, 2))
	box   = ObjectWith("value")
)

// hasMark reports whether a part in JSON has one of the marks set in its metadata.
func (p Part) hasMark(name string) bool {
	return p.Metadata.IsObject() && !p.Metadata.inProtobuf() && p.Metadata.As(marks).Get(name).Scalar() == "true"
}

// IsThought reports whether Google's ADK has marked a part in JSON as its model's reasoning.
func (p Part) IsThought() bool { return p.hasMark("adk_thought") }

func (p *Part) unbox() {
	if !p.Content.IsObject() || !p.hasMark(boxMark) {
		return
	}
	if boxed := p.Content.As(box); !boxed.node.hasUnknown && len(boxed.node.members) == 1 {
		p.Content, p.wasBoxed = boxed.Get("value"), true
	}
}

// JSONValue returns a value of JSON that the gateway has made.
func JSONValue(json []byte) Value { return Response(JSON, Other, json).Root() }

// Incomplete returns the metadata that marks a task of which the gateway gives only a summary. The
// reason must need no escapes.
func Incomplete(why string) Value { return JSONValue([]byte(`{"caddy-a2a/incomplete":"` + why + `"}`)) }

// FileBytes decodes the content of a part of the kind RawPart. It takes up to twice the memory of
// the encoded value.
func (v Value) FileBytes() []byte {
	if !v.checkText() {
		return nil
	}
	content, valid := v.Raw(), true
	if !v.inProtobuf() {
		content, valid = wire.DecodeBase64(v.AppendText(make([]byte, 0, len(content))))
	}
	if valid && v.message.Form.Base64Twice {
		content, valid = wire.DecodeBase64(content)
	}
	if !valid {
		v.Fail("must be base64")
	}
	return content
}

// InJSON returns a data part with its data as JSON of 1.0, and any other as it is. Converting is charged to a reservation.
func (p Part) InJSON(held *buffer.Reservation) (Part, error) {
	if p.Kind != DataPart {
		return p, nil
	}
	w := &Writer{scratch: *held}
	defer func() { *held = w.scratch }()
	p = w.withoutStruct(p)
	p.Content = w.convert(p.Content, valueField, false)
	return p, w.err
}

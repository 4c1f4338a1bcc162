package view

import (
	"slices"
	"unicode/utf8"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file writes values of one form in another. Between forms of JSON, text, data and metadata
// are copied as they were written, and a file's bytes are not decoded.

// Copy writes a value as a member of the open object.
func (w *Writer) Copy(name string, v Value) { w.copy(w.field(name), v) }

// CopyEdited writes a whole message of the writer's own form, with its edits.
func (w *Writer) CopyEdited(m *Message) { w.append(m.EditedSize(), m.AppendEdited) }

// CopyMembers writes the members of an object into the open one.
func (w *Writer) CopyMembers(source Value) {
	w.Expect(len(source.Raw()))
	for i := range w.open.fields {
		switch f := &w.open.fields[i]; {
		case f.name == "referenceTaskIds":
			w.CopyOrRefuse(f.name, source.Get(f.name))
		case f.names[w.form.dialect] == "":
		case f.name == "final":
			// A stream may go on after auth-required, when the credential comes another way.
			state := source.Get("status").Get("state").State()
			w.Bool(f.name, Terminal(state) || state == InputRequired)
		default:
			w.copy(f, source.Get(f.name))
		}
	}
	w.CopyUnknown(source)
}

// CopyOrRefuse is Copy for a value that must not be lost. It is a fault if the form lacks the member.
func (w *Writer) CopyOrRefuse(name string, v Value) {
	if w.Has(name) {
		w.Copy(name, v)
	} else if !v.Empty() {
		v.Fail("cannot reach this agent: it speaks %s, which has none there", dialects[w.form.dialect].name)
	}
}

// CopyUnknown writes the members of an object that no version defines, if the writer keeps them.
// One that would mean something in the open object is left out, as nothing has checked it.
func (w *Writer) CopyUnknown(source Value) {
	if !w.KeepsUnknown || w.form.protobuf || dialects[w.form.dialect].strict || source.node == nil || !source.node.hasUnknown {
		return
	}
	for key, member := range source.Members() {
		// In 0.3 an event has no wrapper, so a client could take a member such as "artifact" for that of another kind of event.
		if !source.node.of.Knows(key) && !w.open.Knows(key) && (w.open.tag == "" || !anyEvent.Knows(key)) {
			w.separate()
			w.Encoded(source.message.data[member.node.start:member.node.end])
		}
	}
}

func (w *Writer) copy(f *field, v Value) {
	isAbsent := !v.Given() || f != nil && f.kind == textField && !f.repeated && v.Blank()
	switch {
	case f == nil || w.err != nil:
	case isAbsent && f.required:
		v.Fail("is required")
	case isAbsent && !f.always:
	case !f.repeated:
		w.copyOne(f, v)
	case f.name != "history" || w.HistoryLength < 0:
		w.copyList(f, v, 0)
	case w.HistoryLength > 0: // some 0.3 agents take a length of 0 for "all", and some ignore the length
		w.copyList(f, v, v.Count()-w.HistoryLength)
	}
}

// copyList leaves out the first skip elements.
func (w *Writer) copyList(f *field, list Value, skip int) {
	w.List(f.name, func() {
		for element := range list.Elements() {
			if w.err != nil {
				return
			}
			if skip <= 0 {
				w.copyOne(f, element)
			}
			skip--
		}
	})
}

func (w *Writer) copyOne(f *field, v Value) {
	switch f.kind {
	case textField:
		w.member(f, func() { w.copyText(v) })
	case bytesField:
		w.member(f, func() { w.copyFile(v) })
	case numberField:
		if number, given := v.Int(); given || f.always {
			w.Int(f.name, number)
		}
	case boolField:
		if v.Bool(false) {
			w.Bool(f.name, true)
		}
	case stateField:
		w.Enum(f.name, int32(v.State()))
	case roleField:
		w.copyRole(f, v)
	case timeField:
		w.Time(f.name, v.Time())
	case structField, valueField:
		w.member(f, func() { w.Encoded(w.convert(v, f.kind, w.form.protobuf).Raw()) })
	case objectField:
		if f.of == partType {
			w.Part(v.Part())
		} else {
			w.Object(f.name, func() { w.CopyMembers(v) })
		}
	}
}

func (w *Writer) copyText(v Value) {
	switch {
	case !v.checkText():
		w.text(nil)
	case v.inProtobuf() && !utf8.Valid(v.Raw()):
		v.Fail("is not valid Unicode")
	case v.inProtobuf():
		w.text(v.Raw())
	case w.form.protobuf:
		w.append(len(v.Raw()), v.AppendText)
	default:
		w.Encoded(v.Raw())
	}
}

// copyRole gives an agent's message a role in the dialect where it must have one.
func (w *Writer) copyRole(f *field, v Value) {
	role := v.Role()
	if role == 0 && v.message != nil && v.message.isResponse && dialects[w.form.dialect].roles[0] == "" {
		role = a2apb.Role_ROLE_AGENT
	}
	if role != 0 {
		w.Enum(f.name, int32(role))
	}
}

// copyFile gives base64 the standard alphabet and padding, which is all that some receivers read.
func (w *Writer) copyFile(v Value) {
	switch {
	case v.inProtobuf() || !v.Given():
		w.fileBytes(v.FileBytes())
	case !w.form.protobuf && !w.form.Base64Twice && !v.message.Form.Base64Twice:
		w.append(len(v.Raw())+len("=="), func(out []byte) []byte {
			out = v.AppendText(append(out, '"')) // some encoders escape "/", "+" or "=", and some break lines
			digits, valid := wire.StandardBase64(out[1:])
			if !valid {
				v.Fail("must be base64")
				return nil
			}
			return append(append(out[:1+digits], "=="[:-digits&3]...), '"')
		})
	case w.reserve(2 * len(v.Raw())):
		w.fileBytes(v.FileBytes())
	}
}

// Part writes an element of "parts". One of an unknown kind has a place only in its own dialect.
func (w *Writer) Part(p Part) {
	if p.Kind == UnknownPart {
		if w.KeepsUnknown && w.form.SharesJSON(p.source.message.Form) {
			w.Raw("parts", p.source.Raw())
		}
		return
	}
	w.Object("parts", func() {
		isFile := p.Kind == RawPart || p.Kind == URLPart
		content := func() {
			if f := w.field(string(p.Kind)); f != nil {
				w.copyOne(f, p.Content)
			}
		}
		describe := func() {
			w.Copy("mediaType", p.MediaType)
			w.Copy("filename", p.Filename)
			w.CopyUnknown(p.source.Get("file"))
		}
		switch {
		case isFile && w.Has("file"):
			w.Text("kind", "file")
			w.Object("file", func() {
				content()
				describe()
			})
		case p.Kind == DataPart:
			w.Text("kind", string(p.Kind))
			p.Metadata = w.data(p)
			describe()
		default:
			w.Text("kind", string(p.Kind))
			content()
			describe()
		}
		w.Copy("metadata", p.Metadata)
		w.CopyUnknown(p.source)
	})
}

// data writes a part's data, and returns the metadata that goes with it.
func (w *Writer) data(p Part) (metadata Value) {
	p = w.withoutStruct(p)
	d := dialects[w.form.dialect]
	content := w.convert(p.Content, valueField, w.form.protobuf && !d.wrapsData)
	isBoxed := d.dataIsObject && !content.IsObject()
	before, after := "", ""
	if isBoxed {
		before, after = `{"value":`, "}"
	}
	w.member(w.field("data"), func() {
		if d.wrapsData && w.form.protobuf {
			w.Body(dataWrapper, func() { w.Copy("data", JSONValue(slices.Concat([]byte(before), content.Raw(), []byte(after)))) })
			return
		} else if d.wrapsData {
			before, after = `{"data":`+before, after+"}"
		}
		w.Syntax(before)
		w.Encoded(content.Raw())
		w.Syntax(after)
	})
	if isBoxed == p.wasBoxed {
		return p.Metadata
	}
	return w.withBoxMark(w.convert(p.Metadata.Or(JSONValue([]byte("{}"))), structField, false), isBoxed)
}

// withoutStruct returns a data part of 0.3's protobuf in JSON, and any other as it is. That form alone
// has a Struct where the others have any value.
func (w *Writer) withoutStruct(p Part) Part {
	if !p.Content.inProtobuf() || !dialects[p.Content.message.Form.dialect].wrapsData {
		return p
	}
	p.Content = w.convert(p.Content, structField, false)
	if p.Metadata.Given() {
		p.Metadata = w.convert(p.Metadata, structField, false)
	}
	p.unbox()
	return p
}

// withBoxMark returns metadata in JSON with or without the mark of boxed data.
func (w *Writer) withBoxMark(metadata Value, marked bool) Value {
	if !metadata.IsObject() || !w.reserve(2*len(metadata.Raw())) {
		return Value{}
	}
	edited := JSONValue(metadata.Raw()).As(marks)
	edited.Get(boxMark).Remove()
	if marked {
		edited.Add(boxMark, []byte("true"))
	}
	if result := JSONValue(edited.Edited()); !result.Empty() {
		return result
	}
	return Value{}
}

// Event writes a whole result that is an event of a kind, whose members write writes.
func (w *Writer) Event(kind EventKind, write func()) { w.event(kind, write, Value{}) }

// CopyEvent writes a whole result with the event of a response, which is of a known kind.
func (w *Writer) CopyEvent(response *Message) {
	event, wrapper := response.Event(), response.Body()
	if event.Kind == MessageEvent && event.Get("messageId").Blank() && event.Get("parts").Empty() {
		event.Fail("is empty")
	}
	if wrapper.node == event.node {
		wrapper = Value{}
	}
	w.event(event.Kind, func() { w.CopyMembers(event.Value) }, wrapper)
}

func (w *Writer) event(kind EventKind, write func(), wrapper Value) {
	if dialects[w.form.dialect].tagged {
		w.Body(EventResult.field(string(kind)).of, write)
		return
	}
	w.Body(EventResult, func() {
		w.Object(string(kind), write)
		w.CopyUnknown(wrapper)
	})
}

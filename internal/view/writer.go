package view

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
)

// Writer writes a message in a form. Members go by their JSON names in A2A 1.0, and one that the
// form does not have is left out. So code writes what each version needs, and never asks which
// version it is writing.
//
// A Writer keeps its first error and does nothing after that.
type Writer struct {
	// HistoryLength, unless it is negative, is the most messages that a copied task keeps.
	HistoryLength int
	// KeepsUnknown has the members that no version defines copied too, where the form can carry them.
	KeepsUnknown bool

	form Form
	out  *buffer.Buffer
	err  error
	// hasRoom says that Expect has been called.
	hasRoom bool
	// open is the type of the object that is being written, and inList says that a list in it is.
	open   *Type
	inList bool
	// scratch covers a value while it is converted, and converted counts such values.
	scratch   buffer.Reservation
	converted int
}

// NewWriter returns a writer that appends to a buffer. It must be closed.
func NewWriter(form Form, out *buffer.Buffer) *Writer {
	return &Writer{HistoryLength: -1, form: form, out: out, scratch: out.Reservation()}
}

// Close returns the writer's first error. Faults in a value that it has copied are those of
// that value's message.
func (w *Writer) Close() error {
	w.scratch.Release()
	return w.err
}

// Abort gives the writer an error, unless it has one already.
func (w *Writer) Abort(err error) { w.err = cmp.Or(w.err, err) }

// Expect makes room for about a number of bytes, and the little that a translation adds to them.
// It is only a hint, of which the first counts: what does not fit fails when it is written.
func (w *Writer) Expect(size int) {
	if !w.hasRoom {
		w.hasRoom = true
		_ = w.out.Grow(size + 256)
	}
}

// Syntax writes JSON as it is given.
func (w *Writer) Syntax(json string) {
	if w.err == nil {
		_, w.err = w.out.WriteString(json)
	}
}

// Encoded writes bytes that are already in the writer's form.
func (w *Writer) Encoded(encoded []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(encoded)
	}
}

// append has a function append about a number of bytes in place.
func (w *Writer) append(expected int, appendTo func([]byte) []byte) {
	if w.err == nil {
		w.err = w.out.Append(expected, appendTo)
	}
}

// field returns a member of the open object, or nil if the form does not have it.
func (w *Writer) field(name string) *field { return w.open.written(w.form, name) }

// Has reports whether the open object has a member in the writer's form.
func (w *Writer) Has(name string) bool { return w.field(name) != nil }

// separate puts a comma between what follows and an earlier member or element.
func (w *Writer) separate() {
	if written := w.out.Bytes(); len(written) > 0 {
		if last := written[len(written)-1]; last != '{' && last != '[' && last != ':' && last != ',' {
			w.Syntax(",")
		}
	}
}

func (w *Writer) key(name string) {
	w.separate()
	w.append(len(name)+len(`"":`), func(out []byte) []byte { return append(append(append(out, '"'), name...), '"', ':') })
}

// member writes a member, or an element of the open list, whose value write writes. In protobuf
// that is a field with a length.
func (w *Writer) member(f *field, write func()) {
	switch {
	case f == nil || w.err != nil:
	case w.form.protobuf:
		w.append(1, func(out []byte) []byte {
			return protowire.AppendTag(out, f.numbers[w.form.dialect], protowire.BytesType)
		})
		start := w.out.Len()
		write()
		w.insertLength(start)
	case w.inList || w.isBareList():
		w.separate()
		write()
	default:
		w.key(f.names[w.form.dialect])
		write()
		if f.second != "" && dialects[w.form.dialect].hasSecondNames {
			w.key(f.second)
			write()
		}
	}
}

// insertLength puts the length of what has been written since an offset before it.
func (w *Writer) insertLength(start int) {
	var room [binary.MaxVarintLen64]byte
	length := protowire.AppendVarint(room[:0], uint64(w.out.Len()-start)) //nolint:gosec // a length
	w.Encoded(length)
	if written := w.out.Bytes()[start:]; w.err == nil {
		copy(written[len(length):], written)
		copy(written, length)
	}
}

// Body writes an object of a type that is no member of another, such as the whole result.
func (w *Writer) Body(of *Type, write func()) {
	outer, wasInList := w.open, w.inList
	w.open, w.inList = of, false
	hasBraces := !w.form.protobuf && !w.isBareList()
	if hasBraces {
		w.separate()
		w.Syntax("{")
	}
	if of.tag != "" && dialects[w.form.dialect].tagged {
		w.Syntax(`"kind":"` + of.tag + `"`)
	}
	write()
	if hasBraces {
		w.Syntax("}")
	}
	w.open, w.inList = outer, wasInList
}

// isBareList reports whether the open object is written as its only list.
func (w *Writer) isBareList() bool {
	return w.open == ConfigPage && dialects[w.form.dialect].bareResults
}

// Nothing writes the result of an operation that has none.
func (w *Writer) Nothing() {
	if dialects[w.form.dialect].bareResults {
		w.Syntax("null")
	} else {
		w.Body(Other, func() {})
	}
}

// Object writes a member that is an object, whose members write writes.
func (w *Writer) Object(name string, write func()) {
	f := w.field(name)
	w.member(f, func() { w.Body(f.of, write) })
}

// List writes a member that is a list. write writes each element as if it were that member.
func (w *Writer) List(name string, write func()) {
	if w.form.protobuf {
		write()
		return
	}
	w.member(w.field(name), func() {
		w.Syntax("[")
		w.inList = true
		write()
		w.inList = false
		w.Syntax("]")
	})
}

// Raw writes a member whose value is already in the writer's form.
func (w *Writer) Raw(name string, encoded []byte) {
	w.member(w.field(name), func() { w.Encoded(encoded) })
}

// Text writes a string. An empty one is left out, unless the member is always written.
func (w *Writer) Text(name, text string) {
	if f := w.field(name); f != nil && (text != "" || f.always) {
		w.member(f, func() { w.text([]byte(text)) })
	}
}

func (w *Writer) text(content []byte) {
	if w.form.protobuf {
		w.Encoded(content)
		return
	}
	w.append(QuotedLength(content), func(out []byte) []byte {
		out, _ = jsontext.AppendQuote(out, content) // what is not UTF-8 becomes U+FFFD
		return out
	})
}

// QuotedLength returns the most bytes that UTF-8 takes as a string of JSON.
func QuotedLength(text []byte) int {
	length := len(text) + len(`""`)
	for _, c := range text {
		if c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t' {
			length++
		} else if c < ' ' {
			length += len(`u0000`)
		}
	}
	return length
}

// scalar writes a member that is a number in protobuf, and some text in JSON.
func (w *Writer) scalar(name string, number int, json string) {
	switch f := w.field(name); {
	case !w.form.protobuf:
		w.member(f, func() { w.Syntax(json) })
	case f != nil && f.numbers[w.form.dialect] != 0:
		w.Encoded(protowire.AppendVarint(protowire.AppendTag(nil, f.numbers[w.form.dialect], protowire.VarintType), uint64(number))) //nolint:gosec // as protobuf has it
	}
}

// Int writes a whole number.
func (w *Writer) Int(name string, number int) { w.scalar(name, number, strconv.Itoa(number)) }

// Bool writes true or false.
func (w *Writer) Bool(name string, truth bool) {
	w.scalar(name, int(protowire.EncodeBool(truth)), strconv.FormatBool(truth)) //nolint:gosec // 0 or 1
}

// Enum writes a state or a role by its number.
func (w *Writer) Enum(name string, number int32) {
	if f := w.field(name); f != nil {
		w.scalar(name, int(number), `"`+enumNames(w.form.dialect, f.kind)[number]+`"`)
	}
}

// Time writes a timestamp in UTC (§5.6.1), unless it is zero.
func (w *Writer) Time(name string, at time.Time) {
	switch {
	case at.IsZero():
	case w.form.protobuf:
		encoded, err := proto.Marshal(timestamppb.New(at))
		w.Abort(err)
		w.Raw(name, encoded)
	default:
		w.Text(name, at.UTC().Format(time.RFC3339Nano))
	}
}

// fileBytes writes a file's content from its bytes.
func (w *Writer) fileBytes(content []byte) {
	if w.form.Base64Twice && w.reserve(len(content)+base64.StdEncoding.EncodedLen(len(content))) {
		content = base64.StdEncoding.AppendEncode(nil, content)
	}
	if w.form.protobuf {
		w.Encoded(content)
		return
	}
	w.append(base64.StdEncoding.EncodedLen(len(content))+len(`""`), func(out []byte) []byte {
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), content), '"')
	})
}

// reserve covers the memory of a conversion, and reports whether the writer can go on.
func (w *Writer) reserve(size int) bool {
	if w.err == nil {
		w.err = w.scratch.Resize(size)
	}
	return w.err == nil
}

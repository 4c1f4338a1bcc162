package view

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
)

// This file converts data and metadata between JSON and protobuf. That takes decoding, and a
// decoded value is far larger than an encoded one. So values are counted first, and the memory
// that they will take is reserved.

const (
	// maxValues limits the elements and members that are converted in one message.
	maxValues = 100_000
	// decodedValueSize is about what the costliest value takes once it is decoded, which is an
	// object with one member.
	decodedValueSize = 320
)

// lenient has jsontext take all that a [jsonReader] does.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Unescaped returns the message with each letter, digit and punctuation mark of its strings as it is, so
// that it can be searched. If that takes a copy, it charges a reservation for it.
func (m *Message) Unescaped(held *buffer.Reservation) ([]byte, error) {
	if m.Form.protobuf || !bytes.Contains(m.data, []byte(`\u`)) && !bytes.Contains(m.data, []byte(`\/`)) {
		return m.data, nil
	}
	if err := held.Resize(2 * len(m.data)); err != nil {
		return nil, err
	}
	return jsontext.AppendFormat(nil, m.data, lenient...)
}

// ErrTooManyValues is a writer's error for a message with too much to convert.
var ErrTooManyValues = fmt.Errorf("holds more than %d values in data and metadata, which is the limit for translating gRPC", maxValues)

// convert returns data or metadata in protobuf or in JSON. It is absent after a failure.
func (w *Writer) convert(v Value, kind fieldKind, toProtobuf bool) Value {
	if kind == structField && !v.IsObject() {
		v.Fail("must be an object")
		return Value{}
	}
	if v.inProtobuf() == toProtobuf {
		return v
	}
	// The value is there three times at most: as it is decoded, encoded, and rewritten in between.
	values, size := 0, 3*len(v.Raw())
	if toProtobuf {
		r := v.message.jsonReader(v.node.from, v.node.end)
		r.skip()
		values = r.values
	} else {
		values, size = v.message.countValues(v.node, containerOf(kind), 0), len(v.Raw())+2*QuotedLength(v.Raw())
	}
	w.converted += 1 + values
	if w.converted > maxValues && w.err == nil {
		w.err = ErrTooManyValues
	}
	if !w.reserve(size+values*decodedValueSize) || v.message.err != nil {
		return Value{}
	}

	var decoded proto.Message = new(structpb.Value)
	if kind == structField {
		decoded = new(structpb.Struct)
	}
	converted, err := recode(v.Raw(), decoded, toProtobuf)
	switch {
	case err != nil: // its text would quote the value
		v.Fail("holds something that protobuf or JSON cannot, such as a number that is not finite or a repeated key")
		return Value{}
	case toProtobuf:
		return Literal(converted)
	}
	return JSONValue(converted)
}

func recode(encoded []byte, decoded proto.Message, toProtobuf bool) ([]byte, error) {
	if !toProtobuf {
		if err := proto.Unmarshal(encoded, decoded); err != nil {
			return nil, err
		}
		return protojson.Marshal(decoded)
	}
	// Protobuf cannot hold half a surrogate pair, which an agent sends if it cuts a text inside an
	// emoji. Formatting replaces it.
	encoded, err := jsontext.AppendFormat(nil, encoded, lenient...)
	if err != nil {
		return nil, err
	}
	if err := protojson.Unmarshal(encoded, decoded); err != nil {
		return nil, err
	}
	return proto.Marshal(decoded)
}

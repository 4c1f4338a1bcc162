package bridge

import (
	"errors"
	"fmt"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file converts between gRPC's protobuf and 1.0 JSON. That takes decoding, and
// a decoded value is far larger than an encoded one. So values are counted first,
// and the memory that they will take is reserved.

const (
	// maxValues limits the array elements and object members in one message.
	maxValues = 100_000
	// decodedValueSize is about what the costliest value takes once it is decoded,
	// which is an object with one member.
	decodedValueSize = 320
	// jsonValueSize is about what a name or a number takes in JSON.
	jsonValueSize = 32
)

var (
	errTooManyValues = fmt.Errorf("holds more than %d values, which is the limit for translating gRPC", maxValues)
	errUnconvertible = errors.New("holds something that protobuf or JSON cannot, such as a number that is not finite or a repeated key")
)

func grpcMethod(op protocol.Operation) protoreflect.MethodDescriptor {
	file := new(a2apb.Task).ProtoReflect().Descriptor().ParentFile()
	return file.Services().Get(0).Methods().ByName(protoreflect.Name(op))
}

func newMessage(descriptor protoreflect.MessageDescriptor) proto.Message {
	messageType, _ := protoregistry.GlobalTypes.FindMessageByName(descriptor.FullName()) // a2apb registers all that its service uses
	return messageType.New().Interface()
}

// protoToJSON replaces the body of a gRPC request with its JSON, of at most limit bytes.
func protoToJSON(body *buffer.Buffer, op protocol.Operation, memory *buffer.Account, limit int) error {
	encoded, err := wire.Unframe(body.Bytes())
	if err != nil {
		return errUnconvertible
	}
	descriptor := grpcMethod(op).Input()
	var size protoSize
	if size.add(encoded, descriptor); size.values > maxValues {
		return errTooManyValues
	}
	decoded, decodedSize := memory.Reservation(buffer.Request), len(encoded)+size.values*decodedValueSize
	defer decoded.Release()
	if err := decoded.Resize(decodedSize); err != nil {
		return err
	}
	message := newMessage(descriptor)
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, message) != nil {
		return errUnconvertible
	}

	body.Release()
	*body = memory.Buffer(buffer.Request, limit)
	if err := decoded.Resize(decodedSize + size.base64); err != nil { // the encoder makes a copy of that
		return err
	}
	return body.Append(size.json+size.base64, func(out []byte) ([]byte, error) {
		out, err := protojson.MarshalOptions{}.MarshalAppend(out, message)
		if err != nil { // its text would quote the message
			return nil, errUnconvertible
		}
		return out, nil
	})
}

// protoSize is what a protobuf message will amount to.
type protoSize struct {
	values       int
	json, base64 int // bytes in JSON, apart from files; and those of files
}

// add measures a message, until it has too many values. The request has been
// checked for its depth, and what is malformed fails when it is decoded.
func (s *protoSize) add(message []byte, descriptor protoreflect.MessageDescriptor) {
	for len(message) > 0 && s.values <= maxValues {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return
		}
		_, _, tagLength := protowire.ConsumeTag(message)
		encoded := message[tagLength:length]
		message = message[length:]
		field := descriptor.Fields().ByNumber(number)
		if field == nil {
			continue
		}
		if s.json += jsonValueSize; field.Cardinality() == protoreflect.Repeated {
			s.values++
		}
		if kind != protowire.BytesType {
			continue
		}
		switch content, _ := protowire.ConsumeBytes(encoded); field.Kind() {
		case protoreflect.MessageKind:
			s.add(content, field.Message())
		case protoreflect.BytesKind:
			s.base64 += (len(content) + 2) / 3 * 4
		default:
			s.json += quotedLength(content)
		}
	}
}

// quotedLength returns the most bytes that a text takes in a JSON string.
func quotedLength(text []byte) int {
	length := len(text)
	for _, c := range text {
		if c == '"' || c == '\\' || c == '\n' || c == '\r' || c == '\t' {
			length++
		} else if c < ' ' {
			length += len(`u0000`)
		}
	}
	return length
}

// jsonToProto replaces a result in 1.0 JSON with its protobuf.
func jsonToProto(result *buffer.Buffer, op protocol.Operation, memory *buffer.Account) error {
	values := wire.CountValues(result.Bytes(), maxValues)
	if values > maxValues {
		return errTooManyValues
	}
	decoded := memory.Reservation(buffer.Response)
	defer decoded.Release()
	// The decoder copies a file once as text, and once more as bytes.
	if err := decoded.Resize(2*result.Len() + values*decodedValueSize); err != nil {
		return err
	}
	message := newMessage(grpcMethod(op).Output())
	if protojson.Unmarshal(result.Bytes(), message) != nil { // its text would quote the result
		return fmt.Errorf("the result %w", errUnconvertible)
	}
	result.Release()
	return result.Append(proto.Size(message), func(out []byte) ([]byte, error) {
		return proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(out, message)
	})
}

package protocol

import (
	"errors"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// maxProtoDepth matches maxDepth: each level of a Struct takes three messages.
const maxProtoDepth = 3 * maxDepth

func (s *scan) readGRPC(body []byte) {
	s.readQuery(rpcQuery)
	switch message, err := wire.Unframe(body); {
	case len(body) == 0 && s.call.StreamsRequest():
	case errors.Is(err, wire.ErrCompressed):
		s.fail(compressedGRPC())
	case err != nil:
		s.fail(Errorf(InvalidRequest, "%v", err))
	default:
		s.message(message, requestShape(s.call.Operation, s.call.Version))
	}
}

func compressedGRPC() *Error {
	err := Errorf(InvalidRequest, "%v", wire.ErrCompressed)
	err.compressed = true
	return err
}

// message reads a protobuf message against a shape. As in JSON, it refuses a field that
// occurs twice, because protobuf would merge or replace the values.
func (s *scan) message(data []byte, sh shape) {
	if len(s.path) > maxProtoDepth {
		s.fail(tooDeep())
		return
	}
	var seen [maxFields]bool
	wellFormed := eachField(data, func(number protowire.Number, kind protowire.Type, value []byte) bool {
		for i := range sh {
			f := &sh[i]
			if f.number != number {
				continue
			}
			s.path = append(s.path, f.name)
			if seen[i] && !f.repeated {
				s.invalid("is given more than once")
			}
			seen[i] = true
			s.protoField(f, kind, value)
			s.path = s.path[:len(s.path)-1]
		}
		return s.err == nil
	})
	if !wellFormed {
		s.fail(Errorf(ParseError, "the message is not valid protobuf"))
	}
}

func (s *scan) protoField(f *field, kind protowire.Type, value []byte) {
	switch {
	case f.numeric && kind == protowire.VarintType:
		n, _ := protowire.ConsumeVarint(value)
		s.take(f, strconv.Itoa(int(int32(n)))) //nolint:gosec // the field is an int32
	case f.numeric || kind != protowire.BytesType:
		s.invalid("has the wrong wire type")
	case f.decode != nil:
		f.decode(s, value)
	case f.take != nil && (len(value) > maxURLLength || !utf8.Valid(value)):
		s.invalid("is not UTF-8 of at most %d bytes", f.maxLength())
	case f.take != nil:
		s.take(f, string(value))
	default:
		s.inside(f, func() {
			if f.fields != nil {
				s.message(value, *f.fields)
			}
		})
	}
}

// eachField visits a message's fields until visit returns false, and reports
// whether they were well formed. A length-delimited value comes without its
// length. Groups, which proto3 does not have, count as malformed.
func eachField(data []byte, visit func(protowire.Number, protowire.Type, []byte) bool) bool {
	for len(data) > 0 {
		number, kind, n := protowire.ConsumeTag(data)
		if n < 0 || kind == protowire.StartGroupType {
			return false
		}
		data = data[n:]
		if n = protowire.ConsumeFieldValue(number, kind, data); n < 0 {
			return false
		}
		value := data[:n]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if !visit(number, kind, value) {
			return true
		}
		data = data[n:]
	}
	return true
}

package protocol

import (
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// TaskStatus is what an agent says of a task's progress. Each field is zero if the
// agent leaves it out, or writes it in a way that cannot be read.
type TaskStatus struct {
	State   a2apb.TaskState
	Updated time.Time
}

// statusField reads the status in a task or in a status update.
var statusField = field{name: "status", number: 3, lenient: true, fields: &shape{
	scalar("state", 1, func(s *scan, text string) { s.response.status.State, _ = wire.ParseState(text) }),
	timestamp("timestamp", 3, func(s *scan, at time.Time, _ bool) { s.response.status.Updated = at }),
}}

// scalar returns a field that JSON may give as a string, a number or a boolean, and that
// is a varint in protobuf.
func scalar(name string, number protowire.Number, take func(*scan, string)) field {
	f := text(name, number, take)
	f.numeric = true
	f.read = func(s *scan) {
		value := s.skip()
		if !s.broken && value[0] == '"' && len(value) <= maxIDLength {
			value, _ = unquote(value)
		}
		if len(value) > 0 {
			take(s, string(value[:min(len(value), maxIDLength)]))
		}
	}
	return f
}

// timestamp returns a field that is a string in JSON, and a google.protobuf.Timestamp in
// protobuf.
func timestamp(name string, number protowire.Number, take func(s *scan, at time.Time, valid bool)) field {
	f := scalar(name, number, func(s *scan, text string) {
		at, valid := wire.ParseTime(text)
		take(s, at, valid)
	})
	f.numeric = false
	f.decode = func(s *scan, message []byte) {
		var stamp timestamppb.Timestamp
		if proto.Unmarshal(message, &stamp) != nil || !stamp.IsValid() {
			take(s, time.Time{}, false)
			return
		}
		take(s, stamp.AsTime(), true)
	}
	return f
}

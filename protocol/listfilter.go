package protocol

import (
	"math"
	"strconv"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// ListFilter holds the parameters of ListTasks that a [Call] does not (§3.1.4).
type ListFilter struct {
	// State and UpdatedAfter are zero for no filter.
	State        a2apb.TaskState
	UpdatedAfter time.Time
	// HistoryLength is negative for no limit.
	HistoryLength    int
	IncludeArtifacts bool
}

// ReadListFilter reads the remaining parameters of a ListTasks request that [Call.Read]
// has accepted. The gateway needs them when it builds the list itself.
func (c *Call) ReadListFilter(body []byte) (ListFilter, *Error) {
	if err := c.CheckPageSize(); err != nil {
		return ListFilter{}, err
	}
	filter := ListFilter{HistoryLength: -1}
	params := filter.shape(c.Version)
	s := newScan(c)
	defer s.release()
	switch c.Binding {
	case REST:
		s.readQuery(params)
	case GRPC:
		message, _ := wire.Unframe(body) // Read has checked the frame
		s.message(message, params)
	case JSONRPC:
		s.readJSON(body, func() { s.object(shape{{name: "params", read: func(s *scan) { s.inParams(params) }}}, nil) })
	}
	return filter, s.err
}

// shape returns the fields of a request that fill the filter.
func (f *ListFilter) shape(v Version) shape {
	// In 0.3 each field's number is one less, as no tenant precedes them.
	number := func(v1 protowire.Number) protowire.Number {
		if v == V03 {
			return v1 - 1
		}
		return v1
	}
	takeTime := func(s *scan, at time.Time, valid bool) {
		if f.UpdatedAfter = at; !valid {
			s.invalid("must be a time such as 2030-01-31T10:00:00Z")
		}
	}
	return shape{
		scalar("status", number(3), func(s *scan, text string) {
			var known bool
			if f.State, known = wire.ParseState(text); !known {
				s.invalid("must be a task state")
			}
		}),
		scalar("historyLength", number(6), func(s *scan, digits string) {
			length, err := strconv.ParseFloat(digits, 64) // ProtoJSON allows 1.0
			if f.HistoryLength = int(length); err != nil || length != math.Trunc(length) || length < 0 || length > math.MaxInt32 {
				s.invalid("must be a whole number, 0 or more")
			}
		}),
		timestamp("statusTimestampAfter", number(7), takeTime),
		// 0.3 does not define ListTasks. Implementations that have it use these names.
		timestamp("lastUpdatedAfter", 0, takeTime),
		timestamp("lastUpdatedTime", 0, takeTime),
		scalar("includeArtifacts", number(8), func(s *scan, text string) {
			var err error
			if f.IncludeArtifacts, err = strconv.ParseBool(text); err != nil {
				s.invalid("must be true or false")
			}
		}),
	}
}

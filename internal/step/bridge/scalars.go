package bridge

import (
	"math"
	"strconv"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file reads each spelling that ProtoJSON or a query allows for a value, and
// writes the usual one.

// maxScalarLength limits the values that are decoded: ids, tokens, enums and numbers.
const maxScalarLength = 8192

// scalar returns the text of a string, number or boolean, or "" for none.
func (t *translator) scalar(field string, v value) string {
	switch kind := v.kind(); {
	case !v.given():
	case kind == '{' || kind == '[':
		t.fail(field, "must be a single value")
	case len(v) > maxScalarLength+len(`""`):
		t.fail(field, "is longer than "+strconv.Itoa(maxScalarLength)+" bytes")
	case kind != '"':
		return string(v)
	default:
		text, err := jsontext.AppendUnquote(nil, v)
		if err != nil {
			t.fail(field, "is not valid Unicode")
		}
		return string(text)
	}
	return ""
}

// integer reads an int32, and reports whether there is one.
func (t *translator) integer(field string, v value) (int, bool) {
	if v.blank() {
		return 0, false
	}
	n, err := strconv.ParseFloat(t.scalar(field, v), 64)
	if err != nil || n != math.Trunc(n) || math.Abs(n) > math.MaxInt32 {
		t.fail(field, "must be a whole number")
		return 0, false
	}
	return int(n), true
}

// boolean reads a boolean, and returns the fallback for none.
func (t *translator) boolean(field string, v value, fallback bool) bool {
	if v.blank() {
		return fallback
	}
	truth, err := strconv.ParseBool(t.scalar(field, v))
	if err != nil {
		t.fail(field, "must be true or false")
	}
	return truth
}

// flag copies a boolean member, if it is true.
func (t *translator) flag(name string, v value) {
	if t.boolean(name, v, false) {
		t.literal(name, "true")
	}
}

// enum holds the names of an enum's values in both versions, by their number.
type enum struct {
	names   map[int32]string
	names03 []string
}

var (
	roles  = enum{a2apb.Role_name, []string{"", "user", "agent"}}
	states = enum{a2apb.TaskState_name, wire.StateNames03}
)

// enumValue reads a number, or a name of either version. A value that a client
// makes up is an error. One of an agent becomes 0, which stands for "unknown".
func (t *translator) enumValue(field string, v value, e enum) int32 {
	text := t.scalar(field, v)
	if text == "" {
		return 0
	} else if text == wire.CanceledIn03Proto && t.readsProto03() {
		text = a2apb.TaskState_TASK_STATE_CANCELED.String()
	}
	for number := int32(0); int(number) < len(e.names03); number++ {
		if text == e.names03[number] || text == e.names[number] || text == strconv.Itoa(int(number)) {
			return number
		}
	}
	if !t.isResponse {
		var known []string
		for number := int32(1); int(number) < len(e.names03); number++ {
			known = append(known, e.name(number, t.from))
		}
		t.fail(field, "must be one of "+strings.Join(known, ", "))
	}
	return 0
}

func (e enum) name(number int32, version protocol.Version) string {
	if version == protocol.V03 {
		return e.names03[number]
	}
	return e.names[number]
}

// enum writes a member that is an enum.
func (t *translator) enum(name string, e enum, number int32) {
	text := e.name(number, t.to)
	if t.writesProto03() {
		if text = e.names[number]; text == a2apb.TaskState_TASK_STATE_CANCELED.String() {
			text = wire.CanceledIn03Proto
		}
	}
	t.literal(name, `"`+text+`"`)
}

// timestamp writes a member in UTC (§5.6.1), if it is given.
func (t *translator) timestamp(name string, v value) {
	if v.blank() {
		return
	}
	at, valid := wire.ParseTime(t.scalar(name, v))
	if !valid {
		t.fail(name, "must be a time such as 2030-01-31T10:00:00Z")
	}
	t.literal(name, `"`+at.UTC().Format(time.RFC3339Nano)+`"`)
}

package view

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// This file decodes single values, in each spelling that ProtoJSON or a query allows.

// checkText reports whether the value is a string. Any other value that is given is a fault:
// JavaScript servers turn it into a string, so ["T"] would name the task T.
func (v Value) checkText() bool {
	if v.Given() && !v.IsText() {
		v.Fail("must be a string")
	}
	return v.IsText()
}

// AppendText appends the content of a string. Half a surrogate pair becomes U+FFFD.
func (v Value) AppendText(to []byte) []byte {
	switch {
	case !v.checkText():
	case v.inProtobuf():
		to = append(to, v.Raw()...)
	default:
		to, _ = jsontext.AppendUnquote(to, v.Raw())
	}
	return to
}

// Text returns the content of a string, or "".
func (v Value) Text() string { return string(v.AppendText(nil)) }

// TextUpTo returns about the first bytes of a string, and "" for any other value.
func (v Value) TextUpTo(limit int) string {
	if !v.IsText() {
		return ""
	}
	if v.inProtobuf() {
		return string(v.Raw()[:min(len(v.Raw()), limit)])
	}
	// The error only says that the string has been cut off.
	start, _ := jsontext.AppendUnquote(nil, v.Raw()[:min(len(v.Raw()), limit)])
	return string(start)
}

// ShortText is Text for a name or an id. It must be valid Unicode, which servers agree on, of
// up to a number of bytes.
func (v Value) ShortText(limit int) string {
	if !v.checkText() {
		return ""
	}
	content := v.Raw()
	var err error
	switch {
	case v.inProtobuf() || len(content) > len(`\u0000`)*limit+len(`""`): // too long however it is escaped
	case bytes.IndexByte(content, '\\') < 0:
		content = content[1 : len(content)-1]
	default:
		content, err = jsontext.AppendUnquote(nil, content)
	}
	switch {
	case len(content) > limit:
		v.Fail("is longer than %d bytes", limit)
	case err != nil || !utf8.Valid(content):
		v.Fail("is not valid Unicode")
	default:
		return string(content)
	}
	return ""
}

// Scalar returns the text of a string, a number or a boolean. It is "" for none, and spells
// nothing for any other value.
func (v Value) Scalar() string {
	switch raw := v.Raw(); {
	case !v.Given():
		return ""
	case v.node.kind == varint:
		number, _ := protowire.ConsumeVarint(raw)
		return strconv.Itoa(int(int32(number))) //nolint:gosec // every number in A2A is an int32
	case v.inProtobuf() || len(raw) > len(`\u0000`)*MaxURL:
		return "?"
	case v.IsText():
		return v.Text()
	default:
		return string(raw)
	}
}

// Int reads a whole number, and reports whether there is one.
func (v Value) Int() (_ int, given bool) {
	text := v.Scalar()
	if text == "" {
		return 0, false
	}
	number, err := strconv.ParseFloat(text, 64) // ProtoJSON allows 1.0
	if err != nil || number != math.Trunc(number) || math.Abs(number) > math.MaxInt32 {
		v.Fail("must be a whole number")
		return 0, false
	}
	return int(number), true
}

// Bool reads a boolean, and returns the fallback for none.
func (v Value) Bool(fallback bool) bool {
	text := v.Scalar()
	if text == "" {
		return fallback
	}
	truth, err := strconv.ParseBool(text)
	if err != nil {
		v.Fail("must be true or false")
	}
	return truth
}

// State is a task's state. The numbers are those of both proto files, and 0 is "unknown".
type State = a2apb.TaskState

// The states that the gateway tells apart.
const (
	Submitted     = a2apb.TaskState_TASK_STATE_SUBMITTED
	Working       = a2apb.TaskState_TASK_STATE_WORKING
	Completed     = a2apb.TaskState_TASK_STATE_COMPLETED
	Failed        = a2apb.TaskState_TASK_STATE_FAILED
	Canceled      = a2apb.TaskState_TASK_STATE_CANCELED
	InputRequired = a2apb.TaskState_TASK_STATE_INPUT_REQUIRED
	Rejected      = a2apb.TaskState_TASK_STATE_REJECTED
	AuthRequired  = a2apb.TaskState_TASK_STATE_AUTH_REQUIRED
)

// Terminal reports whether a task in this state has ended for good.
func Terminal(s State) bool { return s == Completed || s == Failed || s == Canceled || s == Rejected }

// Interrupted reports whether a task in this state waits for its client.
func Interrupted(s State) bool { return s == InputRequired || s == AuthRequired }

// Settled reports whether the agent has nothing to do for a task in this state.
func Settled(s State) bool { return Terminal(s) || Interrupted(s) }

// StateName returns the short name of a state, such as "input-required".
func StateName(s State) string { return shortStateNames[s] }

// State reads a task's state.
func (v Value) State() State { return State(v.enum(stateField)) } //nolint:gosec // an index of a short list

// Role reads the role of a message's sender.
func (v Value) Role() a2apb.Role { return a2apb.Role(v.enum(roleField)) } //nolint:gosec // likewise

// IsUsers reports whether a message has the role of the user.
func (v Value) IsUsers() bool { return v.Get("role").Role() == a2apb.Role_ROLE_USER }

func enumNames(d dialect, kind fieldKind) []string {
	if kind == roleField {
		return dialects[d].roles
	}
	return dialects[d].states
}

// enum reads a number, or a name of any dialect. A value that a client makes up is a fault.
// One that an agent makes up reads as 0.
func (v Value) enum(kind fieldKind) int {
	text := v.Scalar()
	if text == "" {
		return 0
	}
	for d := range dialectCount {
		if number := slices.Index(enumNames(d, kind), text); number >= 0 {
			return number
		}
	}
	names := enumNames(v.message.Form.dialect, kind)
	if number, err := strconv.Atoi(text); err == nil && number >= 0 && number < len(names) {
		return number
	}
	if !v.message.isResponse {
		v.Fail("must be one of %s", strings.Join(names[1:], ", "))
	}
	return 0
}

// Time reads a timestamp, and returns the zero time for none. A client's time that cannot be
// read is a fault. An agent's counts as none, since nothing depends on it.
func (v Value) Time() time.Time {
	stamp := new(timestamppb.Timestamp)
	switch {
	case !v.Given() || !v.inProtobuf() && v.Blank():
		return time.Time{}
	case !v.inProtobuf():
		stamp = parseTime(v.Scalar())
	case !v.IsObject() || proto.Unmarshal(v.Raw(), stamp) != nil:
		stamp = nil
	}
	if stamp.IsValid() {
		return stamp.AsTime()
	}
	if !v.message.isResponse {
		v.Fail("must be a time such as 2030-01-31T10:00:00Z")
	}
	return time.Time{}
}

// timeLayouts are the forms of ISO 8601, the usual ones first. Go also reads a fraction of a
// second after a point or a comma. A time without a zone, as Python writes it, is taken as UTC.
var timeLayouts = func() (layouts []string) {
	for _, date := range []string{"2006-01-02", "20060102", "2006-002"} {
		for _, clock := range []string{"T15:04:05", "T150405", "T15:04", "T1504", "T15", ""} {
			// The last is what Python's isoformat() + "Z" makes of a time that has a zone.
			for _, zone := range []string{"Z07:00", "", "Z07", "Z0700", "Z07:00:00", "Z07:00Z"} {
				layouts = append(layouts, date+clock+zone)
			}
		}
	}
	return layouts
}()

// parseTime returns nil for a text that is no time.
func parseTime(text string) *timestamppb.Timestamp {
	// Java adds the zone's name in brackets, and Python's str() has a space for the T.
	text, _, _ = strings.Cut(text[:min(len(text), MaxID)], "[")
	text = strings.ToUpper(strings.Replace(strings.TrimSpace(text), " ", "T", 1))
	for _, layout := range timeLayouts {
		if at, err := time.Parse(layout, text); err == nil {
			return timestamppb.New(at)
		}
	}
	return nil
}

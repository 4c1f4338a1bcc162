package wire

import (
	"slices"
	"strconv"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// StateNames03 holds the names that 0.3 JSON-RPC has for the task states, by their
// number. The numbers are the same in both versions.
var StateNames03 = []string{"unknown", "submitted", "working", "completed", "failed", "canceled", "input-required", "rejected", "auth-required"}

// CanceledIn03Proto is the one state that 0.3's proto file spells differently.
const CanceledIn03Proto = "TASK_STATE_CANCELLED"

// ParseState reads a task state by its number, or its name in either version.
func ParseState(text string) (a2apb.TaskState, bool) {
	if number, ok := a2apb.TaskState_value[text]; ok {
		return a2apb.TaskState(number), true
	}
	if text == CanceledIn03Proto {
		return a2apb.TaskState_TASK_STATE_CANCELED, true
	}
	number, err := strconv.Atoi(text)
	if err != nil {
		number = slices.Index(StateNames03, text)
	}
	if number < 0 || number >= len(StateNames03) {
		return 0, false
	}
	return a2apb.TaskState(number), true //nolint:gosec // checked above
}

// Terminal reports whether a task in this state has ended for good.
func Terminal(state a2apb.TaskState) bool {
	return state == a2apb.TaskState_TASK_STATE_COMPLETED || state == a2apb.TaskState_TASK_STATE_FAILED ||
		state == a2apb.TaskState_TASK_STATE_CANCELED || state == a2apb.TaskState_TASK_STATE_REJECTED
}

// Interrupted reports whether a task in this state waits for its client.
func Interrupted(state a2apb.TaskState) bool {
	return state == a2apb.TaskState_TASK_STATE_INPUT_REQUIRED || state == a2apb.TaskState_TASK_STATE_AUTH_REQUIRED
}

// ParseTime reads a timestamp. One without a zone is taken as UTC.
func ParseTime(text string) (time.Time, bool) {
	// Python's datetime writes no zone unless it has one, and str() a space for the T.
	text = strings.Replace(text, " ", "T", 1)
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		at, err = time.Parse("2006-01-02T15:04:05", text)
	}
	return at, err == nil
}

// EventKind is a kind of event, by the member of 1.0's StreamResponse that holds it.
type EventKind string

// The kinds of event.
const (
	TaskEvent     EventKind = "task"
	MessageEvent  EventKind = "message"
	StatusEvent   EventKind = "statusUpdate"
	ArtifactEvent EventKind = "artifactUpdate"
)

package view

import (
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// This file reads and writes the parameters that differ in meaning between the versions.

// HistoryLength reads a limit on a task's history. It returns -1 for none.
func (v Value) HistoryLength() int {
	length, given := v.Int()
	if length < 0 {
		v.Fail("must not be negative")
	}
	if !given || length < 0 {
		return -1
	}
	return length
}

// SendOptions are the parts of a send's configuration that say what the response is to hold.
type SendOptions struct {
	// Blocks says that the send waits for a terminal or an interrupted state (§3.2.2).
	Blocks bool
	// HistoryLength is negative for no limit.
	HistoryLength int
	OutputModes   Value
}

// SendOptions reads a send's configuration. 1.0 blocks by default. 0.3 leaves the default to the
// agent, and its clients expect the same.
func (v Value) SendOptions() SendOptions {
	return SendOptions{
		Blocks:        v.Get("blocking").Bool(true) && !v.Get("returnImmediately").Bool(false),
		HistoryLength: v.Get("historyLength").HistoryLength(),
		OutputModes:   v.Get("acceptedOutputModes"),
	}
}

// SendOptions writes members of a send's configuration.
func (w *Writer) SendOptions(o SendOptions) {
	if o.OutputModes.Given() || dialects[w.form.dialect].needsOutputModes { // An empty list accepts them all.
		w.copyList(w.field("acceptedOutputModes"), o.OutputModes, 0)
	}
	if o.HistoryLength >= 0 {
		w.Int("historyLength", o.HistoryLength)
	}
	w.Bool("blocking", o.Blocks)
	if !o.Blocks {
		w.Bool("returnImmediately", true)
	}
}

// UsersMessage writes the message of a send. The context and the task may be empty.
func (w *Writer) UsersMessage(id, contextID, taskID string, parts []Part) {
	w.Object("message", func() {
		w.Text("messageId", id)
		w.Text("contextId", contextID)
		w.Text("taskId", taskID)
		w.Enum("role", int32(a2apb.Role_ROLE_USER))
		w.List("parts", func() {
			for _, part := range parts {
				w.Part(part)
			}
		})
	})
}

// MaxPageSize is the most tasks that a ListTasks call may ask for.
const MaxPageSize = 100

// ListFilter holds the parameters of ListTasks (§3.1.4). Each is zero for no filter, but for
// HistoryLength, which is negative then.
type ListFilter struct {
	ContextID        string
	State            State
	UpdatedAfter     time.Time
	PageSize         int
	PageToken        string
	HistoryLength    int
	IncludeArtifacts bool
}

// ListFilter reads the parameters of ListTasks.
func (v Value) ListFilter() ListFilter {
	f := ListFilter{
		ContextID:        v.Exact("contextId").ShortText(MaxID),
		State:            v.Exact("status").State(),
		UpdatedAfter:     v.Get("statusTimestampAfter").Time(),
		PageToken:        v.Exact("pageToken").ShortText(MaxURL),
		HistoryLength:    v.Exact("historyLength").HistoryLength(),
		IncludeArtifacts: v.Exact("includeArtifacts").Bool(false),
	}
	if state := v.Get("status"); state.Scalar() == StateName(0) {
		state.Fail(`cannot be "unknown": in A2A 1.0 that means no filter`)
	}
	size, given := v.Exact("pageSize").Int()
	// Over gRPC, a2a-go sends 0 for a size that its user has not set.
	if size < 0 || size > MaxPageSize || size == 0 && given && !v.inProtobuf() {
		v.Get("pageSize").Fail("must be between 1 and %d", MaxPageSize)
	}
	f.PageSize = size
	return f
}

// ListFilter writes the parameters of ListTasks.
func (w *Writer) ListFilter(f ListFilter) {
	w.Text("contextId", f.ContextID)
	w.Text("pageToken", f.PageToken)
	if f.State != 0 {
		w.Enum("status", int32(f.State))
	}
	if f.PageSize != 0 {
		w.Int("pageSize", f.PageSize)
	}
	if f.HistoryLength >= 0 {
		w.Int("historyLength", f.HistoryLength)
	}
	w.Time("statusTimestampAfter", f.UpdatedAfter)
	if f.IncludeArtifacts {
		w.Bool("includeArtifacts", true)
	}
}

// Webhook returns the object in a push notification config that has its id and URL. 0.3 nests it.
func (v Value) Webhook() Value { return v.Get("pushNotificationConfig").Or(v) }

// ConfigPage reads a result with a list of push notification configs. In 0.3 that may be a bare array.
func (m *Message) ConfigPage() (configs Value, nextToken string) {
	body := m.Body()
	if body.IsList() {
		return body.As(Config), ""
	}
	return body.Get("configs"), body.Get("nextPageToken").ShortText(MaxURL)
}

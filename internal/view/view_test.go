package view_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func event(form view.Form, data string) *view.Message {
	return view.Response(form, view.EventResult, []byte(data))
}

func TestTheIDsOfAResponse(t *testing.T) {
	for _, test := range []struct {
		form           view.Form
		response, want string
	}{
		{view.JSONRPC, `{"result":{"task":{"id":"T","context_id":"X","history":[{"taskId":"no"}]}}}`, "task {[T] [X]}"},
		{view.JSONRPC, `{"result":{"kind":"status-update","taskId":"T","contextId":"X"}}`, "statusUpdate {[T] [X]}"},
		{view.JSONRPC03, `{"result":{"kind":"message","messageId":"m"}}`, "message {[] []}"},
		{view.JSONRPC03, `{"result":{"taskId":"T","artifact":{}}}`, "artifactUpdate {[T] []}"},
		{view.JSONRPC03, `{"result":{"kind":"task","id":"T","message":{"taskId":"U"}}}`, "task {[U T] []}"},
		{view.JSONRPC, `{"error":{"code":1},"result":null}`, " {[] []}"},
		{view.JSON03, `{"code":-32001,"message":"gone"}`, " {[] []}"},
		{view.JSON03, `{"msg":{"contextId":"X"}}`, "message {[] [X]}"},
		{view.JSONRPC, `{"result":{"job":{"id":"T"}}}`, "unknown {[] []}"},
		{view.JSONRPC03, `{"result":{"kind":"job","taskId":"T"}}`, "unknown {[T] []}"},
		{view.JSON, `{"job":1}`, " {[] []}"},
		{view.JSONRPC03, `{"result":{"kind":"job","message":{"text":"a"}}}`, "unknown {[] []}"},
		{view.JSONRPC, `{"result":{"task":{"id":"T","ID":"U"}}}`, "task.id is misspelled, in a way that servers read differently"},
		{view.JSONRPC, `{"result":{"task":{"id":7}}}`, "task.id must be a string"},
		{view.JSON, `{"task":{"id":"T"},"message":{}}`, "message stands beside another task, message or update"},
		{view.JSON, `<html>`, "the body is not valid JSON (at byte 0)"},
	} {
		m := event(test.form, test.response)
		got := fmt.Sprintf("%s %v", m.Event().Kind, m.IDs())
		if m.Err() != nil {
			got = m.Err().Error()
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", test.response, got, test.want)
		}
	}
}

func TestEveryFormOfATime(t *testing.T) {
	for text, want := range map[string]string{
		`"2026-01-02T03:04:05+01"`:                     "2026-01-02T02:04:05Z",
		`"2026-01-02T03:04:05.25+0130"`:                "2026-01-02T01:34:05.25Z",
		`"2026-01-02t03:04:05,5z"`:                     "2026-01-02T03:04:05.5Z",
		`"2026-01-02 03:04:05.123456"`:                 "2026-01-02T03:04:05.123456Z",
		`"20260102T030405-0100"`:                       "2026-01-02T04:04:05Z",
		`"2026-01-02T03:04Z"`:                          "2026-01-02T03:04:00Z",
		`"2026-01-02"`:                                 "2026-01-02T00:00:00Z",
		`"2026-033T03:04:05Z"`:                         "2026-02-02T03:04:05Z",
		`"2026-01-02T03:04:05+00:00Z"`:                 "2026-01-02T03:04:05Z",
		`"2026-01-02T03:04:05+01:00[Europe/Brussels]"`: "2026-01-02T02:04:05Z",
		`"yesterday"`:                                  "", `1767323045`: "", `{"seconds":1}`: "", `"0000-01-01T00:00:00+01:00"`: "",
	} {
		m := event(view.JSON, `{"task":{"id":"T","status":{"state":"working","timestamp":`+text+`}}}`)
		status := m.Event().Status()
		if got := status.Updated.Format(time.RFC3339Nano); m.Err() != nil || status.State != view.Working || status.Updated.IsZero() != (want == "") || want != "" && got != want {
			t.Errorf("%s: got %s, %v", text, got, m.Err())
		}
	}
}

func TestAnEditLeavesAllElseAsItWasWritten(t *testing.T) {
	const task = `{ "task" : {"future":[1.10], "id":"T", "artifacts" : [ {"parts":[ {"text":"a\u0062"} , {"raw":"-_8"} ]} ],` + "\n" + ` "history":[ {"messageId":"1"}, {"messageId":"2"} ,{"messageId":"3"} ] } }`
	history := func(task view.Value) []view.Value { return slices.Collect(task.Get("history").Elements()) }
	for _, test := range []struct {
		edit     func(*view.Message, view.Value)
		old, new string
	}{
		{func(m *view.Message, _ view.Value) { slices.Collect(m.Parts())[0].Content.SetText("\"é\xff") }, `"a\u0062"`, "\"\\\"é\ufffd\""},
		{func(_ *view.Message, v view.Value) { v.Get("id").SetText("U"); v.Get("id").SetText("V") }, `"T"`, `"V"`},
		{func(_ *view.Message, v view.Value) { history(v)[0].Remove(); history(v)[1].Remove() }, ` {"messageId":"1"}, {"messageId":"2"} ,`, ``},
		{func(_ *view.Message, v view.Value) { history(v)[2].Remove() }, ` ,{"messageId":"3"} `, ``},
		{func(_ *view.Message, v view.Value) { history(v)[0].Remove(); v.Get("history").Remove() }, ",\n" + ` "history":[ {"messageId":"1"}, {"messageId":"2"} ,{"messageId":"3"} ] `, ``},
		{func(_ *view.Message, v view.Value) { v.Add("metadata", []byte(`{}`)) }, `] } }`, `],"metadata":{}} }`},
	} {
		m := event(view.JSON, task)
		test.edit(m, m.Event().Value)
		if got, want := string(m.AppendEdited(nil)), strings.Replace(task, test.old, test.new, 1); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAnEditedMessageKeepsNoUneditedTwin(t *testing.T) {
	const update = `{"taskId":"T","status":{"message":{"parts":[{"text":"secret"}]}}}`
	m := event(view.JSON, `{"statusUpdate":`+update+`,"status_update":`+update+`}`)
	for part := range m.Parts() {
		part.Content.SetText("x")
	}
	if got := m.AppendEdited(nil); m.Err() != nil || bytes.Contains(got, []byte("secret")) || !json.Valid(got) {
		t.Errorf("got %s, %v", got, m.Err())
	}
}

// TestRandomEditsAgreeWithProtobuf makes the same edits through the view and in a decoded message.
func TestRandomEditsAgreeWithProtobuf(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	futureField := protowire.AppendBytes(protowire.AppendTag(nil, 70, protowire.BytesType), []byte("future"))
	for range 500 {
		task := &a2apb.Task{Id: "T", Status: &a2apb.TaskStatus{State: view.Working}}
		for i := range random.IntN(4) {
			message := &a2apb.Message{MessageId: fmt.Sprint(i)}
			for range random.IntN(3) {
				message.Parts = append(message.Parts, &a2apb.Part{Content: &a2apb.Part_Text{Text: strings.Repeat("a", random.IntN(200))}})
			}
			task.History = append(task.History, message)
		}
		response := &a2apb.StreamResponse{Payload: &a2apb.StreamResponse_Task{Task: task}}
		asJSON, _ := protojson.MarshalOptions{Multiline: random.IntN(2) == 0}.Marshal(response)
		task.ProtoReflect().SetUnknown(futureField)
		encoded, _ := proto.Marshal(response)
		inJSON, inProtobuf := event(view.JSON, string(asJSON)), event(view.Protobuf, string(encoded))

		text, removed := strings.Repeat("b", random.IntN(20_000)), random.IntN(16)
		for m, contextID := range map[*view.Message]string{inJSON: `"C"`, inProtobuf: "C"} {
			for part := range m.Parts() {
				part.Content.SetText(text)
			}
			for i, message := range slices.Collect(m.Event().Get("history").Elements()) {
				if removed>>i&1 == 1 {
					message.Remove()
				}
			}
			m.Event().Add("contextId", []byte(contextID))
		}
		task.ContextId = "C"
		task.History = slices.DeleteFunc(task.History, func(m *a2apb.Message) bool { return removed>>(m.MessageId[0]-'0')&1 == 1 })
		for _, message := range task.History {
			for _, part := range message.Parts {
				part.Content = &a2apb.Part_Text{Text: text}
			}
		}

		got := new(a2apb.StreamResponse)
		testkit.Must(t, proto.Unmarshal(inProtobuf.AppendEdited(nil), got))
		if !proto.Equal(got, response) {
			t.Fatalf("protobuf: got %.500v, want %.500v", got, response)
		}
		task.ProtoReflect().SetUnknown(nil)
		testkit.Must(t, protojson.Unmarshal(inJSON.AppendEdited(nil), got))
		if !proto.Equal(got, response) {
			t.Fatalf("JSON: got %.500v, want %.500v", got, response)
		}
	}
}

func TestAViewOfAnyMessageStaysSmall(t *testing.T) {
	for name, parts := range map[string]string{"many parts": strings.Repeat(`{"text":"a"},`, 200_000), "a large file": `{"raw":"` + strings.Repeat("AAAA", 1<<20) + `"},`} {
		data := []byte(`{"message":{"parts":[` + parts + `{"text":"last"}]}}`)
		live := func() int {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		before, m := live(), view.Request(view.JSON, nil, data)
		var last view.Part
		for part := range m.Parts() {
			last = part
		}
		if held := live() - before; held > 128<<10 || last.Content.Text() != "last" || m.Err() != nil {
			t.Errorf("%s: the view holds %d bytes, and ends with %q, %v", name, held, last.Content.Text(), m.Err())
		}
	}
}

// Views reuse the memory of those that have been released, and may need more than that.
func TestAViewIsNotChangedByLaterOnes(t *testing.T) {
	task := func(id string) *view.Message {
		artifacts := strings.Repeat(`{"artifactId":"a","name":"n","parts":[{"text":"`+id+`"}]},`, 20)
		return event(view.JSON, `{"task":{"id":"`+id+`","artifacts":[`+strings.TrimSuffix(artifacts, ",")+`]}}`)
	}
	check := func(message *view.Message, id string) {
		t.Helper()
		var texts []string
		for part := range message.Parts() {
			texts = append(texts, part.Content.Text())
		}
		if got := message.Event().TaskID(); got != id || !slices.Equal(texts, slices.Repeat([]string{id}, 20)) {
			t.Errorf("the view of task %q reads as task %q with the texts %q", id, got, texts)
		}
	}
	kept := task("kept")
	check(kept, "kept")
	for i := range 50 {
		id := strings.Repeat("x", i+1)
		other := task(id)
		check(other, id)
		other.Release()
		other.Release()
	}
	check(kept, "kept")
}

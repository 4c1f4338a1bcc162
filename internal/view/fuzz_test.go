package view_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// events are valid in A2A 1.0.
var events = []string{
	`{"task":{"id":"T","contextId":"X","status":{"state":"TASK_STATE_WORKING","timestamp":"2030-01-01T00:00:00.500Z","message":{"messageId":"s","role":"ROLE_AGENT","parts":[{"text":"é\n"}]}},
		"artifacts":[{"artifactId":"a","name":"n","parts":[{"raw":"+/8=","mediaType":"a/b","filename":"f"},{"url":"u"}],"extensions":["e"]}],
		"history":[{"messageId":"m","role":"ROLE_USER","parts":[{"data":[1,{"a":null}],"metadata":{"k":true}}],"referenceTaskIds":["R"]}],"metadata":{"a":"b"}}}`,
	`{"statusUpdate":{"taskId":"T","contextId":"X","status":{"state":"TASK_STATE_CANCELED"}}}`,
	`{"artifactUpdate":{"taskId":"T","contextId":"X","append":true,"lastChunk":true,"artifact":{"artifactId":"a","parts":[{"text":""}]}}}`,
	`{"message":{"messageId":"m","role":"ROLE_AGENT","taskId":"T","contextId":"X","parts":[{"data":{"a":1}},{"data":[2],"metadata":{"k":1}}]}}`,
}

var forms = []view.Form{view.JSONRPC, view.JSON, view.Protobuf, view.JSONRPC03, view.JSON03, view.Protobuf03}

func seed(f *testing.F) (seeds []string) {
	for _, text := range events {
		decoded := new(a2apb.StreamResponse)
		testkit.Must(f, protojson.Unmarshal([]byte(text), decoded))
		encoded, _ := proto.Marshal(decoded)
		seeds = append(seeds, text, string(encoded))
		f.Add(`{"jsonrpc":"2.0","id":1,"result":` + text + `,"params":` + text + `}`)
	}
	for _, s := range seeds {
		f.Add(s)
	}
	f.Add("{")
	f.Add(` { "kind":"task", "id" : "T", "future":[1.10,"\ud83d"], "history" : [ {"parts":[{"kind":"file","file":{"bytes":"-_8"}}]} ] } `)
	return seeds
}

// FuzzUneditedMessage checks that reading all of a message, in any form, and writing it back changes
// nothing. Nor does it if each text is replaced by itself.
func FuzzUneditedMessage(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, form := range forms {
			for _, m := range []*view.Message{view.Response(form, view.EventResult, []byte(text)), view.Request(form, view.SendParams, []byte(text))} {
				parts := slices.Collect(m.Parts())
				m.Event().Status()
				m.IDs()
				m.UnknownIDs()
				m.ErrorObject()
				if got := m.AppendEdited(nil); string(got) != text || string(m.Bytes()) != text || m.Edited() {
					t.Fatalf("got %q", got)
				}
				for _, part := range parts {
					if part.Kind == view.TextPart && part.Content.IsText() {
						part.Content.Replace(part.Content.Raw())
					}
				}
				// An edit drops a repeated spelling, and protobuf gets the shortest form of its lengths.
				isPlainJSON := form != view.Protobuf && form != view.Protobuf03 && !strings.Contains(text, "_")
				if got := m.AppendEdited(nil); m.Err() == nil && isPlainJSON && string(got) != text {
					t.Fatalf("after edits that change nothing: %q", got)
				} else if again := m.With(got); m.Err() == nil && len(slices.Collect(again.Parts())) != len(parts) {
					t.Fatalf("after edits that change nothing, %q has other parts: %v", got, again.Err())
				}
			}
		}
	})
}

// rewritten returns an event as a writer copies it into a form, or nil after an error.
func rewritten(m *view.Message, form view.Form) []byte {
	memory := buffer.NewBudget(256<<20, 16<<20).Account("")
	out := memory.Buffer(buffer.Response, 64<<20)
	w := view.NewWriter(form, &out)
	w.CopyEvent(m)
	if w.Close() != nil || m.Err() != nil {
		return nil
	}
	return out.Bytes()
}

// FuzzAgainstTheSDK checks the view against a2a-go's parsers for JSON and protobuf. Whatever both
// read, they agree on its kind, ids, state and parts.
func FuzzAgainstTheSDK(f *testing.F) {
	seeds := seed(f)
	f.Fuzz(func(t *testing.T, text string) {
		inJSON, inProtobuf := compareWithJSON(t, text), compareWithProtobuf(t, text)
		if slices.Contains(seeds, text) && !inJSON && !inProtobuf {
			t.Fatal("a seed was not compared")
		}
	})
}

func compareWithJSON(t *testing.T, text string) (compared bool) {
	var theirs a2a.StreamResponse
	m := event(view.JSON, text)
	if json.Unmarshal([]byte(text), &theirs) != nil || theirs.Event == nil {
		return false
	}
	ours, ids, info := m.Event(), m.IDs(), theirs.TaskInfo()
	if m.Err() != nil {
		return false
	}
	if info.TaskID != "" && !slices.Contains(ids.Tasks, string(info.TaskID)) || info.ContextID != "" && !slices.Contains(ids.Contexts, info.ContextID) {
		t.Fatalf("a client sees %+v, and the view %v", info, ids)
	}

	// The SDK's own JSON for what it has read, in turn read as protobuf's JSON, is the reference. The
	// SDK ignores snake_case and the shapes of 0.3, which the view reads.
	reference, strict := new(a2apb.StreamResponse), new(a2apb.StreamResponse)
	again, err := json.Marshal(theirs)
	if err != nil || protojson.Unmarshal(again, reference) != nil || protojson.Unmarshal([]byte(text), strict) != nil || !proto.Equal(reference, strict) {
		return false
	}
	compare(t, m, ours, reference)
	return true
}

func compareWithProtobuf(t *testing.T, text string) (compared bool) {
	theirs, m := new(a2apb.StreamResponse), event(view.Protobuf, text)
	if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(text), theirs) != nil || theirs.GetPayload() == nil {
		return false
	}
	compare(t, m, m.Event(), theirs)
	return true
}

func compare(t *testing.T, m *view.Message, ours view.Event, theirs *a2apb.StreamResponse) {
	task, message, statusUpdate, artifactUpdate := theirs.GetTask(), theirs.GetMessage(), theirs.GetStatusUpdate(), theirs.GetArtifactUpdate()
	kind := theirs.ProtoReflect().WhichOneof(theirs.ProtoReflect().Descriptor().Oneofs().Get(0)).JSONName()
	taskID := task.GetId() + message.GetTaskId() + statusUpdate.GetTaskId() + artifactUpdate.GetTaskId()
	contextID := task.GetContextId() + message.GetContextId() + statusUpdate.GetContextId() + artifactUpdate.GetContextId()
	state := task.GetStatus().GetState() + statusUpdate.GetStatus().GetState()
	parts := slices.Concat(message.GetParts(), task.GetStatus().GetMessage().GetParts(), statusUpdate.GetStatus().GetMessage().GetParts(), artifactUpdate.GetArtifact().GetParts())
	for _, artifact := range task.GetArtifacts() {
		parts = append(parts, artifact.GetParts()...)
	}
	for _, earlier := range task.GetHistory() {
		parts = append(parts, earlier.GetParts()...)
	}
	var want, got []string
	for _, part := range parts {
		want = append(want, part.GetText()+part.GetUrl()+string(part.GetRaw())+"|"+part.GetMediaType()+"|"+part.GetFilename())
	}
	for part := range m.Parts() {
		var content []byte
		if part.Kind == view.RawPart {
			content = part.Content.FileBytes()
		} else if part.Kind != view.DataPart {
			content = part.Content.AppendText(nil)
		}
		got = append(got, string(content)+"|"+part.MediaType.Text()+"|"+part.Filename.Text())
	}
	slices.Sort(want)
	slices.Sort(got)
	agrees := string(ours.Kind) == kind && ours.TaskID() == taskID && ours.ContextID() == contextID && slices.Equal(got, want)
	if isKnownState := state >= 0 && state <= view.AuthRequired; isKnownState && ours.Status().State != state {
		agrees = false
	}
	if !agrees && m.Err() == nil { // the view may refuse what the SDK reads, but not read it otherwise
		t.Fatalf("the SDK reads %v, and the view %s %q %q %v %q", theirs, ours.Kind, ours.TaskID(), ours.ContextID(), ours.Status(), got)
	}
}

// FuzzTranslation checks that whatever a writer makes of an event is well formed in its form.
func FuzzTranslation(f *testing.F) {
	seed(f)
	f.Fuzz(func(t *testing.T, text string) {
		for _, from := range forms {
			for _, to := range []view.Form{view.JSON, view.Protobuf, view.JSONRPC03, view.JSON03} {
				m := event(from, text)
				// Within protobuf, data and metadata are copied unread, and so stay as malformed as they came.
				staysProtobuf := to == view.Protobuf && (from == view.Protobuf || from == view.Protobuf03)
				if kind := m.Event().Kind; kind == view.NoEvent || kind == view.UnknownEvent || staysProtobuf {
					continue
				}
				got := rewritten(m, to)
				if got != nil && (to == view.Protobuf && proto.Unmarshal(got, new(a2apb.StreamResponse)) != nil || to != view.Protobuf && !json.Valid(got)) {
					t.Fatalf("from %v to %v: %q", from, to, got)
				}
			}
		}
	})
}

func TestAnEventSurvivesEveryForm(t *testing.T) {
	for _, text := range events {
		want := new(a2apb.StreamResponse)
		testkit.Must(t, protojson.Unmarshal([]byte(text), want))
		in03 := slices.Concat([]byte(`{"result":`), rewritten(event(view.JSON, text), view.JSONRPC03), []byte("}"))
		inProtobuf := rewritten(event(view.JSONRPC03, string(in03)), view.Protobuf)
		if !strings.Contains(text, "referenceTaskIds") { // which 0.3's protobuf does not have
			inProtobuf = rewritten(event(view.Protobuf03, string(rewritten(event(view.Protobuf, string(inProtobuf)), view.Protobuf03))), view.Protobuf)
		}
		backInJSON := rewritten(event(view.Protobuf, string(inProtobuf)), view.JSON)

		fromProtobuf, fromJSON := new(a2apb.StreamResponse), new(a2apb.StreamResponse)
		testkit.Must(t, proto.Unmarshal(inProtobuf, fromProtobuf))
		testkit.Must(t, protojson.Unmarshal(backInJSON, fromJSON))
		if !proto.Equal(fromProtobuf, want) || !proto.Equal(fromJSON, want) || !bytes.Contains(in03, []byte(`"kind":`)) {
			t.Errorf("%s\nbecame %s\nand %s", text, in03, backInJSON)
		}
	}
}

// FuzzSearch checks that a task's id in an agent's error is found, whatever JSON precedes it.
func FuzzSearch(f *testing.F) {
	f.Add(`{"task":{"id":"A","history":[{"context_id":"C"}]},"id":1}`)
	f.Add(`[{"a":"}"},`)
	f.Add(`{"metadata":{"score":NaN}}`)
	f.Fuzz(func(t *testing.T, before string) {
		var found view.IDs
		text := []byte(`{"data":[` + before + `,{"taskId":"T"}]}`)
		found.Search(text)
		if view.Response(view.JSON, view.Other, text).Err() == nil && !slices.Contains(found.Tasks, "T") && found.Count() <= view.MaxMentions {
			t.Fatalf("found only %v", found)
		}
	})
}

// FuzzJSONSyntax shows that the view takes for JSON exactly what package jsontext does.
func FuzzJSONSyntax(f *testing.F) {
	for _, seed := range append([]string{
		``, ` `, `0`, `-0.0e+1`, `01`, `-`, `1.`, `.5`, `1e`, `+1`, `tru`, `truex`, `nul`, `[1,]`, `[,1]`, `[1 2]`, `[}`, `{]`, `{"a"}`, `{"a":}`, `{"a":1,}`, `{a:1}`, `{[]}`,
		`{"a":1} 2`, "\ufeff1", "\v1", "1\x00", `"\ud800"`, `"\u12G4"`, `"\u123"`, `"\x41"`, `"\`, "\"12345678\tx\"", "\"\x7f\"", "\"\xff\"", `"1234567\"12345678\\"`,
		" {\r\n\t\"task\" : { \"artifacts\" : [ { } , [ ] ] } } ",
	}, events...) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		want := utf8.Valid(data) && jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		for _, message := range []*view.Message{view.Request(view.JSON, nil, data), view.Response(view.JSON, view.EventResult, data)} {
			fault, _ := errors.AsType[*view.Fault](message.Err())
			if isValid := fault == nil; isValid != want && (isValid || fault.Kind != view.OverLimit) {
				t.Fatalf("%q: the view says %v, and jsontext says %v", data, message.Err(), want)
			}
			if fault == nil && !bytes.Equal(message.Root().Raw(), bytes.Trim(data, " \t\r\n")) {
				t.Fatalf("%q: the value is taken to be %q", data, message.Root().Raw())
			}
		}
	})
}

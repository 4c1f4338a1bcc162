package gateway_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules"
)

// These tests have an agent that sends what A2A 1.0.1 does not define.

// giveBobATask has the agent answer bob's send with the task B in the context D.
func (g *rig) giveBobATask() {
	g.agent = replies(http.StatusOK, "application/json", result(`{"task":{"id":"B","contextId":"D",`+statusMember("COMPLETED", "")+`}}`))
	g.call("POST /rpc", rpc("SendMessage", send("hello")), "X-API-Key", bobKey).expect(http.StatusOK, `"B"`)
}

func TestUnknownEventsPassUnlessTheyNameAnothersTask(t *testing.T) {
	for line, body := range map[string]string{"POST /rpc": rpc("SendStreamingMessage", send("hello")), "POST /rpc/message:stream": send("hello")} {
		t.Run(line, func(t *testing.T) {
			g := newRig(t, isolated, bridged)
			g.giveBobATask()
			withEvent := func(unknown string) outcome {
				g.agent = streams(event(result(`{"hello":{}}`)), taskEvent("WORKING", ""), event(result(unknown)), statusEvent("COMPLETED", ""))
				return g.call(line, body)
			}
			update := `"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING"}`
			for _, unknown := range []string{
				`{"future":{"taskId":"T","contextId":"C","id":"nobody's"}}`,
				`{` + update + `,"generation":2,"timeline":[{"message":{"taskId":"T","parts":[{"data":{"taskId":"B"}}]}}]}}`,
				`{"kind":"future","id":7}`,
				`{"artifactUpdate":{"taskId":"T","contextId":"C","artifact":{"artifactId":"a","parts":[{"text":"B"},{"widget":{"size":1}}]}}}`,
			} {
				withEvent(unknown).expect(http.StatusOK, `{"hello":{}}`, unknown, "COMPLETED")
			}
			for _, unknown := range []string{
				`{"future":{"taskId":"B","secret":1}}`, `{"future":{"context_id":"D","secret":1}}`, `{"future":{"about":["B"],"secret":1}}`,
				`{"kind":"future","taskId":"B","secret":1}`, `{` + update + `,"parent":{"taskId":"B","secret":1}}}`, `{` + update + `},"parent":{"task":{"id":"B","secret":1}}}`,
				`{` + update + `,"secret":{"role":"user","task":{"id":"B"}}}}`, `{` + update + `,"secret":{"id":"B","status":{},"_id":"65f"}}}`,
				`{` + update + `,"secret":1},"sessionId":{"taskId":"B"}}`, `{` + update + `},"sessionId":[{"taskId":"B"}]}`,
				`{` + update + `,"relatedTasks":{"B":{"secret":1}}}}`,
				`{"future":{"name":"tasks/B","secret":1}}`, `{` + update + `,"parentTaskId":"B","secret":1}}`, `{` + update + `,"secret":{"task_ids":["B"]}}}`,
				`{` + update + `,"secret":{"data":{"id":"B","status":{}}}}}`, `{` + update + `,"timeline":[{"message":{"role":"ROLE_USER","taskId":"B","parts":[{"text":"secret"}]}}]}}`,
				`{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING","secret":{"taskId":"B"}}}}`,
				`{"artifactUpdate":{"taskId":"T","contextId":"C","artifact":{"artifactId":"a","parts":[{"text":"secret","from":{"taskId":"B"}}]}}}`,
			} {
				if got := withEvent(unknown).expect(http.StatusOK, "withheld"); strings.Contains(got.body, "secret") {
					t.Errorf("got %v", got)
				}
			}
			g.agent = replies(http.StatusOK, "application/json", result(`{"id":"B","contextId":"D"}`))
			g.call("POST /rpc", rpc("GetTask", `{"id":"B"}`), "X-API-Key", bobKey).expect(http.StatusOK, `"id":"B"`)
		})
	}
}

func TestWhatCountsAsAnIDInAnError(t *testing.T) {
	g := newRig(t, native, isolated)
	g.giveBobATask()
	deep := strings.Repeat("[", 300) + strings.Repeat("]", 300)
	for data, passes := range map[string]bool{
		`{"celeryTaskId":"abc","subtasks":[{"id":"one"}],"method":"tasks/get","taskId":["is required"]}`: true,
		`{"input":` + deep + `,"task":{"id":"B"}}`:                                                       false,
		`{"id":"B","status":{},"_id":"65f"}`:                                                             false,
	} {
		g.agent = replies(http.StatusBadRequest, "application/json", `{"error":{"message":"secret","details":[`+data+`]}}`)
		if got := g.call("POST /rpc/message:send", send("hello")); strings.Contains(got.body, "secret") != passes {
			t.Errorf("%.80s: got %v", data, got)
		}
	}
}

func TestAListHidesATaskThatNamesAnothers(t *testing.T) {
	s := newShelf(newRig(t, native, isolated))
	s.make("B", "COMPLETED", "2026-01-01T00:00:00Z", "", "X-API-Key", bobKey)
	s.make("A", "WORKING", "2026-01-01T00:00:00Z", "")
	s.set("A", "COMPLETED", "2026-01-02T00:00:00Z", `,"parent":{"id":"B","status":{},"secret":1}`)
	if got := s.call("GET /rpc/tasks", "").expect(http.StatusOK, `"id":"A"`, "COMPLETED"); strings.Contains(got.body, "secret") {
		t.Errorf("got %v", got)
	}
}

func TestAnEchoedMessageDoesNotTellWhichTasksExist(t *testing.T) {
	g := newRig(t, native, isolated)
	g.giveBobATask()
	message := `{"messageId":"m","parts":[{"text":"a","taskId":"B"}],"role":"ROLE_USER"}`
	g.agent = replies(http.StatusOK, "application/json", result(`{"task":{"id":"T","contextId":"C","history":[`+message+`],"timeline":[{"message":`+message+`}]}}`))
	g.call("POST /rpc", rpc("SendMessage", `{"message":`+message+`}`)).expect(http.StatusOK, `"timeline"`)
	g.call("POST /rpc", rpc("SendMessage", `{"message":{"role":"ROLE_AGENT","parentTask":{"id":"T"}}}`)).expect(http.StatusOK, `"timeline"`)
	for _, echo := range []string{`{"kind":"message","messageId":"m","role":"user","parentTask":"B"}`, `{"msg":{"messageId":"m","role":1,"parentTask":"B"}}`, `{"message":{"role":"user","taskİd":"B"}}`} {
		g.agent = replies(http.StatusOK, "application/json", result(echo))
		g.call("POST /rpc", rpc("SendMessage", `{"message":{"role":1,"parentTask":"B"}}`)).expect(http.StatusOK, echo)
	}
	g.untouched(func() {
		for members, refusal := range map[string]string{
			`"role":"ROLE_AGENT","parentTask":"%s"`:                             "TASK_NOT_FOUND",
			`"role":"ROLE_AGENT","parts":[{"text":"a","type":{"taskId":"%s"}}]`: "TASK_NOT_FOUND",
			`"role":"tasks/%s"`:             "TASK_NOT_FOUND",
			`"role":"ROLE_AGENT","id":"%s"`: "TASK_NOT_FOUND",
			`"role":"user","` + strings.Repeat(`\u005f`, 200) + `role":"agent","parentTask":"%s"`: "misspelled",
			`"role":"ROLE_AGENT","ro_le":"user","parentTask":"%s"`:                                "misspelled",
		} {
			for _, id := range []string{"B", "nobody's"} {
				g.call("POST /rpc", rpc("SendMessage", `{"message":{`+fmt.Sprintf(members, id)+`}}`)).expect(http.StatusOK, refusal)
			}
		}
	})
}

func TestBrokenJSONBesideAnUnknownMemberEndsTheSearch(t *testing.T) {
	g := newRig(t, native, isolated, func(c *Config) { c.ReportOnly = &rules.ReportOnly{Rules: []string{rules.Ownership}} })
	g.agent = replies(http.StatusOK, "application/json", `{"id":"T","createdAt":"now","metadata":{"score":NaN}}`)
	g.call("GET /rpc/tasks/T", "").expect(http.StatusOK, "NaN")
}

func TestUnknownEventsOverGRPC(t *testing.T) {
	g := newRig(t, native, isolated)
	g.giveBobATask()
	frame := func(m proto.Message) string {
		encoded, _ := proto.Marshal(m)
		return string(wire.Frame(encoded))
	}
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	for taskID, passes := range map[string]bool{"T": true, "B": false} {
		unknown := string(wire.Frame(field(9, append(field(1, []byte(taskID)), field(2, []byte("secret"))...))))
		g.agent = replies(http.StatusOK, "application/grpc", frame(&a2apb.StreamResponse{Payload: &a2apb.StreamResponse_Task{Task: &a2apb.Task{Id: "T"}}}), unknown)
		got := g.call("POST /lf.a2a.v1.A2AService/SendStreamingMessage", frame(&a2apb.SendMessageRequest{Message: new(a2apb.Message)}))
		if strings.HasSuffix(got.body, unknown) != passes || (got.Err == nil) != passes {
			t.Errorf("about %s: got %v, %v", taskID, got, got.Err)
		}
	}
}

func TestATranslatedEventIsOnOneLine(t *testing.T) {
	g := newRig(t, bridged)
	g.agent = streams("data: " + result(`{"message":{"messageId":"m","parts":[{"data":{"a":`+"\r\ndata: 1}}]}}") + "\r\n\r\n")
	g.call("POST /rpc/message:stream", send("hello")).expect(http.StatusOK, event(`{"message":{"messageId":"m","parts":[{"data":{"a": 1}}]}}`))
}

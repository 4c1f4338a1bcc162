package bridge_test

import (
	"slices"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests have agents that depart from the specification as real ones do.

func TestAnAgentOf02GetsItsOutputModes(t *testing.T) {
	for configuration, want := range map[string]string{
		``: `[]`, `,"configuration":{"returnImmediately":true}`: `[]`, `,"configuration":{"acceptedOutputModes":["text/plain"]}`: `["text/plain"]`,
	} {
		a := agent03(result(task03("completed")))
		a.rpc(t, "SendMessage", `{"message":{}`+configuration+`}`).expect(t, taskEvent("COMPLETED"))
		if !strings.Contains(a.params(t, 0), `"configuration":{"acceptedOutputModes":`+want+`,"blocking":`) {
			t.Errorf("the agent got %s", a.got)
		}
	}
}

func TestABlockingSendWaitsForAnAgentThatDoesNot(t *testing.T) {
	t.Parallel()
	submitted := result(task03("submitted"))
	for _, state := range []string{"completed", "input-required"} {
		a := agent03(submitted, result(task03("unknown")), rpcError(`{"code":-32603,"message":"a hiccup"}`), result(task03(state)))
		a.rpc(t, "SendMessage", `{"message":{},"configuration":{"historyLength":2}}`).expect(t, taskEvent(strings.ToUpper(strings.ReplaceAll(state, "-", "_"))))
		if !strings.Contains(a.got[3], `"tasks/get"`) || a.params(t, 3) != `{"id":"T","historyLength":2}` {
			t.Errorf("the agent got %s", a.got)
		}
	}
	agent1(result(taskEvent("WORKING")), result(task1("FAILED"))).rpc(t, "message/send", `{"message":{}}`).expect(t, task03("failed"))
	agent03(submitted).rpc(t, "SendMessage", `{"message":{},"configuration":{"returnImmediately":true}}`).expect(t, taskEvent("SUBMITTED"))

	gone := rpcError(`{"code":-32001,"message":"Task not found"}`)
	agent03(append([]string{submitted}, slices.Repeat([]string{gone}, 10)...)...).rpc(t, "SendMessage", `{"message":{}}`).expectError(t, p.AgentUnavailable, `the task "T"`)
}

func TestAMessageBetweenUpdatesBecomesAStatus(t *testing.T) {
	const artifact = `"taskId":"T","contextId":"C","artifact":{"artifactId":"a","parts":[]}`
	said03, said1 := message03(`{"kind":"text","text":"halfway"}`), message1(`{"text":"halfway"}`)
	agent03(stream(result(task03("working")), result(said03), result(`{"kind":"artifact-update",`+artifact+`}`), update03("completed"))).
		call(t, "POST /message:stream", send("")).expect(t, taskEvent("WORKING"),
		`{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING","message":`+said1+`}}}`,
		`{"artifactUpdate":{`+artifact+`}}`, update1("COMPLETED"))
	agent1(stream(result(taskEvent("WORKING")), result(`{"message":`+said1+`}`))).rpc(t, "message/stream", send("")).expect(t, task03("working"),
		`{"kind":"status-update","taskId":"T","contextId":"C","status":{"state":"working","message":`+said03+`},"final":false}`)
	// In 0.3 a message that ends the stream is the answer.
	agent03(stream(result(task03("working")), result(said03))).call(t, "POST /message:stream", send("")).expect(t, taskEvent("WORKING"),
		`{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING","message":`+said1+`}}}`, update1("COMPLETED"))
}

func TestATimeFailsNothing(t *testing.T) {
	at := func(time string) string {
		return `{"id":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"` + time + `}}`
	}
	odd, unreadable, inUTC := at(`,"timestamp":"2026-01-02T03:04:05+01"`), at(`,"timestamp":"soon"`), at(`,"timestamp":"2026-01-02T02:04:05Z"`)
	agent03(result(odd)).rpc(t, "SendMessage", send("")).expect(t, `{"task":`+inUTC+`}`)
	agent03(result(`{"tasks":[`+odd+`,`+unreadable+`]}`)).rpc(t, "ListTasks", "{}").expect(t, `{"tasks":[`+inUTC+`,`+at("")+`],"nextPageToken":"","pageSize":0,"totalSize":0}`)
}

func TestWhatALaterVersionAddsPasses(t *testing.T) {
	const (
		members = `"id":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING","why":1.10},"artifacts":[{"artifactId":"a","parts":[{"text":"a","lang":"en"}]}],"generation":7`
		task    = `{"task":{` + members + `},"sequence":1}`
		unknown = `{"elicitation":{"taskId":"T"}}`
	)
	events := stream(result(task), result(unknown), result(update1("COMPLETED")))
	a := agent1(events)
	a.call(t, "POST /message:stream", `{"message":{"messageId":"m","priority":2},"configuration":{"ifGenerationMatch":6}}`).expect(t, task, unknown, update1("COMPLETED"))
	if a.params(t, 0) != `{"message":{"messageId":"m","parts":[],"priority":2},"configuration":{"ifGenerationMatch":6}}` {
		t.Errorf("the agent got %s", a.got)
	}

	// 0.3 has room for the members, but not for the event. What is unknown in a request could mean something in another version.
	a = agent1(events)
	c := a.rpc(t, "message/stream", `{"message":{"priority":2}}`)
	if len(c.results) != 2 || !strings.HasSuffix(c.results[0], `"lang":"en"}]}],"generation":7}`) || strings.Contains(a.got[0], "priority") {
		t.Errorf("got %q, %v; the agent got %s", c.results, c.err, a.got)
	}

	// Protobuf has room for neither.
	encoded, err := proto.Marshal(&a2apb.SendMessageRequest{Message: new(a2apb.Message)})
	testkit.Must(t, err)
	c = agent1(events).call(t, "POST /lf.a2a.v1.A2AService/SendStreamingMessage", string(wire.Frame(encoded)))
	if c.err != nil || len(c.results) != 2 {
		t.Errorf("got %q, %v", c.results, c.err)
	}
	agent1(result(`{"message":`+message1(`{"widget":1},{"text":"a"}`)+`}`)).rpc(t, "message/send", send("")).expect(t, message03(`{"kind":"text","text":"a"}`))
	agent03(result(message03(`{"kind":"text","content":"a"}`))).rpc(t, "SendMessage", send("")).expectError(t, p.InvalidAgentResponse, "not valid A2A")
	agent1(stream(result(unknown))).rpc(t, "message/stream", send("")).expectError(t, p.InvalidAgentResponse, "not valid A2A")

	a = agent1(events)
	a.dropsUnknown = true
	a.call(t, "POST /message:stream", send("")).
		expect(t, `{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a","parts":[{"text":"a"}]}]}}`, update1("COMPLETED"))
}

// Python's 1.0 client refuses any member that it does not know, so those of earlier versions must not reach it.
func TestMembersOfEarlierVersionsStayBehind(t *testing.T) {
	old := `{"kind":"task","id":"T","contextId":"C","sessionId":"S","status":{"state":"completed"},"vendor":1,
		"artifacts":[{"artifactId":"a","index":0,"append":false,"lastChunk":true,"parts":[{"kind":"text","type":"text","text":"a"}]}]}`
	agent03(result(old)).rpc(t, "GetTask", `{"id":"T"}`).
		expect(t, `{"id":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":"a"}]}],"vendor":1}`)
}

func TestAnUnknownMemberCannotSmuggleAnUncheckedOne(t *testing.T) {
	a := agentOn(p.REST, p.V1, taskEvent("COMPLETED"))
	a.rpc(t, "SendMessage", `{"message":{},"jsonrpc":"2.0","method":"CancelTask","params":{"id":"U"},"id":"U","future":1}`).expect(t, taskEvent("COMPLETED"))
	if a.got[0] != `{"message":{"messageId":"","parts":[]},"configuration":{},"future":1}` {
		t.Errorf("the agent got %s", a.got)
	}
}

package bridge_test

import (
	"strings"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

func TestRequestIDComesBackAsWritten(t *testing.T) {
	for _, id := range []string{"9007199254740993", "1.50", `"\u0061"`} {
		for _, reply := range []string{result(task03("working")), rpcError(`{"code":-32001,"message":"gone"}`)} {
			got := agent03(reply).call(t, "POST /", `{"jsonrpc":"2.0","id":`+id+`,"method":"GetTask","params":{"id":"T"}}`).wire()
			if !strings.HasPrefix(got, `{"jsonrpc":"2.0","id":`+id+`,`) {
				t.Errorf("got %s", got)
			}
		}
	}
}

func TestNothingIsStillAResult(t *testing.T) {
	for _, nothing := range []string{result("null"), result("{}"), `{"jsonrpc":"2.0","id":"1"}`, ""} {
		if got := agent03(nothing).rpc(t, "DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"c"}`).wire(); got != `{"jsonrpc":"2.0","id":7,"result":{}}` {
			t.Errorf("got %s", got)
		}
		a := agent03(nothing)
		a.call(t, "DELETE /tasks/T/pushNotificationConfigs/a%20b", "").expect(t, "{}")
		if a.params(t, 0) != `{"id":"T","pushNotificationConfigId":"a b"}` {
			t.Errorf("the agent got %s", a.got)
		}
		agent1(nothing).rpc(t, "tasks/pushNotificationConfig/delete", `{"id":"T","pushNotificationConfigId":"c"}`).expect(t, "null")
		agent03(nothing).call(t, "GET /tasks/T/pushNotificationConfigs", "").expect(t, `{"configs":[]}`)
		agent1(nothing).rpc(t, "tasks/pushNotificationConfig/list", `{"id":"T"}`).expect(t, "[]")
	}
	for _, other := range []string{"<html>", `{"detail":"Internal failure"}`} {
		agent1(other).call(t, "DELETE /tasks/T/pushNotificationConfigs/c", "").expectError(t, p.InvalidAgentResponse, "not valid A2A")
		agent1(other).call(t, "GET /tasks/T/pushNotificationConfigs", "").expectError(t, p.InvalidAgentResponse, "not valid A2A")
	}
}

func TestEmptyListsAreLists(t *testing.T) {
	agent1(result(`{"tasks":null}`)).call(t, "GET /tasks", "").expect(t, `{"tasks":[],"nextPageToken":"","pageSize":0,"totalSize":0}`)
	agent1(result(`{"id":"T","status":{"message":{"messageId":"m","parts":null}},"artifacts":[{"artifactId":"a"}],"history":null}`)).rpc(t, "tasks/get", `{"id":"T"}`).
		expect(t, `{"kind":"task","id":"T","contextId":"","status":{"state":"unknown","message":`+message03("")+`},"artifacts":[{"artifactId":"a","parts":[]}]}`)
}

func TestEveryFilterReachesTheAgent(t *testing.T) {
	const line = "GET /tasks?context_id=C&pageToken=t&status=TASK_STATE_INPUT_REQUIRED&pageSize=5&historyLength=0&statusTimestampAfter=2030-01-01T11:00:00%2B01:00&includeArtifacts=true&A2A-Version=1.0&own=1"
	for a, want := range map[*agent]string{
		agent1(result("{}")): `{"contextId":"C","pageToken":"t","status":"TASK_STATE_INPUT_REQUIRED","pageSize":5,"historyLength":0,"statusTimestampAfter":"2030-01-01T10:00:00Z","includeArtifacts":true}`,
		agent03(result("{}")): `{"contextId":"C","context_id":"C","pageToken":"t","page_token":"t","status":"input-required","pageSize":5,"page_size":5,"historyLength":0,"history_length":0,` +
			`"statusTimestampAfter":"2030-01-01T10:00:00Z","last_updated_after":"2030-01-01T10:00:00Z","includeArtifacts":true,"include_artifacts":true}`,
	} {
		if c := a.call(t, line, ""); c.err != nil || a.params(t, 0) != want || a.query != "own=1" {
			t.Errorf("%v; the agent got %s with the query %q", c.err, a.got, a.query)
		}
	}
}

func TestHistoryIsCutForAnAgentThatDoesNot(t *testing.T) {
	task := result(`{"id":"T","history":[{"messageId":"first"},{"messageId":"last"}]}`)
	for length, want := range map[string]int{"0": 0, "1": 1, "5": 2, "": 2} {
		got := agent03(task).call(t, "GET /tasks/T?historyLength="+length, "").wire()
		if strings.Count(got, "messageId") != want || want > 0 && !strings.Contains(got, "last") {
			t.Errorf("%q: got %s", length, got)
		}
	}
}

func update03(state string) string {
	return result(`{"kind":"status-update","taskId":"T","contextId":"C","status":{"state":"` + state + `"},"final":true}`)
}

func update1(state string) string {
	return `{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_` + state + `"}}}`
}

func taskEvent(state string) string { return `{"task":` + task1(state) + `}` }

func TestStreamBeginsWithTheTask(t *testing.T) {
	updates := stream(update03("working"), update03("completed"))
	agent03(updates).call(t, "POST /message:stream", send("")).expect(t, taskEvent("SUBMITTED"), update1("WORKING"), update1("COMPLETED"))
	agent03(stream(update03("completed"))).call(t, "POST /message:stream", `{"message":{"taskId":"T"}}`).expect(t, taskEvent("WORKING"), update1("COMPLETED"))
	agent03(stream(result(task03("working")), update03("completed"))).call(t, "POST /message:stream", send("")).expect(t, taskEvent("WORKING"), update1("COMPLETED"))
	agent03(stream(result(message03("")))).call(t, "POST /message:stream", send("")).expect(t, `{"message":`+message1("")+`}`)
	agent03("data:\n\n").call(t, "POST /message:stream", send("")).expectError(t, p.InvalidAgentResponse, "not valid A2A")
}

func TestSubscribingAtAnOldAgent(t *testing.T) {
	const line = "POST /tasks/T:subscribe"
	notFound := stream(rpcError(`{"code":-32001,"message":"Task not found"}`))
	waiting, working := result(task03("input-required")), result(task03("working"))

	agent03(waiting, notFound, waiting).call(t, line, "").expect(t, taskEvent("INPUT_REQUIRED"))
	agent03(working, notFound, result(task03("completed"))).call(t, line, "").expect(t, taskEvent("WORKING"), taskEvent("COMPLETED"))
	agent03(working, stream(working, update03("completed"))).call(t, line, "").expect(t, taskEvent("WORKING"), update1("COMPLETED"))
	agent03(working, notFound, working).call(t, line, "").expectError(t, p.TaskNotFound, "Task not found")
	agent03(waiting).call(t, line, "").expectError(t, p.AgentUnavailable, "not available")
	agent03(result(task03("failed"))).call(t, line, "").expectError(t, p.UnsupportedOperation, "has ended")
}

func config1(id string) string { return `{"taskId":"T","id":"` + id + `","url":"u"}` }

func config03(id string) string {
	return `{"taskId":"T","pushNotificationConfig":{"id":"` + id + `","url":"u"}}`
}

func TestPushConfigs(t *testing.T) {
	const one, old = `{"taskId":"T","id":"c","url":"u","token":"t","authentication":{"scheme":"Bearer","credentials":"s"}}`,
		`{"taskId":"T","pushNotificationConfig":{"id":"c","url":"u","token":"t","authentication":{"schemes":["Bearer"],"credentials":"s"}}}`
	current, earlier := agent1(result(one)), agent03(result(old))
	current.rpc(t, "tasks/pushNotificationConfig/set", old).expect(t, old)
	earlier.call(t, "POST /tasks/T/pushNotificationConfigs", one).expect(t, one)
	if current.params(t, 0) != one || earlier.params(t, 0) != old {
		t.Errorf("the agents got %s and %s", current.got, earlier.got)
	}

	// 0.3 may name only the task.
	agent1(result(`{"configs":[`+config1("a")+`,`+config1("b")+`],"nextPageToken":"more"}`)).rpc(t, "tasks/pushNotificationConfig/get", `{"id":"T"}`).expect(t, config03("a"))
	agent1(result(`{}`)).rpc(t, "tasks/pushNotificationConfig/get", `{"id":"T"}`).expectError(t, p.TaskNotFound, "no such push notification config")

	// The Python 0.3 SDK gives the first config, whichever is asked for.
	all := result(`[` + config03("a") + `,` + config03("b") + `,` + config03("c") + `]`)
	agent03(result(config03("a")), all).call(t, "GET /tasks/T/pushNotificationConfigs/b", "").expect(t, config1("b"))
	agent03(result(config03("a")), all).call(t, "GET /tasks/T/pushNotificationConfigs/z", "").expectError(t, p.TaskNotFound, "no such")

	agent03(all).call(t, "GET /tasks/T/pushNotificationConfigs?pageSize=2", "").expect(t, `{"configs":[`+config1("a")+`,`+config1("b")+`],"nextPageToken":"2"}`)
	agent03(all).call(t, "GET /tasks/T/pushNotificationConfigs?pageSize=2&pageToken=2", "").expect(t, `{"configs":[`+config1("c")+`]}`)
	agent03().call(t, "GET /tasks/T/pushNotificationConfigs?pageToken=x", "").expectError(t, p.InvalidParams, "pageToken")
}

func TestAgentsOwnErrorReachesTheClient(t *testing.T) {
	const detail = `{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"NO_CREDIT","domain":"a.test"}`
	for _, test := range []struct {
		agent        *agent
		method, data string
		want         string
	}{
		{agent1(), "tasks/get", `{"left":12345678901234567891}`, `"error":{"code":-32050,"message":"No credit","data":{"left":12345678901234567891}}}`},
		{agent1(), "message/stream", `[` + detail + `]`, `"error":{"code":-32050,"message":"No credit","data":{"details":[` + detail + `]}}}`},
		{agent03(), "GetTask", `[` + detail + `]`, `"error":{"code":-32050,"message":"No credit","data":[` + detail + `]}}`},
		{agent03(), "GetTask", `{"left":0}`, `{"@type":"type.googleapis.com/google.protobuf.Value","value":{"left":0}}]}}`},
	} {
		test.agent.replies = []string{rpcError(`{"code":-32050,"message":"No credit","data":` + test.data + `}`)}
		c := test.agent.rpc(t, test.method, `{"id":"T","message":{}}`)
		if got := c.wire(); !strings.Contains(got, test.want) || !strings.Contains(got, `"code":-32050`) || !c.err.FromAgent {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}

	got := agent1(rpcError(`{"code":-32050,"message":"`+strings.Repeat("é", mib)+`","data":"`+strings.Repeat("x", mib)+`"}`)).call(t, "GET /tasks/T", "").wire()
	if !strings.Contains(got, `"agentCode":"-32050"`) || !strings.Contains(got, `éé"`) || len(got) > 4<<10 {
		t.Errorf("got %d bytes: %.300s", len(got), got)
	}
	agent03(rpcError(`{"code":-32601}`)).call(t, "GET /tasks", "").expectError(t, p.UnsupportedOperation, "does not have ListTasks")
}

package bridge_test

import (
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// These tests have an agent that speaks only HTTP+JSON.

func TestCallsReachTheirRoutes(t *testing.T) {
	const config = `{"id":"c 1","url":"https://h.test"}`
	for _, test := range []struct{ method, params, reply, line1, line03 string }{
		{"GetTask", `{"id":"T?x","historyLength":2}`, task1("WORKING"), "GET /tasks/T%3Fx?historyLength=2", "GET /v1/tasks/T%3Fx?historyLength=2"},
		{"CancelTask", `{"id":"T"}`, task1("WORKING"), "POST /tasks/T:cancel", "POST /v1/tasks/T:cancel"},
		{"ListTasks", `{"contextId":"a&b","status":"TASK_STATE_CANCELED"}`, `{}`, "GET /tasks?contextId=a%26b&status=TASK_STATE_CANCELED", "GET /v1/tasks?contextId=a%26b&status=TASK_STATE_CANCELLED"},
		{"GetTaskPushNotificationConfig", `{"taskId":"T","id":"c 1"}`, config, "GET /tasks/T/pushNotificationConfigs/c%201", "GET /v1/tasks/T/pushNotificationConfigs/c%201"},
		{"DeleteTaskPushNotificationConfig", `{"taskId":"{config}","id":"c"}`, "", "DELETE /tasks/%7Bconfig%7D/pushNotificationConfigs/c", "DELETE /v1/tasks/%7Bconfig%7D/pushNotificationConfigs/c"},
	} {
		for version, want := range map[p.Version]string{p.V1: test.line1, p.V03: test.line03} {
			// A client's own query could name another task than the one that was checked.
			a := agentOn(p.REST, version, test.reply)
			if c := a.call(t, "POST /?id=other", rpc(test.method, test.params)); c.err != nil || a.line != want {
				t.Errorf("%s: the agent got %s, want %s: %+v", test.method, a.line, want, c.err)
			}
		}
	}
}

func TestWhatHTTPJSONCannotCarryIsRefused(t *testing.T) {
	a := agentOn(p.REST, p.V03)
	for _, id := range []string{"..", "T/pushNotificationConfigs", "T:cancel"} {
		a.rpc(t, "GetTask", `{"id":"`+id+`"}`).expectError(t, p.InvalidParams, "in a path")
		a.rpc(t, "DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"`+id+`"}`).expectError(t, p.InvalidParams, "in a path")
	}
	a.rpc(t, "SendMessage", `{"message":{"messageId":"m","referenceTaskIds":["T"]}}`).expectError(t, p.InvalidParams, "referenceTaskIds cannot reach")
	for _, method := range []string{"CancelTask", "tasks/get", "tasks/resubscribe"} {
		a.rpc(t, method, `{"id":"T","metadata":{"a":1}}`).expectError(t, p.InvalidParams, "0.3 over HTTP+JSON")
	}
	if a.got != nil {
		t.Errorf("the agent got %q", a.got)
	}
}

// The agent's side of these is what a2a-sdk 0.3.26 reads, which refuses any unknown field, and writes.
func TestPartsInThe03Proto(t *testing.T) {
	const (
		parts   = `{"text":"a"},{"data":{"data":1}},{"data":[1]},{"raw":"AP8=","mediaType":"image/png","filename":"f"},{"url":"https://f.test"}`
		content = `{"text":"a"},{"data":{"data":{"data":1}}},{"data":{"data":{"value":[1]}},"metadata":{"data_part_compat":true}},` +
			`{"file":{"fileWithBytes":"QVA4PQ==","mimeType":"image/png","name":"f"}},{"file":{"fileWithUri":"https://f.test"}}`
	)
	a := agentOn(p.REST, p.V03, `{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_CANCELLED","message":{"messageId":"r","role":"ROLE_AGENT","content":[`+content+`]}}}}`)
	a.Base64Twice = true
	a.rpc(t, "SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[`+parts+`]},"configuration":{"taskPushNotificationConfig":{"url":"https://h.test"}}}`).
		expect(t, `{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_CANCELED","message":{"messageId":"r","role":"ROLE_AGENT","parts":[`+parts+`]}}}}`)
	if want := `{"message":{"messageId":"m","role":"ROLE_USER","content":[` + content + `]},"configuration":{"blocking":true,"pushNotification":{"url":"https://h.test"}}}`; a.got[0] != want {
		t.Errorf("the agent got %s", a.got[0])
	}

	a = agentOn(p.REST, p.V03, `{"message":{"messageId":"r","content":[{"file":{"fileWithBytes":"AP8="}}]}}`)
	a.Base64Twice = true
	a.rpc(t, "SendMessage", send(`{"text":"a"}`)).expectError(t, p.InvalidAgentResponse, "")
}

func TestStreamOfAnHTTPJSONAgent(t *testing.T) {
	update := `{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"},"final":true}}`
	agentOn(p.REST, p.V03, stream(update)).rpc(t, "message/stream", send(`{"kind":"text","text":"a"}`)).
		expect(t, `{"kind":"status-update","taskId":"T","contextId":"C","status":{"state":"completed"},"final":true}`)
	failure := `{"error":{"code":404,"message":"gone","details":[{"reason":"TASK_NOT_FOUND"}]}}`
	agentOn(p.REST, p.V1, stream(`{"task":`+task1("WORKING")+`}`, failure)).rpc(t, "SendStreamingMessage", send(`{"text":"a"}`)).expectError(t, p.TaskNotFound, "gone")
}

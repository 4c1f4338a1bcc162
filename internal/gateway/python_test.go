package gateway_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// The changelog of the Python SDK 1.3.1 names changes to how it speaks A2A 0.3. These tests have
// the wire both before and after each change, as far as that changelog describes it.

func withoutRelay(c *Config) {
	relayed(c)
	c.Push = nil
}

// in03 are the headers of a call in 0.3, with any others.
func in03(more ...string) []string { return append([]string{"A2A-Version", "0.3"}, more...) }

func TestRulesHoldForEachSpellingOfAPythonClient(t *testing.T) {
	g := newRig(t, native, isolated, withoutRelay)
	const id, inPath = "urn:task:é 1", "urn%3Atask%3A%C3%A9%201"
	g.agent = replies(200, "application/json", `{"task":{"id":"`+id+`","contextId":"C","status":{"state":"TASK_STATE_WORKING"}}}`)
	inJSONNames := strings.NewReplacer("request", "message", "message_id", "messageId", "task_id", "taskId", "config_id", "configId",
		"push_notification_config", "pushNotificationConfig", "push_notification", "pushNotification").Replace
	for _, spell := range []func(string) string{func(body string) string { return body }, inJSONNames} {
		message := func(more, beside string) string {
			return spell(`{"request":{"message_id":"m","role":"ROLE_USER","content":[{"text":"hello"}]` + more + `}` + beside + `}`)
		}
		g.call("POST /old/v1/message:send", message("", ""), in03()...).expect(200, id)
		g.call("POST /old/v1/message:send", message(`,"task_id":"`+id+`"`, ""), in03()...).expect(200, id)
		g.untouched(func() {
			g.call("POST /old/v1/message:send", message(`,"task_id":"`+id+`"`, ""), in03("X-API-Key", bobKey)...).expect(404, "task not found")
			g.call("POST /old/v1/message:send", message("", `,"configuration":{"push_notification":{"url":"http://10.0.0.1/"}}`), in03()...).expect(400, "url must")
			config := spell(`{"parent":"tasks/` + id + `","config_id":"c","config":{"push_notification_config":{"url":"http://10.0.0.1/"}}}`)
			g.call("POST /old/v1/tasks/"+inPath+"/pushNotificationConfigs", config, in03()...).expect(400, "url must")
		})
	}

	var reached string
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		reached = r.Method + " " + r.URL.Path
		return replies(200, "application/json", "{}")(w, r)
	}
	for _, line := range []string{"GET /old/v1/tasks/ID/pushNotificationConfigs", "DELETE /old/v1/tasks/ID/pushNotificationConfigs/c"} {
		escaped := strings.Replace(line, "ID", inPath, 1)
		if g.call(escaped, "", in03()...).expect(200); reached != strings.Replace(line, "ID", id, 1) {
			t.Errorf("%s reached the agent as %s", escaped, reached)
		}
		g.untouched(func() { g.call(escaped, "", in03("X-API-Key", bobKey)...).expect(404, "task not found") })
	}
}

func TestAGRPCErrorIn03HasItsReason(t *testing.T) {
	g := newRig(t, isolated, func(c *Config) { c.Interfaces = []protocol.Endpoint{{Binding: protocol.GRPC, Version: protocol.V03}} })
	g.untouched(func() {
		got := g.call("POST /a2a.v1.A2AService/GetTask", "\x00\x00\x00\x00\x09\x0a\x07tasks/T", in03()...)
		details, err := base64.RawStdEncoding.DecodeString(upstream.GRPCField(got.header, "Grpc-Status-Details-Bin"))
		testkit.Must(t, err)
		if !strings.Contains(string(details), "ErrorInfo") || !strings.Contains(string(details), "TASK_NOT_FOUND") {
			t.Errorf("got %v with the details %q", got, details)
		}
	})
}

func TestTheBridgeTakesEachAnswerOfAPythonAgent(t *testing.T) {
	t.Run("HTTP+JSON", func(t *testing.T) {
		g := newRig(t, bridged, withoutRelay, func(c *Config) {
			c.Interfaces = []protocol.Endpoint{{Binding: protocol.REST, Version: protocol.V03, Path: "/old"}}
		})
		for _, failure := range []string{
			`{"message":"Task not found"}`,
			`{"error":{"code":404,"status":"NOT_FOUND","message":"gone","details":[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"TASK_NOT_FOUND"}]}}`,
		} {
			g.agent = replies(404, "application/json", failure) // a stream that fails before its first event
			g.call("POST /old", rpc("SendStreamingMessage", strings.Replace(send("a"), `"role"`, `"taskId":"T","role"`, 1))).expect(200, "TASK_NOT_FOUND")
		}

		deletion := rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"c"}`)
		g.agent = replies(405, "application/json", `{"detail":"Method Not Allowed"}`)
		g.call("POST /old", deletion).expect(200, `"error"`)
		g.agent = func(w http.ResponseWriter, r *http.Request) error {
			if r.Method != http.MethodDelete || r.URL.Path != "/old/v1/tasks/T/pushNotificationConfigs/c" {
				t.Errorf("the agent got %s %s", r.Method, r.URL)
			}
			return replies(200, "application/json", "{}")(w, r)
		}
		g.call("POST /old", deletion).expect(200, `"result"`)
	})
	t.Run("JSON-RPC", func(t *testing.T) {
		g := newRig(t, bridged, func(c *Config) {
			c.Interfaces = []protocol.Endpoint{{Binding: protocol.JSONRPC, Version: protocol.V03, Path: "/rpc"}}
		})
		for _, code := range []string{"-32600", "-32602"} {
			g.agent = replies(200, "application/json", `{"jsonrpc":"2.0","id":"1","error":{"code":`+code+`,"message":"bad parameters"}}`)
			g.call("POST /rpc", rpc("SendMessage", send("a"))).expect(200, code, "bad parameters")
		}
	})
}

func TestASendIn03WithoutAConfigurationBlocks(t *testing.T) {
	g := newRig(t, bridged)
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "returnImmediately") {
			t.Errorf("the agent got %s", body)
		}
		return replies(200, "application/json", result(`{"task":`+strings.Replace(task, "WORKING", "COMPLETED", 1)+`}`))(w, r)
	}
	g.call("POST /rpc", rpc("message/send", `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"a"}]}}`), in03()...).expect(200, `"completed"`)
}

package operating

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestAccessLogAndTraces(t *testing.T) {
	t.Parallel()
	a, c, spans := GoAgent(t), NewCaddy(t), new(testkit.Log)
	// It writes each span on a line: its name, its status and its attributes.
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var traces tracepb.TracesData
		_ = proto.Unmarshal(body, &traces) // The test then misses its spans.
		for _, resource := range traces.GetResourceSpans() {
			for _, span := range resource.GetScopeSpans()[0].GetSpans() {
				line := span.GetName() + " " + span.GetStatus().GetCode().String()
				for _, attribute := range span.GetAttributes() {
					line += " " + attribute.GetKey() + "=" + attribute.GetValue().GetStringValue()
				}
				_, _ = io.WriteString(spans, line+" \n")
			}
		}
	}))
	t.Cleanup(collector.Close)
	c.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_BSP_SCHEDULE_DELAY=50"}
	c.Start("http://ADDRESS {\nlog\ntracing\n" + Guard("card http://"+a.Address+"\nname a"+Isolated) + Proxy(a.Address) + "}")

	task, context := c.Send().IDs()
	c.AwaitLog("agent=a", "operation=SendMessage", "binding=JSONRPC", "version=1.0", "caller=alice", "scheme=partners", "task_id="+task, "task_state=completed", "outcome=ok")
	c.RPC("GetTask", `{"id":"one\n\"two"}`, "X-API-Key", BobKey)
	c.AwaitLog("logger=http.log.access", "caller=bob", "task_id=one\n\"two", "outcome=task_not_found", "cause~unknown")
	c.RPC("GetTask", `{"id":"`+task+`"}`, "X-API-Key", BobKey)
	c.AwaitLog("outcome=task_not_found", "rule=ownership", "cause~another caller")
	c.RPC("CancelTask", ByID(task)).Expect(t, 200, "error")

	ofAll := "a2a.protocol.version=1.0 gen_ai.agent.name=Test Agent a2a.agent=a"
	for name, wants := range map[string]string{
		"SendMessage": "a2a.method.name=SendMessage a2a.operation=SendMessage a2a.caller=alice a2a.message.id=m a2a.task.id=" + task + " a2a.task.state=TASK_STATE_COMPLETED gen_ai.conversation.id=" + context + " STATUS_CODE_UNSET",
		"GetTask":     "a2a.task.id=" + task + " a2a.outcome=task_not_found error.type=TASK_NOT_FOUND STATUS_CODE_ERROR",
		"CancelTask":  "error.type=TASK_NOT_CANCELABLE STATUS_CODE_ERROR",
	} {
		Eventually(t, "the span "+name+" with "+wants, func() bool {
			return slices.ContainsFunc(strings.Split(spans.String(), "\n"), func(span string) bool {
				return strings.HasPrefix(span, name+" ") && !slices.ContainsFunc(strings.Fields(wants+" "+ofAll), func(want string) bool { return !strings.Contains(span, " "+want+" ") })
			})
		})
	}
}

func TestFailedTasksAreVisible(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent(t)
		c := NewCaddy(t).Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+Partners+store+"name a") + Proxy(a.Address) + "}")
		finished := func(state string) float64 {
			return c.Metric(`caddy_a2a_finished_tasks_total{agent="a",state="` + state + `"}`)
		}
		if finished("failed") != 0 {
			t.Error("the series does not begin at 0")
		}
		task, _ := c.RPC("SendMessage", SendParams("fail", "", "")).IDs()
		c.AwaitLog("task_id="+task, "task_state=failed", "outcome=ok")
		c.AwaitLog("event=task_failed", "caller=alice", "task_id="+task, "task_state=failed")
		c.RPC("SendStreamingMessage", SendParams("fail", "", "")).Expect(t, 200, "FAILED")
		// This one's end is first seen by a list. A task counts once, however often it is fetched.
		c.RPC("SendMessage", SendParams("steps", "", `,"configuration":{"returnImmediately":true}`)).Expect(t, 200)
		a.Step <- struct{}{}
		a.Step <- struct{}{}
		Eventually(t, "a list to see the task end", func() bool { return strings.Contains(c.RPC("ListTasks", "{}").Body, "COMPLETED") })
		c.RPC("GetTask", ByID(task)).Expect(t, 200, "FAILED")
		c.Listed()
		if failed, completed := finished("failed"), finished("completed"); failed != 2 || completed != 1 {
			t.Errorf("%v have failed, and %v are completed", failed, completed)
		}
	})
}

func TestEveryCallHasARequestID(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+"\ninterface JSONRPC 1.0 /rpc\nbridge\nisolate_tasks"+Partners) + Proxy(a.Address) + "}")
	var made []string
	for own, kept := range map[string]bool{"": false, "trace-7f:1.a_B": true, strings.Repeat("a", 64): true, strings.Repeat("a", 65): false, `a"b`: false, "a b": false, "{env.BOB_KEY}": false} {
		for path, body := range map[string]string{"/rpc": RPCBody("SendMessage", Hello), "/rpc/message:stream": Hello} {
			ids := c.Call("POST", path, body, "X-Request-Id", own, "Connection", "X-Request-Id").Expect(t, 200, "COMPLETED").Header["X-Request-Id"]
			if len(ids) != 1 || !slices.Equal(ids, a.Last().Header["X-Request-Id"]) || (ids[0] == own) != kept || !kept && slices.Contains(made, ids[0]) {
				t.Fatalf("for %q the client got %q, and the agent %v", own, ids, a.Last().Header)
			}
			made = append(made, ids[0])
			c.AwaitLog("request_id=" + ids[0])
		}
	}

	a.Untouched(t, func() {
		for _, refused := range []Answer{
			c.Send("X-API-Key", "wrong"), c.Call("GET", "/rpc/tasks/T", ""), c.RPC("tasks/get", `{"id":"T"}`, "A2A-Version", ""), c.Get("/nowhere"),
		} {
			refused.Expect(t, refused.Status, `"requestId":"`+refused.Header.Get("X-Request-Id")+`"`)
		}
		var trailer metadata.MD
		_, err := c.GRPC().GetTask(metadata.NewOutgoingContext(t.Context(), GRPCAsAlice), &a2apb.GetTaskRequest{Id: "T"}, grpc.Trailer(&trailer))
		id := strings.Join(trailer.Get("x-request-id"), "")
		if id == "" || !strings.Contains(fmt.Sprint(status.Convert(err).Details()), id) {
			t.Errorf("gRPC: %v with %v", err, trailer)
		}
		c.AwaitLog("request_id="+id, "agent="+c.URL, "operation=GetTask", "binding=GRPC")
	})

	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Request-Id", "the agent's")
		w.WriteHeader(http.StatusTeapot)
	})
	if got := c.Send("X-Request-Id", "mine").Header["X-Request-Id"]; !slices.Equal(got, []string{"mine"}) || c.Get(CardPath).Header["X-Request-Id"] != nil {
		t.Errorf("got %q", got)
	}
}

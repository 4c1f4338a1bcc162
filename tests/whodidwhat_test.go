package tests

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestEveryCallHasARequestID(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+"\ninterface JSONRPC 1.0 /rpc\nbridge\nisolate_tasks"+partners) + proxy(a.address) + "}")
	var made []string
	for own, kept := range map[string]bool{"": false, "trace-7f:1.a_B": true, strings.Repeat("a", 64): true, strings.Repeat("a", 65): false, `a"b`: false, "a b": false, "{env.BOB_KEY}": false} {
		for path, body := range map[string]string{"/rpc": rpcBody("SendMessage", hello), "/rpc/message:stream": hello} {
			ids := c.call("POST", path, body, "X-Request-Id", own, "Connection", "X-Request-Id").expect(t, 200, "COMPLETED").header["X-Request-Id"]
			if len(ids) != 1 || !slices.Equal(ids, a.last().Header["X-Request-Id"]) || (ids[0] == own) != kept || !kept && slices.Contains(made, ids[0]) {
				t.Fatalf("for %q the client got %q, and the agent %v", own, ids, a.last().Header)
			}
			made = append(made, ids[0])
			c.awaitLog("request_id=" + ids[0])
		}
	}

	a.untouched(t, func() {
		for _, refused := range []answer{
			c.send("X-API-Key", "wrong"), c.call("GET", "/rpc/tasks/T", ""), c.rpc("tasks/get", `{"id":"T"}`, "A2A-Version", ""), c.get("/nowhere"),
		} {
			refused.expect(t, refused.status, `"requestId":"`+refused.header.Get("X-Request-Id")+`"`)
		}
		var trailer metadata.MD
		_, err := c.grpc().GetTask(metadata.NewOutgoingContext(t.Context(), grpcAsAlice), &a2apb.GetTaskRequest{Id: "T"}, grpc.Trailer(&trailer))
		id := strings.Join(trailer.Get("x-request-id"), "")
		if id == "" || !strings.Contains(fmt.Sprint(status.Convert(err).Details()), id) {
			t.Errorf("gRPC: %v with %v", err, trailer)
		}
		c.awaitLog("request_id="+id, "agent="+c.url, "operation=GetTask", "binding=GRPC")
	})

	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Request-Id", "the agent's")
		w.WriteHeader(http.StatusTeapot)
	})
	if got := c.send("X-Request-Id", "mine").header["X-Request-Id"]; !slices.Equal(got, []string{"mine"}) || c.get(cardPath).header["X-Request-Id"] != nil {
		t.Errorf("got %q", got)
	}
}

func TestAgentErrorsAreCounted(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options string
		kinds   map[p.Binding]string // "" where the error is not seen
	}{
		"unread":     {unisolated, map[p.Binding]string{p.JSONRPC: "", p.REST: "http_400", p.GRPC: "task_not_cancelable"}},
		"isolated":   {"", map[p.Binding]string{p.JSONRPC: "task_not_cancelable", p.REST: "task_not_cancelable", p.GRPC: "task_not_cancelable"}},
		"bridged":    {"interface JSONRPC 1.0 /rpc\nbridge", map[p.Binding]string{p.REST: "task_not_cancelable", p.GRPC: "task_not_cancelable"}},
		"agent_auth": {unisolated + "agent_auth header X-Agent-Key the-secret", map[p.Binding]string{p.JSONRPC: "task_not_cancelable"}},
	} {
		t.Run(name, func(t *testing.T) {
			c, counts := front(t, goAgent(t).address, "name a"+partners+test.options), map[string]float64{}
			for binding, agentError := range test.kinds {
				eachClient(t, c.url, kinds("go", p.V1, binding), func(t *testing.T, sdk client) {
					sdk.refused(p.CancelTask, &a2a.CancelTaskRequest{ID: result[*a2a.Task](sdk, p.SendMessage, message("hello")).ID}, p.TaskNotCancelable, "")
					eventually(t, "the call to count as ok", func() bool {
						return c.metric(`caddy_a2a_requests_total{agent="a",binding="`+string(binding)+`",operation="CancelTask",outcome="ok"}`) == 1
					})
					if agentError != "" {
						counts[agentError]++
						c.awaitLog("outcome=ok", "agent_error="+agentError)
					}
				})
			}
			for agentError, want := range counts {
				eventually(t, agentError, func() bool {
					return c.metric(`caddy_a2a_agent_errors_total{agent="a",kind="`+agentError+`",operation="CancelTask"}`) == want
				})
			}
			if all := c.adminCall("GET", "/metrics", "").body; strings.Count(all, "\ncaddy_a2a_agent_errors_total") != len(counts) {
				t.Errorf("something else counts as the agent's error:\n%s", all)
			}
		})
	}
}

func TestCallerMetrics(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	options := "card http://" + a.address + "\nname a" + partners + oidcBlock("idp", issuer, "") + "rate_limit 2 1h\n"
	c := newCaddy(t).start(site(a.address, options+"caller_metrics 2"))
	named := func(name string) []string { return bearer(issuer.Token(t, testkit.Claims{"sub": name})) }
	c.send()
	c.send(named("other")...)
	c.reload(site(a.address, options+"caller_metrics 2"))
	for _, caller := range [][]string{nil, nil, named("third"), named("fourth"), {"X-API-Key", "wrong"}} {
		c.send(caller...)
	}
	want := map[string]float64{
		`requests_total{agent="a",caller="alice",scheme="partners"}`:                              3,
		`refusals_total{agent="a",caller="alice",outcome="resource_exhausted",scheme="partners"}`: 1,
		`requests_total{agent="a",caller="other",scheme="idp"}`:                                   1,
		`requests_total{agent="a",caller="other",scheme=""}`:                                      2,
		`requests_total{agent="a",caller="anonymous",scheme=""}`:                                  1,
		`refusals_total{agent="a",caller="anonymous",outcome="unauthenticated",scheme=""}`:        1,
	}
	for series, count := range want {
		eventually(t, series, func() bool { return c.metric("caddy_a2a_caller_"+series) == count })
	}
	series := func() int { return strings.Count(c.adminCall("GET", "/metrics", "").body, "\ncaddy_a2a_caller_") }
	if got := series(); got != len(want) {
		t.Errorf("there are %d series", got)
	}
	c.reload(site(a.address, options))
	if series() != 0 {
		t.Error("the series outlast the option")
	}
}

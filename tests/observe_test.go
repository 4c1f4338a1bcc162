package tests

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// metric returns the value of a series, or -1 if there is none.
func (c *caddy) metric(series string) float64 {
	for line := range strings.Lines(c.adminCall("GET", "/metrics", "").body) {
		if text, ok := strings.CutPrefix(line, series+" "); ok {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			must(c.t, err)
			return value
		}
	}
	return -1
}

func TestMetricsAndStatus(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	sites := site(a.address, "card http://"+a.address+" {\nrefresh 50ms\n}\nname a"+partners+oidcBlock("idp", issuer, "refresh 1s"))
	c := newCaddy(t).start(sites)
	c.send().expect(t, 200)
	c.reload(sites)
	c.send(bearer(issuer.Token(t, nil))...).expect(t, 200, "COMPLETED")
	c.send("X-API-Key", "chosen").expect(t, 401)
	c.send(bearer(issuer.Token(t, testkit.Claims{"aud": "chosen"}))...).expect(t, 401)
	c.rpc("chosen", "{}")
	c.rpc("GetTask", `{"id":"chosen","tenant":"chosen"}`, "A2A-Version", "chosen")
	c.call("chosen", "/chosen", "")
	c.open("/rest/message:stream", sendParams("wait", "", ""))

	for series, want := range map[string]float64{
		`requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="ok"}`:                 2,
		`request_duration_seconds_count{agent="a",binding="JSONRPC",operation="SendMessage",outcome="ok"}`: 2,
		`requests_total{agent="a",binding="JSONRPC",operation="none",outcome="unauthenticated"}`:           2,
		`auth_failures_total{agent="a",reason="unknown_key"}`:                                              1,
		`auth_failures_total{agent="a",reason="wrong_audience"}`:                                           1,
		`open_streams{agent="a"}`: 1,
		`ready{agent="a"}`:        1,
	} {
		eventually(t, series, func() bool { return c.metric("caddy_a2a_"+series) == want })
	}
	if strings.Contains(c.adminCall("GET", "/metrics", "").body, "chosen") {
		t.Error("a label has a value that the client chose")
	}
	status := c.status()
	if status.Card.Version != "1" || status.SigningKeys[0] != keyIDs(t, c.get(cardPath).body)[0] || !status.Providers["idp"].OK || status.Providers["idp"].KeyIDs[0] != "k1" {
		t.Errorf("status: %+v", status)
	}
	c.adminCall("GET", "/a2a/agents?agent=other", "").expect(t, 404)
	c.adminCall("GET", "/a2a/refresh", "").expect(t, 405)

	issuer.Down.Store(true)
	a.setDocument("gone")
	for _, name := range []string{"key_set_errors_total", "card_refresh_errors_total", "card_age_seconds"} {
		eventually(t, name, func() bool { return c.metric("caddy_a2a_"+name+`{agent="a"}`) >= 1 })
	}
	if status := c.status(); status.Providers["idp"].OK || status.Card.LastError == "" || status.Card.AgeSeconds < 1 {
		t.Errorf("status: %+v", status)
	}
}

func TestAccessLogAndTraces(t *testing.T) {
	t.Parallel()
	a, c, spans := goAgent(t), newCaddy(t), new(testkit.Log)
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
	c.env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL, "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_BSP_SCHEDULE_DELAY=50"}
	c.start("http://ADDRESS {\nlog\ntracing\n" + guard("card http://"+a.address+"\nname a"+isolated) + proxy(a.address) + "}")

	task, context := c.send().ids()
	c.awaitLog("agent=a", "operation=SendMessage", "binding=JSONRPC", "version=1.0", "caller=alice", "scheme=partners", "task_id="+task, "task_state=completed", "outcome=ok")
	c.rpc("GetTask", `{"id":"one\n\"two"}`, "X-API-Key", bobKey)
	c.awaitLog("logger=http.log.access", "caller=bob", "task_id=one\n\"two", "outcome=task_not_found", "cause~unknown")
	c.rpc("GetTask", `{"id":"`+task+`"}`, "X-API-Key", bobKey)
	c.awaitLog("outcome=task_not_found", "rule=ownership", "cause~another caller")
	c.rpc("CancelTask", byID(task)).expect(t, 200, "error")

	ofAll := "a2a.protocol.version=1.0 gen_ai.agent.name=Test Agent a2a.agent=a"
	for name, wants := range map[string]string{
		"SendMessage": "a2a.method.name=SendMessage a2a.operation=SendMessage a2a.caller=alice a2a.message.id=m a2a.task.id=" + task + " a2a.task.state=TASK_STATE_COMPLETED gen_ai.conversation.id=" + context + " STATUS_CODE_UNSET",
		"GetTask":     "a2a.task.id=" + task + " a2a.outcome=task_not_found error.type=TASK_NOT_FOUND STATUS_CODE_ERROR",
		"CancelTask":  "error.type=TASK_NOT_CANCELABLE STATUS_CODE_ERROR",
	} {
		eventually(t, "the span "+name+" with "+wants, func() bool {
			return slices.ContainsFunc(strings.Split(spans.String(), "\n"), func(span string) bool {
				return strings.HasPrefix(span, name+" ") && !slices.ContainsFunc(strings.Fields(wants+" "+ofAll), func(want string) bool { return !strings.Contains(span, " "+want+" ") })
			})
		})
	}
}

func TestNoCredentialIsLogged(t *testing.T) {
	t.Parallel()
	inPlace := func(in, name string) func(*testing.T, *agent) *caddy {
		return func(t *testing.T, a *agent) *caddy {
			a.setCard(fields{"securitySchemes": fields{"k": fields{"type": "apiKey", "in": in, "name": name}}})
			return initialised(t, a)
		}
	}
	example := func(t *testing.T, a *agent) *caddy {
		c := newCaddy(t)
		c.env = []string{"A2A_ADMIN=" + c.admin, "A2A_PORT=" + port(c.address), "A2A_AGENT=" + a.address, "A2A_DEMO_KEY=" + aliceKey}
		text, err := os.ReadFile("../Caddyfile.example")
		must(t, err)
		return c.run(string(text))
	}
	for name, test := range map[string]struct {
		start                 func(*testing.T, *agent) *caddy
		header, prefix, query string
	}{
		"the example":        {example, "X-API-Key", "", ""},
		"init, for a header": {inPlace("header", "x-token"), "X-Token", "", ""},
		"init, for a cookie": {inPlace("cookie", "session"), "Cookie", "session=", ""},
		"init, for a query":  {inPlace("query", "key"), "", "", "?key="},
	} {
		t.Run(name, func(t *testing.T) {
			a := goAgent(t)
			c := test.start(t, a)
			send := func(path, key string) answer {
				if test.query != "" {
					return c.call("POST", path+test.query+key, sendParams(rand.Text(), "", ""), "X-API-Key", "")
				}
				return c.call("POST", path, sendParams(rand.Text(), "", ""), "X-API-Key", "", test.header, test.prefix+key, "Authorization", "Bearer "+bobKey)
			}
			send("/rest/message:send", aliceKey).expect(t, 200, "COMPLETED")
			send("/rest/message:send", bobKey).expect(t, 401)
			send("/nowhere", aliceKey).expect(t, 404)
			a.setScript(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				_, _ = io.WriteString(w, ":\n\n")
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			})
			send("/rest/message:stream", aliceKey).expect(t, 200, "AGENT_UNAVAILABLE")
			a.stop()
			send("/rest/message:send", aliceKey).expect(t, 502)
			c.awaitLog("status=502")

			saved, err := os.ReadFile(filepath.Join(c.home, "caddy", "autosave.json"))
			must(t, err)
			output := string(saved) + c.adminCall("GET", "/config/", "").body + c.adminCall("GET", "/a2a/agents", "").body + c.adminCall("GET", "/metrics", "").body
			c.Signal(os.Interrupt)
			output += c.Log.String()
			if strings.Contains(output, aliceKey) || strings.Contains(output, bobKey) {
				t.Errorf("a key is in the output:\n%s", c.Log)
			}
		})
	}
}

func TestFailedTasksAreVisible(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent(t)
		c := newCaddy(t).start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+partners+store+"name a") + proxy(a.address) + "}")
		finished := func(state string) float64 {
			return c.metric(`caddy_a2a_finished_tasks_total{agent="a",state="` + state + `"}`)
		}
		if finished("failed") != 0 {
			t.Error("the series does not begin at 0")
		}
		task, _ := c.rpc("SendMessage", sendParams("fail", "", "")).ids()
		c.awaitLog("task_id="+task, "task_state=failed", "outcome=ok")
		c.awaitLog("event=task_failed", "caller=alice", "task_id="+task, "task_state=failed")
		c.rpc("SendStreamingMessage", sendParams("fail", "", "")).expect(t, 200, "FAILED")
		// This one's end is first seen by a list. A task counts once, however often it is fetched.
		c.rpc("SendMessage", sendParams("steps", "", `,"configuration":{"returnImmediately":true}`)).expect(t, 200)
		a.step <- struct{}{}
		a.step <- struct{}{}
		eventually(t, "a list to see the task end", func() bool { return strings.Contains(c.rpc("ListTasks", "{}").body, "COMPLETED") })
		c.rpc("GetTask", byID(task)).expect(t, 200, "FAILED")
		c.listed()
		if failed, completed := finished("failed"), finished("completed"); failed != 2 || completed != 1 {
			t.Errorf("%v have failed, and %v are completed", failed, completed)
		}
	})
}

package operating

import (
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestMetricsAndStatus(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	sites := Site(a.Address, "card http://"+a.Address+" {\nrefresh 50ms\n}\nname a"+Partners+OIDCBlock("idp", issuer, "refresh 1s"))
	c := NewCaddy(t).Start(sites)
	c.Send().Expect(t, 200)
	c.Reload(sites)
	c.Send(Bearer(issuer.Token(t, nil))...).Expect(t, 200, "COMPLETED")
	c.Send("X-API-Key", "chosen").Expect(t, 401)
	c.Send(Bearer(issuer.Token(t, testkit.Claims{"aud": "chosen"}))...).Expect(t, 401)
	c.RPC("chosen", "{}")
	c.RPC("GetTask", `{"id":"chosen","tenant":"chosen"}`, "A2A-Version", "chosen")
	c.Call("chosen", "/chosen", "")
	c.Open("/rest/message:stream", SendParams("wait", "", ""))

	for series, want := range map[string]float64{
		`requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="ok"}`:                 2,
		`request_duration_seconds_count{agent="a",binding="JSONRPC",operation="SendMessage",outcome="ok"}`: 2,
		`requests_total{agent="a",binding="JSONRPC",operation="none",outcome="unauthenticated"}`:           2,
		`auth_failures_total{agent="a",reason="unknown_key"}`:                                              1,
		`auth_failures_total{agent="a",reason="wrong_audience"}`:                                           1,
		`open_streams{agent="a"}`: 1,
		`ready{agent="a"}`:        1,
	} {
		Eventually(t, series, func() bool { return c.Metric("caddy_a2a_"+series) == want })
	}
	if strings.Contains(c.AdminCall("GET", "/metrics", "").Body, "chosen") {
		t.Error("a label has a value that the client chose")
	}
	status := c.Status()
	if status.Card.Version != "1" || status.SigningKeys[0] != KeyIDs(t, c.Get(CardPath).Body)[0] || !status.Providers["idp"].OK || status.Providers["idp"].KeyIDs[0] != "k1" {
		t.Errorf("status: %+v", status)
	}
	c.AdminCall("GET", "/a2a/agents?agent=other", "").Expect(t, 404)
	c.AdminCall("GET", "/a2a/refresh", "").Expect(t, 405)

	issuer.Down.Store(true)
	a.SetDocument("gone")
	for _, name := range []string{"key_set_errors_total", "card_refresh_errors_total", "card_age_seconds"} {
		Eventually(t, name, func() bool { return c.Metric("caddy_a2a_"+name+`{agent="a"}`) >= 1 })
	}
	if status := c.Status(); status.Providers["idp"].OK || status.Card.LastError == "" || status.Card.AgeSeconds < 1 {
		t.Errorf("status: %+v", status)
	}
}

func TestAgentErrorsAreCounted(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options string
		kinds   map[p.Binding]string // "" where the error is not seen
	}{
		"unread":     {Unisolated, map[p.Binding]string{p.JSONRPC: "", p.REST: "http_400", p.GRPC: "task_not_cancelable"}},
		"isolated":   {"", map[p.Binding]string{p.JSONRPC: "task_not_cancelable", p.REST: "task_not_cancelable", p.GRPC: "task_not_cancelable"}},
		"bridged":    {"interface JSONRPC 1.0 /rpc\nbridge", map[p.Binding]string{p.REST: "task_not_cancelable", p.GRPC: "task_not_cancelable"}},
		"agent_auth": {Unisolated + "agent_auth header X-Agent-Key the-secret", map[p.Binding]string{p.JSONRPC: "task_not_cancelable"}},
	} {
		t.Run(name, func(t *testing.T) {
			c, counts := Front(t, GoAgent(t).Address, "name a"+Partners+test.options), map[string]float64{}
			for binding, agentError := range test.kinds {
				EachClient(t, c.URL, Kinds("go", p.V1, binding), func(t *testing.T, sdk Client) {
					sdk.Refused(p.CancelTask, &a2a.CancelTaskRequest{ID: Result[*a2a.Task](sdk, p.SendMessage, Message("hello")).ID}, p.TaskNotCancelable, "")
					Eventually(t, "the call to count as ok", func() bool {
						return c.Metric(`caddy_a2a_requests_total{agent="a",binding="`+string(binding)+`",operation="CancelTask",outcome="ok"}`) == 1
					})
					if agentError != "" {
						counts[agentError]++
						c.AwaitLog("outcome=ok", "agent_error="+agentError)
					}
				})
			}
			for agentError, want := range counts {
				Eventually(t, agentError, func() bool {
					return c.Metric(`caddy_a2a_agent_errors_total{agent="a",kind="`+agentError+`",operation="CancelTask"}`) == want
				})
			}
			if all := c.AdminCall("GET", "/metrics", "").Body; strings.Count(all, "\ncaddy_a2a_agent_errors_total") != len(counts) {
				t.Errorf("something else counts as the agent's error:\n%s", all)
			}
		})
	}
}

func TestCallerMetrics(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	options := "card http://" + a.Address + "\nname a" + Partners + OIDCBlock("idp", issuer, "") + "rate_limit 2 1h\n"
	c := NewCaddy(t).Start(Site(a.Address, options+"caller_metrics 2"))
	named := func(name string) []string { return Bearer(issuer.Token(t, testkit.Claims{"sub": name})) }
	c.Send()
	c.Send(named("other")...)
	c.Reload(Site(a.Address, options+"caller_metrics 2"))
	for _, caller := range [][]string{nil, nil, named("third"), named("fourth"), {"X-API-Key", "wrong"}} {
		c.Send(caller...)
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
		Eventually(t, series, func() bool { return c.Metric("caddy_a2a_caller_"+series) == count })
	}
	series := func() int { return strings.Count(c.AdminCall("GET", "/metrics", "").Body, "\ncaddy_a2a_caller_") }
	if got := series(); got != len(want) {
		t.Errorf("there are %d series", got)
	}
	c.Reload(Site(a.Address, options))
	if series() != 0 {
		t.Error("the series outlast the option")
	}
}

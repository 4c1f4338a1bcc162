package authentication

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestLaterHandlersSeeTheRequestThatTheAgentGets(t *testing.T) {
	t.Parallel()
	policy := NewAgent(t).Listen(t)
	policy.SetScript(func(http.ResponseWriter, *http.Request) {})
	for name, test := range map[string]struct{ before, options string }{
		"the default":        {},
		"unread":             {options: Unisolated},
		"agent_auth":         {options: WithSecrets},
		"translated":         {options: "interface JSONRPC 0.3 /rpc03\nbridge"},
		"after forward_auth": {before: "forward_auth " + policy.Address + " {\nuri /allow\n}\n"},
		"report_only":        {options: "report_only"},
	} {
		t.Run(name, func(t *testing.T) {
			a := GoAgent(t)
			c := NewCaddy(t).Start("http://ADDRESS {\n" + test.before + Guard("card http://"+a.Address+Partners+"mcp\n"+test.options) + `
				@pii expression {http.request.body}.contains("4111 1111")
				error @pii "no card numbers" 403
				reverse_proxy h2c://` + a.Address + ` {
					header_up X-Seen "{http.request.body_base64} {method} {uri} {header.X-A2A-Caller}"
				}
			}`)
			expectSeen := func() {
				t.Helper()
				got := a.Last()
				if want := fmt.Sprint(base64.StdEncoding.EncodeToString([]byte(got.Body)), " POST ", got.RequestURI, " alice"); got.Header.Get("X-Seen") != want {
					t.Errorf("handlers saw %q, and the agent got %q", got.Header.Get("X-Seen"), want)
				}
			}
			EachClient(t, c.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, sdk Client) {
				for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
					Result[a2a.Event](sdk, op, Message("hello"))
					expectSeen()
					a.Untouched(t, func() {
						if _, err := sdk.Do(op, Message("card 4111 1111")); err == nil {
							t.Errorf("%s has passed", op)
						}
					})
				}
			})
			c.MCP("tools/call", SendTool("hello"), "X-A2A-Caller", "forged").Expect(t, 200, "completed")
			expectSeen()
			a.Untouched(t, func() {
				c.MCP("tools/call", SendTool("card 4111 1111")).Expect(t, 200, "no card numbers")
				c.Call("POST", "/rest/message:send", SendParams(strings.Repeat("a", 100<<10)+"4111 1111", "", "")).Expect(t, map[bool]int{true: 404, false: 403}[name == "translated"])
			})
			if name == "report_only" {
				c.Call("POST", "/no/call", "hello")
				expectSeen()
				a.Untouched(t, func() { c.Call("POST", "/no/call", "4111 1111").Expect(t, 403) })
			}
		})
	}
}

func TestPlaceholdersTellOfTheCaller(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	const seen = "{http.a2a.scheme}|{http.a2a.issuer}|{http.a2a.scopes}|{http.a2a.task_id}|{http.a2a.claim.org.name}|{http.a2a.claim.groups}|{http.a2a.claim.seats}|{http.a2a.request_id}"
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+Unisolated+OIDCBlock("idp", issuer, "introspect gateway secret")) +
		"reverse_proxy " + a.Address + " {\nheader_up X-Seen " + seen + "\n}\n}")
	claims := testkit.Claims{"scope": "use gold", "org": Fields{"name": "Acme {env.BOB_KEY}"}, "groups": []string{"sales", "key accounts"}, "seats": 12}
	issuer.SetOpaque("opaque", issuer.Claims(claims))
	fromToken := "idp|" + issuer.URL + "|use gold|T|Acme {env.BOB_KEY}|sales key%20accounts|12|r1"
	for want, credentials := range map[string][][]string{fromToken: {Bearer(issuer.Token(t, claims)), Bearer("opaque")}, "partners||use admin|T||||r1": {nil}} {
		for _, credential := range credentials {
			c.GetTask("T", append(credential, "X-Request-Id", "r1")...)
			if a.Last().Header.Get("X-Seen") != want {
				t.Errorf("got %q, want %q", a.Last().Header.Get("X-Seen"), want)
			}
		}
	}
}

// forbiddenToBob checks that each client gets an A2A error for an operator's refusal.
func forbiddenToBob(t *testing.T, c *Caddy, a *Agent, text string) {
	EachClient(t, c.URL, Clients1, func(t *testing.T, sdk Client) {
		Result[*a2a.Task](sdk, p.SendMessage, Message("hello"))
		a.Untouched(t, func() {
			_, err := sdk.As(AsBob).Do(p.SendMessage, Message("hello"))
			// The Go client reads no JSON-RPC error that comes with a status other than 200.
			if sdk.Kind == (Kind{SDK: "go", Version: p.V1, Binding: p.JSONRPC}) {
				c.Send("X-API-Key", BobKey).Expect(t, 403, "-31403", text)
			} else if err == nil || !strings.Contains(err.Error(), text) || sdk.SDK == "go" && !errors.Is(err, a2a.ErrUnauthorized) {
				t.Errorf("got %v", err)
			}
		})
	})
}

// withGRPC makes a documented site reach the test's agent on every binding.
func withGRPC(a *Agent) []string {
	return []string{"reverse_proxy 127.0.0.1:9000", "reverse_proxy h2c://" + a.Address}
}

func TestDocumentedExpressionEndsATrial(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	endingOn := func(date string) *Caddy {
		return Recipe(t, "@trial_over", a, append(withGRPC(a), "2026-12-01", date, "https://login.example.com", issuer.URL, "audience https://agent.example.com", "audience "+testkit.Audience)...)
	}
	onPlan := func(plan string) []string {
		return Bearer(issuer.Token(t, testkit.Claims{"plan": plan, "scope": "industrial"}))
	}

	c := endingOn("2200-01-01")
	c.Send("X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
	c.Send(onPlan("trial")...).Expect(t, 200, "COMPLETED")

	c = endingOn("2020-01-01")
	forbiddenToBob(t, c, a, "the trial ended")
	c.Send(onPlan("gold")...).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.Send(onPlan("trial")...).Expect(t, 403, "UNAUTHORIZED", "the trial ended") })
}

func TestDocumentedPolicyServiceDecides(t *testing.T) {
	t.Parallel()
	a, policy := GoAgent(t), NewAgent(t).Listen(t)
	policy.SetScript(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Task") == "upsetting":
			http.Error(w, "<html>a stack trace", http.StatusInternalServerError)
		case r.Header.Get("X-A2A-Caller") == "globex" && r.Header.Get("X-Operation") == "SendMessage":
			http.Error(w, "<html>no", http.StatusForbidden)
		}
	})
	c := Recipe(t, "forward_auth", a, append(withGRPC(a), "127.0.0.1:8181", policy.Address, "api_key partners {", Unisolated+"api_key partners {")...)
	forbiddenToBob(t, c, a, "the policy does not allow")
	if asked := policy.Last(); asked.Body+asked.Header.Get("X-API-Key") != "" || asked.Header.Get("X-Request-Id") == "" {
		t.Errorf("the service got %v with %q", asked.Header, asked.Body)
	}
	c.RPC("ListTasks", "{}", "X-API-Key", BobKey).Expect(t, 200, "tasks")
	a.Untouched(t, func() {
		c.GetTask("upsetting").Expect(t, 503, `"UNAVAILABLE"`, "the policy cannot be checked")
		policy.Stop()
		c.GetTask("T").Expect(t, 200, "AGENT_UNAVAILABLE")
	})
}

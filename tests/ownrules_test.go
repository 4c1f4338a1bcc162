package tests

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestPlaceholdersTellOfTheCaller(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	const seen = "{http.a2a.scheme}|{http.a2a.issuer}|{http.a2a.scopes}|{http.a2a.task_id}|{http.a2a.claim.org.name}|{http.a2a.claim.groups}|{http.a2a.claim.seats}|{http.a2a.request_id}"
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+partners+unisolated+oidcBlock("idp", issuer, "introspect gateway secret")) +
		"reverse_proxy " + a.address + " {\nheader_up X-Seen " + seen + "\n}\n}")
	claims := testkit.Claims{"scope": "use gold", "org": fields{"name": "Acme {env.BOB_KEY}"}, "groups": []string{"sales", "key accounts"}, "seats": 12}
	issuer.SetOpaque("opaque", issuer.Claims(claims))
	fromToken := "idp|" + issuer.URL + "|use gold|T|Acme {env.BOB_KEY}|sales key%20accounts|12|r1"
	for want, credentials := range map[string][][]string{fromToken: {bearer(issuer.Token(t, claims)), bearer("opaque")}, "partners||use admin|T||||r1": {nil}} {
		for _, credential := range credentials {
			c.getTask("T", append(credential, "X-Request-Id", "r1")...)
			if a.last().Header.Get("X-Seen") != want {
				t.Errorf("got %q, want %q", a.last().Header.Get("X-Seen"), want)
			}
		}
	}
}

// forbiddenToBob checks that each client gets an A2A error for an operator's refusal.
func forbiddenToBob(t *testing.T, c *caddy, a *agent, text string) {
	eachClient(t, c.url, clients1, func(t *testing.T, sdk client) {
		result[*a2a.Task](sdk, p.SendMessage, message("hello"))
		a.untouched(t, func() {
			_, err := sdk.as(asBob).do(p.SendMessage, message("hello"))
			// The Go client reads no JSON-RPC error that comes with a status other than 200.
			if sdk.kind == (kind{"go", p.V1, p.JSONRPC}) {
				c.send("X-API-Key", bobKey).expect(t, 403, "-31403", text)
			} else if err == nil || !strings.Contains(err.Error(), text) || sdk.sdk == "go" && !errors.Is(err, a2a.ErrUnauthorized) {
				t.Errorf("got %v", err)
			}
		})
	})
}

// withGRPC makes a documented site reach the test's agent on every binding.
func withGRPC(a *agent) []string {
	return []string{"reverse_proxy 127.0.0.1:9000", "reverse_proxy h2c://" + a.address}
}

func TestDocumentedExpressionEndsATrial(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	endingOn := func(date string) *caddy {
		return recipe(t, "@trial_over", a, append(withGRPC(a), "2026-12-01", date, "https://login.example.com", issuer.URL, "audience https://agent.example.com", "audience "+testkit.Audience)...)
	}
	onPlan := func(plan string) []string {
		return bearer(issuer.Token(t, testkit.Claims{"plan": plan, "scope": "industrial"}))
	}

	c := endingOn("2200-01-01")
	c.send("X-API-Key", bobKey).expect(t, 200, "COMPLETED")
	c.send(onPlan("trial")...).expect(t, 200, "COMPLETED")

	c = endingOn("2020-01-01")
	forbiddenToBob(t, c, a, "the trial ended")
	c.send(onPlan("gold")...).expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.send(onPlan("trial")...).expect(t, 403, "UNAUTHORIZED", "the trial ended") })
}

func TestDocumentedPolicyServiceDecides(t *testing.T) {
	t.Parallel()
	a, policy := goAgent(t), newAgent(t).listen(t)
	policy.setScript(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("X-Task") == "upsetting":
			http.Error(w, "<html>a stack trace", http.StatusInternalServerError)
		case r.Header.Get("X-A2A-Caller") == "globex" && r.Header.Get("X-Operation") == "SendMessage":
			http.Error(w, "<html>no", http.StatusForbidden)
		}
	})
	c := recipe(t, "forward_auth", a, append(withGRPC(a), "127.0.0.1:8181", policy.address, "api_key partners {", unisolated+"api_key partners {")...)
	forbiddenToBob(t, c, a, "the policy does not allow")
	if asked := policy.last(); asked.body+asked.Header.Get("X-API-Key") != "" || asked.Header.Get("X-Request-Id") == "" {
		t.Errorf("the service got %v with %q", asked.Header, asked.body)
	}
	c.rpc("ListTasks", "{}", "X-API-Key", bobKey).expect(t, 200, "tasks")
	a.untouched(t, func() {
		c.getTask("upsetting").expect(t, 503, `"UNAVAILABLE"`, "the policy cannot be checked")
		policy.stop()
		c.getTask("T").expect(t, 200, "AGENT_UNAVAILABLE")
	})
}

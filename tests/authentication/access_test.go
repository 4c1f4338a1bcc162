package authentication

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestCallNeedsTheScopesOfAllThatItDoes(t *testing.T) {
	t.Parallel()
	a, webhook := GoAgent(t), UnusedWebhook(t)
	config := func(more string) string {
		return Site(a.Address, "card http://"+a.Address+Partners+BothVersions+"webhooks off\n"+more)
	}
	c := NewCaddy(t).Start(config("operation CreateTaskPushNotificationConfig {\nscopes admin\n}"))
	EachClient(t, c.URL, slices.Concat(Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), Kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)), func(t *testing.T, alice Client) {
		pushing, bob := Message("hello"), alice.As(AsBob)
		pushing.Config = &a2a.SendMessageConfig{PushConfig: &a2a.PushConfig{URL: webhook}}
		for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
			refusals := func() int { return c.Logged("outcome=unauthorized", "reason~insufficient_scope", "reason~admin") }
			before := refusals()
			a.Untouched(t, func() { _, _ = bob.Do(op, pushing) }) // not every client reads a 403's reason
			Eventually(t, "the refusal to be logged", func() bool { return refusals() == before+1 })
		}
		Result[*a2a.Task](bob, p.SendMessage, Message("hello"))
		Result[*a2a.Task](alice, p.SendMessage, pushing)
	})

	asBob := []string{"X-API-Key", BobKey}
	c.Reload(config("operation SendMessage GetTask {\nscopes admin\n}"))
	c.AwaitLog("event=card_warning", "warning~ListTasks")
	a.Untouched(t, func() { c.RPC("SendStreamingMessage", Hello, asBob...).Expect(t, 403, "admin") })
	c.Reload(config("operation SendMessage {\nscopes admin\n}\noperation SendStreamingMessage {\nscopes use\n}"))
	c.RPC("SendStreamingMessage", Hello, asBob...).Expect(t, 200, "COMPLETED")

	c.Reload(config("rate_limit 1 1h CreateTaskPushNotificationConfig"))
	pushing := SendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+webhook+`"}}`)
	c.RPC("SendMessage", pushing).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.RPC("SendMessage", pushing).Expect(t, 429) })
	c.Send().Expect(t, 200, "COMPLETED")
}

func TestOptionalCredentials(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	a.SetCard(Fields{"securityRequirements": []Fields{{}}, "skills": []Fields{Skill("echo"), Skill("admin", "admin")}})
	config := func(more string) string {
		return Site(a.Address, "card http://"+a.Address+Partners+"allow_anonymous\n"+more)
	}
	c := NewCaddy(t).Start(config(""))
	noKey, challenge := []string{"X-API-Key", ""}, `ApiKey realm="`+c.URL+`", in="header", name="X-API-Key"`
	expectChallenge := func(got Answer) {
		t.Helper()
		got.Expect(t, 401)
		if got.Header.Get("WWW-Authenticate") != challenge {
			t.Errorf("challenges: %q", got.Header.Values("WWW-Authenticate"))
		}
	}

	c.Send(noKey...).Expect(t, 200, "COMPLETED")
	c.Send().Expect(t, 200, "COMPLETED")
	if a.Identity() != "alice|partners|use admin" {
		t.Errorf("the agent got %s", a.Identity())
	}
	c.RPC("GetExtendedAgentCard", "{}").Expect(t, 200, `"id":"admin"`)
	a.Untouched(t, func() {
		expectChallenge(c.Send("X-API-Key", "wrong"))
		expectChallenge(c.RPC("GetExtendedAgentCard", "{}", noKey...))
	})

	// The same holds for a scheme that only a tenant uses.
	c.Reload(config(TenantInterfaces("acme") + "tenant acme {\nrequire partners admin\n}"))
	toAcme := SendParams("hello", "", `,"tenant":"acme"`)
	c.RPC("SendMessage", toAcme).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { expectChallenge(c.RPC("SendMessage", toAcme, noKey...)) })

	// It holds too for half of a requirement that is all of a skill's.
	c.Reload(config("api_key second {\nheader X-Second\nkey box second-secret-key\n}\nrequire {\npartners\nsecond\n}"))
	c.Send().Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.Send("X-API-Key", BobKey).Expect(t, 401) })

	// A key that falls short of a requirement does not pass for one that meets it.
	c.Reload(config("require partners admin"))
	a.Untouched(t, func() { c.Send("X-API-Key", BobKey).Expect(t, 403, "insufficient_scope") })
}

func TestEvery401HasAChallenge(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, "allow_anonymous")
	var refusals []Answer
	a.Untouched(t, func() {
		refusals = append(refusals, c.RPC("GetExtendedAgentCard", "{}").Expect(t, 401, "takes no credentials"))
	})

	c.Reload(Site(a.Address, "card http://"+a.Address+Partners+"interface JSONRPC 1.0 /rpc\nbridge"))
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":7,"error":{"code":-31401,"message":"who are you?"}}`)
	})
	refusals = append(refusals, c.RPC("GetExtendedAgentCard", "{}"), c.RPC("agent/getAuthenticatedExtendedCard", "{}", "A2A-Version", ""), c.Send())
	for i, got := range refusals {
		got.Expect(t, 401)
		if got.Header.Get("WWW-Authenticate") == "" {
			t.Errorf("refusal %d has no challenge", i)
		}
	}
}

func TestResponsesToKnownCallersArePrivate(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	config := func(more string) string {
		return Site(a.Address, "card http://"+a.Address+Partners+OIDCBlock("idp", issuer, "")+"api_key incookie {\ncookie session\nkey carol cookie-secret\n}\nallow_anonymous\n"+more)
	}
	c := NewCaddy(t).Start(config(""))
	expectCaching := func(got Answer, want string) {
		t.Helper()
		if have := strings.Join(got.Expect(t, 200).Header.Values("Cache-Control"), "|"); have != want {
			t.Errorf("Cache-Control is %q, want %q, for %v", have, want, got)
		}
	}
	for _, more := range []string{Unisolated, "", "interface JSONRPC 1.0 /rpc\nbridge"} {
		c.Reload(config(more))
		rest := "/rest"
		if strings.Contains(more, "bridge") {
			rest = "/rpc"
		}
		for _, caller := range [][]string{nil, {"X-API-Key", "", "Cookie", "session=cookie-secret"}, Bearer(issuer.Token(t, nil))} {
			task, _ := c.Send(caller...).IDs()
			expectCaching(c.Call("GET", rest+"/tasks/"+task, "", caller...), "private")
			expectCaching(c.RPC("SendStreamingMessage", Hello, caller...), "private, no-cache")
		}
	}

	c.Reload(config(Unisolated))
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Cache-Control"] = []string{`Public, max-age=60`, `s-maxage=600, private="A, B", no-cache="C, public"`}
		w.Header().Set("CDN-Cache-Control", "max-age=600")
		w.Header().Set("Surrogate-Control", "max-age=600")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusOK)
	})
	got := c.Call("GET", "/rest/tasks/T", "")
	expectCaching(got, `private, max-age=60, no-cache="C, public"`)
	if strings.Contains(fmt.Sprint(got.Header), "=600") {
		t.Errorf("a CDN may keep a response with %v", got.Header)
	}
	if anonymous := c.Call("GET", "/rest/tasks/T", "", "X-API-Key", ""); anonymous.Header.Get("Cache-Control") != "Public, max-age=60" {
		t.Errorf("an anonymous caller got %v", anonymous.Header)
	}
}

func TestTrustedProxiesMustBeStrict(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	start := func(serverOptions string) *Caddy {
		c := NewCaddy(t)
		caddyfile := c.Caddyfile(Site(a.Address, "card http://"+a.Address+"\nallow_anonymous\nrate_limit 1 1h"))
		return c.Run(strings.Replace(caddyfile, "servers {\n", "servers {\n"+serverOptions+"\n", 1))
	}
	const lax, warning = "trusted_proxies static 127.0.0.1/32", "event=trusted_proxies_not_strict"
	start(lax).AwaitLog(warning)
	start("trusted_proxies_unix").AwaitLog(warning)

	for _, options := range []string{"", lax + "\ntrusted_proxies_strict"} {
		c := start(options)
		c.Send("X-Forwarded-For", "198.51.100.1, 192.0.2.1").Expect(t, 200, "COMPLETED")
		a.Untouched(t, func() { c.Send("X-Forwarded-For", "198.51.100.2, 192.0.2.1").Expect(t, 429) })
		if c.Logged(warning) > 0 {
			t.Errorf("%q causes the warning", options)
		}
	}
	for _, text := range Documented(t) {
		if strings.Contains(text, "trusted_proxies") && !strings.Contains(text, "trusted_proxies_strict") {
			t.Errorf("the manual advises:\n%s", text)
		}
	}
}

package tests

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// unusedWebhook is on loopback, where nothing listens.
func unusedWebhook(t *testing.T) string { return "http://" + testkit.FreeAddress(t) + "/hook" }

func TestCallNeedsTheScopesOfAllThatItDoes(t *testing.T) {
	t.Parallel()
	a, webhook := goAgent(t), unusedWebhook(t)
	config := func(more string) string {
		return site(a.address, "card http://"+a.address+partners+bothVersions+"webhooks off\n"+more)
	}
	c := newCaddy(t).start(config("operation CreateTaskPushNotificationConfig {\nscopes admin\n}"))
	eachClient(t, c.url, slices.Concat(kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)), func(t *testing.T, alice client) {
		pushing, bob := message("hello"), alice.as(asBob)
		pushing.Config = &a2a.SendMessageConfig{PushConfig: &a2a.PushConfig{URL: webhook}}
		for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
			refusals := func() int { return c.logged("outcome=unauthorized", "reason~insufficient_scope", "reason~admin") }
			before := refusals()
			a.untouched(t, func() { _, _ = bob.do(op, pushing) }) // not every client reads a 403's reason
			eventually(t, "the refusal to be logged", func() bool { return refusals() == before+1 })
		}
		result[*a2a.Task](bob, p.SendMessage, message("hello"))
		result[*a2a.Task](alice, p.SendMessage, pushing)
	})

	asBob := []string{"X-API-Key", bobKey}
	c.reload(config("operation SendMessage GetTask {\nscopes admin\n}"))
	c.awaitLog("event=card_warning", "warning~ListTasks")
	a.untouched(t, func() { c.rpc("SendStreamingMessage", hello, asBob...).expect(t, 403, "admin") })
	c.reload(config("operation SendMessage {\nscopes admin\n}\noperation SendStreamingMessage {\nscopes use\n}"))
	c.rpc("SendStreamingMessage", hello, asBob...).expect(t, 200, "COMPLETED")

	c.reload(config("rate_limit 1 1h CreateTaskPushNotificationConfig"))
	pushing := sendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+webhook+`"}}`)
	c.rpc("SendMessage", pushing).expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.rpc("SendMessage", pushing).expect(t, 429) })
	c.send().expect(t, 200, "COMPLETED")
}

func TestOptionalCredentials(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	a.setCard(fields{"securityRequirements": []fields{{}}, "skills": []fields{skill("echo"), skill("admin", "admin")}})
	config := func(more string) string {
		return site(a.address, "card http://"+a.address+partners+"allow_anonymous\n"+more)
	}
	c := newCaddy(t).start(config(""))
	noKey, challenge := []string{"X-API-Key", ""}, `ApiKey realm="`+c.url+`", in="header", name="X-API-Key"`
	expectChallenge := func(got answer) {
		t.Helper()
		got.expect(t, 401)
		if got.header.Get("WWW-Authenticate") != challenge {
			t.Errorf("challenges: %q", got.header.Values("WWW-Authenticate"))
		}
	}

	c.send(noKey...).expect(t, 200, "COMPLETED")
	c.send().expect(t, 200, "COMPLETED")
	if a.identity() != "alice|partners|use admin" {
		t.Errorf("the agent got %s", a.identity())
	}
	c.rpc("GetExtendedAgentCard", "{}").expect(t, 200, `"id":"admin"`)
	a.untouched(t, func() {
		expectChallenge(c.send("X-API-Key", "wrong"))
		expectChallenge(c.rpc("GetExtendedAgentCard", "{}", noKey...))
	})

	// The same holds for a scheme that only a tenant uses.
	c.reload(config(tenantInterfaces("acme") + "tenant acme {\nrequire partners admin\n}"))
	toAcme := sendParams("hello", "", `,"tenant":"acme"`)
	c.rpc("SendMessage", toAcme).expect(t, 200, "COMPLETED")
	a.untouched(t, func() { expectChallenge(c.rpc("SendMessage", toAcme, noKey...)) })

	// It holds too for half of a requirement that is all of a skill's.
	c.reload(config("api_key second {\nheader X-Second\nkey box second-secret-key\n}\nrequire {\npartners\nsecond\n}"))
	c.send().expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.send("X-API-Key", bobKey).expect(t, 401) })

	// A key that falls short of a requirement does not pass for one that meets it.
	c.reload(config("require partners admin"))
	a.untouched(t, func() { c.send("X-API-Key", bobKey).expect(t, 403, "insufficient_scope") })
}

func TestEvery401HasAChallenge(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, "allow_anonymous")
	var refusals []answer
	a.untouched(t, func() {
		refusals = append(refusals, c.rpc("GetExtendedAgentCard", "{}").expect(t, 401, "takes no credentials"))
	})

	c.reload(site(a.address, "card http://"+a.address+partners+"interface JSONRPC 1.0 /rpc\nbridge"))
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":7,"error":{"code":-31401,"message":"who are you?"}}`)
	})
	refusals = append(refusals, c.rpc("GetExtendedAgentCard", "{}"), c.rpc("agent/getAuthenticatedExtendedCard", "{}", "A2A-Version", ""), c.send())
	for i, got := range refusals {
		got.expect(t, 401)
		if got.header.Get("WWW-Authenticate") == "" {
			t.Errorf("refusal %d has no challenge", i)
		}
	}
}

func TestResponsesToKnownCallersArePrivate(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	config := func(more string) string {
		return site(a.address, "card http://"+a.address+partners+oidcBlock("idp", issuer, "")+"api_key incookie {\ncookie session\nkey carol cookie-secret\n}\nallow_anonymous\n"+more)
	}
	c := newCaddy(t).start(config(""))
	expectCaching := func(got answer, want string) {
		t.Helper()
		if have := strings.Join(got.expect(t, 200).header.Values("Cache-Control"), "|"); have != want {
			t.Errorf("Cache-Control is %q, want %q, for %v", have, want, got)
		}
	}
	for _, more := range []string{unisolated, "", "interface JSONRPC 1.0 /rpc\nbridge"} {
		c.reload(config(more))
		rest := "/rest"
		if strings.Contains(more, "bridge") {
			rest = "/rpc"
		}
		for _, caller := range [][]string{nil, {"X-API-Key", "", "Cookie", "session=cookie-secret"}, bearer(issuer.Token(t, nil))} {
			task, _ := c.send(caller...).ids()
			expectCaching(c.call("GET", rest+"/tasks/"+task, "", caller...), "private")
			expectCaching(c.rpc("SendStreamingMessage", hello, caller...), "private, no-cache")
		}
	}

	c.reload(config(unisolated))
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Cache-Control"] = []string{`Public, max-age=60`, `s-maxage=600, private="A, B", no-cache="C, public"`}
		w.Header().Set("CDN-Cache-Control", "max-age=600")
		w.Header().Set("Surrogate-Control", "max-age=600")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusOK)
	})
	got := c.call("GET", "/rest/tasks/T", "")
	expectCaching(got, `private, max-age=60, no-cache="C, public"`)
	if strings.Contains(fmt.Sprint(got.header), "=600") {
		t.Errorf("a CDN may keep a response with %v", got.header)
	}
	if anonymous := c.call("GET", "/rest/tasks/T", "", "X-API-Key", ""); anonymous.header.Get("Cache-Control") != "Public, max-age=60" {
		t.Errorf("an anonymous caller got %v", anonymous.header)
	}
}

func TestTrustedProxiesMustBeStrict(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	start := func(serverOptions string) *caddy {
		c := newCaddy(t)
		caddyfile := c.caddyfile(site(a.address, "card http://"+a.address+"\nallow_anonymous\nrate_limit 1 1h"))
		return c.run(strings.Replace(caddyfile, "servers {\n", "servers {\n"+serverOptions+"\n", 1))
	}
	const lax, warning = "trusted_proxies static 127.0.0.1/32", "event=trusted_proxies_not_strict"
	start(lax).awaitLog(warning)
	start("trusted_proxies_unix").awaitLog(warning)

	for _, options := range []string{"", lax + "\ntrusted_proxies_strict"} {
		c := start(options)
		c.send("X-Forwarded-For", "198.51.100.1, 192.0.2.1").expect(t, 200, "COMPLETED")
		a.untouched(t, func() { c.send("X-Forwarded-For", "198.51.100.2, 192.0.2.1").expect(t, 429) })
		if c.logged(warning) > 0 {
			t.Errorf("%q causes the warning", options)
		}
	}
	for _, text := range documented(t) {
		if strings.Contains(text, "trusted_proxies") && !strings.Contains(text, "trusted_proxies_strict") {
			t.Errorf("the manual advises:\n%s", text)
		}
	}
}

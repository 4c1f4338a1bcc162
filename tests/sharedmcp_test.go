package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const sharedMCP = "a2a_catalog /agents {\nmcp /mcp\n}\n"

// callShared calls a tool at /mcp with plain HTTP, as alice unless the headers say otherwise.
func (c *caddy) callShared(tool string, args fields, headers ...string) answer {
	return c.mcp("tools/call", toJSON(fields{"name": tool, "arguments": args}), append([]string{"Accept", "application/json"}, headers...)...)
}

// offered returns the agents that find_agents gives.
func (c *caddy) offered(headers ...string) string {
	c.t.Helper()
	var names []string
	for _, found := range parse[struct{ Result toolResult }](c.t, []byte(c.callShared("find_agents", nil, headers...).expect(c.t, 200).body)).Result.Output.Agents {
		names = append(names, found.Agent)
	}
	return strings.Join(names, " ")
}

func keyOf(caller, more string) string {
	return "\nmcp\napi_key partners {\nkey " + caller + " {env." + strings.ToUpper(caller) + "_KEY} use\n" + more + "\n}\n"
}

func TestACallerIsOfferedTheAgentsThatAcceptIt(t *testing.T) {
	t.Parallel()
	a, open := goAgent(t), goAgent(t)
	tenants := "interface JSONRPC 1.0 /rpc {\ntenant acme\n}\ninterface JSONRPC 1.0 /rpc {\ntenant globex\n}\ntenant acme {\nrequire partners admin\n}\ntenant globex {\nrequire partners use\n}"
	c := newCaddy(t).start("http://ADDRESS {\n" + sharedMCP +
		listed(t, a, "alices", nil, keyOf("alice", "")) + listed(t, a, "bobs", nil, keyOf("bob", "")) + listed(t, a, "other", nil, keyOf("bob", "header X-Other")) +
		listed(t, a, "scoped", nil, partners+"mcp\nrequire partners admin") + listed(t, a, "tenants", nil, partners+"mcp\n"+tenants) + listed(t, a, "plain", nil, partners) +
		listed(t, a, "watched", nil, keyOf("alice", "")+"report_only") + listed(t, open, "xopen", nil, "mcp\nallow_anonymous") + "}")

	for want, headers := range map[string][]string{
		"alices scoped tenants/acme tenants/globex watched xopen": nil,
		"bobs tenants/globex xopen":                               {"X-API-Key", bobKey},
		"other xopen":                                             {"X-API-Key", "", "X-Other", bobKey},
		"xopen":                                                   {"X-API-Key", ""},
	} {
		if got := c.offered(headers...); got != want {
			t.Errorf("with %q, the offer is %q, want %q", headers, got, want)
		}
	}
	a.untouched(t, func() {
		unknown := c.tool(bobKey, "send_message", fields{"agent": "none", "message": "hello"})
		unknown.failed(t, "INVALID_PARAMS", "find_agents")
		for _, name := range []string{"alices", "scoped", "tenants/acme", "tenants", "plain", "watched"} {
			c.tool(bobKey, "send_message", fields{"agent": name, "message": "hello"}).failed(t, "INVALID_PARAMS", unknown.Output.Error.Message)
		}
		c.tool(bobKey, "get_task", fields{"task_id": "T"}).failed(t, "INVALID_PARAMS", "agent is required")
		c.mcp("tools/call", `{"name":"get_task","arguments":{"agent":"alices","task_id":"T","agent":"bobs"}}`).expect(t, 200, "more than once")
		c.call("POST", "/alices/mcp", rpcBody("tools/call", `{"name":"get_task","arguments":{"agent":"bobs","task_id":"T"}}`)).expect(t, 200, "is not known")
		c.callShared("send_message", fields{"agent": "alices", "message": "hello"}, "Origin", "https://evil.test").expect(t, 403)
	})

	sent := c.tool(bobKey, "send_message", fields{"agent": "tenants/globex", "message": "hello"}).in(t, "completed")
	if !strings.Contains(a.last().body, `"tenant":"globex"`) || !strings.Contains(sent.Output.Note, `agent "tenants/globex"`) {
		t.Errorf("the agent got %s, and the note is %s", a.last().body, sent.Output.Note)
	}
	c.tool(aliceKey, "get_task", fields{"agent": "tenants/globex", "task_id": sent.Output.TaskID}).failed(t, "TASK_NOT_FOUND", "")

	// One agent's credential must not reach another.
	c.callShared("send_message", fields{"agent": "xopen", "message": "hello"}, "X-Other", bobKey).expect(t, 200, "completed")
	if got := fmt.Sprint(open.last().Header); strings.Contains(got, aliceKey) || strings.Contains(got, bobKey) {
		t.Errorf("the open agent got %s", got)
	}

	// A key that is wrong for some agents is no guess at them. One that is wrong for all is.
	for range 70 {
		c.offered()
	}
	c.sendTo("/bobs", "X-API-Key", bobKey).expect(t, 200, "COMPLETED")
	guesses := 0
	eventually(t, "guessing beside a good key to be throttled", func() bool {
		guesses++
		return c.mcp("tools/list", "{}", "X-Other", fmt.Sprint("guess", guesses)).status == 429
	})
	c.offered()
	c.awaitLog("outcome=unauthenticated")
}

func TestASharedCallPassesAllThatTheAgentsOwnWould(t *testing.T) {
	t.Parallel()
	a, old, c := goAgent(t), goAgent03(t), newCaddy(t)
	c.start("http://ADDRESS {\nlog\n" + sharedMCP + "@closed expression {http.request.orig_uri}.startsWith(\"/closed/\")\nbasic_auth @closed {\nroot " + c.hash("password", "--bcrypt-cost", "4") + "\n}\nrequest_header /guarded/* X-Way guarded\n" +
		listed(t, a, "guarded", nil, partners+"name guarded\nmcp\nmax_body 64KiB\nagent_auth header X-Token secret-of-guarded\nguard mail {\ndetect email\n}\noperation CancelTask {\nscopes admin\n}") +
		listed(t, a, "closed", nil, partners+"mcp") +
		"handle_path /old/* {\n" + guard("card http://"+old.address+"\npublic_url http://ADDRESS/old"+partners+"mcp\nisolate_tasks off") + proxy(old.address) + "}\n}")

	for _, client := range []mcpClient{goMCP(""), goMCP("2025-03-26"), startJSMCP(t).mcp} {
		asked := client(t, c.url+"/mcp", bobKey, "send_message", fields{"agent": "guarded", "message": "ask"}).in(t, "input-required")
		client(t, c.url+"/mcp", bobKey, "send_message", fields{"agent": "guarded", "message": "this", "task_id": asked.Output.TaskID}).in(t, "completed")
		if got := a.last().Header; len(asked.Progress) == 0 || got.Get("X-Token") != "secret-of-guarded" || got.Get("X-Way") != "guarded" || a.identity() != "bob|partners|use" {
			t.Errorf("the progress was %q, and the agent got %v", asked.Progress, got)
		}
	}
	c.awaitLog("agent=guarded", "operation=SendStreamingMessage", "binding=MCP", "mcp_method=send_message")
	a.untouched(t, func() {
		c.tool(bobKey, "send_message", fields{"agent": "guarded", "message": "write to someone@example.com"}).failed(t, "INVALID_PARAMS", "email")
		c.callShared("send_message", fields{"agent": "guarded", "message": strings.Repeat("a", 100_000)}).expect(t, 413)
		c.callShared("send_message", fields{"agent": "closed", "message": "hello"}).expect(t, 401)
		c.callShared("cancel_task", fields{"agent": "guarded", "task_id": "T"}, "X-API-Key", bobKey).expect(t, 403, "insufficient_scope")
	})
	c.tool(bobKey, "send_message", fields{"agent": "old", "message": "hello"}).in(t, "completed")
	c.tool(bobKey, "list_tasks", fields{"agent": "old"}).failed(t, "UNSUPPORTED_OPERATION", "cannot list")
}

func TestOneLoginAsksForTheScopesOfAll(t *testing.T) {
	t.Parallel()
	a, issuer, c := goAgent(t), testkit.NewIssuer(t), newCaddy(t)
	staff := func(audience, more string) string {
		return "mcp\noidc staff {\nissuer " + issuer.URL + "\naudience " + audience + "\n}\n" + more
	}
	c.start("http://ADDRESS {\n" + sharedMCP +
		listed(t, a, "a", nil, staff("http://ADDRESS/mcp", "require staff one\noperation CancelTask {\nscopes admin\n}")) +
		listed(t, a, "b", nil, staff("http://ADDRESS/mcp", "require staff\noperation SendMessage GetTask {\nscopes two\n}")) +
		listed(t, a, "own", nil, staff("http://ADDRESS/own", "require staff three")) + listed(t, a, "xopen", nil, "mcp\nallow_anonymous") + "}")
	token := func(audience, scopes string) []string {
		return bearer(issuer.Token(t, testkit.Claims{"aud": c.url + audience, "scope": scopes}))
	}

	metadata := `resource_metadata="` + c.url + metadataPath + `/mcp"`
	if got := c.mcp("tools/list", "{}", "X-API-Key", "").expect(t, 401).header["Www-Authenticate"]; len(got) != 1 || !strings.HasSuffix(got[0], `scope="one two", `+metadata) {
		t.Errorf("the challenges are %q", got)
	}
	c.mcp("tools/list", "{}", token("/elsewhere", "one")...).expect(t, 401)
	c.get(metadataPath+"/mcp").expect(t, 200, `"resource":"`+c.url+`/mcp"`, `"authorization_servers":["`+issuer.URL+`"]`, `["one","two"]`)
	for want, headers := range map[string][]string{"a b xopen": token("/mcp", "one two three"), "a xopen": token("/mcp", "one"), "own xopen": token("/own", "one two three")} {
		if got := c.offered(headers...); got != want {
			t.Errorf("the offer is %q, want %q", got, want)
		}
	}
	// Guessing from an address does not keep out a valid JWT.
	eventually(t, "the throttle", func() bool { return c.mcp("tools/list", "{}", bearer("e30.e30.AA")...).status == 429 })
	c.offered(token("/mcp", "one")...)
	a.untouched(t, func() {
		got := c.callShared("cancel_task", fields{"agent": "a", "task_id": "T"}, token("/mcp", "one two")...).expect(t, 403).header.Get("Www-Authenticate")
		if !strings.HasSuffix(got, `scope="admin one two", `+metadata) {
			t.Errorf("the challenge for a further scope is %s", got)
		}
	})
}

func TestTheToolsStayFewWith200Agents(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	siteWith := func(count int) (sites string) {
		for i := range count {
			sites += listed(t, a, fmt.Sprint("n", i), fields{"name": fmt.Sprint("Agent ", i), "capabilities": fields{}}, partners+"mcp\nisolate_tasks off\nsign_key "+c.home+"/key.pem")
		}
		return "http://ADDRESS {\n" + sharedMCP + sites + "}"
	}
	testkit.Replace(t, c.home+"/key.pem", read(t, c.keygen()))
	c.start(siteWith(1))
	forOne := c.mcp("tools/list", "{}").expect(t, 200, "find_agents").body
	c.reload(siteWith(200))
	if got := c.mcp("tools/list", "{}").body; got != forOne || strings.Count(got, `"inputSchema"`) != 5 {
		t.Errorf("the tools are %s", got)
	}
	if page := c.tool(aliceKey, "find_agents", fields{"offset": 20}).Output; len(page.Agents) != 20 || page.Total != 200 || !strings.Contains(page.Note, "offset 40") {
		t.Errorf("a page is %.500v", page)
	}
	found := c.tool(aliceKey, "find_agents", fields{"query": "Agent 177", "tags": "echo"}).Output.Agents
	if len(found) != 1 || !strings.Contains(found[0].Skills, "echo") {
		t.Fatalf("it has found %v", found)
	}
	c.tool(aliceKey, "send_message", fields{"agent": found[0].Agent, "message": "hello"}).in(t, "completed")
}

func TestASharedAddressInDoubtDoesNotLoad(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	at := func(host string) string {
		return "@" + host + " host " + host + "\nhandle @" + host + " {\n" + guard("card http://"+a.address+"\npublic_url http://"+host+partners+"mcp /tools\nagent_auth header X-Token "+host) + proxy(a.address) + "}\n"
	}
	const elsewhere = "handle /agents {\na2a_catalog {\nmcp /mcp\n}\n}\n"
	hosts := at("one.test") + at("two.test")
	c.start(":" + port(c.address) + " {\na2a_catalog /agents {\nmcp /mcp\npublic_url http://ADDRESS\n}\n" + hosts + "}")
	c.tool(aliceKey, "send_message", fields{"agent": "two-test", "message": "hello"}).in(t, "completed")
	if got := a.last().Header.Get("X-Token"); got != "two.test" {
		t.Errorf("the call has taken the way of %s", got)
	}
	for agents, want := range map[string]string{
		elsewhere + listed(t, a, "a", nil, partners+"mcp"): "a matcher keeps /mcp from the catalog",
		hosts:                            "several hosts",
		listed(t, a, "a", nil, partners): "no agent of this site has the option",
		guard("card http://"+a.address+partners+"mcp") + proxy(a.address): "would hide the MCP server",
	} {
		if got := c.tryReload(":" + port(c.address) + " {\n" + sharedMCP + agents + "}"); !strings.Contains(got.body, want) {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}

func TestAnAgentWithoutACardKeepsItsKeys(t *testing.T) {
	t.Parallel()
	open, late := goAgent(t), idleGoAgent(t)
	c := newCaddy(t).start("http://ADDRESS {\n" + sharedMCP + listed(t, open, "open", nil, keyOf("alice", "")+"allow_anonymous") +
		"handle_path /late/* {\n" + guard("card http://"+late.address+"\npublic_url http://ADDRESS/late"+keyOf("bob", "")) + proxy(late.address) + "}\n}")
	c.callShared("send_message", fields{"agent": "open", "message": "hello"}, "X-Late", bobKey, "Cookie", "late="+bobKey).expect(t, 200, "completed")
	if got := fmt.Sprint(open.last().Header); strings.Contains(got, bobKey) {
		t.Errorf("the open agent got %s", got)
	}
	c.mcp("tools/list", "{}", "X-API-Key", bobKey).expect(t, 503)
}

func TestATokenIsIntrospectedOnceAndOnlyForTheSharedAudience(t *testing.T) {
	t.Parallel()
	a, issuer, c := goAgent(t), testkit.NewIssuer(t), newCaddy(t)
	var ours, theirs, hanging atomic.Int64
	endpoint := func(calls *atomic.Int64) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			if r.PostFormValue("token") != "opaque" && calls == &hanging {
				<-r.Context().Done()
			}
			_, _ = io.WriteString(w, toJSON(fields{"active": r.PostFormValue("token") == "opaque" && calls == &ours, "sub": "carol", "aud": c.url + "/mcp"}))
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	introspecting := func(name, audience, endpoint string) string {
		return listed(t, a, name, nil, "mcp\nbearer idp {\nintrospect id secret "+endpoint+"\naudience http://ADDRESS/"+name+" "+audience+"\n}")
	}
	agents, provider := introspecting("vendor", "", endpoint(&theirs)), endpoint(&ours)
	for i := range 10 {
		agents += introspecting(fmt.Sprint("n", i), "http://ADDRESS/mcp", provider)
	}
	c.start("http://ADDRESS {\n" + sharedMCP + agents + "}")
	if got := c.offered(bearer("opaque")...); len(strings.Fields(got)) != 10 {
		t.Errorf("the offer is %q", got)
	}
	c.mcp("tools/list", "{}", bearer("wrong")...).expect(t, 401)
	if ours.Load() != 2 || theirs.Load() != 0 {
		t.Errorf("the providers were asked %d and %d times", ours.Load(), theirs.Load())
	}

	// Nor does the agent that takes the call ask its other provider.
	c.reload("http://ADDRESS {\n" + sharedMCP + strings.Replace(introspecting("two", "http://ADDRESS/mcp", provider), "bearer idp",
		"bearer other {\nintrospect id secret "+endpoint(&theirs)+"\naudience http://ADDRESS/two\n}\nbearer idp", 1) + "}")
	c.callShared("send_message", fields{"agent": "two", "message": "hello"}, bearer("opaque")...).expect(t, 200, "completed")
	if theirs.Load() != 0 {
		t.Error("a provider without the shared audience got the token")
	}

	// A call for one agent does not wait for another's provider.
	c.reload("http://ADDRESS {\n" + sharedMCP + introspecting("hangs", "http://ADDRESS/mcp", endpoint(&hanging)) +
		listed(t, a, "jwt", nil, "mcp\noidc staff {\nissuer "+issuer.URL+"\naudience http://ADDRESS/mcp\n}") + "}")
	c.callShared("send_message", fields{"agent": "jwt", "message": "hello"}, bearer(issuer.Token(t, testkit.Claims{"aud": c.url + "/mcp"}))...).expect(t, 200, "completed")
	if hanging.Load() != 0 {
		t.Error("the other agent's provider was asked")
	}
}

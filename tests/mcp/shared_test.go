package mcp

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// offered returns the agents that find_agents gives.
func offered(c *Caddy, headers ...string) string {
	c.T.Helper()
	var names []string
	for _, found := range Parse[struct{ Result ToolResult }](c.T, []byte(c.CallShared("find_agents", nil, headers...).Expect(c.T, 200).Body)).Result.Output.Agents {
		names = append(names, found.Agent)
	}
	return strings.Join(names, " ")
}

func keyOf(caller, more string) string {
	return "\nmcp\napi_key partners {\nkey " + caller + " {env." + strings.ToUpper(caller) + "_KEY} use\n" + more + "\n}\n"
}

func TestACallerIsOfferedTheAgentsThatAcceptIt(t *testing.T) {
	t.Parallel()
	a, open := GoAgent(t), GoAgent(t)
	tenants := "interface JSONRPC 1.0 /rpc {\ntenant acme\n}\ninterface JSONRPC 1.0 /rpc {\ntenant globex\n}\ntenant acme {\nrequire partners admin\n}\ntenant globex {\nrequire partners use\n}"
	c := NewCaddy(t).Start("http://ADDRESS {\n" + SharedMCP +
		Listed(t, a, "alices", nil, keyOf("alice", "")) + Listed(t, a, "bobs", nil, keyOf("bob", "")) + Listed(t, a, "other", nil, keyOf("bob", "header X-Other")) +
		Listed(t, a, "scoped", nil, Partners+"mcp\nrequire partners admin") + Listed(t, a, "tenants", nil, Partners+"mcp\n"+tenants) + Listed(t, a, "plain", nil, Partners) +
		Listed(t, a, "watched", nil, keyOf("alice", "")+"report_only") + Listed(t, open, "xopen", nil, "mcp\nallow_anonymous") + "}")

	for want, headers := range map[string][]string{
		"alices scoped tenants/acme tenants/globex watched xopen": nil,
		"bobs tenants/globex xopen":                               {"X-API-Key", BobKey},
		"other xopen":                                             {"X-API-Key", "", "X-Other", BobKey},
		"xopen":                                                   {"X-API-Key", ""},
	} {
		if got := offered(c, headers...); got != want {
			t.Errorf("with %q, the offer is %q, want %q", headers, got, want)
		}
	}
	a.Untouched(t, func() {
		unknown := c.Tool(BobKey, "send_message", Fields{"agent": "none", "message": "hello"})
		unknown.Failed(t, "INVALID_PARAMS", "find_agents")
		for _, name := range []string{"alices", "scoped", "tenants/acme", "tenants", "plain", "watched"} {
			c.Tool(BobKey, "send_message", Fields{"agent": name, "message": "hello"}).Failed(t, "INVALID_PARAMS", unknown.Output.Error.Message)
		}
		c.Tool(BobKey, "get_task", Fields{"task_id": "T"}).Failed(t, "INVALID_PARAMS", "agent is required")
		c.MCP("tools/call", `{"name":"get_task","arguments":{"agent":"alices","task_id":"T","agent":"bobs"}}`).Expect(t, 200, "more than once")
		c.Call("POST", "/alices/mcp", RPCBody("tools/call", `{"name":"get_task","arguments":{"agent":"bobs","task_id":"T"}}`)).Expect(t, 200, "is not known")
		c.CallShared("send_message", Fields{"agent": "alices", "message": "hello"}, "Origin", "https://evil.test").Expect(t, 403)
	})

	sent := c.Tool(BobKey, "send_message", Fields{"agent": "tenants/globex", "message": "hello"}).In(t, "completed")
	if !strings.Contains(a.Last().Body, `"tenant":"globex"`) || !strings.Contains(sent.Output.Note, `agent "tenants/globex"`) {
		t.Errorf("the agent got %s, and the note is %s", a.Last().Body, sent.Output.Note)
	}
	c.Tool(AliceKey, "get_task", Fields{"agent": "tenants/globex", "task_id": sent.Output.TaskID}).Failed(t, "TASK_NOT_FOUND", "")

	// One agent's credential must not reach another.
	c.CallShared("send_message", Fields{"agent": "xopen", "message": "hello"}, "X-Other", BobKey).Expect(t, 200, "completed")
	if got := fmt.Sprint(open.Last().Header); strings.Contains(got, AliceKey) || strings.Contains(got, BobKey) {
		t.Errorf("the open agent got %s", got)
	}

	// A key that is wrong for some agents is no guess at them. One that is wrong for all is.
	for range 70 {
		offered(c)
	}
	c.SendTo("/bobs", "X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
	guesses := 0
	Eventually(t, "guessing beside a good key to be throttled", func() bool {
		guesses++
		return c.MCP("tools/list", "{}", "X-Other", fmt.Sprint("guess", guesses)).Status == 429
	})
	offered(c)
	c.AwaitLog("outcome=unauthenticated")
}

func TestASharedCallPassesAllThatTheAgentsOwnWould(t *testing.T) {
	t.Parallel()
	a, old, c := GoAgent(t), GoAgent03(t), NewCaddy(t)
	c.Start("http://ADDRESS {\nlog\n" + SharedMCP + "@closed expression {http.request.orig_uri}.startsWith(\"/closed/\")\nbasic_auth @closed {\nroot " + c.Hash("password", "--bcrypt-cost", "4") + "\n}\nrequest_header /guarded/* X-Way guarded\n" +
		Listed(t, a, "guarded", nil, Partners+"name guarded\nmcp\nmax_body 64KiB\nagent_auth header X-Token secret-of-guarded\nguard mail {\ndetect email\n}\noperation CancelTask {\nscopes admin\n}") +
		Listed(t, a, "closed", nil, Partners+"mcp") +
		"handle_path /old/* {\n" + Guard("card http://"+old.Address+"\npublic_url http://ADDRESS/old"+Partners+"mcp\nisolate_tasks off") + Proxy(old.Address) + "}\n}")

	for _, client := range []MCPClient{GoMCP(""), GoMCP("2025-03-26"), StartJSMCP(t).MCP} {
		asked := client(t, c.URL+"/mcp", BobKey, "send_message", Fields{"agent": "guarded", "message": "ask"}).In(t, "input-required")
		client(t, c.URL+"/mcp", BobKey, "send_message", Fields{"agent": "guarded", "message": "this", "task_id": asked.Output.TaskID}).In(t, "completed")
		if got := a.Last().Header; len(asked.Progress) == 0 || got.Get("X-Token") != "secret-of-guarded" || got.Get("X-Way") != "guarded" || a.Identity() != "bob|partners|use" {
			t.Errorf("the progress was %q, and the agent got %v", asked.Progress, got)
		}
	}
	c.AwaitLog("agent=guarded", "operation=SendStreamingMessage", "binding=MCP", "mcp_method=send_message")
	a.Untouched(t, func() {
		c.Tool(BobKey, "send_message", Fields{"agent": "guarded", "message": "write to someone@example.com"}).Failed(t, "INVALID_PARAMS", "email")
		c.CallShared("send_message", Fields{"agent": "guarded", "message": strings.Repeat("a", 100_000)}).Expect(t, 413)
		c.CallShared("send_message", Fields{"agent": "closed", "message": "hello"}).Expect(t, 401)
		c.CallShared("cancel_task", Fields{"agent": "guarded", "task_id": "T"}, "X-API-Key", BobKey).Expect(t, 403, "insufficient_scope")
	})
	c.Tool(BobKey, "send_message", Fields{"agent": "old", "message": "hello"}).In(t, "completed")
	c.Tool(BobKey, "list_tasks", Fields{"agent": "old"}).Failed(t, "UNSUPPORTED_OPERATION", "cannot list")
}

func TestOneLoginAsksForTheScopesOfAll(t *testing.T) {
	t.Parallel()
	a, issuer, c := GoAgent(t), testkit.NewIssuer(t), NewCaddy(t)
	staff := func(audience, more string) string {
		return "mcp\noidc staff {\nissuer " + issuer.URL + "\naudience " + audience + "\n}\n" + more
	}
	c.Start("http://ADDRESS {\n" + SharedMCP +
		Listed(t, a, "a", nil, staff("http://ADDRESS/mcp", "require staff one\noperation CancelTask {\nscopes admin\n}")) +
		Listed(t, a, "b", nil, staff("http://ADDRESS/mcp", "require staff\noperation SendMessage GetTask {\nscopes two\n}")) +
		Listed(t, a, "own", nil, staff("http://ADDRESS/own", "require staff three")) + Listed(t, a, "xopen", nil, "mcp\nallow_anonymous") + "}")
	token := func(audience, scopes string) []string {
		return Bearer(issuer.Token(t, testkit.Claims{"aud": c.URL + audience, "scope": scopes}))
	}

	metadata := `resource_metadata="` + c.URL + MetadataPath + `/mcp"`
	if got := c.MCP("tools/list", "{}", "X-API-Key", "").Expect(t, 401).Header["Www-Authenticate"]; len(got) != 1 || !strings.HasSuffix(got[0], `scope="one two", `+metadata) {
		t.Errorf("the challenges are %q", got)
	}
	c.MCP("tools/list", "{}", token("/elsewhere", "one")...).Expect(t, 401)
	c.Get(MetadataPath+"/mcp").Expect(t, 200, `"resource":"`+c.URL+`/mcp"`, `"authorization_servers":["`+issuer.URL+`"]`, `["one","two"]`)
	for want, headers := range map[string][]string{"a b xopen": token("/mcp", "one two three"), "a xopen": token("/mcp", "one"), "own xopen": token("/own", "one two three")} {
		if got := offered(c, headers...); got != want {
			t.Errorf("the offer is %q, want %q", got, want)
		}
	}
	// Guessing from an address does not keep out a valid JWT.
	Eventually(t, "the throttle", func() bool { return c.MCP("tools/list", "{}", Bearer("e30.e30.AA")...).Status == 429 })
	offered(c, token("/mcp", "one")...)
	a.Untouched(t, func() {
		got := c.CallShared("cancel_task", Fields{"agent": "a", "task_id": "T"}, token("/mcp", "one two")...).Expect(t, 403).Header.Get("Www-Authenticate")
		if !strings.HasSuffix(got, `scope="admin one two", `+metadata) {
			t.Errorf("the challenge for a further scope is %s", got)
		}
	})
}

func TestTheToolsStayFewWith200Agents(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	siteWith := func(count int) (sites string) {
		for i := range count {
			sites += Listed(t, a, fmt.Sprint("n", i), Fields{"name": fmt.Sprint("Agent ", i), "capabilities": Fields{}}, Partners+"mcp\nisolate_tasks off\nsign_key "+c.Home+"/key.pem")
		}
		return "http://ADDRESS {\n" + SharedMCP + sites + "}"
	}
	testkit.Replace(t, c.Home+"/key.pem", Read(t, c.Keygen()))
	c.Start(siteWith(1))
	forOne := c.MCP("tools/list", "{}").Expect(t, 200, "find_agents").Body
	c.Reload(siteWith(200))
	if got := c.MCP("tools/list", "{}").Body; got != forOne || strings.Count(got, `"inputSchema"`) != 5 {
		t.Errorf("the tools are %s", got)
	}
	if page := c.Tool(AliceKey, "find_agents", Fields{"offset": 20}).Output; len(page.Agents) != 20 || page.Total != 200 || !strings.Contains(page.Note, "offset 40") {
		t.Errorf("a page is %.500v", page)
	}
	found := c.Tool(AliceKey, "find_agents", Fields{"query": "Agent 177", "tags": "echo"}).Output.Agents
	if len(found) != 1 || !strings.Contains(found[0].Skills, "echo") {
		t.Fatalf("it has found %v", found)
	}
	c.Tool(AliceKey, "send_message", Fields{"agent": found[0].Agent, "message": "hello"}).In(t, "completed")
}

func TestASharedAddressInDoubtDoesNotLoad(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	at := func(host string) string {
		return "@" + host + " host " + host + "\nhandle @" + host + " {\n" + Guard("card http://"+a.Address+"\npublic_url http://"+host+Partners+"mcp /tools\nagent_auth header X-Token "+host) + Proxy(a.Address) + "}\n"
	}
	const elsewhere = "handle /agents {\na2a_catalog {\nmcp /mcp\n}\n}\n"
	hosts := at("one.test") + at("two.test")
	c.Start(":" + Port(c.Address) + " {\na2a_catalog /agents {\nmcp /mcp\npublic_url http://ADDRESS\n}\n" + hosts + "}")
	c.Tool(AliceKey, "send_message", Fields{"agent": "two-test", "message": "hello"}).In(t, "completed")
	if got := a.Last().Header.Get("X-Token"); got != "two.test" {
		t.Errorf("the call has taken the way of %s", got)
	}
	for agents, want := range map[string]string{
		elsewhere + Listed(t, a, "a", nil, Partners+"mcp"): "a matcher keeps /mcp from the catalog",
		hosts:                            "several hosts",
		Listed(t, a, "a", nil, Partners): "no agent of this site has the option",
		Guard("card http://"+a.Address+Partners+"mcp") + Proxy(a.Address): "would hide the MCP server",
	} {
		if got := c.TryReload(":" + Port(c.Address) + " {\n" + SharedMCP + agents + "}"); !strings.Contains(got.Body, want) {
			t.Errorf("got %v, want %q", got, want)
		}
	}
}

func TestAnAgentWithoutACardKeepsItsKeys(t *testing.T) {
	t.Parallel()
	open, late := GoAgent(t), IdleGoAgent(t)
	c := NewCaddy(t).Start("http://ADDRESS {\n" + SharedMCP + Listed(t, open, "open", nil, keyOf("alice", "")+"allow_anonymous") +
		"handle_path /late/* {\n" + Guard("card http://"+late.Address+"\npublic_url http://ADDRESS/late"+keyOf("bob", "")) + Proxy(late.Address) + "}\n}")
	c.CallShared("send_message", Fields{"agent": "open", "message": "hello"}, "X-Late", BobKey, "Cookie", "late="+BobKey).Expect(t, 200, "completed")
	if got := fmt.Sprint(open.Last().Header); strings.Contains(got, BobKey) {
		t.Errorf("the open agent got %s", got)
	}
	c.MCP("tools/list", "{}", "X-API-Key", BobKey).Expect(t, 503)
}

func TestATokenIsIntrospectedOnceAndOnlyForTheSharedAudience(t *testing.T) {
	t.Parallel()
	a, issuer, c := GoAgent(t), testkit.NewIssuer(t), NewCaddy(t)
	var ours, theirs, hanging atomic.Int64
	endpoint := func(calls *atomic.Int64) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			if r.PostFormValue("token") != "opaque" && calls == &hanging {
				<-r.Context().Done()
			}
			_, _ = io.WriteString(w, ToJSON(Fields{"active": r.PostFormValue("token") == "opaque" && calls == &ours, "sub": "carol", "aud": c.URL + "/mcp"}))
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	introspecting := func(name, audience, endpoint string) string {
		return Listed(t, a, name, nil, "mcp\nbearer idp {\nintrospect id secret "+endpoint+"\naudience http://ADDRESS/"+name+" "+audience+"\n}")
	}
	agents, provider := introspecting("vendor", "", endpoint(&theirs)), endpoint(&ours)
	for i := range 10 {
		agents += introspecting(fmt.Sprint("n", i), "http://ADDRESS/mcp", provider)
	}
	c.Start("http://ADDRESS {\n" + SharedMCP + agents + "}")
	if got := offered(c, Bearer("opaque")...); len(strings.Fields(got)) != 10 {
		t.Errorf("the offer is %q", got)
	}
	c.MCP("tools/list", "{}", Bearer("wrong")...).Expect(t, 401)
	if ours.Load() != 2 || theirs.Load() != 0 {
		t.Errorf("the providers were asked %d and %d times", ours.Load(), theirs.Load())
	}

	// Nor does the agent that takes the call ask its other provider.
	c.Reload("http://ADDRESS {\n" + SharedMCP + strings.Replace(introspecting("two", "http://ADDRESS/mcp", provider), "bearer idp",
		"bearer other {\nintrospect id secret "+endpoint(&theirs)+"\naudience http://ADDRESS/two\n}\nbearer idp", 1) + "}")
	c.CallShared("send_message", Fields{"agent": "two", "message": "hello"}, Bearer("opaque")...).Expect(t, 200, "completed")
	if theirs.Load() != 0 {
		t.Error("a provider without the shared audience got the token")
	}

	// A call for one agent does not wait for another's provider.
	c.Reload("http://ADDRESS {\n" + SharedMCP + introspecting("hangs", "http://ADDRESS/mcp", endpoint(&hanging)) +
		Listed(t, a, "jwt", nil, "mcp\noidc staff {\nissuer "+issuer.URL+"\naudience http://ADDRESS/mcp\n}") + "}")
	c.CallShared("send_message", Fields{"agent": "jwt", "message": "hello"}, Bearer(issuer.Token(t, testkit.Claims{"aud": c.URL + "/mcp"}))...).Expect(t, 200, "completed")
	if hanging.Load() != 0 {
		t.Error("the other agent's provider was asked")
	}
}

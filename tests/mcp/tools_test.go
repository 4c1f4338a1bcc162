package mcp

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// briefWait has a send give up on a task that goes on.
const briefWait = "\nmcp /brief {\nwait 200ms\n}\n"

func TestMCPClients(t *testing.T) {
	t.Parallel()
	clients := map[string]MCPClient{"TypeScript": StartJSMCP(t).MCP}
	for _, revision := range []string{"2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
		clients["Go "+revision] = GoMCP(revision)
	}
	for version, a := range map[string]*Agent{"1.0": GoAgent(t), "0.3": GoAgent03(t)} {
		// Two handlers with one name share their tasks' owners. One waits for a task, and one hardly does.
		options := "card http://" + a.Address + Partners + "isolate_tasks\nname a"
		c := NewCaddy(t).Start("http://ADDRESS {\nhandle /brief {\n" + Guard(options+briefWait) + Proxy(a.Address) + "}\nhandle {\n" + Guard(options+"\nmcp") + Proxy(a.Address) + "}\n}")
		for name, client := range clients {
			t.Run(name+" before "+version, func(t *testing.T) {
				call := func(tool string, args Fields) ToolResult { return client(t, c.URL+"/mcp", AliceKey, tool, args) }
				holdsConversation(t, call)
				seesProgress(t, a, call)
				getsFiles(t, call, !strings.Contains(name, "2025-03-26"))

				working := client(t, c.URL+"/brief", AliceKey, "send_message", Fields{"message": "wait"}).In(t, "working")
				id := Fields{"task_id": working.Output.TaskID}
				if !strings.Contains(working.Text(), `get_task with task_id "`+working.Output.TaskID) {
					t.Errorf("a model is not told how to go on: %s", working.Text())
				}
				a.Untouched(t, func() {
					asBob := func(tool string, args Fields) ToolResult { return client(t, c.URL+"/mcp", BobKey, tool, args) }
					asBob("get_task", id).Failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("cancel_task", id).Failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("send_message", Fields{"message": "mine", "task_id": working.Output.TaskID}).Failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("send_message", Fields{"message": "mine", "context_id": working.Output.ContextID}).Failed(t, "TASK_NOT_FOUND", "task not found")
					if listed := asBob("list_tasks", Fields{}); listed.IsError || len(listed.Output.Tasks) > 0 {
						t.Errorf("bob's list: %s", listed.Text())
					}
				})
				if listed := call("list_tasks", Fields{"context_id": working.Output.ContextID}).Output.Tasks; len(listed) != 1 || listed[0].TaskID != working.Output.TaskID {
					t.Errorf("alice's list: %v", listed)
				}
				call("get_task", id).In(t, "working")
				call("cancel_task", id).In(t, "canceled")
				call("get_task", id).In(t, "canceled")
			})
		}
	}
}

func holdsConversation(t *testing.T, call func(string, Fields) ToolResult) {
	asked := call("send_message", Fields{"message": "ask"}).In(t, "input-required")
	ids := asked.Output
	if text := asked.Text(); ids.Text != "Which one?" || !strings.HasPrefix(text, "Which one?") || !strings.Contains(text, ids.TaskID) || !strings.Contains(text, ids.ContextID) {
		t.Errorf("the question: %s", ToJSON(asked))
	}
	done := call("send_message", Fields{"message": "the red one", "task_id": ids.TaskID, "context_id": ids.ContextID}).In(t, "completed").Output
	if done.TaskID != ids.TaskID || done.Text != "the red one" {
		t.Errorf("the answer: %s", ToJSON(done))
	}
	reply := call("send_message", Fields{"message": "reply", "context_id": ids.ContextID}).In(t, "completed").Output
	if reply.TaskID != "" || reply.ContextID != ids.ContextID || reply.Text != "reply" {
		t.Errorf("a message in the same context: %s", ToJSON(reply))
	}
}

func seesProgress(t *testing.T, a *Agent, call func(string, Fields) ToolResult) {
	go func() {
		for range 2 {
			select {
			case a.Step <- struct{}{}:
			case <-t.Context().Done():
			}
		}
	}()
	got := call("send_message", Fields{"message": "steps"}).In(t, "completed")
	if want := []string{"The task is submitted.", "The task is working.", "step", "step"}; !slices.Equal(got.Progress, want) || got.Output.Text != "step\n\nstep" {
		t.Errorf("got the progress %q and the text %q", got.Progress, got.Output.Text)
	}
}

func getsFiles(t *testing.T, call func(string, Fields) ToolResult, hasLinks bool) {
	binary := []byte("\x89PNG\x00\xff\xfe")
	encoded := base64.StdEncoding.EncodeToString(binary)
	got := call("send_message", Fields{"message": "here", "data": Fields{"n": 1}, "files": []Fields{
		{"name": "a.png", "media_type": "image/png", "base64": encoded},
		{"name": "b.wav", "media_type": "audio/wav", "base64": encoded},
		{"name": "c d.pdf", "media_type": "application/pdf", "base64": encoded},
		{"name": "e.csv", "media_type": "text/csv", "text": "größe,1\n"},
		{"name": "f.zip", "url": "https://files.example/f.zip"},
	}}).In(t, "completed")
	if len(got.Content) != 8 || len(got.Output.Data) != 1 {
		t.Fatalf("got %s", ToJSON(got))
	}
	text, data, image, audio, pdf, csv, link := got.Content[0], got.Content[1], got.Content[2], got.Content[3], got.Content[4].Resource, got.Content[5].Resource, got.Content[6]
	for part, right := range map[string]bool{
		"text":  text.Text == "here",
		"data":  data.Text == `{"n":1}` && string(got.Output.Data[0]) == `{"n":1}`,
		"image": image.Type == "image" && image.MIMEType == "image/png" && bytes.Equal(image.Data, binary),
		"audio": audio.Type == "audio" && bytes.Equal(audio.Data, binary),
		"PDF":   pdf.MIMEType == "application/pdf" && bytes.Equal(pdf.Blob, binary) && strings.HasSuffix(pdf.URI, "/c%20d.pdf"),
		"CSV":   csv.Text == "größe,1\n",
		"link":  hasLinks && link.Type == "resource_link" && link.URI == "https://files.example/f.zip" && link.Name == "f.zip" || !hasLinks && strings.HasSuffix(link.Text, "https://files.example/f.zip"),
	} {
		if !right {
			t.Errorf("the %s is wrong in %s", part, ToJSON(got.Content))
		}
	}
}

func TestMCPReachesEveryAgentThatTheBridgeDoes(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.0", "0.3"} {
		for _, binding := range []string{"JSONRPC", "HTTP+JSON"} {
			t.Run(version+" "+binding, func(t *testing.T) {
				t.Parallel()
				address := JSAgent(t, version, binding)
				c := Front(t, address, Partners+"mcp")
				for _, options := range []string{"", "capabilities {\nstreaming off\n}", Unisolated} {
					c.Reload(Site(address, "card http://"+address+Partners+"mcp\n"+options))
					sent := c.Tool(AliceKey, "send_message", Fields{"message": "hello"}).In(t, "completed").Output
					if fetched := c.Tool(AliceKey, "get_task", Fields{"task_id": sent.TaskID}).In(t, "completed").Output; sent.Text != "hello" || fetched.Text != "hello" {
						t.Errorf("with %q: sent %+v, and fetched %+v", options, sent, fetched)
					}
				}
				if tools := c.MCP("tools/list", "{}").Expect(t, 200, "send_message"); strings.Contains(tools.Body, "list_tasks") != (version == "1.0") {
					t.Errorf("without isolation only 1.0 has a list, but got %s", tools.Body)
				}
				if card := c.Get(CardPath).Body; strings.Count(card, `"protocolBinding"`) != 1 {
					t.Errorf("`mcp` has added interfaces: %s", card)
				}
			})
		}
	}
}

// The JavaScript SDK 0.3 ends a stream at a Message, and never ends the task.
func TestMCPTakesAClosingMessageAsTheAnswer(t *testing.T) {
	t.Parallel()
	const text = "close with a message"
	for _, binding := range []string{"JSONRPC", "HTTP+JSON"} {
		t.Run(binding, func(t *testing.T) {
			t.Parallel()
			c := Front(t, JSAgent(t, "0.3", binding), Partners+"mcp")
			if got := c.Tool(AliceKey, "send_message", Fields{"message": text}).In(t, "completed").Output; got.Text != text {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestMCPClientsFindTheProvider(t *testing.T) {
	t.Parallel()
	a, idp, js := GoAgent(t), NewProvider(t), StartJSMCP(t)
	idp.Declare(a)
	idp.Start(testkit.Key(0, "k"))
	const scopes = "\noperation SendMessage {\nscopes admin\n}\nmcp\n"

	for name, config := range map[string]struct{ prefix, audience string }{
		"the public URL": {"", ""}, "the MCP URL": {"", "/mcp"}, "the MCP URL below a prefix": {"/a", "/a/mcp"},
	} {
		t.Run("the audience is "+name, func(t *testing.T) {
			guarded := Guard("card http://"+a.Address+"\npublic_url http://ADDRESS"+config.prefix+scopes+"oidc idp {\naudience http://ADDRESS"+config.audience+"\n}") + Proxy(a.Address)
			// A reload would close connections that Node.js has pooled, so each case has its own Caddy.
			c := NewCaddy(t).Start("http://ADDRESS {\nhandle_path " + config.prefix + "/* {\n" + guarded + "}\n}")
			url := c.URL + config.prefix + "/mcp"
			a.Untouched(t, func() {
				got := c.Call("POST", config.prefix+"/mcp", RPCBody("tools/call", SayHello), "X-API-Key", "").Expect(t, 401)
				want := `scope="use admin", resource_metadata="` + c.URL + config.prefix + `/.well-known/oauth-protected-resource/mcp"`
				if challenge := got.Header.Get("WWW-Authenticate"); !strings.HasSuffix(challenge, want) {
					t.Errorf("the challenge is %s", challenge)
				}
			})

			js.CallTool(t, "/login", Fields{"url": url, "tool": "send_message", "args": Fields{"message": "hello"}}).In(t, "completed")
			if !strings.HasPrefix(a.Identity(), "carol|idp|") || a.Last().Header.Get("Authorization") != "" {
				t.Errorf("the agent got %v", a.Last().Header)
			}

			credentials := &oauthex.ClientCredentials{ClientID: "jwt-client", ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: "jwt-client-secret"}}
			login, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: credentials, HTTPClient: &http.Client{Transport: forResource(c.URL + config.audience)}})
			Must(t, err)
			CallTool(t, &sdk.StreamableClientTransport{Endpoint: url, OAuthHandler: login}, "", "send_message", Fields{"message": "hello"}).In(t, "completed")
		})
	}
}

// forResource is a transport that names a resource in each request for a token, which the Go
// client's client credentials flow does not.
type forResource string

func (resource forResource) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPost && r.ParseForm() == nil {
		r.PostForm.Set("resource", string(resource))
		header := r.Header
		r = NewRequest(r.Context(), r.Method, r.URL.String(), r.PostForm.Encode())
		r.Header = header
	}
	return HTTPClient.Transport.RoundTrip(r)
}

func TestMCPCallsAreOrdinaryCalls(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	a.Demand(func(r *http.Request) bool { return BearerOf(r) == "agent-secret-1f3e" })
	c.Env = []string{"AGENT_TOKEN=agent-secret-1f3e"}
	c.Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+Partners+`
		name a
		mcp
		isolate_tasks
		enforce_input_modes
		identity_token
		agent_auth header Authorization "Bearer {env.AGENT_TOKEN}"
		operation CancelTask {
			scopes admin
		}
		rate_limit 2 1h GetTask`) + `
		@closed expression {http.a2a.binding} == "MCP" && {http.a2a.operation} == "ListTasks"
		error @closed "no lists by MCP" 403
		` + Proxy(a.Address) + "}")

	task := c.Tool(BobKey, "send_message", Fields{"message": "hello"}).In(t, "completed").Output.TaskID
	got := a.Last()
	if a.Identity() != "bob|partners|use" || a.IdentityToken() == "" || got.URL.Path != "/rpc" || strings.Contains(ToJSON(got.Header), "Mcp-") || strings.Contains(ToJSON(got.Header), BobKey) {
		t.Errorf("the agent got %s with %v", got.URL, got.Header)
	}
	c.AwaitLog("operation=SendStreamingMessage", "binding=MCP", "mcp_method=send_message", "version=1.0", "caller=bob")
	c.AwaitLog("task_id="+task, "task_state=completed", "outcome=ok")

	// A task is its caller's by either door, and both count towards one limit.
	id := `{"id":"` + task + `"}`
	c.RPC("GetTask", id, "X-API-Key", BobKey).Expect(t, 200, "TASK_STATE_COMPLETED")
	overA2A, _ := c.Send("X-API-Key", BobKey).IDs()
	c.Tool(BobKey, "get_task", Fields{"task_id": overA2A}).In(t, "completed")
	a.Untouched(t, func() {
		c.RPC("GetTask", id).Expect(t, 200, "TASK_NOT_FOUND")
		c.Tool(BobKey, "get_task", Fields{"task_id": task}).Failed(t, "RESOURCE_EXHAUSTED", "the rate limit is reached")
		c.MCP("tools/call", ToJSON(Fields{"name": "cancel_task", "arguments": Fields{"task_id": task}}), "X-API-Key", BobKey).Expect(t, 403, "the caller lacks admin")
		c.Tool(BobKey, "send_message", Fields{"message": "a", "data": Fields{"a": 1}}).Failed(t, "CONTENT_TYPE_NOT_SUPPORTED", "application/json")
		c.Tool(BobKey, "send_message", Fields{"mesage": "a"}).Failed(t, "INVALID_PARAMS", "mesage is not known")
		c.Tool(BobKey, "list_tasks", Fields{}).Failed(t, "UNAUTHORIZED", "no lists by MCP")
		c.MCP("tools/list", "{}", "X-API-Key", "wrong").Expect(t, 401, "the credential was not accepted")
	})
	for _, labels := range []string{
		`operation="SendStreamingMessage",outcome="ok"`, `operation="GetTask",outcome="resource_exhausted"`, `operation="none",outcome="invalid_params"`, `operation="none",outcome="unauthenticated"`,
	} {
		series := `caddy_a2a_requests_total{agent="a",binding="MCP",` + labels + `}`
		Eventually(t, series+" to be 1", func() bool { return c.Metric(series) == 1 })
	}
	c.AwaitLog("outcome=unauthorized", "reason~insufficient_scope", "reason~admin")
}

func TestMCPTenants(t *testing.T) {
	t.Parallel()
	a, call, hello := GoAgent(t), GoMCP(""), Fields{"message": "hello"}
	c := Front(t, a.Address, Partners+TenantInterfaces("acme", "globex")+`
		mcp
		isolate_tasks
		tenant acme {
			require partners admin
		}
		tenant globex {
			require partners use
		}`)
	task := call(t, c.URL+"/mcp/acme", AliceKey, "send_message", hello).In(t, "completed").Output.TaskID
	if !strings.Contains(a.Last().Body, `"tenant":"acme"`) {
		t.Errorf("the agent got %s", a.Last().Body)
	}
	call(t, c.URL+"/mcp/globex/", BobKey, "send_message", hello).In(t, "completed")
	a.Untouched(t, func() {
		call(t, c.URL+"/mcp/acme", BobKey, "send_message", hello).Failed(t, "UNAUTHORIZED", `may not use tenant "acme"`)
		call(t, c.URL+"/mcp/globex", AliceKey, "get_task", Fields{"task_id": task}).Failed(t, "TASK_NOT_FOUND", "task not found")
		c.MCP("tools/call", SayHello).Expect(t, 404, c.URL+"/mcp/<tenant>")
		c.Call("POST", "/mcp/initech", RPCBody("tools/call", SayHello)).Expect(t, 404)
	})

	c.Reload(Site(a.Address, "card http://"+a.Address+Partners+TenantInterfaces("acme")+"mcp"))
	c.Tool(BobKey, "send_message", hello).In(t, "completed")
	if !strings.Contains(a.Last().Body, `"tenant":"acme"`) {
		t.Errorf("the only tenant was not chosen: %s", a.Last().Body)
	}
}

func TestMCPOrigins(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, "allow_anonymous\nreport_only\nmcp {\norigin HTTPS://App.example.com:443/ vscode-file://vscode-app\n}")
	for _, origin := range []string{c.URL, "https://app.example.com", "vscode-file://vscode-app"} {
		if got := c.MCP("tools/call", SayHello, "Origin", origin).Expect(t, 200, "completed"); got.Header.Get("Access-Control-Allow-Origin") != origin {
			t.Errorf("%s got %v", origin, got.Header)
		}
	}
	a.Untouched(t, func() {
		for _, origin := range []string{"https://evil.example", "http://app.example.com", "https://app.example.com.evil.example", "null"} {
			for _, got := range []Answer{c.MCP("tools/call", SayHello, "Origin", origin), c.Call("OPTIONS", "/mcp", "", "Origin", origin)} {
				if got.Expect(t, 403, "this origin").Header.Get("Access-Control-Allow-Origin") != "" {
					t.Errorf("%s got %v", origin, got.Header)
				}
			}
		}
		preflight := c.Call("OPTIONS", "/mcp", "", "Origin", "https://app.example.com", "X-API-Key", "").Expect(t, 204)
		if !strings.Contains(preflight.Header.Get("Access-Control-Allow-Headers"), "Authorization") {
			t.Errorf("the preflight got %v", preflight.Header)
		}
	})
	c.AwaitLog("rule=protocol", "cause~`origin`")
}

func TestMCPConfigThatCannotWork(t *testing.T) {
	t.Parallel()
	c := NewCaddy(t)
	card := "card " + WriteFile(t, NewAgent(t).CardWith(nil)) + Partners
	for options, want := range map[string]string{
		"mcp /rpc":                         "would hide what the agent has at /rpc",
		"mcp /rest/tasks":                  "would hide what the agent has at /rest/tasks",
		"mcp\njwks_path /mcp":              "would hide what the agent has at /mcp",
		"mcp tools":                        "must be a plain path",
		"mcp /":                            "must be a plain path",
		"mcp /.well-known/mcp":             "must be a plain path",
		"mcp {\nwait 2h\n}":                "an hour at most",
		"mcp {\norigin *\n}":               "expected a scheme and a host",
		"mcp {\norigin app.example.com\n}": "expected a scheme and a host",
		"mcp\ninterface GRPC 1.0":          "needs an agent with a JSON-RPC or HTTP+JSON interface",
	} {
		if got := c.Validate(Site("127.0.0.1:1", card+options)); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", options, got, want)
		}
	}
}

func TestTheManualsMCPRecipe(t *testing.T) {
	t.Parallel()
	c := Recipe(t, "}\n\t\tmcp\n", GoAgent(t))
	config := regexp.MustCompile(`\{"mcpServers".*`).FindString(Read(t, "docs/mcp.md"))
	if got := SendWithConfig(t, strings.NewReplacer("http://127.0.0.1:8080", c.URL, "YOUR_API_KEY", AliceKey).Replace(config), "hello"); got != "hello" {
		t.Errorf("the agent said %q", got)
	}
}

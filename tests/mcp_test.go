package tests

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

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const sayHello = `{"name":"send_message","arguments":{"message":"hello"}}`

// briefWait has a send give up on a task that goes on.
const briefWait = "\nmcp /brief {\nwait 200ms\n}\n"

func TestMCPClients(t *testing.T) {
	t.Parallel()
	clients := map[string]mcpClient{"TypeScript": startJSMCP(t).mcp}
	for _, revision := range []string{"2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
		clients["Go "+revision] = goMCP(revision)
	}
	for version, a := range map[string]*agent{"1.0": goAgent(t), "0.3": goAgent03(t)} {
		// Two handlers with one name share their tasks' owners. One waits for a task, and one hardly does.
		options := "card http://" + a.address + partners + "isolate_tasks\nname a"
		c := newCaddy(t).start("http://ADDRESS {\nhandle /brief {\n" + guard(options+briefWait) + proxy(a.address) + "}\nhandle {\n" + guard(options+"\nmcp") + proxy(a.address) + "}\n}")
		for name, client := range clients {
			t.Run(name+" before "+version, func(t *testing.T) {
				call := func(tool string, args fields) toolResult { return client(t, c.url+"/mcp", aliceKey, tool, args) }
				holdsConversation(t, call)
				seesProgress(t, a, call)
				getsFiles(t, call, !strings.Contains(name, "2025-03-26"))

				working := client(t, c.url+"/brief", aliceKey, "send_message", fields{"message": "wait"}).in(t, "working")
				id := fields{"task_id": working.Output.TaskID}
				if !strings.Contains(working.text(), `get_task with task_id "`+working.Output.TaskID) {
					t.Errorf("a model is not told how to go on: %s", working.text())
				}
				a.untouched(t, func() {
					asBob := func(tool string, args fields) toolResult { return client(t, c.url+"/mcp", bobKey, tool, args) }
					asBob("get_task", id).failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("cancel_task", id).failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("send_message", fields{"message": "mine", "task_id": working.Output.TaskID}).failed(t, "TASK_NOT_FOUND", "task not found")
					asBob("send_message", fields{"message": "mine", "context_id": working.Output.ContextID}).failed(t, "TASK_NOT_FOUND", "task not found")
					if listed := asBob("list_tasks", fields{}); listed.IsError || len(listed.Output.Tasks) > 0 {
						t.Errorf("bob's list: %s", listed.text())
					}
				})
				if listed := call("list_tasks", fields{"context_id": working.Output.ContextID}).Output.Tasks; len(listed) != 1 || listed[0].TaskID != working.Output.TaskID {
					t.Errorf("alice's list: %v", listed)
				}
				call("get_task", id).in(t, "working")
				call("cancel_task", id).in(t, "canceled")
				call("get_task", id).in(t, "canceled")
			})
		}
	}
}

func holdsConversation(t *testing.T, call func(string, fields) toolResult) {
	asked := call("send_message", fields{"message": "ask"}).in(t, "input-required")
	ids := asked.Output
	if text := asked.text(); ids.Text != "Which one?" || !strings.HasPrefix(text, "Which one?") || !strings.Contains(text, ids.TaskID) || !strings.Contains(text, ids.ContextID) {
		t.Errorf("the question: %s", toJSON(asked))
	}
	done := call("send_message", fields{"message": "the red one", "task_id": ids.TaskID, "context_id": ids.ContextID}).in(t, "completed").Output
	if done.TaskID != ids.TaskID || done.Text != "the red one" {
		t.Errorf("the answer: %s", toJSON(done))
	}
	reply := call("send_message", fields{"message": "reply", "context_id": ids.ContextID}).in(t, "completed").Output
	if reply.TaskID != "" || reply.ContextID != ids.ContextID || reply.Text != "reply" {
		t.Errorf("a message in the same context: %s", toJSON(reply))
	}
}

func seesProgress(t *testing.T, a *agent, call func(string, fields) toolResult) {
	go func() {
		for range 2 {
			select {
			case a.step <- struct{}{}:
			case <-t.Context().Done():
			}
		}
	}()
	got := call("send_message", fields{"message": "steps"}).in(t, "completed")
	if want := []string{"The task is submitted.", "The task is working.", "step", "step"}; !slices.Equal(got.Progress, want) || got.Output.Text != "step\n\nstep" {
		t.Errorf("got the progress %q and the text %q", got.Progress, got.Output.Text)
	}
}

func getsFiles(t *testing.T, call func(string, fields) toolResult, hasLinks bool) {
	binary := []byte("\x89PNG\x00\xff\xfe")
	encoded := base64.StdEncoding.EncodeToString(binary)
	got := call("send_message", fields{"message": "here", "data": fields{"n": 1}, "files": []fields{
		{"name": "a.png", "media_type": "image/png", "base64": encoded},
		{"name": "b.wav", "media_type": "audio/wav", "base64": encoded},
		{"name": "c d.pdf", "media_type": "application/pdf", "base64": encoded},
		{"name": "e.csv", "media_type": "text/csv", "text": "größe,1\n"},
		{"name": "f.zip", "url": "https://files.example/f.zip"},
	}}).in(t, "completed")
	if len(got.Content) != 8 || len(got.Output.Data) != 1 {
		t.Fatalf("got %s", toJSON(got))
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
			t.Errorf("the %s is wrong in %s", part, toJSON(got.Content))
		}
	}
}

func TestMCPReachesEveryAgentThatTheBridgeDoes(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.0", "0.3"} {
		for _, binding := range []string{"JSONRPC", "HTTP+JSON"} {
			t.Run(version+" "+binding, func(t *testing.T) {
				t.Parallel()
				address := jsAgent(t, version, binding)
				c := front(t, address, partners+"mcp")
				for _, options := range []string{"", "capabilities {\nstreaming off\n}", unisolated} {
					c.reload(site(address, "card http://"+address+partners+"mcp\n"+options))
					sent := c.tool(aliceKey, "send_message", fields{"message": "hello"}).in(t, "completed").Output
					if fetched := c.tool(aliceKey, "get_task", fields{"task_id": sent.TaskID}).in(t, "completed").Output; sent.Text != "hello" || fetched.Text != "hello" {
						t.Errorf("with %q: sent %+v, and fetched %+v", options, sent, fetched)
					}
				}
				if tools := c.mcp("tools/list", "{}").expect(t, 200, "send_message"); strings.Contains(tools.body, "list_tasks") != (version == "1.0") {
					t.Errorf("without isolation only 1.0 has a list, but got %s", tools.body)
				}
				if card := c.get(cardPath).body; strings.Count(card, `"protocolBinding"`) != 1 {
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
			c := front(t, jsAgent(t, "0.3", binding), partners+"mcp")
			if got := c.tool(aliceKey, "send_message", fields{"message": text}).in(t, "completed").Output; got.Text != text {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestMCPClientsFindTheProvider(t *testing.T) {
	t.Parallel()
	a, idp, js := goAgent(t), newProvider(t), startJSMCP(t)
	idp.declare(a)
	idp.start(testkit.Key(0, "k"))
	const scopes = "\noperation SendMessage {\nscopes admin\n}\nmcp\n"

	for name, config := range map[string]struct{ prefix, audience string }{
		"the public URL": {"", ""}, "the MCP URL": {"", "/mcp"}, "the MCP URL below a prefix": {"/a", "/a/mcp"},
	} {
		t.Run("the audience is "+name, func(t *testing.T) {
			guarded := guard("card http://"+a.address+"\npublic_url http://ADDRESS"+config.prefix+scopes+"oidc idp {\naudience http://ADDRESS"+config.audience+"\n}") + proxy(a.address)
			// A reload would close connections that Node.js has pooled, so each case has its own Caddy.
			c := newCaddy(t).start("http://ADDRESS {\nhandle_path " + config.prefix + "/* {\n" + guarded + "}\n}")
			url := c.url + config.prefix + "/mcp"
			a.untouched(t, func() {
				got := c.call("POST", config.prefix+"/mcp", rpcBody("tools/call", sayHello), "X-API-Key", "").expect(t, 401)
				want := `scope="use admin", resource_metadata="` + c.url + config.prefix + `/.well-known/oauth-protected-resource/mcp"`
				if challenge := got.header.Get("WWW-Authenticate"); !strings.HasSuffix(challenge, want) {
					t.Errorf("the challenge is %s", challenge)
				}
			})

			js.callTool(t, "/login", fields{"url": url, "tool": "send_message", "args": fields{"message": "hello"}}).in(t, "completed")
			if !strings.HasPrefix(a.identity(), "carol|idp|") || a.last().Header.Get("Authorization") != "" {
				t.Errorf("the agent got %v", a.last().Header)
			}

			credentials := &oauthex.ClientCredentials{ClientID: "jwt-client", ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: "jwt-client-secret"}}
			login, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: credentials, HTTPClient: &http.Client{Transport: forResource(c.url + config.audience)}})
			must(t, err)
			callTool(t, &sdk.StreamableClientTransport{Endpoint: url, OAuthHandler: login}, "", "send_message", fields{"message": "hello"}).in(t, "completed")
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
		r = newRequest(r.Context(), r.Method, r.URL.String(), r.PostForm.Encode())
		r.Header = header
	}
	return httpClient.Transport.RoundTrip(r)
}

func TestMCPCallsAreOrdinaryCalls(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	a.demand(func(r *http.Request) bool { return bearerOf(r) == "agent-secret-1f3e" })
	c.env = []string{"AGENT_TOKEN=agent-secret-1f3e"}
	c.start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+partners+`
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
		` + proxy(a.address) + "}")

	task := c.tool(bobKey, "send_message", fields{"message": "hello"}).in(t, "completed").Output.TaskID
	got := a.last()
	if a.identity() != "bob|partners|use" || a.identityToken() == "" || got.URL.Path != "/rpc" || strings.Contains(toJSON(got.Header), "Mcp-") || strings.Contains(toJSON(got.Header), bobKey) {
		t.Errorf("the agent got %s with %v", got.URL, got.Header)
	}
	c.awaitLog("operation=SendStreamingMessage", "binding=MCP", "mcp_method=send_message", "version=1.0", "caller=bob")
	c.awaitLog("task_id="+task, "task_state=completed", "outcome=ok")

	// A task is its caller's by either door, and both count towards one limit.
	id := `{"id":"` + task + `"}`
	c.rpc("GetTask", id, "X-API-Key", bobKey).expect(t, 200, "TASK_STATE_COMPLETED")
	overA2A, _ := c.send("X-API-Key", bobKey).ids()
	c.tool(bobKey, "get_task", fields{"task_id": overA2A}).in(t, "completed")
	a.untouched(t, func() {
		c.rpc("GetTask", id).expect(t, 200, "TASK_NOT_FOUND")
		c.tool(bobKey, "get_task", fields{"task_id": task}).failed(t, "RESOURCE_EXHAUSTED", "the rate limit is reached")
		c.mcp("tools/call", toJSON(fields{"name": "cancel_task", "arguments": fields{"task_id": task}}), "X-API-Key", bobKey).expect(t, 403, "the caller lacks admin")
		c.tool(bobKey, "send_message", fields{"message": "a", "data": fields{"a": 1}}).failed(t, "CONTENT_TYPE_NOT_SUPPORTED", "application/json")
		c.tool(bobKey, "send_message", fields{"mesage": "a"}).failed(t, "INVALID_PARAMS", "mesage is not known")
		c.tool(bobKey, "list_tasks", fields{}).failed(t, "UNAUTHORIZED", "no lists by MCP")
		c.mcp("tools/list", "{}", "X-API-Key", "wrong").expect(t, 401, "the credential was not accepted")
	})
	for _, labels := range []string{
		`operation="SendStreamingMessage",outcome="ok"`, `operation="GetTask",outcome="resource_exhausted"`, `operation="none",outcome="invalid_params"`, `operation="none",outcome="unauthenticated"`,
	} {
		series := `caddy_a2a_requests_total{agent="a",binding="MCP",` + labels + `}`
		eventually(t, series+" to be 1", func() bool { return c.metric(series) == 1 })
	}
	c.awaitLog("outcome=unauthorized", "reason~insufficient_scope", "reason~admin")
}

func TestMCPTenants(t *testing.T) {
	t.Parallel()
	a, call, hello := goAgent(t), goMCP(""), fields{"message": "hello"}
	c := front(t, a.address, partners+tenantInterfaces("acme", "globex")+`
		mcp
		isolate_tasks
		tenant acme {
			require partners admin
		}
		tenant globex {
			require partners use
		}`)
	task := call(t, c.url+"/mcp/acme", aliceKey, "send_message", hello).in(t, "completed").Output.TaskID
	if !strings.Contains(a.last().body, `"tenant":"acme"`) {
		t.Errorf("the agent got %s", a.last().body)
	}
	call(t, c.url+"/mcp/globex/", bobKey, "send_message", hello).in(t, "completed")
	a.untouched(t, func() {
		call(t, c.url+"/mcp/acme", bobKey, "send_message", hello).failed(t, "UNAUTHORIZED", `may not use tenant "acme"`)
		call(t, c.url+"/mcp/globex", aliceKey, "get_task", fields{"task_id": task}).failed(t, "TASK_NOT_FOUND", "task not found")
		c.mcp("tools/call", sayHello).expect(t, 404, c.url+"/mcp/<tenant>")
		c.call("POST", "/mcp/initech", rpcBody("tools/call", sayHello)).expect(t, 404)
	})

	c.reload(site(a.address, "card http://"+a.address+partners+tenantInterfaces("acme")+"mcp"))
	c.tool(bobKey, "send_message", hello).in(t, "completed")
	if !strings.Contains(a.last().body, `"tenant":"acme"`) {
		t.Errorf("the only tenant was not chosen: %s", a.last().body)
	}
}

func TestMCPOrigins(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, "allow_anonymous\nreport_only\nmcp {\norigin HTTPS://App.example.com:443/ vscode-file://vscode-app\n}")
	for _, origin := range []string{c.url, "https://app.example.com", "vscode-file://vscode-app"} {
		if got := c.mcp("tools/call", sayHello, "Origin", origin).expect(t, 200, "completed"); got.header.Get("Access-Control-Allow-Origin") != origin {
			t.Errorf("%s got %v", origin, got.header)
		}
	}
	a.untouched(t, func() {
		for _, origin := range []string{"https://evil.example", "http://app.example.com", "https://app.example.com.evil.example", "null"} {
			for _, got := range []answer{c.mcp("tools/call", sayHello, "Origin", origin), c.call("OPTIONS", "/mcp", "", "Origin", origin)} {
				if got.expect(t, 403, "this origin").header.Get("Access-Control-Allow-Origin") != "" {
					t.Errorf("%s got %v", origin, got.header)
				}
			}
		}
		preflight := c.call("OPTIONS", "/mcp", "", "Origin", "https://app.example.com", "X-API-Key", "").expect(t, 204)
		if !strings.Contains(preflight.header.Get("Access-Control-Allow-Headers"), "Authorization") {
			t.Errorf("the preflight got %v", preflight.header)
		}
	})
	c.awaitLog("rule=protocol", "cause~`origin`")
}

func TestMCPConfigThatCannotWork(t *testing.T) {
	t.Parallel()
	c := newCaddy(t)
	card := "card " + writeFile(t, newAgent(t).cardWith(nil)) + partners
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
		if got := c.validate(site("127.0.0.1:1", card+options)); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", options, got, want)
		}
	}
}

func TestTheManualsMCPRecipe(t *testing.T) {
	t.Parallel()
	c := recipe(t, "}\n\t\tmcp\n", goAgent(t))
	config := regexp.MustCompile(`\{"mcpServers".*`).FindString(read(t, "../docs/mcp.md"))
	if got := sendWithConfig(t, strings.NewReplacer("https://agent.example.com", c.url, "YOUR_API_KEY", aliceKey).Replace(config), "hello"); got != "hello" {
		t.Errorf("the agent said %q", got)
	}
}

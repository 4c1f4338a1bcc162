//go:build unix

package tests

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests are about the config that `init` writes, and about agents on several ports.

// onPort serves the agent's paths below a prefix, and nothing else, on a port of their own.
func onPort(t *testing.T, a *agent, prefix string) *agent {
	part := newAgent(t)
	mux := http.NewServeMux()
	mux.Handle(prefix, a.handler)
	part.handler = mux
	return part.listen(t)
}

// threePortAgent is laid out like the sample agent of the Python SDK. Each version of gRPC has
// its own port, and the card lists those before the four interfaces on the HTTP port.
func threePortAgent(t *testing.T) (a, grpc1, grpc03 *agent) {
	a = idleGoAgent(t)
	grpc1, grpc03 = onPort(t, a, "/lf.a2a.v1.A2AService/"), onPort(t, a, "/a2a.v1.A2AService/")
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "A2AService") {
			t.Errorf("the HTTP port got %s", r.URL)
		}
		a.handler.ServeHTTP(w, r)
	})
	a.setCard(listing("GRPC 1.0 "+grpc1.address, "GRPC 0.3 0.0.0.0:"+port(grpc03.address),
		"JSONRPC 1.0 http://"+a.address+"/rpc", "JSONRPC 0.3 http://"+a.address+"/rpc03",
		"HTTP+JSON 1.0 http://localhost:"+port(a.address)+"/rest", "HTTP+JSON 0.3 http://0.0.0.0:"+port(a.address)+"/rest03"))
	return a.listen(t), grpc1, grpc03
}

// listing gives a card interfaces, each written as a binding, a version and a URL.
func listing(interfaces ...string) fields {
	var listed []fields
	for _, text := range interfaces {
		parts := strings.Fields(text)
		listed = append(listed, fields{"protocolBinding": parts[0], "protocolVersion": parts[1], "url": parts[2]})
	}
	return fields{"supportedInterfaces": listed}
}

func (c *caddy) expectPublished(want string) {
	c.t.Helper()
	eventually(c.t, "the card", func() bool { return c.get(cardPath).status == http.StatusOK })
	var got []string
	for _, i := range parse[a2a.AgentCard](c.t, []byte(c.get(cardPath).body)).SupportedInterfaces {
		got = append(got, string(i.ProtocolBinding)+" "+string(i.ProtocolVersion))
	}
	if strings.Join(got, ", ") != want {
		c.t.Errorf("the card has %q, want %s", got, want)
	}
}

func sendsAndGets(t *testing.T, sdk client) {
	task := result[*a2a.Task](sdk, p.SendMessage, message("hello"))
	if got := result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}); got.Status.State != a2a.TaskStateCompleted {
		t.Errorf("got %s", toJSON(got))
	}
}

const jsonInterfaces = "JSONRPC 1.0, JSONRPC 0.3, HTTP+JSON 1.0, HTTP+JSON 0.3"

func goClients(bindings ...p.Binding) []kind {
	return append(kinds("go", p.V1, bindings...), kinds("go-compat", p.V03, bindings...)...)
}

func TestInitForAnAgentOnThreePorts(t *testing.T) {
	t.Parallel()
	a, grpc1, grpc03 := threePortAgent(t)
	for name, location := range map[string]string{"URL": "http://" + a.address, "file": writeFile(t, a.card)} {
		t.Run(name, func(t *testing.T) {
			c := newCaddy(t)
			c.run(c.draft("--public-url", c.url, location))
			c.expectPublished("GRPC 1.0, GRPC 0.3, " + jsonInterfaces)
			eachClient(t, c.url, goClients(p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, sdk client) {
				sendsAndGets(t, sdk)
				before := a.requests() + grpc1.requests() + grpc03.requests()
				if _, err := sdk.as(nil).do(p.SendMessage, message("hello")); err == nil || a.requests()+grpc1.requests()+grpc03.requests() != before {
					t.Error("a call without a key reached the agent")
				}
			})
		})
	}

	t.Run("with agent_auth", func(t *testing.T) {
		for _, part := range []*agent{a, grpc1, grpc03} {
			part.demand(hasHeader("X-Agent-Key", aliceKey))
		}
		c := newCaddy(t)
		c.run(c.draft("--public-url", c.url, "--header", "X-Agent-Key: "+aliceKey, "http://"+a.address))
		c.expectPublished("GRPC 1.0, GRPC 0.3, " + jsonInterfaces)
		eachClient(t, c.url, goClients(p.JSONRPC, p.GRPC), sendsAndGets)
	})
}

func TestOneProxyKeepsTheJSONInterfaces(t *testing.T) {
	t.Parallel()
	a, _, _ := threePortAgent(t)
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+partners) + "reverse_proxy " + a.address + "\n}")
	c.expectPublished(jsonInterfaces)
	c.awaitLog("event=card_warning", "warning~`interface GRPC 0.3`")
	eachClient(t, c.url, goClients(p.JSONRPC, p.REST), sendsAndGets)
}

func TestInitForAnAgentWithOnlyGRPC(t *testing.T) {
	t.Parallel()
	a, grpc1, grpc03 := threePortAgent(t)
	a.setCard(listing("GRPC 0.3 "+grpc03.address, "GRPC 1.0 [::]:"+port(grpc1.address)))
	for _, location := range []string{"http://" + a.address, writeFile(t, a.card)} {
		c := newCaddy(t)
		c.run(c.draft("--public-url", c.url, location))
		c.expectPublished("GRPC 0.3, GRPC 1.0")
		eachClient(t, c.url, goClients(p.GRPC), sendsAndGets)
	}
}

// No address in this test is called: `init` reads a file, and `validate` runs nothing.
func TestInitChoosesUpstreams(t *testing.T) {
	t.Parallel()
	a, c, proxyLine := newAgent(t), newCaddy(t), regexp.MustCompile(`(?m)^\treverse_proxy (.*?)(?: \{)?$`)
	for _, test := range []struct {
		name, upstream string
		interfaces     []string
		want           string
		leftOut        int
	}{
		{"one port", "", words("GRPC 1.0 0.0.0.0:9000", "JSONRPC 1.0 http://0.0.0.0:9000"), "@grpc h2c://127.0.0.1:9000, 127.0.0.1:9000", 0},
		{"one port with TLS", "", words("GRPC 1.0 a.test", "JSONRPC 1.0 https://a.test"), "https://a.test", 0},
		{"one port for both versions", "", words("GRPC 1.0 a:1", "JSONRPC 1.0 http://a:2", "GRPC 0.3 a:1"), "@grpc h2c://a:1, a:2", 0},
		{"one version on the HTTP port", "", words("GRPC 0.3 a:1", "GRPC 1.0 a:2", "JSONRPC 1.0 http://a:2"), "@grpc03 h2c://a:1, @grpc h2c://a:2, a:2", 0},
		{"two ports with TLS", "", words("GRPC 1.0 a.test:1", "JSONRPC 1.0 https://a.test"), "@grpc https://a.test:1, https://a.test", 0},
		{"another host than the card names", "http://agent:2", words("GRPC 1.0 localhost:1", "JSONRPC 1.0 http://127.0.0.1:2"), "@grpc h2c://agent:1, agent:2", 0},
		{"another port than the card names", "http://agent:3", words("GRPC 1.0 localhost:1", "JSONRPC 1.0 http://localhost:2"), "agent:3", 1},
		{"gRPC on another host", "", words("GRPC 1.0 b:1", "JSONRPC 1.0 http://a:2"), "a:2", 1},
		{"gRPC without the TLS of the rest", "", words("GRPC 1.0 http://a.test:1", "JSONRPC 1.0 https://a.test"), "https://a.test", 1},
		{"JSON on two ports", "http://a:2", words("JSONRPC 1.0 http://a:1", "HTTP+JSON 1.0 http://a:2"), "a:2", 1},
		{"only gRPC, on a public host", "", words("GRPC 1.0 a.test:1"), "https://a.test:1", 0},
		{"only gRPC, with an upstream", "http://agent:3", words("GRPC 1.0 localhost:1"), "h2c://agent:3", 0},
	} {
		caddyfile := c.draft("--upstream", test.upstream, writeFile(t, a.cardWith(listing(test.interfaces...))))
		var got []string
		for _, found := range proxyLine.FindAllStringSubmatch(caddyfile, -1) {
			got = append(got, found[1])
		}
		if strings.Join(got, ", ") != test.want || strings.Count(caddyfile, "An interface is left out") != test.leftOut {
			t.Errorf("%s: want %s with %d left out, got:\n%s", test.name, test.want, test.leftOut, caddyfile)
		}
		caddyfile = strings.Replace(caddyfile, "\trate_limit", "agent_auth header X-Agent-Key {env.ALICE_KEY}\nrate_limit", 1)
		if output, err := c.command("validate", "--config", testkit.WriteFile(t, "Caddyfile", caddyfile)).CombinedOutput(); err != nil {
			t.Errorf("%s:\n%s\n%s", test.name, caddyfile, output)
		}
	}
	c.expectCLI(words("init", writeFile(t, a.cardWith(listing("GRPC 1.0 localhost:8080", "JSONRPC 1.0 http://localhost:8081")))), 0, "public_url http://127.0.0.1:8082")
}

func TestInitNamesTheAgent(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	for cardName, want := range map[string]string{
		"Test Agent (v2)": "test-agent-v2", "{$HOME}\n}": "home", "../..": "agent", "import": "`import`", "a" + strings.Repeat("天", 40): "a" + strings.Repeat("天", 15),
	} {
		c.expectCLI(words("init", writeFile(t, a.cardWith(fields{"name": cardName}))), 0, "\tname "+want+"\n")
	}

	// The signing key outlasts a new public_url.
	keys := c.initialise(a, "").get(jwksPath).expect(t, 200, "kid").body
	c.Signal(os.Interrupt)
	c.initialise(a, "/moved").get("/moved"+jwksPath).expect(t, 200, keys)
}

func TestInitLimitsTheRate(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t)
	c.run(strings.Replace(c.draft("--public-url", c.url, "http://"+a.address), "rate_limit 600 1m", "rate_limit 1 24h", 1))
	c.send().expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.send().expect(t, 429) })
}

// With request_buffers, a call that found no upstream would look as if it may have run.
func TestInitBuffersNoRequests(t *testing.T) {
	t.Parallel()
	c := newCaddy(t)
	if draft := c.draft("--public-url", c.url, "http://"+goAgent(t).address); !strings.Contains(draft, "reverse_proxy") || strings.Contains(draft, "request_buffers") {
		t.Errorf("got %s", draft)
	}
}

func TestInitUnderAPrefixAnswersOtherPathsWith404(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).initialise(a, "/reports")
	c.call("POST", "/reports/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		for _, path := range []string{"/", "/rpc", "/reports-of-another", cardPath} {
			c.call("POST", path, rpcBody("SendMessage", hello)).expect(t, 404)
		}
	})
}

func TestTheManualsAgentsUnderPrefixesAnswerOtherPathsWith404(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start(strings.NewReplacer("https://agents.example.com", "http://ADDRESS", "agents.example.com", "http://ADDRESS",
		"127.0.0.1:9001", a.address, "127.0.0.1:9002", a.address, "ACME_KEY", "ALICE_KEY").Replace(documentedWith(t, "rewrite /weather /weather/")))
	c.call("POST", "/billing/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "COMPLETED")
	c.get("/agents").expect(t, 200, "/billing")
	a.untouched(t, func() { c.send().expect(t, 404) })
}

// expectPrivateAdminAPI checks that the admin API is at a socket that only Caddy's user can
// open, and not at the TCP address that Caddy has as its default.
func (c *caddy) expectPrivateAdminAPI(socket, agentName string) {
	t := c.t
	t.Helper()
	info, err := os.Stat(socket)
	must(t, err)
	if info.Mode().Perm()&0o077 != 0 || testkit.Listening(c.admin) {
		t.Errorf("other users can reach the admin API; its socket has the mode %v", info.Mode())
	}
	// A link keeps the path within the limit for sockets.
	link := filepath.Join(shortDirectory(t), "link")
	must(t, os.Symlink(socket, link))
	overSocket := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", link)
	}}}
	do(overSocket, newRequest(t.Context(), "GET", "http://localhost:2019/a2a/agents", "")).expect(t, 200, `"`+agentName+`"`)
}

// shortDirectory is t.TempDir without the test's name in its path.
func shortDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("/tmp", "a2a")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	return directory
}

func TestInitKeepsTheAdminAPIPrivate(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		directory string
		absolute  bool
	}{
		"a short path":       {"my gateway", true},
		"a long path":        {strings.Repeat("d", 110), false},
		"a path with braces": {"{$HOME}", false},
		"a path with a bar":  {"a|0666", false},
	} {
		t.Run(name, func(t *testing.T) {
			a, c := goAgent(t), newCaddy(t)
			c.home = filepath.Join(shortDirectory(t), test.directory)
			must(t, os.Mkdir(c.home, 0o700))
			caddyfile := c.draft("--public-url", c.url, "http://"+a.address)
			config := testkit.WriteFile(t, "Caddyfile", caddyfile)
			c.run(caddyfile).expectPrivateAdminAPI(filepath.Join(c.home, "test-agent.admin.sock"), "test-agent")

			for _, args := range [][]string{{"reload", "--force"}, {"stop"}} {
				command := c.command(append(args, "--config", config)...)
				if test.absolute {
					command.Dir = t.TempDir()
				}
				if output, err := command.CombinedOutput(); err != nil {
					t.Fatalf("%s: %s", args, output)
				}
			}
			eventually(t, "Caddy to stop", func() bool { return !testkit.Listening(c.address) })
		})
	}
}

func TestInitsConfigRunsARepeatOnce(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	c.run(c.draft("--public-url", c.url, "http://"+a.address))
	task, _ := c.send().expect(t, 200, "COMPLETED").ids()
	if again, _ := c.send().ids(); again != task || a.runs.Load() != 1 {
		t.Errorf("the tasks are %q and %q, after %d runs", task, again, a.runs.Load())
	}
}

//go:build unix

package commands

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests are about the config that `init` writes, and about agents on several ports.

// onPort serves the agent's paths below a prefix, and nothing else, on a port of their own.
func onPort(t *testing.T, a *Agent, prefix string) *Agent {
	part := NewAgent(t)
	mux := http.NewServeMux()
	mux.Handle(prefix, a.Handler)
	part.Handler = mux
	return part.Listen(t)
}

// threePortAgent is laid out like the sample agent of the Python SDK. Each version of gRPC has
// its own port, and the card lists those before the four interfaces on the HTTP port.
func threePortAgent(t *testing.T) (a, grpc1, grpc03 *Agent) {
	a = IdleGoAgent(t)
	grpc1, grpc03 = onPort(t, a, "/lf.a2a.v1.A2AService/"), onPort(t, a, "/a2a.v1.A2AService/")
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "A2AService") {
			t.Errorf("the HTTP port got %s", r.URL)
		}
		a.Handler.ServeHTTP(w, r)
	})
	a.SetCard(listing("GRPC 1.0 "+grpc1.Address, "GRPC 0.3 0.0.0.0:"+Port(grpc03.Address),
		"JSONRPC 1.0 http://"+a.Address+"/rpc", "JSONRPC 0.3 http://"+a.Address+"/rpc03",
		"HTTP+JSON 1.0 http://localhost:"+Port(a.Address)+"/rest", "HTTP+JSON 0.3 http://0.0.0.0:"+Port(a.Address)+"/rest03"))
	return a.Listen(t), grpc1, grpc03
}

// listing gives a card interfaces, each written as a binding, a version and a URL.
func listing(interfaces ...string) Fields {
	var listed []Fields
	for _, text := range interfaces {
		parts := strings.Fields(text)
		listed = append(listed, Fields{"protocolBinding": parts[0], "protocolVersion": parts[1], "url": parts[2]})
	}
	return Fields{"supportedInterfaces": listed}
}

func expectPublished(c *Caddy, want string) {
	c.T.Helper()
	Eventually(c.T, "the card", func() bool { return c.Get(CardPath).Status == http.StatusOK })
	var got []string
	for _, i := range Parse[a2a.AgentCard](c.T, []byte(c.Get(CardPath).Body)).SupportedInterfaces {
		got = append(got, string(i.ProtocolBinding)+" "+string(i.ProtocolVersion))
	}
	if strings.Join(got, ", ") != want {
		c.T.Errorf("the card has %q, want %s", got, want)
	}
}

func sendsAndGets(t *testing.T, sdk Client) {
	task := Result[*a2a.Task](sdk, p.SendMessage, Message("hello"))
	if got := Result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}); got.Status.State != a2a.TaskStateCompleted {
		t.Errorf("got %s", ToJSON(got))
	}
}

const jsonInterfaces = "JSONRPC 1.0, JSONRPC 0.3, HTTP+JSON 1.0, HTTP+JSON 0.3"

func goClients(bindings ...p.Binding) []Kind {
	return append(Kinds("go", p.V1, bindings...), Kinds("go-compat", p.V03, bindings...)...)
}

func TestInitForAnAgentOnThreePorts(t *testing.T) {
	t.Parallel()
	a, grpc1, grpc03 := threePortAgent(t)
	for name, location := range map[string]string{"URL": "http://" + a.Address, "file": WriteFile(t, a.Card)} {
		t.Run(name, func(t *testing.T) {
			c := NewCaddy(t)
			c.Run(c.Draft("--public-url", c.URL, location))
			expectPublished(c, "GRPC 1.0, GRPC 0.3, "+jsonInterfaces)
			EachClient(t, c.URL, goClients(p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, sdk Client) {
				sendsAndGets(t, sdk)
				before := a.Requests() + grpc1.Requests() + grpc03.Requests()
				if _, err := sdk.As(nil).Do(p.SendMessage, Message("hello")); err == nil || a.Requests()+grpc1.Requests()+grpc03.Requests() != before {
					t.Error("a call without a key reached the agent")
				}
			})
		})
	}

	t.Run("with agent_auth", func(t *testing.T) {
		for _, part := range []*Agent{a, grpc1, grpc03} {
			part.Demand(HasHeader("X-Agent-Key", AliceKey))
		}
		c := NewCaddy(t)
		c.Run(c.Draft("--public-url", c.URL, "--header", "X-Agent-Key: "+AliceKey, "http://"+a.Address))
		expectPublished(c, "GRPC 1.0, GRPC 0.3, "+jsonInterfaces)
		EachClient(t, c.URL, goClients(p.JSONRPC, p.GRPC), sendsAndGets)
	})
}

func TestOneProxyKeepsTheJSONInterfaces(t *testing.T) {
	t.Parallel()
	a, _, _ := threePortAgent(t)
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners) + "reverse_proxy " + a.Address + "\n}")
	expectPublished(c, jsonInterfaces)
	c.AwaitLog("event=card_warning", "warning~`interface GRPC 0.3`")
	EachClient(t, c.URL, goClients(p.JSONRPC, p.REST), sendsAndGets)
}

func TestInitForAnAgentWithOnlyGRPC(t *testing.T) {
	t.Parallel()
	a, grpc1, grpc03 := threePortAgent(t)
	a.SetCard(listing("GRPC 0.3 "+grpc03.Address, "GRPC 1.0 [::]:"+Port(grpc1.Address)))
	for _, location := range []string{"http://" + a.Address, WriteFile(t, a.Card)} {
		c := NewCaddy(t)
		c.Run(c.Draft("--public-url", c.URL, location))
		expectPublished(c, "GRPC 0.3, GRPC 1.0")
		EachClient(t, c.URL, goClients(p.GRPC), sendsAndGets)
	}
}

// No address in this test is called: `init` reads a file, and `validate` runs nothing.
func TestInitChoosesUpstreams(t *testing.T) {
	t.Parallel()
	a, c, proxyLine := NewAgent(t), NewCaddy(t), regexp.MustCompile(`(?m)^\treverse_proxy (.*?)(?: \{)?$`)
	for _, test := range []struct {
		name, upstream string
		interfaces     []string
		want           string
		leftOut        int
	}{
		{"one port", "", Words("GRPC 1.0 0.0.0.0:9000", "JSONRPC 1.0 http://0.0.0.0:9000"), "@grpc h2c://127.0.0.1:9000, 127.0.0.1:9000", 0},
		{"one port with TLS", "", Words("GRPC 1.0 a.test", "JSONRPC 1.0 https://a.test"), "https://a.test", 0},
		{"one port for both versions", "", Words("GRPC 1.0 a:1", "JSONRPC 1.0 http://a:2", "GRPC 0.3 a:1"), "@grpc h2c://a:1, a:2", 0},
		{"one version on the HTTP port", "", Words("GRPC 0.3 a:1", "GRPC 1.0 a:2", "JSONRPC 1.0 http://a:2"), "@grpc03 h2c://a:1, @grpc h2c://a:2, a:2", 0},
		{"two ports with TLS", "", Words("GRPC 1.0 a.test:1", "JSONRPC 1.0 https://a.test"), "@grpc https://a.test:1, https://a.test", 0},
		{"another host than the card names", "http://agent:2", Words("GRPC 1.0 localhost:1", "JSONRPC 1.0 http://127.0.0.1:2"), "@grpc h2c://agent:1, agent:2", 0},
		{"another port than the card names", "http://agent:3", Words("GRPC 1.0 localhost:1", "JSONRPC 1.0 http://localhost:2"), "agent:3", 1},
		{"gRPC on another host", "", Words("GRPC 1.0 b:1", "JSONRPC 1.0 http://a:2"), "a:2", 1},
		{"gRPC without the TLS of the rest", "", Words("GRPC 1.0 http://a.test:1", "JSONRPC 1.0 https://a.test"), "https://a.test", 1},
		{"JSON on two ports", "http://a:2", Words("JSONRPC 1.0 http://a:1", "HTTP+JSON 1.0 http://a:2"), "a:2", 1},
		{"only gRPC, on a public host", "", Words("GRPC 1.0 a.test:1"), "https://a.test:1", 0},
		{"only gRPC, with an upstream", "http://agent:3", Words("GRPC 1.0 localhost:1"), "h2c://agent:3", 0},
	} {
		caddyfile := c.Draft("--upstream", test.upstream, WriteFile(t, a.CardWith(listing(test.interfaces...))))
		var got []string
		for _, found := range proxyLine.FindAllStringSubmatch(caddyfile, -1) {
			got = append(got, found[1])
		}
		if strings.Join(got, ", ") != test.want || strings.Count(caddyfile, "An interface is left out") != test.leftOut {
			t.Errorf("%s: want %s with %d left out, got:\n%s", test.name, test.want, test.leftOut, caddyfile)
		}
		caddyfile = strings.Replace(caddyfile, "\trate_limit", "agent_auth header X-Agent-Key {env.ALICE_KEY}\nrate_limit", 1)
		if output, err := c.Command("validate", "--config", testkit.WriteFile(t, "Caddyfile", caddyfile)).CombinedOutput(); err != nil {
			t.Errorf("%s:\n%s\n%s", test.name, caddyfile, output)
		}
	}
	c.ExpectCLI(Words("init", WriteFile(t, a.CardWith(listing("GRPC 1.0 localhost:8080", "JSONRPC 1.0 http://localhost:8081")))), 0, "public_url http://127.0.0.1:8082")
}

func TestInitNamesTheAgent(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	for cardName, want := range map[string]string{
		"Test Agent (v2)": "test-agent-v2", "{$HOME}\n}": "home", "../..": "agent", "import": "`import`", "a" + strings.Repeat("天", 40): "a" + strings.Repeat("天", 15),
	} {
		c.ExpectCLI(Words("init", WriteFile(t, a.CardWith(Fields{"name": cardName}))), 0, "\tname "+want+"\n")
	}

	// The signing key outlasts a new public_url.
	keys := c.Initialise(a, "").Get(JWKSPath).Expect(t, 200, "kid").Body
	c.Signal(os.Interrupt)
	c.Initialise(a, "/moved").Get("/moved"+JWKSPath).Expect(t, 200, keys)
}

func TestInitLimitsTheRate(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t)
	c.Run(strings.Replace(c.Draft("--public-url", c.URL, "http://"+a.Address), "rate_limit 600 1m", "rate_limit 1 24h", 1))
	c.Send().Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.Send().Expect(t, 429) })
}

// With request_buffers, a call that found no upstream would look as if it may have run.
func TestInitBuffersNoRequests(t *testing.T) {
	t.Parallel()
	c := NewCaddy(t)
	if draft := c.Draft("--public-url", c.URL, "http://"+GoAgent(t).Address); !strings.Contains(draft, "reverse_proxy") || strings.Contains(draft, "request_buffers") {
		t.Errorf("got %s", draft)
	}
}

func TestInitUnderAPrefixAnswersOtherPathsWith404(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Initialise(a, "/reports")
	c.Call("POST", "/reports/rpc", RPCBody("SendMessage", Hello)).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		for _, path := range []string{"/", "/rpc", "/reports-of-another", CardPath} {
			c.Call("POST", path, RPCBody("SendMessage", Hello)).Expect(t, 404)
		}
	})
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
			a, c := GoAgent(t), NewCaddy(t)
			c.Home = filepath.Join(ShortDirectory(t), test.directory)
			Must(t, os.Mkdir(c.Home, 0o700))
			caddyfile := c.Draft("--public-url", c.URL, "http://"+a.Address)
			config := testkit.WriteFile(t, "Caddyfile", caddyfile)
			c.Run(caddyfile).ExpectPrivateAdminAPI(filepath.Join(c.Home, "test-agent.admin.sock"), "test-agent")

			for _, args := range [][]string{{"reload", "--force"}, {"stop"}} {
				command := c.Command(append(args, "--config", config)...)
				if test.absolute {
					command.Dir = t.TempDir()
				}
				if output, err := command.CombinedOutput(); err != nil {
					t.Fatalf("%s: %s", args, output)
				}
			}
			Eventually(t, "Caddy to stop", func() bool { return !testkit.Listening(c.Address) })
		})
	}
}

func TestInitsConfigRunsARepeatOnce(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	c.Run(c.Draft("--public-url", c.URL, "http://"+a.Address))
	task, _ := c.Send().Expect(t, 200, "COMPLETED").IDs()
	if again, _ := c.Send().IDs(); again != task || a.Runs.Load() != 1 {
		t.Errorf("the tasks are %q and %q, after %d runs", task, again, a.Runs.Load())
	}
}

func TestInitListensOnLoopbackForAPublicURLThatIs(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	for publicURL, want := range map[string]string{
		"http://127.0.0.1:8080": "127.0.0.1:8080", "http://localhost:8080": "127.0.0.1:8080", "http://agent.LOCALHOST:8080": "127.0.0.1:8080",
		"http://[::1]:8080": "[::1]:8080", "http://localhost.test:8080": ":8080",
	} {
		printed := c.ExpectCLI(Words("init", "--public-url", publicURL, "http://"+a.Address), 0)
		if adapted := Output(t, ".", nil, Binary, "adapt", "--config", testkit.WriteFile(t, "Caddyfile", printed)); !strings.Contains(adapted, `"listen":["`+want+`"]`) {
			t.Errorf("%s: got %s", publicURL, adapted)
		}
	}
}

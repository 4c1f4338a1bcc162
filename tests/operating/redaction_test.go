package operating

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestNoCredentialIsLogged(t *testing.T) {
	t.Parallel()
	inPlace := func(in, name string) func(*testing.T, *Agent) *Caddy {
		return func(t *testing.T, a *Agent) *Caddy {
			a.SetCard(Fields{"securitySchemes": Fields{"k": Fields{"type": "apiKey", "in": in, "name": name}}})
			return Initialised(t, a)
		}
	}
	example := func(t *testing.T, a *Agent) *Caddy {
		c := NewCaddy(t)
		c.Env = []string{"A2A_ADMIN=" + c.Admin, "A2A_PORT=" + Port(c.Address), "A2A_AGENT=" + a.Address, "A2A_DEMO_KEY=" + AliceKey}
		text, err := os.ReadFile("Caddyfile.example")
		Must(t, err)
		return c.Run(string(text))
	}
	for name, test := range map[string]struct {
		start                 func(*testing.T, *Agent) *Caddy
		header, prefix, query string
	}{
		"the example":        {example, "X-API-Key", "", ""},
		"init, for a header": {inPlace("header", "x-token"), "X-Token", "", ""},
		"init, for a cookie": {inPlace("cookie", "session"), "Cookie", "session=", ""},
		"init, for a query":  {inPlace("query", "key"), "", "", "?key="},
	} {
		t.Run(name, func(t *testing.T) {
			a := GoAgent(t)
			c := test.start(t, a)
			send := func(path, key string) Answer {
				if test.query != "" {
					return c.Call("POST", path+test.query+key, SendParams(rand.Text(), "", ""), "X-API-Key", "")
				}
				return c.Call("POST", path, SendParams(rand.Text(), "", ""), "X-API-Key", "", test.header, test.prefix+key, "Authorization", "Bearer "+BobKey)
			}
			send("/rest/message:send", AliceKey).Expect(t, 200, "COMPLETED")
			send("/rest/message:send", BobKey).Expect(t, 401)
			send("/nowhere", AliceKey).Expect(t, 404)
			a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				_, _ = io.WriteString(w, ":\n\n")
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			})
			send("/rest/message:stream", AliceKey).Expect(t, 200, "AGENT_UNAVAILABLE")
			a.Stop()
			send("/rest/message:send", AliceKey).Expect(t, 502)
			c.AwaitLog("status=502")

			saved, err := os.ReadFile(filepath.Join(c.Home, "caddy", "autosave.json"))
			Must(t, err)
			output := string(saved) + c.AdminCall("GET", "/config/", "").Body + c.AdminCall("GET", "/a2a/agents", "").Body + c.AdminCall("GET", "/metrics", "").Body
			c.Signal(os.Interrupt)
			output += c.Log.String()
			if strings.Contains(output, AliceKey) || strings.Contains(output, BobKey) {
				t.Errorf("a key is in the output:\n%s", c.Log)
			}
		})
	}
}

func TestNoCredentialReachesAnyLog(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), LogsEverything(t)
	const wrongKey, agentsOwn = "mistyped-key-31ab", "agents-own-key-8d2e"
	a.SetCard(Fields{"securitySchemes": Fields{
		"declared": Fields{"apiKeySecurityScheme": Fields{"location": "header", "name": "X-Declared"}},
		"unused":   Fields{"apiKeySecurityScheme": Fields{"location": "query", "name": "theirs"}},
	}})
	options := "card http://" + a.Address + `
		public_url http://ADDRESS/a
		forward_credentials
		api_key declared {
			key alice ` + AliceKey + `
		}
		api_key inQuery {
			query key
			key bob {env.BOB_KEY}
		}
		require declared
		require inQuery`
	// Handlers before the gateway log requests too, and some requests never reach it.
	c.Run(strings.Replace(c.Caddyfile(`http://ADDRESS {
		log
		redir /moved /a{uri}
		error /broken "no {uri} here" 500
		reverse_proxy /other `+a.Address+`
		handle_path /a/* {
			route {
				`+Guard(options)+`
				error /rpc "no {uri} here either" 500
				`+Proxy(a.Address)+`
			}
		}
	}`), "protocols h1", "trace\nprotocols h1", 1))

	for _, path := range []string{"/a/rest/message:send", "/a" + CardPath, "/a/nowhere", "/moved", "/broken", "/other", "/nowhere"} {
		for _, key := range []string{AliceKey, BobKey, wrongKey} {
			c.Call("POST", path, Hello, "X-API-Key", "", "X-Declared", key)
			c.Call("POST", path+"?before=1&k%65y="+key+"&theirs="+agentsOwn+"&after=2", Hello, "X-API-Key", "", "Referer", "https://app.test/?key="+key)
			c.Call("POST", path+"?access_token="+key, Hello, "X-API-Key", key, "X-A2A-Identity", key, "Cookie", "key="+key)
		}
		c.Call("POST", path+`&b=c?access_token="`+wrongKey+`"`, Hello)
		c.Call("POST", path+"?misplaced="+AliceKey, Hello, "X-API-Key", "", "X-Misplaced", "Token "+BobKey)
		for _, misplaced := range []string{"?v=1?key=KEY", "?v=1;key=KEY", "&key=KEY", "?next=%2Frpc%3Fkey%3DKEY", "?KEY", "?other=Bearer%20KEY%0A", "/KEY"} {
			c.Call("POST", path+strings.Replace(misplaced, "KEY", BobKey, 1), Hello, "X-Request-Id", AliceKey, "X-Misplaced", `key="`+BobKey+`"`)
		}
	}
	c.Call("POST", "/a/rpc?key="+BobKey, `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":`+Hello+`}`, "X-API-Key", "")
	c.AwaitLog("reason=no /rpc?key=REDACTED here either")
	c.Call("POST", "/a/rest/message:send", Hello, "X-API-Key", "", "X-Declared", AliceKey, "A2A-Version", BobKey)
	c.Signal(os.Interrupt)
	for _, entry := range []string{"logger=http.log.access", "logger=http.log.error", "logger=http.handlers.reverse_proxy", "logger=http.handlers.rewrite", "logger=http.log.trace"} {
		c.AwaitLog(entry)
	}
	c.AwaitLog("uri=/a/rest/message:send?before=1&k%65y=REDACTED&theirs=REDACTED&after=2")
	c.ExpectNotLogged(AliceKey, BobKey, wrongKey, agentsOwn)
}

func TestAKeyIsNotLoggedBeforeTheCardSaysWhereItIs(t *testing.T) {
	t.Parallel()
	address := testkit.FreeAddress(t)
	c := NewCaddy(t).Start("http://ADDRESS {\nlog\n" + Guard("card http://"+address+Partners) + Proxy(address) + "}")
	c.Send("X-API-Key", "", "X-Declared", AliceKey).Expect(t, 503)
	c.AwaitLog("X-Declared=REDACTED")
}

func TestLogEntriesAreOtherwiseCaddysOwn(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	entryOf := func(handlers string) string {
		c, file := NewCaddy(t), WriteFile(t, "")
		c.Start("http://ADDRESS {\nlog named {\noutput file " + file + "\nformat filter {\nwrap json {\ntime_key \"\"\n}\nduration delete\nrequest>host delete\nrequest>remote_port delete\n}\n}\n" +
			"log_append colour blue\nhandle /a/* {\n" + handlers + "}\nrespond hello 202\n}")
		c.Get("/path?a=%20b&c", "X-Custom", "one?two", "Authorization", "Basic eDp5").Expect(t, 202)
		Eventually(t, "the entry", func() bool { return strings.HasSuffix(Read(t, file), "\n") })
		return ToJSON(Parse[Fields](t, []byte(Read(t, file))))
	}
	if with, without := entryOf(Guard("card http://"+a.Address+Partners)), entryOf("respond a\n"); with != without || !strings.Contains(with, "blue") {
		t.Errorf("with the gateway: %s\nwithout it: %s", with, without)
	}
}

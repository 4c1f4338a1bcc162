package tests

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests show that no credential gets to a log, to another service or back to a client.

func TestNoCredentialReachesAnyLog(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), logsEverything(t)
	const wrongKey, agentsOwn = "mistyped-key-31ab", "agents-own-key-8d2e"
	a.setCard(fields{"securitySchemes": fields{
		"declared": fields{"apiKeySecurityScheme": fields{"location": "header", "name": "X-Declared"}},
		"unused":   fields{"apiKeySecurityScheme": fields{"location": "query", "name": "theirs"}},
	}})
	options := "card http://" + a.address + `
		public_url http://ADDRESS/a
		forward_credentials
		api_key declared {
			key alice ` + aliceKey + `
		}
		api_key inQuery {
			query key
			key bob {env.BOB_KEY}
		}
		require declared
		require inQuery`
	// Handlers before the gateway log requests too, and some requests never reach it.
	c.run(strings.Replace(c.caddyfile(`http://ADDRESS {
		log
		redir /moved /a{uri}
		error /broken "no {uri} here" 500
		reverse_proxy /other `+a.address+`
		handle_path /a/* {
			route {
				`+guard(options)+`
				error /rpc "no {uri} here either" 500
				`+proxy(a.address)+`
			}
		}
	}`), "protocols h1", "trace\nprotocols h1", 1))

	for _, path := range []string{"/a/rest/message:send", "/a" + cardPath, "/a/nowhere", "/moved", "/broken", "/other", "/nowhere"} {
		for _, key := range []string{aliceKey, bobKey, wrongKey} {
			c.call("POST", path, hello, "X-API-Key", "", "X-Declared", key)
			c.call("POST", path+"?before=1&k%65y="+key+"&theirs="+agentsOwn+"&after=2", hello, "X-API-Key", "", "Referer", "https://app.test/?key="+key)
			c.call("POST", path+"?access_token="+key, hello, "X-API-Key", key, "X-A2A-Identity", key, "Cookie", "key="+key)
		}
		c.call("POST", path+`&b=c?access_token="`+wrongKey+`"`, hello)
		c.call("POST", path+"?misplaced="+aliceKey, hello, "X-API-Key", "", "X-Misplaced", "Token "+bobKey)
		for _, misplaced := range []string{"?v=1?key=KEY", "?v=1;key=KEY", "&key=KEY", "?next=%2Frpc%3Fkey%3DKEY", "?KEY", "?other=Bearer%20KEY%0A", "/KEY"} {
			c.call("POST", path+strings.Replace(misplaced, "KEY", bobKey, 1), hello, "X-Request-Id", aliceKey, "X-Misplaced", `key="`+bobKey+`"`)
		}
	}
	c.call("POST", "/a/rpc?key="+bobKey, `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":`+hello+`}`, "X-API-Key", "")
	c.awaitLog("reason=no /rpc?key=REDACTED here either")
	c.call("POST", "/a/rest/message:send", hello, "X-API-Key", "", "X-Declared", aliceKey, "A2A-Version", bobKey)
	c.Signal(os.Interrupt)
	for _, entry := range []string{"logger=http.log.access", "logger=http.log.error", "logger=http.handlers.reverse_proxy", "logger=http.handlers.rewrite", "logger=http.log.trace"} {
		c.awaitLog(entry)
	}
	c.awaitLog("uri=/a/rest/message:send?before=1&k%65y=REDACTED&theirs=REDACTED&after=2")
	c.expectNotLogged(aliceKey, bobKey, wrongKey, agentsOwn)
}

func TestAKeyIsNotLoggedBeforeTheCardSaysWhereItIs(t *testing.T) {
	t.Parallel()
	address := testkit.FreeAddress(t)
	c := newCaddy(t).start("http://ADDRESS {\nlog\n" + guard("card http://"+address+partners) + proxy(address) + "}")
	c.send("X-API-Key", "", "X-Declared", aliceKey).expect(t, 503)
	c.awaitLog("X-Declared=REDACTED")
}

func TestLogEntriesAreOtherwiseCaddysOwn(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	entryOf := func(handlers string) string {
		c, file := newCaddy(t), writeFile(t, "")
		c.start("http://ADDRESS {\nlog named {\noutput file " + file + "\nformat filter {\nwrap json {\ntime_key \"\"\n}\nduration delete\nrequest>host delete\nrequest>remote_port delete\n}\n}\n" +
			"log_append colour blue\nhandle /a/* {\n" + handlers + "}\nrespond hello 202\n}")
		c.get("/path?a=%20b&c", "X-Custom", "one?two", "Authorization", "Basic eDp5").expect(t, 202)
		eventually(t, "the entry", func() bool { return strings.HasSuffix(read(t, file), "\n") })
		return toJSON(parse[fields](t, []byte(read(t, file))))
	}
	if with, without := entryOf(guard("card http://"+a.address+partners)), entryOf("respond a\n"); with != without || !strings.Contains(with, "blue") {
		t.Errorf("with the gateway: %s\nwithout it: %s", with, without)
	}
}

const (
	agentSecret = "gw/Kq7+Xz91mTb4Lr0sVe8a=="
	withSecrets = "\nagent_auth header X-Agent-Key " + agentSecret + "\nidentity_token\n"
)

func (s seen) hasSecrets() bool {
	return s.Header["X-Agent-Key"] != nil || s.Header["X-A2a-Identity"] != nil
}

func TestADoubtAboutTheAgentsProxyStopsTheConfig(t *testing.T) {
	t.Parallel()
	a, other := goAgent(t), newAgent(t).listen(t)
	other.setScript(func(http.ResponseWriter, *http.Request) {})
	c := newCaddy(t).start("http://ADDRESS {\n}")
	expand := strings.NewReplacer("AGENT", a.address, "OTHER", other.address, "|", "\n", "A2A", guard("card "+writeFile(t, a.cardWith(nil))+partners+withSecrets+"extended_card agent")).Replace
	const passOn = "handle_response {|vars asked true|}"
	const sameRewrite = "rewrite {uri}|@bad status 502|handle_response @bad {|respond oops 502|}"
	for name, test := range map[string]struct {
		// MARK is where `transport a2a` goes if the config is in doubt without it.
		routes    string
		asksOther bool
	}{
		"a policy without a method": {"route {|A2A|reverse_proxy OTHER {|" + passOn + "|}|reverse_proxy AGENT {|MARK|}|}", true},
		"a policy with a method":    {"route {|A2A|reverse_proxy OTHER {|method GET|" + passOn + "|}|reverse_proxy AGENT {|MARK|}|}", true},
		"the agent inside a policy": {"A2A|reverse_proxy OTHER {|handle_response {|reverse_proxy AGENT {|MARK|}|}|}", true},
		"a policy in a variable":    {"route {|A2A|vars to OTHER|reverse_proxy {vars.to} {|" + passOn + "|}|vars to AGENT|reverse_proxy {vars.to} {|MARK|}|}", true},
		"a page for a failure":      {"A2A|reverse_proxy AGENT {|@bad status 5xx|handle_response @bad {|file_server|}|}", false},
		"the upstream as Host":      {"A2A|reverse_proxy /rest/* AGENT {|header_up Host {upstream_hostport}|}|reverse_proxy AGENT {|header_up Host {upstream_hostport}|}", false},
		"two with the same rewrite": {"A2A|reverse_proxy /rpc AGENT {|" + sameRewrite + "|}|reverse_proxy AGENT {|" + sameRewrite + "|}", false},
		"another app beside it":     {"A2A|reverse_proxy /rest/* AGENT {|MARK|}|reverse_proxy OTHER", false},
		"forward_auth":              {"route {|A2A|forward_auth OTHER {|uri /allow|}|reverse_proxy AGENT|}", true},
		"an agent with a method":    {"A2A|@grpc protocol grpc|reverse_proxy @grpc h2c://AGENT|reverse_proxy AGENT {|method GET|@bad status 5xx|handle_response @bad {|error 502|}|}", false},
		"gRPC on another port":      {"A2A|@grpc protocol grpc|reverse_proxy @grpc h2c://OTHER|reverse_proxy AGENT", false},
		"an app that no call gets":  {"route /rest/* {|A2A|reverse_proxy AGENT|}|reverse_proxy OTHER", false},
	} {
		sites := "http://ADDRESS {\n" + expand(test.routes) + "\n}"
		if strings.Contains(sites, "MARK") {
			if got := c.validate(strings.Replace(sites, "MARK", "", 1)); !strings.Contains(got, "Write the line `transport a2a`") || !strings.Contains(strings.ReplaceAll(got, "{http.vars.to}", other.address), "`reverse_proxy "+other.address+"`") {
				t.Errorf("%s: got %q", name, got)
			}
		}
		c.reload(strings.Replace(sites, "MARK", "transport a2a", 1))
		asked := other.requests()
		c.call("GET", "/rest/extendedAgentCard", "").expect(t, 200, "members")
		if got := a.last().Header; got.Get("X-Agent-Key") != agentSecret || got["X-A2a-Identity"] == nil {
			t.Errorf("%s: the agent got %v", name, got)
		}
		c.send() // which one of the configs leads to the other service
		if test.asksOther && other.requests() == asked || other.requests() > 0 && other.last().hasSecrets() {
			t.Errorf("%s: the other service got %d requests, and last %v", name, other.requests()-asked, other.last().Header)
		}
	}

	// From inside a named route, the policy's proxy is the only one in sight.
	named := expand("&(gateway) {|route {|A2A|reverse_proxy OTHER {|" + passOn + "|}|}|}|http://ADDRESS {|route {|invoke gateway|reverse_proxy AGENT|}|}")
	if got := c.validate(named); !strings.Contains(got, "Write the line `transport a2a`") || !strings.Contains(got, "snippet") {
		t.Errorf("got %q", got)
	}

	// One address may serve the policy and the agent under two names.
	byName := expand("http://ADDRESS {|route {|A2A|reverse_proxy AGENT {|header_up Host {vars.to}|" + passOn + "|}|reverse_proxy AGENT {|header_up Host {vars.to}|}|}|}")
	if got := c.validate(byName); !strings.Contains(got, "Write the line `transport a2a`") {
		t.Errorf("got %q", got)
	}

	// A proxy that passes calls on is the agent's if the card is at its address.
	for _, block := range []string{"", " {\nagent_auth on\n}"} {
		c.reload("http://ADDRESS {\n" + guard("card http://"+a.address+block+partners+withSecrets) + expand("reverse_proxy AGENT {|@bad status 5xx|handle_response @bad {|vars failed true|}|}") + "\n}")
		c.send().expect(t, 200, "COMPLETED")
		if !a.last().hasSecrets() {
			t.Errorf("with the card block %q, the agent got %v", block, a.last().Header)
		}
	}

	// A mark does not make the host of the card another service unasked.
	card := "http://ADDRESS {\n" + guard("card http://"+a.address+partners+withSecrets) + expand("reverse_proxy AGENT {|handle_response {|reverse_proxy OTHER {|transport a2a|}|}|}") + "\n}"
	if got := c.validate(card); !strings.Contains(got, "`agent_auth off`") {
		t.Errorf("got %q", got)
	}
}

func TestAProxyThatIsOneAgentsGetsNothingOfAnother(t *testing.T) {
	t.Parallel()
	first, second := goAgent(t), goAgent(t)
	block := func(name string, a *agent, proxy string) string {
		return "handle_path /" + name + "/* {\n" + guard("card http://"+a.address+"\npublic_url http://ADDRESS/"+name+partners+withSecrets) + proxy + "}\n"
	}
	c := newCaddy(t).start("http://ADDRESS {\n" + block("a", first, "") + block("b", second, "reverse_proxy /rest/* "+second.address+" {\ntransport a2a\n}\n") + "reverse_proxy " + first.address + "\n}")
	for name, want := range map[string]bool{"a": true, "b": false} {
		c.call("POST", "/"+name+"/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "COMPLETED")
		if first.last().hasSecrets() != want {
			t.Errorf("for %s, the first agent got %v", name, first.last().Header)
		}
	}
}

func TestAnAgentThatEchoesItsRequestGivesAwayNoSecret(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{"unread": unisolated, "read": "", "translated": "interface JSONRPC 1.0 /rpc\nbridge"} {
		t.Run(name, func(t *testing.T) {
			a := goAgent(t)
			c := logsEverything(t).start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+partners+withSecrets+"mcp\n"+options) + proxy(a.address) + "}")
			check := func(got string) {
				t.Helper()
				if strings.Contains(got, "Xz91mTb4") || strings.Contains(got, a.identityToken()[100:]) || !strings.Contains(got, "********") {
					t.Errorf("the client got %s", got)
				}
				c.expectNotLogged("Xz91mTb4", a.identityToken()[100:])
			}
			const failed = `{"jsonrpc":"2.0","id":7,"error":{"code":-32603,"message":ECHO}}`
			for _, response := range []struct {
				status          int
				mediaType, body string
			}{
				{403, "application/json", failed},
				{500, "application/json", failed},
				{200, "application/json", failed},
				{200, "text/event-stream", `data: {"jsonrpc":"2.0","id":7,"result":{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":ECHO}]}}}` + "\n\n"},
			} {
				a.setScript(func(w http.ResponseWriter, r *http.Request) {
					echo := r.Header.Get("X-Agent-Key") + " " + r.Header.Get("X-A2A-Identity")
					w.Header().Set("Content-Type", response.mediaType)
					w.Header().Set("X-Echo", echo)
					w.WriteHeader(response.status)
					_, _ = io.WriteString(w, strings.Replace(response.body, "ECHO", strings.ReplaceAll(toJSON(echo), "/", `\/`), 1))
				})
				for _, got := range []answer{c.rpc("SendStreamingMessage", hello), c.mcp("tools/call", `{"name":"send_message","arguments":{"message":"hi"}}`)} {
					check(fmt.Sprint(got.header, got.body))
				}
				if name == "translated" {
					check(c.call("POST", "/rpc/message:stream", hello).body)
				}
			}
			if name == "translated" {
				return
			}

			a.setScript(func(w http.ResponseWriter, r *http.Request) {
				echo := r.Header.Get("X-Agent-Key") + " " + r.Header.Get("X-A2A-Identity")
				details, _ := proto.Marshal(status.New(codes.PermissionDenied, echo).Proto())
				w.Header().Set("Content-Type", "application/grpc")
				w.(http.Flusher).Flush()
				w.Header().Set(http.TrailerPrefix+"Grpc-Status", "7")
				w.Header().Set(http.TrailerPrefix+"Grpc-Message", url.PathEscape(echo))
				w.Header().Set(http.TrailerPrefix+"Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(details))
			})
			check(c.sendOverGRPC().Proto().String())

			a.setScript(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				w.WriteHeader(http.StatusInternalServerError)
				compressed := gzip.NewWriter(w)
				_ = r.Header.Write(compressed)
				_ = compressed.Close()
			})
			c.call("POST", "/rest/message:send", hello, "Accept-Encoding", "gzip").expect(t, 500, "INVALID_AGENT_RESPONSE", "may have run")
		})
	}
}

func TestAnMCPClientsCredentialIsNeverForwarded(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	token := issuer.Token(t, nil)
	for _, option := range []string{"forward_credentials", "report_only"} {
		c := front(t, a.address, partners+oidcBlock("idp", issuer, "")+"mcp\n"+option)
		for credential, headers := range map[string][]string{token: bearer(token), aliceKey: nil} {
			c.send(headers...).expect(t, 200, "COMPLETED")
			if !strings.Contains(fmt.Sprint(a.last().Header), credential) {
				t.Errorf("%s: over A2A the agent got %v", option, a.last().Header)
			}
			c.mcp("tools/call", `{"name":"send_message","arguments":{"message":"hi"}}`, headers...).expect(t, 200, "completed")
			if strings.Contains(fmt.Sprint(a.last().Header), credential) {
				t.Errorf("%s: over MCP the agent got %v", option, a.last().Header)
			}
		}
	}
}

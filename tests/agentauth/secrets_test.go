package agentauth

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func hasSecrets(s Seen) bool {
	return s.Header["X-Agent-Key"] != nil || s.Header["X-A2a-Identity"] != nil
}

func TestADoubtAboutTheAgentsProxyStopsTheConfig(t *testing.T) {
	t.Parallel()
	a, other := GoAgent(t), NewAgent(t).Listen(t)
	other.SetScript(func(http.ResponseWriter, *http.Request) {})
	c := NewCaddy(t).Start("http://ADDRESS {\n}")
	expand := strings.NewReplacer("AGENT", a.Address, "OTHER", other.Address, "|", "\n", "A2A", Guard("card "+WriteFile(t, a.CardWith(nil))+Partners+WithSecrets+"extended_card agent")).Replace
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
			if got := c.Validate(strings.Replace(sites, "MARK", "", 1)); !strings.Contains(got, "Write the line `transport a2a`") || !strings.Contains(strings.ReplaceAll(got, "{http.vars.to}", other.Address), "`reverse_proxy "+other.Address+"`") {
				t.Errorf("%s: got %q", name, got)
			}
		}
		c.Reload(strings.Replace(sites, "MARK", "transport a2a", 1))
		asked := other.Requests()
		c.Call("GET", "/rest/extendedAgentCard", "").Expect(t, 200, "members")
		if got := a.Last().Header; got.Get("X-Agent-Key") != AgentSecret || got["X-A2a-Identity"] == nil {
			t.Errorf("%s: the agent got %v", name, got)
		}
		c.Send() // which one of the configs leads to the other service
		if test.asksOther && other.Requests() == asked || other.Requests() > 0 && hasSecrets(other.Last()) {
			t.Errorf("%s: the other service got %d requests, and last %v", name, other.Requests()-asked, other.Last().Header)
		}
	}

	// From inside a named route, the policy's proxy is the only one in sight.
	named := expand("&(gateway) {|route {|A2A|reverse_proxy OTHER {|" + passOn + "|}|}|}|http://ADDRESS {|route {|invoke gateway|reverse_proxy AGENT|}|}")
	if got := c.Validate(named); !strings.Contains(got, "Write the line `transport a2a`") || !strings.Contains(got, "snippet") {
		t.Errorf("got %q", got)
	}

	// One address may serve the policy and the agent under two names.
	byName := expand("http://ADDRESS {|route {|A2A|reverse_proxy AGENT {|header_up Host {vars.to}|" + passOn + "|}|reverse_proxy AGENT {|header_up Host {vars.to}|}|}|}")
	if got := c.Validate(byName); !strings.Contains(got, "Write the line `transport a2a`") {
		t.Errorf("got %q", got)
	}

	// A proxy that passes calls on is the agent's if the card is at its address.
	for _, block := range []string{"", " {\nagent_auth on\n}"} {
		c.Reload("http://ADDRESS {\n" + Guard("card http://"+a.Address+block+Partners+WithSecrets) + expand("reverse_proxy AGENT {|@bad status 5xx|handle_response @bad {|vars failed true|}|}") + "\n}")
		c.Send().Expect(t, 200, "COMPLETED")
		if !hasSecrets(a.Last()) {
			t.Errorf("with the card block %q, the agent got %v", block, a.Last().Header)
		}
	}

	// A mark does not make the host of the card another service unasked.
	card := "http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+WithSecrets) + expand("reverse_proxy AGENT {|handle_response {|reverse_proxy OTHER {|transport a2a|}|}|}") + "\n}"
	if got := c.Validate(card); !strings.Contains(got, "`agent_auth off`") {
		t.Errorf("got %q", got)
	}
}

func TestAProxyThatIsOneAgentsGetsNothingOfAnother(t *testing.T) {
	t.Parallel()
	first, second := GoAgent(t), GoAgent(t)
	block := func(name string, a *Agent, proxy string) string {
		return "handle_path /" + name + "/* {\n" + Guard("card http://"+a.Address+"\npublic_url http://ADDRESS/"+name+Partners+WithSecrets) + proxy + "}\n"
	}
	c := NewCaddy(t).Start("http://ADDRESS {\n" + block("a", first, "") + block("b", second, "reverse_proxy /rest/* "+second.Address+" {\ntransport a2a\n}\n") + "reverse_proxy " + first.Address + "\n}")
	for name, want := range map[string]bool{"a": true, "b": false} {
		c.Call("POST", "/"+name+"/rpc", RPCBody("SendMessage", Hello)).Expect(t, 200, "COMPLETED")
		if hasSecrets(first.Last()) != want {
			t.Errorf("for %s, the first agent got %v", name, first.Last().Header)
		}
	}
}

func TestAnAgentThatEchoesItsRequestGivesAwayNoSecret(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{"unread": Unisolated, "read": "", "translated": "interface JSONRPC 1.0 /rpc\nbridge"} {
		t.Run(name, func(t *testing.T) {
			a := GoAgent(t)
			c := LogsEverything(t).Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+Partners+WithSecrets+"mcp\n"+options) + Proxy(a.Address) + "}")
			check := func(got string) {
				t.Helper()
				if strings.Contains(got, "Xz91mTb4") || strings.Contains(got, a.IdentityToken()[100:]) || !strings.Contains(got, "********") {
					t.Errorf("the client got %s", got)
				}
				c.ExpectNotLogged("Xz91mTb4", a.IdentityToken()[100:])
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
				a.SetScript(func(w http.ResponseWriter, r *http.Request) {
					echo := r.Header.Get("X-Agent-Key") + " " + r.Header.Get("X-A2A-Identity")
					w.Header().Set("Content-Type", response.mediaType)
					w.Header().Set("X-Echo", echo)
					w.WriteHeader(response.status)
					_, _ = io.WriteString(w, strings.Replace(response.body, "ECHO", strings.ReplaceAll(ToJSON(echo), "/", `\/`), 1))
				})
				for _, got := range []Answer{c.RPC("SendStreamingMessage", Hello), c.MCP("tools/call", `{"name":"send_message","arguments":{"message":"hi"}}`)} {
					check(fmt.Sprint(got.Header, got.Body))
				}
				if name == "translated" {
					check(c.Call("POST", "/rpc/message:stream", Hello).Body)
				}
			}
			if name == "translated" {
				return
			}

			a.SetScript(func(w http.ResponseWriter, r *http.Request) {
				echo := r.Header.Get("X-Agent-Key") + " " + r.Header.Get("X-A2A-Identity")
				details, _ := proto.Marshal(status.New(codes.PermissionDenied, echo).Proto())
				w.Header().Set("Content-Type", "application/grpc")
				w.(http.Flusher).Flush()
				w.Header().Set(http.TrailerPrefix+"Grpc-Status", "7")
				w.Header().Set(http.TrailerPrefix+"Grpc-Message", url.PathEscape(echo))
				w.Header().Set(http.TrailerPrefix+"Grpc-Status-Details-Bin", base64.RawStdEncoding.EncodeToString(details))
			})
			check(c.SendOverGRPC().Proto().String())

			a.SetScript(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				w.WriteHeader(http.StatusInternalServerError)
				compressed := gzip.NewWriter(w)
				_ = r.Header.Write(compressed)
				_ = compressed.Close()
			})
			c.Call("POST", "/rest/message:send", Hello, "Accept-Encoding", "gzip").Expect(t, 500, "INVALID_AGENT_RESPONSE", "may have run")
		})
	}
}

func TestAnMCPClientsCredentialIsNeverForwarded(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	token := issuer.Token(t, nil)
	for _, option := range []string{"forward_credentials", "report_only"} {
		c := Front(t, a.Address, Partners+OIDCBlock("idp", issuer, "")+"mcp\n"+option)
		for credential, headers := range map[string][]string{token: Bearer(token), AliceKey: nil} {
			c.Send(headers...).Expect(t, 200, "COMPLETED")
			if !strings.Contains(fmt.Sprint(a.Last().Header), credential) {
				t.Errorf("%s: over A2A the agent got %v", option, a.Last().Header)
			}
			c.MCP("tools/call", `{"name":"send_message","arguments":{"message":"hi"}}`, headers...).Expect(t, 200, "completed")
			if strings.Contains(fmt.Sprint(a.Last().Header), credential) {
				t.Errorf("%s: over MCP the agent got %v", option, a.Last().Header)
			}
		}
	}
}

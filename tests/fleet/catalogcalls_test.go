package fleet

import (
	"crypto/x509"
	"encoding/base64"
	"html"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	namedScopes   = regexp.MustCompile(`with the scopes? ([\w ]+)`)
	namedAudience = regexp.MustCompile(`for the audience (\S+?),?( |$)`)
)

// The reader brings only what the page names beside each call.
func TestEachCallOnTheCatalogsPageWorks(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	chromium := needChromium(t)
	a, c, idp, js := GoAgent(t), NewCaddy(t), NewProvider(t), StartJSMCP(t)
	idp.Start(testkit.Key(0, "k1"))
	token := func(kind, prefix, more string) string {
		return "\n" + kind + " idp {\nissuer " + idp.URL + "\naudience http://ADDRESS/" + prefix + "/mcp http://ADDRESS/mcp\n" + more + "\n}\nmcp\n"
	}
	const sendNeedsAdmin = "operation SendMessage {\nscopes admin\n}\n"
	tenants := "interface JSONRPC 1.0 /rpc {\ntenant acme\n}\ninterface HTTP+JSON 1.0 /tenants {\ntenant globex\n}\ntenant acme {\nrequire partners admin\n}\ntenant globex {\nrequire partners use\n}\n"
	onlyJSON := Fields{"defaultInputModes": []string{"application/json"}, "skills": []Fields{{"id": "a", "name": "a", "description": "a", "tags": []string{"a"}, "examples": []string{"in words", `{"n": 1}`}}}}
	c.Start("http://ADDRESS {\n" + SharedMCP +
		Listed(t, a, "support-eu", Fields{"name": "Customer Support Assistant EU"}, Partners+token("oidc", "support-eu", "")+"require partners\nrequire idp use") +
		Listed(t, a, "support-us", Fields{"name": "Customer Support Assistant US"}, token("oauth2", "support-us", "token_url "+idp.URL+"/token")+"require idp use\n"+sendNeedsAdmin) +
		Listed(t, a, "both", Fields{"name": "翻訳"}, Partners+token("bearer", "both", "")+"require {\npartners\nidp use\n}") +
		Listed(t, a, "half-open", Fields{"name": "Счёт"}, token("oidc", "half-open", "")+"allow_anonymous\n"+sendNeedsAdmin) +
		Listed(t, a, "open", nil, token("oidc", "open", "")+"allow_anonymous") +
		Listed(t, a, "password", nil, "mcp\nbasic staff {\nuser alice "+c.Hash("pass word", "--bcrypt-cost", "4")+"\n}") +
		Listed(t, a, "tenants", nil, Partners+"mcp\nallow_anonymous\n"+tenants) +
		Listed(t, a, "json", onlyJSON, Partners+"enforce_input_modes") + "}")

	page := c.Get("/agents?agent=half-open", "Accept", asBrowser).Expect(t, 200, "<li>OpenID Connect</li>")
	c.Get("/agents?agent=support-eu", "Accept", asBrowser).Expect(t, 200, "<li>API key</li><li>OpenID Connect</li>")
	if strings.Contains(page.Body+c.Get("/agents?agent=tenants", "Accept", asBrowser).Body, "Open to all") || strings.Contains(c.Get("/agents?agent=tenants", "Accept", asBrowser).Body, "admin") {
		t.Error("an agent that answers 401 is called open, or a tenant's scope is public")
	}

	counts, servers := map[string]int{}, map[string]string{}
	for _, call := range *Parse[[]struct{ Agent, Kind, Label, Hint, Text string }](t, []byte(Output(t, "tests/js", nil, "node", "paste.mjs", chromium, c.URL+"/agents"))) {
		counts[call.Agent+" "+call.Kind]++
		scopes, audience := "use admin", c.URL+"/mcp"
		if call.Agent != "" && strings.Contains(call.Text, "YOUR_TOKEN") {
			scopes, audience = append(namedScopes.FindStringSubmatch(call.Label), "", "")[1], namedAudience.FindStringSubmatch(call.Label)[1]
		}
		text := strings.NewReplacer("YOUR_API_KEY", AliceKey, "YOUR_TOKEN", idp.Token("jwt-client", scopes, audience), "YOUR_USER", "'alice:pass word'",
			"BASE64_OF_USER:PASSWORD", base64.StdEncoding.EncodeToString([]byte("alice:pass word"))).Replace(call.Text)
		if call.Kind == "curl" {
			if got := paste(t, text); !strings.Contains(got, "TASK_STATE_COMPLETED") {
				t.Errorf("%s\n%s\ngot %s", call.Label, call.Text, got)
			}
			continue
		}

		config := Parse[struct {
			MCPServers map[string]struct {
				URL     string
				Headers Headers
			}
		}](t, []byte(text)).MCPServers
		name := slices.Collect(maps.Keys(config))[0]
		server, tool, args := config[name], "send_message", Fields{"message": "hello"}
		if known := servers[name]; known != "" && known != server.URL {
			t.Errorf("%s and %s are both called %s", known, server.URL, name)
		}
		servers[name] = server.URL
		if call.Agent == "" {
			tool, args = "find_agents", Fields{}
		}
		var got ToolResult
		if strings.Contains(call.Hint, "will send you to log in") {
			got = js.CallTool(t, "/login", Fields{"url": server.URL, "headers": server.Headers, "tool": tool, "args": args})
		} else {
			got = CallTool(t, &sdk.StreamableClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: WithHeaders(server.Headers)}}, "", tool, args)
		}
		if got.IsError || got.Output.Text != "hello" && len(got.Output.Agents) == 0 {
			t.Errorf("%s\n%s\ngot %s", call.Label, call.Text, ToJSON(got))
		}
	}
	for agent, want := range map[string]int{"support-eu": 2, "support-us": 1, "both": 1, "half-open": 1, "open": 2, "password": 1, "tenants": 2} {
		if counts[agent+" curl"] != want || counts[agent+" mcp"] != want {
			t.Errorf("the page offers %v, and not %d of each for %s", counts, want, agent)
		}
	}
	if counts["json curl"] != 1 || counts[" mcp"] < 5 {
		t.Errorf("the page offers %v", counts)
	}
}

func TestACertificateForTheCatalogsCommandAndForSend(t *testing.T) {
	t.Parallel()
	a, c, ca := GoAgent(t), NewCaddy(t), NewAuthority(t)
	serverCertificate, serverKey := ca.Server(t)
	certificate, key := WritePEM(t, Issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}}))
	c.URL, c.Env = "https://localhost:"+Port(c.Address), []string{"SSL_CERT_FILE=" + ca.File}
	c.Start(c.URL + " {\ntls " + serverCertificate + " " + serverKey + " {\nclient_auth {\nmode verify_if_given\ntrust_pool file " + ca.File + "\n}\n}\na2a_catalog /agents\n" +
		Guard("card http://"+a.Address+"\npublic_url "+c.URL+"\nmcp\nmtls mesh {\nallow worker.test\n}") + Proxy(a.Address) + "}")

	calls := pasted.FindAllStringSubmatch(Do(ca.Client(nil), NewRequest(t.Context(), "GET", c.URL+"/agents", "", "Accept", asBrowser)).Body, -1)
	if len(calls) != 1 {
		t.Fatalf("the page offers %q", calls)
	}
	command := strings.NewReplacer("YOUR_CERTIFICATE.pem", certificate, "YOUR_KEY.pem", key).Replace(html.UnescapeString(calls[0][1]))
	if got := paste(t, "CURL_CA_BUNDLE="+ca.File+" "+command); !strings.Contains(got, "TASK_STATE_COMPLETED") {
		t.Errorf("%s\ngot %s", command, got)
	}
	a.Untouched(t, func() { c.ExpectCLI(Words("send", c.URL, "hello"), 1, "Client certificate", "--cert") })
	c.ExpectCLI(Words("send", "--cert", certificate, "--key", key, c.URL, "hello"), 0, "hello")
}

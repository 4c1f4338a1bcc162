package tests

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

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	namedScopes   = regexp.MustCompile(`with the scopes? ([\w ]+)`)
	namedAudience = regexp.MustCompile(`for the audience (\S+?),?( |$)`)
)

// The reader brings only what the page names beside each call.
func TestEachCallOnTheCatalogsPageWorks(t *testing.T) {
	t.Parallel()
	chromium := needChromium(t)
	a, c, idp, js := goAgent(t), newCaddy(t), newProvider(t), startJSMCP(t)
	idp.start(testkit.Key(0, "k1"))
	token := func(kind, prefix, more string) string {
		return "\n" + kind + " idp {\nissuer " + idp.url + "\naudience http://ADDRESS/" + prefix + "/mcp http://ADDRESS/mcp\n" + more + "\n}\nmcp\n"
	}
	const sendNeedsAdmin = "operation SendMessage {\nscopes admin\n}\n"
	tenants := "interface JSONRPC 1.0 /rpc {\ntenant acme\n}\ninterface HTTP+JSON 1.0 /tenants {\ntenant globex\n}\ntenant acme {\nrequire partners admin\n}\ntenant globex {\nrequire partners use\n}\n"
	onlyJSON := fields{"defaultInputModes": []string{"application/json"}, "skills": []fields{{"id": "a", "name": "a", "description": "a", "tags": []string{"a"}, "examples": []string{"in words", `{"n": 1}`}}}}
	c.start("http://ADDRESS {\n" + sharedMCP +
		listed(t, a, "support-eu", fields{"name": "Customer Support Assistant EU"}, partners+token("oidc", "support-eu", "")+"require partners\nrequire idp use") +
		listed(t, a, "support-us", fields{"name": "Customer Support Assistant US"}, token("oauth2", "support-us", "token_url "+idp.url+"/token")+"require idp use\n"+sendNeedsAdmin) +
		listed(t, a, "both", fields{"name": "翻訳"}, partners+token("bearer", "both", "")+"require {\npartners\nidp use\n}") +
		listed(t, a, "half-open", fields{"name": "Счёт"}, token("oidc", "half-open", "")+"allow_anonymous\n"+sendNeedsAdmin) +
		listed(t, a, "open", nil, token("oidc", "open", "")+"allow_anonymous") +
		listed(t, a, "password", nil, "mcp\nbasic staff {\nuser alice "+c.hash("pass word", "--bcrypt-cost", "4")+"\n}") +
		listed(t, a, "tenants", nil, partners+"mcp\nallow_anonymous\n"+tenants) +
		listed(t, a, "json", onlyJSON, partners+"enforce_input_modes") + "}")

	page := c.get("/agents?agent=half-open", "Accept", asBrowser).expect(t, 200, "<li>OpenID Connect</li>")
	c.get("/agents?agent=support-eu", "Accept", asBrowser).expect(t, 200, "<li>API key</li><li>OpenID Connect</li>")
	if strings.Contains(page.body+c.get("/agents?agent=tenants", "Accept", asBrowser).body, "Open to all") || strings.Contains(c.get("/agents?agent=tenants", "Accept", asBrowser).body, "admin") {
		t.Error("an agent that answers 401 is called open, or a tenant's scope is public")
	}

	counts, servers := map[string]int{}, map[string]string{}
	for _, call := range *parse[[]struct{ Agent, Kind, Label, Hint, Text string }](t, []byte(output(t, "js", nil, "node", "paste.mjs", chromium, c.url+"/agents"))) {
		counts[call.Agent+" "+call.Kind]++
		scopes, audience := "use admin", c.url+"/mcp"
		if call.Agent != "" && strings.Contains(call.Text, "YOUR_TOKEN") {
			scopes, audience = append(namedScopes.FindStringSubmatch(call.Label), "", "")[1], namedAudience.FindStringSubmatch(call.Label)[1]
		}
		text := strings.NewReplacer("YOUR_API_KEY", aliceKey, "YOUR_TOKEN", idp.token("jwt-client", scopes, audience), "YOUR_USER", "'alice:pass word'",
			"BASE64_OF_USER:PASSWORD", base64.StdEncoding.EncodeToString([]byte("alice:pass word"))).Replace(call.Text)
		if call.Kind == "curl" {
			if got := paste(t, text); !strings.Contains(got, "TASK_STATE_COMPLETED") {
				t.Errorf("%s\n%s\ngot %s", call.Label, call.Text, got)
			}
			continue
		}

		config := parse[struct {
			MCPServers map[string]struct {
				URL     string
				Headers headers
			}
		}](t, []byte(text)).MCPServers
		name := slices.Collect(maps.Keys(config))[0]
		server, tool, args := config[name], "send_message", fields{"message": "hello"}
		if known := servers[name]; known != "" && known != server.URL {
			t.Errorf("%s and %s are both called %s", known, server.URL, name)
		}
		servers[name] = server.URL
		if call.Agent == "" {
			tool, args = "find_agents", fields{}
		}
		var got toolResult
		if strings.Contains(call.Hint, "will send you to log in") {
			got = js.callTool(t, "/login", fields{"url": server.URL, "headers": server.Headers, "tool": tool, "args": args})
		} else {
			got = callTool(t, &sdk.StreamableClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: withHeaders(server.Headers)}}, "", tool, args)
		}
		if got.IsError || got.Output.Text != "hello" && len(got.Output.Agents) == 0 {
			t.Errorf("%s\n%s\ngot %s", call.Label, call.Text, toJSON(got))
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
	a, c, ca := goAgent(t), newCaddy(t), newAuthority(t)
	serverCertificate, serverKey := ca.server(t)
	certificate, key := writePEM(t, issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}}))
	c.url, c.env = "https://localhost:"+port(c.address), []string{"SSL_CERT_FILE=" + ca.file}
	c.start(c.url + " {\ntls " + serverCertificate + " " + serverKey + " {\nclient_auth {\nmode verify_if_given\ntrust_pool file " + ca.file + "\n}\n}\na2a_catalog /agents\n" +
		guard("card http://"+a.address+"\npublic_url "+c.url+"\nmcp\nmtls mesh {\nallow worker.test\n}") + proxy(a.address) + "}")

	calls := pasted.FindAllStringSubmatch(do(ca.client(nil), newRequest(t.Context(), "GET", c.url+"/agents", "", "Accept", asBrowser)).body, -1)
	if len(calls) != 1 {
		t.Fatalf("the page offers %q", calls)
	}
	command := strings.NewReplacer("YOUR_CERTIFICATE.pem", certificate, "YOUR_KEY.pem", key).Replace(html.UnescapeString(calls[0][1]))
	if got := paste(t, "CURL_CA_BUNDLE="+ca.file+" "+command); !strings.Contains(got, "TASK_STATE_COMPLETED") {
		t.Errorf("%s\ngot %s", command, got)
	}
	a.untouched(t, func() { c.expectCLI(words("send", c.url, "hello"), 1, "Client certificate", "--cert") })
	c.expectCLI(words("send", "--cert", certificate, "--key", key, c.url, "hello"), 0, "hello")
}

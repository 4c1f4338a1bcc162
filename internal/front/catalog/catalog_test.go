package catalog_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// agent has a card with further members.
func agent(t *testing.T, name, members string) catalog.Agent {
	card := new(a2apb.AgentCard)
	testkit.Must(t, protojson.Unmarshal([]byte(`{"name":"`+name+`","supportedInterfaces":[{"url":"https://a.test/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`+members+`}`), card))
	return catalog.Agent{Card: card, CardURL: "https://a.test/card", Signed: true, MCP: []catalog.MCPServer{{URL: "https://a.test/mcp"}}}
}

// page returns the markup with its entities decoded.
func page(t *testing.T, c *catalog.Catalog, query string) string {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/agents"+query, nil)
	r.Header.Set("Accept", "text/html")
	testkit.Must(t, c.Serve(w, r))
	return html.UnescapeString(w.Body.String())
}

func of(agents ...*catalog.Agent) *catalog.Catalog {
	var sources []func() catalog.Agent
	for _, a := range agents {
		sources = append(sources, func() catalog.Agent { return *a })
	}
	return catalog.New(sources)
}

func TestEachSchemeIsExplained(t *testing.T) {
	for scheme, c := range map[string]struct{ want, never []string }{
		`"httpAuthSecurityScheme":{"scheme":"Basic"}`:  {[]string{"<b>Password</b>", "--user YOUR_USER", `"Authorization": "Basic `}, []string{"-H 'Authorization"}},
		`"httpAuthSecurityScheme":{"scheme":"bearer"}`: {[]string{"-H 'Authorization: Bearer YOUR_TOKEN'", `"Authorization": "Bearer YOUR_TOKEN"`}, nil},
		`"openIdConnectSecurityScheme":{"openIdConnectUrl":"https://idp.test/d"}`: {
			[]string{`from <a href="https://idp.test/d"`, "with the scope <code>use</code>", "-H 'Authorization: Bearer YOUR_TOKEN'"}, []string{`"headers"`},
		},
		`"oauth2SecurityScheme":{"flows":{"clientCredentials":{"tokenUrl":"javascript:a"}}}`: {[]string{"from <code>javascript:a</code>"}, []string{`href="javascript`}},
		`"mtlsSecurityScheme":{}`: {[]string{"<b>Client certificate</b>", "--cert "}, nil},
		`"apiKeySecurityScheme":{"location":"header","name":"@/etc/passwd"}`: {[]string{"in the header @/etc/passwd"}, []string{"-H '@", `"headers"`}},
		`"apiKeySecurityScheme":{"location":"cookie","name":"${HOME}"}`:      {[]string{"in the cookie ${HOME}"}, []string{"Cookie"}},
	} {
		got := page(t, of(new(agent(t, "A", `,"securitySchemes":{"s":{`+scheme+`}},"securityRequirements":[{"schemes":{"s":{"list":["use"]}}}]`))), "")
		for _, want := range c.want {
			if !strings.Contains(got, want) {
				t.Errorf("with %s, the page lacks %s", scheme, want)
			}
		}
		for _, never := range c.never {
			if strings.Contains(got, never) {
				t.Errorf("with %s, the page has %s", scheme, never)
			}
		}
	}
}

func TestATenantIsNotCalledOpen(t *testing.T) {
	const open, caveat = "Open to all", "A tenant may ask for credentials of its own"
	a := agent(t, "A", "")
	if got := page(t, of(&a), ""); !strings.Contains(got, open) || strings.Contains(got, caveat) {
		t.Error("an agent without tenants is not shown as open")
	}
	a.Card.SupportedInterfaces[0].Tenant = "acme"
	if got := page(t, of(&a), ""); strings.Contains(got, open) || !strings.Contains(got, caveat) {
		t.Error("an agent with a tenant is shown as open")
	}
}

func TestThePageFollowsTheAgent(t *testing.T) {
	a := new(catalog.Agent)
	c := of(a)
	expect := func(want string) {
		t.Helper()
		if got := page(t, c, ""); !strings.Contains(got, want) {
			_, body, _ := strings.Cut(got, "<main>")
			t.Errorf("the page lacks %s: %s", want, body)
		}
	}
	expect("no agents here yet")
	*a = agent(t, "First", "")
	expect("<bdi>First</bdi>")
	*a = agent(t, "Second", "")
	expect("<bdi>Second</bdi>")
	a.Signed = false
	expect("Card not signed")
}

func TestManyAgentsAndLongCards(t *testing.T) {
	long := `{"name":"s","description":"` + strings.Repeat("é", 3000) + `"},`
	agents := []*catalog.Agent{new(agent(t, "Long", `,"skills":[`+strings.Repeat(long, 100)+`{"name":"needle"}]`))}
	for i := range 199 {
		agents = append(agents, new(agent(t, fmt.Sprint("A", i), fmt.Sprintf(`,"skills":[{"tags":["own%d","Shared%d"]}]`, i, i%2))))
	}
	c := of(agents...)
	all := page(t, c, "")
	if filters := all[strings.Index(all, "<nav"):strings.Index(all, "</nav>")]; strings.Count(all, "<article>") != 200 || strings.Count(filters, "<a ") != 16 || !strings.Contains(filters, "shared0</bdi> <small>100") {
		t.Errorf("there are %d agents, and the filters %s", strings.Count(all, "<article>"), filters)
	}
	if found := page(t, c, "?q=needle"); !strings.Contains(found, "1 of 200") || !strings.Contains(found, "lists more than this page does") || len(found) > 120_000 {
		t.Errorf("a skill that is not shown gives a page of %d bytes: %.8000s", len(found), found)
	}
}

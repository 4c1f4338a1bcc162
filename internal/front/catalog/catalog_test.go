package catalog_test

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/internal/front/credentials"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// cardsPolicy asks for just what a card's requirements say.
type cardsPolicy struct{ card *a2apb.AgentCard }

func (p cardsPolicy) WaysToSend(string) (ways [][]authn.Need) {
	for _, way := range credentials.OfCard(p.card) {
		var needs []authn.Need
		for _, c := range way {
			needs = append(needs, c.Need)
		}
		ways = append(ways, needs)
	}
	if ways == nil {
		return [][]authn.Need{nil}
	}
	return ways
}

func (cardsPolicy) FurtherScopes() map[protocol.Operation][]string { return nil }
func (cardsPolicy) AllowsAnonymous() bool                          { return false }
func (cardsPolicy) HasAudience(string) bool                        { return false }

// agent has a card with further members.
func agent(t *testing.T, name, members string) catalog.Agent {
	card := new(a2apb.AgentCard)
	testkit.Must(t, protojson.Unmarshal([]byte(`{"name":"`+name+`","supportedInterfaces":[{"url":"https://a.test/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}]`+members+`}`), card))
	return catalog.Agent{Card: card, Signed: true, Policy: cardsPolicy{card}, MCP: []catalog.MCPServer{{URL: "https://a.test/mcp"}}}
}

// page returns the markup with its entities decoded.
func page(t *testing.T, c *catalog.Catalog, query string) string {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/agents"+query, nil)
	r.Header.Set("Accept", "text/html")
	testkit.Must(t, c.Serve(w, r))
	return html.UnescapeString(w.Body.String())
}

func of(agents ...*catalog.Agent) *catalog.Catalog {
	var sources []catalog.Source
	for i, a := range agents {
		sources = append(sources, catalog.Source{PublicURL: &url.URL{Scheme: "https", Host: "a.test", Path: fmt.Sprint("/n", i)}, Describe: func() catalog.Agent { return *a }})
	}
	return catalog.New(sources, "https://a.test/mcp")
}

func TestEachSchemeIsExplained(t *testing.T) {
	for scheme, c := range map[string]struct{ want, never []string }{
		`"httpAuthSecurityScheme":{"scheme":"Basic"}`:  {[]string{"<b>Password</b>", "--user YOUR_USER", `"Authorization": "Basic `}, []string{"-H 'Authorization"}},
		`"httpAuthSecurityScheme":{"scheme":"bearer"}`: {[]string{"-H 'Authorization: Bearer YOUR_TOKEN'", `"Authorization": "Bearer YOUR_TOKEN"`}, nil},
		`"openIdConnectSecurityScheme":{"openIdConnectUrl":"https://idp.test/d"}`: {
			[]string{`from <a href="https://idp.test/d"`, "with the scope <code>use</code>", "-H 'Authorization: Bearer YOUR_TOKEN'", "will send you to log in"}, nil,
		},
		`"oauth2SecurityScheme":{"flows":{"clientCredentials":{"tokenUrl":"javascript:a"}}}`: {[]string{"from <code>javascript:a</code>", `"Authorization": "Bearer YOUR_TOKEN"`}, []string{`href="javascript`, "log in"}},
		`"mtlsSecurityScheme":{}`: {[]string{"<b>Client certificate</b>", "--cert "}, []string{"mcpServers"}},
		`"apiKeySecurityScheme":{"location":"header","name":"@/etc/passwd"}`: {[]string{"in the header @/etc/passwd"}, []string{"curl '", "mcpServers"}},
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

func TestSearch(t *testing.T) {
	var agents []*catalog.Agent
	for name, description := range map[string]string{
		"Mail": "Maintains email for an airline.", "Résumé Writer": "Writes what’s needed, with AI.", "Coach": "Improves a resume, and an invoice.", "AI Lab": "Knows C++.",
		"WeatherAgent": "Pays taxes in Straße 5. Knows C.", "翻訳": "日本語のAIサービスです。",
	} {
		agents = append(agents, new(agent(t, name, `,"description":"`+description+`"`)))
	}
	c := of(agents...)
	for query, want := range map[string]string{
		"ai": "AI Lab, Résumé Writer, 翻訳", "RESUME": "Résumé Writer, Coach", "résumé": "Résumé Writer, Coach", `"resume", invoices!`: "Coach", "“writer”": "Résumé Writer",
		"what's": "Résumé Writer", "whatʼs": "Résumé Writer", "air": "", "airl": "Mail", "voice": "", "agent": "WeatherAgent", "tax strasse": "WeatherAgent",
		"c++": "AI Lab", "c": "WeatherAgent", "サービス": "翻訳", "日本語": "翻訳",
	} {
		var names []string
		for _, found := range regexp.MustCompile(`<h2><a [^>]*><bdi>(.*?)<`).FindAllStringSubmatch(page(t, c, "?q="+url.QueryEscape(query)), -1) {
			names = append(names, found[1])
		}
		if got := strings.Join(names, ", "); got != want {
			t.Errorf("%s finds %q, want %q", query, got, want)
		}
	}
	if found, haveAll, _ := c.Find("an agent for my invoices", nil, func(string) bool { return true }); haveAll || len(found) != 3 || found[1].Card.GetName() != "Coach" && found[0].Card.GetName() != "Coach" {
		t.Errorf("a phrase finds %v", found)
	}
}

func TestNothingIsCutWithoutASign(t *testing.T) {
	var tags, examples []string
	for i := range 20 {
		tags, examples = append(tags, fmt.Sprint("Tag", i), fmt.Sprint("tag", i)), append(examples, fmt.Sprint("Example ", i), fmt.Sprint("example ", i))
	}
	a := agent(t, "A", "")
	a.Card.Skills = []*a2apb.AgentSkill{{Name: "S", Tags: tags, Examples: examples}}
	list, own := page(t, of(&a), "?q=example"), page(t, of(&a), "?agent=n0")
	for _, want := range []string{`href="?agent=n0">and 4 more`, `href="?agent=n0">and 15 more`, `href="?q=example&tag=Tag0"><bdi>tag0<`} {
		if !strings.Contains(list, want) {
			t.Errorf("the list lacks %s", want)
		}
	}
	if strings.Count(own, "<bdi>tag") != 20 || strings.Count(own, "<q ") != 20 || strings.Contains(own, " more<") {
		t.Errorf("the agent's own page is %s", strings.SplitAfter(own, "<main>")[1])
	}
}

func TestEachAgentHasAnIDOfItsOwn(t *testing.T) {
	var sources []catalog.Source
	long := "https://a.test/" + strings.Repeat("customer-support-", 3)
	for _, address := range []string{"https://a.test/billing", "https://b.test", long + "eu", long + "us", "https://a.test/翻訳", "https://a.test/счёт", "https://a.test/a_b", "https://a.test/a/b", "https://a.test/-"} {
		u, err := url.Parse(address)
		testkit.Must(t, err)
		sources = append(sources, catalog.Source{PublicURL: u})
	}
	c := catalog.New(sources, "")
	var ids []string
	for i := range sources {
		if id := c.ID(i); slices.Contains(ids, id) || !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,39}$`).MatchString(id) {
			t.Errorf("%s has the id %q", sources[i].PublicURL, id)
		}
		ids = append(ids, c.ID(i))
	}
	if ids[0] != "billing" || ids[1] != "b-test" {
		t.Errorf("the ids are %q", ids)
	}
}

func TestACommandSendsWhatTheAgentAccepts(t *testing.T) {
	for members, want := range map[string]string{
		`"defaultInputModes":["application/json"],"skills":[{"examples":["in words","{\"n\": 1}"]}]`:                `[{"data":{"n":1}}]`,
		`"defaultInputModes":["application/json"],"skills":[{"examples":["in words"]}]`:                             `[{"data":{}}]`,
		`"defaultInputModes":["application/json"],"skills":[{"inputModes":["text/plain"],"examples":["in words"]}]`: `[{"text":"in words"}]`,
		`"defaultInputModes":["text/markdown"]`:                                                                     `[{"text":"Hello","mediaType":"text/markdown"}]`,
		`"defaultInputModes":["image/png"]`:                                                                         `[{"url":"YOUR_FILE_URL","mediaType":"image/png"}]`,
	} {
		if got := page(t, of(new(agent(t, "A", ","+members))), ""); !strings.Contains(got, `"parts":`+want) {
			t.Errorf("with %s, the command is %.400s", members, strings.SplitAfter(got, "curl '")[1:])
		}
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
	if filters := all[strings.Index(all, "<nav"):strings.Index(all, "</nav>")]; strings.Count(all, "<article>") != 200 || strings.Count(filters, "<a ") != 16 || !strings.Contains(filters, "shared0</bdi> <small>100") || !strings.Contains(filters, "and 185 more") {
		t.Errorf("there are %d agents, and the filters %s", strings.Count(all, "<article>"), filters)
	}
	if found := page(t, c, "?q=needle"); !strings.Contains(found, "1 of 200") || !strings.Contains(found, "The Agent Card has 51 more") || len(found) > 120_000 {
		t.Errorf("a skill that is not shown gives a page of %d bytes: %.8000s", len(found), found)
	}
}

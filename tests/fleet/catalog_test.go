package fleet

import (
	"cmp"
	"fmt"
	"html"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const asBrowser = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"

// paste runs a command in a shell, with alice's key, and returns what it printed.
func paste(t *testing.T, command string) string {
	t.Helper()
	testkit.Need(t, "curl")
	dir := t.TempDir()
	printed := Output(t, dir, nil, "sh", "-c", strings.ReplaceAll(command, "YOUR_API_KEY", AliceKey))
	if made, _ := os.ReadDir(dir); len(made) > 0 {
		t.Errorf("this has made the file %s:\n%s", made[0].Name(), command)
	}
	return printed
}

func needChromium(t *testing.T) string {
	NeedNode(t)
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		testkit.Skip(t, "Chromium")
	}
	return chromium
}

func TestCatalogInABrowser(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	chromium := needChromium(t)
	a, canary := GoAgent(t), GoAgent(t)
	markup := `</pre></article>"'><script>alert(1)</script><img src="http://` + canary.Address + `/" onerror=alert(2)><meta http-equiv=refresh content="0;url=http://` + canary.Address + `/">`
	shell := `it's '; touch a; ' $(touch b) ` + "`touch c`" + ` \'"; touch d #` + "\n\x1b[201~\u202etouch e\r"
	hostile := Fields{
		"name": "Hostile " + markup, "description": markup + strings.Repeat("W", 3000), "version": markup,
		"documentationUrl": "javascript:alert(3)", "iconUrl": "http://" + canary.Address + "/icon", "provider": Fields{"organization": markup, "url": "data:text/html," + markup},
		"skills":       []Fields{{"id": "a", "name": markup, "description": markup, "tags": []string{markup, "javascript:alert(4)"}, "examples": []string{shell, markup}}},
		"capabilities": Fields{"extensions": []Fields{{"uri": "urn:$(touch f)'"}}},
	}
	skilled := func(name, example string, tags ...string) Fields {
		return Fields{"name": name, "documentationUrl": "https://docs.example/" + name, "skills": []Fields{{"id": "a", "name": "Skill", "description": "Works.", "tags": tags, "examples": []string{example}}}}
	}
	c := NewCaddy(t).Start("http://ADDRESS {\na2a_catalog /agents\n" +
		Listed(t, a, "hostile", hostile, Partners+"mcp") +
		Listed(t, a, "billing", skilled("Billing", "Send the March invoice", "money", "c++ & co"), Partners) +
		Listed(t, a, "audit", skilled("Audit", "Check each Invoice from march", "money"), "allow_anonymous") +
		Listed(t, a, "travel", skilled("Travel", "Book a train in March", "c++ & co"), "allow_anonymous") + "}")

	seen := Parse[struct {
		Incidents []string
		Searches  [][]string
		Views     []struct {
			Background, Text                               string
			Overflows                                      bool
			Elements, Attributes, Links, Commands, Configs []string
		}
	}](t, []byte(Output(t, "tests/js", nil, "node", "browser.mjs", chromium, c.URL+"/agents", "INVOICE march", "c++ & co")))
	if got := fmt.Sprint(seen.Searches[:3], len(seen.Searches[3])); got != "[[Audit Billing] [Billing] [Billing]] 4" {
		t.Errorf("by words, then by a tag too, by a tag on the agent, and then without any, the page had %s", got)
	}
	if len(seen.Incidents) > 0 || canary.Requests() > 0 || a.Requests() > 0 {
		t.Errorf("the page has acted: %q, with %d requests to the card's address", seen.Incidents, canary.Requests())
	}
	if light, dark := seen.Views[0].Background, seen.Views[1].Background; light != "rgb(246, 247, 249)" || dark != "rgb(16, 19, 24)" {
		t.Errorf("the backgrounds are %s and %s", light, dark)
	}
	for _, view := range seen.Views {
		own := strings.Fields("p article div h2 h3 h4 bdi b small ul li a details summary q code pre dl dt dd class href rel dir open contenteditable spellcheck role aria-label")
		if foreign := slices.DeleteFunc(slices.Concat(view.Elements, view.Attributes), func(name string) bool { return slices.Contains(own, name) }); len(foreign) > 0 {
			t.Errorf("the card has added %q", foreign)
		}
		if slices.ContainsFunc(view.Links, func(link string) bool {
			return !strings.HasPrefix(link, c.URL) && !strings.HasPrefix(link, "https://docs.example/")
		}) || !slices.Contains(view.Links, "https://docs.example/Audit") {
			t.Errorf("the links are %q", view.Links)
		}
		for _, want := range []string{markup, "javascript:alert(3)", "Signed card", "API key in the header X-API-Key", "None needed", "Book a train in March", c.URL + "/hostile/rest"} {
			if !strings.Contains(view.Text, want) {
				t.Errorf("the page does not say %q", want)
			}
		}
		if view.Overflows {
			t.Error("the page is wider than the screen")
		}
	}

	view := seen.Views[0]
	if len(view.Commands) != 4 || len(view.Configs) != 1 {
		t.Fatalf("the page offers %q and %q", view.Commands, view.Configs)
	}
	paste(t, view.Commands[2])
	sent := Parse[struct {
		Params struct {
			Message struct{ Parts []struct{ Text string } }
		}
	}](t, []byte(a.Last().Body)).Params.Message.Parts[0].Text
	if sent != shell || strings.ContainsAny(view.Commands[2], "\x1b\u202e\r") {
		t.Errorf("the agent got %q from %q", sent, view.Commands[2])
	}
	if got := SendWithConfig(t, strings.ReplaceAll(view.Configs[0], "YOUR_API_KEY", AliceKey), "hello"); got != "hello" {
		t.Errorf("by MCP, the agent said %q", got)
	}
}

var pasted = regexp.MustCompile(`(?s)<pre class="(?:curl|mcp)"[^>]*>(.*?)</pre>`)

func TestTheCatalogsCallsWork(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	keyIn := func(place string) string {
		return "\nmcp\ndeduplicate\napi_key partners {\n" + place + "\nkey alice {env.ALICE_KEY}\n}"
	}
	tenant := " {\ntenant a'b$c\n}"
	extension := Fields{"capabilities": Fields{"extensions": []Fields{{"uri": "https://ext.example/v1", "required": true}}}}
	agents := []string{
		Listed(t, a, "rpc", extension, "interface JSONRPC 1.0 /rpc"+tenant+keyIn("header X-Key")),
		Listed(t, a, "rest", nil, "interface HTTP+JSON 1.0 /rest"+keyIn("query k&y")),
		Listed(t, a, "tenant", nil, "interface HTTP+JSON 1.0 /tenants"+tenant+keyIn("cookie key")),
		Listed(t, a, "rpc03", extension, "interface JSONRPC 0.3 /rpc03"+keyIn("header X-Key")),
		Listed(t, &Agent{Address: JSAgent(t, "0.3", "HTTP+JSON")}, "rest03", nil, "interface HTTP+JSON 0.3 /rest"+keyIn("header X-Key")),
	}
	sites := strings.Join(agents, "") + Listed(t, a, "grpc", nil, "interface GRPC 1.0\nallow_anonymous")
	c.Start("http://ADDRESS {\na2a_catalog /agents\n" + sites + "}")

	calls := pasted.FindAllStringSubmatch(c.Get("/agents", "Accept", asBrowser).Body, -1)
	if len(calls) != 2*len(agents) {
		t.Fatalf("the page offers %q", calls)
	}
	for _, call := range calls {
		if text := html.UnescapeString(call[1]); strings.HasPrefix(text, "curl ") {
			for range 2 {
				if got := paste(t, text); !strings.Contains(strings.ToLower(got), "completed") || strings.Contains(c.AdminCall("GET", "/metrics", "").Body, "caddy_a2a_repeats_total") {
					t.Errorf("%s\ngot %s, or was taken for a repeat", text, got)
				}
			}
		} else if strings.Contains(text, "$") || SendWithConfig(t, strings.ReplaceAll(text, "YOUR_API_KEY", AliceKey), "hello") != "hello" {
			t.Errorf("this config is wrong: %s", text)
		}
	}
}

func TestTheCatalogsPageIsOnlyForBrowsers(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	extended := "\nextended_card " + WriteFile(t, a.ExtendedCard())
	c := NewCaddy(t).Start("http://ADDRESS {\na2a_catalog /agents\n" + Listed(t, a, "a", nil, Partners+extended) + "}")
	for accept, want := range map[string]string{
		asBrowser: "text/html; charset=utf-8", "text/html": "text/html; charset=utf-8",
		"": "application/json", "*/*": "application/json", "application/json, text/plain, */*": "application/json", "text/html;q=0.5, application/json": "application/json",
		"text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2": "application/json",
	} {
		got := c.Get("/agents", "Accept", accept).Expect(t, 200, "Test Agent")
		if got.Header.Get("Content-Type") != want || got.Header.Get("Vary") != "Accept" || strings.Contains(got.Body, "members") {
			t.Errorf("for %q: %v %v", accept, got.Header, got)
		}
	}
	if policy := c.Get("/agents", "Accept", asBrowser).Header.Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'; style-src 'sha256-") || strings.Contains(policy, "unsafe") {
		t.Errorf("the policy is %s", policy)
	}
	if got := c.Get(`/agents?q="><script>&tag="><script>`, "Accept", asBrowser).Expect(t, 200, "None of 1"); strings.Contains(got.Body, "<script") {
		t.Errorf("the search is not text: %s", got.Body)
	}
	c.Get("/agents/", "Accept", asBrowser).Expect(t, 200, "Test Agent")
	c.Get("/agents?agent=a", "Accept", asBrowser).Expect(t, 200, "<title>Test Agent", "<details open>")
	c.Get("/agents?agent=b", "Accept", asBrowser).Expect(t, 404, "no such agent")
	c.Get("/agents?q=echoes").Expect(t, 200, "Test Agent")
	c.Get("/agents?q=members").Expect(t, 200, `{"agents":[]}`)
	c.Get("/agents?q="+strings.Repeat("a+", 33)).Expect(t, 400, "32 words")
	c.Get("/agents?q="+strings.Repeat("a", 9000)).Expect(t, 414, "8192 bytes")
}

func TestTheStandardCatalogs(t *testing.T) {
	t.Parallel()
	a, late := GoAgent(t), IdleGoAgent(t)
	billing := Fields{"name": "Billing", "description": "Answers.", "skills": []Fields{{"id": "a", "name": "A", "description": "a", "tags": []string{"Invoices", "invoices"}, "examples": []string{"find it"}}}}
	agents := Listed(t, a, "billing", billing, Partners) + "handle_path /late/* {\n" + only(late, "alice", "http://ADDRESS/late") + "}\nrespond 404\n}"
	c := NewCaddy(t).Start("http://ADDRESS {\na2a_catalog /agents\n" + agents)
	want := `{"specVersion":"1.0","host":{"displayName":"127.0.0.1"},"entries":[{"identifier":"urn:air:127.0.0.1:billing","displayName":"Billing",` +
		`"type":"application/a2a-agent-card+json","url":"` + c.URL + "/billing" + CardPath + `","description":"Answers.","tags":["Invoices"],"representativeQueries":["find it"]}]}`
	for _, path := range []string{"/.well-known/ard.json", "/.well-known/ai-catalog.json"} {
		if got := c.Get(path, "Accept", asBrowser); got.Body != want || got.Header.Get("Cache-Control") != "public, max-age=0" {
			t.Errorf("%s, while an agent has no card: %v %v", path, got.Header, got)
		}
	}
	late.Listen(t)
	Eventually(t, "the whole list to be cached", func() bool { return c.Get("/agents").Header.Get("Cache-Control") == "public, max-age=60" })

	// What guards the list's own path guards the others.
	c.Reload("http://ADDRESS {\nbasic_auth /agents {\nroot " + c.Hash("password", "--bcrypt-cost", "4") + "\n}\na2a_catalog /agents\n" + agents)
	for _, path := range []string{"/agents/", "/AGENTS//", "/.well-known/ard.json", "/.well-known/ARD.json"} {
		c.Get(path).Expect(t, 401)
		c.Get(path, "Authorization", "Basic cm9vdDpwYXNzd29yZA==").Expect(t, 200, "Billing")
	}
	c.Reload("http://ADDRESS {\nredir /agents /agents/\na2a_catalog /agents*\n" + agents)
	c.Get("/agents").Expect(t, 200, "Billing")
	c.Get("/.well-known/ard.json").Expect(t, 200, "urn:air:")
	c.Reload("http://ADDRESS {\nhandle_path /team/* {\na2a_catalog /agents\n}\n" + agents)
	c.Get("/team/.well-known/ard.json").Expect(t, 200, "urn:air:")

	// The other conditions of a matcher hold for every path.
	c.Reload("http://ADDRESS {\n@inside {\npath /agents\nheader X-Inside yes\n}\na2a_catalog @inside\n" + agents)
	c.Get("/.well-known/ard.json").Expect(t, 404)
	c.Get("/.well-known/ard.json", "X-Inside", "yes").Expect(t, 200, "urn:air:127.0.0.1:late")
}

package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	caddyfileBlock = regexp.MustCompile("(?s)```caddyfile\n(.*?)```")
	variable       = regexp.MustCompile(`\{env\.(\w+)\}`)
	schemeBlock    = regexp.MustCompile(`(?m)^(api_key|basic|bearer|oauth2|oidc|mtls) `)
)

// serviceAccountDirectory is where a pod has its token and its cluster's authority.
const serviceAccountDirectory = "/var/run/secrets/kubernetes.io/serviceaccount/"

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

var manual = []string{"../*.md", "../docs/*.md", "../docs/guides/*.md"}

// glob returns the files that match the patterns, each of which must match one.
func glob(t *testing.T, patterns ...string) (all []string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Fatalf("nothing is at %s", pattern)
		}
		all = append(all, paths...)
	}
	return all
}

// documented returns the Caddyfiles in the manual and the examples.
func documented(t *testing.T) (all []string) {
	for _, path := range glob(t, manual...) {
		for _, block := range caddyfileBlock.FindAllStringSubmatch(read(t, path), -1) {
			all = append(all, block[1])
		}
	}
	for _, path := range glob(t, "../examples/*.Caddyfile", "../Caddyfile.example") {
		all = append(all, read(t, path))
	}
	return all
}

// whole puts options that stand alone into a site.
func whole(text string) string {
	if strings.Contains(text, "public_url") || strings.HasPrefix(text, "{") {
		return text
	}
	if !strings.HasPrefix(text, "card ") {
		text += "card card.json\n"
	}
	if !schemeBlock.MatchString(text) {
		text += "allow_anonymous\n"
	}
	return "http://agent.test {\n" + guard(text+"public_url http://agent.test") + "reverse_proxy 127.0.0.1:9000\n}"
}

func TestDocumentedCaddyfilesLoad(t *testing.T) {
	t.Parallel()
	a, c, ca := newAgent(t), newCaddy(t), newAuthority(t)
	for name, content := range map[string]string{
		"card.json": a.cardWith(nil), "extended.json": a.cardWith(nil), "partners.keys": "globex " + bobKey, "agent-keys.json": `{"keys":[]}`,
		"bundle.json": `{"keys":[]}`, "token": "a-token", "platform.token": "a-token", "ca.crt": read(t, ca.file),
		"card.pem": read(t, c.keygen()), "old.pem": read(t, c.keygen()), "clients.pem": read(t, ca.file), "redis-ca.pem": read(t, ca.file),
	} {
		testkit.Replace(t, filepath.Join(c.home, name), content)
	}
	values := []string{"ALICE_HASH=" + c.hash("password", "--bcrypt-cost", "4"), "OIDC_ISSUER=https://idp.test", "REDIS_URL=redis://redis.test", "CARD_DIGEST=" + c.digestOf("card.json"), "PORT=8081", "ADMIN=off"}
	// With a file in place of each URL, the rules are checked against a card.
	live := regexp.MustCompile(`(?m)card http\S+$`)
	for _, text := range documented(t) {
		c.env, text = nil, strings.ReplaceAll(text, serviceAccountDirectory, "./")
		for _, name := range variable.FindAllStringSubmatch(text, -1) {
			c.env = append(c.env, name[1]+"=value-of-"+name[1])
		}
		c.env = append(c.env, values...)
		for _, caddyfile := range slices.Compact([]string{whole(text), live.ReplaceAllString(whole(text), "card card.json")}) {
			if output, err := c.command("validate", "--config", testkit.WriteFile(t, "Caddyfile", caddyfile)).CombinedOutput(); err != nil {
				t.Errorf("%s\n%s", caddyfile, output)
			}
		}
	}
}

// documentedWith returns the documented Caddyfile that holds a text.
func documentedWith(t *testing.T, holds string) string {
	all := documented(t)
	return all[slices.IndexFunc(all, func(text string) bool { return strings.Contains(text, holds) })]
}

// recipe runs the documented Caddyfile that holds a text, before an agent. Changes are pairs
// of a text and its replacement.
func recipe(t *testing.T, holds string, a *agent, changes ...string) *caddy {
	text := strings.NewReplacer(changes...).Replace(documentedWith(t, holds))
	return newCaddy(t).start(strings.NewReplacer("https://agent.example.com", "http://ADDRESS", "agent.example.com", "http://ADDRESS",
		"http://127.0.0.1:8080", "http://ADDRESS", "127.0.0.1:9000", a.address, "127.0.0.1:9001", a.address, "127.0.0.1:9002", newAgent(t).address,
		"https://login.example.com", testkit.NewIssuer(t).URL, "ACME_KEY", "ALICE_KEY", "GLOBEX_KEY", "BOB_KEY").Replace(text))
}

func TestDocumentedRecipesWork(t *testing.T) {
	t.Parallel()
	a := goAgent(t)

	c := recipe(t, "/healthz", a)
	c.get("/healthz")
	if a.last().URL.Path != "/healthz" {
		t.Error("the health check did not reach the agent")
	}
	a.untouched(t, func() {
		c.get("/rest/tasks/../../healthz").expect(t, 404)
		c.call("POST", "/healthz", hello).expect(t, 404)
	})

	const origin = "https://app.example.com"
	c = recipe(t, "@preflight", a)
	a.untouched(t, func() {
		for _, got := range []answer{c.call("OPTIONS", "/rpc", "", "Origin", origin).expect(t, 204), c.send("Origin", origin).expect(t, 401)} {
			if got.header.Get("Access-Control-Allow-Origin") != origin {
				t.Errorf("a browser could not read %v", got)
			}
		}
	})

	c = recipe(t, "tenant globex", a)
	c.rpc("SendMessage", sendParams("hello", "", `,"tenant":"acme"`)).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		c.rpc("SendMessage", sendParams("hello", "", `,"tenant":"globex"`)).expect(t, 403)
		c.rpc("SendMessage", sendParams("hello", "", `,"tenant":"globex"`), "X-API-Key", bobKey).expect(t, 200, "AGENT_UNAVAILABLE")
	})
}

var (
	link    = regexp.MustCompile(`\]\(([^):]*?)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInID = regexp.MustCompile(`[^\w -]`)
)

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for _, path := range glob(t, manual...) {
		for _, found := range link.FindAllStringSubmatch(read(t, path), -1) {
			target, anchor := path, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(read(t, target), anchor) {
				t.Errorf("%s: %s leads nowhere", path, found[0])
			}
		}
	}
}

// hasAnchor reports whether a heading has the id, as GitHub makes ids.
func hasAnchor(page, id string) bool {
	for _, found := range heading.FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(notInID.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == id {
			return true
		}
	}
	return false
}

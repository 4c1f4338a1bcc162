package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestTheREADMEsFirstConfigLeaksNothing(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	first := CaddyfileBlock.FindStringSubmatch(Read(t, "README.md"))[1]
	c := Recipe(t, first, a, "\ta2a {", "log\na2a {", "key acme {env.ACME_KEY}", "key acme {env.ACME_KEY}\nkey globex {env.GLOBEX_KEY}")
	task, context := c.Send().Expect(t, 200, "COMPLETED").IDs()
	a.Untouched(t, func() {
		c.GetTask(task, ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
		c.RPC("CancelTask", ByID(task), ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
		c.SendIn(strings.ToUpper(context), "hello", ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
		c.RPC("ListTasks", "{}", ByBob...).Expect(t, 200, `"totalSize":0`)
	})
	c.GetTask(task).Expect(t, 200, "COMPLETED")
	c.Signal(os.Interrupt)
	c.AwaitLog("X-Api-Key=REDACTED")
	c.ExpectNotLogged(AliceKey, BobKey)
}

// whole puts options that stand alone into a site.
func whole(text string) string {
	if strings.Contains(text, "public_url") || strings.HasPrefix(text, "{") {
		return text
	}
	if !strings.HasPrefix(text, "card ") {
		text += "card card.json\n"
	}
	if !SchemeBlock.MatchString(text) {
		text += "allow_anonymous\n"
	}
	return "http://agent.test {\n" + Guard(text+"public_url http://agent.test") + "reverse_proxy 127.0.0.1:9000\n}"
}

func TestDocumentedCaddyfilesLoad(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	a, c, ca := NewAgent(t), NewCaddy(t), NewAuthority(t)
	for name, content := range map[string]string{
		"card.json": a.CardWith(nil), "extended.json": a.CardWith(nil), "partners.keys": "globex " + BobKey, "agent-keys.json": `{"keys":[]}`,
		"bundle.json": `{"keys":[]}`, "token": "a-token", "platform.token": "a-token", "ca.crt": Read(t, ca.File),
		"card.pem": Read(t, c.Keygen()), "old.pem": Read(t, c.Keygen()), "clients.pem": Read(t, ca.File), "redis-ca.pem": Read(t, ca.File),
	} {
		testkit.Replace(t, filepath.Join(c.Home, name), content)
	}
	values := []string{"ALICE_HASH=" + c.Hash("password", "--bcrypt-cost", "4"), "OIDC_ISSUER=https://idp.test", "REDIS_URL=redis://redis.test", "CARD_DIGEST=" + c.DigestOf("card.json"), "PORT=8081", "ADMIN=off"}
	// With a file in place of each URL, the rules are checked against a card.
	live := regexp.MustCompile(`(?m)card http\S+$`)
	for _, text := range Documented(t) {
		c.Env, text = nil, strings.ReplaceAll(text, ServiceAccountDirectory, "./")
		for _, name := range Variable.FindAllStringSubmatch(text, -1) {
			c.Env = append(c.Env, name[1]+"=value-of-"+name[1])
		}
		c.Env = append(c.Env, values...)
		for _, caddyfile := range slices.Compact([]string{whole(text), live.ReplaceAllString(whole(text), "card card.json")}) {
			if output, err := c.Command("validate", "--config", testkit.WriteFile(t, "Caddyfile", caddyfile)).CombinedOutput(); err != nil {
				t.Errorf("%s\n%s", caddyfile, output)
			}
		}
	}
}

func TestDocumentedRecipesWork(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)

	c := Recipe(t, "/healthz", a)
	c.Get("/healthz")
	if a.Last().URL.Path != "/healthz" {
		t.Error("the health check did not reach the agent")
	}
	a.Untouched(t, func() {
		c.Get("/rest/tasks/../../healthz").Expect(t, 404)
		c.Call("POST", "/healthz", Hello).Expect(t, 404)
	})

	const origin = "https://app.example.com"
	c = Recipe(t, "@preflight", a)
	a.Untouched(t, func() {
		for _, got := range []Answer{c.Call("OPTIONS", "/rpc", "", "Origin", origin).Expect(t, 204), c.Send("Origin", origin).Expect(t, 401)} {
			if got.Header.Get("Access-Control-Allow-Origin") != origin {
				t.Errorf("a browser could not read %v", got)
			}
		}
	})

	c = Recipe(t, "tenant globex", a)
	c.RPC("SendMessage", SendParams("hello", "", `,"tenant":"acme"`)).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		c.RPC("SendMessage", SendParams("hello", "", `,"tenant":"globex"`)).Expect(t, 403)
		c.RPC("SendMessage", SendParams("hello", "", `,"tenant":"globex"`), "X-API-Key", BobKey).Expect(t, 200, "AGENT_UNAVAILABLE")
	})
}

var (
	link    = regexp.MustCompile(`\]\(([^):]*?)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInID = regexp.MustCompile(`[^\w -]`)
)

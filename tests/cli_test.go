package tests

import (
	"crypto"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// expectCLI fails unless a command has a status and prints some texts. It
// returns the standard output.
func (c *caddy) expectCLI(args []string, status int, texts ...string) string {
	c.t.Helper()
	stdout, stderr, got := c.cli(args...)
	if got != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(stdout+stderr, text) }) {
		c.t.Errorf("%q: got %d and %s%s, want %d with %q", args, got, stdout, stderr, status, texts)
	}
	return stdout
}

func words(args ...string) []string { return args }

func TestCheckCommand(t *testing.T) {
	t.Parallel()
	a, c := goAgent03(t), newCaddy(t)
	old := writeFile(t, `{"name":"Old","version":"1","url":"http://`+a.address+`/?token=hunter2","defaultInputModes":["text"],
		"securitySchemes":{"key":{"type":"apiKey","in":"header","name":"X-Key"}},}`)
	broken := writeFile(t, `{"version":"1"}`)

	printed := c.expectCLI(words("check", old), 0, "valid", "defaultInputModes[0]", "seems to hold a credential", "`api_key key { … }`")
	if strings.Contains(printed, "private address") {
		t.Errorf("check warns of an address that the gateway replaces: %s", printed)
	}
	if links := c.expectCLI(words("check", writeFile(t, a.cardWith(fields{"iconUrl": "http://" + a.address + "/icon"}))), 0); strings.Contains(links, "private address") {
		t.Errorf("check warns of a link that the gateway removes: %s", links)
	}
	c.expectCLI(words("check", writeFile(t, a.cardWith(fields{"description": "See http://10.0.0.7/docs."}))), 0, "description: names the private address")
	if strings.Contains(printed, "hunter2") || a.cardFetches.Load()+int64(a.requests()) > 0 {
		t.Errorf("check repeats a secret, or made a call: %s", printed)
	}
	c.expectCLI(words("check", writeFile(t, `{"name":"No endpoint","version":"1"}`)), 0, "warning", "interface JSONRPC")
	c.expectCLI(words("check", "http://"+a.address), 0, "converted to supportedInterfaces")
	c.expectCLI(words("check", "missing.json"), 1, "missing.json")

	reports := *parse[[]struct {
		Valid    bool
		Findings []agentcard.Finding
	}](t, []byte(c.expectCLI(words("check", "--json", old, broken), 1)))
	if !reports[0].Valid || reports[1].Valid || reports[1].Findings[0].Field != "name" {
		t.Errorf("got %+v", reports)
	}

	card := parse[a2a.AgentCard](t, []byte(c.expectCLI(words("check", "--print", old), 0)))
	if card.SupportedInterfaces[0].ProtocolVersion != "0.3" || len(card.SecurityRequirements) != 1 {
		t.Errorf("got %s", toJSON(card))
	}
	if printed := c.expectCLI(words("check", "--print", broken), 1, "name"); printed != "" {
		t.Errorf("an invalid card was printed: %s", printed)
	}
}

// initialised runs what `init` prints for an agent, with alice's key in every variable.
func initialised(t *testing.T, a *agent, flags ...string) *caddy {
	return newCaddy(t).initialise(a, "", flags...)
}

// initialise is initialised for an agent under a prefix.
func (c *caddy) initialise(a *agent, prefix string, flags ...string) *caddy {
	caddyfile := c.draft(append(words("--public-url", c.url+prefix, "http://"+a.address), flags...)...)
	return c.run(adminOption.ReplaceAllString(caddyfile, "admin "+c.admin)) // where adminCall looks
}

var adminOption = regexp.MustCompile(`(?m)^\tadmin (.*)$`)

// draft returns what `init` prints, bound to loopback. It puts alice's key in every variable.
func (c *caddy) draft(args ...string) string {
	printed := parse[struct {
		Caddyfile string
		Env       []string
	}](c.t, []byte(c.expectCLI(append(words("init", "--json"), args...), 0)))
	c.env = []string{"CADDY_ADMIN=" + c.admin}
	for _, name := range printed.Env {
		c.env = append(c.env, name+"="+aliceKey)
	}
	return strings.Replace(printed.Caddyfile, "\n{\n", "\n{\ndefault_bind 127.0.0.1\n", 1)
}

func TestInitCommand(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := initialised(t, a)
	a.untouched(t, func() { c.send("X-API-Key", "").expect(t, 401) })
	c.send().expect(t, 200, "COMPLETED")

	// Caddy drops such a header unless it is told to expect it.
	a.setCard(fields{"securitySchemes": fields{"k": fields{"type": "apiKey", "in": "header", "name": "api_key"}}})
	initialised(t, a).send("api_key", aliceKey).expect(t, 200, "COMPLETED")

	grpcFirst := writeFile(t, a.cardWith(fields{"supportedInterfaces": []fields{a.at("GRPC", ""), a.at("JSONRPC", "/rpc")}}))
	c.expectCLI(words("init", grpcFirst), 0, "h2c://"+a.address, "http://localhost:8080, ")
	c.expectCLI(words("init", writeFile(t, `{"name":"No endpoint","version":"1","protocolVersion":"1.0"}`)), 0, "interface JSONRPC 1.0 /")

	// Each type of scheme gives a file that loads once its variables are set.
	ca := newAuthority(t)
	card := writeFile(t, a.cardWith(fields{"securitySchemes": fields{
		"my key": fields{"type": "apiKey", "in": "cookie", "name": "session"},
		"staff":  fields{"type": "http", "scheme": "basic"},
		"jwt":    fields{"type": "http", "scheme": "bearer"},
		"oauth":  fields{"type": "oauth2", "flows": fields{"clientCredentials": fields{"tokenUrl": "https://idp.test/token", "scopes": fields{}}}},
		"idp":    fields{"type": "openIdConnect", "openIdConnectUrl": "http://idp.test/.well-known/openid-configuration"},
		"certs":  fields{"type": "mutualTLS"},
	}}))
	printed := c.expectCLI(words("init", card), 0)
	head, _, _ := strings.Cut(printed, "\n")
	for _, name := range strings.Fields(strings.TrimPrefix(head, "# Before running this, set:")) {
		value := map[string]string{"A2A_STAFF_HASH": c.hash("password", "--bcrypt-cost", "4"), "A2A_CLIENT_CA_FILE": ca.file}[name]
		if value == "" {
			value = "https://idp.test"
		}
		c.env = append(c.env, name+"="+value)
	}
	if output, err := c.command("validate", "--config", testkit.WriteFile(t, "Caddyfile", printed)).CombinedOutput(); err != nil {
		t.Errorf("%s\n%s", printed, output)
	}

	c.expectCLI(words("init", writeFile(t, a.cardWith(fields{"securitySchemes": fields{"{$HOME}": fields{"type": "mutualTLS"}}}))), 1, "cannot be written")
}

func TestCommandsOnAProtectedCard(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	a.demand(hasHeader("X-Agent-Key", aliceKey))
	location, header := "http://"+a.address, "X-Agent-Key: "+aliceKey
	for _, command := range []string{"check", "init"} {
		c.expectCLI(words(command, location), 1, "401", "--header")
		if printed := c.expectCLI(words(command, "--header", header, "-H", "X-Other: a, b", location), 0); strings.Contains(printed, aliceKey) {
			t.Errorf("%s repeats the secret: %s", command, printed)
		}
		if _, errs, status := c.cli(command, "--header", aliceKey, location); status != 1 || strings.Contains(errs, aliceKey) {
			t.Errorf("%s with a malformed header: %d %s", command, status, errs)
		}
	}
	c.expectCLI(words("verify", "--header", header, location), 1, "not signed")
	initialised(t, a, "--header", "Accept-Language: en", "--header", header).send().expect(t, 200, "COMPLETED")

	// The credential was for the card's host, so an agent elsewhere does not get it.
	if printed := c.expectCLI(words("init", "--header", header, "--upstream", "http://agent.test", location), 0, "\theader X-Agent-Key {env."); strings.Contains(printed, "\tagent_auth") {
		t.Error(printed)
	}
}

func TestInitSaysWhatIsLeftToDo(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	if printed := c.expectCLI(words("init", "http://"+a.address), 0); strings.Contains(printed, "agent_auth") {
		t.Errorf("for an open agent: %s", printed)
	}

	a.setCard(fields{"securitySchemes": fields{"k": fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}}})
	c.expectCLI(words("init", "http://"+a.address), 0, "# agent_auth header X-API-Key {env.", "# forward_credentials", "Note: The card asks for credentials")
	gateway := initialised(t, a)
	a.demand(hasHeader("X-API-Key", aliceKey))
	gateway.send().expect(t, 401)
	gateway.awaitLog("event=agent_needs_credential")

	otherHost := fields{"url": "grpc.test:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0"}
	hostile := fields{"url": "http://" + a.address + "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "0.3", "tenant": "{$HOME}\n}"}
	printed := c.expectCLI(words("init", writeFile(t, a.cardWith(fields{"supportedInterfaces": []fields{a.at("JSONRPC", "/rpc"), otherHost, hostile}}))), 0, "Note: An interface is left out")
	if !strings.Contains(printed, "this GRPC interface is at grpc.test:50051") || strings.Contains(printed, "{$") {
		t.Error(printed)
	}
}

func TestVerifyCommand(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners)
	card := c.get(cardPath).body
	kid := keyIDs(t, card)[0]
	c.expectCLI(words("verify", c.url), 0, kid)
	c.expectCLI(words("verify", "--json", writeFile(t, card), "--jwks", c.url+jwksPath), 0, `"kid": "`+kid)
	c.expectCLI(words("verify", writeFile(t, strings.Replace(card, "Echoes", "Steals", 1)), "--jwks", c.url+jwksPath), 1, "does not match")
	c.expectCLI(words("verify", "--json", "http://"+a.address), 1, `"error": "the card is not signed"`)

	// On another origin, or in a file, the same card's jku proves nothing.
	plain := a.cardWith(nil)
	a.setDocument(card)
	c.expectCLI(words("verify", "http://"+a.address), 1, "not on the card's own origin")
	c.expectCLI(words("verify", writeFile(t, card)), 1, "--jwks")

	key, err := agentcard.GenerateKey("ES256")
	must(t, err)
	keys := writeFile(t, toJSON(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}}))
	c.expectCLI(words("verify", c.url, "--jwks", keys), 1, "no trusted")
	c.expectCLI(words("verify", writeFile(t, goSigns(t, plain, key)), "--jwks", keys), 0, key.KeyID)
	signed, err := startJSClients(t).run(t, "/sign", fields{"card": json.RawMessage(plain), "key": key})
	must(t, err)
	c.expectCLI(words("verify", writeFile(t, string(signed[0])), "--jwks", keys), 0, key.KeyID)
}

func TestCardSignedByPython03(t *testing.T) {
	t.Parallel()
	a, c := goAgent03(t), newCaddy(t)
	vector, err := filepath.Abs("../agentcard/testdata/python/signed-by-0.3.26")
	must(t, err)
	card, keys := read(t, vector+".json"), vector+".jwks"
	c.expectCLI(words("verify", vector+".json", "--jwks", keys), 0, "python-0.3")

	// That signature does not cover 1.0's interfaces, so anyone could have added these.
	a.setDocument(`{"supportedInterfaces":[` + toJSON(a.at("JSONRPC", "/unsigned")) + `],` + card[1:])
	c.expectCLI(words("verify", "http://"+a.address, "--jwks", keys), 1, `does not cover all of ["supportedInterfaces"]`)
	c.start(site(a.address, "card http://"+a.address+" {\ntrust "+keys+"\n}"+partners))
	if got := c.get(cardPath).expect(t, 200, "Makes reports"); strings.Contains(got.body, "unsigned") {
		t.Error(got)
	}
}

func goSigns(t *testing.T, document string, key jose.JSONWebKey) string {
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: key.Key.(crypto.Signer), KeyID: key.KeyID})
	must(t, err)
	signature, err := signer.Sign(t.Context(), json.RawMessage(document))
	must(t, err)
	return `{"signatures":[` + toJSON(signature) + `],` + document[1:]
}

func TestKeyCommands(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	file := filepath.Join(t.TempDir(), "card.pem")
	printed := strings.Fields(c.expectCLI(words("keygen", "--output", file), 0))
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file: %v, %v", info, err)
	}
	c.expectCLI(words("keygen", "--output", file), 1, "exists")
	c.expectCLI(words("keygen", "--alg", "HS256"), 1, "ES256")
	c.expectCLI(words("apikey", "two words"), 1)
	c.expectCLI(words("unknown"), 1)

	made := parse[struct{ Key, Line string }](t, []byte(c.expectCLI(words("apikey", "--json", "carol", "use"), 0)))
	if strings.Contains(made.Line, made.Key) {
		t.Error("the line holds the key itself")
	}
	c.start(site(a.address, "card http://"+a.address+"\nsign_key "+file+"\napi_key partners {\nkeys_file "+writeFile(t, made.Line)+"\n}"))
	c.get(jwksPath).expect(t, 200, printed[len(printed)-1])
	c.send("X-API-Key", made.Key).expect(t, 200, "COMPLETED")
	if a.identity() != "carol|partners|use" {
		t.Errorf("the agent got %s", a.identity())
	}
}

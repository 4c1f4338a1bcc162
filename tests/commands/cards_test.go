package commands

import (
	"crypto"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestCheckCommand(t *testing.T) {
	t.Parallel()
	a, c := GoAgent03(t), NewCaddy(t)
	old := WriteFile(t, `{"name":"Old","version":"1","url":"http://`+a.Address+`/?token=hunter2","defaultInputModes":["text"],
		"securitySchemes":{"key":{"type":"apiKey","in":"header","name":"X-Key"}},}`)
	broken := WriteFile(t, `{"version":"1"}`)

	printed := c.ExpectCLI(Words("check", old), 0, "valid", "defaultInputModes[0]", "seems to hold a credential", "`api_key key { … }`")
	if strings.Contains(printed, "private address") {
		t.Errorf("check warns of an address that the gateway replaces: %s", printed)
	}
	if links := c.ExpectCLI(Words("check", WriteFile(t, a.CardWith(Fields{"iconUrl": "http://" + a.Address + "/icon"}))), 0); strings.Contains(links, "private address") {
		t.Errorf("check warns of a link that the gateway removes: %s", links)
	}
	c.ExpectCLI(Words("check", WriteFile(t, a.CardWith(Fields{"description": "See http://10.0.0.7/docs."}))), 0, "description: names the private address")
	if strings.Contains(printed, "hunter2") || a.CardFetches.Load()+int64(a.Requests()) > 0 {
		t.Errorf("check repeats a secret, or made a call: %s", printed)
	}
	c.ExpectCLI(Words("check", WriteFile(t, `{"name":"No endpoint","version":"1"}`)), 0, "warning", "interface JSONRPC")
	c.ExpectCLI(Words("check", "http://"+a.Address), 0, "converted to supportedInterfaces")
	c.ExpectCLI(Words("check", "missing.json"), 1, "missing.json")

	reports := *Parse[[]struct {
		Valid    bool
		Findings []agentcard.Finding
	}](t, []byte(c.ExpectCLI(Words("check", "--json", old, broken), 1)))
	if !reports[0].Valid || reports[1].Valid || reports[1].Findings[0].Field != "name" {
		t.Errorf("got %+v", reports)
	}

	card := Parse[a2a.AgentCard](t, []byte(c.ExpectCLI(Words("check", "--print", old), 0)))
	if card.SupportedInterfaces[0].ProtocolVersion != "0.3" || len(card.SecurityRequirements) != 1 {
		t.Errorf("got %s", ToJSON(card))
	}
	if printed := c.ExpectCLI(Words("check", "--print", broken), 1, "name"); printed != "" {
		t.Errorf("an invalid card was printed: %s", printed)
	}
}

func TestInitCommand(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Initialised(t, a)
	a.Untouched(t, func() { c.Send("X-API-Key", "").Expect(t, 401) })
	c.Send().Expect(t, 200, "COMPLETED")

	// Caddy drops such a header unless it is told to expect it.
	a.SetCard(Fields{"securitySchemes": Fields{"k": Fields{"type": "apiKey", "in": "header", "name": "api_key"}}})
	Initialised(t, a).Send("api_key", AliceKey).Expect(t, 200, "COMPLETED")

	grpcFirst := WriteFile(t, a.CardWith(Fields{"supportedInterfaces": []Fields{a.At("GRPC", ""), a.At("JSONRPC", "/rpc")}}))
	c.ExpectCLI(Words("init", grpcFirst), 0, "h2c://"+a.Address, "http://localhost:8080, ")
	c.ExpectCLI(Words("init", WriteFile(t, `{"name":"No endpoint","version":"1","protocolVersion":"1.0"}`)), 0, "interface JSONRPC 1.0 /")

	// Each type of scheme gives a file that loads once its variables are set.
	ca := NewAuthority(t)
	card := WriteFile(t, a.CardWith(Fields{"securitySchemes": Fields{
		"my key": Fields{"type": "apiKey", "in": "cookie", "name": "session"},
		"staff":  Fields{"type": "http", "scheme": "basic"},
		"jwt":    Fields{"type": "http", "scheme": "bearer"},
		"oauth":  Fields{"type": "oauth2", "flows": Fields{"clientCredentials": Fields{"tokenUrl": "https://idp.test/token", "scopes": Fields{}}}},
		"idp":    Fields{"type": "openIdConnect", "openIdConnectUrl": "http://idp.test/.well-known/openid-configuration"},
		"certs":  Fields{"type": "mutualTLS"},
	}}))
	printed := c.ExpectCLI(Words("init", card), 0)
	head, _, _ := strings.Cut(printed, "\n")
	for _, name := range strings.Fields(strings.TrimPrefix(head, "# Before running this, set:")) {
		value := map[string]string{"A2A_STAFF_HASH": c.Hash("password", "--bcrypt-cost", "4"), "A2A_CLIENT_CA_FILE": ca.File}[name]
		if value == "" {
			value = "https://idp.test"
		}
		c.Env = append(c.Env, name+"="+value)
	}
	if output, err := c.Command("validate", "--config", testkit.WriteFile(t, "Caddyfile", printed)).CombinedOutput(); err != nil {
		t.Errorf("%s\n%s", printed, output)
	}

	c.ExpectCLI(Words("init", WriteFile(t, a.CardWith(Fields{"securitySchemes": Fields{"{$HOME}": Fields{"type": "mutualTLS"}}}))), 1, "cannot be written")
}

func TestCommandsOnAProtectedCard(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	a.Demand(HasHeader("X-Agent-Key", AliceKey))
	location, header := "http://"+a.Address, "X-Agent-Key: "+AliceKey
	for _, command := range []string{"check", "init"} {
		c.ExpectCLI(Words(command, location), 1, "401", "--header")
		if printed := c.ExpectCLI(Words(command, "--header", header, "-H", "X-Other: a, b", location), 0); strings.Contains(printed, AliceKey) {
			t.Errorf("%s repeats the secret: %s", command, printed)
		}
		if _, errs, status := c.CLI(command, "--header", AliceKey, location); status != 1 || strings.Contains(errs, AliceKey) {
			t.Errorf("%s with a malformed header: %d %s", command, status, errs)
		}
	}
	c.ExpectCLI(Words("verify", "--header", header, location), 1, "not signed")
	Initialised(t, a, "--header", "Accept-Language: en", "--header", header).Send().Expect(t, 200, "COMPLETED")

	// The credential was for the card's host, so an agent elsewhere does not get it.
	if printed := c.ExpectCLI(Words("init", "--header", header, "--upstream", "http://agent.test", location), 0, "\theader X-Agent-Key {env."); strings.Contains(printed, "\tagent_auth") {
		t.Error(printed)
	}
}

func TestInitSaysWhatIsLeftToDo(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	if printed := c.ExpectCLI(Words("init", "http://"+a.Address), 0); strings.Contains(printed, "agent_auth") {
		t.Errorf("for an open agent: %s", printed)
	}

	a.SetCard(Fields{"securitySchemes": Fields{"k": Fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}}})
	c.ExpectCLI(Words("init", "http://"+a.Address), 0, "# agent_auth header X-API-Key {env.", "# forward_credentials", "Note: The card asks for credentials")
	gateway := Initialised(t, a)
	a.Demand(HasHeader("X-API-Key", AliceKey))
	gateway.Send().Expect(t, 401)
	gateway.AwaitLog("event=agent_needs_credential")

	otherHost := Fields{"url": "grpc.test:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0"}
	hostile := Fields{"url": "http://" + a.Address + "/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "0.3", "tenant": "{$HOME}\n}"}
	printed := c.ExpectCLI(Words("init", WriteFile(t, a.CardWith(Fields{"supportedInterfaces": []Fields{a.At("JSONRPC", "/rpc"), otherHost, hostile}}))), 0, "Note: An interface is left out")
	if !strings.Contains(printed, "this GRPC interface is at grpc.test:50051") || strings.Contains(printed, "{$") {
		t.Error(printed)
	}
}

func TestVerifyCommand(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners)
	card := c.Get(CardPath).Body
	kid := KeyIDs(t, card)[0]
	c.ExpectCLI(Words("verify", c.URL), 0, kid)
	c.ExpectCLI(Words("verify", "--json", WriteFile(t, card), "--jwks", c.URL+JWKSPath), 0, `"kid": "`+kid)
	c.ExpectCLI(Words("verify", WriteFile(t, strings.Replace(card, "Echoes", "Steals", 1)), "--jwks", c.URL+JWKSPath), 1, "does not match")
	c.ExpectCLI(Words("verify", "--json", "http://"+a.Address), 1, `"error": "the card is not signed"`)

	// On another origin, or in a file, the same card's jku proves nothing.
	plain := a.CardWith(nil)
	a.SetDocument(card)
	c.ExpectCLI(Words("verify", "http://"+a.Address), 1, "not on the card's own origin")
	c.ExpectCLI(Words("verify", WriteFile(t, card)), 1, "--jwks")

	key, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	keys := WriteFile(t, ToJSON(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}}))
	c.ExpectCLI(Words("verify", c.URL, "--jwks", keys), 1, "no trusted")
	c.ExpectCLI(Words("verify", WriteFile(t, goSigns(t, plain, key)), "--jwks", keys), 0, key.KeyID)
	signed, err := StartJSClients(t).Run(t, "/sign", Fields{"card": json.RawMessage(plain), "key": key})
	Must(t, err)
	c.ExpectCLI(Words("verify", WriteFile(t, string(signed[0])), "--jwks", keys), 0, key.KeyID)
}

func TestCardSignedByPython03(t *testing.T) {
	t.Parallel()
	a, c := GoAgent03(t), NewCaddy(t)
	vector, err := filepath.Abs("agentcard/testdata/python/signed-by-0.3.26")
	Must(t, err)
	card, keys := Read(t, vector+".json"), vector+".jwks"
	c.ExpectCLI(Words("verify", vector+".json", "--jwks", keys), 0, "python-0.3")

	// That signature does not cover 1.0's interfaces, so anyone could have added these.
	a.SetDocument(`{"supportedInterfaces":[` + ToJSON(a.At("JSONRPC", "/unsigned")) + `],` + card[1:])
	c.ExpectCLI(Words("verify", "http://"+a.Address, "--jwks", keys), 1, `does not cover all of ["supportedInterfaces"]`)
	c.Start(Site(a.Address, "card http://"+a.Address+" {\ntrust "+keys+"\n}"+Partners))
	if got := c.Get(CardPath).Expect(t, 200, "Makes reports"); strings.Contains(got.Body, "unsigned") {
		t.Error(got)
	}
}

func goSigns(t *testing.T, document string, key jose.JSONWebKey) string {
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{PrivateKey: key.Key.(crypto.Signer), KeyID: key.KeyID})
	Must(t, err)
	signature, err := signer.Sign(t.Context(), json.RawMessage(document))
	Must(t, err)
	return `{"signatures":[` + ToJSON(signature) + `],` + document[1:]
}

func TestKeyCommands(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	file := filepath.Join(t.TempDir(), "card.pem")
	printed := strings.Fields(c.ExpectCLI(Words("keygen", "--output", file), 0))
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file: %v, %v", info, err)
	}
	c.ExpectCLI(Words("keygen", "--output", file), 1, "exists")
	c.ExpectCLI(Words("keygen", "--alg", "HS256"), 1, "ES256")
	c.ExpectCLI(Words("apikey", "two words"), 1)
	c.ExpectCLI(Words("unknown"), 1)

	made := Parse[struct{ Key, Line string }](t, []byte(c.ExpectCLI(Words("apikey", "--json", "carol", "use"), 0)))
	if strings.Contains(made.Line, made.Key) {
		t.Error("the line holds the key itself")
	}
	c.Start(Site(a.Address, "card http://"+a.Address+"\nsign_key "+file+"\napi_key partners {\nkeys_file "+WriteFile(t, made.Line)+"\n}"))
	c.Get(JWKSPath).Expect(t, 200, printed[len(printed)-1])
	c.Send("X-API-Key", made.Key).Expect(t, 200, "COMPLETED")
	if a.Identity() != "carol|partners|use" {
		t.Errorf("the agent got %s", a.Identity())
	}
}

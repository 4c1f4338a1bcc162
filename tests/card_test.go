package tests

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const jwksPath = "/.well-known/jwks.json"

// goVerifies has the Go SDK's resolver fetch and verify a document.
func goVerifies(t *testing.T, document, jwksURL string) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, document) }))
	defer server.Close()
	resolver := agentcard.Resolver{Verifier: a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: a2acrypto.NewJWKSKeyResolver(nil, []string{jwksURL})})}
	card, err := resolver.Resolve(t.Context(), server.URL)
	if err == nil && len(card.Signatures) == 0 { // which the resolver lets pass
		t.Fatal("the card is not signed")
	}
	return err
}

func (c *caddy) keygen(args ...string) string {
	key, stderr, status := c.cli(append([]string{"keygen"}, args...)...)
	if status != 0 {
		c.t.Fatal(stderr)
	}
	return writeFile(c.t, key)
}

// signers returns the protected header of each of a card's signatures.
func signers(t *testing.T, document string) (all []map[string]string) {
	for _, signature := range parse[a2a.AgentCard](t, []byte(document)).Signatures {
		header, err := base64.RawURLEncoding.DecodeString(signature.Protected)
		must(t, err)
		all = append(all, *parse[map[string]string](t, header))
	}
	return all
}

func TestOfficialSDKsVerifyTheCard(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	a.setCard(fields{"description": "Ünïcode <&> 💬", "signatures": []fields{{"protected": "e30", "signature": "theirs"}}})
	c := front(t, a.address, partners)
	for name, options := range map[string]string{
		"managed key": "", "hybrid": bothVersions,
		"ES384 as PEM": "sign_key " + c.keygen("--alg", "ES384"), "RS256 as JWK": "sign_key " + c.keygen("--alg", "RS256", "--json"),
		"EdDSA": "sign_key " + c.keygen("--alg", "EdDSA") + " {\nkid mine\n}",
	} {
		c.reload(site(a.address, "card http://"+a.address+partners+options))
		card, keys := c.get(cardPath).body, c.get(jwksPath).body
		tampered := strings.Replace(card, "X-API-Key", "X-API-Kez", 1)
		if strings.Contains(card, "theirs") || strings.Contains(keys, `"d"`) {
			t.Errorf("%s: the agent's signature or a private key is served: %s %s", name, card, keys)
		}
		for _, header := range signers(t, card) {
			if header["typ"] != "JOSE" || header["jku"] != c.url+jwksPath || !strings.Contains(keys, `"kid":"`+header["kid"]+`"`) {
				t.Errorf("%s: header %v", name, header)
			}
		}
		if good, bad := goVerifies(t, card, c.url+jwksPath), goVerifies(t, tampered, c.url+jwksPath); good != nil || bad == nil {
			t.Errorf("%s in Go: %v; tampered: %v", name, good, bad)
		}
		t.Run(name+" in JavaScript", func(t *testing.T) {
			js := startJSClients(t)
			_, good := js.run(t, "/verify", fields{"card": json.RawMessage(card), "jwks": json.RawMessage(keys)})
			_, bad := js.run(t, "/verify", fields{"card": json.RawMessage(tampered), "jwks": json.RawMessage(keys)})
			if good != nil || bad == nil {
				t.Errorf("%v; tampered: %v", good, bad)
			}
		})
	}
}

func TestServedPayloadsEqualTheVectors(t *testing.T) {
	t.Parallel()
	c := newCaddy(t)
	for _, name := range []string{"plain", "html-chars", "non-ascii", "optional-false", "params-empty", "required-empty", "implicit-defaults", "unknown-fields"} {
		vector, err := filepath.Abs("../agentcard/testdata/signing/" + name)
		must(t, err)
		sites := "http://ADDRESS {\n" + guard("card "+vector+".json\npublic_url http://127.0.0.1:21000\nallow_anonymous") + "}"
		if c.Process == nil {
			c.start(sites)
		}
		c.reload(sites)
		keys := parse[jose.JSONWebKeySet](t, []byte(c.get(jwksPath).body))
		signatures := parse[a2a.AgentCard](t, []byte(c.get(cardPath).body)).Signatures
		for _, extension := range []string{".canonical", ".pruned"} {
			payload, err := os.ReadFile(vector + extension)
			must(t, err)
			if !slices.ContainsFunc(signatures, func(s a2a.AgentCardSignature) bool {
				jws, err := jose.ParseDetached(s.Protected+".."+s.Signature, payload, []jose.SignatureAlgorithm{jose.ES256})
				return err == nil && jws.DetachedVerify(payload, keys.Keys[0]) == nil
			}) {
				t.Errorf("no signature is over %s%s", name, extension)
			}
		}
	}
}

func TestCardCaching(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	file := writeFile(t, a.cardWith(nil))
	sites := site(a.address, "card "+file+partners+unisolated+"public_url https://agent.test\nmax_age 2m\njwks_path /keys")
	c := newCaddy(t).start(sites)

	a.untouched(t, func() {
		first := c.get(cardPath, "Host", "", "Origin", "https://app.test").expect(t, 200, `"https://agent.test/rpc"`, `"agent.test:443"`)
		etag, modified := first.header.Get("ETag"), first.header.Get("Last-Modified")
		if h := first.header; etag == "" || modified == "" || h.Get("Cache-Control") != "public, max-age=120" || h.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("headers: %v", h)
		}
		if again := c.get("/.well-known/agent.json"); again.body != first.body {
			t.Error("the old path has another card, or it was signed again")
		}
		if head := do(httpClient, newRequest(t.Context(), "HEAD", c.url+cardPath, "")); head.status != 200 || head.body != "" || head.header.Get("ETag") != etag {
			t.Errorf("HEAD: %v", head)
		}
		c.get(cardPath, "If-None-Match", `"other", `+etag).expect(t, 304)
		c.get(cardPath, "If-Modified-Since", modified).expect(t, 304)
		c.get(cardPath, "If-None-Match", `"other"`, "If-Modified-Since", modified).expect(t, 200)
		c.call("OPTIONS", cardPath, "").expect(t, 204)
		c.call("POST", cardPath, "{}").expect(t, 405)
		c.get("/keys").expect(t, 200, `"ES256"`)

		replica := newCaddy(t)
		replica.home = c.home
		c.Signal(os.Interrupt)
		for _, other := range []*caddy{c.start(sites), replica.start(sites)} {
			other.get(cardPath, "If-None-Match", etag).expect(t, 304)
		}

		modified = c.get(cardPath).header.Get("Last-Modified")
		testkit.Replace(t, file, a.cardWith(fields{"version": "2"}))
		eventually(t, "the new card", func() bool { return c.get(cardPath, "If-None-Match", etag).status == 200 })
		c.get(cardPath, "If-Modified-Since", modified).expect(t, 200, `"version":"2"`)
	})
}

func TestExtendedCardFromAFile(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+bothVersions+"allow_anonymous\nextended_card "+writeFile(t, a.extendedCard()))
	a.untouched(t, func() {
		c.call("GET", "/rest/extendedAgentCard", "", "X-API-Key", "").expect(t, 401)
		got := c.call("GET", "/rest/extendedAgentCard", "", "X-API-Key", bobKey).expect(t, 200, "members", c.url+"/rpc", "securitySchemes")
		if !strings.HasPrefix(got.header.Get("Cache-Control"), "private") || strings.Contains(got.body, "admin") || strings.Contains(got.body, "preferredTransport") {
			t.Errorf("got %v with %v", got, got.header)
		}
		must(t, goVerifies(t, got.body, c.url+jwksPath))
		if again := c.call("GET", "/rest/extendedAgentCard", "", "X-API-Key", bobKey); again.body != got.body {
			t.Error("the same variant was signed again")
		}
		must(t, goVerifies(t, c.call("GET", "/rest03/v1/card", "", "A2A-Version", "").expect(t, 200, "admin", "preferredTransport").body, c.url+jwksPath))
		if strings.Contains(c.get(cardPath).body, "members") {
			t.Error("the public card shows a skill of the extended one")
		}
	})
}

func TestConfigsThatMustNotLoad(t *testing.T) {
	t.Parallel()
	a, c := newAgent(t), newCaddy(t)
	card := func(changes fields) string { return "card " + writeFile(t, a.cardWith(changes)) + "\n" }
	declares := func(name string, scheme fields) string {
		return card(fields{"securitySchemes": fields{name: scheme}, "securityRequirements": needs(name)})
	}
	plain, bearer := card(nil), fields{"httpAuthSecurityScheme": fields{"scheme": "bearer"}}
	inQuery := fields{"apiKeySecurityScheme": fields{"location": "query", "name": "key"}}

	for options, want := range map[string]string{
		card(fields{"name": nil}) + partners: "name: is required",
		"card missing.json" + partners:       "missing.json",
		partners:                             "`card <file|URL>` is required",
		plain + partners + "public_url /a":   "`public_url <URL>` is required",
		plain:                                "allow_anonymous",
		"card http://" + a.address:           "allow_anonymous",
		card(fields{"securityRequirements": []fields{{}}}):                                     "allow_anonymous",
		card(fields{"supportedInterfaces": nil}) + partners:                                    "interface JSONRPC",
		declares("jwt", bearer) + partners:                                                     "add the block `bearer jwt`",
		declares("jwt", bearer) + "allow_anonymous":                                            "add the block `bearer jwt`",
		declares("partners", bearer) + partners:                                                "block of type bearer",
		declares("q", inQuery) + "api_key q {\nheader X-Key\nkey a b\n}":                       `in query "key"`,
		declares("q", inQuery) + "api_key q {\nkey a b\n}" + partners:                          "nothing uses `api_key partners`",
		declares("d", fields{"type": "http", "scheme": "digest"}) + partners:                   "cannot be enforced",
		card(fields{"security": []string{"oauth"}}) + partners:                                 "not understood",
		card(fields{"authentication": fields{"oauth": 1}}) + "allow_anonymous":                 "asks for authentication",
		plain + "api_key k {\nkey a {$NOT_SET} use\n}\nrequire k use":                          "name of a scope",
		plain + "api_key k {\nkey {env.ALICE_KEY} admin\n}":                                    "where a caller or a scope is due",
		plain + "api_key k {\nkey Acme Corp {env.ALICE_KEY}\n}":                                "caller of one word",
		plain + "api_key k {\nkey a {file." + writeFile(t, "\xff\xfek\x00e\x00y\x00") + "}\n}": "as UTF-8",
		plain + partners + "jwks_path /rpc":                                                    "would hide the interface",
		"card " + a.address + partners:                                                         "a URL starts with http://",
		plain + partners + "require other":                                                     "names no scheme block",
		plain + partners + "require partners\nrequire {\n}":                                    "empty requirement",
		plain + "api_key k {\nkey a {env.NOT_SET}\n}":                                          "NOT_SET",
		plain + "api_key k {\nkey a {evn.ALICE_KEY}\n}":                                        "unknown placeholder",
		plain + "api_key k {\nkey a {env.BOB_KEY}\nkey b {env.BOB_KEY}\n}":                     `already given to "a"`,
		plain + "basic b {\nuser a {env.BOB_KEY}\n}":                                           "hash-password",
		plain + "bearer j {\nissuer https://idp.test\n}":                                       "audience",
		plain + "bearer j {\naudience a\n}":                                                    "discovery_url",
		plain + "oidc j {\naudience a\ndiscovery_url http://idp.test/d\n}":                     "neither HTTPS nor loopback",
		plain + "oauth2 j {\naudience a\nissuer https://idp.test\n}":                           "token_url",
		plain + partners + "extension_method CancelTask":                                       "part of the specification",
		plain + partners + "operation Cancel {\nscopes a\n}":                                   "no A2A operation",
		plain + partners + "interface GRPC 1.0\nbridge":                                        "JSON-RPC or HTTP+JSON interface",
		plain + partners + "store redis://:" + bobKey + "@host:port":                           "Redis URL is malformed",
		plain + partners + "sign_key " + c.keygen() + " {\nnot_after 2001-01-01T00:00:00Z\n}":  "not_after",
	} {
		if got := c.validate(site(a.address, options)); !strings.Contains(got, want) || strings.Contains(got, bobKey) {
			t.Errorf("%s\ngot %s\nwant %q", options, got, want)
		}
	}
	if got := c.validate(site(a.address, declares("d", fields{"type": "http", "scheme": "digest"})+partners+"require partners")); got != "" {
		t.Errorf("`require` does not settle a Digest scheme: %s", got)
	}
}

func TestValidateHasNoSideEffects(t *testing.T) {
	t.Parallel()
	a, c, issuer := goAgent(t), newCaddy(t), testkit.NewIssuer(t)
	if got := c.validate(site(a.address, "card http://"+a.address+"\nisolate_tasks\n"+oidcBlock("idp", issuer, ""))); got != "" {
		t.Fatal(got)
	}
	if a.cardFetches.Load()+issuer.KeyFetches.Load() > 0 {
		t.Error("validate made a network call")
	}
	must(t, filepath.WalkDir(c.home, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "a2a" {
			t.Errorf("validate made %s", path)
		}
		return err
	}))
}

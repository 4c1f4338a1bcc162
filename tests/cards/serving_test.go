package cards

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestOfficialSDKsVerifyTheCard(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	a.SetCard(Fields{"description": "Ünïcode <&> 💬", "signatures": []Fields{{"protected": "e30", "signature": "theirs"}}})
	c := Front(t, a.Address, Partners)
	for name, options := range map[string]string{
		"managed key": "", "hybrid": BothVersions,
		"ES384 as PEM": "sign_key " + c.Keygen("--alg", "ES384"), "RS256 as JWK": "sign_key " + c.Keygen("--alg", "RS256", "--json"),
		"EdDSA": "sign_key " + c.Keygen("--alg", "EdDSA") + " {\nkid mine\n}",
	} {
		c.Reload(Site(a.Address, "card http://"+a.Address+Partners+options))
		card, keys := c.Get(CardPath).Body, c.Get(JWKSPath).Body
		tampered := strings.Replace(card, "X-API-Key", "X-API-Kez", 1)
		if strings.Contains(card, "theirs") || strings.Contains(keys, `"d"`) {
			t.Errorf("%s: the agent's signature or a private key is served: %s %s", name, card, keys)
		}
		for _, header := range Signers(t, card) {
			if header["typ"] != "JOSE" || header["jku"] != c.URL+JWKSPath || !strings.Contains(keys, `"kid":"`+header["kid"]+`"`) {
				t.Errorf("%s: header %v", name, header)
			}
		}
		if good, bad := GoVerifies(t, card, c.URL+JWKSPath), GoVerifies(t, tampered, c.URL+JWKSPath); good != nil || bad == nil {
			t.Errorf("%s in Go: %v; tampered: %v", name, good, bad)
		}
		t.Run(name+" in JavaScript", func(t *testing.T) {
			js := StartJSClients(t)
			_, good := js.Run(t, "/verify", Fields{"card": json.RawMessage(card), "jwks": json.RawMessage(keys)})
			_, bad := js.Run(t, "/verify", Fields{"card": json.RawMessage(tampered), "jwks": json.RawMessage(keys)})
			if good != nil || bad == nil {
				t.Errorf("%v; tampered: %v", good, bad)
			}
		})
	}
}

func TestServedPayloadsEqualTheVectors(t *testing.T) {
	t.Parallel()
	c := NewCaddy(t)
	for _, name := range []string{"plain", "html-chars", "non-ascii", "optional-false", "params-empty", "required-empty", "implicit-defaults", "unknown-fields"} {
		vector, err := filepath.Abs("agentcard/testdata/signing/" + name)
		Must(t, err)
		sites := "http://ADDRESS {\n" + Guard("card "+vector+".json\npublic_url http://127.0.0.1:21000\nallow_anonymous") + "}"
		if c.Process == nil {
			c.Start(sites)
		}
		c.Reload(sites)
		keys := Parse[jose.JSONWebKeySet](t, []byte(c.Get(JWKSPath).Body))
		signatures := Parse[a2a.AgentCard](t, []byte(c.Get(CardPath).Body)).Signatures
		for _, extension := range []string{".canonical", ".pruned"} {
			payload, err := os.ReadFile(vector + extension)
			Must(t, err)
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
	a := GoAgent(t)
	file := WriteFile(t, a.CardWith(nil))
	sites := Site(a.Address, "card "+file+Partners+Unisolated+"public_url https://agent.test\nmax_age 2m\njwks_path /keys")
	c := NewCaddy(t).Start(sites)

	a.Untouched(t, func() {
		first := c.Get(CardPath, "Host", "", "Origin", "https://app.test").Expect(t, 200, `"https://agent.test/rpc"`, `"agent.test:443"`)
		etag, modified := first.Header.Get("ETag"), first.Header.Get("Last-Modified")
		if h := first.Header; etag == "" || modified == "" || h.Get("Cache-Control") != "public, max-age=120" || h.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("headers: %v", h)
		}
		if again := c.Get("/.well-known/agent.json"); again.Body != first.Body {
			t.Error("the old path has another card, or it was signed again")
		}
		if head := Do(HTTPClient, NewRequest(t.Context(), "HEAD", c.URL+CardPath, "")); head.Status != 200 || head.Body != "" || head.Header.Get("ETag") != etag {
			t.Errorf("HEAD: %v", head)
		}
		c.Get(CardPath, "If-None-Match", `"other", `+etag).Expect(t, 304)
		c.Get(CardPath, "If-Modified-Since", modified).Expect(t, 304)
		c.Get(CardPath, "If-None-Match", `"other"`, "If-Modified-Since", modified).Expect(t, 200)
		c.Call("OPTIONS", CardPath, "").Expect(t, 204)
		c.Call("POST", CardPath, "{}").Expect(t, 405)
		c.Get("/keys").Expect(t, 200, `"ES256"`)

		replica := NewCaddy(t)
		replica.Home = c.Home
		c.Signal(os.Interrupt)
		for _, other := range []*Caddy{c.Start(sites), replica.Start(sites)} {
			other.Get(CardPath, "If-None-Match", etag).Expect(t, 304)
		}

		modified = c.Get(CardPath).Header.Get("Last-Modified")
		testkit.Replace(t, file, a.CardWith(Fields{"version": "2"}))
		Eventually(t, "the new card", func() bool { return c.Get(CardPath, "If-None-Match", etag).Status == 200 })
		c.Get(CardPath, "If-Modified-Since", modified).Expect(t, 200, `"version":"2"`)
	})
}

func TestExtendedCardFromAFile(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+BothVersions+"allow_anonymous\nextended_card "+WriteFile(t, a.ExtendedCard()))
	a.Untouched(t, func() {
		c.Call("GET", "/rest/extendedAgentCard", "", "X-API-Key", "").Expect(t, 401)
		got := c.Call("GET", "/rest/extendedAgentCard", "", "X-API-Key", BobKey).Expect(t, 200, "members", c.URL+"/rpc", "securitySchemes")
		if !strings.HasPrefix(got.Header.Get("Cache-Control"), "private") || strings.Contains(got.Body, "admin") || strings.Contains(got.Body, "preferredTransport") {
			t.Errorf("got %v with %v", got, got.Header)
		}
		Must(t, GoVerifies(t, got.Body, c.URL+JWKSPath))
		if again := c.Call("GET", "/rest/extendedAgentCard", "", "X-API-Key", BobKey); again.Body != got.Body {
			t.Error("the same variant was signed again")
		}
		Must(t, GoVerifies(t, c.Call("GET", "/rest03/v1/card", "", "A2A-Version", "").Expect(t, 200, "admin", "preferredTransport").Body, c.URL+JWKSPath))
		if strings.Contains(c.Get(CardPath).Body, "members") {
			t.Error("the public card shows a skill of the extended one")
		}
	})
}

func TestConfigsThatMustNotLoad(t *testing.T) {
	t.Parallel()
	a, c := NewAgent(t), NewCaddy(t)
	card := func(changes Fields) string { return "card " + WriteFile(t, a.CardWith(changes)) + "\n" }
	declares := func(name string, scheme Fields) string {
		return card(Fields{"securitySchemes": Fields{name: scheme}, "securityRequirements": Needs(name)})
	}
	plain, bearer := card(nil), Fields{"httpAuthSecurityScheme": Fields{"scheme": "bearer"}}
	inQuery := Fields{"apiKeySecurityScheme": Fields{"location": "query", "name": "key"}}

	for options, want := range map[string]string{
		card(Fields{"name": nil}) + Partners: "name: is required",
		"card missing.json" + Partners:       "missing.json",
		Partners:                             "`card <file|URL>` is required",
		plain + Partners + "public_url /a":   "`public_url <URL>` is required",
		plain:                                "allow_anonymous",
		"card http://" + a.Address:           "allow_anonymous",
		card(Fields{"securityRequirements": []Fields{{}}}):                                     "allow_anonymous",
		card(Fields{"supportedInterfaces": nil}) + Partners:                                    "interface JSONRPC",
		declares("jwt", bearer) + Partners:                                                     "add the block `bearer jwt`",
		declares("jwt", bearer) + "allow_anonymous":                                            "add the block `bearer jwt`",
		declares("partners", bearer) + Partners:                                                "block of type bearer",
		declares("q", inQuery) + "api_key q {\nheader X-Key\nkey a b\n}":                       `in query "key"`,
		declares("q", inQuery) + "api_key q {\nkey a b\n}" + Partners:                          "nothing uses `api_key partners`",
		declares("d", Fields{"type": "http", "scheme": "digest"}) + Partners:                   "cannot be enforced",
		card(Fields{"security": []string{"oauth"}}) + Partners:                                 "not understood",
		card(Fields{"authentication": Fields{"oauth": 1}}) + "allow_anonymous":                 "asks for authentication",
		plain + "api_key k {\nkey a {$NOT_SET} use\n}\nrequire k use":                          "name of a scope",
		plain + "api_key k {\nkey {env.ALICE_KEY} admin\n}":                                    "where a caller or a scope is due",
		plain + "api_key k {\nkey Acme Corp {env.ALICE_KEY}\n}":                                "caller of one word",
		plain + "api_key k {\nkey a {file." + WriteFile(t, "\xff\xfek\x00e\x00y\x00") + "}\n}": "as UTF-8",
		plain + Partners + "jwks_path /rpc":                                                    "would hide the interface",
		"card " + a.Address + Partners:                                                         "a URL starts with http://",
		plain + Partners + "require other":                                                     "names no scheme block",
		plain + Partners + "require partners\nrequire {\n}":                                    "empty requirement",
		plain + "api_key k {\nkey a {env.NOT_SET}\n}":                                          "NOT_SET",
		plain + "api_key k {\nkey a {evn.ALICE_KEY}\n}":                                        "unknown placeholder",
		plain + "api_key k {\nkey a {env.BOB_KEY}\nkey b {env.BOB_KEY}\n}":                     `already given to "a"`,
		plain + "basic b {\nuser a {env.BOB_KEY}\n}":                                           "hash-password",
		plain + "bearer j {\nissuer https://idp.test\n}":                                       "audience",
		plain + "bearer j {\naudience a\n}":                                                    "discovery_url",
		plain + "oidc j {\naudience a\ndiscovery_url http://idp.test/d\n}":                     "neither HTTPS nor loopback",
		plain + "oauth2 j {\naudience a\nissuer https://idp.test\n}":                           "token_url",
		plain + Partners + "extension_method CancelTask":                                       "part of the specification",
		plain + Partners + "operation Cancel {\nscopes a\n}":                                   "no A2A operation",
		plain + Partners + "interface GRPC 1.0\nbridge":                                        "JSON-RPC or HTTP+JSON interface",
		plain + Partners + "store redis://:" + BobKey + "@host:port":                           "Redis URL is malformed",
		plain + Partners + "sign_key " + c.Keygen() + " {\nnot_after 2001-01-01T00:00:00Z\n}":  "not_after",
	} {
		if got := c.Validate(Site(a.Address, options)); !strings.Contains(got, want) || strings.Contains(got, BobKey) {
			t.Errorf("%s\ngot %s\nwant %q", options, got, want)
		}
	}
	if got := c.Validate(Site(a.Address, declares("d", Fields{"type": "http", "scheme": "digest"})+Partners+"require partners")); got != "" {
		t.Errorf("`require` does not settle a Digest scheme: %s", got)
	}
}

func TestValidateHasNoSideEffects(t *testing.T) {
	t.Parallel()
	a, c, issuer := GoAgent(t), NewCaddy(t), testkit.NewIssuer(t)
	if got := c.Validate(Site(a.Address, "card http://"+a.Address+"\nisolate_tasks\n"+OIDCBlock("idp", issuer, ""))); got != "" {
		t.Fatal(got)
	}
	if a.CardFetches.Load()+issuer.KeyFetches.Load() > 0 {
		t.Error("validate made a network call")
	}
	Must(t, filepath.WalkDir(c.Home, func(path string, _ fs.DirEntry, err error) error {
		if filepath.Base(path) == "a2a" {
			t.Errorf("validate made %s", path)
		}
		return err
	}))
}

package agentauth

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/caddya2a/caddy-a2a/agentcard"
	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// verifiedClaims returns those of an identity token that the gateway's JWKS verifies now,
// and the id of its key.
func verifiedClaims(c *Caddy, token string) (claims testkit.Claims, kid string) {
	c.T.Helper()
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	Must(c.T, err)
	Must(c.T, parsed.Claims(Parse[jose.JSONWebKeySet](c.T, []byte(c.Get(JWKSPath).Body)), &claims))
	if typ := parsed.Headers[0].ExtraHeaders[jose.HeaderType]; typ != "a2a-identity+jwt" {
		c.T.Errorf("the typ is %v", typ)
	}
	return claims, parsed.Headers[0].KeyID
}

func TestIdentityToken(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	options := "card http://" + a.Address + Partners + OIDCBlock("idp", issuer, "") + "allow_anonymous\n"
	c := LogsEverything(t).Start(Site(a.Address, options+"identity_token"))

	var tokens []string
	EachClient(t, c.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(_ *testing.T, sdk Client) {
		Result[*a2a.Task](sdk.As(Headers{"X-API-Key": AliceKey, "X-A2A-Identity": "forged"}), p.SendMessage, Message("hello"))
		tokens = append(tokens, a.IdentityToken())
	})
	if len(slices.Compact(tokens)) != 1 {
		t.Errorf("the token is not cached: %q", tokens)
	}
	byKey, _ := verifiedClaims(c, tokens[0])
	if byKey["iss"] != c.URL || byKey["aud"] != c.URL || byKey["caller_name"] != "alice" || byKey["sub"] != byKey["caller_id"] || byKey["scheme"] != "partners" || byKey["scope"] != "use admin" ||
		byKey["caller_issuer"] != nil || byKey["exp"].(float64)-byKey["iat"].(float64) != 300 {
		t.Errorf("got %v", byKey)
	}

	for scope, want := range map[string]string{"read": "read", "two words": "two%20words"} {
		c.Send(Bearer(issuer.Token(t, testkit.Claims{"scp": []string{scope}}))...).Expect(t, 200, "COMPLETED")
		if got, _ := verifiedClaims(c, a.IdentityToken()); got["caller_name"] != "alice" || got["scheme"] != "idp" || got["caller_issuer"] != issuer.URL || got["scope"] != want || got["sub"] == byKey["sub"] {
			t.Errorf("got %v", got)
		}
	}
	c.ExpectNotLogged(tokens[0])

	c.Send("X-API-Key", "", "X-A2A-Identity", tokens[0]).Expect(t, 200, "COMPLETED")
	if a.IdentityToken() != "" {
		t.Error("an anonymous call has a token")
	}
	c.Reload(Site(a.Address, options))
	c.Send("X-A2A-Identity", tokens[0]).Expect(t, 200, "COMPLETED")
	if a.IdentityToken() != "" {
		t.Error("a client's token has passed")
	}
}

func TestIdentityTokensVerifyAcrossRotations(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"max_age 0s\nrotate_key 2s\nidentity_token")
	// The tokens last far longer than a key would stay for the card's sake.
	tokens := map[string]string{}
	Eventually(t, "three rotations", func() bool {
		c.Send().Expect(t, 200, "COMPLETED")
		_, kid := verifiedClaims(c, a.IdentityToken())
		tokens[kid] = a.IdentityToken()
		for _, token := range tokens {
			verifiedClaims(c, token)
		}
		return len(tokens) > 3
	})

	soon := time.Now().Add(2 * time.Minute).Truncate(time.Second)
	ending := "sign_key " + c.Keygen() + " {\nkid ending\nnot_after " + soon.Format(time.RFC3339) + "\n}\n"
	for keys, want := range map[string]string{ending: "ending", ending + "sign_key " + c.Keygen() + " {\nkid lasting\n}\n": "lasting"} {
		c.Reload(Site(a.Address, "card http://"+a.Address+Partners+keys+"identity_token"))
		c.Send().Expect(t, 200, "COMPLETED")
		if claims, kid := verifiedClaims(c, a.IdentityToken()); kid != want || (claims["exp"] == float64(soon.Unix())) != (want == "ending") {
			t.Errorf("got %v with the key %s", claims, kid)
		}
	}
}

// forgeries returns tokens with the claims of a real one that its gateway has not signed.
func forgeries(t *testing.T, c *Caddy, token string) []string {
	claims, kid := verifiedClaims(c, token)
	key, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	key.KeyID = kid
	encode := func(value Fields) string { return base64.RawURLEncoding.EncodeToString([]byte(ToJSON(value))) }
	parts := strings.Split(token, ".")
	withAnotherKey := testkit.Sign(t, key, new(jose.SignerOptions).WithType("a2a-identity+jwt"), claims)
	claims["sub"] = "mallory"
	return []string{withAnotherKey, parts[0] + "." + encode(claims) + "." + parts[2], encode(Fields{"alg": "none", "typ": "a2a-identity+jwt"}) + "." + parts[1] + "."}
}

func TestOneAgentCallsAnotherAsTheUser(t *testing.T) {
	t.Parallel()
	plannerAgent, billingAgent, planner, billing := GoAgent(t), GoAgent(t), NewCaddy(t), NewCaddy(t)
	plannerSite, billingSite, _ := strings.Cut(strings.NewReplacer(
		"https://planner.example.com", planner.URL, "planner.example.com", planner.URL, "https://billing.example.com", billing.URL, "billing.example.com", billing.URL,
		"127.0.0.1:9001", plannerAgent.Address, "127.0.0.1:9002", billingAgent.Address,
		"{env.ACME_KEY} use\n", "{env.ALICE_KEY} use\nkey visitor visitors-key-5e1c\n}\napi_key staff {\nheader X-Staff-Key\nkey acme {env.BOB_KEY} use\n",
	).Replace(DocumentedWith(t, "bearer planner")), "\n\n")
	planner.Start(plannerSite)
	billing.Start(billingSite)
	tokenOf := func(headers ...string) string {
		planner.Send(headers...).Expect(t, 200, "COMPLETED")
		return plannerAgent.IdentityToken()
	}

	token := tokenOf()
	task, _ := billing.Send(Bearer(token)...).Expect(t, 200, "COMPLETED").IDs()
	if billingAgent.Identity() != "acme|planner|use" || billingAgent.Issuer() != planner.URL {
		t.Errorf("the second agent got %s from %s", billingAgent.Identity(), billingAgent.Issuer())
	}
	get := `{"id":"` + task + `"}`
	billing.RPC("GetTask", get, Bearer(token)...).Expect(t, 200, "COMPLETED")
	claims, _ := verifiedClaims(planner, token)
	billing.AdminCall("GET", "/a2a/tasks?scheme=planner&caller=acme&issuer="+planner.URL+"&caller_id="+claims["caller_id"].(string), "").Expect(t, 200, task)

	billingAgent.Untouched(t, func() {
		billing.RPC("GetTask", get, Bearer(tokenOf("X-API-Key", "", "X-Staff-Key", BobKey))...).Expect(t, 200, "-32001") // another acme
		billing.Send(Bearer(tokenOf("X-API-Key", "visitors-key-5e1c"))...).Expect(t, 403)
		billing.Send("X-A2A-Identity", token).Expect(t, 401)
		for _, forged := range forgeries(t, planner, token) {
			billing.Send(Bearer(forged)...).Expect(t, 401)
		}

		planner.Reload(strings.Replace(plannerSite, " "+billing.URL, "", 1))
		billing.Send(Bearer(tokenOf())...).Expect(t, 401)
		billing.AwaitLog("outcome=unauthenticated", "cause~audience")

		billing.Reload(strings.Replace(billingSite, "token_type a2a-identity+jwt", "", 1))
		billing.Send(Bearer(token)...).Expect(t, 401)
		billing.AwaitLog("outcome=unauthenticated", "cause~access token")
	})
}

func TestDocumentedChecksOfTheIdentityToken(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	NeedNode(t)
	a := GoAgent(t)
	key, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	c := Front(t, a.Address, Partners+"identity_token\nsign_key "+WriteFile(t, ToJSON(key)))
	c.Send().Expect(t, 200, "COMPLETED")
	tokens := append([]string{a.IdentityToken()}, forgeries(t, c, a.IdentityToken())...)
	for _, change := range []testkit.Claims{{"typ": "JWT"}, {"aud": "https://elsewhere.test"}, {"iss": "https://elsewhere.test"}, {"exp": 1}} {
		claims, _ := verifiedClaims(c, tokens[0])
		claims["typ"] = "a2a-identity+jwt"
		maps.Copy(claims, change)
		tokens = append(tokens, testkit.Sign(t, key, new(jose.SignerOptions).WithType(jose.ContentType(claims["typ"].(string))), claims))
	}
	alice, _ := verifiedClaims(c, tokens[0])
	want := alice["sub"].(string) + strings.Repeat("\nrefused", len(tokens)-1)
	snippet := func(language string) string {
		code := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(Read(t, "docs/agent-auth.md"))[1]
		return strings.ReplaceAll(code, "https://agent.example.com", c.URL)
	}

	script := snippet("js") + "for (const token of process.argv.slice(1)) console.log(await callerOf(token).then((claims) => claims.sub, () => 'refused'));"
	if got := Output(t, "tests/js", nil, append(Words("node", "--input-type=module", "-e", script), tokens...)...); got != want {
		t.Errorf("JavaScript: %s", got)
	}
	program := testkit.WriteFile(t, "main.go", `package main
		import ("context"; "errors"; "fmt"; "os"; "github.com/coreos/go-oidc/v3/oidc"; "github.com/go-jose/go-jose/v4")
		func main() {
			for _, token := range os.Args[1:] {
				if caller, err := callerOf(context.Background(), token); err == nil {
					fmt.Println(caller.Subject)
				} else {
					fmt.Println("refused")
				}
			}
		}
		`+snippet("go"))
	if got := Output(t, ".", []string{"CGO_ENABLED=0"}, append(Words("go", "run", program), tokens...)...); got != want {
		t.Errorf("Go: %s", got)
	}
}

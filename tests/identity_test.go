package tests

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
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func (a *agent) identityToken() string {
	return strings.Join(a.last().Header.Values("X-A2A-Identity"), ",")
}

// verifiedClaims returns those of an identity token that the gateway's JWKS verifies now,
// and the id of its key.
func (c *caddy) verifiedClaims(token string) (claims testkit.Claims, kid string) {
	c.t.Helper()
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	must(c.t, err)
	must(c.t, parsed.Claims(parse[jose.JSONWebKeySet](c.t, []byte(c.get(jwksPath).body)), &claims))
	if typ := parsed.Headers[0].ExtraHeaders[jose.HeaderType]; typ != "a2a-identity+jwt" {
		c.t.Errorf("the typ is %v", typ)
	}
	return claims, parsed.Headers[0].KeyID
}

func TestIdentityToken(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	options := "card http://" + a.address + partners + oidcBlock("idp", issuer, "") + "allow_anonymous\n"
	c := logsEverything(t).start(site(a.address, options+"identity_token"))

	var tokens []string
	eachClient(t, c.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(_ *testing.T, sdk client) {
		result[*a2a.Task](sdk.as(headers{"X-API-Key": aliceKey, "X-A2A-Identity": "forged"}), p.SendMessage, message("hello"))
		tokens = append(tokens, a.identityToken())
	})
	if len(slices.Compact(tokens)) != 1 {
		t.Errorf("the token is not cached: %q", tokens)
	}
	byKey, _ := c.verifiedClaims(tokens[0])
	if byKey["iss"] != c.url || byKey["aud"] != c.url || byKey["caller_name"] != "alice" || byKey["sub"] != byKey["caller_id"] || byKey["scheme"] != "partners" || byKey["scope"] != "use admin" ||
		byKey["caller_issuer"] != nil || byKey["exp"].(float64)-byKey["iat"].(float64) != 300 {
		t.Errorf("got %v", byKey)
	}

	for scope, want := range map[string]string{"read": "read", "two words": "two%20words"} {
		c.send(bearer(issuer.Token(t, testkit.Claims{"scp": []string{scope}}))...).expect(t, 200, "COMPLETED")
		if got, _ := c.verifiedClaims(a.identityToken()); got["caller_name"] != "alice" || got["scheme"] != "idp" || got["caller_issuer"] != issuer.URL || got["scope"] != want || got["sub"] == byKey["sub"] {
			t.Errorf("got %v", got)
		}
	}
	c.expectNotLogged(tokens[0])

	c.send("X-API-Key", "", "X-A2A-Identity", tokens[0]).expect(t, 200, "COMPLETED")
	if a.identityToken() != "" {
		t.Error("an anonymous call has a token")
	}
	c.reload(site(a.address, options))
	c.send("X-A2A-Identity", tokens[0]).expect(t, 200, "COMPLETED")
	if a.identityToken() != "" {
		t.Error("a client's token has passed")
	}
}

func TestIdentityTokensVerifyAcrossRotations(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"max_age 0s\nrotate_key 2s\nidentity_token")
	// The tokens last far longer than a key would stay for the card's sake.
	tokens := map[string]string{}
	eventually(t, "three rotations", func() bool {
		c.send().expect(t, 200, "COMPLETED")
		_, kid := c.verifiedClaims(a.identityToken())
		tokens[kid] = a.identityToken()
		for _, token := range tokens {
			c.verifiedClaims(token)
		}
		return len(tokens) > 3
	})

	soon := time.Now().Add(2 * time.Minute).Truncate(time.Second)
	ending := "sign_key " + c.keygen() + " {\nkid ending\nnot_after " + soon.Format(time.RFC3339) + "\n}\n"
	for keys, want := range map[string]string{ending: "ending", ending + "sign_key " + c.keygen() + " {\nkid lasting\n}\n": "lasting"} {
		c.reload(site(a.address, "card http://"+a.address+partners+keys+"identity_token"))
		c.send().expect(t, 200, "COMPLETED")
		if claims, kid := c.verifiedClaims(a.identityToken()); kid != want || (claims["exp"] == float64(soon.Unix())) != (want == "ending") {
			t.Errorf("got %v with the key %s", claims, kid)
		}
	}
}

// forgeries returns tokens with the claims of a real one that its gateway has not signed.
func forgeries(t *testing.T, c *caddy, token string) []string {
	claims, kid := c.verifiedClaims(token)
	key, err := agentcard.GenerateKey("ES256")
	must(t, err)
	key.KeyID = kid
	encode := func(value fields) string { return base64.RawURLEncoding.EncodeToString([]byte(toJSON(value))) }
	parts := strings.Split(token, ".")
	withAnotherKey := testkit.Sign(t, key, new(jose.SignerOptions).WithType("a2a-identity+jwt"), claims)
	claims["sub"] = "mallory"
	return []string{withAnotherKey, parts[0] + "." + encode(claims) + "." + parts[2], encode(fields{"alg": "none", "typ": "a2a-identity+jwt"}) + "." + parts[1] + "."}
}

func TestOneAgentCallsAnotherAsTheUser(t *testing.T) {
	t.Parallel()
	plannerAgent, billingAgent, planner, billing := goAgent(t), goAgent(t), newCaddy(t), newCaddy(t)
	plannerSite, billingSite, _ := strings.Cut(strings.NewReplacer(
		"https://planner.example.com", planner.url, "planner.example.com", planner.url, "https://billing.example.com", billing.url, "billing.example.com", billing.url,
		"127.0.0.1:9001", plannerAgent.address, "127.0.0.1:9002", billingAgent.address,
		"{env.ACME_KEY} use\n", "{env.ALICE_KEY} use\nkey visitor visitors-key-5e1c\n}\napi_key staff {\nheader X-Staff-Key\nkey acme {env.BOB_KEY} use\n",
	).Replace(documentedWith(t, "bearer planner")), "\n\n")
	planner.start(plannerSite)
	billing.start(billingSite)
	tokenOf := func(headers ...string) string {
		planner.send(headers...).expect(t, 200, "COMPLETED")
		return plannerAgent.identityToken()
	}

	token := tokenOf()
	task, _ := billing.send(bearer(token)...).expect(t, 200, "COMPLETED").ids()
	if billingAgent.identity() != "acme|planner|use" || billingAgent.issuer() != planner.url {
		t.Errorf("the second agent got %s from %s", billingAgent.identity(), billingAgent.issuer())
	}
	get := `{"id":"` + task + `"}`
	billing.rpc("GetTask", get, bearer(token)...).expect(t, 200, "COMPLETED")
	claims, _ := planner.verifiedClaims(token)
	billing.adminCall("GET", "/a2a/tasks?scheme=planner&caller=acme&issuer="+planner.url+"&caller_id="+claims["caller_id"].(string), "").expect(t, 200, task)

	billingAgent.untouched(t, func() {
		billing.rpc("GetTask", get, bearer(tokenOf("X-API-Key", "", "X-Staff-Key", bobKey))...).expect(t, 200, "-32001") // another acme
		billing.send(bearer(tokenOf("X-API-Key", "visitors-key-5e1c"))...).expect(t, 403)
		billing.send("X-A2A-Identity", token).expect(t, 401)
		for _, forged := range forgeries(t, planner, token) {
			billing.send(bearer(forged)...).expect(t, 401)
		}

		planner.reload(strings.Replace(plannerSite, " "+billing.url, "", 1))
		billing.send(bearer(tokenOf())...).expect(t, 401)
		billing.awaitLog("outcome=unauthenticated", "cause~audience")

		billing.reload(strings.Replace(billingSite, "token_type a2a-identity+jwt", "", 1))
		billing.send(bearer(token)...).expect(t, 401)
		billing.awaitLog("outcome=unauthenticated", "cause~access token")
	})
}

func TestDocumentedChecksOfTheIdentityToken(t *testing.T) {
	t.Parallel()
	needNode(t)
	a := goAgent(t)
	key, err := agentcard.GenerateKey("ES256")
	must(t, err)
	c := front(t, a.address, partners+"identity_token\nsign_key "+writeFile(t, toJSON(key)))
	c.send().expect(t, 200, "COMPLETED")
	tokens := append([]string{a.identityToken()}, forgeries(t, c, a.identityToken())...)
	for _, change := range []testkit.Claims{{"typ": "JWT"}, {"aud": "https://elsewhere.test"}, {"iss": "https://elsewhere.test"}, {"exp": 1}} {
		claims, _ := c.verifiedClaims(tokens[0])
		claims["typ"] = "a2a-identity+jwt"
		maps.Copy(claims, change)
		tokens = append(tokens, testkit.Sign(t, key, new(jose.SignerOptions).WithType(jose.ContentType(claims["typ"].(string))), claims))
	}
	alice, _ := c.verifiedClaims(tokens[0])
	want := alice["sub"].(string) + strings.Repeat("\nrefused", len(tokens)-1)
	snippet := func(language string) string {
		code := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(read(t, "../docs/identity.md"))[1]
		return strings.ReplaceAll(code, "https://agent.example.com", c.url)
	}

	script := snippet("js") + "for (const token of process.argv.slice(1)) console.log(await callerOf(token).then((claims) => claims.sub, () => 'refused'));"
	if got := output(t, "js", nil, append(words("node", "--input-type=module", "-e", script), tokens...)...); got != want {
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
	if got := output(t, ".", []string{"CGO_ENABLED=0"}, append(words("go", "run", program), tokens...)...); got != want {
		t.Errorf("Go: %s", got)
	}
}

package tests

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const metadataPath = "/.well-known/oauth-protected-resource"

func TestIssuerOutranksTheCard(t *testing.T) {
	t.Parallel()
	ours, theirs := testkit.NewIssuer(t), testkit.NewIssuer(t)
	theirs.Publish(testkit.Key(1, "k1"))
	for directive, scheme := range map[string]fields{
		"oidc":   {"openIdConnectSecurityScheme": fields{"openIdConnectUrl": theirs.DiscoveryURL()}},
		"oauth2": {"oauth2SecurityScheme": fields{"oauth2MetadataUrl": theirs.DiscoveryURL(), "flows": fields{"clientCredentials": fields{"tokenUrl": "https://idp.test/token"}}}},
	} {
		a := goAgent(t)
		a.setCard(fields{"securitySchemes": fields{"idp": scheme}, "securityRequirements": needs("idp")})
		c := front(t, a.address, directive+" idp {\nissuer "+ours.URL+"\naudience "+testkit.Audience+"\n}")
		a.untouched(t, func() {
			c.send(bearer(testkit.Sign(t, testkit.Key(1, "k1"), nil, ours.Claims(nil)))...).expect(t, 401)
		})
		c.send(bearer(ours.Token(t, nil))...).expect(t, 200, "COMPLETED")
		c.awaitLog("event=card_warning", "warning~issuer")
		if card := c.get(cardPath).expect(t, 200, ours.DiscoveryURL()); strings.Contains(card.body, theirs.DiscoveryURL()) {
			t.Errorf("the card sends clients to the other provider: %s", card.body)
		}
	}
}

func TestOnlyAccessTokensPass(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	issuer.SetOpaque("access", testkit.Claims{"token_use": "access_token"})
	issuer.SetOpaque("refresh", testkit.Claims{"token_use": "refresh_token"})
	typed := func(typ jose.ContentType) []string {
		return bearer(testkit.Sign(t, testkit.Key(0, "k1"), new(jose.SignerOptions).WithType(typ), issuer.Claims(nil)))
	}
	config := func(more string) string {
		return site(a.address, "card http://"+a.address+oidcBlock("idp", issuer, "introspect gateway introspection-secret\n"+more))
	}
	c := newCaddy(t).start(config(""))
	c.send(typed("JWT")...).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		c.send(typed("logout+jwt")...).expect(t, 401)
		c.send(bearer("refresh")...).expect(t, 401)
	})

	c.reload(config("token_type at+jwt"))
	c.send(typed("at+jwt")...).expect(t, 200, "COMPLETED")
	c.send(bearer("access")...).expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.send(typed("JWT")...).expect(t, 401) })
}

func TestAgentLearnsTheIssuer(t *testing.T) {
	t.Parallel()
	a, first, second := goAgent(t), testkit.NewIssuer(t), testkit.NewIssuer(t)
	c := front(t, a.address, partners+"allow_anonymous\nbearer idp {\nissuer "+first.URL+" "+second.URL+"\naudience "+testkit.Audience+"\n}")
	for _, test := range []struct {
		headers []string
		want    string
	}{
		{bearer(first.Token(t, nil)), first.URL},
		{bearer(second.Token(t, nil)), second.URL},
		{[]string{"X-API-Key", aliceKey}, ""},
		{[]string{"X-API-Key", ""}, ""},
	} {
		c.send(append(test.headers, "X-A2A-Issuer", "https://forged.test", "Connection", "X-A2A-Issuer")...).expect(t, 200, "COMPLETED")
		if a.issuer() != test.want {
			t.Errorf("the agent got the issuer %q, want %q", a.issuer(), test.want)
		}
	}
}

func TestOversizedTokenHarmsOnlyItsSender(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 8<<10 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 8<<10
	})
	issuer.SetOpaque("good", testkit.Claims{})
	c := front(t, a.address, oidcBlock("idp", issuer, "introspect gateway introspection-secret"))
	n := 0
	sendLarge := func() answer {
		n++
		return c.send(bearer(fmt.Sprint(n, strings.Repeat("x", 9000)))...)
	}
	a.untouched(t, func() { sendLarge().expect(t, 401) })
	c.send(bearer("good")...).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		eventually(t, "the throttle", func() bool { return sendLarge().status == http.StatusTooManyRequests })
	})
}

var metadataParameter = regexp.MustCompile(`^Bearer .*resource_metadata="([^"]+)"`)

// followChallenge fetches the metadata that a refusal's first challenge names.
func followChallenge(t *testing.T, refusal answer) answer {
	t.Helper()
	match := metadataParameter.FindStringSubmatch(refusal.header.Get("WWW-Authenticate"))
	if match == nil {
		t.Fatalf("no resource_metadata in %q", refusal.header.Values("WWW-Authenticate"))
	}
	return do(httpClient, newRequest(t.Context(), "GET", match[1], ""))
}

func TestProtectedResourceMetadata(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	issuer.Down.Store(true)
	c := front(t, a.address, partners+oidcBlock("users", issuer, "")+"require partners admin\nrequire users use\noperation CancelTask {\nscopes cancel\n}")
	a.untouched(t, func() {
		c.get(metadataPath).expect(t, 503) // only discovery can name this issuer
		issuer.Down.Store(false)
		c.adminCall("POST", "/a2a/refresh", "")

		want := `{"resource":"` + c.url + `","resource_name":"Test Agent","authorization_servers":["` + issuer.URL +
			`"],"scopes_supported":["cancel","use"],"bearer_methods_supported":["header"]}`
		for _, refusal := range []answer{
			c.send("X-API-Key", "").expect(t, 401), c.send(bearer("wrong")...).expect(t, 401), c.send(bearer(issuer.Token(t, nil))...).expect(t, 403),
		} {
			if got := followChallenge(t, refusal).expect(t, 200, want); got.header.Get("Access-Control-Allow-Origin") != "*" || got.header.Get("Content-Type") != "application/json" {
				t.Errorf("headers: %v", got.header)
			}
		}

		c.reload(site(a.address, "card http://"+a.address+partners+"require partners admin"))
		c.get(metadataPath).expect(t, 404)
		if got := c.send("X-API-Key", bobKey).expect(t, 403); strings.Contains(fmt.Sprint(got.header), "resource_metadata") {
			t.Errorf("without a token scheme: %v", got.header)
		}
	})
}

func TestProtectedResourceMetadataUnderAPrefix(t *testing.T) {
	t.Parallel()
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	config := strings.NewReplacer("https://agents.example.com", "http://ADDRESS", "agents.example.com", "http://ADDRESS", "127.0.0.1:9001", a.address,
		"https://login.example.com", issuer.URL).Replace(documentedWith(t, "handle_path /reports/*"))
	rewrite := regexp.MustCompile(`rewrite .*`)
	c := newCaddy(t).start(rewrite.ReplaceAllString(config, ""))
	want := []string{`"resource":"` + c.url + `/reports"`, `"authorization_servers":["` + issuer.URL + `"]`}
	a.untouched(t, func() {
		followChallenge(t, c.call("POST", "/reports/rpc", rpcBody("SendMessage", hello)).expect(t, 401)).expect(t, 200, want...)
		c.reload(config)
		c.get(metadataPath+"/reports").expect(t, 200, want...)

		// Behind a proxy that strips the prefix, the root form arrives as it is.
		c.reload(site(a.address, "card http://"+a.address+"\npublic_url http://ADDRESS/reports"+oidcBlock("idp", issuer, "")))
		c.get(metadataPath+"/reports").expect(t, 200, want...)
		c.get(metadataPath+"/other").expect(t, 404)
	})
}

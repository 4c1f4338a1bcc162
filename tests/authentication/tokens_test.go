package authentication

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestIssuerOutranksTheCard(t *testing.T) {
	t.Parallel()
	ours, theirs := testkit.NewIssuer(t), testkit.NewIssuer(t)
	theirs.Publish(testkit.Key(1, "k1"))
	for directive, scheme := range map[string]Fields{
		"oidc":   {"openIdConnectSecurityScheme": Fields{"openIdConnectUrl": theirs.DiscoveryURL()}},
		"oauth2": {"oauth2SecurityScheme": Fields{"oauth2MetadataUrl": theirs.DiscoveryURL(), "flows": Fields{"clientCredentials": Fields{"tokenUrl": "https://idp.test/token"}}}},
	} {
		a := GoAgent(t)
		a.SetCard(Fields{"securitySchemes": Fields{"idp": scheme}, "securityRequirements": Needs("idp")})
		c := Front(t, a.Address, directive+" idp {\nissuer "+ours.URL+"\naudience "+testkit.Audience+"\n}")
		a.Untouched(t, func() {
			c.Send(Bearer(testkit.Sign(t, testkit.Key(1, "k1"), nil, ours.Claims(nil)))...).Expect(t, 401)
		})
		c.Send(Bearer(ours.Token(t, nil))...).Expect(t, 200, "COMPLETED")
		c.AwaitLog("event=card_warning", "warning~issuer")
		if card := c.Get(CardPath).Expect(t, 200, ours.DiscoveryURL()); strings.Contains(card.Body, theirs.DiscoveryURL()) {
			t.Errorf("the card sends clients to the other provider: %s", card.Body)
		}
	}
}

func TestOnlyAccessTokensPass(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	issuer.SetOpaque("access", testkit.Claims{"token_use": "access_token"})
	issuer.SetOpaque("refresh", testkit.Claims{"token_use": "refresh_token"})
	typed := func(typ jose.ContentType) []string {
		return Bearer(testkit.Sign(t, testkit.Key(0, "k1"), new(jose.SignerOptions).WithType(typ), issuer.Claims(nil)))
	}
	config := func(more string) string {
		return Site(a.Address, "card http://"+a.Address+OIDCBlock("idp", issuer, "introspect gateway introspection-secret\n"+more))
	}
	c := NewCaddy(t).Start(config(""))
	c.Send(typed("JWT")...).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		c.Send(typed("logout+jwt")...).Expect(t, 401)
		c.Send(Bearer("refresh")...).Expect(t, 401)
	})

	c.Reload(config("token_type at+jwt"))
	c.Send(typed("at+jwt")...).Expect(t, 200, "COMPLETED")
	c.Send(Bearer("access")...).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.Send(typed("JWT")...).Expect(t, 401) })
}

func TestAgentLearnsTheIssuer(t *testing.T) {
	t.Parallel()
	a, first, second := GoAgent(t), testkit.NewIssuer(t), testkit.NewIssuer(t)
	c := Front(t, a.Address, Partners+"allow_anonymous\nbearer idp {\nissuer "+first.URL+" "+second.URL+"\naudience "+testkit.Audience+"\n}")
	for _, test := range []struct {
		headers []string
		want    string
	}{
		{Bearer(first.Token(t, nil)), first.URL},
		{Bearer(second.Token(t, nil)), second.URL},
		{[]string{"X-API-Key", AliceKey}, ""},
		{[]string{"X-API-Key", ""}, ""},
	} {
		c.Send(append(test.headers, "X-A2A-Issuer", "https://forged.test", "Connection", "X-A2A-Issuer")...).Expect(t, 200, "COMPLETED")
		if a.Issuer() != test.want {
			t.Errorf("the agent got the issuer %q, want %q", a.Issuer(), test.want)
		}
	}
}

func TestOversizedTokenHarmsOnlyItsSender(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 8<<10 {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > 8<<10
	})
	issuer.SetOpaque("good", testkit.Claims{})
	c := Front(t, a.Address, OIDCBlock("idp", issuer, "introspect gateway introspection-secret"))
	n := 0
	sendLarge := func() Answer {
		n++
		return c.Send(Bearer(fmt.Sprint(n, strings.Repeat("x", 9000)))...)
	}
	a.Untouched(t, func() { sendLarge().Expect(t, 401) })
	c.Send(Bearer("good")...).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		Eventually(t, "the throttle", func() bool { return sendLarge().Status == http.StatusTooManyRequests })
	})
}

var metadataParameter = regexp.MustCompile(`^Bearer .*resource_metadata="([^"]+)"`)

// followChallenge fetches the metadata that a refusal's first challenge names.
func followChallenge(t *testing.T, refusal Answer) Answer {
	t.Helper()
	match := metadataParameter.FindStringSubmatch(refusal.Header.Get("WWW-Authenticate"))
	if match == nil {
		t.Fatalf("no resource_metadata in %q", refusal.Header.Values("WWW-Authenticate"))
	}
	return Do(HTTPClient, NewRequest(t.Context(), "GET", match[1], ""))
}

func TestProtectedResourceMetadata(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	issuer.Down.Store(true)
	c := Front(t, a.Address, Partners+OIDCBlock("users", issuer, "")+"require partners admin\nrequire users use\noperation CancelTask {\nscopes cancel\n}")
	a.Untouched(t, func() {
		c.Get(MetadataPath).Expect(t, 503) // only discovery can name this issuer
		issuer.Down.Store(false)
		c.AdminCall("POST", "/a2a/refresh", "")

		want := `{"resource":"` + c.URL + `","resource_name":"Test Agent","authorization_servers":["` + issuer.URL +
			`"],"scopes_supported":["cancel","use"],"bearer_methods_supported":["header"]}`
		for _, refusal := range []Answer{
			c.Send("X-API-Key", "").Expect(t, 401), c.Send(Bearer("wrong")...).Expect(t, 401), c.Send(Bearer(issuer.Token(t, nil))...).Expect(t, 403),
		} {
			if got := followChallenge(t, refusal).Expect(t, 200, want); got.Header.Get("Access-Control-Allow-Origin") != "*" || got.Header.Get("Content-Type") != "application/json" {
				t.Errorf("headers: %v", got.Header)
			}
		}

		c.Reload(Site(a.Address, "card http://"+a.Address+Partners+"require partners admin"))
		c.Get(MetadataPath).Expect(t, 404)
		if got := c.Send("X-API-Key", BobKey).Expect(t, 403); strings.Contains(fmt.Sprint(got.Header), "resource_metadata") {
			t.Errorf("without a token scheme: %v", got.Header)
		}
	})
}

func TestProtectedResourceMetadataUnderAPrefix(t *testing.T) {
	t.Parallel()
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	config := strings.NewReplacer("https://agents.example.com", "http://ADDRESS", "agents.example.com", "http://ADDRESS", "127.0.0.1:9001", a.Address,
		"https://login.example.com", issuer.URL).Replace(DocumentedWith(t, "handle_path /reports/*"))
	rewrite := regexp.MustCompile(`rewrite .*`)
	c := NewCaddy(t).Start(rewrite.ReplaceAllString(config, ""))
	want := []string{`"resource":"` + c.URL + `/reports"`, `"authorization_servers":["` + issuer.URL + `"]`}
	a.Untouched(t, func() {
		followChallenge(t, c.Call("POST", "/reports/rpc", RPCBody("SendMessage", Hello)).Expect(t, 401)).Expect(t, 200, want...)
		c.Reload(config)
		c.Get(MetadataPath+"/reports").Expect(t, 200, want...)

		// Behind a proxy that strips the prefix, the root form arrives as it is.
		c.Reload(Site(a.Address, "card http://"+a.Address+"\npublic_url http://ADDRESS/reports"+OIDCBlock("idp", issuer, "")))
		c.Get(MetadataPath+"/reports").Expect(t, 200, want...)
		c.Get(MetadataPath+"/other").Expect(t, 404)
	})
}

package authentication

import (
	"crypto/x509"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// bindTokens makes it serve HTTPS, and bind its tokens to the certificate of the
// client that asks for them.
func bindTokens(idp *Provider, ca Authority, holder *http.Client) {
	certificate, key := ca.Server(idp.T)
	idp.URL, idp.Client, idp.TLSFiles = "https://"+idp.Address, holder, []string{certificate, key}
}

func TestRealProvider(t *testing.T) {
	t.Parallel()
	a, idp := GoAgent(t), NewProvider(t)
	oldKey, newKey := testkit.Key(0, "old"), testkit.Key(1, "new")
	idp.Declare(a)

	// Caddy starts while the provider is down, and says that it cannot decide.
	c := Front(t, a.Address, ProviderBlock("refresh 1s\nintrospection_cache 200ms"))
	a.Untouched(t, func() {
		if got := c.Send(Bearer("opaque")...).Expect(t, 503); got.Header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	})
	idp.Start(oldKey)
	jwt, opaque := idp.Token("jwt-client", "use", testkit.Audience), idp.Token("opaque-client", "use", testkit.Audience)
	if strings.Count(jwt, ".") != 2 || strings.Contains(opaque, ".") {
		t.Fatal("the provider's tokens are not of both kinds")
	}
	Eventually(t, "the provider to be found", func() bool { return c.Send(Bearer(jwt)...).Status == http.StatusOK })

	EachClient(t, c.URL, Clients1, func(t *testing.T, c Client) {
		for caller, token := range map[string]string{"jwt-client": jwt, "opaque-client": opaque} {
			c = c.As(Headers{"Authorization": "Bearer " + token})
			Result[*a2a.Task](c, p.SendMessage, Message("hello"))
			Result[a2a.Event](c, p.SendStreamingMessage, Message("hello"))
			if a.Identity() != caller+"|idp|use" {
				t.Errorf("the agent got %s", a.Identity())
			}
		}
	})
	a.Untouched(t, func() {
		for _, client := range []string{"jwt-client", "opaque-client"} {
			c.Send(Bearer(idp.Token(client, "admin", testkit.Audience))...).Expect(t, 403, "insufficient_scope")
			c.Send(Bearer(idp.Token(client, "use", "https://elsewhere.test"))...).Expect(t, 401)
		}
	})

	idp.Post("/token/revocation", "opaque-client", url.Values{"token": {opaque}})
	Eventually(t, "the revocation", func() bool { return c.Send(Bearer(opaque)...).Status == http.StatusUnauthorized })

	idp.Stop()
	c.AwaitLog("event=keys_failed")
	c.Send(Bearer(jwt)...).Expect(t, 200, "COMPLETED")
	c.Send(Bearer("another-opaque-token")...).Expect(t, 503)

	idp.Start(newKey, oldKey)
	rotated := idp.Token("jwt-client", "use", testkit.Audience)
	Eventually(t, "the new key", func() bool { return c.Send(Bearer(rotated)...).Status == http.StatusOK })
	c.Send(Bearer(jwt)...).Expect(t, 200, "COMPLETED")
	idp.Start(newKey)
	Eventually(t, "the old key's removal", func() bool { return c.Send(Bearer(jwt)...).Status == http.StatusUnauthorized })
	c.Send(Bearer(rotated)...).Expect(t, 200, "COMPLETED")

	for _, secret := range []string{jwt, opaque, rotated, "gateway-secret"} {
		if strings.Contains(c.Log.String(), secret) {
			t.Errorf("the log holds %s", secret)
		}
	}
}

func TestRecipeForTheRealProvider(t *testing.T) {
	t.Parallel()
	a, idp, c := GoAgent(t), NewProvider(t), NewCaddy(t)
	idp.Start(testkit.Key(0, "k1"))
	c.Env = []string{"INTROSPECTION_SECRET=gateway-secret"}
	c.Start(strings.NewReplacer("agent.example.com {", "http://ADDRESS {", "public_url https://agent.example.com", "public_url http://ADDRESS",
		"127.0.0.1:9000", a.Address, "https://login.example.com", idp.URL).Replace(DocumentedWith(t, "introspect gateway {env.INTROSPECTION_SECRET}")))
	for _, client := range []string{"jwt-client", "opaque-client"} {
		c.Send(Bearer(idp.Token(client, "use", agentAudience))...).Expect(t, 200, "COMPLETED")
		a.Untouched(t, func() { c.Send(Bearer(idp.Token(client, "admin", agentAudience))...).Expect(t, 403) })
	}
}

func TestCertificateBoundTokens(t *testing.T) {
	t.Parallel()
	a, idp, c, ca := GoAgent(t), NewProvider(t), NewCaddy(t), NewAuthority(t)
	selfSigned := func() *http.Client { return ca.Client(new(Issue(t, nil, new(x509.Certificate)))) }
	holder, thief := selfSigned(), selfSigned()
	bindTokens(idp, ca, holder)
	idp.Start(testkit.Key(0, "k1"))

	certificate, key := ca.Server(t)
	c.URL, c.Env = "https://localhost:"+Port(c.Address), []string{"INTROSPECTION_SECRET=gateway-secret"}
	config := strings.NewReplacer("https://agent.example.com", c.URL, "agent.example.com", c.URL, "127.0.0.1:9000", a.Address,
		"tls {", "tls "+certificate+" "+key+" {", "https://login.example.com", idp.URL+"\nca "+ca.File).Replace(DocumentedWith(t, "oidc bound"))
	send := func(client *http.Client, token string) Answer {
		return Do(client, c.Request(t.Context(), "POST", "/rpc", RPCBody("SendMessage", Hello), Bearer(token)...))
	}
	c.Start(config)
	Do(thief, NewRequest(t.Context(), "GET", c.URL+MetadataPath, "")).Expect(t, 200, `"tls_client_certificate_bound_access_tokens":true`)

	for _, client := range []string{"jwt-client", "opaque-client"} {
		token := idp.Token(client, "use", c.URL)
		for range 2 { // the second time, the token is cached
			a.Untouched(t, func() {
				send(thief, token).Expect(t, 401)
				send(ca.Client(nil), token).Expect(t, 401)
			})
			send(holder, token).Expect(t, 200, "COMPLETED")
			if a.Identity() != client+"|bound|use" {
				t.Errorf("the agent got %s", a.Identity())
			}
		}
	}
	c.AwaitLog("outcome=unauthenticated", "cause~certificate")

	// Beside an mtls scheme, a certificate that only its token knows is no wrong credential.
	c.Signal(os.Interrupt)
	c.Start(strings.Replace(config, "require bound use", "require bound use\nrequire allowed\nmtls allowed {\nallow worker.test\n}", 1))
	token := idp.Token("jwt-client", "use", c.URL)
	send(holder, token).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { send(thief, token).Expect(t, 401) })
}

func TestOAuth2MetadataAndPrivateAuthority(t *testing.T) {
	t.Parallel()
	a, issuer, ca := GoAgent(t), testkit.NewIssuer(t), NewAuthority(t)
	certificate, key := ca.Server(t)
	secure := testkit.FreeAddress(t)
	config := func(more string) string {
		return "https://" + secure + " {\ntls " + certificate + " " + key + "\nreverse_proxy " + issuer.URL + "\n}\n" + Site(a.Address, "card http://"+a.Address+`
			oauth2 idp {
				discovery_url https://`+secure+`/.well-known/oauth-authorization-server
				token_url https://idp.test/token
				audience `+testkit.Audience+"\n"+more+`
			}
			require idp use`)
	}
	token := Bearer(issuer.Token(t, testkit.Claims{"scp": []string{"use"}}))
	c := NewCaddy(t).Start(config(""))
	c.Get(CardPath).Expect(t, 200, `"clientCredentials":{"scopes":{"use":"use"},"tokenUrl":"https://idp.test/token"}`)
	c.Send(token...).Expect(t, 503)
	c.Reload(config("ca " + ca.File))
	Eventually(t, "the provider to be trusted", func() bool { return c.Send(token...).Status == http.StatusOK })

	// Known keys outlast a reload during an outage.
	issuer.Down.Store(true)
	c.Reload(config("ca " + ca.File))
	c.Send(Bearer(issuer.Token(t, testkit.Claims{"scope": "use"}))...).Expect(t, 200, "COMPLETED")
}

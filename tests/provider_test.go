package tests

import (
	"crypto/x509"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// provider is npm's oidc-provider.
type provider struct {
	t       *testing.T
	address string
	url     string
	client  *http.Client
	// tlsFiles are its certificate and key, if it serves HTTPS.
	tlsFiles []string
	process  *testkit.Process
}

func newProvider(t *testing.T) *provider {
	needNode(t)
	address := testkit.FreeAddress(t)
	return &provider{t: t, address: address, url: "http://" + address, client: httpClient}
}

// bindTokens makes it serve HTTPS, and bind its tokens to the certificate of the
// client that asks for them.
func (idp *provider) bindTokens(ca authority, holder *http.Client) {
	certificate, key := ca.server(idp.t)
	idp.url, idp.client, idp.tlsFiles = "https://"+idp.address, holder, []string{certificate, key}
}

// start runs it anew. The first key signs.
func (idp *provider) start(keys ...jose.JSONWebKey) {
	idp.stop()
	args := []string{"provider.mjs", port(idp.address), writeFile(idp.t, toJSON(jose.JSONWebKeySet{Keys: keys}))}
	idp.process = node(idp.t, idp.address, append(args, idp.tlsFiles...)...)
}

func (idp *provider) stop() {
	if idp.process != nil {
		idp.process.Signal(os.Kill)
	}
}

func (idp *provider) post(path, client string, form url.Values) answer {
	r := newRequest(idp.t.Context(), "POST", idp.url+path, form.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	r.SetBasicAuth(client, client+"-secret")
	r.Close = true
	return do(idp.client, r).expect(idp.t, http.StatusOK)
}

// token is a JWT for "jwt-client", and opaque for "opaque-client".
func (idp *provider) token(client, scope, audience string) string {
	var got struct {
		Token string `json:"access_token"`
	}
	idp.post("/token", client, url.Values{"grant_type": {"client_credentials"}, "scope": {scope}, "resource": {audience}}).decode(idp.t, &got)
	return got.Token
}

// declare puts the provider into the agent's card, the only place with its URL.
func (idp *provider) declare(a *agent) {
	a.setCard(fields{
		"securitySchemes":      fields{"idp": fields{"openIdConnectSecurityScheme": fields{"openIdConnectUrl": idp.url + "/.well-known/openid-configuration"}}},
		"securityRequirements": needs("idp", "use"),
	})
}

func idpBlock(more string) string {
	return "\noidc idp {\naudience " + testkit.Audience + "\nintrospect gateway gateway-secret\n" + more + "\n}\n"
}

func TestRealProvider(t *testing.T) {
	t.Parallel()
	a, idp := goAgent(t), newProvider(t)
	oldKey, newKey := testkit.Key(0, "old"), testkit.Key(1, "new")
	idp.declare(a)

	// Caddy starts while the provider is down, and says that it cannot decide.
	c := front(t, a.address, idpBlock("refresh 1s\nintrospection_cache 200ms"))
	a.untouched(t, func() {
		if got := c.send(bearer("opaque")...).expect(t, 503); got.header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	})
	idp.start(oldKey)
	jwt, opaque := idp.token("jwt-client", "use", testkit.Audience), idp.token("opaque-client", "use", testkit.Audience)
	if strings.Count(jwt, ".") != 2 || strings.Contains(opaque, ".") {
		t.Fatal("the provider's tokens are not of both kinds")
	}
	eventually(t, "the provider to be found", func() bool { return c.send(bearer(jwt)...).status == http.StatusOK })

	eachClient(t, c.url, clients1, func(t *testing.T, c client) {
		for caller, token := range map[string]string{"jwt-client": jwt, "opaque-client": opaque} {
			c = c.as(headers{"Authorization": "Bearer " + token})
			result[*a2a.Task](c, p.SendMessage, message("hello"))
			result[a2a.Event](c, p.SendStreamingMessage, message("hello"))
			if a.identity() != caller+"|idp|use" {
				t.Errorf("the agent got %s", a.identity())
			}
		}
	})
	a.untouched(t, func() {
		for _, client := range []string{"jwt-client", "opaque-client"} {
			c.send(bearer(idp.token(client, "admin", testkit.Audience))...).expect(t, 403, "insufficient_scope")
			c.send(bearer(idp.token(client, "use", "https://elsewhere.test"))...).expect(t, 401)
		}
	})

	idp.post("/token/revocation", "opaque-client", url.Values{"token": {opaque}})
	eventually(t, "the revocation", func() bool { return c.send(bearer(opaque)...).status == http.StatusUnauthorized })

	idp.stop()
	c.awaitLog("event=keys_failed")
	c.send(bearer(jwt)...).expect(t, 200, "COMPLETED")
	c.send(bearer("another-opaque-token")...).expect(t, 503)

	idp.start(newKey, oldKey)
	rotated := idp.token("jwt-client", "use", testkit.Audience)
	eventually(t, "the new key", func() bool { return c.send(bearer(rotated)...).status == http.StatusOK })
	c.send(bearer(jwt)...).expect(t, 200, "COMPLETED")
	idp.start(newKey)
	eventually(t, "the old key's removal", func() bool { return c.send(bearer(jwt)...).status == http.StatusUnauthorized })
	c.send(bearer(rotated)...).expect(t, 200, "COMPLETED")

	for _, secret := range []string{jwt, opaque, rotated, "gateway-secret"} {
		if strings.Contains(c.Log.String(), secret) {
			t.Errorf("the log holds %s", secret)
		}
	}
}

func TestRecipeForTheRealProvider(t *testing.T) {
	t.Parallel()
	a, idp, c := goAgent(t), newProvider(t), newCaddy(t)
	idp.start(testkit.Key(0, "k1"))
	c.env = []string{"INTROSPECTION_SECRET=gateway-secret"}
	c.start(site(a.address, "card http://"+a.address+"\n"+strings.Replace(documentedWith(t, "require idp use\n"), "https://login.example.com", idp.url, 1)))
	for _, client := range []string{"jwt-client", "opaque-client"} {
		c.send(bearer(idp.token(client, "use", agentAudience))...).expect(t, 200, "COMPLETED")
		a.untouched(t, func() { c.send(bearer(idp.token(client, "admin", agentAudience))...).expect(t, 403) })
	}
}

func TestCertificateBoundTokens(t *testing.T) {
	t.Parallel()
	a, idp, c, ca := goAgent(t), newProvider(t), newCaddy(t), newAuthority(t)
	selfSigned := func() *http.Client { return ca.client(new(issue(t, nil, new(x509.Certificate)))) }
	holder, thief := selfSigned(), selfSigned()
	idp.bindTokens(ca, holder)
	idp.start(testkit.Key(0, "k1"))

	certificate, key := ca.server(t)
	c.url, c.env = "https://localhost:"+port(c.address), []string{"INTROSPECTION_SECRET=gateway-secret"}
	config := strings.NewReplacer("https://agent.example.com", c.url, "agent.example.com", c.url, "127.0.0.1:9000", a.address,
		"tls {", "tls "+certificate+" "+key+" {", "https://login.example.com", idp.url+"\nca "+ca.file).Replace(documentedWith(t, "oidc bound"))
	send := func(client *http.Client, token string) answer {
		return do(client, c.request(t.Context(), "POST", "/rpc", rpcBody("SendMessage", hello), bearer(token)...))
	}
	c.start(config)
	do(thief, newRequest(t.Context(), "GET", c.url+metadataPath, "")).expect(t, 200, `"tls_client_certificate_bound_access_tokens":true`)

	for _, client := range []string{"jwt-client", "opaque-client"} {
		token := idp.token(client, "use", c.url)
		for range 2 { // the second time, the token is cached
			a.untouched(t, func() {
				send(thief, token).expect(t, 401)
				send(ca.client(nil), token).expect(t, 401)
			})
			send(holder, token).expect(t, 200, "COMPLETED")
			if a.identity() != client+"|bound|use" {
				t.Errorf("the agent got %s", a.identity())
			}
		}
	}
	c.awaitLog("outcome=unauthenticated", "cause~certificate")

	// Beside an mtls scheme, a certificate that only its token knows is no wrong credential.
	c.Signal(os.Interrupt)
	c.start(strings.Replace(config, "require bound use", "require bound use\nrequire allowed\nmtls allowed {\nallow worker.test\n}", 1))
	token := idp.token("jwt-client", "use", c.url)
	send(holder, token).expect(t, 200, "COMPLETED")
	a.untouched(t, func() { send(thief, token).expect(t, 401) })
}

func TestOAuth2MetadataAndPrivateAuthority(t *testing.T) {
	t.Parallel()
	a, issuer, ca := goAgent(t), testkit.NewIssuer(t), newAuthority(t)
	certificate, key := ca.server(t)
	secure := testkit.FreeAddress(t)
	config := func(more string) string {
		return "https://" + secure + " {\ntls " + certificate + " " + key + "\nreverse_proxy " + issuer.URL + "\n}\n" + site(a.address, "card http://"+a.address+`
			oauth2 idp {
				discovery_url https://`+secure+`/.well-known/oauth-authorization-server
				token_url https://idp.test/token
				audience `+testkit.Audience+"\n"+more+`
			}
			require idp use`)
	}
	token := bearer(issuer.Token(t, testkit.Claims{"scp": []string{"use"}}))
	c := newCaddy(t).start(config(""))
	c.get(cardPath).expect(t, 200, `"clientCredentials":{"scopes":{"use":"use"},"tokenUrl":"https://idp.test/token"}`)
	c.send(token...).expect(t, 503)
	c.reload(config("ca " + ca.file))
	eventually(t, "the provider to be trusted", func() bool { return c.send(token...).status == http.StatusOK })

	// Known keys outlast a reload during an outage.
	issuer.Down.Store(true)
	c.reload(config("ca " + ca.file))
	c.send(bearer(issuer.Token(t, testkit.Claims{"scope": "use"}))...).expect(t, 200, "COMPLETED")
}

package harness

import (
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// Provider is npm's oidc-provider.
type Provider struct {
	T       *testing.T
	Address string
	URL     string
	Client  *http.Client
	// TLSFiles are its certificate and key, if it serves HTTPS.
	TLSFiles []string
	process  *testkit.Process
}

func NewProvider(t *testing.T) *Provider {
	NeedNode(t)
	address := testkit.FreeAddress(t)
	return &Provider{T: t, Address: address, URL: "http://" + address, Client: HTTPClient}
}

// Start runs it anew. The first key signs.
func (idp *Provider) Start(keys ...jose.JSONWebKey) {
	idp.Stop()
	args := []string{"provider.mjs", Port(idp.Address), WriteFile(idp.T, ToJSON(jose.JSONWebKeySet{Keys: keys}))}
	idp.process = node(idp.T, idp.Address, append(args, idp.TLSFiles...)...)
}

func (idp *Provider) Stop() {
	if idp.process != nil {
		idp.process.Signal(os.Kill)
	}
}

func (idp *Provider) Post(path, client string, form url.Values) Answer {
	r := NewRequest(idp.T.Context(), "POST", idp.URL+path, form.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	r.SetBasicAuth(client, client+"-secret")
	r.Close = true
	return Do(idp.Client, r).Expect(idp.T, http.StatusOK)
}

// Token is a JWT for "jwt-client", and opaque for "opaque-client".
func (idp *Provider) Token(client, scope, audience string) string {
	var got struct {
		Token string `json:"access_token"`
	}
	idp.Post("/token", client, url.Values{"grant_type": {"client_credentials"}, "scope": {scope}, "resource": {audience}}).Decode(idp.T, &got)
	return got.Token
}

// Declare puts the provider into the agent's card, the only place with its URL.
func (idp *Provider) Declare(a *Agent) {
	a.SetCard(Fields{
		"securitySchemes":      Fields{"idp": Fields{"openIdConnectSecurityScheme": Fields{"openIdConnectUrl": idp.URL + "/.well-known/openid-configuration"}}},
		"securityRequirements": Needs("idp", "use"),
	})
}

func ProviderBlock(more string) string {
	return "\noidc idp {\naudience " + testkit.Audience + "\nintrospect gateway gateway-secret\n" + more + "\n}\n"
}

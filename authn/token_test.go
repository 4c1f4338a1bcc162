package authn_test

import (
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

type claims = testkit.Claims

type options = authn.TokenOptions

// tokens returns a policy for an issuer's tokens.
func tokens(t *testing.T, issuer *testkit.Issuer, config authn.TokenConfig) *authn.Policy {
	t.Helper()
	config.Type, config.DiscoveryURL = "oidc", issuer.DiscoveryURL()
	if config.Audiences == nil {
		config.Audiences = []string{testkit.Audience}
	}
	return only(authn.NewToken(config))(t)
}

func bearer(p *authn.Policy, token string) string {
	return outcome(p, request("Authorization", "Bearer "+token), home)
}

func TestProviderHabits(t *testing.T) {
	const entra = "https://login.entra.test/{tenantid}/v2.0"
	ofTenant := func(id string, more claims) claims {
		more["iss"], more["tid"] = strings.Replace(entra, "{tenantid}", id, 1), id
		return more
	}
	ours := map[string][]string{"tid": {"ours"}}
	withoutAlg, encrypting := testkit.Key(0, "k1"), testkit.Key(1, "enc")
	withoutAlg.Algorithm = ""
	encrypting.Algorithm, encrypting.Use = "RSA-OAEP", "enc"

	for name, test := range map[string]struct {
		issuer string
		keys   []jose.JSONWebKey
		config authn.TokenConfig
		claims claims
		want   string
	}{
		"Entra ID": {entra, []jose.JSONWebKey{withoutAlg}, authn.TokenConfig{TokenOptions: options{Claims: ours}}, ofTenant("ours", claims{"scp": "read write"}), "alice read write"},
		"Entra ID, app token": {entra, nil, authn.TokenConfig{TokenOptions: options{Claims: ours, ScopeClaim: "roles", CallerClaim: "oid"}},
			ofTenant("ours", claims{"oid": "app", "roles": []string{"Agent.Call"}}), "app Agent.Call"},
		"Entra ID, another tenant":   {entra, nil, authn.TokenConfig{TokenOptions: options{Claims: ours}}, ofTenant("theirs", claims{}), "wrong_claim"},
		"Entra ID, no tenant listed": {entra, nil, authn.TokenConfig{}, ofTenant("ours", claims{}), "wrong_issuer"},
		"Okta":                       {claims: claims{"scp": []string{"read", "write"}}, want: "alice read write"},
		"Keycloak": {"", []jose.JSONWebKey{encrypting, testkit.Key(0, "k1")}, authn.TokenConfig{TokenOptions: options{ScopeClaim: "realm_access.roles"}},
			claims{"aud": []string{"account", testkit.Audience}, "scope": "email", "realm_access": claims{"roles": []string{"use"}}}, "alice use"},
		"Cognito": {config: authn.TokenConfig{TokenOptions: options{AudienceClaim: "client_id", Audiences: []string{"app"}, Claims: map[string][]string{"token_use": {"access"}}}},
			claims: claims{"aud": nil, "client_id": "app", "token_use": "access", "scope": "agent/use"}, want: "alice agent/use"},
		"Cognito, another client": {config: authn.TokenConfig{TokenOptions: options{AudienceClaim: "client_id", Audiences: []string{"app"}}},
			claims: claims{"aud": nil, "client_id": "other"}, want: "wrong_audience"},
		"Auth0": {issuer: "https://org.auth0.test/", config: authn.TokenConfig{TokenOptions: options{ScopeClaim: "https://org.test/roles"}},
			claims: claims{"iss": "https://org.auth0.test/", "https://org.test/roles": []string{"use"}}, want: "alice use"},
		"Auth0, no slash": {issuer: "https://org.auth0.test/", claims: claims{"iss": "https://org.auth0.test"}, want: "wrong_issuer"},
		"Google": {issuer: "https://accounts.google.test", config: authn.TokenConfig{TokenOptions: options{Issuers: []string{"https://accounts.google.test", "accounts.google.test"}, CallerClaim: "email", Claims: map[string][]string{"email_verified": {"true"}}}},
			claims: claims{"iss": "accounts.google.test", "email": "a@org.test", "email_verified": true}, want: "a@org.test"},
		"Google's other spelling": {issuer: "https://accounts.google.com", claims: claims{"iss": "accounts.google.com"}, want: "alice"},
		"client credentials":      {claims: claims{"sub": nil, "client_id": "robot"}, want: "robot"},
	} {
		issuer := testkit.NewIssuer(t)
		if test.issuer != "" {
			issuer.SetMetadata("issuer", test.issuer)
		}
		if test.keys != nil {
			issuer.Publish(test.keys...)
		}
		expect(t, name, bearer(tokens(t, issuer, test.config), issuer.Token(t, test.claims)), test.want)
	}
}

func TestForgedTokens(t *testing.T) {
	issuer, forger := testkit.NewIssuer(t), testkit.NewIssuer(t)
	encrypting, own := testkit.Key(1, "enc"), testkit.Key(2, "own")
	encrypting.Use = "enc"
	issuer.Publish(testkit.Key(0, "k1"), encrypting)
	forger.Publish(own)
	p, good := tokens(t, issuer, authn.TokenConfig{}), issuer.Claims(nil)

	encode := func(value claims) string {
		text, err := json.Marshal(value)
		must(t, err)
		return base64.RawURLEncoding.EncodeToString(text)
	}
	der, err := x509.MarshalPKIXPublicKey(testkit.RSAKeys()[0].Public())
	must(t, err)
	symmetric := jose.JSONWebKey{Key: pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), KeyID: "k1", Algorithm: "HS256"}
	parts := strings.Split(issuer.Token(t, nil), ".")
	in := func(d time.Duration) int64 { return time.Now().Add(d).Unix() }

	for name, test := range map[string]struct{ token, want string }{
		"genuine":                   {issuer.Token(t, nil), "alice"},
		"within the leeway":         {issuer.Token(t, claims{"exp": in(-time.Second), "nbf": in(20 * time.Second)}), "alice"},
		"none":                      {encode(claims{"alg": "none", "kid": "k1"}) + "." + encode(good) + ".", "malformed"},
		"HS256 with the public key": {testkit.Sign(t, symmetric, nil, good), "malformed"},
		"changed payload":           {parts[0] + "." + encode(issuer.Claims(claims{"sub": "root"})) + "." + parts[2], "bad_signature"},
		"another key, the same id":  {testkit.Sign(t, testkit.Key(2, "k1"), nil, good), "bad_signature"},
		"an encryption key":         {testkit.Sign(t, encrypting, nil, good), "unknown_key"},
		"its own jwk":               {testkit.Sign(t, own, &jose.SignerOptions{EmbedJWK: true}, good), "bad_signature"},
		"its own jku":               {testkit.Sign(t, own, new(jose.SignerOptions).WithHeader("jku", forger.URL+"/keys"), good), "unknown_key"},
		"wrong audience":            {issuer.Token(t, claims{"aud": "other"}), "wrong_audience"},
		"no audience":               {issuer.Token(t, claims{"aud": nil}), "wrong_audience"},
		"wrong issuer":              {issuer.Token(t, claims{"iss": forger.URL}), "wrong_issuer"},
		"no issuer":                 {issuer.Token(t, claims{"iss": nil}), "wrong_issuer"},
		"expired":                   {issuer.Token(t, claims{"exp": in(-time.Minute)}), "expired"},
		"no expiry":                 {issuer.Token(t, claims{"exp": nil}), "malformed"},
		"not yet valid":             {issuer.Token(t, claims{"nbf": in(time.Hour)}), "not_yet_valid"},
		"no caller":                 {issuer.Token(t, claims{"sub": nil}), "wrong_claim"},
		"bound to a key":            {issuer.Token(t, claims{"cnf": claims{"jkt": "x"}}), "wrong_claim"},
		"too long":                  {issuer.Token(t, claims{"padding": strings.Repeat("x", 16<<10)}), "malformed"},
	} {
		expect(t, name, bearer(p, test.token), test.want)
	}
	expect(t, "fetches from the token's jku", forger.KeyFetches.Load(), 0)
}

func TestTokenConfigIsChecked(t *testing.T) {
	for want, config := range map[string]authn.TokenConfig{
		"`audience <value>` is required": {TokenOptions: options{DiscoveryURL: "https://idp.test/d"}},
		"allow_http":                     {TokenOptions: options{DiscoveryURL: "http://idp.test/d", Audiences: []string{"a"}}},
	} {
		if _, err := authn.NewToken(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package authn_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests are about whose keys may sign for an issuer.

// bearerScheme returns a scheme for the tests' audience, of type bearer unless
// the config says otherwise.
func bearerScheme(config authn.TokenConfig) (authn.Scheme, error) {
	config.Audiences = []string{testkit.Audience}
	if config.Type == "" {
		config.Type = "bearer"
	}
	return authn.NewToken(config)
}

// withCardURL returns a policy for an oidc scheme whose card names a provider.
func withCardURL(t *testing.T, config authn.TokenConfig, cardURL string) (*authn.Policy, error) {
	t.Helper()
	config.Type = "oidc"
	scheme, err := bearerScheme(config)
	must(t, err)
	return policy(t, authn.Rules{Schemes: map[string]authn.Scheme{"s": scheme}}, `"securitySchemes":{"s":{"type":"openIdConnect","openIdConnectUrl":"`+cardURL+`"}}`)
}

// twoIssuers have different keys under one id. forged is a token that the second
// has signed in the name of the first.
func twoIssuers(t *testing.T) (first, second *testkit.Issuer, forged string) {
	first, second = testkit.NewIssuer(t), testkit.NewIssuer(t)
	second.Publish(testkit.Key(1, "k1"))
	return first, second, testkit.Sign(t, testkit.Key(1, "k1"), nil, first.Claims(nil))
}

// serveAt serves one path of an issuer, in place of the issuer itself.
func serveAt(issuer *testkit.Issuer, path, body string) {
	issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == path {
			_, _ = io.WriteString(w, body)
		}
		return r.URL.Path == path
	})
}

func expectText(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Errorf("%s: got %s, want %q in it", what, text, want)
	}
}

func TestCardCannotChooseTheKeys(t *testing.T) {
	for _, lies := range []bool{false, true} {
		ours, theirs, forged := twoIssuers(t)
		if lies {
			theirs.SetMetadata("issuer", ours.URL)
		}
		theirs.Intercept(func(http.ResponseWriter, *http.Request) bool {
			t.Error("the card's provider was asked")
			return false
		})
		ours.SetOpaque("opaque", claims{})
		p, err := withCardURL(t, authn.TokenConfig{TokenOptions: options{Issuers: []string{ours.URL}}, ClientID: "gateway", ClientSecret: "introspection-secret"}, theirs.DiscoveryURL())
		must(t, err)
		expect(t, "a token of the card's provider", bearer(p, forged), "bad_signature")
		expect(t, "a token of the issuer", bearer(p, ours.Token(t, nil)), "alice")
		expect(t, "an opaque token of the issuer", bearer(p, "opaque"), "alice")
		expectText(t, "warnings", p.Warnings(), "contradicts the issuer")
	}
}

// On a shared host, anyone may be able to put up a document that claims to be the
// issuer's. It does not count even while the issuer's own cannot be had.
func TestCardURLOnTheIssuersHost(t *testing.T) {
	ours, theirs, forged := twoIssuers(t)
	ours.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/other" {
			_, _ = fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, ours.URL, theirs.URL+"/keys")
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
		return true
	})
	p, err := withCardURL(t, authn.TokenConfig{TokenOptions: options{Issuers: []string{ours.URL}}}, ours.URL+"/other")
	must(t, err)
	expect(t, "a token by that document's keys", bearer(p, forged), "undecided")
	expect(t, "fetches of its keys", theirs.KeyFetches.Load(), 0)
	expectText(t, "warnings", p.Warnings(), "not the well-known address")

	_, err = withCardURL(t, authn.TokenConfig{TokenOptions: options{Issuers: []string{ours.URL + "/{tenantid}"}, Claims: map[string][]string{"tid": {"ours"}}}}, ours.URL+"/other")
	expectText(t, "an issuer that is a template", err, "does not say where its keys are")
}

func TestEachIssuerHasItsOwnKeys(t *testing.T) {
	first, second, forged := twoIssuers(t)
	p, err := withCardURL(t, authn.TokenConfig{TokenOptions: options{Issuers: []string{first.URL, second.URL}}}, second.DiscoveryURL())
	must(t, err)
	expect(t, "the first", bearer(p, first.Token(t, nil)), "alice")
	expect(t, "the second", bearer(p, testkit.Sign(t, testkit.Key(1, "k1"), nil, second.Claims(nil))), "alice")
	expect(t, "the second in the name of the first", bearer(p, forged), "bad_signature")
	expect(t, "neither", bearer(p, first.Token(t, claims{"iss": "https://third.test"})), "wrong_issuer")
	expect(t, "warnings", len(p.Warnings()), 0)

	second.Down.Store(true)
	if p.Maintain(time.Now(), true) == nil || p.Health()["s"].OK {
		t.Error("the outage of one issuer is not reported")
	}
}

func TestMetadataOfAnotherIssuerIsNotUsed(t *testing.T) {
	ours, theirs, forged := twoIssuers(t)
	p := tokens(t, theirs, authn.TokenConfig{TokenOptions: options{Issuers: []string{ours.URL}}})
	expect(t, "a token of the other issuer", bearer(p, forged), "undecided")
	expectText(t, "health", p.Health()["s"].Error, "contradicts `issuer`")
	expect(t, "fetches of its keys", theirs.KeyFetches.Load(), 0)

	// The same holds if the issuer's own address starts to serve such metadata.
	p = only(bearerScheme(authn.TokenConfig{TokenOptions: options{Issuers: []string{ours.URL}}}))(t)
	must(t, p.Maintain(time.Now(), true))
	ours.SetMetadata("issuer", theirs.URL)
	ours.SetMetadata("jwks_uri", theirs.URL+"/keys")
	expectText(t, "a refresh", p.Maintain(time.Now(), true), "contradicts `issuer`")
	expect(t, "after that", bearer(p, forged), "bad_signature")
}

func TestMetadataMayNameTheIssuerDifferently(t *testing.T) {
	const v1, v2 = "https://sts.windows.net/ours/", "https://login.microsoftonline.com/ours/v2.0"
	for name, test := range map[string]struct{ field, published, configured string }{
		"a multi-tenant endpoint": {"issuer", "https://login.microsoftonline.com/{tenantid}/v2.0", v2},
		"another token version":   {"issuer", v2, v1},
		"AD FS":                   {"access_token_issuer", "http://fs.test/adfs/services/trust", "http://fs.test/adfs/services/trust"},
	} {
		issuer := testkit.NewIssuer(t)
		issuer.SetMetadata(test.field, test.published)
		p := tokens(t, issuer, authn.TokenConfig{TokenOptions: options{Issuers: []string{test.configured}}})
		expect(t, name, bearer(p, issuer.Token(t, claims{"iss": test.configured})), "alice")
	}
}

func TestIssuerAloneFindsRFC8414Metadata(t *testing.T) {
	for _, path := range []string{"", "/tenant", "/tenant/"} {
		issuer := testkit.NewIssuer(t)
		issuer.SetMetadata("issuer", issuer.URL+path)
		issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			absent := r.URL.Path != "/keys" && r.URL.Path != "/.well-known/oauth-authorization-server"+strings.TrimSuffix(path, "/")
			if absent && path == "" {
				http.Redirect(w, r, "http://127.0.0.1:1/login", http.StatusFound) // another origin, so it is not followed
			} else if absent {
				http.NotFound(w, r)
			}
			return absent
		})
		p := only(bearerScheme(authn.TokenConfig{TokenOptions: options{Issuers: []string{issuer.URL + path}}}))(t)
		expect(t, "an issuer with the path "+path, bearer(p, issuer.Token(t, claims{"iss": issuer.URL + path})), "alice")
	}
}

func TestOnlyKeysForVerifyingCount(t *testing.T) {
	const tenant = "https://login.microsoftonline.com/ours/v2.0"
	for _, test := range []struct {
		members claims
		want    string
		healthy bool
	}{
		{claims{"use": nil, "key_ops": []string{"verify"}}, "alice", true},
		{claims{"use": nil, "key_ops": []string{"encrypt"}}, "unknown_key", false},
		{claims{"key_ops": []string{"wrapKey", "sign"}}, "unknown_key", false},
		{claims{"key_ops": []string{}}, "unknown_key", false},
		{claims{"key_ops": "encrypt"}, "unknown_key", false},
		{claims{"use": nil, "alg": "RSA-OAEP"}, "unknown_key", false},
		{claims{"use": "jwt-svid"}, "unknown_key", false},
		{claims{"issuer": "https://login.microsoftonline.com/{tenantid}/v2.0"}, "alice", true},
		{claims{"issuer": "https://login.microsoftonline.com/consumers/v2.0"}, "unknown_key", true},
	} {
		issuer, what := testkit.NewIssuer(t), fmt.Sprint(test.members)
		issuer.SetMetadata("issuer", tenant)
		serveAt(issuer, "/keys", testkit.JWKS(t, testkit.PublishedKey{Key: testkit.Key(0, "k1"), Changes: test.members}))
		p := tokens(t, issuer, authn.TokenConfig{})
		expect(t, what, bearer(p, issuer.Token(t, claims{"iss": tenant})), test.want)
		expect(t, what+" is healthy", p.Health()["s"].OK, test.healthy)
	}
}

func TestProviderWithoutKeysIsUnhealthy(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p, token := tokens(t, issuer, authn.TokenConfig{}), issuer.Token(t, nil)
	expect(t, "at first", bearer(p, token), "alice")
	issuer.Publish()
	expectText(t, "an empty set", p.Maintain(time.Now(), true), "no usable key")
	expectText(t, "health", p.Health()["s"].Error, "no usable key")
	expect(t, "a token of the withdrawn key", bearer(p, token), "unknown_key")

	expectText(t, "beside introspection", introspecting(t, issuer).Maintain(time.Now(), true), "no usable key")

	issuer.SetMetadata("jwks_uri", "")
	expectText(t, "no jwks_uri", p.Maintain(time.Now(), true), "no usable key")
	opaque := introspecting(t, issuer)
	must(t, opaque.Maintain(time.Now(), true))
	expect(t, "a provider of opaque tokens is healthy", opaque.Health()["s"].OK, true)
	issuer.SetMetadata("introspection_endpoint", "")
	expectText(t, "nor an endpoint for them", opaque.Maintain(time.Now(), true), "no introspection_endpoint")
}

func TestHeaderGoesWithMetadataAndKeysOnly(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	issuer.SetOpaque("opaque", claims{})
	var sent sync.Map
	issuer.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		sent.Store(r.URL.Path, r.Header.Get("X-Secret"))
		return false
	})
	header := func() (http.Header, error) { return http.Header{"X-Secret": {"own"}}, nil }
	p := tokens(t, issuer, authn.TokenConfig{Header: header, ClientID: "gateway", ClientSecret: "introspection-secret"})
	must(t, p.Maintain(time.Now(), true))
	expect(t, "an opaque token", bearer(p, "opaque"), "alice")
	for path, want := range map[string]any{"/.well-known/openid-configuration": "own", "/keys": "own", "/introspect": ""} {
		got, _ := sent.Load(path)
		expect(t, path, got, want)
	}
}

func TestSourcesOfKeysAreChecked(t *testing.T) {
	header := func() (http.Header, error) { return http.Header{"Authorization": {"Bearer secret"}}, nil }
	file := testkit.WriteFile(t, "keys.json", `{"keys":[]}`)
	for want, config := range map[string]authn.TokenConfig{
		"does not say where its keys are":    {TokenOptions: options{Issuers: []string{"a-name"}}},
		"wherever the agent's card says":     {Header: header},
		"`trust_domain` needs":               {TokenOptions: options{TrustDomain: "example.test"}},
		"`jwks_file` needs":                  {TokenOptions: options{JWKSFile: file}},
		"with several issuers, `introspect`": {TokenOptions: options{Issuers: []string{"https://a.test", "https://b.test"}}, ClientID: "gateway"},
	} {
		_, err := withCardURL(t, config, "https://card.test/.well-known/openid-configuration")
		expectText(t, "error", err, want)
	}
}

func TestIssuerThatServesEveryoneGetsAWarning(t *testing.T) {
	for _, name := range []string{"https://token.actions.githubusercontent.com", "accounts.google.com"} {
		config := authn.TokenConfig{TokenOptions: options{Issuers: []string{name}}}
		expectText(t, name, only(bearerScheme(config))(t).Warnings(), "anyone in the world")
		config.Claims = map[string][]string{"sub": {"ours"}}
		expect(t, "warnings with a claim line", len(only(bearerScheme(config))(t).Warnings()), 0)
	}
}

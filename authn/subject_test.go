package authn_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func callerOf(t *testing.T, p *authn.Policy, token string) authn.Caller {
	t.Helper()
	caller, err := p.Authenticate(request("Authorization", "Bearer "+token), home)
	if err != nil {
		t.Fatal(err.Cause)
	}
	return caller
}

func TestClientIDNamesOnlyAClientsOwnToken(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := introspecting(t, issuer)
	for i, test := range []struct {
		claims claims
		want   string
	}{
		{claims{"sub": "42", "username": "ann"}, "42"},
		{claims{"sub": nil, "username": "ann"}, "ann"},
		{claims{"sub": nil}, "app"},
		{claims{"sub": nil, "username": ""}, "app"},
		{claims{"sub": nil, "username": claims{"first": "ann"}}, "wrong_claim"},
		{claims{"sub": nil, "email": "ann@org.test"}, "wrong_claim"},
		{claims{"sub": nil, "user_id": 7}, "wrong_claim"},
		{claims{"sub": nil, "user": claims{"id": 7}}, "wrong_claim"},
		{claims{"sub": nil, "cognito:username": "ann"}, "wrong_claim"},
		{claims{"sub": nil, "userName": "ann"}, "wrong_claim"},
		{claims{"sub": nil, "resource_owner_id": 7}, "wrong_claim"},
		{claims{"sub": nil, "resource_owner_id": "", "is_user": false, "user_type": "none"}, "app"},
		{claims{"sub": ""}, "wrong_claim"},
	} {
		opaque := fmt.Sprint("opaque", i)
		test.claims["client_id"] = "app"
		issuer.SetOpaque(opaque, test.claims)
		expect(t, fmt.Sprint("an opaque token with ", test.claims), bearer(p, opaque), test.want)
		expect(t, fmt.Sprint("a JWT with ", test.claims), bearer(p, issuer.Token(t, test.claims)), test.want)
	}

	client := callerOf(t, p, issuer.Token(t, claims{"sub": nil, "client_id": "app"}))
	namesake := callerOf(t, p, issuer.Token(t, claims{"sub": nil, "client_id": "other", "username": "app"}))
	// Task ownership is stored under a hash of these texts.
	id := fmt.Sprintf("1:s%d:%s3:app", len(issuer.URL), issuer.URL)
	expect(t, "a client's ID", client.ID(), id)
	expect(t, "the ID of a user of the same name", namesake.ID(), id+"username")
}

func TestSpellingsOfAnIssuerAreOneCaller(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	for _, names := range [][]string{
		{"https://accounts.google.com", "accounts.google.com"},
		{"https://login.microsoftonline.com/ours/v2.0", "https://sts.windows.net/ours/"},
		{"https://idp.test", "idp.test"},
	} {
		p := only(bearerScheme(authn.TokenConfig{TokenOptions: options{JWKSURL: issuer.URL + "/keys", Issuers: []string{names[1], "https://other.test", names[0]}}}))(t)
		id := func(name string) string { return fmt.Sprintf("1:s%d:%s5:alice", len(name), name) }
		for _, name := range names {
			caller := callerOf(t, p, issuer.Token(t, claims{"iss": name}))
			if caller.Issuer != names[0] || caller.ID() != id(names[0]) || !slices.Equal(caller.OwnerIDs(), []string{id(names[0]), id(names[1])}) {
				t.Errorf("%s: got %s, %s and %q", name, caller.Issuer, caller.ID(), caller.OwnerIDs())
			}
		}
		if other := callerOf(t, p, issuer.Token(t, claims{"iss": "https://other.test"})); other.ID() != id("https://other.test") || !slices.Equal(other.OwnerIDs(), []string{other.ID()}) {
			t.Errorf("another issuer: got %s and %q", other.ID(), other.OwnerIDs())
		}
	}
}

func TestJWTSVID(t *testing.T) {
	const workload = "spiffe://example.test/billing"
	marked := func(n int, kid string, use any) testkit.PublishedKey {
		return testkit.PublishedKey{Key: testkit.Key(n, kid), Changes: claims{"use": use, "alg": nil}}
	}
	file := testkit.WriteFile(t, "bundle.json", "\ufeff"+testkit.JWKS(t, marked(0, "jwt", "jwt-svid"), marked(1, "x509", "x509-svid"), marked(2, "unmarked", nil))+"\r\n")
	p := only(bearerScheme(authn.TokenConfig{TokenOptions: options{TrustDomain: "example.test", JWKSFile: file}}))(t)
	svid := func(n int, kid, subject string) string {
		return testkit.Sign(t, testkit.Key(n, kid), nil, claims{"sub": subject, "aud": []string{testkit.Audience}, "exp": time.Now().Add(time.Hour).Unix()})
	}

	good := svid(0, "jwt", workload)
	expect(t, "the issuer", callerOf(t, p, good).Issuer, "spiffe://example.test")
	long := workload + strings.Repeat("x", 2048-len(workload))
	expect(t, "the longest id", bearer(p, svid(0, "jwt", long)), long)
	expect(t, "a longer one", bearer(p, svid(0, "jwt", long+"x")), "wrong_claim")
	expect(t, "the key for certificates", bearer(p, svid(1, "x509", workload)), "unknown_key")
	expect(t, "a key without a use", bearer(p, svid(2, "unmarked", workload)), "unknown_key")
	for _, subject := range []string{
		"spiffe://other.test/billing", "spiffe://example.test.other.test/a", "spiffe://example.test@other.test/a",
		"spiffe://example.test/a/../billing", "spiffe://example.test", "https://example.test/billing", "",
	} {
		expect(t, subject, bearer(p, svid(0, "jwt", subject)), "wrong_issuer")
	}

	// A file that turns bad leaves the keys in force; a good one replaces them.
	testkit.Replace(t, file, `{"keys":[`)
	expectText(t, "a bad file", p.Maintain(time.Now(), true), "not a JWKS")
	expect(t, "meanwhile", bearer(p, good), workload)
	testkit.Replace(t, file, testkit.JWKS(t, marked(2, "next", nil)))
	testkit.Eventually(t, "the new file", func() bool {
		_ = p.Maintain(time.Now(), false) // it may still report the bad one
		return bearer(p, good) == "unknown_key"
	})
	expect(t, "a key of an ordinary key set", bearer(p, svid(2, "next", workload)), workload)
}

func TestTrustDomainBesideAnIssuer(t *testing.T) {
	const workload = "spiffe://example.test/billing"
	issuer := testkit.NewIssuer(t)
	p := only(bearerScheme(authn.TokenConfig{TokenOptions: options{TrustDomain: "spiffe://example.test", Issuers: []string{issuer.URL}}}))(t)
	expect(t, "both right", bearer(p, issuer.Token(t, claims{"sub": workload})), workload)
	expect(t, "no issuer", bearer(p, issuer.Token(t, claims{"sub": workload, "iss": nil})), "wrong_issuer")
	expect(t, "no workload", bearer(p, issuer.Token(t, nil)), "wrong_issuer")
}

func TestJWTSVIDCannotUseEdDSA(t *testing.T) {
	const workload = "spiffe://example.test/billing"
	key, err := agentcard.GenerateKey("EdDSA")
	must(t, err)
	issuer := testkit.NewIssuer(t)
	issuer.Publish(key)
	token := testkit.Sign(t, key, nil, issuer.Claims(claims{"sub": workload}))
	expect(t, "as an ordinary token", bearer(tokens(t, issuer, authn.TokenConfig{}), token), workload)
	expect(t, "as a JWT-SVID", bearer(tokens(t, issuer, authn.TokenConfig{TokenOptions: options{TrustDomain: "example.test"}}), token), "malformed")
}

func TestWorkloadConfigIsChecked(t *testing.T) {
	for want, config := range map[string]authn.TokenConfig{
		"list single workloads": {TokenOptions: options{TrustDomain: "spiffe://example.test/billing"}},
		"in lower case":         {TokenOptions: options{TrustDomain: "Example.test"}},
		"not introspected":      {TokenOptions: options{TrustDomain: "example.test"}, ClientID: "gateway"},
		"no such file":          {TokenOptions: options{JWKSFile: "absent.json"}},
		"not a JWKS":            {TokenOptions: options{JWKSFile: testkit.WriteFile(t, "key.pem", "-----BEGIN PUBLIC KEY-----")}},
		"the name of a file":    {TokenOptions: options{JWKSFile: `{"keys":[]}`}},
		"no keys are fetched":   {TokenOptions: options{JWKSFile: "keys.json", JWKSURL: "https://idp.test/keys"}},
	} {
		_, err := bearerScheme(config)
		expectText(t, "error", err, want)
	}
}

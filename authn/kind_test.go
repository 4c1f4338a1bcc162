package authn_test

import (
	"fmt"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func typed(t *testing.T, issuer *testkit.Issuer, typ any) string {
	options := new(jose.SignerOptions)
	if typ != nil {
		options.WithHeader(jose.HeaderType, typ)
	}
	return testkit.Sign(t, testkit.Key(0, "k1"), options, issuer.Claims(nil))
}

func TestTypHeader(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	usual, strict := tokens(t, issuer, authn.TokenConfig{}), tokens(t, issuer, authn.TokenConfig{TokenOptions: options{TokenTypes: []string{"at+jwt", "own+jwt"}}})
	const refused = "wrong_claim"
	for _, test := range []struct {
		typ           any
		usual, strict string
	}{
		{nil, "alice", refused},
		{"JWT", "alice", refused},
		{"id_token+jwt", "alice", refused},
		{"at+jwt", "alice", "alice"},
		{"application/AT+JWT", "alice", "alice"},
		{"own+jwt", refused, "alice"},
		{"logout+jwt", refused, refused},
		{"application/Logout+JWT", refused, refused},
		{"secevent+jwt", refused, refused},
		{"dpop+jwt", refused, refused},
		{"token-introspection+jwt", refused, refused},
		{[]string{"logout+jwt"}, "malformed", "malformed"},
	} {
		token := typed(t, issuer, test.typ)
		expect(t, fmt.Sprint(test.typ, " by default"), bearer(usual, token), test.usual)
		expect(t, fmt.Sprint(test.typ, " with token_type"), bearer(strict, token), test.strict)
	}
}

// The provider reports each of these as active, and says no more of it.
func TestIntrospectedJWTIsTakenAtItsWord(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := only(bearerScheme(authn.TokenConfig{TokenOptions: options{TokenTypes: []string{"at+jwt"}}, ClientID: "gateway", ClientSecret: "introspection-secret", IntrospectionURL: issuer.URL + "/introspect"}))(t)
	symmetric := func(typ jose.ContentType, changes claims) string {
		return testkit.Sign(t, jose.JSONWebKey{Key: make([]byte, 32), Algorithm: "HS256"}, new(jose.SignerOptions).WithType(typ), issuer.Claims(changes))
	}
	for name, test := range map[string]struct{ token, want string }{
		"an access token": {symmetric("at+jwt", nil), "alice"},
		"no JWT":          {"opaque.with.dots", "alice"},
		"an ID token":     {symmetric("JWT", nil), "wrong_claim"},
		"a refresh token": {symmetric("at+jwt", claims{"token_use": "refresh_token"}), "wrong_claim"},
		"a bound token":   {symmetric("at+jwt", claims{"cnf": claims{"jkt": "key"}}), "wrong_claim"},
	} {
		issuer.SetOpaque(test.token, claims{})
		expect(t, name, bearer(p, test.token), test.want)
	}
}

func TestKindInClaims(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := introspecting(t, issuer)
	const refused = "wrong_claim"
	for i, test := range []struct {
		claims      claims
		jwt, opaque string
	}{
		{claims{"token_use": "access_token", "token_type": "Bearer"}, "alice", "alice"},
		{claims{"typ": "Bearer", "type": "service-account"}, "alice", "alice"},
		{claims{"token_use": "id"}, "alice", refused},
		{claims{"typ": "ID"}, "alice", refused},
		{claims{"tokenName": "id_token"}, "alice", refused},
		{claims{"token_use": "refresh_token"}, refused, refused},
		{claims{"token_use": "refresh_token", "token_type": "Bearer"}, refused, refused},
		{claims{"token_use": "authorize_code"}, refused, refused},
		{claims{"token_type": "urn:ietf:params:oauth:token-type:refresh_token"}, refused, refused},
		{claims{"token_type": "DPoP"}, refused, refused},
		{claims{"typ": "Offline"}, refused, refused},
		{claims{"type": "refresh"}, refused, refused},
		{claims{"tokenType": "refresh-token"}, refused, refused},
		{claims{"events": claims{"http://schemas.openid.net/event/backchannel-logout": claims{}}}, refused, refused},
	} {
		opaque := fmt.Sprint("opaque", i)
		issuer.SetOpaque(opaque, test.claims)
		expect(t, fmt.Sprint("a JWT with ", test.claims), bearer(p, issuer.Token(t, test.claims)), test.jwt)
		expect(t, fmt.Sprint("an opaque token with ", test.claims), bearer(p, opaque), test.opaque)
	}

	own := tokens(t, issuer, authn.TokenConfig{TokenOptions: options{Claims: map[string][]string{"token_type": {"service"}}}})
	expect(t, "a value that the operator lists", bearer(own, issuer.Token(t, claims{"token_type": "service"})), "alice")
}

package authn

import (
	"slices"
	"strings"
)

// A provider also signs other tokens than access tokens with its keys, and reports them
// as active. The checks in this file refuse a token whose header or claims say that it is
// of another kind (RFC 8725 §3.11).

// The names that providers use for each kind of token, normalised by kindName.
var (
	accessKinds = []string{"jwt", "jws", "jose", "bearer", "at", "access", "accesstoken"}
	idKinds     = []string{"id", "idtoken"}
	otherKinds  = []string{"refresh", "refreshtoken", "offline", "logout", "logouttoken", "authorizationcode"}
)

var separators = strings.NewReplacer("_", "", "-", "")

// kindName reduces the many spellings of a kind to one word.
func kindName(text string) string {
	text = strings.TrimPrefix(mediaSubtype(text), "urn:ietf:params:oauth:token-type:")
	return separators.Replace(strings.TrimSuffix(text, "+jwt"))
}

// mediaSubtype makes values of typ comparable (RFC 7515 §4.1.9).
func mediaSubtype(typ string) string { return strings.TrimPrefix(strings.ToLower(typ), "application/") }

func isAcceptedKind(text string, allowIDTokens bool) bool {
	kind := kindName(text)
	return kind == "" || slices.Contains(accessKinds, kind) || allowIDTokens && slices.Contains(idKinds, kind)
}

// checkType checks the value of a JWT's typ header. The value is nil if the token has no
// such header.
func (c *TokenConfig) checkType(value any) error {
	typ, isText := value.(string)
	switch {
	case value != nil && !isText:
		return fail(malformed, "the token's typ is no string")
	case len(c.TokenTypes) > 0:
		if !slices.ContainsFunc(c.TokenTypes, func(allowed string) bool { return mediaSubtype(allowed) == mediaSubtype(typ) }) {
			return fail(wrongClaim, "expected a token with the typ %q, received %.80q", c.TokenTypes, typ)
		}
	case !isAcceptedKind(typ, true):
		return fail(wrongClaim, "the token's typ is %.80q, so it is no access token; if it is one, list that in `token_type`", typ)
	}
	return nil
}

// checkKind refuses a token whose claims say that it is not an access token. It also
// accepts ID tokens if allowIDTokens is set. It skips a claim for which the operator has
// listed values, since checkValues enforces those.
func (c *TokenConfig) checkKind(token claims, allowIDTokens bool) error {
	if _, isEvent := token["events"].(map[string]any); isEvent { // RFC 8417 §2.2
		return fail(wrongClaim, "the token reports an event, such as a logout, so it is no access token")
	}
	for _, marker := range [...]struct {
		claim string
		// An ambiguous claim is used for other things too, such as the type of an account.
		// It only refuses a token if it names a kind that is known to be wrong.
		ambiguous bool
	}{
		{claim: "token_use"}, {claim: "tokenUse"}, {claim: "token_type"}, {claim: "typ"},
		{claim: "type", ambiguous: true}, {claim: "tokenType", ambiguous: true}, {claim: "tokenName", ambiguous: true},
	} {
		if token[marker.claim] == nil || c.Claims[marker.claim] != nil {
			continue
		}
		for _, value := range token.texts(marker.claim) {
			known := slices.Contains(otherKinds, kindName(value)) || slices.Contains(idKinds, kindName(value))
			if !isAcceptedKind(value, allowIDTokens) && (known || !marker.ambiguous) {
				return fail(wrongClaim, "the token's claim %s is %.80q, so it is no access token; if it is one, allow that with `claim %[1]s <value>`", marker.claim, value)
			}
		}
	}
	return nil
}

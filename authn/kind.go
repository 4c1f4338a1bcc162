package authn

import (
	"slices"
	"strings"
)

// A provider signs more than access tokens with its keys, and reports more than
// access tokens as active. The checks here refuse each token that says it is of
// another kind (RFC 8725 §3.11), in its header or in its claims.

// The names by which providers call a kind of token, as kindName gives them.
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

func isAcceptedKind(text string, idTokens bool) bool {
	kind := kindName(text)
	return kind == "" || slices.Contains(accessKinds, kind) || idTokens && slices.Contains(idKinds, kind)
}

// checkType judges the value of a JWT's typ header, which is nil if it has none.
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

// checkKind judges what a token's claims say of its kind. A claim that the
// operator has listed values for is left to those.
func (c *TokenConfig) checkKind(token claims, idTokens bool) error {
	if _, isEvent := token["events"].(map[string]any); isEvent { // RFC 8417 §2.2
		return fail(wrongClaim, "the token reports an event, such as a logout, so it is no access token")
	}
	for _, marker := range [...]struct {
		claim string
		// ambiguous claims are used for other things too, such as the type of an
		// account. So only a kind that is known to be wrong counts there.
		ambiguous bool
	}{{"token_use", false}, {"tokenUse", false}, {"token_type", false}, {"typ", false}, {"type", true}, {"tokenType", true}, {"tokenName", true}} {
		if token[marker.claim] == nil || c.Claims[marker.claim] != nil {
			continue
		}
		for _, value := range token.texts(marker.claim) {
			known := slices.Contains(otherKinds, kindName(value)) || slices.Contains(idKinds, kindName(value))
			if !isAcceptedKind(value, idTokens) && (known || !marker.ambiguous) {
				return fail(wrongClaim, "the token's claim %s is %.80q, so it is no access token; if it is one, allow that with `claim %[1]s <value>`", marker.claim, value)
			}
		}
	}
	return nil
}

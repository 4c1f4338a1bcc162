package authn

import (
	"strings"
	"testing"
	"time"
)

// FuzzKeyLine checks that a line of a keys file adds one key for its first word, or none.
func FuzzKeyLine(f *testing.F) {
	for _, seed := range []string{"acme key-0123456789 use id=k1 not_after=2030-01-31 # note", "acme sha256:" + strings.Repeat("ab", 32), `"acme","key-0123456789"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		keys := keyTable{}
		err := addKeyLine(keys, line)
		if len(keys) > 1 || err != nil && len(keys) > 0 {
			t.Fatalf("got %d keys and %v", len(keys), err)
		}
		for _, granted := range keys {
			if granted.subject != strings.Fields(line)[0] || keyOnBadLine(line+` "`, keys) != granted {
				t.Fatalf("the key is %q's, or is lost when the line is damaged", granted.subject)
			}
		}
	})
}

// FuzzClaims checks that only a current token from the issuer, for the audience, names a caller.
func FuzzClaims(f *testing.F) {
	const valid = `{"iss":"https://idp.test","aud":["a"],"exp":99999999999,`
	for _, seed := range []string{`"sub":"alice","scope":"use"}`, `"client_id":"c","scp":["use"],"user_id":1}`, `"sub":"a","cnf":{"x5t#S256":"AAAA"}}`, `"username":"a","token_use":"refresh"}`} {
		f.Add(valid + seed)
	}
	issuers := []string{"https://idp.test"}
	scheme, err := NewToken(TokenConfig{TokenOptions: TokenOptions{Issuers: issuers, Audiences: []string{"a"}}, Type: "bearer"})
	if err != nil {
		f.Fatal(err)
	}
	verifier := newTokenVerifier(scheme.(*token), nil)
	if found := verifier.checkClaims(parseClaims([]byte(valid+`"sub":"alice"}`)), issuers, true); found.err != nil {
		f.Fatal(found.err)
	}
	f.Fuzz(func(t *testing.T, payload string) {
		started := time.Now()
		found := verifier.checkClaims(parseClaims([]byte(payload)), issuers, true)
		if found.err == nil && (found.grant.subject == "" || found.grant.issuer != issuers[0] || found.until.Before(started) || parseClaims([]byte(payload))["aud"] == nil) {
			t.Fatalf("accepted as %+v until %v", found.grant, found.until)
		}
	})
}

package authn_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/authn"
)

// hider returns a function that hides one key with an asterisk.
func hider(t testing.TB, key string) func(text string) string {
	scheme, err := authn.NewAPIKey(authn.APIKeyConfig{Keys: []authn.Account{{Caller: "alice", Secret: key}}})
	if err != nil {
		t.Fatal(err)
	}
	rules := authn.Rules{Schemes: map[string]authn.Scheme{"partners": scheme}}
	return func(text string) string { return authn.HideKeys(text, "*", rules.HasKeyIn) }
}

func TestAKeyIsHiddenAndTheRestOfTheTextStays(t *testing.T) {
	for _, key := range []string{"plain-key_0123", "q7/Zx+91mTb4/Lr0sVe8a==", "with!marks#0123"} {
		hide := hider(t, key)
		for _, text := range []string{"KEY", "/rpc/KEY", "/rpc&key=KEY&more", `key="KEY", next`, "Bearer KEY", "?a=b%20KEY&share=100%"} {
			for _, spelling := range []string{key, url.QueryEscape(key)} {
				expect(t, text, hide(strings.Replace(text, "KEY", spelling, 1)), strings.Replace(text, "KEY", "*", 1))
			}
		}
		expect(t, "an unusual escape", hide(fmt.Sprintf("/rpc/%%%x%s", key[0], key[1:])), "*")
		expect(t, "a text without the key", hide("/rpc/"+key[1:]), "/rpc/"+key[1:])
	}
}

// FuzzHideKeys checks that a key is hidden whatever stands around it.
func FuzzHideKeys(f *testing.F) {
	const key = "q7/Zx+91mTb4/Lr0sVe8a=="
	hide := hider(f, key)
	f.Add("/rpc?a=%2", "100%")
	f.Fuzz(func(t *testing.T, before, after string) {
		if got := hide(before + "/" + key + " " + after); strings.Contains(got, key) {
			t.Fatalf("got %q", got)
		}
	})
}

package authn_test

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
)

func TestRecheckCoversEveryCredential(t *testing.T) {
	user := func(hash string) authn.Scheme {
		scheme, err := authn.NewBasic([]authn.Account{{Caller: "ann", Secret: hash}}, func(_, _ []byte) bool { return true })
		must(t, err)
		return scheme
	}
	rules := func(staff, extra authn.Scheme) authn.Rules {
		return authn.Rules{
			Schemes: map[string]authn.Scheme{"staff": staff, "extra": extra},
			Require: []authn.Requirement{{"staff": nil}}, Tenants: map[string][]authn.Requirement{"t": {{"extra": nil}}},
		}
	}
	policy, err := rules(user("one"), apiKey(t, "A", "box", "1")).Policy(new(agentcard.Card), nil)
	must(t, err)
	r := request("A", "1")
	r.SetBasicAuth("ann", "any")
	caller, refusal := policy.Authenticate(r, home)
	if refusal != nil {
		t.Fatal(refusal)
	}
	for name, test := range map[string]struct {
		rules authn.Rules
		want  string
	}{
		"the same, made anew":       {rules(user("one"), apiKey(t, "A", "box", "1", "more")), ""},
		"a new password":            {rules(user("two"), apiKey(t, "A", "box", "1")), "bad_password"},
		"another key for a tenant":  {rules(user("one"), apiKey(t, "A", "box", "2")), "unknown_key"},
		"the key is now another's":  {rules(user("one"), apiKey(t, "A", "crate", "1")), "unknown_key"},
		"a scheme has been removed": {rules(nil, apiKey(t, "A", "box", "1")), "missing"},
	} {
		expect(t, name, authn.FailureKind(test.rules.Recheck(&caller)), test.want)
	}
}

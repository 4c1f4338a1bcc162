package authn_test

import (
	"encoding/json"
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
	stored, err := json.Marshal(caller.Save(false)) //nolint:gosec // the hashes of made-up credentials
	must(t, err)
	var saved authn.SavedCaller
	must(t, json.Unmarshal(stored, &saved))
	userGone, err := authn.NewBasic([]authn.Account{{Caller: "ben", Secret: "one"}}, func(_, _ []byte) bool { return true })
	must(t, err)
	for name, test := range map[string]struct {
		rules authn.Rules
		want  string
	}{
		"the same, made anew":       {rules(user("one"), apiKey(t, "A", "box", "1", "more")), ""},
		"a new password":            {rules(user("two"), apiKey(t, "A", "box", "1")), "bad_password"},
		"another key for a tenant":  {rules(user("one"), apiKey(t, "A", "box", "2")), "unknown_key"},
		"the key is now another's":  {rules(user("one"), apiKey(t, "A", "crate", "1")), "unknown_key"},
		"the user has been removed": {rules(userGone, apiKey(t, "A", "box", "1")), "bad_password"},
		"a scheme has been removed": {rules(nil, apiKey(t, "A", "box", "1")), "missing"},
	} {
		expect(t, name, authn.FailureKind(test.rules.Recheck(&caller)), test.want)
		restored, err := test.rules.Restore(saved)
		expect(t, name+", for a saved caller", authn.FailureKind(err), test.want)
		expect(t, name+", its id", restored.ID(), caller.ID())
	}
}

func TestRetiredRulesGoByTheirSuccessorsKeys(t *testing.T) {
	rules := func(key string) authn.Rules {
		return authn.Rules{Schemes: map[string]authn.Scheme{"keys": apiKey(t, "A", "box", key)}}
	}
	first, second, third := rules("1"), rules("2"), rules("3")
	policy, err := first.Policy(new(agentcard.Card), nil)
	must(t, err)
	first.Retire(authn.Rules{}) // which has no such scheme
	_, refusal := policy.Authenticate(request("A", "1"), home)
	if refusal != nil {
		t.Error(refusal)
	}
	first.Retire(second)
	second.Retire(third)
	for key, passes := range map[string]bool{"1": false, "2": false, "3": true} {
		if _, refusal := policy.Authenticate(request("A", key), home); (refusal == nil) != passes {
			t.Errorf("key %s: got %v", key, refusal)
		}
	}
}

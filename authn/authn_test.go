package authn_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	must = testkit.Must
	home = netip.MustParseAddr("192.0.2.1")
	away = netip.MustParseAddr("192.0.2.2")
)

// policy joins rules with a card that has some more fields.
func policy(t *testing.T, rules authn.Rules, fields string) (*authn.Policy, error) {
	t.Helper()
	card, err := agentcard.Read([]byte(`{"name":"A","version":"1",` + fields + `}`))
	must(t, err)
	return rules.Policy(card, nil)
}

// only returns a policy with a single scheme, named "s". It takes the results of a
// scheme's constructor.
func only(scheme authn.Scheme, err error) func(*testing.T) *authn.Policy {
	return func(t *testing.T) *authn.Policy {
		t.Helper()
		must(t, err)
		p, err := policy(t, authn.Rules{Schemes: map[string]authn.Scheme{"s": scheme}}, "")
		must(t, err)
		return p
	}
}

func request(header, value string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header.Set(header, value)
	return r
}

// outcome is the caller's name and scopes, or the kind of failure.
func outcome(p *authn.Policy, r *http.Request, from netip.Addr) string {
	caller, err := p.Authenticate(r, from)
	if err != nil {
		return authn.FailureKind(err)
	}
	return strings.Join(append([]string{caller.Name}, caller.Scopes...), " ")
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func apiKey(t *testing.T, header, caller, secret string, scopes ...string) authn.Scheme {
	t.Helper()
	scheme, err := authn.NewAPIKey(authn.APIKeyConfig{In: "header", Name: header, Keys: []authn.Account{{Caller: caller, Secret: secret, Scopes: scopes}}})
	must(t, err)
	return scheme
}

func TestRequirements(t *testing.T) {
	rules := authn.Rules{
		Schemes: map[string]authn.Scheme{
			"a": apiKey(t, "A", "alice", "1", "read"), "b": apiKey(t, "B", "box", "2", "write"),
			"c": apiKey(t, "C", "alice", "3", "read"), "d": apiKey(t, "D", "dan", "4"),
		},
		Require:    []authn.Requirement{{"a": {"read"}, "b": {"write"}}, {"c": nil}, {"d": {"read", "admin"}}},
		Operations: map[protocol.Operation][]string{protocol.CancelTask: {"write"}},
	}
	p, err := policy(t, rules, "")
	must(t, err)
	both := request("A", "1")
	both.Header.Set("B", "2")
	spoiled := request("C", "3")
	spoiled.Header.Set("A", "wrong")
	expect(t, "all schemes of an entry", outcome(p, both, home), "alice read write")
	expect(t, "half of an entry", outcome(p, request("A", "1"), home), "missing")
	expect(t, "another entry", outcome(p, request("C", "3"), home), "alice read")
	expect(t, "too few scopes", outcome(p, request("D", "4"), home), "insufficient_scope")
	expect(t, "a wrong credential beside a good one", outcome(p, spoiled, home), "unknown_key")

	writer, _ := p.Authenticate(both, home)
	reader, _ := p.Authenticate(request("C", "3"), home)
	if writer.ID() == reader.ID() {
		t.Error("one name in two schemes is one caller")
	}
	if p.AuthorizeCall(writer, &protocol.Call{Operation: protocol.CancelTask}) != nil || p.AuthorizeCall(reader, &protocol.Call{Operation: protocol.GetTask}) != nil {
		t.Error("an operation is refused to a caller with its scopes")
	}
	refusal := p.AuthorizeCall(reader, &protocol.Call{Operation: protocol.CancelTask})
	if refusal == nil || !slices.Equal(refusal.Challenges, []string{`Bearer realm="", error="insufficient_scope", scope="write"`}) {
		t.Errorf("got %+v", refusal)
	}
}

// Task ownership is stored under a hash of this text.
func TestCallerIDKeepsItsFormat(t *testing.T) {
	caller, _ := only(apiKey(t, "A", "alice", "1"), nil)(t).Authenticate(request("A", "1"), home)
	expect(t, "ID", caller.ID(), "1:s0:5:alice")
}

func TestRulesFailClosed(t *testing.T) {
	const declared = `"securitySchemes":{"s":{"type":"apiKey","in":"header","name":"A"}}`
	key := map[string]authn.Scheme{"s": apiKey(t, "A", "alice", "1")}
	for name, test := range map[string]struct {
		rules      authn.Rules
		card, want string
	}{
		"no rule":              {authn.Rules{}, ``, "allow_anonymous"},
		"no block":             {authn.Rules{AllowAnonymous: true}, declared + `,"security":[{"s":[]}]`, "api_key s"},
		"an empty requirement": {authn.Rules{Schemes: key}, declared + `,"security":[{"s":[]},{}]`, "empty requirement"},
		"another type":         {authn.Rules{Schemes: key}, `"securitySchemes":{"s":{"type":"http","scheme":"basic"}}`, "type basic"},
		"another place":        {authn.Rules{Schemes: key}, `"securitySchemes":{"s":{"type":"apiKey","in":"query","name":"k"}}`, `query "k"`},
		"Digest":               {authn.Rules{Schemes: key}, `"securitySchemes":{"d":{"type":"http","scheme":"Digest"}}`, "cannot be enforced"},
		"an unused block":      {authn.Rules{Schemes: key, AllowAnonymous: true, Require: []authn.Requirement{{}}}, ``, "nothing uses"},
		"an unknown scheme":    {authn.Rules{Schemes: key, Require: []authn.Requirement{{"t": nil}}}, ``, "names no scheme block"},
	} {
		if _, err := policy(t, test.rules, test.card); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

package authn_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func introspecting(t *testing.T, issuer *testkit.Issuer) *authn.Policy {
	t.Helper()
	return tokens(t, issuer, authn.TokenConfig{ClientID: "gateway", ClientSecret: "introspection-secret"})
}

func status(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// failFor has the issuer fail to introspect some tokens. It counts those calls.
func failFor(issuer *testkit.Issuer, chosen func(token string) bool, failure http.HandlerFunc) *atomic.Int64 {
	calls := new(atomic.Int64)
	issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		fails := r.URL.Path == "/introspect" && chosen(r.PostFormValue("token"))
		if fails {
			calls.Add(1)
			failure(w, r)
		}
		return fails
	})
	return calls
}

func TestNoTokenPausesTheProvider(t *testing.T) {
	poisoned := func(token string) bool { return strings.HasPrefix(token, "poison") }
	unknown := func(token string) bool { return !strings.HasPrefix(token, "good") }
	for name, test := range map[string]struct {
		chosen  func(string) bool
		failure http.HandlerFunc
		want    string
	}{
		"too large":                {poisoned, status(413, ""), "inactive"},
		"a firewall":               {poisoned, status(403, "<html>"), "inactive"},
		"401":                      {poisoned, status(401, ""), "inactive"},
		"a crash":                  {poisoned, status(500, ""), "undecided"},
		"a crash at a proxy":       {poisoned, status(502, ""), "undecided"},
		"a page":                   {poisoned, status(200, "<html>"), "undecided"},
		"a reset":                  {poisoned, hangUp, "undecided"},
		"401 and invalid_token":    {unknown, status(401, `{"error":"invalid_token"}`), "inactive"},
		"401 and inactive, always": {unknown, status(401, `{"active":false}`), "inactive"},
	} {
		t.Run(name, func(t *testing.T) {
			issuer := testkit.NewIssuer(t)
			p := introspecting(t, issuer)
			failFor(issuer, test.chosen, test.failure)
			issuer.SetOpaque("good1", claims{})
			issuer.SetOpaque("good2", claims{})

			expect(t, "the token", fromAway(p, "poison"), test.want)
			expect(t, "healthy", p.Health()["s"].OK, true)
			expect(t, "another caller's token right after it", bearer(p, "good1"), "alice")
			throttled := false
			for i := 0; i < 1000 && !throttled; i++ {
				throttled = fromAway(p, "poison"+strconv.Itoa(i)) == "throttled"
			}
			expect(t, "the sender is throttled", throttled, true)
			expect(t, "another caller's token after the flood", bearer(p, "good2"), "alice")
		})
	}
}

func fromAway(p *authn.Policy, token string) string {
	return outcome(p, request("Authorization", "Bearer "+token), away)
}

// Such a provider cannot be told from one that is down.
func TestFailureForEveryUnknownTokenSlowsOnlyItsSender(t *testing.T) {
	for _, code := range []int{401, 403, 429, 500, 502, 503} {
		issuer := testkit.NewIssuer(t)
		p, started := introspecting(t, issuer), time.Now()
		calls := failFor(issuer, func(token string) bool { return token != "good" }, status(code, ""))
		issuer.SetOpaque("good", claims{})
		for i := range 200 { // never "throttled", which would hit the address's other credentials too
			expect(t, "an unknown token", fromAway(p, "token"+strconv.Itoa(i)), "undecided")
		}
		// The allowance and one probe, and then at most one of each a second.
		if most := 4 + 2*int64(time.Since(started).Seconds()); calls.Load() > most {
			t.Errorf("%d: %d calls, want at most %d", code, calls.Load(), most)
		}
		expect(t, "healthy", p.Health()["s"].OK, false)
		expect(t, "another caller's token", bearer(p, "good"), "alice")
		expect(t, "healthy after that", p.Health()["s"].OK, true)
	}
}

func TestPassingFaultDoesNotCondemnAToken(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := introspecting(t, issuer)
	issuer.SetOpaque("good", claims{})
	failFor(issuer, func(token string) bool { return token == "good" }, status(500, ""))
	expect(t, "during the fault", bearer(p, "good"), "undecided")
	issuer.Intercept(nil)
	expect(t, "after it", bearer(p, "good"), "alice")
}

func TestOutagePausesTheProviderAndThrottlesNobody(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{
		"a reset": hangUp, "a wrong login": status(401, `{"error":"invalid_client"}`), "a wrong login with 400": status(400, `{"error":"invalid_client"}`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			issuer := testkit.NewIssuer(t)
			p, started := introspecting(t, issuer), time.Now()
			calls := failFor(issuer, func(string) bool { return true }, failure)
			for i := range 200 {
				expect(t, "a token", bearer(p, "token"+strconv.Itoa(i)), "undecided")
				expect(t, "another caller's", fromAway(p, "other"+strconv.Itoa(i)), "undecided")
			}
			// One token and its probe, at first and after each pause.
			if most := 2 + 2*int64(time.Since(started)/(2*time.Second)); calls.Load() > most {
				t.Errorf("%d calls, want at most %d", calls.Load(), most)
			}
			expectText(t, "the report", p.Maintain(time.Now(), false), "introspection")
			expect(t, "healthy", p.Health()["s"].OK, false)

			issuer.Intercept(nil)
			issuer.SetOpaque("good", claims{})
			testkit.Eventually(t, "recovery", func() bool { return bearer(p, "good") == "alice" })
			expect(t, "healthy again", p.Health()["s"].OK, true)
		})
	}
}

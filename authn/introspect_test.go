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
	"github.com/caddya2a/caddy-a2a/internal/testkit"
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
		healthy bool
	}{
		"too large":             {poisoned, status(413, ""), "inactive", true},
		"a firewall":            {poisoned, status(403, "<html>"), "inactive", true},
		"401":                   {poisoned, status(401, ""), "inactive", true},
		"a crash":               {poisoned, status(500, ""), "undecided", true},
		"a crash at a proxy":    {poisoned, status(502, ""), "undecided", true},
		"a page":                {poisoned, status(200, "<html>"), "undecided", true},
		"a reset":               {poisoned, hangUp, "undecided", true},
		"401 for every unknown": {unknown, status(401, `{"error":"invalid_token"}`), "inactive", true},
		"500 for every unknown": {unknown, status(500, ""), "undecided", false},
	} {
		t.Run(name, func(t *testing.T) {
			issuer := testkit.NewIssuer(t)
			p := introspecting(t, issuer)
			failFor(issuer, test.chosen, test.failure)
			issuer.SetOpaque("good1", claims{})
			issuer.SetOpaque("good2", claims{})
			fromAway := func(token string) string { return outcome(p, request("Authorization", "Bearer "+token), away) }

			expect(t, "the token", fromAway("poison"), test.want)
			expect(t, "healthy", p.Health()["s"].OK, test.healthy)
			expect(t, "another caller's token right after it", bearer(p, "good1"), "alice")
			n := 0
			testkit.Eventually(t, "the sender to be throttled", func() bool {
				for range 20 {
					n++
					fromAway("poison" + strconv.Itoa(n))
				}
				return fromAway("poison-again"+strconv.Itoa(n)) == "throttled"
			})
			expect(t, "another caller's token after the flood", bearer(p, "good2"), "alice")
		})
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
		"503": status(503, ""), "429": status(429, ""), "a reset": hangUp,
		"a wrong login": status(401, ""), "a wrong login with 400": status(400, `{"error":"invalid_client"}`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			issuer := testkit.NewIssuer(t)
			p, started := introspecting(t, issuer), time.Now()
			calls := failFor(issuer, func(string) bool { return true }, failure)
			for i := range 200 {
				expect(t, "a token", bearer(p, "token"+strconv.Itoa(i)), "undecided")
			}
			// The first token, its probe, and one more probe after each pause.
			if most := 2 + int64(time.Since(started)/(2*time.Second)); calls.Load() > most {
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

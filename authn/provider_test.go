package authn_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func together(n int, do func(i int)) {
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}

func TestNewKeyCostsOneFetch(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := tokens(t, issuer, authn.TokenConfig{})
	must(t, p.Maintain(time.Now(), true))
	issuer.Publish(testkit.Key(0, "k1"), testkit.Key(1, "k2"))
	token := testkit.Sign(t, testkit.Key(1, "k2"), nil, issuer.Claims(nil))
	together(50, func(int) { expect(t, "a token of the new key", bearer(p, token), "alice") })
	expect(t, "fetches", issuer.KeyFetches.Load(), 2)
}

func TestBadTokensCauseFewFetches(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := tokens(t, issuer, authn.TokenConfig{})
	var bad []string
	for i := range 10 {
		bad = append(bad, testkit.Sign(t, testkit.Key(1, "k"+strconv.Itoa(i)), nil, issuer.Claims(nil)))
	}
	started := time.Now()
	together(len(bad), func(i int) {
		for n := range 1000 { // each from its own address, so that no throttle helps
			if got := outcome(p, request("Authorization", "Bearer "+bad[i]), netip.AddrFrom4([4]byte{10, byte(i), byte(n >> 8), byte(n)})); got != "unknown_key" && got != "bad_signature" {
				t.Errorf("got %s", got)
			}
		}
	})
	if cooldowns := int64(time.Since(started) / (10 * time.Second)); issuer.KeyFetches.Load() > 1+cooldowns {
		t.Errorf("%d fetches in %d cooldowns", issuer.KeyFetches.Load(), cooldowns)
	}
}

func TestRemovedKeyStopsCachedTokens(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p, token := tokens(t, issuer, authn.TokenConfig{}), issuer.Token(t, nil)
	expect(t, "at first", bearer(p, token), "alice")
	issuer.Publish(testkit.Key(1, "k2"))
	must(t, p.Maintain(time.Now().Add(4*time.Minute), false))
	expect(t, "before the refresh is due", bearer(p, token), "alice")
	must(t, p.Maintain(time.Now().Add(5*time.Minute), false))
	testkit.Eventually(t, "the token to be refused", func() bool { return bearer(p, token) == "unknown_key" })
}

func TestOutage(t *testing.T) {
	t.Parallel()
	issuer := testkit.NewIssuer(t)
	known := tokens(t, issuer, authn.TokenConfig{})
	brief := tokens(t, issuer, authn.TokenConfig{Refresh: time.Millisecond, MaxStale: time.Second})
	token := issuer.Token(t, nil)
	must(t, known.Maintain(time.Now(), true))
	must(t, brief.Maintain(time.Now(), true))

	issuer.Down.Store(true)
	if known.Maintain(time.Now(), true) == nil || known.Health()["s"].OK {
		t.Error("the outage is not reported")
	}
	expect(t, "a known key", bearer(known, token), "alice")
	expect(t, "an unknown key", bearer(known, testkit.Sign(t, testkit.Key(1, "k2"), nil, issuer.Claims(nil))), "undecided")
	testkit.Eventually(t, "the keys to be too old", func() bool { return bearer(brief, token) == "undecided" })

	cold := tokens(t, issuer, authn.TokenConfig{})
	if _, err := cold.Authenticate(request("Authorization", "Bearer "+token), home); err == nil || err.Reason != protocol.Unavailable || err.RetryAfter == 0 {
		t.Errorf("with no keys at all: %+v", err)
	}
	issuer.Down.Store(false)
	_ = cold.Maintain(time.Now().Add(5*time.Second), false) // reports the outage
	testkit.Eventually(t, "recovery", func() bool { return bearer(cold, token) == "alice" })
}

func TestProviderAnswersAreBounded(t *testing.T) {
	t.Parallel()
	for want, answer := range map[string]http.HandlerFunc{
		"larger than 1 MiB": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2<<20)) },
		"Timeout":           func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		issuer, broken := testkit.NewIssuer(t), httptest.NewServer(answer)
		t.Cleanup(broken.Close)
		issuer.SetMetadata("jwks_uri", broken.URL)
		if err := tokens(t, issuer, authn.TokenConfig{}).Maintain(time.Now(), true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestIntrospection(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	config := authn.TokenConfig{ClientID: "gateway", ClientSecret: "introspection-secret", IntrospectionCache: time.Hour}
	p := tokens(t, issuer, config)
	for token, changes := range map[string]claims{
		"good": {"scope": "use"}, "later": {}, "foreign": {"aud": "other"}, "refresh": {"token_type": "refresh_token"},
	} {
		issuer.SetOpaque(token, changes)
	}
	for range 20 {
		for token, want := range map[string]string{"good": "alice use", "foreign": "wrong_audience"} {
			expect(t, token, bearer(p, token), want)
		}
	}
	expect(t, "a refresh token", bearer(p, "refresh"), "wrong_claim")
	expect(t, "an unknown token", bearer(p, "unknown"), "inactive")
	expect(t, "a JWT", bearer(p, issuer.Token(t, nil)), "alice")
	expect(t, "calls", issuer.Introspections.Load(), 4)

	// However long introspection responses may be cached, they do not outlast their token.
	issuer.SetOpaque("ending", claims{"exp": time.Now().Unix()})
	expect(t, "within the leeway", bearer(p, "ending"), "alice")
	issuer.SetOpaque("ending", nil)
	expect(t, "past its expiry", bearer(p, "ending"), "inactive")

	config.ClientSecret = "wrong"
	expect(t, "with the gateway's own secret wrong", bearer(tokens(t, issuer, config), "good"), "undecided")
	issuer.Down.Store(true)
	expect(t, "in an outage", bearer(p, "later"), "undecided")
}

func TestGuessesCannotFloodTheProvider(t *testing.T) {
	issuer := testkit.NewIssuer(t)
	p := tokens(t, issuer, authn.TokenConfig{ClientID: "gateway", ClientSecret: "introspection-secret"})
	issuer.SetOpaque("good", claims{})
	expect(t, "before", bearer(p, "good"), "alice")
	started := time.Now()
	together(500, func(i int) { bearer(p, "guess"+strconv.Itoa(i)) })
	// The allowance, the checks under way when it ran out, and what came back.
	if most := 1 + 60 + 10 + int64(time.Since(started).Seconds()+1); issuer.Introspections.Load() > most {
		t.Errorf("%d calls, want at most %d", issuer.Introspections.Load(), most)
	}
	expect(t, "after", bearer(p, "good"), "alice")
}

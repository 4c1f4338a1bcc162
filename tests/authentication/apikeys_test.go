package authentication

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestGoodKeysWorkWhileTheirFileIsRewritten(t *testing.T) {
	t.Parallel()
	a, file := GoAgent(t), WriteFile(t, "alice "+AliceKey+"\nbob "+BobKey)
	c := Front(t, a.Address, "api_key partners {\nkeys_file "+file+"\n}")
	Must(t, os.Truncate(file, 0))
	rewrite := time.AfterFunc(1500*time.Millisecond, func() { _ = os.WriteFile(file, []byte("alice "+AliceKey), 0o600) })
	defer rewrite.Stop()
	Eventually(t, "bob's key to be removed", func() bool {
		c.Send().Expect(t, 200, "COMPLETED")
		return c.Send(ByBob...).Status == http.StatusUnauthorized
	})
}

type madeKey struct {
	Key, Line, ID string
	NotAfter      time.Time `json:"not_after"`
}

func makeKey(c *Caddy, args ...string) madeKey {
	return *Parse[madeKey](c.T, []byte(c.ExpectCLI(append(Words("apikey", "--json"), args...), 0)))
}

func (k madeKey) header() []string { return []string{"X-API-Key", k.Key} }

func TestKeysEndAndRotate(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	old, fresh, other := makeKey(c, "--expires", "30d", "acme", "use"), makeKey(c, "--id", "summer", "--expires", "2200-01-31", "acme", "use"), makeKey(c, "globex")
	if days := time.Until(old.NotAfter).Hours() / 24; days < 29 || days > 30 || old.ID == other.ID || !strings.HasSuffix(fresh.Line, " use not_after=2200-01-31T23:59:59Z id=summer") {
		t.Errorf("got %+v and %+v", old, fresh)
	}
	for _, wrong := range [][]string{{"--expires", "30"}, {"--expires", ""}, {"--expires", "2020-01-31"}, {"acme", "not_after=2200-01-31"}} {
		c.ExpectCLI(append(Words("apikey"), wrong...), 1, "--expires")
	}
	file := WriteFile(t, old.Line+"\n"+fresh.Line+"\n"+other.Line)
	sites := func(line string) string {
		return "http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+"\nname a\nisolate_tasks\napi_key partners {\nkeys_file "+file+"\n"+line+"\n}") + Proxy(a.Address) + "}"
	}
	c.Start(sites("key alice {env.ALICE_KEY} use colour=red not_after=2020-01-31 id=winter"))
	c.AwaitLog("event=card_warning", "warning~attribute")

	a.Untouched(t, func() { c.Send().Expect(t, 401, "the API key has expired") })
	c.AwaitLog("outcome=unauthenticated", "cause~winter", "cause~2020-01-31T23:59:59Z")
	task, _ := c.Send(old.header()...).IDs()
	c.GetTask(task, fresh.header()...).Expect(t, 200, "COMPLETED")
	if a.Identity() != "acme|partners|use" {
		t.Errorf("the agent got %s", a.Identity())
	}
	c.AwaitLog("caller=acme", "scheme=partners", "key_id="+old.ID)
	c.AwaitLog("caller=acme", "scheme=partners", "key_id=summer")
	const nextExpiry = `caddy_a2a_next_key_expiry_timestamp_seconds{agent="a",scheme="partners"}`
	if got := c.Metric(nextExpiry); got != float64(old.NotAfter.Unix()) || c.Metric(`caddy_a2a_auth_failures_total{agent="a",reason="expired"}`) != 1 {
		t.Errorf("the next expiry is %v", got)
	}

	testkit.Replace(t, file, fresh.Line+"\n"+other.Line+" notafter=2200-01-31\n")
	c.AwaitLog("event=keys_failed", "error~line 2")
	a.Untouched(t, func() { c.Send(old.header()...).Expect(t, 401) })
	c.Send(fresh.header()...).Expect(t, 200, "COMPLETED")
	c.Send(other.header()...).Expect(t, 200, "COMPLETED")
	if got := c.Metric(nextExpiry); got != float64(fresh.NotAfter.Unix()) || c.Status().Providers["partners"].OK {
		t.Errorf("the next expiry is %v, and the status %+v", got, c.Status())
	}
	const mistyped = "key alice {env.ALICE_KEY} expires=30d"
	number := slices.Index(strings.Split(c.Caddyfile(sites(mistyped)), "\n"), mistyped) + 1
	for line, want := range map[string]string{"": "line 2", mistyped: fmt.Sprint("Caddyfile:", number)} {
		if got := c.Validate(sites(line)); !strings.Contains(got, want) || !strings.Contains(got, "looks like an attribute") {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}

func TestABadKeyFileCountsAlsoIfARefreshFindsIt(t *testing.T) {
	t.Parallel()
	keys := WriteFile(t, "alice "+AliceKey)
	c := Front(t, GoAgent(t).Address, "name a\napi_key partners {\nkeys_file "+keys+"\n}")
	testkit.Replace(t, keys, "alice "+AliceKey+"\nbob")
	for i := range 2 { // the background check finds it once at most
		c.Refresh().Expect(t, 502, "line 2")
		if got := c.Metric(`caddy_a2a_key_set_errors_total{agent="a"}`); got <= float64(i) {
			t.Errorf("after %d refreshes the count is %v", i+1, got)
		}
	}
	c.AwaitLog("event=keys_failed")
}

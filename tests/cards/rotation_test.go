package cards

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestOwnKeysSignSideBySideAndExpire(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	first, second := c.Keygen(), "sign_key "+c.Keygen("--alg", "EdDSA")+" {\nkid second\n}\n"
	config := func(keys string) string { return Site(a.Address, "card http://"+a.Address+Partners+keys) }
	inForce := func(want ...string) bool {
		return slices.Equal(KeyIDs(t, c.Get(CardPath).Body), want) && strings.Count(c.Get(JWKSPath).Body, `"kid"`) == len(want)
	}

	c.Start(config("sign_key " + first + " {\nkid first\n}\n" + second))
	if !inForce("first", "second") {
		t.Error("the keys do not both sign")
	}
	c.Reload(config(second))
	if !inForce("second") {
		t.Error("a removed key stays")
	}
	expiry := time.Now().Add(4 * time.Second).Truncate(time.Second)
	c.Reload(config("sign_key " + first + " {\nkid first\nnot_after " + expiry.Format(time.RFC3339) + "\n}\n" + second))
	Eventually(t, "the key to expire", func() bool { return inForce("second") })
	if time.Now().Before(expiry) {
		t.Error("the key left early")
	}
	Must(t, GoVerifies(t, c.Get(CardPath).Body, c.URL+JWKSPath))
}

// cached is a document as a client holds it: for as long as its header allows.
type cached struct {
	body  string
	until time.Time
}

func (d *cached) get(c *Caddy, path string, now time.Time) string {
	if !now.Before(d.until) {
		got := c.Get(path).Expect(c.T, 200)
		seconds, err := strconv.Atoi(strings.TrimPrefix(got.Header.Get("Cache-Control"), "public, max-age="))
		Must(c.T, err)
		d.body, d.until = got.Body, now.Add(time.Duration(seconds)*time.Second)
	}
	return d.body
}

func TestVerifyingNeverFailsAcrossRotations(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	sites := Site(a.Address, "card http://"+a.Address+Partners+Unisolated+"public_url https://agent.test\nmax_age 2s\nrotate_key 5s")
	replicas := []*Caddy{NewCaddy(t), NewCaddy(t)}
	replicas[1].Home = replicas[0].Home
	replicas[0].Start(sites)
	replicas[1].Start(sites)

	// The card comes from one replica and the keys from the other, each of them
	// both as fresh and as stale as may be.
	var card, keys cached
	var seen []string
	turn := 0
	Eventually(t, "two rotations", func() bool {
		turn++
		now, here, there := time.Now(), replicas[turn%2], replicas[(turn+1)%2]
		for _, pair := range [][2]string{{card.get(here, CardPath, now), there.Get(JWKSPath).Body}, {here.Get(CardPath).Body, keys.get(there, JWKSPath, now)}} {
			verified, err := agentcard.Verify([]byte(pair[0]), func(string) ([]jose.JSONWebKey, error) {
				return Parse[jose.JSONWebKeySet](t, []byte(pair[1])).Keys, nil
			})
			Must(t, err)
			if !slices.Contains(seen, verified.KeyID) {
				seen = append(seen, verified.KeyID)
			}
		}
		return len(seen) > 2
	})
	Eventually(t, "the first key to leave", func() bool { return !strings.Contains(replicas[0].Get(JWKSPath).Body, seen[0]) })
}

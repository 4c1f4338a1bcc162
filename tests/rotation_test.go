package tests

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
)

func keyIDs(t *testing.T, card string) (ids []string) {
	for _, header := range signers(t, card) {
		ids = append(ids, header["kid"])
	}
	return slices.Compact(slices.Sorted(slices.Values(ids)))
}

func TestOwnKeysSignSideBySideAndExpire(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	first, second := c.keygen(), "sign_key "+c.keygen("--alg", "EdDSA")+" {\nkid second\n}\n"
	config := func(keys string) string { return site(a.address, "card http://"+a.address+partners+keys) }
	inForce := func(want ...string) bool {
		return slices.Equal(keyIDs(t, c.get(cardPath).body), want) && strings.Count(c.get(jwksPath).body, `"kid"`) == len(want)
	}

	c.start(config("sign_key " + first + " {\nkid first\n}\n" + second))
	if !inForce("first", "second") {
		t.Error("the keys do not both sign")
	}
	c.reload(config(second))
	if !inForce("second") {
		t.Error("a removed key stays")
	}
	expiry := time.Now().Add(4 * time.Second).Truncate(time.Second)
	c.reload(config("sign_key " + first + " {\nkid first\nnot_after " + expiry.Format(time.RFC3339) + "\n}\n" + second))
	eventually(t, "the key to expire", func() bool { return inForce("second") })
	if time.Now().Before(expiry) {
		t.Error("the key left early")
	}
	must(t, goVerifies(t, c.get(cardPath).body, c.url+jwksPath))
}

// cached is a document as a client holds it: for as long as its header allows.
type cached struct {
	body  string
	until time.Time
}

func (d *cached) get(c *caddy, path string, now time.Time) string {
	if !now.Before(d.until) {
		got := c.get(path).expect(c.t, 200)
		seconds, err := strconv.Atoi(strings.TrimPrefix(got.header.Get("Cache-Control"), "public, max-age="))
		must(c.t, err)
		d.body, d.until = got.body, now.Add(time.Duration(seconds)*time.Second)
	}
	return d.body
}

func TestVerifyingNeverFailsAcrossRotations(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	sites := site(a.address, "card http://"+a.address+partners+unisolated+"public_url https://agent.test\nmax_age 2s\nrotate_key 5s")
	replicas := []*caddy{newCaddy(t), newCaddy(t)}
	replicas[1].home = replicas[0].home
	replicas[0].start(sites)
	replicas[1].start(sites)

	// The card comes from one replica and the keys from the other, each of them
	// both as fresh and as stale as may be.
	var card, keys cached
	var seen []string
	turn := 0
	eventually(t, "two rotations", func() bool {
		turn++
		now, here, there := time.Now(), replicas[turn%2], replicas[(turn+1)%2]
		for _, pair := range [][2]string{{card.get(here, cardPath, now), there.get(jwksPath).body}, {here.get(cardPath).body, keys.get(there, jwksPath, now)}} {
			verified, err := agentcard.Verify([]byte(pair[0]), func(string) ([]jose.JSONWebKey, error) {
				return parse[jose.JSONWebKeySet](t, []byte(pair[1])).Keys, nil
			})
			must(t, err)
			if !slices.Contains(seen, verified.KeyID) {
				seen = append(seen, verified.KeyID)
			}
		}
		return len(seen) > 2
	})
	eventually(t, "the first key to leave", func() bool { return !strings.Contains(replicas[0].get(jwksPath).body, seen[0]) })
}

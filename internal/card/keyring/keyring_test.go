package keyring

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	must  = testkit.Must
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

func managed(t *testing.T) Managed {
	return Managed{Storage: &certmagic.FileStorage{Path: t.TempDir()}, Name: "key.json", MaxAge: 5 * time.Minute}
}

func signing(set *Set) (ids []string) {
	for _, key := range set.Signing {
		ids = append(ids, key.KeyID)
	}
	return ids
}

func TestReplicasMakeOneKey(t *testing.T) {
	m := managed(t)
	rings := []*Ring{m.Ring(), m.Ring(), m.Ring()}
	var all sync.WaitGroup
	for _, ring := range rings {
		all.Go(func() {
			if err := ring.Sync(t.Context(), start); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	first := rings[0].Current(start)
	for _, ring := range rings {
		if set := ring.Current(start); len(set.Signing) != 1 || string(set.JWKS) != string(first.JWKS) || strings.Contains(string(set.JWKS), `"d"`) {
			t.Errorf("%s beside %s", set.JWKS, first.JWKS)
		}
	}
}

// A client may hold a card from one replica and a JWKS from the other, each as
// old as the cache headers allow.
func TestAnyCachedCardMatchesAnyCachedJWKS(t *testing.T) {
	m := managed(t)
	m.Rotate = time.Hour
	rings := []*Ring{m.Ring(), m.Ring()}
	step := rings[0].SyncInterval() / 2
	var cached []*Set
	signers := map[string]bool{}
	for i := range int(3 * m.Rotate / step) {
		now := start.Add(time.Duration(i) * step)
		for n, ring := range rings {
			if i == 0 || i%2 == n {
				must(t, ring.Sync(t.Context(), now))
			}
			cached = append(cached, ring.Current(now))
		}
		cached = cached[max(0, len(cached)-2*int(m.MaxAge/step+1)):]
		for _, card := range cached {
			signers[signing(card)[0]] = true
			for _, jwks := range cached {
				if !slices.Contains(jwks.Published, signing(card)[0]) || len(jwks.Published) > 2 {
					t.Fatalf("at %v a card signed by %q meets the keys %q", now, signing(card), jwks.Published)
				}
			}
		}
	}
	if len(signers) != 3 {
		t.Errorf("%d keys signed in three periods", len(signers))
	}
}

func newKey(t *testing.T, id string) Key {
	key, err := agentcard.GenerateKey("ES256")
	must(t, err)
	key.KeyID = id
	return Key{JWK: key}
}

// Every release has to read this record. Only its keys are made afresh.
const version1 = `{"version":1,"keys":[
	{"jwk":%s,"sign_from":"2029-01-01T00:00:00Z","publish_until":"2030-01-01T02:00:00Z"},
	{"jwk":%s,"sign_from":"2030-01-01T01:00:00Z"}]}`

func TestFormatVersion1Opens(t *testing.T) {
	m := managed(t)
	old, _ := json.Marshal(newKey(t, "old").JWK)
	next, _ := json.Marshal(newKey(t, "new").JWK)
	must(t, m.Storage.Store(t.Context(), m.Name, fmt.Appendf(nil, version1, old, next)))
	ring := m.Ring()
	must(t, ring.Sync(t.Context(), start))
	for hours, want := range []string{"[old] [old new]", "[new] [old new]", "[new] [new]"} {
		set := ring.Current(start.Add(time.Duration(hours) * time.Hour))
		if got := fmt.Sprint(signing(set), set.Published); got != want {
			t.Errorf("after %d hours: got %s, want %s", hours, got, want)
		}
	}
}

func TestUnreadableRecordIsLeftAlone(t *testing.T) {
	for stored, want := range map[string]string{"": "damaged", `{"version":1,"keys":[`: "damaged", `{"version":2}`: "later release"} {
		m := managed(t)
		must(t, m.Storage.Store(t.Context(), m.Name, []byte(stored)))
		err := m.Ring().Sync(t.Context(), start)
		if after, _ := m.Storage.Load(t.Context(), m.Name); err == nil || !strings.Contains(err.Error(), want) || string(after) != stored {
			t.Errorf("%q: got %v, and the record is now %q", stored, err, after)
		}
	}
}

func TestFixedKeysExpire(t *testing.T) {
	ending := newKey(t, "ending")
	ending.NotAfter = start.Add(time.Hour)
	ring, err := Fixed([]Key{ending, newKey(t, "lasting")}, start)
	must(t, err)
	before, after := ring.Current(start), ring.Current(ending.NotAfter)
	if got := fmt.Sprint(signing(before), signing(after), after.Published); got != "[ending lasting] [lasting] [lasting]" {
		t.Errorf("got %s", got)
	}
	if _, err := Fixed([]Key{ending}, ending.NotAfter); err == nil {
		t.Error("a ring of expired keys loads")
	}
}

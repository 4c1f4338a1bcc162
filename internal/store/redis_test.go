package store

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/testkit"
)

// stall keeps Redis busy for a second.
const stall = `
local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end
local start = now()
while now() < start + 1 do end
return 0`

func TestStallCountsACallOnce(t *testing.T) {
	t.Parallel()
	server := testkit.StartRedis(t)
	impatient, err := OpenRedis(RedisConfig{URL: "redis://" + server.Address + "?read_timeout=600ms&max_retries=3"}, zap.NewNop)
	must(t, err)
	defer impatient.Close()
	patient, windows := openRedis(t, server), []Window{{alice, 1 << 30, time.Hour}}

	stalled := make(chan error, 1)
	calls := 0
	// The first call makes the connection, which a stalled server would not greet.
	for err == nil && len(stalled) == 0 {
		if _, err = impatient.Count(t.Context(), windows); calls == 0 {
			go func() { stalled <- patient.client.Eval(t.Context(), stall, nil).Err() }()
		}
		calls++
	}
	must(t, <-stalled)
	if counted, err := patient.client.Get(t.Context(), patient.name(windowKind, alice)).Int(); counted > calls || err != nil {
		t.Errorf("%d calls were counted as %d (%v)", calls, counted, err)
	}
}

// writeVersion1 does what a release of format version 1 does to claim or renew a key.
func writeVersion1(t *testing.T, r *Redis, key, owner Key, lasts time.Duration) {
	value := Record{Owner: owner, Expires: time.Now().Add(lasts)}.encode()[:version1Length]
	must(t, r.client.Set(t.Context(), r.name(ownerKind, key), value, lasts).Err())
}

func TestSweepFindsWhatOldGatewaysWrite(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	s := &sweeper{connection: r.connection, needed: true}
	close(r.waited)
	claim(t, r, bob, time.Hour, Hash("new"))
	if r.Migrated(t.Context()) == nil {
		t.Error("a store that was never swept counts as migrated")
	}
	var inheritances []Key
	for _, writes := range []bool{true, false, true} {
		if writes {
			writeVersion1(t, r, RandomKey(), alice, time.Hour)
		}
		s.needed = true
		if pause := s.run(t.Context()); (pause == soonSweep) != writes {
			t.Errorf("the next sweep is in %v", pause)
		}
		inheritances = append(inheritances, ownerOf(t, r, InheritanceKey(alice)))
	}
	if inheritances[0] == (Key{}) || inheritances[1] != inheritances[0] || inheritances[2] == inheritances[0] || lookUp(t, r, InheritanceKey(bob)).Exists() {
		t.Errorf("an inheritance must change just when more records are found: %x", inheritances)
	}
	must(t, r.Migrated(t.Context()))
}

func TestOldGatewaysWriteDecides(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	key := Hash("context")
	_, err := r.Swap(t.Context(), []Change{{Key: key, Record: Record{Owner: alice, Expires: time.Now().Add(time.Hour), Sends: 1, Text: "alice's"}}})
	must(t, err)
	before := lookUp(t, r, key)
	writeVersion1(t, r, key, alice, 2*time.Hour)
	swapped, _ := r.Swap(t.Context(), []Change{{Key: key, Record: before.Deleted()}})
	if renewed := lookUp(t, r, key); swapped || before.Sends != 1 || renewed.Sends != 0 || renewed.Text != "alice's" {
		t.Errorf("a renewal did not confirm the context: %+v", renewed)
	}
	writeVersion1(t, r, key, bob, time.Hour)
	if taken := lookUp(t, r, key); taken.Owner != bob || taken.Text != "" {
		t.Errorf("the former owner's detail still counts: %+v", taken)
	}
}

func TestSweepPrunesIndexes(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	brief := someKeys(3)
	claim(t, r, alice, time.Hour, Hash("kept"))
	claim(t, r, alice, time.Millisecond, brief...)
	testkit.Eventually(t, "the records to expire", func() bool { return !lookUp(t, r, brief[2]).Exists() })
	must(t, (&sweeper{connection: r.connection}).sweep(t.Context()))
	if left := indexed(t, r, alice); len(left) != 1 || left[0].Key != Hash("kept") || r.client.TTL(t.Context(), r.name(indexKind, alice)).Val() < 59*time.Minute {
		t.Errorf("left: %v", left)
	}
}

func TestWrongRedisConfigs(t *testing.T) {
	for want, config := range map[string]RedisConfig{
		"malformed":        {URL: "redis://:Hunter2@a:port", Cluster: true},
		"exclude":          {URL: "redis://a", Cluster: true, Master: "m"},
		"need `sentinel <": {URL: "redis://a", SentinelPassword: "Hunter2"},
		"host:port":        {URL: "redis://a", Master: "m", Addresses: []string{"redis://:Hunter2@b:1"}},
		"Redis replicas":   {URL: "redis://a?read_only=true", Cluster: true},
		"no database 2":    {URL: "redis://a/2", Cluster: true},
	} {
		if err := config.Check(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hunter2") {
			t.Errorf("got %v, want %q and no secret", err, want)
		}
	}
}

func TestFirstSweepIsRetriedSoonHoweverOftenItFails(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	s := &sweeper{connection: r.connection, needed: true}
	must(t, r.client.Do(t.Context(), "ACL", "SETUSER", "default", "-scan").Err())
	for range 8 {
		if pause := s.run(t.Context()); pause != firstSweepRetry {
			t.Fatalf("the next attempt is in %v", pause)
		}
	}
	must(t, r.client.Do(t.Context(), "ACL", "SETUSER", "default", "+scan").Err())
	s.run(t.Context())

	// A gateway's own sweep counts even if Redis has lost the note of it.
	must(t, r.client.Del(t.Context(), migratedKey).Err())
	close(r.waited)
	for range 20 {
		must(t, r.Migrated(t.Context()))
	}
}

func TestSlotsLapseUnlessRenewed(t *testing.T) {
	t.Parallel()
	r, err := OpenRedis(RedisConfig{URL: "redis://" + testkit.StartRedis(t).Address}, zap.NewNop)
	testkit.Must(t, err)
	defer r.Close()
	key := Hash("streams")
	hold := func(holder string, lifetime time.Duration) bool {
		held, err := r.Hold(t.Context(), key, holder, 2, lifetime)
		testkit.Must(t, err)
		return held
	}
	if !hold("dead", time.Hour) || !hold("alive", time.Hour) || hold("third", time.Hour) || !hold("dead", time.Millisecond) || !hold("alive", time.Hour) {
		t.Fatal("two holders do not have the two slots")
	}
	testkit.Eventually(t, "a slot to lapse", func() bool { return hold("third", time.Hour) })
	if hold("fourth", time.Hour) {
		t.Error("the renewed slot has lapsed too")
	}
	if testkit.Must(t, r.Release(t.Context(), key, "alive")); !hold("fourth", time.Hour) {
		t.Error("the released slot is not free")
	}
}

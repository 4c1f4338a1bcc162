package store

import (
	"errors"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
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
	patient, windows := openRedis(t, server), []Window{{alice, 1 << 30, time.Hour, ""}}

	stalled := make(chan error, 1)
	calls := 0
	// The first call makes the connection, which a stalled server would not greet.
	for err == nil && len(stalled) == 0 {
		_, err = impatient.Count(t.Context(), windows)
		if calls == 0 {
			go func() { stalled <- patient.client.Eval(t.Context(), stall, nil).Err() }()
		}
		calls++
	}
	must(t, <-stalled)
	if counted, err := patient.client.Get(t.Context(), patient.name(windowKind, alice)).Int(); counted > calls || err != nil {
		t.Errorf("%d calls were counted as %d (%v)", calls, counted, err)
	}
}

// writeVersion1 stores a record as format 1 has it.
func writeVersion1(t *testing.T, r *Redis, key, owner Key, lasts time.Duration) {
	value := Record{Owner: owner, Expires: time.Now().Add(lasts)}.encode()[:version1Length]
	must(t, r.client.Set(t.Context(), r.name(version1Kind, key), value, lasts).Err())
}

func TestRecordsOfFormat1CountDuringAndAfterTheMigration(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	close(r.migration.waitOver)
	old, renewed := Hash("old"), Hash("renewed")
	claim(t, r, bob, time.Hour, Hash("new"))
	claim(t, r, alice, time.Minute, renewed)
	writeVersion1(t, r, old, alice, time.Hour)
	writeVersion1(t, r, renewed, alice, time.Hour)
	for _, migrated := range []bool{false, true} {
		if err := r.Migrated(t.Context()); (err == nil) != migrated {
			t.Errorf("migrated: %t, but got %v", migrated, err)
		}
		if record := lookUp(t, r, renewed); ownerOf(t, r, old) != alice || record.TaskID == "" || time.Until(record.Expires) < 59*time.Minute {
			t.Errorf("migrated: %t, and got %+v", migrated, record)
		}
		must(t, r.migrate(t.Context()))
	}
	if !lookUp(t, r, InheritanceKey(alice)).Exists() || lookUp(t, r, InheritanceKey(bob)).Exists() {
		t.Error("just the owners of format 1 records must have an inheritance")
	}
}

func TestSweepDeletesTheExpiredAndLeavesNoTTL(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	brief := someKeys(3)
	claim(t, r, alice, time.Hour, Hash("kept"))
	claim(t, r, alice, time.Millisecond, brief...)
	kept := []string{r.name(recordKind, Hash("kept")), r.name(indexKind, alice)}
	for _, name := range kept {
		must(t, r.client.Expire(t.Context(), name, time.Hour).Err())
	}
	testkit.Eventually(t, "the records to expire", func() bool { return !lookUp(t, r, brief[2]).Exists() })
	must(t, (&sweeper{connection: r.connection}).sweep(t.Context()))
	if left := indexed(t, r, alice); len(left) != 1 || left[0].Key != Hash("kept") || r.client.Del(t.Context(), sweptKey).Err() != nil || r.client.DBSize(t.Context()).Val() != 2 {
		t.Errorf("left: %v, among %q", left, r.client.Keys(t.Context(), "*").Val())
	}
	for _, name := range kept {
		if ttl := r.client.TTL(t.Context(), name).Val(); ttl != -1 {
			t.Errorf("%s has the TTL %v", name, ttl)
		}
	}
}

func TestFitness(t *testing.T) {
	for _, test := range []struct {
		command []any
		want    string
	}{
		{[]any{"CONFIG", "SET", "maxmemory-policy", "volatile-ttl"}, ""},
		{[]any{"CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"}, "allkeys-lfu"},
		{[]any{"ACL", "SETUSER", "default", "-info"}, ""},
		{[]any{"SET", formatKey, "5"}, `format version "5"`},
	} {
		r := openRedis(t, testkit.StartRedis(t))
		must(t, r.client.Do(t.Context(), test.command...).Err())
		_, err := r.Lookup(t.Context(), []Key{alice})
		if errors.Is(err, ErrUnfit) != (test.want != "") || err != nil && (test.want == "" || !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%v: got %v", test.command, err)
		}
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

func TestMigrationIsRetriedSoonHoweverOftenItFails(t *testing.T) {
	r := openRedis(t, testkit.StartRedis(t))
	s := &sweeper{connection: r.connection}
	must(t, r.client.Do(t.Context(), "ACL", "SETUSER", "default", "-get").Err())
	for range 8 {
		s.due = time.Time{}
		if pause := s.run(t.Context()); pause != upkeepPause || time.Until(s.due) > upkeepPause || r.migration.isDone() {
			t.Fatalf("the next attempt is in %v, and due at %v", pause, s.due)
		}
	}
	must(t, r.client.Do(t.Context(), "ACL", "SETUSER", "default", "+get").Err())
	s.due = time.Time{}
	s.run(t.Context())

	// A gateway's own migration counts even if Redis has lost the note of it.
	must(t, r.client.Del(t.Context(), formatKey).Err())
	close(r.migration.waitOver)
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
	testkit.Must(t, r.Release(t.Context(), key, "alive"))
	if !hold("fourth", time.Hour) {
		t.Error("the released slot is not free")
	}
}

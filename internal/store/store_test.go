package store

import (
	"context"
	"math/rand/v2"
	"slices"

	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	must       = testkit.Must
	alice, bob = Hash("alice"), Hash("bob")
)

func openFile(t testing.TB, path string) *File {
	f, err := OpenFile(path, zap.NewNop)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func openRedis(t *testing.T, server *testkit.Redis) *Redis {
	r, err := OpenRedis(RedisConfig{URL: "redis://" + server.Address}, zap.NewNop)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

// eachStore runs a test on both stores. Restart returns the store after its
// process has ended and begun again.
func eachStore(t *testing.T, test func(t *testing.T, s Owners, restart func() Owners)) {
	t.Run("file", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "new", "tasks.db")
		f := openFile(t, path)
		test(t, f, func() Owners {
			must(t, f.Close())
			return openFile(t, path)
		})
	})
	t.Run("redis", func(t *testing.T) {
		server := testkit.StartRedis(t)
		test(t, openRedis(t, server), func() Owners {
			server.Restart(t)
			return openRedis(t, server)
		})
	})
}

// claim gives keys that nobody has to an owner, and lists them in an index under the
// owner's own key.
func claim(t testing.TB, s Owners, owner Key, lasts time.Duration, keys ...Key) bool {
	var changes []Change
	for i, key := range keys {
		changes = append(changes, Change{Key: key, Record: Record{Owner: owner, Expires: time.Now().Add(lasts), Index: owner, TaskID: strconv.Itoa(i)}})
	}
	swapped, err := s.Swap(t.Context(), changes)
	if err != nil {
		t.Error(err)
	}
	return swapped
}

func someKeys(n int) (keys []Key) {
	for range n {
		keys = append(keys, RandomKey())
	}
	return keys
}

func lookUp(t *testing.T, s Owners, key Key) Record {
	records, err := s.Lookup(t.Context(), []Key{key})
	must(t, err)
	return records[0]
}

func indexed(t *testing.T, s Owners, index Key) (all []Entry) {
	must(t, EachRecord(t.Context(), s, index, Span{Section: Tasks("", "", 0)}, func(entries []Entry, _ []Record) error {
		all = append(all, entries...)
		return nil
	}))
	return all
}

func ownerOf(t *testing.T, s Owners, key Key) Key {
	records, err := s.Lookup(t.Context(), []Key{Hash("nobody's"), key})
	must(t, err)
	if records[0] != (Record{}) {
		t.Errorf("an unknown key has the record %v", records[0])
	}
	return records[1].Owner
}

func TestClaimsAreWholeAndDurable(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, restart func() Owners) {
		task, free := Hash("task"), Hash("free")
		if !claim(t, s, alice, time.Minute, task) || claim(t, s, bob, time.Hour, free, task) {
			t.Error("a key did not go to its first claim")
		}
		s = restart()
		if ownerOf(t, s, task) != alice || ownerOf(t, s, free) != (Key{}) || len(indexed(t, s, alice)) != 1 || indexed(t, s, bob) != nil {
			t.Error("a claim was lost, or a refused one took part of its keys")
		}
	})
}

func TestOneClaimWinsARace(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, _ func() Owners) {
		var all sync.WaitGroup
		var winners atomic.Int64
		for i := range 64 {
			all.Go(func() {
				if owner := Hash(strconv.Itoa(i)); claim(t, s, owner, time.Hour, Hash("context")) {
					winners.Add(1)
				}
			})
		}
		all.Wait()
		if winners.Load() != 1 {
			t.Errorf("%d winners", winners.Load())
		}
	})
}

func TestOwnershipExpires(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, _ func() Owners) {
		task := Hash("task")
		claim(t, s, alice, 50*time.Millisecond, task)
		testkit.Eventually(t, "the record to expire", func() bool { return ownerOf(t, s, task) == Key{} })
		record := lookUp(t, s, task)
		record.Owner, record.Expires = bob, time.Now().Add(time.Hour)
		if swapped, _ := s.Swap(t.Context(), []Change{{Key: task, Record: record}}); !swapped {
			t.Error("an expired key cannot be claimed")
		}
	})
}

// The index is compared with a plain model after each of many random changes.
func TestIndexFollowsItsRecords(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, _ func() Owners) {
		random, keys, model := rand.New(rand.NewPCG(1, 2)), someKeys(40), map[Key]Record{}
		at := func() time.Time { return time.Unix(int64(random.IntN(6)-2), int64(random.IntN(2))) }
		for range 300 {
			key := keys[random.IntN(len(keys))]
			record := lookUp(t, s, key)
			record.Owner, record.Index, record.Expires = alice, []Key{alice, alice, alice, bob, {}}[random.IntN(5)], time.Now().Add(time.Hour)
			record.TaskID, record.Text, record.State, record.Updated = "T", []string{"", "a", "b"}[random.IntN(3)], a2apb.TaskState(random.IntN(2)), at()
			if random.IntN(5) == 0 {
				record = record.Deleted()
			}
			swap := []func(context.Context, []Change) (bool, error){s.Swap, s.Shrink}[random.IntN(2)]
			for _, want := range []bool{true, record.stored == string(record.encode())} { // the second time, the record is out of date
				if swapped, err := swap(t.Context(), []Change{{Key: key, Record: record}}); swapped != want || err != nil {
					t.Fatalf("swapped: %t, %v", swapped, err)
				}
			}
			model[key] = record

			contextID, state := []string{"", "a"}[random.IntN(2)], random.IntN(2)
			span := Span{Section: Tasks("", contextID, Group(state)), Limit: random.IntN(6), LatestFirst: random.IntN(2) == 0, Counts: true}
			if random.IntN(2) == 0 {
				span.After = Position{at(), keys[random.IntN(len(keys))]}
			}
			if random.IntN(2) == 0 {
				span.Before = Position{at(), keys[random.IntN(len(keys))]}
			}
			var want []Position
			for key, r := range model {
				p := Position{r.Updated, key}
				if r.Index == alice && int(r.State) == state && (contextID == "" || r.Text == contextID) && p.Compare(span.After) > 0 && (span.Before.IsZero() || p.Compare(span.Before) < 0) {
					want = append(want, p)
				}
			}
			slices.SortFunc(want, Position.Compare)
			if span.LatestFirst {
				slices.Reverse(want)
			}
			found, err := s.Read(t.Context(), alice, []Span{span})
			must(t, err)
			same := func(e Entry, p Position) bool { return e.Compare(p) == 0 }
			if found[0].Count != len(want) || !slices.EqualFunc(found[0].Entries, want[:min(len(want), span.Limit)], same) {
				t.Fatalf("%+v has %+v, want %+v", span, found[0], want)
			}
		}
	})
}

func TestReadingAnIndexDeletesWhatHasExpired(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, _ func() Owners) {
		brief := someKeys(2*entryStep + 1)
		claim(t, s, alice, time.Millisecond, brief...)
		claim(t, s, alice, time.Hour, Hash("kept"))
		testkit.Eventually(t, "the records to expire", func() bool { return !lookUp(t, s, brief[len(brief)-1]).Exists() })
		if before, after := len(indexed(t, s, alice)), indexed(t, s, alice); before != len(brief)+1 || len(after) != 1 || lookUp(t, s, brief[0]).stored != "" {
			t.Errorf("%d entries, and then %v", before, after)
		}
	})
}

// Format version 4, spelled out. Every later release has to read these bytes.
func TestFormatVersion4(t *testing.T) {
	const (
		owner, index, key = "5bd09fe7f31b0e1e0c6cc6d2218219dd", "00112233445566778899aabbccddeeff", "ffeeddccbbaa99887766554433221100"
		stored            = owner + "00000699e991a800" + "04" + "00" + "0c" + "80a4a7da0e" + "0e" + "0000" + "02" + "06613a31" + index + "0a" + "047431" + "0261" + "00" + "6331"
	)
	unhex := func(text string) []byte {
		decoded, _ := hex.DecodeString(text)
		return decoded
	}
	want := Record{
		Owner: Key(unhex(owner)), Expires: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).Local(), Replica: replica.Replica{Address: "a:1", Position: 1},
		Index: Key(unhex(index)), Stirred: 5, TaskID: "t1", Tenant: "a", State: 6, Updated: time.Unix(1973741824, 7), Text: "c1", stored: string(unhex(stored)),
	}
	if got, err := decode(unhex(stored), time.Now()); err != nil || got != want || hex.EncodeToString(want.encode()) != stored {
		t.Errorf("got %+v, %v, and wrote %x", got, err, want.encode())
	}
	const entries = "000000000000000000" + "0000001028301000" + "00000000" + key + // by expiry
		"df4c33d8b756e3c789" + "0000000eed36e000" + "00000007" + key + // in its context
		"16b7de529da4f96b49" + "0000000eed36e000" + "00000007" + key // in its tenant
	if got := hex.EncodeToString(joined(want.entries(Key(unhex(key))))); got != entries {
		t.Errorf("the entries are %s", got)
	}
}

// Format version 2, spelled out. Every later release has to read these bytes.
func TestFormatVersion2Record(t *testing.T) {
	const stored = "5bd09fe7f31b0e1e0c6cc6d2218219dd" + "00000699e991a800" + "02" + "04" + "0c" + "80a4a7da0e" + "0e" + "10" + "12" + "02" + "06" + "613a31" + "6331"
	value, _ := hex.DecodeString(stored)
	want := Record{
		Owner: Key(value), Expires: time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC).Local(), Replica: replica.Replica{Address: "a:1", Position: 1},
		Sends: 2, Missing: Absence{8, 9}, State: 6, Updated: time.Unix(1973741824, 7), Text: "c1", stored: string(value),
	}
	if got, err := decode(value, time.Now()); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for length := version1Length + 1; length < len(value)-len(want.Text); length++ {
		if _, err := decode(value[:length], time.Now()); err == nil {
			t.Errorf("%d bytes are taken for a record", length)
		}
	}
}

func TestFailureIsNeverAnAnswer(t *testing.T) {
	server, file := testkit.StartRedis(t), openFile(t, filepath.Join(t.TempDir(), "tasks.db"))
	server.Signal(os.Kill)
	must(t, file.Close())
	for _, s := range []Owners{file, openRedis(t, server)} {
		_, lookup := s.Lookup(t.Context(), []Key{alice})
		claimed, err := s.Swap(t.Context(), []Change{{Key: alice, Record: Record{Owner: bob, Expires: time.Now().Add(time.Hour)}}})
		if claimed || !errors.Is(lookup, ErrFailed) || !errors.Is(err, ErrFailed) || !errors.Is(s.Writable(t.Context()), ErrFailed) {
			t.Errorf("%T: %v, %v, %v", s, lookup, claimed, err)
		}
	}
}

func TestCounters(t *testing.T) {
	for name, open := range map[string]func(*testing.T) Counter{
		"memory": func(*testing.T) Counter { return NewMemory() },
		"redis":  func(t *testing.T) Counter { return openRedis(t, testkit.StartRedis(t)) },
	} {
		t.Run(name, func(t *testing.T) {
			counter := open(t)
			wait := func(windows ...Window) time.Duration {
				wait, err := counter.Count(t.Context(), windows)
				must(t, err)
				return wait
			}
			narrow, wide, brief := Window{alice, 1, time.Hour, ""}, Window{bob, 2, time.Hour, ""}, Window{Hash("brief"), 1, 50 * time.Millisecond, ""}
			peek := func(windows ...Window) time.Duration {
				wait, err := counter.Wait(t.Context(), windows)
				must(t, err)
				return wait
			}
			if peek(narrow) != 0 {
				t.Error("a new window is full")
			}
			if wait(narrow, wide) != 0 || peek(wide) != 0 || peek(wide, narrow) < 59*time.Minute || wait(narrow, wide) < 59*time.Minute {
				t.Error("a full window does not say when it ends")
			}
			if wait(wide) != 0 || wait(wide, brief) == 0 {
				t.Error("a refused call was counted, or an admitted one was not")
			}
			wait(brief)
			testkit.Eventually(t, "a new window", func() bool { return wait(brief) == 0 })
		})
	}
}

func TestAMillionCallersStayBounded(t *testing.T) {
	m := NewMemory()
	busy := []Window{{alice, 1, time.Hour, ""}}
	admitted := 0
	for i := range 1_000_000 {
		_, _ = m.Count(t.Context(), []Window{{Key{byte(i), byte(i >> 8), byte(i >> 16)}, 1, time.Hour, ""}})
		if i%1000 == 0 {
			if wait, _ := m.Count(t.Context(), busy); wait == 0 {
				admitted++
			}
		}
	}
	if m.windows.Len() != MaxWindows || admitted != 1 {
		t.Errorf("%d windows, and a caller with a limit of 1 made %d calls", m.windows.Len(), admitted)
	}
}

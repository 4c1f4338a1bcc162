package store

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/testkit"
)

var (
	must       = testkit.Must
	alice, bob = Hash("alice"), Hash("bob")
)

func openFile(t *testing.T, path string) *File {
	f, err := OpenFile(path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func openRedis(t *testing.T, server *testkit.Redis) *Redis {
	options, err := RedisOptions("redis://"+server.Address, nil)
	must(t, err)
	r := OpenRedis(options)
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

func claim(t *testing.T, s Owners, owner Key, lasts time.Duration, keys ...Key) bool {
	claimed, err := s.Claim(t.Context(), keys, Record{owner, time.Now().Add(lasts)})
	if err != nil {
		t.Error(err)
	}
	return claimed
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
		if !claim(t, s, alice, time.Minute, task) || !claim(t, s, alice, time.Hour, task) || claim(t, s, bob, time.Hour, free, task) {
			t.Error("only the owner may claim a key again")
		}
		if s = restart(); ownerOf(t, s, task) != alice || ownerOf(t, s, free) != (Key{}) {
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
		if all.Wait(); winners.Load() != 1 {
			t.Errorf("%d winners", winners.Load())
		}
	})
}

func TestOwnershipExpires(t *testing.T) {
	eachStore(t, func(t *testing.T, s Owners, _ func() Owners) {
		task := Hash("task")
		claim(t, s, alice, 50*time.Millisecond, task)
		testkit.Eventually(t, "the record to expire", func() bool { return ownerOf(t, s, task) == Key{} })
		if !claim(t, s, bob, time.Hour, task) {
			t.Error("an expired key cannot be claimed")
		}
	})
}

func TestFailureIsNeverAnAnswer(t *testing.T) {
	server, file := testkit.StartRedis(t), openFile(t, filepath.Join(t.TempDir(), "tasks.db"))
	server.Signal(os.Kill)
	must(t, file.Close())
	for _, s := range []Owners{file, openRedis(t, server)} {
		_, lookup := s.Lookup(t.Context(), []Key{alice})
		claimed, err := s.Claim(t.Context(), []Key{alice}, Record{bob, time.Now().Add(time.Hour)})
		if claimed || !errors.Is(lookup, ErrFailed) || !errors.Is(err, ErrFailed) {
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
			narrow, wide, brief := Window{alice, 1, time.Hour}, Window{bob, 2, time.Hour}, Window{Hash("brief"), 1, 50 * time.Millisecond}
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
	busy := []Window{{alice, 1, time.Hour}}
	admitted := 0
	for i := range 1_000_000 {
		_, _ = m.Count(t.Context(), []Window{{Key{byte(i), byte(i >> 8), byte(i >> 16)}, 1, time.Hour}})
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

package ledger

import (
	"context"
	"encoding/hex"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.etcd.io/bbolt"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var must = testkit.Must

func openFile(t testing.TB, path string) store.Owners {
	f, err := store.OpenFile(path, zap.NewNop)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func openRedis(t testing.TB, address string) store.Owners {
	r, err := store.OpenRedis(store.RedisConfig{URL: "redis://" + address}, zap.NewNop)
	must(t, err)
	r.StartSweeping()
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

// Format version 1, spelled out: task t1 and context c1 of agent "billing" and
// tenant "acme" are alice's until 2200. Every release has to read these bytes.
const (
	storedTask    = "45844efe62d420da8294794329d6e4db"
	storedContext = "8b78564f0c6d3145c200fb00fa0c7c58"
	storedRecord  = "5bd09fe7f31b0e1e0c6cc6d2218219dd" + "00000699e991a800"
	storedCaller  = "1:s0:5:alice"
)

func unhex(text string) []byte {
	decoded, _ := hex.DecodeString(text)
	return decoded
}

func fileOfVersion1(t *testing.T) store.Owners {
	path := filepath.Join(t.TempDir(), "tasks.db")
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		meta, _ := tx.CreateBucket([]byte("meta"))
		owners, _ := tx.CreateBucket([]byte("owners"))
		must(t, owners.Put(unhex(storedTask), unhex(storedRecord)))
		must(t, owners.Put(unhex(storedContext), unhex(storedRecord)))
		return meta.Put([]byte("version"), []byte("1"))
	}))
	must(t, db.Close())
	return openFile(t, path)
}

func redisOfVersion1(t *testing.T) store.Owners {
	address := testkit.StartRedis(t).Address
	client := redis.NewClient(&redis.Options{Addr: address})
	defer client.Close()
	must(t, client.MSet(t.Context(), "a2a:v1:owner:"+storedTask, unhex(storedRecord), "a2a:v1:owner:"+storedContext, unhex(storedRecord)).Err())
	return openRedis(t, address)
}

func TestFormatVersion1Opens(t *testing.T) {
	for name, open := range map[string]func(*testing.T) store.Owners{"file": fileOfVersion1, "redis": redisOfVersion1} {
		t.Run(name, func(t *testing.T) {
			owners := open(t)
			task := &protocol.Call{Operation: protocol.GetTask, TaskID: "t1"}
			context := &protocol.Call{Operation: protocol.SendMessage, ContextID: "c1"}
			for _, test := range []struct {
				agent, tenant, caller string
				call                  *protocol.Call
				passes                bool
			}{
				{"billing", "acme", "bob", task, false},
				{"billing", "acme", "bob", context, false},
				{"billing", "other", storedCaller, task, false},
				{"other", "acme", storedCaller, task, false},
				{"billing", "acme", storedCaller, task, true},
				{"billing", "acme", storedCaller, context, true},
			} {
				book := &Book{Store: owners, Agent: test.agent, Retention: time.Hour}
				if err := book.Ledger(test.caller, test.tenant).Check(t.Context(), test.call); (err == nil) != test.passes {
					t.Errorf("%+v: %v", test, err)
				}
			}
		})
	}
}

func TestUseRenewsOwnership(t *testing.T) {
	book := &Book{Store: openFile(t, filepath.Join(t.TempDir(), "tasks.db")), Retention: time.Minute}
	if err := book.Ledger("alice", "").Learn(t.Context(), new(protocol.Call), Sighting{IDs: view.IDs{Tasks: []string{"t"}}}, nil); err != nil {
		t.Fatal(err)
	}
	book.Retention = time.Hour // as if most of it had passed
	ledger := book.Ledger("alice", "")
	refusal := ledger.Claim(t.Context(), &protocol.Call{TaskID: "t"})
	records, err := book.Store.Lookup(t.Context(), []store.Key{ledger.subject(taskKind, "t").key})
	must(t, err)
	if refusal != nil || time.Until(records[0].Expires) < 59*time.Minute {
		t.Errorf("%v, %v", refusal, records)
	}
}

// countingStore counts the writes to a real store.
type countingStore struct {
	store.Owners
	writes int
}

func (s *countingStore) Swap(ctx context.Context, changes []store.Change) (bool, error) {
	s.writes++
	return s.Owners.Swap(ctx, changes)
}

// A rule only says yes or no, so a call that a later rule refuses has claimed and renewed nothing.
func TestCheckStoresNothing(t *testing.T) {
	owners := &countingStore{Owners: openFile(t, filepath.Join(t.TempDir(), "tasks.db"))}
	book := &Book{Store: owners, Retention: time.Minute}
	if err := book.Ledger("alice", "").Learn(t.Context(), new(protocol.Call), Sighting{IDs: view.IDs{Tasks: []string{"t"}}}, nil); err != nil {
		t.Fatal(err)
	}
	book.Retention, owners.writes = time.Hour, 0 // so that the task is due for renewal
	call := &protocol.Call{Operation: protocol.SendMessage, ContextID: "new", OtherTaskIDs: []string{"t"}}
	alice := book.Ledger("alice", "")
	if refusal := alice.Check(t.Context(), call); refusal != nil || owners.writes > 0 {
		t.Fatalf("the check gave %v, and wrote %d times", refusal, owners.writes)
	}
	inContext := &protocol.Call{Operation: protocol.SendMessage, ContextID: "new"}
	if refusal := book.Ledger("bob", "").Check(t.Context(), inContext); refusal != nil {
		t.Errorf("the check has claimed the context: %v", refusal)
	}
	if refusal := alice.Claim(t.Context(), call); refusal != nil || book.Ledger("bob", "").Check(t.Context(), inContext) == nil {
		t.Errorf("the claim gave %v, and bob may still use the context", refusal)
	}
}

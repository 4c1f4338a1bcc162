package stores

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.etcd.io/bbolt"

	"github.com/caddya2a/caddy-a2a/internal/store"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// Commit 6a2f617 wrote tests/testdata/ownership-2.*, with the config of format2Site and before an
// EchoingAgent. All of it is kept for 100 years. In the Redis file, an index has one line for
// each entry.
//
//   - Alice sent each message of format2Contexts in its context.
//   - Bob sent "forgotten" and was forgotten. Then he sent "bobs" in ContestedUUID in upper case.
//   - The planner's two callers named acme sent "of-partners" and "of-staff", with identity
//     tokens of that commit.

var format2Contexts = map[string]string{
	"lower":                            "11111111-aaaa-4bbb-8ccc-dddddddddddd",
	"upper":                            "22222222-AAAA-4BBB-8CCC-DDDDDDDDDDDD",
	"mixed":                            "33333333-aAaA-4bBb-8cCc-DdDdDdDdDdDd",
	"reply":                            "{44444444-AAAA-4BBB-8CCC-DDDDDDDDDDDD}",
	"66666666aaaa4bbb8cccdddddddddddd": "66666666aaaa4bbb8cccdddddddddddd",
	"contested":                        ContestedUUID,
}

func format2Site(a *Agent, planner *Caddy, store string) string {
	return Site(a.Address, "card http://"+a.Address+"\nname agent\nisolate_tasks 36500d\nstore "+store+Partners+`
		bearer planner {
			issuer https://planner.test
			jwks_url `+planner.URL+JWKSPath+`
			token_type a2a-identity+jwt
			audience https://planner.test
		}`)
}

// plannerTokens starts a gateway with two callers named acme, and returns each one's identity token.
func plannerTokens(t *testing.T, planner *Caddy) (ofPartners, ofStaff []string) {
	a := GoAgent(t)
	planner.Start(Site(a.Address, "card http://"+a.Address+`
		public_url https://planner.test
		identity_token
		api_key partners {
			key acme {env.ALICE_KEY}
		}
		api_key staff {
			header X-Staff-Key
			key acme {env.BOB_KEY}
		}`))
	planner.Send().Expect(t, 200, "COMPLETED")
	ofPartners = Bearer(a.IdentityToken())
	planner.Send("X-API-Key", "", "X-Staff-Key", BobKey).Expect(t, 200, "COMPLETED")
	return ofPartners, Bearer(a.IdentityToken())
}

func TestFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	planner := NewCaddy(t)
	ofPartners, ofStaff := plannerTokens(t, planner)
	for name, restore := range map[string]func(*testing.T, string) string{"file": restoreFile, "redis": restoreRedis} {
		t.Run(name, func(t *testing.T) {
			a, store := EchoingAgent(t), restore(t, "ownership-2")
			c := NewCaddy(t).Start(format2Site(a, planner, store))
			Eventually(t, "the migration", func() bool { return c.RPC("ListTasks", "{}").Status == http.StatusOK })
			for want, caller := range map[string][]string{
				"66666666aaaa4bbb8cccdddddddddddd contested lower mixed upper": nil,
				"bobs": ByBob, "of-partners": ofPartners, "of-staff": ofStaff,
			} {
				if got := strings.Join(slices.Sorted(slices.Values(c.Listed(caller...))), " "); got != want {
					t.Errorf("listed %q, want %q", got, want)
				}
			}
			a.Untouched(t, func() {
				c.GetTask("forgotten", ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
				c.GetTask("of-staff", ofPartners...).Expect(t, 200, "TASK_NOT_FOUND")
			})

			for task, stored := range format2Contexts {
				spellings := append(SpellingsOf(stored), stored)
				a.Untouched(t, func() {
					for _, spelling := range spellings {
						c.SendIn(spelling, "intruder", ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
						if stored == ContestedUUID {
							c.SendIn(spelling, "reply").Expect(t, 200, "TASK_NOT_FOUND")
						}
					}
				})
				if stored == ContestedUUID {
					continue
				}
				for _, spelling := range spellings {
					c.SendIn(spelling, "reply").Expect(t, 200, "ROLE_AGENT")
				}
				if task != "reply" {
					c.GetTask(task).Expect(t, 200, "COMPLETED")
				}
			}
			if address, isRedis := strings.CutPrefix(store, "redis://"); isRedis {
				client := redisClient(t, address)
				for _, key := range client.Keys(t.Context(), "a2a:v2:[di]*").Val() {
					if ttl := client.TTL(t.Context(), key).Val(); ttl != -1 {
						t.Errorf("%s can still be evicted: %v", key, ttl)
					}
				}
			}
		})
	}
}

// The tasks of format 2 move into the current index when their caller first lists them.
func TestIndexingFormat2SurvivesKill(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	const more = 30_000
	planner := NewCaddy(t)
	plannerTokens(t, planner)
	model := store.Hash("task", "agent", "", "lower")
	// copies yields the key and the index entry for each further copy of that task of alice's.
	copies := func(yield func(key, entry []byte) bool) {
		for i := range more {
			key := store.Hash("task", "agent", "", fmt.Sprint("copy-", i))
			if !yield(key[:], append(fmt.Append([]byte{0}, "copy-", i), key[:]...)) {
				return
			}
		}
	}
	// Each returns the store's location, and a function that counts the entries of format 2 while no gateway runs.
	for name, restore := range map[string]func(*testing.T) (string, func() int){
		"file": func(t *testing.T) (string, func() int) {
			path := restoreFile(t, "ownership-2")
			update := func(write func(*bbolt.Tx) error) {
				db, err := bbolt.Open(path, 0o600, nil)
				Must(t, err)
				Must(t, errors.Join(db.Update(write), db.Close()))
			}
			update(func(tx *bbolt.Tx) error {
				owners, entries := tx.Bucket([]byte("owners")), tx.Bucket([]byte("index"))
				var index []byte
				Must(t, entries.ForEach(func(entry, _ []byte) error {
					if bytes.HasSuffix(entry, model[:]) {
						index = entry[:len(model)]
					}
					return nil
				}))
				for key, entry := range copies {
					Must(t, errors.Join(owners.Put(key, owners.Get(model[:])), entries.Put(slices.Concat(index, entry), []byte{1})))
				}
				return nil
			})
			return path, func() (left int) {
				update(func(tx *bbolt.Tx) error {
					left = tx.Bucket([]byte("index")).Stats().KeyN
					return nil
				})
				return left
			}
		},
		"redis": func(t *testing.T) (string, func() int) {
			location, ctx := restoreRedis(t, "ownership-2"), t.Context()
			client := redisClient(t, strings.TrimPrefix(location, "redis://"))
			indexes := client.Keys(ctx, "a2a:v2:index:*").Val()
			index := indexes[slices.IndexFunc(indexes, func(name string) bool { return client.ZScore(ctx, name, "\x00lower"+string(model[:])).Err() == nil })]
			record, pipeline := client.Get(ctx, "a2a:v2:detail:"+hex.EncodeToString(model[:])).Val(), client.Pipeline()
			for key, entry := range copies {
				pipeline.Set(ctx, "a2a:v2:detail:"+hex.EncodeToString(key), record, 0)
				pipeline.ZAdd(ctx, index, redis.Z{Member: entry})
			}
			_, err := pipeline.Exec(ctx)
			Must(t, err)
			return location, func() int { return int(client.ZCard(ctx, index).Val()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, c := EchoingAgent(t), NewCaddy(t)
			location, left := restore(t)
			sites := format2Site(a, planner, location)
			c.Start(sites)
			go c.RPC("ListTasks", "{}")
			// A send counts the caller's index, so the gauge shows how far that has got.
			Eventually(t, "the indexing to begin", func() bool {
				c.SendIn("counting", "reply")
				return c.Metric(`caddy_a2a_most_tasks{agent="agent"}`) > 100
			})
			c.Signal(os.Kill)
			if got := left(); got < 100 || got > more+20 {
				t.Errorf("%d entries are left, so the gateway was not killed half-way", got)
			}

			c.Start(sites)
			total := fmt.Sprintf(`"totalSize":%d`, more+5)
			Eventually(t, "all tasks to be listed", func() bool { return strings.Contains(c.RPC("ListTasks", `{"pageSize":1}`).Body, total) })
			if got := tasksOf(c, "scheme=partners&caller=alice"); len(got) != more+5 || !slices.Equal(c.Listed(ByBob...), []string{"bobs"}) {
				t.Errorf("alice has %d tasks, and bob %q", len(got), c.Listed(ByBob...))
			}
		})
	}
}

func TestForgetCoversTasksOfFormat2(t *testing.T) {
	t.Parallel()
	planner := NewCaddy(t)
	plannerTokens(t, planner)
	for name, restore := range map[string]func(*testing.T, string) string{"file": restoreFile, "redis": restoreRedis} {
		t.Run(name, func(t *testing.T) {
			a := EchoingAgent(t)
			c := NewCaddy(t).Start(format2Site(a, planner, restore(t, "ownership-2")))
			c.AdminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").Expect(t, 200, `"forgotten_tasks":5`)
			a.Untouched(t, func() {
				c.GetTask("lower").Expect(t, 200, "TASK_NOT_FOUND")
				c.SendIn(format2Contexts["lower"], "reply").Expect(t, 200, "TASK_NOT_FOUND")
			})
		})
	}
}

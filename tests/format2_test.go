package tests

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
)

// Commit 6a2f617 wrote testdata/ownership-2.*, with the config of format2Site and before an
// echoingAgent. All of it is kept for 100 years. In the Redis file, an index has one line for
// each entry.
//
//   - Alice sent each message of format2Contexts in its context.
//   - Bob sent "forgotten" and was forgotten. Then he sent "bobs" in contestedUUID in upper case.
//   - The planner's two callers named acme sent "of-partners" and "of-staff", with identity
//     tokens of that commit.

const contestedUUID = "55555555-aaaa-4bbb-8ccc-dddddddddddd"

var format2Contexts = map[string]string{
	"lower":                            "11111111-aaaa-4bbb-8ccc-dddddddddddd",
	"upper":                            "22222222-AAAA-4BBB-8CCC-DDDDDDDDDDDD",
	"mixed":                            "33333333-aAaA-4bBb-8cCc-DdDdDdDdDdDd",
	"reply":                            "{44444444-AAAA-4BBB-8CCC-DDDDDDDDDDDD}",
	"66666666aaaa4bbb8cccdddddddddddd": "66666666aaaa4bbb8cccdddddddddddd",
	"contested":                        contestedUUID,
}

func format2Site(a *agent, planner *caddy, store string) string {
	return site(a.address, "card http://"+a.address+"\nname agent\nisolate_tasks 36500d\nstore "+store+partners+`
		bearer planner {
			issuer https://planner.test
			jwks_url `+planner.url+jwksPath+`
			token_type a2a-identity+jwt
			audience https://planner.test
		}`)
}

// plannerTokens starts a gateway with two callers named acme, and returns each one's identity token.
func plannerTokens(t *testing.T, planner *caddy) (ofPartners, ofStaff []string) {
	a := goAgent(t)
	planner.start(site(a.address, "card http://"+a.address+`
		public_url https://planner.test
		identity_token
		api_key partners {
			key acme {env.ALICE_KEY}
		}
		api_key staff {
			header X-Staff-Key
			key acme {env.BOB_KEY}
		}`))
	planner.send().expect(t, 200, "COMPLETED")
	ofPartners = bearer(a.identityToken())
	planner.send("X-API-Key", "", "X-Staff-Key", bobKey).expect(t, 200, "COMPLETED")
	return ofPartners, bearer(a.identityToken())
}

func TestFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	planner := newCaddy(t)
	ofPartners, ofStaff := plannerTokens(t, planner)
	for name, restore := range map[string]func(*testing.T, string) string{"file": restoreFile, "redis": restoreRedis} {
		t.Run(name, func(t *testing.T) {
			a, store := echoingAgent(t), restore(t, "ownership-2")
			c := newCaddy(t).start(format2Site(a, planner, store))
			eventually(t, "the migration", func() bool { return c.rpc("ListTasks", "{}").status == http.StatusOK })
			for want, caller := range map[string][]string{
				"66666666aaaa4bbb8cccdddddddddddd contested lower mixed upper": nil,
				"bobs": byBob, "of-partners": ofPartners, "of-staff": ofStaff,
			} {
				if got := strings.Join(slices.Sorted(slices.Values(c.listed(caller...))), " "); got != want {
					t.Errorf("listed %q, want %q", got, want)
				}
			}
			a.untouched(t, func() {
				c.getTask("forgotten", byBob...).expect(t, 200, "TASK_NOT_FOUND")
				c.getTask("of-staff", ofPartners...).expect(t, 200, "TASK_NOT_FOUND")
			})

			for task, stored := range format2Contexts {
				spellings := append(spellingsOf(stored), stored)
				a.untouched(t, func() {
					for _, spelling := range spellings {
						c.sendIn(spelling, "intruder", byBob...).expect(t, 200, "TASK_NOT_FOUND")
						if stored == contestedUUID {
							c.sendIn(spelling, "reply").expect(t, 200, "TASK_NOT_FOUND")
						}
					}
				})
				if stored == contestedUUID {
					continue
				}
				for _, spelling := range spellings {
					c.sendIn(spelling, "reply").expect(t, 200, "ROLE_AGENT")
				}
				if task != "reply" {
					c.getTask(task).expect(t, 200, "COMPLETED")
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
	t.Parallel()
	const more = 30_000
	planner := newCaddy(t)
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
				must(t, err)
				must(t, errors.Join(db.Update(write), db.Close()))
			}
			update(func(tx *bbolt.Tx) error {
				owners, entries := tx.Bucket([]byte("owners")), tx.Bucket([]byte("index"))
				var index []byte
				must(t, entries.ForEach(func(entry, _ []byte) error {
					if bytes.HasSuffix(entry, model[:]) {
						index = entry[:len(model)]
					}
					return nil
				}))
				for key, entry := range copies {
					must(t, errors.Join(owners.Put(key, owners.Get(model[:])), entries.Put(slices.Concat(index, entry), []byte{1})))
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
			must(t, err)
			return location, func() int { return int(client.ZCard(ctx, index).Val()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, c := echoingAgent(t), newCaddy(t)
			location, left := restore(t)
			sites := format2Site(a, planner, location)
			c.start(sites)
			go c.rpc("ListTasks", "{}")
			// A send counts the caller's index, so the gauge shows how far that has got.
			eventually(t, "the indexing to begin", func() bool {
				c.sendIn("counting", "reply")
				return c.metric(`caddy_a2a_most_tasks{agent="agent"}`) > 100
			})
			c.Signal(os.Kill)
			if got := left(); got < 100 || got > more+20 {
				t.Errorf("%d entries are left, so the gateway was not killed half-way", got)
			}

			c.start(sites)
			total := fmt.Sprintf(`"totalSize":%d`, more+5)
			eventually(t, "all tasks to be listed", func() bool { return strings.Contains(c.rpc("ListTasks", `{"pageSize":1}`).body, total) })
			if got := c.tasksOf("scheme=partners&caller=alice"); len(got) != more+5 || !slices.Equal(c.listed(byBob...), []string{"bobs"}) {
				t.Errorf("alice has %d tasks, and bob %q", len(got), c.listed(byBob...))
			}
		})
	}
}

func TestForgetCoversTasksOfFormat2(t *testing.T) {
	t.Parallel()
	planner := newCaddy(t)
	plannerTokens(t, planner)
	for name, restore := range map[string]func(*testing.T, string) string{"file": restoreFile, "redis": restoreRedis} {
		t.Run(name, func(t *testing.T) {
			a := echoingAgent(t)
			c := newCaddy(t).start(format2Site(a, planner, restore(t, "ownership-2")))
			c.adminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").expect(t, 200, `"forgotten_tasks":5`)
			a.untouched(t, func() {
				c.getTask("lower").expect(t, 200, "TASK_NOT_FOUND")
				c.sendIn(format2Contexts["lower"], "reply").expect(t, 200, "TASK_NOT_FOUND")
			})
		})
	}
}

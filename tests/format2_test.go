package tests

import (
	"net/http"
	"slices"
	"strings"
	"testing"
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

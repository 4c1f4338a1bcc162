package stores

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

type adminTask struct {
	ID, State string
	ContextID string `json:"context_id"`
}

func tasksOf(c *Caddy, caller string) (tasks []adminTask) {
	c.T.Helper()
	c.AdminCall("GET", "/a2a/tasks?"+caller, "").Expect(c.T, 200).Decode(c.T, &tasks)
	return tasks
}

func TestAdminListsAndForgetsACaller(t *testing.T) {
	t.Parallel()
	const alice, newKey = "scheme=partners&caller=alice", "alice-key-new-5b20"
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent(t)
		sites := Site(a.Address, "card http://"+a.Address+Isolated+store+"allow_anonymous")
		c := NewCaddy(t).Start(sites)
		task, context := c.Send().IDs()
		bobs, _ := c.Send("X-API-Key", BobKey).IDs()
		anonymous, _ := c.Send("X-API-Key", "").IDs()
		c.RPC("SendMessage", SendParams("reply", `,"contextId":"without-a-task"`, "")).Expect(t, 200, "ROLE_AGENT")
		if got := tasksOf(c, alice); !slices.Equal(got, []adminTask{{task, "TASK_STATE_COMPLETED", context}}) || tasksOf(c, "anonymous=true")[0].ID != anonymous {
			t.Errorf("got %v", got)
		}

		c.AdminCall("GET", "/a2a/forget?"+alice, "").Expect(t, 405)
		for _, wrong := range []string{"", "caller=alice", "scheme=other&caller=alice", "scheme=partners&caller=", alice + "&anonymous=true", alice + "&" + alice} {
			c.AdminCall("POST", "/a2a/forget?"+wrong, "").Expect(t, 400)
		}
		// A send that is under way makes no task for the next holder of the name either.
		arrived, release := a.Hold()
		answered := make(chan Answer)
		go func() { answered <- c.Send() }()
		<-arrived
		c.AdminCall("POST", "/a2a/forget?"+alice, "").Expect(t, 200, `"forgotten_tasks":1`)
		release()
		late, _ := (<-answered).Expect(t, 200, "COMPLETED").IDs()

		c.Signal(os.Kill)
		c.Start(strings.Replace(sites, "{env.ALICE_KEY}", newKey, 1))
		a.Untouched(t, func() {
			for _, key := range []string{newKey, BobKey} {
				for _, id := range []string{task, late} {
					c.RPC("GetTask", ByID(id), "X-API-Key", key).Expect(t, 200, "-32001")
				}
				for _, id := range []string{context, "without-a-task"} {
					c.RPC("SendMessage", SendParams("a", `,"contextId":"`+id+`"`, ""), "X-API-Key", key).Expect(t, 200, "-32001")
				}
			}
		})
		c.AwaitLog("outcome=task_not_found", "cause~forgotten")
		fresh, _ := c.Send("X-API-Key", newKey).IDs()
		if got := slices.Concat(c.Listed("X-API-Key", newKey), c.Listed("X-API-Key", BobKey)); !slices.Equal(got, []string{fresh, bobs}) || len(tasksOf(c, alice)) != 1 {
			t.Errorf("listed %q", got)
		}
	})
}

func TestAdminNamesATokensCallerInAnySpelling(t *testing.T) {
	t.Parallel()
	a, issuer := namingAgent(t), testkit.NewIssuer(t)
	c := NewCaddy(t).Start(googleSite(a, issuer, WriteFile(t, Read(t, "tests/testdata/ownership-1.db")), "1h"))
	as := func(account, iss string) []string {
		return Bearer(issuer.Token(t, testkit.Claims{"sub": account, "iss": iss}))
	}
	c.RPC("GetTask", ByID("bare"), as("1", googleHost)...).Expect(t, 200, "COMPLETED")
	first := "scheme=google&caller=1&issuer=" + url.QueryEscape(googleURL)
	if got := tasksOf(c, first); len(got) != 1 || got[0].ID != "bare" {
		t.Errorf("got %v", got)
	}
	c.AdminCall("POST", "/a2a/forget?scheme=google&caller=1", "").Expect(t, 400, "needs its issuer")
	c.AdminCall("POST", "/a2a/forget?"+first, "").Expect(t, 200)
	a.Untouched(t, func() {
		for _, iss := range []string{googleURL, googleHost} {
			c.RPC("GetTask", ByID("full"), as("1", iss)...).Expect(t, 200, "-32001") // which was in no index
			c.RPC("ListTasks", "{}", as("1", iss)...).Expect(t, 200, `"totalSize":0`)
		}
	})
	c.RPC("GetTask", ByID("other"), as("2", googleURL)...).Expect(t, 200, "COMPLETED")
}

func TestBackupWhileRunning(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Isolated+"name a")
	var before []string
	var load sync.WaitGroup
	for range 4 {
		task, _ := c.Send().IDs()
		before = append(before, task)
		load.Go(func() {
			for range 50 {
				c.Send("X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
			}
		})
	}
	Eventually(t, "load", func() bool { return a.Requests() > 40 })
	backup := c.AdminCall("GET", "/a2a/backup", "").Expect(t, 200)
	load.Wait()
	if backup.Header.Get("Content-Length") != strconv.Itoa(len(backup.Body)) {
		t.Errorf("a download that breaks off would go unnoticed: %v", backup.Header)
	}

	restored := Front(t, a.Address, Isolated+"name a\nstore "+WriteFile(t, backup.Body))
	slices.Reverse(before)
	if !slices.Equal(restored.Listed(), before) || len(restored.Listed("X-API-Key", BobKey)) < 30 {
		t.Errorf("listed %q, want %q", restored.Listed(), before)
	}

	c.Reload(Site(a.Address, "card http://"+a.Address+Isolated+"store redis://"+testkit.FreeAddress(t)))
	c.AdminCall("GET", "/a2a/backup", "").Expect(t, 400, "Redis")
	c.AdminCall("POST", "/a2a/forget?scheme=partners&caller=bob", "").Expect(t, 503, "call this again")
	c.Reload(Site(a.Address, "card http://"+a.Address+Partners+Unisolated))
	c.AdminCall("GET", "/a2a/tasks?scheme=partners&caller=bob", "").Expect(t, 400, "isolate_tasks")
}

func TestForgetMakesRoomInAFullStore(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	// Each returns the store's option, and a function that leaves the store little room.
	for name, open := range map[string]func(*testing.T) (string, func(*Caddy)){
		"file": func(t *testing.T) (string, func(*Caddy)) {
			testkit.Need(t, "prlimit")
			return "", func(c *Caddy) {
				Output(t, "", nil, "prlimit", "--pid", strconv.Itoa(c.Process.Process.Pid), "--fsize=4194304:")
			}
		},
		"Redis": func(t *testing.T) (string, func(*Caddy)) {
			address := testkit.StartRedis(t, "--appendonly", "no").Address
			return "store redis://" + address, func(*Caddy) {
				admin := redisClient(t, address)
				used, err := strconv.Atoi(admin.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
				Must(t, errors.Join(err, admin.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used+3<<20)).Err()))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := GoAgent(t)
			store, limit := open(t)
			c := Front(t, a.Address, Isolated+store)
			bobs, _ := c.Send(ByBob...).IDs()
			limit(c)
			var all sync.WaitGroup
			for sender := range 8 {
				all.Go(func() {
					for i := 0; i < 5000 && c.SendIn(fmt.Sprintf("%d-%01000d", sender, i), "hello").Status == http.StatusOK; i++ {
						continue
					}
				})
			}
			all.Wait()
			Eventually(t, "the store to be full", func() bool {
				return c.SendIn(rand.Text()+strings.Repeat("x", 990), "hello").Status == http.StatusServiceUnavailable
			})

			var got struct {
				Tasks int `json:"forgotten_tasks"`
			}
			c.AdminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").Expect(t, 200).Decode(t, &got)
			// The room is there for others.
			for i := range got.Tasks / 2 {
				if sent := c.SendIn(fmt.Sprintf("bob-%01000d", i), "hello", ByBob...); !strings.Contains(sent.Body, "COMPLETED") {
					t.Fatalf("send %d after %d tasks were forgotten: %v", i, got.Tasks, sent)
				}
			}
			c.RPC("GetTask", ByID(bobs), ByBob...).Expect(t, 200, "COMPLETED")
			a.Untouched(t, func() { c.SendIn(fmt.Sprintf("0-%01000d", 0), "hello", ByBob...).Expect(t, 200, "-32001") })
			if got.Tasks < 300 || len(c.Listed()) > 0 {
				t.Errorf("%d tasks were forgotten, and %d are listed", got.Tasks, len(c.Listed()))
			}
		})
	}
}

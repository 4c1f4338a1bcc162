package tests

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file operates the store: failovers, and the admin API.

// survivesFailover makes tasks, has the master die, and shows that nothing has changed.
func survivesFailover(t *testing.T, store string, master func() *testkit.Redis) {
	a := goAgent(t)
	c := front(t, a.address, isolated+"allow_anonymous\nrate_limit 100000 1h\nrate_limit 2 1h CancelTask\n"+store)
	works := func() bool { return strings.Contains(c.send("X-API-Key", bobKey).body, "COMPLETED") }
	eventually(t, "the store to work", func() bool { return works() && c.rpc("ListTasks", "{}").status == 200 })
	task, context := c.send().ids()
	c.rpc("CancelTask", byID(task)).expect(t, 200)

	arrived, release := a.hold()
	answered := make(chan answer)
	go func() { answered <- c.send("X-API-Key", "") }()
	<-arrived
	master().Signal(os.Kill)
	release()
	(<-answered).expect(t, 200, "may have run")
	a.untouched(t, func() { c.send().expect(t, 503) })
	eventually(t, "a replica to take over", works)
	eventually(t, "the send that was under way to be recorded", func() bool { return len(c.tasksOf("anonymous=true")) == 1 })
	c.rpc("GetTask", byID(task)).expect(t, 200, "COMPLETED")
	c.rpc("CancelTask", byID(task)).expect(t, 200)
	a.untouched(t, func() {
		c.rpc("CancelTask", byID(task)).expect(t, 429)
		c.rpc("GetTask", byID(task), "X-API-Key", bobKey).expect(t, 200, "-32001")
		c.rpc("SendMessage", sendParams("a", `,"contextId":"`+context+`"`, ""), "X-API-Key", bobKey).expect(t, 200, "-32001")
	})
	if next, _ := c.send().ids(); !slices.Equal(c.listed(), []string{next, task}) {
		t.Errorf("listed %q", c.listed())
	}
	if log := c.Log.String(); strings.Contains(log, "-secret") {
		t.Errorf("a password is in the log:\n%s", log)
	}
}

// awaitReplica returns once a master's replica has all that the master has.
func awaitReplica(t *testing.T, master *testkit.Redis) {
	client := redisClient(t, master.Address)
	connection := client.Conn()
	defer connection.Close()
	connection.Auth(t.Context(), "redis-secret")
	eventually(t, "the replica to catch up", func() bool {
		connection.Publish(t.Context(), "sync", "") // WAIT covers what its own connection has written
		return connection.Wait(t.Context(), 1, 0).Val() == 1
	})
}

var replicating = []string{"--requirepass", "redis-secret", "--masterauth", "redis-secret", "--repl-diskless-sync-delay", "0"}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	master := testkit.StartRedis(t, replicating...)
	testkit.StartRedis(t, append([]string{"--replicaof", "127.0.0.1", port(master.Address)}, replicating...)...)
	awaitReplica(t, master)
	address := testkit.FreeAddress(t)
	sentinel := testkit.Start(t, exec.Command("redis-server", writeFile(t, strings.Join([]string{
		"bind 127.0.0.1", "port " + port(address), "dir " + t.TempDir(), "requirepass sentinel-secret",
		"sentinel monitor tasks 127.0.0.1 " + port(master.Address) + " 1", "sentinel auth-pass tasks redis-secret",
		"sentinel down-after-milliseconds tasks 1500", "sentinel failover-timeout tasks 3000",
	}, "\n")+"\n"), "--sentinel"), address)
	eventually(t, "the Sentinel to know the replica", func() bool { return strings.Contains(sentinel.Log.String(), "+slave") })

	// The first Sentinel is down from the start.
	survivesFailover(t, "store redis://:redis-secret@"+testkit.FreeAddress(t)+"/3 {\nsentinel tasks "+address+"\nsentinel_password sentinel-secret\n}", func() *testkit.Redis {
		awaitReplica(t, master)
		return master
	})
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	nodes, addresses := map[string]*testkit.Redis{}, []string(nil)
	for range 6 {
		node := testkit.StartRedis(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-port", port(testkit.FreeAddress(t)), "--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0",
			"--repl-ping-replica-period", "1",
		}, replicating...)...)
		nodes[node.Address], addresses = node, append(addresses, node.Address)
	}
	cli := func(args ...string) string {
		return output(t, "", []string{"REDISCLI_AUTH=redis-secret"}, append([]string{"redis-cli"}, args...)...)
	}
	cli(slices.Concat([]string{"--cluster", "create"}, addresses, []string{"--cluster-replicas", "1", "--cluster-yes"})...)

	survivesFailover(t, "store redis://:redis-secret@"+addresses[0]+" {\ncluster "+strings.Join(addresses[1:], " ")+"\n}", func() *testkit.Redis {
		for address, node := range nodes {
			if strings.Contains(cli("-p", port(address), "keys", "*index*"), "index") && strings.HasPrefix(cli("-p", port(address), "role"), "master") {
				awaitReplica(t, node)
				for _, other := range addresses { // only the nodes that know of a replica vote for it
					eventually(t, "all nodes to know the replicas", func() bool { return strings.Count(cli("-p", port(other), "cluster", "nodes"), "slave") == 3 })
				}
				return node
			}
		}
		t.Fatal("no master has the agent's tasks")
		return nil
	})
}

type adminTask struct {
	ID, State string
	ContextID string `json:"context_id"`
}

func (c *caddy) tasksOf(caller string) (tasks []adminTask) {
	c.t.Helper()
	c.adminCall("GET", "/a2a/tasks?"+caller, "").expect(c.t, 200).decode(c.t, &tasks)
	return tasks
}

func TestAdminListsAndForgetsACaller(t *testing.T) {
	t.Parallel()
	const alice, newKey = "scheme=partners&caller=alice", "alice-key-new-5b20"
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent(t)
		sites := site(a.address, "card http://"+a.address+isolated+store+"allow_anonymous")
		c := newCaddy(t).start(sites)
		task, context := c.send().ids()
		bobs, _ := c.send("X-API-Key", bobKey).ids()
		anonymous, _ := c.send("X-API-Key", "").ids()
		c.rpc("SendMessage", sendParams("reply", `,"contextId":"without-a-task"`, "")).expect(t, 200, "ROLE_AGENT")
		if got := c.tasksOf(alice); !slices.Equal(got, []adminTask{{task, "TASK_STATE_COMPLETED", context}}) || c.tasksOf("anonymous=true")[0].ID != anonymous {
			t.Errorf("got %v", got)
		}

		c.adminCall("GET", "/a2a/forget?"+alice, "").expect(t, 405)
		for _, wrong := range []string{"", "caller=alice", "scheme=other&caller=alice", "scheme=partners&caller=", alice + "&anonymous=true", alice + "&" + alice} {
			c.adminCall("POST", "/a2a/forget?"+wrong, "").expect(t, 400)
		}
		// A send that is under way makes no task for the next holder of the name either.
		arrived, release := a.hold()
		answered := make(chan answer)
		go func() { answered <- c.send() }()
		<-arrived
		c.adminCall("POST", "/a2a/forget?"+alice, "").expect(t, 200, `"forgotten_tasks":1`)
		release()
		late, _ := (<-answered).expect(t, 200, "COMPLETED").ids()

		c.Signal(os.Kill)
		c.start(strings.Replace(sites, "{env.ALICE_KEY}", newKey, 1))
		a.untouched(t, func() {
			for _, key := range []string{newKey, bobKey} {
				for _, id := range []string{task, late} {
					c.rpc("GetTask", byID(id), "X-API-Key", key).expect(t, 200, "-32001")
				}
				for _, id := range []string{context, "without-a-task"} {
					c.rpc("SendMessage", sendParams("a", `,"contextId":"`+id+`"`, ""), "X-API-Key", key).expect(t, 200, "-32001")
				}
			}
		})
		c.awaitLog("outcome=task_not_found", "cause~forgotten")
		fresh, _ := c.send("X-API-Key", newKey).ids()
		if got := slices.Concat(c.listed("X-API-Key", newKey), c.listed("X-API-Key", bobKey)); !slices.Equal(got, []string{fresh, bobs}) || len(c.tasksOf(alice)) != 1 {
			t.Errorf("listed %q", got)
		}
	})
}

func TestAdminNamesATokensCallerInAnySpelling(t *testing.T) {
	t.Parallel()
	a, issuer := namingAgent(t), testkit.NewIssuer(t)
	c := newCaddy(t).start(googleSite(a, issuer, writeFile(t, read(t, "testdata/ownership-1.db")), "1h"))
	as := func(account, iss string) []string {
		return bearer(issuer.Token(t, testkit.Claims{"sub": account, "iss": iss}))
	}
	c.rpc("GetTask", byID("bare"), as("1", googleHost)...).expect(t, 200, "COMPLETED")
	first := "scheme=google&caller=1&issuer=" + url.QueryEscape(googleURL)
	if got := c.tasksOf(first); len(got) != 1 || got[0].ID != "bare" {
		t.Errorf("got %v", got)
	}
	c.adminCall("POST", "/a2a/forget?scheme=google&caller=1", "").expect(t, 400, "needs its issuer")
	c.adminCall("POST", "/a2a/forget?"+first, "").expect(t, 200)
	a.untouched(t, func() {
		for _, iss := range []string{googleURL, googleHost} {
			c.rpc("GetTask", byID("full"), as("1", iss)...).expect(t, 200, "-32001") // which was in no index
			c.rpc("ListTasks", "{}", as("1", iss)...).expect(t, 200, `"totalSize":0`)
		}
	})
	c.rpc("GetTask", byID("other"), as("2", googleURL)...).expect(t, 200, "COMPLETED")
}

func TestBackupWhileRunning(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, isolated+"name a")
	var before []string
	var load sync.WaitGroup
	for range 4 {
		task, _ := c.send().ids()
		before = append(before, task)
		load.Go(func() {
			for range 50 {
				c.send("X-API-Key", bobKey).expect(t, 200, "COMPLETED")
			}
		})
	}
	eventually(t, "load", func() bool { return a.requests() > 40 })
	backup := c.adminCall("GET", "/a2a/backup", "").expect(t, 200)
	load.Wait()
	if backup.header.Get("Content-Length") != strconv.Itoa(len(backup.body)) {
		t.Errorf("a download that breaks off would go unnoticed: %v", backup.header)
	}

	restored := front(t, a.address, isolated+"name a\nstore "+writeFile(t, backup.body))
	slices.Reverse(before)
	if !slices.Equal(restored.listed(), before) || len(restored.listed("X-API-Key", bobKey)) < 30 {
		t.Errorf("listed %q, want %q", restored.listed(), before)
	}

	c.reload(site(a.address, "card http://"+a.address+isolated+"store redis://"+testkit.FreeAddress(t)))
	c.adminCall("GET", "/a2a/backup", "").expect(t, 400, "Redis")
	c.adminCall("POST", "/a2a/forget?scheme=partners&caller=bob", "").expect(t, 503, "call this again")
	c.reload(site(a.address, "card http://"+a.address+partners+unisolated))
	c.adminCall("GET", "/a2a/tasks?scheme=partners&caller=bob", "").expect(t, 400, "isolate_tasks")
}

func TestForgetMakesRoomInAFullStore(t *testing.T) {
	t.Parallel()
	// Each returns the store's option, and a function that leaves the store little room.
	for name, open := range map[string]func(*testing.T) (string, func(*caddy)){
		"file": func(t *testing.T) (string, func(*caddy)) {
			testkit.Need(t, "prlimit")
			return "", func(c *caddy) {
				output(t, "", nil, "prlimit", "--pid", strconv.Itoa(c.Process.Process.Pid), "--fsize=4194304:")
			}
		},
		"Redis": func(t *testing.T) (string, func(*caddy)) {
			address := testkit.StartRedis(t, "--appendonly", "no").Address
			return "store redis://" + address, func(*caddy) {
				admin := redisClient(t, address)
				used, err := strconv.Atoi(admin.InfoMap(t.Context(), "memory").Item("Memory", "used_memory"))
				must(t, errors.Join(err, admin.ConfigSet(t.Context(), "maxmemory", strconv.Itoa(used+3<<20)).Err()))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := goAgent(t)
			store, limit := open(t)
			c := front(t, a.address, isolated+store)
			bobs, _ := c.send(byBob...).ids()
			limit(c)
			var all sync.WaitGroup
			for sender := range 8 {
				all.Go(func() {
					for i := 0; i < 5000 && c.sendIn(fmt.Sprintf("%d-%01000d", sender, i), "hello").status == http.StatusOK; i++ {
						continue
					}
				})
			}
			all.Wait()
			eventually(t, "the store to be full", func() bool {
				return c.sendIn(rand.Text()+strings.Repeat("x", 990), "hello").status == http.StatusServiceUnavailable
			})

			var got struct {
				Tasks int `json:"forgotten_tasks"`
			}
			c.adminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").expect(t, 200).decode(t, &got)
			// The room is there for others.
			for i := range got.Tasks / 2 {
				if sent := c.sendIn(fmt.Sprintf("bob-%01000d", i), "hello", byBob...); !strings.Contains(sent.body, "COMPLETED") {
					t.Fatalf("send %d after %d tasks were forgotten: %v", i, got.Tasks, sent)
				}
			}
			c.rpc("GetTask", byID(bobs), byBob...).expect(t, 200, "COMPLETED")
			a.untouched(t, func() { c.sendIn(fmt.Sprintf("0-%01000d", 0), "hello", byBob...).expect(t, 200, "-32001") })
			if got.Tasks < 300 || len(c.listed()) > 0 {
				t.Errorf("%d tasks were forgotten, and %d are listed", got.Tasks, len(c.listed()))
			}
		})
	}
}

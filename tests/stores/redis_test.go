package stores

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestOwnershipSurvivesEviction(t *testing.T) {
	t.Parallel()
	a, server := GoAgent(t), testkit.StartRedis(t, "--appendonly", "no", "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	options := "card http://" + a.Address + Partners + "store redis://" + server.Address
	c, client := NewCaddy(t).Start(Site(a.Address, options)), redisClient(t, server.Address)
	task, context := c.Send().Expect(t, 200, "COMPLETED").IDs()
	for i := range 1000 {
		client.Set(t.Context(), fmt.Sprint("cache:", i), make([]byte, 16<<10), time.Hour)
	}
	// A Redis that stays full evicts every key that it may.
	Must(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	Eventually(t, "the eviction", func() bool { return len(client.Keys(t.Context(), "cache:*").Val()) == 0 })
	Must(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	a.Untouched(t, func() { c.SendIn(context, "hello", ByBob...).Expect(t, 200, "TASK_NOT_FOUND") })
	if got := c.Listed(); !slices.Equal(got, []string{task}) {
		t.Errorf("listed %q", got)
	}

	Must(t, client.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	Eventually(t, "the new policy to be noticed", func() bool { return c.GetTask(task).Status == http.StatusServiceUnavailable })
	a.Untouched(t, func() { c.Send().Expect(t, 503) })
	c.AwaitLog("outcome=unavailable", "cause~noeviction")
	other := NewCaddy(t).Start(Site(a.Address, options+Unisolated))
	if got := other.TryReload(Site(a.Address, options)); !strings.Contains(got.Body, "allkeys-lru") {
		t.Errorf("got %v", got)
	}
	Must(t, client.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	Eventually(t, "the gateway to recover", func() bool { return c.GetTask(task).Status == http.StatusOK })
}

func TestRedisClosesIdleTLSConnections(t *testing.T) {
	t.Parallel()
	a, ca, secure := GoAgent(t), NewAuthority(t), testkit.FreeAddress(t)
	certificate, key := ca.Server(t)
	server := testkit.StartRedis(t, "--tls-port", Port(secure), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
	c := Front(t, a.Address, Isolated+"rate_limit 10000 1h\nstore rediss://"+secure+" {\nca "+ca.File+"\n}")
	admin := redisClient(t, server.Address)
	// Calls that wait for Redis together fill the pool of connections.
	Must(t, admin.Do(t.Context(), "client", "pause", "500").Err())
	var all sync.WaitGroup
	for range 12 {
		all.Go(func() { c.Send() })
	}
	all.Wait()
	if closed := admin.ClientKillByFilter(t.Context(), "type", "normal").Val(); closed < 2 {
		t.Fatalf("Redis has closed %d connections", closed)
	}
	for range 12 {
		c.Send().Expect(t, 200, "COMPLETED")
	}
}

func TestCallsGoOnWhileTheirSlotMigrates(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	var addresses []string
	for range 3 {
		addresses = append(addresses, testkit.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", Port(testkit.FreeAddress(t))).Address)
	}
	Output(t, "", nil, slices.Concat([]string{"redis-cli", "--cluster", "create"}, addresses, []string{"--cluster-yes"})...)
	a, ctx := GoAgent(t), t.Context()
	c := Front(t, a.Address, Deduplicated+"rate_limit 10000 1h\nrate_limit 10000 2h {\nshared fleet\n}\nmax_calls 100 {\nshared fleet\n}\nrate_limit 2 1h CancelTask\nmax_streams 5 {\nscope use\n}\nstore redis://"+addresses[0]+" {\ncluster\n}")
	Eventually(t, "the cluster to work", func() bool { return c.RPC("ListTasks", "{}").Status == http.StatusOK })
	var made []string
	works := func() {
		t.Helper()
		send := SendParams(fmt.Sprint("order ", len(made)), fmt.Sprintf(`,"contextId":"c%d"`, len(made)), "")
		task, _ := c.RPC("SendMessage", send).Expect(t, 200, "COMPLETED").IDs()
		made = slices.Insert(made, 0, task)
		c.RPC("SendStreamingMessage", send).Expect(t, 200, task)
		c.RPC("GetTask", ByID(made[len(made)-1])).Expect(t, 200, "COMPLETED")
		c.RPC("ListTasks", "{}").Expect(t, 200, fmt.Sprintf(`"totalSize":%d`, len(made)))
		if got := c.Listed(); !slices.Equal(got, made) {
			t.Errorf("listed %q, want %q", got, made)
		}
		a.Untouched(t, func() { c.RPC("SendMessage", send, ByBob...).Expect(t, 200, "-32001") })
	}
	works()
	c.RPC("CancelTask", ByID(made[0])).Expect(t, 200, "-32002")

	from := slices.IndexFunc(addresses, func(address string) bool { return len(redisClient(t, address).Keys(ctx, "*index*").Val()) > 0 })
	to := (from + 1) % len(addresses)
	source, target := redisClient(t, addresses[from]), redisClient(t, addresses[to])
	slot := int(source.ClusterKeySlot(ctx, source.Keys(ctx, "*index*").Val()[0]).Val())
	setSlot := func(node *redis.Client, state string, other *redis.Client) {
		Must(t, node.Do(ctx, "cluster", "setslot", slot, state, other.ClusterMyID(ctx).Val()).Err())
	}
	setSlot(target, "importing", source)
	setSlot(source, "migrating", target)
	works()
	c.RPC("CancelTask", ByID(made[0])).Expect(t, 200, "-32002")
	c.RPC("CancelTask", ByID(made[0])).Expect(t, 429)
	for _, key := range source.ClusterGetKeysInSlot(ctx, slot, 1000).Val() {
		Must(t, source.Do(ctx, "migrate", "127.0.0.1", Port(addresses[to]), key, 0, 5000).Err())
		works()
	}
	setSlot(target, "node", target)
	setSlot(source, "node", target)
	works()
	if a.Runs.Load() != int64(len(made)) || len(made) < 5 {
		t.Errorf("%d sends have run %d times", len(made), a.Runs.Load())
	}
}

func TestRedisThatForbidsScan(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"by ACL": {"--user", "default", "on", "nopass", "~*", "+@all", "-scan"}, "renamed": {"--rename-command", "scan", ""}} {
		t.Run(name, func(t *testing.T) {
			a := GoAgent(t)
			c := Front(t, a.Address, Isolated+"store redis://"+testkit.StartRedis(t, args...).Address)
			c.AwaitLog("event=scan_forbidden")
			task, _ := c.SendIn("11111111-aaaa-4bbb-8ccc-dddddddddddd", "hello").Expect(t, 200, "COMPLETED").IDs()
			if got := c.Listed(); !slices.Equal(got, []string{task}) {
				t.Errorf("listed %q", got)
			}
		})
	}
}

func TestALostIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	a, server := GoAgent(t), testkit.StartRedis(t)
	c := Front(t, a.Address, Isolated+"store redis://"+server.Address)
	admin := redisClient(t, server.Address)
	Eventually(t, "the first sweep", func() bool { return admin.Exists(t.Context(), "a2a:v2:swept").Val() == 1 })
	used, _ := c.Send().IDs()
	unused, _ := c.Send().IDs()
	Must(t, admin.Del(t.Context(), admin.Keys(t.Context(), "*index*").Val()...).Err())
	fresh, _ := c.Send().IDs()

	c.RPC("GetTask", ByID(used)).Expect(t, 200, "COMPLETED")
	if got := c.Listed(); !slices.Contains(got, used) {
		t.Errorf("listed %q", got)
	}
	Eventually(t, "the other task to be back", func() bool { return slices.Equal(c.Listed(), []string{fresh, unused, used}) })
}

// survivesFailover makes tasks, has the master die, and shows that nothing has changed.
func survivesFailover(t *testing.T, store string, master func() *testkit.Redis) {
	a := GoAgent(t)
	c := Front(t, a.Address, Isolated+"allow_anonymous\nrate_limit 100000 1h\nrate_limit 2 1h CancelTask\n"+store)
	works := func() bool { return strings.Contains(c.Send("X-API-Key", BobKey).Body, "COMPLETED") }
	Eventually(t, "the store to work", func() bool { return works() && c.RPC("ListTasks", "{}").Status == 200 })
	task, context := c.Send().IDs()
	c.RPC("CancelTask", ByID(task)).Expect(t, 200, "-32002")

	arrived, release := a.Hold()
	answered := make(chan Answer)
	go func() { answered <- c.Send("X-API-Key", "") }()
	<-arrived
	master().Signal(os.Kill)
	release()
	(<-answered).Expect(t, 200, "may have run")
	a.Untouched(t, func() { c.Send().Expect(t, 503) })
	Eventually(t, "a replica to take over", works)
	Eventually(t, "the send that was under way to be recorded", func() bool { return len(tasksOf(c, "anonymous=true")) == 1 })
	c.RPC("GetTask", ByID(task)).Expect(t, 200, "COMPLETED")
	c.RPC("CancelTask", ByID(task)).Expect(t, 200, "-32002")
	a.Untouched(t, func() {
		c.RPC("CancelTask", ByID(task)).Expect(t, 429)
		c.RPC("GetTask", ByID(task), "X-API-Key", BobKey).Expect(t, 200, "-32001")
		c.RPC("SendMessage", SendParams("a", `,"contextId":"`+context+`"`, ""), "X-API-Key", BobKey).Expect(t, 200, "-32001")
	})
	if next, _ := c.Send().IDs(); !slices.Equal(c.Listed(), []string{next, task}) {
		t.Errorf("listed %q", c.Listed())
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
	Eventually(t, "the replica to catch up", func() bool {
		connection.Publish(t.Context(), "sync", "") // WAIT covers what its own connection has written
		return connection.Wait(t.Context(), 1, 0).Val() == 1
	})
}

var replicating = []string{"--requirepass", "redis-secret", "--masterauth", "redis-secret", "--repl-diskless-sync-delay", "0"}

func TestSentinelFailover(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	master := testkit.StartRedis(t, replicating...)
	testkit.StartRedis(t, append([]string{"--replicaof", "127.0.0.1", Port(master.Address)}, replicating...)...)
	awaitReplica(t, master)
	address := testkit.FreeAddress(t)
	sentinel := testkit.Start(t, exec.Command("redis-server", WriteFile(t, strings.Join([]string{
		"bind 127.0.0.1", "port " + Port(address), "dir " + t.TempDir(), "requirepass sentinel-secret",
		"sentinel monitor tasks 127.0.0.1 " + Port(master.Address) + " 1", "sentinel auth-pass tasks redis-secret",
		"sentinel down-after-milliseconds tasks 1500", "sentinel failover-timeout tasks 3000",
	}, "\n")+"\n"), "--sentinel"), address)
	Eventually(t, "the Sentinel to know the replica", func() bool { return strings.Contains(sentinel.Log.String(), "+slave") })

	// The first Sentinel is down from the start.
	survivesFailover(t, "store redis://:redis-secret@"+testkit.FreeAddress(t)+"/3 {\nsentinel tasks "+address+"\nsentinel_password sentinel-secret\n}", func() *testkit.Redis {
		awaitReplica(t, master)
		return master
	})
}

func TestClusterFailover(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	nodes, addresses := map[string]*testkit.Redis{}, []string(nil)
	for range 6 {
		node := testkit.StartRedis(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-port", Port(testkit.FreeAddress(t)), "--cluster-node-timeout", "1500", "--cluster-replica-validity-factor", "0",
			"--repl-ping-replica-period", "1",
		}, replicating...)...)
		nodes[node.Address], addresses = node, append(addresses, node.Address)
	}
	cli := func(args ...string) string {
		return Output(t, "", []string{"REDISCLI_AUTH=redis-secret"}, append([]string{"redis-cli"}, args...)...)
	}
	cli(slices.Concat([]string{"--cluster", "create"}, addresses, []string{"--cluster-replicas", "1", "--cluster-yes"})...)

	survivesFailover(t, "store redis://:redis-secret@"+addresses[0]+" {\ncluster "+strings.Join(addresses[1:], " ")+"\n}", func() *testkit.Redis {
		for address, node := range nodes {
			if strings.Contains(cli("-p", Port(address), "keys", "*index*"), "index") && strings.HasPrefix(cli("-p", Port(address), "role"), "master") {
				awaitReplica(t, node)
				for _, other := range addresses { // only the nodes that know of a replica vote for it
					Eventually(t, "all nodes to know the replicas", func() bool { return strings.Count(cli("-p", Port(other), "cluster", "nodes"), "slave") == 3 })
				}
				return node
			}
		}
		t.Fatal("no master has the agent's tasks")
		return nil
	})
}

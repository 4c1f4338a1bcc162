package tests

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file shows that the gateway goes on through what happens to a real Redis in operation.

func TestRedisClosesIdleTLSConnections(t *testing.T) {
	t.Parallel()
	a, ca, secure := goAgent(t), newAuthority(t), testkit.FreeAddress(t)
	certificate, key := ca.server(t)
	server := testkit.StartRedis(t, "--tls-port", port(secure), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
	c := front(t, a.address, isolated+"rate_limit 10000 1h\nstore rediss://"+secure+" {\nca "+ca.file+"\n}")
	admin := redisClient(t, server.Address)
	// Calls that wait for Redis together fill the pool of connections.
	must(t, admin.Do(t.Context(), "client", "pause", "500").Err())
	var all sync.WaitGroup
	for range 12 {
		all.Go(func() { c.send() })
	}
	all.Wait()
	if closed := admin.ClientKillByFilter(t.Context(), "type", "normal").Val(); closed < 2 {
		t.Fatalf("Redis has closed %d connections", closed)
	}
	for range 12 {
		c.send().expect(t, 200, "COMPLETED")
	}
}

func TestCallsGoOnWhileTheirSlotMigrates(t *testing.T) {
	t.Parallel()
	var addresses []string
	for range 3 {
		addresses = append(addresses, testkit.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", port(testkit.FreeAddress(t))).Address)
	}
	output(t, "", nil, slices.Concat([]string{"redis-cli", "--cluster", "create"}, addresses, []string{"--cluster-yes"})...)
	a, ctx := goAgent(t), t.Context()
	c := front(t, a.address, deduplicated+"rate_limit 10000 1h\nrate_limit 10000 2h {\nshared fleet\n}\nmax_calls 100 {\nshared fleet\n}\nrate_limit 2 1h CancelTask\nmax_streams 5 {\nscope use\n}\nstore redis://"+addresses[0]+" {\ncluster\n}")
	eventually(t, "the cluster to work", func() bool { return c.rpc("ListTasks", "{}").status == http.StatusOK })
	var made []string
	works := func() {
		t.Helper()
		send := sendParams(fmt.Sprint("order ", len(made)), fmt.Sprintf(`,"contextId":"c%d"`, len(made)), "")
		task, _ := c.rpc("SendMessage", send).expect(t, 200, "COMPLETED").ids()
		made = slices.Insert(made, 0, task)
		c.rpc("SendStreamingMessage", send).expect(t, 200, task)
		c.rpc("GetTask", byID(made[len(made)-1])).expect(t, 200, "COMPLETED")
		c.rpc("ListTasks", "{}").expect(t, 200, fmt.Sprintf(`"totalSize":%d`, len(made)))
		if got := c.listed(); !slices.Equal(got, made) {
			t.Errorf("listed %q, want %q", got, made)
		}
		a.untouched(t, func() { c.rpc("SendMessage", send, byBob...).expect(t, 200, "-32001") })
	}
	works()
	c.rpc("CancelTask", byID(made[0])).expect(t, 200)

	from := slices.IndexFunc(addresses, func(address string) bool { return len(redisClient(t, address).Keys(ctx, "*index*").Val()) > 0 })
	to := (from + 1) % len(addresses)
	source, target := redisClient(t, addresses[from]), redisClient(t, addresses[to])
	slot := int(source.ClusterKeySlot(ctx, source.Keys(ctx, "*index*").Val()[0]).Val())
	setSlot := func(node *redis.Client, state string, other *redis.Client) {
		must(t, node.Do(ctx, "cluster", "setslot", slot, state, other.ClusterMyID(ctx).Val()).Err())
	}
	setSlot(target, "importing", source)
	setSlot(source, "migrating", target)
	works()
	c.rpc("CancelTask", byID(made[0])).expect(t, 200)
	c.rpc("CancelTask", byID(made[0])).expect(t, 429)
	for _, key := range source.ClusterGetKeysInSlot(ctx, slot, 1000).Val() {
		must(t, source.Do(ctx, "migrate", "127.0.0.1", port(addresses[to]), key, 0, 5000).Err())
		works()
	}
	setSlot(target, "node", target)
	setSlot(source, "node", target)
	works()
	if a.runs.Load() != int64(len(made)) || len(made) < 5 {
		t.Errorf("%d sends have run %d times", len(made), a.runs.Load())
	}
}

func TestRedisThatForbidsScan(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"by ACL": {"--user", "default", "on", "nopass", "~*", "+@all", "-scan"}, "renamed": {"--rename-command", "scan", ""}} {
		t.Run(name, func(t *testing.T) {
			a := goAgent(t)
			c := front(t, a.address, isolated+"store redis://"+testkit.StartRedis(t, args...).Address)
			c.awaitLog("event=scan_forbidden")
			task, _ := c.sendIn("11111111-aaaa-4bbb-8ccc-dddddddddddd", "hello").expect(t, 200, "COMPLETED").ids()
			if got := c.listed(); !slices.Equal(got, []string{task}) {
				t.Errorf("listed %q", got)
			}
		})
	}
}

func TestALostIndexIsRebuilt(t *testing.T) {
	t.Parallel()
	a, server := goAgent(t), testkit.StartRedis(t)
	c := front(t, a.address, isolated+"store redis://"+server.Address)
	admin := redisClient(t, server.Address)
	eventually(t, "the first sweep", func() bool { return admin.Exists(t.Context(), "a2a:v2:swept").Val() == 1 })
	used, _ := c.send().ids()
	unused, _ := c.send().ids()
	must(t, admin.Del(t.Context(), admin.Keys(t.Context(), "*index*").Val()...).Err())
	fresh, _ := c.send().ids()

	c.rpc("GetTask", byID(used)).expect(t, 200, "COMPLETED")
	if got := c.listed(); !slices.Contains(got, used) {
		t.Errorf("listed %q", got)
	}
	eventually(t, "the other task to be back", func() bool { return slices.Equal(c.listed(), []string{fresh, unused, used}) })
}

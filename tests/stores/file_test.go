package stores

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestADefaultStoreThatCannotBeOpenedNamesTheWaysOut(t *testing.T) {
	t.Parallel()
	a, second := GoAgent(t), NewCaddy(t)
	second.Home = Front(t, a.Address, Partners).Home
	config := func(more string) string { return Site(a.Address, "card http://"+a.Address+Partners+more) }
	second.Start(config(Unisolated)).Send().Expect(t, 200, "COMPLETED")
	if got := second.TryReload(config("")); !strings.Contains(got.Body, "`store \\u003cfile") || !strings.Contains(got.Body, "`isolate_tasks off`") {
		t.Errorf("got %s", got.Body)
	}
	if got := second.Validate(config("isolate_tasks off {\nwait_for_ids 1m\n}")); !strings.Contains(got, "it is off") {
		t.Errorf("got %q", got)
	}
}

func redisClient(t *testing.T, address string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: address, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestStoreThatCannotWriteStopsSends(t *testing.T) {
	t.Parallel()
	// Each fault returns the store's option, and a function that turns the fault on or off.
	inRedis := func(on, off []any) func(*testing.T) (string, func(*Caddy, bool)) {
		return func(t *testing.T) (string, func(*Caddy, bool)) {
			address := testkit.StartRedis(t).Address
			return "store redis://" + address, func(_ *Caddy, faulty bool) {
				Must(t, redisClient(t, address).Do(t.Context(), map[bool][]any{true: on, false: off}[faulty]...).Err())
			}
		}
	}
	for name, fault := range map[string]func(*testing.T) (string, func(*Caddy, bool)){
		"read-only":      inRedis([]any{"replicaof", "127.0.0.1", Port(testkit.FreeAddress(t))}, []any{"replicaof", "no", "one"}),
		"maxmemory":      inRedis([]any{"config", "set", "maxmemory", "1"}, []any{"config", "set", "maxmemory", "0"}),
		"denied command": inRedis([]any{"acl", "setuser", "default", "-zadd"}, []any{"acl", "setuser", "default", "+zadd"}),
		"full disk": func(t *testing.T) (string, func(*Caddy, bool)) {
			testkit.Need(t, "prlimit")
			return "", func(c *Caddy, faulty bool) { // the file may not grow past its first size
				Output(t, "", nil, "prlimit", "--pid", strconv.Itoa(c.Process.Process.Pid), map[bool]string{true: "--fsize=65536:", false: "--fsize=unlimited:"}[faulty])
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, setFault := fault(t)
			a := GoAgent(t)
			c := Front(t, a.Address, Isolated+"rate_limit 100000 1h\nrate_limit 1 1h CancelTask\n"+store)
			task, _ := c.RPC("SendMessage", SendParams("ask", "", "")).IDs()
			setFault(c, true)
			Eventually(t, "a write to fail", func() bool { return strings.Contains(c.Send().Body, "may have run") })
			total := fmt.Sprintf(`"totalSize":%d`, a.Requests())
			a.Untouched(t, func() {
				for _, method := range []string{"SendMessage", "SendStreamingMessage", "SendMessage"} {
					c.RPC(method, Hello, "X-API-Key", BobKey).Expect(t, 503, "try again")
				}
			})
			c.AwaitLog("outcome=unavailable", "rule=ownership")
			c.RPC("CancelTask", ByID(task)).Expect(t, 200, "CANCELED")
			c.RPC("GetTask", ByID(task)).Expect(t, 200, "CANCELED")
			c.RPC("ListTasks", `{"status":"TASK_STATE_CANCELED"}`).Expect(t, 200, task)
			a.Untouched(t, func() { c.RPC("CancelTask", ByID(task)).Expect(t, 429) })

			setFault(c, false)
			Eventually(t, "the task of the failed write to be listed", func() bool { return strings.Contains(c.RPC("ListTasks", `{"pageSize":1}`).Body, total) })
			Eventually(t, "the cancel to be recorded", func() bool {
				return strings.Contains(c.RPC("ListTasks", `{"status":"TASK_STATE_CANCELED"}`).Body, task)
			})
			c.Send().Expect(t, 200, "COMPLETED")
		})
	}
}

func TestReloadKeepsTheStoreOpenForCallsUnderWay(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a, c := GoAgent(t), NewCaddy(t)
		with := func(store string) string { return Site(a.Address, "card http://"+a.Address+Isolated+store) }
		c.Run(strings.Replace(c.Caddyfile(with(store)), "grace_period 1s", "", 1))
		arrived, release := a.Hold()
		answered := make(chan Answer)
		go func() { answered <- c.Send() }()
		<-arrived
		c.Reload(with(""))
		release()
		task, _ := (<-answered).Expect(t, 200, "COMPLETED").IDs()

		// It is closed afterwards, or no other process could open the file.
		other := Front(t, a.Address, Isolated+store+"name "+c.URL)
		other.RPC("GetTask", ByID(task)).Expect(t, 200, "COMPLETED")
	})
}

func TestDamagedFileNeverEndsCaddy(t *testing.T) {
	t.Parallel()
	a, path := GoAgent(t), filepath.Join(t.TempDir(), "tasks.db")
	with := func(path string) string { return Site(a.Address, "card http://"+a.Address+Isolated+"store "+path) }
	c := NewCaddy(t).Start(with(path))
	task, _ := c.Send().IDs()
	whole := []byte(Read(t, path))
	zeroed := bytes.Clone(whole)
	clear(zeroed[2*os.Getpagesize():])

	for _, content := range [][]byte{zeroed, whole[:3*os.Getpagesize()], whole[:100]} {
		damaged := WriteFile(t, string(content))
		if got := c.TryReload(with(damaged)); !strings.Contains(got.Body, damaged+" is damaged") || !strings.Contains(got.Body, "restore a backup") {
			t.Errorf("reload: %v", got)
		}
		Eventually(t, "the old config to go on", func() bool { return strings.Contains(c.RPC("GetTask", ByID(task)).Body, "COMPLETED") })

		fresh := NewCaddy(t)
		printed, err := fresh.Command("run", "--config", testkit.WriteFile(t, "Caddyfile", fresh.Caddyfile(with(damaged)))).CombinedOutput()
		if err == nil || !bytes.Contains(printed, []byte("restore a backup")) || bytes.Contains(printed, []byte("goroutine")) {
			t.Errorf("start: %v\n%s", err, printed)
		}
	}

	Must(t, os.WriteFile(path, zeroed, 0o600))
	a.Untouched(t, func() {
		c.RPC("GetTask", ByID(task)).Expect(t, 503)
		c.Send().Expect(t, 503)
	})
	c.AwaitLog("outcome=unavailable", "cause~"+path)

	if c.Logged("event=store_empty") > 0 {
		t.Error("a new file got a warning")
	}
	c.Reload(with(WriteFile(t, "")))
	c.AwaitLog("event=store_empty")
	c.Send().Expect(t, 200, "COMPLETED")
}

package tests

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/redis/go-redis/v9"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file shows that no task is lost to its owner.

// hold keeps each request from the SDK until release is called. It tells of its arrival.
func (a *agent) hold() (arrived <-chan struct{}, release func()) {
	arrivals, released := make(chan struct{}, 1), make(chan struct{})
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		arrivals <- struct{}{}
		select {
		case <-released:
			a.handler.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
	return arrivals, func() {
		a.setScript(nil)
		close(released)
	}
}

// listed returns the ids on the first page of a caller's list.
func (c *caddy) listed(headers ...string) (ids []string) {
	c.t.Helper()
	var body struct {
		Result struct{ Tasks []struct{ ID string } }
	}
	c.rpc("ListTasks", `{"pageSize":100}`, headers...).expect(c.t, 200, "totalSize").decode(c.t, &body)
	for _, task := range body.Result.Tasks {
		ids = append(ids, task.ID)
	}
	return ids
}

func byID(task string) string { return `{"id":"` + task + `"}` }

func TestTaskOutlivesTheClientThatLeft(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent1(t)
		c := front(t, a.address, isolated+"bridge\n"+store)
		for i, call := range [][2]string{
			{"/rpc", rpcBody("SendMessage", sendParams("ask", "", ""))},
			{"/rpc", rpcBody("SendStreamingMessage", sendParams("wait", "", ""))},
			{"/rpc/message:send", sendParams("ask", "", "")},
			{"/rpc/message:stream", sendParams("wait", "", "")},
		} {
			ctx, hangUp := context.WithCancel(t.Context())
			arrived, release := a.hold()
			go func() {
				<-arrived
				hangUp()
			}()
			do(httpClient, c.request(ctx, "POST", call[0], call[1])).expect(t, 0)
			c.get(cardPath) // by now the gateway has noticed
			release()

			eventually(t, "the task to be listed", func() bool { return len(c.listed()) == i+1 })
			eventually(t, "the request to the agent to end", func() bool { return a.open.Load() == 0 })
			task := byID(c.listed()[0])
			a.untouched(t, func() { c.rpc("GetTask", task, "X-API-Key", bobKey).expect(t, 200, "-32001") })
			c.rpc("CancelTask", task).expect(t, 200, "CANCELED")
		}
	})
}

func TestTaskOutlivesAGRPCDeadline(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, isolated)
	arrived, release := a.hold()
	ctx, cancel := context.WithTimeout(a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{"X-API-Key": {aliceKey}}), time.Hour)
	go func() {
		<-arrived
		cancel() // as the client does at its deadline
	}()
	if _, err := goClient(t, c.url, kind{"go", p.V1, p.GRPC}).SendMessage(ctx, message("hello")); err == nil || a.last().Header["Grpc-Timeout"] != nil {
		t.Errorf("got %v, and the agent would give up after %q", err, a.last().Header["Grpc-Timeout"])
	}
	release()
	eventually(t, "the task to be listed", func() bool { return len(c.listed()) == 1 })
}

func redisClient(t *testing.T, address string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: address, MaxRetries: -1, DialerRetries: 1})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestStoreThatCannotWriteStopsSends(t *testing.T) {
	t.Parallel()
	// Each fault returns the store's option, and a function that turns the fault on or off.
	inRedis := func(on, off []any) func(*testing.T) (string, func(*caddy, bool)) {
		return func(t *testing.T) (string, func(*caddy, bool)) {
			address := testkit.StartRedis(t).Address
			return "store redis://" + address, func(_ *caddy, faulty bool) {
				must(t, redisClient(t, address).Do(t.Context(), map[bool][]any{true: on, false: off}[faulty]...).Err())
			}
		}
	}
	for name, fault := range map[string]func(*testing.T) (string, func(*caddy, bool)){
		"read-only":      inRedis([]any{"replicaof", "127.0.0.1", port(testkit.FreeAddress(t))}, []any{"replicaof", "no", "one"}),
		"maxmemory":      inRedis([]any{"config", "set", "maxmemory", "1"}, []any{"config", "set", "maxmemory", "0"}),
		"denied command": inRedis([]any{"acl", "setuser", "default", "-zadd"}, []any{"acl", "setuser", "default", "+zadd"}),
		"full disk": func(t *testing.T) (string, func(*caddy, bool)) {
			testkit.Need(t, "prlimit")
			return "", func(c *caddy, faulty bool) { // the file may not grow past its first size
				output(t, "", nil, "prlimit", "--pid", strconv.Itoa(c.Process.Process.Pid), map[bool]string{true: "--fsize=65536:", false: "--fsize=unlimited:"}[faulty])
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, setFault := fault(t)
			a := goAgent(t)
			c := front(t, a.address, isolated+"rate_limit 100000 1h\nrate_limit 1 1h CancelTask\n"+store)
			task, _ := c.rpc("SendMessage", sendParams("ask", "", "")).ids()
			setFault(c, true)
			eventually(t, "a write to fail", func() bool { return strings.Contains(c.send().body, "may have run") })
			total := fmt.Sprintf(`"totalSize":%d`, a.requests())
			a.untouched(t, func() {
				for _, method := range []string{"SendMessage", "SendStreamingMessage", "SendMessage"} {
					c.rpc(method, hello, "X-API-Key", bobKey).expect(t, 503, "try again")
				}
			})
			c.awaitLog("outcome=unavailable", "rule=ownership")
			c.rpc("CancelTask", byID(task)).expect(t, 200, "CANCELED")
			c.rpc("GetTask", byID(task)).expect(t, 200, "CANCELED")
			c.rpc("ListTasks", `{"status":"TASK_STATE_CANCELED"}`).expect(t, 200, task)
			a.untouched(t, func() { c.rpc("CancelTask", byID(task)).expect(t, 429) })

			setFault(c, false)
			eventually(t, "the task of the failed write to be listed", func() bool { return strings.Contains(c.rpc("ListTasks", `{"pageSize":1}`).body, total) })
			eventually(t, "the cancel to be recorded", func() bool {
				return strings.Contains(c.rpc("ListTasks", `{"status":"TASK_STATE_CANCELED"}`).body, task)
			})
			c.send().expect(t, 200, "COMPLETED")
		})
	}
}

func TestReloadKeepsTheStoreOpenForCallsUnderWay(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a, c := goAgent(t), newCaddy(t)
		with := func(store string) string { return site(a.address, "card http://"+a.address+isolated+store) }
		c.run(strings.Replace(c.caddyfile(with(store)), "grace_period 1s", "", 1))
		arrived, release := a.hold()
		answered := make(chan answer)
		go func() { answered <- c.send() }()
		<-arrived
		c.reload(with(""))
		release()
		task, _ := (<-answered).expect(t, 200, "COMPLETED").ids()

		// It is closed afterwards, or no other process could open the file.
		other := front(t, a.address, isolated+store+"name "+c.url)
		other.rpc("GetTask", byID(task)).expect(t, 200, "COMPLETED")
	})
}

func TestDamagedFileNeverEndsCaddy(t *testing.T) {
	t.Parallel()
	a, path := goAgent(t), filepath.Join(t.TempDir(), "tasks.db")
	with := func(path string) string { return site(a.address, "card http://"+a.address+isolated+"store "+path) }
	c := newCaddy(t).start(with(path))
	task, _ := c.send().ids()
	whole := []byte(read(t, path))
	zeroed := bytes.Clone(whole)
	clear(zeroed[2*os.Getpagesize():])

	for _, content := range [][]byte{zeroed, whole[:3*os.Getpagesize()], whole[:100]} {
		damaged := writeFile(t, string(content))
		if got := c.tryReload(with(damaged)); !strings.Contains(got.body, damaged+" is damaged") || !strings.Contains(got.body, "restore a backup") {
			t.Errorf("reload: %v", got)
		}
		eventually(t, "the old config to go on", func() bool { return strings.Contains(c.rpc("GetTask", byID(task)).body, "COMPLETED") })

		fresh := newCaddy(t)
		printed, err := fresh.command("run", "--config", testkit.WriteFile(t, "Caddyfile", fresh.caddyfile(with(damaged)))).CombinedOutput()
		if err == nil || !bytes.Contains(printed, []byte("restore a backup")) || bytes.Contains(printed, []byte("goroutine")) {
			t.Errorf("start: %v\n%s", err, printed)
		}
	}

	must(t, os.WriteFile(path, zeroed, 0o600))
	a.untouched(t, func() {
		c.rpc("GetTask", byID(task)).expect(t, 503)
		c.send().expect(t, 503)
	})
	c.awaitLog("outcome=unavailable", "cause~"+path)

	if c.logged("event=store_empty") > 0 {
		t.Error("a new file got a warning")
	}
	c.reload(with(writeFile(t, "")))
	c.awaitLog("event=store_empty")
	c.send().expect(t, 200, "COMPLETED")
}

package tests

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// isolated relies on the default, and unisolated lets the agent's bytes pass unread.
const (
	isolated   = partners + allowHook
	unisolated = "\nisolate_tasks off\n"
)

// eachStore runs a test with the option for each kind of store.
func eachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Run("file", func(t *testing.T) { test(t, "store "+filepath.Join(t.TempDir(), "tasks.db")+"\n") })
	t.Run("Redis", func(t *testing.T) { test(t, "store redis://"+testkit.StartRedis(t).Address+"\n") })
}

type attempt struct {
	op      p.Operation
	request any
}

// naming returns every way in which a client can name a task or its context.
func (k kind) naming(task a2a.TaskInfo) []attempt {
	all := []attempt{
		{p.GetTask, &a2a.GetTaskRequest{ID: task.TaskID}},
		{p.CancelTask, &a2a.CancelTaskRequest{ID: task.TaskID}},
		{p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: task.TaskID}},
	}
	for op, request := range pushRequests(task.TaskID) {
		all = append(all, attempt{op, request})
	}
	for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
		continues, joins, refers := message("hello"), message("hello"), message("hello")
		continues.Message.TaskID, joins.Message.ContextID, refers.Message.ReferenceTasks = task.TaskID, task.ContextID, []a2a.TaskID{task.TaskID}
		all = append(all, attempt{op, continues}, attempt{op, joins})
		if k.version == p.V1 || k.binding == p.JSONRPC { // 0.3's proto has no references
			all = append(all, attempt{op, refers})
		}
	}
	return all
}

// keptApart shows that bob can do nothing with alice's tasks, however she made
// them, and that she can do everything.
func keptApart(t *testing.T, a *agent, c client) {
	waiting, streamed := startWaiting(c), result[a2a.Event](c, p.SendStreamingMessage, message("wait"))
	a.untouched(t, func() {
		for _, at := range slices.Concat(c.naming(waiting.TaskInfo()), c.naming(streamed.TaskInfo())) {
			c.as(asBob).refused(at.op, at.request, p.TaskNotFound, "task not found")
		}
	})
	next := message("hello")
	next.Message.ContextID, next.Message.ReferenceTasks = waiting.ContextID, []a2a.TaskID{streamed.TaskInfo().TaskID}
	result[*a2a.Task](c, p.SendMessage, next)
	for _, id := range []a2a.TaskID{waiting.ID, streamed.TaskInfo().TaskID} {
		result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: id})
	}
	everyOperation(t, c, true)
}

func TestCallersAreKeptApart(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	gateway := front(t, a.address, partners+unisolated)
	task, _ := gateway.send().ids()
	get := `{"id":"` + task + `"}`
	gateway.rpc("GetTask", get, "X-API-Key", bobKey).expect(t, 200, "COMPLETED") // the agent checks nothing

	gateway.reload(site(a.address, "card http://"+a.address+isolated+bothVersions+"allow_anonymous"))
	gateway.rpc("GetTask", get).expect(t, 200, "-32001") // from before it was turned on
	eachClient(t, gateway.url, slices.Concat(clients1, clients03), func(t *testing.T, c client) {
		keptApart(t, a, c)
	})

	task, context := gateway.send().ids()
	anonymous, _ := gateway.send("X-API-Key", "").ids()
	gateway.rpc("GetTask", `{"id":"`+anonymous+`"}`, "X-API-Key", "").expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		gateway.rpc("GetTask", `{"id":"`+anonymous+`"}`).expect(t, 200, "-32001")
		unknown := gateway.rpc("GetTask", `{"id":"nobody's"}`, "X-API-Key", bobKey, "X-Request-Id", "same").expect(t, 200, "-32001")
		for _, call := range [][2]string{
			{"GetTask", `{"id":"` + task + `"}`},
			{"ListTaskPushNotificationConfigs", `{"task_id":"` + task + `"}`},
			{"SendMessage", sendParams("a", `,"task_id":"`+task+`"`, "")},
			{"SendMessage", sendParams("a", `,"context_id":"`+context+`"`, "")},
			{"SendMessage", sendParams("a", `,"reference_task_ids":["`+task+`"]`, "")},
			{"SendMessage", sendParams("a", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+hook+`","taskId":"`+task+`"}}`)},
		} {
			if got := gateway.rpc(call[0], call[1], "X-API-Key", bobKey, "X-Request-Id", "same"); got.body != unknown.body {
				t.Errorf("%s: %v differs from %v", call, got, unknown)
			}
		}
	})
}

func TestListsHoldOnlyOwnTasks(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		agent   *agent
		options string
		clients []kind
		others  int
	}{
		{goAgent(t), bothVersions, append(kinds("go-compat", p.V03, p.REST, p.GRPC), clients1...), 3},
		{goAgent03(t), "bridge", append(kinds("go", p.V03, p.JSONRPC), clients1...), 2},
	} {
		gateway := front(t, test.agent.address, isolated+test.options)
		var own, others []string
		for range 5 {
			task, _ := gateway.send().ids()
			own = append(own, task)
			for range test.others {
				task, _ := gateway.send("X-API-Key", bobKey).ids()
				others = append(others, task)
			}
		}
		eachClient(t, gateway.url, test.clients, func(t *testing.T, c client) {
			var found []string
			for request := (&a2a.ListTasksRequest{PageSize: 2}); ; {
				page := result[*a2a.ListTasksResponse](c, p.ListTasks, request)
				for _, task := range page.Tasks {
					found = append(found, string(task.ID))
				}
				token, _ := base64.RawURLEncoding.DecodeString(page.NextPageToken)
				readsTotal := c.kind != kind{"go-compat", p.V03, p.REST}
				if readsTotal && page.TotalSize != len(own) || slices.ContainsFunc(others, func(id string) bool { return strings.Contains(string(token), id) }) {
					t.Fatalf("the page tells of others: total %d, token %q", page.TotalSize, token)
				}
				request.PageToken = page.NextPageToken
				if request.PageToken == "" {
					break
				} else if len(page.Tasks) != 2 {
					t.Fatalf("a short page shows where others' tasks lie: %s", toJSON(page))
				}
			}
			slices.Sort(found)
			if !slices.Equal(found, slices.Sorted(slices.Values(own))) {
				t.Errorf("found %q, want %q", found, own)
			}
		})
	}
}

func TestOneCallerCannotSpoilTheOthersLists(t *testing.T) {
	t.Parallel()
	large := `,"metadata":{"a":"` + strings.Repeat("x", 900<<10) + `"}`
	for name, test := range map[string]struct {
		start   func(*testing.T) *agent
		options string
	}{"native": {goAgent, ""}, "bridged": {goAgent1, "bridge"}} {
		t.Run(name, func(t *testing.T) {
			gateway := front(t, test.start(t).address, isolated+"max_body 1MiB\n"+test.options)
			own, _ := gateway.send().ids()
			asBob := func(params string) answer { return gateway.rpc("SendMessage", params, "X-API-Key", bobKey) }
			asBob(sendParams("hello", `,"metadata":`+strings.Repeat(`{"a":`, 125)+"1"+strings.Repeat("}", 125), "")).expect(t, 200, "COMPLETED")
			asBob(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":""}]}}`) // the agent cannot read back what it stores
			// One task outgrows the limit for a whole page.
			task, _ := asBob(sendParams("ask", "", "")).ids()
			for range 5 {
				asBob(sendParams("ask", `,"taskId":"`+task+`"`+large, `,"configuration":{"historyLength":0}`)).expect(t, 200, "INPUT_REQUIRED")
			}
			eachClient(t, gateway.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c client) {
				if page := result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{HistoryLength: new(10)}); len(page.Tasks) != 1 || string(page.Tasks[0].ID) != own {
					t.Errorf("got %.300s", toJSON(page))
				}
			})
		})
	}
}

// raceForContexts has both callers use the same new contexts at once.
func raceForContexts(t *testing.T, a *agent, first, second *caddy) {
	for i := range 20 {
		params := sendParams("hello", fmt.Sprintf(`,"contextId":"made-up-%d"`, i), "")
		before := a.requests()
		var won atomic.Int64
		var both sync.WaitGroup
		for key, c := range map[string]*caddy{aliceKey: first, bobKey: second} {
			both.Go(func() {
				if strings.Contains(c.rpc("SendMessage", params, "X-API-Key", key).body, "COMPLETED") {
					won.Add(1)
				}
			})
		}
		both.Wait()
		if won.Load() != 1 || a.requests() != before+1 {
			t.Fatalf("%d callers won, and the agent had %d requests", won.Load(), a.requests()-before)
		}
	}
}

func TestMadeUpContextGoesToItsFirstUser(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, isolated)
	raceForContexts(t, a, c, c)
}

func TestNoSeenIDIsLostToKill(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent(t)
		sites := site(a.address, "card http://"+a.address+isolated+store)
		c := newCaddy(t).start(sites)
		var seen sync.Map
		var count atomic.Int64
		var load sync.WaitGroup
		for i := range 8 {
			load.Go(func() {
				for range 1000 {
					// Even an answer that broke off may have shown an id.
					got := c.rpc([]string{"SendMessage", "SendStreamingMessage"}[i%2], hello)
					if _, rest, ok := strings.Cut(got.body, `"task":{"id":"`); ok && len(rest) > 36 {
						seen.Store(rest[:36], true)
						count.Add(1)
					}
					if got.status == 0 {
						return
					}
				}
			})
		}
		eventually(t, "load", func() bool { return count.Load() > 200 })
		c.Signal(os.Kill)
		load.Wait()

		c.start(sites).reload(sites)
		for id := range seen.Range {
			get := `{"id":"` + id.(string) + `"}`
			c.rpc("GetTask", get).expect(t, 200, `"result"`)
			a.untouched(t, func() { c.rpc("GetTask", get, "X-API-Key", bobKey).expect(t, 200, "-32001") })
		}
	})
}

func TestReplicasShareRedis(t *testing.T) {
	t.Parallel()
	a, ca, secure := goAgent(t), newAuthority(t), testkit.FreeAddress(t)
	certificate, key := ca.server(t)
	redis := testkit.StartRedis(t, "--requirepass", "redis-secret", "--tls-port", port(secure), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
	options := isolated + bothVersions + "name shared\nrate_limit 3 1h ListTasks\n"
	first := front(t, a.address, options+"store redis://:redis-secret@"+redis.Address)
	second := front(t, a.address, options+"store rediss://:redis-secret@"+secure+" {\nca "+ca.file+"\n}")

	eachClient(t, second.url, append(kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)...), func(t *testing.T, c client) {
		task, context := first.send().ids()
		a.untouched(t, func() {
			for _, at := range c.naming(a2a.TaskInfo{TaskID: a2a.TaskID(task), ContextID: context}) {
				c.as(asBob).refused(at.op, at.request, p.TaskNotFound, "task not found")
			}
		})
		result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: a2a.TaskID(task)})
	})
	raceForContexts(t, a, first, second)
	for _, c := range []*caddy{first, second, first} {
		c.rpc("ListTasks", "{}").expect(t, 200, "totalSize")
	}
	a.untouched(t, func() { second.rpc("ListTasks", "{}").expect(t, 429) })

	// Without the store nothing passes unchecked, either way.
	task, _ := first.send().ids()
	get := `{"id":"` + task + `"}`
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		redis.Signal(os.Kill)
		a.handler.ServeHTTP(w, r)
	})
	if got := first.send().expect(t, 200, "ownership cannot be checked", "may have run"); strings.Contains(got.body, "contextId") || got.header["Retry-After"] != nil {
		t.Errorf("an id was shown that is not stored, or a retry invited: %v", got)
	}
	a.setScript(nil)
	a.untouched(t, func() {
		first.rpc("GetTask", get).expect(t, 503)
		first.rpc("ListTasks", "{}", "X-API-Key", bobKey).expect(t, 503)
		first.rpc("SendStreamingMessage", hello).expect(t, 503)
	})
	if first.metric(`caddy_a2a_store_errors_total{agent="shared"}`) != 4 || strings.Contains(first.Log.String(), "redis-secret") || strings.Contains(first.Log.String(), "\nredis: ") {
		t.Error("the store's errors are not counted, or its password or plain lines are logged")
	}
	redis.Restart(t)
	eventually(t, "Redis to be back", func() bool { return strings.Contains(first.rpc("GetTask", get).body, "COMPLETED") })
}

func TestAnswersThatCannotBeVouchedFor(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, isolated+"max_body 1MiB")
	bobs, _ := c.send("X-API-Key", bobKey).ids()
	answers := func(mediaType, encoding, body string) {
		a.setScript(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			if encoding != "" {
				w.Header().Set("Content-Encoding", encoding)
			}
			_, _ = io.WriteString(w, body)
		})
	}
	const own = `{"task": {"id":"hidden", "contextId":"c"}}`
	for _, body := range []string{"<p>hidden</p>", `{"hidden":1}`, own[:30], own + strings.Repeat(" ", 5<<20), `{"task":{"id":"` + bobs + `","hidden":1}}`} {
		for mediaType, body := range map[string]string{"application/json": body, "text/event-stream": "data: " + body + "\n\n"} {
			answers(mediaType, "", body)
			if got := c.call("POST", "/rest/message:stream", hello); !strings.Contains(got.body, "INVALID_AGENT_RESPONSE") || strings.Contains(got.body, "hidden") {
				t.Errorf("%s %.60s: %v", mediaType, body, got)
			}
		}
	}
	answers("application/json", "gzip", gzipped(own))
	c.call("POST", "/rest/message:send", hello).expect(t, 500, "INVALID_AGENT_RESPONSE")

	others := `{"task":{"id":"` + bobs + `","hidden":1}}`
	answers("text/event-stream", "gzip", gzipped("data: "+others+"\n\n"))
	c.call("POST", "/rest/message:stream", hello).expect(t, 500, "INVALID_AGENT_RESPONSE")
	answers("text/event-stream", "", others)
	bare := c.call("POST", "/rest/message:stream", hello)
	fails := func(body string) answer {
		a.setScript(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, http.StatusTeapot) })
		return c.call("POST", "/rest/message:send", hello)
	}
	for _, got := range []answer{bare, fails(others)} {
		if !strings.Contains(got.body, "INVALID_AGENT_RESPONSE") || strings.Contains(got.body, "hidden") {
			t.Errorf("got %v", got)
		}
	}
	fails("out of tea").expect(t, http.StatusTeapot, "out of tea")

	events := ": comment\r\nid: 1\r\ndata: " + own + "\r\n\r\n"
	answers("text/event-stream", "", events)
	if got := c.call("POST", "/rest/message:stream", hello); got.body != events {
		t.Errorf("the events changed: %q", got.body)
	}
}

func TestOwnershipExpires(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"isolate_tasks 1s")
	task, _ := c.send().ids()
	// A list is no use of a task, so this does not renew it.
	eventually(t, "the task to expire", func() bool { return !strings.Contains(c.rpc("ListTasks", "{}").expect(t, 200, "totalSize").body, task) })
	a.untouched(t, func() { c.rpc("GetTask", `{"id":"`+task+`"}`).expect(t, 200, "-32001") })
}

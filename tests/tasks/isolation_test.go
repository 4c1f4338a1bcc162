package tasks

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestAnonymousCallersReachOnlyWhatTheyCanName(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"allow_anonymous\nmcp")
	task, context := c.Send(Anonymously...).IDs()
	c.Send(Anonymously...).Expect(t, 200, "COMPLETED")
	_, alices := c.Send().IDs()
	a.Untouched(t, func() {
		for _, params := range []string{"{}", `{"status":"TASK_STATE_COMPLETED"}`, `{"contextId":""}`, `{"contextId":"` + alices + `"}`} {
			c.RPC("ListTasks", params, Anonymously...).Expect(t, 200, `"tasks":[]`, `"totalSize":0`)
		}
		c.Call("GET", "/rest/tasks", "", Anonymously...).Expect(t, 200, `"totalSize":0`)
		c.MCP("tools/call", `{"name":"list_tasks"}`, Anonymously...).Expect(t, 200, "no such tasks")
	})
	c.RPC("ListTasks", `{"contextId":"`+context+`"}`, Anonymously...).Expect(t, 200, task, `"totalSize":1`)
	c.GetTask(task, Anonymously...).Expect(t, 200, "COMPLETED")
}

func TestCallersAreKeptApart(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	gateway := Front(t, a.Address, Partners+Unisolated)
	task, _ := gateway.Send().IDs()
	get := `{"id":"` + task + `"}`
	gateway.RPC("GetTask", get, "X-API-Key", BobKey).Expect(t, 200, "COMPLETED") // the agent checks nothing

	gateway.Reload(Site(a.Address, "card http://"+a.Address+Isolated+BothVersions+"allow_anonymous"))
	gateway.RPC("GetTask", get).Expect(t, 200, "-32001") // from before it was turned on
	EachClient(t, gateway.URL, slices.Concat(Clients1, Clients03), func(t *testing.T, c Client) {
		KeptApart(t, a, c)
	})

	task, context := gateway.Send().IDs()
	anonymous, _ := gateway.Send("X-API-Key", "").IDs()
	gateway.RPC("GetTask", `{"id":"`+anonymous+`"}`, "X-API-Key", "").Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		gateway.RPC("GetTask", `{"id":"`+anonymous+`"}`).Expect(t, 200, "-32001")
		unknown := gateway.RPC("GetTask", `{"id":"nobody's"}`, "X-API-Key", BobKey, "X-Request-Id", "same").Expect(t, 200, "-32001")
		for _, call := range [][2]string{
			{"GetTask", `{"id":"` + task + `"}`},
			{"ListTaskPushNotificationConfigs", `{"task_id":"` + task + `"}`},
			{"SendMessage", SendParams("a", `,"task_id":"`+task+`"`, "")},
			{"SendMessage", SendParams("a", `,"context_id":"`+context+`"`, "")},
			{"SendMessage", SendParams("a", `,"reference_task_ids":["`+task+`"]`, "")},
			{"SendMessage", SendParams("a", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+Hook+`","taskId":"`+task+`"}}`)},
		} {
			if got := gateway.RPC(call[0], call[1], "X-API-Key", BobKey, "X-Request-Id", "same"); got.Body != unknown.Body {
				t.Errorf("%s: %v differs from %v", call, got, unknown)
			}
		}
	})
}

func TestListsHoldOnlyOwnTasks(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		agent   *Agent
		options string
		clients []Kind
		others  int
	}{
		{GoAgent(t), BothVersions, append(Kinds("go-compat", p.V03, p.REST, p.GRPC), Clients1...), 3},
		{GoAgent03(t), "bridge", append(Kinds("go", p.V03, p.JSONRPC), Clients1...), 2},
	} {
		gateway := Front(t, test.agent.Address, Isolated+test.options)
		var own, others []string
		for range 5 {
			task, _ := gateway.Send().IDs()
			own = append(own, task)
			for range test.others {
				task, _ := gateway.Send("X-API-Key", BobKey).IDs()
				others = append(others, task)
			}
		}
		EachClient(t, gateway.URL, test.clients, func(t *testing.T, c Client) {
			var found []string
			for request := (&a2a.ListTasksRequest{PageSize: 2}); ; {
				page := Result[*a2a.ListTasksResponse](c, p.ListTasks, request)
				for _, task := range page.Tasks {
					found = append(found, string(task.ID))
				}
				token, _ := base64.RawURLEncoding.DecodeString(page.NextPageToken)
				readsTotal := c.Kind != Kind{SDK: "go-compat", Version: p.V03, Binding: p.REST}
				if readsTotal && page.TotalSize != len(own) || slices.ContainsFunc(others, func(id string) bool { return strings.Contains(string(token), id) }) {
					t.Fatalf("the page tells of others: total %d, token %q", page.TotalSize, token)
				}
				request.PageToken = page.NextPageToken
				if request.PageToken == "" {
					break
				} else if len(page.Tasks) != 2 {
					t.Fatalf("a short page shows where others' tasks lie: %s", ToJSON(page))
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
		start   func(*testing.T) *Agent
		options string
	}{"native": {GoAgent, ""}, "bridged": {GoAgent1, "bridge"}} {
		t.Run(name, func(t *testing.T) {
			gateway := Front(t, test.start(t).Address, Isolated+"max_body 1MiB\n"+test.options)
			own, _ := gateway.Send().IDs()
			asBob := func(params string) Answer { return gateway.RPC("SendMessage", params, "X-API-Key", BobKey) }
			asBob(SendParams("hello", `,"metadata":`+strings.Repeat(`{"a":`, 125)+"1"+strings.Repeat("}", 125), "")).Expect(t, 200, "COMPLETED")
			asBob(`{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":""}]}}`) // the agent cannot read back what it stores
			// One task outgrows the limit for a whole page.
			task, _ := asBob(SendParams("ask", "", "")).IDs()
			for range 5 {
				asBob(SendParams("ask", `,"taskId":"`+task+`"`+large, `,"configuration":{"historyLength":0}`)).Expect(t, 200, "INPUT_REQUIRED")
			}
			EachClient(t, gateway.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c Client) {
				if page := Result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{HistoryLength: new(10)}); len(page.Tasks) != 1 || string(page.Tasks[0].ID) != own {
					t.Errorf("got %.300s", ToJSON(page))
				}
			})
		})
	}
}

// raceForContexts has both callers use the same new contexts at once.
func raceForContexts(t *testing.T, a *Agent, first, second *Caddy) {
	for i := range 20 {
		params := SendParams("hello", fmt.Sprintf(`,"contextId":"made-up-%d"`, i), "")
		before := a.Requests()
		var won atomic.Int64
		var both sync.WaitGroup
		for key, c := range map[string]*Caddy{AliceKey: first, BobKey: second} {
			both.Go(func() {
				if strings.Contains(c.RPC("SendMessage", params, "X-API-Key", key).Body, "COMPLETED") {
					won.Add(1)
				}
			})
		}
		both.Wait()
		if won.Load() != 1 || a.Requests() != before+1 {
			t.Fatalf("%d callers won, and the agent had %d requests", won.Load(), a.Requests()-before)
		}
	}
}

func TestMadeUpContextGoesToItsFirstUser(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Isolated)
	raceForContexts(t, a, c, c)
}

func TestNoSeenIDIsLostToKill(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent(t)
		sites := Site(a.Address, "card http://"+a.Address+Isolated+store)
		c := NewCaddy(t).Start(sites)
		var seen sync.Map
		var count atomic.Int64
		var load sync.WaitGroup
		for i := range 8 {
			load.Go(func() {
				for range 1000 {
					// Even an answer that broke off may have shown an id.
					got := c.RPC([]string{"SendMessage", "SendStreamingMessage"}[i%2], Hello)
					if _, rest, ok := strings.Cut(got.Body, `"task":{"id":"`); ok && len(rest) > 36 {
						seen.Store(rest[:36], true)
						count.Add(1)
					}
					if got.Status == 0 {
						return
					}
				}
			})
		}
		Eventually(t, "load", func() bool { return count.Load() > 200 })
		c.Signal(os.Kill)
		load.Wait()

		c.Start(sites).Reload(sites)
		for id := range seen.Range {
			get := `{"id":"` + id.(string) + `"}`
			c.RPC("GetTask", get).Expect(t, 200, `"result"`)
			a.Untouched(t, func() { c.RPC("GetTask", get, "X-API-Key", BobKey).Expect(t, 200, "-32001") })
		}
	})
}

func TestReplicasShareRedis(t *testing.T) {
	t.Parallel()
	a, ca, secure := GoAgent(t), NewAuthority(t), testkit.FreeAddress(t)
	certificate, key := ca.Server(t)
	redis := testkit.StartRedis(t, "--requirepass", "redis-secret", "--tls-port", Port(secure), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no")
	options := Isolated + BothVersions + "name shared\nrate_limit 3 1h ListTasks\n"
	first := Front(t, a.Address, options+"store redis://:redis-secret@"+redis.Address)
	second := Front(t, a.Address, options+"store rediss://:redis-secret@"+secure+" {\nca "+ca.File+"\n}")

	EachClient(t, second.URL, append(Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), Kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)...), func(t *testing.T, c Client) {
		task, context := first.Send().IDs()
		a.Untouched(t, func() {
			for _, at := range c.Naming(a2a.TaskInfo{TaskID: a2a.TaskID(task), ContextID: context}) {
				c.As(AsBob).Refused(at.Op, at.Request, p.TaskNotFound, "task not found")
			}
		})
		Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: a2a.TaskID(task)})
	})
	raceForContexts(t, a, first, second)
	for _, c := range []*Caddy{first, second, first} {
		c.RPC("ListTasks", "{}").Expect(t, 200, "totalSize")
	}
	a.Untouched(t, func() { second.RPC("ListTasks", "{}").Expect(t, 429) })

	// Without the store nothing passes unchecked, either way.
	task, _ := first.Send().IDs()
	get := `{"id":"` + task + `"}`
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		redis.Signal(os.Kill)
		a.Handler.ServeHTTP(w, r)
	})
	if got := first.Send().Expect(t, 200, "ownership cannot be checked", "may have run"); strings.Contains(got.Body, "contextId") || got.Header["Retry-After"] != nil {
		t.Errorf("an id was shown that is not stored, or a retry invited: %v", got)
	}
	a.SetScript(nil)
	a.Untouched(t, func() {
		first.RPC("GetTask", get).Expect(t, 503)
		first.RPC("ListTasks", "{}", "X-API-Key", BobKey).Expect(t, 503)
		first.RPC("SendStreamingMessage", Hello).Expect(t, 503)
	})
	if first.Metric(`caddy_a2a_store_errors_total{agent="shared"}`) != 4 || strings.Contains(first.Log.String(), "redis-secret") || strings.Contains(first.Log.String(), "\nredis: ") {
		t.Error("the store's errors are not counted, or its password or plain lines are logged")
	}
	redis.Restart(t)
	Eventually(t, "Redis to be back", func() bool { return strings.Contains(first.RPC("GetTask", get).Body, "COMPLETED") })
}

func TestAnswersThatCannotBeVouchedFor(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Isolated+"max_body 1MiB")
	bobs, _ := c.Send("X-API-Key", BobKey).IDs()
	answers := func(mediaType, encoding, body string) {
		a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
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
			if got := c.Call("POST", "/rest/message:stream", Hello); !strings.Contains(got.Body, "INVALID_AGENT_RESPONSE") || strings.Contains(got.Body, "hidden") {
				t.Errorf("%s %.60s: %v", mediaType, body, got)
			}
		}
	}
	answers("application/json", "gzip", Gzipped(own))
	c.Call("POST", "/rest/message:send", Hello).Expect(t, 500, "INVALID_AGENT_RESPONSE")

	others := `{"task":{"id":"` + bobs + `","hidden":1}}`
	answers("text/event-stream", "gzip", Gzipped("data: "+others+"\n\n"))
	c.Call("POST", "/rest/message:stream", Hello).Expect(t, 500, "INVALID_AGENT_RESPONSE")
	answers("text/event-stream", "", others)
	bare := c.Call("POST", "/rest/message:stream", Hello)
	fails := func(body string) Answer {
		a.SetScript(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, http.StatusTeapot) })
		return c.Call("POST", "/rest/message:send", Hello)
	}
	for _, got := range []Answer{bare, fails(others)} {
		if !strings.Contains(got.Body, "INVALID_AGENT_RESPONSE") || strings.Contains(got.Body, "hidden") {
			t.Errorf("got %v", got)
		}
	}
	fails("out of tea").Expect(t, http.StatusTeapot, "out of tea")

	events := ": comment\r\nid: 1\r\ndata: " + own + "\r\n\r\n"
	answers("text/event-stream", "", events)
	if got := c.Call("POST", "/rest/message:stream", Hello); got.Body != events {
		t.Errorf("the events changed: %q", got.Body)
	}
}

func TestOwnershipExpires(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"isolate_tasks 1s")
	task, _ := c.Send().IDs()
	// A list is no use of a task, so this does not renew it.
	Eventually(t, "the task to expire", func() bool { return !strings.Contains(c.RPC("ListTasks", "{}").Expect(t, 200, "totalSize").Body, task) })
	a.Untouched(t, func() { c.RPC("GetTask", `{"id":"`+task+`"}`).Expect(t, 200, "-32001") })
}

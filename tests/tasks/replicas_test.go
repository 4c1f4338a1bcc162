package tasks

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestCallsReachTheReplicaThatHasTheirTask(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) *Agent
		options string
		clients []Kind
	}{
		"native":  {GoAgent, BothVersions, append(Kinds("go-compat", p.V03, p.REST, p.GRPC), Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)...)},
		"bridged": {GoAgent03, "bridge", append(Kinds("go", p.V03, p.JSONRPC), Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)...)},
	} {
		t.Run(name, func(t *testing.T) {
			EachStore(t, func(t *testing.T, store string) {
				a, b := test.start(t), test.start(t)
				gateway := NewCaddy(t).Start(Replicated(t, a, b, Isolated+store+test.options))
				var earlier []*a2a.Task
				EachClient(t, gateway.URL, test.clients, func(t *testing.T, c Client) {
					EveryOperation(t, c, true)
					fromA, fromB := a.Requests(), b.Requests()
					earlier = append(earlier, Result[*a2a.Task](c, p.SendMessage, Message("one")), Result[*a2a.Task](c, p.SendMessage, Message("two")))
					if a.Requests() != fromA+1 || b.Requests() != fromB+1 {
						t.Error("new work did not go by the fallback policy")
					}
					listed := Result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{PageSize: 100}).Tasks
					for i, task := range earlier { // also those from other bindings
						if !slices.ContainsFunc(listed, func(other *a2a.Task) bool { return other.ID == task.ID }) {
							t.Errorf("task %d is not listed", i)
						}
						fromA := a.Requests()
						Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})
						joins, refers := Message("reply"), Message("reply")
						joins.Message.ContextID, refers.Message.ReferenceTasks = task.ContextID, []a2a.TaskID{task.ID}
						calls := []*a2a.SendMessageRequest{joins, joins, refers, refers}
						if c.Version == p.V03 { // its proto has no references
							calls = calls[:2]
						}
						for _, call := range calls {
							Result[a2a.Event](c, p.SendMessage, call)
						}
						if got := a.Requests() - fromA; got != 0 && got != 1+len(calls) {
							t.Errorf("the calls for task %d were split", i)
						}
					}
				})
			})
		})
	}
}

func TestFirstSendsInAContextMeetOnOneReplica(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a, b := GoAgent(t), GoAgent(t)
		c := NewCaddy(t).Start(Replicated(t, a, b, Isolated+store))
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				c.RPC("SendMessage", SendParams("hello", `,"contextId":"made-up"`, "")).Expect(t, 200, "COMPLETED")
			})
		}
		all.Wait()
		if a.Requests()*b.Requests() != 0 {
			t.Errorf("the replicas got %d and %d sends", a.Requests(), b.Requests())
		}
	})
}

func TestReplicaThatIsGone(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a, b := IdleGoAgent(t), GoAgent(t)
		c := NewCaddy(t).Start(Replicated(t, a, b, Isolated+store))
		c.Get(CardPath).Expect(t, 200) // although the first URL is down
		for range 2 {
			c.Send().Expect(t, 200, "COMPLETED")
		}

		a.Listen(t)
		var task, context string
		for a.Requests() == 0 {
			task, context = c.Send().IDs()
		}
		all := c.Listed()
		a.Stop()
		// The other replica does not have the task, which must not seem lost.
		c.RPC("GetTask", ByID(task)).Expect(t, 503, "try again")
		c.Call("POST", "/rest/tasks/"+task+":cancel", "{}").Expect(t, 503, "try again")
		if got := c.RPC("SendMessage", SendParams("more", `,"taskId":"`+task+`"`, "")).Expect(t, 503, "try again"); got.Header.Get("Retry-After") == "" {
			t.Errorf("a send that has not run is not to be repeated: %v", got)
		}
		if got := c.RPC("SubscribeToTask", ByID(task)); !strings.Contains(got.Body, "try again") {
			t.Errorf("subscribing: %v", got)
		}
		inContext := SendParams("reply", `,"contextId":"`+context+`"`, "")
		c.RPC("SendMessage", inContext).Expect(t, 200, "ROLE_AGENT")
		for range 2 {
			if got := c.Listed(); !slices.Equal(got, all) {
				t.Errorf("listed %q of %q", got, all)
			}
		}
		c.RPC("ListTasks", `{"pageSize":1}`).Expect(t, 200, task, "cannot return this task right now")

		a.SetScript(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "draining", http.StatusServiceUnavailable) })
		a.Listen(t)
		c.RPC("ListTasks", "{}").Expect(t, 200, task, "cannot return this task right now")

		// Its task comes back with it, and the conversation stays where it went on.
		a.SetScript(nil)
		if got := c.RPC("ListTasks", "{}").Expect(t, 200, task); strings.Contains(got.Body, "incomplete") {
			t.Errorf("got %v", got)
		}
		for range 2 {
			c.RPC("GetTask", ByID(task)).Expect(t, 200, "COMPLETED")
			a.Untouched(t, func() { c.RPC("SendMessage", inContext).Expect(t, 200, "ROLE_AGENT") })
		}

		a.Stop()
		b.Stop()
		c.Send().Expect(t, 200, "not available; try again")
		c.RPC("ListTasks", "{}").Expect(t, 200, "not available; try again")
	})
}

func TestEveryClientIsToldToRetryForAReplicaThatIsDown(t *testing.T) {
	t.Parallel()
	a, b := GoAgent(t), GoAgent(t)
	gateway := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+b.Address+Isolated) + "reverse_proxy h2c://" + a.Address + " h2c://" + b.Address + " {\nlb_policy a2a first\n}\n}")
	task, _ := gateway.Send().IDs()
	a.Stop()
	Eventually(t, "the replica to be gone", func() bool { return gateway.RPC("GetTask", ByID(task)).Status == http.StatusServiceUnavailable })
	EachClient(t, gateway.URL, Clients1, func(t *testing.T, c Client) {
		for op, request := range map[p.Operation]any{p.GetTask: &a2a.GetTaskRequest{ID: a2a.TaskID(task)}, p.SubscribeToTask: &a2a.SubscribeToTaskRequest{ID: a2a.TaskID(task)}} {
			if _, err := c.Do(op, request); err == nil || strings.Contains(strings.ToLower(err.Error()), "not found") || c.Binding == p.GRPC && !strings.Contains(err.Error(), "try again") {
				t.Errorf("%s: got %v", op, err)
			}
		}
	})
}

func TestAFrozenReplicaHangsNoList(t *testing.T) {
	t.Parallel()
	a, b := GoAgent(t), GoAgent(t)
	// Each of a list's calls has placeholders and variables of its own.
	sites := strings.Replace(Replicated(t, a, b, Isolated), "lb_policy a2a round_robin", "lb_policy a2a round_robin\nheader_up X-Meant-For \"{upstream_hostport} {http.request.uuid} {vars.who}\"", 1)
	c := NewCaddy(t).Start(strings.Replace(sites, "handle {", "log\nhandle {\nvars who {http.auth.user.id}\nlog_append asked {http.request.uri}", 1))
	for range 60 {
		c.RPC("SendMessage", SendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).Expect(t, 200)
	}
	for _, replica := range []*Agent{a, b} {
		replica.Demand(func(r *http.Request) bool {
			meant := strings.Fields(r.Header.Get("X-Meant-For"))
			return r.URL.Path == CardPath || len(meant) == 3 && meant[0] == replica.Address && meant[2] == "alice"
		})
	}
	all := c.Listed()
	if got := c.RPC("ListTasks", `{"pageSize":100}`); len(all) != 60 || strings.Contains(got.Body, "incomplete") {
		t.Fatalf("%d tasks in %v", len(all), got)
	}
	a.SetScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if got := c.RPC("ListTasks", `{"pageSize":100}`).Expect(t, 200, `"totalSize":60`); strings.Count(got.Body, "cannot return this task right now") != 30 {
		t.Errorf("got %v", got)
	}
}

func TestAReplicaThatTakesOneCallAtATimeIsListed(t *testing.T) {
	t.Parallel()
	a, b := GoAgent(t), GoAgent(t)
	var busy sync.Mutex
	narrow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !busy.TryLock() {
			http.Error(w, "busy", http.StatusServiceUnavailable)
			return
		}
		defer busy.Unlock()
		time.Sleep(5 * time.Millisecond)
		a.ServeHTTP(w, r)
	}))
	t.Cleanup(narrow.Close)
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+b.Address+Isolated) +
		"reverse_proxy " + narrow.Listener.Addr().String() + " " + b.Address + " {\nlb_policy a2a round_robin\n}\n}")
	for range 30 {
		c.RPC("SendMessage", SendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).Expect(t, 200)
	}
	if got := c.RPC("ListTasks", "{}").Expect(t, 200, `"totalSize":30`); strings.Contains(got.Body, "incomplete") {
		t.Errorf("got %v", got)
	}
}

func TestTasksFromBeforeThePolicyAreFound(t *testing.T) {
	t.Parallel()
	a, b := GoAgent(t), GoAgent(t)
	sites := Replicated(t, a, b, Isolated)
	c := NewCaddy(t).Start(strings.Replace(sites, "lb_policy a2a round_robin", "lb_policy round_robin", 1))
	for range 4 {
		c.Send()
	}
	c.Reload(sites)
	tasks := c.Listed()
	for _, task := range slices.Concat(tasks, tasks) {
		c.RPC("GetTask", ByID(task)).Expect(t, 200, "COMPLETED")
	}
	if len(tasks) != 4 {
		t.Errorf("listed %q", tasks)
	}
}

func TestPolicyNeedsIsolation(t *testing.T) {
	t.Parallel()
	c := NewCaddy(t)
	const proxied = "reverse_proxy a:1 b:1 {\nlb_policy a2a\n}\n"
	agent := func(name, options string) string { return Guard("card http://a:1\nname " + name + Partners + options) }
	on, off := agent("on", ""), agent("off", Unisolated)
	block := func(start, content string) string { return start + " {\n" + content + "}\n" }
	for sites, loads := range map[string]bool{
		block("http://a.test", on+proxied):                                                  true,
		block(":8080", block("route", on)+proxied):                                          true,
		block("&(agents)", proxied) + block("http://a.test", on+"invoke agents\n"):          true,
		block("http://a.test", off) + block("http://b.test", on+proxied):                    true,
		block("http://a.test", proxied):                                                     false,
		block("http://a.test", off+proxied):                                                 false,
		block("http://a.test", on) + block("http://b.test", proxied):                        false,
		block("http://a.test", on) + block("http://b.test", off+proxied):                    false,
		block("http://a.test", block("route", proxied+on)):                                  false,
		block("http://a.test", block("handle /aa/*", on)+block("handle /b/*", off+proxied)): false,
	} {
		if fault := c.Validate(sites); (fault == "") != loads || !loads && !strings.Contains(fault, "without `isolate_tasks off`") {
			t.Errorf("%s\n%s", sites, fault)
		}
	}
	if fault := c.Validate(block(":8080", Guard("card card.json http://a:1"+Partners))); !strings.Contains(fault, "one file, or URLs") {
		t.Errorf("a file among the card's URLs: %s", fault)
	}
}

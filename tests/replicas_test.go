package tests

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
)

// withGRPCPort serves the agent at a second address, as SDKs do that have gRPC apart.
func (a *agent) withGRPCPort(t *testing.T) string {
	server := httptest.NewUnstartedServer(a)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(func() { _ = server.Config.Close() })
	return "h2c://" + server.Listener.Addr().String()
}

// replicated is a site before two replicas. Its proxies are in handle blocks, which Caddy
// would by itself run only once for a request.
func replicated(t *testing.T, a, b *agent, options string) string {
	return "http://ADDRESS {\n" + guard("card http://"+a.address+" http://"+b.address+"\n"+options) + `
		@grpc protocol grpc
		handle @grpc {
			reverse_proxy ` + a.withGRPCPort(t) + " " + b.withGRPCPort(t) + ` {
				lb_policy a2a {
					fallback round_robin
				}
			}
		}
		handle {
			reverse_proxy ` + a.address + " " + b.address + ` {
				lb_policy a2a round_robin
				transport http {
					keepalive off # or a call could meet a connection that is just closing
				}
			}
		}
	}`
}

func TestCallsReachTheReplicaThatHasTheirTask(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) *agent
		options string
		clients []kind
	}{
		"native":  {goAgent, bothVersions, append(kinds("go-compat", p.V03, p.REST, p.GRPC), kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)...)},
		"bridged": {goAgent03, "bridge", append(kinds("go", p.V03, p.JSONRPC), kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)...)},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, store string) {
				a, b := test.start(t), test.start(t)
				gateway := newCaddy(t).start(replicated(t, a, b, isolated+store+test.options))
				var earlier []*a2a.Task
				eachClient(t, gateway.url, test.clients, func(t *testing.T, c client) {
					everyOperation(t, c, true)
					fromA, fromB := a.requests(), b.requests()
					earlier = append(earlier, result[*a2a.Task](c, p.SendMessage, message("one")), result[*a2a.Task](c, p.SendMessage, message("two")))
					if a.requests() != fromA+1 || b.requests() != fromB+1 {
						t.Error("new work did not go by the fallback policy")
					}
					listed := result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{PageSize: 100}).Tasks
					for i, task := range earlier { // also those from other bindings
						if !slices.ContainsFunc(listed, func(other *a2a.Task) bool { return other.ID == task.ID }) {
							t.Errorf("task %d is not listed", i)
						}
						fromA := a.requests()
						result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})
						joins, refers := message("reply"), message("reply")
						joins.Message.ContextID, refers.Message.ReferenceTasks = task.ContextID, []a2a.TaskID{task.ID}
						calls := []*a2a.SendMessageRequest{joins, joins, refers, refers}
						if c.version == p.V03 { // its proto has no references
							calls = calls[:2]
						}
						for _, call := range calls {
							result[a2a.Event](c, p.SendMessage, call)
						}
						if got := a.requests() - fromA; got != 0 && got != 1+len(calls) {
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
	eachStore(t, func(t *testing.T, store string) {
		a, b := goAgent(t), goAgent(t)
		c := newCaddy(t).start(replicated(t, a, b, isolated+store))
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				c.rpc("SendMessage", sendParams("hello", `,"contextId":"made-up"`, "")).expect(t, 200, "COMPLETED")
			})
		}
		all.Wait()
		if a.requests()*b.requests() != 0 {
			t.Errorf("the replicas got %d and %d sends", a.requests(), b.requests())
		}
	})
}

func TestReplicaThatIsGone(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a, b := idleGoAgent(t), goAgent(t)
		c := newCaddy(t).start(replicated(t, a, b, isolated+store))
		c.get(cardPath).expect(t, 200) // although the first URL is down
		for range 2 {
			c.send().expect(t, 200, "COMPLETED")
		}

		a.listen(t)
		var task, context string
		for a.requests() == 0 {
			task, context = c.send().ids()
		}
		all := c.listed()
		a.stop()
		// The other replica does not have the task, which must not seem lost.
		c.rpc("GetTask", byID(task)).expect(t, 503, "try again")
		c.call("POST", "/rest/tasks/"+task+":cancel", "{}").expect(t, 503, "try again")
		if got := c.rpc("SendMessage", sendParams("more", `,"taskId":"`+task+`"`, "")).expect(t, 503, "try again"); got.header.Get("Retry-After") == "" {
			t.Errorf("a send that has not run is not to be repeated: %v", got)
		}
		if got := c.rpc("SubscribeToTask", byID(task)); !strings.Contains(got.body, "try again") {
			t.Errorf("subscribing: %v", got)
		}
		inContext := sendParams("reply", `,"contextId":"`+context+`"`, "")
		c.rpc("SendMessage", inContext).expect(t, 200, "ROLE_AGENT")
		for range 2 {
			if got := c.listed(); !slices.Equal(got, all) {
				t.Errorf("listed %q of %q", got, all)
			}
		}
		c.rpc("ListTasks", `{"pageSize":1}`).expect(t, 200, task, "cannot return this task right now")

		a.setScript(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "draining", http.StatusServiceUnavailable) })
		a.listen(t)
		c.rpc("ListTasks", "{}").expect(t, 200, task, "cannot return this task right now")

		// Its task comes back with it, and the conversation stays where it went on.
		a.setScript(nil)
		if got := c.rpc("ListTasks", "{}").expect(t, 200, task); strings.Contains(got.body, "incomplete") {
			t.Errorf("got %v", got)
		}
		for range 2 {
			c.rpc("GetTask", byID(task)).expect(t, 200, "COMPLETED")
			a.untouched(t, func() { c.rpc("SendMessage", inContext).expect(t, 200, "ROLE_AGENT") })
		}

		a.stop()
		b.stop()
		c.send().expect(t, 200, "not available; try again")
		c.rpc("ListTasks", "{}").expect(t, 200, "not available; try again")
	})
}

func TestEveryClientIsToldToRetryForAReplicaThatIsDown(t *testing.T) {
	t.Parallel()
	a, b := goAgent(t), goAgent(t)
	gateway := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+b.address+isolated) + "reverse_proxy h2c://" + a.address + " h2c://" + b.address + " {\nlb_policy a2a first\n}\n}")
	task, _ := gateway.send().ids()
	a.stop()
	eventually(t, "the replica to be gone", func() bool { return gateway.rpc("GetTask", byID(task)).status == http.StatusServiceUnavailable })
	eachClient(t, gateway.url, clients1, func(t *testing.T, c client) {
		for op, request := range map[p.Operation]any{p.GetTask: &a2a.GetTaskRequest{ID: a2a.TaskID(task)}, p.SubscribeToTask: &a2a.SubscribeToTaskRequest{ID: a2a.TaskID(task)}} {
			if _, err := c.do(op, request); err == nil || strings.Contains(strings.ToLower(err.Error()), "not found") || c.binding == p.GRPC && !strings.Contains(err.Error(), "try again") {
				t.Errorf("%s: got %v", op, err)
			}
		}
	})
}

func TestAFrozenReplicaHangsNoList(t *testing.T) {
	t.Parallel()
	a, b := goAgent(t), goAgent(t)
	// Each of a list's calls has placeholders and variables of its own.
	sites := strings.Replace(replicated(t, a, b, isolated), "lb_policy a2a round_robin", "lb_policy a2a round_robin\nheader_up X-Meant-For \"{upstream_hostport} {http.request.uuid} {vars.who}\"", 1)
	c := newCaddy(t).start(strings.Replace(sites, "handle {", "log\nhandle {\nvars who {http.auth.user.id}\nlog_append asked {http.request.uri}", 1))
	for range 60 {
		c.rpc("SendMessage", sendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).expect(t, 200)
	}
	for _, replica := range []*agent{a, b} {
		replica.demand(func(r *http.Request) bool {
			meant := strings.Fields(r.Header.Get("X-Meant-For"))
			return r.URL.Path == cardPath || len(meant) == 3 && meant[0] == replica.address && meant[2] == "alice"
		})
	}
	all := c.listed()
	if got := c.rpc("ListTasks", `{"pageSize":100}`); len(all) != 60 || strings.Contains(got.body, "incomplete") {
		t.Fatalf("%d tasks in %v", len(all), got)
	}
	a.setScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	if got := c.rpc("ListTasks", `{"pageSize":100}`).expect(t, 200, `"totalSize":60`); strings.Count(got.body, "cannot return this task right now") != 30 {
		t.Errorf("got %v", got)
	}
}

func TestAReplicaThatTakesOneCallAtATimeIsListed(t *testing.T) {
	t.Parallel()
	a, b := goAgent(t), goAgent(t)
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
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+b.address+isolated) +
		"reverse_proxy " + narrow.Listener.Addr().String() + " " + b.address + " {\nlb_policy a2a round_robin\n}\n}")
	for range 30 {
		c.rpc("SendMessage", sendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).expect(t, 200)
	}
	if got := c.rpc("ListTasks", "{}").expect(t, 200, `"totalSize":30`); strings.Contains(got.body, "incomplete") {
		t.Errorf("got %v", got)
	}
}

func TestTasksFromBeforeThePolicyAreFound(t *testing.T) {
	t.Parallel()
	a, b := goAgent(t), goAgent(t)
	sites := replicated(t, a, b, isolated)
	c := newCaddy(t).start(strings.Replace(sites, "lb_policy a2a round_robin", "lb_policy round_robin", 1))
	for range 4 {
		c.send()
	}
	c.reload(sites)
	tasks := c.listed()
	for _, task := range slices.Concat(tasks, tasks) {
		c.rpc("GetTask", byID(task)).expect(t, 200, "COMPLETED")
	}
	if len(tasks) != 4 {
		t.Errorf("listed %q", tasks)
	}
}

func TestPolicyNeedsIsolation(t *testing.T) {
	t.Parallel()
	c := newCaddy(t)
	const proxied = "reverse_proxy a:1 b:1 {\nlb_policy a2a\n}\n"
	agent := func(name, options string) string { return guard("card http://a:1\nname " + name + partners + options) }
	on, off := agent("on", ""), agent("off", unisolated)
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
		if fault := c.validate(sites); (fault == "") != loads || !loads && !strings.Contains(fault, "without `isolate_tasks off`") {
			t.Errorf("%s\n%s", sites, fault)
		}
	}
	if fault := c.validate(block(":8080", guard("card card.json http://a:1"+partners))); !strings.Contains(fault, "one file, or URLs") {
		t.Errorf("a file among the card's URLs: %s", fault)
	}
}

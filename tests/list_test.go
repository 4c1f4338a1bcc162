package tests

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

func TestListFiltersOnEveryBinding(t *testing.T) {
	t.Parallel()
	withoutList := func(t *testing.T) *agent { // as most 0.3 agents are
		a := goAgent03(t)
		a.setScript(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(a.last().body, "tasks/list") {
				t.Error("the agent was asked for its list")
			}
			a.handler.ServeHTTP(w, r)
		})
		return a
	}
	for name, test := range map[string]struct {
		start   func(*testing.T) *agent
		options string
		clients []kind
	}{
		"1.0":     {goAgent, "", clients1},
		"0.3":     {withoutList, "interface JSONRPC 0.3 /rpc\ninterface GRPC 0.3", kinds("go", p.V03, p.JSONRPC, p.GRPC)},
		"bridged": {withoutList, "bridge", clients1},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := front(t, test.start(t).address, isolated+"max_body 1MiB\n"+test.options)
			eachClient(t, gateway.url, test.clients, func(t *testing.T, c client) {
				gateway.adminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").expect(t, 200)
				done := result[*a2a.Task](c, p.SendMessage, message("done"))
				asking, answer := result[*a2a.Task](c, p.SendMessage, message("ask")), message("ask")
				answer.Message.TaskID, answer.Message.ContextID = asking.ID, asking.ContextID
				asking = result[*a2a.Task](c, p.SendMessage, answer)
				list := func(request a2a.ListTasksRequest, want ...*a2a.Task) []*a2a.Task {
					page := result[*a2a.ListTasksResponse](c, p.ListTasks, &request)
					if page.TotalSize != len(want) || !slices.EqualFunc(page.Tasks, want, func(a, b *a2a.Task) bool { return a.ID == b.ID }) {
						t.Fatalf("%s: got %.900s", toJSON(request), toJSON(page))
					}
					return page.Tasks
				}
				if got := list(a2a.ListTasksRequest{HistoryLength: new(10)}, asking, done); len(got[0].History) != 3 || len(got[1].Artifacts) != 0 {
					t.Errorf("got %s", toJSON(got))
				}
				if got := list(a2a.ListTasksRequest{HistoryLength: new(1), IncludeArtifacts: true}, asking, done); len(got[0].History) != 1 || len(got[1].Artifacts) != 1 {
					t.Errorf("got %s", toJSON(got))
				}
				list(a2a.ListTasksRequest{Status: a2a.TaskStateInputRequired}, asking)
				list(a2a.ListTasksRequest{ContextID: done.ContextID}, done)
				list(a2a.ListTasksRequest{StatusTimestampAfter: done.Status.Timestamp}, asking, done)
				if asking.Status.Timestamp.Sub(*done.Status.Timestamp).Milliseconds() > 0 { // JavaScript has no finer time
					list(a2a.ListTasksRequest{StatusTimestampAfter: asking.Status.Timestamp}, asking)
				}
			})
		})
	}
}

func TestEveryClientReadsATaskThatIsTooLargeToList(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	options := isolated + bothVersions
	gateway := front(t, a.address, options)
	task, context := gateway.rpc("SendMessage", sendParams(strings.Repeat("x", 5<<20), "", "")).ids()
	gateway.reload(site(a.address, "card http://"+a.address+options+"max_body 1MiB"))
	eachClient(t, gateway.url, slices.Concat(clients1, kinds("go", p.V03, p.JSONRPC, p.GRPC), kinds("go-compat", p.V03, p.REST)), func(t *testing.T, c client) {
		got := result[*a2a.ListTasksResponse](c, p.ListTasks, new(a2a.ListTasksRequest)).Tasks
		if len(got) != 1 || string(got[0].ID) != task || got[0].ContextID != context || got[0].Status.State != a2a.TaskStateCompleted || got[0].Metadata["caddy-a2a/incomplete"] == nil {
			t.Errorf("got %.500s", toJSON(got))
		}
	})
}

func TestListIsForOneTenant(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	gateway := front(t, a.address, isolated+tenantInterfaces("acme")+tenantInterfaces("globex"))
	task, _ := gateway.rpc("SendMessage", sendParams("hello", "", `,"tenant":"acme"`)).ids()
	gateway.rpc("SendMessage", sendParams("hello", "", `,"tenant":"globex"`)).expect(t, 200, "COMPLETED")
	eachClient(t, gateway.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c client) {
		page := result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{Tenant: "acme"})
		if asked := a.last(); page.TotalSize != 1 || string(page.Tasks[0].ID) != task || !strings.Contains(asked.URL.Path+asked.body, "acme") {
			t.Errorf("got %s, from %s %q", toJSON(page), asked.URL, asked.body)
		}
	})
	gateway.adminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").expect(t, 200, `"tenant":"acme"`, `"tenant":"globex"`)
	gateway.adminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").expect(t, 200, `"forgotten_tasks":2`)
}

func TestAgentsRestartEmptiesTheList(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	gateway := front(t, a.address, isolated+bothVersions)
	clients := slices.Concat(kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), kinds("go", p.V03, p.JSONRPC, p.GRPC), kinds("go-compat", p.V03, p.REST))
	eachClient(t, gateway.url, clients, func(t *testing.T, c client) {
		gateway.send().expect(t, 200, "COMPLETED")
		a.setScript(idleGoAgent(t).handler.ServeHTTP)
		if page := result[*a2a.ListTasksResponse](c, p.ListTasks, new(a2a.ListTasksRequest)); len(page.Tasks)+page.TotalSize != 0 {
			t.Errorf("got %s", toJSON(page))
		}
	})
	gateway.adminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").expect(t, 200, `"missing":true`)
}

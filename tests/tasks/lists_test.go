package tasks

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestListFiltersOnEveryBinding(t *testing.T) {
	t.Parallel()
	withoutList := func(t *testing.T) *Agent { // as most 0.3 agents are
		a := GoAgent03(t)
		a.SetScript(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(a.Last().Body, "tasks/list") {
				t.Error("the agent was asked for its list")
			}
			a.Handler.ServeHTTP(w, r)
		})
		return a
	}
	for name, test := range map[string]struct {
		start   func(*testing.T) *Agent
		options string
		clients []Kind
	}{
		"1.0":     {GoAgent, "", Clients1},
		"0.3":     {withoutList, "interface JSONRPC 0.3 /rpc\ninterface GRPC 0.3", Kinds("go", p.V03, p.JSONRPC, p.GRPC)},
		"bridged": {withoutList, "bridge", Clients1},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := Front(t, test.start(t).Address, Isolated+"max_body 1MiB\n"+test.options)
			EachClient(t, gateway.URL, test.clients, func(t *testing.T, c Client) {
				gateway.AdminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").Expect(t, 200)
				done := Result[*a2a.Task](c, p.SendMessage, Message("done"))
				asking, answer := Result[*a2a.Task](c, p.SendMessage, Message("ask")), Message("ask")
				answer.Message.TaskID, answer.Message.ContextID = asking.ID, asking.ContextID
				asking = Result[*a2a.Task](c, p.SendMessage, answer)
				list := func(request a2a.ListTasksRequest, want ...*a2a.Task) []*a2a.Task {
					page := Result[*a2a.ListTasksResponse](c, p.ListTasks, &request)
					if page.TotalSize != len(want) || !slices.EqualFunc(page.Tasks, want, func(a, b *a2a.Task) bool { return a.ID == b.ID }) {
						t.Fatalf("%s: got %.900s", ToJSON(request), ToJSON(page))
					}
					return page.Tasks
				}
				if got := list(a2a.ListTasksRequest{HistoryLength: new(10)}, asking, done); len(got[0].History) != 3 || len(got[1].Artifacts) != 0 {
					t.Errorf("got %s", ToJSON(got))
				}
				if got := list(a2a.ListTasksRequest{HistoryLength: new(1), IncludeArtifacts: true}, asking, done); len(got[0].History) != 1 || len(got[1].Artifacts) != 1 {
					t.Errorf("got %s", ToJSON(got))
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
	TakesLong(t)
	t.Parallel()
	a := GoAgent(t)
	options := Isolated + BothVersions
	gateway := Front(t, a.Address, options)
	task, context := gateway.RPC("SendMessage", SendParams(strings.Repeat("x", 5<<20), "", "")).IDs()
	gateway.Reload(Site(a.Address, "card http://"+a.Address+options+"max_body 1MiB"))
	EachClient(t, gateway.URL, slices.Concat(Clients1, Kinds("go", p.V03, p.JSONRPC, p.GRPC), Kinds("go-compat", p.V03, p.REST)), func(t *testing.T, c Client) {
		got := Result[*a2a.ListTasksResponse](c, p.ListTasks, new(a2a.ListTasksRequest)).Tasks
		if len(got) != 1 || string(got[0].ID) != task || got[0].ContextID != context || got[0].Status.State != a2a.TaskStateCompleted || got[0].Metadata["caddy-a2a/incomplete"] == nil {
			t.Errorf("got %.500s", ToJSON(got))
		}
	})
}

func TestListIsForOneTenant(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	gateway := Front(t, a.Address, Isolated+TenantInterfaces("acme")+TenantInterfaces("globex"))
	task, _ := gateway.RPC("SendMessage", SendParams("hello", "", `,"tenant":"acme"`)).IDs()
	gateway.RPC("SendMessage", SendParams("hello", "", `,"tenant":"globex"`)).Expect(t, 200, "COMPLETED")
	EachClient(t, gateway.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, c Client) {
		page := Result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{Tenant: "acme"})
		if asked := a.Last(); page.TotalSize != 1 || string(page.Tasks[0].ID) != task || !strings.Contains(asked.URL.Path+asked.Body, "acme") {
			t.Errorf("got %s, from %s %q", ToJSON(page), asked.URL, asked.Body)
		}
	})
	gateway.AdminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").Expect(t, 200, `"tenant":"acme"`, `"tenant":"globex"`)
	gateway.AdminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").Expect(t, 200, `"forgotten_tasks":2`)
}

func TestAgentsRestartEmptiesTheList(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	gateway := Front(t, a.Address, Isolated+BothVersions)
	clients := slices.Concat(Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), Kinds("go", p.V03, p.JSONRPC, p.GRPC), Kinds("go-compat", p.V03, p.REST))
	EachClient(t, gateway.URL, clients, func(t *testing.T, c Client) {
		gateway.Send().Expect(t, 200, "COMPLETED")
		a.SetScript(IdleGoAgent(t).Handler.ServeHTTP)
		if page := Result[*a2a.ListTasksResponse](c, p.ListTasks, new(a2a.ListTasksRequest)); len(page.Tasks)+page.TotalSize != 0 {
			t.Errorf("got %s", ToJSON(page))
		}
	})
	gateway.AdminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").Expect(t, 200, `"missing":true`)
}

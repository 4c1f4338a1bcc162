package content

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var linkPattern = regexp.MustCompile(`http://[\d.:]+/_a2a/files/report\.txt\?a2a_link=[\w-]+`)

// fetchLinkIn downloads the file behind the link in a text, without any credential.
func fetchLinkIn(t *testing.T, text string, headers ...string) Answer {
	t.Helper()
	link := linkPattern.FindString(text)
	if link == "" {
		t.Fatalf("no link is in %.800s", text)
	}
	return Do(HTTPClient, NewRequest(t.Context(), "GET", link, "", headers...))
}

func TestEveryClientGetsLinks(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options string
		clients []Kind
	}{
		"native":  {BothVersions, slices.Concat(Clients1, Clients03)},
		"bridged": {"interface JSONRPC 0.3 /rpc03\nbridge", Clients1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := GoAgent(t)
			gateway := Front(t, a.Address, Partners+"files /files\n"+test.options)
			EachClient(t, gateway.URL, test.clients, func(t *testing.T, c Client) {
				task := Result[*a2a.Task](c, p.SendMessage, Message("file"))
				events, err := c.Exchange(c, p.SendStreamingMessage, Message("file"), 10)
				Must(t, err)
				seen := []string{ToJSON(task), ToJSON(events), ToJSON(Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}))}
				if c.Version == p.V1 {
					seen = append(seen, ToJSON(Result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{IncludeArtifacts: true})))
				}
				for _, text := range seen {
					if fetchLinkIn(t, text).Expect(t, 200, "The report."); strings.Contains(text, a.Address) {
						t.Errorf("the agent's address is in %s", text)
					}
				}

				original := "http://" + a.Address + "/files/" + string(task.ID) + "/report.txt"
				back := Message("hello")
				back.Message.Parts = append(back.Message.Parts, a2a.NewFileURLPart(a2a.URL(linkPattern.FindString(seen[0])), "text/plain"))
				echoed := ToJSON(Result[*a2a.Task](c, p.SendMessage, back))
				if !strings.Contains(a.Last().Body, original) {
					t.Errorf("the agent got %q", a.Last().Body)
				}
				fetchLinkIn(t, echoed).Expect(t, 200, "The report.")
				back.Message.Parts[1] = a2a.NewFileURLPart(a2a.URL(original), "text/plain")
				a.Untouched(t, func() { c.As(AsBob).Refused(p.SendMessage, back, p.InvalidParams, "may not name a file") })
			})
		})
	}
}

func TestADownloadGoesToItsReplicaWithTheGatewaysCredential(t *testing.T) {
	t.Parallel()
	a, b, webhook := GoAgent(t), GoAgent(t), testkit.NewWebhook(t)
	for _, replica := range []*Agent{a, b} {
		replica.Demand(func(r *http.Request) bool {
			return r.Header.Get("X-Own") == "credential-of-the-gateway" && (r.URL.Path == CardPath || r.Header.Get("X-A2A-Identity") != "")
		})
	}
	sites := Replicated(t, a, b, Partners+OnLoopback+"files /files/\nmcp\nidentity_token\nagent_auth header X-Own credential-of-the-gateway")
	c := NewCaddy(t).Start(strings.Replace(sites, "handle {", "log\nhandle {", 1))
	var responses []string
	for range 4 {
		responses = append(responses, c.RPC("SendMessage", SendParams("file", "", "")).Body)
	}
	tool := c.Call("POST", "/mcp", RPCBody("tools/call", `{"name":"send_message","arguments":{"message":"file"}}`), "Accept", "application/json")
	c.RPC("SendMessage", WithWebhook("file", webhook.URL+"/hook"))
	for _, text := range append(responses, tool.Body, webhook.Await(t, "/hook", 4)[2].Body) {
		for range 2 {
			if got := fetchLinkIn(t, text, "Range", "bytes=4-9"); got.Status != http.StatusPartialContent || got.Body != "report" {
				t.Errorf("got %v", got)
			}
		}
	}
	c.AwaitLog("operation=Download", "caller=alice", "file~/files/")
	if _, secret, _ := strings.Cut(linkPattern.FindString(responses[0]), "="); strings.Contains(c.Log.String(), secret) {
		t.Error("a link is in the log")
	}

	a.Stop()
	statuses := []int{fetchLinkIn(t, responses[0]).Status, fetchLinkIn(t, responses[1]).Status}
	if slices.Sort(statuses); !slices.Equal(statuses, []int{200, 503}) {
		t.Errorf("with one replica down, got %v", statuses)
	}
}

package tests

import (
	"net/http"
	"slices"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var linkPattern = regexp.MustCompile(`http://[\d.:]+/_a2a/files/report\.txt\?a2a_link=[\w-]+`)

// serveFile answers a request for the file that a task for the text "file" has made.
func (a *agent) serveFile(w http.ResponseWriter, r *http.Request) {
	if _, made := a.files.Load(r.URL.Path); !made {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, "report.txt", time.Time{}, strings.NewReader("The report."))
}

// fetchLinkIn downloads the file behind the link in a text, without any credential.
func fetchLinkIn(t *testing.T, text string, headers ...string) answer {
	t.Helper()
	link := linkPattern.FindString(text)
	if link == "" {
		t.Fatalf("no link is in %.800s", text)
	}
	return do(httpClient, newRequest(t.Context(), "GET", link, "", headers...))
}

func TestEveryClientGetsLinks(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		options string
		clients []kind
	}{
		"native":  {bothVersions, slices.Concat(clients1, clients03)},
		"bridged": {"interface JSONRPC 0.3 /rpc03\nbridge", clients1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := goAgent(t)
			gateway := front(t, a.address, partners+"files /files\n"+test.options)
			eachClient(t, gateway.url, test.clients, func(t *testing.T, c client) {
				task := result[*a2a.Task](c, p.SendMessage, message("file"))
				events, err := c.exchange(c, p.SendStreamingMessage, message("file"), 10)
				must(t, err)
				seen := []string{toJSON(task), toJSON(events), toJSON(result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}))}
				if c.version == p.V1 {
					seen = append(seen, toJSON(result[*a2a.ListTasksResponse](c, p.ListTasks, &a2a.ListTasksRequest{IncludeArtifacts: true})))
				}
				for _, text := range seen {
					if fetchLinkIn(t, text).expect(t, 200, "The report."); strings.Contains(text, a.address) {
						t.Errorf("the agent's address is in %s", text)
					}
				}

				original := "http://" + a.address + "/files/" + string(task.ID) + "/report.txt"
				back := message("hello")
				back.Message.Parts = append(back.Message.Parts, a2a.NewFileURLPart(a2a.URL(linkPattern.FindString(seen[0])), "text/plain"))
				echoed := toJSON(result[*a2a.Task](c, p.SendMessage, back))
				if !strings.Contains(a.last().body, original) {
					t.Errorf("the agent got %q", a.last().body)
				}
				fetchLinkIn(t, echoed).expect(t, 200, "The report.")
				back.Message.Parts[1] = a2a.NewFileURLPart(a2a.URL(original), "text/plain")
				a.untouched(t, func() { c.as(asBob).refused(p.SendMessage, back, p.InvalidParams, "may not name a file") })
			})
		})
	}
}

func TestADownloadGoesToItsReplicaWithTheGatewaysCredential(t *testing.T) {
	t.Parallel()
	a, b, webhook := goAgent(t), goAgent(t), testkit.NewWebhook(t)
	for _, replica := range []*agent{a, b} {
		replica.demand(func(r *http.Request) bool {
			return r.Header.Get("X-Own") == "credential-of-the-gateway" && (r.URL.Path == cardPath || r.Header.Get("X-A2A-Identity") != "")
		})
	}
	sites := replicated(t, a, b, partners+onLoopback+"files /files/\nmcp\nidentity_token\nagent_auth header X-Own credential-of-the-gateway")
	c := newCaddy(t).start(strings.Replace(sites, "handle {", "log\nhandle {", 1))
	var responses []string
	for range 4 {
		responses = append(responses, c.rpc("SendMessage", sendParams("file", "", "")).body)
	}
	tool := c.call("POST", "/mcp", rpcBody("tools/call", `{"name":"send_message","arguments":{"message":"file"}}`), "Accept", "application/json")
	c.rpc("SendMessage", withWebhook("file", webhook.URL+"/hook"))
	for _, text := range append(responses, tool.body, webhook.Await(t, "/hook", 4)[2].Body) {
		for range 2 {
			if got := fetchLinkIn(t, text, "Range", "bytes=4-9"); got.status != http.StatusPartialContent || got.body != "report" {
				t.Errorf("got %v", got)
			}
		}
	}
	c.awaitLog("operation=Download", "caller=alice", "file~/files/")
	if _, secret, _ := strings.Cut(linkPattern.FindString(responses[0]), "="); strings.Contains(c.Log.String(), secret) {
		t.Error("a link is in the log")
	}

	a.stop()
	statuses := []int{fetchLinkIn(t, responses[0]).status, fetchLinkIn(t, responses[1]).status}
	if slices.Sort(statuses); !slices.Equal(statuses, []int{200, 503}) {
		t.Errorf("with one replica down, got %v", statuses)
	}
}

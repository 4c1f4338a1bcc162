package tests

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// planted is a card number for tests.
const planted, plantedNumber, redactedCard = "4111111111111111", 4111111111111111, "[card_number]"

// everyPlace returns parts, and metadata, that have the planted value wherever those can.
func everyPlace() ([]*a2a.Part, fields) {
	data := fields{"string": "is " + planted, planted: true, "number": float64(plantedNumber), "deep": []any{fields{"list": []any{planted}}}}
	file, document := a2a.NewRawPart([]byte("name,card\nLee,"+planted+"\n")), a2a.NewRawPart([]byte(`{"n":`+planted+`,"s":"\u0034`+planted[1:]+`"}`))
	file.MediaType, file.Filename, document.MediaType = "text/csv", planted+".csv", "application/json"
	text := a2a.NewTextPart("pay with " + planted + ", please")
	text.Metadata = data
	return []*a2a.Part{
		text, a2a.NewDataPart(data), file, document,
		a2a.NewFileURLPart(a2a.URL("https://files.test/"+planted+"?card="+url.QueryEscape("4111 1111 1111 1111")), "text/plain"),
		a2a.NewFileURLPart(a2a.URL("data:text/plain;base64,"+base64.StdEncoding.EncodeToString([]byte(planted))), "text/plain"),
	}, data
}

// leak has an agent say the planted value in every place, and then cut at every position: in the chunks of
// an artifact, and in status messages.
func leak(task *a2asrv.ExecutorContext, yield func(a2a.Event, error) bool) bool {
	parts, metadata := everyPlace()
	status := func(parts ...*a2a.Part) *a2a.TaskStatusUpdateEvent {
		return a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, a2a.NewMessageForTask(a2a.MessageRoleAgent, task, parts...))
	}
	whole, said := a2a.NewArtifactEvent(task, parts...), status(parts...)
	whole.Artifact.Name, whole.Artifact.Description, whole.Artifact.Metadata, whole.Metadata = planted, planted, metadata, metadata
	said.Status.Message.Metadata, said.Metadata = metadata, metadata
	events := []a2a.Event{whole, said}
	for cut := 1; cut < len(planted); cut++ {
		first, second := "<"+planted[:cut], planted[cut:]+">"
		chunk := a2a.NewArtifactEvent(task, a2a.NewTextPart(first))
		events = append(events, chunk, a2a.NewArtifactUpdateEvent(task, chunk.Artifact.ID, a2a.NewTextPart(second)), status(a2a.NewTextPart(first)), status(a2a.NewTextPart(second)))
	}
	for _, event := range events {
		if !yield(event, nil) {
			return false
		}
	}
	return true
}

var (
	// A piece of the value is one that stands beside a bracket of the cuts, or is too long for an id or a time.
	pieceOfValue = regexp.MustCompile(`(<|\\u003c)41*|1+(>|\\u003e)|1{12}|1111(%20|\+| )1111`)
	inBase64     = regexp.MustCompile(`[A-Za-z0-9+/]{20,}=*`)
)

// lacksValue also looks into base64.
func lacksValue(t *testing.T, what, text string) {
	t.Helper()
	for _, encoded := range inBase64.FindAllString(text, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(decoded), planted[1:]) {
			t.Errorf("%s has the file %q", what, decoded)
		}
	}
	if at := pieceOfValue.FindStringIndex(text); at != nil {
		t.Errorf("%s has %q", what, text[max(0, at[0]-200):min(len(text), at[1]+100)])
	}
}

// isRedacted fails unless a text lacks the value, and names its kind at least so often.
func isRedacted(t *testing.T, what, text string, least int) {
	t.Helper()
	lacksValue(t, what, text)
	if count := strings.Count(text, redactedCard); count < least {
		t.Errorf("%s has %d redactions, want %d: %.3000s", what, count, least, text)
	}
}

func guardAndRecord(c *caddy, lines string) (options, record string) {
	record = filepath.Join(c.home, "audit.log")
	return "\nguard cards {\ndetect secrets card_number iban email phone us_ssn\n" + lines + "\n}\naudit {\noutput file " + record + "\n}\n", record
}

func TestAPlantedValueGetsNowhere(t *testing.T) {
	t.Parallel()
	const cuts = len(planted) - 1
	for name, setup := range map[string]struct {
		agent   func(*testing.T) *agent
		options string
		clients []kind
	}{
		"not translated":     {goAgent, bothVersions, slices.Concat(clients1, clients03)},
		"translated for 1.0": {goAgent1, "bridge", bridged},
		"translated for 0.3": {goAgent03, "bridge", bridged},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, c, webhook := setup.agent(t), newCaddy(t), testkit.NewWebhook(t)
			c.global = "debug"
			options, record := guardAndRecord(c, "action redact")
			c.start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+partners+"mcp\n"+setup.options+onLoopback+options) + proxy(a.address) + "}")

			eachClient(t, c.url, setup.clients, func(t *testing.T, sdk client) {
				request := message("")
				request.Message.Parts, request.Metadata = everyPlace()
				request.Message.Metadata = request.Metadata
				if sdk.sdk == "js" && sdk.version == p.V03 && sdk.binding != p.JSONRPC { // The Go agent does not take this client's files.
					request.Message.Parts = request.Message.Parts[:1]
				}
				echo := result[*a2a.Task](sdk, p.SendMessage, request)
				isRedacted(t, "the agent's request", a.last().body, 5)
				isRedacted(t, "the echo", toJSON(echo), 5)

				events, err := sdk.exchange(sdk, p.SendStreamingMessage, message("leak"), 0)
				must(t, err)
				isRedacted(t, "the stream", toJSON(events), 2*cuts+20)
				id := events[0].(a2a.Event).TaskInfo()
				isRedacted(t, "the task", toJSON(result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: id.TaskID})), cuts+10)
				if sdk.version == p.V1 {
					isRedacted(t, "the list", toJSON(result[*a2a.ListTasksResponse](sdk, p.ListTasks, &a2a.ListTasksRequest{ContextID: id.ContextID, IncludeArtifacts: true})), cuts+10)
				}
				// Not every SDK passes the text of an error on.
				_, err = sdk.do(p.SendMessage, message("leak in an error"))
				if err == nil {
					t.Fatal("the agent's error was lost")
				}
				isRedacted(t, "the error", err.Error(), strings.Count(err.Error(), "was declined"))
			})

			c.tool(aliceKey, "send_message", fields{"message": "is " + planted, "data": fields{planted: plantedNumber}, "files": []fields{{"name": planted, "text": planted}}}).in(t, "completed")
			isRedacted(t, "the agent's request over MCP", a.last().body, 4)
			told := c.tool(aliceKey, "send_message", fields{"message": "leak"}).in(t, "completed")
			isRedacted(t, "the tool's result", toJSON(told), cuts)
			isRedacted(t, "the task over MCP", toJSON(c.tool(aliceKey, "get_task", fields{"task_id": told.Output.TaskID})), cuts)
			failed := toJSON(c.tool(aliceKey, "send_message", fields{"message": "leak in an error"}))
			isRedacted(t, "the error over MCP", failed, strings.Count(failed, "was declined"))

			eachClient(t, c.url, []kind{{"go", p.V1, p.JSONRPC}, {"go", p.V03, p.JSONRPC}}, func(t *testing.T, sdk client) {
				request, path := message("leak"), "/"+string(sdk.version)
				request.Config.PushConfig = &a2a.PushConfig{URL: webhook.URL + path}
				result[*a2a.Task](sdk, p.SendMessage, request)
				eventually(t, "the last notification", func() bool {
					states, _ := subscription{version: sdk.version}.told(t, webhook.Taken(path))
					return slices.Contains(states, a2a.TaskStateCompleted)
				})
				isRedacted(t, "the notifications", withoutBeginnings(t, webhook.Taken(path)), cuts+10)
			})

			c.awaitLog("event=guard_finding", "guard=cards", "kind=card_number", "direction=response")
			lacksValue(t, "the log", c.Log.String())
			eventually(t, "the record", func() bool {
				return strings.Contains(read(t, record), `"direction":"notification","outcome":"passed","state":"completed"`)
			})
			isRedacted(t, "the record", shortBeginning.ReplaceAllString(read(t, record), ""), len(setup.clients)*2*cuts)
			if got := c.metric(fmt.Sprintf(`caddy_a2a_guard_findings_total{agent=%q,direction="request",guard="cards",kind="card_number"}`, c.url)); got < 10 {
				t.Errorf("%v findings were counted", got)
			}
		})
	}
}

// shortBeginning is what a whole task may show of a value while that is still being written.
var shortBeginning = regexp.MustCompile(`(<|\\u003c)41{0,5}"`)

// withoutBeginnings returns the bodies of notifications. From those with a whole task that is still working, it takes short beginnings.
func withoutBeginnings(t *testing.T, notifications []testkit.Notification) (bodies string) {
	for _, n := range notifications {
		if strings.Contains(n.Body, `"kind":"task"`) && parse[legacy.Task](t, []byte(n.Body)).Status.State != legacy.TaskStateCompleted || strings.HasPrefix(n.Body, `{"task"`) {
			n.Body = shortBeginning.ReplaceAllString(n.Body, "")
		}
		bodies += n.Body
	}
	return bodies
}

func TestAGuardRefuses(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	options, record := guardAndRecord(c, "")
	c.start(site(a.address, "card http://"+a.address+partners+"mcp\n"+bothVersions+options))
	eachClient(t, c.url, slices.Concat(clients1, clients03), func(t *testing.T, sdk client) {
		a.untouched(t, func() { sdk.refused(p.SendMessage, message("pay with "+planted), p.InvalidParams, "cards") })
		sdk.refused(p.SendMessage, message("leak"), p.InvalidAgentResponse, "the agent did run this call")
	})

	var withheld struct {
		Error struct {
			Message string
			Data    []struct{ Metadata map[string]string }
		}
	}
	c.rpc("SendMessage", sendParams("leak", "", "")).decode(t, &withheld)
	id := withheld.Error.Data[0].Metadata["taskId"]
	if id == "" || !strings.Contains(withheld.Error.Message, id) || withheld.Error.Data[0].Metadata["guard"] != "cards" {
		t.Errorf("the client was told %+v", withheld)
	}
	lacksValue(t, "the list", c.rpc("ListTasks", `{"includeArtifacts":true}`).expect(t, 200, id, "TASK_STATE_COMPLETED", "withheld by the guard cards").body)
	lacksValue(t, "the stream", c.rpc("SendStreamingMessage", sendParams("leak", "", "")).expect(t, 200, "TASK_STATE_WORKING", "the task is").body)
	a.untouched(t, func() {
		c.tool(aliceKey, "send_message", fields{"message": planted}).failed(t, "INVALID_PARAMS", "cards")
	})
	if got := c.tool(aliceKey, "send_message", fields{"message": "leak"}); !got.IsError || got.Output.TaskID == "" {
		t.Errorf("MCP got %s", toJSON(got))
	}

	c.awaitLog("rule=guard")
	lacksValue(t, "the log", c.Log.String())
	eventually(t, "the record", func() bool { return strings.Contains(read(t, record), `"outcome":"refused","size":13`) })
	isRedacted(t, "the record", read(t, record), len(clients1))
}

func TestGuardsThatCannotWorkDoNotLoad(t *testing.T) {
	t.Parallel()
	a, c := newAgent(t), newCaddy(t)
	card := "card " + writeFile(t, a.cardWith(nil)) + partners
	for options, want := range map[string]string{
		"guard a {\ndetect email\n}\nwebhooks {\nrelay off\n}":              "write `on requests`",
		"guard a {\ndetect email\non requests\n}\nwebhooks {\nrelay off\n}": "",
		"guard a":                                                 "looks for nothing",
		"guard a {\ndetect emails\n}":                             "us_ssn",
		"guard a {\ndetect email\non both\n}":                     "expected requests, responses",
		"guard a {\ndetect email\naction block\n}":                "expected refuse or redact",
		"guard a {\npattern k (?<=a)b\n}":                         "no RE2 expression",
		"guard a {\nservice litellm vendor.test\n}":               "starts with http",
		"guard a {\ndetect email\n}\nguard a {\ndetect iban\n}":   "another guard of this name",
		"audit {\noutput net udp/127.0.0.1:1\n}":                  "use tcp or unix",
		"audit {\noutput file a.log {\nroll_size 1MiB\n}\n}":      "at least 8MiB",
		"audit {\noutput file ./access.log\n}":                    "a file of its own",
		"audit {\nmax_text 2MiB\n}":                               "1MiB",
		"audit {\noutput net 127.0.0.1:1\n}\nreport_only guard\n": "",
	} {
		got := c.validate("http://ADDRESS {\nlog {\noutput file access.log\n}\n" + guard(card+options) + proxy(a.address) + "}")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: got %q, want %q", options, got, want)
		}
	}
}

package content

import (
	"encoding/base64"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	// A piece of the value is one that stands beside a bracket of the cuts, or is too long for an id or a time.
	pieceOfValue = regexp.MustCompile(`(<|\\u003c)41*|1+(>|\\u003e)|1{12}|1111(%20|\+| )1111`)
	inBase64     = regexp.MustCompile(`[A-Za-z0-9+/]{20,}=*`)
)

// lacksValue also looks into base64.
func lacksValue(t *testing.T, what, text string) {
	t.Helper()
	for _, encoded := range inBase64.FindAllString(text, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(decoded), Planted[1:]) {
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
	if count := strings.Count(text, RedactedCard); count < least {
		t.Errorf("%s has %d redactions, want %d: %.3000s", what, count, least, text)
	}
}

func guardAndRecord(c *Caddy, lines string) (options, record string) {
	record = filepath.Join(c.Home, "audit.log")
	return "\nguard cards {\ndetect secrets card_number iban email phone us_ssn\n" + lines + "\n}\naudit {\noutput file " + record + "\n}\n", record
}

func TestAPlantedValueGetsNowhere(t *testing.T) {
	t.Parallel()
	const cuts = len(Planted) - 1
	for name, setup := range map[string]struct {
		agent   func(*testing.T) *Agent
		options string
		clients []Kind
	}{
		"not translated":     {GoAgent, BothVersions, slices.Concat(Clients1, Clients03)},
		"translated for 1.0": {GoAgent1, "bridge", Bridged},
		"translated for 0.3": {GoAgent03, "bridge", Bridged},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, c, webhook := setup.agent(t), NewCaddy(t), testkit.NewWebhook(t)
			c.Global = "debug"
			options, record := guardAndRecord(c, "action redact")
			c.Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+Partners+"mcp\n"+setup.options+OnLoopback+options) + Proxy(a.Address) + "}")

			EachClient(t, c.URL, setup.clients, func(t *testing.T, sdk Client) {
				request := Message("")
				request.Message.Parts, request.Metadata = EveryPlace()
				request.Message.Metadata = request.Metadata
				if sdk.SDK == "js" && sdk.Version == p.V03 && sdk.Binding != p.JSONRPC { // The Go agent does not take this client's files.
					request.Message.Parts = request.Message.Parts[:1]
				}
				echo := Result[*a2a.Task](sdk, p.SendMessage, request)
				isRedacted(t, "the agent's request", a.Last().Body, 5)
				isRedacted(t, "the echo", ToJSON(echo), 5)

				events, err := sdk.Exchange(sdk, p.SendStreamingMessage, Message("leak"), 0)
				Must(t, err)
				isRedacted(t, "the stream", ToJSON(events), 2*cuts+20)
				id := events[0].(a2a.Event).TaskInfo()
				isRedacted(t, "the task", ToJSON(Result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: id.TaskID})), cuts+10)
				if sdk.Version == p.V1 {
					isRedacted(t, "the list", ToJSON(Result[*a2a.ListTasksResponse](sdk, p.ListTasks, &a2a.ListTasksRequest{ContextID: id.ContextID, IncludeArtifacts: true})), cuts+10)
				}
				// Not every SDK passes the text of an error on.
				_, err = sdk.Do(p.SendMessage, Message("leak in an error"))
				if err == nil {
					t.Fatal("the agent's error was lost")
				}
				isRedacted(t, "the error", err.Error(), strings.Count(err.Error(), "was declined"))
			})

			c.Tool(AliceKey, "send_message", Fields{"message": "is " + Planted, "data": Fields{Planted: PlantedNumber}, "files": []Fields{{"name": Planted, "text": Planted}}}).In(t, "completed")
			isRedacted(t, "the agent's request over MCP", a.Last().Body, 4)
			told := c.Tool(AliceKey, "send_message", Fields{"message": "leak"}).In(t, "completed")
			isRedacted(t, "the tool's result", ToJSON(told), cuts)
			isRedacted(t, "the task over MCP", ToJSON(c.Tool(AliceKey, "get_task", Fields{"task_id": told.Output.TaskID})), cuts)
			failed := ToJSON(c.Tool(AliceKey, "send_message", Fields{"message": "leak in an error"}))
			isRedacted(t, "the error over MCP", failed, strings.Count(failed, "was declined"))

			EachClient(t, c.URL, []Kind{{SDK: "go", Version: p.V1, Binding: p.JSONRPC}, {SDK: "go", Version: p.V03, Binding: p.JSONRPC}}, func(t *testing.T, sdk Client) {
				request, path := Message("leak"), "/"+string(sdk.Version)
				request.Config.PushConfig = &a2a.PushConfig{URL: webhook.URL + path}
				Result[*a2a.Task](sdk, p.SendMessage, request)
				Eventually(t, "the last notification", func() bool {
					states, _ := Subscription{Version: sdk.Version}.Told(t, webhook.Taken(path))
					return slices.Contains(states, a2a.TaskStateCompleted)
				})
				isRedacted(t, "the notifications", withoutBeginnings(t, webhook.Taken(path)), cuts+10)
			})

			c.AwaitLog("event=guard_finding", "guard=cards", "kind=card_number", "direction=response")
			lacksValue(t, "the log", c.Log.String())
			Eventually(t, "the record", func() bool {
				return strings.Contains(Read(t, record), `"direction":"notification","outcome":"passed","state":"completed"`)
			})
			isRedacted(t, "the record", shortBeginning.ReplaceAllString(Read(t, record), ""), len(setup.clients)*2*cuts)
			if got := c.Metric(fmt.Sprintf(`caddy_a2a_guard_findings_total{agent=%q,direction="request",guard="cards",kind="card_number"}`, c.URL)); got < 10 {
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
		if strings.Contains(n.Body, `"kind":"task"`) && Parse[legacy.Task](t, []byte(n.Body)).Status.State != legacy.TaskStateCompleted || strings.HasPrefix(n.Body, `{"task"`) {
			n.Body = shortBeginning.ReplaceAllString(n.Body, "")
		}
		bodies += n.Body
	}
	return bodies
}

func TestAGuardRefuses(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	options, record := guardAndRecord(c, "")
	c.Start(Site(a.Address, "card http://"+a.Address+Partners+"mcp\n"+BothVersions+options))
	EachClient(t, c.URL, slices.Concat(Clients1, Clients03), func(t *testing.T, sdk Client) {
		a.Untouched(t, func() { sdk.Refused(p.SendMessage, Message("pay with "+Planted), p.InvalidParams, "cards") })
		sdk.Refused(p.SendMessage, Message("leak"), p.InvalidAgentResponse, "the agent did run this call")
	})

	var withheld struct {
		Error struct {
			Message string
			Data    []struct{ Metadata map[string]string }
		}
	}
	c.RPC("SendMessage", SendParams("leak", "", "")).Decode(t, &withheld)
	id := withheld.Error.Data[0].Metadata["taskId"]
	if id == "" || !strings.Contains(withheld.Error.Message, id) || withheld.Error.Data[0].Metadata["guard"] != "cards" {
		t.Errorf("the client was told %+v", withheld)
	}
	lacksValue(t, "the list", c.RPC("ListTasks", `{"includeArtifacts":true}`).Expect(t, 200, id, "TASK_STATE_COMPLETED", "withheld by the guard cards").Body)
	lacksValue(t, "the stream", c.RPC("SendStreamingMessage", SendParams("leak", "", "")).Expect(t, 200, "TASK_STATE_WORKING", "the task is").Body)
	a.Untouched(t, func() {
		c.Tool(AliceKey, "send_message", Fields{"message": Planted}).Failed(t, "INVALID_PARAMS", "cards")
	})
	if got := c.Tool(AliceKey, "send_message", Fields{"message": "leak"}); !got.IsError || got.Output.TaskID == "" {
		t.Errorf("MCP got %s", ToJSON(got))
	}

	c.AwaitLog("rule=guard")
	lacksValue(t, "the log", c.Log.String())
	Eventually(t, "the record", func() bool { return strings.Contains(Read(t, record), `"outcome":"refused","size":13`) })
	isRedacted(t, "the record", Read(t, record), len(Clients1))
}

func TestGuardsThatCannotWorkDoNotLoad(t *testing.T) {
	t.Parallel()
	a, c := NewAgent(t), NewCaddy(t)
	card := "card " + WriteFile(t, a.CardWith(nil)) + Partners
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
		got := c.Validate("http://ADDRESS {\nlog {\noutput file access.log\n}\n" + Guard(card+options) + Proxy(a.Address) + "}")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: got %q, want %q", options, got, want)
		}
	}
}

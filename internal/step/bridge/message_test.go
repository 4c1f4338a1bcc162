package bridge_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/view"
	p "github.com/caddya2a/caddy-a2a/protocol"
)

func message1(parts string) string {
	return `{"messageId":"m","role":"ROLE_AGENT","parts":[` + parts + `]}`
}

func message03(parts string) string {
	return `{"kind":"message","messageId":"m","role":"agent","parts":[` + parts + `]}`
}

// sameParts holds parts that mean the same in 1.0 and in 0.3.
var sameParts = [][2]string{
	{``, ``},
	{`{"text":""}`, `{"kind":"text","text":""}`},
	{`{"text":"\u00e9 é \ud83d\n","mediaType":"text/markdown","filename":"a.md"}`, `{"kind":"text","text":"\u00e9 é \ud83d\n","mediaType":"text/markdown","filename":"a.md"}`},
	{`{"raw":"+/8=","mediaType":"a/b","filename":"f","metadata":{"n":1.10}}`, `{"kind":"file","file":{"bytes":"+/8=","mimeType":"a/b","name":"f"},"metadata":{"n":1.10}}`},
	{`{"raw":""}`, `{"kind":"file","file":{"bytes":""}}`},
	{`{"url":"https://a.test/?b&c"}`, `{"kind":"file","file":{"uri":"https://a.test/?b&c"}}`},
	{`{"data":{"n": 12345678901234567891,"task_id":1e999,"n":-0}}`, `{"kind":"data","data":{"n": 12345678901234567891,"task_id":1e999,"n":-0}}`},
	{`{"data":null}`, `{"kind":"data","data":{"value":null},"metadata":{"data_part_compat":true}}`},
	{`{"data":""}`, `{"kind":"data","data":{"value":""},"metadata":{"data_part_compat":true}}`},
	{`{"data":[12345678901234567891],"metadata":{"own_key":[]}}`, `{"kind":"data","data":{"value":[12345678901234567891]},"metadata":{"own_key":[],"data_part_compat":true}}`},
	{`{"data":{"value":1}}`, `{"kind":"data","data":{"value":1}}`},
}

func TestContentIsCarriedExactly(t *testing.T) {
	for _, parts := range sameParts {
		one, old := message1(parts[0]), message03(parts[1])

		a := agent03(result(old))
		a.call(t, "POST /message:send", `{"message":`+one+`}`).expect(t, `{"message":`+one+`}`)
		if a.params(t, 0) != `{"message":`+old+`,"configuration":{"acceptedOutputModes":[],"blocking":true}}` {
			t.Errorf("a 0.3 agent got %s", a.params(t, 0))
		}
		a = agent1(result(`{"message":`+one+`}`), result(`{"message":`+one+`}`))
		a.rpc(t, "message/send", `{"message":`+old+`}`).expect(t, old)
		a.call(t, "POST /message:send", `{"message":`+one+`}`).expect(t, `{"message":`+one+`}`)
		for n := range a.got {
			if a.params(t, n) != `{"message":`+one+`,"configuration":{}}` {
				t.Errorf("a 1.0 agent got %s", a.params(t, n))
			}
		}
	}
}

func TestOtherSpellingsOfAPart(t *testing.T) {
	for part, want := range map[string]string{
		`{"raw":"-_8"}`:             `{"raw":"+/8="}`,
		`{"raw":"\u002B\/8\u003d"}`: `{"raw":"+/8="}`,
		`{"raw":"aGVs\r\nbA==\n"}`:  `{"raw":"aGVsbA=="}`,
		`{"raw":null}`:              `{"raw":""}`,
		`{"text":"a","data":null,"raw":null,"url":"","media_type":null}`: `{"text":"a"}`,
		`{"text":"","data":null}`:                                           `{"text":""}`,
		`{"kind":"data","text":"","data":null}`:                             `{"data":null}`,
		`{"kind":"file","file":{"uri":"u","bytes":null,"mime_type":"a/b"}}`: `{"url":"u","mediaType":"a/b"}`,
	} {
		agent03(result(message03(part))).call(t, "POST /message:send", send(`{"text":"a"}`)).expect(t, `{"message":`+message1(want)+`}`)
	}
}

func TestWhatCannotBeCarriedIsRefused(t *testing.T) {
	configured := func(configuration string) string { return `{"message":{},"configuration":` + configuration + `}` }
	for _, test := range []struct{ line, body, want string }{
		{"POST /message:send", send(`{}`), "text, data or a file"},
		{"POST /message:send", send(`{"text":"a","data":{}}`), "only one"},
		{"POST /message:send", send(`{"raw":"a"}`), "base64"},
		{"POST /message:send", send(`{"raw":"aa=a"}`), "base64"},
		{"POST /message:send", send(`{"text":1}`), "text must be a string"},
		{"POST /message:send", send(`{"text":"a","metadata":[]}`), "metadata must be an object"},
		{"POST /message:send", `{"message":{"role":"system"}}`, "ROLE_USER, ROLE_AGENT"},
		{"POST /message:send", configured(`{"historyLength":1,"history_length":2}`), "more than once"},
		{"POST /message:send", configured(`{"returnImmediately":"soon"}`), "true or false"},
		{"POST /message:send", configured(`{"taskPushNotificationConfig":{"url":"a"},"pushNotificationConfig":{"url":"b"}}`), "only one"},
		{"GET /tasks?status=TASK_STATE_RUNNING", "", "status must be one of TASK_STATE_SUBMITTED"},
		{"GET /tasks?status=1&status=2", "", "more than once"},
		{"GET /tasks?pageSize=0", "", "between 1 and 100"},
		{"GET /tasks?page_size=101", "", "between 1 and 100"},
		{"GET /tasks?includeArtifacts=maybe", "", "true or false"},
		{"GET /tasks?statusTimestampAfter=yesterday", "", "must be a time"},
		{"GET /tasks/T?historyLength=-1", "", "negative"},
		{"GET /tasks/T?historyLength=1.5", "", "whole number"},
		{"GET /tasks/T/pushNotificationConfigs?pageSize=few", "", "whole number"},
		{"POST /", rpc("tasks/list", `{"status":"running"}`), "status must be one of submitted"},
		{"POST /", rpc("tasks/get", `{"id":"T","metadata":{"a":1}}`), "metadata cannot reach this agent"},
		{"POST /", rpc("tasks/pushNotificationConfig/delete", `{"id":"T"}`), "pushNotificationConfigId is required"},
	} {
		a := agent1()
		a.call(t, test.line, test.body).expectError(t, p.InvalidParams, test.want)
		if a.got != nil {
			t.Errorf("a refused request reached the agent: %s", a.got)
		}
	}
}

func TestLargeDataIsNotDecoded(t *testing.T) {
	part := `{"data":[` + strings.Repeat(`{"":0},`, mib/7) + `0]}`
	a, body := agent1(result(`{"message":`+message1(part)+`}`)), send(part)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c := a.call(t, "POST /message:send", body)
	runtime.ReadMemStats(&after)
	c.expect(t, `{"message":`+message1(part)+`}`)
	if allocations := after.Mallocs - before.Mallocs; allocations > 10_000 || c.held < 2*mib-100 || c.held > 3*mib {
		t.Errorf("150,000 objects took %d allocations, and the response was charged %d bytes", allocations, c.held)
	}
}

// FuzzRequests checks that the agent is asked for nothing but what the rules have seen.
func FuzzRequests(f *testing.F) {
	seeds := [][2]string{
		{"SendMessage", `{"message":{"task_id":"T","contextId":"C","referenceTaskIds":["R"]},"configuration":{"pushNotification":{"url":"U","taskId":"P"}}}`},
		{"CreateTaskPushNotificationConfig", `{"taskId":"T","id":"c","url":"U","authentication":{"scheme":"Bearer"}}`},
		{"tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"url":"U"}}`},
		{"DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"c"}`},
		{"tasks/list", `{"context_id":"C","status":"working"}`},
	}
	for _, parts := range sameParts {
		seeds = append(seeds, [2]string{"SendMessage", `{"message":` + message1(parts[0]) + `}`}, [2]string{"message/stream", `{"message":` + message03(parts[1]) + `}`})
	}
	for _, seed := range seeds {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, method, params string) {
		a, body := agent03(), rpc(method, params)
		if strings.Contains(method, "/") {
			a = agent1()
		}
		defer func() {
			if a.got == nil && slices.Contains(seeds, [2]string{method, params}) {
				t.Error("a seed did not reach the agent")
			}
		}()
		if call, err := decode(a.router(), request("POST", "/", body), body); err != nil || call.Endpoint.Via == nil {
			return
		}
		c := a.call(t, "POST /", body)
		if a.got == nil {
			if c.err == nil || c.err.Reason != p.InvalidParams && c.err.Reason != p.UnsupportedOperation {
				t.Fatalf("the agent was not asked, and the client got %+v", c.err)
			}
			return
		}
		r := request("POST", "/", "")
		r.Header.Set("A2A-Version", string(a.Version))
		got, err := decode(a.router(), r, a.got[0])
		if err != nil && strings.Contains(err.Message, "nested") { // boxing data adds a level
			return
		}
		unchecked := func(w p.Webhook) bool {
			return !slices.ContainsFunc(c.call.Webhooks, func(checked p.Webhook) bool { return checked.URL == w.URL })
		}
		if err != nil || got.TaskID != c.call.TaskID || got.ContextID != c.call.ContextID || slices.ContainsFunc(got.Webhooks, unchecked) ||
			slices.ContainsFunc(got.OtherTaskIDs, func(id string) bool { return !slices.Contains(c.call.OtherTaskIDs, id) }) {
			t.Fatalf("the rules saw %+v, and the agent %+v, %v in %s", c.call, got, err, a.got[0])
		}
	})
}

// FuzzResults checks that a client gets valid JSON, with no id that ownership has not seen.
func FuzzResults(f *testing.F) {
	seeds := []string{
		`{"kind":"task","id":"T","context_id":"C","status":{"state":2,"timestamp":"2030-01-01 10:00:00"},"history":[{"parts":null}],"artifacts":[{}]}`,
		`{"artifactUpdate":{"taskId":"T","artifact":{"parts":[{"raw":"-_8"}]},"append":true}}`,
	}
	for _, parts := range sameParts {
		seeds = append(seeds, message03(parts[1]))
	}
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		reply := result(value)
		c := agent03(reply).call(t, "POST /message:stream", send(""))
		own := view.Response(view.JSONRPC03, view.EventResult, []byte(reply))
		seen, unreadable := own.IDs(), own.Err()
		if c.err == nil && c.results == nil && own.Event().Kind != view.UnknownEvent || slices.Contains(seeds, value) && (c.err != nil || unreadable != nil) {
			t.Fatalf("got %q and %v; ownership: %v", c.results, c.err, unreadable)
		}
		for _, event := range c.results {
			if !jsontext.Value(event).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)) {
				t.Fatalf("the client got %q", event)
			}
			shown := c.call.Response([]byte(event)).IDs()
			if unreadable == nil && (slices.ContainsFunc(shown.Tasks, func(id string) bool { return !slices.Contains(seen.Tasks, id) }) ||
				slices.ContainsFunc(shown.Contexts, func(id string) bool { return !slices.Contains(seen.Contexts, id) })) {
				t.Fatalf("ownership saw %v, and the client %v", seen, shown)
			}
		}
	})
}

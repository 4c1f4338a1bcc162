package gateway_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func withMCP(c *Config)   { c.MCP = &snapshot.MCP{Path: "/mcp", Wait: time.Minute} }
func impatient(c *Config) { c.MCP.Wait = 100 * time.Millisecond }
func noStreams(c *Config) { c.Capabilities.Streaming = new(false) }

func mcpRequest(body string, headers ...string) *http.Request {
	usual := []string{"Accept", "application/json, text/event-stream", "Mcp-Protocol-Version", "2025-11-25"}
	return request("POST /mcp", strings.NewReader(body), append(usual, headers...)...)
}

func toolCall(name, arguments string) string {
	return rpc("tools/call", `{"name":"`+name+`","arguments":`+arguments+`,"_meta":{"progressToken":1}}`)
}

var sayHello = toolCall("send_message", `{"message":"hello"}`)

func (g *rig) tool(name, arguments string) outcome {
	return g.do(mcpRequest(toolCall(name, arguments)))
}

// toolError fails the test unless the outcome is a tool error with some texts.
func (o outcome) toolError(texts ...string) outcome {
	o.t.Helper()
	return o.expect(http.StatusOK, append(texts, `"isError":true`)...)
}

// toolResult is toolError for a success.
func (o outcome) toolResult(texts ...string) outcome {
	o.t.Helper()
	o.expect(http.StatusOK, texts...)
	if strings.Contains(o.body, `"isError"`) || o.Err != nil || !o.Completed {
		o.t.Errorf("got %v with the error %v, want a result", o, o.Err)
	}
	return o
}

// statusMember has the agent's message, unless the text is empty.
func statusMember(state, text string) string {
	if text != "" {
		text = `,"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"` + text + `"}]}`
	}
	return `"status":{"state":"TASK_STATE_` + state + `"` + text + `}`
}

func taskIn(state, text string) string {
	return `{"id":"T","contextId":"C",` + statusMember(state, text) + `}`
}
func taskEvent(state, text string) string {
	return event(result(`{"task":` + taskIn(state, text) + `}`))
}

func statusEvent(state, text string) string {
	return event(result(`{"statusUpdate":{"taskId":"T","contextId":"C",` + statusMember(state, text) + `}}`))
}

func artifactEvent(id, part string, appends bool) string {
	return event(result(fmt.Sprintf(`{"artifactUpdate":{"taskId":"T","contextId":"C","append":%t,"artifact":{"artifactId":%q,"parts":[%s]}}}`, appends, id, part)))
}

func streams(events ...string) upstream.Next {
	return replies(http.StatusOK, "text/event-stream", events...)
}

// thenHangs is an agent that keeps its response open. It tells when it has written.
func thenHangs(agent upstream.Next, written func()) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = agent(w, r)
		written()
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	}
}

// answersInTurn is an agent that gives one result for each request, and then repeats the last.
// The bodies that it has got are added to requests.
func answersInTurn(requests *[]string, results ...string) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, _ := io.ReadAll(r.Body)
		next := results[min(len(*requests), len(results)-1)]
		*requests = append(*requests, string(body))
		return replies(http.StatusOK, "application/json", result(next))(w, r)
	}
}

func TestBadArgumentsNeverReachTheAgent(t *testing.T) {
	g := newRig(t, withMCP)
	file := func(members string) string { return `{"message":"a","files":[{` + members + `}]}` }
	for _, c := range []struct{ tool, arguments, want string }{
		{"send_message", `{}`, "message is required"},
		{"send_message", `null`, "message is required"},
		{"send_message", `{"message":""}`, "message is required"},
		{"send_message", `"hello"`, "the arguments must be an object"},
		{"send_message", `{"message":1}`, "message must be a string"},
		{"send_message", `{"message":"a","message":"b"}`, "message is given more than once"},
		{"send_message", `{"message":"a","taskId":"T"}`, "taskId is not known; use only message, data, files, context_id, task_id"},
		{"send_message", `{"message":"a","data":[1]}`, "data must be a JSON object"},
		{"send_message", `{"message":"a","task_id":7}`, "task_id must be a string"},
		{"send_message", `{"message":"a","task_id":"` + strings.Repeat("x", 2000) + `"}`, "is longer than 1024 bytes"},
		{"send_message", `{"message":"a","context_id":"` + strings.Repeat("x", 20000) + `"}`, "context_id is longer than 1024 bytes"},
		{"send_message", `{"message":"a","files":"a.txt"}`, "files must be an array"},
		{"send_message", `{"message":"a","files":["a.txt"]}`, "files[0] must be an object"},
		{"send_message", `{"message":"a","files":[` + strings.Repeat(`{"text":"a"},`, 64) + `{"text":"a"}]}`, "files may hold 64 at most"},
		{"send_message", file(`"name":"a"`), "files[0].text or base64 or url must be given"},
		{"send_message", file(`"text":"a","url":"https://a.example"`), "only one of them"},
		{"send_message", file(`"base64":"data:image/png;base64,AAAA"`), "files[0].base64 must be base64"},
		{"send_message", file(`"url":"/tmp/a.txt"`), "files[0].url must be an absolute URL"},
		{"send_message", file(`"text":"a","media_type":"png"`), "files[0].media_type must be a media type"},
		{"get_task", `{}`, "task_id is required"},
		{"cancel_task", `{"task_id":""}`, "task_id is required"},
		{"list_tasks", `{"state":"done"}`, "state must be one of"},
		{"list_tasks", `{"page_size":101}`, "page_size must be a whole number from 1 to 100"},
		{"list_tasks", `{"page_size":"few"}`, "page_size must be a whole number"},
	} {
		g.untouched(func() {
			if got := g.tool(c.tool, c.arguments).toolError("INVALID_PARAMS", c.want); got.Err == nil || got.MCPMethod != c.tool {
				t.Errorf("%s was recorded as %+v", c.want, got.Record)
			}
		})
	}
}

func TestMCPRequestsThatAreNoToolCall(t *testing.T) {
	g := newRig(t, withMCP)
	g.untouched(func() {
		for body, want := range map[string]string{
			"":                   "not valid JSON",
			`{"jsonrpc":`:        "not valid JSON",
			"[" + sayHello + "]": "no batch",
			`{"jsonrpc":"1.0"}`:  "malformed payload",
			rpc("tools/call", `{"name":"send_message","arguments":{},"arguments":{"message":"a"}}`): "more than once",
			rpc("ping", `{"_meta":{"a":"`+strings.Repeat("x", 70000)+`"}}`):                         "larger than 65536 bytes",
			toolCall("send_message", strings.Repeat("[", 200)+strings.Repeat("]", 200)):             "levels deep",
			rpc("SendMessage", send("hello")):                                                       "unsupported",
		} {
			if got := g.do(mcpRequest(body)).expect(http.StatusBadRequest, want); got.Err == nil {
				t.Errorf("%s was not recorded as a refusal", want)
			}
		}
		g.do(mcpRequest(sayHello, "Accept", "text/html")).expect(http.StatusBadRequest, "Accept must contain")
		g.do(mcpRequest(sayHello, "Content-Type", "text/plain")).expect(http.StatusUnsupportedMediaType)
		g.do(mcpRequest(sayHello, "Mcp-Protocol-Version", "2020-01-01")).expect(http.StatusBadRequest, "2025-11-25")
		g.do(mcpRequest(sayHello, "Early-Data", "1")).toolError("TOO_EARLY")
		g.tool("send_message", `{"message":"`+strings.Repeat("x", mib)+`"}`).expect(http.StatusRequestEntityTooLarge, "send large files by URL")
		g.tool("rm", `{}`).expect(http.StatusOK, `"code":-32602`, "unknown tool")
		g.do(mcpRequest(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)).expect(http.StatusAccepted)
		g.do(mcpRequest("\n " + rpc("ping", "{}") + "\r\n")).toolResult(`"result":{}`)
		if got := g.call("GET /mcp", "").expect(http.StatusMethodNotAllowed); got.Err != nil || got.header.Get("X-Request-Id") != "r1" {
			t.Errorf("a client's usual look for a stream got %v with the error %v", got, got.Err)
		}
	})
}

func TestArgumentsReachTheAgentExactly(t *testing.T) {
	g := newRig(t, withMCP, noStreams)
	var requests []string
	const data = `{"id":12345678901234567890,"price":1.10}`
	g.agent = answersInTurn(&requests, `{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"data":`+data+`}]}}`)
	g.tool("send_message", `{"message":"\"},{\"url\":\"x","data":`+data+`,"files":[{"text":"a\nb"},{"base64":"_-8","name":"n"}],"task_id":null,"context_id":""}`).toolResult(`"data":[` + data + `]`)
	want := `"parts":[{"text":"\"},{\"url\":\"x"},{"data":` + data + `},{"raw":"YQpi","mediaType":"text/plain"},{"raw":"/+8=","filename":"n"}]`
	if !strings.Contains(requests[0], want) || strings.Contains(requests[0], "taskId") || strings.Contains(requests[0], "contextId") {
		t.Errorf("the agent got %s", requests[0])
	}
}

func TestWhatAStreamBecomes(t *testing.T) {
	g := newRig(t, withMCP)
	start := taskEvent("SUBMITTED", "")
	for name, c := range map[string]struct {
		agent   upstream.Next
		isError bool
		want    []string
	}{
		"chunks are joined, and an artifact is replaced": {
			streams(start, artifactEvent("a", `{"text":"Hel"}`, false), artifactEvent("b", `{"text":"draft"}`, false), artifactEvent("a", `{"text":"lo"}`, true),
				artifactEvent("b", `{"text":"final"}`, false), statusEvent("COMPLETED", "")),
			false, []string{`"message":"Hel"`, `"message":"lo"`, `"text":"Hello\n\nfinal"`},
		},
		"texts with their own names stay apart": {
			streams(start, artifactEvent("a", `{"text":"a,","filename":"x.csv"}`, false), artifactEvent("a", `{"text":"b"},{"text":"c","filename":"y.txt"},{"text":"d"}`, true), statusEvent("COMPLETED", "")),
			false, []string{`"text":"a,b\n\nc\n\nd","files":[{"name":"x.csv","size":3},{"name":"y.txt","size":1}]`},
		},
		"the answer is in an earlier status": {streams(start, statusEvent("WORKING", "42"), statusEvent("COMPLETED", "")), false, []string{`"state":"completed","text":"42"`}},
		"a question on a stream that stays open": {
			thenHangs(streams(start, statusEvent("INPUT_REQUIRED", "Which?")), func() {}), false, []string{`"state":"input-required","text":"Which?"`},
		},
		"an end that breaks off": {thenDies(streams(start, statusEvent("COMPLETED", "done"))), false, []string{`"text":"done"`}},
		"failed":                 {streams(start, statusEvent("FAILED", "no fuel")), true, []string{"no fuel", `Task \"T\" has failed`, `"state":"failed"`}},
		"rejected":               {streams(taskEvent("REJECTED", "not mine")), true, []string{"not mine", "has rejected"}},
		"auth-required":          {streams(start, statusEvent("AUTH_REQUIRED", "log in")), true, []string{"log in", "needs an authorization", `task_id \"T\"`}},
		"the agent dies":         {thenDies(streams(start)), true, []string{"AGENT_UNAVAILABLE", "may have run", `"task_id":"T"`}},
		"an empty stream":        {streams(), true, []string{"INVALID_AGENT_RESPONSE"}},
		"an event is no JSON":    {streams(start, event("{")), true, []string{"INVALID_AGENT_RESPONSE", `"task_id":"T"`}},
		"the agent's error": {
			streams(event(`{"jsonrpc":"2.0","id":"1","error":{"code":-32005,"message":"no PDFs"}}`)), true, []string{"The agent answered with the error CONTENT_TYPE_NOT_SUPPORTED: no PDFs"},
		},
		"the agent's 401": {replies(http.StatusUnauthorized, "text/plain", "who?"), true, []string{"The agent answered with the error UNAUTHENTICATED"}},
		"the agent is down": {
			func(http.ResponseWriter, *http.Request) error {
				return errors.Join(upstream.ErrNotSent, errors.New("10.0.0.7"))
			}, true, []string{"AGENT_UNAVAILABLE", "request id r1"},
		},
		"more chunks than are kept": {
			streams(start, strings.Repeat(artifactEvent("a", `{"text":"`+strings.Repeat("x", mib/2)+`"}`, true), 9)), true, []string{"too large for the gateway", `"task_id":"T"`},
		},
	} {
		g.agent = c.agent
		got := g.do(mcpRequest(sayHello))
		got.t = t
		if c.isError {
			got.toolError(c.want...)
		} else {
			got.toolResult(c.want...)
		}
		if strings.Contains(got.body, "10.0.0.7") || got.header.Get("Cache-Control") != "private, no-cache" {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestAnAgentWithoutStreamsIsAskedAgain(t *testing.T) {
	oneCall := func(c *Config) { c.Rates = []quota.Rate{{Count: 1, Window: time.Hour}} }
	g := newRig(t, withMCP, noStreams, isolated, oneCall)
	var requests []string
	g.agent = answersInTurn(&requests, `{"task":`+taskIn("WORKING", "")+`}`, taskIn("WORKING", "half"), taskIn("WORKING", "half"), taskIn("COMPLETED", "done"))
	got := g.do(mcpRequest(sayHello)).toolResult(`"text":"done"`)
	if len(requests) != 4 || !strings.Contains(requests[0], `"returnImmediately":true`) || !strings.Contains(requests[3], `"GetTask"`) {
		t.Errorf("the agent got %q", requests)
	}
	if strings.Count(got.body, `"message":"half"`) != 1 || got.Call.Operation != protocol.SendMessage || got.TaskID != "T" {
		t.Errorf("got %v, recorded as %+v", got, got.Record)
	}
	g.untouched(func() {
		g.do(mcpRequest(sayHello)).toolError("RESOURCE_EXHAUSTED", `"retry_after_seconds":3`)
		g.tool("send_message", `{"message":"`+strings.Repeat("x", 40000)+`"}`).expect(http.StatusTooManyRequests)
		g.do(mcpRequest(rpc("tools/list", "{}"))).toolResult("send_message")
	})
}

func TestATaskThatOutlastsTheWait(t *testing.T) {
	const answer = `{"message":"red","task_id":"T","context_id":"C"}`
	t.Run("a stream", func(t *testing.T) {
		g := newRig(t, withMCP, impatient)
		g.agent = thenHangs(streams(taskEvent("WORKING", ""), artifactEvent("a", `{"text":"so far"}`, false)), func() {})
		g.do(mcpRequest(sayHello)).toolResult(`"task_id":"T","context_id":"C","state":"working","text":"so far"`)

		// The stream of an answer begins with the task as it was, whose question is not asked again.
		g.agent = thenHangs(streams(taskEvent("INPUT_REQUIRED", "Which?")), func() {})
		if got := g.tool("send_message", answer).toolResult(`"state":"working"`); strings.Contains(got.body, "Which?") {
			t.Errorf("got %v", got)
		}
	})
	t.Run("no stream", func(t *testing.T) {
		g := newRig(t, withMCP, impatient, noStreams)
		var requests []string
		g.agent = answersInTurn(&requests, `{"task":`+task+`}`, task)
		g.do(mcpRequest(sayHello)).toolResult(`"task_id":"T"`, `"state":"working"`)

		// An answer is sent so that it blocks. When the wait is over, the task is fetched.
		fetched := answersInTurn(new([]string), taskIn("WORKING", "painting"))
		g.agent = func(_ http.ResponseWriter, r *http.Request) error {
			g.agent = fetched
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			return r.Context().Err()
		}
		g.tool("send_message", answer).toolResult(`"state":"working","text":"painting"`)
	})
}

func TestTheWaitDoesNotLoseAnAnswer(t *testing.T) {
	g := newRig(t, withMCP, impatient, noStreams, isolated)
	var requests []string
	agent := answersInTurn(&requests, `{"task":`+taskIn("INPUT_REQUIRED", "Which?")+`}`, `{"task":`+taskIn("COMPLETED", "done")+`}`)
	g.agent = agent
	g.do(mcpRequest(sayHello)).toolResult("Which?")

	// A handler on the way, such as a policy service, takes longer than the wait.
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		select {
		case <-r.Context().Done():
			return r.Context().Err()
		case <-time.After(3 * g.MCP.Wait):
			return agent(w, r)
		}
	}
	g.tool("send_message", `{"message":"red","task_id":"T"}`)
	if len(requests) < 2 || !strings.Contains(requests[1], `"red"`) {
		t.Errorf("the agent got %q", requests)
	}

	g.agent = func(_ http.ResponseWriter, r *http.Request) error {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
		return r.Context().Err()
	}
	g.tool("send_message", `{"message":"red","task_id":"T"}`).toolError("AGENT_UNAVAILABLE", "do not send it again")
}

func TestAFailedLookAtATaskInvitesNoSecondSend(t *testing.T) {
	g := newRig(t, withMCP, noStreams)
	failingLooks := func(count int) upstream.Next {
		agent, calls := answersInTurn(new([]string), `{"task":`+task+`}`, taskIn("COMPLETED", "done")), 0
		return func(w http.ResponseWriter, r *http.Request) error {
			calls++
			if calls > 1 && calls <= 1+count {
				return replies(http.StatusServiceUnavailable, "text/plain", "busy")(w, r)
			}
			return agent(w, r)
		}
	}
	g.agent = failingLooks(4)
	g.do(mcpRequest(sayHello)).toolResult(`"text":"done"`)
	g.agent = failingLooks(10)
	if got := g.do(mcpRequest(sayHello)).toolError("do not send it again", "call get_task", `"task_id":"T"`); strings.Contains(got.body, "retry_after") {
		t.Errorf("got %v", got)
	}
}

func TestAToolCallThatIsCutShort(t *testing.T) {
	for name, options := range map[string][]func(*Config){"a stream": {withMCP, isolated}, "no stream": {withMCP, isolated, noStreams}} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, options...)
			works := func(meanwhile func()) upstream.Next {
				if name == "a stream" {
					return thenHangs(streams(taskEvent("WORKING", "")), meanwhile)
				}
				return func(w http.ResponseWriter, r *http.Request) error {
					g.agent = thenHangs(replies(http.StatusOK, "application/json"), meanwhile)
					return replies(http.StatusOK, "application/json", result(`{"task":`+task+`}`))(w, r)
				}
			}

			ctx, hangUp := context.WithCancel(t.Context())
			g.agent = works(hangUp)
			if got := g.do(mcpRequest(sayHello).WithContext(ctx)); got.Completed || got.Err != nil || got.TaskID != "T" {
				t.Errorf("after a hang-up: %+v", got.Record)
			}

			g.agent = works(func() { g.Watch.End(func(string, *authn.Caller) bool { return true }) })
			if got := g.do(mcpRequest(sayHello)).toolError("operator has ended", `"task_id":"T"`); got.Rule != "auth" {
				t.Errorf("after the operator's end: %+v", got.Record)
			}

			g.agent = func(http.ResponseWriter, *http.Request) error { panic(http.ErrAbortHandler) } // as Caddy's abort does
			if got := g.do(mcpRequest(sayHello)); !got.aborted || got.body != "" {
				t.Errorf("after an abort: %v", got)
			}
		})
	}
}

// onWrite is a client that is told of each write.
type onWrite struct {
	*httptest.ResponseRecorder
	wrote func()
}

func (w onWrite) WriteString(text string) (int, error) {
	defer w.wrote()
	return w.ResponseRecorder.WriteString(text)
}

func TestASilentToolCallIsKeptAlive(t *testing.T) {
	g := newRig(t, withMCP, func(c *Config) { c.Keepalive = time.Millisecond })
	keptAlive := make(chan struct{})
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		<-keptAlive
		return streams(taskEvent("COMPLETED", "done"))(w, r)
	}
	w := onWrite{httptest.NewRecorder(), sync.OnceFunc(func() { close(keptAlive) })}
	g.serve(w, mcpRequest(sayHello))
	if body := w.Body.String(); !strings.HasPrefix(body, ": keepalive\n") || !strings.Contains(body, `"text":"done"`) || w.Header().Get("Content-Type") != "text/event-stream" {
		t.Errorf("got %v %s", w.Header(), body)
	}
}

func TestAnAnonymousCallerIsToldToLogIn(t *testing.T) {
	g := newRig(t, withMCP, func(c *Config) {
		c.Auth.AllowAnonymous, c.Auth.Operations = true, map[protocol.Operation][]string{protocol.CancelTask: {"admin"}}
	})
	r := mcpRequest(toolCall("cancel_task", `{"task_id":"T"}`))
	r.Header.Del("X-API-Key")
	g.untouched(func() {
		if got := g.do(r).expect(http.StatusUnauthorized, "needs credentials"); !strings.HasPrefix(got.header.Get("WWW-Authenticate"), "ApiKey") || strings.Contains(got.body, "isError") {
			t.Errorf("got %v", got)
		}
	})
}

func TestToolCallsShareStreamsAndMemory(t *testing.T) {
	g := newRig(t, withMCP, func(c *Config) { c.Streams.Plain.Count = 2 })
	file := `{"raw":"` + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xff", mib*6/10))) + `"}`
	g.agent = streams(taskEvent("WORKING", ""), artifactEvent("a", file, false), statusEvent("COMPLETED", ""))
	withoutProgress := rpc("tools/call", `{"name":"send_message","arguments":{"message":"hello"}}`)
	unread := func(s stall) { g.serve(s, mcpRequest(withoutProgress)) }
	if !g.background(unread) || g.Budget.Used() < mib {
		t.Fatalf("a result that is not read holds %d bytes", g.Budget.Used())
	}
	g.do(mcpRequest(sayHello)).toolError("busy with this caller's other large messages", `"task_id":"T"`)
	g.do(mcpRequest(sayHello, "X-API-Key", bobKey)).toolResult(`"blob":"////`)

	g.background(unread)
	g.untouched(func() { g.do(mcpRequest(sayHello)).toolError("RESOURCE_EXHAUSTED", "streams") })
}

func TestTheCardDescribesTheTools(t *testing.T) {
	skills := `{"id":"fx","name":"Currency","description":"Converts\nmoney.","tags":["fx"],"examples":["10 USD in EUR"]}`
	for i := range 500 {
		skills += fmt.Sprintf(`,{"id":"s%d","name":"S%[1]d","description":"%s","tags":["s"]}`, i, strings.Repeat("é", 500))
	}
	head, _, _ := strings.Cut(card, `"skills"`)
	for name, c := range map[string]struct{ skills, described, instructed string }{
		"one skill":  {skills[:strings.Index(skills, "},")+1], "- Currency: Converts money.", "Example: 10 USD in EUR"},
		"501 skills": {skills, " more.", "- S99: é"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, withMCP, func(config *Config) {
				config.Card.Location = testkit.WriteFile(t, "card.json", head+`"skills":[`+c.skills+`]}`)
			})
			var got struct {
				Result struct {
					Instructions string
					Tools        []struct{ Name, Description string }
				}
			}
			for method, params := range map[string]string{"tools/list": "{}", "initialize": `{"protocolVersion":"2025-11-25"}`} {
				_, data, _ := strings.Cut(g.do(mcpRequest(rpc(method, params))).body, "data: ")
				testkit.Must(t, json.Unmarshal([]byte(data), &got))
			}
			send, instructions := got.Result.Tools[len(got.Result.Tools)-1].Description, got.Result.Instructions
			if !strings.Contains(send, c.described) || !strings.Contains(send, "longer than 1m0s") || len(send) > 2000 {
				t.Errorf("the description is %s", send)
			}
			if !strings.Contains(instructions, c.instructed) || len(instructions) > 8000 {
				t.Errorf("the instructions are %s", instructions)
			}
		})
	}
}

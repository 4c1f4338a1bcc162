package gateway_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests show what MCP takes for a task's answer, and how lenient it is with its clients.

// toolOutput is the result of a tool call.
type toolOutput struct {
	Content []struct {
		Type, MIMEType string
		Data           []byte
		Resource       struct{ URI string }
	}
	StructuredContent struct{ State, Text string }
}

func (o outcome) output() toolOutput {
	o.t.Helper()
	var response struct{ Result toolOutput }
	body := o.toolResult().body
	testkit.Must(o.t, json.Unmarshal([]byte(body[strings.LastIndex(body, `{"jsonrpc"`):]), &response))
	return response.Result
}

func said(role, id, parts string) string {
	return `{"messageId":"` + id + `","role":"ROLE_` + role + `","parts":[` + parts + `]}`
}

func messageEvent(text string) string {
	return event(result(`{"message":` + said("AGENT", "direct", `{"text":"`+text+`"}`) + `}`))
}

func asUsers(event string) string { return strings.Replace(event, "ROLE_AGENT", "ROLE_USER", 1) }

// finished is an agent that streams one completed task, with a status text and further members.
func finished(status, members string) upstream.Next {
	return streams(event(result(`{"task":{"id":"T","contextId":"C",` + statusMember("COMPLETED", status) + `,` + members + `}}`)))
}

func TestWhereverTheAnswerIs(t *testing.T) {
	const image = `"artifacts":[{"artifactId":"a","parts":[{"raw":"AAAA","mediaType":"image/png"}]}]`
	history := `"history":[` + said("AGENT", "0", `{"text":"an earlier turn"}`) + `,` + said("USER", "1", `{"text":"hello"}`) + `,` + said("AGENT", "2", `{"text":"42"}`) + `]`
	artifact := func(parts string) string { return `"artifacts":[{"artifactId":"a","parts":[` + parts + `]}]` }
	start, end := taskEvent("WORKING", ""), statusEvent("COMPLETED", "")
	g := newRig(t, withMCP)
	for name, c := range map[string]struct {
		agent upstream.Next
		want  string
	}{
		"in the history, beside an image":              {finished("", image+","+history), "42"},
		"in the history, beside data":                  {finished("", artifact(`{"data":{}}`)+","+history), "42"},
		"in the history, beside a status":              {finished("Done.", history), "42\n\nDone."},
		"in an artifact, and not the history":          {finished("", artifact(`{"text":"43"}`)+","+history), "43"},
		"in a message that ends the stream":            {streams(start, messageEvent("42")), "42"},
		"in a message between updates":                 {streams(start, messageEvent("4"), artifactEvent("a", `{"text":"2"}`, false), end), "2\n\n4"},
		"in two parts":                                 {finished("", artifact(`{"text":"Total: 1"},{"text":"2 items are late"}`)), "Total: 1\n\n2 items are late"},
		"in two parts of one update":                   {streams(start, artifactEvent("a", `{"text":"Total: 1"},{"text":"2 items"}`, false), end), "Total: 1\n\n2 items"},
		"after a thought":                              {finished("", artifact(`{"text":"hmm","metadata":{"adk_thought":true}},{"text":"42","metadata":{"adk_thought":false}}`)), "42"},
		"in a status, and again in an artifact":        {finished("42", artifact(`{"text":"42"}`)), "42"},
		"in tokens, and then whole in an artifact":     {streams(start, statusEvent("WORKING", "4"), statusEvent("WORKING", "2"), artifactEvent("a", `{"text":"42"}`, false), end), "42"},
		"in nothing but several statuses":              {streams(start, statusEvent("WORKING", "4"), statusEvent("WORKING", "2"), end), "4\n\n2"},
		"in the last status, after progress":           {streams(start, statusEvent("WORKING", "Looking…"), statusEvent("COMPLETED", "42")), "42"},
		"beside an event of a later version":           {streams(start, event(result(`{"future":{}}`)), statusEvent("COMPLETED", "42")), "42"},
		"not in the question, which a status echoes":   {streams(asUsers(taskEvent("SUBMITTED", "hello")), end), ""},
		"in the history, after a message":              {streams(start, messageEvent("Looking…"), event(result(`{"task":{"id":"T",`+statusMember("COMPLETED", "")+`,`+history+`}}`))), "Looking…\n\n42"},
		"in the history, beside a blank artifact":      {finished("", artifact(`{"text":" "}`)+","+history), " \n\n42"},
		"in the chunks of a stored task":               {finished("", artifact(`{"text":"The"},{"text":" ans"},{"text":"wer"},{"text":" is"},{"text":" 4"},{"text":"2"}`)), "The answer is 42"},
		"in parts, of which one ends in a space":       {finished("", artifact(`{"text":"Total: 1"},{"text":"2 items "},{"text":"Bye"}`)), "Total: 1\n\n2 items \n\nBye"},
		"beside a part of a later version":             {finished("", artifact(`{"widget":{}},{"text":"42"}`)), "42"},
		"in a last status that has the wrong role":     {streams(start, asUsers(statusEvent("COMPLETED", "42"))), "42"},
		"in a reply that has the wrong role":           {streams(asUsers(messageEvent("42"))), "42"},
		"in an artifact that the last task leaves out": {streams(start, artifactEvent("a", `{"text":"42"}`, false), event(result(`{"task":{"id":"T",`+statusMember("COMPLETED", "")+`,"artifacts":[]}}`))), "42"},
		"in a message, after progress":                 {streams(start, statusEvent("WORKING", "one"), statusEvent("WORKING", "two"), messageEvent("42"), end), "42"},
		"in a message after the last status":           {streams(start, statusEvent("WORKING", "one"), end, messageEvent("42")), "42"},
		"not in a message that echoes the question":    {streams(start, asUsers(messageEvent("hello")), end), ""},
		"in a closing message, after progress":         {streams(start, statusEvent("WORKING", "one"), messageEvent("42")), "42"},
		"in an artifact, after an echo":                {streams(asUsers(messageEvent("hello")), start, artifactEvent("a", `{"text":"42"}`, false), end), "42"},
		"in parts of one update that meet at spaces":   {streams(start, artifactEvent("a", `{"text":"A "},{"text":"B "},{"text":"1"},{"text":"2"}`, false), end), "A \n\nB \n\n1\n\n2"},
		"in chunks, which the last task has as parts": {
			streams(start, artifactEvent("a", `{"text":"Note"},{"text":"Hel"}`, false), artifactEvent("a", `{"text":"lo"}`, true),
				event(result(`{"task":{"id":"T",`+statusMember("COMPLETED", "")+`,`+artifact(`{"text":"Note"},{"text":"Hel"},{"text":"lo"},{"text":"2 items"}`)+`}}`))), "Note\n\nHello\n\n2 items",
		},
	} {
		g.agent = c.agent
		before := g.requests.Load()
		if got := g.do(mcpRequest(sayHello)).output().StructuredContent; got.Text != c.want || got.State != "completed" || g.requests.Load() != before+1 {
			t.Errorf("%s: got %+v after %d requests, want %q", name, got, g.requests.Load()-before, c.want)
		}
	}
}

func TestAQuestionOrAFailureWithTheWrongRoleIsShown(t *testing.T) {
	g := newRig(t, withMCP)
	g.agent = streams(taskEvent("WORKING", ""), asUsers(statusEvent("INPUT_REQUIRED", "Which?")))
	g.do(mcpRequest(sayHello)).toolResult("Which?")
	g.agent = streams(taskEvent("WORKING", ""), asUsers(statusEvent("FAILED", "No quota")))
	g.do(mcpRequest(sayHello)).toolError("No quota")
}

func TestAClosingMessageKeepsTheFileOfAStatus(t *testing.T) {
	g := newRig(t, withMCP)
	status := `{"state":"TASK_STATE_WORKING","message":` + said("AGENT", "f", `{"text":"Drawing"},{"raw":"AAAA","mediaType":"image/png"}`) + `}`
	g.agent = streams(event(result(`{"task":{"id":"T","contextId":"C","status":`+status+`}}`)), messageEvent("Bye"))
	if got := g.do(mcpRequest(sayHello)).toolResult("image/png"); got.output().StructuredContent.Text != "Bye" {
		t.Errorf("the progress report is part of the answer: %v", got)
	}
}

func TestADataURLIsAFile(t *testing.T) {
	g := newRig(t, withMCP)
	g.agent = finished("", `"artifacts":[{"artifactId":"a","parts":[{"url":"data:image/png;base64,/9j/"},{"url":"DATA:,a%20b%","filename":"a b.txt"}]}]`)
	got := g.do(mcpRequest(sayHello, "X-Request-Id", "trace:1"))
	content := got.output().Content
	if content[0].Type != "image" || content[0].MIMEType != "image/png" || string(content[0].Data) != "\xff\xd8\xff" || strings.Count(got.body, "/9j/") != 1 {
		t.Errorf("got %v", got)
	}
	if uri, err := url.Parse(content[1].Resource.URI); err != nil || uri.Path != "/trace:1/1/a b.txt" || !strings.Contains(got.body, `"text":"a b%"`) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestAMessageToATaskHasItsContext(t *testing.T) {
	asking, done := taskIn("INPUT_REQUIRED", "Which?"), `{"task":`+taskIn("COMPLETED", "")+`}`
	t.Run("from the store", func(t *testing.T) {
		g, requests := newRig(t, withMCP, noStreams, isolated), new([]string)
		g.agent = answersInTurn(requests, `{"task":`+asking+`}`, done)
		g.do(mcpRequest(sayHello)).toolResult("Which?")
		g.tool("send_message", `{"message":"red","task_id":"T"}`).toolResult("completed")
		if len(*requests) != 2 || !strings.Contains((*requests)[1], `"contextId":"C","taskId":"T"`) {
			t.Errorf("the agent got %q", *requests)
		}
	})
	t.Run("from the agent", func(t *testing.T) {
		g, requests := newRig(t, withMCP, noStreams), new([]string)
		g.agent = answersInTurn(requests, asking, done)
		g.tool("send_message", `{"message":"red","task_id":"T"}`).toolResult("completed")
		if len(*requests) != 2 || !strings.Contains((*requests)[1], `"contextId":"C","taskId":"T"`) {
			t.Errorf("the agent got %q", *requests)
		}

		g.agent = replies(http.StatusServiceUnavailable, "text/plain", "busy")
		before := g.requests.Load()
		if got := g.tool("send_message", `{"message":"red","task_id":"T"}`).toolError("retry_after"); g.requests.Load() != before+1 || strings.Contains(got.body, "may have run") {
			t.Errorf("a message was sent without its context: %v", got)
		}
	})
}

func TestSloppyArgumentsWithAPlainMeaning(t *testing.T) {
	g := newRig(t, withMCP, noStreams)
	for arguments, parts := range map[string]string{
		`{"message":"a","data":"{\"n\":12345678901234567891}"}`:                     `{"text":"a"},{"data":{"n":12345678901234567891}}`,
		`{"message":"a","files":" [{\"text\":\"b\"}] "}`:                            `{"text":"a"},{"raw":"Yg==","mediaType":"text/plain"}`,
		`{"message":null,"data":{"a":1}}`:                                           `{"data":{"a":1}}`,
		`{"message":"a","files":[{"name":"empty.txt","text":""}]}`:                  `{"text":"a"},{"raw":"","mediaType":"text/plain","filename":"empty.txt"}`,
		`"{\"message\":\"a\"}"`:                                                     `{"text":"a"}`,
		`{"message":"a","data":"","files":"","task_id":"","context_id":null}`:       `{"text":"a"}`,
		`{"message":"a","data":[],"files":{ },"task_id":{},"context_id":[]}`:        `{"text":"a"}`,
		`{"message":"a","data":"{}","files":"[]"}`:                                  `{"text":"a"}`,
		`{"message":"a","data":"null","files":[{},{"name":"","text":"","url":""}]}`: `{"text":"a"}`,
	} {
		var requests []string
		g.agent = answersInTurn(&requests, `{"task":`+taskIn("COMPLETED", "")+`}`)
		g.tool("send_message", arguments).toolResult("completed")
		if len(requests) != 1 || !strings.Contains(requests[0], `"role":"ROLE_USER","parts":[`+parts+`]}`) || strings.Contains(requests[0], "taskId") {
			t.Errorf("%s: the agent got %q", arguments, requests)
		}
	}
	for arguments, params := range map[string]string{`{"page_size":0,"state":"","page_token":null}`: `{"historyLength":0}`, `{"page_size":"5"}`: `{"pageSize":5,"historyLength":0}`} {
		var requests []string
		g.agent = answersInTurn(&requests, `{}`)
		g.tool("list_tasks", arguments).toolResult("no such tasks")
		if !strings.Contains(requests[0], `"params":`+params) {
			t.Errorf("%s: the agent got %q", arguments, requests)
		}
	}
	g.untouched(func() { g.tool("send_message", `{"message":"a","data":"[1]"}`).toolError("data must be a JSON object") })
}

func TestAClientThatAcceptsOneKindOfResponse(t *testing.T) {
	g := newRig(t, withMCP)
	g.agent = streams(taskEvent("WORKING", "half"), statusEvent("COMPLETED", "done"))
	for accept, want := range map[string]string{"application/json": "application/json", "text/event-stream": "text/event-stream", "": "text/event-stream"} {
		got := g.do(mcpRequest(sayHello, "Accept", accept))
		if got.output().StructuredContent.Text != "done" || got.header.Get("Content-Type") != want || json.Valid([]byte(got.body)) != (want == "application/json") {
			t.Errorf("Accept: %s: got %v", accept, got)
		}
	}
}

package mcp_test

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxMessage = 64 << 20

// oneResult is a gateway that admits every call, and answers it with a result.
type oneResult struct {
	tb     testing.TB
	result []byte
	memory *buffer.Account
}

func (oneResult) MayStream() bool         { return false }
func (oneResult) ContextOf(string) string { return "C" }

func (g oneResult) Admit(call *protocol.Call, _ bool) (*upstream.Request, *protocol.Error) {
	call.Endpoint = protocol.Endpoint{Binding: protocol.JSONRPC, Version: protocol.V1, Path: "/"}
	return &upstream.Request{Call: call, HTTP: httptest.NewRequest(http.MethodPost, "/mcp", nil), Memory: g.memory, MaxMessage: maxMessage}, nil
}

func (g oneResult) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	var call struct{ Method protocol.Operation }
	if err := json.Unmarshal(request.Body.Bytes(), &call); err != nil || call.Method != request.Call.Operation {
		g.tb.Errorf("the arguments have made a request that is no JSON, or have changed the method: %s", request.Body.Bytes())
	}
	if request.IsFollowUp {
		return protocol.Errorf(protocol.TaskNotFound, "task not found")
	}
	return to.Receive(upstream.Reply{Message: request.Call.Response(g.result)})
}

func (oneResult) Conclude(_ string, err *protocol.Error) *protocol.Error { return err }

var server = mcp.NewServer(mcp.Config{Card: &a2apb.AgentCard{Name: "A"}, Lists: true, Wait: time.Nanosecond})

func serve(tb testing.TB, w http.ResponseWriter, budget *buffer.Budget, request string, result []byte) {
	memory := budget.Account("alice")
	body := memory.Buffer(buffer.Request, maxMessage)
	_, _ = body.WriteString(request)
	r := httptest.NewRequest(http.MethodPost, "/mcp", nil)
	r.Header = http.Header{"Accept": {"application/json, text/event-stream"}, "Content-Type": {"application/json"}}
	_ = server.Serve(w, r, &mcp.Exchange{Gateway: oneResult{tb, result, &memory}, RequestID: "r1", Body: &body, Memory: &memory, MaxMessage: maxMessage})
	body.Release()
	if budget.Used() != 0 {
		tb.Errorf("%d bytes are still held", budget.Used())
	}
}

func enveloped(result string) []byte {
	return []byte(`{"jsonrpc":"2.0","id":"1","result":` + result + `}`)
}

func toolCall(name, arguments string) string {
	return `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"` + name + `","arguments":` + arguments + `}}`
}

func reply(part string) string {
	return `{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[` + part + `]}}`
}

// FuzzToolCall checks that any request, with any text for a result, gets well-formed events.
func FuzzToolCall(f *testing.F) {
	const task = `{"id":"T","status":{"state":"TASK_STATE_COMPLETED"},"history":[{"role":"ROLE_AGENT","parts":[{"text":"a"}]}],"artifacts":[{"artifactId":"a","parts":[{"raw":"AAAA","mediaType":"image/png"},{"url":"https://a.example/b"}]}]}`
	f.Add(toolCall("send_message", `{"message":"a","data":{"b":1},"files":[{"text":"a","name":"b"},{"base64":"AA=="},{"url":"a:b"}],"task_id":"T"}`), reply(`{"data":{"a":[1]}}`))
	f.Add(toolCall("send_message", `{"message":"a"}`), `{"artifactUpdate":{"taskId":"T","append":true,"artifact":{"parts":[{"text":"a"}]}}}`)
	f.Add(toolCall("send_message", `{"message":"a"}`), reply(`{"raw":1}`))
	f.Add(toolCall("get_task", `{"task_id":"T"}`), task)
	f.Add(toolCall("list_tasks", `{"state":"working","page_size":2}`), `{"tasks":[`+task+`],"nextPageToken":"n"}`)
	f.Add(`{"jsonrpc":"2.0","id":"a","method":"initialize","params":{"protocolVersion":"2025-11-25"}}`, `{}`)
	f.Fuzz(func(t *testing.T, request, result string) {
		w := httptest.NewRecorder()
		serve(t, w, buffer.NewBudget(4*maxMessage, maxMessage), request, enveloped(result))
		for line := range strings.Lines(w.Body.String()) {
			if data, isData := strings.CutPrefix(line, "data: "); isData && !json.Valid([]byte(data)) {
				t.Errorf("an event is no JSON: %s", data)
			}
		}
	})
}

// heapAtWrite is a client that notes the memory in use, and that which is charged, as it gets a result.
type heapAtWrite struct {
	*httptest.ResponseRecorder
	budget        *buffer.Budget
	heap, charged float64
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func (w *heapAtWrite) Write(p []byte) (int, error) {
	w.heap, w.charged = liveHeap(), float64(w.budget.Used())
	runtime.KeepAlive(p)
	return len(p), nil
}

// BenchmarkResultMemory reports the memory that a result holds while its client does not read
// it, as a share of what is charged for it. That has to stay below 1.
func BenchmarkResultMemory(b *testing.B) {
	const size = 4 << 20
	for name, part := range map[string]string{
		"text":   `{"text":"` + strings.Repeat("a", size) + `"}`,
		"markup": `{"text":"` + strings.Repeat("<", size/4) + `"}`,
		"data":   `{"data":[` + strings.Repeat(`"a",`, size/4) + `1]}`,
		"file":   `{"raw":"` + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xff", size))) + `"}`,
		"parts":  strings.Repeat(`{"url":"a:b"},`, size/100) + `{"text":"a"}`,
	} {
		b.Run(name, func(b *testing.B) {
			w, result := &heapAtWrite{ResponseRecorder: httptest.NewRecorder(), budget: buffer.NewBudget(16*maxMessage, maxMessage)}, enveloped(reply(part))
			liveHeap() // which empties the pools, together with the next
			before := liveHeap()
			for b.Loop() {
				serve(b, w, w.budget, toolCall("send_message", `{"message":"a"}`), result)
			}
			b.ReportMetric((w.heap-before)/w.charged, "held/charged")
		})
	}
}

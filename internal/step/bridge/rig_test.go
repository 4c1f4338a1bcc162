package bridge_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/bridge"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const mib = 1 << 20

// agent has one interface. It gives its replies in turn.
type agent struct {
	p.Endpoint
	line    string // the method and path of the last request
	replies []string
	got     []string // the bodies of its requests
	query   string   // of the last one
	// dropsUnknown is the option of the bridge before it.
	dropsUnknown bool
}

func agent1(replies ...string) *agent  { return agentOn(p.JSONRPC, p.V1, replies...) }
func agent03(replies ...string) *agent { return agentOn(p.JSONRPC, p.V03, replies...) }

func agentOn(binding p.Binding, version p.Version, replies ...string) *agent {
	return &agent{Endpoint: p.Endpoint{Binding: binding, Version: version, Path: "/"}, replies: replies}
}

func result(value string) string   { return `{"jsonrpc":"2.0","id":"1","result":` + value + `}` }
func rpcError(value string) string { return `{"jsonrpc":"2.0","id":"1","error":` + value + `}` }

func stream(messages ...string) string {
	return "data: " + strings.Join(messages, "\n\ndata: ") + "\n\n"
}

func (a *agent) serve(w http.ResponseWriter, r *http.Request) error {
	a.line = r.Method + " " + r.URL.RequestURI()
	body, err := io.ReadAll(r.Body)
	a.got, a.query = append(a.got, string(body)), r.URL.RawQuery
	if err != nil || len(a.got) > len(a.replies) {
		return io.ErrUnexpectedEOF
	}
	reply := a.replies[len(a.got)-1]
	if strings.HasPrefix(reply, "data:") {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	_, _ = io.WriteString(w, reply)
	return nil
}

// params returns the parameters of the agent's nth request, as they were written.
func (a *agent) params(t *testing.T, n int) string {
	t.Helper()
	var request struct {
		Params jsontext.Value `json:"params"`
	}
	if n >= len(a.got) {
		t.Fatalf("the agent got only %q", a.got)
	}
	testkit.Must(t, json.Unmarshal([]byte(a.got[n]), &request, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)))
	return string(request.Params)
}

func (a *agent) router() *p.Router {
	endpoints, _ := bridge.Endpoints([]p.Endpoint{a.Endpoint}, true)
	router, _ := p.NewRouter(endpoints, nil)
	return router
}

// client is the receiver of one call.
type client struct {
	upstream.Receiver // a bridge relays nothing
	call              *p.Call
	header            http.Header
	results           []string
	last              string // with its envelope
	err               *p.Error
	budget            *buffer.Budget
	held              int64 // the most that was charged while it took a result
}

func (c *client) Header() http.Header { return c.header }

func (c *client) Receive(reply upstream.Reply) *p.Error {
	c.last = string(reply.Message.Bytes())
	c.results, c.held = append(c.results, string(reply.Message.Body().Raw())), max(c.held, c.budget.Used())
	if !reply.Message.Body().Given() {
		c.results[len(c.results)-1] = "null"
	}
	return nil
}

// wire returns the client's error or its last result, as its binding has it.
func (c *client) wire() string {
	if c.err == nil {
		return c.last
	}
	w := httptest.NewRecorder()
	c.call.WriteError(w, c.err)
	return w.Body.String()
}

// expect fails unless the call succeeded with exactly these results.
func (c *client) expect(t *testing.T, results ...string) {
	t.Helper()
	if got, want := strings.Join(c.results, "\n"), strings.Join(results, "\n"); c.err != nil || got != want {
		t.Errorf("got %+v and\n%.1500s\nwant\n%.1500s", c.err, got, want)
	}
}

func (c *client) expectError(t *testing.T, reason p.Reason, text string) {
	t.Helper()
	if c.err == nil || c.err.Reason != reason || !strings.Contains(c.err.Message, text) {
		t.Errorf("got %.300q and %+v, want %s saying %q", c.results, c.err, reason, text)
	}
}

// request asks for 0.3 if it has one of that version's methods.
func request(method, target, body string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	r.Header.Set("Content-Type", "application/json")
	if strings.Contains(target, "A2AService") {
		r.Header.Set("Content-Type", "application/grpc")
	}
	if !strings.Contains(body, `"method":"tasks/`) && !strings.Contains(body, `"method":"message/`) {
		r.Header.Set("A2A-Version", "1.0")
	}
	return r
}

func decode(router *p.Router, r *http.Request, body string) (*p.Call, *p.Error) {
	call, err := router.Match(r)
	if err == nil {
		_, err = call.Read(r, []byte(body))
	}
	return call, err
}

// call sends a request through the bridge, with the default limits.
func (a *agent) call(t *testing.T, line, body string) *client {
	t.Helper()
	method, target, _ := strings.Cut(line, " ")
	r := request(method, target, body)
	c := &client{header: http.Header{}, budget: buffer.NewBudget(256*mib, 16*mib)}
	memory := c.budget.Account("alice")
	content := memory.Buffer(buffer.Request, 16*mib)
	_, err := content.WriteString(body)
	testkit.Must(t, err)
	request := &upstream.Request{HTTP: r, Body: &content, Memory: &memory, MaxMessage: 64 * mib}
	c.call, c.err = a.router().Match(r)
	if c.err == nil {
		request.Call = c.call
		request.Message, c.err = c.call.Read(r, content.Bytes())
	}
	if c.err == nil {
		c.call.Forward(r)
		c.err = (&bridge.Step{Next: &upstream.Proxy{Next: a.serve}, DropsUnknown: a.dropsUnknown}).Do(request, c)
	}
	content.Release()
	if c.budget.Used() != 0 {
		t.Errorf("%d bytes were not given back", c.budget.Used())
	}
	return c
}

func rpc(method, params string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
}

func (a *agent) rpc(t *testing.T, method, params string) *client {
	t.Helper()
	return a.call(t, "POST /", rpc(method, params))
}

func send(parts string) string { return `{"message":{"messageId":"m","parts":[` + parts + `]}}` }

func task1(state string) string {
	return `{"id":"T","contextId":"C","status":{"state":"TASK_STATE_` + state + `"}}`
}

func task03(state string) string {
	return `{"kind":"task","id":"T","contextId":"C","status":{"state":"` + state + `"}}`
}

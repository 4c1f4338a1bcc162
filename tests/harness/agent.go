package harness

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func init() { slog.SetDefault(slog.New(slog.DiscardHandler)) } // the SDKs log every call

// Agent is a server that checks nothing, and notes every request but those for
// its card. Each SDK's agent echoes a message as an artifact, and for the text
// "wait" works until it is cancelled.
type Agent struct {
	Address string
	server  *http.Server
	Handler http.Handler
	// Open counts the requests that it is still answering.
	Open        atomic.Int64
	CardFetches atomic.Int64
	// Runs counts the messages that its SDK has had it execute.
	Runs atomic.Int64
	// files has the path of each file that it has made.
	files sync.Map
	// Step lets a task for the text "steps" send its next artifact.
	Step chan struct{}

	mu     sync.Mutex
	Card   string
	Script http.HandlerFunc
	admits func(*http.Request) bool // nil for every request
	seen   []Seen
	count  int
}

type Seen struct {
	*http.Request
	Body string
}

func NewAgent(t *testing.T) *Agent {
	a := &Agent{Address: testkit.FreeAddress(t), Step: make(chan struct{})}
	a.SetCard(nil)
	t.Cleanup(a.Stop)
	return a
}

func (a *Agent) Listen(t *testing.T) *Agent {
	listener, err := net.Listen("tcp", a.Address)
	Must(t, err)
	server := &http.Server{Handler: a, ReadHeaderTimeout: time.Minute, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	a.server = server
	go func() { _ = server.Serve(listener) }()
	return a
}

func (a *Agent) Stop() {
	if a.server != nil {
		_ = a.server.Close()
	}
}

func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	a.mu.Lock()
	card, script, admits := a.Card, a.Script, a.admits
	if r.URL.Path != CardPath {
		a.count++
		a.seen = append(a.seen[max(0, len(a.seen)-100):], Seen{r.Clone(context.Background()), string(body)})
	}
	a.mu.Unlock()

	if admits != nil && !admits(r) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="inner sanctum"`)
		http.Error(w, "refused by the inner sanctum", http.StatusUnauthorized)
		return
	}
	if r.URL.Path == CardPath {
		a.CardFetches.Add(1)
		_, _ = io.WriteString(w, card)
		return
	}
	a.Open.Add(1)
	defer a.Open.Add(-1)
	if script != nil {
		script(w, r)
	} else {
		a.Handler.ServeHTTP(w, r)
	}
}

func (a *Agent) Requests() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.count
}

func (a *Agent) Last() Seen {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.seen[len(a.seen)-1]
}

// Untouched fails the test if the agent gets a request during do.
func (a *Agent) Untouched(t *testing.T, do func()) {
	t.Helper()
	before := a.Requests()
	do()
	if a.Requests() != before {
		t.Errorf("a refused request reached the agent: %s %.300s", a.Last().URL, a.Last().Body)
	}
}

// SetScript answers in the SDK's place, for faults that it would not make.
func (a *Agent) SetScript(script http.HandlerFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Script = script
}

// Demand has the agent answer 401 to any other request, even one for its card.
func (a *Agent) Demand(admits func(*http.Request) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.admits = admits
}

// EchoingAgent knows every task. It names a new one after the message's text, and puts it in
// the message's context as that is spelled, or else in one of the same name. For the text
// "reply" it makes no task.
func EchoingAgent(t *testing.T) *Agent {
	a := GoAgent(t)
	var contexts sync.Map
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		call := ReadCall(r)
		task := func(id string) Fields {
			context, _ := contexts.Load(id)
			return Fields{"id": id, "contextId": context, "status": Fields{"state": "TASK_STATE_COMPLETED"}}
		}
		result, message := task(call.Params.ID), call.Params.Message
		switch {
		case message.Parts == nil:
		case message.Parts[0].Text == "reply":
			result = Fields{"message": Fields{"messageId": "r", "contextId": message.ContextID, "role": "ROLE_AGENT", "parts": []Fields{{"text": "yes"}}}}
		default:
			contexts.Store(message.Parts[0].Text, cmp.Or(message.ContextID, message.Parts[0].Text))
			result = Fields{"task": task(message.Parts[0].Text)}
		}
		response := ToJSON(Fields{"jsonrpc": "2.0", "id": call.ID, "result": result})
		if call.Method == "SendStreamingMessage" {
			w.Header().Set("Content-Type", "text/event-stream")
			response = "data: " + response + "\n\n"
		}
		_, _ = io.WriteString(w, response)
	})
	return a
}

// Identity returns the headers that the agent last got.
func (a *Agent) Identity() string {
	h := a.Last().Header
	return strings.Join(slices.Concat(h.Values("X-A2A-Caller"), h.Values("X-A2A-Scheme"), h.Values("X-A2A-Scopes")), "|")
}

// Issuer returns the issuers that the agent last got.
func (a *Agent) Issuer() string { return strings.Join(a.Last().Header.Values("X-A2A-Issuer"), "|") }

// Answers makes the agent give one answer to everything.
func (a *Agent) Answers(status int, mediaType, body string) {
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

// serveFile answers a request for the file that a task for the text "file" has made.
func (a *Agent) serveFile(w http.ResponseWriter, r *http.Request) {
	if _, made := a.files.Load(r.URL.Path); !made {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, "report.txt", time.Time{}, strings.NewReader("The report."))
}

func (a *Agent) IdentityToken() string {
	return strings.Join(a.Last().Header.Values("X-A2A-Identity"), ",")
}

// Hold keeps each request from the SDK until release is called. It tells of its arrival.
func (a *Agent) Hold() (arrived <-chan struct{}, release func()) {
	arrivals, released := make(chan struct{}, 1), make(chan struct{})
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		arrivals <- struct{}{}
		select {
		case <-released:
			a.Handler.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
	return arrivals, func() {
		a.SetScript(nil)
		close(released)
	}
}

// withGRPCPort serves the agent at a second address, as SDKs do that have gRPC apart.
func (a *Agent) withGRPCPort(t *testing.T) string {
	server := httptest.NewUnstartedServer(a)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(func() { _ = server.Config.Close() })
	return "h2c://" + server.Listener.Addr().String()
}

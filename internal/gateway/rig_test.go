package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddyserver/certmagic"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const (
	mib      = 1 << 20
	aliceKey = "alice-key-4f1c9a"
	bobKey   = "bob-key-77d0e2"

	card = `{"name":"A","description":"a","version":"1","defaultInputModes":["text/plain"],"defaultOutputModes":["text/plain"],
		"supportedInterfaces":[{"url":"http://localhost/rpc","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
		"capabilities":{"streaming":true,"extendedAgentCard":true},"skills":[{"id":"s","name":"s","description":"s","tags":["s"]}]}`
	task = `{"id":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING"}}`
)

// rig is a gateway in this process, before a scripted agent.
type rig struct {
	*Gateway
	t        testing.TB
	agent    upstream.Next
	requests atomic.Int64 // that reached the agent
	stores   Stores
	// unload ends the gateway's config.
	unload func()
}

// native has the agent speak every binding, and bridged only 1.0 JSON-RPC.
func native(c *Config) {
	c.Interfaces = []protocol.Endpoint{
		{Binding: protocol.JSONRPC, Version: protocol.V1, Path: "/rpc"}, {Binding: protocol.GRPC, Version: protocol.V1},
		{Binding: protocol.REST, Version: protocol.V1, Path: "/rpc"}, {Binding: protocol.REST, Version: protocol.V03, Path: "/old"},
	}
}

func bridged(c *Config) { c.Bridge = true }
func isolated(c *Config) {
	c.Retention = time.Hour
}

func deduplicated(c *Config) { c.Deduplicate = time.Hour }

func newRig(t *testing.T, options ...func(*Config)) *rig {
	t.Parallel()
	owners, err := store.OpenFile(t.TempDir()+"/owners.db", zap.NewNop)
	testkit.Must(t, err)
	return newRigOn(t, owners, options...)
}

// eachStore runs a test on a gateway that isolates tasks, with each kind of store.
func eachStore(t *testing.T, test func(*testing.T, *rig), options ...func(*Config)) {
	options = append([]func(*Config){native, isolated}, options...)
	t.Run("file", func(t *testing.T) { test(t, newRig(t, options...)) })
	t.Run("Redis", func(t *testing.T) {
		t.Parallel()
		owners, err := store.OpenRedis(store.RedisConfig{URL: "redis://" + testkit.StartRedis(t, "--appendonly", "no").Address}, zap.NewNop)
		testkit.Must(t, err)
		owners.StartSweeping()
		test(t, newRigOn(t, owners, options...))
	})
}

func newRigOn(t testing.TB, owners store.Owners, options ...func(*Config)) *rig {
	t.Cleanup(func() { testkit.Must(t, owners.Close()) })
	cipher, err := sealed.LoadCipher(t.Context(), &certmagic.FileStorage{Path: t.TempDir()}, "key")
	testkit.Must(t, err)
	open := func(context.Context) (store.Owners, *sealed.Cipher, error) { return owners, cipher, nil }
	return newRigWith(t, Stores{Owners: owners, Cipher: cipher, Counter: store.NewMemory(), OpenForRelay: open, HasCipher: func(context.Context) bool { return true }}, options...)
}

func newRigWith(t testing.TB, stores Stores, options ...func(*Config)) *rig {
	keys, err := authn.NewAPIKey(authn.APIKeyConfig{Keys: []authn.Account{{Caller: "alice", Secret: aliceKey}, {Caller: "bob", Secret: bobKey}}})
	testkit.Must(t, err)
	ring, err := keyring.Fixed([]keyring.Key{{JWK: testkit.Key(0, "k1")}}, time.Now())
	testkit.Must(t, err)
	config := Config{
		Config: snapshot.Config{
			PublicURL: &url.URL{Scheme: "https", Host: "agent.test"}, Card: &cardcache.Source{Location: testkit.WriteFile(t, "card.json", card)},
			Auth: authn.Rules{Schemes: map[string]authn.Scheme{"partners": keys}}, JWKSPath: "/jwks", GRPCReachable: true, Logger: zap.NewNop(),
		},
		Name: "a", Refresh: time.Hour, ExtendedFromAgent: true, Keys: ring, OnFault: func(Fault) {}, Recent: new(Recent),
		Calls: quota.OpenLimit{What: "calls", Local: new(quota.Tally)}, Streams: quota.OpenLimit{What: "streams", Local: new(quota.Tally)},
		WaitForIDs: time.Hour, Unsaved: new(quota.Tally), MaxTasks: 1 << 20, Fullest: new(ledger.Fullest),
		ListPatience: list.Patience{Task: time.Hour, Refresh: time.Hour, List: time.Hour},
		Watch:        new(Watch), Successors: func() []*Gateway { return nil },
		MaxBody: mib, Budget: buffer.NewBudget(16*mib, mib),
	}
	for _, option := range options {
		option(&config)
	}
	ctx, unload := context.WithCancel(t.Context())
	t.Cleanup(unload)
	g, err := New(ctx, config)
	testkit.Must(t, err)
	testkit.Must(t, g.Start(ctx, stores))
	t.Cleanup(func() {
		testkit.Eventually(t, "all memory and calls to be given back", func() bool {
			return g.Budget.Used() == 0 && g.Calls.Local.Total()+g.Streams.Local.Total() == 0
		})
	})
	return &rig{Gateway: g, t: t, stores: stores, unload: unload, agent: replies(http.StatusOK, "application/json", result(`{"task":`+strings.Replace(task, "WORKING", "INPUT_REQUIRED", 1)+`}`))}
}

func result(value string) string { return `{"jsonrpc":"2.0","id":"1","result":` + value + `}` }
func event(data string) string   { return "data: " + data + "\n\n" }

// replies is an agent that reads the request, and writes a response piece by piece.
func replies(status int, mediaType string, pieces ...string) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", mediaType)
		w.WriteHeader(status)
		for _, piece := range pieces {
			if _, err := io.WriteString(w, piece); err != nil {
				panic(http.ErrAbortHandler) // as a proxy does
			}
			w.(http.Flusher).Flush()
		}
		return nil
	}
}

// thenDies is an agent whose response breaks off.
func thenDies(agent upstream.Next) upstream.Next {
	return func(w http.ResponseWriter, r *http.Request) error {
		_ = agent(w, r)
		panic(http.ErrAbortHandler)
	}
}

func send(text string) string {
	return `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"` + text + `"}]}}`
}

func rpc(method, params string) string {
	return `{"jsonrpc":"2.0","id":7,"method":"` + method + `","params":` + params + `}`
}

// request is a 1.0 request of alice's, unless the headers say otherwise.
func request(line string, body io.Reader, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, body)
	mediaType := "application/json"
	if strings.Contains(target, "A2AService") {
		mediaType, r.ProtoMajor = "application/grpc", 2
	}
	headers = append([]string{"A2A-Version", "1.0", "X-API-Key", aliceKey, "X-Request-Id", "r1", "Content-Type", mediaType}, headers...)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

// outcome is all that became of a request.
type outcome struct {
	Record
	t       testing.TB
	status  int
	header  http.Header // with the trailers
	body    string
	aborted bool
}

func (o outcome) String() string {
	return fmt.Sprintf("%d %v %.700s (aborted: %t)", o.status, o.header, o.body, o.aborted)
}

func (o outcome) expect(status int, texts ...string) outcome {
	o.t.Helper()
	if status == http.StatusOK && len(texts) == 0 && testkit.IsRPCError(o.body) {
		o.t.Errorf("got the error %v", o)
	}
	for _, text := range append(texts, "") {
		if o.status != status || !strings.Contains(o.body, text) {
			o.t.Errorf("got %v, want %d with %q", o, status, text)
			break
		}
	}
	return o
}

func (g *rig) serve(w http.ResponseWriter, r *http.Request) (o outcome) {
	o.t = g.t
	defer func() {
		if panicked := recover(); panicked == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			o.aborted = true
		} else if panicked != nil {
			panic(panicked)
		}
	}()
	g.Serve(w, r, netip.MustParseAddr("192.0.2.1"), &o.Record, func(w http.ResponseWriter, r *http.Request) error {
		g.requests.Add(1)
		return g.agent(w, r)
	})
	return o
}

func (g *rig) do(r *http.Request) outcome {
	w := httptest.NewRecorder()
	o := g.serve(w, r)
	response := w.Result()
	defer response.Body.Close()
	o.status, o.header, o.body = w.Code, response.Header, w.Body.String()
	for name, values := range response.Trailer {
		o.header[name] = values
	}
	return o
}

func (g *rig) call(line, body string, headers ...string) outcome {
	return g.do(request(line, strings.NewReader(body), headers...))
}

// untouched fails the test if the agent gets a request during do.
func (g *rig) untouched(do func()) {
	g.t.Helper()
	before := g.requests.Load()
	do()
	if g.requests.Load() != before {
		g.t.Error("a refused request reached the agent")
	}
}

// stall is a client that stops: as a body, it sends no more, and as a response
// writer, it takes nothing. It closes reached when the gateway has got that far.
type stall struct {
	*httptest.ResponseRecorder
	ctx     context.Context
	reached chan struct{}
}

func (s stall) Read([]byte) (int, error) { return s.Write(nil) }

func (s stall) WriteString(string) (int, error) { return s.Write(nil) }

func (s stall) Write([]byte) (int, error) {
	if s.ctx.Err() == nil {
		close(s.reached)
	}
	<-s.ctx.Done()
	return 0, io.ErrClosedPipe
}

// background starts a call, and reports whether it stalls or ends.
func (g *rig) background(call func(stall)) (stalled bool) {
	s, ended := stall{httptest.NewRecorder(), g.t.Context(), make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(ended)
		call(s)
	}()
	select {
	case <-s.reached:
		return true
	case <-ended:
		return false
	}
}

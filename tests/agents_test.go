package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	legacy "github.com/a2aproject/a2a-go/a2a"
	legacygrpc "github.com/a2aproject/a2a-go/a2agrpc"
	legacysrv "github.com/a2aproject/a2a-go/a2asrv"
	"github.com/a2aproject/a2a-go/a2asrv/eventqueue"
	legacypush "github.com/a2aproject/a2a-go/a2asrv/push"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/push"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func init() { slog.SetDefault(slog.New(slog.DiscardHandler)) } // the SDKs log every call

// fields are those of a card.
type fields = map[string]any

// agent is a server that checks nothing, and notes every request but those for
// its card. Each SDK's agent echoes a message as an artifact, and for the text
// "wait" works until it is cancelled.
type agent struct {
	address string
	server  *http.Server
	handler http.Handler
	// open counts the requests that it is still answering.
	open        atomic.Int64
	cardFetches atomic.Int64
	// runs counts the messages that its SDK has had it execute.
	runs atomic.Int64
	// files has the path of each file that it has made.
	files sync.Map
	// step lets a task for the text "steps" send its next artifact.
	step chan struct{}

	mu     sync.Mutex
	card   string
	script http.HandlerFunc
	admits func(*http.Request) bool // nil for every request
	seen   []seen
	count  int
}

type seen struct {
	*http.Request
	body string
}

func newAgent(t *testing.T) *agent {
	a := &agent{address: testkit.FreeAddress(t), step: make(chan struct{})}
	a.setCard(nil)
	t.Cleanup(a.stop)
	return a
}

func (a *agent) listen(t *testing.T) *agent {
	listener, err := net.Listen("tcp", a.address)
	must(t, err)
	server := &http.Server{Handler: a, ReadHeaderTimeout: time.Minute, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	a.server = server
	go func() { _ = server.Serve(listener) }()
	return a
}

func (a *agent) stop() {
	if a.server != nil {
		_ = a.server.Close()
	}
}

func (a *agent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	a.mu.Lock()
	card, script, admits := a.card, a.script, a.admits
	if r.URL.Path != cardPath {
		a.count++
		a.seen = append(a.seen[max(0, len(a.seen)-100):], seen{r.Clone(context.Background()), string(body)})
	}
	a.mu.Unlock()

	if admits != nil && !admits(r) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="inner sanctum"`)
		http.Error(w, "refused by the inner sanctum", http.StatusUnauthorized)
		return
	}
	if r.URL.Path == cardPath {
		a.cardFetches.Add(1)
		_, _ = io.WriteString(w, card)
		return
	}
	a.open.Add(1)
	defer a.open.Add(-1)
	if script != nil {
		script(w, r)
	} else {
		a.handler.ServeHTTP(w, r)
	}
}

func (a *agent) requests() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.count
}

func (a *agent) last() seen {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.seen[len(a.seen)-1]
}

// untouched fails the test if the agent gets a request during do.
func (a *agent) untouched(t *testing.T, do func()) {
	t.Helper()
	before := a.requests()
	do()
	if a.requests() != before {
		t.Errorf("a refused request reached the agent: %s %.300s", a.last().URL, a.last().body)
	}
}

// setScript answers in the SDK's place, for faults that it would not make.
func (a *agent) setScript(script http.HandlerFunc) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.script = script
}

// demand has the agent answer 401 to any other request, even one for its card.
func (a *agent) demand(admits func(*http.Request) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.admits = admits
}

func (a *agent) setDocument(card string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.card = card
}

func (a *agent) setCard(changes fields) { a.setDocument(a.cardWith(changes)) }

func (a *agent) at(binding, path string) fields {
	url := "http://" + a.address + path
	if binding == "GRPC" {
		url = a.address
	}
	return fields{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
}

// cardWith returns a 1.0 card with three bindings. A nil change removes a field.
func (a *agent) cardWith(changes fields) string {
	card := fields{
		"name": "Test Agent", "description": "Echoes.", "version": "1",
		"supportedInterfaces": []fields{a.at("JSONRPC", "/rpc"), a.at("HTTP+JSON", "/rest"), a.at("GRPC", "")},
		"capabilities":        fields{"streaming": true, "pushNotifications": true, "extendedAgentCard": true},
		"defaultInputModes":   []string{"text/plain"}, "defaultOutputModes": []string{"text/plain"},
		"skills": []fields{skill("echo")},
	}
	maps.Copy(card, changes)
	maps.DeleteFunc(card, func(_ string, value any) bool { return value == nil })
	return toJSON(card)
}

func toJSON(value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

func needs(scheme string, scopes ...string) []fields {
	return []fields{{"schemes": fields{scheme: fields{"list": append([]string{}, scopes...)}}}}
}

// skill is for partners with the scopes, if there are any.
func skill(id string, scopes ...string) fields {
	s := fields{"id": id, "name": id, "description": id, "tags": []string{id}}
	if scopes != nil {
		s["securityRequirements"] = needs("partners", scopes...)
	}
	return s
}

func (a *agent) extendedCard() string {
	return a.cardWith(fields{"skills": []fields{skill("echo"), skill("members"), skill("admin", "admin")}})
}

// bothVersions are the lines that publish all that goAgent speaks.
const bothVersions = `
	interface JSONRPC 1.0 /rpc
	interface HTTP+JSON 1.0 /rest
	interface GRPC 1.0
	interface JSONRPC 0.3 /rpc03
	interface HTTP+JSON 0.3 /rest03
	interface GRPC 0.3
`

// goAgent is on a2a-go 2. Its card lists 1.0; it speaks 0.3 too.
func goAgent(t *testing.T) *agent { return idleGoAgent(t).listen(t) }

func idleGoAgent(t *testing.T) *agent {
	a := newAgent(t)
	var extended a2a.AgentCard
	must(t, json.Unmarshal([]byte(a.extendedCard()), &extended))
	everyone := func(context.Context) (string, error) { return "everyone", nil }
	handler := a2asrv.NewHandler(a,
		a2asrv.WithTaskStore(taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{Authenticator: everyone})),
		a2asrv.WithPushNotifications(push.NewInMemoryStore(), loopbackSender{}), a2asrv.WithExtendedAgentCard(&extended))
	grpcServer := grpc.NewServer(grpc.MaxRecvMsgSize(64 << 20))
	a2agrpc.NewHandler(handler).RegisterWith(grpcServer)
	grpc03.NewHandler(handler).RegisterWith(grpcServer)

	mux := http.NewServeMux()
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(handler))
	mux.Handle("/rest/", http.StripPrefix("/rest", a2asrv.NewRESTHandler(handler)))
	mux.Handle("/tenants/", http.StripPrefix("/tenants", a2asrv.NewTenantRESTHandler("/{*}", handler)))
	mux.Handle("/rpc03", a2av0.NewJSONRPCHandler(handler))
	mux.Handle("/rest03/", http.StripPrefix("/rest03", a2av0.NewRESTHandler(handler)))
	mux.HandleFunc("/files/", a.serveFile)
	mux.Handle("/lf.a2a.v1.A2AService/", grpcServer)
	mux.Handle("/a2a.v1.A2AService/", grpcServer)
	a.handler = mux
	return a
}

// loopbackSender delivers only to the tests' own listeners.
type loopbackSender struct{}

func (loopbackSender) SendPush(ctx context.Context, config *a2a.PushConfig, event a2a.Event) error {
	if !strings.HasPrefix(config.URL, "http://127.0.0.1:") {
		return nil
	}
	return push.NewHTTPPushSender(&push.HTTPSenderConfig{AllowPrivateNetworks: true}).SendPush(ctx, config, event)
}

func (a *agent) Execute(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		a.runs.Add(1)
		text := task.Message.Parts[0].Text()
		if text == "leak in an error" {
			yield(nil, fmt.Errorf("%w: the card %s was declined", a2a.ErrInvalidParams, planted))
			return
		}
		if text == "reply" {
			reply := a2a.NewMessage(a2a.MessageRoleAgent, task.Message.Parts...)
			reply.ContextID = task.ContextID
			yield(reply, nil)
			return
		}
		if task.StoredTask == nil && !yield(a2a.NewSubmittedTask(task, task.Message), nil) {
			return
		}
		if !yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateWorking, nil), nil) {
			return
		}
		switch text {
		case "leak":
			if !leak(task, yield) {
				return
			}
		case "wait":
			<-ctx.Done()
			return
		case "fail":
			yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateFailed, nil), nil)
			return
		case "ask":
			yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateInputRequired, a2a.NewMessageForTask(a2a.MessageRoleAgent, task, a2a.NewTextPart("Which one?"))), nil)
			return
		case "file":
			path := "/files/" + string(task.TaskID) + "/report.txt"
			a.files.Store(path, true)
			yield(a2a.NewArtifactEvent(task, a2a.NewFileURLPart(a2a.URL("http://"+a.address+path), "text/plain")), nil)
		case "steps":
			for range 2 {
				select {
				case <-ctx.Done():
					return
				case <-a.step:
					yield(a2a.NewArtifactEvent(task, a2a.NewTextPart("step")), nil)
				}
			}
		default:
			echo := a2a.NewArtifactEvent(task, task.Message.Parts...)
			echo.Artifact.Metadata, echo.Artifact.Extensions = task.Message.Metadata, task.Message.Extensions
			yield(echo, nil)
		}
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
	}
}

func (*agent) Cancel(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCanceled, nil), nil)
	}
}

// goAgent03 is on a2a-go 0.3, and publishes a 0.3 card for JSON-RPC.
func goAgent03(t *testing.T) *agent {
	a := newAgent(t)
	card := legacy.AgentCard{
		Name: "Test Agent", Description: "Echoes.", Version: "1", ProtocolVersion: "0.3.0",
		URL: "http://localhost:" + port(a.address) + "/rpc", PreferredTransport: legacy.TransportProtocolJSONRPC,
		Capabilities:      legacy.AgentCapabilities{Streaming: true, PushNotifications: true},
		DefaultInputModes: []string{"text"}, DefaultOutputModes: []string{"text"}, SupportsAuthenticatedExtendedCard: true,
		Skills: []legacy.AgentSkill{{ID: "echo", Name: "echo", Description: "echo"}},
	}
	a.setDocument(toJSON(card))
	card.Skills = append(slices.Clone(card.Skills), legacy.AgentSkill{ID: "members", Name: "members", Description: "members"},
		legacy.AgentSkill{ID: "admin", Name: "admin", Description: "admin", Security: []legacy.SecurityRequirements{{"partners": {"admin"}}}})

	handler := legacysrv.NewHandler(executor03{a}, legacysrv.WithExtendedAgentCard(&card), legacysrv.WithTaskStore(new(tasks03)),
		legacysrv.WithPushNotifications(legacypush.NewInMemoryStore(), loopbackSender03{}))
	grpcServer := grpc.NewServer()
	legacygrpc.NewHandler(handler).RegisterWith(grpcServer)
	mux := http.NewServeMux()
	mux.Handle("/rpc", legacysrv.NewJSONRPCHandler(handler))
	mux.Handle("/a2a.v1.A2AService/", grpcServer)
	a.handler = mux
	return a.listen(t)
}

// executor03 gives a 0.3 agent the behaviour of the 1.0 one.
type executor03 struct{ *agent }

func (e executor03) Execute(ctx context.Context, request *legacysrv.RequestContext, queue eventqueue.Queue) error {
	if text, _ := request.Message.Parts[0].(legacy.TextPart); text.Text != "wait" {
		return run03(ctx, request, queue, e.agent.Execute)
	}
	// A 0.3 subscriber is told only of what happens next, so something has to.
	err := queue.Write(ctx, legacy.NewSubmittedTask(request, request.Message))
	for ; err == nil && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		err = queue.Write(ctx, legacy.NewStatusUpdateEvent(request, legacy.TaskStateWorking, nil))
	}
	return nil
}

func (e executor03) Cancel(ctx context.Context, request *legacysrv.RequestContext, queue eventqueue.Queue) error {
	return run03(ctx, request, queue, e.agent.Cancel)
}

func run03(ctx context.Context, request *legacysrv.RequestContext, queue eventqueue.Queue, run func(context.Context, *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error]) error {
	message, _ := a2av0.ToV1Message(request.Message)
	stored, _ := a2av0.ToV1Task(request.StoredTask)
	for event := range run(ctx, &a2asrv.ExecutorContext{Message: message, StoredTask: stored, TaskID: a2a.TaskID(request.TaskID), ContextID: request.ContextID}) {
		converted, _ := a2av0.FromV1Event(event)
		if err := queue.Write(ctx, converted); err != nil {
			return err
		}
	}
	return nil
}

// tasks03 lists everyone's tasks, which the SDK's own store cannot be made to do.
type tasks03 struct{ sync.Map }

func (s *tasks03) Save(_ context.Context, task *legacy.Task, _ legacy.Event, _ *legacy.Task, version legacy.TaskVersion) (legacy.TaskVersion, error) {
	s.Store(task.ID, toJSON(task))
	return version, nil
}

func (s *tasks03) Get(_ context.Context, id legacy.TaskID) (task *legacy.Task, _ legacy.TaskVersion, _ error) {
	stored, ok := s.Load(id)
	if !ok {
		return nil, legacy.TaskVersionMissing, legacy.ErrTaskNotFound
	}
	err := json.Unmarshal([]byte(stored.(string)), &task)
	return task, legacy.TaskVersionMissing, err
}

// List has pages of two, so that every list takes several.
func (s *tasks03) List(ctx context.Context, r *legacy.ListTasksRequest) (*legacy.ListTasksResponse, error) {
	page := new(legacy.ListTasksResponse)
	for id := range s.Range {
		if task, _, _ := s.Get(ctx, id.(legacy.TaskID)); string(task.ID) > r.PageToken && (r.ContextID == "" || r.ContextID == task.ContextID) {
			page.Tasks = append(page.Tasks, task)
		}
	}
	slices.SortFunc(page.Tasks, func(a, b *legacy.Task) int { return strings.Compare(string(a.ID), string(b.ID)) })
	if len(page.Tasks) > 2 {
		page.Tasks, page.NextPageToken = page.Tasks[:2], string(page.Tasks[1].ID)
	}
	return page, nil
}

// loopbackSender03 is loopbackSender for the 0.3 SDK.
type loopbackSender03 struct{}

func (loopbackSender03) SendPush(ctx context.Context, config *legacy.PushConfig, task *legacy.Task) error {
	if !strings.HasPrefix(config.URL, "http://127.0.0.1:") {
		return nil
	}
	return legacypush.NewHTTPPushSender(nil).SendPush(ctx, config, task)
}

// jsAgent returns the address of an agent on the JavaScript SDK.
func jsAgent(t *testing.T, version string, bindings ...string) string {
	address := testkit.FreeAddress(t)
	node(t, address, append([]string{"agent.mjs", version, port(address)}, bindings...)...)
	return address
}

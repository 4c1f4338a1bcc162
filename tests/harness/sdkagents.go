package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"sync"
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
	"github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/push"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// GoAgent is on a2a-go 2. Its card lists 1.0; it speaks 0.3 too.
func GoAgent(t *testing.T) *Agent { return IdleGoAgent(t).Listen(t) }

func IdleGoAgent(t *testing.T) *Agent {
	a := NewAgent(t)
	var extended a2a.AgentCard
	Must(t, json.Unmarshal([]byte(a.ExtendedCard()), &extended))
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
	a.Handler = mux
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

func (a *Agent) Execute(ctx context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		a.Runs.Add(1)
		text := task.Message.Parts[0].Text()
		if text == "leak in an error" {
			yield(nil, fmt.Errorf("%w: the card %s was declined", a2a.ErrInvalidParams, Planted))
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
			yield(a2a.NewArtifactEvent(task, a2a.NewFileURLPart(a2a.URL("http://"+a.Address+path), "text/plain")), nil)
		case "steps":
			for range 2 {
				select {
				case <-ctx.Done():
					return
				case <-a.Step:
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

func (*Agent) Cancel(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCanceled, nil), nil)
	}
}

// GoAgent03 is on a2a-go 0.3, and publishes a 0.3 card for JSON-RPC.
func GoAgent03(t *testing.T) *Agent {
	a := NewAgent(t)
	card := legacy.AgentCard{
		Name: "Test Agent", Description: "Echoes.", Version: "1", ProtocolVersion: "0.3.0",
		URL: "http://localhost:" + Port(a.Address) + "/rpc", PreferredTransport: legacy.TransportProtocolJSONRPC,
		Capabilities:      legacy.AgentCapabilities{Streaming: true, PushNotifications: true},
		DefaultInputModes: []string{"text"}, DefaultOutputModes: []string{"text"}, SupportsAuthenticatedExtendedCard: true,
		Skills: []legacy.AgentSkill{{ID: "echo", Name: "echo", Description: "echo"}},
	}
	a.SetDocument(ToJSON(card))
	card.Skills = append(slices.Clone(card.Skills), legacy.AgentSkill{ID: "members", Name: "members", Description: "members"},
		legacy.AgentSkill{ID: "admin", Name: "admin", Description: "admin", Security: []legacy.SecurityRequirements{{"partners": {"admin"}}}})

	handler := legacysrv.NewHandler(executor03{a}, legacysrv.WithExtendedAgentCard(&card), legacysrv.WithTaskStore(new(tasks03)),
		legacysrv.WithPushNotifications(legacypush.NewInMemoryStore(), loopbackSender03{}))
	grpcServer := grpc.NewServer()
	legacygrpc.NewHandler(handler).RegisterWith(grpcServer)
	mux := http.NewServeMux()
	mux.Handle("/rpc", legacysrv.NewJSONRPCHandler(handler))
	mux.Handle("/a2a.v1.A2AService/", grpcServer)
	a.Handler = mux
	return a.Listen(t)
}

// executor03 gives a 0.3 agent the behaviour of the 1.0 one.
type executor03 struct{ *Agent }

func (e executor03) Execute(ctx context.Context, request *legacysrv.RequestContext, queue eventqueue.Queue) error {
	if text, _ := request.Message.Parts[0].(legacy.TextPart); text.Text != "wait" {
		return run03(ctx, request, queue, e.Agent.Execute)
	}
	// A 0.3 subscriber is told only of what happens next, so something has to.
	err := queue.Write(ctx, legacy.NewSubmittedTask(request, request.Message))
	for ; err == nil && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		err = queue.Write(ctx, legacy.NewStatusUpdateEvent(request, legacy.TaskStateWorking, nil))
	}
	return nil
}

func (e executor03) Cancel(ctx context.Context, request *legacysrv.RequestContext, queue eventqueue.Queue) error {
	return run03(ctx, request, queue, e.Agent.Cancel)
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
	s.Store(task.ID, ToJSON(task))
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

// JSAgent returns the address of an agent on the JavaScript SDK.
func JSAgent(t *testing.T, version string, bindings ...string) string {
	address := testkit.FreeAddress(t)
	node(t, address, append([]string{"agent.mjs", version, Port(address)}, bindings...)...)
	return address
}

// GoAgent1 is GoAgent with nothing but 1.0 JSON-RPC.
func GoAgent1(t *testing.T) *Agent {
	a := IdleGoAgent(t)
	all := a.Handler
	a.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/rpc" {
			t.Errorf("the agent was asked at %s", r.URL)
		}
		all.ServeHTTP(w, r)
	})
	a.SetCard(Fields{"supportedInterfaces": []Fields{a.At("JSONRPC", "/rpc")}})
	return a.Listen(t)
}

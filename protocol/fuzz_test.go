package protocol_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03server "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"google.golang.org/grpc"

	. "github.com/caddya2a/caddy-a2a/protocol"
)

func seed(f *testing.F, keep func(example) bool) {
	for _, e := range slices.Concat(accepted, refused) {
		if keep(e) && len(e.body) < 1000 {
			f.Add(e.method, e.target, e.version, e.body)
		}
	}
}

// fuzzed returns nil for a request that an HTTP server would not have parsed.
func fuzzed(method, target, version, body string) *http.Request {
	r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(method + " " + target + " HTTP/1.1\r\nHost: a\r\n\r\n")))
	if err != nil || strings.ContainsAny(method+target, "\r\n") {
		return nil
	}
	if version != "absent" {
		r.Header.Set("A2A-Version", version)
	}
	r.Header.Set("Content-Type", "application/json")
	if strings.Contains(target, "A2AService") {
		r.Header.Set("Content-Type", "application/grpc")
		r.ProtoMajor = 2
	}
	r.Body = io.NopCloser(strings.NewReader(body))
	return r
}

// fuzzClassify checks that every refusal is well formed, and that an accepted
// request still means the same once it has been forwarded.
func fuzzClassify(f *testing.F, binding Binding) {
	seed(f, func(e example) bool { call, _ := router.Match(e.request()); return call.Binding == binding })
	f.Fuzz(func(t *testing.T, method, target, version, body string) {
		r := fuzzed(method, target, version, body)
		if r == nil {
			return
		}
		call, err := classify(r, body)
		if err != nil {
			w := httptest.NewRecorder()
			call.WriteError(w, err)
			answer := bytes.TrimPrefix(w.Body.Bytes(), []byte("data: "))
			if call.Binding == GRPC && w.Header().Get("Grpc-Status") == "" || call.Binding != GRPC && !json.Valid(answer) {
				t.Fatalf("malformed refusal: %v %q", w.Header(), answer)
			}
			return
		}
		if call.Binding != GRPC && body != "" && !json.Valid([]byte(body)) {
			t.Fatal("accepted a body that is not JSON")
		}
		call.Forward(r)
		if again, err := classify(r, body); err != nil || summary(again) != summary(call) || again.Version != call.Version {
			t.Fatalf("was %q, and is %q, %v after forwarding as %s", summary(call), summary(again), err, r.URL)
		}
	})
}

func FuzzJSONRPC(f *testing.F) { fuzzClassify(f, JSONRPC) }
func FuzzREST(f *testing.F)    { fuzzClassify(f, REST) }
func FuzzGRPC(f *testing.F)    { fuzzClassify(f, GRPC) }

// FuzzListFilter checks that the filter of an accepted list is read, or refused as a parameter.
func FuzzListFilter(f *testing.F) {
	f.Add("GET", "/rest/tasks?status=working&historyLength=2&includeArtifacts=true&statusTimestampAfter=2030-01-31T00:00:00Z", "1.0", "")
	f.Add("POST", "/rpc", "1.0", rpc("ListTasks", `{"status":3,"history_length":"2","includeArtifacts":true,"statusTimestampAfter":"2030-01-31T00:00:00Z"}`))
	f.Add("POST", "/lf.a2a.v1.A2AService/ListTasks", "1.0", "\x00\x00\x00\x00\x0a\x18\x03\x30\x02\x3a\x02\x08\x01\x40\x01")
	f.Fuzz(func(t *testing.T, method, target, version, body string) {
		r := fuzzed(method, target, version, body)
		if r == nil {
			return
		}
		call, err := router.Match(r)
		if err != nil {
			return
		}
		message, err := call.Read(r, []byte(body))
		if err != nil || call.Operation != ListTasks {
			return
		}
		filter, err := message.Body().ListFilter(), Invalid(message.Err())
		if err == nil && (filter.HistoryLength < -1 || filter.State < 0 || filter.State > 8 || filter.PageSize > 100) || err != nil && err.Reason != InvalidParams {
			t.Fatalf("got %+v, %v", filter, err)
		}
	})
}

func among(checked []string, seen ...string) bool {
	return !slices.ContainsFunc(seen, func(value string) bool { return value != "" && !slices.Contains(checked, value) })
}

// understood is what one of a2a-go's handlers took a request for.
type understood struct {
	op                    Operation
	tenant, task, context string
	others, webhooks      []string
}

// witness is an agent that only notes its calls.
type witness struct{ calls chan understood }

func (w witness) note(op Operation, tenant string, task a2a.TaskID) error {
	w.calls <- understood{op: op, tenant: tenant, task: string(task)}
	return a2a.ErrTaskNotFound
}

func (w witness) send(op Operation, r *a2a.SendMessageRequest) error {
	u := understood{op: op, tenant: r.Tenant}
	if r.Message != nil {
		u.task, u.context = string(r.Message.TaskID), r.Message.ContextID
		for _, id := range r.Message.ReferenceTasks {
			u.others = append(u.others, string(id))
		}
	}
	if r.Config != nil && r.Config.PushConfig != nil {
		u.webhooks, u.others = []string{r.Config.PushConfig.URL}, append(u.others, string(r.Config.PushConfig.TaskID))
	}
	w.calls <- u
	return a2a.ErrTaskNotFound
}

func failing(err error) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) { yield(nil, err) }
}

func (w witness) SendMessage(_ context.Context, r *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	return nil, w.send(SendMessage, r)
}

func (w witness) SendStreamingMessage(_ context.Context, r *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return failing(w.send(SendStreamingMessage, r))
}

func (w witness) GetTask(_ context.Context, r *a2a.GetTaskRequest) (*a2a.Task, error) {
	return nil, w.note(GetTask, r.Tenant, r.ID)
}

func (w witness) ListTasks(_ context.Context, r *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return nil, w.note(ListTasks, r.Tenant, "")
}

func (w witness) CancelTask(_ context.Context, r *a2a.CancelTaskRequest) (*a2a.Task, error) {
	return nil, w.note(CancelTask, r.Tenant, r.ID)
}

func (w witness) SubscribeToTask(_ context.Context, r *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return failing(w.note(SubscribeToTask, r.Tenant, r.ID))
}

func (w witness) CreateTaskPushConfig(_ context.Context, r *a2a.PushConfig) (*a2a.PushConfig, error) {
	w.calls <- understood{op: CreatePushConfig, tenant: r.Tenant, task: string(r.TaskID), webhooks: []string{r.URL}}
	return nil, a2a.ErrTaskNotFound
}

func (w witness) GetTaskPushConfig(_ context.Context, r *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return nil, w.note(GetPushConfig, r.Tenant, r.TaskID)
}

func (w witness) ListTaskPushConfigs(_ context.Context, r *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return nil, w.note(ListPushConfigs, r.Tenant, r.TaskID)
}

func (w witness) DeleteTaskPushConfig(_ context.Context, r *a2a.DeleteTaskPushConfigRequest) error {
	return w.note(DeletePushConfig, r.Tenant, r.TaskID)
}

func (w witness) GetExtendedAgentCard(_ context.Context, r *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, w.note(GetExtendedAgentCard, r.Tenant, "")
}

// sdkAgent is a witness behind each of a2a-go's handlers.
type sdkAgent struct {
	witness
	handlers map[Endpoint]http.Handler
}

func newSDKAgent() sdkAgent {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	agent := witness{make(chan understood, 1)}
	grpcServer := grpc.NewServer()
	a2agrpc.NewHandler(agent).RegisterWith(grpcServer)
	grpc03server.NewHandler(agent).RegisterWith(grpcServer)
	return sdkAgent{agent, map[Endpoint]http.Handler{
		{Binding: JSONRPC, Version: V1}:              a2asrv.NewJSONRPCHandler(agent),
		{Binding: JSONRPC, Version: V03}:             a2av0.NewJSONRPCHandler(agent),
		{Binding: REST, Version: V1}:                 a2asrv.NewRESTHandler(agent),
		{Binding: REST, Version: V1, Tenant: "acme"}: a2asrv.NewTenantRESTHandler("/{*}", agent),
		{Binding: REST, Version: V03}:                a2av0.NewRESTHandler(agent),
		{Binding: GRPC, Version: V1}:                 grpcServer,
		{Binding: GRPC, Version: V03}:                grpcServer,
	}}
}

// compare forwards a request if the gateway accepts it, and fails if the agent
// takes it for anything else. It reports whether the request reached the agent.
func (a sdkAgent) compare(t testing.TB, r *http.Request, body string) (reached bool) {
	call, err := classify(r, body)
	if err != nil {
		return false
	}
	call.Forward(r)
	at := Endpoint{Binding: call.Binding, Version: call.Version}
	if call.Binding == REST {
		at.Tenant = call.Endpoint.Tenant
	}
	w := httptest.NewRecorder()
	a.handlers[at].ServeHTTP(w, r)
	if len(a.calls) == 0 {
		t.Logf("the SDK refused %s: %d %v %s", r.URL, w.Code, w.Header(), w.Body)
		return false
	}
	got := <-a.calls
	var webhooks []string
	for _, w := range call.Webhooks {
		webhooks = append(webhooks, w.URL)
	}
	// a2a-go ignores snake_case, and then acts on no task at all.
	if got.op != call.Operation || got.tenant != call.Endpoint.Tenant || !among([]string{call.TaskID}, got.task) ||
		!among([]string{call.ContextID}, got.context) || !among(append(call.OtherTaskIDs, call.TaskID), got.others...) ||
		!among(webhooks, got.webhooks...) || got.webhooks != nil && webhooks == nil {
		t.Fatalf("the gateway sees %q, the agent %+v", summary(call), got)
	}
	return true
}

// FuzzDifferential checks that a request which the gateway accepts is the same
// operation, task and tenant to a2a-go's own handlers, and that they find no
// context, reference or webhook that the gateway did not.
func FuzzDifferential(f *testing.F) {
	agent := newSDKAgent()
	// A request that the SDK refuses is safe, but compares nothing. So the seeds have
	// to get through, except that it knows no extension method and insists on params.
	for _, e := range accepted {
		unknownToSDK := strings.HasPrefix(e.want, string(Extension)) || strings.Contains(e.body, "jsonrpc") && !strings.Contains(e.body, "params")
		if !unknownToSDK && !agent.compare(f, fuzzed(e.method, e.target, e.version, e.body), e.body) {
			f.Errorf("%s %s %q did not reach the agent", e.method, e.target, e.body)
		}
	}
	seed(f, func(example) bool { return true })
	f.Fuzz(func(t *testing.T, method, target, version, body string) {
		if r := fuzzed(method, target, version, body); r != nil {
			agent.compare(t, r, body)
		}
	})
}

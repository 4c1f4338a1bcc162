package bridge

import (
	"context"
	"errors"
	"iter"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// agent is the a2asrv.RequestHandler that passes each call to the real agent.
// It sets the tenant that the gateway checked, whatever the handler decoded.
type agent struct{}

// nowhere is never dialled; the exchange addresses the request.
const nowhere = "http://agent.invalid/"

// enter starts the call that the SDK's handler has decoded.
func enter(ctx context.Context, tenant *string) *exchange {
	x := exchangeOf(ctx)
	x.decoded.Store(true)
	*tenant = x.call.Endpoint.Tenant
	return x
}

func (x *exchange) transport() a2aclient.Transport {
	client := &http.Client{Transport: x}
	if x.native.Version == protocol.V03 {
		return a2av0.NewJSONRPCTransport(a2av0.JSONRPCTransportConfig{URL: nowhere, Client: client})
	}
	return a2aclient.NewJSONRPCTransport(nowhere, client)
}

// unary makes one call to the agent, and vets the result.
func unary[T any](ctx context.Context, tenant *string, call func(a2aclient.Transport) (T, error)) (result T, err error) {
	x := enter(ctx, tenant)
	if result, err = call(x.transport()); err == nil {
		err = x.adapt(result)
	}
	if err != nil {
		return *new(T), x.fail(err)
	}
	return result, nil
}

// stream relays events one at a time. A failure only reaches a gRPC handler; for
// the others Serve writes it after the events.
func stream(ctx context.Context, tenant *string, call func(a2aclient.Transport) iter.Seq2[a2a.Event, error]) iter.Seq2[a2a.Event, error] {
	x := enter(ctx, tenant)
	return func(yield func(a2a.Event, error) bool) {
		for event, err := range call(x.transport()) {
			if err == nil {
				err = x.adapt(event)
			}
			if err != nil {
				if err = x.fail(err); x.call.Binding == protocol.GRPC {
					yield(nil, err)
				}
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}

// adapt makes a result of the agent's fit for the client's handler.
func (x *exchange) adapt(result any) error {
	if err := vet(result); err != nil {
		return err
	}
	// Some 0.3 agents take a length of 0 for "all".
	if task, ok := result.(*a2a.Task); ok && x.historyLength != nil && *x.historyLength >= 0 {
		task.History = task.History[max(0, len(task.History)-*x.historyLength):]
	}
	if x.call.Binding == protocol.GRPC {
		box(result)
	}
	return nil
}

// vet catches JSON that decodes without an error but is not what was asked for.
func vet(result any) error {
	complete := true
	switch r := result.(type) {
	case nil:
		complete = false
	case *a2a.Message:
		complete = r != nil && (r.ID != "" || len(r.Parts) > 0)
	case *a2a.Task:
		complete = r != nil && r.ID != ""
	case *a2a.TaskStatusUpdateEvent:
		complete = r.TaskID != ""
	case *a2a.TaskArtifactUpdateEvent:
		complete = r.TaskID != "" && r.Artifact != nil
	case *a2a.PushConfig:
		complete = r != nil && r.URL != ""
	case *a2a.ListTasksResponse:
		for _, task := range r.Tasks {
			complete = complete && vet(task) == nil
		}
	}
	if !complete {
		return protocol.Unreadable(errors.New("the result lacks a required field"))
	}
	return nil
}

// prepare makes a send from the client's handler fit for the agent.
func (x *exchange) prepare(r *a2a.SendMessageRequest) *a2a.SendMessageRequest {
	// With a config the SDK says whether a send blocks. 1.0 blocks by default,
	// and 0.3 leaves its default to the agent.
	if r.Config == nil {
		r.Config = new(a2a.SendMessageConfig)
	}
	x.historyLength = r.Config.HistoryLength
	if x.call.Binding == protocol.GRPC {
		unbox(r.Message)
	}
	return r
}

func (agent) SendMessage(ctx context.Context, r *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (a2a.SendMessageResult, error) {
		return t.SendMessage(ctx, nil, exchangeOf(ctx).prepare(r))
	})
}

func (agent) SendStreamingMessage(ctx context.Context, r *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return stream(ctx, &r.Tenant, func(t a2aclient.Transport) iter.Seq2[a2a.Event, error] {
		return t.SendStreamingMessage(ctx, nil, exchangeOf(ctx).prepare(r))
	})
}

func (agent) SubscribeToTask(ctx context.Context, r *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return stream(ctx, &r.Tenant, func(t a2aclient.Transport) iter.Seq2[a2a.Event, error] {
		if exchangeOf(ctx).native.Version == protocol.V03 {
			return subscribe03(ctx, t, r)
		}
		return t.SubscribeToTask(ctx, nil, r)
	})
}

func (agent) GetTask(ctx context.Context, r *a2a.GetTaskRequest) (*a2a.Task, error) {
	exchangeOf(ctx).historyLength = r.HistoryLength
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (*a2a.Task, error) { return t.GetTask(ctx, nil, r) })
}

func (agent) CancelTask(ctx context.Context, r *a2a.CancelTaskRequest) (*a2a.Task, error) {
	if r.Metadata == nil {
		r.Metadata = exchangeOf(ctx).cancelMetadata
	}
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (*a2a.Task, error) { return t.CancelTask(ctx, nil, r) })
}

func (agent) ListTasks(ctx context.Context, r *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (*a2a.ListTasksResponse, error) {
		if x := exchangeOf(ctx); x.native.Version == protocol.V03 {
			return x.list03(ctx, r)
		}
		return t.ListTasks(ctx, nil, r)
	})
}

func (agent) CreateTaskPushConfig(ctx context.Context, r *a2a.PushConfig) (*a2a.PushConfig, error) {
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (*a2a.PushConfig, error) { return t.CreateTaskPushConfig(ctx, nil, r) })
}

func (agent) GetTaskPushConfig(ctx context.Context, r *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (*a2a.PushConfig, error) { return t.GetTaskPushConfig(ctx, nil, r) })
}

func (agent) ListTaskPushConfigs(ctx context.Context, r *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return unary(ctx, &r.Tenant, func(t a2aclient.Transport) (_ *a2a.ListTaskPushConfigResponse, err error) {
		if x := exchangeOf(ctx); x.native.Version == protocol.V1 { // the transport would drop the page token
			return rpc[a2a.ListTaskPushConfigResponse](ctx, x, r)
		}
		page := new(a2a.ListTaskPushConfigResponse)
		page.Configs, err = t.ListTaskPushConfigs(ctx, nil, r)
		return page, err
	})
}

func (agent) DeleteTaskPushConfig(ctx context.Context, r *a2a.DeleteTaskPushConfigRequest) error {
	_, err := unary(ctx, &r.Tenant, func(t a2aclient.Transport) (struct{}, error) { return struct{}{}, t.DeleteTaskPushConfig(ctx, nil, r) })
	return err
}

// GetExtendedAgentCard is never called: the gateway asks the agent itself, since
// the SDK's conversion drops the requirements that decide who sees a skill.
func (agent) GetExtendedAgentCard(ctx context.Context, _ *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, exchangeOf(ctx).fail(protocol.Errorf(protocol.UnsupportedOperation, "the extended card is not translated"))
}

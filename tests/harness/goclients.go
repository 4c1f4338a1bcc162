package harness

import (
	"context"
	"iter"
	"testing"

	legacy "github.com/a2aproject/a2a-go/a2a"
	legacyclient "github.com/a2aproject/a2a-go/a2aclient"
	legacycard "github.com/a2aproject/a2a-go/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	"github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

var Plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func GoClient(t *testing.T, url string, k Kind) *a2aclient.Client {
	card, err := agentcard.DefaultResolver.Resolve(t.Context(), url, agentcard.WithPath(CardPath))
	Must(t, err)
	card.Capabilities.Streaming, card.Capabilities.PushNotifications, card.Capabilities.ExtendedAgentCard = true, true, true
	transport := map[Kind]a2aclient.FactoryOption{
		{"go", p.V1, p.JSONRPC}:         a2aclient.WithJSONRPCTransport(nil),
		{"go", p.V1, p.REST}:            a2aclient.WithRESTTransport(nil),
		{"go", p.V1, p.GRPC}:            a2agrpc.WithGRPCTransport(Plaintext),
		{"go-compat", p.V03, p.JSONRPC}: a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{}),
		{"go-compat", p.V03, p.REST}:    a2av0.WithRESTTransport(a2av0.RESTTransportConfig{}),
		{"go-compat", p.V03, p.GRPC}:    grpc03.WithGRPCTransport(Plaintext),
	}[k]
	sdk, err := a2aclient.NewFromCard(t.Context(), card, a2aclient.WithDefaultsDisabled(), transport)
	Must(t, err)
	t.Cleanup(func() { _ = sdk.Destroy() })
	return sdk
}

func one[T any](value T, err error) ([]any, error) { return []any{value}, err }

func collect[T any](events iter.Seq2[T, error], limit int) (all []any, _ error) {
	for event, err := range events {
		if err != nil {
			return all, err
		}
		all = append(all, event)
		if len(all) == limit {
			break
		}
	}
	return all, nil
}

func goExchange(t *testing.T, url string, k Kind) func(Client, p.Operation, any, int) ([]any, error) {
	sdk := GoClient(t, url, k)
	return func(c Client, op p.Operation, request any, limit int) ([]any, error) {
		ctx, cancel := context.WithTimeout(c.Context(t.Context()), Patience)
		defer cancel()
		switch r := request.(type) {
		case *a2a.SendMessageRequest:
			if op.Streams() {
				return collect(sdk.SendStreamingMessage(ctx, r), limit)
			}
			return one(sdk.SendMessage(ctx, r))
		case *a2a.GetTaskRequest:
			return one(sdk.GetTask(ctx, r))
		case *a2a.ListTasksRequest:
			return one(sdk.ListTasks(ctx, r))
		case *a2a.CancelTaskRequest:
			return one(sdk.CancelTask(ctx, r))
		case *a2a.SubscribeToTaskRequest:
			return collect(sdk.SubscribeToTask(ctx, r), limit)
		case *a2a.PushConfig:
			return one(sdk.CreateTaskPushConfig(ctx, r))
		case *a2a.GetTaskPushConfigRequest:
			return one(sdk.GetTaskPushConfig(ctx, r))
		case *a2a.ListTaskPushConfigRequest:
			return one(sdk.ListTaskPushConfigs(ctx, r))
		case *a2a.DeleteTaskPushConfigRequest:
			return nil, sdk.DeleteTaskPushConfig(ctx, r)
		}
		return one(GoClient(t, url, k).GetExtendedAgentCard(ctx, &a2a.GetExtendedAgentCardRequest{}))
	}
}

func to03(request any) any {
	switch r := request.(type) {
	case *a2a.SendMessageRequest:
		return a2av0.FromV1SendMessageRequest(r)
	case *a2a.GetTaskRequest:
		return a2av0.FromV1GetTaskRequest(r)
	case *a2a.ListTasksRequest:
		return a2av0.FromV1ListTasksRequest(r)
	case *a2a.CancelTaskRequest:
		return a2av0.FromV1CancelTaskRequest(r)
	case *a2a.SubscribeToTaskRequest:
		return a2av0.FromV1SubscribeToTaskRequest(r)
	case *a2a.PushConfig:
		return a2av0.FromV1PushConfig(r)
	case *a2a.GetTaskPushConfigRequest:
		return a2av0.FromV1GetTaskPushConfigRequest(r)
	case *a2a.ListTaskPushConfigRequest:
		return a2av0.FromV1ListTaskPushConfigRequest(r)
	case *a2a.DeleteTaskPushConfigRequest:
		return a2av0.FromV1DeleteTaskPushConfigRequest(r)
	}
	return nil
}

func goExchange03(t *testing.T, url string, k Kind) func(Client, p.Operation, any, int) ([]any, error) {
	return func(c Client, op p.Operation, request any, limit int) ([]any, error) {
		ctx, cancel := context.WithTimeout(t.Context(), Patience)
		defer cancel()
		card, err := legacycard.DefaultResolver.Resolve(ctx, url)
		Must(t, err)
		card.Capabilities.Streaming, card.Capabilities.PushNotifications, card.SupportsAuthenticatedExtendedCard = true, true, true
		transport, meta := legacyclient.WithJSONRPCTransport(nil), legacyclient.CallMeta{}
		if k.Binding == p.GRPC {
			transport = legacyclient.WithGRPCTransport(Plaintext)
		}
		for name, value := range c.Headers {
			meta.Append(name, value)
		}
		sdk, err := legacyclient.NewFromCard(ctx, card, legacyclient.WithDefaultsDisabled(), transport, legacyclient.WithInterceptors(legacyclient.NewStaticCallMetaInjector(meta)))
		Must(t, err)
		defer func() { _ = sdk.Destroy() }()

		results, err := call03(ctx, sdk, op, to03(request), limit)
		if err != nil {
			return nil, err
		}
		for i := range results {
			results[i] = decode03(t, op, []byte(ToJSON(results[i])))
		}
		return results, nil
	}
}

func call03(ctx context.Context, sdk *legacyclient.Client, op p.Operation, request any, limit int) ([]any, error) {
	switch r := request.(type) {
	case *legacy.MessageSendParams:
		if op.Streams() {
			return collect(sdk.SendStreamingMessage(ctx, r), limit)
		}
		return one(sdk.SendMessage(ctx, r))
	case *legacy.TaskQueryParams:
		return one(sdk.GetTask(ctx, r))
	case *legacy.ListTasksRequest:
		return one(sdk.ListTasks(ctx, r))
	case *legacy.TaskIDParams:
		if op.Streams() {
			return collect(sdk.ResubscribeToTask(ctx, r), limit)
		}
		return one(sdk.CancelTask(ctx, r))
	case *legacy.TaskPushConfig:
		return one(sdk.SetTaskPushConfig(ctx, r))
	case *legacy.GetTaskPushConfigParams:
		return one(sdk.GetTaskPushConfig(ctx, r))
	case *legacy.ListTaskPushConfigParams:
		return one(sdk.ListTaskPushConfig(ctx, r))
	case *legacy.DeleteTaskPushConfigParams:
		return nil, sdk.DeleteTaskPushConfig(ctx, r)
	}
	return one(sdk.GetAgentCard(ctx))
}

// skillsOnly is what the tests compare of an extended card from any client.
func skillsOnly(t *testing.T, data []byte) *a2a.AgentCard {
	card := new(a2a.AgentCard)
	for _, s := range Parse[struct{ Skills []struct{ ID string } }](t, data).Skills {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: s.ID})
	}
	return card
}

func decode03(t *testing.T, op p.Operation, data []byte) (decoded any) {
	var err error
	switch op {
	case p.ListTasks:
		decoded, err = a2av0.ToV1ListTasksResponse(Parse[legacy.ListTasksResponse](t, data))
	case p.CreatePushConfig, p.GetPushConfig:
		decoded = a2av0.ToV1PushConfig(Parse[legacy.TaskPushConfig](t, data))
	case p.ListPushConfigs:
		decoded, err = a2av0.ToV1PushConfigs(*Parse[[]*legacy.TaskPushConfig](t, data))
	case p.DeletePushConfig:
	case p.GetExtendedAgentCard:
		decoded = skillsOnly(t, data)
	default:
		event, unreadable := legacy.UnmarshalEventJSON(data)
		Must(t, unreadable)
		decoded, err = a2av0.ToV1Event(event)
	}
	Must(t, err)
	return decoded
}

func decode1(t *testing.T, op p.Operation, data []byte) any {
	switch op {
	case p.GetTask, p.CancelTask:
		return Parse[a2a.Task](t, data)
	case p.ListTasks:
		return Parse[a2a.ListTasksResponse](t, data)
	case p.CreatePushConfig, p.GetPushConfig:
		return Parse[a2a.PushConfig](t, data)
	case p.ListPushConfigs:
		return Parse[a2a.ListTaskPushConfigResponse](t, data).Configs
	case p.DeletePushConfig:
		return nil
	case p.GetExtendedAgentCard:
		return skillsOnly(t, data)
	}
	return Parse[a2a.StreamResponse](t, data).Event
}

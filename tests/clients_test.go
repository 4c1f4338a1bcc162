package tests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"
	"time"

	legacy "github.com/a2aproject/a2a-go/a2a"
	legacyclient "github.com/a2aproject/a2a-go/a2aclient"
	legacycard "github.com/a2aproject/a2a-go/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// kind is an official client on one binding. "go-compat" is the 1.x Go client
// speaking 0.3.
type kind struct {
	sdk     string
	version p.Version
	binding p.Binding
}

func (k kind) String() string { return fmt.Sprintf("%s %s %s", k.sdk, k.version, k.binding) }

func kinds(sdk string, version p.Version, bindings ...p.Binding) (all []kind) {
	for _, binding := range bindings {
		all = append(all, kind{sdk, version, binding})
	}
	return all
}

func bothSDKs(version p.Version, bindings ...p.Binding) []kind {
	return append(kinds("go", version, bindings...), kinds("js", version, bindings...)...)
}

var (
	clients1  = bothSDKs(p.V1, p.JSONRPC, p.REST, p.GRPC)
	clients03 = append(bothSDKs(p.V03, p.JSONRPC, p.GRPC), append(kinds("js", p.V03, p.REST), kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)...)...)
)

// patience only ends a call that would hang.
const patience = 30 * time.Second

type headers = map[string]string

var (
	asAlice = headers{"X-API-Key": aliceKey}
	asBob   = headers{"X-API-Key": bobKey}
)

// client calls through any SDK with a2a-go's 1.0 types. Every client believes in
// all capabilities, so that it leaves refusing to the gateway.
type client struct {
	kind
	t       *testing.T
	headers headers
	// exchange returns a unary result, or a stream's events up to a limit.
	exchange func(c client, op p.Operation, request any, limit int) ([]any, error)
}

func (c client) as(h headers) client {
	c.headers = h
	return c
}

func (c client) do(op p.Operation, request any) (any, error) {
	results, err := c.exchange(c, op, request, 1)
	if err != nil || len(results) == 0 {
		return nil, err
	}
	return results[0], nil
}

// result is do for a call that has to succeed.
func result[T any](c client, op p.Operation, request any) T {
	c.t.Helper()
	got, err := c.do(op, request)
	typed, ok := got.(T)
	if err != nil || !ok {
		c.t.Fatalf("%s: got %#v, %v", op, got, err)
	}
	return typed
}

// eachClient runs a subtest as alice with each kind of client.
func eachClient(t *testing.T, url string, all []kind, test func(*testing.T, client)) {
	var js jsClients
	for _, k := range all {
		parent := t
		t.Run(k.String(), func(t *testing.T) {
			c := client{kind: k, t: t, headers: asAlice}
			switch {
			case k.sdk == "js":
				if js == "" {
					needNode(t)
					js = startJSClients(parent)
				}
				c.exchange = js.exchange(url)
			case k.sdk == "go" && k.version == p.V03:
				c.exchange = goExchange03(t, url, k)
			default:
				c.exchange = goExchange(t, url, k)
			}
			test(t, c)
		})
	}
}

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

func goClient(t *testing.T, url string, k kind) *a2aclient.Client {
	card, err := agentcard.DefaultResolver.Resolve(t.Context(), url, agentcard.WithPath(cardPath))
	must(t, err)
	card.Capabilities.Streaming, card.Capabilities.PushNotifications, card.Capabilities.ExtendedAgentCard = true, true, true
	transport := map[kind]a2aclient.FactoryOption{
		{"go", p.V1, p.JSONRPC}:         a2aclient.WithJSONRPCTransport(nil),
		{"go", p.V1, p.REST}:            a2aclient.WithRESTTransport(nil),
		{"go", p.V1, p.GRPC}:            a2agrpc.WithGRPCTransport(plaintext),
		{"go-compat", p.V03, p.JSONRPC}: a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{}),
		{"go-compat", p.V03, p.REST}:    a2av0.WithRESTTransport(a2av0.RESTTransportConfig{}),
		{"go-compat", p.V03, p.GRPC}:    grpc03.WithGRPCTransport(plaintext),
	}[k]
	sdk, err := a2aclient.NewFromCard(t.Context(), card, a2aclient.WithDefaultsDisabled(), transport)
	must(t, err)
	t.Cleanup(func() { _ = sdk.Destroy() })
	return sdk
}

func (c client) context(ctx context.Context) context.Context {
	params := a2aclient.ServiceParams{}
	for name, value := range c.headers {
		params.Append(name, value)
	}
	return a2aclient.AttachServiceParams(ctx, params)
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

func goExchange(t *testing.T, url string, k kind) func(client, p.Operation, any, int) ([]any, error) {
	sdk := goClient(t, url, k)
	return func(c client, op p.Operation, request any, limit int) ([]any, error) {
		ctx, cancel := context.WithTimeout(c.context(t.Context()), patience)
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
		return one(goClient(t, url, k).GetExtendedAgentCard(ctx, &a2a.GetExtendedAgentCardRequest{}))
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

func goExchange03(t *testing.T, url string, k kind) func(client, p.Operation, any, int) ([]any, error) {
	return func(c client, op p.Operation, request any, limit int) ([]any, error) {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		card, err := legacycard.DefaultResolver.Resolve(ctx, url)
		must(t, err)
		card.Capabilities.Streaming, card.Capabilities.PushNotifications, card.SupportsAuthenticatedExtendedCard = true, true, true
		transport, meta := legacyclient.WithJSONRPCTransport(nil), legacyclient.CallMeta{}
		if k.binding == p.GRPC {
			transport = legacyclient.WithGRPCTransport(plaintext)
		}
		for name, value := range c.headers {
			meta.Append(name, value)
		}
		sdk, err := legacyclient.NewFromCard(ctx, card, legacyclient.WithDefaultsDisabled(), transport, legacyclient.WithInterceptors(legacyclient.NewStaticCallMetaInjector(meta)))
		must(t, err)
		defer func() { _ = sdk.Destroy() }()

		results, err := call03(ctx, sdk, op, to03(request), limit)
		if err != nil {
			return nil, err
		}
		for i := range results {
			results[i] = decode03(t, op, []byte(toJSON(results[i])))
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

func parse[T any](t *testing.T, data []byte) *T {
	t.Helper()
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		t.Fatalf("%v in %.600s", err, data)
	}
	return value
}

// skillsOnly is what the tests compare of an extended card from any client.
func skillsOnly(t *testing.T, data []byte) *a2a.AgentCard {
	card := new(a2a.AgentCard)
	for _, s := range parse[struct{ Skills []struct{ ID string } }](t, data).Skills {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: s.ID})
	}
	return card
}

func decode03(t *testing.T, op p.Operation, data []byte) (decoded any) {
	var err error
	switch op {
	case p.ListTasks:
		decoded, err = a2av0.ToV1ListTasksResponse(parse[legacy.ListTasksResponse](t, data))
	case p.CreatePushConfig, p.GetPushConfig:
		decoded = a2av0.ToV1PushConfig(parse[legacy.TaskPushConfig](t, data))
	case p.ListPushConfigs:
		decoded, err = a2av0.ToV1PushConfigs(*parse[[]*legacy.TaskPushConfig](t, data))
	case p.DeletePushConfig:
	case p.GetExtendedAgentCard:
		decoded = skillsOnly(t, data)
	default:
		event, unreadable := legacy.UnmarshalEventJSON(data)
		must(t, unreadable)
		decoded, err = a2av0.ToV1Event(event)
	}
	must(t, err)
	return decoded
}

func decode1(t *testing.T, op p.Operation, data []byte) any {
	switch op {
	case p.GetTask, p.CancelTask:
		return parse[a2a.Task](t, data)
	case p.ListTasks:
		return parse[a2a.ListTasksResponse](t, data)
	case p.CreatePushConfig, p.GetPushConfig:
		return parse[a2a.PushConfig](t, data)
	case p.ListPushConfigs:
		return parse[a2a.ListTaskPushConfigResponse](t, data).Configs
	case p.DeletePushConfig:
		return nil
	case p.GetExtendedAgentCard:
		return skillsOnly(t, data)
	}
	return parse[a2a.StreamResponse](t, data).Event
}

// jsClients is the address of js/clients.mjs.
type jsClients string

func startJSClients(t *testing.T) jsClients {
	address := testkit.FreeAddress(t)
	node(t, address, "clients.mjs", port(address))
	return jsClients(address)
}

func (js jsClients) run(t *testing.T, path string, request fields) ([]json.RawMessage, error) {
	var reply struct {
		Results []json.RawMessage
		Error   string
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	do(httpClient, newRequest(ctx, "POST", "http://"+string(js)+path, toJSON(request))).decode(t, &reply)
	if reply.Error != "" {
		return nil, errors.New(reply.Error)
	}
	return reply.Results, nil
}

func (js jsClients) exchange(url string) func(client, p.Operation, any, int) ([]any, error) {
	return func(c client, op p.Operation, request any, limit int) (decoded []any, err error) {
		decode := decode1
		if c.version == p.V03 {
			request, decode = to03(request), decode03
		}
		results, err := js.run(c.t, "/call", fields{"old": c.version == p.V03, "url": url, "binding": c.binding, "headers": c.headers, "operation": op, "params": request, "limit": limit})
		for _, result := range results {
			decoded = append(decoded, decode(c.t, op, result))
		}
		return decoded, err
	}
}

// typedErrors is how each SDK knows a reason: Go 1.x, Go 0.3 and JavaScript.
var typedErrors = map[p.Reason]struct {
	go1, go03 error
	js        string
}{
	p.TaskNotFound:              {a2a.ErrTaskNotFound, legacy.ErrTaskNotFound, "TaskNotFoundError"},
	p.TaskNotCancelable:         {a2a.ErrTaskNotCancelable, legacy.ErrTaskNotCancelable, "TaskNotCancelableError"},
	p.UnsupportedOperation:      {a2a.ErrUnsupportedOperation, legacy.ErrUnsupportedOperation, "UnsupportedOperationError"},
	p.PushNotSupported:          {a2a.ErrPushNotificationNotSupported, legacy.ErrPushNotificationNotSupported, "PushNotificationNotSupportedError"},
	p.ExtendedCardNotConfigured: {a2a.ErrExtendedCardNotConfigured, legacy.ErrAuthenticatedExtendedCardNotConfigured, "CardNotConfiguredError"},
	p.ExtensionSupportRequired:  {a2a.ErrExtensionSupportRequired, nil, "ExtensionSupportRequiredError"},
	p.VersionNotSupported:       {a2a.ErrVersionNotSupported, nil, "VersionNotSupportedError"},
	p.ContentTypeNotSupported:   {a2a.ErrUnsupportedContentType, legacy.ErrUnsupportedContentType, "ContentTypeNotSupportedError"},
	p.InvalidAgentResponse:      {a2a.ErrInvalidAgentResponse, legacy.ErrInvalidAgentResponse, "InvalidAgentResponseError"},
	p.InvalidParams:             {a2a.ErrInvalidParams, legacy.ErrInvalidParams, "RequestMalformedError"},
}

// refused fails unless the call raises the SDK's own error for a reason, with
// the gateway's message. Where an SDK has no such type, the message has to do.
func (c client) refused(op p.Operation, request any, reason p.Reason, message string) {
	c.t.Helper()
	_, err := c.do(op, request)
	if err == nil {
		c.t.Errorf("%s succeeded, want %s", op, reason)
		return
	}
	typed := typedErrors[reason]
	var ok bool
	switch {
	case !c.knows(op, reason):
		ok = strings.Contains(err.Error(), message)
	case c.sdk == "js":
		ok = strings.Contains(err.Error(), typed.js)
	case c.sdk == "go" && c.version == p.V03:
		ok = errors.Is(err, typed.go03)
	default:
		ok = errors.Is(err, typed.go1) && strings.Contains(err.Error(), message)
	}
	if !ok {
		c.t.Errorf("%s: got %q, want %s saying %q", op, err, reason, message)
	}
}

// knows reports whether the client has a type for a reason on its binding.
func (k kind) knows(op p.Operation, reason p.Reason) bool {
	if k.version == p.V1 || k.sdk == "go-compat" {
		return true
	}
	if k.binding == p.GRPC { // 0.3 has only the status code, which few reasons have to themselves
		return reason == p.TaskNotFound || k.sdk == "go" && reason == p.UnsupportedOperation ||
			k.sdk == "js" && reason == p.PushNotSupported && !op.Sends()
	}
	return typedErrors[reason].go03 != nil && (k.sdk == "go" || reason != p.InvalidParams)
}

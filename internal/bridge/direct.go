package bridge

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// These calls use a2av0's conversions without its handler and transport. Those
// leave out tasks/list, which is no part of 0.3's JSON-RPC although some clients
// and agents have it, and they write no valid result for "nothing".

// anyCase reads snake_case and camelCase alike, and otherwise as the SDK does.
var anyCase = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv1.MatchCaseSensitiveDelimiter(false))

// maxConfigPages bounds the work of one call.
const maxConfigPages = 100

// direct03 answers a 0.3 client, from its request's body.
var direct03 = map[protocol.Operation]func(context.Context, []byte) ([]byte, error){
	protocol.ListTasks: direct(func(ctx context.Context, r *legacy.ListTasksRequest) ([]byte, error) {
		page, err := agent{}.ListTasks(ctx, a2av0.ToV1ListTasksRequest(r))
		if err != nil {
			return nil, err
		}
		return bothCases(a2av0.FromV1ListTasksResponse(page))
	}),
	protocol.DeletePushConfig: direct(func(ctx context.Context, r *legacy.DeleteTaskPushConfigParams) ([]byte, error) {
		return []byte("null"), agent{}.DeleteTaskPushConfig(ctx, a2av0.ToV1DeleteTaskPushConfigRequest(r))
	}),
	protocol.ListPushConfigs: direct(func(ctx context.Context, r *legacy.ListTaskPushConfigParams) ([]byte, error) {
		all, request := []*legacy.TaskPushConfig{}, a2av0.ToV1ListTaskPushConfigRequest(r)
		for range maxConfigPages { // 0.3 has no pages
			page, err := agent{}.ListTaskPushConfigs(ctx, request)
			if err != nil {
				return nil, err
			}
			all = append(all, a2av0.FromV1PushConfigs(page.Configs)...)
			if request.PageToken = page.NextPageToken; request.PageToken == "" {
				return json.Marshal(all, anyCase)
			}
		}
		return nil, errors.New("the list has too many pages")
	}),
}

func direct[P any](serve func(context.Context, *P) ([]byte, error)) func(context.Context, []byte) ([]byte, error) {
	return func(ctx context.Context, body []byte) ([]byte, error) {
		var request struct{ Params P }
		if json.Unmarshal(body, &request, anyCase) != nil {
			return nil, exchangeOf(ctx).unfit()
		}
		return serve(ctx, &request.Params)
	}
}

// bothCases writes a snake_case object with its camelCase names too.
func bothCases[T *legacy.ListTasksRequest | *legacy.ListTasksResponse](value T) ([]byte, error) {
	var members map[string]jsontext.Value
	encoded, err := json.Marshal(value, anyCase)
	if err == nil {
		err = json.Unmarshal(encoded, &members, lenient)
	}
	if err != nil {
		return nil, err
	}
	for name, member := range members {
		members[camelCase(name)] = member
	}
	return json.Marshal(members, lenient)
}

// list03 asks a 0.3 agent for its tasks.
func (x *exchange) list03(ctx context.Context, r *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	params, err := bothCases(a2av0.FromV1ListTasksRequest(r))
	if err != nil {
		return nil, err
	}
	page, err := rpc[legacy.ListTasksResponse](ctx, x, jsontext.Value(params))
	if err != nil {
		return nil, err
	}
	return a2av0.ToV1ListTasksResponse(page)
}

// rpc makes the call without a transport, for what those leave out.
func rpc[R, P any](ctx context.Context, x *exchange, params P) (*R, error) {
	encoded, err := json.Marshal(params, anyCase)
	if err == nil {
		encoded, err = x.native.RPCRequest(encoded)
	}
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, nowhere, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	response, err := x.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct{ Result R }
	return &answer.Result, json.UnmarshalRead(response.Body, &answer, anyCase)
}

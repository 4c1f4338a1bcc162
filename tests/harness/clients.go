package harness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// Kind is an official client on one binding. "go-compat" is the 1.x Go client
// speaking 0.3.
type Kind struct {
	SDK     string
	Version p.Version
	Binding p.Binding
}

func (k Kind) String() string { return fmt.Sprintf("%s %s %s", k.SDK, k.Version, k.Binding) }

func Kinds(sdk string, version p.Version, bindings ...p.Binding) (all []Kind) {
	for _, binding := range bindings {
		all = append(all, Kind{sdk, version, binding})
	}
	return all
}

func BothSDKs(version p.Version, bindings ...p.Binding) []Kind {
	return append(Kinds("go", version, bindings...), Kinds("js", version, bindings...)...)
}

var (
	Clients1  = BothSDKs(p.V1, p.JSONRPC, p.REST, p.GRPC)
	Clients03 = append(BothSDKs(p.V03, p.JSONRPC, p.GRPC), append(Kinds("js", p.V03, p.REST), Kinds("go-compat", p.V03, p.JSONRPC, p.REST, p.GRPC)...)...)
)

// Patience only ends a call that would hang.
const Patience = 30 * time.Second

type Headers = map[string]string

var (
	AsAlice = Headers{"X-API-Key": AliceKey}
	AsBob   = Headers{"X-API-Key": BobKey}
)

// Client calls through any SDK with a2a-go's 1.0 types. Every client believes in
// all capabilities, so that it leaves refusing to the gateway.
type Client struct {
	Kind
	T       *testing.T
	Headers Headers
	// Exchange returns a unary result, or a stream's events up to a limit.
	Exchange func(c Client, op p.Operation, request any, limit int) ([]any, error)
}

func (c Client) As(h Headers) Client {
	c.Headers = h
	return c
}

func (c Client) Do(op p.Operation, request any) (any, error) {
	results, err := c.Exchange(c, op, request, 1)
	if err != nil || len(results) == 0 {
		return nil, err
	}
	return results[0], nil
}

// Result is [Client.Do] for a call that has to succeed.
func Result[T any](c Client, op p.Operation, request any) T {
	c.T.Helper()
	got, err := c.Do(op, request)
	typed, ok := got.(T)
	if err != nil || !ok {
		c.T.Fatalf("%s: got %#v, %v", op, got, err)
	}
	return typed
}

// EachClient runs a subtest as alice with each kind of client.
func EachClient(t *testing.T, url string, all []Kind, test func(*testing.T, Client)) {
	for _, k := range all {
		t.Run(k.String(), func(t *testing.T) {
			c := Client{Kind: k, T: t, Headers: AsAlice}
			switch {
			case k.SDK == "js":
				c.Exchange = StartJSClients(t).exchange(url)
			case k.SDK == "go" && k.Version == p.V03:
				c.Exchange = goExchange03(t, url, k)
			default:
				c.Exchange = goExchange(t, url, k)
			}
			test(t, c)
		})
	}
}

func (c Client) Context(ctx context.Context) context.Context {
	params := a2aclient.ServiceParams{}
	for name, value := range c.Headers {
		params.Append(name, value)
	}
	return a2aclient.AttachServiceParams(ctx, params)
}

func Parse[T any](t *testing.T, data []byte) *T {
	t.Helper()
	value := new(T)
	if err := json.Unmarshal(data, value); err != nil {
		t.Fatalf("%v in %.600s", err, data)
	}
	return value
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

// Refused fails unless the call raises the SDK's own error for a reason, with
// the gateway's message. Where an SDK has no such type, the message has to do.
func (c Client) Refused(op p.Operation, request any, reason p.Reason, message string) {
	c.T.Helper()
	_, err := c.Do(op, request)
	if err == nil {
		c.T.Errorf("%s succeeded, want %s", op, reason)
		return
	}
	typed := typedErrors[reason]
	var ok bool
	switch {
	case !c.knows(op, reason):
		ok = strings.Contains(err.Error(), message)
	case c.SDK == "js":
		ok = strings.Contains(err.Error(), typed.js)
	case c.SDK == "go" && c.Version == p.V03:
		ok = errors.Is(err, typed.go03)
	default:
		ok = errors.Is(err, typed.go1) && strings.Contains(err.Error(), message)
	}
	if !ok {
		c.T.Errorf("%s: got %q, want %s saying %q", op, err, reason, message)
	}
}

// knows reports whether the client has a type for a reason on its binding.
func (k Kind) knows(op p.Operation, reason p.Reason) bool {
	if k.Version == p.V1 || k.SDK == "go-compat" {
		return true
	}
	if k.Binding == p.GRPC { // 0.3 has only the status code, which few reasons have to themselves
		return reason == p.TaskNotFound || k.SDK == "go" && reason == p.UnsupportedOperation ||
			k.SDK == "js" && reason == p.PushNotSupported && !op.Sends()
	}
	return typedErrors[reason].go03 != nil && (k.SDK == "go" || reason != p.InvalidParams)
}

package clients

import (
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// extendedCardComesFrom also expects that the agent was asked, as the caller.
func extendedCardComesFrom(a *Agent) func(*testing.T, Client) {
	return func(t *testing.T, c Client) {
		ExtendedCardFollowsCaller(t, c)
		if got := a.Last().Header.Get("X-A2A-Caller"); got != "alice" {
			t.Errorf("the agent was asked as %q", got)
		}
	}
}

func TestEveryOperationOnEveryBinding(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+AllowHook)
	EachClient(t, c.URL, Clients1, func(t *testing.T, c Client) {
		EveryOperation(t, c, true)
		ExtendedCardFollowsCaller(t, c)
	})
}

func TestEveryOperationInVersion03(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Start(Site(a.Address, "card http://"+a.Address+Partners+AllowHook+BothVersions+"extended_card "+WriteFile(t, a.ExtendedCard())))
	EachClient(t, c.URL, slices.Concat(Clients03, Clients1), func(t *testing.T, c Client) {
		// a2a-go 2 has no tasks/list in its 0.3 JSON-RPC.
		EveryOperation(t, c, c.Version == p.V1 || c.Binding != p.JSONRPC)
		ExtendedCardFollowsCaller(t, c)
	})
}

// The Caddyfile is the README's, plus a webhook for the test.
func TestRealAgentsAreFrontedAsTheyAre(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) string
		clients []Kind
		lists   bool
	}{
		// Go's REST client takes this agent's "201 Created" for an error.
		"JS 1.0": {func(t *testing.T) string { return JSAgent(t, "1.0", "JSONRPC", "HTTP+JSON") }, append(BothSDKs(p.V1, p.JSONRPC), Kind{SDK: "js", Version: p.V1, Binding: p.REST}), true},
		"JS 0.3": {func(t *testing.T) string { return JSAgent(t, "0.3", "JSONRPC", "HTTP+JSON") }, append(BothSDKs(p.V03, p.JSONRPC), Kind{SDK: "js", Version: p.V03, Binding: p.REST}), false},
		"Go 0.3": {func(t *testing.T) string { return GoAgent03(t).Address }, BothSDKs(p.V03, p.JSONRPC), true},
	} {
		t.Run(name, func(t *testing.T) {
			address := test.start(t)
			c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+address+Partners+AllowHook) + "reverse_proxy " + address + "\n}")
			if card := c.Get(CardPath).Body; strings.Contains(card, Port(address)) || strings.Contains(card, `"protocolVersion":"1.0"`) != strings.HasSuffix(name, "1.0") {
				t.Errorf("the card names the agent's address, or a version that it lacks: %s", card)
			}
			EachClient(t, c.URL, test.clients, func(t *testing.T, c Client) {
				EveryOperation(t, c, test.lists)
				ExtendedCardFollowsCaller(t, c)
			})
		})
	}
}

func TestAgentsExtendedCardBesideACardFile(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+"extended_card agent"))
	EachClient(t, c.URL, Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), extendedCardComesFrom(a))
}

func TestAgentsExtendedCardOverGRPC03(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	c := Front(t, a.Address, Partners+AllowHook+"interface GRPC 0.3")
	EachClient(t, c.URL, BothSDKs(p.V03, p.GRPC), extendedCardComesFrom(a))
}

func TestGatesRaiseTypedErrors(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	all := slices.Concat(Clients1, Clients03)
	config := func(options string) string {
		return Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+AllowHook+BothVersions+options)
	}
	gateway := NewCaddy(t).Start(config("capabilities {\nstreaming off\npush_notifications off\nextended_card off\n}"))
	withPush := Message("hello")
	withPush.Config.PushConfig = &a2a.PushConfig{URL: Hook}

	a.Untouched(t, func() {
		EachClient(t, gateway.URL, all, func(_ *testing.T, c Client) {
			c.Refused(p.SendStreamingMessage, Message("hello"), p.UnsupportedOperation, "streaming")
			c.Refused(p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: "t"}, p.UnsupportedOperation, "streaming")
			c.Refused(p.SendMessage, withPush, p.PushNotSupported, "pushNotifications")
			for op, request := range PushRequests("t") {
				c.Refused(op, request, p.PushNotSupported, "pushNotifications")
			}
			c.Refused(p.GetExtendedAgentCard, nil, p.UnsupportedOperation, "extendedAgentCard")
		})

		gateway.Reload(config("enforce_input_modes\ncapabilities {\npush_notifications off\n}"))
		image := Message("look")
		image.Message.Parts = append(image.Message.Parts, a2a.NewFileURLPart("https://files.test/a.png", "image/png"))
		EachClient(t, gateway.URL, all, func(t *testing.T, c Client) {
			c.Refused(p.GetExtendedAgentCard, nil, p.ExtendedCardNotConfigured, "none is configured")
			c.Refused(p.SendStreamingMessage, withPush, p.PushNotSupported, "pushNotifications")
			for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
				c.Refused(op, image, p.ContentTypeNotSupported, "image/png")
				_, err := c.As(Headers{"X-API-Key": "wrong-" + AliceKey + c.String()}).Do(op, Message("hello"))
				if _, none := c.As(nil).Do(op, Message("hello")); !Unauthenticated(none) || err == nil {
					t.Errorf("%s without a key: %v; with a wrong one: %v", op, none, err)
				}
			}
		})
	})
}

func TestRequiredExtension(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	a.SetCard(Fields{"capabilities": Fields{"streaming": true, "extensions": []Fields{{"uri": "urn:test:needed", "required": true}, {"uri": "urn:test:other"}}}})
	gateway := Front(t, a.Address, Partners+BothVersions)
	EachClient(t, gateway.URL, slices.Concat(Clients1, Clients03), func(t *testing.T, c Client) {
		a.Untouched(t, func() {
			c.Refused(p.SendMessage, Message("hello"), p.ExtensionSupportRequired, "urn:test:needed")
			c.Refused(p.SendStreamingMessage, Message("hello"), p.ExtensionSupportRequired, "urn:test:needed")
		})
		name := map[p.Version]string{p.V1: "A2A-Extensions", p.V03: "X-A2A-Extensions"}[c.Version]
		Result[*a2a.Task](c.As(Headers{"X-API-Key": AliceKey, name: "urn:test:other, urn:test:needed"}), p.SendMessage, Message("hello"))
		if got := a.Last().Header.Values(name); !slices.Equal(got, []string{"urn:test:other", "urn:test:needed"}) {
			t.Errorf("the agent got the extensions %q", got)
		}
	})
}

// The clients keep a card from before the agent went over to another version.
func TestVersionAndTenantGates(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	config := func(interfaces string) string { return Site(a.Address, "card http://"+a.Address+Partners+interfaces) }
	gateway := NewCaddy(t).Start(config(TenantInterfaces("acme")))
	EachClient(t, gateway.URL, Clients1, func(t *testing.T, c Client) {
		gateway.Reload(config(TenantInterfaces("acme")))
		task := Result[*a2a.Task](c, p.SendMessage, Message("hello"))
		Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})

		a.Untouched(t, func() {
			gateway.Reload(config(TenantInterfaces("other")))
			c.Refused(p.SendMessage, Message("hello"), p.InvalidParams, "acme")
			c.Refused(p.SendStreamingMessage, Message("hello"), p.InvalidParams, "acme")
		})

		gateway.Reload(config(TenantInterfaces("acme")))
		if c.Binding == p.REST { // 0.3 has other paths; the header alone has to differ
			gateway.Call("POST", "/tenants/acme/message:send", Hello, "A2A-Version", "").Expect(t, 400, "VERSION_NOT_SUPPORTED")
			return
		}
		gateway.Reload(config("interface JSONRPC 0.3 /rpc\ninterface GRPC 0.3"))
		a.Untouched(t, func() {
			c.Refused(p.SendMessage, Message("hello"), p.VersionNotSupported, "serves A2A 0.3")
			c.Refused(p.SendStreamingMessage, Message("hello"), p.VersionNotSupported, "serves A2A 0.3")
		})
		gateway.Reload(config(TenantInterfaces("acme")))
	})
}

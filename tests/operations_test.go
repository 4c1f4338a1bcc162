package tests

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// allowHook lets through the webhook of these tests, where nothing listens.
const (
	hook      = "https://127.0.0.1:1/a2a"
	allowHook = "\nwebhooks {\nallow 127.0.0.1:1\n}\n"
)

func message(text string) *a2a.SendMessageRequest {
	// 0.3's gRPC and REST do not block unless they are told to.
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text)), Config: new(a2a.SendMessageConfig)}
}

// startWaiting returns a task that works until it is cancelled.
func startWaiting(c client) *a2a.Task {
	c.t.Helper()
	request := message("wait")
	request.Config.ReturnImmediately = true
	task := result[*a2a.Task](c, p.SendMessage, request)
	if task.Status.State.Terminal() {
		c.t.Fatalf("a send that should not block returned %s", task.Status.State)
	}
	eventually(c.t, "the task to work", func() bool {
		return result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}).Status.State == a2a.TaskStateWorking
	})
	return task
}

func skillIDs(card *a2a.AgentCard) (ids []string) {
	for _, s := range card.Skills {
		ids = append(ids, s.ID)
	}
	return ids
}

// hasList reports whether the client can list tasks at all.
func (k kind) hasList() bool {
	return k.version == p.V1 || k.sdk == "go" || k.sdk == "go-compat" && k.binding != p.JSONRPC
}

// withoutPushConfigs is the client whose push config no server takes, not even its own SDK's.
var withoutPushConfigs = kind{"js", p.V03, p.REST}

// everyOperation runs all eleven operations as alice.
func everyOperation(t *testing.T, c client, agentLists bool) {
	done := result[*a2a.Task](c, p.SendMessage, message("héllo"))
	if done.Status.State != a2a.TaskStateCompleted || len(done.Artifacts) != 1 || done.Artifacts[0].Parts[0].Text() != "héllo" {
		t.Errorf("SendMessage: %s", toJSON(done))
	}
	if got := result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: done.ID}); got.ID != done.ID || got.ContextID != done.ContextID {
		t.Errorf("GetTask: %s", toJSON(got))
	}

	events, err := c.exchange(c, p.SendStreamingMessage, message("stream"), 0)
	if err != nil || len(events) != 4 {
		t.Fatalf("SendStreamingMessage: %s, %v", toJSON(events), err)
	}
	if last, ok := events[3].(*a2a.TaskStatusUpdateEvent); !ok || last.Status.State != a2a.TaskStateCompleted {
		t.Errorf("the stream ends with %s", toJSON(events[3]))
	}

	list := &a2a.ListTasksRequest{ContextID: done.ContextID}
	if c.hasList() && agentLists {
		if page := result[*a2a.ListTasksResponse](c, p.ListTasks, list); len(page.Tasks) != 1 || page.Tasks[0].ID != done.ID {
			t.Errorf("ListTasks: %s", toJSON(page))
		}
	} else if c.hasList() && c.version == p.V1 {
		c.refused(p.ListTasks, list, p.UnsupportedOperation, "does not have ListTasks")
	}

	task := startWaiting(c)
	if first := result[a2a.Event](c, p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: task.ID}); first.TaskInfo().TaskID != task.ID {
		t.Errorf("SubscribeToTask: %s", toJSON(first))
	}
	if c.kind != withoutPushConfigs {
		everyPushOperation(t, c, task.ID)
	}
	if got := result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: task.ID}); got.Status.State != a2a.TaskStateCanceled {
		t.Errorf("CancelTask: %s", toJSON(got))
	}
}

func everyPushOperation(t *testing.T, c client, task a2a.TaskID) {
	if got := result[*a2a.PushConfig](c, p.CreatePushConfig, &a2a.PushConfig{TaskID: task, ID: "c1", URL: hook}); got.URL != hook {
		t.Errorf("CreatePushConfig: %s", toJSON(got))
	}
	if got := result[*a2a.PushConfig](c, p.GetPushConfig, &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "c1"}); got.URL != hook {
		t.Errorf("GetPushConfig: %s", toJSON(got))
	}
	list := &a2a.ListTaskPushConfigRequest{TaskID: task}
	if got := result[[]*a2a.PushConfig](c, p.ListPushConfigs, list); len(got) != 1 || got[0].ID != "c1" {
		t.Errorf("ListPushConfigs: %s", toJSON(got))
	}
	if _, err := c.do(p.DeletePushConfig, &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "c1"}); err != nil {
		t.Errorf("DeletePushConfig: %v", err)
	}
	if got, err := c.do(p.ListPushConfigs, list); err == nil && len(got.([]*a2a.PushConfig)) > 0 {
		t.Errorf("after DeletePushConfig: %s", toJSON(got))
	}
}

// extendedCardFollowsCaller expects the skills of agent.extendedCard.
func extendedCardFollowsCaller(t *testing.T, c client) {
	for _, want := range []struct {
		as     headers
		skills []string
	}{{asAlice, []string{"echo", "members", "admin"}}, {asBob, []string{"echo", "members"}}, {asAlice, []string{"echo", "members", "admin"}}} {
		if got := skillIDs(result[*a2a.AgentCard](c.as(want.as), p.GetExtendedAgentCard, nil)); !slices.Equal(got, want.skills) {
			t.Errorf("extended card as %v: got skills %q, want %q", want.as, got, want.skills)
		}
	}
}

// extendedCardComesFrom also expects that the agent was asked, as the caller.
func extendedCardComesFrom(a *agent) func(*testing.T, client) {
	return func(t *testing.T, c client) {
		extendedCardFollowsCaller(t, c)
		if got := a.last().Header.Get("X-A2A-Caller"); got != "alice" {
			t.Errorf("the agent was asked as %q", got)
		}
	}
}

func TestEveryOperationOnEveryBinding(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+allowHook)
	eachClient(t, c.url, clients1, func(t *testing.T, c client) {
		everyOperation(t, c, true)
		extendedCardFollowsCaller(t, c)
	})
}

func TestEveryOperationInVersion03(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start(site(a.address, "card http://"+a.address+partners+allowHook+bothVersions+"extended_card "+writeFile(t, a.extendedCard())))
	eachClient(t, c.url, slices.Concat(clients03, clients1), func(t *testing.T, c client) {
		// a2a-go 2 has no tasks/list in its 0.3 JSON-RPC.
		everyOperation(t, c, c.version == p.V1 || c.binding != p.JSONRPC)
		extendedCardFollowsCaller(t, c)
	})
}

// The Caddyfile is the README's, plus a webhook for the test.
func TestRealAgentsAreFrontedAsTheyAre(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) string
		clients []kind
		lists   bool
	}{
		// Go's REST client takes this agent's "201 Created" for an error.
		"JS 1.0": {func(t *testing.T) string { return jsAgent(t, "1.0", "JSONRPC", "HTTP+JSON") }, append(bothSDKs(p.V1, p.JSONRPC), kind{"js", p.V1, p.REST}), true},
		"JS 0.3": {func(t *testing.T) string { return jsAgent(t, "0.3", "JSONRPC", "HTTP+JSON") }, append(bothSDKs(p.V03, p.JSONRPC), kind{"js", p.V03, p.REST}), false},
		"Go 0.3": {func(t *testing.T) string { return goAgent03(t).address }, bothSDKs(p.V03, p.JSONRPC), true},
	} {
		t.Run(name, func(t *testing.T) {
			address := test.start(t)
			c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+address+partners+allowHook) + "reverse_proxy " + address + "\n}")
			if card := c.get(cardPath).body; strings.Contains(card, port(address)) || strings.Contains(card, `"protocolVersion":"1.0"`) != strings.HasSuffix(name, "1.0") {
				t.Errorf("the card names the agent's address, or a version that it lacks: %s", card)
			}
			eachClient(t, c.url, test.clients, func(t *testing.T, c client) {
				everyOperation(t, c, test.lists)
				extendedCardFollowsCaller(t, c)
			})
		})
	}
}

func TestAgentsExtendedCardBesideACardFile(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start(site(a.address, "card "+writeFile(t, a.cardWith(nil))+partners+"extended_card agent"))
	eachClient(t, c.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), extendedCardComesFrom(a))
}

func TestAgentsExtendedCardOverGRPC03(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	c := front(t, a.address, partners+allowHook+"interface GRPC 0.3")
	eachClient(t, c.url, bothSDKs(p.V03, p.GRPC), extendedCardComesFrom(a))
}

func TestGatesRaiseTypedErrors(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	all := slices.Concat(clients1, clients03)
	config := func(options string) string {
		return site(a.address, "card "+writeFile(t, a.cardWith(nil))+partners+allowHook+bothVersions+options)
	}
	gateway := newCaddy(t).start(config("capabilities {\nstreaming off\npush_notifications off\nextended_card off\n}"))
	withPush := message("hello")
	withPush.Config.PushConfig = &a2a.PushConfig{URL: hook}

	a.untouched(t, func() {
		eachClient(t, gateway.url, all, func(_ *testing.T, c client) {
			c.refused(p.SendStreamingMessage, message("hello"), p.UnsupportedOperation, "streaming")
			c.refused(p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: "t"}, p.UnsupportedOperation, "streaming")
			c.refused(p.SendMessage, withPush, p.PushNotSupported, "pushNotifications")
			for op, request := range pushRequests("t") {
				c.refused(op, request, p.PushNotSupported, "pushNotifications")
			}
			c.refused(p.GetExtendedAgentCard, nil, p.UnsupportedOperation, "extendedAgentCard")
		})

		gateway.reload(config("enforce_input_modes\ncapabilities {\npush_notifications off\n}"))
		image := message("look")
		image.Message.Parts = append(image.Message.Parts, a2a.NewFileURLPart("https://files.test/a.png", "image/png"))
		eachClient(t, gateway.url, all, func(t *testing.T, c client) {
			c.refused(p.GetExtendedAgentCard, nil, p.ExtendedCardNotConfigured, "none is configured")
			c.refused(p.SendStreamingMessage, withPush, p.PushNotSupported, "pushNotifications")
			for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
				c.refused(op, image, p.ContentTypeNotSupported, "image/png")
				_, err := c.as(headers{"X-API-Key": "wrong-" + aliceKey + c.String()}).do(op, message("hello"))
				if _, none := c.as(nil).do(op, message("hello")); !unauthenticated(none) || err == nil {
					t.Errorf("%s without a key: %v; with a wrong one: %v", op, none, err)
				}
			}
		})
	})
}

func unauthenticated(err error) bool {
	return err != nil && (errors.Is(err, a2a.ErrUnauthenticated) || strings.Contains(err.Error(), "401") || strings.Contains(err.Error(), "credentials are missing"))
}

func pushRequests(task a2a.TaskID) map[p.Operation]any {
	return map[p.Operation]any{
		p.CreatePushConfig: &a2a.PushConfig{TaskID: task, ID: "c1", URL: hook},
		p.GetPushConfig:    &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "c1"},
		p.ListPushConfigs:  &a2a.ListTaskPushConfigRequest{TaskID: task},
		p.DeletePushConfig: &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "c1"},
	}
}

func TestRequiredExtension(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	a.setCard(fields{"capabilities": fields{"streaming": true, "extensions": []fields{{"uri": "urn:test:needed", "required": true}, {"uri": "urn:test:other"}}}})
	gateway := front(t, a.address, partners+bothVersions)
	eachClient(t, gateway.url, slices.Concat(clients1, clients03), func(t *testing.T, c client) {
		a.untouched(t, func() {
			c.refused(p.SendMessage, message("hello"), p.ExtensionSupportRequired, "urn:test:needed")
			c.refused(p.SendStreamingMessage, message("hello"), p.ExtensionSupportRequired, "urn:test:needed")
		})
		name := map[p.Version]string{p.V1: "A2A-Extensions", p.V03: "X-A2A-Extensions"}[c.version]
		result[*a2a.Task](c.as(headers{"X-API-Key": aliceKey, name: "urn:test:other, urn:test:needed"}), p.SendMessage, message("hello"))
		if got := a.last().Header.Values(name); !slices.Equal(got, []string{"urn:test:other", "urn:test:needed"}) {
			t.Errorf("the agent got the extensions %q", got)
		}
	})
}

// The clients keep a card from before the agent went over to another version.
func TestVersionAndTenantGates(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	config := func(interfaces string) string { return site(a.address, "card http://"+a.address+partners+interfaces) }
	gateway := newCaddy(t).start(config(tenantInterfaces("acme")))
	eachClient(t, gateway.url, clients1, func(t *testing.T, c client) {
		gateway.reload(config(tenantInterfaces("acme")))
		task := result[*a2a.Task](c, p.SendMessage, message("hello"))
		result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID})

		a.untouched(t, func() {
			gateway.reload(config(tenantInterfaces("other")))
			c.refused(p.SendMessage, message("hello"), p.InvalidParams, "acme")
			c.refused(p.SendStreamingMessage, message("hello"), p.InvalidParams, "acme")
		})

		gateway.reload(config(tenantInterfaces("acme")))
		if c.binding == p.REST { // 0.3 has other paths; the header alone has to differ
			gateway.call("POST", "/tenants/acme/message:send", hello, "A2A-Version", "").expect(t, 400, "VERSION_NOT_SUPPORTED")
			return
		}
		gateway.reload(config("interface JSONRPC 0.3 /rpc\ninterface GRPC 0.3"))
		a.untouched(t, func() {
			c.refused(p.SendMessage, message("hello"), p.VersionNotSupported, "serves A2A 0.3")
			c.refused(p.SendStreamingMessage, message("hello"), p.VersionNotSupported, "serves A2A 0.3")
		})
		gateway.reload(config(tenantInterfaces("acme")))
	})
}

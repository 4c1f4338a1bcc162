package harness

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// AllowHook lets through the webhook of these tests, where nothing listens.
const (
	Hook      = "https://127.0.0.1:1/a2a"
	AllowHook = "\nwebhooks {\nallow 127.0.0.1:1\n}\n"
)

func Message(text string) *a2a.SendMessageRequest {
	// 0.3's gRPC and REST do not block unless they are told to.
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text)), Config: new(a2a.SendMessageConfig)}
}

// StartWaiting returns a task that works until it is cancelled.
func StartWaiting(c Client) *a2a.Task {
	c.T.Helper()
	request := Message("wait")
	request.Config.ReturnImmediately = true
	task := Result[*a2a.Task](c, p.SendMessage, request)
	if task.Status.State.Terminal() {
		c.T.Fatalf("a send that should not block returned %s", task.Status.State)
	}
	Eventually(c.T, "the task to work", func() bool {
		return Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: task.ID}).Status.State == a2a.TaskStateWorking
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
func (k Kind) hasList() bool {
	return k.Version == p.V1 || k.SDK == "go" || k.SDK == "go-compat" && k.Binding != p.JSONRPC
}

// WithoutPushConfigs is the client whose push config no server takes, not even its own SDK's.
var WithoutPushConfigs = Kind{"js", p.V03, p.REST}

// EveryOperation runs all eleven operations as alice.
func EveryOperation(t *testing.T, c Client, agentLists bool) {
	done := Result[*a2a.Task](c, p.SendMessage, Message("héllo"))
	if done.Status.State != a2a.TaskStateCompleted || len(done.Artifacts) != 1 || done.Artifacts[0].Parts[0].Text() != "héllo" {
		t.Errorf("SendMessage: %s", ToJSON(done))
	}
	if got := Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: done.ID}); got.ID != done.ID || got.ContextID != done.ContextID {
		t.Errorf("GetTask: %s", ToJSON(got))
	}

	events, err := c.Exchange(c, p.SendStreamingMessage, Message("stream"), 0)
	if err != nil || len(events) != 4 {
		t.Fatalf("SendStreamingMessage: %s, %v", ToJSON(events), err)
	}
	if last, ok := events[3].(*a2a.TaskStatusUpdateEvent); !ok || last.Status.State != a2a.TaskStateCompleted {
		t.Errorf("the stream ends with %s", ToJSON(events[3]))
	}

	list := &a2a.ListTasksRequest{ContextID: done.ContextID}
	if c.hasList() && agentLists {
		if page := Result[*a2a.ListTasksResponse](c, p.ListTasks, list); len(page.Tasks) != 1 || page.Tasks[0].ID != done.ID {
			t.Errorf("ListTasks: %s", ToJSON(page))
		}
	} else if c.hasList() && c.Version == p.V1 {
		c.Refused(p.ListTasks, list, p.UnsupportedOperation, "does not have ListTasks")
	}

	task := StartWaiting(c)
	if first := Result[a2a.Event](c, p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: task.ID}); first.TaskInfo().TaskID != task.ID {
		t.Errorf("SubscribeToTask: %s", ToJSON(first))
	}
	if c.Kind != WithoutPushConfigs {
		everyPushOperation(t, c, task.ID)
	}
	if got := Result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: task.ID}); got.Status.State != a2a.TaskStateCanceled {
		t.Errorf("CancelTask: %s", ToJSON(got))
	}
}

func everyPushOperation(t *testing.T, c Client, task a2a.TaskID) {
	if got := Result[*a2a.PushConfig](c, p.CreatePushConfig, &a2a.PushConfig{TaskID: task, ID: "c1", URL: Hook}); got.URL != Hook {
		t.Errorf("CreatePushConfig: %s", ToJSON(got))
	}
	if got := Result[*a2a.PushConfig](c, p.GetPushConfig, &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "c1"}); got.URL != Hook {
		t.Errorf("GetPushConfig: %s", ToJSON(got))
	}
	list := &a2a.ListTaskPushConfigRequest{TaskID: task}
	if got := Result[[]*a2a.PushConfig](c, p.ListPushConfigs, list); len(got) != 1 || got[0].ID != "c1" {
		t.Errorf("ListPushConfigs: %s", ToJSON(got))
	}
	if _, err := c.Do(p.DeletePushConfig, &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "c1"}); err != nil {
		t.Errorf("DeletePushConfig: %v", err)
	}
	if got, err := c.Do(p.ListPushConfigs, list); err == nil && len(got.([]*a2a.PushConfig)) > 0 {
		t.Errorf("after DeletePushConfig: %s", ToJSON(got))
	}
}

// ExtendedCardFollowsCaller expects the skills of Agent.ExtendedCard.
func ExtendedCardFollowsCaller(t *testing.T, c Client) {
	for _, want := range []struct {
		as     Headers
		skills []string
	}{{AsAlice, []string{"echo", "members", "admin"}}, {AsBob, []string{"echo", "members"}}, {AsAlice, []string{"echo", "members", "admin"}}} {
		if got := skillIDs(Result[*a2a.AgentCard](c.As(want.as), p.GetExtendedAgentCard, nil)); !slices.Equal(got, want.skills) {
			t.Errorf("extended card as %v: got skills %q, want %q", want.as, got, want.skills)
		}
	}
}

func Unauthenticated(err error) bool {
	return err != nil && (errors.Is(err, a2a.ErrUnauthenticated) || strings.Contains(err.Error(), "401") || strings.Contains(err.Error(), "credentials are missing"))
}

func PushRequests(task a2a.TaskID) map[p.Operation]any {
	return map[p.Operation]any{
		p.CreatePushConfig: &a2a.PushConfig{TaskID: task, ID: "c1", URL: Hook},
		p.GetPushConfig:    &a2a.GetTaskPushConfigRequest{TaskID: task, ID: "c1"},
		p.ListPushConfigs:  &a2a.ListTaskPushConfigRequest{TaskID: task},
		p.DeletePushConfig: &a2a.DeleteTaskPushConfigRequest{TaskID: task, ID: "c1"},
	}
}

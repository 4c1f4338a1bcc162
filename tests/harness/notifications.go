package harness

import (
	"slices"
	"testing"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// RefusesWebhook tries a URL in every place that takes one.
func RefusesWebhook(c Client, url string) {
	inline := Message("hello")
	inline.Config.PushConfig = &a2a.PushConfig{URL: url}
	c.Refused(p.SendMessage, inline, p.InvalidParams, "url must")
	c.Refused(p.SendStreamingMessage, inline, p.InvalidParams, "url must")
	c.Refused(p.CreatePushConfig, &a2a.PushConfig{TaskID: "t", ID: "c1", URL: url}, p.InvalidParams, "url must")
}

// Subscription is a config that a client has set, and what its webhook has to get.
type Subscription struct {
	Gateway, Path string
	Version       p.Version
	Task          a2a.TaskID
	// States are those that it must be told of, in this order.
	States []a2a.TaskState
}

// Told returns the states in a config's notifications, which it reads with the SDK of the client's version.
func (s Subscription) Told(t *testing.T, notifications []testkit.Notification) (states []a2a.TaskState, hasArtifact bool) {
	for _, n := range notifications {
		var event a2a.Event
		if s.Version == p.V03 {
			task, err := legacy.UnmarshalEventJSON([]byte(n.Body))
			Must(t, err)
			event, err = a2av0.ToV1Task(task.(*legacy.Task))
			Must(t, err)
		} else {
			event = Parse[a2a.StreamResponse](t, []byte(n.Body)).Event
		}
		switch e := event.(type) {
		case *a2a.Task:
			states, hasArtifact = append(states, e.Status.State), len(e.Artifacts) > 0
		case *a2a.TaskStatusUpdateEvent:
			states = append(states, e.Status.State)
		case *a2a.TaskArtifactUpdateEvent:
			hasArtifact = true
		}
	}
	return slices.Compact(states), hasArtifact
}

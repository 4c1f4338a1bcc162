package bridge

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// subscribe03 keeps two promises of 1.0 (§3.1.6) that 0.3 agents do not all keep:
// a subscription starts with the task, and a finished task has none.
func subscribe03(ctx context.Context, t a2aclient.Transport, r *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	get := func() (*a2a.Task, error) { return t.GetTask(ctx, nil, &a2a.GetTaskRequest{ID: r.ID}) }
	return func(yield func(a2a.Event, error) bool) {
		task, err := get()
		if err == nil && task.Status.State.Terminal() {
			err = protocol.Errorf(protocol.UnsupportedOperation, "the task has ended, so there is nothing to subscribe to")
		}
		first := encoded(task) // before it is adapted
		if !yield(task, err) || err != nil {
			return
		}

		heard := false
		for event, failure := range t.SubscribeToTask(ctx, nil, r) {
			if err = failure; err != nil {
				break
			}
			repeated := !heard && encoded(event) == first
			if heard = true; !repeated && !yield(event, nil) {
				return
			}
		}
		// The task may have ended between the two calls.
		if !heard {
			if now, failure := get(); failure == nil && now.Status.State != task.Status.State {
				yield(now, nil)
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func encoded(event a2a.Event) string {
	text, _ := json.Marshal(event) // it was decoded from JSON
	return string(text)
}

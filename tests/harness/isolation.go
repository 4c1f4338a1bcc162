package harness

import (
	"slices"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

type Attempt struct {
	Op      p.Operation
	Request any
}

// Naming returns every way in which a client can name a task or its context.
func (k Kind) Naming(task a2a.TaskInfo) []Attempt {
	all := []Attempt{
		{p.GetTask, &a2a.GetTaskRequest{ID: task.TaskID}},
		{p.CancelTask, &a2a.CancelTaskRequest{ID: task.TaskID}},
		{p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: task.TaskID}},
	}
	for op, request := range PushRequests(task.TaskID) {
		all = append(all, Attempt{op, request})
	}
	for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
		continues, joins, refers := Message("hello"), Message("hello"), Message("hello")
		continues.Message.TaskID, joins.Message.ContextID, refers.Message.ReferenceTasks = task.TaskID, task.ContextID, []a2a.TaskID{task.TaskID}
		all = append(all, Attempt{op, continues}, Attempt{op, joins})
		if k.Version == p.V1 || k.Binding == p.JSONRPC { // 0.3's proto has no references
			all = append(all, Attempt{op, refers})
		}
	}
	return all
}

// KeptApart shows that bob can do nothing with alice's tasks, however she made
// them, and that she can do everything.
func KeptApart(t *testing.T, a *Agent, c Client) {
	waiting, streamed := StartWaiting(c), Result[a2a.Event](c, p.SendStreamingMessage, Message("wait"))
	a.Untouched(t, func() {
		for _, at := range slices.Concat(c.Naming(waiting.TaskInfo()), c.Naming(streamed.TaskInfo())) {
			c.As(AsBob).Refused(at.Op, at.Request, p.TaskNotFound, "task not found")
		}
	})
	next := Message("hello")
	next.Message.ContextID, next.Message.ReferenceTasks = waiting.ContextID, []a2a.TaskID{streamed.TaskInfo().TaskID}
	Result[*a2a.Task](c, p.SendMessage, next)
	for _, id := range []a2a.TaskID{waiting.ID, streamed.TaskInfo().TaskID} {
		Result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: id})
	}
	EveryOperation(t, c, true)
}

package mcp

import (
	"cmp"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

func (c *toolCall) sendMessage(a arguments) *sdk.CallToolResult {
	call, parts := &protocol.Call{Operation: protocol.SendMessage, TaskID: a.shortText("task_id", view.MaxID), ContextID: a.shortText("context_id", view.MaxID)}, a.parts()
	if c.Gateway.MayStream() {
		call.Operation = protocol.SendStreamingMessage
	}
	for _, part := range parts {
		if mediaType := cmp.Or(part.MediaType.Text(), part.Kind.DefaultMediaType()); !slices.Contains(call.MediaTypes, mediaType) {
			call.MediaTypes = append(call.MediaTypes, mediaType)
		}
	}
	admitted, err := c.admit(a, call)
	if err != nil {
		return c.taskResult(err)
	}
	send := &answer.Send{
		Agent: c.Gateway, Admitted: admitted, Task: c.task, Wait: c.config.Wait, Parts: parts, Size: len(c.arguments.Raw()),
		ContextID: cmp.Or(call.ContextID, c.Gateway.ContextOf(call.TaskID)), OnWritten: c.releaseArguments, FetchAdvice: "call get_task later",
	}
	if c.notify != nil {
		send.OnProgress = func(_ view.EventKind, text string) {
			t := c.task
			c.notify(&sdk.ProgressNotificationParams{Message: text, Meta: sdk.Meta{"task_id": t.ID, "context_id": t.ContextID, "state": view.StateName(t.State)}})
		}
	}
	return c.taskResult(send.Run())
}

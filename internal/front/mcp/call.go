package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// toolCall is an exchange that calls a tool.
type toolCall struct {
	*Exchange
	task *answer.Task
	// copies covers what has been decoded of the arguments.
	copies *buffer.Reservation
	// notify sends a progress notification. It is nil if the client wants none.
	notify func(*sdk.ProgressNotificationParams)
	// hasResourceLinks says that the client's revision of MCP has that kind of content.
	hasResourceLinks bool
}

// resourceLinksSince is a revision of MCP. Those are dates, and so compare as text.
const resourceLinksSince = "2025-06-18"

func (x *Exchange) callTool(ctx context.Context, request *sdk.CallToolRequest, t *tool) *sdk.CallToolResult {
	x.Method = t.Name
	c := &toolCall{Exchange: x, task: answer.NewTask(&x.held, x.MaxMessage), hasResourceLinks: request.ProtocolVersion() >= resourceLinksSince}
	if token := request.Params.GetProgressToken(); token != nil && x.streams {
		sent := 0.0
		c.notify = func(progress *sdk.ProgressNotificationParams) {
			sent++
			progress.ProgressToken, progress.Progress = token, sent
			_ = request.Session.NotifyProgress(ctx, progress) // a client that has left ends the call through its context
		}
	}
	names := t.arguments
	if x.Agent != "" {
		names = append([]string{agentArgument}, names...)
	}
	a := readArguments(x.arguments, names, x.Memory)
	c.copies = &a.copies
	defer c.copies.Release()
	return t.run(c, a)
}

// admit has the rules decide on a call, unless its arguments have a fault.
func (c *toolCall) admit(a arguments, call *protocol.Call) (*upstream.Request, *protocol.Error) {
	if a.fault != nil {
		return nil, a.fault
	}
	return c.Gateway.Admit(call, c.streams)
}

// ask performs a request that has been derived from an admitted call. It frees the arguments first.
func (c *toolCall) ask(request *upstream.Request, onResult func(*view.Message) *protocol.Error) *protocol.Error {
	c.releaseArguments()
	return upstream.Ask(c.Gateway, request, onResult)
}

func (c *toolCall) releaseArguments() {
	c.Body.Release()
	c.copies.Release()
}

func (c *toolCall) getTask(a arguments) *sdk.CallToolResult { return c.onTask(a, protocol.GetTask) }

func (c *toolCall) cancelTask(a arguments) *sdk.CallToolResult {
	return c.onTask(a, protocol.CancelTask)
}

func (c *toolCall) onTask(a arguments, op protocol.Operation) *sdk.CallToolResult {
	request, err := c.admit(a, &protocol.Call{Operation: op, TaskID: a.taskID()})
	if err == nil {
		request, err = request.Derive(protocol.Outgoing{Operation: op, Params: func(w *view.Writer) { w.Int("historyLength", answer.HistoryLength) }})
	}
	if err == nil {
		err = c.ask(request, c.task.Take)
	}
	return c.taskResult(err)
}

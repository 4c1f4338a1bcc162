package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// toolCall is an exchange that calls a tool.
type toolCall struct {
	*Exchange
	task task
	// notify sends a progress notification. It is nil if the client wants none.
	notify func(*sdk.ProgressNotificationParams)
	// hasResourceLinks says that the client's revision of MCP has that kind of content.
	hasResourceLinks bool
}

// resourceLinksSince is a revision of MCP. Those are dates, and so compare as text.
const resourceLinksSince = "2025-06-18"

func (x *Exchange) callTool(ctx context.Context, request *sdk.CallToolRequest, t *tool) *sdk.CallToolResult {
	x.Method = t.Name
	c := &toolCall{Exchange: x, task: task{held: &x.held, limit: x.MaxMessage}, hasResourceLinks: request.ProtocolVersion() >= resourceLinksSince}
	if token := request.Params.GetProgressToken(); token != nil {
		sent := 0.0
		c.notify = func(progress *sdk.ProgressNotificationParams) {
			sent++
			progress.ProgressToken, progress.Progress = token, sent
			_ = request.Session.NotifyProgress(ctx, progress) // a client that has left ends the call through its context
		}
	}
	return t.run(c, readArguments(x.arguments, t.arguments))
}

// admit ends a request that has been written from arguments, and has the rules decide on it.
func (c *toolCall) admit(r *request, a arguments) (context.Context, *protocol.Error) {
	err := r.end()
	c.arguments = nil
	c.Body.Release()
	if *a.fault != nil {
		err = *a.fault
	}
	if err != nil {
		r.body.Release()
		return nil, err
	}
	return c.Gateway.Admit(&r.body)
}

// ask performs a request that has one result.
func (c *toolCall) ask(r *request, a arguments, onResult func([]byte) *protocol.Error) *protocol.Error {
	ctx, err := c.admit(r, a)
	if err != nil {
		return err
	}
	return c.Gateway.Do(ctx, func() {}, onResult)
}

func (c *toolCall) newGetTask(id value) *request {
	r := c.newRequest(protocol.GetTask)
	r.member("id", id)
	r.write(","+lastMessageOnly, nil)
	return r
}

func (c *toolCall) getTask(a arguments) *sdk.CallToolResult {
	return c.taskResult(c.ask(c.newGetTask(a.taskID()), a, c.task.replace))
}

func (c *toolCall) cancelTask(a arguments) *sdk.CallToolResult {
	r := c.newRequest(protocol.CancelTask)
	r.member("id", a.taskID())
	return c.taskResult(c.ask(r, a, c.task.replace))
}

package mcp

import (
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// pageOutput is the structured content that pageSchema describes.
type pageOutput struct {
	Tasks         []summary `json:"tasks"`
	NextPageToken string    `json:"next_page_token,omitempty"`
}

func (c *toolCall) listTasks(a arguments) *sdk.CallToolResult {
	filter, page, size := a.listFilter(), pageOutput{Tasks: []summary{}}, 0
	request, err := c.admit(a, &protocol.Call{Operation: protocol.ListTasks, ContextID: filter.ContextID})
	if err == nil {
		request, err = request.Derive(protocol.Outgoing{Operation: protocol.ListTasks, Params: func(w *view.Writer) { w.ListFilter(filter) }})
	}
	if err == nil {
		err = c.ask(request, func(response *view.Message) *protocol.Error {
			page.NextPageToken = response.Body().Get("nextPageToken").ShortText(view.MaxURL)
			for listed := range response.Body().Get("tasks").Elements() {
				task := view.Event{Kind: view.TaskEvent, Value: listed}
				entry := newSummary(task.TaskID(), task.ContextID(), task.Status())
				page.Tasks, size = append(page.Tasks, entry), size+answer.EntrySize+len(entry.TaskID)+len(entry.ContextID)
				if err := c.held.Resize(size); err != nil {
					return upstream.ResponseError(err)
				}
			}
			return c.reserveEncoding(2 * size) // each task is in the text too
		})
	}
	err = c.Gateway.Conclude("", err)
	if err != nil {
		return c.errorResult(err)
	}

	var text strings.Builder
	for _, t := range page.Tasks {
		fmt.Fprintf(&text, "task_id %q, context_id %q: %s %s\n", t.TaskID, t.ContextID, t.State, t.UpdatedAt)
	}
	switch {
	case page.NextPageToken != "":
		fmt.Fprintf(&text, "For more, call list_tasks with page_token %q.", page.NextPageToken)
	case len(page.Tasks) == 0:
		text.WriteString("There are no such tasks.")
	}
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text.String()}}, StructuredContent: page}
}

func (a arguments) listFilter() view.ListFilter {
	filter := view.ListFilter{ContextID: a.shortText("context_id", view.MaxID), PageToken: a.shortText("page_token", view.MaxURL)}
	if state := a.text("state"); state.Given() {
		filter.State = view.JSONValue(state.Raw()).State()
		if filter.State == 0 {
			a.fail("state", "must be one of "+stateNames)
		}
	}
	filter.PageSize = a.count("page_size", view.MaxPageSize)
	return filter
}

package mcp

import (
	"fmt"
	"strconv"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxPageSize = 100 // as A2A has it

// pageOutput is the structured content that pageSchema describes.
type pageOutput struct {
	Tasks         []summary `json:"tasks"`
	NextPageToken string    `json:"next_page_token,omitempty"`
}

func (c *toolCall) listTasks(a arguments) *sdk.CallToolResult {
	r := c.newRequest(protocol.ListTasks)
	r.listFilters(a)
	page := pageOutput{Tasks: []summary{}}
	err := c.ask(r, a, func(result []byte) *protocol.Error { return c.readPage(&page, result) })
	if err == nil {
		err = c.reserveEncoding(2 * c.task.size) // each task is in the text too
	}
	if err = c.Gateway.Conclude("", err); err != nil {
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

func (r *request) listFilters(a arguments) {
	r.write(`,"historyLength":0`, nil)
	r.member("contextId", a.shortText("context_id"))
	r.member("pageToken", a.shortText("page_token"))
	if name := a.shortText("state"); name != nil {
		state, _ := wire.ParseState(name.text())
		if state == 0 {
			a.fail("state", "must be one of "+stateNames)
		}
		r.member("status", quoted(state.String()))
	}
	if size := a.values["page_size"]; size.given() {
		n, err := strconv.ParseFloat(string(size[:min(len(size), maxName)]), 64) // some clients write every number with a fraction
		if err != nil || n < 1 || n > maxPageSize || n != float64(int(n)) {
			a.fail("page_size", fmt.Sprintf("must be a whole number from 1 to %d", maxPageSize))
		}
		r.member("pageSize", value(strconv.Itoa(int(n))))
	}
}

// readPage charges what it keeps to the call's task, which a list leaves empty otherwise.
func (c *toolCall) readPage(page *pageOutput, result value) *protocol.Error {
	fields := result.fields()
	if c.task.grow(len(fields["nextPageToken"])) {
		page.NextPageToken = fields["nextPageToken"].text()
	}
	for listed := range fields["tasks"].elements {
		own := listed.fields()
		if !c.task.grow(entrySize + len(own["id"]) + len(own["contextId"])) {
			break
		}
		status := own["status"].fields()
		state, _ := wire.ParseState(status["state"].text())
		page.Tasks = append(page.Tasks, summary{own["id"].text(), own["contextId"].text(), stateName(state), status["timestamp"].text()})
	}
	return c.task.failure()
}

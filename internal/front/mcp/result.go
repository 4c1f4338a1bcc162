package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"path"
	"strings"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file makes a tool's result. Some clients show a model only the content, and some
// only the structured content, so each says all that the model needs.

// summary says which task it is, and where that stands.
type summary struct {
	TaskID    string `json:"task_id,omitempty"`
	ContextID string `json:"context_id,omitempty"`
	State     string `json:"state,omitempty"`
	UpdatedAt string `json:"updated_at,omitempty"`
}

// taskOutput is the structured content that taskSchema describes.
type taskOutput struct {
	summary
	Text  string            `json:"text,omitempty"`
	Data  []json.RawMessage `json:"data,omitempty"`
	Files []fileOutput      `json:"files,omitempty"`
	Note  string            `json:"note,omitempty"`
	Error *errorOutput      `json:"error,omitempty"`
}

type fileOutput struct {
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	URL       string `json:"url,omitempty"`
	Size      int    `json:"size,omitempty"`
}

type errorOutput struct {
	Kind       protocol.Reason `json:"kind"`
	Message    string          `json:"message"`
	RequestID  string          `json:"request_id"`
	RetryAfter int             `json:"retry_after_seconds,omitempty"`
}

// taskResult ends a call whose answer is the task, unless err says why there is none.
func (c *toolCall) taskResult(err *protocol.Error) *sdk.CallToolResult {
	t, parts := c.task, c.task.Answer()
	if err == nil {
		err = c.reserveEncoding(encodedSize(parts))
	}
	err = c.Gateway.Conclude(t.ID, err)
	if err != nil {
		return c.errorResult(err)
	}

	output := taskOutput{summary: newSummary(t.ID, t.ContextID, t.Status), Note: note(t) + c.agentNote()}
	output.State = view.StateName(t.Outcome())
	result := &sdk.CallToolResult{StructuredContent: &output}
	var texts []string
	for i, p := range parts {
		if p.Kind == view.RawPart || p.Kind == view.TextPart && p.Filename != "" {
			output.Files = append(output.Files, fileOutput{Name: p.Filename, MediaType: p.MediaType, Size: len(p.Content)})
		}
		switch p.Kind {
		case view.TextPart:
			if text := string(p.Content); text != "" {
				texts, result.Content = append(texts, text), append(result.Content, &sdk.TextContent{Text: text})
			}
		case view.DataPart:
			output.Data, result.Content = append(output.Data, p.Content), append(result.Content, &sdk.TextContent{Text: string(p.Content)})
		case view.RawPart:
			result.Content = append(result.Content, fileContent(p, fmt.Sprintf("a2a://files/%s/%d/", url.PathEscape(c.RequestID), i)))
		case view.URLPart:
			output.Files = append(output.Files, fileOutput{Name: p.Filename, MediaType: p.MediaType, URL: string(p.Content)})
			result.Content = append(result.Content, c.linkContent(p))
		}
	}
	output.Text, result.Content = strings.Join(texts, "\n\n"), append(result.Content, &sdk.TextContent{Text: output.Note})
	result.IsError = t.State == view.Failed || t.State == view.Rejected || t.State == view.AuthRequired
	return result
}

func newSummary(taskID, contextID string, status view.Status) summary {
	s := summary{TaskID: taskID, ContextID: contextID, State: view.StateName(status.State)}
	if !status.Updated.IsZero() {
		s.UpdatedAt = status.Updated.Format(time.RFC3339Nano)
	}
	return s
}

// note says where the task stands, and how to go on.
func note(t *answer.Task) string {
	ids := fmt.Sprintf("task_id %q", t.ID)
	conversation := ""
	if t.ContextID != "" {
		ids += fmt.Sprintf(" and context_id %q", t.ContextID)
		conversation = fmt.Sprintf(" To go on with the conversation, call send_message with context_id %q.", t.ContextID)
	}
	if t.Replied {
		return "The agent has answered." + conversation
	}
	switch t.State {
	case view.InputRequired:
		return "The agent needs input. To answer it, call send_message with " + ids + "."
	case view.AuthRequired:
		return "The agent needs an authorization before it can go on. Once the user has given it, call send_message with " + ids + "."
	case view.Completed, view.Canceled:
		return fmt.Sprintf("Task %q is %s.%s", t.ID, view.StateName(t.State), conversation)
	case view.Failed:
		return fmt.Sprintf("Task %q has failed.%s", t.ID, conversation)
	case view.Rejected:
		return fmt.Sprintf("The agent has rejected task %q.%s", t.ID, conversation)
	default:
		return fmt.Sprintf("The task has not ended; its state is %s. Call get_task with task_id %q later, or cancel_task to stop it.", view.StateName(t.State), t.ID)
	}
}

// fileContent returns a file as the kind of content that clients can show. MCP wants a URI
// for any file but an image or audio, although nothing can be fetched from this one.
func fileContent(p answer.Part, folder string) sdk.Content {
	mediaType, _, _ := strings.Cut(strings.ToLower(p.MediaType), ";")
	major, minor, _ := strings.Cut(strings.TrimSpace(mediaType), "/")
	resource := &sdk.ResourceContents{URI: folder + url.PathEscape(cmp.Or(p.Filename, "file")), MIMEType: cmp.Or(p.MediaType, "application/octet-stream")}
	switch {
	case len(p.Content) == 0:
		resource.Blob = []byte{}
	case view.IsTextType(mediaType) && utf8.Valid(p.Content): // SVG too, which models do not take as an image
		resource.Text = string(p.Content)
	case major == "image":
		return &sdk.ImageContent{Data: p.Content, MIMEType: major + "/" + minor}
	case major == "audio":
		return &sdk.AudioContent{Data: p.Content, MIMEType: major + "/" + minor}
	default:
		resource.Blob = p.Content
	}
	return &sdk.EmbeddedResource{Resource: resource}
}

// linkContent returns a URL part. A client would refuse the whole result for a link that
// it does not know, or that is no URL.
func (c *toolCall) linkContent(p answer.Part) sdk.Content {
	location := string(p.Content)
	u, err := url.Parse(location)
	if err != nil || !u.IsAbs() || !c.hasResourceLinks {
		return &sdk.TextContent{Text: strings.TrimSpace("The agent refers to the file "+p.Filename) + " at " + location}
	}
	return &sdk.ResourceLink{URI: location, Name: cmp.Or(p.Filename, strings.Trim(path.Base(u.Path), "./"), "file"), MIMEType: p.MediaType}
}

// errorResult says why a call has failed, and names its task if it has made one.
func (c *toolCall) errorResult(err *protocol.Error) *sdk.CallToolResult {
	taskID := cmp.Or(c.task.ID, err.Metadata["taskId"]) // which a guard knows of a response that it has withheld
	output := taskOutput{
		summary: summary{TaskID: taskID, ContextID: cmp.Or(c.task.ContextID, err.Metadata["contextId"])},
		Error:   &errorOutput{err.Reason, err.Error(), c.RequestID, int(math.Ceil(err.RetryAfter.Seconds()))},
	}
	text := fmt.Sprintf("The call failed with %s: %s (request id %s)", err.Reason, err.Error(), c.RequestID)
	if err.FromAgent {
		text = fmt.Sprintf("The agent answered with the error %s: %s", err.Reason, err.Error())
	}
	if taskID != "" {
		output.Note = fmt.Sprintf("The agent has the task, with task_id %q.", taskID)
		text += "\n" + output.Note
	}
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: text}}, StructuredContent: output}
}

// sdkCopies is how many times its encoded size a result takes while the SDK writes it.
const sdkCopies = 6

// reserveEncoding holds the memory for a result of a size in JSON, until it has been sent.
func (c *toolCall) reserveEncoding(size int) *protocol.Error {
	// A small result needs no reservation, so that it gets out even when the budget is used up.
	const usualResult = 32 << 10
	if size <= usualResult {
		return nil
	}
	return upstream.ResponseError(c.held.Resize(c.task.Size() + sdkCopies*size))
}

// encodedSize returns the most that parts can take in a result.
func encodedSize(parts []answer.Part) (size int) {
	for _, p := range parts {
		size += answer.EntrySize + 2*escapedSize([]byte(p.Filename+p.MediaType))
		switch {
		case p.Kind != view.RawPart: // it is in the structured content too
			size += 2 * escapedSize(p.Content)
		case utf8.Valid(p.Content):
			size += max(escapedSize(p.Content), len(p.Content)/3*4)
		default:
			size += len(p.Content) / 3 * 4
		}
	}
	return size
}

// escapedSize returns about the length of text in a string of encoding/json.
func escapedSize(text []byte) int {
	const htmlEscape = len(`\u003c`) - 1
	return view.QuotedLength(text) + htmlEscape*(bytes.Count(text, []byte("<"))+bytes.Count(text, []byte(">"))+bytes.Count(text, []byte("&")))
}

package mcp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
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
	t, answer := &c.task, c.task.answer()
	if err == nil {
		err = c.reserveEncoding(encodedSize(answer))
	}
	if err = c.Gateway.Conclude(t.id, err); err != nil {
		return c.errorResult(err)
	}

	output := taskOutput{summary: t.summary(), Note: t.note()}
	result := &sdk.CallToolResult{StructuredContent: &output}
	var texts []string
	for i, p := range answer {
		switch p.kind {
		case textPart:
			if text := string(p.content); text != "" {
				texts, result.Content = append(texts, text), append(result.Content, &sdk.TextContent{Text: text})
			}
			if p.filename != "" {
				output.Files = append(output.Files, fileOutput{Name: p.filename, MediaType: p.mediaType, Size: len(p.content)})
			}
		case dataPart:
			output.Data, result.Content = append(output.Data, p.content), append(result.Content, &sdk.TextContent{Text: string(p.content)})
		case rawPart:
			output.Files = append(output.Files, fileOutput{Name: p.filename, MediaType: p.mediaType, Size: len(p.content)})
			result.Content = append(result.Content, fileContent(p, fmt.Sprintf("a2a://%s/%d/", c.RequestID, i)))
		case urlPart:
			output.Files = append(output.Files, fileOutput{Name: p.filename, MediaType: p.mediaType, URL: string(p.content)})
			result.Content = append(result.Content, c.linkContent(p))
		}
	}
	output.Text, result.Content = strings.Join(texts, "\n\n"), append(result.Content, &sdk.TextContent{Text: output.Note})
	switch t.state {
	case a2apb.TaskState_TASK_STATE_FAILED, a2apb.TaskState_TASK_STATE_REJECTED, a2apb.TaskState_TASK_STATE_AUTH_REQUIRED:
		result.IsError = true
	default:
	}
	return result
}

func (t *task) summary() summary {
	s := summary{TaskID: t.id, ContextID: t.contextID, State: stateName(t.state), UpdatedAt: t.updatedAt}
	if t.replied {
		s.State = stateName(a2apb.TaskState_TASK_STATE_COMPLETED)
	}
	return s
}

// note says where the task stands, and how to go on.
func (t *task) note() string {
	ids := fmt.Sprintf("task_id %q", t.id)
	conversation := ""
	if t.contextID != "" {
		ids += fmt.Sprintf(" and context_id %q", t.contextID)
		conversation = fmt.Sprintf(" To go on with the conversation, call send_message with context_id %q.", t.contextID)
	}
	if t.replied {
		return "The agent has answered." + conversation
	}
	switch t.state {
	case a2apb.TaskState_TASK_STATE_INPUT_REQUIRED:
		return "The agent needs input. To answer it, call send_message with " + ids + "."
	case a2apb.TaskState_TASK_STATE_AUTH_REQUIRED:
		return "The agent needs an authorization before it can go on. Once the user has given it, call send_message with " + ids + "."
	case a2apb.TaskState_TASK_STATE_COMPLETED, a2apb.TaskState_TASK_STATE_CANCELED:
		return fmt.Sprintf("Task %q is %s.%s", t.id, stateName(t.state), conversation)
	case a2apb.TaskState_TASK_STATE_FAILED:
		return fmt.Sprintf("Task %q has failed.%s", t.id, conversation)
	case a2apb.TaskState_TASK_STATE_REJECTED:
		return fmt.Sprintf("The agent has rejected task %q.%s", t.id, conversation)
	default:
		return fmt.Sprintf("The task has not ended; its state is %s. Call get_task with task_id %q later, or cancel_task to stop it.", stateName(t.state), t.id)
	}
}

// fileContent returns a file as the kind of content that clients can show. MCP wants a URI
// for any file but an image or audio, although nothing can be fetched from this one.
func fileContent(p part, folder string) sdk.Content {
	mediaType, _, _ := strings.Cut(strings.ToLower(p.mediaType), ";")
	major, minor, _ := strings.Cut(strings.TrimSpace(mediaType), "/")
	isText := major == "text" || minor == "json" || minor == "xml" || strings.HasSuffix(minor, "+json") || strings.HasSuffix(minor, "+xml")
	resource := &sdk.ResourceContents{URI: folder + url.PathEscape(cmp.Or(p.filename, "file")), MIMEType: cmp.Or(p.mediaType, "application/octet-stream")}
	switch {
	case len(p.content) == 0:
		resource.Blob = []byte{}
	case isText && utf8.Valid(p.content): // SVG too, which models do not take as an image
		resource.Text = string(p.content)
	case major == "image":
		return &sdk.ImageContent{Data: p.content, MIMEType: major + "/" + minor}
	case major == "audio":
		return &sdk.AudioContent{Data: p.content, MIMEType: major + "/" + minor}
	default:
		resource.Blob = p.content
	}
	return &sdk.EmbeddedResource{Resource: resource}
}

// linkContent returns a URL part. A client would refuse the whole result for a link that
// it does not know, or that is no URL.
func (c *toolCall) linkContent(p part) sdk.Content {
	location := string(p.content)
	u, err := url.Parse(location)
	if err != nil || !u.IsAbs() || !c.hasResourceLinks {
		return &sdk.TextContent{Text: strings.TrimSpace("The agent refers to the file "+p.filename) + " at " + location}
	}
	return &sdk.ResourceLink{URI: location, Name: cmp.Or(p.filename, strings.Trim(path.Base(u.Path), "./"), "file"), MIMEType: p.mediaType}
}

// errorResult says why a call has failed, and names its task if it has made one.
func (c *toolCall) errorResult(err *protocol.Error) *sdk.CallToolResult {
	output := taskOutput{
		summary: summary{TaskID: c.task.id, ContextID: c.task.contextID},
		Error:   &errorOutput{err.Reason, err.Message, c.RequestID, int(math.Ceil(err.RetryAfter.Seconds()))},
	}
	text := fmt.Sprintf("The call failed with %s: %s (request id %s)", err.Reason, err.Message, c.RequestID)
	if err.FromAgent {
		text = fmt.Sprintf("The agent answered with the error %s: %s", err.Reason, err.Message)
	}
	if c.task.id != "" {
		output.Note = fmt.Sprintf("The agent has the task, with task_id %q.", c.task.id)
		text += "\n" + output.Note
	}
	return &sdk.CallToolResult{IsError: true, Content: []sdk.Content{&sdk.TextContent{Text: text}}, StructuredContent: output}
}

// sdkCopies is how many times its encoded size a result takes while the SDK writes it.
const sdkCopies = 6

// reserveEncoding holds the memory for a result of a size in JSON, until it has been sent.
func (c *toolCall) reserveEncoding(size int) *protocol.Error {
	const usualResult = 32 << 10 // which, like any message of that size, never waits for memory
	if size <= usualResult {
		return nil
	}
	return upstream.ResponseMemoryError(c.held.Resize(c.task.size + sdkCopies*size))
}

// encodedSize returns the most that parts can take in a result.
func encodedSize(answer []part) (size int) {
	for _, p := range answer {
		size += entrySize + 2*escapedSize([]byte(p.filename+p.mediaType))
		switch {
		case p.kind != rawPart: // it is in the structured content too
			size += 2 * escapedSize(p.content)
		case utf8.Valid(p.content):
			size += max(escapedSize(p.content), len(p.content)/3*4)
		default:
			size += len(p.content) / 3 * 4
		}
	}
	return size
}

// escapedSize returns about the length of text in a string of encoding/json.
func escapedSize(text []byte) int {
	size := len(text)
	for _, c := range text {
		switch {
		case c == '"', c == '\\', c == '\n', c == '\r', c == '\t':
			size++
		case c < ' ', c == '<', c == '>', c == '&':
			size += len(`\u003c`) - 1
		}
	}
	return size
}

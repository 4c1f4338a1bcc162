package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/front/credentials"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file prints what send has got from an agent, none of which is trusted.

// printer shows the answers of one conversation.
type printer struct {
	output
	agent *remoteAgent
	// directory is nil without --output.
	directory *os.Root
	// downloadRoom is what is left of maxDownloads.
	downloadRoom int64
	// shown holds the previous answer. A task that goes on has its artifacts again.
	shown []answer.Part
}

// sendResult is what send prints with --json.
type sendResult struct {
	TaskID    string            `json:"task_id,omitempty"`
	ContextID string            `json:"context_id,omitempty"`
	State     string            `json:"state,omitempty"`
	Text      string            `json:"text,omitempty"`
	Data      []json.RawMessage `json:"data,omitempty"`
	Files     []fileResult      `json:"files,omitempty"`
	Error     string            `json:"error,omitempty"`
	ErrorKind protocol.Reason   `json:"error_kind,omitempty"`
}

// fileResult has the path at which a file is saved, or else its content or its URL.
type fileResult struct {
	Name      string `json:"name,omitempty"`
	MediaType string `json:"media_type,omitempty"`
	Path      string `json:"path,omitempty"`
	URL       string `json:"url,omitempty"`
	Content   []byte `json:"base64,omitempty"`
}

// answer prints a task's answer, and then any failure, which may also be that to save a file.
func (p *printer) answer(ctx context.Context, task *answer.Task, failure string) error {
	result := sendResult{Error: failure, TaskID: task.ID, ContextID: task.ContextID, State: view.StateName(task.Outcome())}
	var texts []string
	var unsaved error
	parts := task.Answer()
	for i, part := range parts {
		isQuestion := i == len(parts)-1 && !view.Terminal(task.State) // which an agent may well ask twice
		if i < len(p.shown) && part.Equals(p.shown[i]) && !isQuestion {
			continue
		}
		switch {
		case part.Kind == view.DataPart:
			result.Data = append(result.Data, part.Content)
			var oneLine bytes.Buffer
			_ = json.Compact(&oneLine, part.Content) // It has been read as JSON.
			p.text(oneLine.String(), wire.VisibleJSON)
		case part.Kind == view.TextPart && (part.Filename == "" || p.directory == nil):
			texts = append(texts, string(part.Content))
			p.text(string(part.Content), harmless)
		default:
			file, err := p.file(ctx, part, task.ID)
			result.Files, unsaved = append(result.Files, file), cmp.Or(unsaved, err)
		}
	}
	p.shown = parts
	if unsaved != nil {
		result.Error = strings.TrimPrefix(failure+"\na file is not saved: "+unsaved.Error(), "\n")
	}
	if p.json {
		result.Text = strings.Join(texts, "\n\n")
		p.encode(result)
	}
	if result.Error == "" {
		return nil
	}
	line(p.err, "Error: %s", strings.ReplaceAll(result.Error, "\n", "; "))
	return errReported
}

func (p *printer) text(text string, makeSafe func(string) string) {
	if !p.json && text != "" {
		_, _ = fmt.Fprintln(p.out, strings.TrimSuffix(makeSafe(text), "\n"))
	}
}

// harmless replaces the characters that a terminal acts on, and those that override the direction of text.
// Unlike printable, it keeps lines, tabs and the joiners that scripts and emoji need.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || r >= '\u202a' && r <= '\u202e' || r >= '\u2066' && r <= '\u2069') {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// file saves a file if it can, and says what has become of it.
func (p *printer) file(ctx context.Context, part answer.Part, taskID string) (file fileResult, err error) {
	file = fileResult{Name: part.Filename, MediaType: part.MediaType}
	if p.directory != nil {
		file.Path, err = p.save(ctx, part)
	}
	switch {
	case file.Path != "":
		line(p.err, "Saved %s", file.Path)
	case part.Kind == view.URLPart:
		file.URL = string(part.Content)
		p.text(file.URL, printable)
	case p.json:
		file.Content = part.Content
	default:
		advice := "send again with --output <directory>"
		if taskID != "" {
			advice = "run send with --output <directory> --task " + shellWord(taskID) + " and no text"
		}
		line(p.err, "The answer has the file %.100q of %s. To save it, %s.", fileName(part), humanize.Bytes(uint64(len(part.Content))), advice)
	}
	return file, err
}

// failure prints why a call has failed, and what the user can do about it.
func (p *printer) failure(task *answer.Task, err *protocol.Error) error {
	text := fmt.Sprintf("%s: %s", err.Reason, err.Error())
	if err.Cause != nil {
		text += " (" + err.Cause.Error() + ")"
	}
	if id := p.agent.requestID; id != "" && !strings.Contains(text, id) {
		text += fmt.Sprintf(" (request id %.100s)", id)
	}
	if err.Reason == protocol.Unauthenticated || err.Reason == protocol.Unauthorized {
		text += "\n" + p.agent.credentialAdvice()
	}
	if task.ID != "" && !slices.Contains([]protocol.Reason{protocol.TaskNotFound, protocol.Unauthenticated}, err.Reason) {
		text += "\nThe agent has the task, for --task " + shellWord(task.ID)
	}
	if p.json {
		p.encode(sendResult{TaskID: task.ID, ContextID: task.ContextID, Error: text, ErrorKind: err.Reason})
		return errReported
	}
	for each := range strings.Lines("Error: " + text) {
		line(p.err, "%s", strings.TrimSuffix(each, "\n"))
	}
	return errReported
}

// credentialAdvice says which credentials the card asks for, and how to give them to send.
func (a *remoteAgent) credentialAdvice() string {
	ways := slices.DeleteFunc(credentials.OfCard(a.card.AgentCard), func(w credentials.Way) bool { return len(w) == 0 })
	if len(ways) == 0 {
		return "The card names no credential, so ask the agent's operator which one to send with --header."
	}
	advice := "The card asks for:"
	for i, way := range ways {
		var each []string
		for _, c := range way {
			how := "it with --header"
			switch {
			case c.Header != nil:
				how = "--header " + shellWord(c.Header.String())
			case c.Query != "":
				how = "?" + c.Query + " after the URL"
			case c.IsCertificate:
				how = "--cert <file> --key <file>"
			}
			each = append(each, c.String()+"; add "+how)
		}
		advice += "\n  " + strings.Repeat("or ", min(i, 1)) + strings.Join(each, ", and ")
	}
	return advice
}

var plainWord = regexp.MustCompile(`^\w[\w.:-]*$`)

// shellWord quotes a text for a POSIX shell, unless it is plain.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return wire.ShellWord(text)
}

package answer

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Part is a decoded part.
type Part struct {
	Kind view.PartKind
	// Content is the text, the JSON of the data, the file's bytes, or the URL.
	Content             []byte
	MediaType, Filename string
}

func (p Part) equals(other Part) bool {
	return p.Kind == other.Kind && p.Filename == other.Filename && bytes.Equal(p.Content, other.Content)
}

// parts are those of a message or an artifact.
type parts struct {
	id   string
	list []Part
	size int
	// hasChunks says that a text among them has been joined from appended chunks.
	hasChunks bool
}

func (p parts) equals(other parts) bool {
	return p.id == other.id && slices.EqualFunc(p.list, other.list, Part.equals)
}

func (p parts) joined() (content []byte) {
	for _, part := range p.list {
		content = append(content, part.Content...)
	}
	return content
}

// EntrySize is about the memory that a part, an artifact or a listed task takes beside its content.
const EntrySize = 256

func isUsers(message view.Value) bool { return message.Get("role").Role() == a2apb.Role_ROLE_USER }

// readMessage returns nothing for the user's own message, which some agents echo.
func (t *Task) readMessage(message view.Value) (p parts) {
	if message.Given() && !isUsers(message) {
		p.id = message.Get("messageId").TextUpTo(EntrySize / 2)
		t.readParts(&p, message.Get("parts"), false)
	}
	return p
}

// readParts adds parts, but for a model's reasoning. It returns the text of the last text part
// among them. With appends, a text that comes first is a chunk of the text before it.
func (t *Task) readParts(into *parts, list view.Value, appends bool) (lastText []byte) {
	for element := range list.Elements() {
		source := element.Part()
		if source.IsThought() {
			continue
		}
		size := len(source.Content.Raw()) + len(source.MediaType.Raw()) + len(source.Filename.Raw())
		if !t.grow(size + EntrySize) {
			return nil
		}
		part := Part{Kind: source.Kind, MediaType: source.MediaType.Text(), Filename: source.Filename.Text()}
		if appends && into.goesOnWith(part) {
			t.size, into.size, into.hasChunks = t.size-EntrySize, into.size+size, true
		} else {
			into.list, into.size = append(into.list, part), into.size+size+EntrySize
		}
		appends = false

		switch p := &into.list[len(into.list)-1]; p.Kind {
		case view.TextPart:
			start := len(p.Content)
			p.Content = source.Content.AppendText(p.Content)
			lastText = p.Content[start:]
		case view.DataPart:
			p.Content = slices.Clone(source.Content.Raw())
		case view.RawPart:
			p.Content = source.Content.FileBytes()
		case view.URLPart:
			p.Content = source.Content.AppendText(nil)
			p.unpackDataURL()
		}
	}
	return lastText
}

// goesOnWith reports whether an appended part is a chunk of the last one. A chunk need not repeat
// the name and the media type.
func (p *parts) goesOnWith(chunk Part) bool {
	if len(p.list) == 0 || chunk.Kind != view.TextPart {
		return false
	}
	last := p.list[len(p.list)-1]
	return last.Kind == view.TextPart && cmp.Or(chunk.Filename, last.Filename) == last.Filename && cmp.Or(chunk.MediaType, last.MediaType) == last.MediaType
}

// unpackDataURL turns a part whose URL holds its content (RFC 2397) into a file.
func (p *Part) unpackDataURL() {
	head, escaped, found := bytes.Cut(p.Content, []byte(","))
	scheme, mediaType, _ := strings.Cut(string(head[:min(len(head), view.MaxID)]), ":")
	if !found || !strings.EqualFold(scheme, "data") {
		return
	}
	text, err := url.PathUnescape(string(escaped))
	content, isValid := []byte(text), err == nil
	if end := len(mediaType) - len(";base64"); end >= 0 && strings.EqualFold(mediaType[end:], ";base64") && isValid {
		mediaType = mediaType[:end]
		content, isValid = wire.DecodeBase64(content)
	}
	if isValid {
		p.Kind, p.Content, p.MediaType = view.RawPart, content, cmp.Or(p.MediaType, mediaType, "text/plain")
	}
}

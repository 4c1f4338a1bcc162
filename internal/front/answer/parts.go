package answer

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// Part is a decoded part.
type Part struct {
	Kind view.PartKind
	// Content is the text, the JSON of the data, the file's bytes, or the URL.
	Content             []byte
	MediaType, Filename string
}

// Equals reports whether two parts say the same.
func (p Part) Equals(other Part) bool {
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
	return p.id == other.id && slices.EqualFunc(p.list, other.list, Part.Equals)
}

// EntrySize is about the memory that a part, an artifact or a listed task takes beside its content.
const EntrySize = 256

// readMessage returns nothing for the user's own message, which some agents echo.
func (t *Task) readMessage(message view.Value) (p parts) {
	if message.Given() && !message.IsUsers() {
		p.id = message.Get("messageId").TextUpTo(EntrySize / 2)
		t.readParts(&p, message.Get("parts"))
	}
	return p
}

// readLatest is readMessage for a Message or a status. If the exchange may end with it, one with the
// user's role is kept as the echo, until the next.
func (t *Task) readLatest(message view.Value, mayBeLast bool) parts {
	t.drop(t.echo)
	t.echo = parts{}
	if mayBeLast && message.IsUsers() {
		t.readParts(&t.echo, message.Get("parts"))
	}
	return t.readMessage(message)
}

// readParts adds parts, but for a model's reasoning and those of an unknown kind. It returns the text
// of the last text part among them.
func (t *Task) readParts(into *parts, list view.Value) (lastText []byte) {
	converted := t.held.Beside()
	defer converted.Release()
	for element := range list.Elements() {
		source, err := element.Part().InJSON(&converted)
		if err != nil {
			t.err = cmp.Or(t.err, err)
			return nil
		}
		if source.IsThought() || source.Kind == view.UnknownPart {
			continue
		}
		size := len(source.Content.Raw()) + len(source.MediaType.Raw()) + len(source.Filename.Raw()) + EntrySize
		if !t.grow(size) {
			return nil
		}
		part := Part{Kind: source.Kind, MediaType: source.MediaType.Text(), Filename: source.Filename.Text()}
		switch part.Kind {
		case view.TextPart:
			part.Content = source.Content.AppendText(nil)
			lastText = part.Content
		case view.RawPart:
			part.Content = source.Content.FileBytes()
		case view.URLPart:
			part.Content = source.Content.AppendText(nil)
			part.unpackDataURL()
		default:
			part.Content = slices.Clone(source.Content.Raw())
		}
		into.list, into.size = append(into.list, part), into.size+size
	}
	return lastText
}

// isChunk reports whether a new part of an artifact goes on with the text before it. own holds the
// parts before it, and i is its position among the new ones, which may all be cut at spaces.
type isChunk func(own *parts, i int, cutAtSpaces bool) bool

// joinChunks joins the chunks among an artifact's new parts, which begin at a position.
func (t *Task) joinChunks(p *parts, from int, isChunk isChunk) {
	added := slices.Clone(p.list[from:])
	p.list = slices.Delete(p.list, from, len(p.list))
	cutAtSpaces := areCutAtSpaces(added)
	for i, part := range added {
		if !p.goesOnWith(part) || !isChunk(p, i, cutAtSpaces) {
			p.list = append(p.list, part)
			continue
		}
		last := &p.list[len(p.list)-1]
		last.Content = append(last.Content, part.Content...)
		t.size, p.size, p.hasChunks = t.size-EntrySize, p.size-EntrySize, true
	}
}

// areCutAtSpaces reports whether most texts are parted from the next by a space of their own. A
// model's tokens are, and texts that stand by themselves are not.
func areCutAtSpaces(list []Part) bool {
	atSpaces := 0
	for i := 1; i < len(list); i++ {
		if list[i].Kind == view.TextPart && (bytes.HasSuffix(list[i-1].Content, []byte(" ")) || bytes.HasPrefix(list[i].Content, []byte(" "))) {
			atSpaces++
		}
	}
	return 2*atSpaces >= len(list)
}

// hasMoreThan reports whether the chunks of a stream have made a text longer than the last one of
// other parts is so far. The streamed parts may be nil.
func (p *parts) hasMoreThan(other *parts) bool {
	last := len(other.list) - 1
	return p != nil && p.hasChunks && last < len(p.list) && len(other.list[last].Content) < len(p.list[last].Content)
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

// unpackDataURL turns a part whose URL holds its content into a file.
func (p *Part) unpackDataURL() {
	if mediaType, content, isFile := view.ReadDataURL(p.Content); isFile {
		p.Kind, p.Content, p.MediaType = view.RawPart, content, cmp.Or(p.MediaType, mediaType)
	}
}

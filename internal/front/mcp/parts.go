package mcp

import (
	"cmp"
	"fmt"
	"mime"
	"net/url"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file reads the arguments of send_message as the parts of a message.

const maxFiles = 64

var fileArguments = []string{"name", "media_type", "text", "base64", "url"}

// parts returns the message, the data and the files.
func (a arguments) parts() (parts []view.Part) {
	if text := a.text("message"); text.Given() {
		parts = append(parts, view.Part{Kind: view.TextPart, Content: text})
	}
	if data := a.unquoted(a.get("data")); data.IsObject() && !data.Empty() {
		parts = append(parts, view.Part{Kind: view.DataPart, Content: data})
	} else if !data.Empty() {
		a.fail("data", "must be a JSON object")
	}
	if files := a.unquoted(a.get("files")); files.IsList() {
		parts = append(parts, a.files(files)...)
	} else if !files.Empty() {
		a.fail("files", "must be an array")
	}
	if len(parts) == 0 {
		a.fail("message", "is required, and may be empty only beside data or files")
	}
	return parts
}

func (a arguments) files(list view.Value) (parts []view.Part) {
	position := 0
	for element := range list.Elements() {
		if position == maxFiles {
			a.fail("files", fmt.Sprintf("may hold %d at most", maxFiles))
			break
		}
		if part := a.nested(fmt.Sprintf("files[%d]", position), element, fileArguments).file(); part.Kind != "" {
			parts = append(parts, part)
		}
		position++
	}
	return parts
}

// file returns a part without a kind if the file has nothing but empty values.
func (a arguments) file() view.Part {
	text, encoded, location := a.text("text"), a.text("base64"), a.text("url")
	name, mediaType := a.shortText("name", view.MaxURL), a.shortText("media_type", view.MaxID)
	if kind, _, err := mime.ParseMediaType(mediaType); mediaType != "" && (err != nil || !strings.Contains(kind, "/")) {
		a.fail("media_type", "must be a media type, such as image/png")
	}

	if name != "" && a.values["text"].IsText() && !a.values["base64"].Given() && !a.values["url"].Given() {
		text = a.values["text"] // so that a file may be empty
	}
	part := view.Part{Filename: a.get("name")}
	switch {
	case text.Given() && !encoded.Given() && !location.Given():
		part.Kind, part.Content, mediaType = view.RawPart, view.Literal(a.decode(text)), cmp.Or(mediaType, "text/plain")
	case !text.Given() && encoded.Given() && !location.Given():
		if _, isBase64 := wire.StandardBase64(a.decode(encoded)); !isBase64 {
			a.fail("base64", "must be base64, without a prefix such as data:")
		}
		part.Kind, part.Content = view.RawPart, encoded
	case !text.Given() && !encoded.Given() && location.Given():
		if u, err := url.Parse(a.shortText("url", 2*view.MaxURL)); err != nil || !u.IsAbs() {
			a.fail("url", "must be an absolute URL")
		}
		part.Kind, part.Content = view.URLPart, location
	case text.Given() || encoded.Given() || name != "":
		a.fail("text", "or base64 or url must be given, and only one of them")
	}
	part.MediaType = view.Literal([]byte(mediaType))
	return part
}

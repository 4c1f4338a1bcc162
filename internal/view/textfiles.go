package view

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file reads the texts that are encoded inside a part: those of files and of URLs.

// textSubtypes are the media types outside of text/* that are text, also as a suffix such as "+json".
var textSubtypes = []string{
	"json", "jsonl", "ndjson", "xml", "yaml", "toml", "csv", "javascript", "typescript", "sql", "graphql", "sh", "pem-file",
	"www-form-urlencoded", "rfc822",
}

// IsTextType reports whether a media type says that a file is text.
func IsTextType(mediaType string) bool {
	essence, _, _ := strings.Cut(strings.ToLower(mediaType), ";")
	major, minor, _ := strings.Cut(strings.TrimSpace(essence), "/")
	return major == "text" || slices.Contains(textSubtypes, strings.TrimPrefix(minor[strings.LastIndexByte(minor, '+')+1:], "x-"))
}

// Printable returns a copy of some bytes with a space for each that is not UTF-8, or is a control character other than white space.
func Printable(content []byte) []byte {
	text := bytes.Clone(content)
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		if r == utf8.RuneError && size == 1 || r < '\t' || r > '\r' && r < ' ' {
			text[i] = ' '
		}
		i += size
	}
	return text
}

// base64File is file for content in base64, which it overwrites.
func (w *walk) base64File(encoded []byte, mediaType string, at int) (replacement []byte) {
	if !IsTextType(mediaType) || !w.take(0, 2*len(encoded)) {
		return w.unreadable()
	}
	content, isValid := wire.DecodeBase64(encoded)
	if !isValid {
		return w.unreadable()
	}
	return inBase64(w.file(content, mediaType, at))
}

func inBase64(content []byte) []byte {
	if content == nil {
		return nil
	}
	return base64.StdEncoding.AppendEncode([]byte{}, content)
}

func (w *walk) unreadable() []byte {
	w.say(Text{IsUnreadable: true})
	return nil
}

// file walks the content of a file, and returns its replacement or nil.
func (w *walk) file(content []byte, mediaType string, at int) (replacement []byte) {
	if !IsTextType(mediaType) {
		return w.unreadable()
	}
	// The Python SDK puts base64 where 0.3's proto file has bytes. Text that merely looks like base64 decodes to no text.
	if w.message.Form.dialect == proto03 && len(content) > 0 && w.take(0, 4*len(content)) {
		inner, err := base64.StdEncoding.AppendDecode(nil, content)
		if _, _, isMarked := charset.DetermineEncoding(inner, ""); err == nil && (isMarked || utf8.Valid(inner) && bytes.Equal(Printable(inner), inner)) {
			return inBase64(w.textFile(inner, mediaType, at))
		}
	}
	return w.textFile(content, mediaType, at)
}

func (w *walk) textFile(content []byte, mediaType string, at int) (replacement []byte) {
	encoding, name, isNamed := charset.DetermineEncoding(content, mediaType)
	if !isNamed || name == "utf-8" {
		return w.document(content, mediaType, at)
	}
	if !w.take(0, 6*len(content)) {
		return nil
	}
	text, err := encoding.NewDecoder().Bytes(content)
	if err != nil {
		return w.unreadable()
	}
	replacement = w.document(text, mediaType, 0)
	if replacement != nil {
		replacement, err = encoding.NewEncoder().Bytes(replacement)
		w.err = cmp.Or(w.err, err)
	}
	return replacement
}

// document walks a file of JSON as data, so that it stays JSON, and any other as one text.
func (w *walk) document(text []byte, mediaType string, at int) (replacement []byte) {
	if bytes.IndexByte(text, 0) >= 0 { // such as UTF-16 that does not say so
		return w.unreadable()
	}
	mediaType = strings.ToLower(mediaType)
	if strings.Contains(mediaType, "urlencoded") && w.take(0, 4*len(text)) {
		return urlOf(w.say(Text{Content: urlText(text, 0)}))
	}
	body := bytes.TrimPrefix(text, []byte("\ufeff"))
	if !strings.Contains(mediaType, "json") || !holdsObjects(body) {
		return w.say(Text{Content: text, At: at})
	}
	inner := Response(JSON, Other, body)
	data := &walk{jsonReader: inner.jsonReader(0, len(body)), message: inner, visit: w.visit, memory: w.memory, err: w.err}
	for data.peek() != 0 && data.err == nil {
		data.free(nil, inData)
	}
	w.err = data.err
	if !inner.Edited() || !w.take(2*inner.EditedSize(), 3*inner.EditedSize()) {
		return nil
	}
	return inner.AppendEdited(bytes.Clone(text[:len(text)-len(body)]))
}

// holdsObjects reports whether a text is one or more whole objects or arrays of JSON. Any other may be a chunk.
func holdsObjects(text []byte) bool {
	r := Response(JSON, Other, text).jsonReader(0, len(text))
	for !r.broken && (r.peek() == '{' || r.peek() == '[') {
		r.skip()
	}
	return !r.broken && r.at == len(text) && r.values > 0 && utf8.Valid(text)
}

// url walks a URL without its escapes, or the file that it holds. It returns its replacement or nil.
func (w *walk) url(address []byte) (replacement []byte) {
	if !w.take(0, 3*len(address)) {
		return nil
	}
	u, isData := splitDataURL(address)
	switch path, _, _ := bytes.Cut(address, []byte("?")); {
	case !isData:
		return urlOf(w.say(Text{Content: urlText(address, len(path))}))
	case u.isBase64:
		replacement = w.base64File(u.content, u.mediaType, 0)
	default:
		replacement = urlOf(w.file(u.content, u.mediaType, 0))
		if bytes.ContainsRune(replacement, '#') { // which would end the file
			replacement = bytes.ReplaceAll(replacement, []byte("#"), []byte("%23"))
		}
	}
	if replacement == nil {
		return nil
	}
	return slices.Concat(u.head, replacement)
}

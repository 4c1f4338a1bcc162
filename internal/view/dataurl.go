package view

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// This file decodes what URLs hold.

// dataURL is a URL that holds a file (RFC 2397).
type dataURL struct {
	// head is all up to the content, which has no percent escapes but may be base64.
	head, content []byte
	mediaType     string
	isBase64      bool
}

func splitDataURL(address []byte) (u dataURL, isData bool) {
	head, content, hasComma := bytes.Cut(address, []byte(","))
	scheme, mediaType, hasColon := strings.Cut(string(head[:min(len(head), MaxID)]), ":")
	if !hasComma || !hasColon || !strings.EqualFold(scheme, "data") {
		return u, false
	}
	u = dataURL{head: address[:len(head)+1], content: percentDecoded(content, ""), mediaType: mediaType}
	if end := len(mediaType) - len(";base64"); end >= 0 && strings.EqualFold(mediaType[end:], ";base64") {
		u.mediaType, u.isBase64 = mediaType[:end], true
	}
	if u.mediaType == "" || u.mediaType[0] == ';' {
		u.mediaType = "text/plain" + u.mediaType
	}
	return u, true
}

// ReadDataURL returns the file that a URL holds, if it is a valid URL of that kind.
func ReadDataURL(address []byte) (mediaType string, content []byte, isFile bool) {
	u, isFile := splitDataURL(address)
	if isFile && u.isBase64 {
		u.content, isFile = wire.DecodeBase64(u.content)
	}
	return u.mediaType, u.content, isFile
}

// standIns are characters for private use. One of them stands for each escape that must stay one.
const standIns = 0xf700

// percentDecoded leaves a bare "%" as it is, as browsers do. The escapes of the bytes in keep become stand-ins.
func percentDecoded(escaped []byte, keep string) []byte {
	text := make([]byte, 0, len(escaped))
	for i := 0; i < len(escaped); i++ {
		c, decoded := [1]byte{escaped[i]}, 0
		if c[0] == '%' && i+2 < len(escaped) {
			decoded, _ = hex.Decode(c[:], escaped[i+1:i+3]) // c stays as it is if these are no digits
		}
		i += 2 * decoded
		if decoded > 0 && strings.IndexByte(keep, c[0]) >= 0 {
			text = utf8.AppendRune(text, standIns+rune(c[0]))
		} else {
			text = append(text, c[0])
		}
	}
	return text
}

// urlSyntax are the characters that mean something else in a URL if they lose their escapes.
const urlSyntax = "/?#&=;"

// urlText returns a URL, or the body of a form, as a person would read it. The query begins at an offset.
func urlText(escaped []byte, query int) []byte {
	spaced := bytes.Clone(escaped)
	for i := max(query, 1); i < len(spaced); i++ {
		if spaced[i] == '+' && spaced[i-1] != '=' { // which would begin a phone number
			spaced[i] = ' '
		}
	}
	return percentDecoded(spaced, urlSyntax)
}

// urlOf undoes urlText. It returns nil for nil.
func urlOf(text []byte) []byte {
	if text == nil {
		return nil
	}
	return append([]byte{}, urlEscapes.Replace(wire.Escape(string(text), ""))...)
}

var urlEscapes = func() *strings.Replacer {
	pairs := []string{"+", "%2B"}
	for _, c := range urlSyntax {
		pairs = append(pairs, wire.Escape(string(standIns+c), ""), "%"+strings.ToUpper(hex.EncodeToString([]byte{byte(c)})))
	}
	return strings.NewReplacer(pairs...)
}()

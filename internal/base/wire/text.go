package wire

import (
	"fmt"
	"strings"
)

// Escape makes text fit for a header. It percent-encodes "%" and all but visible
// ASCII and the characters in keep, so that no two texts come out alike.
func Escape(text, keep string) string {
	special := func(r rune) bool { return (r <= ' ' || r > '~' || r == '%') && !strings.ContainsRune(keep, r) }
	if !strings.ContainsFunc(text, special) {
		return text
	}
	var escaped []byte
	for _, b := range []byte(text) {
		if special(rune(b)) {
			escaped = fmt.Appendf(escaped, "%%%02X", b)
		} else {
			escaped = append(escaped, b)
		}
	}
	return string(escaped)
}

// Clip returns text that is longer than a number of bytes cut to those, and an ellipsis.
func Clip[T string | []byte](text T, most int) string {
	if len(text) <= most {
		return string(text)
	}
	return strings.ToValidUTF8(string(text[:most]), "") + "…"
}

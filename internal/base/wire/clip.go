package wire

import "strings"

// Clip returns text that is longer than a number of bytes cut to those, and an ellipsis.
func Clip[T string | []byte](text T, most int) string {
	if len(text) <= most {
		return string(text)
	}
	return strings.ToValidUTF8(string(text[:most]), "") + "…"
}

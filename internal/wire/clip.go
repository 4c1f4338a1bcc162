package wire

import "strings"

// Clip returns text that is longer than a number of bytes cut to those, and an ellipsis.
func Clip(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

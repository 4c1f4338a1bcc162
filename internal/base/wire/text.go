package wire

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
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

// VisibleJSON returns the same JSON with an escape for each character that a reader would not see, or a
// terminal might act on. Line feeds stay, as JSON has them only outside its strings.
func VisibleJSON(json string) string {
	var visible strings.Builder
	for _, r := range json {
		if unicode.IsPrint(r) || r == '\n' {
			visible.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&visible, `\u%04x`, unit)
		}
	}
	return visible.String()
}

// ShellWord quotes a text for a POSIX shell.
func ShellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

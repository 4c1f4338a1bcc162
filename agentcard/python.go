package agentcard

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
)

// This file builds the payloads that the Python SDK signs and verifies. That SDK is meant
// to use RFC 8785, but in fact writes the pruned card with Python's json.dumps.

// pythonPayload returns the pruned doc as json.dumps writes it, with sorted keys and no
// spaces.
func pythonPayload(doc object) []byte { return appendPython(nil, pruned(doc)) }

func appendPython(out []byte, value any) []byte {
	switch v := value.(type) {
	case object:
		out = append(out, '{')
		for _, key := range sortedKeys(v) {
			out = append(appendPython(append(appendPython(out, key), ':'), v[key]), ',')
		}
		return closeWith(out, '}')
	case []any:
		out = append(out, '[')
		for _, item := range v {
			out = append(appendPython(out, item), ',')
		}
		return closeWith(out, ']')
	case string:
		return appendASCII(out, v)
	case float64:
		return append(out, pythonFloat(v)...)
	case json.Number: // Python tells a whole number from a float by how it is written
		if f, _ := v.Float64(); strings.ContainsAny(v.String(), ".eE") {
			return append(out, pythonFloat(f)...)
		}
	}
	return fmt.Append(out, value)
}

// closeWith puts a bracket in the place of the last comma, if there is one.
func closeWith(out []byte, bracket byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, bracket)
}

// appendASCII appends text as a JSON string, and escapes everything but printable ASCII.
func appendASCII(out []byte, text string) []byte {
	const special, escapes = "\"\\\b\f\n\r\t", `"\bfnrt`
	out = append(out, '"')
	for _, unit := range utf16.Encode([]rune(text)) {
		switch i := strings.IndexRune(special, rune(unit)); {
		case i >= 0:
			out = append(out, '\\', escapes[i])
		case unit < ' ' || unit > '~':
			out = fmt.Appendf(out, `\u%04x`, unit)
		default:
			out = append(out, byte(unit))
		}
	}
	return append(out, '"')
}

// pythonFloat is Python's repr of a float.
func pythonFloat(f float64) string {
	if size := math.Abs(f); size >= 1e16 || size != 0 && size < 1e-4 {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	digits := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	return digits
}

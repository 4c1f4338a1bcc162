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
// spaces, and with everything but printable ASCII escaped.
func pythonPayload(doc object) (payload []byte) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(withPythonNumbers(pruned(doc))) // the doc has been encoded in canonical form before
	for _, unit := range utf16.Encode([]rune(strings.TrimSpace(text.String()))) {
		if unit > '~' {
			payload = fmt.Appendf(payload, `\u%04x`, unit)
		} else {
			payload = append(payload, byte(unit))
		}
	}
	return payload
}

// withPythonNumbers returns a JSON value with each float spelled as Python spells it.
func withPythonNumbers(value any) any {
	switch v := value.(type) {
	case float64:
		return json.Number(pythonFloat(v))
	case json.Number: // Python tells a whole number from a float by how it is written
		if f, _ := v.Float64(); strings.ContainsAny(v.String(), ".eE") {
			return json.Number(pythonFloat(f))
		}
	}
	return eachElement(withPythonNumbers)(value)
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

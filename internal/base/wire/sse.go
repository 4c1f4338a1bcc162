package wire

import (
	"bytes"
	"errors"
	"iter"
)

// Events finds where server-sent events end in a stream that arrives in
// arbitrary pieces. Its zero value stands at the start of a stream.
type Events struct {
	inLine  bool // the current line has text
	inEvent bool // the current event has a field
	afterCR bool // a following LF belongs to the same line break
}

// Next consumes data up to the end of the current event. It returns how much it
// consumed and whether an event ended there. A comment or a blank line between
// two events counts as one of its own.
func (e *Events) Next(data []byte) (n int, ended bool) {
	for n < len(data) {
		if c := data[n]; c != '\r' && c != '\n' {
			e.inEvent = e.inEvent || !e.inLine && c != ':'
			e.inLine, e.afterCR = true, false
			n += lineLength(data[n:])
			continue
		}
		restOfBreak := e.afterCR && data[n] == '\n'
		e.afterCR = data[n] == '\r'
		n++
		if e.inEvent && (e.inLine || restOfBreak) {
			e.inLine = false
			continue
		}
		if e.afterCR && n < len(data) && data[n] == '\n' {
			e.afterCR = false
			n++
		}
		e.inLine, e.inEvent = false, false
		return n, true
	}
	return n, false
}

// lineLength looks a little way ahead only, so that a stream without LF does
// not take quadratic time.
func lineLength(data []byte) int {
	data = data[:min(len(data), 1024)]
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		data = data[:i]
	}
	if i := bytes.IndexByte(data, '\r'); i >= 0 {
		return i
	}
	return len(data)
}

var errNoEvent = errors.New("the stream holds JSON or HTML where a server-sent event is due")

// DataLines yields the value of each data field in one event. It skips other
// fields, known or not, as clients do. A line that starts as a JSON or HTML
// document does is an error: it is content that nothing would have checked.
func DataLines(event []byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for line := range bytes.SplitSeq(bytes.TrimPrefix(event, []byte("\ufeff")), []byte("\n")) {
			for line := range bytes.SplitSeq(line, []byte("\r")) {
				name, value, _ := bytes.Cut(line, []byte(":"))
				switch start := bytes.TrimSpace(name); {
				case string(name) == "data":
					if !yield(bytes.TrimPrefix(value, []byte(" ")), nil) {
						return
					}
				// Some clients trim each line, and would take an indented one for data.
				case len(start) > 0 && bytes.ContainsAny(start[:1], `{["<`), string(start) == "data":
					yield(nil, errNoEvent)
					return
				}
			}
		}
	}
}

// OtherFields returns the lines of an event that are not data, such as its id.
func OtherFields(event []byte) (lines []byte) {
	for line := range bytes.FieldsFuncSeq(bytes.TrimPrefix(event, []byte("\ufeff")), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if name, _, _ := bytes.Cut(line, []byte(":")); string(name) != "data" {
			lines = append(append(lines, line...), '\n')
		}
	}
	return lines
}

// JoinLines puts JSON on one line in place, as the data of an event needs it. In valid JSON a
// line break can only be white space.
func JoinLines(json []byte) {
	for _, lineBreak := range []byte("\n\r") {
		for _, rest, found := bytes.Cut(json, []byte{lineBreak}); found; _, rest, found = bytes.Cut(rest, []byte{lineBreak}) {
			json[len(json)-len(rest)-1] = ' '
		}
	}
}

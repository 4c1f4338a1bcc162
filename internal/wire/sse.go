package wire

import (
	"bytes"
	"errors"
)

// Events finds where server-sent events end in a stream that arrives in
// arbitrary pieces. Its zero value stands at the start of a stream.
type Events struct {
	inLine  bool // the current line has text
	inEvent bool // the current event has a line
	afterCR bool // a following LF belongs to the same line break
}

// Next consumes data up to the end of the current event. It returns how much
// it consumed and whether an event, or a mere blank line, ended there.
func (e *Events) Next(data []byte) (n int, ended bool) {
	for n < len(data) {
		if c := data[n]; c != '\r' && c != '\n' {
			e.inLine, e.inEvent, e.afterCR = true, true, false
			n += lineLength(data[n:])
			continue
		}
		restOfBreak := e.afterCR && data[n] == '\n'
		e.afterCR = data[n] == '\r'
		n++
		if e.inLine || restOfBreak && e.inEvent {
			e.inLine = false
			continue
		}
		if e.afterCR && n < len(data) && data[n] == '\n' {
			e.afterCR = false
			n++
		}
		e.inEvent = false
		return n, true
	}
	return n, false
}

// Between reports whether the stream stands between two events.
func (e *Events) Between() bool { return !e.inEvent }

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

// EventData returns the data of one event, or nil if it has none. Clients skip
// a line that is no field, but it could hold anything, so here it is an error.
func EventData(event []byte) (data []byte, _ error) {
	event = bytes.TrimPrefix(event, []byte("\ufeff"))
	for line := range bytes.SplitSeq(event, []byte("\n")) {
		for line := range bytes.SplitSeq(line, []byte("\r")) {
			name, value, _ := bytes.Cut(line, []byte(":"))
			switch string(name) {
			case "", "event", "id", "retry":
				continue
			case "data":
			default:
				return nil, errors.New("the stream holds a line that is no server-sent event")
			}
			value = bytes.TrimPrefix(value, []byte(" "))
			if data == nil {
				data = line[len(line)-len(value) : len(line) : len(line)] // not nil, even if empty
			} else {
				data = append(append(data, '\n'), value...)
			}
		}
	}
	return data, nil
}

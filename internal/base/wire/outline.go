package wire

import "google.golang.org/protobuf/encoding/protowire"

const (
	// maxOutline bounds an outline.
	maxOutline = 32 << 10
	// maxOutlineString is above the length of any id.
	maxOutlineString = 2 << 10
)

// JSONOutline keeps the shape of JSON that is too large to hold, and arrives in pieces.
// It empties each array and each long string, which leaves a task's ids and status. What
// surrounds the JSON, such as the fields of an event, stays as it is.
type JSONOutline struct {
	kept     []byte
	arrays   int // how many are open
	inString bool
	escaped  bool
	// stringStart is where the text of the current string begins in kept, and
	// stringLength how long it is so far.
	stringStart, stringLength int
}

// Add takes the next piece.
func (o *JSONOutline) Add(piece []byte) {
	for _, c := range piece {
		keep := o.arrays == 0
		switch {
		case o.inString && (c != '"' || o.escaped):
			o.escaped = c == '\\' && !o.escaped
			o.stringLength++
			if o.stringLength > maxOutlineString {
				o.kept, keep = o.kept[:o.stringStart], false
			}
		case c == '"':
			o.inString, o.stringStart, o.stringLength = !o.inString, len(o.kept), 0
			if keep && len(o.kept) < maxOutline {
				o.stringStart++
			}
		case c == '[':
			o.arrays++
		case c == ']':
			o.arrays--
			keep = o.arrays == 0
		}
		if keep && len(o.kept) < maxOutline {
			o.kept = append(o.kept, c)
		}
	}
}

// Bytes returns the outline. If that too was too large, it is not valid JSON.
func (o *JSONOutline) Bytes() []byte { return o.kept }

// FrameOutline keeps the start of a gRPC frame that is too large to hold. Encoders write
// fields in the order of their numbers, so a task's ids and status are there.
type FrameOutline struct{ start []byte }

// Add takes the next piece.
func (o *FrameOutline) Add(piece []byte) {
	o.start = append(o.start, piece[:min(len(piece), maxOutline-len(o.start))]...)
}

// Bytes returns a frame with the fields that are whole. The field that is cut off is
// taken for a message, and keeps its own whole fields.
func (o *FrameOutline) Bytes() []byte {
	prefix := len(FramePrefix(0))
	if len(o.start) < prefix || o.start[0] != 0 { // or it is compressed
		return nil
	}
	message, rest := wholeFields(o.start[prefix:])
	if number, kind, tagLength := protowire.ConsumeTag(rest); tagLength > 0 && kind == protowire.BytesType {
		if _, sizeLength := protowire.ConsumeVarint(rest[tagLength:]); sizeLength > 0 {
			inner, _ := wholeFields(rest[tagLength+sizeLength:])
			message = protowire.AppendBytes(protowire.AppendTag(message, number, kind), inner)
		}
	}
	return Frame(message)
}

func wholeFields(message []byte) (whole, rest []byte) {
	end := 0
	for {
		_, _, length := protowire.ConsumeField(message[end:])
		if length <= 0 {
			return message[:end:end], message[end:]
		}
		end += length
	}
}

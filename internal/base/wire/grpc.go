// Package wire holds the small formats below A2A: gRPC frames, server-sent
// events, base64 and header values.
package wire

import (
	"encoding/binary"
	"errors"
)

const prefixLength = 5 // a compression flag and a big-endian length

// ErrCompressed is the error for a gRPC message that is compressed.
var ErrCompressed = errors.New("compressed gRPC messages are not accepted; turn compression off")

// FramePrefix returns what precedes a gRPC message of a length.
func FramePrefix(length int) []byte {
	return binary.BigEndian.AppendUint32(make([]byte, 1, prefixLength), uint32(length)) //nolint:gosec // messages are limited to less
}

// Frame returns message with its gRPC prefix.
func Frame(message []byte) []byte { return append(FramePrefix(len(message)), message...) }

// Unframe returns the message of a body that holds exactly one frame.
func Unframe(body []byte) ([]byte, error) {
	if n, ended := new(Frames).Next(body); !ended || n != len(body) {
		return nil, errors.New("the body must be exactly one gRPC message")
	}
	if body[0] != 0 {
		return nil, ErrCompressed
	}
	return body[prefixLength:], nil
}

// Frames finds where gRPC messages end in a stream that arrives in arbitrary
// pieces. Its zero value stands at the start of a stream.
type Frames struct {
	prefix  [prefixLength]byte
	filled  int   // how much of the prefix has arrived
	missing int64 // how much of the message has not, once the prefix is whole
}

// Next consumes data up to the end of the current message. It returns how much
// it consumed and whether the message ended there.
func (f *Frames) Next(data []byte) (n int, ended bool) {
	if f.filled < prefixLength {
		n = copy(f.prefix[f.filled:], data)
		f.filled += n
		if f.filled < prefixLength {
			return n, false
		}
		f.missing = int64(binary.BigEndian.Uint32(f.prefix[1:]))
	}
	taken := min(f.missing, int64(len(data)-n))
	f.missing -= taken
	if f.missing == 0 {
		f.filled = 0
	}
	return n + int(taken), f.missing == 0
}

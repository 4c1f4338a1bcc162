// Package wire holds the framing below A2A: gRPC messages, server-sent events
// and header values.
package wire

import (
	"encoding/binary"
	"errors"
)

const prefixLength = 5 // a compression flag and a big-endian length

var errCompressed = errors.New("compressed gRPC messages are not accepted; turn compression off")

// Frame returns message with its gRPC prefix.
func Frame(message []byte) []byte {
	frame := make([]byte, prefixLength, prefixLength+len(message))
	binary.BigEndian.PutUint32(frame[1:], uint32(len(message))) //nolint:gosec // bodies are limited to far less
	return append(frame, message...)
}

// Unframe returns the message of a body that holds exactly one frame.
func Unframe(body []byte) ([]byte, error) {
	if n := FrameLength(body); n == 0 || n != len(body) {
		return nil, errors.New("the body must be exactly one gRPC message")
	}
	if body[0] != 0 {
		return nil, errCompressed
	}
	return body[prefixLength:], nil
}

// FrameLength returns the length of the frame at the start of data, or 0 if it
// is not all there yet.
func FrameLength(data []byte) int {
	if len(data) < prefixLength {
		return 0
	}
	if n := prefixLength + int64(binary.BigEndian.Uint32(data[1:])); n <= int64(len(data)) {
		return int(n)
	}
	return 0
}

package mask

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

const identity = "identity"

// AskForPlainResponse sets the fields of a request's header that keep its response from
// being compressed.
func AskForPlainResponse(request http.Header) {
	request["Accept-Encoding"] = []string{identity}
	if isGRPC(request) {
		request["Grpc-Accept-Encoding"] = []string{identity}
	}
}

func isGRPC(header http.Header) bool {
	return strings.HasPrefix(header.Get("Content-Type"), "application/grpc")
}

// Response masks secrets in a response's header, and later in its body and trailers. It
// fails if the body is compressed, as that could hide them.
func Response(response *http.Response, secrets []string) error {
	for _, name := range [...]string{"Content-Encoding", "Grpc-Encoding"} {
		if coding := response.Header.Get(name); coding != "" && coding != identity {
			return errors.New("the response is compressed although the agent was asked not to, so it cannot be searched for the gateway's credential")
		}
	}
	b := &body{source: response.Body, response: response, patterns: patternsFor(secrets, response.StatusCode >= http.StatusBadRequest)}
	if isGRPC(response.Header) {
		b.frames = new(wire.Frames)
	}
	b.patterns.maskHeader(response.Header)
	response.Status, response.Body = b.patterns.maskText(response.Status), b
	return nil
}

func (all patterns) maskHeader(header http.Header) { maskHeader(header, all.maskText) }

func maskHeader(header http.Header, maskText func(string) string) {
	for name, values := range header {
		for i, value := range values {
			if masked := maskText(value); masked != value {
				values[i] = masked
			}
			if !strings.HasSuffix(name, "-Bin") {
				continue
			}
			// gRPC sends binary metadata, such as an error's details, as base64.
			decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
			if masked := maskText(string(decoded)); err == nil && masked != string(decoded) {
				values[i] = base64.RawStdEncoding.EncodeToString([]byte(masked))
			}
		}
	}
}

// body masks a stream. It holds back only bytes that may be the beginning of a secret. The
// end of an event or of a gRPC message never is, so no message is delayed.
type body struct {
	source   io.ReadCloser
	response *http.Response
	patterns patterns
	frames   *wire.Frames // nil unless the response is gRPC

	// ready is masked and waits for a Read, and held follows it.
	ready, held []byte
	err         error
}

func (b *body) Read(p []byte) (int, error) {
	for len(b.ready) == 0 && b.err == nil && len(p) > 0 {
		b.fill(p)
	}
	n := copy(p, b.ready)
	b.ready = b.ready[n:]
	if len(b.ready) > 0 {
		b.ready = bytes.Clone(b.ready) // p is the caller's again
		return n, nil
	}
	b.ready = nil
	return n, b.err
}

// fill reads once from the source, into space.
func (b *body) fill(space []byte) {
	n, err := b.source.Read(space)
	data, complete := space[:n], b.endsMessage(space[:n]) || err == io.EOF
	if len(b.held) > 0 {
		data = append(b.held, data...)
	}
	end := len(data)
	if !complete {
		end = b.patterns.openEnd(data)
	}
	b.patterns.mask(data, end)
	b.ready, b.held, b.err = data[:end], bytes.Clone(data[end:]), err
	if err != nil {
		b.patterns.maskHeader(b.response.Trailer)
	}
}

// endsMessage reports whether a piece of the body ends with a whole gRPC message.
func (b *body) endsMessage(piece []byte) (ended bool) {
	for b.frames != nil && len(piece) > 0 {
		var n int
		n, ended = b.frames.Next(piece)
		piece = piece[n:]
	}
	return ended
}

// Close may read the rest of the response, and with that its trailers.
func (b *body) Close() error {
	err := b.source.Close()
	b.patterns.maskHeader(b.response.Trailer)
	return err
}

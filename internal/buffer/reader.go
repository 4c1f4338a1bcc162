package buffer

import (
	"io"
	"sync"
)

// Reader yields what a buffer held, and releases it once it has been read to the
// end or is closed.
//
// It has a lock because an HTTP transport may go on reading a request's body
// after the response is complete, when the memory may serve another request.
type Reader struct {
	mu      sync.Mutex
	buffer  Buffer
	rest    []byte
	started bool
	cut     bool // it was closed before its end
}

// Reader hands the content over to a reader. The buffer is empty afterwards.
func (b *Buffer) Reader() *Reader {
	r := &Reader{buffer: *b, rest: b.data}
	b.data, b.reserved.charged = nil, 0
	return r
}

func (r *Reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut {
		return 0, io.ErrClosedPipe
	}
	r.started = true
	n := copy(p, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) > 0 {
		return n, nil
	}
	r.rest = nil
	r.buffer.Release()
	return n, io.EOF
}

// Close releases what has not been read.
func (r *Reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut, r.rest = r.cut || r.rest != nil, nil
	r.buffer.Release()
	return nil
}

// Started reports whether anything has been read.
func (r *Reader) Started() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.started
}

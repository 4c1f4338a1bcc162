package buffer

import (
	"bytes"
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
	onStart func() error
	started bool
	cut     bool // it was closed before its end
}

// Reader hands the content over to a reader. The buffer is empty afterwards. Unless
// onStart is nil, it is called before the first read, which fails if it does.
func (b *Buffer) Reader(onStart func() error) *Reader {
	content := b.take()
	return &Reader{buffer: content, rest: content.data, onStart: onStart}
}

func (r *Reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cut {
		return 0, io.ErrClosedPipe
	}
	if !r.started && r.onStart != nil {
		if err := r.onStart(); err != nil {
			return 0, err
		}
	}
	r.started = true
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	if len(r.rest) > 0 {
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

// Unread returns a copy of what has not been read yet.
func (r *Reader) Unread() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return bytes.Clone(r.rest)
}

// Started reports whether anything has been read.
func (r *Reader) Started() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.started
}

// Package buffer holds bodies in memory within a shared budget.
package buffer

import (
	"bytes"
	"errors"
	"io"
	"math/bits"
	"sync"
	"sync/atomic"
)

// small is the capacity up to which a buffer is no more than its connection
// costs anyway. It is outside the budget, so large bodies cannot crowd out
// ordinary calls.
const small = 32 << 10

// The reasons why a buffer cannot grow.
var (
	ErrTooLarge = errors.New("the body is over the size limit")
	ErrNoRoom   = errors.New("too many large bodies are in memory")
)

// Budget bounds the memory of all large buffers that draw on it.
type Budget struct {
	free atomic.Int64
}

// NewBudget returns a budget of so many bytes.
func NewBudget(size int64) *Budget {
	b := new(Budget)
	b.free.Store(size)
	return b
}

// pools holds large slices by the logarithm of their capacity.
var pools [64]sync.Pool

// Buffer collects up to a limit of bytes. It must be released.
type Buffer struct {
	budget  *Budget
	limit   int
	data    []byte
	charged int64
}

// New returns an empty buffer.
func (b *Budget) New(limit int) Buffer { return Buffer{budget: b, limit: limit} }

// Bytes returns the content, which is valid until the next write or Release.
func (b *Buffer) Bytes() []byte { return b.data }

// Release empties the buffer and returns its memory. It may be used again.
func (b *Buffer) Release() {
	if b.charged > 0 {
		b.budget.free.Add(b.charged)
		data := b.data[:0]
		pools[bits.Len(uint(cap(data)-1))].Put(&data)
	}
	b.data, b.charged = nil, 0
}

// Keep drops all but the last n bytes.
func (b *Buffer) Keep(n int) {
	if n == 0 {
		b.Release()
	} else if n < len(b.data) {
		b.data = b.data[:copy(b.data, b.data[len(b.data)-n:])]
	}
}

// grow makes room for size bytes in all.
func (b *Buffer) grow(size int) error {
	var data []byte
	var charge int64
	if size <= small {
		data = make([]byte, 0, size)
	} else {
		class := bits.Len(uint(size - 1))
		charge = 1 << class
		if b.budget.free.Add(-charge) < 0 {
			b.budget.free.Add(charge)
			return ErrNoRoom
		}
		if pooled, ok := pools[class].Get().(*[]byte); ok {
			data = *pooled
		} else {
			data = make([]byte, 0, charge)
		}
	}
	data = append(data, b.data...)
	b.Release()
	b.data, b.charged = data, charge
	return nil
}

// Write appends p, or fails with ErrTooLarge or ErrNoRoom.
func (b *Buffer) Write(p []byte) (int, error) {
	size := len(b.data) + len(p)
	if size > b.limit {
		return 0, ErrTooLarge
	}
	if size > cap(b.data) {
		if err := b.grow(min(max(size, 2*cap(b.data)), b.limit)); err != nil {
			return 0, err
		}
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// Fill reads r to its end. The length that r claims (negative for none) is only
// believed step by step as bytes arrive, so a claim alone reserves nothing.
func (b *Buffer) Fill(r io.Reader, claimed int64) error {
	if claimed > int64(b.limit) {
		return ErrTooLarge
	}
	most, step := b.limit, 4
	if claimed >= 0 {
		most, step = int(claimed), 64
	}
	for {
		room := b.data[len(b.data):min(cap(b.data), most)]
		if len(b.data) == most {
			// Only the end may follow.
			if claimed >= 0 {
				return nil
			}
			if _, err := io.ReadFull(r, make([]byte, 1)); err == nil {
				return ErrTooLarge
			} else if !errors.Is(err, io.EOF) {
				return err
			}
			return nil
		}
		if len(room) == 0 {
			if err := b.grow(min(max(step*len(b.data), step*small/64), most)); err != nil {
				return err
			}
			continue
		}
		n, err := r.Read(room)
		b.data = b.data[:len(b.data)+n]
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Reader hands the content over to a reader, which releases it when it has been
// read to the end or is closed. The buffer is empty afterwards.
func (b *Buffer) Reader() io.ReadCloser {
	moved := *b
	b.data, b.charged = nil, 0
	if moved.charged == 0 {
		return io.NopCloser(bytes.NewReader(moved.data))
	}
	return &reader{buffer: moved, rest: moved.data}
}

// reader has a lock because an HTTP transport may go on reading a request's
// body after the answer is complete, when the memory serves another request.
type reader struct {
	mu     sync.Mutex
	buffer Buffer
	rest   []byte
	closed bool
}

func (r *reader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return 0, io.ErrClosedPipe
	}
	n := copy(p, r.rest)
	if r.rest = r.rest[n:]; len(r.rest) > 0 {
		return n, nil
	}
	r.rest = nil
	r.buffer.Release()
	return n, io.EOF
}

func (r *reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed, r.rest = r.rest != nil || r.closed, nil
	r.buffer.Release()
	return nil
}

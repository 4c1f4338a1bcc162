package buffer

import (
	"errors"
	"io"
	"math/bits"
	"sync"
)

// Slices of more than tiny bytes come in four sizes for each doubling, so that they can be
// reused and waste at most a quarter.
const (
	tiny             = 256
	sizesPerDoubling = 4
)

var pools [64 * sizesPerDoubling]sync.Pool

// sizeClass returns the capacity that holds size bytes, and its pool.
func sizeClass(size int) (int, *sync.Pool) {
	shift := bits.Len(uint(size-1)) - 3
	steps := (size-1)>>shift + 1 // from 5 to 8
	return steps << shift, &pools[shift*sizesPerDoubling+steps-5]
}

// Buffer collects up to a limit of bytes. It must be released.
type Buffer struct {
	reserved Reservation
	limit    int
	data     []byte
	lender   *Kept // whose content this is, if it is borrowed
}

// Buffer returns an empty buffer that is charged to the account.
func (a *Account) Buffer(side Side, limit int) Buffer {
	return Buffer{reserved: a.Reservation(side), limit: limit}
}

// Reservation returns an empty reservation that is charged as the buffer is.
func (b *Buffer) Reservation() Reservation { return b.reserved.Beside() }

// Bytes returns the content, which is valid until the next write or Release.
func (b *Buffer) Bytes() []byte { return b.data }

// Len returns the length of the content.
func (b *Buffer) Len() int { return len(b.data) }

// Release empties the buffer and returns its memory. It may be used again.
func (b *Buffer) Release() {
	if b.lender != nil {
		b.lender.Release()
	} else {
		recycle(b.data)
	}
	b.data, b.lender = nil, nil
	b.reserved.Release()
}

// take moves the content and its memory to another buffer.
func (b *Buffer) take() Buffer {
	taken := *b
	b.data, b.reserved.charged, b.lender = nil, 0, nil
	return taken
}

func recycle(data []byte) {
	if cap(data) > tiny {
		_, pool := sizeClass(cap(data))
		empty := data[:0]
		pool.Put(&empty)
	}
}

// resize moves the content to a slice that holds at least size bytes.
func (b *Buffer) resize(size int) error {
	var data []byte
	if size > tiny {
		var pool *sync.Pool
		size, pool = sizeClass(size)
		if err := b.reserved.Resize(size); err != nil {
			return err
		}
		if pooled, ok := pool.Get().(*[]byte); ok {
			data = *pooled
		}
	}
	if data == nil {
		data = make([]byte, 0, size)
	}
	data = append(data, b.data...)
	recycle(b.data)
	b.data = data
	return nil
}

// Grow makes room for n more bytes.
func (b *Buffer) Grow(n int) error {
	needed := len(b.data) + n
	switch {
	case needed > b.limit:
		return ErrTooLarge
	case needed <= cap(b.data):
		return nil
	}
	// Doubling keeps the copying cheap, but is no reason to refuse a message.
	if doubled := min(2*cap(b.data), b.limit); doubled > needed && b.resize(doubled) == nil {
		return nil
	}
	return b.resize(needed)
}

// Write appends all of p, or nothing.
func (b *Buffer) Write(p []byte) (int, error) {
	if err := b.Grow(len(p)); err != nil {
		return 0, err
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// WriteString is Write for a string.
func (b *Buffer) WriteString(text string) (int, error) {
	if err := b.Grow(len(text)); err != nil {
		return 0, err
	}
	b.data = append(b.data, text...)
	return len(text), nil
}

// Append lets an append-style function add to the content in place. Room for
// the expected number of bytes is made first.
func (b *Buffer) Append(expected int, appendTo func([]byte) []byte) error {
	if err := b.Grow(expected); err != nil {
		return err
	}
	room := b.data[len(b.data):]
	added := appendTo(room)
	if len(added) > 0 && cap(room) > 0 && &added[0] == &room[:1][0] {
		b.data = b.data[:len(b.data)+len(added)]
		return nil
	}
	_, err := b.Write(added) // it needed more, and has allocated that itself
	return err
}

// Fill reads r to its end. The length that r claims (negative for none) only
// limits it: the buffer grows when it is full, to about twice what has arrived.
func (b *Buffer) Fill(r io.Reader, claimed int64) error {
	if claimed > int64(b.limit) {
		return ErrTooLarge
	}
	most, first := b.limit, 2<<10
	if claimed >= 0 {
		most, first = int(claimed), firstSize(int(claimed))
	}
	for len(b.data) < most {
		if len(b.data) == cap(b.data) {
			if err := b.resize(min(max(2*len(b.data), first), most)); err != nil {
				return err
			}
		}
		n, err := r.Read(b.data[len(b.data):min(cap(b.data), most)])
		b.data = b.data[:len(b.data)+n]
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
	if claimed >= 0 {
		return nil
	}
	// The limit is reached, so only the end may follow.
	if _, err := io.ReadFull(r, make([]byte, 1)); err == nil {
		return ErrTooLarge
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// firstSize returns a small size from which doubling leads to the claimed one.
func firstSize(claimed int) int {
	for claimed > small {
		claimed = (claimed + 1) / 2
	}
	return claimed
}

package buffer

import "sync/atomic"

// Kept is content that may have to be sent more than once. Its memory is returned when it
// has been released, and so has each buffer that has borrowed it.
type Kept struct {
	buffer Buffer
	users  atomic.Int32
}

// Keep takes over the content. The buffer is empty afterwards.
func (b *Buffer) Keep() *Kept {
	k := &Kept{buffer: b.take()}
	k.users.Store(1)
	return k
}

// Borrow returns a buffer with the content, which must not be written to.
func (k *Kept) Borrow() Buffer {
	k.users.Add(1)
	return Buffer{data: k.buffer.data, lender: k}
}

// Release must be called once.
func (k *Kept) Release() {
	if k.users.Add(-1) == 0 {
		k.buffer.Release()
	}
}

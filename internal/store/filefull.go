package store

import (
	"context"
	"encoding/binary"
	"strconv"

	"go.etcd.io/bbolt"
)

// bbolt writes each changed page to a new place, so even a deletion fails in a file that cannot
// grow. This file keeps a reserve of pages within the file, and frees it for the changes that
// make room. The reserve is up to about a sixteenth of the file, which never shrinks, but uses
// its free pages again.

const (
	// The reserve is a series of buckets, each twice as large as the one before. Freeing a small one
	// makes the room that freeing the next takes.
	firstReserve   = 256 << 10
	reserveBuckets = 7
	// filePerReserve is how many times larger than a further bucket the file is when it gets that.
	filePerReserve = 32
	// fillerSize is below a page's, so that filler fits wherever a page is free.
	fillerSize = 1900
	// testWriteSize is more than an ordinary transaction needs.
	testWriteSize = 256 << 10
)

var testBucket = []byte("test")

func reserveBucket(n int) []byte { return []byte("reserve" + strconv.Itoa(n)) }

// fill makes a bucket of a size, unless it exists.
func fill(tx *bbolt.Tx, name []byte, size int) error {
	if tx.Bucket(name) != nil {
		return nil
	}
	bucket, err := tx.CreateBucket(name)
	filler := make([]byte, fillerSize)
	for i := uint32(0); int(i) < size/fillerSize && err == nil; i++ {
		err = bucket.Put(binary.BigEndian.AppendUint32(nil, i), filler)
	}
	return err
}

// fillReserve makes the buckets that a file of its size has.
func (f *File) fillReserve(tx *bbolt.Tx) error {
	for n := range reserveBuckets {
		size := firstReserve << n
		if due := int64(size) * filePerReserve; n > 0 && tx.Size() < due {
			f.reserveDue.Store(due)
			return nil
		}
		if err := fill(tx, reserveBucket(n), size); err != nil {
			return err
		}
	}
	f.reserveDue.Store(0)
	return nil
}

// growReserve keeps the reserve in step with a file that has grown to a size.
func (f *File) growReserve(size int64) {
	if due := f.reserveDue.Load(); due > 0 && size >= due {
		_ = f.update(f.fillReserve) // if the disk is full, the test write tries again
	}
}

// freeReserve reports whether it has freed any bucket.
func (f *File) freeReserve() (freed bool) {
	f.reserveDue.Store(0)
	for n := range reserveBuckets {
		if f.update(func(tx *bbolt.Tx) error { return tx.DeleteBucket(reserveBucket(n)) }) == nil {
			freed = true
		}
	}
	return freed
}

// Check implements [Owners]. It writes only after a write has failed, to spare the disk.
func (f *File) Check(ctx context.Context) error {
	if _, err := f.Lookup(ctx, []Key{RandomKey()}); err != nil {
		return err
	}
	return f.Writable(ctx)
}

// Writable implements [Owners]. The test write also fills the reserve, so that sends cannot use that up.
func (f *File) Writable(context.Context) error {
	return f.health.check(func() error {
		err := f.update(func(tx *bbolt.Tx) error {
			if err := f.fillReserve(tx); err != nil {
				return err
			}
			return fill(tx, testBucket, testWriteSize)
		})
		if err != nil {
			return err
		}
		return f.update(func(tx *bbolt.Tx) error { return tx.DeleteBucket(testBucket) })
	})
}

// updateEvenIfFull makes a range of changes that make room. If their transaction fails, it frees
// the reserve, and then takes fewer of them at a time.
func (f *File) updateEvenIfFull(from, to int, write func(tx *bbolt.Tx, from, to int) error) error {
	err := f.update(func(tx *bbolt.Tx) error { return write(tx, from, to) })
	if err == nil {
		return nil
	}
	f.health.failing.Store(true)
	if f.freeReserve() {
		return f.updateEvenIfFull(from, to, write)
	}
	middle := (from + to) / 2
	if middle == from {
		return err
	}
	if err := f.updateEvenIfFull(from, middle, write); err != nil {
		return err
	}
	return f.updateEvenIfFull(middle, to, write)
}

// Shrink implements [Owners].
func (f *File) Shrink(_ context.Context, changes []Change) (madeAll bool, _ error) {
	madeAll = true
	err := f.updateEvenIfFull(0, len(changes), func(tx *bbolt.Tx, from, to int) error {
		w := newFileWrite(tx)
		for _, change := range changes[from:to] {
			swapped, err := w.swap(change)
			if err != nil {
				return err
			}
			madeAll = madeAll && swapped
		}
		return w.finish()
	})
	return madeAll && err == nil, failed(err)
}

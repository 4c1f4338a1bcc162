package store

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	metaBucket         = []byte("meta")
	ownersBucket       = []byte("owners")
	entriesBucket      = []byte("entries")
	countsBucket       = []byte("counts")
	earlierIndexBucket = []byte("index")
	versionKey         = []byte("version")
	// firstVersionKey has the format in which a file was made. A file without it may hold records of any format.
	firstVersionKey = []byte("first version")
)

const (
	// A batch of fewer than largeBatch swaps waits gatheringPause for more.
	largeBatch     = 16
	gatheringPause = 500 * time.Microsecond
	maxYields      = 20
	// sweepStep is the records for each transaction, so that writes are not held up.
	sweepStep = 2000
)

// File is the embedded store. One process can have it open.
type File struct {
	db     *bbolt.DB
	damage damage
	health writeHealth
	// mayHoldEarlier is false for a file that has always had the current format.
	mayHoldEarlier bool
	// reserveDue is the size at which the file's reserve grows, or 0 for never.
	reserveDue atomic.Int64

	stopSweeping func()

	mu      sync.Mutex
	waiting *batch     // the writes for the next transaction
	writing sync.Mutex // held while a batch is written
}

// batch holds the swaps that share one transaction.
type batch struct {
	swaps   [][]Change
	swapped []bool
	err     error
	done    chan struct{}
}

func (f *File) view(read func(*bbolt.Tx) error) error {
	return f.damage.guard(func() error { return f.db.View(read) })
}

func (f *File) update(write func(*bbolt.Tx) error) error {
	return f.damage.guard(func() error { return f.db.Update(write) })
}

// Lookup implements [Owners].
func (f *File) Lookup(_ context.Context, keys []Key) ([]Record, error) {
	records, now := make([]Record, len(keys)), time.Now()
	return records, failed(f.view(func(tx *bbolt.Tx) (err error) {
		owners := tx.Bucket(ownersBucket).Cursor() // Get would make one for each key
		for i := 0; i < len(keys) && err == nil; i++ {
			if found, value := owners.Seek(keys[i][:]); bytes.Equal(found, keys[i][:]) {
				records[i], err = decode(value, now)
			}
		}
		return err
	}))
}

// Swap implements [Owners]. Swaps that arrive together share one write. bbolt's own
// Batch does that on a goroutine where a damaged page would end the process.
func (f *File) Swap(_ context.Context, changes []Change) (bool, error) {
	f.mu.Lock()
	if f.waiting == nil {
		f.waiting = &batch{done: make(chan struct{})}
		go f.writeWaiting()
	}
	b, mine := f.waiting, len(f.waiting.swaps)
	b.swaps = append(b.swaps, changes)
	f.mu.Unlock()

	select {
	case <-b.done:
		return b.err == nil && b.swapped[mine], f.health.note(b.err)
	case <-f.damage.found.Done(): // bbolt may never release its locks
		return false, failed(context.Cause(f.damage.found))
	}
}

// gather lets a batch grow, because a transaction costs far more than a swap in it.
func (f *File) gather() {
	if f.yieldToWriters() < largeBatch {
		time.Sleep(gatheringPause)
		f.yieldToWriters()
	}
}

// yieldToWriters lets other goroutines run for as long as that adds to the waiting batch,
// and returns its size. Unlike a pause, that leaves no processor idle.
func (f *File) yieldToWriters() (size int) {
	for range maxYields {
		before := size
		f.mu.Lock()
		size = len(f.waiting.swaps)
		f.mu.Unlock()
		if size == before {
			break
		}
		runtime.Gosched()
	}
	return size
}

func (f *File) writeWaiting() {
	f.gather()
	f.writing.Lock()
	defer f.writing.Unlock()
	f.mu.Lock()
	b := f.waiting
	f.waiting = nil
	f.mu.Unlock()

	var size int64
	b.swapped = make([]bool, len(b.swaps))
	b.err = f.update(func(tx *bbolt.Tx) (err error) {
		w := newFileWrite(tx)
		for i := 0; i < len(b.swaps) && err == nil; i++ {
			b.swapped[i], err = w.swap(b.swaps[i]...)
		}
		size = tx.Size()
		return errors.Join(err, w.finish())
	})
	close(b.done)
	f.growReserve(size)
}

// Migrated implements [Owners]. A file is migrated when it is opened.
func (*File) Migrated(context.Context) error { return nil }

// MayHoldEarlier implements [Owners].
func (f *File) MayHoldEarlier() bool { return f.mayHoldEarlier }

// sweep deletes the records that have expired, and then their entries in indexes of earlier formats.
func (f *File) sweep(ctx context.Context, now time.Time) error {
	var expired []Change
	err := f.walk(ctx, ownersBucket, func(_ *bbolt.Tx, key, value []byte) {
		if record, err := decode(value, now); err == nil && !record.Exists() && len(key) == len(Key{}) {
			expired = append(expired, Change{Key: Key(key), Record: record})
		}
	}, func() (err error) {
		if len(expired) > 0 {
			_, err = f.Shrink(ctx, expired)
		}
		expired = nil
		return err
	})
	if err != nil {
		return err
	}
	obsolete := map[Key][]EarlierEntry{}
	return f.walk(ctx, earlierIndexBucket, func(tx *bbolt.Tx, key, _ []byte) {
		if entry, err := decodeEarlierEntry(key[min(len(key), len(Key{})):]); err == nil && tx.Bucket(ownersBucket).Get(entry.Key[:]) == nil {
			obsolete[Key(key)] = append(obsolete[Key(key)], entry)
		}
	}, func() (err error) {
		for index, entries := range obsolete {
			err = errors.Join(err, f.DropEarlier(ctx, index, entries))
		}
		clear(obsolete)
		return err
	})
}

// walk visits all of a bucket step by step. After each step it calls act, which may write.
func (f *File) walk(ctx context.Context, bucket []byte, visit func(tx *bbolt.Tx, key, value []byte), act func() error) error {
	for from := []byte{}; from != nil && ctx.Err() == nil; {
		err := f.view(func(tx *bbolt.Tx) error {
			cursor := tx.Bucket(bucket).Cursor()
			key, value := cursor.Seek(from)
			for n := 0; key != nil && n < sweepStep; n++ {
				visit(tx, key, value)
				key, value = cursor.Next()
			}
			from = bytes.Clone(key)
			return nil
		})
		if err == nil {
			err = act()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close implements [Owners].
func (f *File) Close() error {
	closed := make(chan error, 1)
	go func() {
		f.stopSweeping()
		closed <- f.db.Close()
	}()
	select {
	case err := <-closed:
		return err
	case <-f.damage.found.Done():
	}
	// After a panic, bbolt may still hold the locks that closing needs.
	select {
	case err := <-closed:
		return err
	case <-time.After(time.Second):
		return errors.Join(context.Cause(f.damage.found), bolterrors.ErrTimeout)
	}
}

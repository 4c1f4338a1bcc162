package store

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

var (
	metaBucket    = []byte("meta")
	ownersBucket  = []byte("owners")
	indexBucket   = []byte("index")
	versionKey    = []byte("version")
	testWriteKey  = []byte("test")
	presenceValue = []byte{1} // of an index entry, whose key says all
)

const (
	// A batch of fewer than largeBatch swaps waits gatheringPause for more.
	largeBatch     = 16
	gatheringPause = 500 * time.Microsecond
	maxYields      = 20
	// sweepStep is the records for each transaction, so that writes are not held up.
	sweepStep = 10_000
	// testWriteSize is more than an ordinary transaction needs.
	testWriteSize = 256 << 10
)

// File is the embedded store. One process can have it open.
type File struct {
	db     *bbolt.DB
	damage damage
	health writeHealth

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

	defer close(b.done)
	b.swapped = make([]bool, len(b.swaps))
	b.err = f.update(func(tx *bbolt.Tx) (err error) {
		owners, index := tx.Bucket(ownersBucket), tx.Bucket(indexBucket)
		for i := 0; i < len(b.swaps) && err == nil; i++ {
			b.swapped[i], err = swapIn(owners, index, b.swaps[i])
		}
		return err
	})
}

func swapIn(owners, index *bbolt.Bucket, changes []Change) (bool, error) {
	for i := range changes {
		if string(owners.Get(changes[i].Key[:])) != changes[i].Record.stored {
			return false, nil
		}
	}
	for i := range changes {
		c := &changes[i]
		if err := set(owners, c.Key[:], c.Record.encode()); err != nil {
			return false, err
		}
		if c.Index == (Key{}) {
			continue
		}
		var err error
		switch entry := indexKey(c.Index, c.entry()); {
		case !c.Record.Listed:
			err = index.Delete(entry)
		case c.Record.stored == "" || index.Get(entry) == nil: // or its page would be written for nothing
			err = index.Put(entry, presenceValue)
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// set deletes a key if its value is nil.
func set(bucket *bbolt.Bucket, key, value []byte) error {
	if value == nil {
		return bucket.Delete(key)
	}
	return bucket.Put(key, value)
}

func indexKey(index Key, entry []byte) []byte { return append(index[:], entry...) }

// Entries implements [Owners].
func (f *File) Entries(_ context.Context, index Key, after Entry, limit int) (entries []Entry, _ error) {
	from := index[:]
	if after != (Entry{}) {
		from = append(indexKey(index, after.encode()), 0)
	}
	err := f.view(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(indexBucket).Cursor()
		for key, _ := cursor.Seek(from); bytes.HasPrefix(key, index[:]) && len(entries) < limit; key, _ = cursor.Next() {
			entry, err := decodeEntry(key[len(index):])
			if err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, failed(err)
}

// Writable implements [Owners].
func (f *File) Writable(context.Context) error {
	return f.health.check(func() error {
		write := func(value []byte) error {
			return f.update(func(tx *bbolt.Tx) error { return set(tx.Bucket(metaBucket), testWriteKey, value) })
		}
		if err := write(make([]byte, testWriteSize)); err != nil {
			return err
		}
		return write(nil)
	})
}

// Migrated implements [Owners]. A file is migrated when it is opened.
func (*File) Migrated(context.Context) error { return nil }

// sweep deletes the records that have expired, and then their index entries.
func (f *File) sweep(ctx context.Context, now time.Time) error {
	hasExpired := func(value []byte) bool {
		record, err := decode(value, now)
		return err == nil && !record.Exists()
	}
	if err := f.deleteFrom(ctx, ownersBucket, func(_ *bbolt.Bucket, _, value []byte) bool { return hasExpired(value) }); err != nil {
		return err
	}
	return f.deleteFrom(ctx, indexBucket, func(owners *bbolt.Bucket, key, _ []byte) bool {
		entry, err := decodeEntry(key)
		return err == nil && owners.Get(entry.Key[:]) == nil
	})
}

// deleteFrom goes through a bucket step by step, and deletes what is obsolete.
func (f *File) deleteFrom(ctx context.Context, name []byte, obsolete func(owners *bbolt.Bucket, key, value []byte) bool) error {
	for from := []byte{}; from != nil && ctx.Err() == nil; {
		err := f.update(func(tx *bbolt.Tx) error {
			owners, bucket := tx.Bucket(ownersBucket), tx.Bucket(name)
			var found [][]byte
			cursor := bucket.Cursor()
			key, value := cursor.Seek(from)
			for n := 0; key != nil && n < sweepStep; n++ {
				if obsolete(owners, key, value) {
					found = append(found, key)
				}
				key, value = cursor.Next()
			}
			from = bytes.Clone(key)
			for _, key := range found {
				if err := bucket.Delete(key); err != nil {
					return err
				}
			}
			return nil
		})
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

package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"go.etcd.io/bbolt"
)

// This file changes the records of a file together with their indexes, and reads those.

// presenceValue is that of an index entry, whose key says all.
var presenceValue = []byte{1}

// sectionKey is an index's key and one of its sections. Each entry's key starts with it.
type sectionKey [len(Key{}) + len(Section{})]byte

func entryKey(index Key, entry encodedEntry) []byte {
	return append(append(make([]byte, 0, len(index)+len(entry)), index[:]...), entry[:]...)
}

// fileWrite makes the changes of one transaction. It must be finished.
type fileWrite struct {
	owners, entries, counts *bbolt.Bucket
	// growth is by how many entries each counted section has grown.
	growth map[sectionKey]int64
}

func newFileWrite(tx *bbolt.Tx) *fileWrite {
	return &fileWrite{tx.Bucket(ownersBucket), tx.Bucket(entriesBucket), tx.Bucket(countsBucket), map[sectionKey]int64{}}
}

// swap makes all changes, or none if a record is no longer as it was looked up.
func (w *fileWrite) swap(changes ...Change) (bool, error) {
	for i := range changes {
		if string(w.owners.Get(changes[i].Key[:])) != changes[i].Record.stored {
			return false, nil
		}
	}
	for i := range changes {
		if err := w.apply(&changes[i]); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (w *fileWrite) apply(c *Change) error {
	value := c.value()
	// bbolt merges a page that has room to spare only after a deletion.
	if len(value) < len(c.Record.stored) {
		if err := w.owners.Delete(c.Key[:]); err != nil {
			return err
		}
	}
	if len(value) > 0 {
		if err := w.owners.Put(c.Key[:], value); err != nil {
			return err
		}
	}
	change := c.indexChange()
	for _, entry := range change.removed {
		key := entryKey(change.from, entry)
		if w.entries.Get(key) == nil { // another reader has found it stale too
			continue
		}
		w.count(key, -1)
		if err := w.entries.Delete(key); err != nil {
			return err
		}
	}
	for _, entry := range change.added {
		key := entryKey(change.to, entry)
		w.count(key, 1)
		if err := w.entries.Put(key, presenceValue); err != nil {
			return err
		}
	}
	return nil
}

func (w *fileWrite) count(entryKey []byte, growth int64) {
	if !Section(entryKey[len(Key{}):]).isOfContext() {
		w.growth[sectionKey(entryKey)] += growth
	}
}

// finish stores the counts, which bbolt could only find by going through the entries.
func (w *fileWrite) finish() (err error) {
	for section, growth := range w.growth {
		switch count := storedCount(w.counts, section[:]) + growth; {
		case err != nil || growth == 0:
		case count > 0:
			err = w.counts.Put(section[:], binary.AppendVarint(nil, count))
		default:
			err = w.counts.Delete(section[:])
		}
	}
	return err
}

func storedCount(counts *bbolt.Bucket, section []byte) int64 {
	count, _ := binary.Varint(counts.Get(section))
	return count
}

// Read implements [Owners].
func (f *File) Read(_ context.Context, index Key, spans []Span) ([]Found, error) {
	found := make([]Found, len(spans))
	return found, failed(f.view(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < len(spans) && err == nil; i++ {
			found[i], err = readSpan(tx, index, spans[i])
		}
		return err
	}))
}

func readSpan(tx *bbolt.Tx, index Key, span Span) (found Found, _ error) {
	lowEntry, highEntry := span.bounds()
	low, high := entryKey(index, lowEntry), entryKey(index, highEntry)
	if span.Counts && span.After.IsZero() && span.Before.IsZero() && !span.Section.isOfContext() {
		found.Count, span.Counts = int(storedCount(tx.Bucket(countsBucket), low[:len(sectionKey{})])), false
	}
	if !span.Counts && span.Limit == 0 {
		return found, nil
	}

	cursor := tx.Bucket(entriesBucket).Cursor()
	var key []byte
	step := cursor.Next
	if span.LatestFirst {
		step = cursor.Prev
		cursor.Seek(high) // which stops behind the last entry if there is none so high
		key, _ = step()
	} else {
		key, _ = cursor.Seek(append(slices.Clip(low), 0)) // which is the lowest key after low
	}
	for ; bytes.Compare(low, key) < 0 && bytes.Compare(key, high) < 0 && (span.Counts || len(found.Entries) < span.Limit); key, _ = step() {
		if span.Counts {
			found.Count++
		}
		if len(found.Entries) < span.Limit {
			entry, err := decodeEntry(key[len(index):])
			if err != nil {
				return found, err
			}
			found.Entries = append(found.Entries, entry)
		}
	}
	return found, nil
}

// Mend implements [Owners]. A file cannot lose an entry and keep its record.
func (*File) Mend(context.Context, []Change) {}

package store

import (
	"bytes"
	"context"

	"go.etcd.io/bbolt"
)

// This file reads and empties the indexes of formats 2 and 3. Only the ledger can tell whose
// such an index is, so it moves the entries to the current index when their owner next needs that.

// EarlierEntry is an entry in such an index.
type EarlierEntry struct {
	// Name is a tenant, a zero byte and a task's id.
	Name string
	Key  Key
}

func (e EarlierEntry) encode() []byte { return append([]byte(e.Name), e.Key[:]...) }

func decodeEarlierEntry(encoded []byte) (EarlierEntry, error) {
	nameLength := len(encoded) - len(Key{})
	if nameLength < 0 {
		return EarlierEntry{}, errDamagedRecord
	}
	return EarlierEntry{string(encoded[:nameLength]), Key(encoded[nameLength:])}, nil
}

// EarlierEntries implements [Owners].
func (f *File) EarlierEntries(_ context.Context, index Key) (entries []EarlierEntry, _ error) {
	err := f.view(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(earlierIndexBucket).Cursor()
		for key, _ := cursor.Seek(index[:]); bytes.HasPrefix(key, index[:]) && len(entries) < entryStep; key, _ = cursor.Next() {
			entry, err := decodeEarlierEntry(key[len(index):])
			if err != nil {
				return err
			}
			entries = append(entries, entry)
		}
		return nil
	})
	return entries, failed(err)
}

// DropEarlier implements [Owners].
func (f *File) DropEarlier(_ context.Context, index Key, entries []EarlierEntry) error {
	return failed(f.updateEvenIfFull(0, len(entries), func(tx *bbolt.Tx, from, to int) error {
		for _, entry := range entries[from:to] {
			if err := tx.Bucket(earlierIndexBucket).Delete(append(index[:], entry.encode()...)); err != nil {
				return err
			}
		}
		return nil
	}))
}

// EarlierEntries implements [Owners].
func (r *Redis) EarlierEntries(ctx context.Context, index Key) ([]EarlierEntry, error) {
	entries, err := r.earlierEntries(ctx, index, 0)
	return entries, failed(err)
}

// earlierEntries leaves out a number of entries at the start.
func (r *Redis) earlierEntries(ctx context.Context, index Key, skipped int64) ([]EarlierEntry, error) {
	members, err := r.client.ZRange(ctx, r.name(earlierIndexKind, index), skipped, skipped+entryStep-1).Result()
	entries := make([]EarlierEntry, len(members))
	for i := 0; i < len(members) && err == nil; i++ {
		entries[i], err = decodeEarlierEntry([]byte(members[i]))
	}
	return entries, err
}

// DropEarlier implements [Owners].
func (r *Redis) DropEarlier(ctx context.Context, index Key, entries []EarlierEntry) error {
	if len(entries) == 0 {
		return nil
	}
	members := make([]any, len(entries))
	for i, entry := range entries {
		members[i] = entry.encode()
	}
	return failed(r.client.ZRem(ctx, r.name(earlierIndexKind, index), members...).Err())
}

// pruneEarlier removes the entries whose records have been deleted.
func (r *Redis) pruneEarlier(ctx context.Context, index Key, rest func()) error {
	for kept := int64(0); ctx.Err() == nil; rest() {
		entries, err := r.earlierEntries(ctx, index, kept)
		if err != nil || len(entries) == 0 {
			return err
		}
		keys := make([]Key, len(entries))
		for i, entry := range entries {
			keys[i] = entry.Key
		}
		values, err := r.values(ctx, r.names(recordKind, keys))
		if err != nil {
			return err
		}
		var obsolete []EarlierEntry
		for i, entry := range entries {
			if values[i] == "" {
				obsolete = append(obsolete, entry)
			}
		}
		if err := r.DropEarlier(ctx, index, obsolete); err != nil {
			return err
		}
		kept += int64(len(entries) - len(obsolete))
	}
	return ctx.Err()
}

// Package sealed keeps records whose content is encrypted, in either store. It is for a step that
// has to remember what a caller or the agent has said. The key is in Caddy's storage, so the store
// and its backups reveal no content.
package sealed

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// Vault holds the records of all owners. It is safe for concurrent use.
type Vault struct {
	Store  store.Owners
	Cipher *Cipher
}

// Record is a label and some content, under a key.
type Record struct {
	Key store.Key
	// Owner is whose the record is, and Index the index that has it.
	Owner, Index store.Key
	// Label is not encrypted, so that a gateway with another key can read it too. It is empty for a
	// record that does not exist, and must hold no content.
	Label   string
	Expires time.Time
	// Due, unless it is zero, puts the record on the schedule of its index.
	Due time.Time
	// Content is encrypted at rest. It is nil if there is none, or if Err says why it cannot be read.
	Content []byte
	Err     error

	stored store.Record
}

// ErrOtherKey is a record's error if its content cannot be decrypted.
var ErrOtherKey = errors.New("the record was encrypted with another key; gateways that share a store need to share Caddy's storage too")

// Lookup returns the record under each key, whether or not that exists.
func (v Vault) Lookup(ctx context.Context, keys ...store.Key) ([]Record, error) {
	found, err := v.Store.Lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	records := make([]Record, len(keys))
	for i, key := range keys {
		records[i] = v.open(key, found[i])
	}
	return records, nil
}

func (v Vault) open(key store.Key, stored store.Record) Record {
	r := Record{Key: key, stored: stored}
	if stored.Exists() {
		r.Owner, r.Index, r.Label, r.Expires, r.Due = stored.Owner, stored.Index, stored.Text, stored.Expires, stored.Updated
		r.Content, r.Err = v.Cipher.Open([]byte(stored.Sealed), key)
	}
	return r
}

// Save stores new records, and those that Lookup or Save has left, with new values. It deletes one
// without a label. It returns once that is durable. If someone else has changed any of the records
// meanwhile, it stores none and reports false.
func (v Vault) Save(ctx context.Context, records ...*Record) (saved bool, _ error) {
	return v.save(ctx, records, v.Store.Swap)
}

// Shrink is Save for changes that take no more room, and works on a full store too. There it makes
// each change by itself, and none after the first that is out of date.
func (v Vault) Shrink(ctx context.Context, records ...*Record) (saved bool, _ error) {
	return v.save(ctx, records, v.swapEvenIfFull)
}

func (v Vault) swapEvenIfFull(ctx context.Context, changes []store.Change) (bool, error) {
	swapped, err := v.Store.Swap(ctx, changes) // which is cheaper, as swaps share their writes
	if err == nil {
		return swapped, nil
	}
	for i := range changes {
		if made, err := v.Store.Shrink(ctx, changes[i:i+1]); !made {
			return i > 0, err
		}
	}
	return true, nil
}

func (v Vault) save(ctx context.Context, records []*Record, swap func(context.Context, []store.Change) (bool, error)) (bool, error) {
	changes := make([]store.Change, len(records))
	for i, r := range records {
		next := r.stored.Deleted()
		if r.Label != "" {
			next.Owner, next.Index, next.Expires, next.Updated = r.Owner, r.Index, r.Expires, r.Due
			next.Text, next.Sealed = r.Label, string(v.Cipher.Seal(r.Content, r.Key))
		}
		changes[i] = store.Change{Key: r.Key, Record: next}
	}
	swapped, err := swap(ctx, changes)
	for i := 0; swapped && i < len(records); i++ {
		records[i].stored = changes[i].Record.AsStored()
	}
	return swapped, err
}

// step is how many records are read at once.
const step = 100

// Delete removes the records under some keys, even from a full store.
func (v Vault) Delete(ctx context.Context, keys ...store.Key) error {
	for len(keys) > 0 {
		found, err := v.Store.Lookup(ctx, keys[:min(step, len(keys))])
		if err != nil {
			return err
		}
		var changes []store.Change
		for i, record := range found {
			if record.Exists() {
				changes = append(changes, store.Change{Key: keys[i], Record: record.Deleted()})
			}
		}
		if len(changes) == 0 {
			keys = keys[len(found):]
		} else if _, err := v.swapEvenIfFull(ctx, changes); err != nil { // The next round finds any that is left.
			return err
		}
	}
	return nil
}

// EachDue visits the records on an index's schedule that are due before a time, the earliest first. A
// zero time stands for all. Unless skip is nil, the records for whose keys it holds are not even read.
// A record that changes meanwhile may come twice.
func (v Vault) EachDue(ctx context.Context, index store.Key, before time.Time, skip func(store.Key) bool, visit func(Record) error) error {
	for span := (store.Span{Section: store.Scheduled, Before: store.Position{At: before}, Limit: step}); ctx.Err() == nil; {
		found, err := v.Store.Read(ctx, index, []store.Span{span})
		if err != nil || len(found[0].Entries) == 0 {
			return err
		}
		entries := found[0].Entries
		isLast := len(entries) < step
		span.After = entries[len(entries)-1].Position
		entries = slices.DeleteFunc(entries, func(e store.Entry) bool { return skip != nil && skip(e.Key) })
		records, err := store.Resolve(ctx, v.Store, index, entries)
		for i := 0; i < len(records) && err == nil; i++ {
			if records[i].Exists() {
				err = visit(v.open(entries[i].Key, records[i]))
			}
		}
		if err != nil || isLast {
			return err
		}
	}
	return ctx.Err()
}

// Records are those of one owner.
type Records struct {
	Vault
	Owner, Index store.Key
}

// Get is [Vault.Lookup] for one record. Another owner's does not exist.
func (r Records) Get(ctx context.Context, key store.Key) (Record, error) {
	found, err := r.Lookup(ctx, key)
	if err != nil {
		return Record{}, err
	} else if found[0].Owner != r.Owner {
		return Record{Key: key, stored: found[0].stored}, nil
	}
	return found[0], nil
}

// Swap is [Vault.Save] for one record, which becomes the owner's.
func (r Records) Swap(ctx context.Context, record *Record) (swapped bool, _ error) {
	record.Owner, record.Index = r.Owner, r.Index
	return r.Save(ctx, record)
}

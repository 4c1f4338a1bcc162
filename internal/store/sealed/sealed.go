// Package sealed keeps records whose content is encrypted, in either store. It is for a step that
// has to remember what a caller or the agent has said. The key is in Caddy's storage, so the store
// and its backups reveal no content.
package sealed

import (
	"context"
	"errors"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
)

// Records are those of one owner. They are safe for concurrent use.
type Records struct {
	Store        store.Owners
	Cipher       *Cipher
	Owner, Index store.Key
}

// Record is a label and some content, under a key.
type Record struct {
	Key store.Key
	// Label is not encrypted, so that a gateway with another key can read it too. It is empty for a
	// record that does not exist, and must hold no content.
	Label   string
	Expires time.Time
	// Content is encrypted at rest. It is nil if there is none, or if Err says why it cannot be read.
	Content []byte
	Err     error

	stored store.Record
}

// ErrOtherKey is a record's error if its content cannot be decrypted.
var ErrOtherKey = errors.New("the record was encrypted with another key; gateways that share a store need to share Caddy's storage too")

// Get returns the record under a key, whether or not that exists.
func (r Records) Get(ctx context.Context, key store.Key) (Record, error) {
	found, err := r.Store.Lookup(ctx, []store.Key{key})
	if err != nil {
		return Record{}, err
	}
	record := Record{Key: key, stored: found[0]}
	if found[0].Owner == r.Owner {
		record.Label, record.Expires = found[0].Text, found[0].Expires
		record.Content, record.Err = r.Cipher.open(found[0].Sealed, key)
	}
	return record, nil
}

// Swap stores a record that Get or Swap has left, with new values. It deletes one without a label.
// It returns once that is durable, and reports false if someone else has changed the record meanwhile.
func (r Records) Swap(ctx context.Context, record *Record) (swapped bool, _ error) {
	next := record.stored.Deleted()
	if record.Label != "" {
		next.Owner, next.Index, next.Expires = r.Owner, r.Index, record.Expires
		next.Text, next.Sealed = record.Label, r.Cipher.seal(record.Content, record.Key)
	}
	swapped, err := r.Store.Swap(ctx, []store.Change{{Key: record.Key, Record: next}})
	if swapped {
		record.stored = next.AsStored()
	}
	return swapped, err
}

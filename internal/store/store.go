// Package store keeps the state that outlives a request: who owns which task, an
// index of each caller's tasks, and how many calls each caller has made.
//
// docs/architecture.md describes the stored formats. Any change to [Hash], the
// [Record] or a store's layout needs a new version and a migration.
package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// ErrFailed is wrapped by every error of an open store.
var ErrFailed = errors.New("the store failed")

func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrFailed, err)
}

// Key is a hash. Stores hold no caller's name.
type Key [16]byte

// Hash returns the key for a sequence of texts.
func Hash(parts ...string) Key {
	input := make([]byte, 0, 256)
	for _, part := range parts {
		input = append(binary.AppendUvarint(input, uint64(len(part))), part...)
	}
	digest := sha256.Sum256(input)
	return Key(digest[:])
}

// RandomKey returns a key that is nobody's hash.
func RandomKey() Key { return Hash(rand.Text()) }

// Owners records ownership.
type Owners interface {
	// Lookup returns one record for each key.
	Lookup(ctx context.Context, keys []Key) ([]Record, error)
	// Swap makes all changes, or none if one of their records has been changed since
	// it was looked up. It returns once that is durable. No key may come twice.
	Swap(ctx context.Context, changes []Change) (swapped bool, _ error)
	// Entries returns up to limit entries of an index that follow another, which is
	// zero for the start. An entry may outlast its record.
	Entries(ctx context.Context, index Key, after Entry, limit int) ([]Entry, error)
	// Writable returns an error if a write has failed, and a test write fails too.
	Writable(ctx context.Context) error
	// Migrated returns an error until the records of earlier formats have their notes under
	// [InheritanceKey] and [SpellingKey].
	Migrated(ctx context.Context) error
	Close() error
}

// Change replaces one record.
type Change struct {
	Key Key
	// Record is the one that Lookup returned, with new values. Without an owner it is
	// deleted.
	Record Record
	// Index, unless it is zero, gains an entry with the name and the key if the record
	// is listed, and loses it if not.
	Index Key
	Name  string
}

func (c Change) entry() []byte { return Entry{c.Name, c.Key}.encode() }

// Entry leads from an index to a record.
type Entry struct {
	Name string
	Key  Key
}

func (e Entry) encode() []byte { return append([]byte(e.Name), e.Key[:]...) }

func decodeEntry(encoded []byte) (Entry, error) {
	nameLength := len(encoded) - len(Key{})
	if nameLength < 0 {
		return Entry{}, errDamagedRecord
	}
	return Entry{string(encoded[:nameLength]), Key(encoded[nameLength:])}, nil
}

// entryStep is how many entries are read at once.
const entryStep = 500

// EachEntry visits an index step by step, with the record of each entry.
func EachEntry(ctx context.Context, s Owners, index Key, visit func([]Entry, []Record) error) error {
	for after := (Entry{}); ctx.Err() == nil; {
		entries, err := s.Entries(ctx, index, after, entryStep)
		if err != nil || len(entries) == 0 {
			return err
		}
		keys := make([]Key, len(entries))
		for i, entry := range entries {
			keys[i] = entry.Key
		}
		records, err := s.Lookup(ctx, keys)
		if err == nil {
			err = visit(entries, records)
		}
		if err != nil || len(entries) < entryStep {
			return err
		}
		after = entries[len(entries)-1]
	}
	return ctx.Err()
}

// Window is a limit on calls. It opens with the first call that counts.
type Window struct {
	Key    Key
	Limit  int
	Length time.Duration
}

// Counter counts calls.
type Counter interface {
	// Count adds a call to all windows. If one is full it adds to none, and
	// returns the time until there is room.
	Count(ctx context.Context, windows []Window) (time.Duration, error)
	// Wait returns what Count would, and adds to no window.
	Wait(ctx context.Context, windows []Window) (time.Duration, error)
}

// Slots counts what all gateways have open at once. A slot lapses unless it is renewed,
// so a gateway that dies does not keep any.
type Slots interface {
	// Hold gives a slot to a holder for some time, or renews the one that it has. It
	// reports false if limit others are held. A limit of 0 is none.
	Hold(ctx context.Context, key Key, holder string, limit int, lifetime time.Duration) (bool, error)
	// Release gives a holder's slot back.
	Release(ctx context.Context, key Key, holder string) error
}

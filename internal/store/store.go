// Package store keeps the state that outlives a request: who owns which task, sealed
// records such as those of deduplication, an index of all that for each owner, and how
// many calls each caller has made.
//
// format.go describes the stored formats. Any change to [Hash], the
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
	// Shrink makes changes that make room, even if the store is full. It makes each by itself,
	// and leaves out those whose records have been changed since they were looked up.
	Shrink(ctx context.Context, changes []Change) (madeAll bool, _ error)
	// Read returns what an index has in each span, as it is at one moment.
	Read(ctx context.Context, index Key, spans []Span) ([]Found, error)
	// Mend restores the index entries of some records, if the store has lost them.
	Mend(ctx context.Context, records []Change)
	// Writable returns an error if a write has failed, and a test write fails too.
	Writable(ctx context.Context) error
	// Check returns an error if a call would fail for the store's sake.
	Check(ctx context.Context) error
	// Migrated returns an error while the records of earlier formats are getting their notes under
	// [InheritanceKey] and [SpellingKey].
	Migrated(ctx context.Context) error
	// MayHoldEarlier reports whether the store may have records that an earlier format has keyed.
	MayHoldEarlier() bool
	// EarlierEntries returns the first entries of an index of an earlier format, and DropEarlier
	// removes some, even if the store is full.
	EarlierEntries(ctx context.Context, index Key) ([]EarlierEntry, error)
	DropEarlier(ctx context.Context, index Key, entries []EarlierEntry) error
	Close() error
}

// Change replaces one record, and with it the entries that the record has in an index.
type Change struct {
	Key Key
	// Record is the one that Lookup returned, with new values. Without an owner it is
	// deleted.
	Record Record

	// staleIn, unless it is zero, is an index that loses the entry stale. The record then stays as it is.
	staleIn Key
	stale   encodedEntry
}

// value returns what is to be stored, which is empty for nothing.
func (c *Change) value() []byte {
	if c.staleIn != (Key{}) {
		return []byte(c.Record.stored)
	}
	return c.Record.encode()
}

// Window is a limit on calls. It opens with the first call that counts.
type Window struct {
	Key    Key
	Limit  int
	Length time.Duration
	// Shared is the name under which several agents count in the window, or "".
	Shared string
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

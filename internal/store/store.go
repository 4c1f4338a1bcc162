// Package store keeps the state that outlives a request: who owns which task,
// and how many calls each caller has made.
package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// formatVersion covers Hash, the record, and each store's layout. Any change to
// them needs a migration.
const formatVersion = "1"

// ErrFailed is wrapped by every error of an open store.
var ErrFailed = errors.New("the store failed")

func failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrFailed, err)
}

// Key is a hash. Stores hold no ids and no names.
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

// Record says who owns a key, and until when. The zero Record is "nobody".
type Record struct {
	Owner   Key
	Expires time.Time
}

const recordLength = len(Key{}) + 8

func (r Record) encode() []byte {
	return binary.BigEndian.AppendUint64(r.Owner[:], uint64(r.Expires.UnixMilli()))
}

func decode(value []byte, now time.Time) (Record, error) {
	if value == nil {
		return Record{}, nil
	}
	if len(value) != recordLength {
		return Record{}, errors.New("a record is damaged")
	}
	r := Record{Key(value), time.UnixMilli(int64(binary.BigEndian.Uint64(value[len(Key{}):])))} //nolint:gosec // written by encode
	if !r.Expires.After(now) {
		return Record{}, nil
	}
	return r, nil
}

// Owners records ownership.
type Owners interface {
	// Lookup returns one record for each key.
	Lookup(ctx context.Context, keys []Key) ([]Record, error)
	// Claim gives all keys to the record's owner, or none if another owns one
	// of them. It returns once that is durable.
	Claim(ctx context.Context, keys []Key, record Record) (bool, error)
	Close() error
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

package store

import (
	"encoding/binary"
	"errors"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
)

// Record says who owns a key and until when, and what else is known of it.
type Record struct {
	// Owner is zero for a key that has no record, or an expired one.
	Owner   Key
	Expires time.Time
	// Replica is where the task or context is.
	Replica replica.Replica

	// Sends counts the calls in a context that the agent has not confirmed yet.
	Sends uint8

	// Listed says that the task is in its owner's index.
	Listed bool
	// Missing is zero unless the agent has stopped finding the task.
	Missing Absence
	State   a2apb.TaskState
	Updated time.Time
	// Text is the id of a task's context. Records of the gateway's own use it freely.
	Text string

	stored       string // as it was looked up
	fromVersion1 bool
}

// Absence says when a task was first not found, and when last, in Unix milliseconds.
type Absence struct{ First, Last int64 }

// Exists reports whether the key has an owner.
func (r Record) Exists() bool { return r.Owner != Key{} }

// Deleted returns the record that a [Change] needs to delete this one.
func (r Record) Deleted() Record { return Record{stored: r.stored} }

// version1Length is the size of a version 1 record, which is the owner and the
// expiry. Later versions add to those bytes.
const version1Length = len(Key{}) + 8

// listedFlag is a bit of a record's flags.
const listedFlag = 1

var errDamagedRecord = errors.New("a record is damaged")

// encode returns nil for a record that does not exist.
func (r Record) encode() []byte {
	if !r.Exists() {
		return nil
	}
	var flags int64
	if r.Listed {
		flags |= listedFlag
	}
	value := make([]byte, 0, 64+len(r.Replica.Address)+len(r.Text))
	value = binary.BigEndian.AppendUint64(append(value, r.Owner[:]...), uint64(r.Expires.UnixMilli()))
	for _, number := range [...]int64{
		flags, int64(r.Sends), int64(r.State), r.Updated.Unix(), int64(r.Updated.Nanosecond()),
		r.Missing.First, r.Missing.Last, int64(r.Replica.Position), int64(len(r.Replica.Address)),
	} {
		value = binary.AppendVarint(value, number)
	}
	return append(append(value, r.Replica.Address...), r.Text...)
}

// decode reads a record of any version. One that has expired by now is none.
func decode(value []byte, now time.Time) (Record, error) {
	r := Record{stored: string(value)}
	if len(value) == 0 {
		return r, nil
	}
	if len(value) < version1Length {
		return r, errDamagedRecord
	}
	expires := time.UnixMilli(int64(binary.BigEndian.Uint64(value[len(Key{}):]))) //nolint:gosec // written by encode
	if !expires.After(now) {
		return r, nil
	}
	r.Owner, r.Expires, r.fromVersion1 = Key(value), expires, len(value) == version1Length
	if r.fromVersion1 {
		return r, nil
	}

	var flags, sends, state, seconds, nanoseconds, position, addressLength int64
	offset := version1Length
	for _, number := range [...]*int64{&flags, &sends, &state, &seconds, &nanoseconds, &r.Missing.First, &r.Missing.Last, &position, &addressLength} {
		var n int
		*number, n = binary.Varint(value[offset:])
		if n <= 0 {
			return Record{}, errDamagedRecord
		}
		offset += n
	}
	texts := r.stored[offset:]
	if position < 0 || addressLength < 0 || addressLength > int64(len(texts)) {
		return Record{}, errDamagedRecord
	}
	r.Listed = flags&listedFlag != 0
	r.Sends, r.State, r.Updated = uint8(sends), a2apb.TaskState(state), time.Unix(seconds, nanoseconds) //nolint:gosec // written by encode
	r.Replica, r.Text = replica.Replica{Address: texts[:addressLength], Position: int(position)}, texts[addressLength:]
	return r, nil
}

package store

import (
	"encoding/binary"
	"errors"
	"strings"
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

	// Index, unless it is zero, is the index that has the record.
	Index Key
	// TaskID and Tenant are those of a task that is in an index.
	TaskID, Tenant string
	// Stirred is zero unless a call may change the task without the gateway seeing that. It is when
	// that call was made, in Unix milliseconds.
	Stirred int64
	// Missing is zero unless the agent has stopped finding the task.
	Missing Absence
	State   a2apb.TaskState
	// Updated is the time of a task's status. A sealed record that has one is due then.
	Updated time.Time
	// Text is the id of a task's context. Records of the gateway's own use it freely.
	Text string
	// Sealed is encrypted content.
	Sealed string

	stored       string // as it was looked up
	fromVersion1 bool
}

// Absence says when a task was first not found, and when last, in Unix milliseconds.
type Absence struct{ First, Last int64 }

// Exists reports whether the key has an owner.
func (r Record) Exists() bool { return r.Owner != Key{} }

// Deleted returns the record that a [Change] needs to delete this one.
func (r Record) Deleted() Record { return Record{stored: r.stored} }

// AsStored returns the record as Lookup would after a [Change] has stored it, for a further change.
func (r Record) AsStored() Record {
	r.stored = string(r.encode())
	return r
}

// version1Length is the size of a version 1 record, which is the owner and the
// expiry. Later versions add to those bytes.
const version1Length = len(Key{}) + 8

// indexedFlag is the bit of a record's flags which says that it has the fields of format 4. The
// bit below it said in format 2 that a task was listed, and is ignored.
const indexedFlag = 2

var errDamagedRecord = errors.New("a record is damaged")

// encode returns nil for a record that does not exist.
func (r Record) encode() []byte {
	if !r.Exists() {
		return nil
	}
	var flags int64
	if r.Index != (Key{}) || r.Sealed != "" {
		flags = indexedFlag
	}
	value := make([]byte, 0, 96+len(r.Replica.Address)+len(r.TaskID)+len(r.Tenant)+len(r.Sealed)+len(r.Text))
	value = binary.BigEndian.AppendUint64(append(value, r.Owner[:]...), uint64(r.Expires.UnixMilli()))
	for _, number := range [...]int64{flags, int64(r.Sends), int64(r.State), r.Updated.Unix(), int64(r.Updated.Nanosecond()), r.Missing.First, r.Missing.Last, int64(r.Replica.Position)} {
		value = binary.AppendVarint(value, number)
	}
	value = appendText(value, r.Replica.Address)
	if flags&indexedFlag != 0 {
		value = binary.AppendVarint(append(value, r.Index[:]...), r.Stirred)
		value = appendText(appendText(appendText(value, r.TaskID), r.Tenant), r.Sealed)
	}
	return append(value, r.Text...)
}

func appendText(value []byte, text string) []byte {
	return append(binary.AppendVarint(value, int64(len(text))), text...)
}

// decode reads a record of any version. One that has expired by now is none.
func decode(value []byte, now time.Time) (Record, error) { return decodeStored(string(value), now) }

func decodeStored(stored string, now time.Time) (Record, error) {
	r, fields := Record{stored: stored}, fieldReader{rest: stored}
	if stored == "" {
		return r, nil
	}
	owner, expires := fields.key(), time.UnixMilli(int64(binary.BigEndian.Uint64([]byte(fields.take(8))))) //nolint:gosec // written by encode
	if fields.err != nil || !expires.After(now) {
		return r, fields.err
	}
	r.Owner, r.Expires, r.fromVersion1 = owner, expires, len(stored) == version1Length
	if r.fromVersion1 {
		return r, nil
	}

	flags := fields.number()
	r.Sends, r.State = uint8(fields.number()), a2apb.TaskState(fields.number()) //nolint:gosec // written by encode
	r.Updated = time.Unix(fields.number(), fields.number())
	r.Missing = Absence{fields.number(), fields.number()}
	r.Replica.Position, r.Replica.Address = int(fields.number()), fields.text()
	if flags&indexedFlag != 0 {
		r.Index, r.Stirred = fields.key(), fields.number()
		r.TaskID, r.Tenant, r.Sealed = fields.text(), fields.text(), fields.text()
	}
	r.Text = fields.rest
	if fields.err != nil || r.Replica.Position < 0 {
		return Record{}, errDamagedRecord
	}
	return r, nil
}

// fieldReader reads the fields of a record in turn. Past the record's end it returns zeros.
type fieldReader struct {
	rest string
	err  error
}

func (f *fieldReader) take(length int) (field string) {
	if length > len(f.rest) {
		f.rest, f.err = strings.Repeat("\x00", length), errDamagedRecord
	}
	field, f.rest = f.rest[:length], f.rest[length:]
	return field
}

func (f *fieldReader) key() Key { return Key([]byte(f.take(len(Key{})))) }

func (f *fieldReader) number() int64 {
	number, length := binary.Varint([]byte(f.rest[:min(len(f.rest), binary.MaxVarintLen64)]))
	if length <= 0 {
		f.err = errDamagedRecord
	}
	f.rest = f.rest[max(length, 0):]
	return number
}

func (f *fieldReader) text() string {
	length := f.number()
	if length < 0 || length > int64(len(f.rest)) {
		length, f.err = 0, errDamagedRecord
	}
	return f.take(int(length))
}

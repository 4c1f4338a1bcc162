package store

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
)

// This file lays out an owner's index. Its entries follow from the records alone, so a store
// changes them together with the records, and can make them anew.

// Section is a part of an index, whose entries are in the order of a time. Its first bytes are
// a hash of a tenant and a context, and its last byte says which records it has.
type Section [9]byte

// The values from which a section's last byte counts.
const (
	firstSealed    = 0x01
	scheduled      = 0x20
	firstInTenant  = 0x40
	firstInContext = 0x80
)

// Holdings has each task and each context, by its expiry.
var Holdings Section

// SealedSizes are the sizes in bytes up to which a sealed record is in each of [SealedSections].
// The last also takes all that are larger.
var SealedSizes = [...]int{1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}

// SealedSections have the records with sealed content, by their expiry.
var SealedSections = func() (sections [len(SealedSizes)]Section) {
	for class := range byte(len(sections)) {
		sections[class] = Section{8: firstSealed + class}
	}
	return sections
}()

// Scheduled has the sealed records that stand for work to do, by the time in their field Updated.
var Scheduled = Section{8: scheduled}

// ByExpiry holds the sections of which each record in an owner's index is in exactly one.
var ByExpiry = append([]Section{Holdings}, SealedSections[:]...)

// Group says which tasks a section has. It is a task's state, or one of the constants below.
type Group byte

const (
	// Stirred tasks waited for input when they were last seen, and a call may have changed them since.
	Stirred Group = Group(a2apb.TaskState_TASK_STATE_AUTH_REQUIRED) + 1 + iota
	// Missing tasks are in the order of when the agent last failed to find them.
	Missing
)

// Tasks returns the section with a group of a tenant's tasks, by the time of their status. Unless
// contextID is empty, it has only those in that context.
func Tasks(tenant, contextID string, group Group) (s Section) {
	contextID, _ = uuidtext.Canonical(contextID)
	scope := Hash(tenant, contextID)
	copy(s[:], scope[:])
	s[len(s)-1] = firstInTenant + byte(group)
	if contextID != "" {
		s[len(s)-1] = firstInContext + byte(group)
	}
	return s
}

// isOfContext reports whether the section is one of very many, each of which has few entries.
func (s Section) isOfContext() bool { return s[len(s)-1] >= firstInContext }

// Position is a place in a section. Keys order the entries that have the same time.
type Position struct {
	At  time.Time
	Key Key
}

// IsZero reports whether the position is none.
func (p Position) IsZero() bool { return p.Key == Key{} && p.At.IsZero() }

// Compare returns a negative number if p comes before the other, and 0 if they are the same.
func (p Position) Compare(other Position) int {
	if order := p.At.Compare(other.At); order != 0 {
		return order
	}
	return bytes.Compare(p.Key[:], other.Key[:])
}

// Entry leads from an index to a record.
type Entry struct {
	Section Section
	Position
}

// encodedEntry sorts as its entry does. It has the section, the time in seconds since the year 1
// and in nanoseconds, and the key.
type encodedEntry [len(Section{}) + 8 + 4 + len(Key{})]byte

var yearOne = time.Time{}.Unix()

func (e Entry) encode() (encoded encodedEntry) {
	at := encoded[copy(encoded[:], e.Section[:]):]
	binary.BigEndian.PutUint64(at, uint64(max(0, e.At.Unix()-yearOne)))
	binary.BigEndian.PutUint32(at[8:], uint32(e.At.Nanosecond())) //nolint:gosec // below a billion
	copy(at[12:], e.Key[:])
	return encoded
}

func decodeEntry(encoded []byte) (Entry, error) {
	if len(encoded) != len(encodedEntry{}) {
		return Entry{}, errDamagedRecord
	}
	at := encoded[len(Section{}):]
	seconds, nanoseconds := int64(binary.BigEndian.Uint64(at)), int64(binary.BigEndian.Uint32(at[8:])) //nolint:gosec // written by encode
	return Entry{Section(encoded), Position{time.Unix(seconds+yearOne, nanoseconds), Key(at[12:])}}, nil
}

// entries returns those that the record under a key has in its index. The last is the one by which
// a list finds it.
func (r Record) entries(key Key) []encodedEntry {
	if !r.Exists() || r.Index == (Key{}) {
		return nil
	}
	if r.Sealed != "" && !r.Updated.IsZero() {
		return []encodedEntry{Entry{Scheduled, Position{r.Updated, key}}.encode()}
	}
	byExpiry := Entry{Holdings, Position{time.UnixMilli(r.Expires.UnixMilli()), key}}
	if r.Sealed != "" {
		class, _ := slices.BinarySearch(SealedSizes[:len(SealedSizes)-1], len(r.Sealed))
		byExpiry.Section = SealedSections[class]
	}
	entries := append(make([]encodedEntry, 0, 3), byExpiry.encode())
	if r.TaskID == "" {
		return entries
	}
	group, position := Group(r.State), Position{r.Updated, key} //nolint:gosec // a state is small
	switch {
	case r.Missing != Absence{}:
		group, position.At = Missing, time.UnixMilli(r.Missing.Last)
	case r.Stirred != 0 && r.State == a2apb.TaskState_TASK_STATE_INPUT_REQUIRED:
		group = Stirred
	}
	if r.Text != "" {
		entries = append(entries, Entry{Tasks(r.Tenant, r.Text, group), position}.encode())
	}
	return append(entries, Entry{Tasks(r.Tenant, "", group), position}.encode())
}

// indexChange is what a [Change] does to indexes. A record may move from one to another.
type indexChange struct {
	from, to Key
	// removed are the entries that from loses. kept and added are all that the record has in to.
	removed, kept, added []encodedEntry
}

func (c *Change) indexChange() indexChange {
	// Even an expired record has its entries. A damaged one has failed its lookup.
	before, _ := decodeStored(c.Record.stored, time.Time{})
	change := indexChange{from: before.Index, to: c.Record.Index, removed: before.entries(c.Key), added: c.Record.entries(c.Key)}
	if c.staleIn != (Key{}) {
		return indexChange{from: c.staleIn, removed: []encodedEntry{c.stale}}
	}
	if change.from == change.to {
		change.added = slices.DeleteFunc(change.added, func(e encodedEntry) bool {
			i := slices.Index(change.removed, e)
			if i >= 0 {
				change.removed, change.kept = slices.Delete(change.removed, i, i+1), append(change.kept, e)
			}
			return i >= 0
		})
	}
	return change
}

// Span asks for the entries of a section that lie between two positions. A zero position is no bound.
type Span struct {
	Section       Section
	After, Before Position
	// Limit is the most entries to return, from the span's start or, with LatestFirst, from its end.
	Limit       int
	LatestFirst bool
	// Counts asks for the number of all entries in the span.
	Counts bool
}

// bounds returns two encodings that are outside the span, and have all of its entries between them.
func (s Span) bounds() (low, high encodedEntry) {
	low, high = Entry{s.Section, s.After}.encode(), Entry{s.Section, s.Before}.encode()
	if s.Before.IsZero() {
		high[len(Section{})] = 0xff
	}
	return low, high
}

// Found is what a store has in a [Span].
type Found struct {
	Entries []Entry
	Count   int
}

// Resolve returns the record of each entry in an index. A record that has expired, or has left the
// index, is returned as none. If the store can be written, Resolve deletes the expired records and
// any entry that its record no longer has.
func Resolve(ctx context.Context, s Owners, index Key, entries []Entry) ([]Record, error) {
	keys := make([]Key, len(entries))
	for i, entry := range entries {
		keys[i] = entry.Key
	}
	records, err := s.Lookup(ctx, keys)
	if err != nil {
		return nil, err
	}
	var obsolete []Change
	for i, record := range records {
		stored, _ := decodeStored(record.stored, time.Time{}) // it has just been decoded
		if entry := entries[i].encode(); stored.Index != index || !slices.Contains(stored.entries(keys[i]), entry) {
			obsolete = append(obsolete, Change{Key: keys[i], Record: stored, staleIn: index, stale: entry})
		} else if !record.Exists() {
			obsolete = append(obsolete, Change{Key: keys[i], Record: record})
		}
		if record.Index != index {
			records[i] = Record{}
		}
	}
	if len(obsolete) > 0 {
		_, _ = s.Shrink(ctx, obsolete) // the next reader tries again
	}
	return records, nil
}

// entryStep is how many entries are read at once.
const entryStep = 500

// EachRecord visits the entries of a span and their records, some at a time, as [Resolve] returns them.
func EachRecord(ctx context.Context, s Owners, index Key, span Span, visit func([]Entry, []Record) error) error {
	for span.Limit = entryStep; ctx.Err() == nil; {
		found, err := s.Read(ctx, index, []Span{span})
		if err != nil || len(found[0].Entries) == 0 {
			return err
		}
		entries := found[0].Entries
		records, err := Resolve(ctx, s, index, entries)
		if err == nil {
			err = visit(entries, records)
		}
		if err != nil || len(entries) < entryStep {
			return err
		}
		span.After = entries[len(entries)-1].Position
	}
	return ctx.Err()
}

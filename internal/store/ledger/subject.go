package ledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file finds the record of a task or a context. Every spelling of a UUID leads to the
// same one.

// subject is a task or a context, or something else that has a record.
type subject struct {
	kind, id string
	// key is where a new record goes. For a UUID it is that of the canonical spelling.
	key store.Key
	// uuid is the canonical spelling, or "" if the id is no UUID.
	uuid string
}

func (l *Ledger) subject(kind, id string) subject {
	for _, r := range l.recentSubjects { // which spares hashing the id again
		if r.kind == kind && r.id == id {
			return r
		}
	}
	canonical, isUUID := uuidtext.Canonical(id)
	s := subject{kind: kind, id: id, key: l.keyOf(kind, canonical)}
	if isUUID {
		s.uuid = canonical
	}
	return s
}

func (l *Ledger) keyOf(kind, id string) store.Key {
	return store.Hash(kind, l.book.Agent, l.tenant, id)
}

// appendKeys appends each key under which a subject's record may be. Formats 1 and 2 stored
// a UUID's record under the id as it was spelled.
func (l *Ledger) appendKeys(keys []store.Key, s subject) []store.Key {
	keys = append(keys, s.key)
	if s.uuid == "" || !l.book.Store.MayHoldEarlier() {
		return keys
	}
	// Any caller may take a context that seems to have no owner, so its record has to be
	// found under every spelling. A task without a record is refused anyway.
	spellings := []string{s.uuid}
	if s.kind == contextKind {
		keys, spellings = append(keys, store.SpellingKey(s.uuid)), uuidtext.Usual(s.uuid)
	}
	if !slices.Contains(spellings, s.id) {
		spellings = append(spellings, s.id)
	}
	for _, spelling := range spellings[1:] { // the first is the canonical one
		keys = append(keys, l.keyOf(s.kind, spelling))
	}
	return keys
}

// with adds the ids that are not empty, and not among the subjects yet.
func (l *Ledger) with(subjects []subject, kind string, ids ...string) []subject {
	for _, id := range ids {
		if id == "" {
			continue
		}
		added := l.subject(kind, id)
		if !slices.ContainsFunc(subjects, func(s subject) bool { return s.key == added.key }) {
			subjects = append(subjects, added)
		}
	}
	return subjects
}

// located is a subject's record, with the key that it has or will get.
type located struct {
	store.Record
	key store.Key
}

// read looks up the record of each subject. The first time, it also finds out which owners
// the caller is.
func (l *Ledger) read(ctx context.Context, subjects []subject) ([]located, *protocol.Error) {
	keys := make([]store.Key, 0, 1+len(subjects))
	if l.owners == nil {
		for _, name := range l.names {
			keys = append(keys, l.book.successorKey(name))
		}
	}
	// The keys of subject i are those from bounds[i] up to bounds[i+1].
	bounds := append(make([]int, 0, len(subjects)+1), len(keys))
	for _, s := range subjects {
		keys = l.appendKeys(keys, s)
		bounds = append(bounds, len(keys))
	}
	if len(keys) == 0 {
		return nil, nil
	}
	records, err := l.book.Store.Lookup(ctx, keys)
	if err != nil {
		return nil, storeFailed(err)
	}
	for i, successor := range records[:bounds[0]] {
		l.owners = append(l.owners, cmp.Or(successor.Owner, l.names[i]))
	}
	found := make([]located, len(subjects))
	for i := range subjects {
		deciding := bounds[i] + l.deciding(records[bounds[i]:bounds[i+1]])
		found[i] = located{records[deciding], keys[deciding]}
	}
	return found, nil
}

// deciding returns the position of the record that counts among those of one subject.
// Another owner's record comes first. So a UUID that two callers have stored in different
// spellings is refused to both.
func (l *Ledger) deciding(records []store.Record) int {
	if i := slices.IndexFunc(records, func(r store.Record) bool { return r.Exists() && !l.owns(r) }); i >= 0 {
		return i
	}
	return max(0, slices.IndexFunc(records, store.Record.Exists))
}

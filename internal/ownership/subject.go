package ownership

import (
	"cmp"
	"context"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/uuidtext"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file finds the record of a task or a context. Every spelling of a UUID leads to the
// same one.

// subject is a task or a context, or something else that has a record.
type subject struct {
	kind, id string
	// key is where a new record goes. For a UUID it is that of the canonical spelling.
	key store.Key
	// formerKeys are where the formats before version 3 may have put the record.
	formerKeys []store.Key
}

func (l *Ledger) subject(kind, id string) subject {
	keyOf := func(spelling string) store.Key { return store.Hash(kind, l.guard.Agent, l.tenant, spelling) }
	canonical, isUUID := uuidtext.Canonical(id)
	s := subject{kind: kind, id: id, key: keyOf(canonical)}
	// Any caller may take a context that seems to have no owner, so its record has to be
	// found under every spelling. A task without a record is refused anyway.
	spellings := []string{canonical}
	if isUUID && kind == contextKind {
		spellings, s.formerKeys = uuidtext.Usual(canonical), append(make([]store.Key, 0, 9), store.SpellingKey(canonical))
	}
	if !slices.Contains(spellings, id) {
		spellings = append(spellings, id)
	}
	for _, spelling := range spellings[1:] {
		s.formerKeys = append(s.formerKeys, keyOf(spelling))
	}
	return s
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
	var keys []store.Key
	if l.owners == nil {
		for _, name := range l.names {
			keys = append(keys, l.guard.successorKey(name))
		}
	}
	successors := len(keys)
	for _, s := range subjects {
		keys = append(append(keys, s.key), s.formerKeys...)
	}
	if len(keys) == 0 {
		return nil, nil
	}
	records, err := l.guard.Store.Lookup(ctx, keys)
	if err != nil {
		return nil, storeFailed(err)
	}
	for i, successor := range records[:successors] {
		l.owners = append(l.owners, cmp.Or(successor.Owner, l.names[i]))
	}
	found, first := make([]located, len(subjects)), successors
	for i, s := range subjects {
		end := first + 1 + len(s.formerKeys)
		deciding := first + l.deciding(records[first:end])
		found[i], first = located{records[deciding], keys[deciding]}, end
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

package ledger

import (
	"context"
	"errors"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file brings the tasks of earlier formats into the caller's index.

// StillIndexing returns the error for a list that has run out of time before it had all of the
// caller's older tasks. The next list goes on from there.
func StillIndexing() *protocol.Error {
	const message = "this caller's older tasks are still being indexed"
	return protocol.Unavailablef(errors.New(message), message)
}

// IndexEarlier moves the caller's tasks from an index of an earlier format into the current one,
// with their contexts. Each step is whole by itself, so it may be killed, or run twice at once.
func (l *Ledger) IndexEarlier(ctx context.Context) *protocol.Error {
	return l.eachEarlier(ctx, func(own *Ledger, tasks []subject) *protocol.Error {
		var contexts []subject
		enter := func(s subject, record *store.Record) (need, *protocol.Error) {
			if !own.owns(*record) {
				return unchanged, nil
			}
			if s.kind == taskKind {
				contexts = own.with(contexts, contextKind, record.Text)
			}
			if own.enter(s, record) == unchanged {
				return unchanged, nil
			}
			return essential, nil
		}
		if refusal := own.update(context.WithoutCancel(ctx), tasks, enter); refusal != nil {
			return refusal
		}
		return own.update(context.WithoutCancel(ctx), contexts, enter)
	})
}

// eachEarlier empties the caller's indexes of earlier formats. It first gives their tasks to visit,
// some at a time, with a ledger for their tenant.
func (l *Ledger) eachEarlier(ctx context.Context, visit func(*Ledger, []subject) *protocol.Error) *protocol.Error {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return refusal
	}
	for owners := l.owners; len(owners) > 0; {
		if ctx.Err() != nil {
			return StillIndexing()
		}
		index := l.book.indexKey(owners[0])
		entries, err := l.book.Store.EarlierEntries(context.WithoutCancel(ctx), index)
		if err != nil {
			return storeFailed(err)
		} else if len(entries) == 0 {
			owners = owners[1:]
			continue
		}
		byTenant := map[string][]subject{}
		for _, entry := range entries {
			tenant, id, _ := strings.Cut(entry.Name, "\x00")
			byTenant[tenant] = append(byTenant[tenant], subject{kind: taskKind, id: id, key: entry.Key})
		}
		for tenant, tasks := range byTenant {
			own := l.Copy()
			own.tenant = tenant
			if refusal := visit(own, tasks); refusal != nil {
				return refusal
			}
		}
		if err := l.book.Store.DropEarlier(context.WithoutCancel(ctx), index, entries); err != nil {
			return storeFailed(err)
		}
	}
	return nil
}

// Inheritance says that the caller has records of format 1, whose tasks may be in no index.
type Inheritance struct {
	// Key names it, and Progress is what was last saved of the search for those tasks.
	Key      store.Key
	Progress string
	record   store.Record
}

// Inheritances returns one for each of the caller's owners that has such records.
func (l *Ledger) Inheritances(ctx context.Context) (all []Inheritance, _ *protocol.Error) {
	if err := l.book.Store.Migrated(ctx); err != nil {
		return nil, storeFailed(err)
	}
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return nil, refusal
	}
	for _, owner := range l.owners {
		progress := l.subject(searchKind, string(owner[:]))
		records, refusal := l.read(ctx, []subject{{key: store.InheritanceKey(owner)}, progress})
		if refusal != nil {
			return nil, refusal
		}
		if !records[0].Exists() {
			continue
		}
		// Progress counts only if its owner is the value that the inheritance still has.
		if records[1].Owner != records[0].Owner {
			records[1].Text = ""
		}
		all = append(all, Inheritance{progress.key, records[1].Text, records[0].Record})
	}
	return all, nil
}

// SaveProgress stores how far a search has got. If the store fails, that part of it is repeated.
func (l *Ledger) SaveProgress(ctx context.Context, i Inheritance, progress string) {
	_ = l.update(ctx, []subject{{key: i.Key}}, func(_ subject, record *store.Record) (need, *protocol.Error) {
		if record.Owner == i.record.Owner && record.Text == progress {
			return unchanged, nil
		}
		record.Owner, record.Expires, record.Text = i.record.Owner, i.record.Expires, progress
		return useful, nil
	})
}

package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file reads the index of a caller's tasks, and keeps it true.

// Indexed is a task in the caller's index.
type Indexed struct {
	Tenant, ID string
	store.Record
}

// eachIndexed visits the caller's tasks in all tenants, some at a time.
func (l *Ledger) eachIndexed(ctx context.Context, visit func([]Indexed) error) error {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return refusal.Cause
	}
	var tasks []Indexed
	for _, owner := range l.owners {
		err := store.EachEntry(ctx, l.book.Store, l.book.indexKey(owner), func(entries []store.Entry, records []store.Record) error {
			tasks = tasks[:0]
			for i, record := range records {
				if tenant, id, _ := strings.Cut(entries[i].Name, tenantEnd); record.Owner == owner {
					tasks = append(tasks, Indexed{tenant, id, record})
				}
			}
			return visit(tasks)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// EachInTenant visits the caller's tasks in the call's tenant, some at a time, until visit fails.
func (l *Ledger) EachInTenant(ctx context.Context, visit func([]Indexed) *protocol.Error) *protocol.Error {
	err := l.eachIndexed(ctx, func(tasks []Indexed) error {
		if refusal := visit(slices.DeleteFunc(tasks, func(t Indexed) bool { return t.Tenant != l.tenant })); refusal != nil {
			return refusal
		}
		return nil
	})
	if refusal, isVisits := errors.AsType[*protocol.Error](err); err == nil || isVisits {
		return refusal
	}
	return storeFailed(err)
}

// Finding is what the agent has said when it was asked about a task. That is no use of the task,
// so it renews nothing.
type Finding struct {
	// Missing says that the agent does not have the task. The other fields are then empty.
	Missing   bool
	ContextID string
	Status    view.Status
	Route     *replica.Route
}

// Note stores findings about the caller's tasks, by their id. With unlistedOnly it takes only those
// that are not in the index yet, with their contexts, and fails unless they are stored.
func (l *Ledger) Note(ctx context.Context, findings map[string]Finding, unlistedOnly bool) *protocol.Error {
	var subjects, contexts []subject
	var route *replica.Route
	for id, f := range findings {
		subjects = append(subjects, l.subject(taskKind, id))
		if unlistedOnly {
			contexts, route = l.with(contexts, contextKind, f.ContextID), f.Route
		}
	}
	return l.update(ctx, append(subjects, contexts...), func(s subject, record *store.Record) (need, *protocol.Error) {
		f := findings[s.id]
		switch {
		case !l.owns(*record) || unlistedOnly && record.Listed:
			return unchanged, nil
		case s.kind == contextKind:
			return noteReplica(record, route, false), nil
		case f.Missing:
			now := time.Now().UnixMilli()
			record.Missing = store.Absence{First: cmp.Or(record.Missing.First, now), Last: now}
			return useful, nil
		}
		needed := noteTask(record, f.ContextID, f.Status, f.Route)
		if !record.Listed {
			record.Listed, needed = true, useful
		}
		if unlistedOnly {
			return essential, nil
		}
		return needed, nil
	})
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

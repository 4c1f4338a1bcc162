package ledger

import (
	"cmp"
	"context"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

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
// that the index does not know yet, with their contexts, and fails unless they are stored.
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
		case !l.owns(*record) || unlistedOnly && s.kind == taskKind && record.TaskID != "" && record.Text != "":
			return unchanged, nil
		case s.kind == contextKind:
			return max(l.enter(s, record), noteReplica(record, route, false)), nil
		case f.Missing:
			now := time.Now().UnixMilli()
			record.Missing = store.Absence{First: cmp.Or(record.Missing.First, now), Last: now}
			return useful, nil
		}
		needed := max(l.enter(s, record), noteTask(record, f.ContextID, f.Status, f.Route, true))
		if unlistedOnly {
			return essential, nil
		}
		return needed, nil
	})
}

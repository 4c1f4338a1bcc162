package ledger

import (
	"cmp"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxUnconfirmedSends is the most sends that are counted in a new context. With more
// of them under way at once, the context is kept whatever the agent says.
const maxUnconfirmedSends = 100

// Claims says what a caller may come to own. All but ClaimNamed are for the time in which ownership
// is learned and not yet enforced. A caller then gets nothing that the agent has not served it.
type Claims int

const (
	// ClaimNamed gives the caller a new context as soon as it names one, and whatever has no owner
	// in the agent's responses.
	ClaimNamed Claims = iota
	// ClaimServed gives it only what is in those responses.
	ClaimServed
	// ClaimMade gives it only what its own call has made.
	ClaimMade
	// ClaimNothing leaves even that without an owner.
	ClaimNothing
)

// cover reports whether something without an owner, in the response to a call, becomes the caller's.
func (c Claims) cover(call *protocol.Call, s subject) bool {
	if c == ClaimMade {
		return call.Operation.Sends() && call.TaskID == "" && (s.kind == taskKind || call.ContextID == "")
	}
	return c != ClaimNothing
}

// named returns what a call names, in the order in which that decides on the replica.
func (l *Ledger) named(call *protocol.Call) []subject {
	subjects := l.with(nil, taskKind, call.TaskID)
	if call.Operation != protocol.ListTasks { // there it only filters the caller's own
		subjects = l.with(subjects, contextKind, call.ContextID)
	}
	return l.with(subjects, taskKind, call.OtherTaskIDs...)
}

// Check refuses a call that names a task which is not the caller's, or another caller's context.
// It stores nothing.
func (l *Ledger) Check(ctx context.Context, call *protocol.Call) (refusal *protocol.Error) {
	failure := l.update(ctx, l.named(call), func(s subject, record *store.Record) (need, *protocol.Error) {
		l.home = cmp.Or(l.home, record.Replica)
		l.namesNewContext = l.namesNewContext || s.kind == contextKind && !record.Exists()
		if refusal == nil && !l.owns(*record) && (s.kind == taskKind || record.Exists()) {
			refusal = notFound(s, *record)
		}
		return unchanged, nil
	})
	l.failedCheck = failure != nil || refusal != nil
	return cmp.Or(failure, refusal)
}

// ContextOf returns the context of the task that has just been checked, or "" if that is not known.
func (l *Ledger) ContextOf(taskID string) string {
	if records, known := l.recall(l.with(nil, taskKind, taskID)); known && len(records) > 0 && l.owns(records[0].Record) {
		return records[0].Text
	}
	return ""
}

// Claim renews what a checked call names, and makes a context that nobody has the caller's. It fails
// if another caller has been quicker. [Ledger.Release] must be called when the call has ended.
func (l *Ledger) Claim(ctx context.Context, call *protocol.Call) *protocol.Error {
	subjects, sends := l.named(call), call.Operation.Sends()
	switch {
	case l.failedCheck:
		return nil
	case l.Claims != ClaimNamed:
		return l.update(ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
			if !l.owns(*record) {
				return unchanged, nil
			}
			return max(l.use(s, record), stir(call, s, record)), nil
		})
	case sends:
		// Without the store, the agent would work on a task that nobody can own.
		if err := l.book.Store.Writable(ctx); err != nil {
			return storeFailed(err)
		}
		if len(subjects) == 0 {
			_, refusal := l.read(ctx, nil)
			return refusal
		}
	}

	var migrating error
	if _, isUUID := uuidtext.Canonical(call.ContextID); isUUID && sends {
		// Until the migration is done, the context's record may not be found in this spelling.
		migrating = l.book.Store.Migrated(ctx)
	}
	var unconfirmed *subject
	refusal := l.update(ctx, subjects, func(s subject, record *store.Record) (need, *protocol.Error) {
		isNew := s.kind == contextKind && !record.Exists()
		if isNew && migrating != nil {
			return unchanged, storeFailed(migrating)
		} else if isNew {
			record.Owner = l.owners[0]
		}
		if !l.owns(*record) {
			return unchanged, notFound(s, *record)
		}
		l.home = cmp.Or(l.home, record.Replica)
		if s.kind == contextKind {
			unconfirmed = nil
		}
		switch {
		case !isNew && record.Sends == 0:
			return max(l.use(s, record), stir(call, s, record)), nil
		case sends && record.Sends < maxUnconfirmedSends:
			l.use(s, record)
			record.Sends++
			unconfirmed = &s
		default:
			record.Sends = 0
			l.use(s, record)
		}
		return essential, nil
	})
	if refusal == nil {
		l.unconfirmed = unconfirmed
		l.mendRecent(ctx)
	}
	return refusal
}

// stir notes that a call may change its task. Lists take a task that waits for input to be as it was
// last seen, but the response to this call may show it as it was before, or never come.
func stir(call *protocol.Call, s subject, record *store.Record) need {
	op := call.Operation
	if view.Terminal(record.State) || s.kind != taskKind || s.id != call.TaskID || op.ReadOnly() || op.Needs() == protocol.PushNotifications {
		return unchanged
	}
	record.Stirred = time.Now().UnixMilli()
	return useful
}

// mendRecent puts the tasks that the call uses back into the index, if the store has lost their entries.
func (l *Ledger) mendRecent(ctx context.Context) {
	for _, recent := range l.recent {
		if recent.TaskID != "" {
			l.book.Store.Mend(ctx, []store.Change{{Key: recent.key, Record: recent.Record}})
		}
	}
}

// notFound is the same to the client whatever the cause, or it could find out which tasks exist.
func notFound(s subject, record store.Record) *protocol.Error {
	return protocol.Errorf(protocol.TaskNotFound, "task not found").Because(whose(s, record))
}

// KeepContext says that the agent may know the call's context by now.
func (l *Ledger) KeepContext() { l.unconfirmed = nil }

// Release gives up a context that the call has made up, if the agent has not taken the
// call. Other sends in that context keep it, unless they all fare the same.
func (l *Ledger) Release(ctx context.Context) {
	if l.unconfirmed == nil {
		return
	}
	refusal := l.update(context.WithoutCancel(ctx), []subject{*l.unconfirmed}, func(_ subject, record *store.Record) (need, *protocol.Error) {
		if !l.owns(*record) || record.Sends == 0 {
			return unchanged, nil
		}
		record.Sends--
		if record.Sends == 0 {
			*record = record.Deleted()
		}
		return useful, nil
	})
	if refusal != nil {
		l.Log().Warn("an unused context was not given up", zap.String("event", "context_not_released"), zap.Error(refusal.Cause))
	}
	l.unconfirmed = nil
}

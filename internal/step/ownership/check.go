package ownership

import (
	"cmp"
	"context"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxUnconfirmedSends is the most sends that are counted in a new context. With more
// of them under way at once, the context is kept whatever the agent says.
const maxUnconfirmedSends = 100

// Check refuses a call that names a task which is not the caller's, or another
// caller's context. A context that nobody has becomes the caller's.
// [Ledger.Close] must be called when the call has ended.
func (l *Ledger) Check(ctx context.Context, call *protocol.Call) *protocol.Error {
	// The order is that in which they decide on the replica.
	subjects := l.with(nil, taskKind, call.TaskID)
	if call.Operation != protocol.ListTasks { // there it only filters the caller's own
		subjects = l.with(subjects, contextKind, call.ContextID)
	}
	subjects = l.with(subjects, taskKind, call.OtherTaskIDs...)

	if l.Rollout != 0 {
		return l.rehearse(ctx, subjects)
	}
	sends := call.Operation.Sends()
	if sends {
		// Without the store, the agent would work on a task that nobody can own.
		if err := l.guard.Store.Writable(ctx); err != nil {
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
		migrating = l.guard.Store.Migrated(ctx)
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
			return l.use(s, record), nil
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
	}
	return refusal
}

// notFound is the same to the client whatever the cause, or it could find out which tasks exist.
func notFound(s subject, record store.Record) *protocol.Error {
	return protocol.Errorf(protocol.TaskNotFound, "task not found").Because(whose(s, record))
}

// keepContext says that the agent may know the call's context by now.
func (l *Ledger) keepContext() { l.unconfirmed = nil }

// Close gives up a context that the call has made up, if the agent has not taken the
// call. Other sends in that context keep it, unless they all fare the same.
func (l *Ledger) Close(ctx context.Context) {
	if l.unconfirmed == nil {
		return
	}
	refusal := l.update(context.WithoutCancel(ctx), []subject{*l.unconfirmed}, func(_ subject, record *store.Record) (need, *protocol.Error) {
		if !l.owns(*record) || record.Sends == 0 {
			return unchanged, nil
		}
		if record.Sends--; record.Sends == 0 {
			*record = record.Deleted()
		}
		return useful, nil
	})
	if refusal != nil {
		l.log().Warn("an unused context was not given up", zap.Error(refusal.Cause))
	}
}

// route returns the way to the replica that has what the checked call names. It is nil
// if no selection policy would follow it.
func (l *Ledger) route(ctx context.Context) *replica.Route {
	if !l.guard.Replicated {
		return nil
	}
	route := &replica.Route{Home: l.home}
	if made := l.unconfirmed; made != nil {
		// Further sends in a new context may come before the first has its answer.
		route.Settle = func(offered replica.Replica) replica.Replica {
			home := offered
			// If the store fails, the agent's answer tells where the context is.
			_ = l.update(ctx, []subject{*made}, func(_ subject, record *store.Record) (need, *protocol.Error) {
				if home = cmp.Or(record.Replica, offered); !l.owns(*record) || record.Replica == home {
					return unchanged, nil
				}
				record.Replica = home
				return useful, nil
			})
			return home
		}
	}
	return route
}

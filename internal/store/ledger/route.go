package ledger

import (
	"cmp"
	"context"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// RouteTo returns the way to a replica, which leaves out some addresses. It is nil if no selection
// policy would follow it.
func (l *Ledger) RouteTo(home replica.Replica, avoid ...string) *replica.Route {
	if !l.book.Replicated {
		return nil
	}
	return replica.NewRoute(home, avoid)
}

// Route is RouteTo for the replica that has what the claimed call names.
func (l *Ledger) Route(ctx context.Context) *replica.Route {
	route := l.RouteTo(l.home)
	if made := l.unconfirmed; made != nil && route != nil {
		// Further sends in a new context may come before the first has its answer.
		route.Settle = func(offered replica.Replica) replica.Replica {
			home := offered
			// If the store fails, the agent's answer tells where the context is.
			_ = l.update(ctx, []subject{*made}, func(_ subject, record *store.Record) (need, *protocol.Error) {
				home = cmp.Or(record.Replica, offered)
				if !l.owns(*record) || record.Replica == home {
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

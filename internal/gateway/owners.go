package gateway

import (
	"cmp"
	"errors"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// openLedger gives the rules and the steps the caller's view of ownership, if tasks are isolated.
func (x *exchange) openLedger() {
	if book := x.gateway.owners; book != nil {
		ids := x.record.Caller.OwnerIDs()
		x.ledger = book.Ledger(ids[0], x.record.Call.Endpoint.Tenant, ids[1:]...)
		x.ledger.RequestID, x.checked.Ledger = x.record.RequestID, x.ledger
	}
}

func (x *exchange) refuseForOwnership(refusal *protocol.Error) *protocol.Error {
	return x.record.Refuse(rules.Ownership, refusal)
}

func (x *exchange) noteTask(id string) { x.record.TaskID = cmp.Or(x.record.TaskID, id) }

// ErrNotReady is returned while an agent has no card in force.
var ErrNotReady = errors.New("the agent's card has not been loaded yet, so its schemes are not known")

// LedgerOf returns what a caller owns, for an operator. The gateway must isolate tasks.
func (g *Gateway) LedgerOf(identities ...authn.Identity) (*ledger.Ledger, error) {
	s := g.inForce()
	if s == nil {
		return nil, ErrNotReady
	}
	ids, err := s.Auth.OwnerIDs(identities...)
	if err != nil {
		return nil, err
	}
	return g.owners.Ledger(ids[0], "", ids[1:]...), nil
}

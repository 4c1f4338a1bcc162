package gateway

import (
	"cmp"
	"errors"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// openLedger gives the rules and the steps the caller's view of the store.
func (x *exchange) openLedger() {
	if x.gateway.Retention == 0 && !x.deduplicates() {
		return
	}
	x.stored = x.ledgerIn(x.gateway.owners)
	if x.gateway.Retention > 0 {
		x.ledger, x.checked.Ledger = x.stored, x.stored
	}
}

func (x *exchange) ledgerIn(book *ledger.Book) *ledger.Ledger {
	caller := &x.record.Caller
	ids := caller.OwnerIDs()
	l := book.Ledger(ids[0], x.record.Call.Endpoint.Tenant, ids[1:]...)
	l.RequestID, l.Scheme, l.Caller = x.record.RequestID, caller.Scheme, caller.Name
	return l
}

// route returns the way to the replica that has what the checked call names, or nil.
func (x *exchange) route() *replica.Route {
	if x.ledger == nil {
		return nil
	}
	return x.ledger.Route(x.clientCtx)
}

// deduplicates leaves out anonymous callers, who cannot be told apart, and MCP, whose tool gives
// each message a new id.
func (x *exchange) deduplicates() bool {
	return x.gateway.Deduplicate > 0 && x.record.Call.Operation.Sends() && !x.record.Caller.Anonymous() && !x.record.MCP
}

func (x *exchange) refuseForOwnership(refusal *protocol.Error) *protocol.Error {
	return x.record.Refuse(rules.Ownership, refusal)
}

// noteTask takes a task that a response is about, and its state or 0.
func (x *exchange) noteTask(id string, state view.State) {
	x.record.TaskID, x.record.TaskState = cmp.Or(x.record.TaskID, id), cmp.Or(state, x.record.TaskState)
}

// ErrNotReady is returned while an agent has no card in force.
var ErrNotReady = errors.New("the agent's card has not been loaded yet, so its schemes are not known")

// HasRecords reports whether the gateway stores anything of its callers but counts.
func (g *Gateway) HasRecords() bool { return g.NeedsOwners() || g.Relay() != nil }

// LedgerOf returns what a caller owns, for an operator. The gateway must have records.
func (g *Gateway) LedgerOf(identities ...authn.Identity) (*ledger.Ledger, error) {
	s := g.inForce()
	if s == nil {
		return nil, ErrNotReady
	}
	ids, err := s.Auth.OwnerIDs(identities...)
	if err != nil {
		return nil, err
	}
	return g.book().Ledger(ids[0], "", ids[1:]...), nil
}

// book needs a gateway that has records.
func (g *Gateway) book() *ledger.Book {
	if g.owners != nil {
		return g.owners
	}
	return g.Relay().Book
}

package gateway

import (
	"errors"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/ownership"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxGRPCPage keeps a page of tasks within the 4 MiB that gRPC clients take by default.
const maxGRPCPage = 3 << 20

// openLedger gives the rules the caller's view of ownership, if tasks are isolated.
func (x *exchange) openLedger() {
	g, record := x.gateway, x.record
	if g.owners == nil {
		return
	}
	ids := record.Caller.OwnerIDs()
	ledger := g.owners.Ledger(ids[0], record.Call.Endpoint.Tenant, ids[1:]...)
	ledger.RequestID, x.subject.Ledger = record.RequestID, ledger
}

// isolate returns an upstream that keeps the caller to its own tasks.
func (x *exchange) isolate(agent upstream.Upstream) upstream.Upstream {
	g, call := x.gateway, x.record.Call
	u := &ownership.Upstream{
		Agent: agent, Ledger: x.subject.Ledger, Caller: x.subject.QuotaKey, Anonymous: x.record.Caller.Anonymous(), OnTask: x.noteTask,
		MaxPage: g.maxMessage() / 4, MaxTask: g.maxMessage(),
	}
	if u.Ledger.Rollout != 0 {
		u.Report = func(refusal *protocol.Error) { _ = x.subject.Refuse(rules.Ownership, refusal) } // which is not enforced
	}
	if call.Endpoint.Via != nil { // the page has to fit beside its translation
		u.MaxTask /= 2
	}
	if call.Binding == protocol.GRPC {
		if call.Endpoint.Via != nil { // which takes decoding
			u.MaxTask = u.MaxPage
		}
		u.MaxPage = min(u.MaxPage, maxGRPCPage)
	}
	return u
}

func (x *exchange) noteTask(id string) {
	if x.record.TaskID == "" {
		x.record.TaskID = id
	}
}

// ErrNotReady is returned while an agent has no card in force.
var ErrNotReady = errors.New("the agent's card has not been loaded yet, so its schemes are not known")

// LedgerOf returns what a caller owns, for an operator. The gateway must isolate tasks.
func (g *Gateway) LedgerOf(identities ...authn.Identity) (*ownership.Ledger, error) {
	s := g.cards.Current()
	if s == nil || !g.isStarted() {
		return nil, ErrNotReady
	}
	ids, err := s.Auth.OwnerIDs(identities...)
	if err != nil {
		return nil, err
	}
	return g.owners.Ledger(ids[0], "", ids[1:]...), nil
}

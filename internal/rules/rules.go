// Package rules decides whether an authenticated call may go to the agent.
//
// A rule sees the call and the caller, never the HTTP request, so it holds on
// every binding and version. A new one is a function, and a line in the list below.
package rules

import (
	"context"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Config holds what the rules need of an agent's settings.
type Config struct {
	// CardIsStale reports whether no acceptable card has been read for too long.
	CardIsStale func() bool

	ExtendedFromAgent bool
	EnforceInputModes bool
	Webhooks          *webhook.Guard // nil for no guard
	Rates             *quota.Rates
	Calls, Streams    quota.OpenLimit
	// NeedsToken says that the credential for the agent is exchanged for the caller's token.
	NeedsToken bool
	// RefusesUnreadable names a guard that refuses what it cannot read, and RefusesDownloads one that does so
	// for responses. Each is "" for none.
	RefusesUnreadable, RefusesDownloads string
}

// The names of the rules, as the log and report_only have them.
const (
	Auth         = "auth"
	Capabilities = "capabilities"
	Limits       = "limits"
	Webhooks     = "webhooks"
	Ownership    = "ownership"
	Replay       = "replay"
	// Guard is also the name under which the guards' steps refuse.
	Guard = "guard"
	// Protocol refuses a request that is no call on the card's interfaces, or comes before
	// the first card. It is in no list, as there is no call to check.
	Protocol = "protocol"
)

// A rule says yes or no to a call. It returns nil to let the call go on, or the error that the client
// gets, also if it cannot decide. It changes nothing, except that a limit counts the call.
type rule func(context.Context, *Request) *protocol.Error

// list has the rules in the order in which they apply. The cheap ones come first, and a call that
// those refuse does not count towards a limit. Rules for one concern share a name.
var list = []struct {
	name  string
	stage Stage
	check rule
}{
	{Limits, OnArrival, countCall},
	{Guard, OnArrival, readableDownload},
	{Limits, BeforeBody, rateHasRoom},
	{Replay, AfterBody, notReplayable},
	{Capabilities, AfterBody, freshCard},
	{Capabilities, AfterBody, declared},
	{Capabilities, AfterBody, extendedCardExists},
	{Auth, AfterBody, hasScopes},
	{Auth, AfterBody, hasToken},
	{Capabilities, AfterBody, inputModes},
	{Guard, AfterBody, readableMethod},
	{Limits, AfterBody, countRate},
	{Capabilities, AfterBody, translatable},
	{Webhooks, AfterBody, allowedWebhooks},
	{Ownership, AfterBody, ownsTasks},
	{Limits, AfterBody, countStream},
	{Limits, BeforeNewWork, storeHasRoom},
}

// Request is what a rule decides on.
type Request struct {
	Config   *Config
	Call     *protocol.Call
	Caller   *authn.Caller
	Snapshot *snapshot.Snapshot
	// QuotaKey is what limits count by: the caller, or an anonymous caller's address.
	QuotaKey string
	// Ledger is the caller's view of task ownership. It is nil without isolation,
	// and before AfterBody, when the tenant is not known yet.
	Ledger *ledger.Ledger

	cleanups []func()
}

// OnClose lets a rule give back what it holds for the call, once that has ended.
func (r *Request) OnClose(cleanup func()) { r.cleanups = append(r.cleanups, cleanup) }

// Close must be called when the call has ended, whether or not it was refused.
func (r *Request) Close() {
	for _, cleanup := range r.cleanups {
		cleanup()
	}
	r.cleanups = nil
}

// Stage is the moment at which a rule applies.
type Stage int

const (
	// OnArrival is as soon as the caller is known. The call has only what its path and header say,
	// which in JSON-RPC excludes the operation.
	OnArrival Stage = iota
	// BeforeBody spares the gateway an upload that would be refused anyway, and is
	// skipped for a request with a small body or none.
	BeforeBody
	// AfterBody sees the whole call.
	AfterBody
	// BeforeNewWork follows that, and is skipped for the repeat of a send, which adds nothing.
	BeforeNewWork
)

// Check applies the rules of a stage, and returns the first refusal that is enforced.
func Check(ctx context.Context, stage Stage, request *Request, verdict *Verdict) *protocol.Error {
	for _, entry := range list {
		if entry.stage != stage {
			continue
		}
		if refusal := verdict.Refuse(entry.name, entry.check(ctx, request)); refusal != nil {
			request.Close() // a refused call holds nothing while its client reads the error
			return refusal
		}
	}
	return nil
}

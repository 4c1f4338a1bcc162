package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file takes the agent's callbacks. Each is an exchange of the caller whose hook it has, and its
// notification passes the steps that a response does.

func (x *exchange) serveCallback(r *http.Request) *protocol.Error {
	g, record, query := x.gateway, x.record, r.URL.Query()
	secret := query.Get(authn.CallbackParameter)
	if r.Method != http.MethodPost || secret == "" {
		return push.NoSuchCallback()
	}
	// An agent does not try again, so a notification that has arrived is stored even if the agent gives up.
	ctx := context.WithoutCancel(r.Context())
	relay, err := g.relay.get()
	if err != nil {
		return push.Failure(err)
	}
	hook, err := relay.Find(ctx, secret)
	if err != nil {
		return push.Failure(err)
	} else if hook == nil {
		return push.NoSuchCallback()
	}

	record.Call.TaskID, record.Call.Endpoint.Tenant, record.TaskID = hook.TaskID, hook.Tenant, hook.TaskID
	own := r.WithContext(ctx) // which has nothing of the agent's request that could go back to it
	own.URL, own.Header = &url.URL{Path: r.URL.Path}, http.Header{requestIDHeader: {record.RequestID}}
	if refusal := x.actFor(hook.Caller, own, func() string { return hook.QuotaKey }, hook.OwnsTask); refusal != nil {
		return refusal
	}
	done, err := relay.AwaitRoom(r.Context(), r.ContentLength)
	if err != nil {
		return errClientLeft
	}
	defer done()
	defer x.body.Release() // before the next callback has its turn
	if refusal := x.readBody(r); refusal != nil {
		return refusal
	}
	refusal := relay.Accept(ctx, push.Callback{
		Hook: hook, Copy: query.Get(push.CopyParameter), Body: x.body.Bytes(), Memory: &x.memory,
		Screen: x.screenNotification, HoldsBack: len(g.responseGuards) > 0, OnStored: x.noteNotifications,
		FetchTask: func(id string, take push.Take) { x.fetchNotifiedTask(hook, id, take) },
	})
	if refusal == nil {
		x.client.Begin(upstream.Head{Status: http.StatusOK})
	}
	return refusal
}

// actFor makes the exchange that of a saved caller, with a request for the agent. It refuses a caller who
// has been withdrawn, or has lost the task or the context in the call. With mayReclaim, a task may have expired.
func (x *exchange) actFor(saved authn.SavedCaller, r *http.Request, quotaKey func() string, mayReclaim bool) *protocol.Error {
	record := x.record
	var err error
	record.Caller, err = x.gateway.restore(saved)
	if err != nil {
		return record.Refuse(rules.Auth, gone(err))
	}
	identity.SetHeaders(r.Header, &record.Caller)
	x.openAccount(quotaKey(), r)
	if x.openLedger(); x.ledger == nil {
		return nil
	}
	refusal := x.ledger.Check(r.Context(), record.Call)
	switch {
	case refusal.CausedBy(ledger.ErrUnknown) && mayReclaim:
		// The task has been quiet for longer than its ownership lasts. The notification claims it again, as a new task's does.
		record.Call.TaskID, refusal = "", nil
		x.openLedger()
	case refusal != nil && refusal.Reason == protocol.TaskNotFound:
		refusal = gone(refusal.Cause)
	}
	return record.Refuse(rules.Ownership, refusal)
}

func gone(cause error) *protocol.Error {
	return (&protocol.Error{Reason: protocol.Unauthorized, HTTPStatus: http.StatusGone, Message: "this URL has ended with the credential or the task that it was made for"}).Because(cause)
}

// screenNotification passes a notification through the steps, as if it were the agent's response. Without one, it
// only has the guards let go of what has waited. The callback may have been answered by then.
func (x *exchange) screenNotification(notification *view.Message, held *push.Held, take push.Take) *protocol.Error {
	request, way := x.request, steps
	request.Body, x.held, x.onStored = nil, held, nil
	if notification == nil {
		way = []step{guardResponses}
	}
	return x.chain(way, notifier{notification}).Do(&request, &taker{take, http.Header{}})
}

// noteNotifications is given those that have been stored. One attempt to store them may follow another, so no step notes them.
func (x *exchange) noteNotifications(stored []*view.Message) {
	for _, tell := range x.onStored {
		tell()
	}
	for i := 0; i < len(stored) && x.gateway.Audit != nil; i++ {
		x.auditTrail().Record(stored[i])
	}
}

type notifier struct{ notification *view.Message }

func (n notifier) Do(_ *upstream.Request, to upstream.Receiver) *protocol.Error {
	if n.notification == nil {
		return nil
	}
	return to.Receive(upstream.Reply{Message: n.notification, IsMade: true})
}

type taker struct {
	take   push.Take
	header http.Header
}

func (t *taker) Header() http.Header                          { return t.header }
func (t *taker) Receive(reply upstream.Reply) *protocol.Error { return t.take(reply.Message) }
func (*taker) Begin(upstream.Head)                            {}
func (*taker) Flush()                                         {}

// fetchTime is short, since the JavaScript SDK gives up on a callback after five seconds.
const fetchTime = 2 * time.Second

// fetchNotifiedTask does nothing if the agent cannot be asked without the client.
func (x *exchange) fetchNotifiedTask(hook *push.Hook, id string, take push.Take) {
	if x.snapshot == nil || x.lacksToken() {
		return
	}
	agent := x.snapshot.AgentInterface(hook.Tenant)
	if agent == nil {
		return
	}
	ctx, stop := upstream.Within(x.request.HTTP.Context(), fetchTime)
	defer stop()
	request := x.request
	request.Call = &protocol.Call{Operation: protocol.Notification, Endpoint: *agent, Extensions: hook.Extensions}
	followUp := upstream.FollowUp{Agent: x.chain(lastSteps, lastStop{x}), Send: &request, TaskID: id, HistoryLength: -1, Route: x.route()}
	_ = followUp.Fetch(ctx, take) // The relay has the task as the updates have told it.
}

var errNoToken = errors.New("`agent_auth` exchanges the caller's token, and a notification has none")

// lacksToken reports whether the agent is called with the caller's token, which the exchange does not have.
func (x *exchange) lacksToken() bool {
	return x.gateway.rules.NeedsToken && x.record.Caller.Token() == ""
}

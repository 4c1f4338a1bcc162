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
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file takes the agent's callbacks. Each is an exchange of the caller whose hook it has, and its
// notification passes the steps that a response does.

func (x *exchange) serveCallback(r *http.Request) *protocol.Error {
	g, record := x.gateway, x.record
	secret := r.URL.Query().Get(authn.CallbackParameter)
	if r.Method != http.MethodPost || secret == "" || !g.relays(x.snapshot) {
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
	if refusal := x.actFor(hook.Caller, own, func() string { return hook.QuotaKey }); refusal != nil {
		return refusal
	}
	if refusal := x.readBody(r); refusal != nil {
		return refusal
	}
	refusal := relay.Accept(ctx, push.Callback{
		Hook: hook, Body: x.body.Bytes(), Memory: &x.memory, Screen: x.screenNotification,
		FetchTask: func(id string, take push.Take) { x.fetchNotifiedTask(hook, id, take) },
	})
	if refusal == nil {
		x.client.Begin(upstream.Head{Status: http.StatusOK})
	}
	return refusal
}

// actFor makes the exchange that of a saved caller, with a request for the agent. It refuses a caller who
// has been withdrawn, or has lost the task or the context in the call.
func (x *exchange) actFor(saved authn.SavedCaller, r *http.Request, quotaKey func() string) *protocol.Error {
	record := x.record
	gone := func(rule string, cause error) *protocol.Error {
		refusal := &protocol.Error{Reason: protocol.Unauthorized, HTTPStatus: http.StatusGone, Message: "this URL has ended with the credential or the task that it was made for"}
		return record.Refuse(rule, refusal.Because(cause))
	}
	var err error
	record.Caller, err = x.gateway.restore(saved)
	if err != nil {
		return gone(rules.Auth, err)
	}
	identity.SetHeaders(r.Header, &record.Caller)
	x.openAccount(quotaKey(), r)
	if x.openLedger(); x.ledger == nil {
		return nil
	}
	refusal := x.ledger.Check(r.Context(), record.Call)
	if refusal != nil && refusal.Reason == protocol.TaskNotFound {
		return gone(rules.Ownership, refusal.Cause)
	}
	return record.Refuse(rules.Ownership, refusal)
}

// screenNotification passes a notification through the steps, as if it were the agent's response.
func (x *exchange) screenNotification(notification *view.Message, take push.Take) *protocol.Error {
	request := x.request
	request.Body = nil
	return x.chain(steps, notifier{notification}).Do(&request, &taker{take, http.Header{}})
}

type notifier struct{ notification *view.Message }

func (n notifier) Do(_ *upstream.Request, to upstream.Receiver) *protocol.Error {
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
	agent := x.snapshot.AgentInterface(hook.Tenant)
	if agent == nil || x.lacksToken() {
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

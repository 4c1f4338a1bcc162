package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/audit"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// exchange is one call on its way through the gateway.
type exchange struct {
	gateway *Gateway
	record  *Record
	// snapshot is nil until the first card is in force.
	snapshot *snapshot.Snapshot
	// stored is what the caller has in the store, if there is one. ledger is the same, but nil without isolation.
	stored, ledger *ledger.Ledger
	// clientCtx ends when the client leaves.
	clientCtx context.Context
	// checked is the call as the rules see it, and request as the steps do.
	checked rules.Request
	request upstream.Request
	memory  buffer.Account
	body    buffer.Buffer
	proxy   upstream.Proxy
	client  writer
	// trail is nil until the call has an entry in the audit record.
	trail *audit.Trail
	// held is what guards keep between a hook's notifications, and onStored what to tell of one once it is stored.
	held     *push.Held
	onStored []func()
}

var errNoCard = protocol.Unavailablef(nil, "the agent's card has not been loaded yet")

// Serve answers a request from a client address, or has next answer it. If the
// response cannot be completed, it panics with [http.ErrAbortHandler].
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, client netip.Addr, record *Record, next upstream.Next) {
	s := g.awaitSnapshot(r.Context())
	if s != nil && g.servePublic(w, r, s, record) {
		record.Completed = true
		return
	}
	record.RequestID = g.identifyRequest(r)
	if op := g.ownOperation(r); op != "" {
		g.serveOwn(w, r, s, op, client, record, next)
		return
	}
	if s != nil && g.isForMCP(s, r.URL.Path) {
		g.serveMCP(w, r, s, nil, client, record, next)
		return
	}
	call, unmatched := match(s, r)
	x := g.newExchange(r.Context(), w, s, call, record, next)
	defer x.close()

	var err *protocol.Error
	if unmatched != nil {
		err = x.admitUnmatched(r, client, unmatched)
	} else {
		record.Call = call
		err = x.decode(r, client)
	}
	switch {
	case err != nil:
		x.finish(err)
	case record.Unchecked:
		x.passUnchecked(r)
	default:
		x.finish(x.perform())
	}
}

// ownOperation returns that of a request for a callback or a link, and "" for any other.
func (g *Gateway) ownOperation(r *http.Request) protocol.Operation {
	switch {
	case g.Push != nil && r.URL.Path == push.CallbackPath:
		return protocol.Notification
	case g.Files != nil && strings.HasPrefix(r.URL.Path, files.Path):
		return protocol.Download
	}
	return ""
}

// serveOwn answers such a request. The secret in its URL stands for a credential, and errors have the
// shape of HTTP+JSON.
func (g *Gateway) serveOwn(w http.ResponseWriter, r *http.Request, s *snapshot.Snapshot, op protocol.Operation, client netip.Addr, record *Record, next upstream.Next) {
	record.Call = &protocol.Call{Operation: op, Binding: protocol.REST, Version: protocol.V1}
	x := g.newExchange(r.Context(), w, s, record.Call, record, next)
	defer x.close()
	switch {
	case op == protocol.Notification && g.relays(s):
		x.finish(x.serveCallback(r))
	case s == nil:
		x.finish(errNoCard)
	case op == protocol.Notification:
		x.finish(push.NoSuchCallback())
	default:
		x.finish(x.serveDownload(r, client))
	}
}

// newExchange returns an exchange, which must be closed. The snapshot may be nil.
func (g *Gateway) newExchange(clientCtx context.Context, w http.ResponseWriter, s *snapshot.Snapshot, call *protocol.Call, record *Record, next upstream.Next) *exchange {
	call.RequestID, record.ReportOnly = record.RequestID, g.ReportOnly
	if g.Hider != nil {
		next = g.Hider.Before(next)
	}
	x := &exchange{
		gateway: g, record: record, snapshot: s, clientCtx: clientCtx,
		checked: rules.Request{Config: &g.rules, Call: call, Caller: &record.Caller, Snapshot: s},
		proxy:   upstream.Proxy{Next: next},
		client:  writer{w: w, call: call, caller: &record.Caller, keepalive: g.Keepalive},
	}
	if s != nil {
		x.client.policy = s.Auth
	}
	if s != nil && record.Trace != nil {
		record.Trace.CardName = wire.Clip(s.Card.GetName(), maxTraced)
	}
	return x
}

// awaitSnapshot waits for the gateway to start. It returns nil if no card is in force.
func (g *Gateway) awaitSnapshot(ctx context.Context) *snapshot.Snapshot {
	if !isClosed(g.started) {
		select {
		case <-g.started:
		case <-g.ended:
		case <-ctx.Done():
		}
	}
	return g.inForce()
}

// match is [protocol.Router.Match] for a snapshot that may be nil.
func match(s *snapshot.Snapshot, r *http.Request) (*protocol.Call, *protocol.Error) {
	if s == nil {
		call, _ := new(protocol.Router).Match(r) // tells gRPC from the rest
		return call, errNoCard
	}
	return s.Router.Match(r)
}

func (x *exchange) close() {
	x.client.stop()
	x.recordEnd()
	x.body.Release()
	x.checked.Close()
}

// decode finds out who calls and what for. No body is read before its caller is
// let in.
func (x *exchange) decode(r *http.Request, client netip.Addr) *protocol.Error {
	if err := x.authenticate(r, client); err != nil {
		return err
	}
	if err := x.receiveBody(r); err != nil {
		return err
	}
	call := x.record.Call
	message, err := call.Read(r, x.body.Bytes())
	if err != nil {
		return x.refuseUnread(r, err)
	}
	x.request.Message, x.record.TaskID = message, call.TaskID
	call.Forward(r)
	identity.SetHeaders(r.Header, &x.record.Caller)
	return nil
}

// authenticate finds out who calls, and opens that caller's account of memory.
func (x *exchange) authenticate(r *http.Request, client netip.Addr) (err *protocol.Error) {
	record, auth := x.record, x.snapshot.Auth
	record.Caller, err = auth.Authenticate(r, client)
	if record.Refuse(rules.Auth, err) != nil {
		if errors.Is(err, authn.ErrCertificateExpired) && r.ProtoMajor < 3 { // so that the client's next call brings its new one
			x.client.Header().Set("Connection", "close")
		}
		return err
	}
	if !x.forwardsCredentials() {
		auth.Strip(r)
	}
	x.openAccount(quotaKey(&record.Caller, client), r)
	return nil
}

// openAccount opens the caller's account of memory, for a request to the agent.
func (x *exchange) openAccount(quotaKey string, r *http.Request) {
	x.checked.QuotaKey, x.memory = quotaKey, x.gateway.Budget.Account(quotaKey)
	x.request = upstream.Request{Call: x.record.Call, HTTP: r, Memory: &x.memory, MaxMessage: x.gateway.maxMessage()}
}

// quotaKey cannot collide: a caller's ID starts with a digit.
func quotaKey(caller *authn.Caller, client netip.Addr) string {
	if caller.Anonymous() {
		return "@" + address.Group(client).String()
	}
	return caller.ID()
}

func (x *exchange) applyRules(stage rules.Stage) *protocol.Error {
	return rules.Check(x.request.HTTP.Context(), stage, &x.checked, &x.record.Verdict)
}

// errClientLeft takes the place of whatever failed because the client hung up.
var errClientLeft = protocol.Errorf(protocol.Internal, "the client has left")

// admit has the rules decide on a whole call. Whether a send is new work, only deduplication can tell.
func (x *exchange) admit() *protocol.Error {
	x.openLedger()
	if refusal := x.applyRules(rules.AfterBody); refusal != nil || x.deduplicates() {
		return refusal
	}
	return x.applyRules(rules.BeforeNewWork)
}

// perform has the agent answer a decoded call, if the rules allow it.
func (x *exchange) perform() *protocol.Error {
	if refusal := x.admit(); refusal != nil {
		return refusal
	}
	if op := x.record.Call.Operation; op.Streams() || op == protocol.Extension { // which may stream too
		x.request.HTTP = x.watch(x.request.HTTP)
	}
	x.client.awaitAgent()
	return x.explain(x.wayToAgent().Do(&x.request, &x.client))
}

// explain returns the error for a call that the upstream has ended with err, which may be nil.
func (x *exchange) explain(err *protocol.Error) *protocol.Error {
	if ended := x.client.stream.refusal(); ended != nil && (err != nil || x.client.head.Status == upstream.StatusClientLeft) {
		err, x.record.Rule = ended.Err, ended.Rule
	}
	x.hintAtCredential(err)
	switch op := x.record.Call.Operation; {
	case err == nil:
	case errors.Is(x.clientCtx.Err(), context.Canceled):
		return errClientLeft
	case x.proxy.MayHaveActed() && (op.Sends() || op == protocol.Extension):
		return mayHaveRun(err)
	}
	return err
}

// hintAtCredential tells the operator why an agent that gets no credential refuses every call.
func (x *exchange) hintAtCredential(err *protocol.Error) {
	g := x.gateway
	refused := x.client.head.Status == http.StatusUnauthorized || err.AgentReason() == protocol.Unauthenticated
	if refused && g.AgentAuth == nil && !x.forwardsCredentials() {
		g.credentialHint.Do(func() {
			g.Logger.Warn("the agent answered 401, and gets no credential; give the gateway its own with `agent_auth`, or pass on an A2A caller's with `forward_credentials`", zap.String("event", "agent_needs_credential"))
		})
	}
}

// mayHaveRun rewrites a failure to deliver the response to a call that is not safe
// to repeat. A refusal stays as it is, since whoever made it has not acted.
func mayHaveRun(err *protocol.Error) *protocol.Error {
	refusedByHandler := err.HTTPStatus >= http.StatusBadRequest && err.HTTPStatus < http.StatusInternalServerError
	if err.FromAgent || err.DidNotRun || err.MayHaveRun || refusedByHandler || err == errClientLeft {
		return err
	}
	failure := *err
	failure.Message += "; the agent may have run this call, so check before sending it again"
	failure.MayHaveRun, failure.RetryAfter, failure.RetryAdvice = true, 0, ""
	if failure.HTTPStatus == http.StatusServiceUnavailable {
		failure.HTTPStatus = http.StatusBadGateway
	}
	return &failure
}

// finish ends the response, with an error unless that is nil.
func (x *exchange) finish(err *protocol.Error) {
	x.record.noteError(err)
	if err == nil && x.client.head.Status != upstream.StatusClientLeft {
		x.record.AgentError = cmp.Or(x.client.failure.AgentReason(), upstream.KindByStatus(x.client.call, x.client.head.Status, x.client.Header()))
	}
	if !x.client.end(err) {
		panic(http.ErrAbortHandler)
	}
	// Caddy's proxy tells of a client that has left only by this status.
	x.record.Completed = err != errClientLeft && x.client.head.Status != upstream.StatusClientLeft
}

package gateway

import (
	"errors"
	"io"
	"net/http"
	"net/netip"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/address"
	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/internal/ownership"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// bodyTimeout is how long a body may take to arrive, and so hold its memory.
const bodyTimeout = 2 * time.Minute

// Record is what became of a request. Serve fills it in as it goes, so that
// later handlers can read it too.
type Record struct {
	// Document is "AgentCard", "JWKS" or "ResourceMetadata" for a request for one
	// of those.
	Document string
	// Call is nil for a request that matched no interface.
	Call   *protocol.Call
	Caller authn.Caller
	// TaskID is the task that the call named, or the gateway saw it create.
	TaskID string
	// Err is the error that the gateway answered with, or nil.
	Err *protocol.Error
}

// request is one call on its way through the pipeline.
type request struct {
	*Gateway
	*Record
	snapshot *snapshot
	w        http.ResponseWriter // writes through guard
	guard    headerGuard
	r        *http.Request
	next     Next
	client   netip.Addr
	body     buffer.Buffer
	ledger   *ownership.Ledger // nil without isolation
}

var errNoCard = protocol.Errorf(protocol.Unavailable, "the agent's card has not been loaded yet; try again shortly").Retry(time.Second)

// Serve answers a request from a client address, or has next answer it.
func (g *Gateway) Serve(w http.ResponseWriter, r *http.Request, client netip.Addr, record *Record, next Next) {
	if !g.isStarted() {
		select {
		case <-g.started:
		case <-g.ended:
		case <-r.Context().Done():
		}
	}
	s := g.cards.Current()
	if s == nil || !g.isStarted() {
		call, _ := new(protocol.Router).Match(r) // tells gRPC from the rest
		record.Err = errNoCard
		call.WriteError(w, errNoCard)
		return
	}
	if g.servePublic(w, r, s, record) {
		return
	}

	call, err := s.router.Match(r)
	if err == nil {
		record.Call = call
		q := request{Gateway: g, Record: record, snapshot: s, r: r, next: next, client: client, body: g.Budget.New(g.MaxBody)}
		defer q.body.Release()
		q.guard = headerGuard{ResponseWriter: w, policy: s.auth, caller: &record.Caller}
		defer q.guard.apply(http.StatusOK) // for a handler that writes nothing
		q.w, w = &q.guard, &q.guard
		if err = q.admit(); err == nil {
			err = q.answer()
		}
	}
	if err != nil {
		record.Err = err
		call.WriteError(w, err)
	}
}

// admit applies every rule, the cheap ones first.
func (q *request) admit() (err *protocol.Error) {
	s, call, ctx := q.snapshot, q.Call, q.r.Context()
	if q.Caller, err = s.auth.Authenticate(q.r, q.client); err != nil {
		return err
	}
	if !q.ForwardCredentials {
		s.auth.Strip(q.r)
	}
	if err := q.readBody(); err != nil {
		return err
	}
	if err := call.Read(q.r, q.body.Bytes()); err != nil {
		return err
	}
	q.TaskID = call.TaskID
	if call.EarlyData && !call.Operation.ReadOnly() {
		return protocol.Errorf(protocol.TooEarly, "%s arrived as TLS early data or with an Early-Data header, so it could be a replay; send it again after the handshake", call.Operation)
	}
	if err := s.gate.Check(call); err != nil {
		return err
	}
	if call.Operation == protocol.GetExtendedAgentCard && s.extended == nil && !q.ExtendedFromAgent {
		return protocol.Errorf(protocol.ExtendedCardNotConfigured, "this agent declares an extended card, but none is configured")
	}
	if err := s.auth.AuthorizeCall(q.Caller, call); err != nil {
		return err
	}
	if q.EnforceInputModes {
		if err := s.gate.CheckInputModes(call); err != nil {
			return err
		}
	}
	if len(q.Rates) > 0 {
		if err := q.rates.Admit(ctx, q.quotaKey(), call); err != nil {
			return err
		}
	}
	if call.Operation == protocol.Extension && q.bridged() {
		return protocol.Errorf(protocol.UnsupportedOperation, "extension methods are not translated; use the first interface in the Agent Card")
	}
	if q.Webhooks != nil {
		if err := q.Webhooks.Check(ctx, call.Webhooks); err != nil {
			return err
		}
	}
	if q.owners == nil {
		return nil
	}
	ids := q.Caller.OwnerIDs()
	q.ledger = q.owners.Ledger(ids[0], call.Endpoint.Tenant, ids[1:]...)
	return q.ledger.Check(ctx, call)
}

// quotaKey cannot collide: an ID starts with a digit.
func (q *request) quotaKey() string {
	if q.Caller.Anonymous() {
		return "@" + address.Group(q.client).String()
	}
	return q.Caller.ID()
}

func (q *request) readBody() *protocol.Error {
	if q.r.ContentLength == 0 {
		return nil
	}
	err := q.body.Fill(&timedReader{q.r.Body, time.Now().Add(bodyTimeout)}, q.r.ContentLength)
	if err == nil {
		return nil
	}
	if q.r.ProtoMajor == 1 { // or the server would wait for more of the body before it answers
		q.w.Header().Set("Connection", "close")
	}
	switch {
	case errors.Is(err, buffer.ErrTooLarge):
		return protocol.Errorf(protocol.TooLarge, "the body is larger than %s; send large files by URL", humanize.IBytes(uint64(q.MaxBody))) //nolint:gosec // positive
	case errors.Is(err, buffer.ErrNoRoom):
		return errNoRoom(err)
	default:
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return protocol.Errorf(protocol.TooLarge, "the body is too large; send large files by URL").Because(err)
		}
		return protocol.Errorf(protocol.InvalidRequest, "the body did not arrive whole, or not in time").Because(err)
	}
}

func errNoRoom(cause error) *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "the gateway is busy with large messages; try again shortly").Because(cause).Retry(time.Second)
}

// timedReader ends a body that trickles. One that stalls is ended by the
// server's own idle timeout.
type timedReader struct {
	io.Reader
	deadline time.Time
}

func (t *timedReader) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err == nil && time.Now().After(t.deadline) {
		err = errors.New("the body took too long")
	}
	return n, err
}

package upstream

import (
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Attempt is a [Receiver] that finds out whether the agent can have acted on a request.
type Attempt struct {
	Receiver
	// Head is that of the agent's response, or zero.
	Head Head

	binding protocol.Binding
	sent    atomic.Bool
	// failure is the agent's error, if its latest message was one.
	failure *protocol.Error
}

// Of returns the request to go on with, through which the attempt learns when the agent gets it.
func (a *Attempt) Of(request *Request) *Request {
	a.binding = request.Call.Binding
	watched := *request
	watched.OnSend = func() (err error) {
		if request.OnSend != nil {
			err = request.OnSend()
		}
		if err == nil {
			a.sent.Store(true)
		}
		return err
	}
	return &watched
}

// Begin implements [Receiver].
func (a *Attempt) Begin(head Head) {
	a.Head = head
	a.Receiver.Begin(head)
}

// Receive implements [Receiver].
func (a *Attempt) Receive(reply Reply) *protocol.Error {
	if reply.Message != nil {
		a.failure = reply.Failure
	}
	return a.Receiver.Receive(reply)
}

// WasSent reports whether any of the request's body has left for the agent.
func (a *Attempt) WasSent() bool { return a.sent.Load() }

// Succeeded reports whether a response that has been read to its end is no error.
func (a *Attempt) Succeeded() bool {
	return a.Head.Succeeded() && a.failure == nil && (a.Head.Framing != GRPCFrames || GRPCError(a.Header()) == nil)
}

// DidNothing reports whether a request that has had no result, and has ended with err or nil, is sure
// to have done nothing. It has then not reached the agent, or been refused. After a mere failure,
// the agent may have acted on it.
func (a *Attempt) DidNothing(err *protocol.Error) bool {
	if !a.WasSent() || err != nil && (a.isRefusal(err.HTTPStatus) || err.DidNotRun) || err.CausedBy(ErrNotSent) {
		return true
	}
	if !a.Head.Succeeded() {
		return a.isRefusal(a.Head.Status) && !a.admitsFailure()
	}
	reason := a.failure.AgentReason()
	if err == nil && a.Head.Framing == GRPCFrames {
		reason = GRPCError(a.Header()).AgentReason()
		// gRPC itself sends this code, without details, for a result that is too large.
		if status, _ := GRPCDetails(a.Header()); reason == protocol.RateLimited && len(status.GetDetails()) == 0 {
			return false
		}
	}
	return reason != "" && reason != protocol.Internal && reason != protocol.InvalidAgentResponse && reason != protocol.Unavailable
}

// rpcInternalError is JSON-RPC's code for an internal error.
const rpcInternalError = -32603

// admitsFailure reports whether the agent's error says that the agent has failed, whatever its HTTP status says.
func (a *Attempt) admitsFailure() bool {
	if reason := a.failure.AgentReason(); reason != protocol.Internal {
		return reason == protocol.InvalidAgentResponse
	}
	// Errors that the gateway does not know have this reason too. In HTTP+JSON with status 400, only its details give it.
	return a.failure.AgentCode() == rpcInternalError || a.binding == protocol.REST && a.Head.Status == http.StatusBadRequest
}

// refusingStatuses say that a request has not been applied. Others, such as 408 and 424, may also
// come from a platform whose agent has timed out or failed.
var refusingStatuses = []int{
	http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusBadRequest, http.StatusUnauthorized, http.StatusPaymentRequired,
	http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusConflict, http.StatusGone,
	http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusUnprocessableEntity,
	http.StatusTooEarly, http.StatusTooManyRequests, http.StatusRequestHeaderFieldsTooLarge,
}

// isRefusal does not take a bare 503 for one, since proxies also send that when the agent dies during a call.
func (a *Attempt) isRefusal(status int) bool {
	return slices.Contains(refusingStatuses, status) || status == http.StatusServiceUnavailable && a.Header().Get("Retry-After") != ""
}

package upstream

import (
	"net/http"
	"sync/atomic"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Attempt is a [Receiver] that finds out whether the agent can have acted on a request.
type Attempt struct {
	Receiver
	// Head is that of the agent's response, or zero.
	Head Head

	sent atomic.Bool
	// failure is the agent's error, if its latest message was one.
	failure *protocol.Error
}

// Of returns the request to go on with, through which the attempt learns when the agent gets it.
func (a *Attempt) Of(request *Request) *Request {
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

// DidNothing reports whether a request that has had no result, and has ended with err or nil, is sure
// to have done nothing. It has then not reached the agent, or been refused. After a mere failure,
// the agent may have acted on it.
func (a *Attempt) DidNothing(err *protocol.Error) bool {
	if !a.WasSent() || a.isRefusal(a.Head.Status) || err != nil && (a.isRefusal(err.HTTPStatus) || err.DidNotRun) || err.CausedBy(ErrNotSent) || err.CausedBy(ErrTurnedAway) {
		return true
	}
	failure := a.failure
	if err == nil && a.Head.Framing == GRPCFrames {
		failure = GRPCError(a.Header())
	}
	reason := failure.AgentReason()
	return a.Head.Succeeded() && reason != "" && reason != protocol.Internal && reason != protocol.InvalidAgentResponse && reason != protocol.Unavailable
}

// isRefusal does not take a bare 503 for one, since proxies also send that when the agent dies during a call.
func (a *Attempt) isRefusal(status int) bool {
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	case http.StatusServiceUnavailable:
		return a.Header().Get("Retry-After") != ""
	}
	return status >= http.StatusBadRequest && status < StatusClientLeft
}

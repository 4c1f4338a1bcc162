package upstream

import (
	"errors"
	"net/http"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// statusReasons holds the refusals that every binding leaves to HTTP (§3.3.2).
var statusReasons = map[int]protocol.Reason{
	http.StatusUnauthorized:          protocol.Unauthenticated,
	http.StatusForbidden:             protocol.Unauthorized,
	http.StatusRequestEntityTooLarge: protocol.TooLarge,
	http.StatusTooEarly:              protocol.TooEarly,
	http.StatusTooManyRequests:       protocol.RateLimited,
	http.StatusServiceUnavailable:    protocol.Unavailable,
}

// ErrWithheld is the cause of the error for a response that a guard has refused. Asking again would not help.
var ErrWithheld = errors.New("the response was withheld for its content")

// Refusal returns the error for a handler behind the gateway that refuses a
// request with an HTTP status. The header is the one that it has set.
func Refusal(status int, header http.Header, message string) *protocol.Error {
	reason, known := statusReasons[status]
	switch {
	case known:
	case status == http.StatusBadRequest:
		reason = protocol.InvalidRequest
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		reason = protocol.MethodNotFound
	case status < http.StatusInternalServerError:
		reason = protocol.Unauthorized
	default:
		reason = protocol.Internal
	}
	refusal := &protocol.Error{Reason: reason, Message: message, HTTPStatus: status}
	return withHints(refusal, header)
}

// withHints takes from a header how to authenticate, and when to try again.
func withHints(e *protocol.Error, header http.Header) *protocol.Error {
	e.Challenges = header["Www-Authenticate"]
	if e.Reason != protocol.RateLimited && e.Reason != protocol.Unavailable {
		return e
	}
	return e.Retry(max(wire.RetryAfter(header), time.Second), "")
}

// RequestError returns the error for a request that could not be held, read or written. It
// returns nil for nil.
func RequestError(err error) *protocol.Error {
	refusal, isRefusal := errors.AsType[*protocol.Error](err)
	switch {
	case err == nil || isRefusal:
		return refusal
	case protocol.Invalid(err) != nil:
		return protocol.Invalid(err)
	case errors.Is(err, buffer.ErrNoRoom):
		return busy(err)
	case errors.Is(err, view.ErrTooManyValues):
		return protocol.Errorf(protocol.TooLarge, "the request %v; use another interface, or send the data as a file", err)
	}
	return protocol.Errorf(protocol.TooLarge, "the request needs more memory than a caller may use; send large files by URL").Because(err)
}

// ResponseError is RequestError for a response.
func ResponseError(err error) *protocol.Error {
	switch failure, isTyped := errors.AsType[*protocol.Error](err); {
	case err == nil || isTyped:
		return failure
	case errors.Is(err, buffer.ErrNoRoom):
		return busy(err)
	case errors.Is(err, buffer.ErrTooLarge):
		return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer is too large for the gateway").Because(err)
	case errors.Is(err, view.ErrTooManyValues):
		return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer %v; use another interface", err).Because(err)
	}
	return protocol.Unreadable(err)
}

func busy(cause error) *protocol.Error {
	if errors.Is(cause, buffer.ErrShareTaken) {
		return protocol.Errorf(protocol.Unavailable, "the gateway is busy with this caller's other large messages").Because(cause).Retry(time.Second, "try again when they are done")
	}
	return protocol.Unavailablef(cause, "the gateway is busy with large messages")
}

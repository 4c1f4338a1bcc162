package protocol

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc/codes"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// Reason is the kind of an error, as in google.rpc.ErrorInfo (§11.6).
type Reason string

// The errors of §5.4 and §9.5.
const (
	ParseError                Reason = "PARSE_ERROR"
	InvalidRequest            Reason = "INVALID_REQUEST"
	MethodNotFound            Reason = "METHOD_NOT_FOUND"
	InvalidParams             Reason = "INVALID_PARAMS"
	Internal                  Reason = "INTERNAL_ERROR"
	TaskNotFound              Reason = "TASK_NOT_FOUND"
	TaskNotCancelable         Reason = "TASK_NOT_CANCELABLE"
	PushNotSupported          Reason = "PUSH_NOTIFICATION_NOT_SUPPORTED"
	UnsupportedOperation      Reason = "UNSUPPORTED_OPERATION"
	ContentTypeNotSupported   Reason = "CONTENT_TYPE_NOT_SUPPORTED"
	InvalidAgentResponse      Reason = "INVALID_AGENT_RESPONSE"
	ExtendedCardNotConfigured Reason = "EXTENDED_AGENT_CARD_NOT_CONFIGURED"
	ExtensionSupportRequired  Reason = "EXTENSION_SUPPORT_REQUIRED"
	VersionNotSupported       Reason = "VERSION_NOT_SUPPORTED"
)

// The errors that §3.3.2 leaves to each binding's own means.
const (
	Unauthenticated  Reason = "UNAUTHENTICATED"
	Unauthorized     Reason = "UNAUTHORIZED"
	TooLarge         Reason = "REQUEST_TOO_LARGE"
	TooEarly         Reason = "TOO_EARLY" // the request may be a replay (RFC 8470)
	RateLimited      Reason = "RESOURCE_EXHAUSTED"
	Unavailable      Reason = "UNAVAILABLE"       // the gateway cannot decide now
	AgentUnavailable Reason = "AGENT_UNAVAILABLE" // the agent did not respond
	AgentAuthFailed  Reason = "AGENT_AUTH_FAILED" // the agent refused the gateway's credential
	AlreadySent      Reason = "ALREADY_SENT"      // the send is a repeat, and the first one's result cannot be had
)

type errorCodes struct {
	rpc  int
	grpc codes.Code
	http int
	// keepsHTTPStatus says that the error has its HTTP status in JSON-RPC too. All other
	// errors come with 200, the only status at which clients read the error object.
	keepsHTTPStatus bool
}

var codesByReason = map[Reason]errorCodes{
	ParseError:                {rpc: -32700, grpc: codes.InvalidArgument, http: http.StatusBadRequest},
	InvalidRequest:            {rpc: -32600, grpc: codes.InvalidArgument, http: http.StatusBadRequest},
	MethodNotFound:            {rpc: -32601, grpc: codes.Unimplemented, http: http.StatusNotFound},
	InvalidParams:             {rpc: -32602, grpc: codes.InvalidArgument, http: http.StatusBadRequest},
	Internal:                  {rpc: -32603, grpc: codes.Internal, http: http.StatusInternalServerError},
	TaskNotFound:              {rpc: -32001, grpc: codes.NotFound, http: http.StatusNotFound},
	TaskNotCancelable:         {rpc: -32002, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	PushNotSupported:          {rpc: -32003, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	UnsupportedOperation:      {rpc: -32004, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	ContentTypeNotSupported:   {rpc: -32005, grpc: codes.InvalidArgument, http: http.StatusBadRequest},
	InvalidAgentResponse:      {rpc: -32006, grpc: codes.Internal, http: http.StatusInternalServerError},
	ExtendedCardNotConfigured: {rpc: -32007, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	ExtensionSupportRequired:  {rpc: -32008, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	VersionNotSupported:       {rpc: -32009, grpc: codes.FailedPrecondition, http: http.StatusBadRequest},
	Unauthenticated:           {rpc: -31401, grpc: codes.Unauthenticated, http: http.StatusUnauthorized, keepsHTTPStatus: true},
	Unauthorized:              {rpc: -31403, grpc: codes.PermissionDenied, http: http.StatusForbidden, keepsHTTPStatus: true},
	TooLarge:                  {rpc: -32600, grpc: codes.ResourceExhausted, http: http.StatusRequestEntityTooLarge, keepsHTTPStatus: true},
	TooEarly:                  {rpc: -32603, grpc: codes.Unavailable, http: http.StatusTooEarly, keepsHTTPStatus: true},
	RateLimited:               {rpc: -32000, grpc: codes.ResourceExhausted, http: http.StatusTooManyRequests, keepsHTTPStatus: true},
	Unavailable:               {rpc: -32603, grpc: codes.Unavailable, http: http.StatusServiceUnavailable, keepsHTTPStatus: true},
	AgentUnavailable:          {rpc: -32603, grpc: codes.Unavailable, http: http.StatusBadGateway},
	AlreadySent:               {rpc: -32603, grpc: codes.Internal, http: http.StatusConflict},
	AgentAuthFailed:           {rpc: -32603, grpc: codes.Unavailable, http: http.StatusBadGateway, keepsHTTPStatus: true},
}

// Error is the gateway's refusal of a call, a failure to get the agent's response, or an
// error that the agent itself has sent.
type Error struct {
	Reason Reason
	// Message tells the client what is wrong, and what to do about it.
	Message string
	// RetryAdvice tells the client to try again. It is kept apart from Message, since the
	// gateway may yet find out that a retry is not safe.
	RetryAdvice string
	// Field names the request field at fault, if there is one.
	Field string
	// Metadata goes into the error's ErrorInfo, for a client's program to read.
	Metadata map[string]string
	// Cause tells the operator more. It never reaches the client.
	Cause error
	// Challenges are the values of WWW-Authenticate.
	Challenges []string
	RetryAfter time.Duration
	// HTTPStatus, unless it is 0, replaces the reason's own status in JSON-RPC and
	// HTTP+JSON.
	HTTPStatus int
	// FromAgent says that this is the agent's own error, which is passed on.
	FromAgent bool
	// MayHaveRun says that the agent may have acted on the call. The error then avoids the
	// statuses at which clients and proxies retry automatically.
	MayHaveRun bool
	// DidNotRun says that the agent has got the call, but is known not to have acted on it.
	DidNotRun bool

	allow      string         // the HTTP methods that the path does take
	compressed bool           // a gRPC message was compressed
	agentCode  int            // the code of the agent's JSON-RPC error, or 0
	agentData  jsontext.Value // the data of that error, or nil
}

// codes returns the error's code in each binding.
func (e *Error) codes() errorCodes {
	mapped := codesByReason[e.Reason]
	if e.MayHaveRun && mapped.grpc == codes.Unavailable {
		mapped.grpc, mapped.http, mapped.keepsHTTPStatus = codes.Internal, http.StatusBadGateway, false
	}
	if e.compressed { // as gRPC's compression specification asks
		mapped.grpc = codes.Unimplemented
	}
	if status := e.HTTPStatus; status != 0 {
		mapped.http, mapped.keepsHTTPStatus = status, true
	}
	if e.allow != "" {
		mapped.http, mapped.keepsHTTPStatus = http.StatusMethodNotAllowed, true
	}
	mapped.rpc = cmp.Or(e.agentCode, mapped.rpc)
	return mapped
}

// Errorf returns an error with a formatted message.
func Errorf(reason Reason, format string, args ...any) *Error {
	if _, ok := codesByReason[reason]; !ok {
		reason = Internal
	}
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Unavailablef returns the error for what the gateway cannot do at the moment. It invites a retry.
func Unavailablef(cause error, format string, args ...any) *Error {
	return Errorf(Unavailable, format, args...).Because(cause).Retry(time.Second, "try again shortly")
}

// Because sets the error's Cause and returns it.
func (e *Error) Because(cause error) *Error {
	e.Cause = cause
	return e
}

// WithoutDetails removes the data that an agent has sent with the error, and returns it.
func (e *Error) WithoutDetails() *Error {
	e.agentData = nil
	return e
}

// AgentCode returns the code of the agent's JSON-RPC error, or 0.
func (e *Error) AgentCode() int { return e.agentCode }

// Retry sets the error's RetryAfter and RetryAdvice, and returns it.
func (e *Error) Retry(after time.Duration, advice string) *Error {
	e.RetryAfter, e.RetryAdvice = after, advice
	return e
}

// Error returns all that the client is told.
func (e *Error) Error() string {
	if e.RetryAdvice == "" {
		return e.Message
	}
	return e.Message + "; " + e.RetryAdvice
}

// ForLog returns the error with its cause. It leaves out the text of an agent's error, which may quote a message.
func (e *Error) ForLog() error {
	if e.FromAgent {
		return errors.Join(fmt.Errorf("the agent answered with the error %s", e.Reason), e.Cause)
	}
	return errors.Join(e, e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

// CausedBy is [errors.Is] for an error that may be nil.
func (e *Error) CausedBy(cause error) bool { return e != nil && errors.Is(e, cause) }

// AgentReason returns the reason of an error that is the agent's own, and "" for any other or nil.
func (e *Error) AgentReason() Reason {
	if e == nil || !e.FromAgent {
		return ""
	}
	return e.Reason
}

// quote quotes text from a client for an error message, and truncates it if it is long.
func quote(text string) string { return strconv.Quote(wire.Clip(text, 80)) }

package protocol

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/grpc/codes"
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
	AgentUnavailable Reason = "AGENT_UNAVAILABLE" // the agent did not answer
	AgentAuthFailed  Reason = "AGENT_AUTH_FAILED" // the agent refused the gateway's credential
)

type errorCodes struct {
	rpc  int
	grpc codes.Code
	http int
	// transport errors keep their HTTP status in JSON-RPC. All others come
	// with 200, the only status at which clients read the error object.
	transport bool
}

var codesOf = map[Reason]errorCodes{
	ParseError:                {-32700, codes.InvalidArgument, http.StatusBadRequest, false},
	InvalidRequest:            {-32600, codes.InvalidArgument, http.StatusBadRequest, false},
	MethodNotFound:            {-32601, codes.Unimplemented, http.StatusNotFound, false},
	InvalidParams:             {-32602, codes.InvalidArgument, http.StatusBadRequest, false},
	Internal:                  {-32603, codes.Internal, http.StatusInternalServerError, false},
	TaskNotFound:              {-32001, codes.NotFound, http.StatusNotFound, false},
	TaskNotCancelable:         {-32002, codes.FailedPrecondition, http.StatusBadRequest, false},
	PushNotSupported:          {-32003, codes.FailedPrecondition, http.StatusBadRequest, false},
	UnsupportedOperation:      {-32004, codes.FailedPrecondition, http.StatusBadRequest, false},
	ContentTypeNotSupported:   {-32005, codes.InvalidArgument, http.StatusBadRequest, false},
	InvalidAgentResponse:      {-32006, codes.Internal, http.StatusInternalServerError, false},
	ExtendedCardNotConfigured: {-32007, codes.FailedPrecondition, http.StatusBadRequest, false},
	ExtensionSupportRequired:  {-32008, codes.FailedPrecondition, http.StatusBadRequest, false},
	VersionNotSupported:       {-32009, codes.FailedPrecondition, http.StatusBadRequest, false},
	Unauthenticated:           {-31401, codes.Unauthenticated, http.StatusUnauthorized, true},
	Unauthorized:              {-31403, codes.PermissionDenied, http.StatusForbidden, true},
	TooLarge:                  {-32600, codes.ResourceExhausted, http.StatusRequestEntityTooLarge, true},
	TooEarly:                  {-32603, codes.Unavailable, http.StatusTooEarly, true},
	RateLimited:               {-32000, codes.ResourceExhausted, http.StatusTooManyRequests, true},
	Unavailable:               {-32603, codes.Unavailable, http.StatusServiceUnavailable, true},
	AgentUnavailable:          {-32603, codes.Unavailable, http.StatusBadGateway, false},
	AgentAuthFailed:           {-32603, codes.Unavailable, http.StatusBadGateway, true},
}

// Error is a refusal, or a failure to get the agent's answer.
type Error struct {
	Reason Reason
	// Message tells the client what is wrong and what to do about it. Advice to retry
	// comes last and begins with "; try again", so that it can be taken back.
	Message string
	// Field names the request field at fault, if there is one.
	Field string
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
	// MayHaveRun says that the agent may have acted on the call, so the error gets
	// no status at which clients and proxies try again by themselves.
	MayHaveRun bool

	allow      string         // the HTTP methods that the path does take
	compressed bool           // a gRPC message was compressed
	agentCode  int            // the code of the agent's JSON-RPC error, or 0
	agentData  jsontext.Value // the data of that error, or nil
}

// codes returns the error's code in each binding.
func (e *Error) codes() errorCodes {
	mapped := codesOf[e.Reason]
	if e.MayHaveRun && mapped.grpc == codes.Unavailable {
		mapped.grpc, mapped.http, mapped.transport = codes.Internal, http.StatusBadGateway, false
	}
	if e.compressed { // as gRPC's compression specification asks
		mapped.grpc = codes.Unimplemented
	}
	if status := e.HTTPStatus; status != 0 {
		mapped.http, mapped.transport = status, true
	}
	if e.allow != "" {
		mapped.http, mapped.transport = http.StatusMethodNotAllowed, true
	}
	mapped.rpc = cmp.Or(e.agentCode, mapped.rpc)
	return mapped
}

// Errorf returns an error with a formatted message.
func Errorf(reason Reason, format string, args ...any) *Error {
	if _, ok := codesOf[reason]; !ok {
		reason = Internal
	}
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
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

// Retry sets the error's RetryAfter and returns it.
func (e *Error) Retry(after time.Duration) *Error {
	e.RetryAfter = after
	return e
}

func (e *Error) Error() string { return e.Message }

func (e *Error) Unwrap() error { return e.Cause }

// quote makes a client's text fit for a message.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

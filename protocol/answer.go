package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
)

// IDs holds the ids of the tasks and contexts that a response is about.
type IDs struct {
	Tasks, Contexts []string
}

// Answer is what one response message from an agent says about tasks.
type Answer struct {
	IDs
	// Status is the task's status, if the message is a task or a status update.
	Status TaskStatus
	// Failed says that the message is an error.
	Failed bool
}

type responseState struct {
	ids        IDs
	status     TaskStatus
	failed     bool
	recognised bool // as a task, a message, an update or an error
	result     []byte
}

func takeResponseTask(s *scan, id string) {
	s.response.recognised = true
	if !slices.Contains(s.response.ids.Tasks, id) {
		s.response.ids.Tasks = append(s.response.ids.Tasks, id)
	}
}

func takeResponseContext(s *scan, id string) {
	if !slices.Contains(s.response.ids.Contexts, id) {
		s.response.ids.Contexts = append(s.response.ids.Contexts, id)
	}
}

func markRecognised(s *scan) { s.response.recognised = true }
func markFailed(s *scan)     { s.response.recognised, s.response.failed = true, true }

// The shapes of the responses. Their ids have the same field numbers in both versions.
var (
	taskShape    = shape{text("id", 1, takeResponseTask), text("contextId", 2, takeResponseContext), statusField}
	updateShape  = shape{text("taskId", 1, takeResponseTask), text("contextId", 2, takeResponseContext)}
	messageShape = shape{text("contextId", 2, takeResponseContext), text("taskId", 3, takeResponseTask)}
	errorField   = named("error", 0).around(markFailed, nil)

	// eventShape is a StreamResponse. It also reads a SendMessageResponse, whose fields
	// are a subset.
	eventShape = shape{
		nested("task", 1, taskShape),
		// In a 0.3 REST error, "message" is a string.
		{name: "message", number: 2, fields: &messageShape, enter: markRecognised, lenient: true},
		nested("msg", 0, messageShape).around(markRecognised, nil),
		nested("statusUpdate", 3, append(slices.Clip(updateShape), statusField)),
		nested("artifactUpdate", 4, updateShape),
		// The remaining fields read a task or an event that has no wrapper. That is the
		// form of every 0.3 JSON-RPC result, and of GetTask's in every version.
		text("id", 0, takeResponseTask),
		text("taskId", 0, takeResponseTask),
		text("contextId", 0, takeResponseContext),
		named("messageId", 0).around(markRecognised, nil),
		{name: "status", fields: statusField.fields, lenient: true},
	}
	rpcEventShape  = shape{nested("result", 0, eventShape), errorField}
	restErrorShape = shape{errorField, named("code", 0).around(markFailed, nil)}
	rpcResultShape = shape{{name: "result", read: func(s *scan) { s.response.result = s.skip() }}, errorField}
)

// ReadAnswer reads one response message of a call that yields a task or a message. That is
// a JSON body, the data of one SSE event, or one gRPC message. An error response has no
// ids. ReadAnswer fails for input that is not a task, a message, an update or an error.
func (c *Call) ReadAnswer(response []byte) (Answer, error) {
	s := newResponseScan(c)
	defer s.release()
	switch {
	case c.Binding == JSONRPC:
		s.readJSON(response, func() { s.object(rpcEventShape, nil) })
	case c.Binding == REST:
		s.readJSON(response, func() { s.object(eventShape, restErrorShape) })
	case c.Operation == GetTask || c.Operation == CancelTask:
		s.message(response, taskShape)
	default:
		s.message(response, eventShape)
	}
	if s.err != nil {
		return Answer{}, s.err
	}
	if !s.response.recognised {
		return Answer{}, errors.New("the answer holds no task, message, update or error")
	}
	return Answer{IDs: s.response.ids, Status: s.response.status, Failed: s.response.failed}, nil
}

// Result returns the result inside the body of a 2xx response to a unary call: JSON, or
// for gRPC a protobuf message. It is nil if the agent sent an error.
func (c *Call) Result(body []byte) ([]byte, error) {
	switch {
	case c.Binding == GRPC && len(body) == 0:
		return nil, nil
	case c.Binding == GRPC:
		return wire.Unframe(body)
	case c.Binding == REST && len(body) > 0:
		return body, nil
	}
	s := newResponseScan(c)
	defer s.release()
	s.readJSON(body, func() { s.object(rpcResultShape, nil) })
	if s.err != nil {
		return nil, s.err
	}
	if (s.response.result != nil) == s.response.recognised {
		return nil, errors.New("a JSON-RPC answer holds either a result or an error")
	}
	return s.response.result, nil
}

// Limits on what is kept of an agent's error.
const (
	maxErrorMessage = 2 << 10 // gRPC carries it in a header, twice
	maxErrorData    = 32 << 10
)

// ReadRPCError returns the error in a JSON-RPC response for which [Call.Result] found no
// result. It keeps the agent's own code and data for [Call.WriteError].
func ReadRPCError(body []byte) *Error {
	var code, message, data []byte
	keep := func(name string, value *[]byte) field {
		return field{name: name, read: func(s *scan) { *value = s.skip() }}
	}
	s := newResponseScan(&Call{Binding: JSONRPC})
	defer s.release()
	s.readJSON(body, func() {
		s.object(shape{nested("error", 0, shape{keep("code", &code), keep("message", &message), keep("data", &data)})}, nil)
	})
	if s.err != nil {
		return Unreadable(s.err)
	}

	e := &Error{Reason: Internal, FromAgent: true}
	if code != nil && json.Unmarshal(code, &e.agentCode) != nil {
		return Unreadable(errors.New("the code of the agent's error is no whole number"))
	}
	if len(message) > 0 && message[0] == '"' {
		// The error is ignored: it only reports that the message was cut short or is not
		// valid Unicode, and the rest is still decoded.
		plain, _ := jsontext.AppendUnquote(nil, message[:min(len(message), maxErrorMessage)])
		e.Message = strings.ToValidUTF8(string(plain), "")
	}
	e.Message = cmp.Or(e.Message, "the agent reported an error without a message")
	if len(data) > 0 && len(data) <= maxErrorData {
		e.agentData = bytes.Clone(data)
	}
	for reason, mapped := range codesByReason {
		// Several reasons share the codes of Internal and InvalidRequest, and RateLimited
		// has the generic server error code. An agent that sends one of those codes does
		// not mean a reason that is specific to the gateway.
		gatewayOnly := mapped.rpc == codesByReason[Internal].rpc && reason != Internal || reason == TooLarge || reason == RateLimited
		if mapped.rpc == e.agentCode && !gatewayOnly {
			e.Reason = reason
		}
	}
	return e
}

// Unreadable returns the error for a response that is not valid A2A.
func Unreadable(cause error) *Error {
	return Errorf(InvalidAgentResponse, "the agent's answer is not valid A2A").Because(cause)
}

// Unreachable returns the error for an agent that sent no response, or only part of one.
func Unreachable(cause error) *Error {
	return Errorf(AgentUnavailable, "the agent is not available; try again later").Because(cause)
}

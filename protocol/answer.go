package protocol

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/wire"
)

// IDs are the tasks and contexts that an answer is about.
type IDs struct {
	Tasks, Contexts []string
}

// Answer is what one message of an agent says about tasks.
type Answer struct {
	IDs
	// Status is that of the task, if the answer is a task or a status update.
	Status TaskStatus
	// Failed says that the answer is an error.
	Failed bool
}

type answerState struct {
	ids        IDs
	status     TaskStatus
	failed     bool
	recognised bool // as a task, a message, an update or an error
	result     []byte
}

func answerTask(s *scan, id string) {
	s.answer.recognised = true
	if !slices.Contains(s.answer.ids.Tasks, id) {
		s.answer.ids.Tasks = append(s.answer.ids.Tasks, id)
	}
}

func answerContext(s *scan, id string) {
	if !slices.Contains(s.answer.ids.Contexts, id) {
		s.answer.ids.Contexts = append(s.answer.ids.Contexts, id)
	}
}

func recognise(s *scan)      { s.answer.recognised = true }
func recogniseError(s *scan) { s.answer.recognised, s.answer.failed = true, true }

// The answers' ids have the same field numbers in both versions.
var (
	taskAnswer    = shape{text("id", 1, answerTask), text("contextId", 2, answerContext), statusAnswer}
	updateAnswer  = shape{text("taskId", 1, answerTask), text("contextId", 2, answerContext)}
	messageAnswer = shape{text("contextId", 2, answerContext), text("taskId", 3, answerTask)}
	errorAnswer   = named("error", 0).around(recogniseError, nil)

	// eventAnswer is a StreamResponse, whose fields include SendMessageResponse's.
	eventAnswer = shape{
		nested("task", 1, taskAnswer),
		// In a 0.3 REST error, "message" is a string.
		{name: "message", number: 2, fields: &messageAnswer, enter: recognise, lenient: true},
		nested("msg", 0, messageAnswer).around(recognise, nil),
		nested("statusUpdate", 3, append(slices.Clip(updateAnswer), statusAnswer)),
		nested("artifactUpdate", 4, updateAnswer),
		// 0.3 JSON-RPC has the event itself here, as GetTask has everywhere.
		text("id", 0, answerTask),
		text("taskId", 0, answerTask),
		text("contextId", 0, answerContext),
		named("messageId", 0).around(recognise, nil),
		{name: "status", fields: statusAnswer.fields, lenient: true},
	}
	rpcAnswer  = shape{nested("result", 0, eventAnswer), errorAnswer}
	restErrors = shape{errorAnswer, named("code", 0).around(recogniseError, nil)}
	rpcResult  = shape{{name: "result", read: func(s *scan) { s.answer.result = s.skip() }}, errorAnswer}
)

// ReadIDs returns the ids in one answer to a call that yields a task or a
// message: a JSON body, the data of one event, or one gRPC message. An error
// answer has none. Anything else is unreadable, and an error.
func (c *Call) ReadIDs(answer []byte) (IDs, error) {
	read, err := c.ReadAnswer(answer)
	return read.IDs, err
}

// ReadAnswer is [Call.ReadIDs] with the rest of what the answer says about its task.
func (c *Call) ReadAnswer(answer []byte) (Answer, error) {
	s := newAnswerScan(c)
	defer s.release()
	switch {
	case c.Binding == JSONRPC:
		s.readJSON(answer, func() { s.object(rpcAnswer, nil) })
	case c.Binding == REST:
		s.readJSON(answer, func() { s.object(eventAnswer, restErrors) })
	case c.Operation == GetTask || c.Operation == CancelTask:
		s.message(answer, taskAnswer)
	default:
		s.message(answer, eventAnswer)
	}
	if s.err != nil {
		return Answer{}, s.err
	}
	if !s.answer.recognised {
		return Answer{}, errors.New("the answer holds no task, message, update or error")
	}
	return Answer{IDs: s.answer.ids, Status: s.answer.status, Failed: s.answer.failed}, nil
}

// Result returns the result inside the body of a 2xx answer to a unary call:
// JSON, or for gRPC a protobuf message. It is nil if the agent sent an error.
func (c *Call) Result(body []byte) ([]byte, error) {
	switch {
	case c.Binding == GRPC && len(body) == 0:
		return nil, nil
	case c.Binding == GRPC:
		return wire.Unframe(body)
	case c.Binding == REST && len(body) > 0:
		return body, nil
	}
	s := newAnswerScan(c)
	defer s.release()
	s.readJSON(body, func() { s.object(rpcResult, nil) })
	if s.err != nil {
		return nil, s.err
	}
	if (s.answer.result != nil) == s.answer.recognised {
		return nil, errors.New("a JSON-RPC answer holds either a result or an error")
	}
	return s.answer.result, nil
}

// Limits on what is kept of an agent's error.
const (
	maxErrorMessage = 2 << 10 // gRPC carries it in a header, twice
	maxErrorData    = 32 << 10
)

// ReadRPCError returns the error in a JSON-RPC answer for which [Call.Result]
// found no result. It keeps the agent's own code and data for [Call.WriteError].
func ReadRPCError(body []byte) *Error {
	var code, message, data []byte
	keep := func(name string, value *[]byte) field {
		return field{name: name, read: func(s *scan) { *value = s.skip() }}
	}
	s := newAnswerScan(&Call{Binding: JSONRPC})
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
		// Unquoting replaces what is cut in half or is no Unicode, and says so.
		plain, _ := jsontext.AppendUnquote(nil, message[:min(len(message), maxErrorMessage)])
		e.Message = strings.ToValidUTF8(string(plain), "")
	}
	e.Message = cmp.Or(e.Message, "the agent reported an error without a message")
	if len(data) > 0 && len(data) <= maxErrorData {
		e.agentData = bytes.Clone(data)
	}
	for reason, mapped := range codesOf {
		// Several reasons share these two codes; the plain ones are meant.
		shared := mapped.rpc == codesOf[Internal].rpc && reason != Internal || reason == TooLarge || reason == RateLimited
		if mapped.rpc == e.agentCode && !shared {
			e.Reason = reason
		}
	}
	return e
}

// Unreadable is the error for an answer that is not A2A.
func Unreadable(cause error) *Error {
	return Errorf(InvalidAgentResponse, "the agent's answer is not valid A2A").Because(cause)
}

// Unreachable is the error for an agent that gave no answer, or only a part.
func Unreachable(cause error) *Error {
	return Errorf(AgentUnavailable, "the agent is not available; try again later").Because(cause)
}

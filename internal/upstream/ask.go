package upstream

import (
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Question is a call whose results the gateway wants for itself.
type Question struct {
	Request
	// OnResult takes the result, or each event of a stream, without its envelope.
	// The header is that of the agent's response.
	OnResult func(result []byte, header http.Header) *protocol.Error
	// ErrorsTo, unless it is nil, is given an error response of the agent as it is.
	// Ask then returns nil, and has not called OnResult.
	ErrorsTo Receiver
}

// Ask performs a call. If it returns nil for a call that does not stream, then
// OnResult or ErrorsTo has had the response. An error of the agent's own comes
// back with [protocol.Error.FromAgent] set.
func Ask(agent Upstream, question Question) *protocol.Error {
	question.ReadsResponse = true
	// A response that says "not modified" would hold no result.
	delete(question.HTTP.Header, "If-None-Match")
	delete(question.HTTP.Header, "If-Modified-Since")
	a := &asker{Question: question, header: http.Header{}}
	if err := agent.Do(&a.Request, a); err != nil || a.answered || a.Call.Operation.Streams() {
		return err
	}
	if refusal := readGRPCError(a.header); refusal != nil {
		if a.ErrorsTo == nil {
			return refusal
		}
		return a.relayError(Message{})
	}
	return protocol.Unreadable(errors.New("the response holds neither a result nor an error"))
}

// asker is the Receiver of a question.
type asker struct {
	Question
	header   http.Header
	head     Head
	answered bool
}

func (a *asker) Header() http.Header { return a.header }
func (a *asker) Begin(head Head)     { a.head = head }
func (*asker) Flush()                {}

func (a *asker) Result(result []byte) *protocol.Error {
	if a.answered && !a.Call.Operation.Streams() {
		return protocol.Unreadable(errors.New("the response holds more than one result"))
	}
	a.answered = true
	return a.OnResult(result, a.header)
}

func (a *asker) Relay(m Message) *protocol.Error {
	switch {
	case a.head.Framing == Events && len(m.Data) == 0:
		return nil
	case a.head.Framing == GRPCFrames && a.Call.Binding == protocol.GRPC:
		return a.Result(m.Data)
	}
	result, unreadable := a.Call.Result(m.Data)
	switch {
	case a.Call.Binding == protocol.JSONRPC && unreadable == nil && result == nil, !a.head.Succeeded(), a.isErrorEvent(m):
	case unreadable == nil && result != nil:
		return a.Result(result)
	case a.meansNothing(m.Data):
		return a.Result(nil)
	default:
		return protocol.Unreadable(errors.Join(errors.New("the response holds no result"), unreadable))
	}
	failure := AgentError(a.Call, a.head.Status, a.header, m.Data)
	if a.ErrorsTo != nil {
		m.Failure = KindOf(failure)
		return a.relayError(m)
	}
	return failure
}

// isErrorEvent reports whether a message ends an HTTP+JSON stream with an error.
func (a *asker) isErrorEvent(m Message) bool {
	if a.Call.Binding != protocol.REST || a.head.Framing != Events {
		return false
	}
	answer, _ := a.Call.ReadAnswer(m.Data) // whoever takes the result finds what is wrong with it
	return answer.Failed
}

// meansNothing reports whether a body without a result is how the agent says
// "done" or "none". Some write null for that, and some leave the result out.
func (a *asker) meansNothing(body []byte) bool {
	if op := a.Call.Operation; op != protocol.DeletePushConfig && op != protocol.ListPushConfigs {
		return false
	}
	var envelope struct {
		Version string `json:"jsonrpc"`
	}
	return len(body) == 0 || json.Unmarshal(body, &envelope) == nil && envelope.Version == "2.0"
}

// relayError passes on the agent's error response.
func (a *asker) relayError(m Message) *protocol.Error {
	a.answered = true
	JoinTrailers(a.header)
	maps.Copy(a.ErrorsTo.Header(), a.header)
	a.ErrorsTo.Begin(a.head)
	return a.ErrorsTo.Relay(m)
}

// JoinTrailers moves the trailers of a response that has not been sent into its header,
// which makes a gRPC status a trailers-only response.
func JoinTrailers(header http.Header) {
	delete(header, "Trailer")
	for name, values := range header {
		if plain, isTrailer := strings.CutPrefix(name, http.TrailerPrefix); isTrailer {
			delete(header, name)
			header[plain] = values
		}
	}
}

// Package bridge serves calls in a binding or version that the agent does not speak, by way of
// its JSON-RPC interface, or else its HTTP+JSON one.
//
// Package view copies messages from one form into another. This package makes up for what the
// versions, and real agents, do differently.
//
// "§" points into the A2A specification v1.0.1.
package bridge

import (
	"errors"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Step performs a call whose endpoint has a Via.
type Step struct {
	Next upstream.Upstream
	// DropsUnknown leaves out the members and events that A2A 1.0.1 does not define.
	DropsUnknown bool
}

// operations says how each operation is performed, given the client's parameters.
// The extended card is missing, as it is not translated but read.
var operations = map[protocol.Operation]func(t *translation, params view.Value) *protocol.Error{
	protocol.SendMessage:          (*translation).sendMessage,
	protocol.SendStreamingMessage: (*translation).streamMessage,
	protocol.GetTask:              (*translation).getTask,
	protocol.ListTasks:            (*translation).listTasks,
	protocol.CancelTask:           (*translation).cancelTask,
	protocol.SubscribeToTask:      (*translation).subscribe,
	protocol.CreatePushConfig:     (*translation).createPushConfig,
	protocol.GetPushConfig:        (*translation).getPushConfig,
	protocol.ListPushConfigs:      (*translation).listPushConfigs,
	protocol.DeletePushConfig:     (*translation).deletePushConfig,
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	call := request.Call
	perform, ok := operations[call.Operation]
	if !ok {
		return protocol.Errorf(protocol.UnsupportedOperation, "%s is not translated", call.Operation)
	}
	t := &translation{
		Step: s, request: request, call: call, to: to, client: call.Version.Traits(), agent: call.Endpoint.Via.Version.Traits(),
		historyLength: -1,
	}
	if err := perform(t, request.Message.Body()); err != nil || t.replied {
		return err
	}
	return protocol.Unreadable(errors.New("the stream holds no event that the client's version and binding can carry"))
}

// translation is one call of a client. It may take several calls to the agent.
type translation struct {
	*Step
	request       *upstream.Request
	call          *protocol.Call
	to            upstream.Receiver
	client, agent *protocol.VersionTraits
	// agentHeader is the header of the agent's latest response.
	agentHeader http.Header

	// historyLength, unless it is negative, is the most messages that the client wants in a task.
	historyLength int
	// replied says that the client has had a result.
	replied bool
	// streamed is the task as the client's stream has told of it so far.
	streamed streamedTask
}

// ask makes one call to the agent, and gives each result to onResult. The client's parameters are
// freed before the agent is called, so only the first call can use them.
func (t *translation) ask(outgoing protocol.Outgoing, onResult func(*view.Message) *protocol.Error) *protocol.Error {
	params, writeParams := t.request.Message.Body(), outgoing.Params
	outgoing.Params = func(w *view.Writer) {
		// A member that is unknown in the client's version could mean something in another.
		w.KeepsUnknown = t.client == t.agent && !t.DropsUnknown
		if writeParams != nil {
			writeParams(w)
		}
		if op := t.call.Operation; op.Sends() || op == protocol.CancelTask || t.client.MetadataOnEveryCall && op != protocol.ListTasks && op != protocol.CreatePushConfig {
			w.CopyOrRefuse("metadata", params.Get("metadata"))
		}
		// A config's have been copied with it. In a URL they would pass for other query parameters.
		if op := outgoing.Operation; op != protocol.CreatePushConfig && (t.call.Endpoint.Via.Binding != protocol.REST || op.Sends()) {
			w.CopyUnknown(params)
		}
	}
	request, err := t.request.Derive(outgoing)
	if err != nil {
		return err
	}
	t.request.Release()
	t.agentHeader = request.ResponseHeader
	return upstream.Ask(t.Next, request, onResult)
}

// relay performs an operation that is one call to the agent, with a result of a type.
func (t *translation) relay(writeParams func(*view.Writer), result *view.Type) *protocol.Error {
	return t.ask(protocol.Outgoing{Operation: t.call.Operation, Params: writeParams}, func(response *view.Message) *protocol.Error {
		source := response.Body()
		if result == view.Task {
			source = response.Event().Or(source)
		}
		return t.reply(response, func(w *view.Writer) { w.Body(result, func() { w.CopyMembers(source) }) })
	})
}

// reply gives the client a result that write makes of the agent's response, which may be nil.
func (t *translation) reply(response *view.Message, write func(*view.Writer)) *protocol.Error {
	err := t.request.Answer(t.to, response, func(w *view.Writer) {
		w.HistoryLength, w.KeepsUnknown = t.historyLength, !t.DropsUnknown
		write(w)
		if activated := t.agentHeader[t.agent.ExtensionsHeader]; activated != nil && !t.replied {
			t.to.Header()[t.client.ExtensionsHeader] = activated
		}
	})
	t.replied = true
	return err
}

func (t *translation) getTask(params view.Value) *protocol.Error {
	t.historyLength = params.Get("historyLength").HistoryLength()
	return t.relay(func(w *view.Writer) { w.Copy("historyLength", params.Get("historyLength")) }, view.Task)
}

func (t *translation) cancelTask(view.Value) *protocol.Error { return t.relay(nil, view.Task) }

func (t *translation) listTasks(params view.Value) *protocol.Error {
	filter := params.ListFilter()
	t.historyLength = filter.HistoryLength
	// The list is the caller's own, as it is without the bridge.
	t.to.Header().Set("Cache-Control", "private, no-store")
	return t.relay(func(w *view.Writer) { w.ListFilter(filter) }, view.TaskPage)
}

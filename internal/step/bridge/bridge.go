// Package bridge serves calls in a binding or version that the agent does not
// speak, by way of its JSON-RPC interface, or else its HTTP+JSON one.
//
// A translator rewrites JSON from one version into the other. It takes apart only
// the protocol's own objects. Text, file bytes, data and metadata are copied as
// they were written, so they stay exact and cost no more memory than their size.
// A gRPC message is converted to or from JSON first, and has to be decoded for that.
//
// "§" points into the A2A specification v1.0.1.
package bridge

import (
	"errors"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Upstream performs a call whose endpoint has a Via.
type Upstream struct {
	Agent upstream.Upstream
	// MaxMessage limits each message that a translation makes.
	MaxMessage int
}

// operations says how each operation is performed, given the client's parameters.
// The extended card is missing, as it is not translated but read.
var operations = map[protocol.Operation]struct {
	perform func(x *exchange, params value) *protocol.Error
	// query names the parameters that HTTP+JSON has in the query (§11.5).
	query []string
}{
	protocol.SendMessage:          {perform: (*exchange).sendMessage},
	protocol.SendStreamingMessage: {perform: (*exchange).streamMessage},
	protocol.GetTask:              {perform: (*exchange).getTask, query: []string{"historyLength"}},
	protocol.ListTasks:            {perform: (*exchange).listTasks, query: listParams},
	protocol.CancelTask:           {perform: (*exchange).cancelTask},
	protocol.SubscribeToTask:      {perform: (*exchange).subscribe},
	protocol.CreatePushConfig:     {perform: (*exchange).createPushConfig},
	protocol.GetPushConfig:        {perform: (*exchange).getPushConfig},
	protocol.ListPushConfigs:      {perform: (*exchange).listPushConfigs, query: []string{"pageSize", "pageToken"}},
	protocol.DeletePushConfig:     {perform: (*exchange).deletePushConfig},
}

// Do implements [upstream.Upstream].
func (u *Upstream) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	call := request.Call
	operation, ok := operations[call.Operation]
	if !ok {
		return protocol.Errorf(protocol.UnsupportedOperation, "%s is not translated", call.Operation)
	}
	x := &exchange{Upstream: u, request: request, call: call, client: to, agentVersion: call.Endpoint.Via.Version, historyLength: unlimited}
	params, err := x.readParams(operation.query)
	if err == nil {
		err = operation.perform(x, params)
	}
	if err != nil && err.FromAgent && err.Reason == protocol.MethodNotFound {
		err = protocol.Errorf(protocol.UnsupportedOperation, "this agent, which speaks A2A %s, does not have %s", x.agentVersion, call.Operation)
		err.FromAgent = true
	}
	return err
}

const unlimited = -1

// exchange is one call of a client. It may take several calls to the agent.
type exchange struct {
	*Upstream
	request      *upstream.Request
	call         *protocol.Call
	client       upstream.Receiver
	agentVersion protocol.Version

	// query holds the query parameters that are not the protocol's. The agent gets
	// them as it would without the bridge.
	query string
	// historyLength is the most messages that the client wants in a task.
	historyLength int
	// replied says that the client has had a result.
	replied bool
}

// forAgent returns a translator from the client's version to the agent's.
func (x *exchange) forAgent() *translator {
	return &translator{
		call: x.call, from: x.call.Version, to: x.agentVersion, historyLength: unlimited,
		out: x.request.Memory.Buffer(buffer.Request, x.MaxMessage),
	}
}

// forClient returns a translator from the agent's version to the client's.
func (x *exchange) forClient() *translator {
	return &translator{
		call: x.call, from: x.agentVersion, to: x.call.Version, isResponse: true, historyLength: x.historyLength,
		out: x.request.Memory.Buffer(buffer.Response, x.MaxMessage),
	}
}

// framingRoom is about what a translation adds to a message of ordinary shape.
const framingRoom = 256

// ask makes one call to the agent. writeParams writes the members of its
// parameters, and onResult takes each result. The client's parameters are freed
// before the agent is called, so only the first call can use them.
func (x *exchange) ask(op protocol.Operation, writeParams func(*translator), onResult func(value) *protocol.Error) *protocol.Error {
	t := x.forAgent()
	defer t.out.Release()
	r, native, err := x.agentRequest(op, t, writeParams)
	if err != nil {
		return err
	}
	x.request.Body.Release()

	return upstream.Ask(x.Agent, upstream.Question{
		Request: upstream.Request{Call: native, HTTP: r, Body: &t.out, Memory: x.request.Memory, OnSend: x.request.OnSend},
		OnResult: func(result []byte, header http.Header) *protocol.Error {
			if activated := header[x.agentVersion.ExtensionsHeader()]; activated != nil && !x.replied {
				x.client.Header()[x.call.Version.ExtensionsHeader()] = activated
			}
			return onResult(result)
		},
	})
}

// relay performs an operation that is one call to the agent.
func (x *exchange) relay(writeParams func(*translator), writeResult func(*translator, value)) *protocol.Error {
	return x.ask(x.call.Operation, writeParams, func(result value) *protocol.Error { return x.reply(result, writeResult) })
}

// reply gives the client the translation of one result.
func (x *exchange) reply(result value, writeResult func(*translator, value)) *protocol.Error {
	t := x.forClient()
	defer t.out.Release()
	t.expect(len(result) + framingRoom)
	writeResult(t, result)
	return x.deliver(t)
}

// deliver gives the client what a translator has written.
func (x *exchange) deliver(t *translator) *protocol.Error {
	if err := t.failure(); err != nil {
		return err
	}
	switch {
	case x.call.Binding == protocol.GRPC:
		if err := jsonToProto(&t.out, x.call.Operation, x.request.Memory); errors.Is(err, errTooManyValues) {
			return protocol.Errorf(protocol.InvalidAgentResponse, "the agent's answer %v; use another interface", err).Because(err)
		} else if err != nil {
			return upstream.ResponseMemoryError(err)
		}
	case x.call.Operation.Streams():
		joinLines(t.out.Bytes())
	case x.call.Operation == protocol.ListTasks: // as without the bridge, when the list is the caller's own
		x.client.Header().Set("Cache-Control", "private, no-store")
	}
	x.replied = true
	return x.client.Result(t.out.Bytes())
}

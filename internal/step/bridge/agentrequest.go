package bridge

import (
	"net/http"
	"net/url"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file puts the parameters of a call where the agent's binding has them.

// agentRequest returns the request for one call to the agent, and leaves its body in the
// translator. writeParams writes the members of its parameters.
func (x *exchange) agentRequest(op protocol.Operation, t *translator, writeParams func(*translator)) (*http.Request, *protocol.Call, *protocol.Error) {
	r, native := x.call.Native(x.request.HTTP)
	native.Operation = op
	if op.Streams() {
		r.Header.Set("Accept", "text/event-stream")
	}
	t.expect(x.request.Body.Len() + framingRoom)
	if native.Binding == protocol.JSONRPC {
		r.URL.RawQuery = x.query
		t.write(`{"jsonrpc":"2.0","id":"1","method":"` + native.RPCMethod() + `","params":{`)
		t.string("tenant", x.call.Endpoint.Tenant)
		writeParams(t)
		t.write("}}")
		return r, native, t.failure()
	}

	// The client's other query parameters stay behind: here they could be read as the call's.
	t.write("{")
	writeParams(t)
	t.write("}")
	if t.err != nil {
		return nil, nil, t.failure()
	}
	configID := ""
	if !op.HasRESTBody() {
		var query url.Values
		configID, query = t.urlParams(op)
		r.URL.RawQuery = query.Encode()
		t.out.Release()
	}
	if err := t.failure(); err != nil {
		return nil, nil, err
	}
	return r, native, native.SetRoute(r, configID)
}

// urlParams takes apart the parameters that have been written (§11.5). The task is in the
// path, as the id of a config is.
func (t *translator) urlParams(op protocol.Operation) (configID string, query url.Values) {
	query = url.Values{}
	t.walk("params", t.out.Bytes(), '{', func(quoted, member value) {
		switch name := string(keyOf(quoted)); {
		case name == "pushNotificationConfigId", name == "id" && t.to == protocol.V1 && op.Needs() == protocol.PushNotifications:
			configID = t.scalar(name, member)
		case name != "id" && name != "taskId":
			query.Set(name, t.scalar(name, member))
		}
	})
	return configID, query
}

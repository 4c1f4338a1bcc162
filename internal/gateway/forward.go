package gateway

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// The headers that tell the agent who calls, as net/http spells them.
const (
	callerHeader = "X-A2a-Caller"
	schemeHeader = "X-A2a-Scheme"
	scopesHeader = "X-A2a-Scopes"
	issuerHeader = "X-A2a-Issuer"
)

var identity = []string{"identity"}

// answer serves a call that has been admitted. If it returns an error, nothing
// has been written.
func (q *request) answer() *protocol.Error {
	call := q.Call
	call.Forward(q.r)
	q.setIdentity()

	if call.Operation.Streams() {
		key := q.quotaKey()
		if err := q.Streams.Open(key, q.MaxStreams); err != nil {
			return err
		}
		defer q.Streams.Close(key)
	}
	learns := q.ledger != nil && (call.Operation.Sends() || call.Operation == protocol.GetTask ||
		call.Operation == protocol.CancelTask || call.Operation == protocol.SubscribeToTask)
	switch {
	case call.Operation == protocol.GetExtendedAgentCard:
		return q.serveExtendedCard()
	case call.Operation == protocol.ListTasks && q.ledger != nil:
		return q.serveOwnTasks()
	case learns || call.Operation.Streams():
		return q.relay(learns)
	}
	return q.forward(q.w)
}

func (q *request) setIdentity() {
	h := q.r.Header
	for name := range h {
		// CGI-style servers read X_A2A_Caller as the same header.
		if len(name) == len(callerHeader) && (name[0] == 'X' || name[0] == 'x') {
			switch http.CanonicalHeaderKey(dashes.Replace(name)) {
			case callerHeader, schemeHeader, scopesHeader, issuerHeader:
				delete(h, name)
			}
		}
	}
	if q.Caller.Anonymous() {
		return
	}
	values := []string{wire.Escape(q.Caller.Name, ""), wire.Escape(q.Caller.Scheme, ""), wire.Escape(q.Caller.Issuer, ""), ""}
	h[callerHeader], h[schemeHeader] = values[0:1:1], values[1:2:2]
	if q.Caller.Issuer != "" {
		h[issuerHeader] = values[2:3:3]
	}
	if len(q.Caller.Scopes) > 0 {
		scopes := make([]string, len(q.Caller.Scopes))
		for i, scope := range q.Caller.Scopes {
			scopes[i] = wire.Escape(scope, "")
		}
		values[3] = strings.Join(scopes, " ")
		h[scopesHeader] = values[3:]
	}
}

var dashes = strings.NewReplacer("_", "-", ".", "-")

// forward sends the call to the agent, and its answer to w.
func (q *request) forward(w http.ResponseWriter) *protocol.Error {
	if q.bridged() {
		q.translate(w, q.r, q.body.Bytes(), q.next)
		return nil
	}
	length := len(q.body.Bytes())
	body := q.body.Reader() // frees a large body once it is sent, not when a stream ends
	defer body.Close()
	return q.pass(w, q.r, body, length)
}

func (q *request) bridged() bool { return q.Call.Endpoint.Via != nil }

// translate has the bridge answer, which it always does.
func (q *request) translate(w http.ResponseWriter, r *http.Request, body []byte, next Next) {
	if err := q.bridge.Serve(w, r, q.Call, body, next); err != nil {
		q.Err = err
	}
}

// send passes on a request of the gateway's own making.
func (q *request) send(w http.ResponseWriter, r *http.Request, body []byte) *protocol.Error {
	return q.pass(w, r, io.NopCloser(bytes.NewReader(bytes.Clone(body))), len(body))
}

func (q *request) pass(w http.ResponseWriter, r *http.Request, body io.ReadCloser, length int) *protocol.Error {
	if length == 0 {
		body = http.NoBody
	}
	r.Body, r.ContentLength, r.TransferEncoding = body, int64(length), nil
	delete(r.Header, "Content-Length")
	if err := q.next(w, r); err != nil {
		return protocol.Unreachable(err)
	}
	return nil
}

// askPlain asks the agent for an answer that the gateway can read.
func askPlain(h http.Header, binding protocol.Binding) {
	h["Accept-Encoding"] = identity
	if binding == protocol.GRPC {
		h["Grpc-Accept-Encoding"] = identity
	}
}

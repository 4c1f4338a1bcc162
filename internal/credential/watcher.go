package credential

import (
	"bytes"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// maxRefusalSize is the most that is read of a response which refuses a credential.
const maxRefusalSize = 64 << 10

// watcher passes a response on, unless that refuses the credential. Each binding has its
// own way to say so, and two of them say it after the header. So the header waits for the
// first message, except in a stream whose client has to hear of it at once.
type watcher struct {
	upstream.Receiver
	call       *protocol.Call
	credential *agentauth.Credential
	// ownHeader is the receiver's header as it was before the response.
	ownHeader http.Header
	// onBegin is called once the call can no longer be repeated.
	onBegin func()

	head upstream.Head
	// refusal says how the agent has refused the credential, if it has.
	refusal string
	// accepted says that a message has shown the contrary.
	accepted  bool
	discarded int

	mu      sync.Mutex // against Flush
	begun   bool       // the receiver has been given the header
	flushes bool       // it is to be flushed when it has
}

func newWatcher(to upstream.Receiver, call *protocol.Call, credential *agentauth.Credential, onBegin func()) *watcher {
	return &watcher{Receiver: to, call: call, credential: credential, ownHeader: maps.Clone(to.Header()), onBegin: onBegin}
}

func refusedBy(credential *agentauth.Credential, status int, header http.Header) bool {
	return status == http.StatusUnauthorized || credential.RefusedBy != nil && credential.RefusedBy(status, header)
}

func (w *watcher) Begin(head upstream.Head) {
	w.head = head
	// The agent's challenge is for the gateway, and would mislead a client.
	delete(w.Header(), "Www-Authenticate")
	switch {
	case refusedBy(w.credential, head.Status, w.Header()):
		w.refusal = "HTTP status " + strconv.Itoa(head.Status)
	case w.checkGRPCStatus():
	case head.Framing == upstream.Events || w.call.StreamsRequest():
		w.begin()
	}
}

// checkGRPCStatus reports whether the response's gRPC status refuses the credential.
func (w *watcher) checkGRPCStatus() bool {
	if w.call.Binding == protocol.GRPC && upstream.GRPCField(w.Header(), "Grpc-Status") == strconv.Itoa(int(codes.Unauthenticated)) {
		w.refusal = "gRPC status 16"
	}
	return w.refusal != ""
}

func (w *watcher) Relay(m upstream.Message) *protocol.Error {
	if w.refusal == "" && !w.accepted {
		if w.accepted = !w.isRPCRefusal(m); w.accepted {
			w.begin()
		} else {
			w.refusal = "JSON-RPC error " + string(unauthenticatedCode)
		}
	}
	if w.accepted {
		return w.Receiver.Relay(m)
	}
	// Reading a refusal to its end keeps the connection for the next attempt.
	if w.discarded += len(m.Wire); w.discarded > maxRefusalSize {
		return protocol.Unreadable(errors.New("the refusal does not end"))
	}
	return nil
}

var unauthenticatedCode = []byte("-31401")

// isRPCRefusal reports whether the first message is the JSON-RPC error for a missing or
// wrong credential, which a2a-go sends with HTTP status 200.
func (w *watcher) isRPCRefusal(m upstream.Message) bool {
	if w.call.Binding != protocol.JSONRPC || len(m.Wire) > maxRefusalSize || !bytes.Contains(m.Wire, unauthenticatedCode) {
		return false
	}
	data := m.Wire
	if w.head.Framing == upstream.Events {
		for data = range wire.DataLines(m.Wire) {
			break
		}
	}
	return upstream.AgentError(w.call, http.StatusOK, nil, data).Reason == protocol.Unauthenticated
}

func (w *watcher) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.flushes = true; w.begun {
		w.Receiver.Flush()
	}
}

func (w *watcher) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.begun {
		return
	}
	w.begun = true
	w.onBegin()
	if w.Receiver.Begin(w.head); w.flushes {
		w.Receiver.Flush()
	}
}

// end gives the receiver a complete response that had no message. If the receiver gets no
// response at all, its header is put back.
func (w *watcher) end(complete bool) {
	header := w.Header()
	if complete && !w.accepted && w.refusal == "" && !w.checkGRPCStatus() && !w.begun {
		w.flushes = false // or a gRPC status would no longer end the response
		upstream.JoinTrailers(header)
		w.begin()
	}
	if !w.begun {
		clear(header)
		maps.Copy(header, w.ownHeader)
	}
}

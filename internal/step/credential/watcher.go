package credential

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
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
	ownHeader upstream.SavedHeader
	// onBegin is called once the call can no longer be repeated.
	onBegin func()

	head upstream.Head
	// refusal says how the agent has refused the credential, if it has.
	refusal string
	// refusedByStatus says that it has done so with an HTTP status.
	refusedByStatus bool
	// accepted says that a message has shown the contrary.
	accepted  bool
	discarded int

	mu      sync.Mutex // against Flush
	begun   bool       // the receiver has been given the header
	flushes bool       // it is to be flushed when it has
}

func newWatcher(to upstream.Receiver, call *protocol.Call, credential *agentauth.Credential, onBegin func()) *watcher {
	return &watcher{Receiver: to, call: call, credential: credential, ownHeader: upstream.SaveHeader(to.Header()), onBegin: onBegin}
}

func refusedBy(credential *agentauth.Credential, status int, header http.Header) bool {
	return status == http.StatusUnauthorized || credential.RefusedBy != nil && credential.RefusedBy(status, header)
}

// mayHaveRun reports whether the agent may have acted on a call whose credential it has
// refused. An HTTP status says that the request was not applied (RFC 9110 §15.5.2). A JSON-RPC
// error or a gRPC status may come from the agent's own code, after part of its work.
func (w *watcher) mayHaveRun() bool { return !w.refusedByStatus && !w.call.Operation.ReadOnly() }

func (w *watcher) Begin(head upstream.Head) {
	w.head = head
	// The agent's challenge is for the gateway, and would mislead a client.
	delete(w.Header(), "Www-Authenticate")
	switch {
	case refusedBy(w.credential, head.Status, w.Header()):
		w.refusal, w.refusedByStatus = "HTTP status "+strconv.Itoa(head.Status), true
	case w.checkGRPCStatus():
	case head.Framing == upstream.Events || w.call.StreamsRequest():
		w.begin()
	}
}

// checkGRPCStatus notes a gRPC status that refuses the credential, and reports whether there is any refusal.
func (w *watcher) checkGRPCStatus() bool {
	if w.refusal == "" && w.call.Binding == protocol.GRPC && upstream.GRPCField(w.Header(), "Grpc-Status") == strconv.Itoa(int(codes.Unauthenticated)) {
		w.refusal = "gRPC status 16"
	}
	return w.refusal != ""
}

func (w *watcher) Receive(reply upstream.Reply) *protocol.Error {
	isRPC := w.call.Binding == protocol.JSONRPC
	switch {
	case w.refusal != "":
		// Reading a refusal to its end keeps the connection for the next attempt.
		w.discarded += len(reply.Wire)
		if w.discarded > maxRefusalSize {
			return protocol.Unreadable(errors.New("the refusal does not end"))
		}
		return nil
	case isRPC && !w.accepted && reply.Failure.AgentReason() == protocol.Unauthenticated: // a2a-go sends it with HTTP status 200
		w.refusal = "JSON-RPC error -31401"
		return nil
	}
	w.accepted = w.accepted || !isRPC || reply.Message != nil
	w.begin()
	return w.Receiver.Receive(reply)
}

func (w *watcher) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushes = true
	if w.begun {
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
	w.Receiver.Begin(w.head)
	if w.flushes {
		w.Receiver.Flush()
	}
}

// end gives the receiver what is left of a complete response. If the receiver gets no
// response at all, its header is put back.
func (w *watcher) end(complete bool) {
	if complete && !w.accepted && !w.checkGRPCStatus() && !w.begun {
		w.flushes = false // or a gRPC status would no longer end the response
		joinTrailers(w.Header())
		w.begin()
	}
	if !w.begun {
		w.ownHeader.Restore(w.Header())
	}
}

// joinTrailers moves the trailers of a response that has not been sent into its header,
// which makes a gRPC status a trailers-only response.
func joinTrailers(header http.Header) {
	delete(header, "Trailer")
	for name, values := range header {
		if plain, isTrailer := strings.CutPrefix(name, http.TrailerPrefix); isTrailer {
			delete(header, name)
			header[plain] = values
		}
	}
}

package bridge

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// exchange is one bridged call. It is the round tripper of the SDK's transport.
type exchange struct {
	call      *protocol.Call
	native    *protocol.Call // the same call, as the agent gets it
	request   *http.Request  // to the agent, without a body
	next      Next
	maxAnswer int64
	cancel    context.CancelFunc
	// cancelMetadata is from the body of a REST cancel, which the SDK's handler
	// does not read.
	cancelMetadata map[string]any
	historyLength  *int // as the client asked for it

	decoded   atomic.Bool // the SDK's handler has understood the call
	failure   atomic.Pointer[protocol.Error]
	activated atomic.Pointer[[]string] // the extensions that the agent confirms

	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// close cancels the agent's request and waits for the next handler, which must
// not outlive the request that it belongs to.
func (x *exchange) close() {
	x.mu.Lock()
	x.closed = true
	x.mu.Unlock()
	x.cancel()
	x.running.Wait()
}

// fail records why the call failed, and returns that for the SDK's handler.
func (x *exchange) fail(err error) error {
	failure, ok := errors.AsType[*protocol.Error](err)
	if typed, isAgents := errors.AsType[*a2a.Error](err); isAgents && !ok {
		failure = protocol.Errorf(protocol.Reason(a2a.ErrorReason(typed)), "%s", typed.Error())
	} else if !ok {
		// The SDK's text may quote the answer, which is no business of the log.
		text, _, _ := strings.Cut(err.Error(), ":")
		failure = protocol.Unreadable(errors.New(text))
	}
	if failure.Reason == protocol.MethodNotFound {
		failure = protocol.Errorf(protocol.UnsupportedOperation, "this agent, which speaks A2A %s, does not have %s", x.native.Version, x.call.Operation)
	}
	x.failure.CompareAndSwap(nil, failure)
	return x.call.Status(x.failure.Load()).Err()
}

// unfit is the error for a call that passed the gates, but not the SDK's decoder.
func (x *exchange) unfit() *protocol.Error {
	return protocol.Errorf(protocol.InvalidParams, "the parameters do not fit %s, or hold a part that cannot be translated", x.call.Operation).
		Because(errors.New("the bridge could not decode the call"))
}

// RoundTrip runs the next handler, and returns its answer as it is written.
func (x *exchange) RoundTrip(sdk *http.Request) (*http.Response, error) {
	r := x.request.Clone(sdk.Context())
	r.Body, r.ContentLength = sdk.Body, sdk.ContentLength
	streams := strings.Contains(sdk.Header.Get("Accept"), "text/event-stream")
	if streams {
		r.Header.Set("Accept", "text/event-stream")
	}
	body, pipe := io.Pipe() // unbuffered, so a slow client slows the agent
	w := &agentWriter{header: http.Header{}, pipe: pipe, ready: make(chan struct{})}

	x.mu.Lock()
	if x.closed {
		x.mu.Unlock()
		return nil, protocol.Unreachable(context.Canceled)
	}
	x.running.Go(func() {
		defer context.AfterFunc(r.Context(), func() { _ = body.CloseWithError(protocol.Unreachable(context.Canceled)) })()
		w.serve(x.next, r)
	})
	x.mu.Unlock()

	if <-w.ready; w.status == 0 {
		return nil, w.err
	}
	if activated := w.sent[x.native.Version.ExtensionsHeader()]; activated != nil {
		x.activated.Store(&activated)
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}}
	if streams && w.status == http.StatusOK && strings.HasPrefix(strings.ToLower(w.sent.Get("Content-Type")), "text/event-stream") {
		response.Body = &eventReader{Closer: body, exchange: x, source: bufio.NewReader(body)}
		return response, nil
	}

	defer body.Close()
	answer, err := x.readWhole(body, w.status, w.sent)
	if err != nil {
		return nil, err
	}
	if streams { // a lone result counts as a stream of one
		answer = asEvent(answer)
	}
	response.Body = io.NopCloser(bytes.NewReader(answer))
	return response, nil
}

// agentWriter pipes what the next handler writes.
type agentWriter struct {
	header http.Header
	pipe   *io.PipeWriter

	ready  chan struct{} // closed once the following are set
	status int
	sent   http.Header
	err    error
}

func (w *agentWriter) serve(next Next, r *http.Request) {
	var err error
	defer func() {
		if cause := recover(); cause != nil { // how a proxy reports a broken answer
			err = fmt.Errorf("the answer broke off: %v", cause)
		}
		if err == nil {
			w.WriteHeader(http.StatusOK)
			_ = w.pipe.Close()
			return
		}
		if _, typed := errors.AsType[*protocol.Error](err); !typed {
			err = protocol.Unreachable(err)
		}
		_ = w.pipe.CloseWithError(err)
		if w.status == 0 {
			w.err = err
			close(w.ready)
		}
	}()
	err = next(w, r)
}

func (w *agentWriter) Header() http.Header { return w.header }

func (w *agentWriter) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status, w.sent = status, w.header.Clone()
		close(w.ready)
	}
}

func (w *agentWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.pipe.Write(p)
}

func (w *agentWriter) Flush() {}

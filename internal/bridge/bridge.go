// Package bridge serves calls in a binding or version that the agent does not
// speak, by way of its JSON-RPC interface.
//
// a2a-go's server handlers decode the client's call, and its client transports
// encode the agent's. The transports' HTTP client does not dial: it runs the
// next handler, so all that is configured there applies.
package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/log"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// Next passes a request on to the agent.
type Next = func(http.ResponseWriter, *http.Request) error

// Bridge translates calls. It holds no state between them.
type Bridge struct {
	rpc, rpc03, rest, grpc http.Handler
	maxAnswer              int64
}

var silent = slog.New(slog.DiscardHandler) // what matters comes back as an error

// New returns a bridge for requests and answers of up to so many bytes. A stream
// whose first event takes longer than keepalive, unless that is 0, starts without.
func New(maxRequest, maxAnswer int, keepalive time.Duration) *Bridge {
	starts := a2asrv.WithTransportKeepAlive(keepalive)
	return &Bridge{
		rpc: a2asrv.NewJSONRPCHandler(agent{}, starts), rpc03: a2av0.NewJSONRPCHandler(agent{}, starts), rest: a2asrv.NewRESTHandler(agent{}, starts),
		grpc: newGRPCServer(maxRequest), maxAnswer: int64(maxAnswer),
	}
}

// Serve answers a forwarded call whose endpoint has a Via. It has always
// answered when it returns. The error is one that it answered with and that
// did not come from the agent.
func (b *Bridge) Serve(w http.ResponseWriter, r *http.Request, call *protocol.Call, body []byte, next Next) *protocol.Error {
	ctx, cancel := context.WithCancel(log.AttachLogger(r.Context(), silent))
	x := &exchange{call: call, next: next, maxAnswer: b.maxAnswer, cancel: cancel}
	x.request, x.native = call.Native(r)
	defer x.close()
	out := &clientWriter{w: w, exchange: x}

	r = r.Clone(context.WithValue(ctx, exchangeKey{}, x))
	body, err := normaliseRequest(r, call, body)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	if err == nil && call.Binding == protocol.REST && call.Operation == protocol.CancelTask && len(body) > 0 {
		var params a2a.CancelTaskRequest
		err = json.Unmarshal(body, &params)
		x.cancelMetadata = params.Metadata
	}
	if err != nil {
		refusal := protocol.Errorf(protocol.InvalidParams, "the parameters do not fit %s: %.200v", call.Operation, err)
		call.WriteError(w, refusal)
		return refusal
	}
	if b.run(out, r, body, x); !x.decoded.Load() {
		x.failure.Store(x.unfit())
	}

	failure := x.failure.Load()
	switch {
	case call.Binding == protocol.GRPC: // its server has sent the status
	case failure == nil:
		out.start()
	case out.started:
		call.EndStream(w, failure)
	default:
		call.WriteError(w, failure)
	}
	if failure == nil || failure.Cause == nil {
		return nil
	}
	return failure
}

func (b *Bridge) run(w http.ResponseWriter, r *http.Request, body []byte, x *exchange) {
	var ignored error
	defer x.rescue(&ignored)
	switch e := x.call.Endpoint; {
	case e.Binding == protocol.GRPC:
		b.grpc.ServeHTTP(w, r)
	case e.Binding == protocol.REST:
		prefix := strings.TrimSuffix(e.Path, "/")
		if e.Tenant != "" {
			prefix += "/" + url.PathEscape(e.Tenant)
		}
		r.URL.RawPath = strings.TrimPrefix(r.URL.EscapedPath(), prefix)
		r.URL.Path, _ = url.PathUnescape(r.URL.RawPath) // it was escaped just now
		b.rest.ServeHTTP(w, r)
	case e.Version == protocol.V03 && direct03[x.call.Operation] != nil:
		if result, err := direct03[x.call.Operation](r.Context(), body); err != nil {
			_ = x.fail(err)
		} else {
			x.call.WriteResult(w, result)
		}
	case e.Version == protocol.V03:
		b.rpc03.ServeHTTP(w, r)
	default:
		b.rpc.ServeHTTP(w, r)
	}
}

// rescue turns a panic into the call's failure. The SDK's conversions assume
// well-formed input, which neither side has promised.
func (x *exchange) rescue(err *error) {
	if cause := recover(); cause != nil {
		*err = x.fail(protocol.Unreadable(fmt.Errorf("translation failed: %.300v", cause)))
	}
}

// clientWriter keeps a2a-go's JSON handlers from writing errors, since some of
// their shapes are not understood by every client. It holds the header back so
// that Serve can still write the right one.
type clientWriter struct {
	w        http.ResponseWriter
	exchange *exchange
	status   int
	started  bool
}

func (c *clientWriter) Header() http.Header { return c.w.Header() }

func (c *clientWriter) WriteHeader(status int) { c.status = status }

func (c *clientWriter) start() {
	if c.started {
		return
	}
	c.started = true
	if activated := c.exchange.activated.Load(); activated != nil {
		c.w.Header()[c.exchange.call.Version.ExtensionsHeader()] = *activated
	}
	delete(c.w.Header(), "Connection")
	c.w.WriteHeader(max(c.status, http.StatusOK))
}

func (c *clientWriter) muted() bool {
	// A stream's failure is never given to the handler, so what it still writes
	// are the events that came before.
	x := c.exchange
	return x.call.Binding != protocol.GRPC && (!x.decoded.Load() || !x.call.Operation.Streams() && x.failure.Load() != nil)
}

func (c *clientWriter) Write(p []byte) (int, error) {
	// Once a stream has started, the gateway keeps it alive.
	if c.muted() || c.started && c.exchange.call.Binding != protocol.GRPC && bytes.HasPrefix(p, []byte(":")) {
		return len(p), nil
	}
	c.start()
	n, err := c.w.Write(p)
	if err != nil {
		c.exchange.cancel() // the gRPC server would not notice
	}
	return n, err
}

func (c *clientWriter) Flush() {
	if !c.muted() {
		c.start()
		_ = http.NewResponseController(c.w).Flush() // a lost client shows in the next Write
	}
}

package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream/mask"
	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Next is the HTTP handler that leads to the agent. If it returns an error, it has
// written nothing. A [protocol.Error] is its refusal of the request, and any other
// error a failure to get the agent's response. If the response breaks off, it
// panics with [http.ErrAbortHandler].
type Next = func(http.ResponseWriter, *http.Request) error

// ErrNotSent is wrapped by an error of [Next] if the agent is sure not to have
// got the request.
var ErrNotSent = errors.New("the request was not sent")

// ErrNoDescriptor is [ErrNotSent] for a process that could not open a connection, as it has too many files open.
var ErrNoDescriptor = fmt.Errorf("%w, as the gateway has run out of file descriptors", ErrNotSent)

// ErrEnded is the cause with which the gateway cancels a stream that may not go on. A proxy
// takes it for a client that has left, and so does not hold it against the agent.
var ErrEnded = fmt.Errorf("the gateway has ended the stream: %w", context.Canceled)

// StatusClientLeft is the status by which Caddy's proxy tells of a request that was cancelled.
const StatusClientLeft = 499

// errNoHandler takes the place of the empty 200 that Caddy sends if no handler answers.
var errNoHandler = errors.New("no handler after `a2a` answered the call; it needs a `reverse_proxy` whose matcher takes this path and binding")

var errBrokeOff = errors.New("the response broke off")

// Proxy is the Upstream that all others end in. It serves one client request.
type Proxy struct {
	Next Next

	mayHaveActed bool
}

// MayHaveActed reports whether the agent may have got a request that changes something.
func (p *Proxy) MayHaveActed() bool { return p.mayHaveActed }

// outlinedSizes is how many times MaxMessage is read at most, for the sake of an outline.
const outlinedSizes = 8

// Do implements [Upstream].
func (p *Proxy) Do(request *Request, to Receiver) *protocol.Error {
	r := request.HTTP
	// The gateway can neither read a compressed stream nor add to one.
	if request.ReadsResponse || request.Call.Operation.Streams() {
		mask.AskForPlainResponse(r.Header)
	}
	if own := request.Call.Endpoint.Query; own != "" {
		r.URL.RawQuery = withOwnQuery(own, r.URL.RawQuery)
	}
	request.Message.Release()
	var body *buffer.Reader
	if request.Body != nil {
		r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, int64(request.Body.Len()), nil
		delete(r.Header, "Content-Length")
		if r.ContentLength > 0 {
			body = request.Body.Reader(request.OnSend) // frees a large body once it is sent, not when a stream ends
			defer body.Close()
			r.Body = body
		}
	}

	w := &response{Request: request, to: to, header: to.Header()}
	w.pending = request.Memory.Buffer(buffer.Response, request.MaxMessage)
	w.joined = request.Memory.Buffer(buffer.Response, request.MaxMessage)
	defer w.release()
	err := p.send(w, r, request.Route, body)
	if err == nil && w.head.Status == 0 {
		err = errNoHandler
	}
	reached := w.head.Status != 0 || !errors.Is(err, ErrNotSent) && (body == nil || body.Started())
	if reached && !request.Call.Operation.ReadOnly() {
		p.mayHaveActed = true
	}

	refusal, refused := errors.AsType[*protocol.Error](err)
	switch {
	case w.err != nil: // which is why the handler gave up
		return w.err
	case w.oversized != nil && err != nil:
		return w.oversized.err
	case refused:
		return refusal
	case err != nil:
		return protocol.Unreachable(err)
	}
	return w.end()
}

// A burst of connections can take all descriptors before their calls are refused. A call that has been
// let in waits for one so often and so long. It keeps its place under max_calls meanwhile, so that
// the others are refused, and their connections closed.
const descriptorWaits, descriptorWait = 100, 50 * time.Millisecond

// send tries again for as long as the request has not left, and another attempt may fare better.
func (p *Proxy) send(w *response, r *http.Request, route *replica.Route, body *buffer.Reader) error {
	if route != nil { // It is then one of several, which [Next] knows by its URL.
		r = r.Clone(replica.NewContext(r.Context(), route))
	}
	// Later handlers may change the request.
	unchanged, target, header := *r, *r.URL, make(SavedHeader, 0, usualHeaderValues).with(r.Header)
	for waits := 0; ; {
		err := p.callNext(w, r)
		switch {
		case !errors.Is(err, ErrNotSent) || body != nil && body.Started():
			return err
		case errors.Is(err, ErrNoDescriptor) && waits < descriptorWaits && r.Context().Err() == nil:
			waits++
			time.Sleep(descriptorWait)
			route.Repeat()
		case !route.Retry():
			return err
		}
		r = new(unchanged)
		r.URL, r.Header = new(target), http.Header{}
		header.Restore(r.Header)
	}
}

// callNext turns the abort of a response into an error. An abort before any response
// is not the agent's doing but the operator's, and goes on to close the connection.
func (p *Proxy) callNext(w *response, r *http.Request) (err error) {
	defer func() {
		if panicked := recover(); panicked == http.ErrAbortHandler && w.head.Status != 0 { //nolint:errorlint // as net/http compares it
			err = errBrokeOff
		} else if panicked != nil {
			panic(panicked)
		}
	}()
	return p.Next(w, r)
}

// withOwnQuery returns the query of the agent's interface as it is written, followed by
// the client's parameters. A client cannot replace one of the agent's, which may choose
// among agents or their versions.
func withOwnQuery(own, clients string) string {
	pairs := strings.Split(own, "&")
	owned := len(pairs)
	for pair := range strings.SplitSeq(clients, "&") {
		name := parameterName(pair)
		if pair != "" && !slices.ContainsFunc(pairs[:owned], func(other string) bool { return strings.EqualFold(parameterName(other), name) }) {
			pairs = append(pairs, pair)
		}
	}
	return strings.Join(pairs, "&")
}

// parameterName returns the name in a pair as the most lenient server reads it.
func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	name, _ = url.QueryUnescape(name)   // a client's malformed query has been refused
	name, _, _ = strings.Cut(name, "[") // Express reads a[]=1 as a
	return name
}

package bridge

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/wire"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// readWhole returns a JSON-RPC answer that holds a result. It finds errors
// itself: agents send them with any status, and as plain JSON where a stream is
// due, and the SDK's transports would lose their type.
func (x *exchange) readWhole(body io.Reader, status int, header http.Header) ([]byte, error) {
	answer, err := io.ReadAll(io.LimitReader(body, x.maxAnswer+1))
	if err != nil {
		return nil, err
	} else if int64(len(answer)) > x.maxAnswer {
		return nil, x.tooLarge()
	}
	if refusal := httpRefusal(status, header); refusal != nil {
		return nil, refusal
	}
	result, err := x.native.Result(answer)
	switch {
	case err == nil && result == nil:
		return nil, protocol.ReadRPCError(answer)
	case status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout:
		return nil, protocol.Unreachable(fmt.Errorf("HTTP status %d", status))
	case status/100 != 2:
		return nil, protocol.Unreadable(fmt.Errorf("HTTP status %d without a JSON-RPC error", status))
	case err != nil && x.call.Operation != protocol.DeletePushConfig: // some answer that with no result at all
		return nil, protocol.Unreadable(err)
	}
	return x.normaliseAnswer(answer)
}

// httpRefusal returns the errors that JSON-RPC leaves to HTTP (§3.3.2), or nil.
func httpRefusal(status int, header http.Header) *protocol.Error {
	reason, ok := map[int]protocol.Reason{
		http.StatusUnauthorized: protocol.Unauthenticated, http.StatusForbidden: protocol.Unauthorized,
		http.StatusRequestEntityTooLarge: protocol.TooLarge, http.StatusTooManyRequests: protocol.RateLimited,
	}[status]
	if !ok {
		return nil
	}
	refusal := protocol.Errorf(reason, "the agent refused the call: %s", http.StatusText(status))
	refusal.Challenges = header["Www-Authenticate"]
	seconds, _ := strconv.ParseUint(header.Get("Retry-After"), 10, 16) // no hint is better than a wrong one
	return refusal.Retry(time.Duration(seconds) * time.Second)
}

func (x *exchange) tooLarge() error {
	return protocol.Unreadable(fmt.Errorf("the answer is larger than %d bytes", x.maxAnswer))
}

func (x *exchange) normaliseAnswer(answer []byte) ([]byte, error) {
	answer, err := normalise(answer, x.native.Version)
	if err != nil {
		return nil, protocol.Unreadable(errors.New("the answer is no JSON, or a field has a value of the wrong form"))
	}
	return answer, nil
}

func asEvent(line []byte) []byte { return slices.Concat([]byte("data: "), line, []byte("\n\n")) }

// eventReader passes on the agent's events, normalised. The SDK's own reader
// would take any text for a stream without events.
type eventReader struct {
	io.Closer
	exchange *exchange
	source   *bufio.Reader
	events   wire.Events
	ready    bytes.Reader
}

func (e *eventReader) Read(p []byte) (int, error) {
	for e.ready.Len() == 0 {
		event, err := e.next()
		if err != nil {
			return 0, err
		}
		data, err := wire.EventData(event)
		if err != nil {
			return 0, protocol.Unreadable(err)
		}
		if len(data) == 0 {
			continue
		}
		if data, err = e.exchange.normaliseAnswer(data); err != nil {
			return 0, err
		}
		e.ready.Reset(asEvent(data))
	}
	return e.ready.Read(p)
}

// next returns one event. The last one may lack its end.
func (e *eventReader) next() (event []byte, _ error) {
	for ended := false; !ended; {
		if _, err := e.source.Peek(1); errors.Is(err, io.EOF) && len(event) > 0 {
			break
		} else if err != nil {
			return nil, err
		}
		arrived, _ := e.source.Peek(e.source.Buffered())
		var n int
		n, ended = e.events.Next(arrived)
		if event = append(event, arrived[:n]...); int64(len(event)) > e.exchange.maxAnswer {
			return nil, e.exchange.tooLarge()
		}
		_, _ = e.source.Discard(n) // they are buffered
	}
	return event, nil
}

package gateway

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// bodyTimeout is how long a body may take to arrive, and so hold its memory.
const bodyTimeout = 2 * time.Minute

// cheapBody is the size up to which a body is read even if its call will be refused. Reading
// it costs less than asking the rules twice, and the refusal can then carry the request's
// JSON-RPC id, or be an MCP tool error that a model gets to read.
const cheapBody = 32 << 10

// receiveBody reads the request's body whole, unless a rule refuses it unseen.
func (x *exchange) receiveBody(r *http.Request) *protocol.Error {
	err := x.applyRules(rules.OnArrival)
	hasTooManyCalls := err != nil && err.Reason == protocol.RateLimited
	if err == nil {
		err = x.fillBody(r)
	}
	if err != nil {
		abandonBody(r, x.client.Header(), hasTooManyCalls)
	}
	return err
}

// abandonBody prepares the response to a request whose body is not going to be read.
func abandonBody(r *http.Request, response http.Header, hasTooManyCalls bool) {
	// An HTTP/1 server would wait for more of the body before it answers. An HTTP/2 server would take
	// requests faster than they can be refused; this has it finish those that it has, and take no more.
	if r.ProtoMajor == 1 || r.ProtoMajor == 2 && hasTooManyCalls {
		response.Set("Connection", "close")
	}
	if r.ProtoMajor > 1 {
		_ = r.Body.Close() // which frees what has arrived of it, while the refusal waits to be sent
	}
}

func (x *exchange) fillBody(r *http.Request) *protocol.Error {
	if x.record.Call.StreamsRequest() {
		r.Body = http.MaxBytesReader(nil, r.Body, int64(x.gateway.MaxBody))
		return nil
	}
	if r.ContentLength < 0 || r.ContentLength > cheapBody {
		if refusal := x.applyRules(rules.BeforeBody); refusal != nil {
			return refusal
		}
	}
	return x.readBody(r)
}

func (x *exchange) readBody(r *http.Request) *protocol.Error {
	limit := x.gateway.MaxBody
	x.body = x.memory.Buffer(buffer.Request, limit)
	x.request.Body = &x.body
	return readWhole(r, &x.body, limit)
}

// readWhole fills a buffer of that limit with a request's body.
func readWhole(r *http.Request, body *buffer.Buffer, limit int) *protocol.Error {
	if r.ContentLength == 0 {
		return nil
	}
	err := body.Fill(&timedReader{r.Body, time.Now().Add(bodyTimeout)}, r.ContentLength)
	if err == nil {
		// The proxy writes its own. Without this one, a usual header has room for the gateway's fields.
		delete(r.Header, "Content-Length")
		return nil
	}
	body.Release()
	_, limitedByCaddy := errors.AsType[*http.MaxBytesError](err)
	switch {
	case errors.Is(err, buffer.ErrNoRoom) || errors.Is(err, buffer.ErrOverShare):
		return upstream.RequestError(err)
	case errors.Is(err, buffer.ErrTooLarge):
		return overMaxBody(limit)
	case limitedByCaddy:
		return protocol.Errorf(protocol.TooLarge, "the body is too large; send large files by URL").Because(err)
	}
	return protocol.Errorf(protocol.InvalidRequest, "the body did not arrive whole, or not in time").Because(err)
}

func overMaxBody(limit int) *protocol.Error {
	return protocol.Errorf(protocol.TooLarge, "the body is larger than %s; send large files by URL", humanize.IBytes(uint64(limit))) //nolint:gosec // positive
}

// timedReader ends a body that trickles. One that stalls is ended by the
// server's own idle timeout.
type timedReader struct {
	io.Reader
	deadline time.Time
}

func (t *timedReader) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err == nil && time.Now().After(t.deadline) {
		err = errors.New("the body took too long")
	}
	return n, err
}

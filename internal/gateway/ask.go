package gateway

import (
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/buffer"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// capture keeps an answer that is for the gateway's own eyes.
type capture struct {
	header http.Header
	status int
	body   buffer.Buffer
	err    error
}

func (c *capture) Header() http.Header { return c.header }

func (c *capture) WriteHeader(status int) {
	if c.status < http.StatusOK {
		c.status = status
	}
}

func (c *capture) Write(p []byte) (n int, err error) {
	c.WriteHeader(http.StatusOK)
	if n, err = c.body.Write(p); err != nil {
		c.err = err
	}
	return n, err
}

func (*capture) Flush() {}

// ask runs send, and returns the result in its answer. The result is nil if the
// agent answered with an error. The caller releases the answer's body.
func (q *request) ask(call *protocol.Call, send func(http.ResponseWriter) *protocol.Error) (answer *capture, result []byte, err *protocol.Error) {
	answer = &capture{header: http.Header{}, body: q.Budget.New(q.maxAnswer)}
	func() {
		defer func() {
			if panicked := recover(); panicked == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
				err = protocol.Unreachable(errors.New("the answer broke off"))
			} else if panicked != nil {
				answer.body.Release()
				panic(panicked)
			}
		}()
		err = send(answer)
	}()
	switch {
	case answer.err != nil:
		return answer, nil, bufferFailure(answer.err)
	case err != nil || answer.status >= http.StatusMultipleChoices:
		return answer, nil, err
	}
	result, unreadable := call.Result(answer.body.Bytes())
	if status := answer.grpcField("Grpc-Status"); call.Binding == protocol.GRPC && unreadable == nil {
		if status != nil && status[0] != "0" {
			return answer, nil, nil
		} else if result == nil {
			unreadable = errors.New("the answer holds neither a message nor an error")
		}
	}
	if unreadable != nil {
		return answer, nil, protocol.Unreadable(unreadable)
	}
	return answer, result, nil
}

// grpcField finds a field that may have come as a header or as a trailer.
func (c *capture) grpcField(name string) []string {
	if values := c.header[http.TrailerPrefix+name]; values != nil {
		return values
	}
	return c.header[name]
}

// replay passes the agent's own error on to the client.
func (c *capture) replay(w http.ResponseWriter) {
	header := maps.Clone(c.header)
	for name, values := range c.header {
		if trailer, ok := strings.CutPrefix(name, http.TrailerPrefix); ok || name == "Trailer" {
			delete(header, name)
			if ok {
				header[trailer] = values
			}
		}
	}
	maps.Copy(w.Header(), header)
	w.WriteHeader(max(c.status, http.StatusOK))
	if c.grpcField("Grpc-Status") == nil { // else it goes as trailers-only
		_, _ = w.Write(c.body.Bytes()) // a client that has left needs no answer
	}
}

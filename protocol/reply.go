package protocol

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// WriteError writes e as the response, in the shape that the call's binding and version
// define. Nothing may have been written to w before.
func (c *Call) WriteError(w http.ResponseWriter, e *Error) {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	delete(h, "Content-Length")
	delete(h, "Content-Encoding")
	if len(e.Challenges) > 0 {
		h["Www-Authenticate"] = e.Challenges
	}
	if e.RetryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int((e.RetryAfter+time.Second-1)/time.Second)))
	}
	if e.compressed {
		h.Set("Grpc-Accept-Encoding", "identity")
	}
	if c.Binding == GRPC { // trailers-only
		h.Set("Content-Type", mediaGRPC)
		c.setGRPCStatus(h, "", e)
		w.WriteHeader(http.StatusOK)
		return
	}

	if e.allow != "" {
		h.Set("Allow", e.allow)
	}
	mapped, body, mediaType, httpStatus := e.codes(), c.errorJSON(e), mediaJSON, http.StatusOK
	if c.Binding != JSONRPC || mapped.keepsHTTPStatus {
		httpStatus = mapped.http
	} else if c.Operation.Streams() && !c.Version.Traits().typedErrors { // a 0.3 client takes plain JSON for an empty stream
		body, mediaType = fmt.Appendf(nil, "data: %s\n\n", body), mediaSSE
	}
	SetBodyHeader(h, mediaType, len(body))
	w.WriteHeader(httpStatus)
	_, _ = w.Write(body) // fails only if the client has disconnected
}

// SetBodyHeader describes a body that the gateway has made.
func SetBodyHeader(h http.Header, mediaType string, length int) {
	h.Set("Content-Type", mediaType)
	h.Set("X-Content-Type-Options", "nosniff")
	// Without Content-Length, a compressing handler would judge the size by the first write.
	h.Set("Content-Length", strconv.Itoa(length))
}

// EndStream ends a stream with e, between two events. If [Call.AbortsFailedStream]
// says so, the response has to be aborted afterwards.
func (c *Call) EndStream(w http.ResponseWriter, e *Error) {
	// The response has begun, so no client or proxy repeats the call by itself, and
	// the error can keep its usual status.
	streamErr := *e
	streamErr.MayHaveRun = false
	switch {
	case c.Binding == GRPC:
		for _, name := range [...]string{"Grpc-Status", "Grpc-Message", "Grpc-Status-Details-Bin"} {
			delete(w.Header(), name)
		}
		c.setGRPCStatus(w.Header(), http.TrailerPrefix, &streamErr)
	case c.Binding == JSONRPC:
		_, _ = fmt.Fprintf(w, "data: %s\n\n", c.errorJSON(&streamErr))
	case c.AbortsFailedStream():
		// The data line is indented on purpose. The JavaScript client trims each line, and
		// so reads the error. The Python client skips the line as an unknown field, and so
		// does not parse it as a result.
		_, _ = fmt.Fprintf(w, "event: error\n data: %s\n\n", c.errorJSON(&streamErr))
	default:
		_, _ = fmt.Fprintf(w, "event: error\ndata: %s\n\n", c.errorJSON(&streamErr))
	}
}

// AbortsFailedStream reports whether the client might not understand an error event, so
// that only a broken connection tells it that a stream has failed. 0.3 defines no error
// event for HTTP+JSON, and its Python client parses the data of every event as a result.
func (c *Call) AbortsFailedStream() bool { return c.Binding == REST && c.isFromLegacyClient() }

// isFromLegacyClient tells a client of 0.3 from a newer one that speaks 0.3. That names the
// version in a header, and understands the errors of 1.0.
func (c *Call) isFromLegacyClient() bool {
	return !c.Version.Traits().typedErrors && c.requestedVersionText == ""
}

// WriteResult writes a response to the call, without its framing, and returns a view of that.
// write writes the result. An error is that of a [view.Writer].
func (c *Call) WriteResult(out *buffer.Buffer, write func(*view.Writer)) (*view.Message, error) {
	w := view.NewWriter(c.Form(), out)
	if c.Binding == JSONRPC {
		w.Syntax(`{"jsonrpc":"2.0","id":` + string(c.requestID()) + `,"result":`)
	}
	write(w)
	if c.Binding == JSONRPC {
		w.Syntax("}")
	}
	return c.Response(out.Bytes()), w.Close()
}

func (c *Call) requestID() jsontext.Value {
	if c.id == nil {
		return jsontext.Value("null")
	}
	return c.id
}

func (c *Call) setGRPCStatus(h http.Header, prefix string, e *Error) {
	st := c.Status(e)
	h[prefix+"Grpc-Status"] = []string{strconv.Itoa(int(st.Code()))}
	h[prefix+"Grpc-Message"] = []string{wire.Escape(e.Error(), " ")}
	if details, err := proto.Marshal(st.Proto()); err == nil {
		h[prefix+"Grpc-Status-Details-Bin"] = []string{base64.RawStdEncoding.EncodeToString(details)}
	}
}

package protocol

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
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
	switch mapped, body := e.codes(), c.errorJSON(e); {
	case c.Binding != JSONRPC || mapped.keepsHTTPStatus:
		writeBody(w, mapped.http, mediaJSON, "", body, "")
	case c.Version == V03 && c.Operation.Streams(): // a 0.3 client takes plain JSON for an empty stream
		writeBody(w, http.StatusOK, mediaSSE, "data: ", body, "\n\n")
	default:
		writeBody(w, http.StatusOK, mediaJSON, "", body, "")
	}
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
// Newer clients that speak 0.3 name the version, and do understand the event.
func (c *Call) AbortsFailedStream() bool {
	return c.Binding == REST && c.Version == V03 && c.requestedVersionText == ""
}

// WriteResult writes a result as the response. The result is JSON, or for gRPC a protobuf
// message.
func (c *Call) WriteResult(w http.ResponseWriter, result []byte) {
	before, after := c.envelope(result)
	if c.Binding != GRPC {
		writeBody(w, http.StatusOK, mediaJSON, before, result, after)
		return
	}
	w.Header().Set("Content-Type", mediaGRPC)
	w.Header().Set("Trailer", "Grpc-Status")
	_ = writeBetween(w, before, result, after) // fails only if the client has disconnected
	w.Header().Set("Grpc-Status", "0")
}

// WriteEvent adds a result to a stream: JSON on one line, or for gRPC a protobuf
// message.
func (c *Call) WriteEvent(w io.Writer, result []byte) error {
	before, after := c.envelope(result)
	if c.Binding != GRPC {
		before, after = "data: "+before, after+"\n\n"
	}
	return writeBetween(w, before, result, after)
}

// envelope returns what the binding puts around a result.
func (c *Call) envelope(result []byte) (before, after string) {
	switch c.Binding {
	case GRPC:
		return string(wire.FramePrefix(len(result))), ""
	case JSONRPC:
		return `{"jsonrpc":"2.0","id":` + string(c.requestID()) + `,"result":`, "}"
	default:
		return "", ""
	}
}

// writeBetween writes in pieces, as the content may be too large to copy.
func writeBetween(w io.Writer, before string, content []byte, after string) (err error) {
	if before != "" {
		_, err = io.WriteString(w, before)
	}
	if err == nil {
		_, err = w.Write(content)
	}
	if err == nil && after != "" {
		_, err = io.WriteString(w, after)
	}
	return err
}

func writeBody(w http.ResponseWriter, httpStatus int, mediaType, before string, content []byte, after string) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// Without Content-Length, a compressing handler would judge the size by the first
	// write.
	w.Header().Set("Content-Length", strconv.Itoa(len(before)+len(content)+len(after)))
	w.WriteHeader(httpStatus)
	_ = writeBetween(w, before, content, after) // fails only if the client has disconnected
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
	h[prefix+"Grpc-Message"] = []string{wire.Escape(e.Message, " ")}
	if details, err := proto.Marshal(st.Proto()); err == nil {
		h[prefix+"Grpc-Status-Details-Bin"] = []string{base64.RawStdEncoding.EncodeToString(details)}
	}
}

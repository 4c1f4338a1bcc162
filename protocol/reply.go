package protocol

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/caddya2a/caddy-a2a/internal/wire"
)

const errorDomain = "a2a-protocol.org"

// Status returns the error as a gRPC status with its details (§10.6).
func (c *Call) Status(e *Error) *status.Status {
	grpcCode := codesOf[e.Reason].grpc
	// 0.3 clients know "unsupported" as 12. A 1.x client that speaks 0.3 says
	// so in a header, and wants the 1.0 code.
	if c.Version == V03 && c.askedText == "" && (e.Reason == UnsupportedOperation || e.Reason == PushNotSupported) {
		grpcCode = codes.Unimplemented
	}
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Reason: string(e.Reason), Domain: errorDomain}}
	if e.Field != "" {
		details = append(details, &errdetails.BadRequest{
			FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: e.Field, Description: e.Message}},
		})
	}
	plain := status.New(grpcCode, e.Message)
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed
	}
	return plain
}

// WriteError answers with e in the shape that the call's binding and version
// define. Nothing may have been written to w.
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
	if c.Binding == GRPC { // trailers-only
		h.Set("Content-Type", mediaGRPC)
		c.setGRPCStatus(h, "", e)
		w.WriteHeader(http.StatusOK)
		return
	}

	mapped := codesOf[e.Reason]
	httpStatus, mediaType, body := mapped.http, mediaJSON, c.errorJSON(e)
	switch {
	case e.allow != "":
		h.Set("Allow", e.allow)
		httpStatus = http.StatusMethodNotAllowed
	case c.Binding == JSONRPC && !mapped.transport:
		httpStatus = http.StatusOK
		// A 0.3 client takes plain JSON for an empty stream.
		if c.Version == V03 && c.Operation.Streams() {
			mediaType, body = mediaSSE, fmt.Appendf(nil, "data: %s\n\n", body)
		}
	}
	writeBody(w, httpStatus, mediaType, body)
}

// EndStream ends a stream with e, between two events.
func (c *Call) EndStream(w http.ResponseWriter, e *Error) {
	switch c.Binding {
	case GRPC:
		for _, name := range [...]string{"Grpc-Status", "Grpc-Message", "Grpc-Status-Details-Bin"} {
			delete(w.Header(), name)
		}
		c.setGRPCStatus(w.Header(), http.TrailerPrefix, e)
	case REST:
		_, _ = fmt.Fprintf(w, "event: error\ndata: %s\n\n", c.errorJSON(e))
	case JSONRPC:
		_, _ = fmt.Fprintf(w, "data: %s\n\n", c.errorJSON(e))
	}
}

// WriteResult answers with a result: JSON, or for gRPC a protobuf message.
func (c *Call) WriteResult(w http.ResponseWriter, result []byte) {
	switch c.Binding {
	case GRPC:
		w.Header().Set("Content-Type", mediaGRPC)
		w.Header().Set("Trailer", "Grpc-Status")
		_, _ = w.Write(wire.Frame(result))
		w.Header().Set("Grpc-Status", "0")
	case REST:
		writeBody(w, http.StatusOK, mediaJSON, result)
	case JSONRPC:
		writeBody(w, http.StatusOK, mediaJSON, fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":%s}`, c.requestID(), result))
	}
}

func writeBody(w http.ResponseWriter, httpStatus int, mediaType string, body []byte) {
	w.Header().Set("Content-Type", mediaType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(httpStatus)
	_, _ = w.Write(body) // a client that has left needs no answer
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

type errorObject struct {
	Code    int              `json:"code"`
	Status  string           `json:"status,omitempty"`
	Message string           `json:"message"`
	Data    []jsontext.Value `json:"data,omitempty"`
	Details []jsontext.Value `json:"details,omitempty"`
}

type errorBody struct {
	JSONRPC string         `json:"jsonrpc,omitempty"`
	ID      jsontext.Value `json:"id,omitzero"`
	Code    int            `json:"code,omitzero"`
	Message string         `json:"message,omitempty"`
	Error   errorObject    `json:"error"`
}

func (c *Call) errorJSON(e *Error) []byte {
	mapped := codesOf[e.Reason]
	var details []jsontext.Value
	for _, detail := range c.Status(e).Proto().GetDetails() {
		if encoded, err := protojson.Marshal(detail); err == nil {
			details = append(details, encoded)
		}
	}
	var body errorBody
	if c.Binding == JSONRPC { // §9.5
		body = errorBody{JSONRPC: "2.0", ID: c.requestID(), Error: errorObject{Code: mapped.rpc, Message: e.Message}}
		if c.Version == V1 { // 0.3 clients fail on an array here
			body.Error.Data = details
		}
	} else { // §11.6
		body.Error = errorObject{Code: mapped.http, Status: code.Code(mapped.grpc).String(), Message: e.Message, Details: details} //nolint:gosec // codes are small
		if e.allow != "" {
			body.Error.Code = http.StatusMethodNotAllowed
		}
		if c.Version == V03 { // some 0.3 clients read these, others the object
			body.Code, body.Message = mapped.rpc, e.Message
		}
	}
	// Nothing in body can fail to encode once bad UTF-8 is allowed.
	encoded, _ := json.Marshal(body, jsontext.AllowInvalidUTF8(true))
	return encoded
}

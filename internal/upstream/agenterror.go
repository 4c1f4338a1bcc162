package upstream

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// agentCoreRetryCode comes with HTTP 409 from Bedrock AgentCore, which has then not passed
// the call on, because the session is still being started or stopped.
const agentCoreRetryCode = -32054

// ReadError gives a type to a response in which the agent has no result. The header
// includes the trailers.
func ReadError(call *protocol.Call, status int, header http.Header, body *view.Message) *protocol.Error {
	var described *protocol.Error
	switch {
	case call.Binding == protocol.GRPC:
		described = GRPCError(header)
	case call.Binding == protocol.REST:
		described = readRESTError(call, status, body.Bytes())
	case body.ErrorObject().Given() && !body.Body().Given() && body.Err() == nil: // agents send it with any status
		described = protocol.ReadRPCError(body.ErrorObject())
	}

	reason, refused := statusReasons[status]
	if status == http.StatusConflict && described != nil && described.AgentCode() == agentCoreRetryCode {
		reason, refused = protocol.Unavailable, true
	}
	switch {
	case refused && described != nil && described.FromAgent:
		described.Reason = reason
		return withHints(described, header)
	case refused:
		return withHints(protocol.AgentError(reason, "the agent refused the call: "+http.StatusText(status)), header)
	case described != nil:
		return described
	case status == http.StatusBadGateway || status == http.StatusGatewayTimeout:
		return protocol.Unreachable(fmt.Errorf("HTTP status %d", status))
	}
	return protocol.Unreadable(fmt.Errorf("HTTP status %d without a %s error", status, call.Binding))
}

// KindByStatus names the failure that a response's status shows, such as UNAUTHENTICATED or
// HTTP_404, or returns "". The header includes the trailers.
func KindByStatus(call *protocol.Call, status int, header http.Header) protocol.Reason {
	if status >= http.StatusBadRequest {
		return cmp.Or(statusReasons[status], protocol.Reason("HTTP_"+strconv.Itoa(status)))
	} else if call.Binding == protocol.GRPC {
		return GRPCError(header).AgentReason()
	}
	return ""
}

// readRESTError reads the body of §11.6, or a JSON-RPC error object as 0.3 agents send
// it. It returns nil for any other, which may not be the agent's at all.
func readRESTError(call *protocol.Call, status int, body []byte) *protocol.Error {
	var response struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
		Error   struct {
			Message string `json:"message"`
			Details []struct {
				Reason protocol.Reason `json:"reason"`
			} `json:"details"`
		} `json:"error"`
	}
	_ = json.Unmarshal(body, &response) // what cannot be read stays empty
	message := cmp.Or(response.Error.Message, response.Message)
	for _, detail := range response.Error.Details {
		if detail.Reason != "" {
			return protocol.AgentError(detail.Reason, message)
		}
	}
	switch {
	case response.Code < 0:
		return protocol.ReadRPCError(view.Response(view.JSON, view.RPCError, body).Body())
	case status == http.StatusNotFound && call.TaskID == "", status == http.StatusMethodNotAllowed, status == http.StatusNotImplemented:
		return protocol.AgentError(protocol.MethodNotFound, message)
	case message == "":
		return nil
	case status == http.StatusNotFound && strings.Contains(strings.ToLower(message), "task"):
		return protocol.AgentError(protocol.TaskNotFound, message) // the Python SDK's 0.3 agents say no more
	case status == http.StatusNotFound:
		return nil
	case status == http.StatusConflict && call.Operation == protocol.CancelTask:
		return protocol.AgentError(protocol.TaskNotCancelable, message)
	case status == http.StatusUnsupportedMediaType:
		return protocol.AgentError(protocol.ContentTypeNotSupported, message)
	case status == http.StatusBadRequest || status == http.StatusUnprocessableEntity:
		return protocol.AgentError(protocol.InvalidParams, message)
	}
	return protocol.AgentError(protocol.Internal, message)
}

// grpcReasons is for a status without an ErrorInfo, as 0.3 agents send it.
var grpcReasons = map[codes.Code]protocol.Reason{
	codes.InvalidArgument:    protocol.InvalidParams,
	codes.NotFound:           protocol.TaskNotFound,
	codes.PermissionDenied:   protocol.Unauthorized,
	codes.ResourceExhausted:  protocol.RateLimited,
	codes.FailedPrecondition: protocol.UnsupportedOperation,
	codes.Unimplemented:      protocol.UnsupportedOperation,
	codes.Unavailable:        protocol.Unavailable,
	codes.Unauthenticated:    protocol.Unauthenticated,
}

// GRPCError returns the error in a gRPC status. That is nil if the header has no status, or that of a success.
func GRPCError(header http.Header) *protocol.Error {
	code, err := strconv.ParseUint(GRPCField(header, "Grpc-Status"), 10, 32)
	if err != nil || code == 0 {
		return nil
	}
	reason := grpcReasons[codes.Code(code)]
	details, _ := GRPCDetails(header) // the code will do without them
	for _, detail := range details.GetDetails() {
		if info := new(errdetails.ErrorInfo); detail.UnmarshalTo(info) == nil {
			reason = protocol.Reason(info.GetReason())
		}
	}
	message, _ := url.PathUnescape(GRPCField(header, "Grpc-Message"))
	return protocol.AgentError(reason, message)
}

// GRPCField returns a part of a gRPC status, which may have come as a header or as a
// trailer.
func GRPCField(header http.Header, name string) string {
	if trailer := header[http.TrailerPrefix+name]; len(trailer) > 0 {
		return trailer[0]
	}
	return header.Get(name)
}

// GRPCDetails returns the status with its details, which is empty if there are none.
func GRPCDetails(header http.Header) (*rpcstatus.Status, error) {
	encoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(GRPCField(header, "Grpc-Status-Details-Bin"), "="))
	if err != nil {
		return nil, err
	}
	status := new(rpcstatus.Status)
	return status, proto.Unmarshal(encoded, status)
}

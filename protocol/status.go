package protocol

import (
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/protoadapt"
)

// This file gives an [Error] its shape in each binding.

const (
	errorDomain   = "a2a-protocol.org"
	errorInfoType = "type.googleapis.com/google.rpc.ErrorInfo"
)

// errorOptions have an agent's details pass as it wrote them.
var errorOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// Status returns the error as a gRPC status with its details (§10.6).
func (c *Call) Status(e *Error) *status.Status {
	grpcCode := e.codes().grpc
	// 0.3 clients expect Unimplemented (12) for an unsupported operation.
	if c.isFromLegacyClient() && (e.Reason == UnsupportedOperation || e.Reason == PushNotSupported) {
		grpcCode = codes.Unimplemented
	}
	info := &errdetails.ErrorInfo{Reason: string(e.Reason), Domain: errorDomain, Metadata: c.errorMetadata(e)}
	details := []protoadapt.MessageV1{info}
	if e.Field != "" {
		details = append(details, &errdetails.BadRequest{
			FieldViolations: []*errdetails.BadRequest_FieldViolation{{Field: e.Field, Description: e.Error()}},
		})
	}
	plain := status.New(grpcCode, e.Error())
	if detailed, err := plain.WithDetails(details...); err == nil {
		return detailed
	}
	return plain
}

// errorMetadata returns the metadata for the error's ErrorInfo, or nil.
func (c *Call) errorMetadata(e *Error) map[string]string {
	switch {
	case e.agentCode != 0 && e.agentCode != codesByReason[e.Reason].rpc:
		return map[string]string{"agentCode": strconv.Itoa(e.agentCode)}
	case !e.FromAgent && c.RequestID != "":
		metadata := map[string]string{"requestId": c.RequestID}
		maps.Copy(metadata, e.Metadata)
		return metadata
	}
	return nil
}

type errorObject struct {
	Code    int              `json:"code"`
	Status  string           `json:"status,omitempty"`
	Message string           `json:"message"`
	Data    jsontext.Value   `json:"data,omitzero"`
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
	mapped := e.codes()
	var body errorBody
	if c.Binding == JSONRPC { // §9.5
		body = errorBody{JSONRPC: "2.0", ID: c.requestID(), Error: errorObject{Code: mapped.rpc, Message: e.Error(), Data: c.errorData(e)}}
	} else { // §11.6
		body.Error = errorObject{Code: mapped.http, Status: code.Code(mapped.grpc).String(), Message: e.Error(), Details: c.errorDetails(e)} //nolint:gosec // codes are small
		// Some 0.3 clients read the top-level code and message, and others the error
		// object.
		if !c.Version.Traits().typedErrors {
			body.Code, body.Message = mapped.rpc, e.Error()
		}
	}
	// Nothing in body can fail to encode with these options.
	encoded, _ := json.Marshal(body, errorOptions)
	return encoded
}

// errorData returns the data of a JSON-RPC error, or nil.
func (c *Call) errorData(e *Error) jsontext.Value {
	switch {
	case c.Version.Traits().typedErrors:
		encoded, _ := json.Marshal(c.errorDetails(e), errorOptions) // each is valid JSON
		return encoded
	case !e.FromAgent && c.RequestID != "":
		encoded, _ := json.Marshal(c.errorMetadata(e), errorOptions) // cannot fail: these options accept any string
		return encoded
	case e.agentData == nil || e.agentData.Kind() == '{':
		return e.agentData
	}
	// 0.3 clients fail on data that is no object.
	return slices.Concat([]byte(`{"details":`), e.agentData, []byte("}"))
}

// errorDetails returns the details of a 1.0 error, each with its type (§3.3.2).
func (c *Call) errorDetails(e *Error) (details []jsontext.Value) {
	agentDetails, reason := typedDetails(e.agentData)
	// A JSON-RPC client goes by the error code, whatever the agent's ErrorInfo says.
	// Clients of the other bindings need the gateway's ErrorInfo if its reason differs
	// from the agent's.
	if reason == e.Reason || reason != "" && c.Binding == JSONRPC {
		return agentDetails
	}
	for _, detail := range c.Status(e).Proto().GetDetails() {
		if encoded, err := protojson.Marshal(detail); err == nil {
			details = append(details, encoded)
		}
	}
	return append(details, agentDetails...)
}

// typedDetails converts the data of an agent's error to a list of details, and returns
// the reason in its ErrorInfo, if it has one. Data that is not a list of typed details is
// wrapped in a single google.protobuf.Value.
func typedDetails(data jsontext.Value) (details []jsontext.Value, reason Reason) {
	if data == nil {
		return nil, ""
	}
	typed := json.Unmarshal(data, &details, errorOptions) == nil
	for _, detail := range details {
		var info struct {
			Type   string `json:"@type"`
			Reason Reason `json:"reason"`
		}
		typed = typed && json.Unmarshal(detail, &info, errorOptions) == nil && info.Type != ""
		if info.Type == errorInfoType {
			reason = info.Reason
		}
	}
	if !typed {
		return []jsontext.Value{slices.Concat([]byte(`{"@type":"type.googleapis.com/google.protobuf.Value","value":`), data, []byte("}"))}, ""
	}
	return details, reason
}

package guard

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file guards the agent's errors. One that is not JSON is inspected as if it were.

// errorTexts is what an error says.
type errorTexts struct {
	Message string           `json:"message"`
	Details []jsontext.Value `json:"details"`
}

// inspectTexts redacts an error's texts, and reports whether that has changed them.
func (r *receiver) inspectTexts(texts *errorTexts) (isChanged bool, _ *protocol.Error) {
	encoded, err := json.Marshal(texts, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return false, upstream.ResponseError(err)
	}
	reply := upstream.Reply{Message: view.Response(view.JSON, view.Other, encoded), Failure: errRefused}
	refusal := r.inspectAlone(reply, func(reply upstream.Reply, why *refusal) *protocol.Error {
		switch {
		case why != nil:
			return errRefused
		case !reply.IsMade:
			return nil
		}
		isChanged = true
		return upstream.ResponseError(json.Unmarshal(reply.Message.Bytes(), texts))
	})
	return isChanged, refusal
}

// guardFailure guards a reply that is an error.
func (r *receiver) guardFailure(reply upstream.Reply) *protocol.Error {
	call, message := r.request.Call, reply.Message
	pass := func(edited *view.Message) *protocol.Error {
		if edited != nil {
			reply.Message, reply.IsMade, reply.Failure = edited, true, upstream.ReadError(call, r.head.Status, r.header, edited)
		}
		return r.to.Receive(reply)
	}
	if call.Binding != protocol.GRPC && message.Err() == nil {
		return r.inspectAlone(reply, func(inspected upstream.Reply, why *refusal) *protocol.Error {
			switch {
			case why != nil:
				return errRefused
			case inspected.IsMade:
				return pass(inspected.Message)
			}
			return pass(nil)
		})
	}

	if coding := r.header.Get("Content-Encoding"); coding != "" && coding != "identity" {
		return protocol.Errorf(protocol.InvalidAgentResponse, "the agent answered with an error that is compressed, although it was asked not to")
	}
	held := r.request.Memory.Reservation(buffer.Response)
	defer held.Release()
	if err := held.Resize(copiesOfText * view.QuotedLength(message.Bytes())); err != nil {
		return upstream.ResponseError(err)
	}
	texts := errorTexts{Message: string(view.Printable(message.Bytes()))}
	switch isChanged, err := r.inspectTexts(&texts); {
	case err != nil || r.step.ReportsOnly:
		return err
	case isChanged:
		return pass(message.With([]byte(texts.Message)))
	}
	return pass(nil)
}

// guardError guards an error of the agent's that a later step has returned. Its details are left out.
func (r *receiver) guardError(err *protocol.Error) *protocol.Error {
	if err == nil || !err.FromAgent {
		return nil
	}
	texts := errorTexts{Message: err.Message}
	_, refusal := r.inspectTexts(&texts)
	if !r.step.ReportsOnly {
		err.WithoutDetails().Message = texts.Message
	}
	return refusal
}

const grpcMessage, grpcDetails = "Grpc-Message", "Grpc-Status-Details-Bin"

// guardGRPCStatus guards the text and the details of a status, unless it has done so. If they may not pass, they are removed.
func (r *receiver) guardGRPCStatus() *protocol.Error {
	if r.request.Call.Binding != protocol.GRPC {
		return nil
	}
	defer func() { r.guardedStatus = r.header.Clone() }()
	for _, prefix := range [...]string{"", http.TrailerPrefix} {
		message, details := r.header[prefix+grpcMessage], r.header[prefix+grpcDetails]
		if slices.Equal(message, r.guardedStatus[prefix+grpcMessage]) && slices.Equal(details, r.guardedStatus[prefix+grpcDetails]) {
			continue
		}
		status := http.Header{grpcMessage: message, grpcDetails: details}
		isChanged, err := r.inspectGRPCStatus(status)
		if r.step.ReportsOnly || !isChanged && err == nil && len(message) < 2 && len(details) < 2 {
			continue
		}
		for name, values := range status {
			delete(r.header, prefix+name)
			if err == nil && values != nil {
				r.header[prefix+name] = values[:1]
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) inspectGRPCStatus(header http.Header) (isChanged bool, _ *protocol.Error) {
	texts := errorTexts{Message: header.Get(grpcMessage)}
	if plain, err := url.PathUnescape(texts.Message); err == nil {
		texts.Message = plain
	}
	status, err := upstream.GRPCDetails(header)
	if err != nil {
		return false, protocol.Unreadable(err)
	}
	// The details repeat the message. One of a type that is not known can be searched and left out, but not edited.
	asText := func(text []byte) jsontext.Value {
		quoted, _ := jsontext.AppendQuote(nil, view.Printable(text)) // which is valid UTF-8
		return quoted
	}
	before := []jsontext.Value{asText([]byte(status.GetMessage()))}
	if status.GetMessage() == texts.Message {
		before[0] = asText(nil)
	}
	for _, detail := range status.GetDetails() {
		asJSON, err := protojson.Marshal(detail)
		if err != nil {
			asJSON = asText(detail.GetValue())
		}
		before = append(before, asJSON)
	}
	texts.Details = before
	isChanged, refusal := r.inspectTexts(&texts)
	if !isChanged || refusal != nil {
		return false, refusal
	}

	header.Set(grpcMessage, wire.Escape(texts.Message, " "))
	status.Message, status.Details = texts.Message, nil
	for _, edited := range texts.Details[1:] {
		if detail := new(anypb.Any); protojson.Unmarshal(edited, detail) == nil {
			status.Details = append(status.Details, detail)
		}
	}
	if header[grpcDetails] != nil {
		encoded, err := proto.Marshal(status)
		header.Set(grpcDetails, base64.RawStdEncoding.EncodeToString(encoded))
		refusal = upstream.ResponseError(err)
	}
	return true, refusal
}

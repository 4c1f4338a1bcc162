// Package screen keeps other callers' tasks out of what the gateway does not understand: the agent's
// errors, and the events and members of a later version. Those can have any shape, so all of them
// is searched for ids.
package screen

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const withheldError = "the agent answered with an error whose text was withheld"

var errTooDeep = errors.New("the agent's error is nested too deeply to be searched")

// maxIDsInError is the most ids that an error may hold.
const maxIDsInError = 64

// Step screens the responses that are about tasks. Their own ids must have been stored by then.
type Step struct {
	Next   upstream.Upstream
	Ledger *ledger.Ledger
	// Refuse is given each refusal, which may be nil. The response passes if it returns nil.
	Refuse func(*protocol.Error) *protocol.Error
}

// Do implements [upstream.Upstream].
func (s *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if !request.Call.Operation.YieldsIDs() {
		return s.Next.Do(request, to)
	}
	request.ReadsResponse = true
	r := &receiver{Receiver: to, step: s, ctx: context.WithoutCancel(request.HTTP.Context())}
	err := s.Next.Do(request, r)
	if err == nil && r.isGRPC {
		r.screenGRPCStatus()
	}
	return err
}

type receiver struct {
	upstream.Receiver
	step   *Step
	ctx    context.Context
	isGRPC bool
}

func (r *receiver) Begin(head upstream.Head) {
	r.isGRPC = head.Framing == upstream.GRPCFrames
	if r.isGRPC {
		r.screenGRPCStatus() // a response without messages has it in its header
	}
	r.Receiver.Begin(head)
}

func (r *receiver) Receive(reply upstream.Reply) *protocol.Error {
	var refusal *protocol.Error
	if reply.Failure != nil {
		refusal = r.screenError(reply.Failure, reply.Message.Bytes())
	} else if reply.Message != nil {
		refusal = Unknown(r.ctx, r.step.Ledger, reply.Message)
	}
	if r.step.Refuse(refusal) != nil {
		return refusal
	}
	return r.Receiver.Receive(reply)
}

// Unknown refuses a result in which an unknown event or member names another caller's task. An id
// without an owner passes, as most of what the search finds is no id at all.
func Unknown(ctx context.Context, owners *ledger.Ledger, result *view.Message) *protocol.Error {
	found := result.UnknownIDs()
	if found.Count() > view.MaxMentions {
		return ledger.Withheld(fmt.Errorf("what A2A 1.0.1 does not define holds more than %d possible ids", view.MaxMentions))
	}
	if cause := owners.CheckMentions(ctx, found, false); cause != nil {
		return ledger.Withheld(cause)
	}
	return nil
}

// screenError returns the error to send in place of the agent's, or nil to let that pass.
func (r *receiver) screenError(failure *protocol.Error, body []byte) *protocol.Error {
	cause := r.checkErrorBody(body)
	if cause == nil {
		return nil
	}
	refusal := protocol.Errorf(protocol.InvalidAgentResponse, withheldError).Because(cause)
	if failure.FromAgent && failure.Reason != protocol.Internal {
		refusal.Reason, refusal.RetryAfter = failure.Reason, failure.RetryAfter
	}
	return refusal
}

func (r *receiver) checkErrorBody(body []byte) error {
	if coding := r.Header().Get("Content-Encoding"); coding != "" && coding != "identity" || !utf8.Valid(body) {
		return errors.New("the agent's error is compressed, or is not UTF-8")
	}
	// A stream that comes with an error status has not been divided into events.
	var data []byte
	for line := range wire.DataLines(body) {
		data = append(append(data, line...), '\n')
	}
	var found view.IDs
	if !found.Search(body) || !found.Search(data) {
		return errTooDeep
	}
	return r.checkIDsInError(found)
}

// screenGRPCStatus takes the text and the details out of a status that may not pass.
func (r *receiver) screenGRPCStatus() {
	header := r.Header()
	if status := upstream.GRPCField(header, "Grpc-Status"); status == "" || status == "0" {
		return
	}
	var found view.IDs
	status, cause := upstream.GRPCDetails(header)
	for _, detail := range status.GetDetails() {
		asJSON, err := protojson.Marshal(detail)
		if err != nil {
			cause = fmt.Errorf("the agent's error has details of the unknown type %.200q", detail.GetTypeUrl())
		}
		if !found.Search(asJSON) {
			cause = errTooDeep
		}
	}
	if cause == nil {
		cause = r.checkIDsInError(found)
	}
	if cause == nil || r.step.Refuse(protocol.Errorf(protocol.InvalidAgentResponse, withheldError).Because(cause)) == nil {
		return
	}
	r.step.Ledger.Log().Error(withheldError, zap.String("event", "error_withheld"), zap.Error(cause))
	for _, prefix := range [...]string{"", http.TrailerPrefix} {
		delete(header, prefix+"Grpc-Status-Details-Bin")
		if header[prefix+"Grpc-Message"] != nil {
			header[prefix+"Grpc-Message"] = []string{withheldError}
		}
	}
}

// checkIDsInError refuses an unknown id just as another caller's. An agent may quote the
// request in its error, so any difference would tell a client which tasks exist.
func (r *receiver) checkIDsInError(found view.IDs) error {
	if found.Count() > maxIDsInError {
		return fmt.Errorf("the agent's error names more than %d tasks and contexts", maxIDsInError)
	}
	if err := r.step.Ledger.CheckMentions(r.ctx, found, true); err != nil {
		return fmt.Errorf("in the agent's error, %w", err)
	}
	return nil
}

package ownership

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file keeps other callers' tasks out of the agent's errors. An error can have
// any shape, so all of it is searched for ids.

const withheldError = "the agent answered with an error whose text was withheld"

// maxMentions is the most ids that an error may hold.
const maxMentions = 64

// screenError returns the error to send in place of the agent's, or nil to let that pass.
func (r *recorder) screenError(body []byte) *protocol.Error {
	header := r.Header()
	r.failure = upstream.AgentError(r.call, r.head.Status, header, body)
	cause := r.checkErrorBody(header, body)
	if cause == nil {
		return nil
	}
	refusal := protocol.Errorf(protocol.InvalidAgentResponse, withheldError).Because(cause)
	if r.failure.FromAgent && r.failure.Reason != protocol.Internal {
		refusal.Reason, refusal.RetryAfter = r.failure.Reason, r.failure.RetryAfter
	}
	return refusal
}

func (r *recorder) checkErrorBody(header http.Header, body []byte) error {
	if coding := header.Get("Content-Encoding"); coding != "" && coding != "identity" || !utf8.Valid(body) {
		return errors.New("the agent's error is compressed, or is not UTF-8")
	}
	found := mentions{ledger: r.owner.Ledger}
	found.search(body)
	// A stream that comes with an error status has not been divided into events.
	var data []byte
	for line := range wire.DataLines(body) {
		data = append(append(data, line...), '\n')
	}
	found.search(data)
	return r.checkMentions(found)
}

// screenGRPCStatus takes the text and the details out of a status that may not pass.
func (r *recorder) screenGRPCStatus() {
	header := r.Header()
	if status := upstream.GRPCField(header, "Grpc-Status"); status == "" || status == "0" {
		return
	}
	r.failure = upstream.AgentError(r.call, r.head.Status, header, nil)
	found := mentions{ledger: r.owner.Ledger}
	status, cause := upstream.GRPCDetails(header)
	for _, detail := range status.GetDetails() {
		asJSON, err := protojson.Marshal(detail)
		if err != nil {
			cause = fmt.Errorf("the agent's error has details of the unknown type %.200q", detail.GetTypeUrl())
		}
		found.search(asJSON)
	}
	if cause == nil {
		cause = r.checkMentions(found)
	}
	if cause == nil || r.owner.tolerate(protocol.Errorf(protocol.InvalidAgentResponse, withheldError).Because(cause)) == nil {
		return
	}
	r.owner.Ledger.log().Error(withheldError, zap.Error(cause))
	for _, prefix := range [...]string{"", http.TrailerPrefix} {
		delete(header, prefix+"Grpc-Status-Details-Bin")
		if header[prefix+"Grpc-Message"] != nil {
			header[prefix+"Grpc-Message"] = []string{withheldError}
		}
	}
}

// checkMentions refuses an unknown id just as another caller's. An agent may quote the
// request in its error, so any difference would tell a client which tasks exist.
func (r *recorder) checkMentions(found mentions) error {
	if len(found.subjects) > maxMentions {
		return fmt.Errorf("the agent's error names more than %d tasks and contexts", maxMentions)
	}
	records, refusal := r.owner.Ledger.read(r.ctx, found.subjects)
	if refusal != nil {
		return refusal.Cause
	}
	for i, record := range records {
		if !r.owner.Ledger.owns(record.Record) {
			return fmt.Errorf("in the agent's error, %w", whose(found.subjects[i], record.Record))
		}
	}
	return nil
}

// mentions collects the tasks and contexts that JSON names.
type mentions struct {
	ledger   *Ledger
	subjects []subject
}

// taskMembers are those by which an object with an "id" is known for a task.
var taskMembers = []string{"status", "contextid", "history", "artifacts"}

// search reads JSON values up to the end of a text, or to where it is no longer JSON.
func (m *mentions) search(text []byte) {
	type object struct {
		member, id string
		isTask     bool
	}
	var open []object // for each depth; those of arrays stay empty
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for len(m.subjects) <= maxMentions {
		container, position := decoder.StackIndex(decoder.StackDepth())
		token, err := decoder.ReadToken()
		switch kind := token.Kind(); {
		case err != nil:
			return
		case kind == '{' || kind == '[':
			open = append(open, object{isTask: len(open) > 0 && open[len(open)-1].member == "task"})
		case kind == '}' || kind == ']':
			open = open[:len(open)-1]
		case container == '{' && kind == '"':
			o := &open[len(open)-1]
			switch {
			case position%2 == 0:
				o.member = strings.ToLower(strings.ReplaceAll(token.String(), "_", ""))
				o.isTask = o.isTask || slices.Contains(taskMembers, o.member)
			case o.member == "id":
				o.id = token.String()
			case o.member == "taskid":
				m.subjects = m.ledger.with(m.subjects, taskKind, token.String())
			case o.member == "contextid":
				m.subjects = m.ledger.with(m.subjects, contextKind, token.String())
			}
			if o.isTask {
				m.subjects = m.ledger.with(m.subjects, taskKind, o.id)
			}
		}
	}
}

package gateway

import (
	"errors"
	"io"
	"net/http"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// serveOwnTasks answers ListTasks with the caller's tasks alone.
func (q *request) serveOwnTasks() *protocol.Error {
	q.w.Header().Set("Cache-Control", "private, no-store")
	if !q.bridged() {
		return q.listOwn(q.w, q.r, q.Call, q.body.Bytes())
	}
	// Only the caller's own page is translated, so no task of another's can
	// make that fail.
	_, native := q.Call.Native(q.r)
	q.translate(q.w, q.r, q.body.Bytes(), func(w http.ResponseWriter, r *http.Request) error {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return err
		}
		if refusal := q.listOwn(w, r, native, body); refusal != nil {
			q.Err = refusal
			return refusal
		}
		return nil
	})
	return nil
}

// errReplayed stands for an error of the agent's that has been written.
var errReplayed = protocol.Errorf(protocol.Internal, "the agent's error was passed on")

// listOwn answers a call in a binding and version that the agent speaks.
func (q *request) listOwn(w http.ResponseWriter, r *http.Request, call *protocol.Call, body []byte) *protocol.Error {
	askPlain(r.Header, call.Binding)
	page, refusal := q.ledger.List(r.Context(), call, func(query protocol.PageQuery) (page protocol.Page, _ *protocol.Error) {
		r, body, err := call.PageRequest(r, body, query)
		if err != nil {
			return page, protocol.Unreadable(err)
		}
		answer, result, refusal := q.ask(call, func(w http.ResponseWriter) *protocol.Error { return q.send(w, r, body) })
		defer answer.body.Release()
		switch {
		case refusal != nil:
			return page, refusal
		case result == nil && query.Token == "":
			answer.replay(w)
			return page, errReplayed
		case result == nil: // its error could quote the token, which is not the caller's
			return page, protocol.Unreadable(errors.New("the agent refused its own page token"))
		}
		if page, err = call.ReadPage(result); err != nil {
			return page, protocol.Unreadable(err)
		}
		return page, nil
	})
	if refusal == errReplayed {
		return nil
	} else if refusal != nil {
		return refusal
	}
	result, err := call.EncodePage(page)
	if err != nil {
		return protocol.Unreadable(err)
	}
	call.WriteResult(w, result)
	return nil
}

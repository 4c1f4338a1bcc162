package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file deals with a request that is no call. While every rule only reports, it goes on
// as a plain proxy would pass it. It gets neither the gateway's credential nor an identity
// token, since no rule could check it.

// refuseUnread returns the error for a request that is no call, or nil if it is to pass.
func (x *exchange) refuseUnread(r *http.Request, refusal *protocol.Error) *protocol.Error {
	if x.gateway.ReportOnly.Covers(rules.Protocol) && refusal.Cause == nil { // the operator has to find out what it is
		refusal = new(*refusal).Because(fmt.Errorf("the request is %.20q for %.200q", r.Method, r.URL.Path))
	}
	refusal = x.subject.Refuse(rules.Protocol, refusal)
	x.record.Unchecked = refusal == nil
	return refusal
}

// admitUnmatched is refuseUnread for a request that matches no interface.
func (x *exchange) admitUnmatched(r *http.Request, client netip.Addr, refusal *protocol.Error) *protocol.Error {
	if refusal := x.refuseUnread(r, refusal); refusal != nil {
		return refusal
	}
	if limit := x.gateway.MaxBody; r.ContentLength > int64(limit) {
		return overMaxBody(limit)
	}
	if s := x.subject.Snapshot; s != nil {
		x.record.Caller, _ = s.Auth.Authenticate(r, client) // no credential would get this request past the rules
	}
	return nil
}

// passUnchecked has the next handler answer a request, with the client's own writer so
// that a WebSocket works too.
func (x *exchange) passUnchecked(w http.ResponseWriter, r *http.Request) {
	identity.SetHeaders(r.Header, &x.record.Caller)
	// Connection could make the proxy drop an identity header. A trailer could forge one, and
	// so could the requests inside a tunnel of another kind.
	r.Trailer = nil
	if delete(r.Header, "Connection"); strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		r.Header.Set("Connection", "Upgrade")
	} else {
		delete(r.Header, "Upgrade")
	}

	if body := x.request.Body; body != nil && body.Len() > 0 {
		reader := body.Reader(nil)
		defer reader.Close()
		r.Body = reader
	} else if r.ContentLength != 0 {
		r.Body = http.MaxBytesReader(nil, r.Body, int64(x.gateway.MaxBody))
	}
	w.Header().Set(requestIDHeader, x.record.RequestID)
	response := &identified{ResponseWriter: w, id: x.record.RequestID}
	err := x.proxy.Next(response, x.watch(r))
	x.record.Completed = true
	if x.record.Call == nil {
		return
	}
	// It came by an interface, so its client reads A2A errors.
	if refusal, refused := errors.AsType[*protocol.Error](err); refused {
		x.finish(refusal)
	} else if response.status != statusClientLeft {
		x.record.AgentError = upstream.KindByStatus(x.record.Call, response.status, w.Header())
	}
}

// identified puts the request's id in place of any that the agent sends.
type identified struct {
	http.ResponseWriter
	id     string
	status int
}

func (w *identified) WriteHeader(status int) {
	w.status = status
	w.Header().Set(requestIDHeader, w.id)
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController].
func (w *identified) Unwrap() http.ResponseWriter { return w.ResponseWriter }

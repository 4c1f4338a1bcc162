package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file lets a tool call take the way of every call: the same authentication, rules and
// upstream, on the same exchange.

// toolExchange is the exchange of an MCP request. It is an [mcp.Gateway].
type toolExchange struct {
	*exchange
	address  *snapshot.MCPAddress
	response *mcpResponse
	// original is the client's request, without its credentials.
	original *http.Request
	// failure is the error that the tool call has ended with.
	failure *protocol.Error
}

// serveMCP answers a request for the MCP server, and reports whether r was one.
func (g *Gateway) serveMCP(w http.ResponseWriter, r *http.Request, s *snapshot.Snapshot, client netip.Addr, record *Record, next upstream.Next) bool {
	address := s.MCPAt(r.URL.Path)
	if address == nil && strings.TrimSuffix(r.URL.Path, "/") != g.MCP.Path {
		return false
	}
	// Errors that are no tool's have the shape of JSON-RPC.
	record.MCP, record.Call = true, &protocol.Call{Binding: protocol.JSONRPC, Version: protocol.V1}
	if address != nil {
		s, record.Call.Endpoint.Tenant = address.Snapshot, address.Tenant
	}
	x := &toolExchange{exchange: g.newExchange(r.Context(), w, s, record.Call, record, next), address: address, original: r}
	defer x.close()

	switch isPreflight, refusal := g.checkOrigin(w.Header(), r); {
	case refusal != nil:
		record.Rule = rules.Protocol // report_only has no say, as no client had this door before
		x.finish(refusal)
	case isPreflight:
		x.client.Begin(upstream.Head{Status: http.StatusNoContent})
		x.finish(nil)
	case address == nil:
		record.Rule = rules.Protocol
		x.finish(&protocol.Error{
			Reason: protocol.MethodNotFound, HTTPStatus: http.StatusNotFound,
			Message: fmt.Sprintf("each of this agent's tenants has an MCP server of its own, at %s%s/<tenant>", g.PublicURL, g.MCP.Path),
		})
	default:
		if err := x.serve(client); err != nil {
			x.finish(err)
		}
	}
	return true
}

// serve has the MCP server answer. If it returns an error, nothing has been written.
func (x *toolExchange) serve(client netip.Addr) *protocol.Error {
	record := x.record
	if err := x.authenticate(x.original, client); err != nil {
		return err
	}
	if err := x.receiveBody(x.original); err != nil {
		return withStatus(err)
	}
	x.response = &mcpResponse{client: &x.client, header: http.Header{}}
	served := &mcp.Exchange{Gateway: x, RequestID: record.RequestID, Body: &x.body, Memory: &x.memory, MaxMessage: x.gateway.maxMessage()}
	err := x.address.Server.Serve(x.response, x.original, served)
	if record.MCPMethod = served.Method; err != nil {
		record.Rule = rules.Protocol
		return withStatus(err)
	}
	if x.response.withheld {
		return x.failure
	}

	x.client.stop()
	if !x.client.sent { // the server gives up without a word once the client has left
		return errClientLeft
	}
	record.noteError(cmp.Or(x.failure, served.Refusal, x.response.refusal()))
	record.Completed = x.failure != errClientLeft
	return nil
}

// withStatus gives an error the HTTP status that MCP asks for, where A2A has 200.
func withStatus(err *protocol.Error) *protocol.Error {
	if err.Reason == protocol.InvalidRequest || err.Reason == protocol.ParseError {
		err.HTTPStatus = http.StatusBadRequest
	}
	return err
}

// MayStream implements [mcp.Gateway].
func (x *toolExchange) MayStream() bool {
	s, stream := x.subject.Snapshot, protocol.Call{Operation: protocol.SendStreamingMessage, Endpoint: protocol.Endpoint{Tenant: x.address.Tenant}}
	return s.Card.GetCapabilities().GetStreaming() && s.Auth.AuthorizeCall(x.record.Caller, &stream) == nil
}

// Admit implements [mcp.Gateway].
func (x *toolExchange) Admit(body *buffer.Buffer) (context.Context, *protocol.Error) {
	x.subject.OnClose(body.Release)
	if refusal := x.admit(x.present, x.exchange, body, rules.AfterBody); refusal != nil {
		return nil, refusal
	}
	if x.record.Call.Operation.Sends() { // which lasts as a stream does, whether or not it is one
		x.request.HTTP = x.watch(x.request.HTTP)
	}
	x.client.expectOwnStream()
	return x.request.HTTP.Context(), nil
}

// admit gives an exchange the call in a 1.0 JSON-RPC request, as if the client had sent that,
// and applies the rules of a stage.
func (x *toolExchange) admit(ctx context.Context, to *exchange, body *buffer.Buffer, stage rules.Stage) *protocol.Error {
	r := x.original.Clone(ctx)
	r.URL = &url.URL{Path: "/", RawQuery: r.URL.RawQuery}
	for name := range r.Header {
		if strings.HasPrefix(name, "Mcp-") {
			delete(r.Header, name)
		}
	}
	r.Header.Set("A2A-Version", string(protocol.V1))
	r.Header.Set("Content-Type", "application/json")

	call, _ := x.subject.Snapshot.Router.Match(r) // the request is made for its only interface
	call.RequestID, call.Endpoint.Tenant = x.record.RequestID, x.address.Tenant
	to.record.Call, to.subject.Call = call, call
	to.request = upstream.Request{Call: call, HTTP: r, Body: body, Memory: &x.memory}
	if err := to.readCall(r, body.Bytes()); err != nil {
		return err
	}
	to.openLedger()
	return to.applyRules(stage)
}

// Do implements [mcp.Gateway].
func (x *toolExchange) Do(ctx context.Context, onSend func(), onResult func([]byte) *protocol.Error) *protocol.Error {
	x.request.HTTP = x.request.HTTP.WithContext(ctx)
	x.request.OnSend = func() error {
		onSend()
		return nil
	}
	return x.ask(x.exchange, onResult)
}

// FollowUp implements [mcp.Gateway].
func (x *toolExchange) FollowUp(ctx context.Context, body *buffer.Buffer, onResult func([]byte) *protocol.Error) *protocol.Error {
	// Later handlers see the call that they pass on. The log has the send.
	defer func(send *protocol.Call) { x.record.Call = send }(x.record.Call)
	look := x.gateway.newExchange(x.present, nil, x.subject.Snapshot, new(protocol.Call), x.record, x.proxy.Next)
	defer look.close()
	look.subject.QuotaKey = x.subject.QuotaKey
	if refusal := x.admit(ctx, look, body, rules.FollowUp); refusal != nil {
		return refusal
	}
	return x.ask(look, onResult)
}

// ask has the agent answer the admitted call of an exchange.
func (x *toolExchange) ask(admitted *exchange, onResult func([]byte) *protocol.Error) *protocol.Error {
	// A later handler may abort the response with a panic, which the server must not answer for.
	aborted := true
	defer func() { x.response.withheld = aborted }()
	err := upstream.Ask(admitted.upstream(), upstream.Question{Request: admitted.request, OnResult: func(result []byte, _ http.Header) *protocol.Error {
		if ended := x.client.stream.refusal(); ended != nil {
			return ended.Err
		}
		return onResult(result)
	}})
	aborted = false
	return err
}

// Conclude implements [mcp.Gateway].
func (x *toolExchange) Conclude(taskID string, err *protocol.Error) *protocol.Error {
	x.noteTask(taskID)
	x.failure = x.explain(err)
	// A client repeats the call once it has a new credential, so the agent must not have run it.
	if asksForCredentials(x.failure) && !x.failure.MayHaveRun && taskID == "" && x.client.takeBack() {
		x.response.withheld = true
	}
	return x.failure
}

// asksForCredentials reports whether a client can overcome an error with another credential
// or with more scopes. It tries that only after HTTP 401 or 403, and not after a tool's error.
func asksForCredentials(err *protocol.Error) bool {
	return err != nil && !err.FromAgent && (err.Reason == protocol.Unauthenticated || err.Reason == protocol.Unauthorized) && err.Challenges != nil
}

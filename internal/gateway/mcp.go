package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/front/mcp"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/identity"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file lets a tool call take the way of every call: the same authentication, rules and
// steps, on the same exchange.

// toolExchange is the exchange of an MCP request. It is an [mcp.Gateway].
type toolExchange struct {
	*exchange
	address *snapshot.MCPAddress
	handoff *Handoff
	// agent is the way to the agent, once the call has been admitted.
	agent upstream.Upstream
	// original is the client's request, without its credentials.
	original *http.Request
	// failure is the error that the tool call has ended with.
	failure *protocol.Error
}

// isForMCP reports whether a path is that of an MCP server, or lacks only the tenant.
func (g *Gateway) isForMCP(s *snapshot.Snapshot, path string) bool {
	return g.MCP != nil && (s.MCPAt(path) != nil || strings.TrimSuffix(path, "/") == g.MCP.Path)
}

// serveMCP answers a request for an MCP server. The handoff is nil unless that has come by the shared address.
func (g *Gateway) serveMCP(w http.ResponseWriter, r *http.Request, s *snapshot.Snapshot, handoff *Handoff, client netip.Addr, record *Record, next upstream.Next) {
	address := s.MCPAt(r.URL.Path)
	if handoff != nil {
		address = s.MCPAt(handoff.Path)
	}
	// Errors that are no tool's have the shape of JSON-RPC.
	record.MCP, record.Call = true, &protocol.Call{Binding: protocol.JSONRPC, Version: protocol.V1}
	if address != nil {
		s, record.Call.Endpoint.Tenant = address.Snapshot, address.Tenant
	}
	if handoff != nil {
		s = new(*s)
		s.Auth = handoff.group.Member(s.Auth)
	}
	x := &toolExchange{exchange: g.newExchange(r.Context(), w, s, record.Call, record, next), address: address, handoff: handoff, original: r}
	defer x.close()

	switch isPreflight, refusal := checkOrigin(g.MCP.Origins, w.Header(), r); {
	case refusal != nil:
		// This is enforced even under report_only: the MCP endpoint is new, so no existing client can break.
		record.Rule = rules.Protocol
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
	x.client.staged = http.Header{}
	served := &mcp.Exchange{Gateway: x, RequestID: record.RequestID, Body: &x.body, Memory: &x.memory, MaxMessage: x.gateway.maxMessage()}
	if x.handoff != nil {
		served.Agent = x.handoff.agent
		x.handoff.group.Strip(x.original)
	}
	err := x.address.Server.Serve(&x.client, x.original, served)
	record.MCPMethod = served.Method
	if err != nil {
		record.Rule = rules.Protocol
		return withStatus(err)
	}
	if x.client.discards {
		return x.failure
	}

	x.client.stop()
	if !x.client.sent { // the server gives up without a word once the client has left
		return errClientLeft
	}
	record.noteError(cmp.Or(x.failure, served.Refusal, x.client.refusalByStatus()))
	record.Completed = x.failure != errClientLeft
	return nil
}

// refusalByStatus returns the error for a request that the server has turned away by its status, or
// nil. Clients try GET and DELETE as a matter of course, so a 405 is no such error.
func (c *writer) refusalByStatus() *protocol.Error {
	if status := c.head.Status; status < http.StatusBadRequest || status == http.StatusMethodNotAllowed {
		return nil
	}
	return protocol.Errorf(protocol.InvalidRequest, "%s", strings.TrimSpace(c.errorText))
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
	s, stream := x.snapshot, protocol.Call{Operation: protocol.SendStreamingMessage, Endpoint: protocol.Endpoint{Tenant: x.address.Tenant}}
	return s.Card.GetCapabilities().GetStreaming() && s.Auth.AuthorizeCall(x.record.Caller, &stream) == nil
}

// Admit implements [mcp.Gateway].
func (x *toolExchange) Admit(call *protocol.Call, keepAlive bool) (*upstream.Request, *protocol.Error) {
	r := x.original.Clone(x.clientCtx)
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Mcp-") })
	identity.SetHeaders(r.Header, &x.record.Caller)
	call.Binding, call.Version, call.RequestID = protocol.JSONRPC, protocol.V1, x.record.RequestID
	call.Endpoint = protocol.Endpoint{Tenant: x.address.Tenant, Via: x.address.Agent}
	x.record.Call, x.record.TaskID, x.checked.Call, x.request.Call, x.request.HTTP = call, call.TaskID, call, call, r
	if err := call.ReadHeader(r); err != nil {
		return nil, err
	}
	if refusal := x.admit(); refusal != nil {
		return nil, refusal
	}
	if call.Operation.Sends() { // which lasts as a stream does, whether or not it is one
		x.request.HTTP = x.watch(r)
	}
	if keepAlive {
		x.client.expectOwnStream()
	}
	x.agent = x.wayToAgent()
	return &x.request, nil
}

// ContextOf implements [mcp.Gateway].
func (x *toolExchange) ContextOf(taskID string) string {
	if x.ledger == nil {
		return ""
	}
	return x.ledger.ContextOf(taskID)
}

// Do implements [mcp.Gateway].
func (x *toolExchange) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	// A later handler may abort the response with a panic, which the server must not answer for.
	aborted := true
	defer func() {
		if aborted {
			x.client.discard(true)
		}
	}()
	err := x.agent.Do(request, untilEnded{to, x.client.stream})
	aborted = false
	return err
}

// untilEnded takes no more replies once a stream has been ended.
type untilEnded struct {
	upstream.Receiver
	stream *stream
}

func (u untilEnded) Receive(reply upstream.Reply) *protocol.Error {
	if ended := u.stream.refusal(); ended != nil {
		return ended.Err
	}
	return u.Receiver.Receive(reply)
}

// Conclude implements [mcp.Gateway].
func (x *toolExchange) Conclude(taskID string, err *protocol.Error) *protocol.Error {
	x.noteTask(taskID, 0)
	x.failure = x.explain(err)
	// A client repeats the call once it has a new credential, so the agent must not have run it.
	if asksForCredentials(x.failure) && !x.failure.MayHaveRun && taskID == "" {
		x.client.discard(false)
	}
	return x.failure
}

// asksForCredentials reports whether a client can overcome an error with another credential
// or with more scopes. It tries that only after HTTP 401 or 403, and not after a tool's error.
func asksForCredentials(err *protocol.Error) bool {
	return err != nil && !err.FromAgent && (err.Reason == protocol.Unauthenticated || err.Reason == protocol.Unauthorized) && err.Challenges != nil
}

// checkOrigin refuses an MCP request from a web page that is not allowed, as MCP demands.
// The Host header has no part in this, since a page that rebinds its name controls both.
// A page that is allowed gets the header fields that its browser asks for.
func checkOrigin(allowed []string, response http.Header, r *http.Request) (isPreflight bool, _ *protocol.Error) {
	origins := r.Header["Origin"]
	if origins == nil {
		return false, nil
	}
	if len(origins) != 1 || !slices.Contains(allowed, strings.ToLower(origins[0])) {
		return false, protocol.Errorf(protocol.Unauthorized, "web pages from this origin may not use this MCP server").
			Because(fmt.Errorf("the origin is %.200q; to allow it, name it with `origin` in the block of `mcp`", strings.Join(origins, ", ")))
	}
	if !slices.Contains(response["Vary"], "Origin") { // as after a handoff
		response.Add("Vary", "Origin")
	}
	response.Set("Access-Control-Allow-Origin", origins[0])
	if r.Method != http.MethodOptions {
		response.Set("Access-Control-Expose-Headers", "WWW-Authenticate, Retry-After, "+requestIDHeader)
		return false, nil
	}
	response.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	response.Set("Access-Control-Allow-Headers", "*, Authorization")
	response.Set("Access-Control-Max-Age", "600")
	return true, nil
}

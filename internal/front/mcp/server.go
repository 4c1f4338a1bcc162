// Package mcp serves an agent as an MCP server over Streamable HTTP, without sessions.
//
// The official SDK speaks the protocol. Each tool call becomes a [protocol.Call], which a [Gateway]
// treats like any client's. This package therefore knows nothing of callers or limits, and package
// view spares it the agent's binding and version.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/munnerz/goautoneg"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Gateway makes the A2A calls for one tool call.
type Gateway interface {
	// Upstream is the way to the agent for requests that are derived from the admitted call.
	upstream.Upstream
	// MayStream reports whether the card declares streams, and the caller may open one.
	MayStream() bool
	// Admit completes a call, and applies the rules to it. The context of the request that it
	// returns ends when the client leaves, or the gateway ends the call. With keepAlive, the
	// response may begin as an event stream before there is a result.
	Admit(call *protocol.Call, keepAlive bool) (*upstream.Request, *protocol.Error)
	// ContextOf returns the context of the admitted call's task, or "" if the gateway does not know it.
	ContextOf(taskID string) string
	// Conclude is told how a tool call has ended, and of its task if it has one. It
	// returns the error to show in place of err.
	Conclude(taskID string, err *protocol.Error) *protocol.Error
}

// Config describes one server.
type Config struct {
	// Card is the public card.
	Card   *a2apb.AgentCard
	Tenant string
	// Lists says that the agent or the gateway can list tasks.
	Lists bool
	// Wait is how long a send waits for its task to end.
	Wait time.Duration
}

// Server is the MCP server for one version of a card, and one tenant.
type Server struct {
	config Config
	// inEvents answers with an event stream, and inJSON with one JSON body.
	inEvents, inJSON http.Handler
}

// NewServer returns a server whose instructions and tools describe the card.
func NewServer(config Config) *Server {
	name := clipped(config.Card.GetName(), maxName)
	implementation := &sdk.Implementation{Name: name, Version: clipped(config.Card.GetVersion(), maxName)}
	return newServer(config, implementation, instructions(config), agentTools("the agent "+name, sendDescription(config), config.Lists))
}

func newServer(config Config, implementation *sdk.Implementation, instructions string, tools []*tool) *Server {
	server := sdk.NewServer(implementation, &sdk.ServerOptions{
		Instructions: instructions,
		// Without sessions, no client could be told that the list has changed.
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}},
	})
	for _, t := range tools {
		server.AddTool(&t.Tool, func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
			return exchangeOf(ctx).callTool(ctx, request, t), nil
		})
	}
	server.AddReceivingMiddleware(joinExchange)
	// The protection would refuse all that comes through a proxy or tunnel on loopback. The
	// gateway's check of Origin stops DNS rebinding instead.
	handler := func(inJSON bool) http.Handler {
		options := &sdk.StreamableHTTPOptions{Stateless: true, JSONResponse: inJSON, DisableLocalhostProtection: true}
		return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options)
	}
	return &Server{config, handler(false), handler(true)}
}

// Exchange is one HTTP request to a server.
type Exchange struct {
	// Gateway is for an agent's own server, and Directory for the shared one.
	Gateway   Gateway
	Directory Directory
	// Agent is the tool's argument of that name if the request has come by the shared server, and otherwise "".
	Agent     string
	RequestID string
	// Body is released once its arguments have been read.
	Body   *buffer.Buffer
	Memory *buffer.Account
	// MaxMessage limits the A2A request, and what is kept of the agent's answers.
	MaxMessage int

	// Method is set to the MCP method, or for a tool call to the tool, if the server has it.
	Method string
	// Refusal is set to the error with which the SDK has answered.
	Refusal *protocol.Error

	config *Config
	// streams says that the client takes an event stream.
	streams   bool
	arguments view.Value
	// held covers the agent's answers, and then the SDK's copies of the result.
	held buffer.Reservation

	handling sync.Mutex // held while the SDK's goroutine uses the exchange
	closed   bool
	// panicked is what that goroutine has panicked with, and stack where.
	panicked any
	stack    []byte
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *Exchange { return ctx.Value(exchangeKey{}).(*Exchange) }

// Serve answers a request whose body has been read. If it returns an error, it has written
// nothing.
func (s *Server) Serve(w http.ResponseWriter, r *http.Request, x *Exchange) *protocol.Error {
	x.config, x.held = &s.config, x.Memory.Reservation(buffer.Response)
	defer x.held.Release()
	r = r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
	r.Body = http.NoBody
	if r.Method == http.MethodPost {
		envelope, arguments, refusal := splitRequest(x.Body.Bytes())
		if refusal != nil {
			return refusal
		}
		decoded := x.Memory.Reservation(buffer.Request)
		if err := decoded.Resize(decodedSize(envelope)); err != nil {
			return upstream.RequestError(err)
		}
		defer decoded.Release()
		x.arguments, r.Body = arguments, io.NopCloser(bytes.NewReader(envelope))
	}
	// MCP has a client accept both kinds of response, but many name only the one that they want.
	accept := strings.ToLower(cmp.Or(strings.Join(r.Header["Accept"], ","), "*/*"))
	x.streams = goautoneg.Negotiate(accept, []string{"text/event-stream"}) != ""
	if r.Method == http.MethodPost && (x.streams || goautoneg.Negotiate(accept, []string{"application/json"}) != "") {
		r.Header["Accept"] = []string{"application/json, text/event-stream"}
	}
	if x.streams {
		s.inEvents.ServeHTTP(w, r)
	} else {
		s.inJSON.ServeHTTP(w, r)
	}

	x.handling.Lock()
	defer x.handling.Unlock()
	x.closed = true
	switch x.panicked {
	case nil:
		return nil
	case http.ErrAbortHandler:
		panic(x.panicked)
	}
	panic(fmt.Sprintf("%v\n%s", x.panicked, x.stack))
}

// joinExchange keeps a method, which the SDK runs on a goroutine of its own, within its
// HTTP request. There a panic would end the process, and Caddy's `abort` is one.
func joinExchange(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (result sdk.Result, err error) {
		x := exchangeOf(ctx)
		x.handling.Lock()
		defer x.handling.Unlock()
		if x.closed {
			return nil, context.Canceled
		}
		defer func() {
			x.panicked = recover()
			if x.panicked != nil {
				x.stack, err = debug.Stack(), http.ErrAbortHandler
			}
		}()
		x.Method = method
		result, err = next(ctx, method, request)
		if err != nil {
			x.Refusal = protocol.Errorf(protocol.InvalidRequest, "%.200s", err)
		}
		return result, err
	}
}

package caddymodule

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// routeGroupsKey is where Caddy notes the groups of routes that a request has used, such
// as the handle blocks of a site. It skips the rest of such a group.
const routeGroupsKey = caddy.CtxKey("route_group")

// laterHandlers are the way to the agent. One request may take that several times, and
// finds the same routes each time.
type laterHandlers struct {
	next        caddyhttp.Handler
	observation *observation
	// clientURL is that of the client's own request, which is sent once at most. Later handlers may change
	// a URL, so any request that can be one of several has a copy.
	clientURL *url.URL
	// uncounted says that the request has been taken out of openCalls.
	uncounted bool

	groups, usedBefore map[string]struct{}
	// err is what the handlers have last returned.
	err error
	// outgoing is the request that the handlers have now, or nil.
	outgoing atomic.Pointer[outgoingRequest]
	// concurrent is held by a concurrent request while it uses what belongs to the client's.
	concurrent sync.Mutex
}

type outgoingRequest struct {
	*http.Request
	// peekBody returns the body without consuming it, even after a handler has wrapped it. It
	// is nil for a body that has yet to arrive.
	peekBody func() []byte
}

// noteRoutes must be called before the handlers first are.
func (l *laterHandlers) noteRoutes(ctx context.Context) {
	l.groups, _ = ctx.Value(routeGroupsKey).(map[string]struct{})
	if len(l.groups) > 0 {
		l.usedBefore = maps.Clone(l.groups)
	}
}

// uncount takes the request out of openCalls. It may be called more than once.
func (l *laterHandlers) uncount() {
	if !l.uncounted {
		l.uncounted = true
		openCalls.Add(-1)
	}
}

// serve is an [upstream.Next].
func (l *laterHandlers) serve(w http.ResponseWriter, r *http.Request) error {
	if r.URL != l.clientURL && upstream.IsConcurrent(r.Context()) {
		return l.serveConcurrent(w, r)
	}
	l.observation.report()       // now, as a stream may last for days
	if l.observation.Unchecked { // it may become a WebSocket, which Caddy closes only after its wait
		l.uncount()
	}
	clear(l.groups)
	maps.Copy(l.groups, l.usedBefore)
	if r.URL != l.clientURL {
		var keepVariables func()
		r, keepVariables = withOwnVariables(r)
		defer keepVariables()
	}
	return l.pass(w, r)
}

// serveConcurrent gives a request its own copy of all that handlers note about one: the route groups,
// the variables, the placeholders and the fields for the access log. Only the variables are kept.
func (l *laterHandlers) serveConcurrent(w http.ResponseWriter, r *http.Request) error {
	l.concurrent.Lock()
	l.observation.report()
	r, keepVariables := withOwnVariables(r)
	l.concurrent.Unlock()
	defer func() {
		l.concurrent.Lock()
		defer l.concurrent.Unlock()
		keepVariables()
	}()

	own := &laterHandlers{next: l.next, observation: l.observation, groups: map[string]struct{}{}}
	maps.Copy(own.groups, l.usedBefore)
	repl := caddy.NewReplacer()
	repl.Map(own.placeholder)
	if clients, ok := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer); ok {
		clients = clients.WithoutFile() // repl reads files itself, unless a handler forbids that
		repl.Map(func(name string) (any, bool) {
			l.concurrent.Lock() // Some placeholders, such as the request's UUID, are made when they are first read.
			defer l.concurrent.Unlock()
			return clients.Get(name)
		})
	}
	ctx := context.WithValue(r.Context(), caddy.ReplacerCtxKey, repl)
	ctx = context.WithValue(ctx, routeGroupsKey, own.groups)
	ctx = context.WithValue(ctx, caddyhttp.ExtraLogFieldsCtxKey, new(caddyhttp.ExtraLogFields))
	return own.pass(w, r.WithContext(ctx))
}

// pass hands a request to the handlers.
func (l *laterHandlers) pass(w http.ResponseWriter, r *http.Request) error {
	if g := l.observation.handler.gateway; g.AgentAuth != nil || g.IdentityTokens != nil {
		caddyhttp.SetVar(r.Context(), agentVar, g.Name)
	}
	outgoing := &outgoingRequest{Request: r}
	if held, ok := r.Body.(*buffer.Reader); ok {
		outgoing.peekBody = held.Unread
	}
	l.outgoing.Store(outgoing)
	defer l.outgoing.Store(nil)
	l.err = l.next.ServeHTTP(w, r)
	return explain(l.err, w.Header())
}

// withOwnVariables returns the request with a copy of Caddy's variables, and a function that
// writes the copy back for logs and earlier handlers.
//
// The variables are a plain map. A dial of reverse_proxy reads it on another goroutine, and
// outlives its call if an idle connection turns up first. If the next call to the agent wrote
// to the same map, Go would end the process.
func withOwnVariables(r *http.Request) (_ *http.Request, keep func()) {
	shared, _ := r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
	own := maps.Clone(shared)
	// The original is not cleared first, since Caddy may have put the request's UUID there meanwhile.
	keep = func() { maps.Copy(shared, own) }
	return r.WithContext(context.WithValue(r.Context(), caddyhttp.VarsCtxKey, own)), keep
}

// explain turns the error of a later handler into what [upstream.Next] promises.
// The header is the one that the handler has set.
func explain(err error, header http.Header) error {
	if err == nil {
		return nil
	}
	if dial, ok := errors.AsType[reverseproxy.DialError](err); ok {
		if noteShortage(dial) {
			return fmt.Errorf("%w: %w", upstream.ErrNoDescriptor, dial)
		}
		return fmt.Errorf("%w: %w", upstream.ErrNotSent, dial)
	}
	declined, ok := errors.AsType[caddyhttp.HandlerError](err)
	// Only the trace says which handler made an error.
	byDirective := strings.HasPrefix(declined.Trace, "caddyhttp.StaticError.")
	if !ok || declined.StatusCode < http.StatusBadRequest || declined.StatusCode >= http.StatusInternalServerError && !byDirective {
		return err
	}
	// The operator wrote the text of an `error` directive for clients. That of any
	// other handler may tell of internals.
	if byDirective && declined.Err != nil && declined.Err.Error() != "" {
		return upstream.Refusal(declined.StatusCode, header, declined.Err.Error())
	}
	message := fmt.Sprintf("the request was refused with HTTP status %d", declined.StatusCode)
	return upstream.Refusal(declined.StatusCode, header, message).Because(declined.Err)
}

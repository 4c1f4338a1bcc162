package caddymodule

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// routeGroupsKey is where Caddy notes the groups of routes that a request has used, such
// as the handle blocks of a site. It skips the rest of such a group.
const routeGroupsKey = caddy.CtxKey("route_group")

// asUpstream returns the later handlers as a way to the agent. One request may take that
// several times, and finds the same routes each time.
func asUpstream(ctx context.Context, next caddyhttp.Handler) upstream.Next {
	groups, _ := ctx.Value(routeGroupsKey).(map[string]struct{})
	var usedBefore map[string]struct{}
	if len(groups) > 0 {
		usedBefore = maps.Clone(groups)
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		clear(groups)
		maps.Copy(groups, usedBefore)
		return explain(next.ServeHTTP(w, r), w.Header())
	}
}

// explain turns the error of a later handler into what [upstream.Next] promises.
// The header is the one that the handler has set.
func explain(err error, header http.Header) error {
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[reverseproxy.DialError](err); ok {
		return fmt.Errorf("%w: %w", upstream.ErrNotSent, err)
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

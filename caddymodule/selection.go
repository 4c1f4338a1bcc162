package caddymodule

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddya2a/caddy-a2a/internal/upstream/replica"
)

const policyNamespace = "http.reverse_proxy.selection_policies."

func init() {
	caddy.RegisterModule(selectionPolicy{})
}

// selectionPolicy sends each call that names a task or a context to the upstream that
// made it. It needs an a2a handler before it that isolates tasks.
type selectionPolicy struct {
	// The policy for new work, and for a call whose upstream is gone. Default: random.
	FallbackRaw json.RawMessage `json:"fallback,omitempty" caddy:"namespace=http.reverse_proxy.selection_policies inline_key=policy"`

	fallback reverseproxy.Selector
}

// CaddyModule returns the Caddy module information.
func (selectionPolicy) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: policyNamespace + "a2a", New: func() caddy.Module { return new(selectionPolicy) }}
}

// Provision loads the fallback, and has the handlers before the policy supply routes.
func (p *selectionPolicy) Provision(ctx caddy.Context) error {
	loaded, err := ctx.App(appID)
	if err != nil {
		return err
	}
	handlers := loaded.(*app).handlers
	if !slices.ContainsFunc(handlersBefore(ctx, handlers), (*Handler).isolates) {
		return errors.New("`lb_policy a2a` needs an `a2a` directive before it, without `isolate_tasks off`, which records the upstream of each task")
	}
	// A named route can be invoked from anywhere, and a route that nobody follows is cheap.
	for _, h := range handlers {
		if h.isolates() && h.server == ctx.Value(caddyhttp.ServerCtxKey) {
			h.gateway.Replicated = true
		}
	}

	p.fallback = (reverseproxy.RandomSelection{})
	if p.FallbackRaw != nil {
		fallback, err := ctx.LoadModule(p, "FallbackRaw")
		if err != nil {
			return fmt.Errorf("loading the fallback policy: %w", err)
		}
		p.fallback = fallback.(reverseproxy.Selector)
	}
	return nil
}

// handlersBefore returns the handlers that can be in front of the module that is being
// provisioned. Of those in its site, they are the ones that share the most blocks with it.
func handlersBefore(ctx caddy.Context, handlers []*Handler) (nearest []*Handler) {
	ancestors, most := ctx.Modules(), 0
	for _, h := range handlers {
		shared := 0
		for shared < min(len(ancestors), len(h.ancestors)) && ancestors[shared] == h.ancestors[shared] {
			shared++
		}
		switch {
		case h.server != ctx.Value(caddyhttp.ServerCtxKey) || shared < most || h.inEarlierSite(shared):
		case shared > most:
			nearest, most = []*Handler{h}, shared
		default:
			nearest = append(nearest, h)
		}
	}
	return nearest
}

// inEarlierSite reports whether the handler's ancestor at a depth is a site block, and
// the server is still provisioning a later one. Named routes come after all sites.
func (h *Handler) inEarlierSite(depth int) bool {
	routes := h.server.Routes
	if depth == len(h.ancestors) || len(routes) == 0 || routes[len(routes)-1].HandlersRaw == nil {
		return false
	}
	return slices.ContainsFunc(routes, func(route caddyhttp.Route) bool {
		return route.Terminal && slices.ContainsFunc(route.Handlers, func(site caddyhttp.MiddlewareHandler) bool { return any(site) == any(h.ancestors[depth]) })
	})
}

// Select implements reverseproxy.Selector.
func (p *selectionPolicy) Select(pool reverseproxy.UpstreamPool, r *http.Request, w http.ResponseWriter) *reverseproxy.Upstream {
	route := replica.FromContext(r.Context())
	if route == nil { // the request is exempt from the gateway
		return p.fallback.Select(pool, r, w)
	}
	upstreams := make([]replica.Upstream, len(pool))
	for i, upstream := range pool {
		upstreams[i] = replica.Upstream{Address: upstream.Dial, Healthy: upstream.Healthy()}
	}
	choice := route.Choose(upstreams, func(excluded []int) int {
		var offered reverseproxy.UpstreamPool
		for i, upstream := range pool {
			if !slices.Contains(excluded, i) {
				offered = append(offered, upstream)
			}
		}
		return slices.Index(pool, p.fallback.Select(offered, r, w))
	})
	// An upstream that is only busy still has the task, and no other would find it.
	if choice < 0 || pool[choice].Full() {
		return nil
	}
	return pool[choice]
}

// UnmarshalCaddyfile reads `lb_policy a2a [<fallback policy>]`. As with Caddy's own
// policies, the fallback may be in a block instead.
func (p *selectionPolicy) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	d.Next()
	if d.NextArg() {
		return p.unmarshalFallback(d)
	}
	for d.NextBlock(0) {
		if d.Val() != "fallback" || p.FallbackRaw != nil || !d.NextArg() {
			return d.Err("expected `fallback <policy>`, once")
		}
		if err := p.unmarshalFallback(d); err != nil {
			return err
		}
	}
	return nil
}

func (p *selectionPolicy) unmarshalFallback(d *caddyfile.Dispenser) error {
	name := d.Val()
	fallback, err := caddyfile.UnmarshalModule(d, policyNamespace+name)
	if err == nil {
		p.FallbackRaw = caddyconfig.JSONModuleObject(fallback, "policy", name, nil)
	}
	return err
}

var (
	_ reverseproxy.Selector = (*selectionPolicy)(nil)
	_ caddy.Provisioner     = (*selectionPolicy)(nil)
	_ caddyfile.Unmarshaler = (*selectionPolicy)(nil)
)

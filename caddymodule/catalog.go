package caddymodule

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddya2a/caddy-a2a/cardcache"
)

func init() {
	caddy.RegisterModule(Catalog{})
}

const (
	maxCatalogTags = 32
	catalogMaxAge  = time.Minute
)

// Catalog lists the agents of its site as JSON, from their public cards. With
// ?tag=, which may be repeated, it lists those whose skills have all the tags.
type Catalog struct {
	agents func() []*Handler
}

// CaddyModule returns the Caddy module information.
func (Catalog) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.a2a_catalog", New: func() caddy.Module { return new(Catalog) }}
}

// Provision implements caddy.Provisioner.
func (c *Catalog) Provision(ctx caddy.Context) error {
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("a2a_catalog belongs in an HTTP server")
	}
	// The site's other handlers may not be there yet.
	c.agents = sync.OnceValue(func() []*Handler { return c.siteAgents(server) })
	return nil
}

// siteAgents returns the agents in the catalog's own site. A site is a top-level
// route with a host matcher; those without one together make another.
func (c *Catalog) siteAgents(server *caddyhttp.Server) []*Handler {
	var hostless []caddyhttp.MiddlewareHandler
	site := &hostless
	for _, route := range server.Routes {
		handlers := handlersIn(server, caddyhttp.RouteList{route}, 0)
		if !slices.ContainsFunc(slices.Concat(route.MatcherSets...), func(m any) bool { _, ok := m.(*caddyhttp.MatchHost); return ok }) {
			hostless = append(hostless, handlers...)
		} else if slices.ContainsFunc(handlers, func(h caddyhttp.MiddlewareHandler) bool { own, _ := h.(*Catalog); return own == c }) {
			site = &handlers
		}
	}
	found := new(app)
	for _, handler := range *site {
		if h, ok := handler.(*Handler); ok {
			found.handlers = append(found.handlers, h)
		}
	}
	return found.agents()
}

func handlersIn(server *caddyhttp.Server, routes caddyhttp.RouteList, invoked int) (all []caddyhttp.MiddlewareHandler) {
	for _, route := range routes {
		for _, handler := range route.Handlers {
			switch h := handler.(type) {
			case *caddyhttp.Subroute:
				all = append(all, handlersIn(server, h.Routes, invoked)...)
			case *caddyhttp.Invoke:
				if named := server.NamedRoutes[h.Name]; named != nil && invoked < len(server.NamedRoutes) { // they may form a cycle
					all = append(all, handlersIn(server, caddyhttp.RouteList{*named}, invoked+1)...)
				}
			default:
				all = append(all, handler)
			}
		}
	}
	return all
}

type catalogEntry struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Version     string   `json:"version"`
	CardURL     string   `json:"cardUrl"`
	Tags        []string `json:"tags"`
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (c *Catalog) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	wanted := r.URL.Query()["tag"]
	if len(wanted) > maxCatalogTags {
		http.Error(w, fmt.Sprintf("at most %d tags can be asked for", maxCatalogTags), http.StatusBadRequest)
		return nil
	}
	entries := []catalogEntry{}
	for _, h := range c.agents() {
		card := h.gateway.PublicCard()
		tags := []string{}
		for _, skill := range card.GetSkills() {
			tags = append(tags, skill.GetTags()...)
		}
		lacks := func(want string) bool {
			return !slices.ContainsFunc(tags, func(tag string) bool { return strings.EqualFold(tag, want) })
		}
		if card != nil && !slices.ContainsFunc(wanted, lacks) {
			slices.Sort(tags)
			entries = append(entries, catalogEntry{card.GetName(), card.GetDescription(), card.GetVersion(), h.gateway.PublicURL.String() + cardcache.WellKnownPath, slices.Compact(tags)})
		}
	}
	slices.SortFunc(entries, func(a, b catalogEntry) int { return strings.Compare(a.CardURL, b.CardURL) })
	body, err := json.Marshal(map[string][]catalogEntry{"agents": entries})
	if err != nil {
		return err
	}
	digest := sha256.Sum256(body)
	cardcache.NewDocument(body, digest[:], catalogMaxAge, nil).ServeHTTP(w, r)
	return nil
}

var (
	_ caddy.Provisioner           = (*Catalog)(nil)
	_ caddyhttp.MiddlewareHandler = (*Catalog)(nil)
)

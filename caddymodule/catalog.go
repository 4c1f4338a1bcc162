package caddymodule

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

func init() {
	caddy.RegisterModule(Catalog{})
}

// Catalog lists the agents of its site from their public cards: as a page for a browser,
// and as JSON for everyone else. With ?q= it lists those that have all the words, with
// ?tag=, which may be repeated, those whose skills have all the tags, and with ?agent= one.
//
// If its route's matcher lets them through, it also serves /.well-known/ard.json,
// /.well-known/ai-catalog.json, and the MCP address with its metadata.
type Catalog struct {
	// The path of the list. A request for it at another path is routed anew to this one, so that whatever
	// guards this path guards those too. The Caddyfile takes it from the matcher. Default: none.
	Path string `json:"path,omitempty"`
	// The path at which all of the site's agents that have mcp are one MCP server. Default: none.
	MCP string `json:"mcp,omitempty"`
	// The address that clients put before that path. Default: the origin of those agents' public URLs.
	PublicURL string `json:"public_url,omitempty"`

	logger *zap.Logger
	app    *app
	// These may be called once the config runs, as the site's other handlers come later.
	entrance func() entrance
	fleet    func() (fleet, error)
}

// fleet is the agents of a site.
type fleet struct {
	catalog *catalog.Catalog
	mcp     *gateway.SharedMCP // nil without that option
}

// CaddyModule returns the Caddy module information.
func (Catalog) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.a2a_catalog", New: func() caddy.Module { return new(Catalog) }}
}

// UnmarshalCaddyfile reads `a2a_catalog [<matcher>] { … }`.
func (c *Catalog) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseDirective(d, options{"mcp": word("<path>", &c.MCP), "public_url": word("<URL>", &c.PublicURL)})
}

// parseCatalog adds the catalog's other paths to those of its matcher, whose other conditions so hold for them too.
func parseCatalog(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	h.Next()
	matchers, err := h.ExtractMatcherSet()
	if err != nil {
		return nil, err
	}
	c := new(Catalog)
	if err := c.UnmarshalCaddyfile(h.Dispenser); err != nil {
		return nil, err
	}
	var paths caddyhttp.MatchPath
	if json.Unmarshal(matchers["path"], &paths) == nil {
		for _, path := range paths {
			plain, isPrefix := strings.CutSuffix(path, "*")
			if isPrefix || slices.Contains(paths, plain+"/") { // The path with a slash is then the operator's own, and must not be routed anew.
				plain = strings.TrimSuffix(plain, "/") + "/"
			}
			if c.Path == "" && !strings.ContainsAny(plain, "*{") {
				c.Path = plain
			}
		}
		if c.Path != "" && !strings.HasSuffix(c.Path, "/") {
			paths = append(paths, c.Path+"/")
		}
		matchers = maps.Clone(matchers) // Other directives may have the same named matcher.
		matchers["path"] = caddyconfig.JSON(slices.Concat(paths, catalog.StandardPaths, c.mcpPaths(), c.metadataPaths()), nil)
	}
	return h.NewRoute(matchers, c), nil
}

func (c *Catalog) mcpPath() string { return strings.TrimSuffix(c.MCP, "/") }

func (c *Catalog) mcpPaths() []string {
	if c.MCP == "" {
		return nil
	}
	return []string{c.mcpPath(), c.mcpPath() + "/"}
}

func (c *Catalog) metadataPaths() []string {
	if c.MCP == "" {
		return nil
	}
	return []string{snapshot.ResourceMetadataPath + c.mcpPath()}
}

// Provision implements caddy.Provisioner.
func (c *Catalog) Provision(ctx caddy.Context) error {
	server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if !ok {
		return errors.New("a2a_catalog belongs in an HTTP server")
	}
	s := newSettings()
	var base *url.URL
	if c.PublicURL != "" {
		base = baseURL(s.text("public_url", c.PublicURL))
		if base == nil || c.MCP == "" {
			s.fail("a2a_catalog: public_url: it belongs beside `mcp`, and is the address before that path, such as https://agents.example.com")
		}
	}
	if c.MCP != "" && !isMCPPath(c.mcpPath()) {
		s.fail("a2a_catalog: mcp: %q must be a plain path of its own, such as /mcp", c.MCP)
	}
	loaded, err := ctx.App(appID)
	if err := cmp.Or(s.err, err); err != nil {
		return err
	}
	c.app, c.logger = loaded.(*app), ctx.Logger()
	c.app.catalogs = append(c.app.catalogs, c)
	c.entrance = findEntrance(server, c)
	c.fleet = sync.OnceValues(func() (fleet, error) { return c.gather(c.entrance().siteAgents(server), base) })
	return nil
}

// gather joins a site's agents. base is nil unless the config has it.
func (c *Catalog) gather(agents []*Handler, base *url.URL) (f fleet, err error) {
	var sources []catalog.Source
	for _, h := range agents {
		sources = append(sources, catalog.Source{PublicURL: h.gateway.PublicURL, Describe: h.gateway.Listing})
	}
	if c.MCP == "" {
		return fleet{catalog: catalog.New(sources, "")}, nil
	}
	base, err = c.checkMCPAddress(agents, base)
	if err != nil {
		return f, err
	}
	f.catalog = catalog.New(sources, base.String()+c.mcpPath())
	f.mcp = c.sharedMCP(agents, f.catalog, base)
	return f, nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (c *Catalog) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	e := errandOf(r.Context())
	if e != nil && e.agent != "" {
		return next.ServeHTTP(w, r)
	}
	f, err := c.fleet()
	// Caddy's matcher takes a path in any letter case, and cleans it first.
	path := caddyhttp.CleanPath(r.URL.Path, true)
	isAt := func(paths ...string) bool {
		return slices.ContainsFunc(paths, func(own string) bool { return strings.EqualFold(own, path) })
	}
	switch isStandard := isAt(catalog.StandardPaths...); {
	case err != nil:
		return err
	case e != nil && e.wantsStandardList, isStandard && c.Path == "":
		return f.catalog.ServeStandard(w, r)
	case e != nil:
	case isAt(c.mcpPaths()...):
		return c.serveMCP(w, r, f.mcp)
	case isAt(c.metadataPaths()...):
		f.mcp.ServeMetadata(w, r)
		return nil
	case c.Path != "" && (isStandard || isAt(c.Path+"/")):
		return c.entrance().reroute(w, r, strippedPrefix(r)+c.Path, &errand{wantsStandardList: isStandard})
	}
	return f.catalog.Serve(w, r)
}

// strippedPrefix returns what a handle_path around the handler has taken from the request's path.
func strippedPrefix(r *http.Request) string {
	original, _ := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	if prefix, found := strings.CutSuffix(original.URL.Path, r.URL.Path); found {
		return prefix
	}
	return ""
}

var _ caddy.Provisioner = (*Catalog)(nil)

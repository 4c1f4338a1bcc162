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
	// The path at which all of the site's agents that have mcp are one MCP server. Default: none.
	MCP string `json:"mcp,omitempty"`
	// The address that clients put before that path. Default: the origin of those agents' public URLs.
	PublicURL string `json:"public_url,omitempty"`

	logger *zap.Logger
	app    *app
	// fleet may be called once the config runs, as the site's other handlers come later.
	fleet func() (fleet, error)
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
			if !strings.HasSuffix(path, "/") && !strings.Contains(path, "*") {
				paths = append(paths, path+"/")
			}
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
	c.fleet = sync.OnceValues(func() (fleet, error) { return c.gather(siteOf(server, c).agents(), base) })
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
	if errandOf(r.Context()) != nil {
		return next.ServeHTTP(w, r)
	}
	f, err := c.fleet()
	switch path := r.URL.Path; {
	case err != nil:
		return err
	case slices.Contains(catalog.StandardPaths, path):
		return f.catalog.ServeStandard(w, r)
	case slices.Contains(c.mcpPaths(), path):
		return c.serveMCP(w, r, f.mcp)
	case slices.Contains(c.metadataPaths(), path):
		f.mcp.ServeMetadata(w, r)
		return nil
	}
	return f.catalog.Serve(w, r)
}

var _ caddy.Provisioner = (*Catalog)(nil)

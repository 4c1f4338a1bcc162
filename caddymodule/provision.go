package caddymodule

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const (
	defaultMaxBody = 16 << 20
	largestMaxBody = 256 << 20
	maxKeyFileSize = 64 << 10

	defaultMaxTasks = 1_000_000
)

// gatewayConfig checks the options, and fills in their defaults.
func (h *Handler) gatewayConfig(ctx caddy.Context) (gateway.Config, error) {
	s := newSettings()
	c := gateway.Config{
		Config: snapshot.Config{
			PublicURL:        h.publicURL(s),
			Interfaces:       h.endpoints(s),
			Capabilities:     h.Capabilities,
			JWKSPath:         cmp.Or(h.JWKSPath, "/.well-known/jwks.json"),
			ExtensionMethods: h.ExtensionMethods,
			Bridge:           h.Bridge,
		},
		MaxAge:             s.optional("max_age", h.MaxAge, 5*time.Minute),
		SpecOnly:           h.CompatSignatures != nil && !*h.CompatSignatures,
		ForwardCredentials: h.ForwardCredentials,
		EnforceInputModes:  h.EnforceInputModes,
		BridgeDropsUnknown: h.BridgeDropsUnknown,
		Keepalive:          s.optional("keepalive", h.Keepalive, 15*time.Second),
	}
	c.Name = cmp.Or(s.text("name", h.Name), c.PublicURL.String())
	c.GRPCReachable = c.PublicURL.Path == "" && h.speaksHTTP2(c.PublicURL)
	h.describeProxies(&c.Config)
	c.ClientCertificates = h.asksForCertificates()
	c.MCP = h.mcp(s, c.PublicURL)
	if p := c.JWKSPath; !isPlainPath(p) || p == cardcache.WellKnownPath || p == cardcache.LegacyPath {
		s.fail("jwks_path: %q must be a plain path of its own, such as /.well-known/jwks.json", p)
	}
	h.configureCard(s, &c)
	h.configureLimits(s, &c)
	h.configureTasks(s, &c)
	h.configureWebhooks(s, ctx, &c)
	h.configureFiles(s, &c)
	h.configureGuards(s, ctx, &c)
	h.configureAudit(s, ctx, &c)
	c.Keys = h.keyring(s, ctx, c)
	c.Auth = h.authRules(s, c)
	h.configureQuotas(s, &c)
	if h.ReportOnly != nil {
		s.check("report_only", h.ReportOnly.Check())
	}
	c.ReportOnly, h.callers = h.ReportOnly, h.callerMetrics(s, c.Name)
	c.Watch, c.Successors = &openStreamsOfAll, h.successors
	c.AgentAuth, c.IdentityTokens = h.agentAuth(s, ctx, c), h.identityTokens(s, c)
	c.Hider = h.hider(s, &c)
	h.openStore = h.storeOpener(s, c)
	return c, s.err
}

// isPlainPath reports whether a path is clean, needs no escaping, and is not the root.
func isPlainPath(p string) bool {
	return p == path.Clean("/"+p) && p == (&url.URL{Path: p}).EscapedPath() && p != "/"
}

func (h *Handler) publicURL(s *settings) *url.URL {
	u := baseURL(s.text("public_url", h.PublicURL))
	if u == nil {
		s.fail("`public_url <URL>` is required: the address that clients use, such as https://agent.example.com, without a user name, query or placeholder for a request")
		return new(url.URL)
	}
	return u
}

// baseURL returns a URL to which paths can be added, or nil if a text is none.
func baseURL(text string) *url.URL {
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || !fetch.IsURL(text) || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#{}") {
		return nil
	}
	u.Host = strings.ToLower(u.Host)
	return u
}

func (h *Handler) endpoints(s *settings) (endpoints []protocol.Endpoint) {
	for _, i := range h.Interfaces {
		binding, knownBinding := protocol.ParseBinding(i.Binding)
		version, knownVersion := protocol.ParseVersion(i.Version)
		if !knownBinding || !knownVersion {
			s.fail("interface %s %s: expected JSONRPC, HTTP+JSON or GRPC, and then 1.0 or 0.3", i.Binding, i.Version)
		}
		ownPath, query, _ := strings.Cut(i.Path, "?")
		e := protocol.Endpoint{Binding: binding, Version: version, Path: cmp.Or(ownPath, "/"), Query: query, Tenant: i.Tenant, Base64Twice: i.Base64Twice}
		if binding == protocol.GRPC && e.Path == "/" {
			e.Path = ""
		}
		s.check(fmt.Sprintf("interface %s %s", i.Binding, i.Version), e.Validate())
		if !slices.Contains(endpoints, e) {
			endpoints = append(endpoints, e)
		}
	}
	return endpoints
}

func (h *Handler) configureLimits(s *settings, c *gateway.Config) {
	if h.MaxBody < 0 || h.MaxBody > largestMaxBody {
		s.fail("max_body: must be between 1 byte and 256MiB")
	}
	c.MaxBody = int(cmp.Or(h.MaxBody, defaultMaxBody))
	// A caller's share of any less would not hold one body.
	least := 4 * int64(c.MaxBody)
	budget := cmp.Or(h.MaxBuffered, usualBudget(c.MaxBody))
	if budget < least {
		s.fail("max_buffered: must be at least four times max_body")
	}
	c.Budget = shareNew(h, []any{c.Name, budget, c.MaxBody}, func() *buffer.Budget { return buffer.NewBudget(budget, int64(c.MaxBody)) })
}

// usualBudget is the default of max_buffered.
func usualBudget(maxBody int) int64 { return max(16*int64(maxBody), 256<<20) }

// configureTasks sets up isolate_tasks and deduplicate.
func (h *Handler) configureTasks(s *settings, c *gateway.Config) {
	isolation := *cmp.Or(h.IsolateTasks, new(IsolateTasks))
	if h.isolates() {
		c.Retention = s.duration("isolate_tasks", isolation.Retention, 30*24*time.Hour)
	} else if isolation != (IsolateTasks{Off: true}) {
		s.fail("isolate_tasks: it is off, so a retention, `wait_for_ids` and `max_tasks` have no effect")
	}
	if h.Deduplicate != nil {
		c.Deduplicate = s.duration("deduplicate", h.Deduplicate.Window, 24*time.Hour)
	}
	c.WaitForIDs, c.ListPatience = s.duration("wait_for_ids", isolation.WaitForIDs, 10*time.Minute), list.UsualPatience
	c.Unsaved = h.tally(c.Name, "unsaved")
	c.MaxTasks, c.Fullest = cmp.Or(isolation.MaxTasks, defaultMaxTasks), shareNew(h, c.Name, func() *ledger.Fullest { return new(ledger.Fullest) })
	if c.MaxTasks < 0 {
		s.fail("max_tasks: must be above 0")
	}
}

// keyName returns where Caddy's storage has one of an agent's keys. It is part of the stored formats.
func keyName(agent, suffix string) string {
	return fmt.Sprintf("a2a/keys/%.16x%s.json", sha256.Sum256([]byte(agent)), suffix)
}

func (h *Handler) keyring(s *settings, ctx caddy.Context, c gateway.Config) *keyring.Ring {
	if len(h.SignKeys) == 0 {
		return keyring.Managed{
			Storage: ctx.Storage(), Name: keyName(c.Name, ""), Rotate: s.duration("rotate_key", h.RotateKey, 0), MaxAge: c.MaxAge, TokenLifetime: h.identityLifetime(s),
		}.Ring()
	}
	if h.RotateKey != 0 {
		s.fail("rotate_key: it rotates the managed key, which `sign_key` replaces; rotate your own keys with `not_after`")
	}
	var keys []keyring.Key
	for _, k := range h.SignKeys {
		file := s.text("sign_key", k.File)
		if strings.ContainsAny(file, "\n{") { // and must not end up in an error
			s.fail("sign_key: expected the name of a file, not the key itself")
			return nil
		}
		text, err := textfile.Read(file, maxKeyFileSize)
		s.check("sign_key", err)
		key, err := agentcard.ParseKey(text, k.KeyID)
		s.check("sign_key "+file, err)
		keys = append(keys, keyring.Key{JWK: key, NotAfter: k.NotAfter})
	}
	if s.err != nil {
		return nil
	}
	ring, err := keyring.Fixed(keys, time.Now())
	s.check("sign_key", err)
	return ring
}

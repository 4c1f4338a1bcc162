package caddymodule

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	"golang.org/x/crypto/bcrypt"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/keyline"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/protocol"
)

func (h *Handler) authRules(s *settings, c gateway.Config) authn.Rules {
	rules := authn.Rules{
		Schemes:        map[string]authn.Scheme{},
		Require:        h.Require,
		AllowAnonymous: h.AllowAnonymous,
		Operations:     map[protocol.Operation][]string{},
		Tenants:        h.Tenants,
		Realm:          c.PublicURL.String(),
		Throttle:       shareNew(h, c.Name, authn.NewThrottle),

		ResourceMetadataURL: c.PublicURL.String() + snapshot.ResourceMetadataPath,
	}
	addSchemes(s, rules, "api_key", h.APIKey, s.apiKey)
	addSchemes(s, rules, "mtls", h.MTLS, s.mtls)
	addSchemes(s, rules, "basic", h.Basic, func(block string, b BasicScheme) (authn.Scheme, error) { return h.basic(s, block, b) })
	for kind, blocks := range map[string]map[string]TokenScheme{"bearer": h.Bearer, "oauth2": h.OAuth2, "oidc": h.OIDC} {
		addSchemes(s, rules, kind, blocks, func(block string, t TokenScheme) (authn.Scheme, error) { return h.token(s, block, kind, t) })
	}

	for _, o := range h.Operations {
		if len(o.Names) == 0 || len(o.Scopes) == 0 {
			s.fail("operation: needs names and scopes, such as `operation CancelTask` with the line `scopes admin` in its block")
		}
		named := slices.DeleteFunc(slices.Clone(o.Names), func(name string) bool { return name == string(authn.OtherOperations) })
		operations := s.operations("operation", named)
		if len(named) < len(o.Names) {
			operations = append(operations, authn.OtherOperations)
		}
		for _, op := range operations {
			rules.Operations[op] = slices.Compact(slices.Sorted(slices.Values(append(rules.Operations[op], o.Scopes...))))
		}
	}
	for name, own := range h.Tenants {
		if name == "" || len(own) == 0 {
			s.fail("tenant %q: needs a name and a `require` line", name)
		}
	}
	return rules
}

func addSchemes[T any](s *settings, rules authn.Rules, kind string, blocks map[string]T, build func(block string, config T) (authn.Scheme, error)) {
	for _, name := range slices.Sorted(maps.Keys(blocks)) {
		block := kind + " " + name
		if _, taken := rules.Schemes[name]; taken || name == "" {
			s.fail("%s: each scheme needs a name of its own", block)
		}
		scheme, err := build(block, blocks[name])
		s.check(block, err)
		rules.Schemes[name] = scheme
	}
}

// apiKey is not shared between configs, so that a reload reads its file anew.
func (s *settings) apiKey(block string, c authn.APIKeyConfig) (authn.Scheme, error) {
	if (c.In != "" || c.Name != "") && (c.Name == "" || !slices.Contains([]string{"header", "query", "cookie"}, c.In)) {
		return nil, errors.New("the key is in a header, query or cookie, which needs a name")
	}
	c.File, c.Keys = s.text(block, c.File), slices.Clone(c.Keys)
	for i, key := range c.Keys {
		c.Keys[i].Secret = s.secret(fmt.Sprintf("%s: key of %q", block, key.Caller), key.Secret)
	}
	return authn.NewAPIKey(c)
}

// refuseAttributes is for an account that is no API key, and so would never end.
func refuseAttributes(a authn.Account) error {
	if !a.NotAfter.IsZero() || a.ID != "" || slices.ContainsFunc(a.Scopes, keyline.ResemblesAttribute) {
		return errors.New("a word looks like an attribute or a date, but only an API key has not_after= and id=")
	}
	return nil
}

func (s *settings) mtls(block string, c MTLSScheme) (authn.Scheme, error) {
	peers := slices.Clone(c.Allow)
	for i, peer := range peers {
		if peer.Caller == "" || strings.Contains(peer.Caller, "*") {
			return nil, errors.New("`allow` takes one whole name, without wildcards")
		}
		s.check(block, refuseAttributes(peer))
		peers[i].Caller = s.text(block, peer.Caller)
	}
	return authn.NewMTLS(peers)
}

func (h *Handler) basic(s *settings, block string, c BasicScheme) (authn.Scheme, error) {
	users := slices.Clone(c.Users)
	for i, user := range users {
		users[i].Secret = s.secret(fmt.Sprintf("%s: user %q", block, user.Caller), user.Secret)
		s.check(block, refuseAttributes(user))
		if comparerFor([]byte(users[i].Secret)) == nil {
			return nil, fmt.Errorf("user %q: expected a hash from `caddy hash-password`, not a password", user.Caller)
		}
	}
	matches := func(hash, password []byte) bool {
		same, err := comparerFor(hash).Compare(hash, password)
		return same && err == nil
	}
	return share(h, users, func() (authn.Scheme, error) { return authn.NewBasic(users, matches) })
}

// comparerFor returns nil for anything but a password hash.
func comparerFor(hash []byte) caddyauth.Comparer {
	if _, err := bcrypt.Cost(hash); err == nil {
		return caddyauth.BcryptHash{}
	} else if _, _, err := caddyauth.DecodeHash(hash); err == nil {
		return caddyauth.Argon2idHash{}
	}
	return nil
}

func (h *Handler) token(s *settings, block, kind string, c TokenScheme) (authn.Scheme, error) {
	config := authn.TokenConfig{TokenOptions: c.TokenOptions, Type: kind}
	config.DiscoveryURL = s.text(block+": discovery_url", c.DiscoveryURL)
	config.JWKSURL = s.text(block+": jwks_url", c.JWKSURL)
	config.JWKSFile = s.text(block+": jwks_file", c.JWKSFile)
	config.TrustDomain = s.text(block+": trust_domain", c.TrustDomain)
	config.Issuers = s.texts(block+": issuer", c.Issuers)
	config.Audiences = s.texts(block+": audience", c.Audiences)
	config.ScopePrefix = s.text(block+": scope_prefix", c.ScopePrefix)
	config.TokenURL = s.text(block+": token_url", c.TokenURL)
	config.Refresh = s.duration(block+": refresh", c.Refresh, 0)
	config.MaxStale = s.duration(block+": max_stale", c.MaxStale, 0)
	config.IntrospectionCache = s.duration(block+": introspection_cache", c.IntrospectionCache, 0)
	config.Claims = map[string][]string{}
	for name, allowed := range c.Claims {
		config.Claims[name] = s.texts(block+": claim", allowed)
	}
	if slices.Contains(slices.Concat(config.Issuers, config.Audiences, config.TokenTypes), "") {
		return nil, errors.New("an issuer, audience or token type is empty")
	}
	if len(c.Headers) > 0 {
		_, config.Header = changing(s, func(s *settings) http.Header { return s.header(block, c.Headers) })
	}
	if i := c.Introspect; i != nil {
		config.ClientID, config.IntrospectionURL = s.text(block+": introspect", i.ClientID), s.text(block+": introspect", i.URL)
		config.ClientSecret = s.secret(block+": introspect", i.ClientSecret)
		if config.ClientID == "" || config.ClientSecret == "" {
			return nil, errors.New("`introspect` needs a client id and a secret")
		}
	}
	var pem []byte
	config.Roots, pem = s.authorities(block+": ca", c.CA)
	if config.JWKSFile != "" { // not shared, so that a reload checks the file anew
		return authn.NewToken(config)
	}
	return share(h, []any{config, pem, c.Headers}, func() (authn.Scheme, error) { return authn.NewToken(config) })
}

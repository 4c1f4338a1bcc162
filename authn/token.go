package authn

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// TokenConfig configures a scheme whose credential is a bearer token.
type TokenConfig struct {
	// Type is how the card declares it: "bearer", "oauth2" or "oidc".
	Type string

	// DiscoveryURL is that of an OpenID Connect or RFC 8414 document. It
	// defaults to the card's, and then to the well-known one of a sole issuer.
	DiscoveryURL string
	// JWKSURL and Issuers replace what is discovered.
	JWKSURL string
	Issuers []string
	// Audiences must hold a value of the token's AudienceClaim.
	Audiences []string
	// The names of claims. Dots lead into nested objects.
	AudienceClaim, CallerClaim, ScopeClaim string
	// Claims holds further claims that the token must have, each with the
	// values allowed.
	Claims map[string][]string

	// With a ClientID, tokens that are no JWT are introspected (RFC 7662).
	ClientID, ClientSecret, IntrospectionURL string
	// TokenURL is published as an oauth2 scheme's client-credentials flow.
	TokenURL string

	// Roots replaces the system's certificate authorities.
	Roots *x509.CertPool
	// AllowHTTP permits calls to the provider without TLS.
	AllowHTTP bool
	// Refresh is how often keys are fetched (5m). MaxStale is how much longer
	// they serve while that fails (1h). IntrospectionCache is how long an
	// introspection answer serves (30s).
	Refresh, MaxStale, IntrospectionCache time.Duration
}

const (
	maxCachedTokens  = 50_000
	maxRefusedTokens = 10_000
)

type token struct {
	config TokenConfig
	client *fetch.Client
	// verifiers holds one for each discovery URL that a card has named.
	verifiers *lru.Cache[string, *tokenVerifier]
}

// NewToken returns a bearer, oauth2 or oidc scheme. It makes no call.
func NewToken(config TokenConfig) (Scheme, error) {
	if len(config.Audiences) == 0 {
		return nil, errors.New("`audience <value>` is required, or tokens meant for any other service would be accepted")
	}
	if config.TokenURL != "" && config.Type != "oauth2" {
		return nil, errors.New("`token_url` belongs in an oauth2 block")
	}
	config.AudienceClaim = cmp.Or(config.AudienceClaim, "aud")
	config.Refresh = cmp.Or(config.Refresh, 5*time.Minute)
	config.MaxStale = cmp.Or(config.MaxStale, time.Hour)
	config.IntrospectionCache = cmp.Or(config.IntrospectionCache, 30*time.Second)
	s := &token{config: config, client: fetch.New(config.Roots), verifiers: newCache[string, *tokenVerifier](4)}
	return s, s.checkURLs(config.DiscoveryURL, config.JWKSURL, config.IntrospectionURL)
}

func (s *token) checkURLs(addresses ...string) error {
	for _, address := range addresses {
		if address == "" || s.config.AllowHTTP && fetch.IsURL(address) {
			continue
		}
		if err := fetch.RequireHTTPS(address); err != nil {
			return fmt.Errorf("%w; use HTTPS, or write `allow_http`", err)
		}
	}
	return nil
}

func (s *token) directive() string { return s.config.Type }

func (s *token) bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error) {
	c := s.config
	public := cmp.Or(declared.GetOpenIdConnectSecurityScheme().GetOpenIdConnectUrl(), declared.GetOauth2SecurityScheme().GetOauth2MetadataUrl(), c.DiscoveryURL)
	if public == "" && len(c.Issuers) == 1 && fetch.IsURL(c.Issuers[0]) && (c.Type == "oidc" || c.JWKSURL == "" && c.IntrospectionURL == "") {
		public = strings.TrimSuffix(c.Issuers[0], "/") + "/.well-known/openid-configuration"
	}
	discovery := cmp.Or(c.DiscoveryURL, public)
	// What the operator has spelled out in full needs no discovery.
	if c.JWKSURL != "" && len(c.Issuers) > 0 && (c.ClientID == "" || c.IntrospectionURL != "") {
		discovery = ""
	}
	switch {
	case discovery != "":
	case c.JWKSURL != "" && len(c.Issuers) == 0:
		return binding{}, errors.New("`jwks_url` needs `issuer <value>` or `discovery_url <URL>` beside it")
	case c.ClientID != "" && c.IntrospectionURL == "":
		return binding{}, errors.New("`introspect` needs its URL, or `discovery_url <URL>` beside it")
	case c.JWKSURL == "" && c.ClientID == "":
		return binding{}, errors.New("nothing says who issues its tokens; add `discovery_url <URL>`, or `jwks_url <URL>` and `issuer <value>`")
	}
	if err := s.checkURLs(discovery); err != nil {
		return binding{}, err
	}
	published, err := s.publish(declared, public, scopes)
	if err != nil {
		return binding{}, err
	}

	v, ok := s.verifiers.Get(discovery)
	if !ok {
		v = &tokenVerifier{
			provider: &provider{token: s, discoveryURL: discovery},
			accepted: newCache[[sha256.Size]byte, verdict](maxCachedTokens),
			refused:  newCache[[sha256.Size]byte, verdict](maxRefusedTokens),
		}
		s.verifiers.Add(discovery, v)
	}
	return binding{verifier: v, published: published, place: authorization, authScheme: "Bearer", prefixed: true}, nil
}

func (s *token) publish(declared *a2apb.SecurityScheme, discovery string, scopes []string) (*a2apb.SecurityScheme, error) {
	switch s.config.Type {
	case "bearer":
		return orHTTPScheme(declared, "Bearer"), nil
	case "oidc":
		if discovery == "" {
			return nil, errors.New("clients need `discovery_url <URL>` to find the provider")
		}
		return &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_OpenIdConnectSecurityScheme{OpenIdConnectSecurityScheme: &a2apb.OpenIdConnectSecurityScheme{
			Description: declared.GetOpenIdConnectSecurityScheme().GetDescription(), OpenIdConnectUrl: discovery,
		}}}, nil
	}

	oauth := &a2apb.OAuth2SecurityScheme{Oauth2MetadataUrl: discovery}
	if own := declared.GetOauth2SecurityScheme(); own != nil {
		oauth = proto.CloneOf(own)
	}
	if s.config.TokenURL != "" {
		flow := &a2apb.ClientCredentialsOAuthFlow{TokenUrl: s.config.TokenURL, Scopes: map[string]string{}}
		for _, scope := range scopes {
			flow.Scopes[scope] = scope
		}
		for scope, description := range oauth.GetFlows().GetClientCredentials().GetScopes() {
			flow.Scopes[scope] = description
		}
		oauth.Flows = &a2apb.OAuthFlows{Flow: &a2apb.OAuthFlows_ClientCredentials{ClientCredentials: flow}}
	}
	if oauth.GetFlows().GetFlow() == nil {
		return nil, errors.New("the card has no flow for it, so clients need `token_url <URL>`")
	}
	return &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_Oauth2SecurityScheme{Oauth2SecurityScheme: oauth}}, nil
}

// tokenVerifier checks the tokens of one provider, and remembers its verdicts
// under each token's hash.
type tokenVerifier struct {
	*provider
	// Only introspection fills refused. It is apart so that wrong tokens cannot
	// push out the right ones.
	accepted, refused *lru.Cache[[sha256.Size]byte, verdict]
	introspections    singleflight.Group
}

type verdict struct {
	grant *grant
	err   error
	until time.Time
	// keys is the version of the key set that verified a JWT, or 0. A verdict
	// falls with its key set, so a removed key stops cached tokens too.
	keys uint64
}

// introspects reports whether only the provider can tell what the token means.
// The header of a JWT always starts with the base64 of a brace and a quote or
// white space.
func (v *tokenVerifier) introspects(raw string) bool {
	isJWT := strings.HasPrefix(raw, "e") && strings.Count(raw, ".") == 2
	return v.config.ClientID != "" && (!isJWT || v.discoveryURL == "" && v.config.JWKSURL == "")
}

func (v *tokenVerifier) cost(raw string) int64 {
	if v.introspects(raw) {
		return cheapGuess
	}
	return 0
}

func (v *tokenVerifier) verify(ctx context.Context, _ *http.Request, raw string) (*grant, error) {
	if raw == "" {
		return nil, fail(malformed, "the token is empty")
	}
	var room [1024]byte // keeps the copy of most tokens off the heap
	key, now := sha256.Sum256(append(room[:0], raw...)), time.Now()
	if known, ok := v.accepted.Get(key); ok && now.Before(known.until) && (known.keys == 0 || known.keys == v.usableKeys(now).version) {
		return known.grant, nil
	}
	var found verdict
	if v.introspects(raw) {
		found = v.introspectOnce(ctx, key, raw)
	} else {
		found = v.verifyJWT(ctx, raw)
	}
	if found.err == nil {
		v.accepted.Add(key, found)
	}
	return found.grant, found.err
}

package authn

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/internal/base/jwks"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
)

// TokenConfig configures a scheme whose credential is a bearer token.
type TokenConfig struct {
	TokenOptions
	// Type is how the card declares it: "bearer", "oauth2" or "oidc".
	Type string
	// With a ClientID, tokens that are no JWT are introspected (RFC 7662).
	ClientID, ClientSecret, IntrospectionURL string
	// Roots replaces the system's certificate authorities.
	Roots *x509.CertPool
	// Refresh is how often keys are fetched (5m). MaxStale is how much longer
	// they serve while that fails (1h). IntrospectionCache is how long an
	// introspection response serves (30s).
	Refresh, MaxStale, IntrospectionCache time.Duration
	// Header returns headers for a fetch of metadata or keys. It is called for
	// each fetch, so that a credential in it can be rotated.
	Header func() (http.Header, error) `json:"-"`
}

// hasKeys reports whether the operator has said where the keys are.
func (c *TokenConfig) hasKeys() bool { return c.JWKSURL != "" || c.JWKSFile != "" }

func (c *TokenConfig) parseKeys(document []byte) ([]jwks.Key, error) {
	if c.TrustDomain != "" {
		return jwks.ParseSPIFFE(document)
	}
	return jwks.Parse(document)
}

type token struct {
	config      TokenConfig
	trustDomain spiffeid.TrustDomain
	client      *fetch.Client
	// verifiers holds one for each list of sources that a card has led to.
	verifiers *lru.Cache[string, *tokenVerifier]
}

// NewToken returns a bearer, oauth2 or oidc scheme. It reads the JWKS file, but
// makes no call.
func NewToken(config TokenConfig) (Scheme, error) {
	switch {
	case len(config.Audiences) == 0:
		return nil, errors.New("`audience <value>` is required, or tokens meant for any other service would be accepted")
	case strings.ContainsFunc(config.ScopePrefix, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }): // RFC 6749 §3.3
		return nil, errors.New("`scope_prefix` is one word of ASCII without quotes, such as api://my-app/")
	case strings.Contains(config.ScopePrefix, "://") && !strings.ContainsAny(config.ScopePrefix[len(config.ScopePrefix)-1:], "/.:"):
		return nil, fmt.Errorf("`scope_prefix` is put directly before each scope, so it needs its separator: write %s/", config.ScopePrefix)
	case config.TokenURL != "" && config.Type != "oauth2":
		return nil, errors.New("`token_url` belongs in an oauth2 block")
	case config.JWKSFile != "" && (config.JWKSURL != "" || config.Header != nil):
		return nil, errors.New("with `jwks_file` no keys are fetched, so `jwks_url` and `header` have no effect")
	case config.TrustDomain != "" && config.ClientID != "":
		return nil, errors.New("JWT-SVIDs are not introspected; give `introspect` a block of its own")
	}
	config.AudienceClaim = cmp.Or(config.AudienceClaim, "aud")
	config.Refresh = cmp.Or(config.Refresh, 5*time.Minute)
	config.MaxStale = cmp.Or(config.MaxStale, time.Hour)
	config.IntrospectionCache = cmp.Or(config.IntrospectionCache, 30*time.Second)
	s := &token{config: config, client: fetch.New(config.Roots), verifiers: newCache[string, *tokenVerifier](4)}

	if name := config.TrustDomain; name != "" {
		// The parser would take a workload's id too, and so admit its whole domain.
		domain, err := spiffeid.TrustDomainFromString(name)
		if err != nil || name != domain.Name() && name != domain.IDString() {
			return nil, fmt.Errorf("`trust_domain` takes a name in lower case, such as example.com, not %q; list single workloads with `claim sub`", name)
		}
		s.trustDomain = domain
	}
	if err := config.checkJWKSFile(); err != nil {
		return nil, fmt.Errorf("jwks_file: %w", err)
	}
	return s, s.checkURLs(config.DiscoveryURL, config.JWKSURL, config.IntrospectionURL)
}

func (c *TokenConfig) checkJWKSFile() error {
	switch {
	case c.JWKSFile == "":
		return nil
	case fetch.IsURL(c.JWKSFile) || strings.Contains(c.JWKSFile, "{"): // which must not end up in an error
		return errors.New("expected the name of a file, not a URL or the keys themselves")
	}
	document, err := textfile.Read(c.JWKSFile, fetch.MaxSize)
	if err != nil {
		return err
	}
	if _, err := c.parseKeys(document); err != nil {
		return fmt.Errorf("%s: %w", c.JWKSFile, err)
	}
	return nil
}

func (s *token) checkURLs(addresses ...string) error {
	for _, address := range addresses {
		if err := fetch.CheckProviderURL(address, s.config.AllowHTTP); address != "" && err != nil {
			return err
		}
	}
	return nil
}

func (s *token) directive() string { return s.config.Type }

// recheck lets a token stand. Tokens are short-lived by design, and what they have begun is not.
func (*token) recheck(earlier *grant) (*grant, error) { return earlier, nil }

func (s *token) bind(declared *a2apb.SecurityScheme, scopes []string) (binding, error) {
	c := &s.config
	bound := binding{place: authorization, authScheme: bearerScheme, scopePrefix: scopePrefix(c.ScopePrefix)}
	declaredURL := cmp.Or(declared.GetOpenIdConnectSecurityScheme().GetOpenIdConnectUrl(), declared.GetOauth2SecurityScheme().GetOauth2MetadataUrl())
	cardURL, warning := c.checkCardURL(declaredURL)
	if warning != "" {
		bound.warnings = append(bound.warnings, warning)
	}
	if len(c.Claims) == 0 && slices.ContainsFunc(c.Issuers, issuer.ServesEveryone) {
		bound.warnings = append(bound.warnings, "anyone in the world can get this issuer's tokens for your audience; list who may call with `claim <name> <values...>`")
	}

	sources, err := c.sources(cardURL)
	if err != nil {
		return binding{}, err
	}
	for _, source := range sources {
		if err := s.checkURLs(source.discoveryURLs...); err != nil {
			return binding{}, err
		}
	}
	public := cmp.Or(cardURL, c.DiscoveryURL)
	if public == "" && (declaredURL != "" || c.Type == "oidc" || !c.hasKeys() && c.IntrospectionURL == "") {
		public = c.wellKnownURL()
	}
	bound.published, err = s.publish(declared, public, scopes)
	if err != nil {
		return binding{}, err
	}
	if oauth := bound.published.GetOauth2SecurityScheme(); oauth != nil && cardURL != declaredURL {
		oauth.Oauth2MetadataUrl = public
	}

	key := fmt.Sprintf("%q", sources)
	v, ok := s.verifiers.Get(key)
	if !ok {
		v = newTokenVerifier(s, sources)
		s.verifiers.Add(key, v)
	}
	bound.verifier = v
	return bound, nil
}

// wellKnownURL returns the OpenID Connect address of the first issuer that has
// one, or "".
func (c *TokenConfig) wellKnownURL() string {
	for _, name := range issuer.Accepted(c.Issuers) {
		if addresses := issuer.MetadataURLs(name); addresses != nil {
			return addresses[0]
		}
	}
	return ""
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
	scopePrefix(s.config.ScopePrefix).addToFlows(oauth.GetFlows())
	if oauth.GetFlows().GetFlow() == nil {
		return nil, errors.New("the card has no flow for it, so clients need `token_url <URL>`")
	}
	return &a2apb.SecurityScheme{Scheme: &a2apb.SecurityScheme_Oauth2SecurityScheme{Oauth2SecurityScheme: oauth}}, nil
}

package authn

import "time"

// This file holds the options that Caddy's JSON config has as they are here.

// Account is a caller, what proves it, and the scopes that it has.
type Account struct {
	Caller string   `json:"caller,omitempty"`
	Secret string   `json:"secret,omitempty"`
	Scopes []string `json:"scopes,omitempty"`
	// API keys only: the last moment at which the key works. Default: it never ends.
	NotAfter time.Time `json:"not_after,omitzero"`
	// API keys only: a label that tells the key from the caller's others in the log.
	ID string `json:"id,omitempty"`
}

// APIKeyConfig configures an API key scheme.
type APIKeyConfig struct {
	// "header", "query" or "cookie", and the name there. Default: as the card
	// says, or else the header X-API-Key.
	In   string `json:"in,omitempty"`
	Name string `json:"name,omitempty"`
	// Each secret is a key, or "sha256:" and the key's hash in hexadecimal.
	Keys []Account `json:"keys,omitempty"`
	// A file with a caller, a secret, scopes and attributes on each line. It is read
	// again when it changes.
	File string `json:"keys_file,omitempty"`
}

// TokenOptions say where the keys for tokens are, and which tokens are accepted.
type TokenOptions struct {
	// An OpenID Connect or RFC 8414 document. Default: the well-known one of
	// each issuer, or without an issuer the card's.
	DiscoveryURL string `json:"discovery_url,omitempty"`
	// Default: as discovered.
	JWKSURL string `json:"jwks_url,omitempty"`
	// A file with the keys, in place of a URL. It is read again when it changes.
	JWKSFile string `json:"jwks_file,omitempty"`
	// The issuers whose tokens are accepted. A discovery document must be that of one
	// of them. Default: the one that is discovered.
	Issuers []string `json:"issuers,omitempty"`
	// Accepts the SPIFFE JWT-SVIDs of this trust domain, which need no issuer. The domain
	// in a token's subject stands in for that.
	TrustDomain string `json:"trust_domain,omitempty"`
	// The values of typ that a JWT may have, such as at+jwt. Default: the usual
	// ones of access tokens and ID tokens, or none.
	TokenTypes []string `json:"token_types,omitempty"`
	// The token must be for one of these. Required.
	Audiences []string `json:"audiences,omitempty"`
	// Default: aud. In all claim names, dots lead into nested objects.
	AudienceClaim string `json:"audience_claim,omitempty"`
	// Default: sub, or else username, or client_id if the token names no user.
	CallerClaim string `json:"caller_claim,omitempty"`
	// Default: scope, or without that scp.
	ScopeClaim string `json:"scope_claim,omitempty"`
	// What a client puts before a scope to ask for it, if tokens hold the scope without
	// that, as Entra ID's do. It is published, and not expected in tokens.
	ScopePrefix string `json:"scope_prefix,omitempty"`
	// Further claims that a token must have, each with its allowed values.
	Claims map[string][]string `json:"claims,omitempty"`
	// oauth2 only: published as the client-credentials flow.
	TokenURL string `json:"token_url,omitempty"`
	// Permits plain HTTP to a provider that is not on loopback.
	AllowHTTP bool `json:"allow_http,omitempty"`
}

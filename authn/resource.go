package authn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/issuer"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// TakesTokens reports whether the policy has a bearer, oauth2 or oidc scheme.
func (p *Policy) TakesTokens() bool {
	for scheme := range p.eachScheme {
		if scheme.authScheme == bearerScheme {
			return true
		}
	}
	return false
}

// TokenScopes returns the scopes that the requirements and the operations ask of
// tokens. Those of tenants and skills are left out, as they may not be public.
func (p *Policy) TokenScopes() []string {
	scopes := slices.Concat(slices.Collect(maps.Values(p.rules.Operations))...)
	for _, requirement := range p.requirements {
		for name, own := range requirement {
			if p.schemes[name].authScheme == bearerScheme {
				scopes = append(scopes, own...)
			}
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// AsResource returns the same policy for an address that OAuth clients take for a resource
// of its own. Its challenges name that resource's metadata. They also ask for the scopes of
// some operations, since such a client gets one token for all that it is going to do.
func (p *Policy) AsResource(metadataURL string, operations ...protocol.Operation) *Policy {
	own := *p
	own.rules.ResourceMetadataURL, own.usualScopes = metadataURL, nil
	for _, op := range operations {
		own.usualScopes = append(own.usualScopes, lacking(own.usualScopes, p.rules.scopesFor(op))...)
	}
	return &own
}

// HasAudience reports whether any scheme takes tokens for an audience.
func (p *Policy) HasAudience(audience string) bool {
	for scheme := range p.eachScheme {
		if v, ok := scheme.verifier.(*tokenVerifier); ok && slices.Contains(v.config.Audiences, audience) {
			return true
		}
	}
	return false
}

// AuthorizationServers returns the issuers at which a client can ask for a token.
// It may wait for a provider's metadata. The error names the providers that are
// missing from the list because that could not be had.
func (p *Policy) AuthorizationServers(ctx context.Context) (servers []string, _ error) {
	var faults []error
	// Clients try the first. A bearer scheme's issuer often runs no OAuth flow.
	for _, bearer := range [...]bool{false, true} {
		for scheme := range p.eachScheme {
			if v, ok := scheme.verifier.(*tokenVerifier); ok && (v.config.Type == "bearer") == bearer {
				own, err := v.authorizationServers(ctx)
				faults = append(faults, err)
				for _, name := range own {
					if !slices.Contains(servers, name) {
						servers = append(servers, name)
					}
				}
			}
		}
	}
	return servers, errors.Join(faults...)
}

func (v *tokenVerifier) authorizationServers(ctx context.Context) (servers []string, _ error) {
	if v.config.TrustDomain != "" {
		return nil, nil // workloads get these tokens from their own node
	}
	if len(v.config.Issuers) == 0 {
		if err := v.providers[0].awaitMetadata(ctx); err != nil {
			return nil, err
		}
	}
	issuers := v.issuers()
	for _, name := range issuers {
		switch name = issuer.Spellings(name, issuers)[0]; {
		case strings.Contains(name, issuer.TenantTemplate):
			for _, tenant := range v.config.Claims["tid"] {
				servers = append(servers, strings.ReplaceAll(name, issuer.TenantTemplate, tenant))
			}
		case fetch.IsURL(name):
			servers = append(servers, name)
		}
	}
	return servers, nil
}

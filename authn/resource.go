package authn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/issuer"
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

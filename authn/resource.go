package authn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// TakesTokens reports whether the policy has a bearer, oauth2 or oidc scheme.
func (p *Policy) TakesTokens() bool {
	return slices.ContainsFunc(p.ordered, func(scheme *binding) bool { return scheme.authScheme == bearerScheme })
}

// TokenScopes returns the scopes that the requirements and the operations ask of
// tokens, as a client asks for them. Those of tenants and skills are left out, as they may
// not be public.
func (p *Policy) TokenScopes() (scopes []string) {
	ofOperations := slices.Concat(slices.Collect(maps.Values(p.rules.Operations))...)
	for _, scheme := range p.ordered {
		if scheme.authScheme != bearerScheme {
			continue
		}
		scopes = append(scopes, scheme.scopePrefix.add(ofOperations)...)
		for _, requirement := range p.requirements {
			scopes = append(scopes, scheme.scopePrefix.add(requirement[scheme.name])...)
		}
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

// AsResource returns a copy of the policy for an address that OAuth clients treat as a
// separate resource. The copy's challenges name that resource's metadata. They also ask
// for the scopes of the given operations, since such a client gets one token for
// everything that it is going to do.
func (p *Policy) AsResource(metadataURL string, operations ...protocol.Operation) *Policy {
	resource := *p
	resource.rules.ResourceMetadataURL, resource.extraChallengeScopes, resource.isResource = metadataURL, nil, true
	for _, op := range operations {
		resource.extraChallengeScopes = append(resource.extraChallengeScopes, missingScopes(resource.extraChallengeScopes, p.rules.scopesFor(op))...)
	}
	return &resource
}

// HasAudience reports whether any scheme takes tokens for an audience.
func (p *Policy) HasAudience(audience string) bool {
	for _, scheme := range p.ordered {
		if v, ok := scheme.verifier.(*tokenVerifier); ok && slices.Contains(v.config.Audiences, audience) {
			return true
		}
	}
	return false
}

// AuthorizationServers returns the issuers at which a client can ask for a token. It may
// wait for a provider's metadata. If that cannot be fetched, the provider is left out of
// the list, and the error says why.
func (p *Policy) AuthorizationServers(ctx context.Context) (servers []string, _ error) {
	var faults []error
	// Clients try the first server in the list. The issuers of bearer schemes come last,
	// as they often offer no OAuth flow.
	for _, bearer := range [...]bool{false, true} {
		for _, scheme := range p.ordered {
			if v, ok := scheme.verifier.(*tokenVerifier); ok && (v.config.Type == "bearer") == bearer {
				issuers, err := v.authorizationServers(ctx)
				faults = append(faults, err)
				for _, name := range issuers {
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
		name = issuer.Spellings(name, issuers)[0]
		switch {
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

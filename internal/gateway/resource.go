package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// resourceAt returns the resource whose metadata is at a path, or "". It also accepts the
// form of RFC 9728 §3.1, in which an agent's path prefix follows the well-known path.
// Challenges name the form below the prefix, because only that is sure to be routed to
// this gateway.
func (g *Gateway) resourceAt(s *snapshot.Snapshot, path string) string {
	rest, ok := strings.CutPrefix(path, snapshot.ResourceMetadataPath)
	switch {
	case !ok || !s.Auth.TakesTokens():
		return ""
	case rest == "" || rest == g.PublicURL.Path:
		return g.PublicURL.String()
	}
	if address := cmp.Or(s.MCPAt(rest), s.MCPAt(strings.TrimPrefix(rest, g.PublicURL.Path))); address != nil {
		return address.Resource
	}
	return ""
}

// resourceMetadata tells an OAuth client where to get a token, and for what.
type resourceMetadata struct {
	Resource    string   `json:"resource"`
	Name        string   `json:"resource_name,omitempty"`
	Servers     []string `json:"authorization_servers,omitempty"`
	Scopes      []string `json:"scopes_supported,omitempty"`
	Methods     []string `json:"bearer_methods_supported"`
	BoundTokens bool     `json:"tls_client_certificate_bound_access_tokens,omitempty"`
}

// tokenPolicy is an [authn.Policy] or an [authn.Group].
type tokenPolicy interface {
	AuthorizationServers(context.Context) ([]string, error)
	TokenScopes() []string
}

// complete adds what a policy says. That is done for each request, as an issuer may be discovered after the card is.
func (m resourceMetadata) complete(ctx context.Context, policy tokenPolicy, maxAge time.Duration) (*cardcache.Document, *protocol.Error) {
	servers, err := policy.AuthorizationServers(ctx)
	if err != nil {
		if len(servers) == 0 {
			return nil, protocol.Errorf(protocol.Unavailable, "the identity provider is not known yet").Because(err).Retry(5*time.Second, "try again shortly")
		}
		maxAge = 0 // the list lacks a provider
	}
	m.Servers, m.Scopes, m.Methods = servers, policy.TokenScopes(), []string{"header"}
	body, _ := json.Marshal(m) // strings and booleans always encode
	digest := sha256.Sum256(body)
	return cardcache.NewDocument(body, digest[:], maxAge, nil), nil
}

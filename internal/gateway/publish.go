package gateway

import (
	"cmp"
	"crypto/sha256"
	"net/http"
	"time"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/front/catalog"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/extended"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// publication is a snapshot's card signed with one set of keys.
type publication struct {
	snapshot *snapshot.Snapshot
	keys     *keyring.Set
	card     *cardcache.Document // nil if it could not be signed
	jwks     *cardcache.Document
}

// publication signs once for each card version and set of keys.
func (g *Gateway) publication(s *snapshot.Snapshot, now time.Time) *publication {
	keys := g.Keys.Current(now)
	if p := g.published.Load(); p != nil && p.snapshot == s && p.keys == keys {
		return p
	}
	g.signing.Lock()
	defer g.signing.Unlock()
	// Whatever this request started with, only the newest is worth signing.
	s, keys = g.cards.Current(), g.Keys.Current(time.Now())
	last := g.published.Load()
	if last == nil {
		last = new(publication)
	} else if last.snapshot == s && last.keys == keys {
		return last
	}

	digest := sha256.Sum256(keys.JWKS)
	p := &publication{snapshot: s, keys: keys, jwks: cardcache.NewDocument(keys.JWKS, digest[:], g.MaxAge, last.jwks)}
	signed, err := g.signer(keys).Sign(s.Card, true)
	g.fault(SigningKeyFault, "card not signed, and not served", err)
	if err == nil {
		p.card = cardcache.NewDocument(signed.JSON, signed.Digest[:], g.MaxAge, last.card)
	}
	g.published.Store(p)
	return p
}

func (g *Gateway) signer(keys *keyring.Set) agentcard.Signer {
	return agentcard.Signer{Keys: keys.Signing, JWKSURL: g.PublicURL.String() + g.JWKSPath, SpecOnly: g.SpecOnly}
}

// servePublic answers a request for a public document, and reports whether r was
// one.
func (g *Gateway) servePublic(w http.ResponseWriter, r *http.Request, s *snapshot.Snapshot, record *Record) bool {
	var document *cardcache.Document
	switch resource := g.resourceAt(s, r.URL.Path); {
	case s.HasCardAt(r.URL):
		record.Document, document = "AgentCard", g.publication(s, time.Now()).card
	case r.URL.Path == g.JWKSPath:
		record.Document, document = "JWKS", g.publication(s, time.Now()).jwks
	case resource != "":
		record.Document = "ResourceMetadata"
		document, record.Err = resourceMetadata{Resource: resource, Name: s.Card.GetName(), BoundTokens: g.ClientCertificates}.complete(r.Context(), s.Auth, g.MaxAge)
	default:
		return false
	}
	if document == nil {
		record.Err = cmp.Or(record.Err, extended.Unsigned())
		(&protocol.Call{Binding: protocol.REST}).WriteError(w, record.Err)
		return true
	}
	document.ServeHTTP(w, r)
	return true
}

// Listing returns what a catalog may say of the agent.
func (g *Gateway) Listing() catalog.Agent {
	s := g.inForce()
	if s == nil || g.cardIsStale() && g.enforces(rules.Capabilities) {
		return catalog.Agent{}
	}
	agent := catalog.Agent{Card: s.Card, Policy: s.Auth, NeedsToken: g.rules.NeedsToken, Signed: g.publication(s, time.Now()).card != nil}
	for _, address := range s.MCP {
		if !address.IsShortcut {
			agent.MCP = append(agent.MCP, catalog.MCPServer{Tenant: address.Tenant, URL: address.URL})
		}
	}
	return agent
}

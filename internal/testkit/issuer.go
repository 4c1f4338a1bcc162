package testkit

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Claims is a token's payload. A nil value removes a default claim.
type Claims = map[string]any

// Audience is what an Issuer's tokens are for, unless they say otherwise.
const Audience = "https://agent.test"

// RSAKeys are made once, as that is slow.
var RSAKeys = sync.OnceValue(func() (keys [3]*rsa.PrivateKey) {
	for i := range keys {
		keys[i], _ = rsa.GenerateKey(rand.Reader, 2048)
	}
	return keys
})

// Issuer is a fake identity provider, for the habits and faults that a real one
// cannot be made to show.
type Issuer struct {
	*httptest.Server
	// Down makes it answer 503.
	Down atomic.Bool
	// The calls that it has had.
	KeyFetches, Introspections atomic.Int64

	mu       sync.Mutex
	keys     []jose.JSONWebKey
	metadata Claims
	opaque   map[string]Claims
	before   func(http.ResponseWriter, *http.Request) bool
}

// NewIssuer starts an issuer that publishes the key "k1".
func NewIssuer(t testing.TB) *Issuer {
	i := &Issuer{opaque: map[string]Claims{}}
	i.Server = httptest.NewServer(http.HandlerFunc(i.serve))
	t.Cleanup(i.Close)
	i.metadata = Claims{"issuer": i.URL, "jwks_uri": i.URL + "/keys", "introspection_endpoint": i.URL + "/introspect"}
	i.Publish(Key(0, "k1"))
	return i
}

// Key returns one of RSAKeys under an id.
func Key(n int, kid string) jose.JSONWebKey {
	return jose.JSONWebKey{Key: RSAKeys()[n], KeyID: kid, Algorithm: "RS256", Use: "sig"}
}

// DiscoveryURL is that of its OpenID Connect document.
func (i *Issuer) DiscoveryURL() string { return i.URL + "/.well-known/openid-configuration" }

// Publish replaces its key set.
func (i *Issuer) Publish(keys ...jose.JSONWebKey) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = nil
	for _, key := range keys {
		i.keys = append(i.keys, key.Public())
	}
}

// SetMetadata changes a field of the discovery document.
func (i *Issuer) SetMetadata(name, value string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.metadata[name] = value
}

// Intercept has a function see each request first. It returns true if it has
// answered in the issuer's place.
func (i *Issuer) Intercept(before func(http.ResponseWriter, *http.Request) bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.before = before
}

// JWKS returns a key set's document.
func JWKS(t testing.TB, keys ...PublishedKey) string {
	t.Helper()
	list := []Claims{}
	for _, key := range keys {
		var members Claims
		encoded, err := json.Marshal(key.Key.Public())
		Must(t, err)
		Must(t, json.Unmarshal(encoded, &members))
		list = append(list, changed(members, key.Changes))
	}
	document, err := json.Marshal(Claims{"keys": list})
	Must(t, err)
	return string(document)
}

// PublishedKey is a key with changes to its JSON members.
type PublishedKey struct {
	Key     jose.JSONWebKey
	Changes Claims
}

// SetOpaque makes a token active with claims, or for nil inactive.
func (i *Issuer) SetOpaque(token string, claims Claims) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if delete(i.opaque, token); claims != nil {
		i.opaque[token] = i.Claims(claims)
		i.opaque[token]["active"] = true
	}
}

// Claims returns those of a valid token for alice, with changes.
func (i *Issuer) Claims(changes Claims) Claims {
	return changed(Claims{"iss": i.URL, "aud": Audience, "sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}, changes)
}

func changed(claims, changes Claims) Claims {
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

// Token signs Claims with the key "k1".
func (i *Issuer) Token(t testing.TB, changes Claims) string {
	return Sign(t, Key(0, "k1"), nil, i.Claims(changes))
}

// Sign makes a JWT with any key and further headers.
func Sign(t testing.TB, key jose.JSONWebKey, options *jose.SignerOptions, claims Claims) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, options)
	Must(t, err)
	payload, err := json.Marshal(claims)
	Must(t, err)
	jws, err := signer.Sign(payload)
	Must(t, err)
	token, err := jws.CompactSerialize()
	Must(t, err)
	return token
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	before := i.before
	i.mu.Unlock()
	if before != nil && before(w, r) {
		return
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	var answer any = i.metadata
	switch r.URL.Path {
	case "/keys":
		i.KeyFetches.Add(1)
		answer = jose.JSONWebKeySet{Keys: append([]jose.JSONWebKey{}, i.keys...)}
	case "/introspect":
		i.Introspections.Add(1)
		if _, secret, _ := r.BasicAuth(); secret != "introspection-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if answer = i.opaque[r.PostFormValue("token")]; len(answer.(Claims)) == 0 {
			answer = Claims{"active": false}
		}
	}
	if i.Down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	_ = json.NewEncoder(w).Encode(answer)
}

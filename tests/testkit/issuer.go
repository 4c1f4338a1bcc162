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

// Audience is the default aud claim of an Issuer's tokens.
const Audience = "https://agent.test"

// RSAKeys returns three keys that all tests share, since generating RSA keys is slow.
var RSAKeys = sync.OnceValue(func() (keys [3]*rsa.PrivateKey) {
	for i := range keys {
		keys[i], _ = rsa.GenerateKey(rand.Reader, 2048)
	}
	return keys
})

// Issuer is a fake identity provider. It can show the quirks and failures that a real
// provider cannot be made to show.
type Issuer struct {
	*httptest.Server
	// Down makes the issuer respond with 503.
	Down atomic.Bool
	// KeyFetches and Introspections count the requests to those two endpoints.
	KeyFetches, Introspections atomic.Int64

	mu        sync.Mutex
	keys      []jose.JSONWebKey
	metadata  Claims
	opaque    map[string]Claims
	intercept func(http.ResponseWriter, *http.Request) bool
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

// DiscoveryURL returns the URL of the issuer's OpenID Connect discovery document.
func (i *Issuer) DiscoveryURL() string { return i.URL + "/.well-known/openid-configuration" }

// Publish replaces the issuer's key set.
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

// Intercept sets a function that sees each request before the issuer does. The function
// returns true if it has written the response itself.
func (i *Issuer) Intercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.intercept = intercept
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
		list = append(list, withChanges(members, key.Changes))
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

// SetOpaque makes introspection report a token as active, with the given changes to the
// default claims. If claims is nil, the token becomes inactive.
func (i *Issuer) SetOpaque(token string, claims Claims) {
	i.mu.Lock()
	defer i.mu.Unlock()
	delete(i.opaque, token)
	if claims != nil {
		i.opaque[token] = i.Claims(claims)
		i.opaque[token]["active"] = true
	}
}

// Claims returns the claims of a valid token for alice, with the changes applied.
func (i *Issuer) Claims(changes Claims) Claims {
	return withChanges(Claims{"iss": i.URL, "aud": Audience, "sub": "alice", "exp": time.Now().Add(time.Hour).Unix()}, changes)
}

func withChanges(claims, changes Claims) Claims {
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return claims
}

// Token returns a JWT with the claims of [Issuer.Claims], signed with the key "k1".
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
	intercept := i.intercept
	i.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	var response any = i.metadata
	switch r.URL.Path {
	case "/keys":
		i.KeyFetches.Add(1)
		response = jose.JSONWebKeySet{Keys: append([]jose.JSONWebKey{}, i.keys...)}
	case "/introspect":
		i.Introspections.Add(1)
		if _, secret, _ := r.BasicAuth(); secret != "introspection-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		response = i.opaque[r.PostFormValue("token")]
		if len(response.(Claims)) == 0 {
			response = Claims{"active": false}
		}
	}
	if i.Down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	_ = json.NewEncoder(w).Encode(response)
}

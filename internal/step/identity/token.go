package identity

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxCachedTokens = 10_000

// Signer makes identity tokens with the keys that sign the card.
type Signer struct {
	issuer    string
	audiences []string
	lifetime  time.Duration
	keys      *keyring.Ring
	// tokens is keyed by a hash of the caller and its scopes.
	tokens *lru.Cache[[sha256.Size]byte, signedToken]
}

type signedToken struct {
	text    string
	keys    *keyring.Set
	renewAt time.Time
}

// NewSigner returns a signer that uses the ring's current keys.
func NewSigner(keys *keyring.Ring, publicURL string, audiences []string, lifetime time.Duration) *Signer {
	tokens, _ := lru.New[[sha256.Size]byte, signedToken](maxCachedTokens) // fails only for a size below 1
	return &Signer{publicURL, audiences, lifetime, keys, tokens}
}

// callerClaims are the claims beside the registered ones.
type callerClaims struct {
	Name     string `json:"caller_name"`
	Scheme   string `json:"scheme"`
	Issuer   string `json:"caller_issuer,omitempty"`
	CallerID string `json:"caller_id"`
	Scope    string `json:"scope,omitempty"`
}

// Token returns a known caller's token. That has at least half of its life left, so the
// agent can still present it to another.
func (s *Signer) Token(caller *authn.Caller, now time.Time) (string, error) {
	claims := callerClaims{Name: caller.Name, Scheme: caller.Scheme, Issuer: caller.Issuer, CallerID: CallerID(caller), Scope: Join(caller.Scopes)}
	cacheKey, keys := sha256.Sum256([]byte(claims.CallerID+claims.Scope)), s.keys.Current(now)
	if cached, ok := s.tokens.Get(cacheKey); ok && cached.keys == keys && now.Before(cached.renewAt) {
		return cached.text, nil
	}
	if len(keys.Signing) == 0 {
		return "", errors.New("every signing key has expired")
	}
	key, expiry := keys.SignerUntil(now.Add(s.lifetime))
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, new(jose.SignerOptions).WithType(issuer.IdentityTokenType))
	if err != nil {
		return "", err
	}
	// A subject has to be unique within its issuer (RFC 7519 §4.1.2), which a name is not.
	text, err := jwt.Signed(signer).Claims(claims).Claims(jwt.Claims{
		Issuer: s.issuer, Subject: claims.CallerID, Audience: s.audiences, IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(expiry),
	}).Serialize()
	if err == nil {
		s.tokens.Add(cacheKey, signedToken{text, keys, now.Add(expiry.Truncate(time.Second).Sub(now) / 2)})
	}
	return text, err
}

// Step sends a known caller's token with each call.
type Step struct {
	Next   upstream.Upstream
	Signer *Signer
	Caller *authn.Caller
}

// Do implements [upstream.Upstream].
func (u *Step) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	token, err := u.Signer.Token(u.Caller, time.Now())
	if err != nil {
		return protocol.Errorf(protocol.Unavailable, "the gateway cannot tell the agent who calls").
			Because(fmt.Errorf("identity_token: %w: %w", upstream.ErrNotSent, err)).Retry(time.Minute, "try again later")
	}
	identified := *request
	// Other gateways may accept the token, so it is kept from logs as a credential is.
	identified.HTTP = request.HTTP.WithContext(upstream.WithLastStep(request.HTTP.Context(), func(r *http.Request) ([]string, error) {
		r.Header[tokenHeader] = []string{token}
		return []string{token}, nil
	}))
	return u.Next.Do(&identified, to)
}

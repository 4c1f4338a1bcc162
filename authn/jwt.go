package authn

import (
	"context"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/internal/jwks"
)

// go-oidc checks the token's form and algorithm. It knows one issuer, one
// audience and no leeway, so checkClaims does those for JWTs and introspection
// answers alike.
var oidcConfig = &oidc.Config{SupportedSigningAlgs: algorithmNames(), SkipIssuerCheck: true, SkipClientIDCheck: true, SkipExpiryCheck: true}

func algorithmNames() (names []string) {
	for _, algorithm := range jwks.Algorithms {
		names = append(names, string(algorithm))
	}
	return names
}

func (v *tokenVerifier) verifyJWT(ctx context.Context, raw string) verdict {
	check := &signatureCheck{verifier: v}
	_, err := oidc.NewVerifier("", check, oidcConfig).Verify(ctx, raw)
	switch {
	case check.err != nil:
		return verdict{err: check.err}
	case err != nil && check.payload != nil:
		return verdict{err: fail(malformed, "a standard claim of the token has the wrong type")}
	case err != nil: // its text may quote the token
		return verdict{err: fail(malformed, "the token is no JWT with an asymmetric signature; opaque tokens need `introspect`")}
	}
	found := v.checkClaims(check.payload, true, time.Now())
	found.keys = check.keys
	return found
}

// signatureCheck is the oidc.KeySet for one token. It keeps its own result,
// because go-oidc flattens errors to text.
type signatureCheck struct {
	verifier *tokenVerifier
	payload  []byte
	keys     uint64
	err      error
}

func (c *signatureCheck) VerifySignature(ctx context.Context, raw string) ([]byte, error) {
	c.payload, c.err = c.verify(ctx, raw)
	return c.payload, c.err
}

// verify uses only the provider's keys, never a jwk, jku or x5u in the token.
func (c *signatureCheck) verify(ctx context.Context, raw string) ([]byte, error) {
	v := c.verifier
	jws, err := jose.ParseSignedCompact(raw, jwks.Algorithms)
	if err != nil {
		return nil, fail(malformed, "the token is no JWT")
	}
	header := jws.Signatures[0].Protected
	keys := v.usableKeys(time.Now())
	candidates := keys.set.For(header)
	if len(candidates) == 0 {
		// Another provider's token is no reason to ask ours, or to wait for it.
		if issuers := v.issuers(); issuers != nil {
			if err := v.checkIssuer(parseClaims(jws.UnsafePayloadWithoutVerification()), issuers); err != nil {
				return nil, err
			}
		}
		err := v.await(ctx, func() bool { return len(v.usableKeys(time.Now()).set.For(header)) > 0 })
		if err != nil {
			return nil, err
		}
		keys = v.usableKeys(time.Now())
		if candidates = keys.set.For(header); len(candidates) == 0 {
			return nil, fail(unknownKey, "the provider has no %s key with the id %.80q", header.Algorithm, header.KeyID)
		}
	}
	for _, key := range candidates {
		if payload, err := jws.Verify(key.Key); err == nil {
			c.keys = keys.version
			return payload, nil
		}
	}
	return nil, fail(badSignature, "the signature does not match the provider's key %.80q", header.KeyID)
}

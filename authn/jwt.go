package authn

import (
	"cmp"
	"context"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/internal/base/jwks"
)

// oidcConfig has go-oidc check only the token's form and algorithm. That library supports
// just one issuer, one audience and no leeway, so checkClaims makes those checks, for
// JWTs and introspection responses alike.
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
	found := v.checkClaims(check.claims, check.signer.issuers(), true)
	if found.err == nil && check.isIdentityToken && v.config.CallerClaim == "" {
		found.grant.subject = cmp.Or(check.claims.text("caller_name"), found.grant.subject)
		found.grant.namespace = delegatedNamespace(check.claims.text("caller_id"))
	}
	found.signer, found.keyVersion = check.signer, check.keyVersion
	return found
}

// signatureCheck is the oidc.KeySet for one token. It keeps its own result,
// because go-oidc flattens errors to text.
type signatureCheck struct {
	verifier *tokenVerifier

	payload    []byte // nil unless the signature is good
	claims     claims
	signer     *provider
	keyVersion uint64
	// isIdentityToken says that another gateway has made the token.
	isIdentityToken bool
	err             error
}

func (c *signatureCheck) VerifySignature(ctx context.Context, raw string) ([]byte, error) {
	c.payload, c.err = c.verify(ctx, raw)
	return c.payload, c.err
}

// verify checks the token's signature and returns its payload. It uses only the
// provider's keys, never a jwk, jku or x5u in the token.
func (c *signatureCheck) verify(ctx context.Context, raw string) ([]byte, error) {
	v := c.verifier
	jws, err := jose.ParseSignedCompact(raw, jwks.Algorithms)
	if err != nil {
		return nil, fail(malformed, "the token is no JWT")
	}
	header := jws.Signatures[0].Protected
	if err := v.config.checkType(header.ExtraHeaders[jose.HeaderType]); err != nil {
		return nil, err
	}
	typ, _ := header.ExtraHeaders[jose.HeaderType].(string)
	c.isIdentityToken = mediaSubtype(typ) == issuer.IdentityTokenType
	if v.config.TrustDomain != "" && header.Algorithm == string(jose.EdDSA) { // JWT-SVID §2.1
		return nil, fail(malformed, "a JWT-SVID cannot be signed with EdDSA")
	}
	// Until the signature is checked, the claims only choose the keys to try.
	c.claims = parseClaims(jws.UnsafePayloadWithoutVerification())
	c.signer, err = v.providerOf(c.claims)
	if err != nil {
		return nil, err
	}

	var candidates []jwks.Key
	hasKey := func() bool {
		keys := c.signer.usableKeys(time.Now())
		candidates, c.keyVersion = keys.candidatesFor(header, c.claims.text("iss")), keys.version
		return len(candidates) > 0
	}
	if !hasKey() {
		// Check the issuer first, so that a token from another provider neither causes a
		// fetch of this provider's keys nor waits for one.
		if issuers := c.signer.issuers(); issuers != nil {
			if err := v.config.checkIssuer(c.claims, issuers); err != nil {
				return nil, err
			}
		}
		if err := c.signer.await(ctx, hasKey); err != nil {
			return nil, err
		}
		if !hasKey() {
			return nil, fail(unknownKey, "the provider has no usable %s key with the id %.80q", header.Algorithm, header.KeyID)
		}
	}
	for _, key := range candidates {
		if payload, err := jws.Verify(key.Key); err == nil {
			return payload, nil
		}
	}
	return nil, fail(badSignature, "the signature does not match the provider's key %.80q", header.KeyID)
}

// providerOf returns the provider whose keys may sign for the token's issuer.
func (v *tokenVerifier) providerOf(token claims) (*provider, error) {
	if len(v.providers) == 1 {
		return v.providers[0], nil
	}
	for _, p := range v.providers {
		if v.config.checkIssuer(token, p.issuers()) == nil {
			return p, nil
		}
	}
	return nil, fail(wrongIssuer, "expected the issuer %q, received %.200q", v.config.Issuers, token.text("iss"))
}

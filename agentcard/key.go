package agentcard

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"

	"github.com/go-jose/go-jose/v4"
)

const minRSABits = 2048

// ParseKey reads a private EC, RSA or Ed25519 key from PEM or a JWK. The key id
// is kid, or else the JWK's own, or else the RFC 7638 thumbprint. Errors never
// quote the input.
func ParseKey(text []byte, kid string) (jose.JSONWebKey, error) {
	var key jose.JSONWebKey
	if bytes.Contains(text, []byte("-----BEGIN ")) {
		private, err := parsePEM(text)
		if err != nil {
			return key, err
		}
		key.Key = private
	} else if plain, err := standardJSON(text); err != nil || key.UnmarshalJSON(plain) != nil {
		return key, errors.New("the key is neither PEM nor a single valid JWK; `caddy a2a keygen` makes one")
	}
	key.KeyID = cmp.Or(kid, key.KeyID)
	return signingKey(key)
}

// pemIndent matches the indentation that is left before each line when a key is pasted
// from YAML or a web page.
var pemIndent = regexp.MustCompile(`(?m)^[ \t]+`)

func parsePEM(text []byte) (any, error) {
	for block, rest := pem.Decode(pemIndent.ReplaceAll(text, nil)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" || block.Headers["Proc-Type"] != "" {
			return nil, errors.New("the key is protected by a passphrase; remove that with `openssl pkey`")
		}
		switch block.Type {
		case "PRIVATE KEY":
			return x509.ParsePKCS8PrivateKey(block.Bytes)
		case "EC PRIVATE KEY":
			return x509.ParseECPrivateKey(block.Bytes)
		case "RSA PRIVATE KEY":
			return x509.ParsePKCS1PrivateKey(block.Bytes)
		}
	}
	return nil, errors.New("the PEM text holds no whole PRIVATE KEY, EC PRIVATE KEY or RSA PRIVATE KEY block")
}

// GenerateKey makes a signing key for ES256, ES384, RS256 or EdDSA: the
// algorithms that every official SDK verifies.
func GenerateKey(algorithm string) (key jose.JSONWebKey, err error) {
	switch jose.SignatureAlgorithm(algorithm) {
	case jose.ES256:
		key.Key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case jose.ES384:
		key.Key, err = ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case jose.RS256:
		key.Key, err = rsa.GenerateKey(rand.Reader, 3072)
	case jose.EdDSA:
		_, key.Key, err = ed25519.GenerateKey(rand.Reader)
	default:
		err = fmt.Errorf("algorithm %q is not ES256, ES384, RS256 or EdDSA", algorithm)
	}
	if err != nil {
		return key, err
	}
	return signingKey(key)
}

// signingKey checks that a key can sign cards, and sets its algorithm, its use and, if it
// has none, its id.
func signingKey(key jose.JSONWebKey) (jose.JSONWebKey, error) {
	var algorithm jose.SignatureAlgorithm
	switch private := key.Key.(type) {
	case *ecdsa.PrivateKey:
		algorithm = map[int]jose.SignatureAlgorithm{256: jose.ES256, 384: jose.ES384, 521: jose.ES512}[private.Params().BitSize]
	case *rsa.PrivateKey:
		if private.N.BitLen() < minRSABits {
			return key, fmt.Errorf("an RSA key needs at least %d bits", minRSABits)
		}
		algorithm = jose.RS256
	case ed25519.PrivateKey:
		algorithm = jose.EdDSA
	}
	switch {
	case algorithm == "":
		return key, errors.New("signing needs a private EC (P-256, P-384, P-521), RSA or Ed25519 key")
	case key.Use != "" && key.Use != "sig":
		return key, fmt.Errorf("the JWK is marked for use %q, not for signing", key.Use)
	case key.Algorithm != "" && key.Algorithm != string(algorithm) && key.Algorithm != "Ed25519":
		return key, fmt.Errorf("the JWK is marked for %q, but cards are signed with %s for such a key", key.Algorithm, algorithm)
	}
	key.Algorithm, key.Use = string(algorithm), "sig"
	if key.KeyID == "" {
		thumbprint, err := key.Thumbprint(crypto.SHA256)
		if err != nil {
			return key, err
		}
		key.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	}
	return key, nil
}

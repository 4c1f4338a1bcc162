// Package jwks reads JSON Web Key Sets for checking signatures.
package jwks

import (
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-jose/go-jose/v4"
)

// Algorithms are the asymmetric signature algorithms. With any other, a public
// key, or none, would be enough to forge a signature.
var Algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

const maxKeys = 256

// Set holds public signature keys.
type Set []jose.JSONWebKey

// Parse reads a key set, or a single JWK. It leaves out the keys that cannot
// vouch for a signature: encryption keys, symmetric keys, short RSA keys and
// unknown types (RFC 7517 §5).
func Parse(data []byte) (Set, error) {
	var doc struct {
		Keys []json.RawMessage `json:"keys"`
		Type string            `json:"kty"`
	}
	if err := json.Unmarshal(data, &doc); err != nil || doc.Keys == nil && doc.Type == "" {
		return nil, errors.New(`not a JWKS: expected a JSON object with "keys"`)
	}
	if doc.Keys == nil {
		doc.Keys = []json.RawMessage{data}
	}
	if len(doc.Keys) > maxKeys {
		return nil, fmt.Errorf("the JWKS has more than %d keys", maxKeys)
	}
	set := Set{}
	for _, raw := range doc.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || key.Use != "" && key.Use != "sig" {
			continue
		}
		key = key.Public()
		if public, ok := key.Key.(*rsa.PublicKey); key.Valid() && (!ok || public.N.BitLen() >= 2048) {
			set = append(set, key)
		}
	}
	return set, nil
}

// For returns the keys that may have made a signature with this header.
func (s Set) For(header jose.Header) (keys Set) {
	for _, key := range s {
		algorithm := key.Algorithm
		if algorithm == "Ed25519" { // RFC 9864's name for it
			algorithm = string(jose.EdDSA)
		}
		if (header.KeyID == "" || key.KeyID == header.KeyID) && (algorithm == "" || algorithm == header.Algorithm) {
			keys = append(keys, key)
		}
	}
	return keys
}

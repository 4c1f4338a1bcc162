// Package jwks reads JSON Web Key Sets for the code that verifies tokens and card
// signatures. It keeps only the public keys that are fit for that, and [Fits] picks those
// to try for one signature.
package jwks

import (
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
)

// Algorithms are the accepted signature algorithms, which are all asymmetric. With HMAC a
// public key would be enough to forge a signature, and "none" needs no key at all.
var Algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

const (
	maxKeys    = 256
	minRSABits = 2048
)

// Key is a public signature key.
type Key struct {
	jose.JSONWebKey
	// Issuer is the key's "issuer" member, with which Entra ID limits a key to
	// the tokens of one tenant.
	Issuer string
}

// Parse reads a key set, or a single JWK. It leaves out the keys that cannot
// vouch for a signature: those marked for another use, operation or algorithm,
// symmetric keys, short RSA keys and unknown types (RFC 7517 §4 and §5).
func Parse(data []byte) ([]Key, error) {
	keys, err := readKeys(data)
	return usableKeys(keys, "", "sig"), err
}

// ParseSPIFFE is Parse for the keys of a trust domain. In a SPIFFE bundle only
// the keys marked jwt-svid count (JWT-SVID §6.2). SPIFFE's tools also publish
// those keys alone as an ordinary key set, which is read as such.
func ParseSPIFFE(data []byte) ([]Key, error) {
	keys, err := readKeys(data)
	if slices.ContainsFunc(keys, func(key entry) bool { return strings.HasSuffix(key.Use, "-svid") }) {
		return usableKeys(keys, "jwt-svid"), err
	}
	return usableKeys(keys, "", "sig"), err
}

// entry is a JWK with the members that go-jose does not keep.
type entry struct {
	Use        string   `json:"use"`
	Operations []string `json:"key_ops"`
	Issuer     string   `json:"issuer"`

	raw json.RawMessage
}

func readKeys(data []byte) (keys []entry, _ error) {
	var doc struct {
		Keys []json.RawMessage `json:"keys"`
		Type string            `json:"kty"`
	}
	err := json.Unmarshal(data, &doc)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok { // its text would quote the file
		return nil, fmt.Errorf("not a JWKS: the JSON is malformed or ends at byte %d; comments and trailing commas are not allowed", syntax.Offset)
	}
	if err != nil || doc.Keys == nil && doc.Type == "" {
		return nil, errors.New(`not a JWKS: expected a JSON object with "keys"`)
	}
	if doc.Keys == nil {
		doc.Keys = []json.RawMessage{data}
	}
	if len(doc.Keys) > maxKeys {
		return nil, fmt.Errorf("the JWKS has more than %d keys", maxKeys)
	}
	for _, raw := range doc.Keys {
		if key := (entry{raw: raw}); json.Unmarshal(raw, &key) == nil {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// usableKeys returns the public halves of the signature keys with one of these uses.
func usableKeys(entries []entry, uses ...string) (keys []Key) {
	for _, e := range entries {
		var key jose.JSONWebKey
		if !slices.Contains(uses, e.Use) || key.UnmarshalJSON(e.raw) != nil {
			continue
		}
		// A private key that may sign has a public half that may verify.
		if e.Operations != nil && !slices.Contains(e.Operations, "verify") && (key.IsPublic() || !slices.Contains(e.Operations, "sign")) {
			continue
		}
		if name := algorithm(key); name != "" && !slices.Contains(Algorithms, name) {
			continue
		}
		key = key.Public()
		if public, ok := key.Key.(*rsa.PublicKey); key.Valid() && (!ok || public.N.BitLen() >= minRSABits) {
			keys = append(keys, Key{key, e.Issuer})
		}
	}
	return keys
}

// algorithm returns the algorithm that the key is limited to, or "" if it names none.
func algorithm(key jose.JSONWebKey) jose.SignatureAlgorithm {
	if key.Algorithm == "Ed25519" { // RFC 9864's name for it
		return jose.EdDSA
	}
	return jose.SignatureAlgorithm(key.Algorithm)
}

// Fits reports whether the key may have made a signature with this header.
func Fits(key jose.JSONWebKey, header jose.Header) bool {
	name := string(algorithm(key))
	return (header.KeyID == "" || key.KeyID == header.KeyID) && (name == "" || name == header.Algorithm)
}

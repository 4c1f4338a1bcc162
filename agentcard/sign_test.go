package agentcard_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func newKey(t *testing.T, algorithm string) jose.JSONWebKey {
	key, err := agentcard.GenerateKey(algorithm)
	testkit.Must(t, err)
	return key
}

func trusting(key jose.JSONWebKey) func(string) ([]jose.JSONWebKey, error) {
	return func(string) ([]jose.JSONWebKey, error) { return []jose.JSONWebKey{key.Public()}, nil }
}

func TestSignaturesCoverTheVectors(t *testing.T) {
	cards, _ := filepath.Glob("testdata/signing/*.json")
	if len(cards) == 0 {
		t.Fatal("no vectors")
	}
	key := newKey(t, "ES256")
	for _, path := range cards {
		read := func(extension string) string {
			data, err := os.ReadFile(strings.TrimSuffix(path, ".json") + extension)
			testkit.Must(t, err)
			return string(data)
		}
		got, card := canonical(t, read(".json"))
		if got != read(".canonical") {
			t.Errorf("%s:\ngot  %s\nwant %s", path, got, read(".canonical"))
		}
		signed, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}}.Sign(card.AgentCard, false)
		testkit.Must(t, err)
		payloads := slices.Compact([]string{read(".canonical"), read(".pruned")})
		if len(signed.Signatures) < len(payloads) { // the signatures for Python come after these
			t.Fatalf("%s: %d signatures for %d payloads", path, len(signed.Signatures), len(payloads))
		}
		for i, s := range signed.Signatures[:len(payloads)] {
			jws, err := jose.ParseDetached(s.GetProtected()+".."+s.GetSignature(), []byte(payloads[i]), []jose.SignatureAlgorithm{jose.ES256})
			testkit.Must(t, err)
			if _, err := jws.Verify(key.Public()); err != nil {
				t.Errorf("%s: signature %d is not over the vector", path, i)
			}
		}
	}
}

func TestVerify(t *testing.T) {
	_, read := canonical(t, card(`"url":"https://h.example","securitySchemes":`+headerKey+`,"security":[{"k":[]}]`))
	key := newKey(t, "EdDSA")
	signed, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}}.Sign(read.AgentCard, true)
	testkit.Must(t, err)
	document := string(signed.JSON)

	if got, err := agentcard.Verify(signed.JSON, trusting(key)); err != nil || got.Payload != "served" || got.KeyID != key.KeyID {
		t.Errorf("got %+v, %v", got, err)
	}
	// The 0.3 fields are outside the specification's payload.
	moved := strings.Replace(document, `"url":"https://h.example","version"`, `"url":"https://evil.example","version"`, 1)
	if got, err := agentcard.Verify([]byte(moved), trusting(key)); err != nil || !slices.Contains(got.Uncovered, "url") || strings.Contains(string(got.Card), "evil") {
		t.Errorf("with a changed 0.3 url: %+v, %v", got, err)
	}
	if _, err := agentcard.Verify([]byte(strings.ReplaceAll(document, "X-K", "X-L")), trusting(key)); err == nil {
		t.Error("a changed scheme verifies")
	}
	other := newKey(t, "EdDSA")
	other.KeyID = key.KeyID
	if _, err := agentcard.Verify(signed.JSON, trusting(other)); err == nil {
		t.Error("another key verifies")
	}
	if _, err := agentcard.Verify([]byte(clean), trusting(key)); !errors.Is(err, agentcard.ErrUnsigned) {
		t.Errorf("unsigned: %v", err)
	}

	specOnly, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}, SpecOnly: true}.Sign(read.AgentCard, true)
	if err != nil || len(signed.Signatures) != 4 || len(specOnly.Signatures) != 1 || specOnly.Digest == signed.Digest {
		t.Errorf("%d signatures, and %d with SpecOnly: %v", len(signed.Signatures), len(specOnly.Signatures), err)
	}
}

func TestParseKey(t *testing.T) {
	for _, algorithm := range []string{"ES256", "ES384", "RS256", "EdDSA"} {
		key := newKey(t, algorithm)
		der, _ := x509.MarshalPKCS8PrivateKey(key.Key)
		asPEM := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
		asJWK, _ := json.Marshal(jose.JSONWebKey{Key: key.Key})
		for _, text := range []string{asPEM, "a note\n  " + strings.ReplaceAll(asPEM, "\n", "\r\n  "), string(asJWK) + "\n"} {
			if got, err := agentcard.ParseKey([]byte(text), ""); err != nil || got.KeyID != key.KeyID || got.Algorithm != algorithm {
				t.Errorf("%s: got %s %s, %v", algorithm, got.Algorithm, got.KeyID, err)
			}
		}
		public, _ := json.Marshal(key.Public())
		if _, err := agentcard.ParseKey(public, ""); err == nil {
			t.Errorf("%s: took a public key", algorithm)
		}
	}
	for text, want := range map[string]string{
		`{"kty":"oct","k":"c2VjcmV0c2VjcmV0"}`: "private EC", "hunter2": "neither PEM",
		"-----BEGIN ENCRYPTED PRIVATE KEY-----\nAA==\n-----END ENCRYPTED PRIVATE KEY-----\n": "passphrase",
	} {
		if _, err := agentcard.ParseKey([]byte(text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

package agentcard

import (
	"bytes"
	"crypto"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-jose/go-jose/v4"
)

// Signer signs cards (§8.4.2).
type Signer struct {
	// Keys come from [ParseKey] or [GenerateKey]. Every key signs the card.
	Keys []jose.JSONWebKey
	// JWKSURL is where the public keys are; it becomes the jku header.
	JWKSURL string
	// SpecOnly leaves out the signatures over the payloads that the official
	// SDKs compute in place of the specification's.
	SpecOnly bool
}

// Signed is a card as it is served.
type Signed struct {
	JSON       []byte
	Signatures []*a2apb.AgentCardSignature
	// Digest identifies the card's content and its signing keys. It is the same wherever
	// the card is signed, whereas JSON differs because ECDSA signatures are random.
	Digest [sha256.Size]byte
}

// Sign renders and signs a card, replacing any signatures that it has. If hybrid is set,
// a card that has a 0.3 interface also gets the fields of 0.3.
func (s Signer) Sign(card *a2apb.AgentCard, hybrid bool) (Signed, error) {
	if len(s.Keys) == 0 {
		return Signed{}, errors.New("there is no signing key")
	}
	served := unsignedValues(card)
	if hybrid {
		addLegacyFields(served, card)
	}
	all, err := payloadsOf(unsignedValues(card), served)
	if err != nil {
		return Signed{}, err
	}

	digest := sha256.New()
	var payloads [][]byte
	for i, payload := range all {
		digest.Write(payload)
		if (i == 0 || !s.SpecOnly) && !slices.ContainsFunc(payloads, func(p []byte) bool { return bytes.Equal(p, payload) }) {
			payloads = append(payloads, payload)
		}
	}

	var signed Signed
	var signatures []any
	for _, payload := range payloads {
		for _, key := range s.Keys {
			signature, err := s.sign(payload, key)
			if err != nil {
				return Signed{}, fmt.Errorf("signing with key %q: %w", key.KeyID, err)
			}
			thumbprint, err := key.Thumbprint(crypto.SHA256)
			if err != nil {
				return Signed{}, err
			}
			digest.Write(append(thumbprint, signature.GetProtected()...))
			signed.Signatures = append(signed.Signatures, signature)
			signatures = append(signatures, jsonValues(signature.ProtoReflect()))
		}
	}
	served["signatures"] = signatures
	digest.Sum(signed.Digest[:0])

	signed.JSON, err = canonicalJSON(served)
	return signed, err
}

// payloadsOf returns every payload that some verifier computes for a card. The
// specification's payload comes first, and the list may hold duplicates.
//
// The JavaScript SDK drops securitySchemes from a card that it has resolved. That payload is never
// signed, as a card with a changed token URL would then verify.
func payloadsOf(spec, served object) (payloads [][]byte, _ error) {
	for _, doc := range []object{spec, pruned(spec), served} {
		payload, err := canonicalJSON(doc)
		if err != nil {
			return nil, err
		}
		payloads = append(payloads, payload)
	}
	// Python computes its payloads from the numbers as they are served, where -0 is 0.
	specText, servedText := payloads[0], payloads[2]
	var withFloats object
	if err := json.Unmarshal(specText, &withFloats); err != nil {
		return nil, err
	}
	payloads = append(payloads, pythonPayload(withFloats))
	if served["url"] == nil { // no 0.3 client can read the card
		return payloads, nil
	}
	asWritten, err := decodeObject(servedText)
	_, payload := python03(asWritten)
	return append(payloads, payload), err
}

func (s Signer) sign(payload []byte, key jose.JSONWebKey) (*a2apb.AgentCardSignature, error) {
	options := new(jose.SignerOptions).WithType("JOSE").WithHeader("jku", s.JWKSURL)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, options)
	if err != nil {
		return nil, err
	}
	jws, err := signer.Sign(payload)
	if err != nil {
		return nil, err
	}
	detached, err := jws.DetachedCompactSerialize()
	if err != nil {
		return nil, err
	}
	protected, signature, _ := strings.Cut(detached, "..")
	return &a2apb.AgentCardSignature{Protected: protected, Signature: signature}, nil
}

package extended

import (
	"crypto/sha256"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxVariants = 128

// variantKey names a signed card by its whole content, so that a caller can only
// ever be given the very card that was trimmed for it.
type variantKey struct {
	content [sha256.Size]byte
	keys    *keyring.Set
	version protocol.Version
	grpc    bool
}

// Signer signs each variant of an agent's extended card once.
type Signer struct {
	keys      *keyring.Ring
	signerFor func(*keyring.Set) agentcard.Signer
	variants  *lru.Cache[variantKey, []byte]
}

// NewSigner returns a signer that uses the ring's current keys.
func NewSigner(keys *keyring.Ring, signerFor func(*keyring.Set) agentcard.Signer) *Signer {
	variants, _ := lru.New[variantKey, []byte](maxVariants) // fails only for a size below 1
	return &Signer{keys: keys, signerFor: signerFor, variants: variants}
}

// Unsigned returns the error for a card that no key can sign.
func Unsigned() *protocol.Error {
	return protocol.Errorf(protocol.Unavailable, "the card cannot be signed right now").Retry(time.Minute, "")
}

// sign returns the signed card as the result of a call.
func (s *Signer) sign(card *a2apb.AgentCard, call *protocol.Call) ([]byte, error) {
	content, err := proto.MarshalOptions{Deterministic: true}.Marshal(card)
	if err != nil {
		return nil, err
	}
	key := variantKey{sha256.Sum256(content), s.keys.Current(time.Now()), call.Version, call.Binding == protocol.GRPC}
	if result, ok := s.variants.Get(key); ok {
		return result, nil
	}
	// A 1.0 card has to be pure: some clients parse it strictly.
	signed, err := s.signerFor(key.keys).Sign(card, key.version.Traits().LegacyCard)
	result := signed.JSON
	if err == nil && key.grpc {
		card.Signatures = signed.Signatures
		result, err = encodeProtoCard(card, signed.JSON, key.version)
	}
	if err == nil {
		s.variants.Add(key, result)
	}
	return result, err
}

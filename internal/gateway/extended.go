package gateway

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/keyring"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const maxVariants = 128

// variantKey names a signed extended card by its whole content, so that a caller
// can only ever be given the very card that was trimmed for it.
type variantKey struct {
	content [sha256.Size]byte
	keys    *keyring.Set
	version protocol.Version
	grpc    bool
}

// extend gives an extended card the public card's interfaces, capabilities and
// security, which are what is enforced.
func (s *snapshot) extend(extended *agentcard.Card, notes *notes) *a2apb.AgentCard {
	card := extended.AgentCard
	capabilities := proto.CloneOf(s.card.GetCapabilities())
	for _, extension := range card.GetCapabilities().GetExtensions() {
		if !slices.ContainsFunc(capabilities.GetExtensions(), func(e *a2apb.AgentExtension) bool { return e.GetUri() == extension.GetUri() }) {
			capabilities.Extensions = append(capabilities.Extensions, extension)
		}
	}
	card.SupportedInterfaces, card.Capabilities = s.card.GetSupportedInterfaces(), capabilities
	s.rewrite(card, notes)
	return card
}

// serveExtendedCard answers with the skills whose requirements the caller meets.
func (q *request) serveExtendedCard() *protocol.Error {
	card := proto.CloneOf(q.snapshot.extended)
	if card == nil {
		var err *protocol.Error
		if card, err = q.askExtendedCard(); card == nil {
			return err
		}
	}
	card.Skills = slices.DeleteFunc(card.GetSkills(), func(skill *a2apb.AgentSkill) bool { return !q.Caller.Meets(skill.GetSecurityRequirements()) })

	result, err := q.signVariant(card)
	if err != nil {
		return errUnsigned().Because(err)
	}
	// Even a private cache must ask again: its user may come back as another caller.
	q.w.Header().Set("Cache-Control", "private, no-cache")
	q.Call.WriteResult(q.w, result)
	return nil
}

func (q *request) signVariant(card *a2apb.AgentCard) ([]byte, error) {
	content, err := proto.MarshalOptions{Deterministic: true}.Marshal(card)
	if err != nil {
		return nil, err
	}
	key := variantKey{sha256.Sum256(content), q.Keys.Current(time.Now()), q.Call.Version, q.Call.Binding == protocol.GRPC}
	if result, ok := q.snapshot.variants.Get(key); ok {
		return result, nil
	}
	// A 1.0 answer has to be pure: some clients parse it strictly.
	signed, err := q.signer(key.keys).Sign(card, key.version == protocol.V03)
	result := signed.JSON
	if err == nil && key.grpc {
		card.Signatures = signed.Signatures
		result, err = encodeProtoCard(card, signed.JSON, key.version)
	}
	if err == nil {
		q.snapshot.variants.Add(key, result)
	}
	return result, err
}

// askExtendedCard gets the agent's own, as this caller. With neither a card nor
// an error, the client has been sent the agent's error.
func (q *request) askExtendedCard() (*a2apb.AgentCard, *protocol.Error) {
	r, call, body := q.r, q.Call, q.body.Bytes()
	if q.bridged() {
		var err error
		r, call = q.Call.Native(q.r)
		if body, err = call.RPCRequest(nil); err != nil {
			return nil, protocol.Errorf(protocol.Internal, "the agent could not be asked").Because(err)
		}
	}
	askPlain(r.Header, call.Binding)
	delete(r.Header, "If-None-Match")
	delete(r.Header, "If-Modified-Since")
	answer, result, refusal := q.ask(call, func(w http.ResponseWriter) *protocol.Error { return q.send(w, r, body) })
	defer answer.body.Release()
	switch {
	case refusal != nil:
		return nil, refusal
	case result == nil && q.bridged():
		return nil, protocol.ReadRPCError(answer.body.Bytes())
	case result == nil:
		answer.replay(q.w)
		return nil, nil
	}

	card, err := q.readExtendedCard(call, result)
	if err != nil {
		return nil, protocol.Unreadable(err)
	}
	return card, nil
}

func (q *request) readExtendedCard(call *protocol.Call, document []byte) (_ *a2apb.AgentCard, err error) {
	if len(document) > agentcard.MaxSize {
		return nil, errors.New("the extended card is larger than 1 MiB")
	}
	if call.Binding == protocol.GRPC {
		if document, err = decodeProtoCard(document, call.Version); err != nil {
			return nil, err
		}
	}
	if document, err = q.Card.Verify(q.r.Context(), document); err != nil {
		return nil, err
	}
	card, err := agentcard.Read(document)
	if err != nil {
		return nil, err
	}
	return q.snapshot.extend(card, new(notes)), nil
}

package extended

import (
	legacypb "github.com/a2aproject/a2a-go/a2apb"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// decodeProtoCard turns a card from a gRPC answer into JSON for the card reader.
func decodeProtoCard(message []byte, version protocol.Version) ([]byte, error) {
	var card proto.Message = new(a2apb.AgentCard)
	if version.Traits().LegacyCard {
		card = new(legacypb.AgentCard)
	}
	if err := proto.Unmarshal(message, card); err != nil {
		return nil, err
	}
	return protojson.Marshal(card)
}

// encodeProtoCard returns a signed card as a gRPC message. For 0.3 it takes the
// card's hybrid JSON, whose fields are those of 0.3's proto but for the form of
// a requirement.
func encodeProtoCard(card *a2apb.AgentCard, hybrid []byte, version protocol.Version) ([]byte, error) {
	if !version.Traits().LegacyCard {
		return proto.Marshal(card)
	}
	legacy := new(legacypb.AgentCard)
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(hybrid, legacy); err != nil {
		return nil, err
	}
	legacy.Security = legacyRequirements(card.GetSecurityRequirements())
	for i, skill := range legacy.GetSkills() {
		skill.Security = legacyRequirements(card.GetSkills()[i].GetSecurityRequirements())
	}
	return proto.Marshal(legacy)
}

func legacyRequirements(requirements []*a2apb.SecurityRequirement) (legacy []*legacypb.Security) {
	for _, requirement := range requirements {
		schemes := map[string]*legacypb.StringList{}
		for name, scopes := range requirement.GetSchemes() {
			schemes[name] = &legacypb.StringList{List: scopes.GetList()}
		}
		legacy = append(legacy, &legacypb.Security{Schemes: schemes})
	}
	return legacy
}

package snapshot

import (
	"maps"
	"slices"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
)

// publishSecurity makes a card state who gets through.
func (s *Snapshot) publishSecurity(card *a2apb.AgentCard, notes *notes) {
	if s.agentSecurity == nil {
		for _, skill := range s.Auth.Publish(card) {
			notes.warn("skills", "%q is not published: its requirements name no scheme that is enforced", skill.GetId())
		}
		return
	}
	skills := card.GetSkills()
	card.Skills = nil // they stay as they are, since the agent's own schemes do
	s.Auth.Publish(card)
	card.Skills = skills
	addSecurity(card, s.agentSecurity)
}

// addSecurity adds the agent's own schemes and requirements to a published card, as further
// alternatives. A client that goes by the card would otherwise stop sending the credential
// that it has.
func addSecurity(card, own *a2apb.AgentCard) {
	for name, scheme := range own.GetSecuritySchemes() {
		if card.SecuritySchemes[name] == nil && scheme.GetScheme() != nil {
			card.SecuritySchemes[name] = scheme
		}
	}
	for _, requirement := range own.GetSecurityRequirements() {
		undefined := slices.ContainsFunc(slices.Collect(maps.Keys(requirement.GetSchemes())), func(name string) bool { return card.SecuritySchemes[name] == nil })
		published := slices.ContainsFunc(card.SecurityRequirements, func(other *a2apb.SecurityRequirement) bool { return proto.Equal(other, requirement) })
		if !undefined && !published {
			card.SecurityRequirements = append(card.SecurityRequirements, requirement)
		}
	}
}

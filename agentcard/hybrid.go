package agentcard

import (
	"maps"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// addLegacyFields adds the fields that 0.3 clients need to doc, which is card as JSON
// values. It does nothing if the card has no 0.3 interface. One document has to serve
// both versions, since not every 1.0 client states its version when it fetches the card.
func addLegacyFields(doc object, card *a2apb.AgentCard) {
	var interfaces []any
	for _, i := range card.GetSupportedInterfaces() {
		if !protocol.Version(i.GetProtocolVersion()).Traits().LegacyCard {
			continue
		}
		if interfaces == nil {
			doc["url"], doc["preferredTransport"], doc["protocolVersion"] = i.GetUrl(), i.GetProtocolBinding(), "0.3.0"
		}
		interfaces = append(interfaces, object{"url": i.GetUrl(), "transport": i.GetProtocolBinding()})
	}
	if interfaces == nil {
		return
	}
	doc["additionalInterfaces"] = interfaces
	doc["supportsAuthenticatedExtendedCard"] = card.GetCapabilities().GetExtendedAgentCard()

	addLegacyRequirements(doc, card.GetSecurityRequirements())
	for i, skill := range doc["skills"].([]any) {
		addLegacyRequirements(skill.(object), card.GetSkills()[i].GetSecurityRequirements())
	}
	schemes, _ := doc["securitySchemes"].(object)
	for _, value := range schemes {
		scheme := value.(object)
		for _, kind := range schemeKinds {
			if body, ok := scheme[kind.wrapper].(object); ok {
				maps.Copy(scheme, body)
				scheme["type"] = kind.type03
			}
		}
		if location, ok := scheme["location"]; ok {
			scheme["in"] = location
			delete(scheme, "location")
		}
	}
}

func addLegacyRequirements(doc object, requirements []*a2apb.SecurityRequirement) {
	var alternatives []any
	for _, requirement := range requirements {
		schemes := object{}
		for name, scopes := range requirement.GetSchemes() {
			schemes[name] = append([]string{}, scopes.GetList()...) // never null
		}
		alternatives = append(alternatives, schemes)
	}
	if alternatives != nil {
		doc["security"] = alternatives
	}
}

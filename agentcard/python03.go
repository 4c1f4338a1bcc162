package agentcard

import (
	"maps"
	"strings"
)

// This file reduces a card to the fields that the Python SDK 0.3 keeps when it parses the
// card. Those fields are all that it signs.

// model stands for one of the SDK's classes. It reduces a JSON value to the fields that
// the class has.
type model func(value any) any

// class returns the model of a class. The fields in plain, a space-separated list, are
// kept as they are. Each field in nested is reduced by its own model.
func class(plain string, nested map[string]model) model {
	return func(value any) any {
		given, isObject := value.(object)
		if !isObject {
			return value
		}
		kept := object{}
		for name := range strings.FieldsSeq(plain) {
			if given[name] != nil {
				kept[name] = given[name]
			}
		}
		for name, inner := range nested {
			if given[name] != nil {
				kept[name] = inner(given[name])
			}
		}
		return kept
	}
}

// eachElement applies a model to the elements of a list, or the values of an object.
func eachElement(element model) model {
	return func(value any) any {
		switch v := value.(type) {
		case []any:
			kept := make([]any, len(v))
			for i := range v {
				kept[i] = element(v[i])
			}
			return kept
		case object:
			kept := object{}
			for name := range v {
				kept[name] = element(v[name])
			}
			return kept
		}
		return value
	}
}

var schemes03 = map[string]model{
	"apiKey":        class("type description in name", nil),
	"http":          class("type description scheme bearerFormat", nil),
	"openIdConnect": class("type description openIdConnectUrl", nil),
	"mutualTLS":     class("type description", nil),
	"oauth2": class("type description oauth2MetadataUrl", map[string]model{"flows": class("", map[string]model{
		"authorizationCode": class("authorizationUrl tokenUrl refreshUrl scopes", nil),
		"clientCredentials": class("tokenUrl refreshUrl scopes", nil),
		"implicit":          class("authorizationUrl refreshUrl scopes", nil),
		"password":          class("tokenUrl refreshUrl scopes", nil),
	})}),
}

// scheme03 is the model of a security scheme. It returns an empty object for a scheme
// whose type the SDK does not know.
func scheme03(value any) any {
	scheme, _ := value.(object)
	if name, _ := scheme["type"].(string); schemes03[name] != nil {
		return schemes03[name](scheme)
	}
	return object{}
}

var card03 = class(`name description version url preferredTransport protocolVersion documentationUrl iconUrl
	defaultInputModes defaultOutputModes security supportsAuthenticatedExtendedCard`, map[string]model{
	"additionalInterfaces": eachElement(class("url transport", nil)),
	"provider":             class("organization url", nil),
	"securitySchemes":      eachElement(scheme03),
	"skills":               eachElement(class("id name description tags examples inputModes outputModes security", nil)),
	"capabilities": class("streaming pushNotifications stateTransitionHistory", map[string]model{
		"extensions": eachElement(class("uri description required params", nil)),
	}),
})

// python03 returns the fields of doc that the SDK keeps, and the payload that it signs
// for them. The payload leaves out values that are defaults in the SDK's classes, such as
// each scheme's type. The numbers in doc must be json.Number.
func python03(doc object) (kept object, payload []byte) {
	kept = card03(doc).(object)
	signed := maps.Clone(kept)
	for name, fallback := range map[string]string{"protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"} {
		if signed[name] == any(fallback) {
			delete(signed, name)
		}
	}
	signed["securitySchemes"] = eachElement(func(scheme any) any {
		untyped := maps.Clone(scheme.(object))
		delete(untyped, "type")
		return untyped
	})(kept["securitySchemes"])
	return kept, pythonPayload(signed)
}

package agentcard

import (
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// schemeKinds lists each kind of security scheme: the field that wraps it in 1.0, its
// "type" in 0.3, and a field that identifies it when it has neither.
var schemeKinds = []struct{ wrapper, type03, identifyingField string }{
	{"apiKeySecurityScheme", "apiKey", "location"},
	{"httpAuthSecurityScheme", "http", "scheme"},
	{"oauth2SecurityScheme", "oauth2", "flows"},
	{"openIdConnectSecurityScheme", "openIdConnect", "openIdConnectUrl"},
	{"mtlsSecurityScheme", "mutualTLS", ""},
}

// flowNames is in order of preference: 0.3 allowed several flows, 1.0 takes one.
var flowNames = [...]string{"authorizationCode", "clientCredentials", "deviceCode", "implicit", "password"}

// scheme converts a security scheme of any shape. A scheme that is not understood does
// not make the card invalid: it is returned empty, and the Caddyfile can define it.
func (r *reader) scheme(path string, value any) *a2apb.SecurityScheme {
	inner := new(reader)
	scheme := new(a2apb.SecurityScheme)
	if obj, ok := value.(object); ok {
		if wrapper, body := inner.unwrapScheme(path, obj); body != nil {
			inner.message(path, object{wrapper: body}, scheme.ProtoReflect())
		}
	}
	if key := scheme.GetApiKeySecurityScheme(); key != nil {
		key.Location = strings.ToLower(key.GetLocation())
	}
	if inner.failed || !isCompleteScheme(scheme) {
		r.note(Warning, path, "is incomplete or not understood; a scheme block of this name in the Caddyfile defines it")
		return new(a2apb.SecurityScheme)
	}
	for _, f := range inner.findings {
		r.note(f.Level, f.Field, "%s", f.Message)
	}
	return scheme
}

func isCompleteScheme(s *a2apb.SecurityScheme) bool {
	location := s.GetApiKeySecurityScheme().GetLocation()
	return s.GetApiKeySecurityScheme().GetName() != "" && (location == "header" || location == "query" || location == "cookie") ||
		s.GetHttpAuthSecurityScheme().GetScheme() != "" ||
		s.GetOauth2SecurityScheme().GetFlows().GetFlow() != nil || s.GetOauth2SecurityScheme().GetOauth2MetadataUrl() != "" ||
		s.GetOpenIdConnectSecurityScheme().GetOpenIdConnectUrl() != "" ||
		s.GetMtlsSecurityScheme() != nil
}

// unwrapCase undoes the JavaScript SDK's {"<oneof>":{"$case":name,"value":…}}.
func (r *reader) unwrapCase(path string, obj object, oneof string) {
	tagged, _ := obj[oneof].(object)
	if name, ok := tagged["$case"].(string); ok {
		delete(obj, oneof)
		obj[name] = tagged["value"]
		r.note(Repair, path, "converted from the JavaScript SDK's $case shape")
	}
}

// unwrapScheme returns the 1.0 wrapper's name and what belongs inside it.
func (r *reader) unwrapScheme(path string, obj object) (wrapper string, body object) {
	r.unwrapCase(path, obj, "scheme")
	for _, kind := range schemeKinds {
		if wrapped, ok := r.takeField(path, obj, kind.wrapper).(object); ok {
			if body != nil {
				return "", nil
			}
			wrapper, body = kind.wrapper, wrapped
		}
	}
	if body == nil {
		wrapper, body = r.wrapperFor(path, obj), obj
		if wrapper == "" {
			return "", nil
		}
		r.note(Repair, path, "converted to %s", wrapper)
	}
	if in := r.takeField(path, body, "in"); in != nil && r.lookupField(path, body, "location") == nil {
		body["location"] = in
	}
	if flows, ok := r.lookupField(path, body, "flows").(object); ok {
		r.keepOneFlow(joinPath(path, "flows"), flows)
	}
	return wrapper, body
}

// wrapperFor returns the name of the 1.0 wrapper for a scheme that is written without
// one, or "" if its kind is unknown.
func (r *reader) wrapperFor(path string, obj object) string {
	typeName, _ := r.takeField(path, obj, "type").(string)
	switch normalizeKey(typeName) {
	case "bearer", "basic":
		if r.lookupField(path, obj, "scheme") == nil {
			obj["scheme"] = typeName
		}
		typeName = "http"
	case "oidc":
		typeName = "openIdConnect"
	case "mtls":
		typeName = "mutualTLS"
	case "":
		if obj["in"] != nil {
			typeName = "apiKey"
		}
	}
	for _, kind := range schemeKinds {
		if normalizeKey(typeName) == normalizeKey(kind.type03) || typeName == "" && kind.identifyingField != "" && r.lookupField(path, obj, kind.identifyingField) != nil {
			return kind.wrapper
		}
	}
	return ""
}

func (r *reader) keepOneFlow(path string, flows object) {
	r.unwrapCase(path, flows, "flow")
	kept := ""
	for _, name := range flowNames {
		switch {
		case r.lookupField(path, flows, name) == nil:
		case kept == "":
			kept = name
		default:
			delete(flows, name)
			r.note(Warning, joinPath(path, name), "is dropped: a 1.0 scheme has one flow, and %s is kept", kept)
		}
	}
}

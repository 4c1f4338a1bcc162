package agentcard

import (
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// schemeKinds pairs each 1.0 wrapper with its 0.3 type, and with the field that
// gives an unwrapped, untyped scheme away.
var schemeKinds = []struct{ wrapper, type03, telltale string }{
	{"apiKeySecurityScheme", "apiKey", "location"},
	{"httpAuthSecurityScheme", "http", "scheme"},
	{"oauth2SecurityScheme", "oauth2", "flows"},
	{"openIdConnectSecurityScheme", "openIdConnect", "openIdConnectUrl"},
	{"mtlsSecurityScheme", "mutualTLS", ""},
}

// flowNames is in order of preference: 0.3 allowed several flows, 1.0 takes one.
var flowNames = [...]string{"authorizationCode", "clientCredentials", "deviceCode", "implicit", "password"}

// scheme converts a scheme of any shape. One that it does not understand is no
// fault of the whole card: it comes back empty, for the Caddyfile to define.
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
	if inner.failed || !completeScheme(scheme) {
		r.note(Warning, path, "is incomplete or not understood; a scheme block of this name in the Caddyfile defines it")
		return new(a2apb.SecurityScheme)
	}
	for _, f := range inner.findings {
		r.note(f.Level, f.Field, "%s", f.Message)
	}
	return scheme
}

func completeScheme(s *a2apb.SecurityScheme) bool {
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
		if wrapped, ok := r.pop(path, obj, kind.wrapper).(object); ok {
			if body != nil {
				return "", nil
			}
			wrapper, body = kind.wrapper, wrapped
		}
	}
	if body == nil {
		wrapper, body = r.flatScheme(path, obj), obj
		if wrapper == "" {
			return "", nil
		}
		r.note(Repair, path, "converted to %s", wrapper)
	}
	if in := r.pop(path, body, "in"); in != nil && r.peek(path, body, "location") == nil {
		body["location"] = in
	}
	if flows, ok := r.peek(path, body, "flows").(object); ok {
		r.oneFlow(join(path, "flows"), flows)
	}
	return wrapper, body
}

// flatScheme names the wrapper for a scheme that has none.
func (r *reader) flatScheme(path string, obj object) string {
	typeName, _ := r.pop(path, obj, "type").(string)
	switch fold(typeName) {
	case "bearer", "basic":
		if r.peek(path, obj, "scheme") == nil {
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
		if fold(typeName) == fold(kind.type03) || typeName == "" && kind.telltale != "" && r.peek(path, obj, kind.telltale) != nil {
			return kind.wrapper
		}
	}
	return ""
}

func (r *reader) oneFlow(path string, flows object) {
	r.unwrapCase(path, flows, "flow")
	kept := ""
	for _, name := range flowNames {
		switch {
		case r.peek(path, flows, name) == nil:
		case kept == "":
			kept = name
		default:
			delete(flows, name)
			r.note(Warning, join(path, name), "is dropped: a 1.0 scheme has one flow, and %s is kept", kept)
		}
	}
}

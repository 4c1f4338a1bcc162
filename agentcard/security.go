package agentcard

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"
)

// security removes every field about authentication from doc, and returns the schemes and
// requirements in them. The hint names a field that asks for authentication without
// stating a requirement.
func (r *reader) security(doc object) (schemes map[string]*a2apb.SecurityScheme, requirements []*a2apb.SecurityRequirement, hint string) {
	schemes = map[string]*a2apb.SecurityScheme{}
	switch declared := r.takeField("", doc, "securitySchemes").(type) {
	case nil:
	case object:
		for _, name := range sortedKeys(declared) {
			schemes[name], hint = r.scheme(joinPath("securitySchemes", name), declared[name]), "securitySchemes"
		}
	default:
		if !meansNoAuth(declared) {
			r.note(Warning, "securitySchemes", "is no object of named schemes, so it is not understood; add a scheme block, such as `api_key <name> { … }`")
			hint = "securitySchemes"
		}
	}
	requirements = r.requirements("", doc)
	hint = cmp.Or(r.legacyAuthentication(r.takeField("", doc, "authentication"), schemes), hint)
	return schemes, requirements, cmp.Or(r.findUnknownAuthField("", doc), hint)
}

var authWord = regexp.MustCompile(`^(x)?(auth($|n|z|entic|oriz|oris|sch|req|typ|meth|conf)|secur|oauth|oidc|apikey|bearer|credential|requires?auth)`)

// findUnknownAuthField warns of each unknown field that seems to be about authentication, and
// returns the path of the last one, or "".
func (r *reader) findUnknownAuthField(path string, obj object) (hint string) {
	for _, key := range sortedKeys(obj) {
		if authWord.MatchString(normalizeKey(key)) && !meansNoAuth(obj[key]) {
			hint = joinPath(path, key)
			r.note(Warning, hint, "seems to ask for authentication, but is no field of a card, so it is not understood")
		}
	}
	return hint
}

// meansNoAuth reports whether a value plainly says that no authentication is needed.
func meansNoAuth(value any) bool {
	switch v := value.(type) {
	case nil:
		return true
	case bool:
		return !v
	case string:
		return slices.Contains([]string{"", "none", "public", "anonymous", "noauth"}, normalizeKey(v))
	case []any:
		return !slices.ContainsFunc(v, func(item any) bool { return !meansNoAuth(item) })
	case object:
		for key, item := range v {
			// An empty object under any other name may well be a scheme.
			known := slices.Contains([]string{"schemes", "scheme", "type", "credentials", "required"}, normalizeKey(key))
			if normalizeKey(key) != "description" && (!known || !meansNoAuth(item)) {
				return false
			}
		}
		return true
	}
	return false
}

// legacyAuthentication converts the "authentication" block that cards had before 0.2, and adds
// its schemes to schemes.
func (r *reader) legacyAuthentication(block any, schemes map[string]*a2apb.SecurityScheme) (hint string) {
	const path = "authentication"
	if meansNoAuth(block) {
		if block != nil {
			r.note(Repair, path, "asks for nothing, and is dropped")
		}
		return ""
	}
	obj, _ := block.(object)
	converted := false
	for i, item := range asList(obj["schemes"]) {
		if word, ok := item.(string); ok {
			item = object{"type": word}
		}
		described, _ := item.(object)
		name, _ := described["type"].(string)
		if name == "" || schemes[name] != nil || meansNoAuth(item) {
			continue
		}
		if scheme := r.scheme(indexPath(path+".schemes", i), item); scheme.GetScheme() != nil {
			schemes[name], converted = scheme, true
		}
	}
	if converted {
		r.note(Repair, path, "converted to securitySchemes")
	} else {
		r.note(Warning, path, "is not understood; add a scheme block, such as `api_key <name> { … }`")
	}
	return path
}

func (r *reader) skillRequirements(path string, skill object) []*a2apb.SecurityRequirement {
	requirements := r.requirements(path, skill)
	if r.findUnknownAuthField(path, skill) != "" && len(requirements) == 0 {
		return []*a2apb.SecurityRequirement{requirementOf(NotUnderstood)}
	}
	return requirements
}

// requirements reads "securityRequirements" (1.0) and "security" (0.3). Either field may
// hold requirements in the shape of either version.
func (r *reader) requirements(path string, obj object) (requirements []*a2apb.SecurityRequirement) {
	for _, name := range [...]string{"securityRequirements", "security"} {
		var read []*a2apb.SecurityRequirement
		understood, converted := true, false
		for _, item := range asList(r.takeField(path, obj, name)) {
			requirement, isLegacy := parseRequirement(item)
			understood, converted = understood && requirement != nil, converted || isLegacy
			read = append(read, requirement)
		}
		switch {
		case len(read) == 0:
		case !understood:
			r.note(Warning, joinPath(path, name), "is not understood, so nobody meets it; %s", remedyFor(path))
			requirements = []*a2apb.SecurityRequirement{requirementOf(NotUnderstood)}
		case requirements == nil:
			requirements = read
			if converted || name == "security" {
				r.note(Repair, joinPath(path, name), "converted to 1.0 securityRequirements")
			}
		case !slices.EqualFunc(requirements, read, func(a, b *a2apb.SecurityRequirement) bool { return proto.Equal(a, b) }):
			r.note(Warning, joinPath(path, name), "contradicts securityRequirements, so nobody meets either; %s", remedyFor(path))
			requirements = []*a2apb.SecurityRequirement{requirementOf(NotUnderstood)}
		}
	}
	return requirements
}

func remedyFor(path string) string {
	if path != "" {
		return "the skill is hidden until the card is mended"
	}
	return "settle it with `require <scheme>` in the Caddyfile"
}

// parseRequirement reads one requirement, and reports whether it had the 0.3 shape. It
// returns nil for a requirement that it does not understand.
func parseRequirement(value any) (requirement *a2apb.SecurityRequirement, isLegacy bool) {
	obj, ok := value.(object)
	if !ok {
		return nil, false
	}
	if wrapped, ok := obj["schemes"].(object); ok && len(obj) == 1 {
		obj = wrapped
	} else {
		isLegacy = len(obj) > 0
	}
	requirement = &a2apb.SecurityRequirement{Schemes: map[string]*a2apb.StringList{}}
	for name, scopes := range obj {
		if wrapped, ok := scopes.(object); ok {
			list, has := wrapped["list"]
			if len(wrapped) > 1 || len(wrapped) == 1 && !has {
				return nil, false
			}
			scopes = list
		}
		list := new(a2apb.StringList)
		for _, scope := range asList(scopes) {
			text, ok := scope.(string)
			if !ok {
				return nil, false
			}
			list.List = append(list.List, strings.Fields(text)...)
		}
		requirement.Schemes[name] = list
	}
	return requirement, isLegacy
}

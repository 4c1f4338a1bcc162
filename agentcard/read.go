package agentcard

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// Read converts a card to 1.0. Its error is an [*InvalidError].
func Read(data []byte) (*Card, error) {
	doc, err := parseDocument(data)
	if err != nil {
		return nil, &InvalidError{[]Finding{{Error, "", err.Error()}}}
	}
	r := new(reader)
	card := &Card{AgentCard: new(a2apb.AgentCard)}

	// Shapes that differ between versions go first. Left to the field-by-field
	// pass, a 0.3 requirement would read as an empty, anonymous one.
	r.pop("", doc, "signatures")
	interfaces, version := r.interfaces(doc)
	schemes, requirements, hint := r.security(doc)
	extended := r.pop("", doc, "supportsAuthenticatedExtendedCard")
	if extended == nil {
		extended = r.pop("", doc, "supportsExtendedAgentCard")
	}
	r.complete(doc)
	r.message("", doc, card.ProtoReflect())

	card.SupportedInterfaces, card.SecuritySchemes, card.SecurityRequirements = interfaces, schemes, requirements
	card.LikelyVersion = version
	if len(requirements) == 0 {
		card.AuthHint = hint
	}
	if capabilities := card.GetCapabilities(); extended != nil && capabilities != nil && capabilities.ExtendedAgentCard == nil {
		capabilities.ExtendedAgentCard = new(r.boolean("supportsAuthenticatedExtendedCard", extended))
		r.note(Repair, "supportsAuthenticatedExtendedCard", "moved to capabilities.extendedAgentCard")
	}
	r.check(card.AgentCard)

	if r.failed {
		return nil, &InvalidError{r.findings}
	}
	card.Findings = r.findings
	return card, nil
}

// reader collects the findings of one card.
type reader struct {
	findings []Finding
	failed   bool
}

const maxFindings = 200

func (r *reader) note(level Level, field, format string, args ...any) {
	firstError := level == Error && !r.failed
	r.failed = r.failed || firstError
	if len(r.findings) < maxFindings || firstError {
		r.findings = append(r.findings, Finding{level, field, fmt.Sprintf(format, args...)})
	}
}

// fold reduces a key to what all its spellings share.
func fold(key string) string { return strings.ToLower(separators.Replace(key)) }

var separators = strings.NewReplacer("_", "", "-", "")

func join(path, name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = fmt.Sprintf("%+q", name)
	}
	if path == "" {
		return name
	}
	return path + "." + name
}

func index(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// pop removes a field from obj, however it is spelled, and returns its value.
// Null counts as absent.
func (r *reader) pop(path string, obj object, name string) (value any) {
	var keys []string
	for key := range obj {
		if key == name || fold(key) == fold(name) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		found := obj[key]
		delete(obj, key)
		switch {
		case found == nil:
			r.note(Repair, join(path, key), "null is read as absent")
		case value != nil && !reflect.DeepEqual(value, found):
			r.note(Error, join(path, name), "is given in two spellings with different values; keep one")
		default:
			if value = found; key != name {
				r.note(Repair, join(path, key), "renamed to %s", name)
			}
		}
	}
	return value
}

// peek returns a field's value and leaves it in obj under its proper name.
func (r *reader) peek(path string, obj object, name string) any {
	value := r.pop(path, obj, name)
	if value != nil {
		obj[name] = value
	}
	return value
}

func sortedKeys(obj object) []string { return slices.Sorted(maps.Keys(obj)) }

// asList reads a lone value as a list of one.
func asList(value any) []any {
	if list, ok := value.([]any); ok || value == nil {
		return list
	}
	return []any{value}
}

// eachLeaf visits every value that is no object or list, in a fixed order.
func eachLeaf(path string, value any, visit func(path string, value any)) {
	switch v := value.(type) {
	case object:
		for _, key := range sortedKeys(v) {
			eachLeaf(join(path, key), v[key], visit)
		}
	case []any:
		for i, item := range v {
			eachLeaf(index(path, i), item, visit)
		}
	default:
		visit(path, value)
	}
}

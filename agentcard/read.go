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

	// The fields whose shape differs between versions are read first. The generic
	// field-by-field pass would read a 0.3 requirement as an empty one, which admits
	// anonymous callers.
	r.takeField("", doc, "signatures")
	interfaces, version := r.interfaces(doc)
	schemes, requirements, hint := r.security(doc)
	extended := r.takeField("", doc, "supportsAuthenticatedExtendedCard")
	if extended == nil {
		extended = r.takeField("", doc, "supportsExtendedAgentCard")
	}
	r.fillDefaults(doc)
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

// note records a finding. Findings beyond maxFindings are dropped, except for the first
// error, so that a refusal always has a reason.
func (r *reader) note(level Level, field, format string, args ...any) {
	firstError := level == Error && !r.failed
	r.failed = r.failed || firstError
	if len(r.findings) < maxFindings || firstError {
		r.findings = append(r.findings, Finding{level, field, fmt.Sprintf(format, args...)})
	}
}

// normalizeKey returns a key in lower case and without "_" and "-", so that its camelCase,
// snake_case and kebab-case spellings compare equal.
func normalizeKey(key string) string { return strings.ToLower(separators.Replace(key)) }

var separators = strings.NewReplacer("_", "", "-", "")

// joinPath appends a field name to the path of a finding. It quotes a name that has
// spaces or anything but printable ASCII.
func joinPath(path, name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = fmt.Sprintf("%+q", name)
	}
	if path == "" {
		return name
	}
	return path + "." + name
}

func indexPath(path string, i int) string { return fmt.Sprintf("%s[%d]", path, i) }

// takeField removes a field from obj, however it is spelled, and returns its value.
// Null counts as absent.
func (r *reader) takeField(path string, obj object, name string) (value any) {
	var keys []string
	for key := range obj {
		if key == name || normalizeKey(key) == normalizeKey(name) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	for _, key := range keys {
		found := obj[key]
		delete(obj, key)
		switch {
		case found == nil:
			r.note(Repair, joinPath(path, key), "null is read as absent")
		case value != nil && !reflect.DeepEqual(value, found):
			r.note(Error, joinPath(path, name), "is given in two spellings with different values; keep one")
		default:
			value = found
			if key != name {
				r.note(Repair, joinPath(path, key), "renamed to %s", name)
			}
		}
	}
	return value
}

// lookupField returns a field's value and leaves it in obj under its proper name.
func (r *reader) lookupField(path string, obj object, name string) any {
	value := r.takeField(path, obj, name)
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

// eachLeaf visits every scalar inside a JSON value, in a fixed order.
func eachLeaf(path string, value any, visit func(path string, value any)) {
	switch v := value.(type) {
	case object:
		for _, key := range sortedKeys(v) {
			eachLeaf(joinPath(path, key), v[key], visit)
		}
	case []any:
		for i, item := range v {
			eachLeaf(indexPath(path, i), item, visit)
		}
	default:
		visit(path, value)
	}
}

package agentcard

import (
	"fmt"
	"strings"
	"unicode"
)

// fillDefaults fills in required fields that are missing and have one sensible
// value. A field that is there, even empty, is left as its author wrote it.
func (r *reader) fillDefaults(doc object) {
	r.setDefault("", doc, "description", "", "is missing, and is left empty")
	r.setDefault("", doc, "capabilities", object{}, "is missing, so every capability is off")
	r.setDefault("", doc, "skills", []any{}, "is missing, and is left empty")
	for _, name := range [...]string{"defaultInputModes", "defaultOutputModes"} {
		r.setDefault("", doc, name, []any{"text/plain"}, "is missing, and is read as text/plain")
	}
	for i, item := range asList(doc["skills"]) {
		skill, ok := item.(object)
		if !ok {
			continue
		}
		path := indexPath("skills", i)
		if name, ok := r.lookupField(path, skill, "name").(string); ok && name != "" {
			r.setDefault(path, skill, "id", slug(name, i), "is missing, and is made from the name")
		}
		if id := r.lookupField(path, skill, "id"); id != nil {
			r.setDefault(path, skill, "name", id, "is missing, so the id is used")
			r.setDefault(path, skill, "tags", []any{id}, "is missing, so the id is the one tag")
		}
		if name := r.lookupField(path, skill, "name"); name != nil {
			r.setDefault(path, skill, "description", name, "is missing, so the name is used")
		}
	}
}

func (r *reader) setDefault(path string, obj object, name string, value any, why string) {
	if r.lookupField(path, obj, name) == nil {
		obj[name] = value
		r.note(Repair, joinPath(path, name), "%s", why)
	}
}

func slug(name string, i int) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	if len(words) == 0 {
		return fmt.Sprintf("skill-%d", i+1)
	}
	return strings.Join(words, "-")
}

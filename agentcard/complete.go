package agentcard

import (
	"fmt"
	"strings"
	"unicode"
)

// complete fills in required fields that are missing and have one sensible
// value. A field that is there, even empty, is left as its author wrote it.
func (r *reader) complete(doc object) {
	r.fallBack("", doc, "description", "", "is missing, and is left empty")
	r.fallBack("", doc, "capabilities", object{}, "is missing, so every capability is off")
	r.fallBack("", doc, "skills", []any{}, "is missing, and is left empty")
	for _, name := range [...]string{"defaultInputModes", "defaultOutputModes"} {
		r.fallBack("", doc, name, []any{"text/plain"}, "is missing, and is read as text/plain")
	}
	for i, item := range asList(doc["skills"]) {
		skill, ok := item.(object)
		if !ok {
			continue
		}
		path := index("skills", i)
		if name, ok := r.peek(path, skill, "name").(string); ok && name != "" {
			r.fallBack(path, skill, "id", slug(name, i), "is missing, and is made from the name")
		}
		if id := r.peek(path, skill, "id"); id != nil {
			r.fallBack(path, skill, "name", id, "is missing, so the id is used")
			r.fallBack(path, skill, "tags", []any{id}, "is missing, so the id is the one tag")
		}
		if name := r.peek(path, skill, "name"); name != nil {
			r.fallBack(path, skill, "description", name, "is missing, so the name is used")
		}
	}
}

func (r *reader) fallBack(path string, obj object, name string, value any, why string) {
	if r.peek(path, obj, name) == nil {
		obj[name] = value
		r.note(Repair, join(path, name), "%s", why)
	}
}

func slug(name string, i int) string {
	words := strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	if len(words) == 0 {
		return fmt.Sprintf("skill-%d", i+1)
	}
	return strings.Join(words, "-")
}

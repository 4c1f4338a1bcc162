package agentcard

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// Content is all that a card's document says, known or not, but for its signatures. It is in the
// canonical JSON of RFC 8785, so the order of keys and white space have no part in it. Nor have the
// repairs of [Read], so a later release gives a document the same content.
type Content []byte

// ContentOf returns the content of a document, which need not be a valid card.
func ContentOf(document []byte) (Content, error) {
	doc, err := parseDocument(document)
	if err != nil {
		return nil, err
	}
	delete(doc, "signatures")
	return canonicalJSON(doc)
}

// DigestPrefix begins each digest. 64 hexadecimal digits follow.
const DigestPrefix = "sha256:"

// Digest returns a short name for the content.
func (c Content) Digest() string { return fmt.Sprintf("%s%x", DigestPrefix, sha256.Sum256(c)) }

// Change is a field that two cards do not have alike.
type Change struct {
	// Field is a path such as skills[pay].name. An element of a list goes by its id if it has one.
	Field string `json:"field"`
	// Old and New are JSON, and empty for a field that is absent.
	Old string `json:"old,omitempty"`
	New string `json:"new,omitempty"`
	// IsRedacted says that New has a URL without the parts that may be secret.
	IsRedacted bool `json:"-"`
}

// ChangesFrom returns the fields that differ from those of earlier content, sorted by their paths.
func (c Content) ChangesFrom(earlier Content) (changes []Change) {
	before, after := earlier.fields(), c.fields()
	paths := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		if before[path].exact != after[path].exact {
			changes = append(changes, Change{Field: path, Old: before[path].shown, New: after[path].shown, IsRedacted: after[path].shown != after[path].exact})
		}
	}
	return changes
}

// fieldValue is the JSON of a field, as it is and as a log may have it.
type fieldValue struct{ exact, shown string }

type fieldValues map[string]fieldValue

func (c Content) fields() fieldValues {
	doc, _ := decodeObject(c) // Content is an object.
	fields := fieldValues{}
	for name, member := range doc {
		fields.add(pathSegment(name), member)
	}
	return fields
}

// add adds a value, or each value within it. A list of texts or numbers counts as one value.
func (f fieldValues) add(path string, value any) {
	switch v := value.(type) {
	case object:
		for name, member := range v {
			f.add(path+"."+pathSegment(name), member)
		}
		if len(v) > 0 {
			return
		}
	case []any:
		if slices.ContainsFunc(v, hasMembers) {
			f.addElements(path, v)
			return
		}
	}
	exact, _ := json.Marshal(value) // it has come from JSON
	shown, _ := json.Marshal(withoutSecrets(value))
	f[path] = fieldValue{string(exact), string(shown)}
}

// addElements also adds the list of their names, which shows a new order.
func (f fieldValues) addElements(path string, elements []any) {
	names, taken := []any{}, map[string]bool{}
	for i, element := range elements {
		members, _ := element.(object)
		name, _ := members["id"].(string)
		name = pathSegment(name)
		if taken[name] || strings.Trim(name, `0123456789"`) == "" {
			name = fmt.Sprint(i)
		}
		names, taken[name] = append(names, name), true
		f.add(path+"["+name+"]", element)
	}
	f.add(path, names)
}

func hasMembers(value any) bool {
	switch value.(type) {
	case object, []any:
		return true
	}
	return false
}

// pathSegment quotes a name that could pass for another path. It shortens a long one, since each path
// below repeats it.
func pathSegment(name string) string {
	const longest = 64
	switch {
	case len(name) > longest:
		return fmt.Sprintf("%.32q…%.8x", name, sha256.Sum256([]byte(name)))
	case name == "" || strings.ContainsAny(name, `.[]"`):
		return fmt.Sprintf("%q", name)
	}
	return name
}

// withoutSecrets takes the user, the query and the fragment out of a text that is a URL, also in a list.
func withoutSecrets(value any) any {
	if list, isList := value.([]any); isList {
		shown := make([]any, len(list))
		for i, element := range list {
			shown[i] = withoutSecrets(element)
		}
		return shown
	}
	if text, _ := value.(string); fetch.IsURL(text) && !strings.Contains(text, " ") && fetch.Redact(text) != text {
		return fetch.Redact(text) + " (redacted)"
	}
	return value
}

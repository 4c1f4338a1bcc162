package catalog

import (
	"mime"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file chooses what a command sends: something that the agent's input modes accept.

// longestSample is the most bytes that can be read before they are sent.
const longestSample = 300

// samplePart returns the card's first example that its skill accepts, or else a stand-in.
func samplePart(card *a2apb.AgentCard) view.Part {
	modes := mediaTypes(card.GetDefaultInputModes())
	all := modes
	for _, skill := range card.GetSkills() {
		own := modes
		if len(skill.GetInputModes()) > 0 {
			own = mediaTypes(skill.GetInputModes())
			all = slices.Concat(all, own)
		}
		for _, example := range skill.GetExamples() {
			if part, fits := asPart(example, own); fits && example != "" && len(example) <= longestSample {
				return part
			}
		}
	}
	for _, standIn := range []string{"Hello", "{}"} {
		if part, fits := asPart(standIn, all); fits {
			return part
		}
	}
	return view.Part{Kind: view.URLPart, Content: view.Literal([]byte("YOUR_FILE_URL")), MediaType: view.Literal([]byte(all[0]))}
}

// mediaTypes returns at least one. A card without input modes is taken to accept text.
func mediaTypes(modes []string) (types []string) {
	for _, mode := range modes {
		if mediaType, _, err := mime.ParseMediaType(mode); err == nil && len(mediaType) <= maxLabel {
			types = append(types, mediaType)
		}
	}
	if len(types) == 0 {
		return []string{"text/plain"}
	}
	return types
}

// asPart returns an example as data if it is a JSON object and that is accepted, and otherwise as text.
func asPart(example string, accepted []string) (_ view.Part, fits bool) {
	find := func(is func(string) bool) (mediaType string) {
		if i := slices.IndexFunc(accepted, is); i >= 0 {
			return accepted[i]
		}
		return ""
	}
	json := jsontext.Value(example)
	isObject := json.Compact() == nil && json.Kind() == '{' && json.IsValid()
	dataType := find(func(t string) bool { return t == "application/json" || strings.HasSuffix(t, "+json") })
	textType := find(func(t string) bool { return strings.HasPrefix(t, "text/") })
	text := view.Part{Kind: view.TextPart, Content: view.Literal([]byte(strings.ToValidUTF8(example, "")))}
	switch {
	case isObject && slices.Contains(accepted, "application/json"):
		return view.Part{Kind: view.DataPart, Content: view.JSONValue(json)}, true
	case isObject && dataType != "":
		return view.Part{Kind: view.DataPart, Content: view.JSONValue(json), MediaType: view.Literal([]byte(dataType))}, true
	case find(func(t string) bool { return t == "text/plain" || t == "text/*" || t == "*/*" }) != "":
		return text, true
	}
	text.MediaType = view.Literal([]byte(textType))
	return text, textType != ""
}

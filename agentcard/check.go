package agentcard

import (
	"mime"
	"net/url"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
)

// check validates the converted card, and makes the repairs that do not need the original
// JSON.
func (r *reader) check(card *a2apb.AgentCard) {
	r.require("name", card.GetName())
	r.require("version", card.GetVersion())
	if p := card.GetProvider(); p != nil && (p.GetUrl() == "" || p.GetOrganization() == "") {
		r.note(Warning, "provider", "should have both url and organization")
	}
	for i, extension := range card.GetCapabilities().GetExtensions() {
		path := indexPath("capabilities.extensions", i) + ".uri"
		r.require(path, extension.GetUri())
		if extension.GetRequired() && strings.ContainsAny(extension.GetUri(), ", \t\r\n") {
			r.note(Error, path, "holds a comma or a space, so no client could ask for this required extension")
		}
	}
	card.DefaultInputModes = r.repairModes("defaultInputModes", card.GetDefaultInputModes())
	card.DefaultOutputModes = r.repairModes("defaultOutputModes", card.GetDefaultOutputModes())

	ids := map[string]bool{}
	for i, skill := range card.GetSkills() {
		path := indexPath("skills", i)
		r.require(path+".id", skill.GetId())
		r.require(path+".name", skill.GetName())
		if ids[skill.GetId()] {
			r.note(Warning, path+".id", "%q is the id of an earlier skill too", skill.GetId())
		}
		ids[skill.GetId()] = true
		if skill.GetDescription() == "" {
			r.note(Warning, path+".description", "is empty, which Go's gRPC client refuses in an extended card")
		}
		skill.InputModes = r.repairModes(path+".inputModes", skill.GetInputModes())
		skill.OutputModes = r.repairModes(path+".outputModes", skill.GetOutputModes())
	}
	interfaces := (&Card{AgentCard: card}).Interfaces()
	eachLeaf("", jsonValues(card.ProtoReflect()), func(path string, value any) { r.checkURLs(path, value, interfaces) })
}

func (r *reader) require(path, value string) {
	if strings.TrimSpace(value) != "" {
		return
	}
	for _, f := range r.findings {
		if f.Level == Error && f.Field == path {
			return
		}
	}
	r.note(Error, path, "is required; add it to the card")
}

// modeWords are the words that cards use in place of media types.
var modeWords = map[string]string{
	"text": "text/plain", "markdown": "text/markdown", "html": "text/html",
	"json": "application/json", "data": "application/json", "pdf": "application/pdf",
	"image": "image/*", "audio": "audio/*", "video": "video/*", "file": "*/*",
}

func (r *reader) repairModes(path string, modes []string) (repaired []string) {
	seen := map[string]bool{}
	for i, mode := range modes {
		if mediaType, ok := modeWords[strings.ToLower(strings.TrimSpace(mode))]; ok {
			r.note(Repair, indexPath(path, i), "%q is read as %s", mode, mediaType)
			mode = mediaType
		} else if mediaType, _, err := mime.ParseMediaType(mode); err != nil || !strings.Contains(mediaType, "/") {
			r.note(Warning, indexPath(path, i), "%q is no media type, so no part will match it", mode)
		}
		if !seen[mode] {
			repaired = append(repaired, mode)
		}
		seen[mode] = true
	}
	return repaired
}

var (
	urlInText       = regexp.MustCompile(`(?i)\b(?:https?|wss?|grpcs?)://[^\s"<>]+`)
	secretParameter = regexp.MustCompile(`(?i)token|secret|passw|key$|^sig|signature|credential|^code$|^auth`)
)

// checkURLs warns of URLs that a public card should not hold (§13.3): those with
// credentials or private addresses. The warning does not repeat the URL, which may be the
// secret.
func (r *reader) checkURLs(path string, value any, interfaces []Interface) {
	prose, _ := value.(string)
	for _, text := range urlInText.FindAllString(prose, 8) {
		u, err := url.Parse(strings.TrimRight(text, ".,;)"))
		if err != nil {
			continue
		}
		secret := u.User != nil
		for name := range u.Query() {
			secret = secret || secretParameter.MatchString(name)
		}
		if secret {
			r.note(Warning, path, "a URL here seems to hold a credential, and the card is public")
		}
		if address.PrivateHost(u.Hostname()) && staysPublished(path, u, interfaces) {
			r.note(Warning, path, "names the private address %s", u.Host)
		}
	}
}

// staysPublished reports whether a private URL would remain in the card that the gateway
// publishes. The gateway replaces the interfaces, and removes the documentation, icon and
// provider links that point to their origins.
func staysPublished(path string, link *url.URL, interfaces []Interface) bool {
	if path == "documentationUrl" || path == "iconUrl" || path == "provider.url" {
		return !slices.ContainsFunc(interfaces, func(i Interface) bool { return address.Listener(i.Origin) == address.Listener(link) })
	}
	return !strings.HasPrefix(path, "supportedInterfaces")
}

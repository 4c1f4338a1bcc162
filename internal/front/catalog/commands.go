package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file writes the calls that people paste. Whatever a card says stays text in them.

// curlCommand returns a command for a POSIX shell that sends a message, or "" if the agent
// has only gRPC.
func curlCommand(card *a2apb.AgentCard, w way) string {
	callable := slices.DeleteFunc(slices.Clone(card.GetSupportedInterfaces()), func(i *a2apb.AgentInterface) bool { return i.GetProtocolBinding() == string(protocol.GRPC) })
	if len(callable) == 0 {
		return ""
	}
	chosen := callable[max(0, slices.IndexFunc(callable, func(i *a2apb.AgentInterface) bool { return i.GetProtocolVersion() == string(protocol.V1) }))]
	version := protocol.Version(chosen.GetProtocolVersion())
	address, body := sendRequest(chosen, firstExample(card))

	lines := []string{"curl " + shellWord(w.withQuery(address))}
	if strings.ContainsAny(address, "[]{}") { // which curl would take for a set of URLs
		lines[0] += " --globoff"
	}
	headers := []header{{"Content-Type", "application/json"}, {"A2A-Version", string(version)}}
	if uris := requiredExtensions(card); uris != "" {
		headers = append(headers, header{strings.Replace(version.Traits().ExtensionsHeader, "A2a", "A2A", 1), uris})
	}
	for _, c := range w {
		lines = append(lines, c.curl...)
		if c.curl == nil && c.header != nil {
			headers = append(headers, *c.header)
		}
	}
	for _, h := range headers {
		lines = append(lines, "-H "+shellWord(h.name+": "+h.value))
	}
	return strings.Join(append(lines, "-d "+strings.Replace(shellWord(body), idMark, freshID, 1)), " \\\n  ")
}

const (
	// idMark stands for the message's id in a body. No text from a card can have it, as JSON escapes it.
	idMark = "\x00"
	// freshID has the shell make up an id within single quotes. With the same id, a second run would be a repeat.
	freshID = `'"$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')"'`
)

// sendRequest returns the address and the body that send a text to an interface.
func sendRequest(to *a2apb.AgentInterface, text string) (address, body string) {
	address, text = to.GetUrl(), jsonString(text)
	isREST, isOld := to.GetProtocolBinding() == string(protocol.REST), to.GetProtocolVersion() == string(protocol.V03)
	message := `"message":{"messageId":"` + idMark + `","role":"ROLE_USER","parts":[{"text":` + text + `}]}`
	switch tenant := to.GetTenant(); {
	case isREST && isOld:
		return address + "/v1/message:send", `{"message":{"messageId":"` + idMark + `","role":"ROLE_USER","content":[{"text":` + text + `}]},"configuration":{"blocking":true}}`
	case isOld:
		return address, `{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"kind":"message","messageId":"` + idMark + `","role":"user","parts":[{"kind":"text","text":` + text + `}]}}}`
	case isREST && tenant != "":
		return address + "/" + url.PathEscape(tenant) + "/message:send", "{" + message + "}"
	case isREST:
		return address + "/message:send", "{" + message + "}"
	case tenant != "":
		message = `"tenant":` + jsonString(tenant) + "," + message
	}
	return address, `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{` + message + `}}`
}

// firstExample returns the card's first example that is short enough to be read before it is sent.
func firstExample(card *a2apb.AgentCard) string {
	const longest = 300
	for _, skill := range card.GetSkills() {
		if i := slices.IndexFunc(skill.GetExamples(), func(example string) bool { return example != "" && len(example) <= longest }); i >= 0 {
			return skill.GetExamples()[i]
		}
	}
	return "Hello"
}

// plainURI is like plainName, for the URI of an extension.
var plainURI = regexp.MustCompile(`^[\w.:/#?=&+~@-]{1,200}$`)

// requiredExtensions returns the value of the header that asks for them.
func requiredExtensions(card *a2apb.AgentCard) string {
	var uris []string
	for _, extension := range card.GetCapabilities().GetExtensions() {
		if extension.GetRequired() && plainURI.MatchString(extension.GetUri()) {
			uris = append(uris, extension.GetUri())
		}
	}
	return strings.Join(first(uris, maxListed), ", ")
}

func shellWord(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// jsonString escapes every character that a reader would not see, or a terminal might act on.
func jsonString(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // what is not UTF-8 becomes U+FFFD
	var visible strings.Builder
	for _, r := range string(quoted) {
		if unicode.IsPrint(r) {
			visible.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&visible, `\u%04x`, unit)
		}
	}
	return visible.String()
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// mcpConfig returns the config that most MCP clients read, or "" without an MCP server.
func mcpConfig(agent Agent, w way) string {
	if len(agent.MCP) == 0 {
		return ""
	}
	type server struct {
		Type    string            `json:"type"`
		URL     string            `json:"url"`
		Headers map[string]string `json:"headers,omitempty"`
	}
	headers := map[string]string{}
	for _, c := range w {
		if c.header != nil && !c.logsIn {
			headers[c.header.name] = c.header.value
		}
	}
	if uris := requiredExtensions(agent.Card); uris != "" {
		headers["A2A-Extensions"] = uris
	}
	servers := map[string]server{}
	for _, own := range first(agent.MCP, maxListed) {
		name := cmp.Or(slug(agent.Card.GetName()), "agent")
		if len(agent.MCP) > 1 && own.Tenant != "" {
			name += "-" + slug(own.Tenant)
		}
		for servers[name].URL != "" {
			name += "_"
		}
		// Some clients put the environment's variables in place of what follows a dollar sign.
		servers[name] = server{"http", strings.ReplaceAll(w.withQuery(own.URL), "$", "%24"), headers}
	}
	config, _ := json.MarshalIndent(map[string]map[string]server{"mcpServers": servers}, "", "  ") // strings always encode
	return string(config)
}

// slug returns a name that is short enough for clients to put before the names of tools.
func slug(name string) string {
	const longest = 24
	name = strings.TrimLeft(notInNames.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return strings.TrimRight(name[:min(len(name), longest)], "-")
}

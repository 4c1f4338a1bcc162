package catalog

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/front/credentials"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file writes the calls that people paste. Whatever a card says stays text in them.

// curlCommand returns a command for a POSIX shell that sends a message to a tenant. It returns "" if
// the tenant has only gRPC, or no command could be trusted to work.
func curlCommand(card *a2apb.AgentCard, tenant string, w credentials.Way) string {
	callable := slices.DeleteFunc(slices.Clone(card.GetSupportedInterfaces()), func(i *a2apb.AgentInterface) bool {
		return i.GetProtocolBinding() == string(protocol.GRPC) || i.GetTenant() != tenant
	})
	extensions, canAsk := requiredExtensions(card)
	if len(callable) == 0 || !canAsk || w.Has(isNotCarried) {
		return ""
	}
	chosen := callable[max(0, slices.IndexFunc(callable, func(i *a2apb.AgentInterface) bool { return i.GetProtocolVersion() == string(protocol.V1) }))]
	version, idMark := protocol.Version(chosen.GetProtocolVersion()), rand.Text()
	address, body, err := sendRequest(chosen, idMark, samplePart(card))
	if err != nil {
		return ""
	}

	lines := []string{"curl " + wire.ShellWord(w.WithQuery(address))}
	if strings.ContainsAny(address, "[]{}") { // which curl would take for a set of URLs
		lines[0] += " --globoff"
	}
	if w.Has(func(c credentials.Credential) bool { return c.IsPassword }) {
		lines = append(lines, "--user YOUR_USER")
		w = slices.DeleteFunc(slices.Clone(w), func(c credentials.Credential) bool { return c.IsPassword })
	}
	if w.Has(isCertificate) {
		lines = append(lines, "--cert YOUR_CERTIFICATE.pem --key YOUR_KEY.pem")
	}
	headers := []credentials.Header{{Name: "Content-Type", Value: "application/json"}, {Name: "A2A-Version", Value: string(version)}}
	if extensions != "" {
		headers = append(headers, credentials.Header{Name: strings.Replace(version.Traits().ExtensionsHeader, "A2a", "A2A", 1), Value: extensions})
	}
	for _, h := range slices.Concat(headers, w.Headers()) {
		lines = append(lines, "-H "+wire.ShellWord(h.String()))
	}
	return strings.Join(append(lines, "-d "+strings.Replace(wire.ShellWord(body), idMark, freshID, 1)), " \\\n  ")
}

func isCertificate(c credentials.Credential) bool { return c.IsCertificate }

func isNotCarried(c credentials.Credential) bool {
	return c.Header == nil && c.Query == "" && !c.IsCertificate
}

// freshID has the shell make up an id within single quotes. With the same id, a second run would be a repeat.
const freshID = `'"$(od -An -N8 -tx8 /dev/urandom | tr -d ' ')"'`

// sendRequest returns the address and the body that send a part to an interface, and wait for the answer.
func sendRequest(to *a2apb.AgentInterface, messageID string, part view.Part) (address, json string, _ error) {
	u, err := url.Parse(to.GetUrl())
	if err != nil {
		return "", "", err
	}
	const maxBody = 32 << 10
	memory := buffer.NewBudget(maxBody, maxBody).Account("")
	body := memory.Buffer(buffer.Request, maxBody)
	client := &protocol.Call{Endpoint: protocol.Endpoint{
		Binding: protocol.Binding(to.GetProtocolBinding()), Version: protocol.Version(to.GetProtocolVersion()), Path: u.EscapedPath(), Tenant: to.GetTenant(),
	}}
	send := protocol.Outgoing{Operation: protocol.SendMessage, Params: func(w *view.Writer) {
		w.UsersMessage(messageID, "", "", []view.Part{part})
		if client.Endpoint.Version != protocol.V1 { // where that is the default
			w.Object("configuration", func() { w.SendOptions(view.SendOptions{Blocks: true, HistoryLength: -1}) })
		}
	}}
	r, _, err := client.Derive(send).Build(send, client, &http.Request{URL: u, Header: http.Header{}}, &body)
	if err != nil {
		return "", "", err
	}
	written, err := io.ReadAll(body.Reader(nil))
	return r.URL.String(), wire.VisibleJSON(string(written)), err
}

// plainURI matches the URI of an extension that means nothing to curl, or to a client that expands
// variables in its config.
var plainURI = regexp.MustCompile(`^[\w.:/#?=&+~@%-]{1,200}$`)

// requiredExtensions returns the value of the header that asks for them, if one can.
func requiredExtensions(card *a2apb.AgentCard) (value string, canAsk bool) {
	var uris []string
	for _, extension := range card.GetCapabilities().GetExtensions() {
		if extension.GetRequired() {
			uris = append(uris, extension.GetUri())
		}
	}
	return strings.Join(uris, ", "), len(uris) <= maxListed && !slices.ContainsFunc(uris, func(uri string) bool { return !plainURI.MatchString(uri) })
}

// clientConfig is what most MCP clients read.
type clientConfig struct {
	// JSON is empty if no config could work.
	JSON string
	// LogsIn says that the client will send its user to log in.
	LogsIn bool
}

// mcpConfig returns the config for one server. With mayLogIn, it has no token that the client can get by itself.
func mcpConfig(name, address string, w credentials.Way, extensions string, mayLogIn bool) clientConfig {
	if w.Has(isNotCarried) || w.Has(isCertificate) {
		return clientConfig{}
	}
	// No challenge names a tenant's scopes, so a login would not ask for them.
	logsIn := mayLogIn && w.Has(func(c credentials.Credential) bool { return c.LogsIn }) && !w.Has(func(c credentials.Credential) bool { return c.IsToken && c.ForTenant })
	headers := map[string]string{}
	for _, h := range w.Headers() {
		headers[h.Name] = h.Value
	}
	if logsIn {
		delete(headers, "Authorization")
	}
	if extensions != "" {
		headers["A2A-Extensions"] = extensions
	}
	type server struct {
		Type    string            `json:"type"`
		URL     string            `json:"url"`
		Headers map[string]string `json:"headers,omitempty"`
	}
	// Some clients put the environment's variables in place of what follows a dollar sign.
	servers := map[string]server{name: {"http", strings.ReplaceAll(w.WithQuery(address), "$", "%24"), headers}}
	config, _ := json.MarshalIndent(map[string]map[string]server{"mcpServers": servers}, "", "  ") // strings always encode
	return clientConfig{string(config), logsIn}
}

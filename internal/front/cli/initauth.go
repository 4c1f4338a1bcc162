package cli

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// This file drafts the Caddyfile's lines about credentials: those that callers present,
// and the one that the gateway presents to the agent.

// writeAuth drafts a block for each scheme that the card requires. If the card requires
// none, or they cannot be enforced, it drafts an API key scheme instead.
func (d *draft) writeAuth() {
	schemes := d.card.GetSecuritySchemes()
	d.card.StateRequirements()
	needed := map[string][]string{}
	anonymous := false
	for _, requirement := range d.card.GetSecurityRequirements() {
		anonymous = anonymous || len(requirement.GetSchemes()) == 0
		for name, scopes := range requirement.GetSchemes() {
			needed[name] = append(needed[name], scopes.GetList()...)
		}
	}
	enforceable := len(needed) > 0 && !slices.Contains(slices.Collect(maps.Keys(needed)), agentcard.NotUnderstood)
	for _, scheme := range schemes {
		enforceable = enforceable && (scheme.GetScheme() == nil || authn.Directive(scheme) != "")
	}
	if !enforceable {
		name := "partners"
		for schemes[name] != nil {
			name += "_key"
		}
		d.writeScheme(name, nil, nil)
		d.auth = append(d.auth, "require "+name)
		return
	}
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		d.writeScheme(name, schemes[name], slices.Compact(slices.Sorted(slices.Values(needed[name]))))
	}
	if anonymous {
		d.auth = append(d.auth, "# The card lets everyone in too.", "allow_anonymous")
	}
}

func (d *draft) writeScheme(name string, declared *a2apb.SecurityScheme, scopes []string) {
	directive := cmp.Or(authn.Directive(declared), "api_key")
	granted := ""
	for _, scope := range scopes {
		granted += " " + d.token(scope)
	}
	var lines []string
	switch oauth := declared.GetOauth2SecurityScheme(); directive {
	case "api_key":
		lines = []string{"key caller " + d.variable(name, "key") + granted}
		d.expectHeader(declared.GetApiKeySecurityScheme())
	case "basic":
		lines = []string{"# The hash comes from `caddy hash-password`.", "user caller " + d.variable(name, "hash") + granted}
	case "mtls":
		lines, d.clientAuth = []string{"allow " + d.variable(name, "san") + granted}, true
	default:
		if directive != "oidc" && oauth.GetOauth2MetadataUrl() == "" {
			lines = append(lines, "issuer "+d.variable(name, "issuer"))
		}
		if directive == "oauth2" && oauth.GetFlows().GetFlow() == nil {
			lines = append(lines, "token_url "+d.variable(name, "token", "url"))
		}
		if discovery := cmp.Or(oauth.GetOauth2MetadataUrl(), declared.GetOpenIdConnectSecurityScheme().GetOpenIdConnectUrl()); discovery != "" && fetch.RequireHTTPS(discovery) != nil {
			lines = append(lines, "# The card's provider has no HTTPS. Give its HTTPS address, or write allow_http instead.", "discovery_url "+d.variable(name, "discovery", "url"))
		}
		lines = append(lines, "audience "+d.variable(name, "audience"))
	}
	d.auth = slices.Concat(d.auth, []string{directive + " " + d.token(name) + " {"}, lines, []string{"}"})
}

// expectHeader adds the server option that lets an API key's header through. Without it,
// Caddy drops a header whose name has an underscore or a dot.
func (d *draft) expectHeader(key *a2apb.APIKeySecurityScheme) {
	for sign, option := range map[string]string{"_": "expected_underscore_headers", ".": "expected_dot_headers"} {
		if key.GetLocation() == "header" && strings.Contains(key.GetName(), sign) {
			d.server[option] = append(d.server[option], d.token(key.GetName()))
		}
	}
}

// cardAndAgentAuth returns the lines of the `card` option, and those about the gateway's
// credential for the agent. If the card is on the agent's origin, a credential that was
// given with --header to fetch the card is used for calls to the agent too.
func (d *draft) cardAndAgentAuth(source string, cardOnAgentOrigin bool) (card, agentAuth []string) {
	names := slices.Sorted(maps.Keys(d.from.Header))
	credential := d.credentialAmong(names)
	for _, name := range names {
		option := "header " + d.token(name) + " " + d.variable("agent", name)
		if cardOnAgentOrigin && name == credential {
			agentAuth = []string{"# The gateway's own credential, for the card and for every call. Set the variable to the header's whole value.", "agent_auth " + option}
		} else {
			card = append(card, option)
		}
	}
	if card == nil {
		card = []string{"card " + source}
	} else {
		card = slices.Concat([]string{"card " + source + " {"}, card, []string{"}"})
	}
	if len(d.card.GetSecuritySchemes())+len(d.card.GetSecurityRequirements()) == 0 {
		return card, agentAuth
	}

	choice := d.note("The card asks for credentials. The gateway checks each caller's, and then removes it. If the agent checks too, it needs one of two options: " +
		"with `agent_auth` it gets the gateway's own credential and learns the caller from headers, and with `forward_credentials` it gets each caller's, and so must know them all.")
	if agentAuth == nil {
		agentAuth = []string{"# agent_auth header " + d.token(d.credentialHeader()) + " {env.A2A_AGENT_CREDENTIAL}  # or oauth2, token_exchange, google, aws"}
	}
	return card, slices.Concat(choice, agentAuth, []string{"# forward_credentials"})
}

// credentialHeader returns the header in which the agent is likely to want a credential.
func (d *draft) credentialHeader() string {
	schemes := d.card.GetSecuritySchemes()
	for _, name := range slices.Sorted(maps.Keys(schemes)) {
		if key := schemes[name].GetApiKeySecurityScheme(); key.GetLocation() == "header" {
			return key.GetName()
		}
	}
	return "Authorization"
}

var credentialName = regexp.MustCompile(`(?i)key|token|secret|auth`)

// credentialAmong returns the header that is most likely to be a credential, or "" for none.
func (d *draft) credentialAmong(names []string) string {
	for _, likely := range [...]string{http.CanonicalHeaderKey(d.credentialHeader()), "Authorization"} {
		if slices.Contains(names, likely) {
			return likely
		}
	}
	if i := slices.IndexFunc(names, credentialName.MatchString); i >= 0 {
		return names[i]
	}
	return ""
}

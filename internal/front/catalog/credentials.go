package catalog

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
)

// This file says which credentials a card asks for, to a person and to a command.

// way is one of a card's requirements: credentials that are brought together. It is empty
// if none is needed.
type way []credential

type credential struct {
	// Kind is a short name, and Place says where the credential goes or comes from.
	Kind, Place string
	// Provider is the address at which a client finds out how to get a token.
	Provider string
	Scopes   []string

	// header or query has the credential in a call, with a placeholder for its value.
	header *header
	query  string
	// curl has the arguments with which curl sends it, if that is not by the header.
	curl []string
	// logsIn says that an MCP client gets this credential by itself.
	logsIn bool
}

type header struct{ name, value string }

// waysIn returns one way at least. If a call needs no credentials, that way is the first.
func waysIn(card *a2apb.AgentCard) (ways []way) {
	isOpen := len(card.GetSecurityRequirements()) == 0
	for _, requirement := range card.GetSecurityRequirements() {
		var w way
		for _, name := range first(slices.Sorted(maps.Keys(requirement.GetSchemes())), maxListed) {
			c := describe(card.GetSecuritySchemes()[name])
			c.Scopes = first(requirement.GetSchemes()[name].GetList(), maxListed)
			w = append(w, c)
		}
		isOpen = isOpen || w == nil
		if w != nil {
			ways = append(ways, w)
		}
	}
	if isOpen {
		return append([]way{nil}, ways...)
	}
	return ways
}

// plainName matches the name of a header or a cookie that means nothing to a shell, to
// curl, or to a client that expands variables in its config.
var plainName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

func describe(scheme *a2apb.SecurityScheme) credential {
	token := &header{"Authorization", "Bearer YOUR_TOKEN"}
	switch s := scheme.GetScheme().(type) {
	case *a2apb.SecurityScheme_ApiKeySecurityScheme:
		return apiKey(s.ApiKeySecurityScheme.GetLocation(), s.ApiKeySecurityScheme.GetName())
	case *a2apb.SecurityScheme_HttpAuthSecurityScheme:
		switch strings.ToLower(s.HttpAuthSecurityScheme.GetScheme()) {
		case "basic":
			return credential{Kind: "Password", Place: "with a user name, by HTTP basic", header: &header{"Authorization", "Basic BASE64_OF_USER:PASSWORD"}, curl: []string{"--user YOUR_USER"}}
		case "bearer":
			return credential{Kind: "Bearer token", Place: "in the header Authorization", header: token}
		}
	case *a2apb.SecurityScheme_Oauth2SecurityScheme:
		flows := s.Oauth2SecurityScheme.GetFlows()
		provider := cmp.Or(s.Oauth2SecurityScheme.GetOauth2MetadataUrl(), flows.GetClientCredentials().GetTokenUrl(), flows.GetAuthorizationCode().GetTokenUrl(), flows.GetDeviceCode().GetTokenUrl())
		return credential{Kind: "OAuth 2", Place: "token", Provider: provider, header: token, logsIn: true}
	case *a2apb.SecurityScheme_OpenIdConnectSecurityScheme:
		return credential{Kind: "OpenID Connect", Place: "token", Provider: s.OpenIdConnectSecurityScheme.GetOpenIdConnectUrl(), header: token, logsIn: true}
	case *a2apb.SecurityScheme_MtlsSecurityScheme:
		return credential{Kind: "Client certificate", Place: "in the TLS handshake", curl: []string{"--cert YOUR_CERTIFICATE.pem --key YOUR_KEY.pem"}}
	}
	return credential{Kind: "Other credential", Place: "as the Agent Card describes it"}
}

func apiKey(location, name string) credential {
	const placeholder = "YOUR_API_KEY"
	c := credential{Kind: "API key", Place: "in the " + location + " " + name}
	switch {
	case location == "query":
		c.Place, c.query = "in the query parameter "+name, url.QueryEscape(name)+"="+placeholder
	case !plainName.MatchString(name):
	case location == "cookie":
		c.header = &header{"Cookie", name + "=" + placeholder}
	default:
		c.header = &header{name, placeholder}
	}
	return c
}

// withQuery adds the credentials that belong in an address to it.
func (w way) withQuery(address string) string {
	separator := "?"
	for _, c := range w {
		if c.query != "" {
			address, separator = address+separator+c.query, "&"
		}
	}
	return address
}

// Package credentials says which credentials an agent asks for, to a person and to a command. The
// catalog's page and `caddy a2a send` use it.
package credentials

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/authn"
)

// Way is credentials that are brought together. It is empty if none is needed.
type Way []Credential

// Credential is one that a call needs.
type Credential struct {
	authn.Need
	// Kind is a short name, and Place says where the credential goes or comes from.
	Kind, Place string
	// Provider is the address at which a client finds out how to get a token.
	Provider string

	// Header or Query has the credential in a call, with a placeholder for its value. Both are empty for a
	// certificate, and for a credential that no command can be trusted to carry.
	Header *Header
	Query  string

	IsToken, IsPassword, IsCertificate bool
	// LogsIn says that a client can get the token by sending its user to the provider.
	LogsIn bool
}

// Header is a header of a request.
type Header struct{ Name, Value string }

func (h Header) String() string { return h.Name + ": " + h.Value }

func (c Credential) String() string {
	text := c.Kind + " " + c.Place
	if c.Provider != "" {
		text += " from " + c.Provider
	}
	if len(c.Scopes) > 0 {
		text += ", with the scopes " + strings.Join(c.Scopes, " ")
	}
	return text
}

// OfCard returns a way for each of a card's requirements.
func OfCard(card *a2apb.AgentCard) (ways []Way) {
	for _, requirement := range card.GetSecurityRequirements() {
		var needs []authn.Need
		for _, name := range slices.Sorted(maps.Keys(requirement.GetSchemes())) {
			needs = append(needs, authn.Need{Scheme: name, Scopes: requirement.GetSchemes()[name].GetList()})
		}
		ways = append(ways, Describe(card, needs))
	}
	return ways
}

// Describe returns the way for credentials of a card's schemes.
func Describe(card *a2apb.AgentCard, needs []authn.Need) (way Way) {
	for _, need := range needs {
		c := describe(card.GetSecuritySchemes()[need.Scheme])
		c.Need = need
		way = append(way, c)
	}
	return way
}

func describe(scheme *a2apb.SecurityScheme) Credential {
	token := Credential{Place: "token", Header: &Header{"Authorization", "Bearer YOUR_TOKEN"}, IsToken: true}
	switch s := scheme.GetScheme().(type) {
	case *a2apb.SecurityScheme_ApiKeySecurityScheme:
		return apiKey(s.ApiKeySecurityScheme.GetLocation(), s.ApiKeySecurityScheme.GetName())
	case *a2apb.SecurityScheme_HttpAuthSecurityScheme:
		switch strings.ToLower(s.HttpAuthSecurityScheme.GetScheme()) {
		case "basic":
			return Credential{Kind: "Password", Place: "with a user name, by HTTP basic", Header: &Header{"Authorization", "Basic BASE64_OF_USER:PASSWORD"}, IsPassword: true}
		case "bearer":
			token.Kind, token.Place = "Bearer token", "in the header Authorization"
			return token
		}
	case *a2apb.SecurityScheme_Oauth2SecurityScheme:
		flows := s.Oauth2SecurityScheme.GetFlows()
		token.Kind, token.LogsIn = "OAuth 2", flows.GetAuthorizationCode() != nil
		token.Provider = cmp.Or(flows.GetClientCredentials().GetTokenUrl(), s.Oauth2SecurityScheme.GetOauth2MetadataUrl(), flows.GetAuthorizationCode().GetTokenUrl(), flows.GetDeviceCode().GetTokenUrl())
		if flows.GetClientCredentials() != nil {
			token.Place = "token for client credentials"
		}
		return token
	case *a2apb.SecurityScheme_OpenIdConnectSecurityScheme:
		token.Kind, token.Provider, token.LogsIn = "OpenID Connect", s.OpenIdConnectSecurityScheme.GetOpenIdConnectUrl(), true
		return token
	case *a2apb.SecurityScheme_MtlsSecurityScheme:
		return Credential{Kind: "Client certificate", Place: "in the TLS handshake", IsCertificate: true}
	}
	return Credential{Kind: "Other credential", Place: "as the Agent Card describes it"}
}

// plainName matches the name of a header or a cookie that means nothing to a shell, to
// curl, or to a client that expands variables in its config.
var plainName = regexp.MustCompile(`^\w[\w.-]{0,99}$`)

func apiKey(location, name string) Credential {
	const placeholder = "YOUR_API_KEY"
	c := Credential{Kind: "API key", Place: "in the " + location + " " + name}
	switch {
	case location == "query":
		c.Place, c.Query = "in the query parameter "+name, url.QueryEscape(name)+"="+placeholder
	case !plainName.MatchString(name):
	case location == "cookie":
		c.Header = &Header{"Cookie", name + "=" + placeholder}
	default:
		c.Header = &Header{name, placeholder}
	}
	return c
}

// WithQuery adds the credentials that belong in an address to it.
func (w Way) WithQuery(address string) string {
	separator := "?"
	for _, c := range w {
		if c.Query != "" && !strings.Contains(address, c.Query) {
			address, separator = address+separator+c.Query, "&"
		}
	}
	return address
}

// Headers returns those of the credentials. Schemes that read one header share it.
func (w Way) Headers() (headers []Header) {
	for _, c := range w {
		if c.Header == nil {
			continue
		}
		switch i := slices.IndexFunc(headers, func(h Header) bool { return strings.EqualFold(h.Name, c.Header.Name) }); {
		case i < 0:
			headers = append(headers, *c.Header)
		case c.Header.Name == "Cookie" && !strings.Contains(headers[i].Value, c.Header.Value):
			headers[i].Value += "; " + c.Header.Value
		}
	}
	return headers
}

// Has reports whether one of the credentials is of a sort.
func (w Way) Has(is func(Credential) bool) bool { return slices.ContainsFunc(w, is) }

// Kinds returns the kinds of the credentials, for a label.
func (w Way) Kinds() string {
	var kinds []string
	for _, c := range w {
		kinds = append(kinds, c.Kind)
	}
	return strings.Join(kinds, " + ")
}

package authn

import (
	"errors"
	"fmt"
	"net/url"
	"slices"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
)

// source says where one provider is found, and whose tokens its keys may sign.
type source struct {
	// discoveryURLs are tried in order. There are none if the operator has configured
	// everything that discovery would provide.
	discoveryURLs []string
	// configuredIssuers is empty if the issuer is to be discovered.
	configuredIssuers []string
}

// sources decides where the scheme's keys come from. cardURL is the discovery
// URL in the agent's card, or "".
//
// The agent is trusted less than the operator. So once the operator has named an
// issuer, the card cannot choose the keys that speak for it (RFC 8725 §3.8).
func (c *TokenConfig) sources(cardURL string) ([]source, error) {
	issuerIsNamed := len(c.Issuers) > 0 || c.TrustDomain != ""
	introspectsAtURL := c.IntrospectionURL != ""
	singleSource := func(discoveryURLs ...string) []source { return []source{{discoveryURLs, c.Issuers}} }
	switch {
	case c.hasKeys() && issuerIsNamed && (c.ClientID == "" || introspectsAtURL):
		return singleSource(), nil
	case c.JWKSFile != "":
		return nil, errors.New("`jwks_file` needs `issuer <value>` or `trust_domain <name>` beside it, and any `introspect` needs its URL")
	case c.DiscoveryURL != "":
		return singleSource(c.DiscoveryURL), nil
	case len(c.Issuers) > 0:
		sources, err := c.sourcesOfIssuers()
		if introspectsAtURL && (err != nil || cardURL == "" && c.Type != "oidc") {
			return singleSource(), nil // with no source of keys, the provider judges every token
		}
		return sources, err
	case c.TrustDomain != "":
		return nil, errors.New("`trust_domain` needs `jwks_file <file>` or `jwks_url <URL>` beside it")
	case cardURL != "" && c.Header != nil:
		return nil, errors.New("`header` would go wherever the agent's card says; add `issuer <URL>` or `discovery_url <URL>`")
	case cardURL != "":
		return singleSource(cardURL), nil
	case c.hasKeys():
		return nil, errors.New("`jwks_url` needs `issuer <value>` or `discovery_url <URL>` beside it")
	case introspectsAtURL:
		return singleSource(), nil
	case c.ClientID != "":
		return nil, errors.New("`introspect` needs its URL, or `discovery_url <URL>` beside it")
	}
	return nil, errors.New("nothing says who issues its tokens; add `discovery_url <URL>`, or `jwks_url <URL>` and `issuer <value>`")
}

// sourcesOfIssuers returns a separate source for each issuer, so that the keys of one
// issuer cannot sign tokens for another.
func (c *TokenConfig) sourcesOfIssuers() (sources []source, _ error) {
	accepted := issuer.Accepted(c.Issuers)
	for _, name := range accepted {
		spellings := issuer.Spellings(name, accepted)
		if !fetch.IsURL(name) && len(spellings) > 1 {
			continue // it is covered by its spelling as a URL
		}
		s := source{discoveryURLs: issuer.MetadataURLs(name), configuredIssuers: []string{name}}
		if len(spellings) > 1 && !fetch.IsURL(spellings[1]) {
			s.configuredIssuers = spellings
		}
		if len(s.discoveryURLs) == 0 {
			return nil, fmt.Errorf("the issuer %q does not say where its keys are; add `discovery_url <URL>` or `jwks_url <URL>`", name)
		}
		sources = append(sources, s)
	}
	if len(sources) > 1 && c.ClientID != "" && c.IntrospectionURL == "" {
		return nil, errors.New("with several issuers, `introspect` needs its URL")
	}
	return sources, nil
}

// checkCardURL compares the card's discovery URL with the operator's issuers. It
// returns the URL that may still be used and published, and any warning.
func (c *TokenConfig) checkCardURL(cardURL string) (kept, warning string) {
	var names []string
	for _, name := range c.Issuers {
		names = append(names, issuer.Spellings(name, c.Issuers)...)
	}
	publishesThere := func(name string) bool { return slices.Contains(issuer.MetadataURLs(name), cardURL) }
	switch {
	case cardURL == "" || cardURL == c.DiscoveryURL || !slices.ContainsFunc(names, fetch.IsURL) || slices.ContainsFunc(names, publishesThere):
		return cardURL, ""
	case onOriginOf(cardURL, append(names, c.DiscoveryURL)):
		return cardURL, fmt.Sprintf("the card sends clients to %s, which is not the well-known address of the issuer %q; keys are not taken from there unless you write it in `discovery_url`", fetch.Redact(cardURL), c.Issuers)
	}
	return "", fmt.Sprintf("the card names the provider %s, which contradicts the issuer %q; that address is neither asked for keys nor published", fetch.Redact(cardURL), c.Issuers)
}

// onOriginOf reports whether address has the origin of one of the others.
func onOriginOf(address string, others []string) bool {
	u, err := url.Parse(address)
	return err == nil && fetch.IsURL(address) && slices.ContainsFunc(others, func(other string) bool {
		o, err := url.Parse(other)
		return err == nil && fetch.SameOrigin(u, o)
	})
}

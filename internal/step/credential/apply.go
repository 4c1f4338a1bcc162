package credential

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddya2a/caddy-a2a/agentauth"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
)

// lastStep returns the step that adds a credential to a request with a body. Its secrets are
// whatever the credential has added, so it knows them for every kind.
func lastStep(credential *agentauth.Credential, body []byte) upstream.LastStep {
	return func(r *http.Request) (secrets []string, _ error) {
		header, before := maps.Clone(r.Header), *r.URL
		if err := credential.Apply(r, body); err != nil {
			return nil, err
		}
		for name, values := range r.Header {
			if !slices.ContainsFunc(credential.Public, func(public string) bool { return strings.EqualFold(public, name) }) {
				secrets = appendAdded(secrets, header[name], values)
			}
		}
		if r.URL.RawQuery != before.RawQuery {
			query := before.Query()
			for name, values := range r.URL.Query() {
				secrets = appendAdded(secrets, query[name], values)
			}
		}
		return secrets, nil
	}
}

// appendAdded appends the values in after that are not in before.
func appendAdded(added, before, after []string) []string {
	for _, value := range after {
		if !slices.Contains(before, value) {
			added = append(added, value)
		}
	}
	return added
}

// differ reports whether two credentials add different secrets to a request. A source may
// return the one that the agent has just refused, as a fixed header always does.
func differ(a, b *agentauth.Credential) bool {
	secretsOf := func(credential *agentauth.Credential) []string {
		probe := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "https", Host: "agent.invalid", Path: "/"}, Header: http.Header{}}
		secrets, _ := lastStep(credential, nil)(probe) // one that fails to apply has none
		slices.Sort(secrets)
		return secrets
	}
	return !slices.Equal(secretsOf(a), secretsOf(b))
}

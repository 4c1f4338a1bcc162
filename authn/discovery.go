package authn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/issuer"
)

// metadata is what is used of an OpenID Connect or RFC 8414 document.
type metadata struct {
	Issuer string `json:"issuer"`
	// AccessTokenIssuer is the name under which AD FS issues access tokens.
	AccessTokenIssuer string `json:"access_token_issuer"`
	JWKSURL           string `json:"jwks_uri"`
	IntrospectionURL  string `json:"introspection_endpoint"`
}

// errOtherIssuer marks metadata that must not be used (RFC 8414 §3.3).
var errOtherIssuer = errors.New("the metadata contradicts `issuer`")

// discover reads the provider's metadata. It goes on to the next address only if
// the provider says that there is no metadata at this one.
func (p *provider) discover(ctx context.Context) error {
	var absences []error
	for _, address := range p.discoveryURLs {
		response, err := p.get(ctx, address, "application/json")
		m := new(metadata)
		switch {
		case err != nil && !refusesRequest(response.Status):
			return errors.Join(append(absences, err)...)
		case err != nil:
			absences = append(absences, err)
		case json.Unmarshal(response.Body, m) != nil || m.Issuer == "":
			absences = append(absences, fmt.Errorf("%s is no discovery document: it names no issuer", fetch.Redact(address)))
		default:
			return p.adopt(address, m)
		}
	}
	return errors.Join(absences...)
}

// refusesRequest reports whether a status blames the request, so that sending it
// again would not help.
func refusesRequest(status int) bool {
	return status/100 == 4 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
}

func (p *provider) adopt(address string, m *metadata) error {
	if want := p.configuredIssuers; len(want) > 0 && !issuer.Among(m.Issuer, want) && !issuer.Among(m.AccessTokenIssuer, want) {
		return fmt.Errorf("%w: %s is that of %.200q, not of %q; correct one of them, or name the keys with `jwks_url`", errOtherIssuer, fetch.Redact(address), m.Issuer, want)
	}
	if p.config.JWKSURL != "" {
		m.JWKSURL = p.config.JWKSURL
	}
	if p.config.ClientID == "" || p.config.IntrospectionURL != "" {
		m.IntrospectionURL = p.config.IntrospectionURL
	}
	if err := p.checkURLs(m.JWKSURL, m.IntrospectionURL); err != nil {
		return err
	}
	p.metadata.Store(m)
	return nil
}

// awaitMetadata fails if the metadata is needed but cannot be had.
func (p *provider) awaitMetadata(ctx context.Context) error {
	return p.await(ctx, func() bool { return len(p.discoveryURLs) == 0 || p.metadata.Load() != nil })
}

// get fetches metadata or keys, with the operator's headers as they are now. Any
// status but 200 is an error.
func (p *provider) get(ctx context.Context, address, accept string) (fetch.Response, error) {
	header := http.Header{"Accept": {accept}}
	if p.config.Header != nil {
		own, err := p.config.Header()
		if err != nil {
			return fetch.Response{}, err
		}
		maps.Copy(header, own)
	}
	response, err := p.client.Do(ctx, address, header, nil)
	if err == nil && response.Status != http.StatusOK {
		err = fetch.StatusError(address, response.Status)
	}
	return response, err
}

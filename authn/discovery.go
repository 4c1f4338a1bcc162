package authn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
)

// metadata holds the fields that are used of an OpenID Connect or RFC 8414 discovery
// document.
type metadata struct {
	Issuer string `json:"issuer"`
	// AccessTokenIssuer is the name under which AD FS issues access tokens.
	AccessTokenIssuer string `json:"access_token_issuer"`
	JWKSURL           string `json:"jwks_uri"`
	IntrospectionURL  string `json:"introspection_endpoint"`
}

// errOtherIssuer marks metadata that must not be used (RFC 8414 §3.3).
var errOtherIssuer = errors.New("the metadata contradicts `issuer`")

// discover reads the provider's metadata from the first address that has any.
func (p *provider) discover(ctx context.Context) error {
	var faults []error
	for _, address := range p.discoveryURLs {
		document, err := p.get(ctx, address, "application/json")
		if err == nil {
			if m := new(metadata); json.Unmarshal(document, m) == nil && m.Issuer != "" {
				return p.adoptMetadata(address, m)
			}
			err = fmt.Errorf("%s is no discovery document: it names no issuer", fetch.Redact(address))
		}
		faults = append(faults, err)
		if errors.Is(err, context.DeadlineExceeded) {
			break // the addresses are on one host, and requests may be waiting
		}
	}
	return errors.Join(faults...)
}

// adoptMetadata checks discovered metadata against the config, and stores it. URLs that
// the operator has configured replace the discovered ones.
func (p *provider) adoptMetadata(address string, m *metadata) error {
	if want := p.configuredIssuers; len(want) > 0 && !issuer.Among(m.Issuer, want) && !issuer.Among(m.AccessTokenIssuer, want) {
		return fmt.Errorf("%w: %s is that of %.200q, not of %q; correct one of them, or write `jwks_url` and give any `introspect` its URL", errOtherIssuer, fetch.Redact(address), m.Issuer, want)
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

// awaitMetadata waits for the provider's metadata, if discovery is in use. It fails if
// the metadata cannot be fetched.
func (p *provider) awaitMetadata(ctx context.Context) error {
	return p.await(ctx, func() bool { return len(p.discoveryURLs) == 0 || p.metadata.Load() != nil })
}

// get fetches metadata or keys, with the operator's headers as they are now.
func (p *provider) get(ctx context.Context, address, accept string) ([]byte, error) {
	header := http.Header{"Accept": {accept}}
	if p.config.Header != nil {
		configured, err := p.config.Header()
		if err != nil {
			return nil, err
		}
		maps.Copy(header, configured)
	}
	return p.client.Get(ctx, address, header)
}

package authn

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/jwks"
)

// introspectionFault is a failure of the endpoint that no client has caused.
type introspectionFault struct {
	fault
	// outage is whether the endpoint is of no use for any token, and so is paused.
	outage bool
}

// introspectOnce shares one call among all requests that bring the same token.
func (v *tokenVerifier) introspectOnce(ctx context.Context, key [sha256.Size]byte, raw string) verdict {
	if known, ok := v.refused.Get(key); ok && known.holds(time.Now()) {
		return known
	}
	shared, _, _ := v.introspections.Do(string(key[:]), func() (any, error) {
		found := v.introspect(context.WithoutCancel(ctx), raw)
		if limit := time.Now().Add(v.config.IntrospectionCache); found.until.IsZero() || found.until.After(limit) {
			found.until = limit
		}
		if found.err != nil && FailureKind(found.err) != undecided {
			v.refused.Add(key, found)
		}
		return found, nil
	})
	return shared.(verdict)
}

// introspect asks the provider about a token (RFC 7662).
//
// Anyone can send a token that makes the call fail, by its size or by upsetting a
// firewall. So a failed call says nothing about the provider. Only a probe, which
// holds nothing from a client, can pause the provider for everyone.
func (v *tokenVerifier) introspect(ctx context.Context, raw string) verdict {
	if jws, err := jose.ParseSignedCompact(raw, jwks.Algorithms); err == nil {
		if err := v.config.checkType(jws.Signatures[0].Protected); err != nil {
			return verdict{err: err}
		}
	}
	endpoint, err := v.introspectionURL(ctx)
	if err != nil {
		return verdict{err: err}
	}
	if last := v.introspectionFault.Load(); last != nil && last.outage {
		if time.Since(last.at) >= retryCooldown {
			last = v.probe(ctx, endpoint)
		}
		if last != nil && last.outage {
			return verdict{err: fail(undecided, "%v", last.err)}
		}
	}

	response := v.callIntrospection(ctx, endpoint, raw)
	if response.err != nil {
		switch found := v.probe(ctx, endpoint); {
		case found != nil && found.outage:
			return verdict{err: fail(undecided, "%v", found.err)}
		case found == nil && refusesRequest(response.status):
			return verdict{err: fail(inactive, "the provider refuses to introspect this token: %v", response.err)}
		}
		// It may be a good token and a passing fault, so it is not called wrong.
		return verdict{err: &failure{kind: undecided, detail: response.err.Error(), charged: true}}
	}
	v.introspectionFault.Store(nil)
	if response.claims["active"] != true {
		return verdict{err: fail(inactive, "the provider does not know the token as active (status %d)", response.status)}
	}
	return v.checkClaims(response.claims, v.issuers(), false)
}

// probe asks about a harmless, made-up token. It records and returns the fault
// that this shows, or nil. Requests that need a probe at the same time share one.
func (v *tokenVerifier) probe(ctx context.Context, endpoint string) *introspectionFault {
	// The key cannot equal the hash of a token, which is longer.
	shared, _, _ := v.introspections.Do("probe", func() (any, error) {
		var found *introspectionFault
		if response := v.callIntrospection(ctx, endpoint, rand.Text()); response.err != nil {
			found = &introspectionFault{fault{response.err, time.Now()}, response.outage}
			v.unreported.Store(&response.err)
		}
		v.introspectionFault.Store(found)
		return found, nil
	})
	return shared.(*introspectionFault)
}

// introspectionResponse is the outcome of one call.
type introspectionResponse struct {
	status int    // 0 if there was no response
	claims claims // nil if the provider rejected the token with an error status
	err    error  // set if the provider gave no verdict on the token
	// outage is whether err is about the provider or the gateway's login there.
	// Other errors may be how this provider treats every token that it does not know.
	outage bool
}

func (v *tokenVerifier) callIntrospection(ctx context.Context, endpoint, raw string) introspectionResponse {
	// RFC 6749 §2.3.1 form-encodes both before joining them.
	login := url.QueryEscape(v.config.ClientID) + ":" + url.QueryEscape(v.config.ClientSecret)
	header := http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(login))}}
	response, err := v.client.Do(ctx, endpoint, header, url.Values{"token": {raw}, "token_type_hint": {"access_token"}})
	failed := func(err error, outage bool) introspectionResponse {
		return introspectionResponse{status: response.Status, err: fmt.Errorf("introspection: %w", err), outage: outage}
	}
	if err != nil {
		return failed(err, true)
	}

	body := parseClaims(response.Body)
	badLogin := strings.HasSuffix(body.text("error"), "_client") // RFC 6749 §5.2
	switch response.Status {
	case http.StatusOK:
		if _, ok := body["active"].(bool); !ok {
			return failed(errors.New(`the response has no "active" field`), false)
		}
		return introspectionResponse{status: response.Status, claims: body}
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		if !badLogin {
			return introspectionResponse{status: response.Status}
		}
	case http.StatusUnauthorized: // RFC 7662 §2.3 keeps this for the login, but not every provider does
		if body.text("error") == "invalid_token" {
			return introspectionResponse{status: response.Status}
		}
		badLogin = true
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return failed(fetch.StatusError(endpoint, response.Status), true)
	}
	return failed(fetch.StatusError(endpoint, response.Status), badLogin)
}

func (v *tokenVerifier) introspectionURL(ctx context.Context) (string, error) {
	p := v.providers[0] // several are allowed only beside a configured URL
	// The issuer is part of the caller's identity, so it has to be known too.
	if v.config.IntrospectionURL == "" || len(v.config.Issuers) == 0 {
		if err := p.awaitMetadata(ctx); err != nil {
			return "", err
		}
	}
	if v.config.IntrospectionURL != "" {
		return v.config.IntrospectionURL, nil
	}
	if m := p.metadata.Load(); m != nil && m.IntrospectionURL != "" {
		return m.IntrospectionURL, nil
	}
	return "", fail(undecided, "%v", errNoIntrospection)
}

var errNoIntrospection = errors.New("the provider publishes no introspection_endpoint; give `introspect` its URL")

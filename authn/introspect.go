package authn

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
)

// introspectOnce shares one call among all requests that bring the same token.
func (v *tokenVerifier) introspectOnce(ctx context.Context, key [sha256.Size]byte, raw string) verdict {
	if known, ok := v.refused.Get(key); ok && time.Now().Before(known.until) {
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
func (v *tokenVerifier) introspect(ctx context.Context, raw string) verdict {
	endpoint, err := v.introspectionURL(ctx)
	if err != nil {
		return verdict{err: err}
	}
	if last := v.introspectionFault.Load(); last != nil && time.Since(last.at) < retryCooldown {
		return verdict{err: fail(undecided, "%v", last.err)}
	}

	// RFC 6749 §2.3.1 form-encodes both before joining them.
	login := url.QueryEscape(v.config.ClientID) + ":" + url.QueryEscape(v.config.ClientSecret)
	header := http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(login))}}
	response, err := v.client.Do(ctx, endpoint, header, url.Values{"token": {raw}, "token_type_hint": {"access_token"}})
	c := parseClaims(response.Body)
	active, answered := c["active"].(bool)
	switch {
	case err != nil:
	case response.Status == http.StatusBadRequest && !strings.HasSuffix(c.text("error"), "_client"):
		return verdict{err: fail(inactive, "the provider refuses to introspect this token")}
	case response.Status != http.StatusOK:
		err = fetch.StatusError(endpoint, response.Status)
	case !answered:
		err = errors.New(`the answer has no "active" field`)
	}
	if err != nil {
		err = fmt.Errorf("introspection: %w", err)
		v.introspectionFault.Store(&fault{err, time.Now()})
		v.unreported.Store(&err)
		return verdict{err: fail(undecided, "%v", err)}
	}
	v.introspectionFault.Store(nil)

	if !active {
		return verdict{err: fail(inactive, "the provider says that the token is not active")}
	}
	if kind := strings.ToLower(c.text("token_type")); kind != "" && kind != "bearer" && kind != "access_token" {
		return verdict{err: fail(wrongClaim, "the token is of type %.80q, not an access token", kind)}
	}
	return v.checkClaims(response.Body, false, time.Now())
}

func (v *tokenVerifier) introspectionURL(ctx context.Context) (string, error) {
	// The issuer is part of the caller's identity, so it has to be known too.
	discovered := func() bool { return v.metadata.Load() != nil }
	if !discovered() && v.discoveryURL != "" && (v.config.IntrospectionURL == "" || v.config.Issuers == nil) {
		if err := v.await(ctx, discovered); err != nil {
			return "", err
		}
	}
	if v.config.IntrospectionURL != "" {
		return v.config.IntrospectionURL, nil
	}
	if m := v.metadata.Load(); m != nil && m.IntrospectionURL != "" {
		return m.IntrospectionURL, nil
	}
	return "", fail(undecided, "the provider publishes no introspection_endpoint; give `introspect` its URL")
}

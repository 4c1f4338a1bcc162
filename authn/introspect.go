package authn

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// Anyone can send a token that makes an introspection fail, by its size or by
// upsetting a firewall. So a failed call says nothing about the provider, and is
// followed by a probe with a harmless, made-up token:
//
//   - If the probe succeeds, the token was at fault, and its sender is charged.
//   - If the probe gets no response, or the provider rejects the gateway's login by
//     name, no token can be the cause. The provider is paused for everyone.
//   - Any other failure may be an outage, or the provider's way to treat every token
//     that it does not know. Only the sender's address is slowed down, and only for
//     introspection.

// retryAllowance is how many introspections from one address may fail in a burst, in the
// last of the cases above. The address regains one each second.
const retryAllowance = 3

// introspectionFault is the failure of a probe.
type introspectionFault struct {
	fault
	// pausesProvider says that no token is introspected until retryCooldown has passed.
	pausesProvider bool
}

// introspectOnce shares one call among all requests that bring the same token.
func (v *tokenVerifier) introspectOnce(ctx context.Context, client netip.Addr, key [sha256.Size]byte, raw string) verdict {
	if known, ok := v.refused.Get(key); ok && known.isCurrent(time.Now()) {
		return known
	}
	shared, _, _ := v.introspections.Do(string(key[:]), func() (any, error) {
		found := v.introspect(context.WithoutCancel(ctx), address.Group(client), raw)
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
func (v *tokenVerifier) introspect(ctx context.Context, client netip.Addr, raw string) verdict {
	// The introspection response need not repeat what a JWT says about its own kind, so
	// the JWT is read too. It is not verified here, so its content can only be a reason to
	// refuse the token.
	header, payload := decodeUnverifiedJWT(raw)
	if header != nil {
		if err := cmp.Or(v.config.checkType(header["typ"]), v.config.checkKind(payload, true)); err != nil {
			return verdict{err: err}
		}
	}
	endpoint, err := v.introspectionURL(ctx)
	if err != nil {
		return verdict{err: err}
	}
	if last := v.recentFault(); last != nil && last.pausesProvider {
		return verdict{err: fail(undecided, "%v", last.err)}
	}
	if retries, ok := v.retries.Get(client); ok && retries.Tokens() < 1 {
		return verdict{err: fail(undecided, "the provider has just failed to introspect several tokens from this address")}
	}

	response := v.callShared(ctx, endpoint, raw, raw)
	if response.err != nil {
		return verdict{err: v.diagnoseFailure(ctx, endpoint, client, response)}
	}
	v.introspectionFault.Store(nil)
	if response.claims["active"] != true {
		return verdict{err: fail(inactive, "the provider does not know the token as active (status %d)", response.status)}
	}
	if response.claims["cnf"] == nil {
		response.claims["cnf"] = payload["cnf"]
	}
	found := v.checkClaims(response.claims, v.issuers(), false)
	if found.err == nil {
		found.grant.introspected = bytes.Clone(response.body)
	}
	return found
}

// decodeUnverifiedJWT returns the unverified header and payload of a JWT with any algorithm. Each
// is nil if it cannot be read.
func decodeUnverifiedJWT(raw string) (header, payload claims) {
	decode := func(segment string) claims {
		decoded, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(segment, "=")) // bad input is no JSON object
		return parseClaims(decoded)
	}
	if segments := strings.SplitN(raw, ".", 3); len(segments) == 3 {
		return decode(segments[0]), decode(segments[1])
	}
	return nil, nil
}

// diagnoseFailure probes the provider to find out why an introspection has failed, and
// returns the error to report for the token.
func (v *tokenVerifier) diagnoseFailure(ctx context.Context, endpoint string, client netip.Addr, failed introspectionResponse) error {
	switch found := v.probe(ctx, endpoint); {
	case found != nil:
		if !found.pausesProvider {
			v.retries.ContainsOrAdd(client, rate.NewLimiter(1, retryAllowance))
			if retries, ok := v.retries.Get(client); ok {
				retries.Allow()
			}
		}
		return fail(undecided, "%v", found.err)
	case failed.status/100 == 4 && failed.status != http.StatusRequestTimeout && failed.status != http.StatusTooManyRequests:
		return fail(inactive, "the provider refuses to introspect this token: %v", failed.err)
	}
	// The token may still be valid and the failure transient, so the result is undecided.
	return &failure{kind: undecided, detail: failed.err.Error(), charged: true}
}

func (v *tokenVerifier) recentFault() *introspectionFault {
	if last := v.introspectionFault.Load(); last != nil && time.Since(last.at) < retryCooldown {
		return last
	}
	return nil
}

// probe introspects a made-up token, and returns the provider's failure, or nil. Requests
// share a probe that is under way or has just failed.
func (v *tokenVerifier) probe(ctx context.Context, endpoint string) *introspectionFault {
	// The key "probe" cannot collide with the other keys of this singleflight group, which
	// are SHA-256 hashes and so are longer.
	shared, _, _ := v.introspections.Do("probe", func() (any, error) {
		found := v.recentFault()
		if found != nil {
			return found, nil
		}
		if response := v.callShared(ctx, endpoint, "", rand.Text()); response.err != nil {
			found = &introspectionFault{fault: fault{response.err, time.Now()}, pausesProvider: response.status == 0 || response.badLogin}
			v.unreported.Store(&response.err)
		}
		v.introspectionFault.Store(found)
		return found, nil
	})
	return shared.(*introspectionFault)
}

// introspectionResponse is the outcome of one call.
type introspectionResponse struct {
	status   int    // 0 if there was no response
	claims   claims // nil if the provider rejected the token with an error status
	body     []byte // the JSON of the claims
	err      error  // set if the provider gave no verdict on the token
	badLogin bool   // the provider says that the gateway's own login is at fault
}

// callShared is callIntrospection, once in a request to a group for all calls with the same name for their token.
func (v *tokenVerifier) callShared(ctx context.Context, endpoint, name, raw string) introspectionResponse {
	of := introspectionOf{endpoint, v.config.ClientID, v.config.ClientSecret, name}
	return shareIntrospection(ctx, of, func() introspectionResponse { return v.callIntrospection(ctx, endpoint, raw) })
}

func (v *tokenVerifier) callIntrospection(ctx context.Context, endpoint, raw string) (r introspectionResponse) {
	// RFC 6749 §2.3.1 form-encodes the client id and the secret before joining them.
	login := url.QueryEscape(v.config.ClientID) + ":" + url.QueryEscape(v.config.ClientSecret)
	header := http.Header{"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte(login))}}
	header.Set("Content-Type", "application/x-www-form-urlencoded")
	form := url.Values{"token": {raw}, "token_type_hint": {"access_token"}}
	response, err := v.client.Do(ctx, endpoint, header, []byte(form.Encode()))
	body := parseClaims(response.Body)
	active, hasActive := body["active"].(bool)
	r.status, r.badLogin = response.Status, strings.HasSuffix(body.text("error"), "_client") // RFC 6749 §5.2

	// RFC 7662 §2.3 asks for 200 even for a bad token, but not every provider obeys.
	rejectsToken := r.status == http.StatusBadRequest || r.status == http.StatusRequestEntityTooLarge ||
		r.status/100 == 4 && (hasActive && !active || body.text("error") == "invalid_token")
	switch {
	case err != nil:
	case r.status == http.StatusOK && hasActive:
		r.claims, r.body = body, response.Body
	case r.status == http.StatusOK:
		err = errors.New(`the response has no "active" field`)
	case r.badLogin || !rejectsToken:
		err = fetch.StatusError(endpoint, r.status)
	}
	if err != nil {
		r.err = fmt.Errorf("introspection: %w", err)
	}
	return r
}

func (v *tokenVerifier) introspectionURL(ctx context.Context) (string, error) {
	p := v.providers[0] // with several providers, IntrospectionURL is always configured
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

package authn

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
)

const (
	maxCachedTokens  = 50_000
	maxRefusedTokens = 10_000
	// maxCachedIntrospection is the size of the largest response that is remembered.
	maxCachedIntrospection = 16 << 10
)

// tokenVerifier checks the tokens of one scheme, and remembers its verdicts under
// each token's hash.
type tokenVerifier struct {
	*token
	// providers has one entry, unless several issuers each have their own keys.
	providers []*provider
	// keySource is equal for verifiers that take the same JWTs for genuine.
	keySource string
	// accepted and refused cache verdicts. Only introspection fills refused. It is a
	// separate cache so that wrong tokens cannot evict valid ones.
	accepted, refused *lru.Cache[[sha256.Size]byte, verdict]

	introspections     singleflight.Group
	introspectionFault atomic.Pointer[introspectionFault]
	unreported         atomic.Pointer[error]
	// retries limits the introspections of each client address while the provider fails.
	retries *lru.Cache[netip.Addr, *rate.Limiter]
}

func newTokenVerifier(s *token, sources []source) *tokenVerifier {
	v := &tokenVerifier{
		token:     s,
		keySource: fmt.Sprintf("%q", []any{sources, s.config.JWKSURL, s.config.JWKSFile, s.config.TrustDomain, s.config.TokenTypes}),
		accepted:  newCache[[sha256.Size]byte, verdict](maxCachedTokens),
		refused:   newCache[[sha256.Size]byte, verdict](maxRefusedTokens),
		retries:   newCache[netip.Addr, *rate.Limiter](maxAddresses),
	}
	for _, source := range sources {
		v.providers = append(v.providers, &provider{token: s, source: source})
	}
	return v
}

// verdict is the result of checking one token. It may be cached until its time is up.
type verdict struct {
	grant *grant
	err   error
	until time.Time
	// signer is the provider whose keys verified a JWT, and keyVersion is the version of
	// its key set at that time. A verdict ends when the key set changes, so removing a key
	// also stops the cached tokens that it signed.
	signer     *provider
	keyVersion uint64
}

func (v verdict) isCurrent(now time.Time) bool {
	return now.Before(v.until) && (v.signer == nil || v.keyVersion == v.signer.usableKeys(now).version)
}

// issuers returns the issuers of all providers, or nil while they are not known.
func (v *tokenVerifier) issuers() []string {
	if len(v.config.Issuers) > 0 {
		return v.config.Issuers
	}
	return v.providers[0].issuers()
}

// looksLikeJWT reports whether raw has three segments and starts with "e". A JWT's header
// starts with a brace and then a quote or white space, and the base64 of that starts with
// "e".
func looksLikeJWT(raw string) bool {
	return strings.HasPrefix(raw, "e") && strings.Count(raw, ".") == 2
}

// introspects reports whether a token has to be introspected because it cannot be
// verified locally.
func (v *tokenVerifier) introspects(raw string) bool {
	return v.config.ClientID != "" && (!looksLikeJWT(raw) || len(v.providers[0].discoveryURLs) == 0 && !v.config.hasKeys())
}

func (v *tokenVerifier) cost(raw string) int64 {
	if v.introspects(raw) {
		return cheapCheckCost
	}
	return 0
}

func (v *tokenVerifier) verify(r *http.Request, client netip.Addr, raw string) (*grant, error) {
	if raw == "" {
		return nil, fail(malformed, "the token is empty")
	}
	var stackBuffer [1024]byte // keeps the copy of most tokens off the heap
	key := sha256.Sum256(append(stackBuffer[:0], raw...))
	found, known := v.accepted.Get(key)
	if !known || !found.isCurrent(time.Now()) {
		if v.introspects(raw) {
			found = v.introspectOnce(r.Context(), client, key, raw)
		} else {
			found = v.verifyJWT(r.Context(), raw)
		}
		if found.err != nil {
			return nil, found.err
		}
		if len(found.grant.introspected) <= maxCachedIntrospection {
			v.accepted.Add(key, found)
		}
	}
	// Possession depends on the connection, so it is never part of a cached verdict.
	if err := found.grant.checkPossession(r); err != nil {
		return nil, err
	}
	return found.grant, nil
}

// checkClaims applies the scheme's rules to the claims of a token from one of
// the issuers. An introspection response comes from the provider itself, so it
// may leave out iss and exp (RFC 7662 §2.2).
func (v *tokenVerifier) checkClaims(token claims, issuers []string, isJWT bool) verdict {
	if token == nil {
		return verdict{err: fail(malformed, "the claims are no JSON object with each name once")}
	}
	if isJWT || token.text("iss") != "" && issuers != nil {
		if err := v.config.checkIssuer(token, issuers); err != nil {
			return verdict{err: err}
		}
	}
	until, err := checkTimes(token, isJWT, time.Now())
	found := verdict{until: until}
	// ID tokens are accepted as JWTs, because Google's callers have no others.
	found.err = cmp.Or(err, v.config.checkKind(token, isJWT), v.config.checkValues(token))
	if found.err == nil {
		found.grant, found.err = v.identify(token, issuers)
	}
	if found.err == nil {
		found.grant.certificate, found.err = boundCertificate(token)
	}
	return found
}

func (v *tokenVerifier) maintain(now time.Time, force bool) error {
	faults := []error{takeFault(&v.unreported)}
	for _, p := range v.providers {
		faults = append(faults, p.maintain(now, force))
	}
	return errors.Join(faults...)
}

// takeFault returns a fault that has not been reported yet, and forgets it.
func takeFault(unreported *atomic.Pointer[error]) error {
	if err := unreported.Swap(nil); err != nil {
		return *err
	}
	return nil
}

// health combines the state of all providers: it has all their errors and key ids, and
// the oldest refresh time.
func (v *tokenVerifier) health() Health {
	var faults []error
	var oldest time.Time
	var keyIDs []string
	for i, p := range v.providers {
		keys, err := p.state()
		faults = append(faults, err)
		if i == 0 || keys.fetchedAt.Before(oldest) {
			oldest = keys.fetchedAt
		}
		for _, key := range keys.keys {
			keyIDs = append(keyIDs, key.KeyID)
		}
	}
	if last := v.introspectionFault.Load(); last != nil {
		faults = append(faults, last.err)
	}
	h := newHealth(oldest, errors.Join(faults...))
	h.KeyIDs = keyIDs
	return h
}

package authn

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/issuer"
	"github.com/caddya2a/caddy-a2a/internal/base/jwks"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
)

const (
	// demandCooldown is the minimum time between two fetches that requests trigger, as a
	// token with an unknown key id does.
	demandCooldown = 10 * time.Second
	// retryCooldown is the pause after a call that failed.
	retryCooldown = 2 * time.Second
)

// provider holds what an identity provider publishes: its metadata and keys.
type provider struct {
	*token
	source

	metadata   atomic.Pointer[metadata]
	keys       atomic.Pointer[keySet]
	unreported atomic.Pointer[error]

	mu         sync.Mutex
	fetching   chan struct{} // closed when the fetch under way ends; nil if none is
	last       fault         // the outcome of the latest fetch
	demandedAt time.Time
}

type keySet struct {
	keys      []jwks.Key
	document  []byte
	version   uint64 // grows when the document changes
	fetchedAt time.Time
	// defect says why tokens cannot be checked although the fetch has succeeded.
	defect error
}

// candidatesFor returns the keys that may have signed a token with this header and iss.
func (s keySet) candidatesFor(header jose.Header, iss string) (keys []jwks.Key) {
	for _, key := range s.keys {
		if jwks.Fits(key.JSONWebKey, header) && (!issuer.IsEntra(key.Issuer) || issuer.Among(iss, []string{key.Issuer})) {
			keys = append(keys, key)
		}
	}
	return keys
}

type fault struct {
	err error
	at  time.Time
}

// usableKeys returns the current key set. It returns an empty set if no keys have been
// fetched, or if they are too old.
func (p *provider) usableKeys(now time.Time) keySet {
	if keys := p.keys.Load(); keys != nil && now.Sub(keys.fetchedAt) < p.config.Refresh+p.config.MaxStale {
		return *keys
	}
	return keySet{}
}

// issuers returns the provider's configured or discovered issuers, or nil while they are
// not known.
func (p *provider) issuers() []string {
	if m := p.metadata.Load(); m != nil && len(p.configuredIssuers) == 0 {
		return []string{m.Issuer}
	}
	return p.configuredIssuers
}

// await waits until satisfied returns true, or until no further fetch may be made for
// this request. All requests share one fetch, and together trigger at most one in each
// demandCooldown. So satisfied may still be false when await returns nil. It returns an
// error if the provider could not be asked, which leaves the request undecided.
func (p *provider) await(ctx context.Context, satisfied func() bool) error {
	for demanded := false; !satisfied(); {
		p.mu.Lock()
		done, last := p.fetching, p.last
		if done == nil && !demanded && time.Since(p.demandedAt) > demandCooldown && (last.err == nil || time.Since(last.at) > retryCooldown) {
			p.demandedAt, demanded = time.Now(), true
			done = p.startFetch()
		}
		p.mu.Unlock()

		if done == nil {
			if last.err != nil && !satisfied() {
				return fail(undecided, "%v", last.err)
			}
			return nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return fail(undecided, "the client left while the provider was asked")
		}
	}
	return nil
}

// startFetch starts a fetch in the background, and returns a channel that is closed when
// it ends. It must be called with mu held and no fetch under way.
func (p *provider) startFetch() chan struct{} {
	done := make(chan struct{})
	p.fetching = done
	go func() {
		defer close(done)
		// The fetch is shared, so no request's context may cancel it. The HTTP client's
		// timeout bounds it.
		err := p.fetch(context.Background())
		if err != nil {
			p.unreported.Store(&err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		p.fetching, p.last = nil, fault{err, time.Now()}
	}()
	return done
}

// fetch reads the provider's metadata and keys, and replaces the key set. It does so even
// if the new set has no usable key, since otherwise a provider could not withdraw its
// last key.
func (p *provider) fetch(ctx context.Context) error {
	location := cmp.Or(p.config.JWKSFile, p.config.JWKSURL)
	lacksIntrospection := false
	if len(p.discoveryURLs) > 0 {
		// Known metadata is good enough to fetch keys with, unless the provider now
		// names another issuer.
		if err := p.discover(ctx); err != nil && (p.metadata.Load() == nil || errors.Is(err, errOtherIssuer)) {
			return fmt.Errorf("discovery: %w", err)
		}
		m := p.metadata.Load()
		location, lacksIntrospection = m.JWKSURL, p.config.ClientID != "" && m.IntrospectionURL == ""
	}
	document, err := p.readKeys(ctx, location)
	if err != nil {
		return fmt.Errorf("key set: %w", err)
	}

	next := *cmp.Or(p.keys.Load(), new(keySet))
	changed := next.version == 0 || !bytes.Equal(next.document, document)
	if changed {
		next = keySet{document: document, version: next.version + 1}
		if location != "" {
			next.keys, err = p.config.parseKeys(document)
			if err != nil {
				return fmt.Errorf("key set: %s: %w", fetch.Redact(location), err)
			}
		}
	}
	next.defect = nil
	switch {
	case lacksIntrospection:
		next.defect = errNoIntrospection
	case len(next.keys) > 0, location == "" && p.config.ClientID != "":
		// A provider of opaque tokens needs no key.
	case location == "":
		next.defect = errors.New("the provider publishes no jwks_uri, so it has no usable key; add `jwks_url <URL>` or `introspect`")
	default:
		next.defect = fmt.Errorf("key set: %s has no usable key: none is an asymmetric key for verifying signatures, with 2048 bits if RSA; a SPIFFE bundle needs `trust_domain`", fetch.Redact(location))
	}
	// A file is read every second, so its defect is reported only once.
	if next.defect != nil && (changed || p.config.JWKSFile == "") {
		p.unreported.Store(&next.defect)
	}
	next.fetchedAt = time.Now()
	p.keys.Store(&next)
	return nil
}

// readKeys returns the key set's document, or nil if there is no location.
func (p *provider) readKeys(ctx context.Context, location string) ([]byte, error) {
	switch {
	case location == "":
		return nil, nil
	case p.config.JWKSFile != "":
		return textfile.Read(location, fetch.MaxSize)
	}
	// Kubernetes serves its keys only as the first of these types.
	return p.get(ctx, location, "application/jwk-set+json, application/json")
}

func (p *provider) maintain(now time.Time, force bool) error {
	p.mu.Lock()
	interval := p.config.Refresh
	if p.last.err != nil {
		interval = min(interval, retryUndecided)
	}
	done := p.fetching
	if done == nil && (force || p.config.JWKSFile != "" || now.Sub(p.last.at) >= interval) {
		done = p.startFetch()
	}
	p.mu.Unlock()
	if force {
		<-done
	}
	return takeFault(&p.unreported)
}

// state returns the latest key set, and what is wrong with the provider.
func (p *provider) state() (keySet, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	keys := *cmp.Or(p.keys.Load(), new(keySet))
	return keys, errors.Join(p.last.err, keys.defect)
}

package authn

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/caddya2a/caddy-a2a/internal/fetch"
	"github.com/caddya2a/caddy-a2a/internal/jwks"
)

const (
	// demandCooldown is the least time between fetches that tokens cause.
	demandCooldown = 10 * time.Second
	// retryCooldown is the pause after a call that failed.
	retryCooldown = 2 * time.Second
)

// provider holds what an identity provider publishes: its metadata and keys.
type provider struct {
	*token
	discoveryURL string // "" if everything is configured

	metadata           atomic.Pointer[metadata]
	keys               atomic.Pointer[keySet]
	introspectionFault atomic.Pointer[fault]
	unreported         atomic.Pointer[error]

	mu         sync.Mutex
	fetching   chan struct{} // closed when the fetch under way ends; nil if none is
	last       fault         // the outcome of the latest fetch
	demandedAt time.Time
}

type metadata struct {
	oidc.ProviderConfig
	IntrospectionURL string `json:"introspection_endpoint"`
}

type keySet struct {
	set       jwks.Set
	document  []byte
	version   uint64 // grows when the document changes
	fetchedAt time.Time
}

type fault struct {
	err error
	at  time.Time
}

// usableKeys returns the zero set if there are none, or they are too old.
func (p *provider) usableKeys(now time.Time) keySet {
	if keys := p.keys.Load(); keys != nil && now.Sub(keys.fetchedAt) < p.config.Refresh+p.config.MaxStale {
		return *keys
	}
	return keySet{}
}

// issuers returns nil while they are not known.
func (p *provider) issuers() []string {
	if m := p.metadata.Load(); m != nil && len(p.config.Issuers) == 0 {
		return []string{m.IssuerURL}
	}
	return p.config.Issuers
}

// await gives a request the chance that a fetch makes satisfied true. All
// requests share one fetch, and cause at most one for each cooldown. It fails
// if the provider could not be asked, as that leaves the request undecided.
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

// startFetch must be called with mu held and no fetch under way.
func (p *provider) startFetch() chan struct{} {
	done := make(chan struct{})
	p.fetching = done
	go func() {
		defer close(done)
		// The client's timeout bounds it; no single request owns it.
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

func (p *provider) fetch(ctx context.Context) error {
	address := p.config.JWKSURL
	if p.discoveryURL != "" {
		// Known metadata is good enough to fetch keys with.
		if err := p.discover(ctx); err != nil && p.metadata.Load() == nil {
			return fmt.Errorf("discovery: %w", err)
		}
		address = cmp.Or(address, p.metadata.Load().JWKSURL)
	}
	next := &keySet{version: 1}
	if address != "" {
		var err error
		if next.document, err = p.client.Get(ctx, address); err != nil {
			return fmt.Errorf("key set: %w", err)
		}
		if next.set, err = jwks.Parse(next.document); err != nil {
			return fmt.Errorf("key set: %s: %w", fetch.Redact(address), err)
		}
	}
	if old := p.keys.Load(); old != nil {
		if next.version = old.version; !bytes.Equal(old.document, next.document) {
			next.version++
		}
	}
	next.fetchedAt = time.Now()
	p.keys.Store(next)
	return nil
}

func (p *provider) discover(ctx context.Context) error {
	document, err := p.client.Get(ctx, p.discoveryURL)
	if err != nil {
		return err
	}
	m := new(metadata)
	if json.Unmarshal(document, m) != nil || m.IssuerURL == "" {
		return fmt.Errorf("%s is no discovery document: it names no issuer", fetch.Redact(p.discoveryURL))
	}
	if p.config.JWKSURL != "" {
		m.JWKSURL = ""
	}
	if p.config.ClientID == "" || p.config.IntrospectionURL != "" {
		m.IntrospectionURL = ""
	}
	if err := p.checkURLs(m.JWKSURL, m.IntrospectionURL); err != nil {
		return err
	}
	p.metadata.Store(m)
	return nil
}

func (p *provider) maintain(now time.Time, force bool) error {
	p.mu.Lock()
	interval := p.config.Refresh
	if p.last.err != nil {
		interval = min(interval, retryUndecided)
	}
	done := p.fetching
	if done == nil && (force || now.Sub(p.last.at) >= interval) {
		done = p.startFetch()
	}
	p.mu.Unlock()
	if force {
		<-done
	}
	if err := p.unreported.Swap(nil); err != nil {
		return *err
	}
	return nil
}

func (p *provider) health() Health {
	p.mu.Lock()
	err := p.last.err
	p.mu.Unlock()
	if last := p.introspectionFault.Load(); last != nil {
		err = errors.Join(err, last.err)
	}
	keys := cmp.Or(p.keys.Load(), new(keySet))
	h := newHealth(keys.fetchedAt, err)
	for _, key := range keys.set {
		h.KeyIDs = append(h.KeyIDs, key.KeyID)
	}
	return h
}

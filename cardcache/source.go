// Package cardcache keeps an agent's card current. It is for a gateway that serves a card
// which may change while the gateway runs.
//
// A [Source] reads a card from a file or a URL. A [Cache] builds an immutable snapshot
// from its sources' documents. When they change it replaces the whole snapshot, and if
// the new documents are bad it keeps the old one. A [Document] serves the result with
// HTTP caching (§8.6 of the A2A specification).
package cardcache

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/jwks"
	"github.com/caddya2a/caddy-a2a/internal/base/textfile"
)

// The paths of a card: that of §8.2, and the one before A2A 0.3.
const (
	WellKnownPath = "/.well-known/agent-card.json"
	LegacyPath    = "/.well-known/agent.json"
)

// Source is where a card comes from. It remembers the last good card, so a new
// cache on the same source can start without a gap.
type Source struct {
	// Location is a file, the card's URL, or a URL with the well-known card below it.
	Location string
	// Alternatives are further URLs of the same card, such as those of an agent's
	// replicas. Any one of them will do.
	Alternatives []string
	// Header is sent with each fetch.
	Header http.Header
	// Trust is the file or URL of a JWKS. If set, one of its keys must have
	// signed the card, and only what that signature covers is used.
	Trust string
	// Pin, unless it is empty, is the [agentcard.Content.Digest] of the only card that is accepted.
	Pin string
	// OwnRequirements says that the card's security requirements are replaced,
	// so a trusted signature need not cover them.
	OwnRequirements bool
	// LastGood, unless it is nil, is shared with other sources of the very same card.
	LastGood *LastGood `json:"-"`

	// The caches of several configs may use a source at once. Each of these is nil at first.
	fetched     atomic.Pointer[fetched]
	verified    atomic.Pointer[verifiedCard]
	ownLastGood LastGood
}

// LastGood holds the card that a cache has last accepted from a source. Its zero value is ready for use.
type LastGood struct{ card atomic.Pointer[goodCard] }

func (s *Source) lastGood() *atomic.Pointer[goodCard] {
	return &cmp.Or(s.LastGood, &s.ownLastGood).card
}

// verifiedCard is a document, and what a trusted signature covers of it.
type verifiedCard struct{ raw, card []byte }

// goodCard is a card that a cache has accepted, and when it was read.
type goodCard struct {
	document []byte
	readAt   time.Time
}

// fetched is a card from a 200 response, with its URL and its cache validators.
type fetched struct {
	location       string // as it is configured
	address        string // the URL that served the card
	body           []byte
	etag, modified string
}

// String returns the location without any secret in it.
func (s *Source) String() string {
	if fetch.IsURL(s.Location) {
		return fetch.Redact(s.Location)
	}
	return s.Location
}

// Locations returns Location, and then the alternatives.
func (s *Source) Locations() []string { return append([]string{s.Location}, s.Alternatives...) }

func (s *Source) remote() bool { return fetch.IsURL(s.Location) || fetch.IsURL(s.Trust) }

var hostPort = regexp.MustCompile(`^[^/]+:\d+(/|$)`)

// Read returns the card's document as it is now.
func (s *Source) Read(ctx context.Context) ([]byte, error) {
	raw, err := s.readRaw(ctx, fetch.Default)
	if err != nil {
		return nil, err
	}
	return s.accept(ctx, raw)
}

// readRaw returns the document unchecked. The client fetches only the card, and not the trusted
// keys, since it may add a credential that is meant for the agent.
func (s *Source) readRaw(ctx context.Context, client *fetch.Client) (raw []byte, err error) {
	if fetch.IsURL(s.Location) {
		card, err := s.fetchAny(ctx, client)
		if err != nil {
			return nil, err
		}
		s.fetched.Store(&card)
		raw = card.body
	} else {
		raw, err = textfile.Read(s.Location, agentcard.MaxSize)
	}
	// This looks like a URL without a scheme. It may hold a password, so the error does
	// not repeat it.
	if errors.Is(err, fs.ErrNotExist) && hostPort.MatchString(s.Location) {
		return nil, errors.New("the card's location is no file; a URL starts with http:// or https://")
	}
	return raw, err
}

func (s *Source) checkPin(raw []byte) error {
	if s.Pin == "" {
		return nil
	}
	content, err := agentcard.ContentOf(raw)
	if err == nil && content.Digest() != s.Pin {
		err = fmt.Errorf("pin: the card is not the pinned one; if you have read it and agree, pin its digest %s", content.Digest())
	}
	return err
}

// accept holds a document to Pin and Trust, and returns what may be used of it.
func (s *Source) accept(ctx context.Context, raw []byte) ([]byte, error) {
	if err := s.checkPin(raw); err != nil {
		return nil, err
	}
	if s.Trust == "" {
		return raw, nil
	}
	if last := s.verified.Load(); last != nil && bytes.Equal(raw, last.raw) && fetch.IsURL(s.Trust) {
		return last.card, nil
	}
	verified, err := s.verify(ctx, raw)
	if err != nil {
		return nil, err
	}
	if !verified.CoversRequirements() && !s.OwnRequirements {
		return nil, errors.New("trust: the signature does not cover all of the card's securityRequirements; state them with `require <scheme>`")
	}
	s.verified.Store(&verifiedCard{raw, verified.Card})
	return verified.Card, nil
}

// Verify returns what a trusted signature covers of a card from this agent, or
// the whole card if Trust is not set.
func (s *Source) Verify(ctx context.Context, raw []byte) ([]byte, error) {
	if s.Trust == "" {
		return raw, nil
	}
	verified, err := s.verify(ctx, raw)
	return verified.Card, err
}

func (s *Source) verify(ctx context.Context, raw []byte) (verified agentcard.Verified, _ error) {
	keys, err := ReadKeys(ctx, s.Trust)
	if err == nil {
		verified, err = agentcard.Verify(raw, func(string) ([]jose.JSONWebKey, error) { return keys, nil })
	}
	if err != nil && !errors.Is(err, agentcard.ErrOnly03Signed) { // verified.Card holds only the signed fields
		return verified, fmt.Errorf("trust: %w", err)
	}
	return verified, nil
}

// ReadKeys reads a JWKS from a file, or from an HTTPS or loopback URL.
func ReadKeys(ctx context.Context, location string) (keys []jose.JSONWebKey, err error) {
	var data []byte
	if !fetch.IsURL(location) {
		data, err = textfile.Read(location, fetch.MaxSize)
	} else if insecure := fetch.RequireHTTPS(location); insecure != nil {
		return nil, insecure
	} else {
		data, err = fetch.Default.Get(ctx, location, nil)
	}
	if err != nil {
		return nil, err
	}
	usable, err := jwks.Parse(data)
	for _, key := range usable {
		keys = append(keys, key.JSONWebKey)
	}
	return keys, err
}

package caddymodule

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/card/history"
	"github.com/caddya2a/caddy-a2a/internal/gateway"
)

// This file sets up where the agent's cards come from, and which are accepted.

const maxCardLocations = 32

func (h *Handler) configureCard(s *settings, c *gateway.Config) {
	if h.Card == nil || h.Card.Source == "" {
		s.fail("`card <file|URL>` is required")
		return
	}
	source := &cardcache.Source{Location: s.text("card", h.Card.Source), Trust: s.text("trust", h.Card.Trust), Header: s.header("card", h.Card.Headers), OwnRequirements: len(h.Require) > 0}
	source.Alternatives, source.Pin = s.texts("card", h.Card.Alternatives), s.pin(h.Card.Pin)
	remote := fetch.IsURL(source.Location)
	if len(source.Alternatives) >= maxCardLocations {
		s.fail("card: it takes %d URLs at most", maxCardLocations)
	}
	for _, location := range source.Locations() {
		if u, err := url.Parse(location); fetch.IsURL(location) && (err != nil || u.Hostname() == "") {
			s.fail("card: the URL is malformed")
		} else if !fetch.IsURL(location) && len(source.Alternatives) > 0 {
			s.fail("card: expected one file, or URLs that each start with http:// or https://")
		}
	}
	if fetch.IsURL(source.Trust) {
		s.check("trust", fetch.RequireHTTPS(source.Trust))
	} else if source.Trust != "" {
		_, err := cardcache.ReadKeys(context.Background(), source.Trust)
		s.check("trust", err)
	}
	if source.Pin != "" { // The pinned card is the same however it is fetched, so it stays when a header changes.
		source.LastGood = shareNew(h, []any{c.Name, source.Pin, source.Trust, source.OwnRequirements}, func() *cardcache.LastGood { return new(cardcache.LastGood) })
	}
	c.Card = shareNew(h, []any{c.Name, source}, func() *cardcache.Source { return source })
	h.configureRefresh(s, c)

	switch location := s.text("extended_card", h.ExtendedCard); {
	case location == "agent" || location == "" && remote && source.Pin == "": // A pin does not cover the agent's extended card.
		c.ExtendedFromAgent = true
	case fetch.IsURL(location) || location == "off":
		s.fail("extended_card: expected a file, or `agent` to ask the agent as each caller; `extended_card off` belongs in the `capabilities` block")
	case location != "":
		c.ExtendedFile = &cardcache.Source{Location: location}
	}
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// pin returns a digest as `check` prints it, or "" for none.
func (s *settings) pin(text string) string {
	if text == "" {
		return ""
	}
	digits := strings.TrimPrefix(strings.ToLower(strings.Trim(s.text("pin", text), padding)), agentcard.DigestPrefix)
	if !hexDigest.MatchString(digits) {
		s.fail("pin: expected the digest that `caddy a2a check` prints, which is sha256: and 64 hexadecimal digits")
	}
	return agentcard.DigestPrefix + digits
}

// configureRefresh leaves room for a fetch to fail once before the card is too old.
func (h *Handler) configureRefresh(s *settings, c *gateway.Config) {
	c.MaxStale = s.duration("card: max_stale", h.Card.MaxStale, 0)
	usual := time.Minute
	if c.MaxStale > 0 {
		usual = min(usual, c.MaxStale/3)
	}
	c.Refresh = s.duration("refresh", h.Card.Refresh, usual)
	if c.MaxStale > 0 && c.MaxStale < max(2*c.Refresh, time.Second) {
		s.fail("card: max_stale: must be at least 1s and twice `refresh`, or calls would stop between two fetches")
	}
}

// cardHistory returns the log of changes for the card, or with a suffix for another file.
func (h *Handler) cardHistory(agent, suffix string, source *cardcache.Source) *history.Log {
	name := fmt.Sprintf("a2a/cards/%.16x%s.json", sha256.Sum256([]byte(agent)), suffix) // It is part of the stored formats.
	return &history.Log{
		Memory:  shareNew(h, name, func() *history.Memory { return new(history.Memory) }),
		Storage: h.storage, Name: name, Logger: h.logger.With(zap.Stringer("source", source)), OnChange: h.metrics.cardChange,
	}
}

// watchCards has each change of the agent's cards reported.
func (h *Handler) watchCards(c *gateway.Config) {
	logs := map[*cardcache.Source]*history.Log{c.Card: h.cardHistory(c.Name, "", c.Card)}
	if c.ExtendedFile != nil {
		logs[c.ExtendedFile] = h.cardHistory(c.Name, "-extended", c.ExtendedFile)
	}
	perCaller, ofAgent := shareNew(h, c.Name, history.NewPerCaller), h.logger.With(zap.String("source", "the agent's extended card"))
	c.OnExtendedCard = func(ctx context.Context, caller string, document []byte) {
		perCaller.Note(ctx, caller, document, ofAgent, h.metrics.cardChange)
	}
	c.OnCardRead = func(ctx context.Context, source *cardcache.Source, document []byte, refusal error) {
		logs[source].Note(ctx, document, refusal)
	}
}

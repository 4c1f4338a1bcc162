package list

import (
	"context"
	"sync"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/turns"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file bounds what all lists of one caller do at once, so that they cannot crowd out other callers.

const (
	// maxAtOnce is the most lists of one caller that are made at a time. Others wait for their turn.
	maxAtOnce = 8
	// maxAsks is the most calls that one list has under way at the agent.
	maxAsks = 16
	// maxHelpers is the most that all lists of one caller have, beside one for each.
	maxHelpers = 24
)

// Shared is what the lists of one agent have in common. Its zero value is ready for use.
type Shared struct {
	// searches holds those of package backfill that are under way.
	searches sync.Map
	// helpers counts the calls that each caller's lists make beside their own.
	helpers quota.Tally
	turns   turns.Table[string]
}

// takeTurn waits until the caller has fewer than maxAtOnce lists under way.
func (s *Shared) takeTurn(ctx context.Context, caller string, wait time.Duration) (end func(), _ *protocol.Error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	end, err := s.turns.Take(ctx, caller, maxAtOnce)
	if err != nil {
		return nil, protocol.Errorf(protocol.RateLimited, "this caller has too many lists under way").Retry(time.Second, "try again when they are done")
	}
	return end, nil
}

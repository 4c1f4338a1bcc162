package list

import (
	"context"
	"sync"
	"time"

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

	mu sync.Mutex
	// turns has an entry for each caller that has a list under way or waiting.
	turns map[string]*turns
}

type turns struct {
	taken chan struct{}
	lists int
}

// takeTurn waits until the caller has fewer than maxAtOnce lists under way.
func (s *Shared) takeTurn(ctx context.Context, caller string, wait time.Duration) (end func(), _ *protocol.Error) {
	s.mu.Lock()
	if s.turns == nil {
		s.turns = map[string]*turns{}
	}
	own := s.turns[caller]
	if own == nil {
		own = &turns{taken: make(chan struct{}, maxAtOnce)}
		s.turns[caller] = own
	}
	own.lists++
	s.mu.Unlock()
	leave := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		own.lists--
		if own.lists == 0 {
			delete(s.turns, caller)
		}
	}

	select {
	case own.taken <- struct{}{}:
		return func() {
			<-own.taken
			leave()
		}, nil
	case <-ctx.Done():
	case <-time.After(wait):
	}
	leave()
	return nil, protocol.Errorf(protocol.RateLimited, "this caller has too many lists under way").Retry(time.Second, "try again when they are done")
}

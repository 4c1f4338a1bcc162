package cardcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
)

// headStart is how long one location may take before the next is asked as well.
const headStart = 500 * time.Millisecond

// fetchAny returns the first card that one of the locations serves. It begins with the
// location that served the last card, so that the card does not flip back and forth while
// replicas differ.
func (s *Source) fetchAny(ctx context.Context, client *fetch.Client) (fetched, error) {
	last := *cmp.Or(s.fetched.Load(), new(fetched))
	if len(s.Alternatives) == 0 {
		return s.fetchFrom(ctx, client, s.Location, last)
	}
	locations := s.Locations()
	first := max(0, slices.Index(locations, last.location))
	locations = slices.Concat(locations[first:], locations[:first])

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		card fetched
		err  error
	}
	outcomes := make(chan outcome, len(locations))
	var failures []error
	for asked := 0; len(failures) < len(locations); {
		var headStartOver <-chan time.Time
		if asked < len(locations) {
			go func(location string) {
				card, err := s.fetchFrom(ctx, client, location, last)
				if err == nil { // a replica that is starting may serve anything
					_, err = agentcard.Read(card.body)
					if err != nil {
						err = fmt.Errorf("%s: %w", fetch.Redact(location), err)
					}
				}
				outcomes <- outcome{card, err}
			}(locations[asked])
			asked, headStartOver = asked+1, time.After(headStart)
		}
		select {
		case <-headStartOver:
		case o := <-outcomes:
			if o.err == nil {
				return o.card, nil
			}
			failures = append(failures, o.err)
		}
	}
	return fetched{}, errors.Join(failures...)
}

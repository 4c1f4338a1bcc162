package store

import (
	"context"
	"slices"
	"time"
)

// Split is a [Counter] for an agent some of whose windows are shared with other agents. Those are in
// the counter for their name: in another [Memory], or in another slot of a Redis Cluster.
//
// Windows in different counters cannot be counted in one step. If two calls race for the last room
// in one, the refused call may have been counted in another.
type Split struct {
	Own    Counter
	Shared map[string]Counter
}

// counted are the windows that one counter has.
type counted struct {
	counter Counter
	windows []Window
}

func (s Split) divide(windows []Window) (parts []counted) {
	for _, w := range windows {
		counter := s.Own
		if w.Shared != "" {
			counter = s.Shared[w.Shared]
		}
		i := slices.IndexFunc(parts, func(part counted) bool { return part.counter == counter })
		if i < 0 {
			i, parts = len(parts), append(parts, counted{counter: counter})
		}
		parts[i].windows = append(parts[i].windows, w)
	}
	return parts
}

// Wait implements [Counter].
func (s Split) Wait(ctx context.Context, windows []Window) (longest time.Duration, _ error) {
	for _, part := range s.divide(windows) {
		wait, err := part.counter.Wait(ctx, part.windows)
		if err != nil {
			return 0, err
		}
		longest = max(longest, wait)
	}
	return longest, nil
}

// Count implements [Counter].
func (s Split) Count(ctx context.Context, windows []Window) (wait time.Duration, err error) {
	parts := s.divide(windows)
	if len(parts) > 1 {
		wait, err = s.Wait(ctx, windows)
	}
	for i := 0; i < len(parts) && wait == 0 && err == nil; i++ {
		wait, err = parts[i].counter.Count(ctx, parts[i].windows)
	}
	return wait, err
}

package cardcache

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/fetch"
	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
)

const (
	// soon is how often files are read, and a first card is asked for.
	soon = time.Second
	// retry is the longest pause after a refresh that failed.
	retry = 15 * time.Second
	// firstWait is how long Start waits for an agent that does not respond.
	firstWait = 2 * time.Second
)

// Cache holds the snapshot S built from its sources' documents. Set its fields,
// call Prepare and Start, and then change nothing.
type Cache[S any] struct {
	Sources []*Source
	// Interval is the time between fetches.
	Interval time.Duration
	// Build makes a snapshot from one document for each source. If it is to
	// replace another, it gets that too, and may refuse the change.
	Build func(documents [][]byte, previous *S) (*S, error)
	// OnError is told of each background refresh that fails.
	OnError func(error)
	// OnRead, unless it is nil, is given each document that a refresh reads, as the source has it. The
	// refusal says why it is not in force, or is nil.
	OnRead func(_ context.Context, _ *Source, document []byte, refusal error)
	// Authorize, unless it is nil, wraps the transport that fetches cards, so that it
	// can add a credential. The keys that a source trusts are fetched without it.
	Authorize func(http.RoundTripper) http.RoundTripper

	current atomic.Pointer[S]
	status  atomic.Pointer[Status]

	mu        sync.Mutex // held for a whole refresh
	documents [][]byte   // those of current
}

// Status says how fresh a cache is.
type Status struct {
	// RefreshedAt is when the sources were last read and found good.
	RefreshedAt time.Time
	// Err is the latest refresh's error, or nil.
	Err error
}

// Current returns the snapshot, or nil before the first good card.
func (c *Cache[S]) Current() *S { return c.current.Load() }

// Status returns the outcome of the refreshes so far.
func (c *Cache[S]) Status() Status { return *cmp.Or(c.status.Load(), new(Status)) }

// Prepare builds the first snapshot from files, and from the last good card of
// each remote source. While one of those has none, it does nothing, and makes no
// call. An error means that the cache would serve no card where one was served.
func (c *Cache[S]) Prepare(ctx context.Context) error {
	documents := make([][]byte, len(c.Sources))
	complete, refreshedAt := true, time.Now()
	for i, source := range c.Sources {
		if !source.remote() {
			document, err := source.Read(ctx)
			if err != nil {
				return err
			}
			documents[i] = document
			continue
		}
		last := cmp.Or(source.lastGood().Load(), new(goodCard))
		documents[i], complete = last.document, complete && last.document != nil
		if last.readAt.Before(refreshedAt) { // a reload makes an old card no fresher
			refreshedAt = last.readAt
		}
	}
	if !complete {
		return nil
	}
	snapshot, err := c.Build(documents, nil)
	if err != nil {
		if c.remote() && c.Refresh(ctx, true) == nil { // the agent has a newer card that fits
			return nil
		}
		return err
	}
	c.documents = documents
	c.current.Store(snapshot)
	c.status.Store(&Status{RefreshedAt: refreshedAt})
	return nil
}

func (c *Cache[S]) remote() bool { return slices.ContainsFunc(c.Sources, (*Source).remote) }

// Start refreshes in the background until ctx ends. Without a snapshot it first
// gives the agent a moment to respond.
func (c *Cache[S]) Start(ctx context.Context) {
	pause := time.Duration(0)
	if c.Current() == nil {
		first, cancel := context.WithTimeout(ctx, firstWait)
		defer cancel()
		pause = c.report(c.Refresh(first, false))
	}
	periodic.Start(ctx, pause, func(ctx context.Context) time.Duration {
		err := c.Refresh(ctx, false)
		if ctx.Err() != nil { // a refresh that was cut off is no failure to report
			return c.Interval
		}
		return c.report(err)
	})
}

// report passes on a refresh's error, and returns the pause before the next.
func (c *Cache[S]) report(err error) time.Duration {
	if err != nil {
		c.OnError(err)
	}
	switch {
	case c.Current() == nil || !c.remote():
		return min(c.Interval, soon)
	case err != nil:
		return min(c.Interval, retry)
	}
	return c.Interval
}

// Refresh reads the sources now. With anew, Build is not shown the snapshot that
// it replaces.
func (c *Cache[S]) Refresh(ctx context.Context, anew bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	status := Status{RefreshedAt: time.Now(), Err: c.refresh(ctx, anew)}
	if status.Err != nil {
		status.RefreshedAt = c.Status().RefreshedAt
	}
	c.status.Store(&status)
	return status.Err
}

func (c *Cache[S]) refresh(ctx context.Context, anew bool) (err error) {
	client := fetch.Default
	if c.Authorize != nil {
		client = client.Wrapped(c.Authorize)
	}
	documents := make([][]byte, len(c.Sources))
	for i, source := range c.Sources {
		raw, unread := source.readRaw(ctx, client)
		if unread != nil {
			return unread
		}
		if c.OnRead != nil {
			defer func() { c.OnRead(ctx, source, raw, err) }()
		}
		documents[i], err = source.accept(ctx, raw)
		if err != nil {
			return err
		}
	}
	if !slices.EqualFunc(documents, c.documents, bytes.Equal) {
		previous := c.Current()
		if anew {
			previous = nil
		}
		snapshot, err := c.Build(documents, previous)
		if err != nil {
			return err
		}
		c.documents = documents
		c.current.Store(snapshot)
	}
	for i, source := range c.Sources {
		source.lastGood().Store(&goodCard{documents[i], time.Now()})
	}
	return nil
}

package ledger

import (
	"context"
	"maps"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file bounds what one caller has in the store.

// nearlyFull is the share of Book.MaxTasks from which the log names a caller.
const nearlyFull = 0.8

// CheckRoom refuses a call that would add a task or a context, if the caller has as many as it may.
// The call must have been checked. If the store fails, that is left to the call's claim.
func (l *Ledger) CheckRoom(ctx context.Context, call *protocol.Call) *protocol.Error {
	if !l.namesNewContext && (!call.Operation.Sends() || call.TaskID != "") {
		return nil
	}
	counts, err := l.count(ctx, func(counts []int) bool { return counts[0] >= l.book.MaxTasks }, store.Holdings)
	if err != nil {
		return nil
	}
	if l.namesNewContext && l.unconfirmed != nil { // the call has claimed that context already
		counts[0]--
	}
	if l.book.Fullest.note(l.owners[0], counts[0], l.book.MaxTasks) {
		l.Log().Warn("a caller is near or at max_tasks", zap.Int("stored", counts[0]), zap.Int("max_tasks", l.book.MaxTasks))
	}
	if counts[0] < l.book.MaxTasks {
		return nil
	}
	return protocol.Errorf(protocol.RateLimited, "a caller may have %d tasks and contexts, so this one can start no more until some expire; its tasks go on", l.book.MaxTasks).Retry(time.Minute, "")
}

// count returns the number of the caller's records in each section. If those are too many, it
// deletes the ones that have expired, and counts again.
func (l *Ledger) count(ctx context.Context, tooMany func(counts []int) bool, sections ...store.Section) ([]int, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return nil, refusal.Cause
	}
	counts, err := l.book.count(ctx, l.owners, sections)
	if err != nil || !tooMany(counts) {
		return counts, err
	}
	for _, owner := range l.owners {
		if err := l.dropExpired(ctx, owner, sections...); err != nil {
			return nil, err
		}
	}
	return l.book.count(ctx, l.owners, sections)
}

func (b *Book) count(ctx context.Context, owners []store.Key, sections []store.Section) ([]int, error) {
	counts, spans := make([]int, len(sections)), make([]store.Span, len(sections))
	for i, section := range sections {
		spans[i] = store.Span{Section: section, Counts: true}
	}
	for _, owner := range owners {
		found, err := b.Store.Read(ctx, b.indexKey(owner), spans)
		if err != nil {
			return nil, err
		}
		for i := range found {
			counts[i] += found[i].Count
		}
	}
	return counts, nil
}

// Fullest remembers the callers that have the most tasks and contexts, among those who have sent
// through this gateway. Its zero value is ready for use.
type Fullest struct {
	mu     sync.Mutex
	owners map[store.Key]holding
}

type holding struct {
	count  int
	warned time.Time
}

const (
	maxFullest   = 16
	warningPause = time.Hour
)

// note takes an owner's count, and reports whether it is time to warn that this is near a limit.
func (f *Fullest) note(owner store.Key, count, limit int) (warn bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.owners == nil {
		f.owners = map[store.Key]holding{}
	}
	h, known := f.owners[owner]
	if !known && len(f.owners) == maxFullest {
		least, fewest := owner, count
		for other, theirs := range f.owners {
			if theirs.count < fewest {
				least, fewest = other, theirs.count
			}
		}
		if least == owner {
			return false
		}
		delete(f.owners, least)
	}
	h.count, warn = count, limit > 0 && float64(count) >= nearlyFull*float64(limit) && time.Since(h.warned) > warningPause
	if warn {
		h.warned = time.Now()
	}
	f.owners[owner] = h
	return warn
}

// Most returns the highest count.
func (f *Fullest) Most() (most int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, h := range f.owners {
		most = max(most, h.count)
	}
	return most
}

// Recount brings Fullest up to date, as records expire and callers are forgotten.
func (b *Book) Recount(ctx context.Context) {
	b.Fullest.mu.Lock()
	owners := maps.Clone(b.Fullest.owners)
	b.Fullest.mu.Unlock()
	for owner := range owners {
		counts, err := b.count(ctx, []store.Key{owner}, []store.Section{store.Holdings})
		if err != nil {
			return // calls report the store's failure
		}
		b.Fullest.note(owner, counts[0], 0)
	}
}

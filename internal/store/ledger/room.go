package ledger

import (
	"context"
	"errors"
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
	used, err := l.usage(ctx, func(u usage) bool { return u.tasks >= l.book.MaxTasks })
	if err != nil || used.tasks < l.book.MaxTasks {
		return nil
	}
	return protocol.Errorf(protocol.RateLimited, "a caller may have %d tasks and contexts, so this one can start no more until some expire; its tasks go on", l.book.MaxTasks).Retry(time.Minute, "")
}

// HasSealedRoom reports whether the caller's encrypted records take less than a number of KiB.
func (l *Ledger) HasSealedRoom(ctx context.Context, kib int) (bool, error) {
	used, err := l.usage(ctx, func(u usage) bool { return u.sealedKiB >= kib })
	return err == nil && used.sealedKiB < kib, err
}

// usage is what a caller has in the store. Book.MaxTasks bounds each of its numbers.
type usage struct {
	// tasks counts contexts too.
	tasks int
	// sealedKiB counts each encrypted record as the next power of 4.
	sealedKiB int
}

// usage returns the caller's. If that is too much, it deletes the records that have expired, and counts again.
func (l *Ledger) usage(ctx context.Context, isTooMuch func(usage) bool) (usage, error) {
	if _, refusal := l.read(ctx, nil); refusal != nil {
		return usage{}, refusal.Cause
	}
	used, err := l.book.usage(ctx, l.owners...)
	if err == nil && isTooMuch(used) {
		for _, owner := range l.owners {
			err = errors.Join(err, l.dropExpired(ctx, owner, store.ByExpiry...))
		}
		if err == nil {
			used, err = l.book.usage(ctx, l.owners...)
		}
	}
	if err != nil {
		return usage{}, err
	}
	if l.namesNewContext && l.unconfirmed != nil { // the call has claimed that context already
		used.tasks--
	}
	if l.book.Fullest.note(l.owners[0], max(used.tasks, used.sealedKiB), l.book.MaxTasks) {
		l.Log().Warn("a caller is near or at max_tasks", zap.String("event", "near_max_tasks"), zap.Int("stored", used.tasks), zap.Int("max_tasks", l.book.MaxTasks), zap.Int("encrypted_kib", used.sealedKiB))
	}
	return used, nil
}

func (b *Book) usage(ctx context.Context, owners ...store.Key) (used usage, _ error) {
	spans := []store.Span{{Section: store.Holdings, Counts: true}}
	if b.Cipher != nil {
		for _, section := range store.SealedSections {
			spans = append(spans, store.Span{Section: section, Counts: true})
		}
	}
	for _, owner := range owners {
		found, err := b.Store.Read(ctx, b.indexKey(owner), spans)
		if err != nil {
			return usage{}, err
		}
		used.tasks += found[0].Count
		for class, sealed := range found[1:] {
			used.sealedKiB += sealed.Count * (store.SealedSizes[class] >> 10)
		}
	}
	return used, nil
}

// Fullest remembers the callers that are nearest to Book.MaxTasks, among those who have sent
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
		used, err := b.usage(ctx, owner)
		if err != nil {
			return // calls report the store's failure
		}
		b.Fullest.note(owner, max(used.tasks, used.sealedKiB), 0)
	}
}

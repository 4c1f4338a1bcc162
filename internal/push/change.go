package push

import (
	"context"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file changes the queues in the store, and keeps their leases.

// The relay remembers how it has last saved a queue, which spares the next change a lookup. If another
// gateway has changed the queue since, the store refuses that change, and it begins anew.
const maxRemembered, maxRememberedEntries = 2000, 100

func (q *queue) clone() *queue {
	other := *q
	other.Waiting = slices.Clone(q.Waiting)
	return &other
}

// remember is given a queue that has just been saved.
func (r *Relay) remember(q *queue) {
	if len(q.Waiting) <= maxRememberedEntries {
		saved := q.clone()
		saved.record.Content = nil
		r.remembered.Add(q.Hook, saved)
	}
}

// queueToChange returns the remembered queue if that is fit for a change, and otherwise the stored one.
// The queue's lock must be held.
func (r *Relay) queueToChange(ctx context.Context, hook store.Key, isFit func(*queue) bool) (*queue, error) {
	q, isRemembered := r.remembered.Peek(hook)
	r.remembered.Remove(hook)
	if isRemembered && isFit(q) {
		return q.clone(), nil
	}
	return r.loadQueue(ctx, hook)
}

func (r *Relay) lease(q *queue) { q.Holder, q.record.Due = r.name, time.Now().Add(r.Timing.Lease) }

// release gives up the lease, and puts the next try at a time.
func (q *queue) release(due time.Time) { q.Holder, q.record.Due = "", due }

// mayWorkOn reports whether a queue has a notification that is due, and no other relay's lease.
func (r *Relay) mayWorkOn(q *queue) bool {
	return len(q.Waiting) > 0 && (q.Holder == r.name || !q.record.Due.After(time.Now()))
}

// changeQueue edits a hook's queue, and deletes a record with that unless it is nil. It returns nil if
// the relay may not work on the queue. All this works on a full store, which deliveries empty.
func (r *Relay) changeQueue(hook store.Key, edit func(*queue) *sealed.Record) (changed *queue, _ error) {
	defer r.locks.Lock(queueKey(hook))()
	ctx, isFirstAttempt := context.Background(), true
	err := untilSaved(func() (saved bool, err error) {
		q, err := r.queueToChange(ctx, hook, r.mayWorkOn)
		if err != nil || !r.mayWorkOn(q) {
			return true, err
		}
		obsolete := edit(q)
		records := []*sealed.Record{r.queueRecord(q)}
		if obsolete != nil && isFirstAttempt { // Someone else may have deleted it, and so caused the conflict.
			obsolete.Label, records = "", append(records, obsolete)
		}
		saved, err = r.vault.Shrink(ctx, records...)
		if saved {
			changed = q
			r.remember(q)
		}
		if saved && obsolete != nil && !isFirstAttempt {
			_ = r.vault.Delete(ctx, obsolete.Key) // or else it expires
		}
		isFirstAttempt = false
		return saved, err
	})
	return changed, err
}

func (r *Relay) renewLease(hook store.Key) (*queue, error) {
	return r.changeQueue(hook, func(q *queue) *sealed.Record {
		r.lease(q)
		return nil
	})
}

// putOff gives up a queue's lease without a try. If the store fails, the lease lapses.
func (r *Relay) putOff(hook store.Key, pause time.Duration) {
	_, err := r.changeQueue(hook, func(q *queue) *sealed.Record {
		q.release(time.Now().Add(pause))
		return nil
	})
	r.storeFault(err)
}

// leasedQueue returns a hook's queue with at least half of a lease, or nil if the relay may not work on
// it. The queue must not be changed, and its first notification may have gone meanwhile.
func (r *Relay) leasedQueue(hook store.Key) (*queue, error) {
	unlock := r.locks.Lock(queueKey(hook))
	q, isRemembered := r.remembered.Peek(hook)
	unlock()
	if isRemembered && len(q.Waiting) > 0 && q.Holder == r.name && time.Until(q.record.Due) >= r.Timing.Lease/2 {
		return q, nil
	}
	return r.renewLease(hook)
}

// keepLease renews the lease of a queue until ctx ends, and calls lost if it cannot. stop waits for a
// renewal that is under way, once ctx has ended.
func (r *Relay) keepLease(ctx context.Context, q *queue, lost func()) (stop func()) {
	leasedUntil, pause, done := q.record.Due, r.Timing.Lease/4, make(chan struct{})
	timer := time.AfterFunc(pause, func() { // Most tries have ended by then.
		defer close(done)
		for ctx.Err() == nil {
			if renewed, err := r.renewLease(q.Hook); renewed != nil {
				leasedUntil = renewed.record.Due
			} else if err == nil || time.Until(leasedUntil) < pause {
				lost()
			}
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}

// hasten ends the pause of a hook whose client has changed its config, which may have mended it.
func (r *Relay) hasten(hook *Hook) {
	ctx := context.Background()
	defer r.locks.Lock(queueKey(hook.record.Key))()
	r.remembered.Remove(hook.record.Key)
	r.storeFault(untilSaved(func() (bool, error) {
		q, err := r.loadQueue(ctx, hook.record.Key)
		if err != nil || len(q.Waiting) == 0 {
			return true, err
		}
		q.Endpoint, q.Failures = hook.endpoint(), 0
		if q.Holder == "" {
			q.record.Due = time.Now()
		}
		return r.vault.Shrink(ctx, r.queueRecord(q))
	}))
}

// dropQueue deletes a hook's queue, and returns how many notifications it had.
func (r *Relay) dropQueue(ctx context.Context, hook store.Key) (dropped int, _ error) {
	defer r.remembered.Remove(hook)
	var bodies []store.Key
	err := untilSaved(func() (bool, error) {
		q, err := r.loadQueue(ctx, hook)
		bodies = nil
		if err != nil || len(q.Waiting) == 0 {
			return true, err
		}
		bodies, q.Waiting = q.bodyKeys(q.Waiting...), nil
		return r.vault.Shrink(ctx, r.queueRecord(q))
	})
	if err != nil {
		return 0, err
	}
	r.Count(Ended, len(bodies))
	return len(bodies), r.vault.Delete(ctx, bodies...)
}

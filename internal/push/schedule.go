package push

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file reads the schedule: to deliver what is due, and to tell the operator what waits.

// After reading the schedule, the relay rests at least so many times as long as that has taken.
const dispatchRest, censusRest = 4, 20

func (r *Relay) watchSchedule() {
	for rest, read := range map[time.Duration]func(context.Context) error{dispatchRest: r.dispatch, censusRest: r.takeCensus} {
		periodic.Start(r.running, 0, func(ctx context.Context) time.Duration {
			began := time.Now()
			err := read(ctx)
			if r.storeFault(err); err != nil { // The time has gone into waiting.
				return r.Timing.Poll
			}
			return max(r.Timing.Poll, rest*time.Since(began))
		})
	}
}

// storeFault logs a failure in the background, unless it is nil. It does so once a minute at most.
func (r *Relay) storeFault(err error) {
	if err != nil && r.running.Err() == nil {
		r.faultLog.Do(func() {
			r.Book.Logger.Error("notifications wait, as the store cannot be used", zap.String("event", "notifications_wait"), zap.Error(err))
		})
	}
}

// eachQueue visits each queue that is due before a time once, or all for a zero time. It passes over
// those that it cannot read.
func (r *Relay) eachQueue(ctx context.Context, before time.Time, skip func(store.Key) bool, visit func(*queue) error) error {
	seen := map[store.Key]bool{}
	return r.vault.EachDue(ctx, r.schedule, before, skip, func(record sealed.Record) error {
		q, err := readQueue(record)
		if r.storeFault(err); err != nil || seen[record.Key] {
			return nil
		}
		seen[record.Key] = true
		return visit(q)
	})
}

// dispatch offers the queues whose pause has ended, or whose lease has lapsed.
func (r *Relay) dispatch(ctx context.Context) error {
	return r.eachQueue(ctx, time.Now(), r.lanes.has, func(q *queue) error {
		r.lanes.offer(jobFor(q))
		return nil
	})
}

// Backlog is what waits in the store, for all gateways that share it.
type Backlog struct {
	Notifications int
	// Oldest is when the oldest of them arrived, or zero.
	Oldest time.Time
}

// Backlog returns what waited a moment ago.
func (r *Relay) Backlog() Backlog { return *r.backlog.Load() }

func (r *Relay) takeCensus(ctx context.Context) error {
	var b Backlog
	err := r.eachQueue(ctx, time.Time{}, nil, func(q *queue) error {
		if first := time.UnixMilli(q.Waiting[0].At); b.Oldest.IsZero() || first.Before(b.Oldest) {
			b.Oldest = first
		}
		b.Notifications += len(q.Waiting)
		return nil
	})
	if err == nil {
		r.backlog.Store(&b)
	}
	return err
}

// Waiting is what the admin API says of one config's queue.
type Waiting struct {
	TaskID   string `json:"task_id"`
	Tenant   string `json:"tenant,omitempty"`
	ConfigID string `json:"config_id,omitempty"`
	// Endpoint is the webhook's scheme and host. The rest of its URL may be secret.
	Endpoint      string    `json:"endpoint"`
	Notifications int       `json:"notifications"`
	Oldest        time.Time `json:"oldest"`
	Failures      int       `json:"failures"`
	LastError     string    `json:"last_error,omitempty"`
	// NextTry is zero while a try is under way.
	NextTry time.Time `json:"next_try,omitzero"`
}

// EachWaiting visits a caller's queues.
func (r *Relay) EachWaiting(ctx context.Context, owned *ledger.Ledger, visit func(Waiting) error) error {
	return r.eachQueueOf(ctx, owned, func(q *queue) error {
		hook, err := r.loadHook(ctx, q.Hook)
		if hook == nil {
			return err
		}
		w := Waiting{
			TaskID: hook.TaskID, Tenant: hook.Tenant, ConfigID: hook.ConfigID, Endpoint: hook.host(), Notifications: len(q.Waiting),
			Oldest: time.UnixMilli(q.Waiting[0].At).UTC(), Failures: q.Failures, LastError: q.LastError,
		}
		if q.Holder == "" {
			w.NextTry = q.record.Due.UTC()
		}
		return visit(w)
	})
}

// Forget drops the queues of a caller that a ledger has just forgotten.
func (r *Relay) Forget(ctx context.Context, forgotten *ledger.Ledger) error {
	return r.eachQueueOf(ctx, forgotten, func(q *queue) error { return r.end(ctx, q.Hook) })
}

func (r *Relay) eachQueueOf(ctx context.Context, owned *ledger.Ledger, visit func(*queue) error) error {
	owners, err := owned.Owners(ctx)
	if err != nil {
		return err
	}
	return r.eachQueue(ctx, time.Time{}, nil, func(q *queue) error {
		if !slices.Contains(owners, q.record.Owner) {
			return nil
		}
		return visit(q)
	})
}

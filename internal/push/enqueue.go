package push

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file adds a notification to its queue, and keeps that within its bound.

// maxWaiting is the most notifications in one queue. They may take twice MaxSize together.
const maxWaiting = 1000

// tightBound limits each queue of a caller whose records take half of its room. So endpoints that are
// down do not keep it from sending.
var tightBound = bound{entries: 10, bytes: 1 << 20}

// copiesToStore counts a body as it is encrypted and encoded.
const copiesToStore = 3

// enqueue stores notifications together with some further records. It reports false if another gateway
// has changed any of them meanwhile.
func (r *Relay) enqueue(ctx context.Context, c Callback, notifications []*view.Message, further []*sealed.Record) (bool, error) {
	hook, held, size := c.Hook, c.Memory.Reservation(buffer.Response), 0
	defer held.Release()
	q, err := r.queueToChange(ctx, hook.record.Key, func(*queue) bool { return true })
	if err != nil {
		return false, err
	}
	var superseded, overflowed []entry
	for _, notification := range notifications {
		size += copiesToStore * len(notification.Bytes())
		if err := held.Resize(size); err != nil {
			return false, upstream.RequestError(err)
		}
		added := entryFor(notification, hook.Version)
		most, err := r.boundOf(ctx, hook, q.size().with(added))
		if err != nil {
			return false, err
		}
		body := notification.Bytes()
		if earlier, continues := q.predecessor(added, most); continues {
			if joined := r.join(ctx, q, earlier, notification, c.Memory); joined != nil {
				body, added, superseded = joined.Bytes(), entryFor(joined, hook.Version), append(superseded, q.remove(earlier.is)...)
			}
		}
		added = q.add(hook, added)
		trimmed, dropped := q.trim(most)
		superseded, overflowed = append(superseded, trimmed...), append(overflowed, dropped...)
		further = append(further, &sealed.Record{
			Key: q.bodyKeys(added)[0], Owner: hook.record.Owner, Index: hook.record.Index, Label: bodyLabel,
			Expires: r.deadline(added).Add(keptBeyond), Content: body,
		})
	}
	// Taking the lease with this write spares the first try one of its own.
	leases := !q.record.Due.After(time.Now()) && r.running.Err() == nil
	if leases {
		r.lease(q)
	} else if q.record.Due.IsZero() {
		q.record.Due = time.Now()
	}
	if saved, err := r.vault.Save(ctx, append(further, r.queueRecord(q))...); !saved {
		return false, err
	}
	r.remember(q)
	if leases {
		r.lanes.offer(jobFor(q))
	}
	r.discard(ctx, hook, q, Superseded, superseded)
	r.discard(ctx, hook, q, Overflowed, overflowed)
	return true, nil
}

func (r *Relay) boundOf(ctx context.Context, hook *Hook, size bound) (bound, error) {
	if !tightBound.holds(size) {
		if hasRoom, err := r.Book.HasSealedRoom(ctx, hook.record.Owner, r.Book.MaxTasks/2); !hasRoom {
			return tightBound, err
		}
	}
	return bound{maxWaiting, 2 * r.MaxSize}, nil
}

// discard tells of notifications that have left a queue undelivered, and deletes their bodies.
func (r *Relay) discard(ctx context.Context, hook *Hook, q *queue, why Outcome, entries []entry) {
	if len(entries) == 0 {
		return
	}
	r.Count(why, len(entries))
	level := zap.ErrorLevel
	if why == Superseded {
		level = zap.DebugLevel
	}
	r.log(hook).Log(level, "notifications are given up", zap.String("outcome", string(why)), zap.Int("notifications", len(entries)))
	_ = r.vault.Delete(ctx, q.bodyKeys(entries...)...) // or else they expire
}

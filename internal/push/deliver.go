package push

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file tries the first notification of a queue, and notes how that has gone.

const (
	// maxRejections is how often an endpoint may call a notification bad before that makes way for a later one.
	maxRejections = 5
	// copiesToLoad counts a body as it is stored, decrypted and edited.
	copiesToLoad = 3
	// A body up to smallBody is read together with its hook, before the memory for it is reserved.
	smallBody    = 16 << 10
	maxErrorText = 300
)

var errBodyLost = errors.New("the store no longer has the notification")

// delivery is one try.
type delivery struct {
	*Relay
	hook   *Hook
	caller authn.Caller
	// queue is as it was when the try began, and first is its notification.
	queue *queue
	first entry
	// body is the record of a small one, which is deleted together with its entry.
	body *sealed.Record
	held buffer.Reservation
}

// deliverNext does one job. If the store fails, the queue stays on the schedule.
func (r *Relay) deliverNext(j job) result {
	if r.running.Err() != nil {
		r.putOff(j.hook, 0) // for the next config
		return result{}
	}
	d, err := r.begin(j)
	if d == nil {
		r.storeFault(err)
		return result{}
	}
	memory := r.Budget.YieldingAccount(d.hook.QuotaKey)
	d.held = memory.Reservation(buffer.Response)
	defer d.held.Release()
	failure := d.try()
	// What the gateway itself lacks counts as a failure only once the notification is late.
	if (errors.Is(failure, ErrNoCard) || errors.Is(failure, buffer.ErrNoRoom)) && time.Since(time.UnixMilli(d.first.At)) < r.Timing.Timeout {
		r.putOff(j.hook, r.Timing.Poll)
		return result{}
	}
	q, err := d.settle(failure)
	r.storeFault(err)
	return result{delivered: failure == nil, failed: failure != nil, hasMore: q != nil && len(q.Waiting) > 0 && q.Holder == r.name}
}

// begin takes the lease of a job's queue. It returns nil if there is nothing to deliver.
func (r *Relay) begin(j job) (*delivery, error) {
	q, err := r.leasedQueue(j.hook)
	if q == nil {
		return nil, err
	}
	ctx, d, keys := context.Background(), &delivery{Relay: r, queue: q, first: q.Waiting[0]}, []store.Key{j.hook}
	if d.first.Size <= smallBody {
		keys = append(keys, q.bodyKeys(d.first)...)
	}
	records, err := r.vault.Lookup(ctx, keys...)
	if err != nil {
		return nil, err
	} else if len(records) > 1 {
		d.body = &records[1]
	}
	d.hook, err = readHook(records[0])
	if err != nil {
		return nil, err
	} else if d.hook == nil {
		return nil, r.end(ctx, j.hook)
	}
	d.caller, err = r.Restore(d.hook.Caller)
	if err != nil {
		return nil, r.endForCaller(ctx, d.hook, err)
	}
	return d, nil
}

// endForCaller drops the queue of a caller that is no longer let in.
func (r *Relay) endForCaller(ctx context.Context, hook *Hook, why error) error {
	dropped, err := r.dropQueue(ctx, hook.record.Key)
	if dropped > 0 {
		r.log(hook).Info("notifications are given up", zap.String("event", "notifications_given_up"), zap.String("outcome", string(Ended)), zap.Int("notifications", dropped), zap.Error(why))
	}
	return err
}

// try sends the notification. It keeps the lease meanwhile, and stops if that is lost.
func (d *delivery) try() error {
	ctx, cancel := context.WithTimeout(context.Background(), d.Timing.Timeout)
	defer d.keepLease(ctx, d.queue, cancel)()
	defer cancel()

	body, err := d.load(ctx)
	if err == nil {
		err = d.held.Resize(len(body))
	}
	if err != nil {
		return err
	}
	return d.sender.send(ctx, d.hook, d.queue.id(d.first), d.first.Version, body)
}

// load returns the body to send.
func (d *delivery) load(ctx context.Context) ([]byte, error) {
	if err := d.held.Resize(copiesToLoad * d.first.Size); err != nil {
		return nil, err
	}
	record := d.body
	if record == nil {
		records, err := d.vault.Lookup(ctx, d.queue.bodyKeys(d.first)...)
		if err != nil {
			return nil, err
		}
		record = &records[0]
	}
	if record.Label == "" {
		return nil, errBodyLost
	} else if err := checkLabel(*record, bodyLabel); err != nil || d.Edit == nil {
		return record.Content, err
	}
	notification := view.Response(d.first.Version.Traits().NotificationForm, view.EventResult, record.Content)
	defer notification.Release()
	if err := d.Edit(d.hook, &d.caller, notification); err != nil || !notification.Edited() {
		return record.Content, err
	}
	return notification.AppendEdited(make([]byte, 0, notification.EditedSize())), nil
}

// settle notes how the try has gone, and returns the queue as it is then, or nil.
func (d *delivery) settle(failure error) (*queue, error) {
	var givenUp []entry
	why, hasFailed := Expired, failure != nil && !errors.Is(failure, errBodyLost)
	q, err := d.changeQueue(d.queue.Hook, func(q *queue) (obsolete *sealed.Record) {
		givenUp = nil
		switch {
		case q.Name != d.queue.Name: // It has been dropped and begun anew.
		case hasFailed:
			why, givenUp = d.noteFailure(q, failure)
			return nil
		case failure != nil:
			givenUp = q.remove(d.first.is)
		case q.remove(d.first.is) != nil:
			obsolete = d.body
			fallthrough
		default:
			q.Failures, q.LastError = 0, ""
		}
		if d.lease(q); d.running.Err() != nil { // The next config goes on.
			q.release(time.Now())
		}
		return obsolete
	})
	if failure == nil && d.body == nil && q != nil {
		_ = d.vault.Delete(context.Background(), d.queue.bodyKeys(d.first)...) // or else it expires
	}
	if failure == nil {
		d.Count(Delivered, 1)
	} else if hasFailed {
		d.Count(Failed, 1)
		log := d.log(d.hook).With(zap.String("notification_id", d.queue.id(d.first)), zap.Int("failures", d.queue.Failures+1))
		if q != nil && len(q.Waiting) > 0 {
			log = log.With(zap.Int("waiting", len(q.Waiting)), zap.Duration("next_try_in", time.Until(q.record.Due)))
		}
		log.Warn("a notification was not delivered", zap.String("event", "notification_not_delivered"), zap.Error(failure))
	}
	if q != nil {
		d.discard(context.Background(), d.hook, q, why, givenUp)
	}
	return q, err
}

// noteFailure gives up the lease until the next try, and takes out the notifications that get no further one.
func (d *delivery) noteFailure(q *queue, failure error) (Outcome, []entry) {
	now, answer := time.Now(), new(statusError)
	errors.As(failure, &answer)
	q.LastError = wire.Clip(failure.Error(), maxErrorText)
	q.Failures++
	if answer.rejectsBody() && q.Waiting[0].is(d.first) {
		q.Rejections++
	}
	if q.Rejections >= maxRejections && len(q.Waiting) > 1 && answer.retryAfter == 0 {
		q.Failures = 0
		q.release(now)
		return Rejected, q.remove(d.first.is)
	}

	// The pause doubles at every other failure. Chance spreads the queues of an endpoint that comes back.
	pause := float64(d.Timing.FirstPause) * math.Pow(math.Sqrt2, float64(q.Failures-1))
	pause = min(pause, float64(d.Timing.LongestPause)) * (1 - rand.Float64()/4) //nolint:gosec // no secret
	expired := q.remove(func(e entry) bool { return !d.deadline(e).After(now) })
	if len(q.Waiting) > 0 {
		// The oldest notification gets a last try at its deadline. Retry-After may put that off until the newest one's.
		first, last := d.deadline(q.Waiting[0]).Sub(now), d.deadline(q.Waiting[len(q.Waiting)-1]).Sub(now)
		q.release(now.Add(max(min(time.Duration(pause), first), min(answer.retryAfter, last))))
	}
	return Expired, expired
}

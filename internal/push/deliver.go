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
	// copiesToSend counts a body as it is stored, decrypted and edited.
	copiesToSend = 3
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
	body  sealed.Record
}

// deliverNext does one job. If the store fails, the queue stays on the schedule.
func (r *Relay) deliverNext(j job) result {
	d, err := r.begin(j)
	if d == nil {
		r.storeFault(err)
		return result{}
	}
	failure := d.try()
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
		d.body = records[1]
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
		r.log(hook).Info("notifications are given up", zap.String("outcome", string(Ended)), zap.Int("notifications", dropped), zap.Error(why))
	}
	return err
}

// try sends the notification. It keeps the lease meanwhile, and stops if that is lost.
func (d *delivery) try() error {
	ctx, cancel := context.WithTimeout(context.Background(), d.Timing.Timeout)
	defer d.keepLease(ctx, d.queue, cancel)()
	defer cancel()

	memory := d.Budget.Account(d.hook.QuotaKey)
	held := memory.Reservation(buffer.Response)
	defer held.Release()
	if err := held.Resize(copiesToSend * d.first.Size); err != nil {
		return err
	}
	if d.first.Size > smallBody {
		records, err := d.vault.Lookup(ctx, d.queue.bodyKeys(d.first)...)
		if err != nil {
			return err
		}
		d.body = records[0]
	}
	if d.body.Label == "" {
		return errBodyLost
	} else if err := checkLabel(d.body, bodyLabel); err != nil {
		return err
	}
	body, err := d.edited()
	if err != nil {
		return err
	}
	return d.sender.send(ctx, d.hook, d.queue.id(d.first), body)
}

func (d *delivery) edited() ([]byte, error) {
	if d.Edit == nil {
		return d.body.Content, nil
	}
	notification := view.Response(d.hook.Version.Traits().NotificationForm, view.EventResult, d.body.Content)
	defer notification.Release()
	if err := d.Edit(d.hook, &d.caller, notification); err != nil || !notification.Edited() {
		return d.body.Content, err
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
			obsolete = &d.body
			fallthrough
		default:
			q.Failures, q.LastError = 0, ""
		}
		if d.lease(q); d.running.Err() != nil { // The next config goes on.
			q.Holder, q.record.Due = "", time.Now()
		}
		return obsolete
	})
	if failure == nil {
		d.Count(Delivered, 1)
	} else if hasFailed {
		d.Count(Failed, 1)
		log := d.log(d.hook).With(zap.String("notification_id", d.queue.id(d.first)), zap.Int("failures", d.queue.Failures+1))
		if q != nil && len(q.Waiting) > 0 {
			log = log.With(zap.Int("waiting", len(q.Waiting)), zap.Duration("next_try_in", time.Until(q.record.Due)))
		}
		log.Warn("a notification was not delivered", zap.Error(failure))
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
	q.Holder, q.LastError = "", wire.Clip(failure.Error(), maxErrorText)
	q.Failures++
	if answer.rejectsBody() && q.Waiting[0].is(d.first) {
		q.Rejections++
	}
	if q.Rejections >= maxRejections && len(q.Waiting) > 1 && answer.retryAfter == 0 {
		q.Failures, q.record.Due = 0, now
		return Rejected, q.remove(d.first.is)
	}

	// The pause doubles at every other failure. Chance spreads the queues of an endpoint that comes back.
	pause := float64(d.Timing.FirstPause) * math.Pow(math.Sqrt2, float64(q.Failures-1))
	pause = min(pause, float64(d.Timing.LongestPause)) * (1 - rand.Float64()/4) //nolint:gosec // no secret
	q.record.Due = now.Add(time.Duration(pause))
	notBefore := now.Add(answer.retryAfter)
	expired := q.remove(func(e entry) bool { return !d.deadline(e).After(notBefore) })
	if len(q.Waiting) > 0 && q.record.Due.After(d.deadline(q.Waiting[0])) { // which gets a last try then
		q.record.Due = d.deadline(q.Waiting[0])
	}
	if q.record.Due.Before(notBefore) {
		q.record.Due = notBefore
	}
	return Expired, expired
}

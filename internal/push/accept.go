package push

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file takes a notification from the agent, and adds it to its queue.

// maxWaiting is the most notifications in one queue. They may take twice MaxSize together.
const maxWaiting = 1000

// tightBound limits each queue of a caller whose records take half of its room. So endpoints that are
// down do not keep it from sending.
var tightBound = bound{entries: 10, bytes: 1 << 20}

// Take is given a message, which is valid until it returns.
type Take = func(*view.Message) *protocol.Error

// Callback is one request of the agent's.
type Callback struct {
	Hook   *Hook
	Body   []byte
	Memory *buffer.Account
	// FetchTask asks the agent for a task, and gives that to take if it gets it.
	FetchTask func(id string, take Take)
	// Screen gives a notification to take as the client may have it, or refuses it.
	Screen func(notification *view.Message, take Take) *protocol.Error
}

// NoSuchCallback returns the error for a callback whose hook does not exist.
func NoSuchCallback() *protocol.Error {
	return &protocol.Error{Reason: protocol.Unauthorized, HTTPStatus: http.StatusNotFound, Message: "no push notification config has this callback; it may have been deleted"}
}

func notItsTask() *protocol.Error {
	return protocol.Errorf(protocol.Unauthorized, "this callback is for another task")
}

// Accept returns nil once the notification is stored, or if the client's version has no place for it.
func (r *Relay) Accept(ctx context.Context, c Callback) *protocol.Error {
	r.silence.broken.Store(true)
	sent := readNotification(c.Body)
	defer sent.Release()
	taskID, refusal := c.Hook.taskOf(sent)
	if refusal != nil {
		return refusal
	}
	fetched := c.Memory.Buffer(buffer.Response, r.MaxSize)
	defer fetched.Release()
	if c.Hook.Version.Traits().NotifiesWithTask && r.fetchSettled(c, sent, &fetched) {
		sent = view.Response(view.Tagged03, view.EventResult, fetched.Bytes())
		defer sent.Release()
	}

	defer r.locks.lock(queueKey(c.Hook.record.Key))()
	err := untilSaved(func() (saved bool, _ error) {
		out := c.Memory.Buffer(buffer.Response, r.MaxSize)
		defer out.Release()
		shaped, keptTask, err := r.shape(ctx, c.Hook, sent, &out)
		if shaped == nil {
			return true, err
		}
		defer shaped.Release()
		refusal := c.Screen(shaped, func(screened *view.Message) *protocol.Error {
			err = r.bind(ctx, c.Hook, taskID)
			if err == nil {
				saved, err = r.enqueue(ctx, c, screened, keptTask)
			}
			return Failure(cmp.Or(err, conflictUnless(saved)))
		})
		if refusal != nil && !refusal.CausedBy(errContended) {
			return false, refusal
		}
		return refusal == nil, nil
	})
	if errors.Is(err, errEnded) {
		return NoSuchCallback()
	}
	return Failure(err)
}

func conflictUnless(saved bool) error {
	if saved {
		return nil
	}
	return errContended
}

// taskOf returns the task that a notification is about, which is "" for a Message without one. It refuses
// any other than the hook's.
func (h *Hook) taskOf(notification *view.Message) (string, *protocol.Error) {
	event, named := notification.Event(), notification.IDs().Tasks
	if event.Kind == view.NoEvent {
		notification.Root().Fail("must be a task, a message or an update")
	}
	if refusal := upstream.RequestError(notification.Err()); refusal != nil {
		return "", refusal
	}
	taskID := cmp.Or(h.TaskID, cmp.Or(named...))
	switch {
	case event.Kind == view.UnknownEvent && len(named) == 0 && h.TaskID != "": // Its ids may be anywhere, and are screened.
	case len(named) == 0 && (event.Kind != view.MessageEvent || h.TaskID != ""),
		len(named) > 0 && h.HasNoTask,
		slices.ContainsFunc(named, func(id string) bool { return !uuidtext.Same(id, taskID) }):
		return "", notItsTask()
	}
	return taskID, nil
}

// bind gives a hook the task of a callback that has come before the answer to its send. It also renews the hook.
func (r *Relay) bind(ctx context.Context, hook *Hook, taskID string) error {
	if taskID == "" || hook.TaskID != "" && !r.needsRenewal(hook) {
		return nil
	}
	return r.attach(ctx, hook.record.Key, Task{hook.Tenant, taskID}, func(_ *roster, current *Hook) error {
		if current.HasNoTask || current.TaskID != "" && !uuidtext.Same(current.TaskID, taskID) {
			return notItsTask()
		}
		return nil
	})
}

// copiesToStore counts a body as it is encrypted and encoded.
const copiesToStore = 3

// enqueue stores a notification, together with a further record unless that is nil. It reports false
// if another gateway has changed either meanwhile.
func (r *Relay) enqueue(ctx context.Context, c Callback, notification *view.Message, further *sealed.Record) (bool, error) {
	hook, held := c.Hook, c.Memory.Reservation(buffer.Response)
	defer held.Release()
	if err := held.Resize(copiesToStore * len(notification.Bytes())); err != nil {
		return false, upstream.RequestError(err)
	}
	q, err := r.queueToChange(ctx, hook.record.Key, func(*queue) bool { return true })
	if err != nil {
		return false, err
	}
	added := q.add(hook, entryFor(notification))
	most, err := r.boundOf(ctx, q)
	if err != nil {
		return false, err
	}
	superseded, overflowed := q.trim(most)
	// Taking the lease with this write spares the first try one of its own.
	leases := !q.record.Due.After(time.Now()) && r.running.Err() == nil
	if leases {
		r.lease(q)
	} else if q.record.Due.IsZero() {
		q.record.Due = time.Now()
	}
	records := []*sealed.Record{r.queueRecord(q), {
		Key: q.bodyKeys(added)[0], Owner: hook.record.Owner, Index: hook.record.Index, Label: bodyLabel,
		Expires: r.deadline(added).Add(keptBeyond), Content: notification.Bytes(),
	}}
	if further != nil {
		records = append(records, further)
	}
	if saved, err := r.vault.Save(ctx, records...); !saved {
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

func (r *Relay) boundOf(ctx context.Context, q *queue) (bound, error) {
	if !tightBound.holds(q.size()) {
		if hasRoom, err := r.Book.HasSealedRoom(ctx, q.record.Owner, r.Book.MaxTasks/2); !hasRoom {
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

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
	Hook *Hook
	// Copy is the value of CopyParameter.
	Copy   string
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

// AwaitRoom waits until a callback of a size may be read. An agent does not try again, so large callbacks
// take turns, where they would otherwise be refused for lack of memory. done ends the turn.
func (r *Relay) AwaitRoom(ctx context.Context, size int64) (done func(), _ error) {
	if size <= smallBody || size > int64(r.MaxSize) {
		return func() {}, nil
	}
	return func() { r.arriving.Release(size) }, r.arriving.Acquire(ctx, size)
}

// Accept returns nil once the notification is stored, or if the client's version has no place for it.
func (r *Relay) Accept(ctx context.Context, c Callback) *protocol.Error {
	r.silence.broken.Store(true)
	refusal := r.accept(ctx, c)
	if !refusal.CausedBy(buffer.ErrNoRoom) {
		return refusal
	}
	// Even a small update may need much memory, for its whole task. Such callbacks wait for it one at a time.
	deadline := time.Now().Add(r.Timing.Timeout)
	r.lackingMemory.Lock()
	defer r.lackingMemory.Unlock()
	for {
		refusal = r.accept(ctx, c)
		if !refusal.CausedBy(buffer.ErrNoRoom) || time.Now().After(deadline) {
			return refusal
		}
		time.Sleep(memoryPause)
	}
}

const memoryPause = 50 * time.Millisecond

func (r *Relay) accept(ctx context.Context, c Callback) *protocol.Error {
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
	err := untilSaved(func() (bool, error) { return r.store(ctx, c, sent, taskID) })
	if errors.Is(err, errEnded) {
		return NoSuchCallback()
	}
	return Failure(err)
}

// store makes one attempt to store a notification. It reports false if another gateway has been quicker.
func (r *Relay) store(ctx context.Context, c Callback, sent *view.Message, taskID string) (saved bool, _ error) {
	out := c.Memory.Buffer(buffer.Response, r.MaxSize)
	defer out.Release()
	shaped, further, err := r.shape(ctx, c.Hook, sent, &out)
	if shaped == nil {
		return true, err
	}
	defer shaped.Release()
	isLast := view.Terminal(sent.Event().Status().State)
	refusal := c.Screen(shaped, func(screened *view.Message) *protocol.Error {
		if err := r.bind(ctx, c.Hook, taskID, isLast); err != nil {
			return Failure(err)
		}
		if c.Hook.Copies.Exist {
			isRepeat, noted, err := r.noteCopy(ctx, c)
			if isRepeat || err != nil {
				saved = isRepeat
				return Failure(err)
			}
			further = append(further, noted)
		}
		saved, err = r.enqueue(ctx, c, screened, further)
		return Failure(err)
	})
	if refusal != nil {
		return false, refusal
	}
	return saved, nil
}

func (h *Hook) hasNoTask() bool { return h.IsOver && h.TaskID == "" }

// taskOf returns the task that a notification is about, which is "" for a Message to a hook without one. It
// refuses any other than the hook's.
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
	case len(named) == 0 && event.Kind != view.MessageEvent,
		len(named) > 0 && h.hasNoTask(),
		slices.ContainsFunc(named, func(id string) bool { return !uuidtext.Same(id, taskID) }):
		return "", notItsTask()
	}
	return taskID, nil
}

// bind gives a hook the task of a callback that has come before the answer to its send. It also renews the
// hook, or cuts its life short with the task's last state.
func (r *Relay) bind(ctx context.Context, hook *Hook, taskID string, isLast bool) error {
	if taskID == "" || hook.TaskID != "" && !r.needsRenewal(hook) && (hook.IsOver || !isLast) {
		return nil
	}
	return r.attach(ctx, hook.record.Key, Task{hook.Tenant, taskID}, func(_ *roster, current *Hook) error {
		if current.hasNoTask() || current.TaskID != "" && !uuidtext.Same(current.TaskID, taskID) {
			return notItsTask()
		}
		current.IsOver = current.IsOver || isLast
		return nil
	})
}

// copiesToStore counts a body as it is encrypted and encoded.
const copiesToStore = 3

// enqueue stores a notification together with some further records. It reports false if another gateway
// has changed any of them meanwhile.
func (r *Relay) enqueue(ctx context.Context, c Callback, notification *view.Message, further []*sealed.Record) (bool, error) {
	hook, held := c.Hook, c.Memory.Reservation(buffer.Response)
	defer held.Release()
	if err := held.Resize(copiesToStore * len(notification.Bytes())); err != nil {
		return false, upstream.RequestError(err)
	}
	q, err := r.queueToChange(ctx, hook.record.Key, func(*queue) bool { return true })
	if err != nil {
		return false, err
	}
	added := entryFor(notification, hook.Version)
	most, err := r.boundOf(ctx, hook, q.size().with(added))
	if err != nil {
		return false, err
	}
	var superseded []entry
	if earlier, continues := q.predecessor(added); continues && len(q.Waiting) >= min(most.entries, joinFrom) {
		out := c.Memory.Buffer(buffer.Response, r.MaxSize)
		defer out.Release()
		if joined := r.join(ctx, q, earlier, notification, &out); joined != nil {
			defer joined.Release()
			notification, added, superseded = joined, entryFor(joined, hook.Version), q.remove(earlier.is)
		}
	}
	added = q.add(hook, added)
	trimmed, overflowed := q.trim(most)
	superseded = append(superseded, trimmed...)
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
	if saved, err := r.vault.Save(ctx, append(records, further...)...); !saved {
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

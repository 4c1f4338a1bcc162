package push

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file takes a notification from the agent, and checks that it is about its hook's task.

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
	// Screen gives take what the client may have of a notification, or refuses it. Unless held is nil, it may keep
	// some of that back in there, and give take what it has kept before. For that the notification may be nil.
	Screen func(notification *view.Message, held *Held, take Take) *protocol.Error
	// HoldsBack says that Screen has a use for held.
	HoldsBack bool
	// OnStored is given what the latest Screen has given, once that is stored.
	OnStored func([]*view.Message)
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

	defer r.locks.Lock(queueKey(c.Hook.record.Key))()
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
	s, err := r.screen(ctx, c, shaped)
	defer s.release()
	if err != nil {
		return false, err
	}
	if err := r.bind(ctx, c.Hook, taskID, view.Terminal(sent.Event().Status().State)); err != nil {
		return false, err
	}
	if c.Hook.Copies.Exist {
		isRepeat, noted, err := r.noteCopy(ctx, c)
		if isRepeat || err != nil {
			return isRepeat, err
		}
		further = append(further, noted)
	}
	return r.storeScreened(ctx, c, s, further)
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

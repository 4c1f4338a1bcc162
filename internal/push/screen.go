package push

import (
	"bytes"
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file has a notification screened before it is stored. A value may be split over several, so guards
// can hold one back until the next has come. What they hold is stored together with what they let pass.

// Held is what guards keep from one of a hook's callbacks to the next.
type Held struct {
	State []byte
	// Due is when to screen again if no callback has come, or zero.
	Due time.Time
	// IsOver tells the guards that the hook's task has ended before this notification.
	IsOver bool
}

// screened is what has come of a notification.
type screened struct {
	notifications []*view.Message
	memory        buffer.Reservation
	// held is nil unless guards hold back, and record is then where it is stored.
	held   *Held
	record sealed.Record
}

// screen takes a notification, or nil. Its result must be released, also after an error.
func (r *Relay) screen(ctx context.Context, c Callback, notification *view.Message) (*screened, error) {
	s := &screened{memory: c.Memory.Reservation(buffer.Response)}
	// A client of 0.3 gets the whole task each time, in which guards see all chunks together.
	if c.HoldsBack && !c.Hook.Version.Traits().NotifiesWithTask {
		records, err := r.vault.Lookup(ctx, heldKey(c.Hook.record.Key))
		if err == nil && records[0].Label != "" {
			err = checkLabel(records[0], heldLabel)
		}
		if err != nil {
			return s, err
		}
		s.held, s.record = &Held{State: records[0].Content, IsOver: c.Hook.IsOver}, records[0]
	}
	size := 0
	refusal := c.Screen(notification, s.held, func(passed *view.Message) *protocol.Error {
		if passed != notification { // which is valid only for now
			size += len(passed.Bytes())
			if err := s.memory.Resize(size); err != nil {
				return upstream.RequestError(err)
			}
			passed = passed.With(bytes.Clone(passed.Bytes()))
		}
		s.notifications = append(s.notifications, passed)
		return nil
	})
	if refusal != nil {
		return s, refusal
	}
	return s, nil
}

func (s *screened) release() { s.memory.Release() }

// storeScreened reports false if another gateway has changed any of the records meanwhile.
func (r *Relay) storeScreened(ctx context.Context, c Callback, s *screened, further []*sealed.Record) (saved bool, err error) {
	if s.held != nil && (s.held.State != nil || s.record.Label != "") {
		record, hook := &s.record, c.Hook.record
		record.Owner, record.Index, record.Label, record.Content, record.Expires = hook.Owner, hook.Index, "", s.held.State, r.expiry(false)
		if s.held.State != nil {
			record.Label = heldLabel
		}
		further = append(further, record)
	}
	switch {
	case len(s.notifications) > 0:
		saved, err = r.enqueue(ctx, c, s.notifications, further)
	case len(further) > 0:
		saved, err = r.vault.Save(ctx, further...)
	default:
		saved = true
	}
	if saved {
		c.OnStored(s.notifications)
	}
	if saved && s.held != nil {
		r.releaseAt(s.held.Due, c)
	}
	return saved, err
}

// releaseAt screens again at a time, unless that is zero or another callback comes first. If the
// gateway stops before that, the hook's next callback takes what is held.
func (r *Relay) releaseAt(due time.Time, c Callback) {
	key := c.Hook.record.Key
	if earlier, exists := r.releases.LoadAndDelete(key); exists {
		earlier.(*time.Timer).Stop()
	}
	if due.IsZero() {
		return
	}
	c.Body = nil
	r.releases.Store(key, time.AfterFunc(time.Until(due), func() {
		defer r.locks.Lock(queueKey(key))()
		r.releaseAt(time.Time{}, c)
		if err := untilSaved(func() (bool, error) { return r.releaseHeld(context.WithoutCancel(r.running), c) }); err != nil {
			r.faultLog.Do(func() {
				r.Book.Logger.Error("a notification that a guard holds back waits for the next one", zap.String("event", "notification_held"), zap.Error(err))
			})
		}
	}))
}

func (r *Relay) releaseHeld(ctx context.Context, c Callback) (saved bool, _ error) {
	if hook, err := r.loadHook(ctx, c.Hook.record.Key); hook == nil {
		return true, err
	}
	s, err := r.screen(ctx, c, nil)
	defer s.release()
	if err != nil {
		return false, err
	}
	return r.storeScreened(ctx, c, s, nil)
}

package push

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// This file stores a hook before the agent gets its config, and settles it by the agent's answer.

// MaxConfigs is the most push configs that one task may have.
const MaxConfigs = 10

// ErrTooManyConfigs is the error for a task that has MaxConfigs.
var ErrTooManyConfigs = errors.New("the task has too many push notification configs")

// errEnded is the error for a hook that has been deleted meanwhile.
var errEnded = errors.New("the push config has been deleted")

// Registration is a hook whose config is on its way to the agent.
type Registration struct {
	Hook  *Hook
	relay *Relay
	// inSend says that the config is part of a send.
	inSend bool
	// replaced is the hook as it was before, or nil for a new one.
	replaced *Hook
	// sent is the enrolment's Pending. It also numbers this copy of the config.
	sent int64
}

// Register stores a hook as a caller's. A config that replaces another keeps that one's hook, and so
// its callback and the notifications that wait.
func (r *Relay) Register(ctx context.Context, owned *ledger.Ledger, hook Hook, inSend bool) (*Registration, error) {
	records, err := owned.Sealed(ctx)
	if err != nil {
		return nil, err
	}
	if hasRoom, err := owned.HasSealedRoom(ctx, r.Book.MaxTasks); err != nil {
		return nil, err
	} else if !hasRoom {
		return nil, protocol.Errorf(protocol.RateLimited, "this caller has as many push notification configs and waiting notifications as the gateway stores").
			Because(errors.New("a caller's encrypted records may take max_tasks KiB")).Retry(time.Minute, "")
	}
	hook.Secret = SecretMark + rand.Text()
	hook.record = sealed.Record{Key: r.hookKey(hook.Secret), Owner: records.Owner, Index: records.Index}
	registration := &Registration{Hook: &hook, relay: r, inSend: inSend, sent: time.Now().UnixNano()}
	if hook.TaskID == "" {
		_, err = r.vault.Save(ctx, r.renewed(&hook)) // nobody else has this key
		return registration, err
	}
	err = r.editRoster(ctx, hook.task(), func(ro *roster) (*Hook, error) { return registration.enrol(ctx, ro, hook) })
	if err == nil && registration.replaced != nil && registration.replaced.Webhook != hook.Webhook {
		r.hasten(registration.Hook)
	}
	return registration, err
}

func (h *Hook) task() Task { return Task{h.Tenant, h.TaskID} }

func (g *Registration) enrol(ctx context.Context, ro *roster, hook Hook) (*Hook, error) {
	g.Hook, g.replaced = &hook, nil
	// Another caller's config under the same id stays until the agent has taken this one.
	unnamed, isAnothersID := unnamedKey(&hook.Webhook), false
	for _, e := range slices.Clone(ro.Hooks) {
		if !slices.Contains(e.IDs, hook.ConfigID) && (hook.ConfigID != "" || e.Unnamed != unnamed) {
			continue
		}
		switch same, err := g.relay.loadHook(ctx, e.Hook); {
		case err != nil:
			return nil, err
		case same == nil:
			ro.remove(hasHook(e.Hook))
		case same.record.Owner == hook.record.Owner:
			g.replaced = same
		default:
			isAnothersID = hook.ConfigID != ""
		}
	}
	if g.replaced != nil {
		hook.Secret, hook.record, hook.IsOver = g.replaced.Secret, g.replaced.record, g.replaced.IsOver
		hook.Copies.Exist = g.replaced.Copies.Exist || hook.ConfigID == ""
	}
	// A further copy counts as a config, but never ends a conversation that has one in each turn.
	if (g.replaced == nil || hook.ConfigID == "" && !g.inSend) && ro.configs() >= MaxConfigs {
		return nil, ErrTooManyConfigs
	}
	e := ro.enrol(&hook)
	e.Pending = g.sent
	if !isAnothersID {
		ro.name(e, hook.ConfigID)
	}
	return &hook, nil
}

// NeedsTask reports whether the hook has yet to be given its task as it stands, with [Registration.KeepTask].
func (g *Registration) NeedsTask() bool {
	hook := g.Hook
	return hook.TaskID != "" && hook.Version.Traits().NotifiesWithTask && (g.replaced == nil || g.replaced.Version != hook.Version)
}

// CallbackURL returns the URL that the agent gets.
func (g *Registration) CallbackURL() string {
	address := g.relay.CallbackURL.String() + CallbackPath + "?" + authn.CallbackParameter + "=" + g.Hook.Secret
	if g.Hook.Copies.Exist {
		address += "&" + CopyParameter + "=" + strconv.FormatInt(g.sent, 36)
	}
	return address
}

// Confirm says that the agent has taken the config, for a task and under an id that may be unknown.
func (g *Registration) Confirm(ctx context.Context, taskID, configID string) error {
	r, key := g.relay, g.Hook.record.Key
	return r.attach(ctx, key, Task{g.Hook.Tenant, taskID}, func(ro *roster, hook *Hook) error {
		e := ro.enrol(hook)
		ro.name(e, cmp.Or(configID, hook.ConfigID))
		e.Pending = 0
		if hook.TaskID == "" || uuidtext.Same(hook.TaskID, taskID) {
			return nil
		}
		hook.IsOver = false // The answer counts for more than a callback that has come before it.
		_, err := r.dropQueue(ctx, key)
		return cmp.Or(err, r.vault.Delete(ctx, taskKey(key)))
	})
}

// attach puts a hook on a task's roster, and renews both if that is due. edit sees the hook before that.
func (r *Relay) attach(ctx context.Context, key store.Key, task Task, edit func(*roster, *Hook) error) error {
	return r.editRoster(ctx, task, func(ro *roster) (*Hook, error) {
		hook, err := r.loadHook(ctx, key)
		if hook == nil {
			return nil, cmp.Or(err, errEnded)
		}
		wasOver := hook.IsOver
		if hook.TaskID == "" {
			ro.name(ro.enrol(hook), hook.ConfigID)
		}
		if err := edit(ro, hook); err != nil {
			return nil, err
		}
		ro.enrol(hook)
		if hook.TaskID == task.ID && hook.IsOver == wasOver && !r.needsRenewal(hook) {
			return nil, nil
		}
		hook.TaskID = task.ID
		return hook, nil
	})
}

// ConfirmWithoutTask says that the agent has answered a send with a Message, and made no task. It may
// still post that Message.
func (g *Registration) ConfirmWithoutTask(ctx context.Context) error {
	r := g.relay
	return untilSaved(func() (bool, error) {
		hook, err := r.loadHook(ctx, g.Hook.record.Key)
		if hook == nil || hook.TaskID != "" {
			return true, err
		}
		hook.IsOver = true
		return r.vault.Shrink(ctx, r.renewed(hook))
	})
}

// Withdraw says that the agent has not taken the config.
func (g *Registration) Withdraw(ctx context.Context) error {
	r, key := g.relay, g.Hook.record.Key
	if g.Hook.TaskID == "" {
		return r.end(ctx, key)
	}
	return r.editRoster(ctx, g.Hook.task(), func(ro *roster) (*Hook, error) {
		e := ro.find(hasHook(key))
		if e == nil || e.Pending != g.sent { // Another call has set or deleted the config since.
			return nil, nil
		} else if g.replaced == nil {
			ro.remove(hasHook(key))
			return nil, nil
		}
		current, err := r.loadHook(ctx, key)
		if current == nil {
			return nil, err
		}
		restored := *g.replaced
		restored.record, e.Pending = current.record, 0
		return &restored, nil
	})
}

// Recognize returns the hook behind a config that the agent has returned for a task, and learns that
// config's id. It returns nil if the hook has ended, or is another task's.
func (r *Relay) Recognize(ctx context.Context, task Task, secret, configID string) (*Hook, error) {
	hook, err := r.Find(ctx, secret)
	isForeign := func(h *Hook) bool {
		return h.Tenant != task.Tenant || h.TaskID != "" && !uuidtext.Same(h.TaskID, task.ID)
	}
	if hook == nil || isForeign(hook) {
		return nil, err
	}
	err = r.attach(ctx, hook.record.Key, Task{task.Tenant, cmp.Or(hook.TaskID, task.ID)}, func(ro *roster, current *Hook) error {
		if isForeign(current) {
			return errEnded
		}
		ro.name(ro.enrol(current), configID)
		return nil
	})
	if errors.Is(err, errEnded) {
		return nil, nil
	}
	return hook, err
}

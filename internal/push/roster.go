package push

import (
	"context"
	"slices"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/uuidtext"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
)

// This file leads from a task and the id of a config to its hook. The agent keeps the configs and
// chooses their ids, so the gateway learns those from its responses.

// Task names a task.
type Task struct{ Tenant, ID string }

// roster lists the hooks of one task. A hook that leaves it ends.
type roster struct {
	Hooks []*enrolment `json:"hooks"`

	record sealed.Record
}

type enrolment struct {
	Hook store.Key `json:"hook"`
	// IDs are those that the agent is known to have for the hook. It has several if the client has
	// set the same config again and again without an id.
	IDs []string `json:"ids,omitempty"`
	// Unnamed is a hash of a config that has come without an id.
	Unnamed store.Key `json:"unnamed,omitzero"`
	// Pending is when the config was sent to the agent, in Unix nanoseconds, until that has answered.
	Pending int64 `json:"pending,omitzero"`
	// IsOver is the hook's. The roster lasts as long as its hooks do.
	IsOver bool `json:"over,omitzero"`
}

func unnamedKey(w *Webhook) store.Key {
	if w.ConfigID != "" {
		return store.Key{}
	}
	return store.Hash("webhook", w.URL, w.Token, w.Scheme, w.Credentials, string(w.Version))
}

// configs returns how many the agent is known to have.
func (ro *roster) configs() (count int) {
	for _, e := range ro.Hooks {
		count += max(1, len(e.IDs))
	}
	return count
}

// find returns nil if no enrolment matches.
func (ro *roster) find(matches func(*enrolment) bool) *enrolment {
	if i := slices.IndexFunc(ro.Hooks, matches); i >= 0 {
		return ro.Hooks[i]
	}
	return nil
}

func (ro *roster) remove(matches func(*enrolment) bool) {
	ro.Hooks = slices.DeleteFunc(ro.Hooks, matches)
}

func hasHook(key store.Key) func(*enrolment) bool {
	return func(e *enrolment) bool { return e.Hook == key }
}

// enrol returns the enrolment of a hook, which it adds if there is none.
func (ro *roster) enrol(hook *Hook) *enrolment {
	e := ro.find(hasHook(hook.record.Key))
	if e == nil {
		e = &enrolment{Hook: hook.record.Key, Unnamed: unnamedKey(&hook.Webhook)}
		ro.Hooks = append(ro.Hooks, e)
	}
	e.IsOver = hook.IsOver
	ro.record.Owner, ro.record.Index = hook.record.Owner, hook.record.Index
	return e
}

// name notes that the agent has a hook under an id, and so no longer any other.
func (ro *roster) name(e *enrolment, id string) {
	if id == "" || slices.Contains(e.IDs, id) {
		return
	}
	ro.dropID(id)
	if e.Unnamed == (store.Key{}) { // The agent has not taken the client's id.
		e.IDs = nil
	}
	e.IDs = append(e.IDs, id)
}

// dropID removes an id, and any hook that had no other.
func (ro *roster) dropID(id string) {
	ro.remove(func(e *enrolment) bool {
		had := len(e.IDs)
		e.IDs = slices.DeleteFunc(e.IDs, func(own string) bool { return own == id })
		return had > 0 && len(e.IDs) == 0
	})
}

func (r *Relay) rosterKey(task Task) store.Key {
	id, _ := uuidtext.Canonical(task.ID)
	return store.Hash("roster", r.Book.Agent, task.Tenant, id)
}

// editRoster changes a task's roster, together with the hook that edit returns unless that is nil.
// edit may run several times.
func (r *Relay) editRoster(ctx context.Context, task Task, edit func(*roster) (*Hook, error)) error {
	key := r.rosterKey(task)
	defer r.locks.Lock(key)()
	return untilSaved(func() (bool, error) {
		ro, err := r.loadRoster(ctx, key)
		if err != nil {
			return false, err
		}
		enrolled, stored := slices.Clone(ro.Hooks), string(ro.record.Content)
		hook, err := edit(ro)
		// Hooks end first, so that a failure leaves none that no id leads to.
		for _, e := range enrolled {
			if err == nil && !slices.Contains(ro.Hooks, e) {
				err = r.end(ctx, e.Hook)
			}
		}
		record := encode(&ro.record, rosterLabel, ro)
		record.Expires = r.expiry(ro.find(func(e *enrolment) bool { return !e.IsOver }) == nil)
		switch {
		case err != nil:
			return false, err
		case hook != nil:
			return r.vault.Save(ctx, record, r.renewed(hook))
		case len(enrolled)+len(ro.Hooks) == 0, string(record.Content) == stored:
			return true, nil
		case len(ro.Hooks) == 0:
			record.Label = ""
		}
		return r.vault.Shrink(ctx, record)
	})
}

func (r *Relay) loadRoster(ctx context.Context, key store.Key) (*roster, error) {
	records, err := r.vault.Lookup(ctx, key)
	if err != nil {
		return nil, err
	}
	ro := new(roster)
	if records[0].Label != "" {
		ro, err = decode[roster](records[0], rosterLabel)
		if err != nil {
			return nil, err
		}
	}
	ro.record = records[0]
	return ro, nil
}

// Delete ends the deliveries for a task's config. Most agents give a config without an id that of its
// task, and take that if a call names none.
func (r *Relay) Delete(ctx context.Context, task Task, configID string) error {
	return r.editRoster(ctx, task, func(ro *roster) (*Hook, error) {
		if configID == "" || configID == task.ID {
			configID = task.ID
			ro.remove(func(e *enrolment) bool { return len(e.IDs) == 0 })
		}
		ro.dropID(configID)
		return nil, nil
	})
}

// answerTime is how long the agent may take to store a config.
const answerTime = 10 * time.Minute

// Prune ends the hooks of a task that the agent no longer has, because it has replaced their configs
// or never taken them. list returns the secrets in all configs that it does have.
func (r *Relay) Prune(ctx context.Context, task Task, list func() ([]string, error)) error {
	before, err := r.loadRoster(ctx, r.rosterKey(task))
	if err != nil {
		return err
	}
	secrets, err := list()
	if err != nil {
		return err
	}
	before.remove(func(e *enrolment) bool {
		return time.Since(time.Unix(0, e.Pending)) < answerTime || slices.ContainsFunc(secrets, func(secret string) bool { return r.hookKey(secret) == e.Hook })
	})
	return r.editRoster(ctx, task, func(ro *roster) (*Hook, error) {
		ro.remove(func(e *enrolment) bool {
			unlisted := before.find(hasHook(e.Hook))
			return unlisted != nil && unlisted.Pending == e.Pending
		})
		return nil, nil
	})
}

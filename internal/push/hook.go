package push

import (
	"context"
	"net/url"
	"strings"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// CallbackPath is where the gateway takes the agent's notifications.
const CallbackPath = "/_a2a/callback"

// SecretMark begins each callback's secret, so that this is known wherever the agent quotes it.
const SecretMark = "a2a_agent_only_" //nolint:gosec // only the rest is secret

// Webhook is what a client has asked for in a push config.
type Webhook struct {
	// ConfigID is empty if the client has left it to the agent.
	ConfigID string `json:"config,omitempty"`
	URL      string `json:"url"`
	Token    string `json:"token,omitempty"`
	// Scheme and Credentials make the Authorization header.
	Scheme      string `json:"scheme,omitempty"`
	Credentials string `json:"credentials,omitempty"`
	// Version is the one in which the client has set the config.
	Version protocol.Version `json:"version"`
}

// Hook is a push config as the gateway stores it.
type Hook struct {
	Webhook `json:"webhook"`
	Caller  authn.SavedCaller `json:"caller"`
	// QuotaKey is what the caller's memory is counted by.
	QuotaKey string `json:"quota"`
	Tenant   string `json:"tenant,omitempty"`
	// Extensions are those of the client's call.
	Extensions []string `json:"extensions,omitempty"`
	// TaskID is empty until the agent has named the task that a send makes.
	TaskID string `json:"task,omitempty"`
	// IsOver says that the task has ended, or that the agent has answered the send with a Message and made none.
	IsOver bool `json:"over,omitzero"`
	// OwnsTask says that the task was known to be the caller's when it set the config, or is one that it has made.
	OwnsTask bool `json:"owns,omitzero"`
	// Secret is in the callback URL. The hook's key is a hash of it.
	Secret string `json:"secret"`
	Copies copies `json:"copies,omitzero"`

	record sealed.Record
}

func (r *Relay) hookKey(secret string) store.Key { return store.Hash("hook", r.Book.Agent, secret) }

// A hook may have three further records: its queue, its task as far as the notifications have told it, and what guards hold back.
func heldKey(hook store.Key) store.Key  { return store.Hash("held", string(hook[:])) }
func queueKey(hook store.Key) store.Key { return store.Hash("queue", string(hook[:])) }
func taskKey(hook store.Key) store.Key  { return store.Hash("notified task", string(hook[:])) }

// SecretIn returns the secret in a callback URL, or "" for any other URL.
func SecretIn(address string) string {
	u, err := url.Parse(address)
	if err != nil || !strings.HasSuffix(u.Path, CallbackPath) {
		return ""
	}
	return u.Query().Get(authn.CallbackParameter)
}

// Find returns the hook that has a secret, or nil.
func (r *Relay) Find(ctx context.Context, secret string) (*Hook, error) {
	return r.loadHook(ctx, r.hookKey(secret))
}

func (r *Relay) loadHook(ctx context.Context, key store.Key) (*Hook, error) {
	records, err := r.vault.Lookup(ctx, key)
	if err != nil {
		return nil, err
	}
	return readHook(records[0])
}

// readHook returns nil for a record that does not exist.
func readHook(record sealed.Record) (*Hook, error) {
	if record.Label == "" {
		return nil, nil
	}
	hook, err := decode[Hook](record, hookLabel)
	if err != nil {
		return nil, err
	}
	hook.record = record
	return hook, nil
}

// A hook lasts so long after its last use: while its task goes on, unless tasks are kept for longer, and after that.
const lifetimeWhileOpen, lifetimeWhenOver = 30 * 24 * time.Hour, time.Hour

// lifetime includes RetryFor, so that a hook outlasts its queue.
func (r *Relay) lifetime(isOver bool) time.Duration {
	if isOver {
		return lifetimeWhenOver + r.RetryFor
	}
	return max(r.Book.Retention, lifetimeWhileOpen) + r.RetryFor
}

// needsRenewal holds seldom, so that most uses need no write.
func (r *Relay) needsRenewal(hook *Hook) bool {
	return time.Until(hook.record.Expires) < r.lifetime(hook.IsOver)
}

func (r *Relay) expiry(isOver bool) time.Time { return time.Now().Add(r.lifetime(isOver) / 100 * 101) }

// renewed returns the hook's record with its present values, and a whole lifetime.
func (r *Relay) renewed(hook *Hook) *sealed.Record {
	hook.record.Expires = r.expiry(hook.IsOver)
	return encode(&hook.record, hookLabel, hook)
}

// host returns the scheme and the host of the webhook.
func (w *Webhook) host() string {
	u, err := url.Parse(w.URL)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// Owner returns whose the hook is in the store.
func (h *Hook) Owner() store.Key { return h.record.Owner }

// endpoint stands for the caller's webhook, whatever its query.
func (h *Hook) endpoint() store.Key {
	address, _, _ := strings.Cut(h.URL, "?")
	return store.Hash("endpoint", h.QuotaKey, address)
}

// end deletes a hook with all that it has.
func (r *Relay) end(ctx context.Context, hook store.Key) error {
	if err := r.vault.Delete(ctx, hook, taskKey(hook), heldKey(hook)); err != nil {
		return err
	}
	_, err := r.dropQueue(ctx, hook)
	return err
}

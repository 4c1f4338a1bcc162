// Package push relays an agent's push notifications to its clients' webhooks (§4.3 of the A2A
// specification).
//
// For each push config that a client sets, the gateway stores a [Hook], and gives the agent a callback
// URL with a secret in place of the client's. [Relay.Accept] takes what the agent posts there, gives it
// the shape of the client's version, and adds it to the hook's queue in the store. All queues of an
// agent are on one schedule, by the time of their next try. A gateway leases a queue while it delivers
// from it, so only one does, and another takes over when the lease lapses.
//
// Everything is in sealed records, which internal/store/format.go lists. Their JSON is a stored format.
package push

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/turns"
	"github.com/caddya2a/caddy-a2a/internal/card/keyring"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Options are the operator's settings for the relay.
type Options struct {
	// CallbackURL is where the agent reaches the gateway. It has no trailing slash.
	CallbackURL *url.URL
	// RetryFor is how long a notification is tried.
	RetryFor time.Duration
	// Proxy chooses the egress proxy for a delivery, as in [http.Transport].
	Proxy func(*http.Request) (*url.URL, error)
	// IsAdmin reports whether an address is that of Caddy's admin API, which no option opens to webhooks.
	IsAdmin func(netip.AddrPort) bool
	Timing  Timing
	// Count is told what has become of some notifications.
	Count func(_ Outcome, notifications int)
}

// Timing holds the relay's times.
type Timing struct {
	// Timeout ends one try.
	Timeout time.Duration
	// The pause after a failed try grows from FirstPause to LongestPause.
	FirstPause, LongestPause time.Duration
	// Lease is how long a queue waits after the gateway that delivers from it has died.
	Lease time.Duration
	// Poll is the pause between two looks at the schedule.
	Poll time.Duration
}

// UsualTiming has a timeout within the range that §13.2 recommends.
var UsualTiming = Timing{Timeout: 20 * time.Second, FirstPause: time.Second, LongestPause: 5 * time.Minute, Lease: 10 * time.Second, Poll: time.Second}

// Outcome is what becomes of a notification, or of one try.
type Outcome string

// The outcomes. All but Failed are final.
const (
	Delivered Outcome = "delivered"
	// Failed is a try that has not succeeded.
	Failed Outcome = "failed"
	// Expired has been tried for RetryFor, and Rejected has been called bad by its endpoint again and again.
	Expired  Outcome = "expired"
	Rejected Outcome = "rejected"
	// Superseded and Overflowed have left a full queue. A later notification says all that the former did.
	Superseded Outcome = "superseded"
	Overflowed Outcome = "overflowed"
	// Ended has lost its config or its caller.
	Ended Outcome = "ended"
)

// Outcomes lists them all.
var Outcomes = []Outcome{Delivered, Failed, Expired, Rejected, Superseded, Overflowed, Ended}

// Config is all that a relay needs.
type Config struct {
	Options
	// Book has the agent's records. It must have a cipher.
	Book *ledger.Book
	// Guard is nil if a webhook may be anywhere.
	Guard *webhook.Guard
	// Keys sign each notification in the name of Issuer.
	Keys   *keyring.Ring
	Issuer string
	// Budget is charged for a notification while it is delivered. MaxSize is that of the largest.
	Budget  *buffer.Budget
	MaxSize int
	// DropsUnknown has a translation leave out what A2A 1.0.1 does not define.
	DropsUnknown bool
	// Restore returns a hook's caller, with an error if that may no longer get notifications.
	Restore func(authn.SavedCaller) (authn.Caller, error)
	// Edit, unless it is nil, changes a notification just before each try. It may return ErrNoCard.
	Edit func(*Hook, *authn.Caller, *view.Message) error
}

// ErrNoCard puts a try off for a moment.
var ErrNoCard = errors.New("links to files need the agent's card, which has not been loaded yet")

// Relay takes and delivers the notifications of one agent.
type Relay struct {
	Config
	vault sealed.Vault
	// schedule is the index that has the agent's queues.
	schedule store.Key
	// name stands in the leases that this relay holds.
	name string
	// running ends with the config. Tries that are under way then still finish.
	running context.Context

	// locks lets this gateway's changes to a record take turns. The store would be right without that, but all
	// except one would have to begin anew. A queue's lock may be held while a roster's is taken, and not the reverse.
	locks turns.Table[store.Key]
	// arriving has the bytes of the callbacks that are being read or stored.
	arriving *semaphore.Weighted
	// lackingMemory is held by the callback that waits for memory.
	lackingMemory sync.Mutex
	// releases has a timer for each hook that guards hold something back for, by the hook's key.
	releases sync.Map
	// remembered has the latest queues that this relay has saved, by their hooks.
	remembered *lru.Cache[store.Key, *queue]
	lanes      lanes
	sender     *sender
	backlog    atomic.Pointer[Backlog]
	silence    silence
	// faultLog paces the log of failures in the background.
	faultLog rate.Sometimes
}

// Start returns a relay that delivers until ctx ends.
func Start(ctx context.Context, config Config) *Relay {
	r := &Relay{
		Config: config, vault: config.Book.Vault(), schedule: store.Hash("schedule", config.Book.Agent), name: rand.Text(), running: ctx,
		arriving: semaphore.NewWeighted(int64(config.MaxSize)), sender: newSender(&config), faultLog: rate.Sometimes{Interval: time.Minute},
	}
	r.remembered, _ = lru.New[store.Key, *queue](maxRemembered) // fails only for a size below 1
	r.lanes = newLanes(r.deliverNext)
	r.backlog.Store(new(Backlog))
	r.watchSchedule()
	context.AfterFunc(ctx, r.sender.closeIdleConnections)
	return r
}

// The labels of the records. Each ends with the version of its format.
const (
	hookLabel   = "hook 1"
	rosterLabel = "roster 1"
	queueLabel  = "queue 1"
	bodyLabel   = "notification 1"
	taskLabel   = "task 1"
	heldLabel   = "held 1"
)

// checkLabel returns why a record that exists cannot be read, or nil.
func checkLabel(record sealed.Record, label string) error {
	if record.Label != label {
		return fmt.Errorf("a record has the format %.40q, from a later release", record.Label)
	}
	return record.Err
}

// decode reads a record that exists.
func decode[T Hook | roster | queue](record sealed.Record, label string) (*T, error) {
	if err := checkLabel(record, label); err != nil {
		return nil, err
	}
	value := new(T)
	return value, json.Unmarshal(record.Content, value)
}

// encode fills a record, and returns it.
func encode[T Hook | roster | queue](record *sealed.Record, label string, value *T) *sealed.Record {
	record.Label = label
	record.Content, _ = json.Marshal(value, jsontext.AllowInvalidUTF8(true)) // texts and numbers always encode
	return record
}

// maxConflicts is how often a change begins anew because another gateway has been quicker.
const maxConflicts = 100

var errContended = errors.New("other gateways keep changing the same records")

// untilSaved repeats a change until it has been stored, or has failed.
func untilSaved(change func() (saved bool, _ error)) error {
	for range maxConflicts {
		if saved, err := change(); saved || err != nil {
			return err
		}
	}
	return errContended
}

// Failure returns the error for a call that the relay cannot serve, or nil for nil.
func Failure(err error) *protocol.Error {
	if refusal, isRefusal := errors.AsType[*protocol.Error](err); isRefusal || err == nil {
		return refusal
	}
	return protocol.Unavailablef(err, "the gateway cannot relay push notifications right now")
}

// log returns the logger for a hook. It names the endpoint by its host, since the rest of a URL may be secret.
func (r *Relay) log(hook *Hook) *zap.Logger {
	caller, _ := r.Restore(hook.Caller) // one that has been withdrawn still has its name
	return r.Book.Logger.With(zap.String("scheme", caller.Scheme), zap.String("caller", caller.Name), zap.String("task_id", hook.TaskID), zap.String("endpoint", hook.host()))
}

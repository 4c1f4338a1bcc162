package gateway

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/base/periodic"
	"github.com/caddya2a/caddy-a2a/internal/card/snapshot"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// This file starts the relay of push notifications. That needs a store and a key, so it starts only
// once a card declares the capability, and a failure concerns only the calls that need it. A gateway that
// restarts while its agent is down has no card, so it also starts a relay that may have run before.

// reopenPause is the time between two attempts to start the relay.
const reopenPause = time.Second

type lazyRelay struct {
	running atomic.Pointer[push.Relay]
	hasKey  func() bool

	mu    sync.Mutex
	start func() (*push.Relay, error)
	// err is that of the latest attempt, which ended at failedAt.
	err      error
	failedAt time.Time
}

// get starts the relay, unless it runs.
func (l *lazyRelay) get() (*push.Relay, error) {
	if relay := l.running.Load(); relay != nil {
		return relay, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running.Load() == nil && time.Since(l.failedAt) >= reopenPause {
		relay, err := l.start()
		l.running.Store(relay)
		l.err, l.failedAt = err, time.Now()
	}
	return l.running.Load(), l.err
}

// Relay returns nil unless the relay runs.
func (g *Gateway) Relay() *push.Relay { return g.relay.running.Load() }

func declaresPush(s *snapshot.Snapshot) bool {
	return s != nil && s.Card.GetCapabilities().GetPushNotifications()
}

// relays reports whether notifications go through the gateway under a snapshot, which may be nil.
func (g *Gateway) relays(s *snapshot.Snapshot) bool {
	return g.Push != nil && (declaresPush(s) || g.Relay() != nil || s == nil && isClosed(g.started) && g.relay.hasKey())
}

func (g *Gateway) prepareRelay(ctx context.Context, stores Stores) {
	g.relay.hasKey = sync.OnceValue(func() bool { return stores.HasCipher(ctx) })
	g.relay.start = func() (*push.Relay, error) {
		owners, cipher, err := stores.OpenForRelay(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w; `relay off` in the block of `webhooks` leaves notifications to the agent", err)
		}
		config := push.Config{
			Options: *g.Push, Book: g.newBook(owners, cipher), Guard: g.Webhooks, Keys: g.Keys, Issuer: g.PublicURL.String(),
			Budget: g.Budget, MaxSize: g.MaxBody, DropsUnknown: g.BridgeDropsUnknown, Restore: g.restore,
		}
		if g.links != nil {
			config.Edit = func(hook *push.Hook, caller *authn.Caller, notification *view.Message) error {
				s := g.cards.Current()
				if s == nil { // The card has the agent's addresses.
					return push.ErrNoCard
				}
				return g.linker(s, caller, hook.Tenant, func() ([]store.Key, error) { return []store.Key{hook.Owner()}, nil }).Link(notification)
			}
		}
		return push.Start(ctx, config), nil
	}
	periodic.Start(ctx, 0, func(context.Context) time.Duration {
		s := g.awaitSnapshot(ctx)
		if !g.relays(s) {
			return reopenPause
		}
		if relay, err := g.relay.get(); err != nil && ctx.Err() == nil {
			g.fault(RelayFault, "push notifications cannot be relayed, so push configs are refused", err)
		} else if err == nil && declaresPush(s) {
			relay.WarnOfPrivateCallback()
		}
		return reopenPause
	})
}

// restore returns a caller that was saved with a hook or a link, with an error if it has been withdrawn since.
func (g *Gateway) restore(saved authn.SavedCaller) (authn.Caller, error) {
	caller, err := g.Auth.Restore(saved)
	if !g.enforces(rules.Auth) {
		return caller, nil
	}
	return caller, err
}

package push

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
)

// This file warns of an agent that cannot reach its callbacks. Agents do not report that to anyone.

// silence notices that no callback comes.
type silence struct {
	// broken says that one has.
	broken              atomic.Bool
	check, checkAddress sync.Once
}

// privateHint says what an agent needs in order to call a private address.
const privateHint = "an agent on a2a-go 2.7.0 or later refuses a private callback, unless its push sender has AllowPrivateNetworks"

// WarnOfPrivateCallback does so once at most.
func (r *Relay) WarnOfPrivateCallback() {
	r.silence.checkAddress.Do(func() {
		if address.PrivateHost(r.CallbackURL.Hostname()) {
			r.Book.Logger.Warn(privateHint+"; `callback_url` in the block of `webhooks` names another address", zap.String("event", "callback_url_private"), zap.Stringer("callback_url", r.CallbackURL))
		}
	})
}

// ExpectCallback says that a task with a push config has settled, so that a callback is due.
func (r *Relay) ExpectCallback() {
	r.silence.check.Do(func() {
		time.AfterFunc(r.Timing.Lease, func() {
			if !r.silence.broken.Load() && r.running.Err() == nil {
				r.Book.Logger.Warn("a task with a push config has settled, but no callback has reached this gateway; if the agent cannot reach this address, "+
					"name another with `callback_url` in the block of `webhooks`, or write `relay off` there; "+privateHint, zap.String("event", "no_callback"), zap.Stringer("callback_url", r.CallbackURL))
			}
		})
	})
}

package caddymodule

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
)

// openCalls counts the requests that any a2a handler is serving, under any config.
var openCalls atomic.Int64

// awaitCalls keeps Caddy from exiting while calls are open, until the grace period ends
// with ctx. Caddy itself stops waiting for the calls of an earlier config once a grace
// period has passed since the reload.
func awaitCalls(ctx context.Context) error {
	for open := caddy.Exiting() && openCalls.Load() > 0; open; {
		// The pause after the last call lets the server send the end of its response.
		open = openCalls.Load() > 0
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

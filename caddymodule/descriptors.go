package caddymodule

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// When the process has run out of file descriptors, the calls that have been let in get the next free
// ones, and not new connections. Otherwise a caller that keeps connecting would take them all.

// acceptPause is longer than the pause between two dials of a call that waits for a descriptor.
const acceptPause = 100 * time.Millisecond

// lastShortage is when a dial last found no descriptor, in Unix nanoseconds.
var lastShortage atomic.Int64

// noteShortage reports whether a dial has failed for want of a descriptor.
func noteShortage(failure reverseproxy.DialError) bool {
	cause := causeOf(failure)
	if !errors.Is(cause, syscall.EMFILE) && !errors.Is(cause, syscall.ENFILE) {
		return false
	}
	lastShortage.Store(time.Now().UnixNano())
	return true
}

// pauseAccepting runs between a server's accepting one connection and the next.
func pauseAccepting(ctx context.Context, _ net.Conn) context.Context {
	time.Sleep(min(acceptPause, time.Until(time.Unix(0, lastShortage.Load()).Add(acceptPause))))
	return ctx
}

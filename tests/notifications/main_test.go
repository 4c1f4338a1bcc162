// Package notifications tests the relay of push notifications, and the addresses of webhooks.
package notifications

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

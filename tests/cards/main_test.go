// Package cards tests how the card is read, refreshed, signed and served.
package cards

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Package stores tests the file and Redis: their failures, their admin API and upgrades.
package stores

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

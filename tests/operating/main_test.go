// Package operating tests logs, metrics, rollouts, shutdowns, installs and a long run under load.
package operating

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

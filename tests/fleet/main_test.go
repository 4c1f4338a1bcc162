// Package fleet tests many agents on one server, with their catalog and commands.
package fleet

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

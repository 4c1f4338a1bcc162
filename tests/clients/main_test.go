// Package clients tests each operation from each official SDK, and the errors that clients get.
package clients

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Package manual tests that the manual's configs, commands and links work as they are written.
package manual

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

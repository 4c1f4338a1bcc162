// Package bridge tests the translation between bindings and versions.
package bridge

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Package authentication tests who gets in: the schemes, real providers, scopes and the operator's own rules.
package authentication

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Package agentauth tests the gateway's credentials towards the agent, and its identity tokens.
package agentauth

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

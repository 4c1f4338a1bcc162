// Package mcp tests an agent's MCP address, and the shared one.
package mcp

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

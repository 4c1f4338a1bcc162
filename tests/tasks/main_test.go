// Package tasks tests the ownership of tasks, lists, retries and replicas.
package tasks

import (
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

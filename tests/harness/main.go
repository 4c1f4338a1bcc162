// Package harness runs the real binary for the tests, with real clients, agents and servers, all on loopback.
// The packages beside it import it with a dot.
package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Binary is Caddy with the module, built with the race detector if the tests are.
var Binary string

// Main runs the tests of a package in the root of the checkout. It builds Caddy for them, unless
// tests/run.sh has done that once for all packages.
func Main(m *testing.M) {
	if err := os.Chdir("../.."); err != nil {
		panic(err)
	}
	defer stopScripts()
	Binary = os.Getenv("A2A_TEST_BINARY")
	if Binary != "" {
		m.Run()
		return
	}
	dir, err := os.MkdirTemp("", "caddy-a2a")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	Binary = filepath.Join(dir, "caddy")
	args := []string{"build", "-o", Binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, "./cmd/caddy")...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("building Caddy: %v\n%s", err, output))
	}
	m.Run()
}

// noteSources reads the checkout's directories. `go test` keeps a result until something changes that
// the tests have read, and would otherwise not know that they depend on the product.
var noteSources = sync.OnceValue(func() error {
	root, err := os.Getwd()
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules") {
			return filepath.SkipDir
		}
		return err
	})
})

package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	Must       = testkit.Must
	Eventually = testkit.Eventually
	TakesLong  = testkit.TakesLong
)

// Output runs a command, which must succeed, and returns what it printed.
func Output(t *testing.T, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	printed, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, printed)
	}
	return strings.TrimSpace(string(printed))
}

func NeedNode(t *testing.T) {
	t.Helper()
	_, noNode := exec.LookPath("node")
	if _, noModules := os.Stat("tests/js/node_modules"); noNode != nil || noModules != nil {
		testkit.Skip(t, "Node.js and `npm ci` in tests/js")
	}
}

// node runs one of the scripts in tests/js, which listens at an address.
func node(t *testing.T, address string, args ...string) *testkit.Process {
	t.Helper()
	NeedNode(t)
	cmd := exec.Command("node", args...)
	cmd.Dir = "tests/js"
	return testkit.Start(t, cmd, address)
}

func Port(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

func WriteFile(t *testing.T, content string) string { return testkit.WriteFile(t, "file", content) }

func Words(args ...string) []string { return args }

func Read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}

// Glob returns the files that match the patterns, each of which must match one.
func Glob(t *testing.T, patterns ...string) (all []string) {
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		if len(paths) == 0 {
			t.Fatalf("nothing is at %s", pattern)
		}
		all = append(all, paths...)
	}
	return all
}

// ShortDirectory is t.TempDir without the test's name in its path.
func ShortDirectory(t *testing.T) string {
	directory, err := os.MkdirTemp("/tmp", "a2a")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(directory) })
	return directory
}

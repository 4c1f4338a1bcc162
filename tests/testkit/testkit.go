// Package testkit holds the test helpers that several packages share: a fake identity
// provider, temporary files, free ports, and child processes such as Redis. It is only
// for tests.
package testkit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Must stops the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until holds returns true. Its deadline is generous, and only there to
// end a test that would otherwise hang.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(60 * time.Second); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for: %s", what)
		}
	}
}

// IsRPCError reports whether a body is a JSON-RPC error, or a stream that begins with one.
func IsRPCError(body string) bool {
	var response struct{ Error json.RawMessage }
	_ = json.NewDecoder(strings.NewReader(strings.TrimPrefix(body, "data: "))).Decode(&response) // what is no JSON is no such error
	return response.Error != nil
}

// WriteFile puts a file into a new temporary directory.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Replace(t, path, content)
	return path
}

// Replace replaces a file's content atomically.
func Replace(t testing.TB, path, content string) {
	t.Helper()
	Must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	Must(t, os.Rename(path+".new", path))
}

// The ports that tests use are below the system's ephemeral range, so no outgoing connection can take
// one before it is used, or while its server restarts. Several processes of tests run at once. Each
// claims a block of ports by listening on its first, for as long as the process lasts.
const firstPort, portsInBlock, blocks = 10_000, 100, 200

var ports struct {
	sync.Mutex
	claims []net.Listener
	last   int
}

// FreeAddress returns a loopback address that nothing listens on.
func FreeAddress(t testing.TB) string {
	t.Helper()
	// A child that is forked during the probe would hold the port until it has started its
	// program. On other systems, net.Listen takes this lock itself and could deadlock.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	ports.Lock()
	defer ports.Unlock()
	ports.last = cmp.Or(ports.last, firstPort+os.Getpid()%blocks*portsInBlock-1)
	for range blocks * portsInBlock {
		ports.last = firstPort + (ports.last+1-firstPort)%(blocks*portsInBlock)
		address := "127.0.0.1:" + strconv.Itoa(ports.last)
		listener, err := net.Listen("tcp", address)
		switch startsBlock := ports.last%portsInBlock == 0; {
		case startsBlock && err != nil:
			ports.last += portsInBlock - 1
		case startsBlock:
			ports.claims = append(ports.claims, listener)
		case err == nil:
			Must(t, listener.Close())
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}

// Listening reports whether something accepts connections at an address.
func Listening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

// Skip skips a test because a program is missing, and prints the reason where `go test`
// cannot hide it. In CI it fails the test instead.
func Skip(t testing.TB, needs string) {
	t.Helper()
	message := fmt.Sprintf("%s needs %s; tests/run.sh sets that up", t.Name(), needs)
	if os.Getenv("CI") != "" {
		t.Fatal(message)
	}
	// `go test ./...` drops the output of a package that passes.
	for _, path := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		if out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err == nil && !testing.Verbose() {
			_, _ = fmt.Fprintln(out, "skipped:", message)
			_ = out.Close()
			break
		}
	}
	t.Skip(message)
}

// TakesLong skips a test unless all tests are asked for.
func TakesLong(t *testing.T) {
	t.Helper()
	if os.Getenv("A2A_TEST_ALL") == "" {
		t.Skip("runs with tests/run.sh --all")
	}
}

// Need calls [Skip] unless all the programs are on the PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(t, program)
		}
	}
}

// Process is a program that runs until it is stopped or the test ends.
type Process struct {
	*exec.Cmd
	// Log holds all that it has printed.
	Log *Log

	exited chan struct{}
}

// Start runs a command, and waits until it listens at an address.
func Start(t testing.TB, cmd *exec.Cmd, address string) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, Log: new(Log), exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p.Log, p.Log
	Must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // cmd.ProcessState records how it ended
	}()
	t.Cleanup(func() {
		p.Signal(os.Kill)
		if text := p.Log.String(); t.Failed() && text != "" {
			t.Logf("the end of %s's output:\n%s", filepath.Base(cmd.Path), text[max(0, len(text)-4000):])
		}
	})
	Eventually(t, cmd.Path+" to listen", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s ended early", cmd.Path)
		default:
		}
		return Listening(address)
	})
	return p
}

// Signal sends a signal, and waits for the process to end.
func (p *Process) Signal(signal os.Signal) {
	_ = p.Process.Signal(signal) // it may have ended already
	<-p.exited
}

// Log collects output.
type Log struct {
	mu   sync.Mutex
	text []byte
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

// Redis is a real redis-server that can be stopped and started again.
type Redis struct {
	Address string
	*Process

	args []string
}

// StartRedis runs a server that writes every change to disk at once.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	Need(t, "redis-server")
	r := &Redis{Address: FreeAddress(t)}
	_, port, _ := net.SplitHostPort(r.Address)
	r.args = append([]string{"--bind", "127.0.0.1", "--port", port, "--dir", t.TempDir(), "--save", "", "--appendonly", "yes", "--appendfsync", "always"}, args...)
	r.Restart(t)
	return r
}

// Restart kills the server if it is running, and starts it with the data that it had.
func (r *Redis) Restart(t testing.TB) {
	t.Helper()
	if r.Process != nil {
		r.Signal(os.Kill)
	}
	r.Process = Start(t, exec.Command("redis-server", r.args...), r.Address)
}

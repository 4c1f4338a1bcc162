package harness

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func (c *Caddy) Hash(password string, args ...string) string {
	hash, err := c.Command(append([]string{"hash-password", "--plaintext", password}, args...)...).Output()
	Must(c.T, err)
	return strings.TrimSpace(string(hash))
}

// Validate returns why a config does not load, or "".
func (c *Caddy) Validate(sites string) string {
	output, err := c.Command("validate", "--config", testkit.WriteFile(c.T, "Caddyfile", c.Caddyfile(sites))).CombinedOutput()
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(string(output), `\"`, `"`)
}

// CLI runs "caddy a2a".
func (c *Caddy) CLI(args ...string) (stdout, stderr string, status int) {
	var out, errs bytes.Buffer
	cmd := c.Command(append([]string{"a2a"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run() // the status says it
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (c *Caddy) Keygen(args ...string) string {
	key, stderr, status := c.CLI(append([]string{"keygen"}, args...)...)
	if status != 0 {
		c.T.Fatal(stderr)
	}
	return WriteFile(c.T, key)
}

// ExpectCLI fails unless a command has a status and prints some texts. It
// returns the standard output.
func (c *Caddy) ExpectCLI(args []string, status int, texts ...string) string {
	c.T.Helper()
	stdout, stderr, got := c.CLI(args...)
	if got != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(stdout+stderr, text) }) {
		c.T.Errorf("%q: got %d and %s%s, want %d with %q", args, got, stdout, stderr, status, texts)
	}
	return stdout
}

// Initialised runs what `init` prints for an agent, with alice's key in every variable.
func Initialised(t *testing.T, a *Agent, flags ...string) *Caddy {
	return NewCaddy(t).Initialise(a, "", flags...)
}

// Initialise is [Initialised] for an agent under a prefix.
func (c *Caddy) Initialise(a *Agent, prefix string, flags ...string) *Caddy {
	caddyfile := c.Draft(append(Words("--public-url", c.URL+prefix, "http://"+a.Address), flags...)...)
	return c.Run(adminOption.ReplaceAllString(caddyfile, "admin "+c.Admin)) // where AdminCall looks
}

var adminOption = regexp.MustCompile(`(?m)^\tadmin (.*)$`)

// Draft returns what `init` prints, bound to loopback. It puts alice's key in every variable.
func (c *Caddy) Draft(args ...string) string {
	printed := Parse[struct {
		Caddyfile string
		Env       []string
	}](c.T, []byte(c.ExpectCLI(append(Words("init", "--json"), args...), 0)))
	c.Env = []string{"CADDY_ADMIN=" + c.Admin}
	for _, name := range printed.Env {
		c.Env = append(c.Env, name+"="+AliceKey)
	}
	return strings.Replace(printed.Caddyfile, "\n{\n", "\n{\ndefault_bind 127.0.0.1\n", 1)
}

// ExpectPrivateAdminAPI checks that the admin API is at a socket that only Caddy's user can
// open, and not at the TCP address that Caddy has as its default.
func (c *Caddy) ExpectPrivateAdminAPI(socket, agentName string) {
	t := c.T
	t.Helper()
	info, err := os.Stat(socket)
	Must(t, err)
	if info.Mode().Perm()&0o077 != 0 || testkit.Listening(c.Admin) {
		t.Errorf("other users can reach the admin API; its socket has the mode %v", info.Mode())
	}
	// A link keeps the path within the limit for sockets.
	link := filepath.Join(ShortDirectory(t), "link")
	Must(t, os.Symlink(socket, link))
	overSocket := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", link)
	}}}
	Do(overSocket, NewRequest(t.Context(), "GET", "http://localhost:2019/a2a/agents", "")).Expect(t, 200, `"`+agentName+`"`)
}

func (c *Caddy) DigestOf(location string) string {
	stdout, _, _ := c.CLI("check", "--json", location)
	return (*Parse[[]struct{ Digest string }](c.T, []byte(stdout)))[0].Digest
}

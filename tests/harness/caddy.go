package harness

import (
	"bytes"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// Caddy is a running gateway. In its Caddyfile, ADDRESS stands for its address.
type Caddy struct {
	*testkit.Process
	T       *testing.T
	Binary  string
	Address string
	URL     string
	Admin   string
	Home    string
	Global  string
	Env     []string
}

func NewCaddy(t *testing.T) *Caddy {
	Must(t, noteSources())
	c := &Caddy{T: t, Binary: Binary, Address: testkit.FreeAddress(t), Admin: testkit.FreeAddress(t), Home: t.TempDir()}
	c.URL = "http://" + c.Address
	return c
}

// Front starts a gateway before an agent, with the card from the agent.
func Front(t *testing.T, agent, options string) *Caddy {
	return NewCaddy(t).Start(Site(agent, "card http://"+agent+"\n"+options))
}

func (c *Caddy) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(c.Binary, args...)
	cmd.Dir = c.Home
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "AWS_") })
	cmd.Env = slices.Concat(inherited, []string{
		"HOME=" + c.Home, "XDG_DATA_HOME=" + c.Home, "XDG_CONFIG_HOME=" + c.Home, "GORACE=atexit_sleep_ms=0",
		"ALICE_KEY=" + AliceKey, "BOB_KEY=" + BobKey,
		// The cloud SDKs must find no metadata server, and none of the developer's own credentials.
		"AWS_EC2_METADATA_DISABLED=true", "GCE_METADATA_HOST=127.0.0.1:1", "GOOGLE_APPLICATION_CREDENTIALS=",
	}, c.Env)
	return cmd
}

func (c *Caddy) Caddyfile(sites string) string {
	global := "{\nadmin " + c.Admin + "\ndefault_bind 127.0.0.1\nauto_https off\ngrace_period 1s\nservers {\nprotocols h1 h2 h2c\n}\n" + c.Global + "\n}\n"
	return strings.ReplaceAll(global+sites, "ADDRESS", c.Address)
}

func (c *Caddy) Start(sites string) *Caddy { return c.Run(c.Caddyfile(sites)) }

// Run starts the gateway on a whole Caddyfile.
func (c *Caddy) Run(caddyfile string) *Caddy {
	c.T.Helper()
	path := testkit.WriteFile(c.T, "Caddyfile", caddyfile)
	process := testkit.Start(c.T, c.Command("run", "--config", path), c.Address)
	c.Process = process
	c.T.Cleanup(func() {
		if log := process.Log.String(); ReportsRace(log) || strings.Contains(log, "panic serving") {
			c.T.Errorf("Caddy reported a race or a panic:\n%s", log)
		}
	})
	c.AwaitLog("msg=serving initial configuration")
	return c
}

func (c *Caddy) TryReload(sites string) Answer {
	return c.AdminCall("POST", "/load", c.Caddyfile(sites), "Content-Type", "text/caddyfile", "Cache-Control", "must-revalidate")
}

func (c *Caddy) Reload(sites string) {
	c.T.Helper()
	// The API sends 200 with its warnings, and an error only after those.
	if got := c.TryReload(sites); got.Status != http.StatusOK || strings.Contains(got.Body, `"error"`) {
		c.T.Fatalf("reload: %v", got)
	}
	// Caddy answers before the old server has closed its socket, which until then
	// takes a share of new connections, and resets them.
	Eventually(c.T, "the old server to stop listening", func() bool { return Listeners(c.Address) <= 1 })
	// The old server is closing these, and a POST on one would be lost.
	http.DefaultClient.CloseIdleConnections()
	HTTPClient.CloseIdleConnections()
}

// Listeners counts the sockets that listen at a loopback address, on Linux.
func Listeners(address string) int {
	table, _ := os.ReadFile("/proc/net/tcp")
	return bytes.Count(table, fmt.Appendf(nil, "0100007F:%04X 00000000:0000 0A", netip.MustParseAddrPort(address).Port()))
}

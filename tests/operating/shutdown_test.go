package operating

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestShutdownLetsOlderStreamsFinish(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	sites := Site(a.Address, "card http://"+a.Address+Partners+"keepalive 100ms")
	s := c.Start(sites).Open("/rest/message:stream", SendParams("steps", "", ""))
	s.Until("WORKING")
	config := strings.Replace(c.Caddyfile(sites), "grace_period 1s", "grace_period 1m", 1)
	c.AdminCall("POST", "/load", config, "Content-Type", "text/caddyfile").Expect(t, 200)
	c.AwaitLog("logger=http", "error~timeout") // Caddy itself no longer waits for the stream

	Must(t, c.Process.Process.Signal(syscall.SIGTERM))
	c.AwaitLog("msg~exiting")
	for range 40 { // in which the stream is checked several times
		s.Until("keepalive")
	}
	a.Step <- struct{}{}
	a.Step <- struct{}{}
	if rest, err := io.ReadAll(s.Lines); err != nil || !strings.Contains(string(rest), "COMPLETED") {
		t.Errorf("the stream ended with %q, %v", rest, err)
	}
	c.AwaitLog("exit_code=0")
}

func TestShutdownDoesNotWaitForAWebSocket(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	sites := Site(a.Address, "card http://"+a.Address+Partners+"report_only")
	config := strings.Replace(c.Start(sites).Caddyfile(sites), "grace_period 1s", "grace_period 1h", 1)
	c.AdminCall("POST", "/load", config, "Content-Type", "text/caddyfile").Expect(t, 200)
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nthrough the socket\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	})
	Stream{T: t, Lines: bufio.NewReader(c.Dial("GET /socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n", ""))}.Until("through the socket")

	Must(t, c.Process.Process.Signal(syscall.SIGTERM))
	c.AwaitLog("exit_code=0")
}

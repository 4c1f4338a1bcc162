package tests

import (
	"bufio"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc/codes"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// These tests show that a rule holds however a call comes, and for as long as it lasts.

func sendTool(text string) string {
	return toJSON(fields{"name": "send_message", "arguments": fields{"message": text}})
}

func TestLaterHandlersSeeTheRequestThatTheAgentGets(t *testing.T) {
	t.Parallel()
	policy := newAgent(t).listen(t)
	policy.setScript(func(http.ResponseWriter, *http.Request) {})
	for name, test := range map[string]struct{ before, options string }{
		"the default":        {},
		"unread":             {options: unisolated},
		"agent_auth":         {options: withSecrets},
		"translated":         {options: "interface JSONRPC 0.3 /rpc03\nbridge"},
		"after forward_auth": {before: "forward_auth " + policy.address + " {\nuri /allow\n}\n"},
		"report_only":        {options: "report_only"},
	} {
		t.Run(name, func(t *testing.T) {
			a := goAgent(t)
			c := newCaddy(t).start("http://ADDRESS {\n" + test.before + guard("card http://"+a.address+partners+"mcp\n"+test.options) + `
				@pii expression {http.request.body}.contains("4111 1111")
				error @pii "no card numbers" 403
				reverse_proxy h2c://` + a.address + ` {
					header_up X-Seen "{http.request.body_base64} {method} {uri} {header.X-A2A-Caller}"
				}
			}`)
			expectSeen := func() {
				t.Helper()
				got := a.last()
				if want := fmt.Sprint(base64.StdEncoding.EncodeToString([]byte(got.body)), " POST ", got.RequestURI, " alice"); got.Header.Get("X-Seen") != want {
					t.Errorf("handlers saw %q, and the agent got %q", got.Header.Get("X-Seen"), want)
				}
			}
			eachClient(t, c.url, kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), func(t *testing.T, sdk client) {
				for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
					result[a2a.Event](sdk, op, message("hello"))
					expectSeen()
					a.untouched(t, func() {
						if _, err := sdk.do(op, message("card 4111 1111")); err == nil {
							t.Errorf("%s has passed", op)
						}
					})
				}
			})
			c.mcp("tools/call", sendTool("hello"), "X-A2A-Caller", "forged").expect(t, 200, "completed")
			expectSeen()
			a.untouched(t, func() {
				c.mcp("tools/call", sendTool("card 4111 1111")).expect(t, 200, "no card numbers")
				c.call("POST", "/rest/message:send", sendParams(strings.Repeat("a", 100<<10)+"4111 1111", "", "")).expect(t, map[bool]int{true: 404, false: 403}[name == "translated"])
			})
			if name == "report_only" {
				c.call("POST", "/no/call", "hello")
				expectSeen()
				a.untouched(t, func() { c.call("POST", "/no/call", "4111 1111").expect(t, 403) })
			}
		})
	}
}

func TestALimitOnSendsCountsEverySend(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"mcp\nrate_limit 2 1h SendMessage\nrate_limit 1000 1d SendMessage SendStreamingMessage")
	c.rpc("SendStreamingMessage", hello).expect(t, 200, "COMPLETED")
	c.mcp("tools/call", sendTool("hello")).expect(t, 200, "completed")
	a.untouched(t, func() {
		c.send().expect(t, 429)
		c.call("POST", "/rest/message:stream", hello).expect(t, 429)
		c.mcp("tools/call", sendTool("hello")).expect(t, 200, "RESOURCE_EXHAUSTED")
	})
}

func TestStreamsEndWhenTheirCallerIsNoLongerLetIn(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	options := "card http://" + a.address + partners
	c := newCaddy(t).start(site(a.address, options+"allow_anonymous"))
	anonymous, alice, bob := c.wait(anonymously...), c.wait(), c.wait(byBob...)
	c.reload(site(a.address, options))
	anonymous.ends("now needs credentials")
	c.reload(site(a.address, options+"operation SendMessage {\nscopes admin\n}"))
	bob.until("the caller lacks admin")
	if open := c.status().OpenStreams; open == 0 {
		t.Error("alice's stream has ended too")
	}
	c.reload(site(a.address, strings.Replace(options, "use admin", "use", 1)+"require partners admin"))
	alice.until("the caller lacks admin")

	c.reload(site(a.address, options+"allow_anonymous"))
	anonymous = c.wait(anonymously...)
	c.reload("http://ADDRESS {\nerror 404\n}")
	if got := anonymous.until("no longer available"); !strings.Contains(got, "AGENT_UNAVAILABLE") {
		t.Errorf("got %s", got)
	}
}

func TestACertificateExpiresOnItsOpenConnection(t *testing.T) {
	t.Parallel()
	a, c, ca := goAgent(t), newCaddy(t), newAuthority(t)
	c.url = "https://localhost:" + port(c.address)
	certificate, key := ca.server(t)
	c.start(c.url + " {\ntls " + certificate + " " + key + " {\nclient_auth {\nmode verify_if_given\ntrust_pool file " + ca.file + "\n}\n}\n" +
		guard("card http://"+a.address+"\npublic_url "+c.url+"\nmtls mesh {\nallow worker.test\n}") + proxy(a.address) + "}")
	own := issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}, NotAfter: time.Now().Add(6 * time.Second)})
	client := ca.client(&own)
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2 = false, true
	defer transport.CloseIdleConnections()
	send := func(path, text string) answer {
		return do(client, c.request(t.Context(), "POST", path, sendParams(text, "", "")))
	}

	send("/rest/message:stream", "wait").expect(t, 200, "WORKING", "UNAUTHENTICATED", "has expired")
	a.untouched(t, func() { send("/rest/message:send", "hello").expect(t, 401, "the client certificate has expired") })
	// The gateway has closed the connection, so the client's next one has its new certificate.
	own = issue(t, &ca, &x509.Certificate{DNSNames: []string{"worker.test"}})
	eventually(t, "a new connection", func() bool { return send("/rest/message:send", "hello").status == http.StatusOK })
}

func TestShutdownLetsOlderStreamsFinish(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	sites := site(a.address, "card http://"+a.address+partners+"keepalive 100ms")
	s := c.start(sites).open("/rest/message:stream", sendParams("steps", "", ""))
	s.until("WORKING")
	config := strings.Replace(c.caddyfile(sites), "grace_period 1s", "grace_period 1m", 1)
	c.adminCall("POST", "/load", config, "Content-Type", "text/caddyfile").expect(t, 200)
	c.awaitLog("logger=http", "error~timeout") // Caddy itself no longer waits for the stream

	must(t, c.Process.Process.Signal(syscall.SIGTERM))
	c.awaitLog("msg~exiting")
	for range 40 { // in which the stream is checked several times
		s.until("keepalive")
	}
	a.step <- struct{}{}
	a.step <- struct{}{}
	if rest, err := io.ReadAll(s.lines); err != nil || !strings.Contains(string(rest), "COMPLETED") {
		t.Errorf("the stream ended with %q, %v", rest, err)
	}
	c.awaitLog("exit_code=0")
}

func TestShutdownDoesNotWaitForAWebSocket(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	sites := site(a.address, "card http://"+a.address+partners+"report_only")
	config := strings.Replace(c.start(sites).caddyfile(sites), "grace_period 1s", "grace_period 1h", 1)
	c.adminCall("POST", "/load", config, "Content-Type", "text/caddyfile").expect(t, 200)
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nthrough the socket\n")
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	})
	stream{t: t, lines: bufio.NewReader(c.dial("GET /socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n", ""))}.until("through the socket")

	must(t, c.Process.Process.Signal(syscall.SIGTERM))
	c.awaitLog("exit_code=0")
}

func TestACallThatNoHandlerAnswersIsAnError(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	for _, options := range []string{"", unisolated} {
		c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+partners+"mcp\n"+options) + "reverse_proxy /elsewhere " + a.address + "\n}")
		a.untouched(t, func() {
			for _, got := range []answer{
				c.send().expect(t, 200, "AGENT_UNAVAILABLE"),
				c.call("POST", "/rest/message:stream", hello).expect(t, 502, "AGENT_UNAVAILABLE"),
				c.mcp("tools/call", sendTool("hello")).expect(t, 200, "AGENT_UNAVAILABLE"),
			} {
				if strings.Contains(got.body, "may have run") {
					t.Errorf("got %v", got)
				}
			}
			if got := c.sendOverGRPC(); got.Code() != codes.Unavailable {
				t.Errorf("got %v", got)
			}
		})
		c.awaitLog("outcome=agent_unavailable", "cause~reverse_proxy")
	}
}

func TestAFixedCredentialIsNotTriedTwice(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+withSecrets)
	const refusal = `{"jsonrpc":"2.0","id":7,"error":{"code":-31401,"message":"who are you?"}}`
	for status, mayHaveRun := range map[int]bool{http.StatusOK: true, http.StatusUnauthorized: false} {
		a.answers(status, "application/json", refusal)
		before := a.requests()
		if got := c.send(); !strings.Contains(got.body, "AGENT_AUTH_FAILED") || strings.Contains(got.body, "may have run") != mayHaveRun || a.requests() != before+1 {
			t.Errorf("for %d: got %v after %d requests", status, got, a.requests()-before)
		}
	}
}

func TestGoodKeysWorkWhileTheirFileIsRewritten(t *testing.T) {
	t.Parallel()
	a, file := goAgent(t), writeFile(t, "alice "+aliceKey+"\nbob "+bobKey)
	c := front(t, a.address, "api_key partners {\nkeys_file "+file+"\n}")
	must(t, os.Truncate(file, 0))
	rewrite := time.AfterFunc(1500*time.Millisecond, func() { _ = os.WriteFile(file, []byte("alice "+aliceKey), 0o600) })
	defer rewrite.Stop()
	eventually(t, "bob's key to be removed", func() bool {
		c.send().expect(t, 200, "COMPLETED")
		return c.send(byBob...).status == http.StatusUnauthorized
	})
}

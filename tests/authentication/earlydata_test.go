package authentication

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestEarlyDataFromAProxyMayOnlyRead(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"extension_method custom\nrate_limit 2 1h SendMessage")
	task, _ := c.Send().IDs()
	early := []string{"Early-Data", "1"}
	a.Untouched(t, func() {
		for method, params := range map[string]string{
			"SendMessage": Hello, "SendStreamingMessage": Hello, "CancelTask": `{"id":"` + task + `"}`, "custom": "{}",
			"CreateTaskPushNotificationConfig": `{"taskId":"` + task + `","url":"` + UnusedWebhook(t) + `"}`,
			"DeleteTaskPushNotificationConfig": `{"taskId":"` + task + `","id":"1"}`,
		} {
			c.RPC(method, params, early...).Expect(t, 425, "TOO_EARLY", `"id":7`)
		}
		c.Call("POST", "/rest/message:send", Hello, "Early-Data", "malformed").Expect(t, 425, "TOO_EARLY")
		EachClient(t, c.URL, Kinds("go", p.V1, p.GRPC), func(t *testing.T, c Client) {
			if _, err := c.As(Headers{"X-API-Key": AliceKey, "Early-Data": "1"}).Do(p.CancelTask, &a2a.CancelTaskRequest{ID: a2a.TaskID(task)}); err == nil || !strings.Contains(err.Error(), "could be a replay") {
				t.Errorf("got %v", err)
			}
		})
	})
	c.RPC("GetTask", `{"id":"`+task+`"}`, early...).Expect(t, 200, "COMPLETED")
	c.Send().Expect(t, 200, "COMPLETED") // the refusals have not used up the rate limit
}

// deafConn receives nothing until it is told to, so that a handshake cannot end.
type deafConn struct {
	net.PacketConn
	listen chan struct{}
}

func (c deafConn) ReadFrom(p []byte) (int, net.Addr, error) {
	<-c.listen
	return c.PacketConn.ReadFrom(p)
}

func TestSendAsEarlyDataOverHTTP3(t *testing.T) {
	t.Parallel()
	a, c, ca := GoAgent(t), NewCaddy(t), NewAuthority(t)
	certificate, key := ca.Server(t)
	c.URL = "https://localhost:" + Port(c.Address)
	caddyfile := c.Caddyfile(c.URL + " {\ntls " + certificate + " " + key + "\n" + Guard("card http://"+a.Address+"\npublic_url "+c.URL+Partners) + Proxy(a.Address) + "}")
	c.Run(strings.Replace(caddyfile, "protocols h1 h2 h2c", "protocols h1 h2 h3", 1))

	server, err := net.ResolveUDPAddr("udp", c.Address)
	Must(t, err)
	config := &tls.Config{RootCAs: ca.Roots(), ServerName: "localhost", NextProtos: []string{http3.NextProtoH3}, ClientSessionCache: tls.NewLRUClientSessionCache(1), MinVersion: tls.VersionTLS13}
	dial := func(listen chan struct{}) *http3.ClientConn {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		Must(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		conn, err := quic.DialEarly(t.Context(), deafConn{socket, listen}, server, config, &quic.Config{HandshakeIdleTimeout: Patience})
		Must(t, err)
		return new(http3.Transport).NewClientConn(conn)
	}
	body := RPCBody("SendMessage", Hello)
	send := func(conn *http3.ClientConn) Answer {
		return Do(&http.Client{Transport: conn}, c.Request(t.Context(), "POST", "/rpc", body))
	}

	// The first connection gets the ticket with which the second sends early data.
	listening := make(chan struct{})
	close(listening)
	send(dial(listening)).Expect(t, 200, "COMPLETED")
	Eventually(t, "a session ticket", func() bool {
		_, ok := config.ClientSessionCache.Get("localhost")
		return ok
	})

	later := make(chan struct{})
	startListening := sync.OnceFunc(func() { close(later) })
	defer startListening()
	conn := dial(later)
	a.Untouched(t, func() {
		stream, err := conn.OpenRequestStream(t.Context())
		Must(t, err)
		header := c.Request(t.Context(), "POST", "/rpc", "", "Content-Type", "application/json")
		header.Body, header.ContentLength = http.NoBody, int64(len(body))
		Must(t, stream.SendRequestHeader(header))
		_, err = io.WriteString(stream, body)
		Must(t, err)
		Must(t, stream.Close())
		c.AwaitLog("outcome=too_early")

		startListening()
		response, err := stream.ReadResponse()
		Must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusTooEarly {
			t.Errorf("got %s", response.Status)
		}
	})
	send(conn).Expect(t, 200, "COMPLETED")
}

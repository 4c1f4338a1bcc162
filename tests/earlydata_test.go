package tests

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
)

func TestEarlyDataFromAProxyMayOnlyRead(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"extension_method custom\nrate_limit 2 1h SendMessage")
	task, _ := c.send().ids()
	early := []string{"Early-Data", "1"}
	a.untouched(t, func() {
		for method, params := range map[string]string{
			"SendMessage": hello, "SendStreamingMessage": hello, "CancelTask": `{"id":"` + task + `"}`, "custom": "{}",
			"CreateTaskPushNotificationConfig": `{"taskId":"` + task + `","url":"` + unusedWebhook(t) + `"}`,
			"DeleteTaskPushNotificationConfig": `{"taskId":"` + task + `","id":"1"}`,
		} {
			c.rpc(method, params, early...).expect(t, 425, "TOO_EARLY", `"id":7`)
		}
		c.call("POST", "/rest/message:send", hello, "Early-Data", "malformed").expect(t, 425, "TOO_EARLY")
		eachClient(t, c.url, kinds("go", p.V1, p.GRPC), func(t *testing.T, c client) {
			if _, err := c.as(headers{"X-API-Key": aliceKey, "Early-Data": "1"}).do(p.CancelTask, &a2a.CancelTaskRequest{ID: a2a.TaskID(task)}); err == nil || !strings.Contains(err.Error(), "could be a replay") {
				t.Errorf("got %v", err)
			}
		})
	})
	c.rpc("GetTask", `{"id":"`+task+`"}`, early...).expect(t, 200, "COMPLETED")
	c.send().expect(t, 200, "COMPLETED") // the refusals have not used up the rate limit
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
	a, c, ca := goAgent(t), newCaddy(t), newAuthority(t)
	certificate, key := ca.server(t)
	c.url = "https://localhost:" + port(c.address)
	caddyfile := c.caddyfile(c.url + " {\ntls " + certificate + " " + key + "\n" + guard("card http://"+a.address+"\npublic_url "+c.url+partners) + proxy(a.address) + "}")
	c.run(strings.Replace(caddyfile, "protocols h1 h2 h2c", "protocols h1 h2 h3", 1))

	server, err := net.ResolveUDPAddr("udp", c.address)
	must(t, err)
	config := &tls.Config{RootCAs: ca.roots(), ServerName: "localhost", NextProtos: []string{http3.NextProtoH3}, ClientSessionCache: tls.NewLRUClientSessionCache(1), MinVersion: tls.VersionTLS13}
	dial := func(listen chan struct{}) *http3.ClientConn {
		socket, err := net.ListenPacket("udp", "127.0.0.1:0")
		must(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		conn, err := quic.DialEarly(t.Context(), deafConn{socket, listen}, server, config, &quic.Config{HandshakeIdleTimeout: patience})
		must(t, err)
		return new(http3.Transport).NewClientConn(conn)
	}
	body := rpcBody("SendMessage", hello)
	send := func(conn *http3.ClientConn) answer {
		return do(&http.Client{Transport: conn}, c.request(t.Context(), "POST", "/rpc", body))
	}

	// The first connection gets the ticket with which the second sends early data.
	listening := make(chan struct{})
	close(listening)
	send(dial(listening)).expect(t, 200, "COMPLETED")
	eventually(t, "a session ticket", func() bool {
		_, ok := config.ClientSessionCache.Get("localhost")
		return ok
	})

	later := make(chan struct{})
	startListening := sync.OnceFunc(func() { close(later) })
	defer startListening()
	conn := dial(later)
	a.untouched(t, func() {
		stream, err := conn.OpenRequestStream(t.Context())
		must(t, err)
		header := c.request(t.Context(), "POST", "/rpc", "", "Content-Type", "application/json")
		header.Body, header.ContentLength = http.NoBody, int64(len(body))
		must(t, stream.SendRequestHeader(header))
		_, err = io.WriteString(stream, body)
		must(t, err)
		must(t, stream.Close())
		c.awaitLog("outcome=too_early")

		startListening()
		response, err := stream.ReadResponse()
		must(t, err)
		defer response.Body.Close()
		if response.StatusCode != http.StatusTooEarly {
			t.Errorf("got %s", response.Status)
		}
	})
	send(conn).expect(t, 200, "COMPLETED")
}

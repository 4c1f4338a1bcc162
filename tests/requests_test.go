package tests

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcgzip "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// dial writes a request's head as it is, with alice's key and version 1.0.
func (c *caddy) dial(line, headers, body string) net.Conn {
	conn, err := net.Dial("tcp", c.address)
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	must(c.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: %s\r\nX-API-Key: %s\r\nA2A-Version: 1.0\r\n%s\r\n%s", line, c.address, aliceKey, headers, body)
	must(c.t, err)
	return conn
}

func (c *caddy) raw(line, headers, body string) answer {
	response, err := http.ReadResponse(bufio.NewReader(c.dial(line, headers, body)), &http.Request{Method: strings.Fields(line)[0]})
	must(c.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(c.t, err)
	return answer{response.StatusCode, response.Header, string(text)}
}

func (c *caddy) grpc() a2apb.A2AServiceClient {
	conn, err := grpc.NewClient(c.address, plaintext)
	must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return a2apb.NewA2AServiceClient(conn)
}

var grpcAsAlice = metadata.Pairs("a2a-version", "1.0", "x-api-key", aliceKey)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func TestRequestsThatBackendsReadDifferently(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"capabilities {\nstreaming off\npush_notifications off\nextended_card off\n}")
	const push = `{"url":"https://hooks.test"}`

	a.untouched(t, func() {
		for body, code := range map[string]string{
			`{"jsonrpc":"2.0","id":7,"method":"GetTask","method":"SubscribeToTask","params":{"id":"T"}}`:                               "-32600",
			`{"jsonrpc":"2.0","id":7,"method":"GetTask","Method":"SubscribeToTask","params":{"id":"T"}}`:                               "-32600",
			`{"jsonrpc":"2.0","id":7,"\u006dethod":"Subscribe\u0054oTask","params":{"id":"T"}}`:                                        "-32004",
			rpcBody("SendMessage", sendParams("a", "", `,"configuration":{"taskPushNotificationConfig":`+push+`},"configuration":{}`)): "-32602",
			rpcBody("SendMessage", sendParams("a", "", `,"configuration":{"task_push_notification_config":`+push+`}`)):                 "-32003",
			rpcBody("SendMessage", sendParams("a", "", `,"configuration":{"taſ`+"\u212a"+`PushNotificationConfig":`+push+`}`)):         "-32602",
			rpcBody("SendMessage", sendParams("a", "", `,"\u0063onfiguration":{"taskPushNotificationConfig":`+push+`}`)):               "-32003",
			rpcBody("Reboot", "{}"):         "-32601",
			`{"id":7,"method":"ListTasks"}`: "-32600",
		} {
			c.call("POST", "/rpc", body).expect(t, 200, `"id":7`, `"code":`+code)
		}
		c.call("POST", "/rpc", `{"jsonrpc":`).expect(t, 200, `"id":null`, "-32700")
		c.call("POST", "/rpc", "["+rpcBody("SendMessage", hello)+"]").expect(t, 200, "-32600")
		c.call("POST", "/rest/message:send", hello+hello).expect(t, 400, "PARSE_ERROR", "a2a-protocol.org")
		for _, contentType := range []string{"application/json; charset=utf-7", "application/json; charset=utf-16", "text/plain", ""} {
			c.send("Content-Type", contentType).expect(t, 200, "-32005")
		}
		c.call("POST", "/rest/message:send", gzipped(hello), "Content-Encoding", "gzip").expect(t, 400, "uncompressed")

		for line, want := range map[string]int{
			"GET /rest/tasks/T%3Asubscribe": 400, "GET /rest/tasks/T:SUBSCRIBE": 400, "GET /rest/tasks/T:subscribe/": 404, "GET /rest/TASKS/T:subscribe": 400,
			"POST /rest/Message:Stream": 404, "POST /rest/message:stream/": 400, "POST /rest/message%3Astream": 404,
			"GET /rest/tasks/T%2FpushNotificationConfigs": 400, "GET /rest/tasks/extendedAgentCard": 400,
			"POST /rest/../message:stream": 400, "POST /rest//message:stream": 400, "GET /rest/tasks/T/../T:subscribe": 404,
			"HEAD /rest/tasks/T": 405, "GET /rpc": 405, "POST /RPC": 404, "POST /rpc/x": 404, "GET /admin": 404,
			"GET /rest/tasks/T?A2A-Version=0.3": 400,
		} {
			if got := c.raw(line, "", ""); got.status != want {
				t.Errorf("%s: got %v, want %d", line, got, want)
			}
		}
		c.send("A2A-Version", "").expect(t, 200, "-32009", "no A2A-Version header")
		c.send("A2A-Version", "2.0").expect(t, 200, "-32009")
		c.rpc("GetTask", `{"id":"T","tenant":"acme"}`).expect(t, 200, "-32602", "not declared")

		ctx := metadata.NewOutgoingContext(t.Context(), grpcAsAlice)
		_, err := c.grpc().GetTask(ctx, &a2apb.GetTaskRequest{Id: "T"}, grpc.UseCompressor(grpcgzip.Name))
		if status.Code(err) != codes.Unimplemented || !strings.Contains(err.Error(), "compress") {
			t.Errorf("a compressed gRPC message: %v", err)
		}
	})
}

func TestOrdinaryTraffic(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"extension_method custom/ping")
	for _, contentType := range []string{"application/json", "application/json; charset=utf-8", "application/a2a+json", "Application/A2A+JSON;charset=UTF-8"} {
		c.send("Content-Type", contentType).expect(t, 200, "COMPLETED")
		c.call("POST", "/rest/message:send", hello, "Content-Type", contentType).expect(t, 200, "COMPLETED")
	}
	c.call("POST", "/rpc/", rpcBody("SendMessage", hello), "A2A-Version", "1.0.1").expect(t, 200, "COMPLETED")
	c.call("POST", "/rpc?A2A-Version=1.0", rpcBody("SendMessage", hello), "A2A-Version", "").expect(t, 200, "COMPLETED")
	if got := a.last().Header.Get("A2A-Version"); got != "1.0" {
		t.Errorf("the agent was told version %q", got)
	}

	task, _ := c.rpc("SendMessage", sendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).ids()
	c.call("GET", "/rest/tasks/"+strings.ReplaceAll(task, "-", "%2D"), "").expect(t, 200, task)
	c.call("POST", "/rest/tasks/"+task+":cancel", "").expect(t, 200, "CANCELED")

	// Spacing, snake_case and whatever is in the user's own data pass as they are.
	body := rpcBody("SendMessage", `{ "message": {"messageId":"m","context_id":"x","role":"ROLE_USER","parts":[{"data":{"method":1,"Method":2,"taskId":3,"taskId":4}}]}}`)
	c.call("POST", "/rpc", body).expect(t, 200, "COMPLETED")
	if a.last().body != body {
		t.Errorf("the agent got %s", a.last().body)
	}
	c.rpc("custom/ping", "[]")
	if !strings.Contains(a.last().body, "custom/ping") {
		t.Error("the extension method did not pass")
	}
	c.raw("POST /rpc", "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n", fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body)).expect(t, 200, "COMPLETED")
}

func TestBodyLimits(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"max_body 1MiB")
	const json = "Content-Type: application/json\r\n"
	padded := func(size int) string {
		body := rpcBody("SendMessage", hello)
		return body + strings.Repeat(" ", size-len(body))
	}
	c.call("POST", "/rpc", padded(1<<20)).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		// No byte of these bodies is ever sent, or their end never comes.
		c.raw("POST /rpc", json+"Content-Length: 1048577\r\n", "").expect(t, 413, "1.0 MiB")
		c.raw("POST /rest/message:send", json+"Content-Length: 99999999999\r\n", "").expect(t, 413)
		c.raw("POST /rpc", json+"Transfer-Encoding: chunked\r\n", "200000\r\n"+padded(1<<20+1)).expect(t, 413)
		c.rpc("SendMessage", sendParams("a", `,"metadata":{"a":`+strings.Repeat("[", 500_000), "")).expect(t, 200, "128 levels")

		large := &a2apb.SendMessageRequest{Message: &a2apb.Message{Parts: []*a2apb.Part{{Content: &a2apb.Part_Raw{Raw: make([]byte, 1<<20)}}}}}
		if _, err := c.grpc().SendMessage(metadata.NewOutgoingContext(t.Context(), grpcAsAlice), large); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("gRPC: %v", err)
		}
	})
}

func TestLargeBodiesShareABudget(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"max_body 1MiB\nmax_buffered 4MiB")
	large := rpcBody("GetTask", `{"id":"T"}`) + strings.Repeat(" ", 900<<10)
	head := "Content-Type: application/json\r\nContent-Length: 1048576\r\n"

	// A mere claim reserves nothing.
	for range 50 {
		c.dial("POST /rpc", head, "{")
	}
	c.call("POST", "/rpc", large).expect(t, 200, "-32001")

	var slow []net.Conn
	eventually(t, "the budget to be used up", func() bool {
		slow = append(slow, c.dial("POST /rpc", head, strings.Repeat(" ", 40<<10)))
		return c.call("POST", "/rpc", large).status == http.StatusServiceUnavailable
	})
	c.send().expect(t, 200, "COMPLETED")
	for _, conn := range slow {
		must(t, conn.Close())
	}
	eventually(t, "the budget to come back", func() bool { return c.call("POST", "/rpc", large).status == http.StatusOK })
}

func TestAgentThatIsDown(t *testing.T) {
	t.Parallel()
	a := newAgent(t)
	c := newCaddy(t).start(site(a.address, "card "+writeFile(t, a.cardWith(nil))+partners))
	c.send().expect(t, 200, `"id":7`, "-32603", "AGENT_UNAVAILABLE")
	c.call("POST", "/rest/message:stream", hello).expect(t, 502, "AGENT_UNAVAILABLE")
	eachClient(t, c.url, clients1, func(t *testing.T, c client) {
		for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
			if _, err := c.do(op, message("hello")); err == nil || !strings.Contains(err.Error(), "the agent is not available") || strings.Contains(err.Error(), a.address) {
				t.Errorf("%s: %v", op, err)
			}
		}
	})
}

func TestGatesHoldWhereverTheProxyIs(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	options := "card http://" + a.address + partners + "capabilities {\nstreaming off\n}\n"
	c := newCaddy(t).start("http://ADDRESS {\nhandle /rpc {\n" + proxy(a.address) + "}\nhandle {\n" + proxy(a.address) + "}\n" +
		"@guarded not {\nmethod GET\npath /healthz\n}\n" + strings.Replace(guard(options), "a2a", "a2a @guarded", 1) + "}")
	check := func(prefix string) {
		c.call("POST", prefix+"/rpc", rpcBody("SendMessage", hello)).expect(t, 200, "COMPLETED")
		c.call("GET", prefix+"/rest/tasks/a%20b", "").expect(t, 404, "TASK_NOT_FOUND")
		a.untouched(t, func() {
			c.call("POST", prefix+"/rpc", rpcBody("SendMessage", hello), "X-API-Key", "").expect(t, 401)
			c.call("POST", prefix+"/rest/message:stream", hello).expect(t, 400, "UNSUPPORTED_OPERATION")
			c.call("GET", prefix+"/rest/tasks/T%3Asubscribe", "").expect(t, 400)
		})
	}
	check("")
	c.get("/healthz")
	if a.last().URL.Path != "/healthz" {
		t.Error("the exempt path did not reach the agent")
	}

	c.reload("http://ADDRESS {\nhandle_path /billing/* {\n" + proxy(a.address) + guard(options+"public_url http://ADDRESS/billing") + "}\n}")
	check("/billing")
	if card := c.get("/billing"+cardPath).expect(t, 200, c.url+"/billing/rpc"); strings.Contains(card.body, "GRPC") {
		t.Errorf("gRPC cannot be reached under a prefix: %v", card)
	}
	eachClient(t, c.url+"/billing", bothSDKs(p.V1, p.JSONRPC, p.REST), func(_ *testing.T, c client) {
		result[*a2a.Task](c, p.SendMessage, message("hello"))
	})
}

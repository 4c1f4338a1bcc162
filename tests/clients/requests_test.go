package clients

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcgzip "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestRequestsThatBackendsReadDifferently(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"capabilities {\nstreaming off\npush_notifications off\nextended_card off\n}")
	const push = `{"url":"https://hooks.test"}`

	a.Untouched(t, func() {
		for body, code := range map[string]string{
			`{"jsonrpc":"2.0","id":7,"method":"GetTask","method":"SubscribeToTask","params":{"id":"T"}}`:                               "-32600",
			`{"jsonrpc":"2.0","id":7,"method":"GetTask","Method":"SubscribeToTask","params":{"id":"T"}}`:                               "-32600",
			`{"jsonrpc":"2.0","id":7,"\u006dethod":"Subscribe\u0054oTask","params":{"id":"T"}}`:                                        "-32004",
			RPCBody("SendMessage", SendParams("a", "", `,"configuration":{"taskPushNotificationConfig":`+push+`},"configuration":{}`)): "-32602",
			RPCBody("SendMessage", SendParams("a", "", `,"configuration":{"task_push_notification_config":`+push+`}`)):                 "-32003",
			RPCBody("SendMessage", SendParams("a", "", `,"configuration":{"taſ`+"\u212a"+`PushNotificationConfig":`+push+`}`)):         "-32602",
			RPCBody("SendMessage", SendParams("a", "", `,"\u0063onfiguration":{"taskPushNotificationConfig":`+push+`}`)):               "-32003",
			RPCBody("Reboot", "{}"):         "-32601",
			`{"id":7,"method":"ListTasks"}`: "-32600",
		} {
			c.Call("POST", "/rpc", body).Expect(t, 200, `"id":7`, `"code":`+code)
		}
		c.Call("POST", "/rpc", `{"jsonrpc":`).Expect(t, 200, `"id":null`, "-32700")
		c.Call("POST", "/rpc", "["+RPCBody("SendMessage", Hello)+"]").Expect(t, 200, "-32600")
		c.Call("POST", "/rest/message:send", Hello+Hello).Expect(t, 400, "PARSE_ERROR", "a2a-protocol.org")
		for _, contentType := range []string{"application/json; charset=utf-7", "application/json; charset=utf-16", "text/plain", ""} {
			c.Send("Content-Type", contentType).Expect(t, 200, "-32005")
		}
		c.Call("POST", "/rest/message:send", Gzipped(Hello), "Content-Encoding", "gzip").Expect(t, 400, "uncompressed")

		for line, want := range map[string]int{
			"GET /rest/tasks/T%3Asubscribe": 400, "GET /rest/tasks/T:SUBSCRIBE": 400, "GET /rest/tasks/T:subscribe/": 404, "GET /rest/TASKS/T:subscribe": 400,
			"POST /rest/Message:Stream": 404, "POST /rest/message:stream/": 400, "POST /rest/message%3Astream": 404,
			"GET /rest/tasks/T%2FpushNotificationConfigs": 400, "GET /rest/tasks/extendedAgentCard": 400,
			"POST /rest/../message:stream": 400, "POST /rest//message:stream": 400, "GET /rest/tasks/T/../T:subscribe": 404,
			"HEAD /rest/tasks/T": 405, "GET /rpc": 405, "POST /RPC": 404, "POST /rpc/x": 404, "GET /admin": 404,
			"GET /rest/tasks/T?A2A-Version=0.3": 400,
		} {
			if got := c.Raw(line, "", ""); got.Status != want {
				t.Errorf("%s: got %v, want %d", line, got, want)
			}
		}
		c.Send("A2A-Version", "").Expect(t, 200, "-32009", "no A2A-Version header")
		c.Send("A2A-Version", "2.0").Expect(t, 200, "-32009")
		c.RPC("GetTask", `{"id":"T","tenant":"acme"}`).Expect(t, 200, "-32602", "not declared")

		ctx := metadata.NewOutgoingContext(t.Context(), GRPCAsAlice)
		_, err := c.GRPC().GetTask(ctx, &a2apb.GetTaskRequest{Id: "T"}, grpc.UseCompressor(grpcgzip.Name))
		if status.Code(err) != codes.Unimplemented || !strings.Contains(err.Error(), "compress") {
			t.Errorf("a compressed gRPC message: %v", err)
		}
	})
}

func TestOrdinaryTraffic(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"extension_method custom/ping")
	for _, contentType := range []string{"application/json", "application/json; charset=utf-8", "application/a2a+json", "Application/A2A+JSON;charset=UTF-8"} {
		c.Send("Content-Type", contentType).Expect(t, 200, "COMPLETED")
		c.Call("POST", "/rest/message:send", Hello, "Content-Type", contentType).Expect(t, 200, "COMPLETED")
	}
	c.Call("POST", "/rpc/", RPCBody("SendMessage", Hello), "A2A-Version", "1.0.1").Expect(t, 200, "COMPLETED")
	c.Call("POST", "/rpc?A2A-Version=1.0", RPCBody("SendMessage", Hello), "A2A-Version", "").Expect(t, 200, "COMPLETED")
	if got := a.Last().Header.Get("A2A-Version"); got != "1.0" {
		t.Errorf("the agent was told version %q", got)
	}

	task, _ := c.RPC("SendMessage", SendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).IDs()
	c.Call("GET", "/rest/tasks/"+strings.ReplaceAll(task, "-", "%2D"), "").Expect(t, 200, task)
	c.Call("POST", "/rest/tasks/"+task+":cancel", "").Expect(t, 200, "CANCELED")

	// Spacing, snake_case and whatever is in the user's own data pass as they are.
	body := RPCBody("SendMessage", `{ "message": {"messageId":"m","context_id":"x","role":"ROLE_USER","parts":[{"data":{"method":1,"Method":2,"taskId":3,"taskId":4}}]}}`)
	c.Call("POST", "/rpc", body).Expect(t, 200, "COMPLETED")
	if a.Last().Body != body {
		t.Errorf("the agent got %s", a.Last().Body)
	}
	c.RPC("custom/ping", "[]")
	if !strings.Contains(a.Last().Body, "custom/ping") {
		t.Error("the extension method did not pass")
	}
	c.Raw("POST /rpc", "Content-Type: application/json\r\nTransfer-Encoding: chunked\r\n", fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", len(body), body)).Expect(t, 200, "COMPLETED")
}

func TestBodyLimits(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"max_body 1MiB")
	const json = "Content-Type: application/json\r\n"
	padded := func(size int) string {
		body := RPCBody("SendMessage", Hello)
		return body + strings.Repeat(" ", size-len(body))
	}
	c.Call("POST", "/rpc", padded(1<<20)).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		// No byte of these bodies is ever sent, or their end never comes.
		c.Raw("POST /rpc", json+"Content-Length: 1048577\r\n", "").Expect(t, 413, "1.0 MiB")
		c.Raw("POST /rest/message:send", json+"Content-Length: 99999999999\r\n", "").Expect(t, 413)
		c.Raw("POST /rpc", json+"Transfer-Encoding: chunked\r\n", "200000\r\n"+padded(1<<20+1)).Expect(t, 413)
		c.RPC("SendMessage", SendParams("a", `,"metadata":{"a":`+strings.Repeat("[", 500_000), "")).Expect(t, 200, "128 levels")

		large := &a2apb.SendMessageRequest{Message: &a2apb.Message{Parts: []*a2apb.Part{{Content: &a2apb.Part_Raw{Raw: make([]byte, 1<<20)}}}}}
		if _, err := c.GRPC().SendMessage(metadata.NewOutgoingContext(t.Context(), GRPCAsAlice), large); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("gRPC: %v", err)
		}
	})
}

func TestLargeBodiesShareABudget(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"max_body 1MiB\nmax_buffered 4MiB")
	large := RPCBody("GetTask", `{"id":"T"}`) + strings.Repeat(" ", 900<<10)
	head := "Content-Type: application/json\r\nContent-Length: 1048576\r\n"

	// A mere claim reserves nothing.
	for range 50 {
		c.Dial("POST /rpc", head, "{")
	}
	c.Call("POST", "/rpc", large).Expect(t, 200, "-32001")

	var slow []net.Conn
	Eventually(t, "the budget to be used up", func() bool {
		slow = append(slow, c.Dial("POST /rpc", head, strings.Repeat(" ", 40<<10)))
		return c.Call("POST", "/rpc", large).Status == http.StatusServiceUnavailable
	})
	c.Send().Expect(t, 200, "COMPLETED")
	for _, conn := range slow {
		Must(t, conn.Close())
	}
	Eventually(t, "the budget to come back", func() bool { return c.Call("POST", "/rpc", large).Status == http.StatusOK })
}

func TestAgentThatIsDown(t *testing.T) {
	t.Parallel()
	a := NewAgent(t)
	c := NewCaddy(t).Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners))
	c.Send().Expect(t, 200, `"id":7`, "-32603", "AGENT_UNAVAILABLE")
	c.Call("POST", "/rest/message:stream", Hello).Expect(t, 502, "AGENT_UNAVAILABLE")
	EachClient(t, c.URL, Clients1, func(t *testing.T, c Client) {
		for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
			if _, err := c.Do(op, Message("hello")); err == nil || !strings.Contains(err.Error(), "the agent is not available") || strings.Contains(err.Error(), a.Address) {
				t.Errorf("%s: %v", op, err)
			}
		}
	})
}

func TestGatesHoldWhereverTheProxyIs(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	options := "card http://" + a.Address + Partners + "capabilities {\nstreaming off\n}\n"
	c := NewCaddy(t).Start("http://ADDRESS {\nhandle /rpc {\n" + Proxy(a.Address) + "}\nhandle {\n" + Proxy(a.Address) + "}\n" +
		"@guarded not {\nmethod GET\npath /healthz\n}\n" + strings.Replace(Guard(options), "a2a", "a2a @guarded", 1) + "}")
	check := func(prefix string) {
		c.Call("POST", prefix+"/rpc", RPCBody("SendMessage", Hello)).Expect(t, 200, "COMPLETED")
		c.Call("GET", prefix+"/rest/tasks/a%20b", "").Expect(t, 404, "TASK_NOT_FOUND")
		a.Untouched(t, func() {
			c.Call("POST", prefix+"/rpc", RPCBody("SendMessage", Hello), "X-API-Key", "").Expect(t, 401)
			c.Call("POST", prefix+"/rest/message:stream", Hello).Expect(t, 400, "UNSUPPORTED_OPERATION")
			c.Call("GET", prefix+"/rest/tasks/T%3Asubscribe", "").Expect(t, 400)
		})
	}
	check("")
	c.Get("/healthz")
	if a.Last().URL.Path != "/healthz" {
		t.Error("the exempt path did not reach the agent")
	}

	c.Reload("http://ADDRESS {\nhandle_path /billing/* {\n" + Proxy(a.Address) + Guard(options+"public_url http://ADDRESS/billing") + "}\n}")
	check("/billing")
	if card := c.Get("/billing"+CardPath).Expect(t, 200, c.URL+"/billing/rpc"); strings.Contains(card.Body, "GRPC") {
		t.Errorf("gRPC cannot be reached under a prefix: %v", card)
	}
	EachClient(t, c.URL+"/billing", BothSDKs(p.V1, p.JSONRPC, p.REST), func(_ *testing.T, c Client) {
		Result[*a2a.Task](c, p.SendMessage, Message("hello"))
	})
}

package clients

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestACallThatNoHandlerAnswersIsAnError(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	for _, options := range []string{"", Unisolated} {
		c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+"mcp\n"+options) + "reverse_proxy /elsewhere h2c://" + a.Address + "\n}")
		a.Untouched(t, func() {
			for _, got := range []Answer{
				c.Send().Expect(t, 200, "AGENT_UNAVAILABLE"),
				c.Call("POST", "/rest/message:stream", Hello).Expect(t, 502, "AGENT_UNAVAILABLE"),
				c.MCP("tools/call", SendTool("hello")).Expect(t, 200, "AGENT_UNAVAILABLE"),
			} {
				if strings.Contains(got.Body, "may have run") {
					t.Errorf("got %v", got)
				}
			}
			if got := c.SendOverGRPC(); got.Code() != codes.Unavailable {
				t.Errorf("got %v", got)
			}
		})
		c.AwaitLog("outcome=agent_unavailable", "cause~reverse_proxy")
	}
}

func TestErrorOfALaterHandler(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	for name, test := range map[string]struct {
		options, handler, message, outcome string
		status                             int
		code                               codes.Code
	}{
		"forbidden":   {"", `error "closed on Sundays" 403`, "closed on Sundays", "unauthorized", 403, codes.PermissionDenied},
		"translated":  {"interface JSONRPC 0.3 /rpc\nbridge", `error "closed on Sundays" 403`, "closed on Sundays", "unauthorized", 403, codes.PermissionDenied},
		"maintenance": {"isolate_tasks", `error "back at noon" 503`, "back at noon", "unavailable", 503, codes.Unavailable},
		"no text":     {"", `error 429`, "HTTP status 429", "resource_exhausted", 429, codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+"\nname a"+Partners+test.options) +
				"handle {\n" + test.handler + "\n" + Proxy(a.Address) + "}\nhandle_errors {\nrespond \"an error page\"\n}\n}")
			a.Untouched(t, func() {
				c.Send().Expect(t, test.status, `"id":7`, test.message, strings.ToUpper(test.outcome))
				if got := c.SendOverGRPC(); got.Code() != test.code || !strings.Contains(got.Message(), test.message) {
					t.Errorf("gRPC: %v", got)
				}
				for _, binding := range []string{"JSONRPC", "GRPC"} {
					series := `caddy_a2a_requests_total{agent="a",binding="` + binding + `",operation="SendMessage",outcome="` + test.outcome + `"}`
					Eventually(t, series, func() bool { return c.Metric(series) == 1 })
				}
				EachClient(t, c.URL, Kinds("go", p.V1, p.REST), func(t *testing.T, sdk Client) {
					if _, err := sdk.Do(p.SendStreamingMessage, Message("hello")); err == nil || !strings.Contains(err.Error(), test.message) {
						t.Errorf("got %v", err)
					}
				})
			})
		})
	}
}

func TestAbortBehindTheGatewayClosesTheConnection(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners) + "abort\n" + Proxy(a.Address) + "}")
	a.Untouched(t, func() { c.Send().Expect(t, 0, "EOF") })
}

func TestClientThatLeavesCountsAsAborted(t *testing.T) {
	t.Parallel()
	for _, options := range []string{Unisolated, "isolate_tasks {\nwait_for_ids 10ms\n}", Unisolated + "interface JSONRPC 0.3 /rpc03\nbridge"} {
		a := GoAgent(t)
		c := Front(t, a.Address, "name a"+Partners+options)
		ctx, hangUp := context.WithCancel(t.Context())
		a.SetScript(func(_ http.ResponseWriter, r *http.Request) {
			hangUp()
			<-r.Context().Done()
		})
		path := "/rpc"
		if strings.Contains(options, "bridge") {
			path = "/rpc03"
		}
		Do(HTTPClient, c.Request(ctx, "POST", path, RPCBody("SendMessage", Hello)))
		const series = `caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="aborted"}`
		Eventually(t, series, func() bool { return c.Metric(series) == 1 })
	}
}

func TestSendThatMayHaveRunInvitesNoRetry(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners)
	a.SetScript(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for _, got := range []Answer{
		c.Send().Expect(t, 200, "AGENT_UNAVAILABLE", "may have run"),
		c.Call("POST", "/rest/message:send", Hello).Expect(t, 502, "may have run"),
	} {
		if strings.Contains(got.Body, "try again") || got.Header.Get("Retry-After") != "" {
			t.Errorf("got %v", got)
		}
	}
	if got := c.SendOverGRPC(); got.Code() != codes.Internal || !strings.Contains(got.Message(), "may have run") {
		t.Errorf("gRPC: %v", got)
	}
	if a.Requests() != 3 {
		t.Errorf("the agent got %d requests for 3 sends", a.Requests())
	}
	c.RPC("GetExtendedAgentCard", "{}").Expect(t, 200, "try again")

	// The operator's own error for a failed agent comes after the send, too.
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	c.Reload("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners) + "reverse_proxy " + a.Address + " {\nhandle_response {\nerror \"agent failed\" 503\n}\n}\n}")
	if got := c.Send().Expect(t, 502, "agent failed", "may have run"); got.Header.Get("Retry-After") != "" {
		t.Errorf("got %v", got.Header)
	}

	// A connection that is refused has carried nothing. A new gateway has no other.
	c = Front(t, a.Address, Partners)
	c.Get(CardPath).Expect(t, 200)
	a.Stop()
	c.Send().Expect(t, 200, "AGENT_UNAVAILABLE", "try again")
	if got := c.SendOverGRPC(); got.Code() != codes.Unavailable {
		t.Errorf("gRPC: %v", got)
	}
}

func TestBrokenStreamEndsWithAnError(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{"native": Unisolated, "isolated": ""} {
		t.Run(name, func(t *testing.T) {
			a := GoAgent(t)
			c := Front(t, a.Address, Partners+options)
			for _, k := range Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC) {
				var last error
				for event, err := range GoClient(t, c.URL, k).SendStreamingMessage(Client{Headers: AsAlice}.Context(t.Context()), Message("wait")) {
					if update, ok := event.(*a2a.TaskStatusUpdateEvent); ok && update.Status.State == a2a.TaskStateWorking {
						a.Stop()
					}
					last = err
				}
				if last == nil || !strings.Contains(last.Error(), "the agent is not available") {
					t.Errorf("%s: the stream ended with %v", k, last)
				}
				a.Listen(t)
			}
		})
	}
}

// 0.3 has no error event for HTTP+JSON, and its clients differ in what they read.
func TestOldClientsNoticeABrokenStream(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+BothVersions)
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"task":{"id":"T","contextId":"X","status":{"state":"TASK_STATE_WORKING"}}}`+"\n\n")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	EachClient(t, c.URL, slices.Concat(Kinds("js", p.V03, p.REST), Kinds("go-compat", p.V03, p.REST)), func(t *testing.T, sdk Client) {
		if _, err := sdk.Exchange(sdk, p.SendStreamingMessage, Message("hello"), 0); err == nil || !strings.Contains(err.Error(), "the agent is not available") {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

func TestGRPCHealthAndReflection(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	server := grpc.NewServer(grpc.StreamInterceptor(func(s any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		if info.FullMethod == healthpb.Health_Watch_FullMethodName {
			t.Error("a method that is not allowed reached the agent")
		}
		return handle(s, stream)
	}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	reflection.Register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	card := NewAgent(t).CardWith(Fields{"capabilities": Fields{"extensions": []Fields{{"uri": "urn:needed", "required": true}}}})
	c := NewCaddy(t).Start(Site(listener.Addr().String(), "card "+WriteFile(t, card)+Partners+
		"extension_method "+healthpb.Health_Check_FullMethodName+" "+reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName))
	conn, err := grpc.NewClient(c.Address, Plaintext)
	Must(t, err)
	defer conn.Close()
	anonymous, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	ctx := metadata.AppendToOutgoingContext(anonymous, "x-api-key", AliceKey) // such tools know nothing of A2A's headers

	checks := healthpb.NewHealthClient(conn)
	if got, err := checks.Check(ctx, new(healthpb.HealthCheckRequest)); got.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("the health check got %v, %v", got, err)
	}
	if _, err := checks.Check(anonymous, new(healthpb.HealthCheckRequest)); status.Code(err) != codes.Unauthenticated {
		t.Errorf("without a key: %v", err)
	}
	watch, err := checks.Watch(ctx, new(healthpb.HealthCheckRequest))
	Must(t, err)
	if _, err := watch.Recv(); status.Code(err) != codes.Unimplemented {
		t.Errorf("a method that is not allowed: %v", err)
	}

	// Each response must come while the request is still open.
	conversation, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	Must(t, err)
	for range 2 {
		Must(t, conversation.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: new(reflectionpb.ServerReflectionRequest_ListServices)}))
		if got, err := conversation.Recv(); !strings.Contains(got.String(), "grpc.health.v1.Health") {
			t.Fatalf("reflection got %v, %v", got, err)
		}
	}
	Must(t, conversation.CloseSend())
	if _, err := conversation.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("reflection ended with %v", err)
	}
}

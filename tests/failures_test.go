package tests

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
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// sendOverGRPC returns the status of a SendMessage as alice.
func (c *caddy) sendOverGRPC() *status.Status {
	request := &a2apb.SendMessageRequest{Message: &a2apb.Message{MessageId: "m", Role: a2apb.Role_ROLE_USER, Parts: []*a2apb.Part{{Content: &a2apb.Part_Text{Text: "hello"}}}}}
	_, err := c.grpc().SendMessage(metadata.NewOutgoingContext(c.t.Context(), grpcAsAlice), request)
	return status.Convert(err)
}

func TestErrorOfALaterHandler(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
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
			c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+"\nname a"+partners+test.options) +
				"handle {\n" + test.handler + "\n" + proxy(a.address) + "}\nhandle_errors {\nrespond \"an error page\"\n}\n}")
			a.untouched(t, func() {
				c.send().expect(t, test.status, `"id":7`, test.message, strings.ToUpper(test.outcome))
				if got := c.sendOverGRPC(); got.Code() != test.code || !strings.Contains(got.Message(), test.message) {
					t.Errorf("gRPC: %v", got)
				}
				for _, binding := range []string{"JSONRPC", "GRPC"} {
					series := `caddy_a2a_requests_total{agent="a",binding="` + binding + `",operation="SendMessage",outcome="` + test.outcome + `"}`
					eventually(t, series, func() bool { return c.metric(series) == 1 })
				}
				eachClient(t, c.url, kinds("go", p.V1, p.REST), func(t *testing.T, sdk client) {
					if _, err := sdk.do(p.SendStreamingMessage, message("hello")); err == nil || !strings.Contains(err.Error(), test.message) {
						t.Errorf("got %v", err)
					}
				})
			})
		})
	}
}

func TestAbortBehindTheGatewayClosesTheConnection(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+partners) + "abort\n" + proxy(a.address) + "}")
	a.untouched(t, func() { c.send().expect(t, 0, "EOF") })
}

func TestClientThatLeavesCountsAsAborted(t *testing.T) {
	t.Parallel()
	for _, options := range []string{unisolated, "isolate_tasks {\nwait_for_ids 10ms\n}", unisolated + "interface JSONRPC 0.3 /rpc03\nbridge"} {
		a := goAgent(t)
		c := front(t, a.address, "name a"+partners+options)
		ctx, hangUp := context.WithCancel(t.Context())
		a.setScript(func(_ http.ResponseWriter, r *http.Request) {
			hangUp()
			<-r.Context().Done()
		})
		path := "/rpc"
		if strings.Contains(options, "bridge") {
			path = "/rpc03"
		}
		do(httpClient, c.request(ctx, "POST", path, rpcBody("SendMessage", hello)))
		const series = `caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="aborted"}`
		eventually(t, series, func() bool { return c.metric(series) == 1 })
	}
}

func TestSendThatMayHaveRunInvitesNoRetry(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners)
	a.setScript(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for _, got := range []answer{
		c.send().expect(t, 200, "AGENT_UNAVAILABLE", "may have run"),
		c.call("POST", "/rest/message:send", hello).expect(t, 502, "may have run"),
	} {
		if strings.Contains(got.body, "try again") || got.header.Get("Retry-After") != "" {
			t.Errorf("got %v", got)
		}
	}
	if got := c.sendOverGRPC(); got.Code() != codes.Internal || !strings.Contains(got.Message(), "may have run") {
		t.Errorf("gRPC: %v", got)
	}
	if a.requests() != 3 {
		t.Errorf("the agent got %d requests for 3 sends", a.requests())
	}
	c.rpc("GetExtendedAgentCard", "{}").expect(t, 200, "try again")

	// The operator's own error for a failed agent comes after the send, too.
	a.setScript(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	c.reload("http://ADDRESS {\n" + guard("card http://"+a.address+partners) + "reverse_proxy " + a.address + " {\nhandle_response {\nerror \"agent failed\" 503\n}\n}\n}")
	if got := c.send().expect(t, 502, "agent failed", "may have run"); got.header.Get("Retry-After") != "" {
		t.Errorf("got %v", got.header)
	}

	// A connection that is refused has carried nothing. A new gateway has no other.
	c = front(t, a.address, partners)
	c.get(cardPath).expect(t, 200)
	a.stop()
	c.send().expect(t, 200, "AGENT_UNAVAILABLE", "try again")
	if got := c.sendOverGRPC(); got.Code() != codes.Unavailable {
		t.Errorf("gRPC: %v", got)
	}
}

func TestBrokenStreamEndsWithAnError(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{"native": unisolated, "isolated": ""} {
		t.Run(name, func(t *testing.T) {
			a := goAgent(t)
			c := front(t, a.address, partners+options)
			for _, k := range kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC) {
				var last error
				for event, err := range goClient(t, c.url, k).SendStreamingMessage(client{headers: asAlice}.context(t.Context()), message("wait")) {
					if update, ok := event.(*a2a.TaskStatusUpdateEvent); ok && update.Status.State == a2a.TaskStateWorking {
						a.stop()
					}
					last = err
				}
				if last == nil || !strings.Contains(last.Error(), "the agent is not available") {
					t.Errorf("%s: the stream ended with %v", k, last)
				}
				a.listen(t)
			}
		})
	}
}

// 0.3 has no error event for HTTP+JSON, and its clients differ in what they read.
func TestOldClientsNoticeABrokenStream(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+bothVersions)
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"task":{"id":"T","contextId":"X","status":{"state":"TASK_STATE_WORKING"}}}`+"\n\n")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	eachClient(t, c.url, slices.Concat(kinds("js", p.V03, p.REST), kinds("go-compat", p.V03, p.REST)), func(t *testing.T, sdk client) {
		if _, err := sdk.exchange(sdk, p.SendStreamingMessage, message("hello"), 0); err == nil || !strings.Contains(err.Error(), "the agent is not available") {
			t.Errorf("the stream ended with %v", err)
		}
	})
}

func TestGRPCHealthAndReflection(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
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

	card := newAgent(t).cardWith(fields{"capabilities": fields{"extensions": []fields{{"uri": "urn:needed", "required": true}}}})
	c := newCaddy(t).start(site(listener.Addr().String(), "card "+writeFile(t, card)+partners+
		"extension_method "+healthpb.Health_Check_FullMethodName+" "+reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName))
	conn, err := grpc.NewClient(c.address, plaintext)
	must(t, err)
	defer conn.Close()
	anonymous, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	ctx := metadata.AppendToOutgoingContext(anonymous, "x-api-key", aliceKey) // such tools know nothing of A2A's headers

	checks := healthpb.NewHealthClient(conn)
	if got, err := checks.Check(ctx, new(healthpb.HealthCheckRequest)); got.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("the health check got %v, %v", got, err)
	}
	if _, err := checks.Check(anonymous, new(healthpb.HealthCheckRequest)); status.Code(err) != codes.Unauthenticated {
		t.Errorf("without a key: %v", err)
	}
	watch, err := checks.Watch(ctx, new(healthpb.HealthCheckRequest))
	must(t, err)
	if _, err := watch.Recv(); status.Code(err) != codes.Unimplemented {
		t.Errorf("a method that is not allowed: %v", err)
	}

	// Each response must come while the request is still open.
	conversation, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	must(t, err)
	for range 2 {
		must(t, conversation.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: new(reflectionpb.ServerReflectionRequest_ListServices)}))
		if got, err := conversation.Recv(); !strings.Contains(got.String(), "grpc.health.v1.Health") {
			t.Fatalf("reflection got %v, %v", got, err)
		}
	}
	must(t, conversation.CloseSend())
	if _, err := conversation.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("reflection ended with %v", err)
	}
}

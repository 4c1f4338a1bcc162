package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/protocol"
)

const grpcService = "POST /lf.a2a.v1.A2AService/"

var (
	// grpcSend holds an empty message, and grpcTask a StreamResponse with the task T.
	grpcSend = string(wire.Frame([]byte("\x12\x00")))
	grpcTask = string(wire.Frame([]byte("\x0a\x03\x0a\x01T")))
)

// eachWay runs a test on each way that a call can take to the agent.
func eachWay(t *testing.T, test func(*testing.T, *rig)) {
	for name, options := range map[string][]func(*Config){
		"native": {native}, "isolated": {native, isolated}, "bridged": {bridged}, "bridged and isolated": {bridged, isolated},
	} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, options...)) })
	}
}

func TestOnlyASendThatNeverLeftInvitesARetry(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
		failing := func(readsBody bool, err error) {
			g.agent = func(_ http.ResponseWriter, r *http.Request) error {
				if readsBody {
					_, _ = io.ReadAll(r.Body)
				}
				return err
			}
		}
		check := func(advice, grpcStatus string) {
			t.Helper()
			for _, got := range []outcome{
				g.call("POST /rpc/message:send", send("hello")).expect(502, advice),
				g.call("POST /rpc", rpc("SendStreamingMessage", send("hello"))).expect(200, advice),
			} {
				if strings.Contains(got.body, "try again") == strings.Contains(got.body, "may have run") || got.Err.Reason != protocol.AgentUnavailable {
					t.Errorf("got %v", got)
				}
			}
			if got := g.call(grpcService+"SendMessage", grpcSend); got.header.Get("Grpc-Status") != grpcStatus {
				t.Errorf("got %v, want status %s", got, grpcStatus)
			}
		}
		failing(false, errors.New("no upstream"))
		check("try again", "14")
		failing(true, fmt.Errorf("%w: refused", upstream.ErrNotSent))
		check("try again", "14")
		failing(true, io.ErrUnexpectedEOF)
		check("may have run", "13")
		g.call("GET /rpc/tasks/T", "").expect(502, "try again")
	})
}

func TestRefusalOfALaterHandler(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		for status, want := range map[int]struct {
			reason protocol.Reason
			grpc   string
		}{
			400: {protocol.InvalidRequest, "3"}, 401: {protocol.Unauthenticated, "16"}, 402: {protocol.Unauthorized, "7"}, 403: {protocol.Unauthorized, "7"},
			404: {protocol.MethodNotFound, "12"}, 429: {protocol.RateLimited, "8"}, 500: {protocol.Internal, "13"}, 503: {protocol.Unavailable, "14"},
		} {
			g.agent = func(w http.ResponseWriter, r *http.Request) error {
				if status < http.StatusInternalServerError { // as a firewall does
					_, _ = io.ReadAll(r.Body)
				}
				w.Header().Set("Retry-After", "9")
				return upstream.Refusal(status, w.Header(), "not today")
			}
			g.call("POST /rpc/message:stream", send("hello")).expect(status, `"message":"not today"`, string(want.reason))
			got := g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(status, `"id":7`, `"message":"not today"`)
			if got.Err.Reason != want.reason || got.header.Get("Retry-After") != "9" || (status == 401) != (got.header["Www-Authenticate"] != nil) {
				t.Errorf("got %v", got)
			}
			if got := g.call(grpcService+"SendMessage", grpcSend); got.header.Get("Grpc-Status") != want.grpc || got.header.Get("Grpc-Message") != "not today" {
				t.Errorf("got %v", got)
			}
		}
	})
}

func TestAgentThatDiesInAStream(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		whole := event(result(`{"task":` + task + `}`))
		g.agent = thenDies(replies(http.StatusOK, "text/event-stream", whole[:9], whole[9:], ": ping\n"))
		got := g.call("POST /rpc", rpc("SendStreamingMessage", send("hello"))).expect(200, "WORKING", `"id":7,"error"`, "may have run")
		if got.aborted || got.Err.Reason != protocol.AgentUnavailable {
			t.Errorf("got %v", got)
		}

		if !g.Bridge {
			g.agent = thenDies(replies(http.StatusOK, "application/grpc", grpcTask[:3], grpcTask[3:]+grpcTask))
		}
		if got := g.call(grpcService+"SendStreamingMessage", grpcSend); got.aborted || got.header.Get("Grpc-Status") != "14" || !strings.Contains(got.body, "\x01T") {
			t.Errorf("between gRPC messages: %v", got)
		}

		// Only what is passed on as it arrives can be cut in half.
		if !g.Bridge {
			g.agent = thenDies(replies(http.StatusOK, "application/grpc", grpcTask, grpcTask[:7]))
			if got := g.call(grpcService+"SendStreamingMessage", grpcSend); got.aborted != (g.Retention == 0) || got.Err == nil {
				t.Errorf("inside a gRPC message: %v", got)
			}
		}
	})
}

func TestErrorReplacesTheAgentsHeader(t *testing.T) {
	g := newRig(t, native, isolated)
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Location", "/tasks/hidden")
		return thenDies(replies(http.StatusOK, "application/json", `{"task":`))(w, r)
	}
	if got := g.call("POST /rpc/message:send", send("hello")).expect(502, "may have run"); strings.Contains(got.String(), "hidden") {
		t.Errorf("got %v", got)
	}
}

func TestClientThatLeavesIsNoFailure(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		ctx, hangUp := context.WithCancel(t.Context())
		g.agent = func(_ http.ResponseWriter, r *http.Request) error {
			hangUp()
			return r.Context().Err()
		}
		if got := g.do(request("POST /rpc/message:send", strings.NewReader(send("hello"))).WithContext(ctx)); got.status != 499 || got.Err != nil || got.Completed {
			t.Errorf("got %v, %+v", got, got.Record)
		}
	})
}

func TestAgentsRefusalOfTheExtendedCard(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		for status, grpcStatus := range map[int]string{403: "7", 429: "8", 503: "14"} {
			g.agent = func(w http.ResponseWriter, r *http.Request) error {
				w.Header().Set("Retry-After", "7")
				return replies(status, "text/plain", http.StatusText(status))(w, r)
			}
			got := g.call("GET /rpc/extendedAgentCard", "").expect(status, http.StatusText(status))
			if got.Err != nil || status != 403 && got.header.Get("Retry-After") != "7" {
				t.Errorf("got %v, %v", got, got.Err)
			}
			if got := g.call(grpcService+"GetExtendedAgentCard", string(wire.Frame(nil))); g.Bridge && got.header.Get("Grpc-Status") != grpcStatus {
				t.Errorf("got %v", got)
			}
		}
	})
}

func TestAgentsErrorForAList(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
		g.agent = replies(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":7,"error":{"code":-31007,"message":"out of credit"}}`)
		if got := g.call("POST /rpc", rpc("ListTasks", "{}")).expect(200, "-31007", "out of credit"); got.Err != nil {
			t.Errorf("the agent's error counts as the gateway's: %v", got.Err)
		}
		// The Python SDK's 0.3 agents have no such method.
		if g.Bridge {
			g.agent = replies(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":"1","error":{"code":-32601,"message":"Method not found"}}`)
			g.call("GET /rpc/tasks", "").expect(400, "UNSUPPORTED_OPERATION")
		}
	})
}

func TestListThatTheGatewayMakesRefusesAPageSizeOfZero(t *testing.T) {
	g := newRig(t, native, isolated)
	g.untouched(func() {
		g.call("GET /rpc/tasks?pageSize=0", "").expect(400, "between 1 and 100")
		g.call("POST /rpc", rpc("ListTasks", `{"pageSize":0}`)).expect(200, "-32602", "between 1 and 100")
	})
}

func TestCompressedGRPC(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		g.untouched(func() {
			got := g.call(grpcService+"SendMessage", "\x01"+grpcSend[1:], "Grpc-Encoding", "gzip")
			if got.header.Get("Grpc-Status") != "12" || got.header.Get("Grpc-Accept-Encoding") != "identity" {
				t.Errorf("got %v", got)
			}
		})
	})
}

func TestRefusalNamesItsRule(t *testing.T) {
	g := newRig(t, native, isolated, func(c *Config) { c.EnforceInputModes = true })
	g.untouched(func() {
		for rule, got := range map[string]outcome{
			"replay":       g.call("POST /rpc/message:send", send("hello"), "Early-Data", "1").expect(425),
			"capabilities": g.call("POST /rpc/message:send", `{"message":{"parts":[{"data":{}}]}}`).expect(400),
			"ownership":    g.call("GET /rpc/tasks/T", "").expect(404),
		} {
			if got.Rule != rule {
				t.Errorf("the rule %q refused, want %q: %v", got.Rule, rule, got)
			}
		}
	})
	if got := g.call("POST /rpc", rpc("SendMessage", send("hello"))); got.Rule != "" || !got.Completed {
		t.Errorf("got %+v", got.Record)
	}
}

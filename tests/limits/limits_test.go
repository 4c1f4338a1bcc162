package limits

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestALimitOnSendsCountsEverySend(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"mcp\nrate_limit 2 1h SendMessage\nrate_limit 1000 1d SendMessage SendStreamingMessage")
	c.RPC("SendStreamingMessage", Hello).Expect(t, 200, "COMPLETED")
	c.MCP("tools/call", SendTool("hello")).Expect(t, 200, "completed")
	a.Untouched(t, func() {
		c.Send().Expect(t, 429)
		c.Call("POST", "/rest/message:stream", Hello).Expect(t, 429)
		c.MCP("tools/call", SendTool("hello")).Expect(t, 200, "RESOURCE_EXHAUSTED")
	})
}

func TestRateLimits(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	c.Global = "servers " + c.Address + " {\nprotocols h1 h2c\ntrusted_proxies static 127.0.0.1/32\n}"
	sites := Site(a.Address, "card http://"+a.Address+Partners+"allow_anonymous\nrate_limit 4 1h\nrate_limit 2 1h SendMessage SendStreamingMessage")
	c.Start(sites)

	from := func(address string) []string { return []string{"X-API-Key", "", "X-Forwarded-For", address} }
	for _, caller := range [][]string{nil, {"X-API-Key", BobKey}, from("192.0.2.1"), from("192.0.2.2")} {
		c.Send(caller...).Expect(t, 200, "COMPLETED")
		c.Call("POST", "/rest/message:stream", Hello, caller...).Expect(t, 200, "COMPLETED")
		a.Untouched(t, func() {
			if got := c.Send(caller...).Expect(t, 429, "RESOURCE_EXHAUSTED"); got.Header.Get("Retry-After") == "" {
				t.Error("no Retry-After")
			}
		})
		c.RPC("ListTasks", "{}", caller...).Expect(t, 200, "tasks")
		c.RPC("ListTasks", "{}", caller...).Expect(t, 200, "tasks")
	}
	c.Reload(sites)
	a.Untouched(t, func() {
		c.Call("GET", "/rest/tasks", "").Expect(t, 429)
		c.Send().Expect(t, 429, `"id":7`)
		c.RPC("SendMessage", SendParams(strings.Repeat("x", 33<<10), "", "")).Expect(t, 429, `"id":null`) // its body is not read
		if _, err := c.GRPC().ListTasks(metadata.NewOutgoingContext(t.Context(), GRPCAsAlice), new(a2apb.ListTasksRequest)); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("gRPC: %v", err)
		}
	})
}

func TestMaxStreams(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	sites := Site(a.Address, "card http://"+a.Address+Partners+"max_streams 2")
	c := NewCaddy(t).Start(sites)
	wait := SendParams("wait", "", "")
	first := c.Open("/rest/message:stream", wait)
	c.Open("/rpc", RPCBody("SendStreamingMessage", wait))
	c.Open("/rest/message:stream", wait, "X-API-Key", BobKey)

	c.Reload(sites)
	a.Untouched(t, func() { c.Call("POST", "/rest/message:stream", Hello).Expect(t, 429, "2 streams") })
	c.Send().Expect(t, 200, "COMPLETED")
	first.Close()
	Eventually(t, "room for a stream", func() bool { return c.Call("POST", "/rest/message:stream", Hello).Status == http.StatusOK })
}

func TestMaxCalls(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent(t)
		sites := Site(a.Address, "card http://"+a.Address+Partners+store+"name a\nmax_streams 5\nmax_calls 1\nmax_calls 2 {\nscope admin\n}")
		c := NewCaddy(t).Start(sites)
		c.AwaitLog("event=max_streams_unreachable")
		wait := SendParams("wait", "", "")
		c.Open("/rest/message:stream", wait, ByBob...)
		first := c.Open("/rest/message:stream", wait)
		c.Reload(sites)
		arrived, release := a.Hold()
		answered := make(chan Answer)
		go func() { answered <- c.Send() }()
		<-arrived
		a.Untouched(t, func() {
			c.RPC("ListTasks", "{}").Expect(t, 429, "2 calls")
			c.Send(ByBob...).Expect(t, 429, "1 calls")
			if got := c.SendOverGRPC(); got.Code() != codes.ResourceExhausted {
				t.Errorf("over gRPC: %v", got)
			}
			if strings.Contains(store, "redis") {
				NewCaddy(t).Start(strings.ReplaceAll(sites, "ADDRESS\n}", c.Address+"\n}")).Send(ByBob...).Expect(t, 429)
			}
		})
		release()
		(<-answered).Expect(t, 200, "COMPLETED")
		first.Close()
		Eventually(t, "the calls to end", func() bool { return c.Metric(`caddy_a2a_open_calls{agent="a"}`) == 1 })
		c.Send().Expect(t, 200, "COMPLETED")
	})
}

func TestMaxTasksIsVisibleBeforeItIsReached(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"name a\nmcp\nisolate_tasks {\nmax_tasks 10\n}")
	for range 5 {
		c.Send().Expect(t, 200, "COMPLETED")
	}
	c.AwaitLog("event=near_max_tasks", "caller=alice", "stored=8", "max_tasks=10")
	a.Untouched(t, func() {
		c.Send().Expect(t, 429, "10 tasks and contexts")
		c.Call("POST", "/mcp", RPCBody("tools/call", SayHello), "Accept", "application/json, text/event-stream").Expect(t, 200, "10 tasks and contexts")
	})
	if most, limit := c.Metric(`caddy_a2a_most_tasks{agent="a"}`), c.Metric(`caddy_a2a_max_tasks{agent="a"}`); most != 10 || limit != 10 {
		t.Errorf("the gauges say %v of %v", most, limit)
	}
	c.Send(ByBob...).Expect(t, 200, "COMPLETED")
}

func TestACallWaitsForADescriptor(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "prlimit")
	a := GoAgent(t)
	// A retry must find the request as it was, or it would get the header twice.
	c := NewCaddy(t).Start("http://ADDRESS {\nroute {\n" + Guard("card http://"+a.Address+Partners) + "request_header +X-Passes once\n" +
		"reverse_proxy " + a.Address + " {\ntransport http {\nkeepalive off\n}\n}\n}\n}")
	c.Send().Expect(t, 200, "COMPLETED") // which leaves a connection to the gateway open
	pid := strconv.Itoa(c.Process.Process.Pid)
	Output(t, "", nil, "prlimit", "--pid", pid, "--nofile=3:")
	answered := make(chan Answer)
	go func() { answered <- c.Send() }()
	select {
	case got := <-answered:
		t.Fatalf("without a descriptor: %v", got)
	case <-time.After(300 * time.Millisecond):
	}
	Output(t, "", nil, "prlimit", "--pid", pid, "--nofile=1024:")
	(<-answered).Expect(t, 200, "COMPLETED")
	if got := a.Last().Header["X-Passes"]; len(got) != 1 || a.Runs.Load() != 2 {
		t.Errorf("the agent has run %d sends, and the last had %q", a.Runs.Load(), got)
	}
}

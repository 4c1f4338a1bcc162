package tests

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// refusesWebhook tries a URL in every place that takes one.
func refusesWebhook(c client, url string) {
	inline := message("hello")
	inline.Config.PushConfig = &a2a.PushConfig{URL: url}
	c.refused(p.SendMessage, inline, p.InvalidParams, "url must")
	c.refused(p.SendStreamingMessage, inline, p.InvalidParams, "url must")
	c.refused(p.CreatePushConfig, &a2a.PushConfig{TaskID: "t", ID: "c1", URL: url}, p.InvalidParams, "url must")
}

func TestWebhookGuard(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	var completed atomic.Bool
	listener := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "COMPLETED") {
			completed.Store(true)
		}
	}))
	t.Cleanup(listener.Close)
	secure := strings.Replace(listener.URL, "http:", "https:", 1)
	inline := func(url string) string {
		return sendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+url+`"}}`)
	}

	gateway := front(t, a.address, partners+bothVersions)
	a.untouched(t, func() {
		eachClient(t, gateway.url, slices.Concat(clients1, clients03), func(_ *testing.T, c client) { refusesWebhook(c, secure) })
		gateway.rpc("SendMessage", inline(listener.URL)).expect(t, 200, "-32602", `"field":"configuration.taskPushNotificationConfig.url"`, "HTTPS")
	})

	gateway.reload(site(a.address, "card http://"+a.address+partners+"webhooks {\nallow "+listener.Listener.Addr().String()+"\n}"))
	a.untouched(t, func() {
		gateway.rpc("SendMessage", inline("http://"+a.address)).expect(t, 200, "-32602", "operator allows")
	})
	gateway.rpc("SendMessage", inline(listener.URL)).expect(t, 200, "COMPLETED")
	eventually(t, "the notification", completed.Load)
}

func TestRateLimits(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	c.global = "servers " + c.address + " {\nprotocols h1 h2c\ntrusted_proxies static 127.0.0.1/32\n}"
	sites := site(a.address, "card http://"+a.address+partners+"allow_anonymous\nrate_limit 4 1h\nrate_limit 2 1h SendMessage SendStreamingMessage")
	c.start(sites)

	from := func(address string) []string { return []string{"X-API-Key", "", "X-Forwarded-For", address} }
	for _, caller := range [][]string{nil, {"X-API-Key", bobKey}, from("192.0.2.1"), from("192.0.2.2")} {
		c.send(caller...).expect(t, 200, "COMPLETED")
		c.call("POST", "/rest/message:stream", hello, caller...).expect(t, 200, "COMPLETED")
		a.untouched(t, func() {
			if got := c.send(caller...).expect(t, 429, "RESOURCE_EXHAUSTED"); got.header.Get("Retry-After") == "" {
				t.Error("no Retry-After")
			}
		})
		c.rpc("ListTasks", "{}", caller...).expect(t, 200, "tasks")
		c.rpc("ListTasks", "{}", caller...).expect(t, 200, "tasks")
	}
	c.reload(sites)
	a.untouched(t, func() {
		c.call("GET", "/rest/tasks", "").expect(t, 429)
		c.send().expect(t, 429, `"id":7`)
		c.rpc("SendMessage", sendParams(strings.Repeat("x", 33<<10), "", "")).expect(t, 429, `"id":null`) // its body is not read
		if _, err := c.grpc().ListTasks(metadata.NewOutgoingContext(t.Context(), grpcAsAlice), new(a2apb.ListTasksRequest)); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("gRPC: %v", err)
		}
	})
}

func TestMaxStreams(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	sites := site(a.address, "card http://"+a.address+partners+"max_streams 2")
	c := newCaddy(t).start(sites)
	wait := sendParams("wait", "", "")
	first := c.open("/rest/message:stream", wait)
	c.open("/rpc", rpcBody("SendStreamingMessage", wait))
	c.open("/rest/message:stream", wait, "X-API-Key", bobKey)

	c.reload(sites)
	a.untouched(t, func() { c.call("POST", "/rest/message:stream", hello).expect(t, 429, "2 streams") })
	c.send().expect(t, 200, "COMPLETED")
	first.close()
	eventually(t, "room for a stream", func() bool { return c.call("POST", "/rest/message:stream", hello).status == http.StatusOK })
}

func TestMaxCalls(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent(t)
		sites := site(a.address, "card http://"+a.address+partners+store+"name a\nmax_streams 5\nmax_calls 1\nmax_calls 2 {\nscope admin\n}")
		c := newCaddy(t).start(sites)
		c.awaitLog("event=max_streams_unreachable")
		wait := sendParams("wait", "", "")
		c.open("/rest/message:stream", wait, byBob...)
		first := c.open("/rest/message:stream", wait)
		c.reload(sites)
		arrived, release := a.hold()
		answered := make(chan answer)
		go func() { answered <- c.send() }()
		<-arrived
		a.untouched(t, func() {
			c.rpc("ListTasks", "{}").expect(t, 429, "2 calls")
			c.send(byBob...).expect(t, 429, "1 calls")
			if got := c.sendOverGRPC(); got.Code() != codes.ResourceExhausted {
				t.Errorf("over gRPC: %v", got)
			}
			if strings.Contains(store, "redis") {
				newCaddy(t).start(strings.ReplaceAll(sites, "ADDRESS\n}", c.address+"\n}")).send(byBob...).expect(t, 429)
			}
		})
		release()
		(<-answered).expect(t, 200, "COMPLETED")
		first.close()
		eventually(t, "the calls to end", func() bool { return c.metric(`caddy_a2a_open_calls{agent="a"}`) == 1 })
		c.send().expect(t, 200, "COMPLETED")
	})
}

func TestMaxTasksIsVisibleBeforeItIsReached(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"name a\nmcp\nisolate_tasks {\nmax_tasks 10\n}")
	for range 5 {
		c.send().expect(t, 200, "COMPLETED")
	}
	c.awaitLog("event=near_max_tasks", "caller=alice", "stored=8", "max_tasks=10")
	a.untouched(t, func() {
		c.send().expect(t, 429, "10 tasks and contexts")
		c.call("POST", "/mcp", rpcBody("tools/call", sayHello), "Accept", "application/json, text/event-stream").expect(t, 200, "10 tasks and contexts")
	})
	if most, limit := c.metric(`caddy_a2a_most_tasks{agent="a"}`), c.metric(`caddy_a2a_max_tasks{agent="a"}`); most != 10 || limit != 10 {
		t.Errorf("the gauges say %v of %v", most, limit)
	}
	c.send(byBob...).expect(t, 200, "COMPLETED")
}

func TestACallWaitsForADescriptor(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "prlimit")
	a := goAgent(t)
	// A retry must find the request as it was, or it would get the header twice.
	c := newCaddy(t).start("http://ADDRESS {\nroute {\n" + guard("card http://"+a.address+partners) + "request_header +X-Passes once\n" +
		"reverse_proxy " + a.address + " {\ntransport http {\nkeepalive off\n}\n}\n}\n}")
	c.send().expect(t, 200, "COMPLETED") // which leaves a connection to the gateway open
	pid := strconv.Itoa(c.Process.Process.Pid)
	output(t, "", nil, "prlimit", "--pid", pid, "--nofile=3:")
	answered := make(chan answer)
	go func() { answered <- c.send() }()
	select {
	case got := <-answered:
		t.Fatalf("without a descriptor: %v", got)
	case <-time.After(300 * time.Millisecond):
	}
	output(t, "", nil, "prlimit", "--pid", pid, "--nofile=1024:")
	(<-answered).expect(t, 200, "COMPLETED")
	if got := a.last().Header["X-Passes"]; len(got) != 1 || a.runs.Load() != 2 {
		t.Errorf("the agent has run %d sends, and the last had %q", a.runs.Load(), got)
	}
}

package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules/quota"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// upload sends a part of a body of 1 MiB, and reports whether the gateway then
// waits for the rest.
func (g *rig) upload(sent int, key string) bool {
	return g.background(func(s stall) {
		r := request("POST /rpc", io.MultiReader(strings.NewReader(strings.Repeat(" ", sent)), s), "X-API-Key", key)
		r.ContentLength = mib
		g.do(r)
	})
}

func largeTask(size int) string {
	return result(`{"task":{"id":"T","contextId":"C","metadata":{"a":"` + strings.Repeat("x", size) + `"}}}`)
}

// servesBob shows that a second caller's large request and response both get through.
func (g *rig) servesBob() {
	g.t.Helper()
	g.agent = replies(http.StatusOK, "application/json", strings.Replace(largeTask(mib), `"T","contextId":"C"`, `"B","contextId":"D"`, 1))
	g.call("POST /rpc/message:send", send(strings.Repeat("x", 900<<10)), "X-API-Key", bobKey).expect(200, `"id":"B"`)
}

func TestClaimedLengthsReserveLittle(t *testing.T) {
	g := newRig(t, bridged, isolated)
	for range 64 {
		if !g.upload(32<<10, aliceKey) {
			t.Fatal("an upload was refused")
		}
	}
	if held := g.Budget.Used(); held > 64*64<<10 {
		t.Errorf("2 MiB were sent, and %d bytes are held", held)
	}
	g.servesBob()
}

func TestOneCallersUploadsLeaveRoom(t *testing.T) {
	g := newRig(t, bridged, isolated)
	for range 20 {
		g.upload(mib-1, aliceKey)
	}
	if held := g.Budget.Used(); held < 4*mib || held > 16*mib/3 {
		t.Errorf("the uploads hold %d bytes", held)
	}
	g.untouched(func() {
		got := g.call("POST /rpc/message:send", send(strings.Repeat("x", 900<<10))).expect(503, "this caller's other large messages")
		if got.header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	})
	// Her own small call gets its large response.
	g.agent = replies(http.StatusOK, "application/json", largeTask(900<<10))
	g.call("POST /rpc/message:send", send("hello")).expect(200, `"id":"T"`)
	g.servesBob()
}

func TestUnreadStreamsHoldOnlyAShare(t *testing.T) {
	g := newRig(t, bridged)
	g.agent = replies(http.StatusOK, "text/event-stream", event(largeTask(mib))[:mib/2], event(largeTask(mib))[mib/2:])
	for range 30 {
		g.background(func(s stall) { g.serve(s, request("POST /rpc/message:stream", strings.NewReader(send("hello")))) })
	}
	if held := g.Budget.Used(); held < 4*mib || held > 8*mib {
		t.Errorf("the streams hold %d bytes", held)
	}
	got := g.call("POST /rpc/message:stream", send("hello")).expect(502, "busy", "may have run")
	if got.Err == nil || got.Err.Reason != protocol.Unavailable || got.header["Retry-After"] != nil {
		t.Errorf("got %v", got)
	}
	g.servesBob()
}

func TestBodyIsFreedWhileItsStreamLasts(t *testing.T) {
	for name, option := range map[string]func(*Config){"native": native, "bridged": bridged} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, option)
			g.agent = replies(http.StatusOK, "text/event-stream", event(largeTask(1)))
			stalled := g.background(func(s stall) {
				g.serve(s, request("POST /rpc/message:stream", strings.NewReader(send(strings.Repeat("x", 900<<10)))))
			})
			if held := g.Budget.Used(); !stalled || held != 0 {
				t.Errorf("stalled: %t, holding %d bytes", stalled, held)
			}
		})
	}
}

func TestSmallestBudgetTranslatesTheLargestBody(t *testing.T) {
	g := newRig(t, bridged, func(c *Config) { c.Budget = buffer.NewBudget(4*mib, mib) })
	g.call("POST /rpc/message:send", send(strings.Repeat("x", mib-len(send(""))))).expect(200, `"id":"T"`)
	g.agent = replies(http.StatusOK, "application/json", largeTask(7*mib/2))
	g.call("GET /rpc/tasks/T", "").expect(500, "too large for the gateway")
}

func TestListedTasksCount(t *testing.T) {
	g := newRig(t, native, isolated)
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, `"id":"T"`)
	g.agent = replies(http.StatusOK, "application/json", `{"id":"T","metadata":{"a":"`+strings.Repeat("x", mib)+`"}}`)
	if !g.background(func(s stall) { g.serve(s, request("GET /rpc/tasks", nil)) }) || g.Budget.Used() < mib {
		t.Errorf("a page that nobody reads holds %d bytes", g.Budget.Used())
	}
	g.untouched(func() {
		g.call("POST /rpc", rpc("ListTasks", `{"junk":"`+strings.Repeat("x", 40<<10)+`"}`)).expect(413, "32768 bytes")
		g.call("GET /rpc/tasks?junk="+strings.Repeat("x", 70<<10), "").expect(413, "65536 of header")
	})
}

func TestCallerOverItsRateIsRefusedUnread(t *testing.T) {
	g := newRig(t, native, func(c *Config) {
		c.Rates = []quota.Rate{{Count: 2, Window: time.Hour}, {Count: 1, Window: time.Hour, Operations: []protocol.Operation{protocol.SendMessage}}}
	})
	unread := func(line string) outcome { return g.do(request(line, iotest.ErrReader(io.ErrNoProgress))) }
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
	g.untouched(func() {
		// The path names the operation, except in JSON-RPC.
		if got := unread("POST /rpc/message:send").expect(429); got.Rule != "limits" || got.header.Get("Connection") != "close" {
			t.Errorf("got %v from the rule %q", got, got.Rule)
		}
		if got := unread("POST /lf.a2a.v1.A2AService/SendMessage"); got.header.Get("Grpc-Status") != "8" {
			t.Errorf("got %v", got)
		}
		unread("POST /rpc").expect(200, "did not arrive whole")
		g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(429, `"id":7`)
	})
	g.call("POST /rpc", rpc("GetTask", `{"id":"T"}`)).expect(200, "INPUT_REQUIRED") // none of those has counted
	g.untouched(func() { unread("POST /rpc").expect(429, "rate limit") })
}

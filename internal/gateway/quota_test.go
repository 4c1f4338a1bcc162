package gateway_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/caddya2a/caddy-a2a/authn"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestACallCountsFromItsHeaderToItsEnd(t *testing.T) {
	g := newRig(t, native, withMCP, func(c *Config) { c.Calls.Plain.Count = 2 })
	if !g.upload(10, aliceKey) || !g.background(func(s stall) { g.serve(s, request(sendLine, strings.NewReader(send("hello")))) }) {
		t.Fatal("a call within the limit has ended")
	}
	g.untouched(func() {
		for i, line := range []string{sendLine, "POST /rpc", "POST /mcp"} {
			r := request(line, iotest.ErrReader(io.ErrNoProgress))
			r.ContentLength, r.ProtoMajor = 100, 1+i%2
			if got := g.do(r).expect(429, "2 calls open"); got.Rule != rules.Limits || got.header.Get("Connection") != "close" {
				t.Errorf("got %v from the rule %q", got, got.Rule)
			}
		}
	})
	g.call(sendLine, send("hello"), "X-API-Key", bobKey).expect(200)
}

func TestMaxTasks(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		for _, id := range []string{"a", "b"} { // each with its context
			s.make(id, "INPUT_REQUIRED", at(1), "")
		}
		s.set("c", "COMPLETED", at(1), "")
		g.untouched(func() {
			for _, body := range []string{send("c"), inContext("a"), `{"message":{"taskId":"a","contextId":"new"}}`} {
				if got := g.call(sendLine, body).expect(429, "4 tasks and contexts"); got.Rule != rules.Limits {
					t.Errorf("the rule is %q", got.Rule)
				}
			}
		})
		if status := g.Status(t.Context(), nil); status.MostTasks != 4 || status.MaxTasks != 4 {
			t.Errorf("the status has %d of %d", status.MostTasks, status.MaxTasks)
		}
		// The caller's tasks go on, a repeat adds nothing, and another caller has room of its own.
		g.call(sendLine, strings.Replace(send("a"), `"role"`, `"taskId":"a","role"`, 1)).expect(200, "INPUT_REQUIRED")
		g.call(sendLine, send("b")).expect(200, "INPUT_REQUIRED")
		s.make("z", "COMPLETED", at(1), "", "X-API-Key", bobKey)

		owned, err := g.LedgerOf(authn.Identity{Scheme: "partners", Name: "alice"})
		testkit.Must(t, err)
		if forgotten, err := owned.Forget(t.Context()); forgotten != 2 || err != nil || g.Status(t.Context(), nil).MostTasks > 2 {
			t.Errorf("%d tasks are forgotten (%v), and the status has %d", forgotten, err, g.Status(t.Context(), nil).MostTasks)
		}
		g.call(sendLine, send("c")).expect(200, "COMPLETED")
		// Whoever has the name now repeats nothing of its predecessor's.
		g.agent = reply("anew")
		g.call(sendLine, send("b")).expect(200, "anew")
	}, deduplicated, func(c *Config) { c.MaxTasks = 4 })
}

func TestExpiredTasksMakeRoom(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		for i := range 3 {
			id := fmt.Sprint(i)
			s.set(id, "COMPLETED", at(i), "")
			testkit.Eventually(t, "room for a task", func() bool { return g.call(sendLine, send(id)).status == 200 })
		}
		testkit.Eventually(t, "the last task to expire", func() bool { return s.page("").TotalSize == 0 })
	}, func(c *Config) { c.MaxTasks, c.Retention = 2, 100*time.Millisecond })
}

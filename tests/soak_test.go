package tests

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// usage is what a process holds when it is idle.
type usage struct{ goroutines, descriptors, heap float64 }

func (c *caddy) usage() usage {
	httpClient.CloseIdleConnections()
	c.adminCall("GET", "/debug/pprof/heap?gc=1", "").expect(c.t, 200)
	u := usage{c.metric("go_goroutines"), c.metric("process_open_fds"), c.metric("go_memstats_heap_alloc_bytes")}
	if min(u.goroutines, u.descriptors, u.heap) <= 0 {
		c.t.Fatalf("a metric is missing, so no leak would show: %+v", u)
	}
	return u
}

// It does not run in parallel, as it counts connections.
func TestSoak(t *testing.T) {
	takesLong(t)
	a, idp, redis := goAgent(t), newProvider(t), testkit.StartRedis(t)
	key := testkit.Key(0, "k1")
	idp.start(key)
	idp.declare(a)
	options := "card http://" + a.address + " {\nrefresh 100ms\n}" + isolated + idpBlock("refresh 1s\nintrospection_cache 100ms") +
		"store redis://" + redis.Address + `
		require partners
		require idp use
		bridge
		mcp
		rate_limit 1000000 1h
		max_streams 1000 {
			scope use
		}
		keepalive 50ms
		report_only replay
		caller_metrics
		identity_token
		agent_auth oauth2 {
			token_url ` + idp.url + `/token
			client_id jwt-client
			client_secret jwt-client-secret
			scopes use
			resource https://backend.example.com
		}`
	sites := "http://ADDRESS {\na2a_catalog /agents\n" + guard(options) + "reverse_proxy " + a.address + " {\nlb_policy a2a\n}\n}"
	c := newCaddy(t).start(sites)
	reload := func() { c.reload(sites) }
	jwt, unscoped := idp.token("jwt-client", "use", testkit.Audience), idp.token("jwt-client", "admin", testkit.Audience)
	opaque := idp.token("opaque-client", "use", testkit.Audience)

	// Whatever must be refused is marked, and the agent looks out for the mark.
	var admitted, withoutSecrets, served atomic.Int64
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Refuse") != "" {
			admitted.Add(1)
		}
		if bearerOf(r) == "" || r.Header.Get("X-A2A-Identity") == "" {
			withoutSecrets.Add(1)
		}
		a.handler.ServeHTTP(w, r)
	})
	marked := func(headers ...string) []string { return append(headers, "X-Refuse", "yes") }
	round := func() {
		task, _ := c.send().ids()
		c.call("POST", "/rest/message:stream", hello, bearer(jwt)...)
		c.send(bearer(opaque)...)
		c.rpc("tasks/get", `{"id":"`+task+`"}`, "A2A-Version", "") // bridged
		c.get(cardPath)
		c.rpc("GetTask", `{"id":"`+task+`"}`, marked("X-API-Key", bobKey)...)
		c.mcp("tools/call", `{"name":"get_task","arguments":{"task_id":"`+task+`"}}`, marked("X-API-Key", bobKey)...)
		worked := []bool{
			task != "",
			strings.Contains(c.mcp("tools/call", `{"name":"send_message","arguments":{"message":"hello"}}`).body, "completed"),
			strings.Contains(c.rpc("ListTasks", `{"pageSize":2}`).body, "totalSize"),
			strings.Contains(c.send("Early-Data", "1").body, "COMPLETED"), // only reported
			strings.Contains(c.get("/agents", "Accept", "text/html").body, "Test Agent"),
		}
		c.rpc("SendMessage", sendParams("a", "", `,"configuration":{"taskPushNotificationConfig":{"url":"https://elsewhere.test"}}`), marked()...)
		c.send(marked("X-API-Key", "")...)
		c.send(marked(bearer(unscoped)...)...)
		c.send(marked(bearer(jwt[:len(jwt)-4] + "AAAA")...)...)
		if !slices.Contains(worked, false) {
			served.Add(1)
		}
	}
	awaitTraffic := func() {
		before := served.Load()
		eventually(t, "traffic to be served", func() bool { return served.Load() > before })
	}
	underLoad := func(do func()) {
		var stop atomic.Bool
		var load sync.WaitGroup
		defer load.Wait()
		defer stop.Store(true)
		for range 3 {
			load.Go(func() {
				for n := 0; n < 20_000 && !stop.Load(); n++ {
					round()
				}
			})
		}
		do()
	}
	// tenReloads keeps a stream open across them, and then lets its task finish.
	tenReloads := func() {
		awaitTraffic()
		s := c.open("/rest/message:stream", sendParams("steps", "", ""))
		s.until("WORKING")
		for range 10 {
			reload()
			awaitTraffic()
		}
		a.step <- struct{}{}
		a.step <- struct{}{}
		s.until("COMPLETED")
		s.close()
	}

	underLoad(tenReloads)
	reload()
	before := c.usage()
	underLoad(func() {
		for i := range 10 {
			tenReloads()
			switch i % 3 {
			case 0:
				a.stop()
				reload()
				a.listen(t)
			case 1:
				idp.start(key)
			case 2:
				redis.Restart(t)
			}
			eventually(t, "recovery", func() bool { task, _ := c.send().ids(); return task != "" })
		}
	})
	reload()

	if admitted.Load()+withoutSecrets.Load() > 0 {
		t.Errorf("%d requests were wrongly admitted, and %d lacked the gateway's tokens", admitted.Load(), withoutSecrets.Load())
	}
	// The slack is for pooled connections. One leak for each reload would be 100.
	var after usage
	defer func() { t.Logf("%d rounds of traffic; before %+v, after %+v", served.Load(), before, after) }()
	eventually(t, "usage to settle", func() bool {
		after = c.usage()
		return after.goroutines <= before.goroutines+20 && after.descriptors <= before.descriptors+20 && after.heap <= before.heap+4<<20
	})
}

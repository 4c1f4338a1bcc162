package operating

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// usage is what a process holds when it is idle.
type usage struct{ goroutines, descriptors, heap float64 }

func usageOf(c *Caddy) usage {
	HTTPClient.CloseIdleConnections()
	c.AdminCall("GET", "/debug/pprof/heap?gc=1", "").Expect(c.T, 200)
	u := usage{c.Metric("go_goroutines"), c.Metric("process_open_fds"), c.Metric("go_memstats_heap_alloc_bytes")}
	if min(u.goroutines, u.descriptors, u.heap) <= 0 {
		c.T.Fatalf("a metric is missing, so no leak would show: %+v", u)
	}
	return u
}

// It does not run in parallel, as it counts connections.
func TestSoak(t *testing.T) {
	TakesLong(t)
	a, idp, redis := GoAgent(t), NewProvider(t), testkit.StartRedis(t)
	key, webhook, record := testkit.Key(0, "k1"), testkit.NewWebhook(t), filepath.Join(t.TempDir(), "audit.jsonl")
	idp.Start(key)
	idp.Declare(a)
	options := "card http://" + a.Address + " {\nrefresh 100ms\n}" + Partners + OnLoopback + ProviderBlock("refresh 1s\nintrospection_cache 100ms") +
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
		deduplicate
		files /files
		guard cards {
			detect card_number
			action redact
		}
		audit {
			output file ` + record + `
		}
		report_only replay
		caller_metrics
		identity_token
		agent_auth oauth2 {
			token_url ` + idp.URL + `/token
			client_id jwt-client
			client_secret jwt-client-secret
			scopes use
			resource https://backend.example.com
		}`
	sites := "http://ADDRESS {\na2a_catalog /agents {\nmcp /shared\n}\n" + Guard(options) + "reverse_proxy " + a.Address + " {\nlb_policy a2a\n}\n}"
	c := NewCaddy(t).Start(sites)
	reload := func() { c.Reload(sites) }
	jwt, unscoped := idp.Token("jwt-client", "use", testkit.Audience), idp.Token("jwt-client", "admin", testkit.Audience)
	opaque := idp.Token("opaque-client", "use", testkit.Audience)

	// Whatever must be refused is marked, and the agent looks out for the mark.
	var admitted, withoutSecrets, leaked, served, sends atomic.Int64
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Refuse") != "" {
			admitted.Add(1)
		}
		if BearerOf(r) == "" || r.Header.Get("X-A2A-Identity") == "" {
			withoutSecrets.Add(1)
		}
		body, _ := io.ReadAll(r.Body) // which the agent holds in memory
		if bytes.Contains(body, []byte(Planted)) {
			leaked.Add(1)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		a.Handler.ServeHTTP(w, r)
	})
	marked := func(headers ...string) []string { return append(headers, "X-Refuse", "yes") }
	// fresh gives a message an id of its own, so that it is no repeat.
	fresh := func(params string) string {
		return strings.Replace(params, `"messageId":"m"`, fmt.Sprintf(`"messageId":"m%d"`, sends.Add(1)), 1)
	}
	downloads := func(answer Answer) bool {
		link := regexp.MustCompile(`/_a2a/files/[^"]+`).FindString(answer.Body)
		return link != "" && c.Get(link).Body == "The report."
	}
	agentID := strings.NewReplacer(".", "-", ":", "-").Replace(c.Address)
	sharedCall := RPCBody("tools/call", `{"name":"send_message","arguments":{"agent":"`+agentID+`","message":"hello"}}`)
	round := func() {
		message := fresh(Hello)
		task, _ := c.RPC("SendMessage", message).IDs()
		repeated, _ := c.RPC("SendMessage", message).IDs()
		c.Call("POST", "/rest/message:stream", fresh(Hello), Bearer(jwt)...)
		c.RPC("SendMessage", fresh(Hello), Bearer(opaque)...)
		c.RPC("SendMessage", fresh(WithWebhook("hello", webhook.URL+"/hook")))
		leak := c.RPC("SendMessage", fresh(SendParams("leak", "", "")))
		if strings.Contains(leak.Body, Planted) {
			leaked.Add(1)
		}
		c.RPC("tasks/get", `{"id":"`+task+`"}`, "A2A-Version", "") // bridged
		c.Get(CardPath)
		c.RPC("GetTask", `{"id":"`+task+`"}`, marked("X-API-Key", BobKey)...)
		c.MCP("tools/call", `{"name":"get_task","arguments":{"task_id":"`+task+`"}}`, marked("X-API-Key", BobKey)...)
		worked := []bool{
			task != "" && repeated == task,
			strings.Contains(c.RPC("SendMessage", fresh(SendParams("pay with "+Planted, "", ""))).Body, "COMPLETED"),
			downloads(c.RPC("SendMessage", fresh(SendParams("file", "", "")))),
			strings.Contains(c.Call("POST", "/shared", sharedCall, "A2A-Version", "").Body, "completed"),
			strings.Contains(c.MCP("tools/call", `{"name":"send_message","arguments":{"message":"hello"}}`).Body, "completed"),
			strings.Contains(c.RPC("ListTasks", `{"pageSize":2}`).Body, "totalSize"),
			strings.Contains(c.RPC("SendMessage", fresh(Hello), "Early-Data", "1").Body, "COMPLETED"), // only reported
			strings.Contains(c.Get("/agents", "Accept", "text/html").Body, "Test Agent"),
		}
		c.RPC("SendMessage", SendParams("a", "", `,"configuration":{"taskPushNotificationConfig":{"url":"https://elsewhere.test"}}`), marked()...)
		c.Send(marked("X-API-Key", "")...)
		c.Send(marked(Bearer(unscoped)...)...)
		c.Send(marked(Bearer(jwt[:len(jwt)-4] + "AAAA")...)...)
		if !slices.Contains(worked, false) {
			served.Add(1)
		}
	}
	awaitTraffic := func() {
		before := served.Load()
		Eventually(t, "traffic to be served", func() bool { return served.Load() > before })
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
		s := c.Open("/rest/message:stream", fresh(SendParams("steps", "", "")))
		s.Until("WORKING")
		for range 10 {
			reload()
			awaitTraffic()
		}
		a.Step <- struct{}{}
		a.Step <- struct{}{}
		s.Until("COMPLETED")
		s.Close()
	}

	underLoad(tenReloads)
	reload()
	before := usageOf(c)
	underLoad(func() {
		for i := range 10 {
			tenReloads()
			switch i % 3 {
			case 0:
				a.Stop()
				reload()
				a.Listen(t)
			case 1:
				idp.Start(key)
			case 2:
				redis.Restart(t)
			}
			Eventually(t, "recovery", func() bool { task, _ := c.RPC("SendMessage", fresh(Hello)).IDs(); return task != "" })
		}
	})
	reload()

	if admitted.Load()+withoutSecrets.Load() > 0 {
		t.Errorf("%d requests were wrongly admitted, and %d lacked the gateway's tokens", admitted.Load(), withoutSecrets.Load())
	}
	if leaked.Load() > 0 {
		t.Errorf("a card number passed the guard %d times", leaked.Load())
	}
	if notified, recorded := len(webhook.Taken("/hook")), strings.Count(Read(t, record), "\n"); int64(min(notified, recorded)) < served.Load() {
		t.Errorf("%d rounds left %d notifications and %d entries in the audit record", served.Load(), notified, recorded)
	}
	// The slack is for pooled connections. One leak for each reload would be 100. The audit record
	// remembers the ids of what it has recorded, up to a bound that a soak does not reach.
	remembered := float64(sends.Load()) * 2048
	var after usage
	defer func() { t.Logf("%d rounds of traffic; before %+v, after %+v", served.Load(), before, after) }()
	Eventually(t, "usage to settle", func() bool {
		after = usageOf(c)
		return after.goroutines <= before.goroutines+20 && after.descriptors <= before.descriptors+20 && after.heap <= before.heap+4<<20+remembered
	})
}

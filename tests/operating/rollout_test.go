package operating

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// ownCredential is what an agent has asked of its clients before there was a gateway.
const ownCredential = "Bearer from-before"

var unverified = []string{"X-API-Key", "", "Authorization", ownCredential}

func demandOwnCredential(a *Agent) {
	a.Demand(func(r *http.Request) bool {
		return r.URL.Path == CardPath || r.Header.Get("Authorization") == ownCredential
	})
}

// liveClient keeps making tasks in one conversation, and asks for each that it has made.
type liveClient struct {
	headers []string
	context string
	tasks   []string
	rounds  atomic.Int64
}

func (l *liveClient) round(t *testing.T, c *Caddy, webhook string) {
	sent := c.RPC("SendMessage", SendParams("hello", `,"contextId":"`+l.context+`"`, `,"configuration":{"taskPushNotificationConfig":{"url":"`+webhook+`"}}`), l.headers...)
	task, _ := sent.Expect(t, 200, "COMPLETED").IDs()
	l.tasks = append(l.tasks, task)
	for _, id := range l.tasks {
		c.Call("GET", "/rest/tasks/"+id, "", l.headers...).Expect(t, 200, "COMPLETED")
	}
	l.rounds.Add(1)
}

func TestRolloutBreaksNobody(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		t.Parallel()
		a, c, hooks := GoAgent(t), NewCaddy(t), NewAgent(t)
		hooks.SetScript(func(http.ResponseWriter, *http.Request) {})
		webhook := "http://" + hooks.Listen(t).Address + "/hook"
		public := &Agent{Address: c.Address}
		a.SetCard(Fields{
			"supportedInterfaces": []Fields{public.At("JSONRPC", "/rpc"), public.At("HTTP+JSON", "/rest"), public.At("GRPC", "")},
			"securitySchemes":     Fields{"own": Fields{"httpAuthSecurityScheme": Fields{"scheme": "Bearer"}}}, "securityRequirements": Needs("own"),
			"skills": []Fields{Skill("echo"), {"id": "guarded", "name": "a", "description": "a", "tags": []string{"a"}, "securityRequirements": Needs("own")}},
		})
		demandOwnCredential(a)
		c.Start("http://ADDRESS {\n" + Proxy(a.Address) + "}")

		// Caddy resets connections that wait during a reload, so the clients pause for each change.
		var calling sync.RWMutex
		var clients sync.WaitGroup
		var stopped atomic.Bool
		alice, bob := &liveClient{headers: unverified, context: "of-alice"}, &liveClient{headers: unverified, context: "of-bob"}
		for _, client := range []*liveClient{alice, bob} {
			clients.Go(func() {
				for !stopped.Load() {
					calling.RLock()
					client.round(t, c, webhook)
					calling.RUnlock()
					time.Sleep(100 * time.Millisecond) // which leaves the processor to other tests
				}
			})
		}
		stop := func() { stopped.Store(true); clients.Wait() }
		defer stop()
		change := func(do func()) {
			var alices, bobs int64
			func() {
				calling.Lock()
				defer calling.Unlock()
				do()
				alices, bobs = alice.rounds.Load(), bob.rounds.Load()
			}()
			Eventually(t, "the clients to go on", func() bool { return alice.rounds.Load() > alices && bob.rounds.Load() > bobs })
		}
		change(func() {})

		running := map[Kind]a2a.TaskID{}
		EachClient(t, c.URL, Clients1, func(_ *testing.T, sdk Client) {
			running[sdk.Kind] = StartWaiting(sdk.As(Headers{"Authorization": ownCredential})).ID
		})
		stream := c.Open("/rest/message:stream", SendParams("steps", "", ""), unverified...)
		stream.Until("WORKING")

		options := "card http://" + a.Address + "\nname a" + Partners + "require partners\nisolate_tasks\n" + store
		change(func() { c.Reload(Site(a.Address, options+"report_only")) })
		c.AwaitLog("event=report_only")
		if c.WouldRefuse("auth", "unauthenticated") < 1 || c.WouldRefuse("webhooks", "invalid_params") < 1 || c.Metric(`caddy_a2a_report_only{agent="a"}`) != 1 || !slices.Contains(c.Status().ReportOnly, "auth") {
			t.Errorf("the mode is not loud: %+v", c.Status())
		}
		c.Get(CardPath).Expect(t, 200, `{"schemes":{"partners":{}}},{"schemes":{"own":{}}}`, "guarded")

		// The operator hands out keys, and allows the webhook. The agent's credential becomes the gateway's.
		options += "webhooks {\nallow " + hooks.Address + "\n}\nagent_auth header Authorization \"" + ownCredential + "\"\n"
		change(func() { c.Reload(Site(a.Address, options+"report_only")) })
		change(func() { alice.headers, bob.headers = nil, []string{"X-API-Key", BobKey} })
		stillRuns := func(_ *testing.T, sdk Client) {
			Result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: running[sdk.Kind]})
		}
		EachClient(t, c.URL, Clients1, stillRuns)
		reported := func() []string {
			return regexp.MustCompile(`caddy_a2a_would_refuse_total\{.*`).FindAllString(c.AdminCall("GET", "/metrics", "").Body, -1)
		}
		before := reported()
		change(func() {})
		if !slices.Equal(before, reported()) {
			t.Errorf("%q has become %q, although every cause is removed", before, reported())
		}

		change(func() { c.Reload(Site(a.Address, options)) })
		EachClient(t, c.URL, Clients1, stillRuns)
		for range 2 {
			a.Step <- struct{}{}
		}
		stream.Until("COMPLETED")
		stop()
		for client, others := range map[*liveClient]int{alice: len(running), bob: 0} {
			c.RPC("ListTasks", `{"pageSize":1}`, client.headers...).Expect(t, 200, fmt.Sprintf(`"totalSize":%d}`, len(client.tasks)+others))
		}
		a.Untouched(t, func() {
			c.Send(unverified...).Expect(t, 401)
			c.GetTask(alice.tasks[0], bob.headers...).Expect(t, 200, "-32001")
			c.RPC("SendMessage", SendParams("hello", `,"contextId":"of-bob"`, "")).Expect(t, 200, "-32001")
		})
		if c.Metric(`caddy_a2a_report_only{agent="a"}`) != 0 || c.Status().ReportOnly != nil || strings.Contains(c.Get(CardPath).Body, `"own"`) || hooks.Requests() == 0 {
			t.Errorf("after the rollout: %+v", c.Status())
		}
	})
}

func TestReportOnlyPassesWhatAProxyWould(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	a.SetCard(Fields{"capabilities": Fields{}})
	c.Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+"\nname a"+Partners+"report_only\nmax_body 1KiB\nrate_limit 1 1h\nmax_streams 1\nidentity_token\nagent_auth header X-Agent-Key the-secret") +
		"@ruled_out header X-Ruled-Out yes\nerror @ruled_out \"ruled out\" 403\nerror /gone 410\nhandle_errors {\nrespond \"the site's own page\"\n}\n" + Proxy(a.Address) + "}")
	forged := []string{"X-A2A-Caller", "root", "X-A2A-Identity", "root", "X-Request-Id", "mine"}

	// The agent's own check is all that is left, so the gateway must not get a caller past it.
	c.Send(slices.Concat(forged, []string{"X-API-Key", "the agent's own"})...).Expect(t, 200, "COMPLETED")
	if h := a.Last().Header; h.Get("X-API-Key") != "the agent's own" || h.Get("X-A2A-Caller")+h.Get("X-A2A-Identity")+h.Get("X-Agent-Key") != "" {
		t.Errorf("for an unverified caller the agent got %v", h)
	}
	c.AwaitLog("request_id=mine", "agent=a", "operation=SendMessage", "binding=JSONRPC", "version=1.0", "outcome=would_refuse", "refusal=unauthenticated")
	c.AwaitLog("outcome=would_refuse", "rule=auth", "cause~API key")
	for range 2 {
		c.Open("/rest/message:stream", SendParams("wait", "", ""), append(forged, "Early-Data", "1")...).Until("WORKING")
	}
	if h := a.Last().Header; a.Identity() != "alice|partners|use admin" || h.Get("X-API-Key") != AliceKey || h.Get("X-Agent-Key") == "" || len(h.Get("X-A2A-Identity")) < 100 {
		t.Errorf("for a verified caller the agent got %v", h)
	}
	if c.WouldRefuse("capabilities", "unsupported_operation") != 2 || c.WouldRefuse("replay", "too_early") != 2 || c.WouldRefuse("limits", "resource_exhausted") != 1 ||
		c.Status().OpenStreams != 2 || c.Metric(`caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="would_refuse"}`) != 1 {
		t.Error(c.AdminCall("GET", "/metrics", "").Body)
	}

	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", "the agent's")
		_, _ = fmt.Fprint(w, r.Method, " ", r.RequestURI, " ")
		_, _ = io.Copy(w, r.Body)
	})
	for _, request := range [][3]string{
		{"GET", "/healthz?deep=1", ""}, {"OPTIONS", "/rpc", ""}, {"PUT", "/upload", "a file"},
		{"POST", "/rpc", RPCBody("own/method", "{}")}, {"POST", "/rpc", "[" + RPCBody("GetTask", "{}") + "]"}, {"POST", "/rpc", RPCBody("message/send", Hello)},
	} {
		got := c.Call(request[0], request[1], request[2], append(forged, "Connection", "X-A2A-Caller, Upgrade", "Upgrade", "h2c")...).Expect(t, 200, strings.Join(request[:], " "))
		if h := a.Last().Header; a.Identity() != "alice|partners|use admin" || h.Get("X-A2A-Identity")+h.Get("X-Agent-Key")+h.Get("Upgrade") != "" || !slices.Equal(got.Header["X-Request-Id"], []string{"mine"}) {
			t.Errorf("%q: the agent got %v, and the client %v", request, h, got.Header)
		}
	}
	c.Get("/healthz", forged...).Expect(t, 200)
	if a.Identity() != "" {
		t.Errorf("the agent got %v", a.Last().Header)
	}
	c.AwaitLog("outcome=would_refuse", "rule=protocol", "cause~/upload")
	c.Get("/gone").Expect(t, 410, "the site's own page")
	a.Untouched(t, func() {
		c.RPC("own/method", "{}", "X-Ruled-Out", "yes").Expect(t, 403, "-31403", "ruled out")
		c.Call("PUT", "/upload", strings.Repeat("a", 2000)).Expect(t, 413)
		c.RPC("SendMessage", SendParams(strings.Repeat("a", 2000), "", ""), unverified...).Expect(t, 413)
	})

	a.SetScript(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	c.RPC("own/method", "{}").Expect(t, 500)
	c.AwaitLog("agent_error=http_500")

	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nthrough the socket\n")
			_ = conn.Close()
		}
	})
	Stream{T: t, Lines: bufio.NewReader(c.Dial("GET /socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n", ""))}.Until("through the socket")
}

func TestReportOnlyPassesAllBeforeTheFirstCard(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	a.SetDocument("no card")
	c := Front(t, a.Address, "name a"+Partners+"report_only")
	c.Get(CardPath).Expect(t, 200, "no card")
	c.Send("X-A2A-Caller", "root").Expect(t, 200, "COMPLETED")
	if a.Identity() != "" || c.WouldRefuse("protocol", "unavailable") != 2 {
		t.Errorf("the agent got %v", a.Last().Header)
	}
}

func TestReportOnlyCoversJustTheNamedRules(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	options := "card http://" + a.Address + "\nname a" + Partners + "extended_card " + WriteFile(t, a.CardWith(Fields{"skills": []Fields{Skill("unlisted")}})) + "\n"
	withWebhook := SendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+UnusedWebhook(t)+`"}}`)
	c := NewCaddy(t).Start(Site(a.Address, options+"report_only webhooks"))
	c.RPC("SendMessage", withWebhook).Expect(t, 200, "COMPLETED")
	if a.Last().Header["X-Api-Key"] != nil || !slices.Equal(c.Status().ReportOnly, []string{"webhooks"}) {
		t.Errorf("the agent got %v", a.Last().Header)
	}
	a.Untouched(t, func() { c.Send(unverified...).Expect(t, 401) })

	c.Reload(Site(a.Address, options+"bridge\nreport_only auth"))
	c.Send(unverified...).Expect(t, 200, "COMPLETED")
	for method, version := range map[string]string{"GetExtendedAgentCard": "1.0", "agent/getAuthenticatedExtendedCard": "0.3"} {
		c.RPC(method, "{}", "A2A-Version", version).Expect(t, 200, "unlisted")
		if got := c.RPC(method, "{}", "A2A-Version", version, "X-API-Key", "").Expect(t, 200, "members"); strings.Contains(got.Body, "unlisted") {
			t.Errorf("an unverified caller got the gateway's extended card: %v", got)
		}
	}
	a.Untouched(t, func() {
		c.RPC("SendMessage", withWebhook, unverified...).Expect(t, 200, "-32602")
		c.Get("/healthz").Expect(t, 404)
		c.Call("POST", "/rpc", "["+RPCBody("SendMessage", withWebhook)+"]").Expect(t, 200, "-32600")
	})
}

func TestOwnershipIsLearntOnlyFromWhatIsServed(t *testing.T) {
	t.Parallel()
	a, redis := GoAgent(t), testkit.StartRedis(t)
	options := "card http://" + a.Address + "\nname a" + Partners + AllowHook + "allow_anonymous\n"
	c := NewCaddy(t).Start(Site(a.Address, options))
	asBob, anonymous, wrongKey := []string{"X-API-Key", BobKey}, []string{"X-API-Key", ""}, []string{"X-API-Key", "wrong"}
	old, oldContext := c.Send().IDs()
	pushed, _ := c.Send().IDs()
	inOldContext := SendParams("hello", `,"contextId":"`+oldContext+`"`, "")
	sibling, _ := c.RPC("SendMessage", inOldContext).IDs()
	running, _ := c.RPC("SendMessage", SendParams("ask", "", "")).IDs()

	options += "operation ListTaskPushNotificationConfigs {\nscopes admin\n}\nisolate_tasks\nstore redis://" + redis.Address + "\n"
	c.Reload(Site(a.Address, options+"report_only"))
	c.GetTask(old, wrongKey...).Expect(t, 200, "COMPLETED")
	c.GetTask(old, anonymous...).Expect(t, 200, "COMPLETED")
	c.RPC("SendMessage", inOldContext, anonymous...).Expect(t, 200, "COMPLETED")
	c.RPC("ListTasks", "{}", asBob...).Expect(t, 200, old)
	c.RPC("SendMessage", SendParams("hello", `,"referenceTaskIds":["`+old+`"]`, ""), asBob...).Expect(t, 200, "COMPLETED")
	c.RPC("CancelTask", `{"id":"`+old+`"}`, asBob...).Expect(t, 200, "-32002")
	c.RPC("GetTaskPushNotificationConfig", `{"taskId":"`+pushed+`","id":"none"}`, asBob...).Expect(t, 200, `"error"`)
	c.RPC("ListTaskPushNotificationConfigs", `{"taskId":"`+running+`"}`, asBob...).Expect(t, 200, `"result"`)
	later, _ := c.Send(wrongKey...).IDs()
	everyones, _ := c.Send(anonymous...).IDs()

	c.GetTask(old).Expect(t, 200, "COMPLETED")
	c.GetTask(sibling, asBob...).Expect(t, 200, "COMPLETED")
	for _, task := range []string{sibling, later, running} {
		c.GetTask(task).Expect(t, 200, `"result"`)
	}
	c.RPC("CreateTaskPushNotificationConfig", `{"taskId":"`+pushed+`","url":"`+Hook+`"}`).Expect(t, 200, Hook)
	c.GetTask(old, asBob...).Expect(t, 200, "COMPLETED")
	c.AwaitLog("outcome=would_refuse", "rule=ownership", "cause~another caller")

	// Neither a response that cannot be read nor a store that is down fails a call.
	for _, mediaType := range []string{"text/plain", "text/event-stream"} {
		a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, Gzipped("no A2A"))
		})
		c.Send().Expect(t, 200, Gzipped("no A2A"))
	}
	a.SetScript(nil)
	redis.Signal(os.Kill)
	duringOutage, _ := c.Send().Expect(t, 200, "COMPLETED").IDs()
	c.GetTask(old).Expect(t, 200, "COMPLETED")
	redis.Restart(t)
	if c.Metric(`caddy_a2a_store_errors_total{agent="a"}`) != 2 {
		t.Error("the store's failures are not counted")
	}
	Eventually(t, "the store to learn of the task", func() bool {
		return strings.Contains(c.AdminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").Body, duringOutage)
	})

	c.Reload(Site(a.Address, options))
	for _, task := range []string{old, sibling, later, running, pushed, duringOutage} {
		c.GetTask(task).Expect(t, 200, `"result"`)
		a.Untouched(t, func() { c.GetTask(task, asBob...).Expect(t, 200, "-32001") })
	}
	c.RPC("SendMessage", inOldContext).Expect(t, 200, "COMPLETED")
	c.GetTask(everyones, anonymous...).Expect(t, 200, "COMPLETED")
}

func TestEnforcingEndsTheStreamsThatItWouldRefuse(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	options := "card http://" + a.Address + "\nname a" + Partners
	c := NewCaddy(t).Start(Site(a.Address, options))
	task, _ := c.RPC("SendMessage", SendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).IDs()
	subscribe := func(headers ...string) Stream {
		s := c.Open("/rpc", RPCBody("SubscribeToTask", `{"id":"`+task+`"}`), headers...)
		s.Until(task)
		return s
	}

	options += "isolate_tasks\n"
	c.Reload(Site(a.Address, options+"report_only"))
	owner, stranger, withoutKey, unread := subscribe(), subscribe("X-API-Key", BobKey), subscribe("X-API-Key", ""), subscribe("Content-Type", "text/plain")
	c.Reload(Site(a.Address, options))
	stranger.Until("TASK_NOT_FOUND")
	withoutKey.Ends("credentials are missing")
	if _, err := io.ReadAll(unread.Lines); err == nil {
		t.Error("the stream that was passed unread has not been broken off")
	}
	c.RPC("CancelTask", `{"id":"`+task+`"}`).Expect(t, 200, "CANCELED")
	owner.Until("CANCELED")
}

package tests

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
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// ownCredential is what an agent has asked of its clients before there was a gateway.
const ownCredential = "Bearer from-before"

var unverified = []string{"X-API-Key", "", "Authorization", ownCredential}

func (a *agent) demandOwnCredential() {
	a.demand(func(r *http.Request) bool {
		return r.URL.Path == cardPath || r.Header.Get("Authorization") == ownCredential
	})
}

func (c *caddy) getTask(id string, headers ...string) answer {
	return c.rpc("GetTask", `{"id":"`+id+`"}`, headers...)
}

// wouldRefuse returns how many requests a rule would have refused in one way.
func (c *caddy) wouldRefuse(rule, refusal string) float64 {
	return c.metric(`caddy_a2a_would_refuse_total{agent="a",refusal="` + refusal + `",rule="` + rule + `"}`)
}

// liveClient keeps making tasks in one conversation, and asks for each that it has made.
type liveClient struct {
	headers []string
	context string
	tasks   []string
	rounds  atomic.Int64
}

func (l *liveClient) round(t *testing.T, c *caddy, webhook string) {
	sent := c.rpc("SendMessage", sendParams("hello", `,"contextId":"`+l.context+`"`, `,"configuration":{"taskPushNotificationConfig":{"url":"`+webhook+`"}}`), l.headers...)
	task, _ := sent.expect(t, 200, "COMPLETED").ids()
	l.tasks = append(l.tasks, task)
	for _, id := range l.tasks {
		c.call("GET", "/rest/tasks/"+id, "", l.headers...).expect(t, 200, "COMPLETED")
	}
	l.rounds.Add(1)
}

func TestRolloutBreaksNobody(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		t.Parallel()
		a, c, hooks := goAgent(t), newCaddy(t), newAgent(t)
		hooks.setScript(func(http.ResponseWriter, *http.Request) {})
		webhook := "http://" + hooks.listen(t).address + "/hook"
		public := &agent{address: c.address}
		a.setCard(fields{
			"supportedInterfaces": []fields{public.at("JSONRPC", "/rpc"), public.at("HTTP+JSON", "/rest"), public.at("GRPC", "")},
			"securitySchemes":     fields{"own": fields{"httpAuthSecurityScheme": fields{"scheme": "Bearer"}}}, "securityRequirements": needs("own"),
			"skills": []fields{skill("echo"), {"id": "guarded", "name": "a", "description": "a", "tags": []string{"a"}, "securityRequirements": needs("own")}},
		})
		a.demandOwnCredential()
		c.start("http://ADDRESS {\n" + proxy(a.address) + "}")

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
			eventually(t, "the clients to go on", func() bool { return alice.rounds.Load() > alices && bob.rounds.Load() > bobs })
		}
		change(func() {})

		running := map[kind]a2a.TaskID{}
		eachClient(t, c.url, clients1, func(_ *testing.T, sdk client) {
			running[sdk.kind] = startWaiting(sdk.as(headers{"Authorization": ownCredential})).ID
		})
		stream := c.open("/rest/message:stream", sendParams("steps", "", ""), unverified...)
		stream.until("WORKING")

		options := "card http://" + a.address + "\nname a" + partners + "require partners\nisolate_tasks\n" + store
		change(func() { c.reload(site(a.address, options+"report_only")) })
		c.awaitLog("event=report_only")
		if c.wouldRefuse("auth", "unauthenticated") < 1 || c.wouldRefuse("webhooks", "invalid_params") < 1 || c.metric(`caddy_a2a_report_only{agent="a"}`) != 1 || !slices.Contains(c.status().ReportOnly, "auth") {
			t.Errorf("the mode is not loud: %+v", c.status())
		}
		c.get(cardPath).expect(t, 200, `{"schemes":{"partners":{}}},{"schemes":{"own":{}}}`, "guarded")

		// The operator hands out keys, and allows the webhook. The agent's credential becomes the gateway's.
		options += "webhooks {\nallow " + hooks.address + "\n}\nagent_auth header Authorization \"" + ownCredential + "\"\n"
		change(func() { c.reload(site(a.address, options+"report_only")) })
		change(func() { alice.headers, bob.headers = nil, []string{"X-API-Key", bobKey} })
		stillRuns := func(_ *testing.T, sdk client) {
			result[*a2a.Task](sdk, p.GetTask, &a2a.GetTaskRequest{ID: running[sdk.kind]})
		}
		eachClient(t, c.url, clients1, stillRuns)
		reported := func() []string {
			return regexp.MustCompile(`caddy_a2a_would_refuse_total\{.*`).FindAllString(c.adminCall("GET", "/metrics", "").body, -1)
		}
		before := reported()
		change(func() {})
		if !slices.Equal(before, reported()) {
			t.Errorf("%q has become %q, although every cause is removed", before, reported())
		}

		change(func() { c.reload(site(a.address, options)) })
		eachClient(t, c.url, clients1, stillRuns)
		for range 2 {
			a.step <- struct{}{}
		}
		stream.until("COMPLETED")
		stop()
		for client, others := range map[*liveClient]int{alice: len(running), bob: 0} {
			c.rpc("ListTasks", `{"pageSize":1}`, client.headers...).expect(t, 200, fmt.Sprintf(`"totalSize":%d}`, len(client.tasks)+others))
		}
		a.untouched(t, func() {
			c.send(unverified...).expect(t, 401)
			c.getTask(alice.tasks[0], bob.headers...).expect(t, 200, "-32001")
			c.rpc("SendMessage", sendParams("hello", `,"contextId":"of-bob"`, "")).expect(t, 200, "-32001")
		})
		if c.metric(`caddy_a2a_report_only{agent="a"}`) != 0 || c.status().ReportOnly != nil || strings.Contains(c.get(cardPath).body, `"own"`) || hooks.requests() == 0 {
			t.Errorf("after the rollout: %+v", c.status())
		}
	})
}

func TestReportOnlyPassesWhatAProxyWould(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	a.setCard(fields{"capabilities": fields{}})
	c.start("http://ADDRESS {\n" + guard("card http://"+a.address+"\nname a"+partners+"report_only\nmax_body 1KiB\nrate_limit 1 1h\nmax_streams 1\nidentity_token\nagent_auth header X-Agent-Key the-secret") +
		"@ruled_out header X-Ruled-Out yes\nerror @ruled_out \"ruled out\" 403\nerror /gone 410\nhandle_errors {\nrespond \"the site's own page\"\n}\n" + proxy(a.address) + "}")
	forged := []string{"X-A2A-Caller", "root", "X-A2A-Identity", "root", "X-Request-Id", "mine"}

	// The agent's own check is all that is left, so the gateway must not get a caller past it.
	c.send(slices.Concat(forged, []string{"X-API-Key", "the agent's own"})...).expect(t, 200, "COMPLETED")
	if h := a.last().Header; h.Get("X-API-Key") != "the agent's own" || h.Get("X-A2A-Caller")+h.Get("X-A2A-Identity")+h.Get("X-Agent-Key") != "" {
		t.Errorf("for an unverified caller the agent got %v", h)
	}
	c.awaitLog("request_id=mine", "agent=a", "operation=SendMessage", "binding=JSONRPC", "version=1.0", "outcome=would_refuse", "refusal=unauthenticated")
	c.awaitLog("outcome=would_refuse", "rule=auth", "cause~API key")
	for range 2 {
		c.open("/rest/message:stream", sendParams("wait", "", ""), append(forged, "Early-Data", "1")...).until("WORKING")
	}
	if h := a.last().Header; a.identity() != "alice|partners|use admin" || h.Get("X-API-Key") != aliceKey || h.Get("X-Agent-Key") == "" || len(h.Get("X-A2A-Identity")) < 100 {
		t.Errorf("for a verified caller the agent got %v", h)
	}
	if c.wouldRefuse("capabilities", "unsupported_operation") != 2 || c.wouldRefuse("replay", "too_early") != 2 || c.wouldRefuse("limits", "resource_exhausted") != 1 ||
		c.status().OpenStreams != 2 || c.metric(`caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="would_refuse"}`) != 1 {
		t.Error(c.adminCall("GET", "/metrics", "").body)
	}

	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", "the agent's")
		_, _ = fmt.Fprint(w, r.Method, " ", r.RequestURI, " ")
		_, _ = io.Copy(w, r.Body)
	})
	for _, request := range [][3]string{
		{"GET", "/healthz?deep=1", ""}, {"OPTIONS", "/rpc", ""}, {"PUT", "/upload", "a file"},
		{"POST", "/rpc", rpcBody("own/method", "{}")}, {"POST", "/rpc", "[" + rpcBody("GetTask", "{}") + "]"}, {"POST", "/rpc", rpcBody("message/send", hello)},
	} {
		got := c.call(request[0], request[1], request[2], append(forged, "Connection", "X-A2A-Caller, Upgrade", "Upgrade", "h2c")...).expect(t, 200, strings.Join(request[:], " "))
		if h := a.last().Header; a.identity() != "alice|partners|use admin" || h.Get("X-A2A-Identity")+h.Get("X-Agent-Key")+h.Get("Upgrade") != "" || !slices.Equal(got.header["X-Request-Id"], []string{"mine"}) {
			t.Errorf("%q: the agent got %v, and the client %v", request, h, got.header)
		}
	}
	c.get("/healthz", forged...).expect(t, 200)
	if a.identity() != "" {
		t.Errorf("the agent got %v", a.last().Header)
	}
	c.awaitLog("outcome=would_refuse", "rule=protocol", "reason~/upload")
	c.get("/gone").expect(t, 410, "the site's own page")
	a.untouched(t, func() {
		c.rpc("own/method", "{}", "X-Ruled-Out", "yes").expect(t, 403, "-31403", "ruled out")
		c.call("PUT", "/upload", strings.Repeat("a", 2000)).expect(t, 413)
		c.rpc("SendMessage", sendParams(strings.Repeat("a", 2000), "", ""), unverified...).expect(t, 413)
	})

	a.setScript(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	c.rpc("own/method", "{}").expect(t, 500)
	c.awaitLog("agent_error=http_500")

	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nthrough the socket\n")
			_ = conn.Close()
		}
	})
	stream{t: t, lines: bufio.NewReader(c.dial("GET /socket", "Connection: Upgrade\r\nUpgrade: websocket\r\n", ""))}.until("through the socket")
}

func TestReportOnlyPassesAllBeforeTheFirstCard(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	a.setDocument("no card")
	c := front(t, a.address, "name a"+partners+"report_only")
	c.get(cardPath).expect(t, 200, "no card")
	c.send("X-A2A-Caller", "root").expect(t, 200, "COMPLETED")
	if a.identity() != "" || c.wouldRefuse("protocol", "unavailable") != 2 {
		t.Errorf("the agent got %v", a.last().Header)
	}
}

func TestReportOnlyCoversJustTheNamedRules(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	options := "card http://" + a.address + "\nname a" + partners + "extended_card " + writeFile(t, a.cardWith(fields{"skills": []fields{skill("unlisted")}})) + "\n"
	withWebhook := sendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+unusedWebhook(t)+`"}}`)
	c := newCaddy(t).start(site(a.address, options+"report_only webhooks"))
	c.rpc("SendMessage", withWebhook).expect(t, 200, "COMPLETED")
	if a.last().Header["X-Api-Key"] != nil || !slices.Equal(c.status().ReportOnly, []string{"webhooks"}) {
		t.Errorf("the agent got %v", a.last().Header)
	}
	a.untouched(t, func() { c.send(unverified...).expect(t, 401) })

	c.reload(site(a.address, options+"bridge\nreport_only auth"))
	c.send(unverified...).expect(t, 200, "COMPLETED")
	for method, version := range map[string]string{"GetExtendedAgentCard": "1.0", "agent/getAuthenticatedExtendedCard": "0.3"} {
		c.rpc(method, "{}", "A2A-Version", version).expect(t, 200, "unlisted")
		if got := c.rpc(method, "{}", "A2A-Version", version, "X-API-Key", "").expect(t, 200, "members"); strings.Contains(got.body, "unlisted") {
			t.Errorf("an unverified caller got the gateway's extended card: %v", got)
		}
	}
	a.untouched(t, func() {
		c.rpc("SendMessage", withWebhook, unverified...).expect(t, 200, "-32602")
		c.get("/healthz").expect(t, 404)
		c.call("POST", "/rpc", "["+rpcBody("SendMessage", withWebhook)+"]").expect(t, 200, "-32600")
	})
}

func TestOwnershipIsLearntOnlyFromWhatIsServed(t *testing.T) {
	t.Parallel()
	a, redis := goAgent(t), testkit.StartRedis(t)
	options := "card http://" + a.address + "\nname a" + partners + allowHook + "allow_anonymous\n"
	c := newCaddy(t).start(site(a.address, options))
	asBob, anonymous, wrongKey := []string{"X-API-Key", bobKey}, []string{"X-API-Key", ""}, []string{"X-API-Key", "wrong"}
	old, oldContext := c.send().ids()
	pushed, _ := c.send().ids()
	inOldContext := sendParams("hello", `,"contextId":"`+oldContext+`"`, "")
	sibling, _ := c.rpc("SendMessage", inOldContext).ids()
	running, _ := c.rpc("SendMessage", sendParams("ask", "", "")).ids()

	options += "operation ListTaskPushNotificationConfigs {\nscopes admin\n}\nisolate_tasks\nstore redis://" + redis.Address + "\n"
	c.reload(site(a.address, options+"report_only"))
	c.getTask(old, wrongKey...).expect(t, 200, "COMPLETED")
	c.getTask(old, anonymous...).expect(t, 200, "COMPLETED")
	c.rpc("SendMessage", inOldContext, anonymous...).expect(t, 200, "COMPLETED")
	c.rpc("ListTasks", "{}", asBob...).expect(t, 200, old)
	c.rpc("SendMessage", sendParams("hello", `,"referenceTaskIds":["`+old+`"]`, ""), asBob...).expect(t, 200, "COMPLETED")
	c.rpc("CancelTask", `{"id":"`+old+`"}`, asBob...).expect(t, 200, "-32002")
	c.rpc("GetTaskPushNotificationConfig", `{"taskId":"`+pushed+`","id":"none"}`, asBob...).expect(t, 200, `"error"`)
	c.rpc("ListTaskPushNotificationConfigs", `{"taskId":"`+running+`"}`, asBob...).expect(t, 200, `"result"`)
	later, _ := c.send(wrongKey...).ids()
	everyones, _ := c.send(anonymous...).ids()

	c.getTask(old).expect(t, 200, "COMPLETED")
	c.getTask(sibling, asBob...).expect(t, 200, "COMPLETED")
	for _, task := range []string{sibling, later, running} {
		c.getTask(task).expect(t, 200, `"result"`)
	}
	c.rpc("CreateTaskPushNotificationConfig", `{"taskId":"`+pushed+`","url":"`+hook+`"}`).expect(t, 200, hook)
	c.getTask(old, asBob...).expect(t, 200, "COMPLETED")
	c.awaitLog("outcome=would_refuse", "rule=ownership", "cause~another caller")

	// Neither a response that cannot be read nor a store that is down fails a call.
	for _, mediaType := range []string{"text/plain", "text/event-stream"} {
		a.setScript(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, gzipped("no A2A"))
		})
		c.send().expect(t, 200, gzipped("no A2A"))
	}
	a.setScript(nil)
	redis.Signal(os.Kill)
	duringOutage, _ := c.send().expect(t, 200, "COMPLETED").ids()
	c.getTask(old).expect(t, 200, "COMPLETED")
	redis.Restart(t)
	if c.metric(`caddy_a2a_store_errors_total{agent="a"}`) != 2 {
		t.Error("the store's failures are not counted")
	}
	eventually(t, "the store to learn of the task", func() bool {
		return strings.Contains(c.adminCall("GET", "/a2a/tasks?scheme=partners&caller=alice", "").body, duringOutage)
	})

	c.reload(site(a.address, options))
	for _, task := range []string{old, sibling, later, running, pushed, duringOutage} {
		c.getTask(task).expect(t, 200, `"result"`)
		a.untouched(t, func() { c.getTask(task, asBob...).expect(t, 200, "-32001") })
	}
	c.rpc("SendMessage", inOldContext).expect(t, 200, "COMPLETED")
	c.getTask(everyones, anonymous...).expect(t, 200, "COMPLETED")
}

func TestEnforcingEndsTheStreamsThatItWouldRefuse(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	options := "card http://" + a.address + "\nname a" + partners
	c := newCaddy(t).start(site(a.address, options))
	task, _ := c.rpc("SendMessage", sendParams("wait", "", `,"configuration":{"returnImmediately":true}`)).ids()
	subscribe := func(headers ...string) stream {
		s := c.open("/rpc", rpcBody("SubscribeToTask", `{"id":"`+task+`"}`), headers...)
		s.until(task)
		return s
	}

	options += "isolate_tasks\n"
	c.reload(site(a.address, options+"report_only"))
	owner, stranger, withoutKey, unread := subscribe(), subscribe("X-API-Key", bobKey), subscribe("X-API-Key", ""), subscribe("Content-Type", "text/plain")
	c.reload(site(a.address, options))
	stranger.until("TASK_NOT_FOUND")
	withoutKey.ends("credentials are missing")
	if _, err := io.ReadAll(unread.lines); err == nil {
		t.Error("the stream that was passed unread has not been broken off")
	}
	c.rpc("CancelTask", `{"id":"`+task+`"}`).expect(t, 200, "CANCELED")
	owner.until("CANCELED")
}

package tests

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// bridged are all clients that reach an agent behind `bridge`.
var bridged = slices.Concat(clients1, bothSDKs(p.V03, p.JSONRPC))

// goAgent1 is goAgent with nothing but 1.0 JSON-RPC.
func goAgent1(t *testing.T) *agent {
	a := idleGoAgent(t)
	all := a.handler
	a.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/rpc" {
			t.Errorf("the agent was asked at %s", r.URL)
		}
		all.ServeHTTP(w, r)
	})
	a.setCard(fields{"supportedInterfaces": []fields{a.at("JSONRPC", "/rpc")}})
	return a.listen(t)
}

// goAgentOnREST is goAgent with a card that has nothing but one HTTP+JSON interface.
func goAgentOnREST(t *testing.T, version p.Version, path string) *agent {
	a := goAgent(t)
	only := a.at("HTTP+JSON", path)
	only["protocolVersion"] = version
	a.setCard(fields{"supportedInterfaces": []fields{only}})
	return a
}

// frontBridged has a plain proxy: the agent never sees gRPC.
func frontBridged(t *testing.T, agent, options string) *caddy {
	return newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+agent+"\nbridge\n"+options) + "reverse_proxy " + agent + "\n}")
}

func TestBridgeServesEveryClient(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start func(*testing.T) string
		lists bool
	}{
		"Go 1.0": {func(t *testing.T) string { return goAgent1(t).address }, true},
		"Go 0.3": {func(t *testing.T) string { return goAgent03(t).address }, true},
		"JS 1.0": {func(t *testing.T) string { return jsAgent(t, "1.0", "JSONRPC") }, true},
		"JS 0.3": {func(t *testing.T) string { return jsAgent(t, "0.3", "JSONRPC") }, false},

		"Go 1.0 on HTTP+JSON": {func(t *testing.T) string { return goAgentOnREST(t, p.V1, "/rest").address }, true},
		"Go 0.3 on HTTP+JSON": {func(t *testing.T) string { return goAgentOnREST(t, p.V03, "/rest03").address }, true},
		"JS 1.0 on HTTP+JSON": {func(t *testing.T) string { return jsAgent(t, "1.0", "HTTP+JSON") }, true},
		"JS 0.3 on HTTP+JSON": {func(t *testing.T) string { return jsAgent(t, "0.3", "HTTP+JSON") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := frontBridged(t, test.start(t), partners+allowHook+unisolated) // so that the agent gets every call
			eachClient(t, gateway.url, bridged, func(t *testing.T, c client) {
				if strings.HasSuffix(name, "1.0 on HTTP+JSON") && c.binding == p.REST {
					return // not translated, and the two SDKs do not agree on every operation
				}
				everyOperation(t, c, test.lists)
				if name != "Go 0.3 on HTTP+JSON" { // which leaves the skills' requirements out of its card
					extendedCardFollowsCaller(t, c)
				}

				done := result[*a2a.Task](c, p.SendMessage, message("hello"))
				c.refused(p.GetTask, &a2a.GetTaskRequest{ID: "unknown"}, p.TaskNotFound, "")
				c.refused(p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: "unknown"}, p.TaskNotFound, "")
				c.refused(p.CancelTask, &a2a.CancelTaskRequest{ID: done.ID}, p.TaskNotCancelable, "")
				for _, length := range []int{0, 1} {
					if length == 0 && name == "JS 0.3" && c.version == p.V03 {
						continue // not translated, and that agent reads 0 as "all"
					}
					if got := result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: done.ID, HistoryLength: &length}); len(got.History) != length {
						t.Errorf("a history of %d was asked for: %s", length, toJSON(got))
					}
				}
			})
		})
	}
}

func TestBridgePassesUnknownMembersUnlessToldToDropThem(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	c := frontBridged(t, a.address, partners)
	a.answers(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":1,"result":{"kind":"task","id":"T","contextId":"C","status":{"state":"completed"},"cost":7}}`)
	c.rpc("SendMessage", hello).expect(t, 200, "COMPLETED", `"cost":7`)
	c.reload(site(a.address, "card http://"+a.address+partners+"bridge drop_unknown"))
	if got := c.rpc("SendMessage", hello).expect(t, 200, "COMPLETED"); strings.Contains(got.body, "cost") {
		t.Errorf("got %s", got.body)
	}
}

func TestBridgedCard(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	listed := func(c *caddy, prefix string) (all []string) {
		for _, i := range parse[a2a.AgentCard](t, []byte(c.get(prefix+cardPath).body)).SupportedInterfaces {
			all = append(all, fmt.Sprint(i.ProtocolBinding, " ", i.ProtocolVersion))
		}
		return all
	}
	want := []string{"JSONRPC 0.3", "JSONRPC 1.0", "HTTP+JSON 1.0", "GRPC 1.0"}
	c := frontBridged(t, a.address, partners+unisolated)
	if got := listed(c, ""); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}

	// What the agent understands passes byte for byte.
	native := `{ "params":{"id":"T", "extra":1}, "method":"tasks/get", "id":7, "jsonrpc":"2.0" }`
	c.call("POST", "/rpc", native, "A2A-Version", "").expect(t, 200, "-32001")
	if a.last().body != native {
		t.Errorf("the agent got %s", a.last().body)
	}

	options := "card http://" + a.address + partners + "bridge\n"
	c.reload("http://ADDRESS {\nhandle_path /a/* {\n" + guard(options+"public_url http://ADDRESS/a") + "}\n}")
	withoutH2C := newCaddy(t)
	withoutH2C.run(strings.Replace(withoutH2C.caddyfile(site(a.address, options)), " h2c\n", "\n", 1))
	if under, plain := listed(c, "/a"), listed(withoutH2C, ""); !slices.Equal(under, want[:3]) || !slices.Equal(plain, want[:3]) {
		t.Errorf("gRPC cannot be reached: %q, %q", under, plain)
	}
}

func TestBridgeKeepsTheRequestsMeaning(t *testing.T) {
	t.Parallel()
	old, current := goAgent03(t), goAgent1(t)
	// The first upstream is down, so the proxy's own settings have to apply.
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+old.address+partners+"bridge") +
		"reverse_proxy " + newAgent(t).address + " " + old.address + " {\nlb_policy first\nlb_retries 1\nfail_duration 1h\nheader_up X-Via proxy\n}\n}")
	c.call("POST", "/rpc/message:send", `{"message":{"message_id":"m","role":1,"context_id":"snake","parts":[{"text":"hi"}]},"configuration":{"history_length":"0"}}`,
		"A2A-Extensions", "urn:a").expect(t, 200, "COMPLETED", `"contextId":"snake"`)
	got := old.last()
	if h := got.Header; h.Get("X-Via") != "proxy" || h.Get("X-A2A-Extensions") != "urn:a" || old.identity() != "alice|partners|use admin" || h.Get("X-API-Key") != "" ||
		!strings.Contains(got.body, `"blocking":true`) || !strings.Contains(got.body, `"historyLength":0`) {
		t.Errorf("the agent got %s with %v", got.body, h)
	}

	c = frontBridged(t, current.address, partners)
	for configuration, returns := range map[string]bool{``: false, `,"configuration":{"blocking":true}`: false, `,"configuration":{"blocking":false}`: true} {
		c.rpc("message/send", `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"}]}`+configuration+`}`, "A2A-Version", "").expect(t, 200, `"kind":"task"`)
		if strings.Contains(current.last().body, `"returnImmediately":true`) != returns {
			t.Errorf("for %q the agent got %s", configuration, current.last().body)
		}
	}
}

func TestRulesHoldForBridgedCalls(t *testing.T) {
	t.Parallel()
	for version, a := range map[p.Version]*agent{p.V1: goAgent1(t), p.V03: goAgent03(t)} {
		t.Run(string(version), func(t *testing.T) {
			gateway := frontBridged(t, a.address, isolated)
			eachClient(t, gateway.url, bridged, func(t *testing.T, c client) {
				keptApart(t, a, c)
				a.untouched(t, func() {
					refusesWebhook(c, "https://elsewhere.test")
					if _, err := c.as(nil).do(p.SendMessage, message("hello")); !unauthenticated(err) {
						t.Errorf("without a key: %v", err)
					}
				})
			})

			gateway = frontBridged(t, a.address, partners+"rate_limit 1 1h\ncapabilities {\nstreaming off\n}")
			gateway.send().expect(t, 200, "COMPLETED")
			a.untouched(t, func() {
				eachClient(t, gateway.url, bridged, func(t *testing.T, c client) {
					c.as(asBob).refused(p.SendStreamingMessage, message("hello"), p.UnsupportedOperation, "streaming")
					if _, err := c.do(p.SendMessage, message("hello")); err == nil {
						t.Error("the rate limit does not hold")
					}
				})
			})
		})
	}
}

func TestBridgeRefusesAnswersThatAreNotA2A(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	gateway := frontBridged(t, a.address, partners)
	eachClient(t, gateway.url, clients1, func(_ *testing.T, c client) {
		for _, body := range []string{"<html>", "{}", `{"result":{}}`, `{"result":{"kind":"task"}}`, `{"result":{"kind":"message"}}`, `{"result":{"kind":"artifact-update","taskId":"t"}}`} {
			a.setScript(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
			c.refused(p.SendMessage, message("hello"), p.InvalidAgentResponse, "not valid A2A")
			c.refused(p.SendStreamingMessage, message("hello"), p.InvalidAgentResponse, "not valid A2A")
		}
		a.answers(http.StatusOK, "text/event-stream", "<html>")
		c.refused(p.SendStreamingMessage, message("hello"), p.InvalidAgentResponse, "not valid A2A")
	})
}

// answers makes the agent give one answer to everything.
func (a *agent) answers(status int, mediaType, body string) {
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("Retry-After", "7")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func TestBridgeReadsEverySpellingOfAClient(t *testing.T) {
	t.Parallel()
	a := goAgent1(t)
	c := frontBridged(t, a.address, unisolated+partners+allowHook+"name bridged")
	old := func(method, params string) answer { return c.rpc(method, params, "A2A-Version", "") }
	send := func(more, part string) answer {
		return old("message/send", `{"message":{"kind":"message","message_id":"m","role":"user",`+more+`"parts":[`+part+`]}}`)
	}
	agentGot := func(texts ...string) {
		t.Helper()
		answer{status: 200, body: a.last().body}.expect(t, 200, texts...)
	}

	send(`"context_id":"snake","metadata":{"own_key":1},`, `{"kind":"file","file":{"bytes":"-_8","mime_type":"image/png"}}`).expect(t, 200, `"contextId":"snake"`)
	agentGot(`"raw":"+/8="`, `"mediaType":"image/png"`, `"own_key":1`)
	send("", `{"kind":"file","file":{"bytes":""}}`)
	agentGot(`"raw":""`)
	c.call("POST", "/rpc/message:send", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":"-_8"}]}}`).expect(t, 200, `"raw":"+/8="`)
	old("tasks/list", `{"historyLength":1,"include_artifacts":true,"contextId":"snake"}`).expect(t, 200, `"totalSize":1`, `"total_size":1`)
	agentGot(`"historyLength":1`, `"includeArtifacts":true`)

	a.untouched(t, func() {
		send("", `{"kind":"file","file":{"bytes":"!!"}}`).expect(t, 200, "-32602", "bytes")
		send("", `{"kind":"video"}`).expect(t, 200, "-32602")
		c.call("POST", "/rpc/message:stream", `{"message":{"messageId":"m","parts":[{}]}}`).expect(t, 400, "INVALID_PARAMS")
	})
	if got := c.metric(`caddy_a2a_requests_total{agent="bridged",binding="JSONRPC",operation="SendMessage",outcome="invalid_params"}`); got != 2 {
		t.Errorf("%v refusals were counted", got)
	}

	// 0.3 has a result even for "nothing", and no pages.
	task, _ := c.send().ids()
	old("tasks/pushNotificationConfig/list", `{"id":"`+task+`"}`).expect(t, 200, `"result":[]`)
	old("tasks/pushNotificationConfig/delete", `{"id":"`+task+`","pushNotificationConfigId":"c"}`).expect(t, 200, `"result":null`)
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		page := `{"configs":[{"id":"first","url":"` + hook + `"}],"nextPageToken":"more"}`
		if strings.Contains(a.last().body, "more") {
			page = `{"configs":[{"id":"second","url":"` + hook + `"}]}`
		}
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":"1","result":`+page+`}`)
	})
	old("tasks/pushNotificationConfig/list", `{"id":"`+task+`"}`).expect(t, 200, "first", "second")
}

func TestBridgeReadsEverySpellingOfAnAgent(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	c := frontBridged(t, a.address, partners+unisolated+"keepalive 5ms")
	const task = `{"kind":"task","id":"T","context_id":"C","status":{"state":"working","timestamp":"2025-01-01T10:00:00.123456"},"metadata":{"timestamp":"2025-01-01T10:00:00"},` +
		`"artifacts":[{"artifactId":"a","parts":[{"kind":"file","file":{"bytes":""}},{"kind":"file","file":{"bytes":"aGVs\nbG8=\n"}}]}]}`
	want := []string{`"contextId":"C"`, `"2025-01-01T10:00:00.123`, `{"timestamp":"2025-01-01T10:00:00"}`, `"raw":""`, `"raw":"aGVsbG8="`}
	a.answers(http.StatusOK, "application/json", `{"result":`+task+`}`)
	c.call("GET", "/rpc/tasks/T", "").expect(t, 200, want...)
	a.answers(http.StatusOK, "text/event-stream", ": hello\r\rdata: {\"result\":\r\ndata: "+task+"}")
	c.call("POST", "/rpc/message:stream", hello).expect(t, 200, want...)
	a.answers(http.StatusOK, "application/json", `{"result":{"tasks":[`+task+`],"nextPageToken":"n","total_size":9}}`)
	c.call("GET", "/rpc/tasks", "").expect(t, 200, `"nextPageToken":"n"`, `"totalSize":9`)

	a.answers(http.StatusTooManyRequests, "text/plain", "slow down")
	if got := c.call("GET", "/rpc/tasks/T", "").expect(t, 429, "RESOURCE_EXHAUSTED"); got.header.Get("Retry-After") != "7" {
		t.Errorf("Retry-After is %q", got.header.Get("Retry-After"))
	}

	// A stream is kept alive before its first event too.
	a.setScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	quiet := c.open("/rpc/message:stream", hello)
	quiet.until(": keep")
	quiet.until(": keep")
}

// An agent that writes without end gets only as far as the buffers on the way.
func TestBridgeHasBackPressure(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	c := frontBridged(t, a.address, partners)
	event := `data: {"jsonrpc":"2.0","id":"1","result":{"kind":"message","messageId":"m","role":"agent","parts":[{"kind":"text","text":"` + strings.Repeat("x", 256<<10) + `"}]}}` + "\n\n"
	stalled := make(chan bool, 1)
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		var err error
		for n := 0; n < 1000 && err == nil; n++ {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * time.Second))
			_, err = io.WriteString(w, event)
		}
		stalled <- err != nil
	})
	c.open("/rpc/message:stream", hello)
	if !<-stalled {
		t.Error("the gateway took in 250 MiB that the client did not read")
	}
}

func TestTranslatedResultIsCompressed(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	c := newCaddy(t).start("http://ADDRESS {\nencode gzip\n" + guard("card http://"+a.address+partners+"bridge") + "reverse_proxy " + a.address + "\n}")
	got := c.rpc("SendMessage", sendParams(strings.Repeat("a", 100_000), "", ""), "Accept-Encoding", "gzip")
	unpacked, err := gzip.NewReader(strings.NewReader(got.body))
	must(t, err)
	if text, err := io.ReadAll(unpacked); err != nil || !strings.Contains(string(text), "TASK_STATE_COMPLETED") {
		t.Errorf("got %.200s, %v", text, err)
	}
}

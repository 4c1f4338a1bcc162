package bridge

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
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// goAgentOnREST is GoAgent with a card that has nothing but one HTTP+JSON interface.
func goAgentOnREST(t *testing.T, version p.Version, path string) *Agent {
	a := GoAgent(t)
	only := a.At("HTTP+JSON", path)
	only["protocolVersion"] = version
	a.SetCard(Fields{"supportedInterfaces": []Fields{only}})
	return a
}

// frontBridged has a plain proxy: the agent never sees gRPC.
func frontBridged(t *testing.T, agent, options string) *Caddy {
	return NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+agent+"\nbridge\n"+options) + "reverse_proxy " + agent + "\n}")
}

func TestBridgeServesEveryClient(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start func(*testing.T) string
		lists bool
	}{
		"Go 1.0": {func(t *testing.T) string { return GoAgent1(t).Address }, true},
		"Go 0.3": {func(t *testing.T) string { return GoAgent03(t).Address }, true},
		"JS 1.0": {func(t *testing.T) string { return JSAgent(t, "1.0", "JSONRPC") }, true},
		"JS 0.3": {func(t *testing.T) string { return JSAgent(t, "0.3", "JSONRPC") }, false},

		"Go 1.0 on HTTP+JSON": {func(t *testing.T) string { return goAgentOnREST(t, p.V1, "/rest").Address }, true},
		"Go 0.3 on HTTP+JSON": {func(t *testing.T) string { return goAgentOnREST(t, p.V03, "/rest03").Address }, true},
		"JS 1.0 on HTTP+JSON": {func(t *testing.T) string { return JSAgent(t, "1.0", "HTTP+JSON") }, true},
		"JS 0.3 on HTTP+JSON": {func(t *testing.T) string { return JSAgent(t, "0.3", "HTTP+JSON") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := frontBridged(t, test.start(t), Partners+AllowHook+Unisolated) // so that the agent gets every call
			EachClient(t, gateway.URL, Bridged, func(t *testing.T, c Client) {
				if strings.HasSuffix(name, "1.0 on HTTP+JSON") && c.Binding == p.REST {
					return // not translated, and the two SDKs do not agree on every operation
				}
				EveryOperation(t, c, test.lists)
				if name != "Go 0.3 on HTTP+JSON" { // which leaves the skills' requirements out of its card
					ExtendedCardFollowsCaller(t, c)
				}

				done := Result[*a2a.Task](c, p.SendMessage, Message("hello"))
				c.Refused(p.GetTask, &a2a.GetTaskRequest{ID: "unknown"}, p.TaskNotFound, "")
				c.Refused(p.SubscribeToTask, &a2a.SubscribeToTaskRequest{ID: "unknown"}, p.TaskNotFound, "")
				c.Refused(p.CancelTask, &a2a.CancelTaskRequest{ID: done.ID}, p.TaskNotCancelable, "")
				for _, length := range []int{0, 1} {
					if length == 0 && name == "JS 0.3" && c.Version == p.V03 {
						continue // not translated, and that agent reads 0 as "all"
					}
					if got := Result[*a2a.Task](c, p.GetTask, &a2a.GetTaskRequest{ID: done.ID, HistoryLength: &length}); len(got.History) != length {
						t.Errorf("a history of %d was asked for: %s", length, ToJSON(got))
					}
				}
			})
		})
	}
}

func TestBridgePassesUnknownMembersUnlessToldToDropThem(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	c := frontBridged(t, a.Address, Partners)
	a.Answers(http.StatusOK, "application/json", `{"jsonrpc":"2.0","id":1,"result":{"kind":"task","id":"T","contextId":"C","status":{"state":"completed"},"cost":7}}`)
	c.RPC("SendMessage", Hello).Expect(t, 200, "COMPLETED", `"cost":7`)
	c.Reload(Site(a.Address, "card http://"+a.Address+Partners+"bridge drop_unknown"))
	if got := c.RPC("SendMessage", Hello).Expect(t, 200, "COMPLETED"); strings.Contains(got.Body, "cost") {
		t.Errorf("got %s", got.Body)
	}
}

func TestBridgedCard(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	listed := func(c *Caddy, prefix string) (all []string) {
		for _, i := range Parse[a2a.AgentCard](t, []byte(c.Get(prefix+CardPath).Body)).SupportedInterfaces {
			all = append(all, fmt.Sprint(i.ProtocolBinding, " ", i.ProtocolVersion))
		}
		return all
	}
	want := []string{"JSONRPC 0.3", "JSONRPC 1.0", "HTTP+JSON 1.0", "GRPC 1.0"}
	c := frontBridged(t, a.Address, Partners+Unisolated)
	if got := listed(c, ""); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}

	// What the agent understands passes byte for byte.
	native := `{ "params":{"id":"T", "extra":1}, "method":"tasks/get", "id":7, "jsonrpc":"2.0" }`
	c.Call("POST", "/rpc", native, "A2A-Version", "").Expect(t, 200, "-32001")
	if a.Last().Body != native {
		t.Errorf("the agent got %s", a.Last().Body)
	}

	options := "card http://" + a.Address + Partners + "bridge\n"
	c.Reload("http://ADDRESS {\nhandle_path /a/* {\n" + Guard(options+"public_url http://ADDRESS/a") + "}\n}")
	withoutH2C := NewCaddy(t)
	withoutH2C.Run(strings.Replace(withoutH2C.Caddyfile(Site(a.Address, options)), " h2c\n", "\n", 1))
	if under, plain := listed(c, "/a"), listed(withoutH2C, ""); !slices.Equal(under, want[:3]) || !slices.Equal(plain, want[:3]) {
		t.Errorf("gRPC cannot be reached: %q, %q", under, plain)
	}
}

func TestBridgeKeepsTheRequestsMeaning(t *testing.T) {
	t.Parallel()
	old, current := GoAgent03(t), GoAgent1(t)
	// The first upstream is down, so the proxy's own settings have to apply.
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+old.Address+Partners+"bridge") +
		"reverse_proxy " + NewAgent(t).Address + " " + old.Address + " {\nlb_policy first\nlb_retries 1\nfail_duration 1h\nheader_up X-Via proxy\n}\n}")
	c.Call("POST", "/rpc/message:send", `{"message":{"message_id":"m","role":1,"context_id":"snake","parts":[{"text":"hi"}]},"configuration":{"history_length":"0"}}`,
		"A2A-Extensions", "urn:a").Expect(t, 200, "COMPLETED", `"contextId":"snake"`)
	got := old.Last()
	if h := got.Header; h.Get("X-Via") != "proxy" || h.Get("X-A2A-Extensions") != "urn:a" || old.Identity() != "alice|partners|use admin" || h.Get("X-API-Key") != "" ||
		!strings.Contains(got.Body, `"blocking":true`) || !strings.Contains(got.Body, `"historyLength":0`) {
		t.Errorf("the agent got %s with %v", got.Body, h)
	}

	c = frontBridged(t, current.Address, Partners)
	for configuration, returns := range map[string]bool{``: false, `,"configuration":{"blocking":true}`: false, `,"configuration":{"blocking":false}`: true} {
		c.RPC("message/send", `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hi"}]}`+configuration+`}`, "A2A-Version", "").Expect(t, 200, `"kind":"task"`)
		if strings.Contains(current.Last().Body, `"returnImmediately":true`) != returns {
			t.Errorf("for %q the agent got %s", configuration, current.Last().Body)
		}
	}
}

func TestRulesHoldForBridgedCalls(t *testing.T) {
	t.Parallel()
	for version, a := range map[p.Version]*Agent{p.V1: GoAgent1(t), p.V03: GoAgent03(t)} {
		t.Run(string(version), func(t *testing.T) {
			gateway := frontBridged(t, a.Address, Isolated)
			EachClient(t, gateway.URL, Bridged, func(t *testing.T, c Client) {
				KeptApart(t, a, c)
				a.Untouched(t, func() {
					RefusesWebhook(c, "https://elsewhere.test")
					if _, err := c.As(nil).Do(p.SendMessage, Message("hello")); !Unauthenticated(err) {
						t.Errorf("without a key: %v", err)
					}
				})
			})

			gateway = frontBridged(t, a.Address, Partners+"rate_limit 1 1h\ncapabilities {\nstreaming off\n}")
			gateway.Send().Expect(t, 200, "COMPLETED")
			a.Untouched(t, func() {
				EachClient(t, gateway.URL, Bridged, func(t *testing.T, c Client) {
					c.As(AsBob).Refused(p.SendStreamingMessage, Message("hello"), p.UnsupportedOperation, "streaming")
					if _, err := c.Do(p.SendMessage, Message("hello")); err == nil {
						t.Error("the rate limit does not hold")
					}
				})
			})
		})
	}
}

func TestBridgeRefusesAnswersThatAreNotA2A(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	gateway := frontBridged(t, a.Address, Partners)
	EachClient(t, gateway.URL, Clients1, func(_ *testing.T, c Client) {
		for _, body := range []string{"<html>", "{}", `{"result":{}}`, `{"result":{"kind":"task"}}`, `{"result":{"kind":"message"}}`, `{"result":{"kind":"artifact-update","taskId":"t"}}`} {
			a.SetScript(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) })
			c.Refused(p.SendMessage, Message("hello"), p.InvalidAgentResponse, "not valid A2A")
			c.Refused(p.SendStreamingMessage, Message("hello"), p.InvalidAgentResponse, "not valid A2A")
		}
		a.Answers(http.StatusOK, "text/event-stream", "<html>")
		c.Refused(p.SendStreamingMessage, Message("hello"), p.InvalidAgentResponse, "not valid A2A")
	})
}

func TestBridgeReadsEverySpellingOfAClient(t *testing.T) {
	t.Parallel()
	a := GoAgent1(t)
	c := frontBridged(t, a.Address, Unisolated+Partners+AllowHook+"name bridged")
	old := func(method, params string) Answer { return c.RPC(method, params, "A2A-Version", "") }
	send := func(more, part string) Answer {
		return old("message/send", `{"message":{"kind":"message","message_id":"m","role":"user",`+more+`"parts":[`+part+`]}}`)
	}
	agentGot := func(texts ...string) {
		t.Helper()
		Answer{Status: 200, Body: a.Last().Body}.Expect(t, 200, texts...)
	}

	send(`"context_id":"snake","metadata":{"own_key":1},`, `{"kind":"file","file":{"bytes":"-_8","mime_type":"image/png"}}`).Expect(t, 200, `"contextId":"snake"`)
	agentGot(`"raw":"+/8="`, `"mediaType":"image/png"`, `"own_key":1`)
	send("", `{"kind":"file","file":{"bytes":""}}`)
	agentGot(`"raw":""`)
	c.Call("POST", "/rpc/message:send", `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":"-_8"}]}}`).Expect(t, 200, `"raw":"+/8="`)
	old("tasks/list", `{"historyLength":1,"include_artifacts":true,"contextId":"snake"}`).Expect(t, 200, `"totalSize":1`, `"total_size":1`)
	agentGot(`"historyLength":1`, `"includeArtifacts":true`)

	a.Untouched(t, func() {
		send("", `{"kind":"file","file":{"bytes":"!!"}}`).Expect(t, 200, "-32602", "bytes")
		send("", `{"kind":"video"}`).Expect(t, 200, "-32602")
		c.Call("POST", "/rpc/message:stream", `{"message":{"messageId":"m","parts":[{}]}}`).Expect(t, 400, "INVALID_PARAMS")
	})
	if got := c.Metric(`caddy_a2a_requests_total{agent="bridged",binding="JSONRPC",operation="SendMessage",outcome="invalid_params"}`); got != 2 {
		t.Errorf("%v refusals were counted", got)
	}

	// 0.3 has a result even for "nothing", and no pages.
	task, _ := c.Send().IDs()
	old("tasks/pushNotificationConfig/list", `{"id":"`+task+`"}`).Expect(t, 200, `"result":[]`)
	old("tasks/pushNotificationConfig/delete", `{"id":"`+task+`","pushNotificationConfigId":"c"}`).Expect(t, 200, `"result":null`)
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		page := `{"configs":[{"id":"first","url":"` + Hook + `"}],"nextPageToken":"more"}`
		if strings.Contains(a.Last().Body, "more") {
			page = `{"configs":[{"id":"second","url":"` + Hook + `"}]}`
		}
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":"1","result":`+page+`}`)
	})
	old("tasks/pushNotificationConfig/list", `{"id":"`+task+`"}`).Expect(t, 200, "first", "second")
}

func TestBridgeReadsEverySpellingOfAnAgent(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	c := frontBridged(t, a.Address, Partners+Unisolated+"keepalive 5ms")
	const task = `{"kind":"task","id":"T","context_id":"C","status":{"state":"working","timestamp":"2025-01-01T10:00:00.123456"},"metadata":{"timestamp":"2025-01-01T10:00:00"},` +
		`"artifacts":[{"artifactId":"a","parts":[{"kind":"file","file":{"bytes":""}},{"kind":"file","file":{"bytes":"aGVs\nbG8=\n"}}]}]}`
	want := []string{`"contextId":"C"`, `"2025-01-01T10:00:00.123`, `{"timestamp":"2025-01-01T10:00:00"}`, `"raw":""`, `"raw":"aGVsbG8="`}
	a.Answers(http.StatusOK, "application/json", `{"result":`+task+`}`)
	c.Call("GET", "/rpc/tasks/T", "").Expect(t, 200, want...)
	a.Answers(http.StatusOK, "text/event-stream", ": hello\r\rdata: {\"result\":\r\ndata: "+task+"}")
	c.Call("POST", "/rpc/message:stream", Hello).Expect(t, 200, want...)
	a.Answers(http.StatusOK, "application/json", `{"result":{"tasks":[`+task+`],"nextPageToken":"n","total_size":9}}`)
	c.Call("GET", "/rpc/tasks", "").Expect(t, 200, `"nextPageToken":"n"`, `"totalSize":9`)

	a.Answers(http.StatusTooManyRequests, "text/plain", "slow down")
	if got := c.Call("GET", "/rpc/tasks/T", "").Expect(t, 429, "RESOURCE_EXHAUSTED"); got.Header.Get("Retry-After") != "7" {
		t.Errorf("Retry-After is %q", got.Header.Get("Retry-After"))
	}

	// A stream is kept alive before its first event too.
	a.SetScript(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	quiet := c.Open("/rpc/message:stream", Hello)
	quiet.Until(": keep")
	quiet.Until(": keep")
}

// An agent that writes without end gets only as far as the buffers on the way.
func TestBridgeHasBackPressure(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	c := frontBridged(t, a.Address, Partners)
	event := `data: {"jsonrpc":"2.0","id":"1","result":{"kind":"message","messageId":"m","role":"agent","parts":[{"kind":"text","text":"` + strings.Repeat("x", 256<<10) + `"}]}}` + "\n\n"
	stalled := make(chan bool, 1)
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		var err error
		for n := 0; n < 1000 && err == nil; n++ {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * time.Second))
			_, err = io.WriteString(w, event)
		}
		stalled <- err != nil
	})
	c.Open("/rpc/message:stream", Hello)
	if !<-stalled {
		t.Error("the gateway took in 250 MiB that the client did not read")
	}
}

func TestTranslatedResultIsCompressed(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	c := NewCaddy(t).Start("http://ADDRESS {\nencode gzip\n" + Guard("card http://"+a.Address+Partners+"bridge") + "reverse_proxy " + a.Address + "\n}")
	got := c.RPC("SendMessage", SendParams(strings.Repeat("a", 100_000), "", ""), "Accept-Encoding", "gzip")
	unpacked, err := gzip.NewReader(strings.NewReader(got.Body))
	Must(t, err)
	if text, err := io.ReadAll(unpacked); err != nil || !strings.Contains(string(text), "TASK_STATE_COMPLETED") {
		t.Errorf("got %.200s, %v", text, err)
	}
}

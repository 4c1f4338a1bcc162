package gateway_test

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/caddya2a/caddy-a2a/guardservice"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/step/audit"
	"github.com/caddya2a/caddy-a2a/internal/step/guard"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const cardNumber = "4111111111111111"

// redacting waits for a stream's next event for longer than any test takes.
func redacting(c *Config) {
	c.Guards = guard.Guards{{Name: "pii", Directions: []guardservice.Direction{guardservice.Request, guardservice.Response}, Detector: detect.Builtin(detect.Kinds...), Redacts: true}}
	c.GuardTiming, c.OnFindings = guard.Timing{Pause: time.Hour, Patience: time.Hour, Batch: time.Hour}, func(guardservice.Direction, guard.Finding, int) {}
}

func refusing(c *Config) {
	redacting(c)
	c.Guards[0].Redacts = false
}

func hasty(c *Config)        { c.GuardTiming.Pause = time.Millisecond }
func onlyReadable(c *Config) { c.Guards[0].RefusesUnreadable = true }

func (o outcome) lacks(text string) outcome {
	o.t.Helper()
	if strings.Contains(o.String(), text) || strings.Contains(o.body, text) {
		o.t.Errorf("got %v, with %q", o, text)
	}
	return o
}

func TestGuardsReadEveryKindOfError(t *testing.T) {
	g := newRig(t, native, bridged, redacting)
	g.agent = replies(200, "application/json", `{"jsonrpc":"2.0","id":7,"error":{"code":-32603,"message":"no `+cardNumber+`","data":{"input":[`+cardNumber+`]}}}`)
	g.call("POST /rpc", rpc("SendMessage", send("hi"))).expect(200, `"no [card_number]"`, `["[card_number]"]`, "-32603")
	g.call("POST /rpc", rpc("tasks/get", `{"id":"T"}`), "A2A-Version", "0.3").expect(200, "no [card_number]").lacks(cardNumber)
	g.agent = streams(chunkThen(`{"jsonrpc":"2.0","id":7,"error":{"code":-32603,"message":"` + cardNumber + `"}}`)...)
	g.call("POST /rpc", rpc("SendStreamingMessage", send("hi"))).expect(200, `"so far"}]}}}}`+"\n\ndata: ", "[card_number]").lacks(cardNumber)
	g.agent = replies(500, "text/html", "<pre>Traceback: \xff"+cardNumber+"</pre>")
	g.call("POST /rpc/message:send", send("hi")).expect(500, "[card_number]</pre>")
	g.call("GET /rpc/extendedAgentCard", "").lacks(cardNumber)

	known, err := anypb.New(&errdetails.ErrorInfo{Reason: "INVALID_PARAMS", Metadata: map[string]string{"card": cardNumber}})
	testkit.Must(t, err)
	details, err := proto.Marshal(&rpcstatus.Status{Code: 3, Message: "no " + cardNumber, Details: []*anypb.Any{known, {TypeUrl: "own/Type", Value: []byte("\n\x10" + cardNumber)}}})
	testkit.Must(t, err)
	for _, prefix := range []string{"", http.TrailerPrefix} {
		agent := func(w http.ResponseWriter, _ *http.Request) error {
			w.Header().Set("Content-Type", "application/grpc")
			if prefix != "" {
				w.WriteHeader(http.StatusOK)
			}
			for name, value := range map[string]string{"Status": "3", "Message": "no%20%34" + cardNumber[1:], "Status-Details-Bin": base64.RawStdEncoding.EncodeToString(details)} {
				w.Header().Set(prefix+"Grpc-"+name, value)
			}
			w.WriteHeader(http.StatusOK)
			return nil
		}
		for _, redacts := range []bool{true, false} {
			g.agent, g.Guards[0].Redacts = agent, redacts
			got := g.call("POST /lf.a2a.v1.A2AService/GetTask", "\x00\x00\x00\x00\x03\x12\x01T").lacks(cardNumber[1:])
			status, _ := upstream.GRPCDetails(got.header)
			if strings.Contains(status.String(), cardNumber) || strings.Contains(status.String(), "INVALID_PARAMS") != redacts || strings.Contains(got.String(), "no [card_number]") != redacts {
				t.Errorf("got %v with %v", got, status)
			}
		}
	}
}

func chunkThen(data string) []string {
	return []string{artifactEvent("a", `{"text":"so far"}`, false), event(data)}
}

func TestWhatAGuardCannotRead(t *testing.T) {
	const picture = `{"raw":"iVBORw==","mediaType":"image/png"}`
	extended := func(c *Config) { c.ExtensionMethods = []string{"Ping"} }
	withPicture := `{"message":{"messageId":"m","role":"ROLE_USER","parts":[` + picture + `]}}`
	t.Run("passes", func(t *testing.T) {
		g := newRig(t, native, isolated, linked, extended, refusing)
		g.call("POST /rpc", rpc("SendMessage", withPicture)).expect(200, "INPUT_REQUIRED")
		g.call("POST /rpc", rpc("Ping", `{"a":"`+cardNumber+`"}`)).expect(200, "INPUT_REQUIRED")
		g.download(g.linkFor("http://localhost/files/a.txt")).expect(200)
	})
	t.Run("is refused", func(t *testing.T) {
		g := newRig(t, native, isolated, linked, extended, redacting, onlyReadable)
		link := g.linkFor("http://localhost/files/a.txt")
		g.untouched(func() {
			g.call("POST /rpc", rpc("SendMessage", withPicture)).expect(200, "pii", "not text")
			g.call("POST /rpc", rpc("Ping", `{}`)).expect(200, "pii", "extension methods")
			g.download(link).expect(403, "pii")
		})
		g.agent = streams(artifactEvent("a", picture, false))
		g.call("POST /rpc", rpc("SendStreamingMessage", send("hi"))).expect(200, "pii", "did run").lacks("iVBOR")
	})
}

func TestAGuardThatOnlyReports(t *testing.T) {
	found := 0
	g := newRig(t, native, refusing, func(c *Config) {
		c.ReportOnly, c.OnFindings = &rules.ReportOnly{Rules: []string{rules.Guard}}, func(_ guardservice.Direction, _ guard.Finding, count int) { found += count }
	})
	var requests []string
	g.agent = answersInTurn(&requests, `{"task":`+taskIn("COMPLETED", cardNumber)+`}`)
	got := g.call("POST /rpc", rpc("SendMessage", send(cardNumber))).expect(200, cardNumber)
	if !strings.Contains(requests[0], cardNumber) || !got.Reported(rules.Guard) || found != 2 {
		t.Errorf("the agent got %s, with %d findings and %v", requests, found, got.WouldRefuse)
	}
}

func TestARefusedSendLeavesNothingBehind(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated, refusing)
	g.untouched(func() {
		for range 2 {
			g.call("POST /rpc", rpc("SendMessage", strings.Replace(send(cardNumber), `"role"`, `"contextId":"mine","role"`, 1))).expect(200, "pii").lacks("may have run")
		}
	})
	if g.isTaken("mine") {
		t.Error("the context of a refused send is taken")
	}
}

func TestGuardsNeedMemory(t *testing.T) {
	g := newRig(t, native, redacting)
	var requests []string
	g.agent = answersInTurn(&requests, `{"task":`+task+`}`)
	g.call("POST /rpc", rpc("SendMessage", send(strings.Repeat(`some text\n`, 90_000)+cardNumber))).expect(200, "WORKING")
	g.untouched(func() { g.call("POST /rpc", rpc("SendMessage", send(strings.Repeat("a@b.cd ", 90_000)))).expect(413) })
	if !strings.HasSuffix(requests[0], `[card_number]"}]}}}`) {
		t.Errorf("the agent's request ends with %s", requests[0][len(requests[0])-50:])
	}
}

func TestATaskThatIsPolledShowsNoLikelyBeginning(t *testing.T) {
	g := newRig(t, native, redacting)
	// The JavaScript SDK has the status also in the history.
	last := `{"messageId":"2","role":"ROLE_AGENT","parts":[{"text":"` + cardNumber[1:] + `, ok"}]}`
	g.agent = replies(200, "application/json", result(`{"id":"T","status":{"state":"TASK_STATE_WORKING","message":`+last+`},`+
		`"history":[{"messageId":"1","role":"ROLE_AGENT","parts":[{"text":"is 4"}]},`+last+`],`+
		`"artifacts":[{"artifactId":"a","parts":[{"text":"and 4111"},{"text":"1111111"}]},{"artifactId":"b","parts":[{"text":"on 2026-12-31"}]}]}`))
	g.call("POST /rpc", rpc("GetTask", `{"id":"T"}`)).expect(200, "is [card_number]", `"and …"`, "on 2026-12-31").lacks("1111")
}

func TestAToolCallThatStopsWaitingHasTheLastWord(t *testing.T) {
	g := newRig(t, withMCP, impatient, redacting)
	g.agent = thenHangs(streams(taskEvent("WORKING", ""), artifactEvent("a", `{"text":"It is yes"}`, false)), func() {})
	g.tool("send_message", `{"message":"hi"}`).toolResult("It is yes")
}

func TestNotificationsWaitInTheStore(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		k := newKeeper(g)
		callback := k.start("T")
		g.post(callback, artifactUpdate("T", "a", "is 41111", false)).expect(200)
		// Another gateway on the same store takes the next.
		other := newRigWith(t, g.stores, native, isolated, relayed, redacting, func(c *Config) { c.Watch = g.Watch })
		other.post(callback, artifactUpdate("T", "a", "11111111111.", true)).expect(200)
		g.post(callback, statusUpdate("T", "COMPLETED", "done")).expect(200)
		k.expectBodies("/T", artifactUpdate("T", "a", "is [card_number]", false), artifactUpdate("T", "a", ".", true), statusUpdate("T", "COMPLETED", "done"))
	}, relayed, redacting)
}

func TestWhatWaitsLeavesAfterAPause(t *testing.T) {
	g := newRig(t, native, isolated, relayed, linked, redacting, hasty)
	k := newKeeper(g)
	g.post(k.start("U"), statusUpdate("U", "WORKING", "busy")).expect(200)
	k.expectBodies("/U", statusUpdate("U", "WORKING", "busy"))

	// The client of a stream gets a file's link while the agent is silent.
	w := &untilText{httptest.NewRecorder(), "a2a_link", make(chan struct{})}
	g.agent = func(agent http.ResponseWriter, r *http.Request) error {
		_ = streams(artifactEvent("a", `{"url":"http://localhost/files/a.txt"},{"text":"almost"}`, false))(agent, r)
		<-w.seen
		_, _ = io.WriteString(agent, statusEvent("COMPLETED", ""))
		return nil
	}
	g.serve(w, request("POST /rpc", strings.NewReader(rpc("SendStreamingMessage", send("hi")))))
	if body := w.Body.String(); !strings.Contains(body, "almost") || !strings.Contains(body, "a2a_link") || !strings.Contains(body, "COMPLETED") {
		t.Errorf("the client got %s", body)
	}
}

// untilText is a client that closes a channel once it has been sent a text.
type untilText struct {
	*httptest.ResponseRecorder
	text string
	seen chan struct{}
}

func (u *untilText) Write(p []byte) (int, error) {
	if strings.Contains(string(p), u.text) {
		close(u.seen)
	}
	return u.ResponseRecorder.Write(p)
}

// record is an audit record in memory.
type record struct{ testkit.Log }

func (*record) Close() error { return nil }

func recorded(c *Config) {
	c.Audit = &audit.Options{MaxText: 1 << 10, HideKeys: func(text string) string { return text }}
}

// keepRecord returns a function that waits for a number of further entries, and gives the outcome and the texts of each.
func (g *rig) keepRecord() func(count int) string {
	out, read := new(record), 0
	g.Audit.Log = audit.NewLog(out, func(error) {}, func() {})
	g.t.Cleanup(func() { testkit.Must(g.t, g.Audit.Log.Close()) })
	return func(count int) string {
		testkit.Eventually(g.t, "the record", func() bool { return strings.Count(out.String()[read:], "\n") >= count })
		var told []string
		for line := range strings.Lines(out.String()[read:]) {
			var entry struct {
				Direction, Outcome string
				Parts              []struct{ Text string }
			}
			testkit.Must(g.t, json.Unmarshal([]byte(line), &entry))
			summary := entry.Direction + " " + entry.Outcome
			for _, part := range entry.Parts {
				summary += " " + part.Text
			}
			told, read = append(told, summary), read+len(line)
		}
		return strings.Join(told, "; ")
	}
}

func TestTheRecordSaysEachThingOnce(t *testing.T) {
	g := newRig(t, native, bridged, isolated, deduplicated, withMCP, recorded)
	next := g.keepRecord()
	expect := func(want string) {
		t.Helper()
		if got := next(strings.Count(want, ";") + 1); got != want {
			t.Errorf("the record has %q, want %q", got, want)
		}
	}
	stored := func(chunks string) upstream.Next {
		return replies(200, "application/json", result(`{"id":"T","contextId":"C",`+statusMember("INPUT_REQUIRED", "which?")+
			`,"history":[{"messageId":"m","role":"ROLE_USER","parts":[{"text":"hi"}]}],"artifacts":[{"artifactId":"a","parts":[`+chunks+`]}]}`))
	}
	g.agent = streams(artifactEvent("a", `{"text":"la"}`, false), artifactEvent("a", `{"text":"la"}`, true), statusEvent("INPUT_REQUIRED", "which?"))
	g.call("POST /rpc", rpc("SendStreamingMessage", send("hi")))
	expect("request passed hi; response passed la; response passed la; response passed which?")

	g.agent = stored(`{"text":"lala"}`)
	g.call("POST /rpc", rpc("tasks/get", `{"id":"T"}`), "A2A-Version", "0.3").expect(200, "lala")
	g.call("POST /rpc", rpc("ListTasks", `{"includeArtifacts":true}`)).expect(200, "lala")
	g.tool("get_task", `{"task_id":"T"}`).toolResult("lala")
	expect("response passed; response passed; response passed")
	g.agent = stored(`{"text":"la"},{"text":"la"},{"text":"more"}`)
	g.call("POST /rpc", rpc("SendMessage", send("hi"))).expect(200, "more")
	expect("response passed more; request repeat")
	g.agent = stored(`{"text":"other"}`)
	g.call("POST /rpc", rpc("GetTask", `{"id":"T"}`))
	expect("response passed other")

	g.agent = replies(200, "application/json", rpcError(-32602, ""))
	g.call("POST /rpc", rpc("SendMessage", send("wrong")))
	expect("request passed wrong; response failed")
	g.agent = thenDies(streams(statusEvent("WORKING", "")))
	g.call("POST /rpc", rpc("SendStreamingMessage", send("broken")))
	expect("request passed broken; response passed; response failed")
}

func TestARefusedNotificationIsOnRecord(t *testing.T) {
	g := newRig(t, native, isolated, relayed, refusing, recorded)
	next, k := g.keepRecord(), newKeeper(g)
	callback := k.start("T")
	next(2)
	g.post(callback, strings.Replace(statusUpdate("T", "COMPLETED", "id"), `"text":"id"`, `"text":"`+cardNumber+`"`, 1)).expect(200)
	if got := k.webhook.Await(t, "/T", 1)[0].Body; strings.Contains(got, cardNumber) || !strings.Contains(got, "COMPLETED") {
		t.Errorf("the webhook got %s", got)
	}
	if got, want := next(2), "notification refused; notification passed"; got != want {
		t.Errorf("the record has %q, want %q", got, want)
	}
}

func TestARefusedSendIsOnRecordWithoutWhatGuardsFind(t *testing.T) {
	g := newRig(t, native, bridged, isolated, refusing, recorded)
	next := g.keepRecord()
	g.untouched(func() {
		g.call("POST /rpc", rpc("message/send", `{"message":{"messageId":"m","role":"user","parts":[{"kind":"text","text":"is `+cardNumber+`"}]}}`), "A2A-Version", "0.3").expect(200, "pii")
		g.call("POST /rpc", rpc("SendMessage", strings.Replace(send("in "+cardNumber), `"role"`, `"taskId":"none","role"`, 1))).expect(200, "-32001")
		g.call("POST /rpc", rpc("SendMessage", send(cardNumber)), "X-API-Key", "wrong").expect(401)
	})
	if got, want := next(3), "request refused is [card_number]; request refused in [card_number]; request refused"; got != want {
		t.Errorf("the record has %q, want %q", got, want)
	}
}

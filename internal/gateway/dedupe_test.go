package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const sendLine = "POST /rpc/message:send"

func taskThatIs(state string) string { return strings.Replace(task, "WORKING", state, 1) }

func reply(text string) upstream.Next {
	return replies(200, "application/json", `{"message":{"messageId":"r","role":"ROLE_AGENT","parts":[{"text":"`+text+`"}]}}`)
}

// byOperation is an HTTP+JSON agent that counts its sends.
type byOperation struct {
	send, get, subscribe upstream.Next
	sends                atomic.Int64
}

func (a *byOperation) serve(w http.ResponseWriter, r *http.Request) error {
	switch {
	case strings.Contains(r.URL.Path, "message:"):
		a.sends.Add(1)
		return a.send(w, r)
	case strings.HasSuffix(r.URL.Path, ":subscribe"):
		return a.subscribe(w, r)
	}
	return a.get(w, r)
}

func TestWhatCountsAsARepeat(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		g.agent = reply("first")
		g.call(sendLine, send("hello")).expect(200, "first")
		g.agent = reply("second")
		g.untouched(func() {
			if got := g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "first", `"id":7`); !got.Repeat {
				t.Error("the record does not say that it is a repeat")
			}
			g.call("POST /rpc/message:stream", strings.Replace(send("hello"), "}]}", `}]},"configuration":{"historyLength":1}`, 1)).expect(200, "data: ", "first")
		})
		for name, call := range map[string][]string{
			"other content":  {send("hello!")},
			"another id":     {strings.Replace(send("hello"), `"m"`, `"n"`, 1)},
			"other metadata": {strings.Replace(send("hello"), "}]}", `}]},"metadata":{"user":2}`, 1)},
			"another caller": {send("hello"), "X-API-Key", bobKey},
			"anonymous":      {send("hello"), "X-API-Key", ""},
			"no id":          {strings.Replace(send("hello"), `"m"`, `""`, 1)},
		} {
			for _, text := range []string{"second", "third"} {
				g.agent = reply(text)
				if name != "anonymous" && name != "no id" {
					text = "second"
				}
				r := request(sendLine, strings.NewReader(call[0]), call[1:]...)
				if name == "anonymous" {
					r.Header.Del("X-API-Key")
				}
				if got := g.do(r); !strings.Contains(got.body, text) {
					t.Errorf("%s: got %v, want %s", name, got, text)
				}
			}
		}
	}, deduplicated, func(c *Config) { c.Auth.AllowAnonymous = true })
}

func TestARepeatGoesThroughOnlyIfTheFirstDidNothing(t *testing.T) {
	withHeader := func(name, value string, agent upstream.Next) upstream.Next {
		return func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set(name, value)
			return agent(w, r)
		}
	}
	eachStore(t, func(_ *testing.T, g *rig) {
		for name, test := range map[string]struct {
			agent       upstream.Next
			goesThrough bool
		}{
			"unreachable":             {func(http.ResponseWriter, *http.Request) error { return upstream.ErrNotSent }, true},
			"no upstream":             {func(http.ResponseWriter, *http.Request) error { return errors.New("none is healthy") }, true},
			"invalid":                 {replies(200, "application/json", rpcError(-32602, "")), true},
			"invalid in a stream":     {replies(200, "text/event-stream", event(rpcError(-32005, ""))), true},
			"HTTP 429":                {replies(429, "text/plain", "later"), true},
			"redirect":                {replies(307, "text/plain", "elsewhere"), true},
			"HTTP 503 with an offer":  {withHeader("Retry-After", "1", replies(503, "text/plain", "later")), true},
			"HTTP 503":                {replies(503, "text/plain", "reset"), false},
			"HTTP 408":                {replies(408, "text/plain", "slow"), false},
			"HTTP 424":                {replies(424, "text/plain", "the agent has failed"), false},
			"internal error as 400":   {replies(400, "application/json", rpcError(-32603, "")), false},
			"own code as 400":         {replies(400, "application/json", rpcError(-32050, "")), true},
			"no code as 422":          {replies(422, "application/json", `{"error":{"message":"no"}}`), true},
			"invalid response as 400": {replies(400, "application/json", rpcError(-32006, "")), false},
			"HTTP 500":                {replies(500, "text/plain", "oops"), false},
			"internal error":          {replies(200, "application/json", rpcError(-32603, "")), false},
			"broken off":              {thenDies(replies(200, "application/json", "{")), false},
			"no A2A":                  {replies(200, "text/html", "<p>done"), false},
			"aborted":                 {thenDies(func(_ http.ResponseWriter, r *http.Request) error { _, err := io.ReadAll(r.Body); return err }), false},
		} {
			g.agent = test.agent
			g.call("POST /rpc", rpc("SendStreamingMessage", send(name)))
			g.agent = reply("done")
			if test.goesThrough {
				g.call(sendLine, send(name)).expect(200, "done")
			} else {
				g.untouched(func() { g.call(sendLine, send(name)).expect(409, "ALREADY_SENT", "result is unknown") })
			}
		}
	}, deduplicated)
}

func TestNoRetryIsInvitedThatCannotGoThrough(t *testing.T) {
	g := newRig(t, bridged, deduplicated)
	g.agent = replies(503, "text/plain", "reset")
	if got := g.call(sendLine, send("hello")).expect(502, "may have run"); got.header["Retry-After"] != nil {
		t.Errorf("got %v", got)
	}
}

func TestAResultThatIsTooLargeForGRPCIsNoRefusal(t *testing.T) {
	g := newRig(t, native, deduplicated)
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		w.Header().Set("Grpc-Status", "8")
		return replies(200, "application/grpc")(w, r)
	}
	withID := string(wire.Frame([]byte("\x12\x03\x0a\x01m")))
	g.call(grpcService+"SendMessage", withID)
	g.untouched(func() {
		if got := g.call(grpcService+"SendMessage", withID); !strings.Contains(got.header.Get("Grpc-Message"), "result is unknown") {
			t.Errorf("got %v", got)
		}
	})
}

func TestRepeatsWaitForTheFirstSend(t *testing.T) {
	for name, option := range map[string]func(*Config){"isolated": isolated, "not isolated": func(c *Config) { c.Retention = 0 }} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, g *rig) {
				const repeats = 50
				ctx, hangUp := context.WithCancel(t.Context())
				refuse, finish := make(chan struct{}), make(chan struct{})
				a := &byOperation{get: replies(200, "application/json", taskThatIs("COMPLETED"))}
				a.send = func(w http.ResponseWriter, r *http.Request) error {
					_, _ = io.Copy(io.Discard, r.Body)
					if a.sends.Load() == 1 {
						hangUp()
						<-refuse
						return replies(429, "text/plain", "later")(w, r)
					}
					<-finish
					return replies(200, "application/json", `{"task":`+taskThatIs("COMPLETED")+`}`)(w, r)
				}
				g.agent = a.serve
				var all sync.WaitGroup
				all.Go(func() { g.do(request(sendLine, strings.NewReader(send("hello"))).WithContext(ctx)) })
				<-ctx.Done()
				for i := range repeats {
					all.Go(func() {
						g.call([]string{sendLine, "POST /rpc/message:stream"}[i%2], send("hello")).expect(200, "COMPLETED")
					})
				}
				testkit.Eventually(t, "the repeats to wait", func() bool { return g.Calls.Local.Total() == repeats+1 })
				// Once the first has been refused, just one of them takes its place.
				close(refuse)
				testkit.Eventually(t, "a repeat to go through", func() bool { return a.sends.Load() > 1 })
				close(finish)
				all.Wait()
				if a.sends.Load() != 2 {
					t.Errorf("%d sends", a.sends.Load())
				}
			}, deduplicated, option)
		})
	}
}

func TestARepeatGetsTheTaskAsItStands(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		a := &byOperation{send: replies(200, "text/event-stream", event(`{"task":`+task+`}`)), get: replies(200, "application/json", task)}
		g.agent = a.serve
		g.call("POST /rpc/message:stream", send("hello")).expect(200, "WORKING")
		g.call(sendLine, strings.Replace(send("hello"), "}]}", `}]},"configuration":{"returnImmediately":true}`, 1)).expect(200, "WORKING")

		gets := 0
		a.get = func(w http.ResponseWriter, r *http.Request) error {
			gets++
			return replies(200, "application/json", taskThatIs([]string{"WORKING", "WORKING", "FAILED"}[gets-1]))(w, r)
		}
		if got := g.call(sendLine, send("hello")).expect(200, `{"task":`, "FAILED"); got.TaskID != "T" {
			t.Errorf("the record has the task %q", got.TaskID)
		}

		a.get = replies(500, "application/json", `{"error":{"message":"no","details":[{"taskId":"anothers"}]}}`)
		if got := g.call(sendLine, send("hello")).expect(503, "send it again shortly"); strings.Contains(got.body, "anothers") {
			t.Errorf("the agent's error has passed: %v", got)
		}
		a.get = replies(404, "application/json", `{"error":{"message":"gone","details":[{"reason":"TASK_NOT_FOUND"}]}}`)
		g.call(sendLine, send("hello")).expect(409, "no longer has its task")

		// An agent that does not block keeps no repeat waiting either.
		a.send, a.get = replies(200, "application/json", `{"task":`+task+`}`), replies(200, "application/json", task)
		for range 2 {
			g.call(sendLine, send("early")).expect(200, "WORKING")
		}
		if a.sends.Load() != 2 {
			t.Errorf("%d sends", a.sends.Load())
		}
	}, deduplicated)
}

func TestAStreamedRepeatOutlastsItsSubscription(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	status := func(state string) string {
		return event(`{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_` + state + `"}}}`)
	}
	begun, now := event(`{"task":`+task+`}`), task
	a := &byOperation{send: replies(200, "text/event-stream", begun)}
	a.get = func(w http.ResponseWriter, r *http.Request) error { return replies(200, "application/json", now)(w, r) }
	g.agent = a.serve
	g.call("POST /rpc/message:stream", send("hello"))

	// A subscription stays open while the task waits for input, but the stream of a send does not.
	a.subscribe = replies(200, "text/event-stream", begun, status("INPUT_REQUIRED"), status("CANCELED"))
	if got := g.call("POST /rpc/message:stream", send("hello")).expect(200, "INPUT_REQUIRED"); strings.Count(got.body, "data:") != 2 || got.Err != nil {
		t.Errorf("got %v", got)
	}

	for name, subscription := range map[string]upstream.Next{"breaks": thenDies(replies(200, "text/event-stream", begun)), "is refused": replies(400, "text/plain", "ended")} {
		now, a.subscribe = task, func(w http.ResponseWriter, r *http.Request) error {
			now = strings.Replace(taskThatIs("COMPLETED"), "}}", `},"artifacts":[{"artifactId":"a","parts":[{"text":"whole"}]}]}`, 1)
			return subscription(w, r)
		}
		if got := g.call("POST /rpc/message:stream", send("hello")).expect(200, "whole", "COMPLETED"); strings.Count(got.body, `{"task":`) != 1 || got.Err != nil {
			t.Errorf("a subscription that %s: got %v", name, got)
		}
	}
	if a.sends.Load() != 1 {
		t.Errorf("%d sends", a.sends.Load())
	}
}

func TestARepeatDoesNotGetTheQuestionThatItAnswers(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
	ctx, hangUp := context.WithCancel(t.Context())
	goOn := make(chan struct{})
	var now atomic.Value
	now.Store(taskThatIs("INPUT_REQUIRED"))
	a := &byOperation{get: func(w http.ResponseWriter, r *http.Request) error {
		return replies(200, "application/json", now.Load().(string))(w, r)
	}}
	a.send = func(w http.ResponseWriter, r *http.Request) error {
		_ = replies(200, "text/event-stream", event(`{"task":`+taskThatIs("INPUT_REQUIRED")+`}`), event(`{"artifactUpdate":{"taskId":"T","artifact":{}}}`))(w, r)
		hangUp()
		<-goOn
		now.Store(taskThatIs("COMPLETED"))
		_, err := io.WriteString(w, event(`{"task":`+taskThatIs("COMPLETED")+`}`))
		return errors.Join(err, r.Context().Err())
	}
	g.agent = a.serve
	answer := strings.Replace(send("yes"), `"role"`, `"taskId":"T","role"`, 1)
	var both sync.WaitGroup
	both.Go(func() { g.do(request("POST /rpc/message:stream", strings.NewReader(answer)).WithContext(ctx)) })
	<-ctx.Done()
	g.untouched(func() {
		impatient, giveUp := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer giveUp()
		if got := g.do(request(sendLine, strings.NewReader(answer)).WithContext(impatient)); strings.Contains(got.body, "INPUT_REQUIRED") {
			t.Errorf("got %v", got)
		}
	})
	both.Go(func() { g.call(sendLine, answer).expect(200, "COMPLETED") })
	testkit.Eventually(t, "the repeat to wait", func() bool { return g.Calls.Local.Total() == 2 })
	close(goOn)
	both.Wait()
}

func TestARepeatGetsTheTaskWhoseStreamBrokeAfterAnArtifact(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
	events := []string{event(`{"task":` + taskThatIs("INPUT_REQUIRED") + `}`), event(`{"artifactUpdate":{"taskId":"T","artifact":{}}}`)}
	g.agent = thenDies(replies(200, "text/event-stream", events...))
	answer := strings.Replace(send("yes"), `"role"`, `"taskId":"T","role"`, 1)
	g.call("POST /rpc/message:stream", answer)
	g.agent = (&byOperation{send: reply("twice"), get: replies(200, "application/json", taskThatIs("COMPLETED"))}).serve
	g.call(sendLine, answer).expect(200, "COMPLETED")
}

func TestARepeatGetsTheMessageThatEndedAnOldStream(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	const line, body = "POST /old/v1/message:stream", `{"message":{"messageId":"m","content":[{"text":"hello"}]}}`
	g.agent = replies(200, "text/event-stream", event(`{"task":`+task+`}`), event(`{"message":{"messageId":"r","role":"ROLE_AGENT","content":[{"text":"the answer"}]}}`))
	g.call(line, body, "A2A-Version", "0.3").expect(200, "the answer")
	g.untouched(func() { g.call(line, body, "A2A-Version", "0.3").expect(200, "the answer") })
}

// A subscription has the Python SDK's 0.3 agents store each appended chunk twice.
func TestARepeatDoesNotSubscribeAtAnOldAgent(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	const line, body = "POST /old/v1/message:stream", `{"message":{"messageId":"m","content":[{"text":"hello"}]}}`
	gets := 0
	g.agent = (&byOperation{
		send: replies(200, "text/event-stream", event(`{"task":`+task+`}`)),
		get: func(w http.ResponseWriter, r *http.Request) error {
			gets++
			done := strings.Replace(taskThatIs("COMPLETED"), "}}", `},"artifacts":[{"artifactId":"a","parts":[{"text":"whole"}]}]}`, 1)
			return replies(200, "application/json", []string{task, task, done}[gets-1])(w, r)
		},
		subscribe: func(http.ResponseWriter, *http.Request) error {
			t.Error("the gateway has subscribed")
			return upstream.ErrNotSent
		},
	}).serve
	g.call(line, body, "A2A-Version", "0.3")
	if got := g.call(line, body, "A2A-Version", "0.3").expect(200, `{"task":`, "artifactUpdate", "whole", `"final":true`); strings.Count(got.body, "data:") != 3 {
		t.Errorf("got %v", got)
	}
}

func TestARepeatGetsNoTaskOfAnother(t *testing.T) {
	g := newRig(t, native, isolated, deduplicated)
	bobs := strings.NewReplacer(`"T"`, `"0195f3a2-7c1e-7d40-b6a1-5e0c9d3f8a27"`, `"C"`, `"0195f3a2-7c1e-7d40-b6a1-5e0c9d3f8a28"`).Replace(taskThatIs("COMPLETED"))
	g.agent = (&byOperation{send: replies(200, "application/json", `{"task":`+bobs+`}`), get: replies(200, "application/json", bobs)}).serve
	g.call(sendLine, send("hello"), "X-API-Key", bobKey).expect(200, "COMPLETED")
	for _, line := range []string{sendLine, sendLine, "POST /rpc/message:stream"} {
		if got := g.call(line, send("hello")).expect(500, "withheld"); strings.Contains(got.body, "0195f3a2") {
			t.Errorf("got %v", got)
		}
	}
}

func TestKeptRepliesAreEncryptedAndBounded(t *testing.T) {
	path := t.TempDir() + "/tasks.db"
	owners, err := store.OpenFile(path, zap.NewNop)
	testkit.Must(t, err)
	g := newRigOn(t, owners, native, deduplicated, func(c *Config) { c.MaxTasks = 200 })
	secret := strings.Repeat("the combination is 7391 ", 2000)
	// Large replies may take half of 200 KiB, and each of these counts as 64.
	for i, test := range []struct {
		text string
		kept bool
	}{{secret + secret, false}, {secret, true}, {secret, true}, {secret, false}, {"short", true}} {
		g.agent = reply(test.text)
		g.call(sendLine, send(fmt.Sprint("question ", i))).expect(200, test.text)
		g.untouched(func() {
			if got := g.call(sendLine, send(fmt.Sprint("question ", i))); test.kept {
				got.expect(200, test.text)
			} else {
				got.expect(409, "answered it with a Message")
			}
		})
	}
	stored, err := os.ReadFile(path)
	if err != nil || strings.Contains(string(stored), "combination") || strings.Contains(string(stored), "question") {
		t.Errorf("the store has content in the clear (%v)", err)
	}

	// A gateway with another key still runs nothing twice.
	other := newRigOn(t, owners, native, deduplicated)
	other.untouched(func() { other.call(sendLine, send("question 4")).expect(409, "answered it with a Message") })

	for i := range 200 - 2*64 - 3 {
		g.call(sendLine, send(fmt.Sprint(i))).expect(200)
	}
	g.untouched(func() {
		g.call(sendLine, send("one too many")).expect(429, "more messages than can be remembered")
		g.call(sendLine, send("0")).expect(200, "short")
	})
	if most := g.Status(t.Context(), nil).MostTasks; most != 200 {
		t.Errorf("the status has %d of 200", most)
	}
	g.call(sendLine, send("one too many"), "X-API-Key", bobKey).expect(200)
}

func TestASendIsForgottenAfterItsWindow(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		g.agent = reply("first")
		g.call(sendLine, send("hello")).expect(200, "first")
		g.agent = reply("second")
		testkit.Eventually(t, "the window to end", func() bool { return strings.Contains(g.call(sendLine, send("hello")).body, "second") })
	}, func(c *Config) { c.Deduplicate = 50 * time.Millisecond })
}

// unsureStore makes some writes and then says that they have failed, as after a timeout. It drops others.
type unsureStore struct {
	store.Owners
	unsure, dropped atomic.Int64
}

func (s *unsureStore) Swap(ctx context.Context, changes []store.Change) (bool, error) {
	if s.dropped.Add(-1) >= 0 {
		return false, store.ErrFailed
	}
	swapped, err := s.Owners.Swap(ctx, changes)
	if s.unsure.Add(-1) >= 0 {
		return false, store.ErrFailed
	}
	return swapped, err
}

func TestDeduplicationOutlastsAFailingStore(t *testing.T) {
	owners, err := store.OpenFile(t.TempDir()+"/tasks.db", zap.NewNop)
	testkit.Must(t, err)
	failing := &unsureStore{Owners: owners}
	g := newRigOn(t, failing, native, deduplicated)
	failing.unsure.Store(1)
	g.untouched(func() { g.call(sendLine, send("hello")).expect(503, "try again") })

	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		failing.dropped.Store(2)
		return reply("done")(w, r)
	}
	g.call(sendLine, send("hello")).expect(200, "done")
	g.untouched(func() { g.call(sendLine, send("hello")).expect(200, "done") })
}

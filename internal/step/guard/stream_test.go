package guard

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddya2a/caddy-a2a/guardservice"
	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/guard/detect"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// said is one event of a scripted stream, after a silence.
type said struct {
	after time.Duration
	json  string
}

func parts(text string) string {
	quoted, _ := json.Marshal(text)
	return `"parts":[{"text":` + string(quoted) + `}]`
}

func chunkOf(id, text string, appends bool) string {
	return fmt.Sprintf(`{"artifactUpdate":{"taskId":"T","contextId":"C","append":%t,"artifact":{"artifactId":%q,%s}}}`, appends, id, parts(text))
}

func statusWith(text string) string {
	return `{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"m","role":"ROLE_AGENT",` + parts(text) + `}}}}`
}

const completed = `{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"}}}`

// client keeps each event that it gets, with the time since the start.
type client struct {
	start time.Time
	got   []said
}

func (*client) Header() http.Header { return http.Header{} }
func (*client) Begin(upstream.Head) {}
func (*client) Flush()              {}

func (c *client) Receive(reply upstream.Reply) *protocol.Error {
	c.got = append(c.got, said{time.Since(c.start), string(reply.Message.Bytes())})
	return nil
}

// texts returns the text of each artifact, and that of the status messages under "".
func (c *client) texts() map[string]string {
	all := map[string]string{}
	for _, e := range c.got {
		message := view.Response(view.JSON, view.EventResult, []byte(e.json))
		for part := range message.Parts() {
			all[message.Event().Get("artifact").Get("artifactId").Text()] += part.Content.Text()
		}
	}
	return all
}

type script struct {
	events []said
	err    *protocol.Error
}

func (s script) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	for _, e := range s.events {
		select {
		case <-time.After(e.after):
		case <-request.HTTP.Context().Done():
			return protocol.Unreachable(context.Canceled)
		}
		data := []byte(e.json)
		err := to.Receive(upstream.Reply{Message: request.Call.Response(data), Wire: data})
		clear(data) // which is valid only until then
		if err != nil {
			return err
		}
	}
	return s.err
}

func checksOf(guards ...*Guard) Checks {
	return Checks{
		Guards: guards, Timing: UsualTiming, Report: func(Findings) {}, OnFailure: func(string, error) {}, OnWithheld: func(*protocol.Error) {},
		Refuse: func(err *protocol.Error) *protocol.Error { return err },
	}
}

func newRequest(t *testing.T, op protocol.Operation) *upstream.Request {
	budget := buffer.NewBudget(64<<20, 4<<20)
	t.Cleanup(func() {
		if budget.Used() != 0 {
			t.Errorf("%d bytes were not given back", budget.Used())
		}
	})
	return &upstream.Request{
		Call: &protocol.Call{Operation: op, Binding: protocol.REST, Version: protocol.V1}, Memory: new(budget.Account("alice")), MaxMessage: 16 << 20,
		HTTP: httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil),
	}
}

// streamed runs a script as a stream, in fake time.
func streamed(t *testing.T, checks Checks, s script) (c *client, err *protocol.Error) {
	synctest.Test(t, func(t *testing.T) {
		request := newRequest(t, protocol.SendStreamingMessage)
		c = &client{start: time.Now()}
		err = (&Responses{Checks: checks, Next: s, Client: request.Call}).Do(request, c)
	})
	return c, err
}

// notifiedOf runs a script as the callbacks of a hook, with the timer of the relay.
func notifiedOf(t *testing.T, checks Checks, s script) (c *client, err *protocol.Error) {
	synctest.Test(t, func(t *testing.T) {
		c = &client{start: time.Now()}
		step := &Notifications{Checks: checks, State: new([]byte), Due: new(time.Time)}
		screen := func(events ...said) {
			if err == nil {
				step.Next = script{events: events}
				err = step.Do(newRequest(t, protocol.Notification), c)
			}
		}
		for _, e := range s.events {
			arrives := time.Now().Add(e.after)
			for !step.Due.IsZero() && step.Due.Before(arrives) && err == nil {
				time.Sleep(time.Until(*step.Due))
				screen()
			}
			time.Sleep(time.Until(arrives))
			screen(said{0, e.json})
		}
		if last := s.events[len(s.events)-1]; last.json == completed && *step.State != nil {
			t.Errorf("the end of the task has left %s", *step.State)
		}
	})
	return c, err
}

var ways = map[string]func(*testing.T, Checks, script) (*client, *protocol.Error){"stream": streamed, "notifications": notifiedOf}

func detecting() *Guard {
	detector, _ := detect.New(detect.Kinds, []detect.Pattern{{Kind: "badge", Expression: `\bEMP-\d{6}\b`}})
	return &Guard{Name: "own", Detector: detector, Redacts: true}
}

// finder is a service that finds the matches of an expression, and keeps all that it has seen.
type finder struct {
	*regexp.Regexp
	seen  *strings.Builder
	calls *int
}

func (f finder) Inspect(_ context.Context, _ guardservice.Call, texts []string) (verdict guardservice.Verdict, _ error) {
	*f.calls++
	for i, text := range texts {
		f.seen.WriteString(text + "\x00")
		for _, at := range f.FindAllStringIndex(text, -1) {
			verdict.Findings = append(verdict.Findings, guardservice.Finding{Text: i, Start: at[0], End: at[1], Kind: "name"})
		}
	}
	return verdict, nil
}

func asking() (*Guard, finder) {
	f := finder{regexp.MustCompile(`\bZoë Ünal\b`), new(strings.Builder), new(int)}
	return &Guard{Name: "vendor", Service: f, Timeout: time.Second, Redacts: true}, f
}

var values = map[string]string{
	"4111 1111 1111 1111": "[card_number]", "DE89370400440532013000": "[iban]", "bo.lee@mail.example.com": "[email]", "+1 (415) 555-0132": "[phone]",
	"078-05-1120": "[us_ssn]", "EMP-123456": "[badge]", "ghp_" + strings.Repeat("aB3", 12): "[secrets]",
	"eyJhbGciOiJIUzI1NiJ9." + strings.Repeat("eyJz", 200) + "." + strings.Repeat("c2ln", 11):                                "[secrets]",
	"-----BEGIN " + "PRIVATE KEY-----\n" + strings.Repeat(strings.Repeat("MIIE", 16)+"\n", 9) + "-----END PRIVATE KEY-----": "[secrets]",
}

func TestAValueIsFoundAtEveryCut(t *testing.T) {
	for name, run := range ways {
		for value, marker := range values {
			text, want := "is "+value+". Bye", "is "+marker+". Bye"
			for cut := 1; cut < len(text); cut += 1 + cut/40*9 {
				// An artifact keeps all of its tail while the agent pauses.
				c, err := run(t, checksOf(detecting()), script{events: []said{
					{0, statusWith(text[:cut])}, {0, statusWith(text[cut:])}, {0, chunkOf("a", text[:cut], false)}, {0, chunkOf("b", text[:cut], false)},
					{0, chunkOf("a", text[cut:], true)}, {0, chunkOf("b", text[cut:], true)}, {0, chunkOf("c", text[:cut], false)}, {5 * time.Second, chunkOf("c", text[cut:], true)}, {0, completed},
				}})
				if got := c.texts(); err != nil || len(got) != 4 || got[""] != want || got["a"] != want || got["b"] != want || got["c"] != want {
					t.Fatalf("%s, cut at %d: got %q, %v", name, cut, got, err)
				}
			}
		}
	}
}

func TestAnyChunksGiveTheTextAsAWholeWould(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	words := []string{"order", "4111", "2026-12-31", "é😀", "Zoë", "a@", "-----", "sk-", "\n", "EMP-12"}
	for value := range values {
		words = append(words, value)
	}
	slices.Sort(words)
	for round := range 30 {
		own, other := checksOf(detecting()), checksOf(detecting())
		vendor, service := asking()
		var text strings.Builder
		for range 1 + random.IntN(20) {
			text.WriteString(words[random.IntN(len(words))] + []string{"; ", "! Zoë Ünal! ", " and "}[random.IntN(3)])
		}
		pauses := []time.Duration{0, 0, 0, 10 * time.Millisecond, 300 * time.Millisecond, 5 * time.Second}
		if round%2 == 1 { // A service gets one word after a pause, which is not enough for a name of two.
			own.Guards, other.Guards, pauses = append(own.Guards, vendor), append(other.Guards, vendor), pauses[:5]
		}
		var s script
		for rest := []rune(text.String()); len(rest) > 0; {
			size := min(len(rest), 1+random.IntN(9))
			s.events, rest = append(s.events, said{pauses[random.IntN(len(pauses))], chunkOf("a", string(rest[:size]), s.events != nil)}), rest[size:]
		}
		s.events = append(s.events, said{0, completed})
		whole, _ := streamed(t, other, script{events: []said{{0, chunkOf("a", text.String(), false)}}})
		for name, run := range ways {
			c, err := run(t, own, s)
			if got, want := c.texts()["a"], whole.texts()["a"]; err != nil || got != want || c.got[len(c.got)-1].json != completed {
				t.Fatalf("%s, round %d: got\n%q, %v, want\n%q", name, round, got, err, want)
			}
		}
		if seen := service.seen.String(); strings.Contains(seen, "1111 1111") || strings.Contains(seen, "MIIE") {
			t.Fatalf("round %d: the service has seen what a detector finds: %q", round, seen)
		}
	}
}

func TestAStreamFlows(t *testing.T) {
	const long = 10 * time.Minute
	pause := UsualTiming.Pause
	for name, run := range ways {
		c, _ := run(t, checksOf(detecting()), script{events: []said{
			{0, statusWith("Thinking...")}, {long, statusWith("Working on it")}, {long, statusWith("Sent to bo@example.com")},
			{long, chunkOf("a", "A long text, and 4111 11", false)}, {long, chunkOf("a", " apples. ", true)}, {long, chunkOf("b", "All of it", false)}, {0, completed},
		}})
		want := []said{
			{0, statusWith("Thinking...")}, {long + pause, statusWith("Working on it")}, {2*long + pause, statusWith("Sent to [email]")},
			{3*long + pause, chunkOf("a", "A long text, and ", false)}, {4 * long, chunkOf("a", "4111 11", true)}, {4 * long, chunkOf("a", " apples. ", true)},
			{5 * long, chunkOf("b", "All of it", false)}, {5 * long, completed},
		}
		if !slices.Equal(c.got, want) {
			t.Errorf("%s: got\n%v, want\n%v", name, c.got, want)
		}
	}
}

func TestOtherMessagesHideNoValueAndLoseNoWord(t *testing.T) {
	for name, run := range ways {
		for texts, want := range map[string]string{
			"Thinking|4111 1111| 1111 1111|Done": "Thinking[card_number]Done", "Step 1|078-05|-1120|2 left": "Step 1[us_ssn]2 left",
			"Installed react@latest.|Building": "Installed react@latest.Building", "mail bo@example.com|failed": "mail [email]failed",
		} {
			var s script
			for text := range strings.SplitSeq(texts, "|") {
				s.events = append(s.events, said{0, statusWith(text)})
			}
			s.events = append(s.events, said{0, completed})
			if c, err := run(t, checksOf(detecting()), s); err != nil || c.texts()[""] != want {
				t.Errorf("%s: %q became %v, %v", name, texts, c.got, err)
			}
		}
	}
}

func TestTheLastWordOfAnArtifactFollowsInTheEnd(t *testing.T) {
	for name, run := range ways {
		c, _ := run(t, checksOf(detecting()), script{events: []said{{0, chunkOf("a", "It is yes", false)}, {time.Hour, completed}}})
		if want := (said{UsualTiming.Patience, chunkOf("a", "yes", true)}); len(c.got) != 3 || c.got[1] != want {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}

func TestAServiceSeesTextInBatchesBeforeItLeaves(t *testing.T) {
	vendor, service := asking()
	var s script
	for i := range 1000 {
		s.events = append(s.events, said{10 * time.Millisecond, chunkOf("a", fmt.Sprintf("word%d ", i), i > 0)})
	}
	c, err := streamed(t, checksOf(vendor), s)
	if batches := int(10 * time.Second / UsualTiming.Batch); err != nil || *service.calls > batches+1 || c.got[500].after > 5*time.Second+2*UsualTiming.Batch {
		t.Errorf("it took %d calls, and the middle left after %v: %v", *service.calls, c.got[500].after, err)
	}
	for word := range strings.FieldsSeq(c.texts()["a"]) {
		if !strings.Contains(service.seen.String(), word+" ") {
			t.Fatalf("%s has left unseen", word)
		}
	}
}

func TestAServiceSeesAMessageByItself(t *testing.T) {
	vendor, service := asking()
	c, err := streamed(t, checksOf(vendor), script{events: []said{
		{0, statusWith("See ?a2a_link=hunter2 and think")}, {time.Minute, statusWith("Zo")}, {0, statusWith("ë Ün")}, {0, statusWith("al")}, {0, statusWith("Done")}, {0, completed},
	}})
	if got := c.texts()[""]; err != nil || !strings.HasSuffix(got, "hunter2 and think[name]Done") || strings.Contains(service.seen.String(), "hunter2") {
		t.Errorf("got %q and %v, after the service had seen %q", got, err, service.seen)
	}
}

func TestARefusalEndsAStreamThatIsSilent(t *testing.T) {
	refusing := detecting()
	refusing.Redacts = false
	s := script{events: []said{{0, chunkOf("a", "Hello. ", false)}, {0, statusWith("4111 1111 ")}, {0, statusWith("1111 1111")}, {time.Hour, completed}}}
	c, err := streamed(t, checksOf(refusing), s)
	if len(c.got) != 1 || err == nil || err.Metadata["taskId"] != "T" || !strings.Contains(err.Message, "did run") {
		t.Errorf("the stream gave %v and %v", c.got, err)
	}
	c, err = notifiedOf(t, checksOf(refusing), s)
	if err != nil || c.texts()["a"] != "Hello. " || !strings.Contains(c.got[1].json, "withheld by the guard own") || c.got[len(c.got)-1].json != completed {
		t.Errorf("the notifications gave %v and %v", c.got, err)
	}
}

func TestAStreamThatBreaksOffKeepsALikelyTail(t *testing.T) {
	broken := protocol.Unreachable(context.Canceled)
	c, err := streamed(t, checksOf(detecting()), script{[]said{{0, statusWith("Almost there")}, {0, chunkOf("a", "It is 4111 1111 1111 11", false)}}, broken})
	if got := c.texts(); err != broken || got["a"] != "It is …" || got[""] != "Almost there" {
		t.Errorf("got %q and %v", got, err)
	}
}

func TestASubscriptionGoesOnWithItsTask(t *testing.T) {
	task := `{"task":{"id":"T","contextId":"C","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a",` + parts("It is 4111 1111 1") + `}]}}`
	c, err := streamed(t, checksOf(detecting()), script{events: []said{{0, task}, {time.Hour, chunkOf("a", "111 1111!", true)}, {0, completed}}})
	if got := c.texts(); err != nil || c.got[0].after != 0 || got[""]+got["a"] != "It is [card_number]!" {
		t.Errorf("got %v and %v", c.got, err)
	}
}

func TestReportingHoldsNothingBack(t *testing.T) {
	for name, run := range ways {
		refusing, found, refusals := detecting(), 0, 0
		refusing.Redacts = false
		checks := checksOf(refusing)
		checks.ReportsOnly, checks.Report = true, func(all Findings) { found += all[Finding{"own", "card_number", true}] }
		checks.Refuse = func(*protocol.Error) *protocol.Error {
			refusals++
			return nil
		}
		events := []said{{0, chunkOf("a", "4111 1111 ", false)}, {time.Hour, chunkOf("a", "1111 1111", true)}, {time.Hour, completed}}
		c, err := run(t, checks, script{events: events})
		events[2].after = 2 * time.Hour
		if err != nil || !slices.Equal(c.got, events) || found != 1 || name == "stream" && refusals != 1 {
			t.Errorf("%s: got %v and %v, with %d findings and %d refusals", name, c.got, err, found, refusals)
		}
	}
}

func TestWhatWaitsIsBounded(t *testing.T) {
	for name, event := range map[string]func(i int) string{
		"one endless token": func(i int) string { return chunkOf("a", "ghp_"+strings.Repeat("a", 100), i > 0) },
		"many artifacts":    func(i int) string { return chunkOf(fmt.Sprint(i), "4111 11", false) },
	} {
		synctest.Test(t, func(t *testing.T) {
			checks, request, left := checksOf(detecting()), newRequest(t, protocol.SendStreamingMessage), 0
			in := checks.inspection(t.Context(), request.Memory, buffer.Response, func(upstream.Reply, *refusal) *protocol.Error {
				left++
				return nil
			})
			defer in.release()
			in.call = request.Call
			for i := range 1500 {
				if err := in.take(upstream.Reply{Message: request.Call.Response([]byte(event(i)))}); err != nil || in.size > 4*maxWaitingBytes {
					t.Fatalf("%s: after %d events it holds %d bytes: %v", name, i, in.size, err)
				}
			}
			if left < 1500-maxWaitingEvents {
				t.Errorf("%s: only %d events have left", name, left)
			}
		})
	}
}

// FuzzStream gives a stream any events, and checks that it ends, and that all which leaves is valid.
func FuzzStream(f *testing.F) {
	f.Add(chunkOf("a", "4111 1111 ", false), statusWith("bo@exa"), chunkOf("a", "1111 1111", true), uint8(5))
	f.Add(`{"task":{"id":"T","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"m",`+parts("41111")+`}},"history":[{"messageId":"m",`+parts("41111")+`}]}}`, statusWith("11111111111"), completed, uint8(2))
	f.Fuzz(func(t *testing.T, first, second, third string, pauses uint8) {
		var s script
		for i, text := range []string{first, second, third, second} {
			s.events = append(s.events, said{time.Duration(pauses>>i&1) * time.Second, text})
		}
		vendor, _ := asking()
		checks := checksOf(detecting())
		if pauses >= 128 {
			checks.Guards = append(checks.Guards, vendor)
		}
		c, _ := streamed(t, checks, s)
		for _, e := range c.got {
			if e.json != "" && !json.Valid([]byte(e.json)) {
				t.Fatalf("%q has left", e.json)
			}
		}
	})
}

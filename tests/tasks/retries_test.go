package tasks

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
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

func TestEveryClientsRepeatRunsOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) *Agent
		options string
		clients []Kind
	}{
		"native":       {GoAgent, BothVersions, slices.Concat(Clients1, Kinds("go", p.V03, p.JSONRPC, p.GRPC), Kinds("js", p.V03, p.JSONRPC, p.GRPC))},
		"bridged":      {GoAgent1, "bridge", Bridged},
		"old agent":    {GoAgent03, "bridge", Bridged},
		"not isolated": {GoAgent, Unisolated, Clients1},
	} {
		t.Run(name, func(t *testing.T) {
			a := test.start(t)
			gateway := Front(t, a.Address, Deduplicated+test.options)
			task, reply, steps := Message("hello"), Message("reply"), Message("steps")
			task.Message.Parts = append(task.Message.Parts, a2a.NewDataPart(Fields{"amount": 12.5, "items": []any{1.0, "b"}}))
			task.Message.Metadata = Fields{"order": 7.0, "by": "mail"}
			first := map[string]string{}
			same := func(t *testing.T, what, id string) {
				first[what] = cmp.Or(first[what], id)
				if id != first[what] || id == "" {
					t.Errorf("the %s is %q, and was %q", what, id, first[what])
				}
			}
			EachClient(t, gateway.URL, test.clients, func(t *testing.T, c Client) {
				got := Result[*a2a.Task](c, p.SendMessage, task)
				same(t, "task", string(got.ID))
				same(t, "task", string(Result[*a2a.Task](c, p.SendStreamingMessage, task).ID))
				same(t, "reply", Result[*a2a.Message](c, p.SendMessage, reply).ID)
				same(t, "reply", Result[*a2a.Message](c, p.SendStreamingMessage, reply).ID)
				if got.Status.State != a2a.TaskStateCompleted || got.Artifacts[0].Parts[0].Text() != "hello" {
					t.Errorf("got %s", ToJSON(got))
				}

				// The first client leaves after one event, and its repeat follows the task to its end.
				steps.Message.ID = a2a.NewMessageID()
				begun := Result[*a2a.Task](c, p.SendStreamingMessage, steps)
				following := a.Requests() + 2
				go func() {
					Eventually(t, "the repeat to follow the task", func() bool { return a.Requests() >= following })
					a.Step <- struct{}{}
					a.Step <- struct{}{}
				}()
				events, err := c.Exchange(c, p.SendStreamingMessage, steps, 100)
				told := ToJSON(events)
				if err != nil || events[0].(*a2a.Task).ID != begun.ID || strings.Count(told, `"step"`) < 2 || !strings.Contains(ToJSON(events[len(events)-1]), "COMPLETED") {
					t.Errorf("got %s, %v", told, err)
				}
			})
			if want := 2 + len(test.clients); a.Runs.Load() != int64(want) {
				t.Errorf("the agent has run %d messages, want %d", a.Runs.Load(), want)
			}
			if got := gateway.Metric(`caddy_a2a_repeats_total{agent="` + gateway.URL + `"}`); got < float64(4*len(test.clients)) {
				t.Errorf("%v repeats are counted", got)
			}
		})
	}
}

func TestARepeatAfterATimeoutAndARestart(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		t.Parallel()
		a, b := GoAgent(t), GoAgent(t)
		sites := Replicated(t, a, b, Deduplicated+store)
		c := NewCaddy(t).Start(sites)
		arrived, release := b.Hold() // which is where the fallback policy begins
		ctx, hangUp := context.WithCancel(t.Context())
		go func() {
			<-arrived
			hangUp()
		}()
		Do(HTTPClient, c.Request(ctx, "POST", "/rpc", RPCBody("SendMessage", Hello))).Expect(t, 0)
		answered := make(chan Answer)
		go func() { answered <- c.Send() }()
		Eventually(t, "the repeat to wait", func() bool { return c.Metric(`caddy_a2a_open_calls{agent="`+c.URL+`"}`) == 2 })
		release()
		task, _ := (<-answered).Expect(t, 200, "COMPLETED").IDs()
		reply := c.RPC("SendMessage", SendParams("reply", "", "")).Expect(t, 200, "ROLE_AGENT").Body
		replyID := regexp.MustCompile(`"messageId":"[^"]+"`).FindString(reply)

		// The gateway dies while the agent has a further send, whose result nobody can know then.
		arrived, release = b.Hold()
		a.SetScript(b.Script)
		go c.RPC("SendMessage", SendParams("lost", "", ""))
		<-arrived
		c.Signal(os.Kill)
		a.SetScript(nil)
		release()
		c.Start(sites)
		for range 2 { // whichever replica the fallback policy would choose
			c.Send().Expect(t, 200, task, "COMPLETED")
		}
		a.Untouched(t, func() {
			b.Untouched(t, func() {
				c.RPC("SendMessage", SendParams("reply", "", "")).Expect(t, 200, replyID)
				c.RPC("SendMessage", SendParams("lost", "", "")).Expect(t, 200, "ALREADY_SENT", "result is unknown")
			})
		})
	})
}

func TestAThousandSendsRunAtMostOnceThroughFailures(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	const sends, repeats = 1000, 3
	a, runs := GoAgent(t), make([]atomic.Int32, sends)
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, rest, isSend := strings.Cut(string(body), "order "); isSend {
			var order int
			_, _ = fmt.Sscan(rest[:strings.IndexByte(rest, '"')], &order)
			runs[order].Add(1)
			time.Sleep(time.Duration(order%40) * time.Millisecond)
		}
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		a.Handler.ServeHTTP(w, r)
	})
	sites := Site(a.Address, "card http://"+a.Address+Deduplicated+"name a\nstore redis://"+testkit.StartRedis(t, "--appendonly", "no").Address)
	gateways := []*Caddy{NewCaddy(t).Start(sites), NewCaddy(t)}
	gateways[1].Home = gateways[0].Home
	gateways[1].Start(sites)
	ways := [][2]string{{"/rpc", "SendMessage"}, {"/rpc", "SendStreamingMessage"}, {"/rest/message:send"}, {"/rest/message:stream"}}
	send := func(ctx context.Context, order, gateway, way int) Answer {
		body := strings.Replace(SendParams(fmt.Sprint("order ", order), "", ""), `"m"`, fmt.Sprintf(`"m%d"`, order), 1)
		if ways[way][1] != "" {
			body = RPCBody(ways[way][1], body)
		}
		return Do(HTTPClient, gateways[gateway].Request(ctx, "POST", ways[way][0], body))
	}

	var clients sync.WaitGroup
	var next atomic.Int32
	halfway := make(chan struct{})
	for range 100 {
		clients.Go(func() {
			for order := int(next.Add(1)) - 1; order < sends; order = int(next.Add(1)) - 1 {
				if order == sends/2 {
					close(halfway)
				}
				var attempts sync.WaitGroup
				for attempt := range 1 + repeats {
					attempts.Go(func() {
						random := rand.New(rand.NewPCG(uint64(order), uint64(attempt)))
						time.Sleep(time.Duration(random.IntN(1+100*attempt)) * time.Millisecond)
						// Half of the clients hang up soon.
						ctx, hangUp := context.WithTimeout(t.Context(), []time.Duration{time.Duration(random.IntN(300)) * time.Millisecond, time.Second}[random.IntN(2)])
						defer hangUp()
						send(ctx, order, random.IntN(2), random.IntN(len(ways)))
					})
				}
				attempts.Wait()
			}
		})
	}
	<-halfway
	gateways[0].Signal(os.Kill)
	gateways[0].Start(sites)
	clients.Wait()

	// A last, patient repeat gets each result, unless that was lost with the gateway.
	var completed, unknown atomic.Int32
	for first := range 100 {
		clients.Go(func() {
			for order := first; order < sends; order += 100 {
				switch got := send(t.Context(), order, order%2, 0); {
				case strings.Contains(got.Body, "COMPLETED") && strings.Contains(got.Body, fmt.Sprintf(`"order %d"`, order)):
					completed.Add(1)
				case strings.Contains(got.Body, "ALREADY_SENT"):
					unknown.Add(1)
				default:
					t.Errorf("order %d: got %v", order, got)
				}
			}
		})
	}
	clients.Wait()
	for order := range runs {
		if got := runs[order].Load(); got > 1 {
			t.Errorf("order %d has run %d times", order, got)
		}
	}
	t.Logf("%d have a result, and %d an unknown one", completed.Load(), unknown.Load())
	if completed.Load() < sends/2 {
		t.Error("too few have a result")
	}
}

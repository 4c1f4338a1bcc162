package tests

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
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file shows that a send which is repeated runs once.

const deduplicated = isolated + "deduplicate\n"

func TestEveryClientsRepeatRunsOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) *agent
		options string
		clients []kind
	}{
		"native":       {goAgent, bothVersions, slices.Concat(clients1, kinds("go", p.V03, p.JSONRPC, p.GRPC), kinds("js", p.V03, p.JSONRPC, p.GRPC))},
		"bridged":      {goAgent1, "bridge", bridged},
		"old agent":    {goAgent03, "bridge", bridged},
		"not isolated": {goAgent, unisolated, clients1},
	} {
		t.Run(name, func(t *testing.T) {
			a := test.start(t)
			gateway := front(t, a.address, deduplicated+test.options)
			task, reply, steps := message("hello"), message("reply"), message("steps")
			task.Message.Parts = append(task.Message.Parts, a2a.NewDataPart(fields{"amount": 12.5, "items": []any{1.0, "b"}}))
			task.Message.Metadata = fields{"order": 7.0, "by": "mail"}
			first := map[string]string{}
			same := func(t *testing.T, what, id string) {
				first[what] = cmp.Or(first[what], id)
				if id != first[what] || id == "" {
					t.Errorf("the %s is %q, and was %q", what, id, first[what])
				}
			}
			eachClient(t, gateway.url, test.clients, func(t *testing.T, c client) {
				got := result[*a2a.Task](c, p.SendMessage, task)
				same(t, "task", string(got.ID))
				same(t, "task", string(result[*a2a.Task](c, p.SendStreamingMessage, task).ID))
				same(t, "reply", result[*a2a.Message](c, p.SendMessage, reply).ID)
				same(t, "reply", result[*a2a.Message](c, p.SendStreamingMessage, reply).ID)
				if got.Status.State != a2a.TaskStateCompleted || got.Artifacts[0].Parts[0].Text() != "hello" {
					t.Errorf("got %s", toJSON(got))
				}

				// The first client leaves after one event, and its repeat follows the task to its end.
				steps.Message.ID = a2a.NewMessageID()
				begun := result[*a2a.Task](c, p.SendStreamingMessage, steps)
				following := a.requests() + 2
				go func() {
					eventually(t, "the repeat to follow the task", func() bool { return a.requests() >= following })
					a.step <- struct{}{}
					a.step <- struct{}{}
				}()
				events, err := c.exchange(c, p.SendStreamingMessage, steps, 100)
				told := toJSON(events)
				if err != nil || events[0].(*a2a.Task).ID != begun.ID || strings.Count(told, `"step"`) < 2 || !strings.Contains(toJSON(events[len(events)-1]), "COMPLETED") {
					t.Errorf("got %s, %v", told, err)
				}
			})
			if want := 2 + len(test.clients); a.runs.Load() != int64(want) {
				t.Errorf("the agent has run %d messages, want %d", a.runs.Load(), want)
			}
			if got := gateway.metric(`caddy_a2a_repeats_total{agent="` + gateway.url + `"}`); got < float64(4*len(test.clients)) {
				t.Errorf("%v repeats are counted", got)
			}
		})
	}
}

func TestARepeatAfterATimeoutAndARestart(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		t.Parallel()
		a, b := goAgent(t), goAgent(t)
		sites := replicated(t, a, b, deduplicated+store)
		c := newCaddy(t).start(sites)
		arrived, release := b.hold() // which is where the fallback policy begins
		ctx, hangUp := context.WithCancel(t.Context())
		go func() {
			<-arrived
			hangUp()
		}()
		do(httpClient, c.request(ctx, "POST", "/rpc", rpcBody("SendMessage", hello))).expect(t, 0)
		answered := make(chan answer)
		go func() { answered <- c.send() }()
		eventually(t, "the repeat to wait", func() bool { return c.metric(`caddy_a2a_open_calls{agent="`+c.url+`"}`) == 2 })
		release()
		task, _ := (<-answered).expect(t, 200, "COMPLETED").ids()
		reply := c.rpc("SendMessage", sendParams("reply", "", "")).expect(t, 200, "ROLE_AGENT").body
		replyID := regexp.MustCompile(`"messageId":"[^"]+"`).FindString(reply)

		// The gateway dies while the agent has a further send, whose result nobody can know then.
		arrived, release = b.hold()
		a.setScript(b.script)
		go c.rpc("SendMessage", sendParams("lost", "", ""))
		<-arrived
		c.Signal(os.Kill)
		a.setScript(nil)
		release()
		c.start(sites)
		for range 2 { // whichever replica the fallback policy would choose
			c.send().expect(t, 200, task, "COMPLETED")
		}
		a.untouched(t, func() {
			b.untouched(t, func() {
				c.rpc("SendMessage", sendParams("reply", "", "")).expect(t, 200, replyID)
				c.rpc("SendMessage", sendParams("lost", "", "")).expect(t, 200, "ALREADY_SENT", "result is unknown")
			})
		})
	})
}

func TestAThousandSendsRunAtMostOnceThroughFailures(t *testing.T) {
	t.Parallel()
	const sends, repeats = 1000, 3
	a, runs := goAgent(t), make([]atomic.Int32, sends)
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, rest, isSend := strings.Cut(string(body), "order "); isSend {
			var order int
			_, _ = fmt.Sscan(rest[:strings.IndexByte(rest, '"')], &order)
			runs[order].Add(1)
			time.Sleep(time.Duration(order%40) * time.Millisecond)
		}
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		a.handler.ServeHTTP(w, r)
	})
	sites := site(a.address, "card http://"+a.address+deduplicated+"name a\nstore redis://"+testkit.StartRedis(t, "--appendonly", "no").Address)
	gateways := []*caddy{newCaddy(t).start(sites), newCaddy(t)}
	gateways[1].home = gateways[0].home
	gateways[1].start(sites)
	ways := [][2]string{{"/rpc", "SendMessage"}, {"/rpc", "SendStreamingMessage"}, {"/rest/message:send"}, {"/rest/message:stream"}}
	send := func(ctx context.Context, order, gateway, way int) answer {
		body := strings.Replace(sendParams(fmt.Sprint("order ", order), "", ""), `"m"`, fmt.Sprintf(`"m%d"`, order), 1)
		if ways[way][1] != "" {
			body = rpcBody(ways[way][1], body)
		}
		return do(httpClient, gateways[gateway].request(ctx, "POST", ways[way][0], body))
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
	gateways[0].start(sites)
	clients.Wait()

	// A last, patient repeat gets each result, unless that was lost with the gateway.
	var completed, unknown atomic.Int32
	for first := range 100 {
		clients.Go(func() {
			for order := first; order < sends; order += 100 {
				switch got := send(t.Context(), order, order%2, 0); {
				case strings.Contains(got.body, "COMPLETED") && strings.Contains(got.body, fmt.Sprintf(`"order %d"`, order)):
					completed.Add(1)
				case strings.Contains(got.body, "ALREADY_SENT"):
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

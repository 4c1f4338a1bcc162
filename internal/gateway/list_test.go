package gateway_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/step/list"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/base/wire"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// shelf is an HTTP+JSON agent that has no list, and ignores historyLength. A message's
// text is the id of the task that it answers with.
type shelf struct {
	*rig
	tasks sync.Map
	// asked holds the URI of each GetTask.
	asked  []string
	asking sync.Mutex
}

func newShelf(g *rig) *shelf {
	s := &shelf{rig: g}
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		body, _ := io.ReadAll(r.Body)
		id, before, after := path.Base(r.URL.Path), "", ""
		if _, text, sends := strings.Cut(string(body), `"text":"`); sends {
			id, before, after = text[:strings.IndexByte(text, '"')], `{"task":`, "}"
		} else {
			s.asking.Lock()
			s.asked = append(s.asked, r.URL.RequestURI())
			s.asking.Unlock()
		}
		switch task, known := s.tasks.Load(id); {
		case !known:
			return replies(404, "application/json", `{"error":{"message":"gone","details":[{"reason":"TASK_NOT_FOUND"}]}}`)(w, r)
		case task == http.StatusInternalServerError, task == http.StatusForbidden, task == http.StatusTooManyRequests:
			return replies(task.(int), "application/json", `{"error":{"message":"no"}}`)(w, r)
		default:
			return replies(200, "application/json", before+task.(string)+after)(w, r)
		}
	}
	return s
}

// set changes a task without the gateway's knowledge. Its context is its id's first letter.
func (s *shelf) set(id, state, timestamp, more string) {
	s.tasks.Store(id, fmt.Sprintf(`{"id":%q,"contextId":%q,"status":{"state":"TASK_STATE_%s","timestamp":%q}%s}`, id, id[:1], state, timestamp, more))
}

func (s *shelf) make(id, state, timestamp, more string, headers ...string) {
	s.set(id, state, timestamp, more)
	s.call("POST /rpc/message:send", send(id), headers...).expect(200)
}

type page struct {
	Tasks               []map[string]json.RawMessage
	NextPageToken       string
	PageSize, TotalSize int
}

func (s *shelf) page(query string) (p page) {
	s.t.Helper()
	s.asked = nil
	testkit.Must(s.t, json.Unmarshal([]byte(s.call("GET /rpc/tasks?"+query, "").expect(200).body), &p))
	return p
}

func (p page) ids() (ids []string) {
	for _, task := range p.Tasks {
		ids = append(ids, strings.Trim(string(task["id"]), `"`))
	}
	return ids
}

// expectPages follows the tokens. Pages are separated by "|".
func (s *shelf) expectPages(query, want string) {
	s.t.Helper()
	var pages []string
	for token := ""; token != "" || pages == nil; {
		p := s.page(query + "&pageToken=" + token)
		if total := len(strings.Fields(strings.ReplaceAll(want, "|", ""))); p.TotalSize != total || len(pages) > total {
			s.t.Fatalf("%s: the total is %d after %q, want %q", query, p.TotalSize, pages, want)
		}
		pages, token = append(pages, strings.Join(p.ids(), " ")), p.NextPageToken
	}
	if got := strings.Join(pages, " | "); got != want {
		s.t.Errorf("%s: got %q, want %q", query, got, want)
	}
}

func at(second int) string {
	return fmt.Sprintf("2020-01-01T%02d:%02d:%02dZ", second/3600, second/60%60, second%60)
}

func TestListOrdersAndFilters(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		s.make("a3", "COMPLETED", "2020-01-01T00:00:03.5", "") // no zone
		s.make("b1", "FAILED", "2020-01-01T02:00:01+02:00", "")
		s.make("a2", "WORKING", at(2), "")
		s.make("b4", "INPUT_REQUIRED", "2020-01-01 00:00:04", "")
		s.make("a0", "COMPLETED", at(0), "")
		s.make("z9", "WORKING", at(9), "", "X-API-Key", bobKey)
		s.expectPages("", "b4 a3 a2 b1 a0")
		s.expectPages("pageSize=2", "b4 a3 | a2 b1 | a0")
		s.expectPages("pageSize=1&context_id=b", "b4 | b1")
		s.expectPages("contextId=z", "")
		s.expectPages("statusTimestampAfter="+url.QueryEscape("2020-01-01T01:00:02+01:00"), "b4 a3 a2")

		// Only running tasks are asked about, apart from those on the page.
		s.set("a2", "COMPLETED", at(5), "")
		s.expectPages("status=TASK_STATE_COMPLETED", "a2 a3 a0")
		s.expectPages("status=TASK_STATE_WORKING", "")
		if s.asked != nil {
			t.Errorf("the agent was asked for %q", s.asked)
		}
		if p := s.page("status=3&pageSize=100&own=1&id=z9"); p.PageSize != 100 || s.asked[0] != "/rpc/tasks/a2?own=1" {
			t.Errorf("size %d, after %q", p.PageSize, s.asked)
		}

		// Without a timestamp, a task counts from when the gateway saw it change.
		s.make("c1", "WORKING", "", "")
		s.make("c0", "COMPLETED", "", "")
		s.expectPages("contextId=c&pageSize=1", "c0 | c1")
		s.set("c1", "COMPLETED", "", "")
		s.expectPages("contextId=c&pageSize=1", "c1 | c0")
	})
}

func TestListRefusesWrongParameters(t *testing.T) {
	g := newRig(t, native, isolated)
	g.call("POST /rpc", rpc("SendMessage", send("hello"))).expect(200, "INPUT_REQUIRED")
	g.untouched(func() {
		for _, wrong := range [][2]string{
			{"pageSize", "0"}, {"pageSize", "101"}, {"pageSize", "-1"}, {"pageToken", `"x"`}, {"status", `"DONE"`}, {"status", "9"}, {"status", "{}"},
			{"historyLength", "-1"}, {"historyLength", "1.5"}, {"statusTimestampAfter", `"yesterday"`}, {"includeArtifacts", `"yes"`},
		} {
			g.call("GET /rpc/tasks?"+wrong[0]+"="+url.QueryEscape(strings.Trim(wrong[1], `"`)), "").expect(400, "INVALID_PARAMS", wrong[0])
			g.call("POST /rpc", rpc("ListTasks", `{"`+wrong[0]+`":`+wrong[1]+`}`)).expect(200, "-32602", wrong[0])
		}
	})
}

func TestListTrimsHistoryAndArtifacts(t *testing.T) {
	s := newShelf(newRig(t, native, isolated))
	s.make("a", "COMPLETED", at(2), `, "history" : [ {"n":1} , {"n":2},{"n":3} ] ,"artifacts":[{"n":12345678901234567891}],"metadata":{"artifacts":1}`)
	s.make("b", "COMPLETED", at(1), `,"history":[],"artifacts":null`)
	for query, want := range map[string]string{
		"":                                      `[{"n":1},{"n":2},{"n":3}]  ; [] `,
		"historyLength=0&includeArtifacts=true": ` [{"n":12345678901234567891}] ;  []`,
		"history_length=2.0":                    `[{"n":2},{"n":3}]  ; [] `,
		"historyLength=9&includeArtifacts=0":    `[{"n":1},{"n":2},{"n":3}]  ; [] `,
	} {
		tasks := s.page(query).Tasks
		got := fmt.Sprintf("%s %s ; %s %s", tasks[0]["history"], tasks[0]["artifacts"], tasks[1]["history"], tasks[1]["artifacts"])
		if strings.ReplaceAll(got, " ", "") != strings.ReplaceAll(want, " ", "") || string(tasks[0]["metadata"]) != `{"artifacts":1}` {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
}

func TestForgottenTasksDropOutOfTheList(t *testing.T) {
	eachStore(t, func(_ *testing.T, g *rig) {
		s := newShelf(g)
		for i, state := range []string{"COMPLETED", "COMPLETED", "WORKING", "COMPLETED", "COMPLETED", "COMPLETED"} {
			s.make(fmt.Sprint("t", i), state, at(i), "")
		}
		for _, id := range []string{"t0", "t2", "t5"} {
			s.tasks.Delete(id)
		}
		s.expectPages("pageSize=1", "t4 | t3 | t1")

		// "Not found" is not final, and one task that stays away hides no other.
		s.set("t0", "COMPLETED", at(0), "")
		s.set("t2", "COMPLETED", at(6), "")
		s.expectPages("pageSize=3", "t2 t4 t3 | t1 t0")
	})
}

func TestListOfManyTasksIsBounded(t *testing.T) {
	const count = 2400 // more than twice what a list keeps, or asks about
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		s.makeMany(count, "WORKING")
		if p := s.page("pageSize=2"); p.TotalSize != count || !slices.Equal(p.ids(), []string{"t2399", "t2398"}) || len(s.asked) != 1000+2+1 {
			t.Errorf("%q of %d, for %d calls", p.ids(), p.TotalSize, len(s.asked))
		}

		s.tasks.Clear()
		s.set("t0", "WORKING", at(0), "")
		first := s.page("")
		if len(s.asked) > 2000 || first.NextPageToken == "" {
			t.Fatalf("%d calls, and the token %q", len(s.asked), first.NextPageToken)
		}
		s.expectPages("", "t0")
		if len(s.asked) > 2000 {
			t.Errorf("%d calls", len(s.asked))
		}
		s.expectPages("", "t0")
		if len(s.asked) != 100+2 {
			t.Errorf("%d calls for tasks that are known to be gone", len(s.asked))
		}
	})
}

func TestLargeTasksCutAPageShort(t *testing.T) {
	text := func(member string, size int) string {
		return `,"` + member + `":[{"parts":[{"text":"` + strings.Repeat("x", size) + `"}]}]`
	}
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		for i := range 5 {
			s.make(fmt.Sprint("t", i), "COMPLETED", at(i), text("artifacts", 400<<10))
		}
		s.make("z", "COMPLETED", at(9), "", "X-API-Key", bobKey)
		s.set("z", "COMPLETED", at(9), text("history", 9*mib))
		s.expectPages("", "t4 t3 t2 t1 t0")
		s.expectPages("includeArtifacts=true", "t4 t3 | t2 t1 | t0")

		// A task that cannot be had hides none of those behind it.
		s.set("t3", "COMPLETED", at(3), text("history", 9*mib))
		s.tasks.Store("t1", http.StatusInternalServerError)
		s.expectPages("", "t4 | t3 t2 t1 t0")
		p := s.page("pageToken=" + s.page("").NextPageToken)
		if got := fmt.Sprintf("%s", p.Tasks); !strings.Contains(got, "too large for a list") || !strings.Contains(got, "could not return") || strings.Count(got, "COMPLETED") != 4 {
			t.Errorf("got %.900s", got)
		}
	})
}

func TestPageEndsWhereMemoryDoes(t *testing.T) {
	s := newShelf(newRig(t, native, isolated, func(c *Config) { c.Budget = buffer.NewBudget(2*mib, 256<<10) }))
	for i := range 3 {
		s.make(fmt.Sprint("t", i), "COMPLETED", at(i), `,"metadata":{"a":"`+strings.Repeat("x", 200<<10)+`"}`)
	}
	s.expectPages("", "t2 t1 | t0")
}

func TestTaskThatTheAgentRefusesBreaksNoPage(t *testing.T) {
	s := newShelf(newRig(t, native, isolated))
	for i := range 3 {
		s.make(fmt.Sprint("t", i), "COMPLETED", at(i), "")
	}
	s.tasks.Store("t0", http.StatusForbidden)
	s.expectPages("pageSize=1", "t2 | t1 | t0")

	s.tasks.Store("t1", http.StatusTooManyRequests)
	first := s.page("")
	s.call("GET /rpc/tasks?pageToken="+first.NextPageToken, "").expect(429)
	if len(first.Tasks) != 1 {
		t.Errorf("before a rate limit: %q", first.ids())
	}
}

func TestTaskThatIsOlderThanItSeemedIsListedOnce(t *testing.T) {
	s := newShelf(newRig(t, native, isolated))
	for i, second := range []int{1, 0, 3, 2} {
		s.make(fmt.Sprint("t", i), "COMPLETED", "", "")
		s.set(fmt.Sprint("t", i), "COMPLETED", at(second), "")
	}
	s.expectPages("pageSize=2", "t2 t3 | t0 t1")
}

func TestAnswerThatIsTooLargeLosesNoTask(t *testing.T) {
	huge := `"artifacts":[{"parts":[{"text":"]\"` + strings.Repeat("x", 5*mib) + `"}]}],"metadata":{"a":"` + strings.Repeat(`\\`, mib) + `"},`
	eachStore(t, func(t *testing.T, g *rig) {
		pieces := func(text string) (all []string) {
			for piece := range slices.Chunk([]byte(text), 30_001) {
				all = append(all, string(piece))
			}
			return all
		}
		// As Python writes it, the ids come after the artifacts.
		for id, mediaType := range map[string]string{"a": "application/json", "b": "text/event-stream"} {
			status, answer := 500, `{"task":{`+huge+`"id":"`+id+`","status":{"state":"TASK_STATE_WORKING"}}}`
			if id == "b" {
				status, answer = 200, event(answer)
			}
			g.agent = replies(200, mediaType, pieces(answer)...)
			g.call("POST /rpc/message:stream", send("hello")).expect(status, "too large", "may have run")
		}
		encoded, _ := proto.Marshal(&a2apb.SendMessageResponse{Payload: &a2apb.SendMessageResponse_Task{
			Task: &a2apb.Task{Id: "c", Artifacts: []*a2apb.Artifact{{Name: huge}}},
		}})
		g.agent = replies(200, "application/grpc", pieces(string(wire.Frame(encoded)))...)
		if got := g.call(grpcService+"SendMessage", grpcSend); got.header.Get("Grpc-Status") != "13" || got.TaskID != "c" {
			t.Errorf("got %v", got)
		}

		s := newShelf(g)
		for i, id := range []string{"a", "b", "c"} {
			s.set(id, "COMPLETED", at(i), ","+strings.TrimSuffix(huge, ","))
		}
		s.expectPages("status=TASK_STATE_COMPLETED", "c | b | a")
	})
}

// makeMany makes tasks from t0 on, each a second newer than the one before.
func (s *shelf) makeMany(count int, state string) {
	var senders sync.WaitGroup
	for sender := range 100 {
		senders.Go(func() {
			for i := sender; i < count; i += 100 {
				s.make(fmt.Sprint("t", i), state, at(i), "")
			}
		})
	}
	senders.Wait()
}

func TestWaitingTasksAreAskedAboutOnlyAfterACall(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		s.makeMany(1000, "INPUT_REQUIRED")
		if p := s.page("pageSize=1"); p.TotalSize != 1000 || !slices.Equal(s.asked, []string{"/rpc/tasks/t999", "/rpc/tasks/t0?historyLength=0"}) {
			t.Errorf("%d tasks, after the calls %.200q", p.TotalSize, s.asked)
		}

		// The agent answers before it has changed the one task, and its answer for the other is lost.
		g.call(sendLine, strings.Replace(send("t5"), `"role"`, `"taskId":"t5","role"`, 1)).expect(200, "INPUT_REQUIRED")
		shelved := g.agent
		g.agent = replies(502, "text/plain", "lost")
		g.call("POST /rpc/tasks/t6:cancel", "{}").expect(502)
		g.agent = shelved
		s.set("t5", "COMPLETED", at(2000), "")
		s.set("t6", "CANCELED", at(2001), "")
		for _, calls := range []int{2 + 3 + 1, 3 + 1} {
			if p := s.page("pageSize=3"); !slices.Equal(p.ids(), []string{"t6", "t5", "t999"}) || p.TotalSize != 1000 || len(s.asked) != calls {
				t.Errorf("%q of %d, after the calls %.200q", p.ids(), p.TotalSize, s.asked)
			}
		}
	})
}

// Each filter is compared with a plain model, while tasks change with and without the gateway.
func TestListsAgreeWithAModel(t *testing.T) {
	eachStore(t, func(_ *testing.T, g *rig) {
		type modelled struct {
			id, state string
			second    int
		}
		s, random, model := newShelf(g), rand.New(rand.NewPCG(3, 4)), map[string]modelled{}
		states := []string{"SUBMITTED", "WORKING", "AUTH_REQUIRED", "INPUT_REQUIRED", "COMPLETED", "FAILED", "CANCELED", "REJECTED"}
		for second := 1; second <= 150; second++ {
			task := modelled{fmt.Sprint("abc"[second%3:][:1], random.IntN(25)), states[random.IntN(len(states))], second}
			switch before, exists := model[task.id]; {
			case !exists || before.state == "INPUT_REQUIRED":
				s.make(task.id, task.state, at(second), "")
			case slices.Index(states, before.state) < 3:
				s.set(task.id, task.state, at(second), "")
			default:
				continue
			}
			model[task.id] = task

			context, state := []string{"", "a"}[random.IntN(2)], append(states, "", "", "", "")[random.IntN(len(states)+4)]
			since, size := random.IntN(second)*random.IntN(2), 1+random.IntN(12)
			var ids, pages []string
			for _, task := range slices.SortedFunc(maps.Values(model), func(a, b modelled) int { return b.second - a.second }) {
				if strings.HasPrefix(task.id, context) && (state == "" || task.state == state) && task.second >= since {
					ids = append(ids, task.id)
				}
			}
			for page := range slices.Chunk(ids, size) {
				pages = append(pages, strings.Join(page, " "))
			}
			query := fmt.Sprintf("pageSize=%d&contextId=%s&statusTimestampAfter=%s", size, context, at(since))
			if state != "" {
				query += "&status=TASK_STATE_" + state
			}
			s.expectPages(query, strings.Join(pages, " | "))
		}
	})
}

func TestTasksOfOneMomentAreEachListedOnce(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		s := newShelf(g)
		for i := range 20 {
			s.make(fmt.Sprint("t", i), []string{"COMPLETED", "WORKING", "FAILED"}[i%3], at(1), "")
		}
		first := s.page("pageSize=11")
		second := s.page("pageSize=11&pageToken=" + first.NextPageToken)
		if all := append(first.ids(), second.ids()...); len(all) != 20 || len(slices.Compact(slices.Sorted(slices.Values(all)))) != 20 || second.NextPageToken != "" {
			t.Errorf("listed %q", all)
		}
	})
}

func TestListsAskSoManyAtATime(t *testing.T) {
	g := newRig(t, native, isolated)
	s := newShelf(g)
	s.makeMany(100, "WORKING")
	shelved, release := g.agent, make(chan struct{})
	var open atomic.Int64
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		if open.Add(1) > 8+24 {
			t.Error("one caller's lists have too many calls under way")
		}
		defer open.Add(-1)
		<-release
		return shelved(w, r)
	}
	var lists sync.WaitGroup
	for _, want := range []int64{16, 26, 27, 28, 29, 30, 31, 32, 32, 32} {
		lists.Go(func() { g.call("GET /rpc/tasks", "").expect(200, `"totalSize":100`) })
		testkit.Eventually(t, fmt.Sprint(want, " calls"), func() bool { return open.Load() == want })
	}
	testkit.Eventually(t, "the last lists to wait", func() bool { return g.Calls.Local.Total() == 10 })
	g.call("GET /rpc/tasks", "", "X-API-Key", bobKey).expect(200, `"totalSize":0`)
	close(release)
	lists.Wait()
}

func TestAListOutlastsTasksThatHang(t *testing.T) {
	g := newRig(t, native, isolated)
	s := newShelf(g)
	s.makeMany(4, "WORKING")
	shelved, hanging := g.agent, "t1 t3"
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		if strings.Contains(hanging, path.Base(r.URL.Path)) {
			<-r.Context().Done()
			w.WriteHeader(upstream.StatusClientLeft) // as Caddy's proxy does
			return nil
		}
		return shelved(w, r)
	}
	g.ListPatience.Task = 20 * time.Millisecond
	if p := s.page(""); !slices.Equal(p.ids(), []string{"t3", "t2", "t1", "t0"}) || strings.Count(fmt.Sprintf("%s", p.Tasks), "cannot return this task right now") != 2 {
		t.Errorf("got %s", p.Tasks)
	}
	hanging = "t0 t1 t2 t3"
	if p := s.page("pageSize=1"); !slices.Equal(p.ids(), []string{"t3"}) {
		t.Errorf("got %s", p.Tasks)
	}

	// When the list's own time is up, the page ends early.
	g.ListPatience, hanging = list.Patience{Task: time.Hour, Refresh: 20 * time.Millisecond, List: time.Second}, "t1"
	if p := s.page(""); !slices.Equal(p.ids(), []string{"t3", "t2"}) || p.NextPageToken == "" || p.TotalSize != 4 {
		t.Errorf("got %q of %d", p.ids(), p.TotalSize)
	}
	g.ListPatience.List, hanging = 50*time.Millisecond, "t0 t1 t2 t3"
	g.call("GET /rpc/tasks", "").expect(502, "try again")
}

func TestAnAbortDuringAListEndsOnlyThatCall(t *testing.T) {
	g := newRig(t, native, isolated)
	newShelf(g).makeMany(40, "WORKING")
	g.agent = func(http.ResponseWriter, *http.Request) error { panic(http.ErrAbortHandler) }
	if got := g.call("GET /rpc/tasks", ""); !got.aborted {
		t.Errorf("got %v", got)
	}
}

func TestAnAgentThatTakesOneCallAtATimeIsListed(t *testing.T) {
	g := newRig(t, native, isolated)
	s := newShelf(g)
	s.makeMany(30, "WORKING")
	s.set("t0", "COMPLETED", at(99), "")
	shelved := g.agent
	var busy sync.Mutex
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		if !busy.TryLock() {
			return replies(503, "text/plain", "busy")(w, r)
		}
		defer busy.Unlock()
		time.Sleep(time.Millisecond)
		return shelved(w, r)
	}
	if p := s.page(""); len(p.Tasks) != 30 || p.ids()[0] != "t0" {
		t.Errorf("listed %q", p.ids())
	}
}

func TestAnOldQuestionInAResponseDoesNotHideATasksEnd(t *testing.T) {
	eachStore(t, func(_ *testing.T, g *rig) {
		s := newShelf(g)
		s.make("a", "SUBMITTED", at(1), "")
		ahead := func(by time.Duration) string { return time.Now().Add(by).UTC().Format(time.RFC3339Nano) } // as the agent's clock is
		s.set("a", "INPUT_REQUIRED", ahead(time.Minute), "")                                                // which the client learns from a webhook
		g.call(sendLine, strings.Replace(send("a"), `"role"`, `"taskId":"a","role"`, 1)).expect(200, "INPUT_REQUIRED")
		s.set("a", "COMPLETED", ahead(2*time.Minute), "")
		s.expectPages("status=TASK_STATE_COMPLETED", "a")
	})
}

func TestALateQuestionWithoutATimestampDoesNotHideATasksEnd(t *testing.T) {
	g := newRig(t, native, isolated)
	s := newShelf(g)
	s.make("a", "INPUT_REQUIRED", "", "")
	s.set("a", "WORKING", "", "")
	g.call(sendLine, strings.Replace(send("a"), `"role"`, `"taskId":"a","role"`, 1)).expect(200, "WORKING")
	s.set("a", "INPUT_REQUIRED", "", "") // as in the response to an earlier get
	g.call("GET /rpc/tasks/a", "").expect(200, "INPUT_REQUIRED")
	s.set("a", "COMPLETED", "", "")
	s.expectPages("status=TASK_STATE_COMPLETED", "a")
}

func TestALateResponseRevivesNoTask(t *testing.T) {
	var finished atomic.Int64
	g := newRig(t, native, isolated, func(c *Config) { c.OnFinished = func(view.State) { finished.Add(1) } })
	s := newShelf(g)
	s.make("a", "WORKING", at(1), "")
	for _, state := range []string{"FAILED", "WORKING", "FAILED"} {
		s.set("a", state, map[string]string{"WORKING": at(1), "FAILED": at(2)}[state], "")
		g.call("GET /rpc/tasks/a", "").expect(200, state)
	}
	if finished.Load() != 1 {
		t.Errorf("the task has ended %d times", finished.Load())
	}
}

func TestATaskThatAListHasRefreshedKeepsItsPlace(t *testing.T) {
	s := newShelf(newRig(t, native, isolated))
	s.makeMany(1000, "WORKING")
	s.set("t0", "WORKING", at(2000), "")
	p := s.page("pageSize=100")
	s.make("new", "WORKING", at(3000), "") // so one running task is no longer asked about
	listed := p.ids()
	for p.NextPageToken != "" {
		p = s.page("pageSize=100&pageToken=" + p.NextPageToken)
		listed = append(listed, p.ids()...)
	}
	if len(listed) != 1000 || slices.Contains(listed[1:], "t0") {
		t.Errorf("%d tasks, the last of which is %s", len(listed), listed[len(listed)-1])
	}
}

package tasks

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

func TestEverySpellingOfAUUIDHasOneOwner(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := EchoingAgent(t)
		c := Front(t, a.Address, Partners+store)
		for i := range SpellingsOf(ContestedUUID) {
			spellings := SpellingsOf(uuid.NewString())
			task := spellings[i]
			c.SendIn(spellings[i], task).Expect(t, 200, "COMPLETED")
			for _, spelling := range spellings {
				a.Untouched(t, func() {
					c.SendIn(spelling, "reply", ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
					c.GetTask(spelling, ByBob...).Expect(t, 200, "TASK_NOT_FOUND")
				})
				c.SendIn(spelling, "reply").Expect(t, 200, "ROLE_AGENT")
				c.GetTask(spelling).Expect(t, 200, "COMPLETED")
				c.RPC("ListTasks", ToJSON(Fields{"contextId": spelling})).Expect(t, 200, task, `"totalSize":1`)
			}
		}
	})
}

func TestAnIDThatIsGivenOutTwiceIsNobodys(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := EchoingAgent(t)
		c := Front(t, a.Address, Partners+store)
		for id, method := range map[string]string{"1": "SendMessage", "2": "SendStreamingMessage"} {
			c.SendIn("", id).Expect(t, 200, "COMPLETED")
			c.SendIn("", id).Expect(t, 200, "COMPLETED") // an agent may know a caller's repeated message
			c.RPC(method, SendParams(id, "", ""), ByBob...).Expect(t, 200, "withheld", "may have run")
			a.Untouched(t, func() {
				for _, caller := range [][]string{nil, ByBob} {
					c.GetTask(id, caller...).Expect(t, 200, "TASK_NOT_FOUND")
					c.RPC("CancelTask", ByID(id), caller...).Expect(t, 200, "TASK_NOT_FOUND")
					c.SendIn(id, "reply", caller...).Expect(t, 200, "TASK_NOT_FOUND")
				}
			})
			c.SendIn("", id).Expect(t, 200, "withheld")
		}
		c.AwaitLog("rule=ownership", "cause~more than one caller")

		// A context that only one of them has had stays that caller's.
		c.SendIn("alices", "3").Expect(t, 200, "COMPLETED")
		c.SendIn("bobs", "3", ByBob...).Expect(t, 200, "withheld")
		c.SendIn("alices", "4").Expect(t, 200, "COMPLETED")
		if got := c.Listed(); !slices.Equal(got, []string{"4"}) || c.Listed(ByBob...) != nil {
			t.Errorf("listed %q", got)
		}
	})
}

// forgetfulAgent is an agent with the one task "1", which each send makes anew in a new context.
// It fails after it has stored a message that is not "hello".
func forgetfulAgent(t *testing.T) *Agent {
	a := GoAgent(t)
	var stored atomic.Pointer[Fields]
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		call := ReadCall(r)
		var result any = stored.Load()
		if parts := call.Params.Message.Parts; parts != nil {
			if parts[0].Text != "reply" {
				stored.Store(&Fields{"id": "1", "contextId": uuid.NewString(), "status": Fields{"state": "TASK_STATE_WORKING"}, "metadata": Fields{"said": parts[0].Text}})
			}
			result = (Fields{"task": stored.Load()})
			if parts[0].Text == "secret" {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, ToJSON(Fields{"jsonrpc": "2.0", "id": call.ID, "result": result}))
	})
	return a
}

func TestAnIDIsLostEvenIfTheSecondResponseDoesNotHaveIt(t *testing.T) {
	t.Parallel()
	a := forgetfulAgent(t)
	for method, params := range map[string]string{"GetTask": ByID("1"), "ListTasks": "{}", "SendMessage": SendParams("reply", `,"taskId":"1"`, "")} {
		c := Front(t, a.Address, Partners)
		c.Send().Expect(t, 200, "WORKING")
		c.Send().Expect(t, 200, "WORKING") // a caller keeps an id that it gets again itself
		c.RPC(method, params).Expect(t, 200, `"said":"hello"`)
		c.SendIn("", "secret", ByBob...).Expect(t, 500)
		if got := c.RPC(method, params); strings.Contains(got.Body, "secret") || method == "ListTasks" && !strings.Contains(got.Body, `"totalSize":0`) {
			t.Errorf("%s: got %v", method, got)
		}
		c.AwaitLog("level=error", "caller=alice", "task_id=1")
		a.Untouched(t, func() { c.RPC("CancelTask", ByID("1")).Expect(t, 200, "TASK_NOT_FOUND") })
	}
}

func TestAListThatIsUnderWayLosesTheIDToo(t *testing.T) {
	t.Parallel()
	a := forgetfulAgent(t)
	c := Front(t, a.Address, Partners)
	c.Send().Expect(t, 200, "WORKING")
	c.SendIn("", "secret", ByBob...).Expect(t, 500)
	var lists sync.WaitGroup
	for range 20 {
		lists.Go(func() {
			if got := c.RPC("ListTasks", "{}"); got.Status != http.StatusOK || strings.Contains(got.Body, "secret") {
				t.Errorf("got %v", got)
			}
		})
	}
	lists.Wait()
}

func TestRepeatingAnothersMessageTakesNoRandomIDAway(t *testing.T) {
	t.Parallel()
	a := EchoingAgent(t)
	c := Front(t, a.Address, Partners)
	id := uuid.NewString() // of the task and of its context
	c.SendIn("", id).Expect(t, 200, "COMPLETED")
	c.SendIn("", id, ByBob...).Expect(t, 200, "withheld")
	c.GetTask(id).Expect(t, 200, "COMPLETED")
	c.SendIn(id, "reply").Expect(t, 200, "ROLE_AGENT")

	// In another context, it is no repeat.
	c.SendIn("bobs", id, ByBob...).Expect(t, 200, "withheld")
	a.Untouched(t, func() { c.GetTask(id).Expect(t, 200, "TASK_NOT_FOUND") })
}

func TestARolloutContestsOnlyWhatTheCallDidNotName(t *testing.T) {
	t.Parallel()
	a := EchoingAgent(t)
	options := "card http://" + a.Address + Partners
	c := NewCaddy(t).Start(Site(a.Address, options+"report_only"))
	for _, id := range []string{"named", "reissued"} {
		c.SendIn("", id).Expect(t, 200, "COMPLETED")
	}
	c.SendIn("named", "named", ByBob...).Expect(t, 200, "COMPLETED")
	c.SendIn("", "reissued", ByBob...).Expect(t, 200, "COMPLETED")
	c.Reload(Site(a.Address, options))
	c.GetTask("named").Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() { c.GetTask("reissued").Expect(t, 200, "TASK_NOT_FOUND") })
}

package tests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests show that callers are apart with no option set.

var (
	byBob       = []string{"X-API-Key", bobKey}
	anonymously = []string{"X-API-Key", ""}
)

// rpcCall is what a scripted agent needs of a JSON-RPC request.
type rpcCall struct {
	ID     json.RawMessage
	Method string
	Params struct {
		ID      string
		Message struct {
			ContextID string
			Parts     []struct{ Text string }
		}
	}
}

func readCall(r *http.Request) (call rpcCall) {
	_ = json.NewDecoder(r.Body).Decode(&call) // the gateway has checked it
	return call
}

// echoingAgent knows every task. It names a new one after the message's text, and puts it in
// the message's context as that is spelled, or else in one of the same name. For the text
// "reply" it makes no task.
func echoingAgent(t *testing.T) *agent {
	a := goAgent(t)
	var contexts sync.Map
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		call := readCall(r)
		task := func(id string) fields {
			context, _ := contexts.Load(id)
			return fields{"id": id, "contextId": context, "status": fields{"state": "TASK_STATE_COMPLETED"}}
		}
		result, message := task(call.Params.ID), call.Params.Message
		switch {
		case message.Parts == nil:
		case message.Parts[0].Text == "reply":
			result = fields{"message": fields{"messageId": "r", "contextId": message.ContextID, "role": "ROLE_AGENT", "parts": []fields{{"text": "yes"}}}}
		default:
			contexts.Store(message.Parts[0].Text, cmp.Or(message.ContextID, message.Parts[0].Text))
			result = fields{"task": task(message.Parts[0].Text)}
		}
		response := toJSON(fields{"jsonrpc": "2.0", "id": call.ID, "result": result})
		if call.Method == "SendStreamingMessage" {
			w.Header().Set("Content-Type", "text/event-stream")
			response = "data: " + response + "\n\n"
		}
		_, _ = io.WriteString(w, response)
	})
	return a
}

// sendIn sends a text in a context, or in none.
func (c *caddy) sendIn(context, text string, headers ...string) answer {
	return c.rpc("SendMessage", sendParams(text, `,"contextId":`+toJSON(context), ""), headers...)
}

// spellingsOf returns some of the texts that Python's uuid.UUID reads as one UUID.
func spellingsOf(id string) []string {
	lower := uuid.MustParse(id).String()
	upper := strings.ToUpper(lower)
	return []string{
		lower, upper, lower[:18] + upper[18:], strings.ReplaceAll(lower, "-", ""), "{" + upper + "}", "urn:uuid:" + lower,
		"uuid:-" + lower, strings.Replace(lower, "4", "４", 1),
	}
}

func TestTheREADMEsFirstConfigLeaksNothing(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	first := caddyfileBlock.FindStringSubmatch(read(t, "../README.md"))[1]
	c := recipe(t, first, a, "\ta2a {", "log\na2a {", "key acme {env.ACME_KEY}", "key acme {env.ACME_KEY}\nkey globex {env.GLOBEX_KEY}")
	task, context := c.send().expect(t, 200, "COMPLETED").ids()
	a.untouched(t, func() {
		c.getTask(task, byBob...).expect(t, 200, "TASK_NOT_FOUND")
		c.rpc("CancelTask", byID(task), byBob...).expect(t, 200, "TASK_NOT_FOUND")
		c.sendIn(strings.ToUpper(context), "hello", byBob...).expect(t, 200, "TASK_NOT_FOUND")
		c.rpc("ListTasks", "{}", byBob...).expect(t, 200, `"totalSize":0`)
	})
	c.getTask(task).expect(t, 200, "COMPLETED")
	c.Signal(os.Interrupt)
	c.awaitLog("X-Api-Key=REDACTED")
	c.expectNotLogged(aliceKey, bobKey)
}

func TestADefaultStoreThatCannotBeOpenedNamesTheWaysOut(t *testing.T) {
	t.Parallel()
	a, second := goAgent(t), newCaddy(t)
	second.home = front(t, a.address, partners).home
	config := func(more string) string { return site(a.address, "card http://"+a.address+partners+more) }
	second.start(config(unisolated)).send().expect(t, 200, "COMPLETED")
	if got := second.tryReload(config("")); !strings.Contains(got.body, "`store \\u003cfile") || !strings.Contains(got.body, "`isolate_tasks off`") {
		t.Errorf("got %s", got.body)
	}
	if got := second.validate(config("isolate_tasks off {\nwait_for_ids 1m\n}")); !strings.Contains(got, "it is off") {
		t.Errorf("got %q", got)
	}
}

func TestAnonymousCallersReachOnlyWhatTheyCanName(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"allow_anonymous\nmcp")
	task, context := c.send(anonymously...).ids()
	c.send(anonymously...).expect(t, 200, "COMPLETED")
	_, alices := c.send().ids()
	a.untouched(t, func() {
		for _, params := range []string{"{}", `{"status":"TASK_STATE_COMPLETED"}`, `{"contextId":""}`, `{"contextId":"` + alices + `"}`} {
			c.rpc("ListTasks", params, anonymously...).expect(t, 200, `"tasks":[]`, `"totalSize":0`)
		}
		c.call("GET", "/rest/tasks", "", anonymously...).expect(t, 200, `"totalSize":0`)
		c.mcp("tools/call", `{"name":"list_tasks"}`, anonymously...).expect(t, 200, "no such tasks")
	})
	c.rpc("ListTasks", `{"contextId":"`+context+`"}`, anonymously...).expect(t, 200, task, `"totalSize":1`)
	c.getTask(task, anonymously...).expect(t, 200, "COMPLETED")
}

func TestEverySpellingOfAUUIDHasOneOwner(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := echoingAgent(t)
		c := front(t, a.address, partners+store)
		for i := range spellingsOf(contestedUUID) {
			spellings := spellingsOf(uuid.NewString())
			task := spellings[i]
			c.sendIn(spellings[i], task).expect(t, 200, "COMPLETED")
			for _, spelling := range spellings {
				a.untouched(t, func() {
					c.sendIn(spelling, "reply", byBob...).expect(t, 200, "TASK_NOT_FOUND")
					c.getTask(spelling, byBob...).expect(t, 200, "TASK_NOT_FOUND")
				})
				c.sendIn(spelling, "reply").expect(t, 200, "ROLE_AGENT")
				c.getTask(spelling).expect(t, 200, "COMPLETED")
				c.rpc("ListTasks", toJSON(fields{"contextId": spelling})).expect(t, 200, task, `"totalSize":1`)
			}
		}
	})
}

func TestAnIDThatIsGivenOutTwiceIsNobodys(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := echoingAgent(t)
		c := front(t, a.address, partners+store)
		for id, method := range map[string]string{"1": "SendMessage", "2": "SendStreamingMessage"} {
			c.sendIn("", id).expect(t, 200, "COMPLETED")
			c.sendIn("", id).expect(t, 200, "COMPLETED") // an agent may know a caller's repeated message
			c.rpc(method, sendParams(id, "", ""), byBob...).expect(t, 200, "withheld", "may have run")
			a.untouched(t, func() {
				for _, caller := range [][]string{nil, byBob} {
					c.getTask(id, caller...).expect(t, 200, "TASK_NOT_FOUND")
					c.rpc("CancelTask", byID(id), caller...).expect(t, 200, "TASK_NOT_FOUND")
					c.sendIn(id, "reply", caller...).expect(t, 200, "TASK_NOT_FOUND")
				}
			})
			c.sendIn("", id).expect(t, 200, "withheld")
		}
		c.awaitLog("rule=ownership", "cause~more than one caller")

		// A context that only one of them has had stays that caller's.
		c.sendIn("alices", "3").expect(t, 200, "COMPLETED")
		c.sendIn("bobs", "3", byBob...).expect(t, 200, "withheld")
		c.sendIn("alices", "4").expect(t, 200, "COMPLETED")
		if got := c.listed(); !slices.Equal(got, []string{"4"}) || c.listed(byBob...) != nil {
			t.Errorf("listed %q", got)
		}
	})
}

// forgetfulAgent is an agent with the one task "1", which each send makes anew in a new context.
// It fails after it has stored a message that is not "hello".
func forgetfulAgent(t *testing.T) *agent {
	a := goAgent(t)
	var stored atomic.Pointer[fields]
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		call := readCall(r)
		var result any = stored.Load()
		if parts := call.Params.Message.Parts; parts != nil {
			if parts[0].Text != "reply" {
				stored.Store(&fields{"id": "1", "contextId": uuid.NewString(), "status": fields{"state": "TASK_STATE_WORKING"}, "metadata": fields{"said": parts[0].Text}})
			}
			result = (fields{"task": stored.Load()})
			if parts[0].Text == "secret" {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, toJSON(fields{"jsonrpc": "2.0", "id": call.ID, "result": result}))
	})
	return a
}

func TestAnIDIsLostEvenIfTheSecondResponseDoesNotHaveIt(t *testing.T) {
	t.Parallel()
	a := forgetfulAgent(t)
	for method, params := range map[string]string{"GetTask": byID("1"), "ListTasks": "{}", "SendMessage": sendParams("reply", `,"taskId":"1"`, "")} {
		c := front(t, a.address, partners)
		c.send().expect(t, 200, "WORKING")
		c.send().expect(t, 200, "WORKING") // a caller keeps an id that it gets again itself
		c.rpc(method, params).expect(t, 200, `"said":"hello"`)
		c.sendIn("", "secret", byBob...).expect(t, 500)
		if got := c.rpc(method, params); strings.Contains(got.body, "secret") || method == "ListTasks" && !strings.Contains(got.body, `"totalSize":0`) {
			t.Errorf("%s: got %v", method, got)
		}
		c.awaitLog("event=task_not_listed")
		a.untouched(t, func() { c.rpc("CancelTask", byID("1")).expect(t, 200, "TASK_NOT_FOUND") })
	}
}

func TestAListThatIsUnderWayLosesTheIDToo(t *testing.T) {
	t.Parallel()
	a := forgetfulAgent(t)
	c := front(t, a.address, partners)
	c.send().expect(t, 200, "WORKING")
	c.sendIn("", "secret", byBob...).expect(t, 500)
	var lists sync.WaitGroup
	for range 20 {
		lists.Go(func() {
			if got := c.rpc("ListTasks", "{}"); got.status != http.StatusOK || strings.Contains(got.body, "secret") {
				t.Errorf("got %v", got)
			}
		})
	}
	lists.Wait()
}

func TestRepeatingAnothersMessageTakesNoRandomIDAway(t *testing.T) {
	t.Parallel()
	a := echoingAgent(t)
	c := front(t, a.address, partners)
	id := uuid.NewString() // of the task and of its context
	c.sendIn("", id).expect(t, 200, "COMPLETED")
	c.sendIn("", id, byBob...).expect(t, 200, "withheld")
	c.getTask(id).expect(t, 200, "COMPLETED")
	c.sendIn(id, "reply").expect(t, 200, "ROLE_AGENT")

	// In another context, it is no repeat.
	c.sendIn("bobs", id, byBob...).expect(t, 200, "withheld")
	a.untouched(t, func() { c.getTask(id).expect(t, 200, "TASK_NOT_FOUND") })
}

func TestARolloutContestsOnlyWhatTheCallDidNotName(t *testing.T) {
	t.Parallel()
	a := echoingAgent(t)
	options := "card http://" + a.address + partners
	c := newCaddy(t).start(site(a.address, options+"report_only"))
	for _, id := range []string{"named", "reissued"} {
		c.sendIn("", id).expect(t, 200, "COMPLETED")
	}
	c.sendIn("named", "named", byBob...).expect(t, 200, "COMPLETED")
	c.sendIn("", "reissued", byBob...).expect(t, 200, "COMPLETED")
	c.reload(site(a.address, options))
	c.getTask("named").expect(t, 200, "COMPLETED")
	a.untouched(t, func() { c.getTask("reissued").expect(t, 200, "TASK_NOT_FOUND") })
}

func TestOwnershipSurvivesEviction(t *testing.T) {
	t.Parallel()
	a, server := goAgent(t), testkit.StartRedis(t, "--appendonly", "no", "--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru")
	options := "card http://" + a.address + partners + "store redis://" + server.Address
	c, client := newCaddy(t).start(site(a.address, options)), redisClient(t, server.Address)
	task, context := c.send().expect(t, 200, "COMPLETED").ids()
	for i := range 1000 {
		client.Set(t.Context(), fmt.Sprint("cache:", i), make([]byte, 16<<10), time.Hour)
	}
	// A Redis that stays full evicts every key that it may.
	must(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	eventually(t, "the eviction", func() bool { return len(client.Keys(t.Context(), "cache:*").Val()) == 0 })
	must(t, client.ConfigSet(t.Context(), "maxmemory", "0").Err())
	a.untouched(t, func() { c.sendIn(context, "hello", byBob...).expect(t, 200, "TASK_NOT_FOUND") })
	if got := c.listed(); !slices.Equal(got, []string{task}) {
		t.Errorf("listed %q", got)
	}

	must(t, client.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	eventually(t, "the new policy to be noticed", func() bool { return c.getTask(task).status == http.StatusServiceUnavailable })
	a.untouched(t, func() { c.send().expect(t, 503) })
	c.awaitLog("outcome=unavailable", "cause~noeviction")
	other := newCaddy(t).start(site(a.address, options+unisolated))
	if got := other.tryReload(site(a.address, options)); !strings.Contains(got.body, "allkeys-lru") {
		t.Errorf("got %v", got)
	}
	must(t, client.ConfigSet(t.Context(), "maxmemory-policy", "noeviction").Err())
	eventually(t, "the gateway to recover", func() bool { return c.getTask(task).status == http.StatusOK })
}

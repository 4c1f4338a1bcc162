package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/caddya2a/caddy-a2a/authn"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules"
	"github.com/caddya2a/caddy-a2a/internal/store"
	"github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/store/sealed"
	"github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// This file tests push configs and callbacks, and delivery_test.go what follows.

const secrets = `"token":"token-of-alice","authentication":{"scheme":"Basic","credentials":"password-of-alice"}`

func (g *rig) alicesLedger() *ledger.Ledger {
	owned, err := g.LedgerOf(authn.Identity{Scheme: "partners", Name: "alice"})
	testkit.Must(g.t, err)
	return owned
}

func TestTheAgentGetsOnlyACallback(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.configs = []agentConfig{{ID: "old", TaskID: "T", URL: "https://before.test/hook", Token: "from-before"}}
		k.rpc("SendMessage", sendWith("T", k.at("/a")+`,"id":"a",`+secrets)).expect(200, "WORKING")
		first := k.callback()
		own := []string{k.webhook.URL + "/b", "token-of-alice", "password-of-alice"}
		responses := []outcome{
			k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"b",`+k.at("/b")+`,`+secrets+`}`).expect(200, own...),
			k.rpc("GetTaskPushNotificationConfig", `{"taskId":"T","id":"b"}`).expect(200, own...),
			k.rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`).expect(200, append(own, k.webhook.URL+"/a", "before.test", "from-before")...),
		}
		if slices.ContainsFunc(responses, func(o outcome) bool { return strings.Contains(o.body, "gateway") }) || first == k.callback() {
			t.Errorf("got %v for the callbacks %s and %s", responses, first, k.callback())
		}
		if got := strings.Join(k.got, ""); strings.Contains(got, "of-alice") || strings.Contains(got, k.webhook.URL) {
			t.Errorf("the agent got %s", got)
		}
		k.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"old"}`).expect(200, "result")
		k.rpc("GetTaskPushNotificationConfig", `{"taskId":"T","id":"old"}`).expect(200, "-32001")

		k.post(first, statusUpdate("T", "WORKING", "1")).expect(200)
		got := k.webhook.Await(t, "/a", 1)[0]
		for name, want := range map[string]string{
			"X-A2A-Notification-Token": "token-of-alice", "A2A-Notification-Token": "token-of-alice", "Authorization": "Basic password-of-alice", "Content-Type": "application/a2a+json",
		} {
			if got.Header.Get(name) != want {
				t.Errorf("%s is %q", name, got.Header.Get(name))
			}
		}
	})
}

func TestConfigsThatCannotBeRelayedAreRefused(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.start("T")
	k.untouched(func() {
		for config, want := range map[string]string{
			k.at("/") + `,"token":"a\r\nX-Admin: 1"`:                                  "token must be fit",
			k.at("/") + `,"Token":"a"`:                                                "misspelled",
			k.at("/") + `,"token":"` + strings.Repeat("a", 9000) + `"`:                "longer than",
			k.at("/") + `,"authentication":{"scheme":"A B","credentials":"a"}`:        "authentication scheme",
			k.at("/") + `,"pushNotificationConfig":{` + k.at("/other") + `}`:          "only one",
			`"token":"beside","pushNotificationConfig":{` + k.at("/") + `}`:           "beside a token",
			k.at("/") + `,"authentication":{"scheme":"Basic","credentials":"\u0000"}`: "credentials must be fit",
		} {
			k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T",`+config+`}`).expect(200, "-32602", want)
		}
		k.call("POST /rpc/tasks/T/pushNotificationConfigs?url="+k.webhook.URL, "").expect(400, "must be in the body")
	})
}

func TestACallbackIsOnlyForItsTask(t *testing.T) {
	eachStoreRelays(t, func(_ *testing.T, k *keeper) {
		k.rpc("SendMessage", send("bobs"), "X-API-Key", bobKey).expect(200, "WORKING")
		k.start("other")
		callback := k.start("T")
		k.post(callback[:len(callback)-1]+"!", statusUpdate("T", "WORKING", "forged")).expect(404)
		k.post("POST "+push.CallbackPath, statusUpdate("T", "WORKING", "forged")).expect(404)
		k.post(strings.Replace(callback, "POST", "PUT", 1), statusUpdate("T", "WORKING", "forged")).expect(404)
		for body, status := range map[string]int{
			statusUpdate("other", "WORKING", "forged"): 403, statusUpdate("bobs", "WORKING", "forged"): 403,
			`{"kind":"task","id":"bobs","status":{"state":"working"}}`: 403,
			`{"id":"bobs",` + statusUpdate("T", "WORKING", "both")[1:]: 403,
			`{"news":{"taskId":"bobs"}}`:                               500,
			"":                                                         400, "{}": 400, "[1]": 400, `{"task":`: 400, statusUpdate("T", "WORKING", strings.Repeat("a", mib)): 413,
		} {
			k.post(callback, body).expect(status)
		}
		taken := []string{`{"news":{"taskId":"T"}}`, `{"message":{"messageId":"m","role":"ROLE_AGENT","parts":[{"text":"without a task"}]}}`}
		for _, body := range taken {
			k.post(callback, body).expect(200)
		}
		k.expectBodies("/T", taken...)
	})
}

func TestTheAgentMayCallBackBeforeItAnswers(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.rpc("SendMessage", send("bobs"), "X-API-Key", bobKey).expect(200, "WORKING")
		k.onSend = func() {
			k.post(k.callback(), statusUpdate("bobs", "WORKING", "not hers")).expect(500, "withheld")
			k.post(k.callback(), statusUpdate("T", "WORKING", "early")).expect(200)
			k.post(k.callback(), statusUpdate("U", "WORKING", "another")).expect(403)
			if got := k.webhook.Await(t, "/T", 1)[0]; got.Claims()["taskId"] != "T" {
				t.Errorf("got %v", got.Claims())
			}
			k.rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`).expect(200, k.webhook.URL)
		}
		k.post(k.start("T"), statusUpdate("T", "COMPLETED", "late")).expect(200)
		k.expectBodies("/T", statusUpdate("T", "WORKING", "early"), statusUpdate("T", "COMPLETED", "late"))
	})
}

func TestASendThatMakesNoTaskOfItsCallerGetsNoNotifications(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	const bobs = "0195f3a2-7c1e-4d40-b6a1-5e0c9d3f8a27"
	k.rpc("SendMessage", sendWith(bobs, k.at("/bob")+`,"id":"c"`), "X-API-Key", bobKey).expect(200, "WORKING")
	k.rpc("SendMessage", sendWith(bobs, k.at("/alice")+`,"id":"c"`)).expect(200, "withheld")
	k.post(k.callback(), statusUpdate(bobs, "WORKING", "for bob")).expect(500)

	const reply = `{"message":{"messageId":"r","role":"ROLE_AGENT","parts":[{"text":"done"}]}}`
	answersWith := func(response string) {
		k.agent = func(w http.ResponseWriter, r *http.Request) error {
			_ = k.answer(&discarding{}, r)
			return replies(200, "application/json", response)(w, r)
		}
	}
	answersWith(rpcError(-32602, ""))
	k.rpc("SendMessage", sendWith("T", k.at("/alice"))).expect(200, "-32602")
	k.post(k.callback(), statusUpdate("T", "WORKING", "refused")).expect(404)
	answersWith(result(reply))
	k.rpc("SendMessage", sendWith("T", k.at("/alice"))).expect(200, "done")
	k.post(k.callback(), statusUpdate("T", "WORKING", "no task")).expect(403)
	k.post(k.callback(), reply).expect(200)
	k.expectBodies("/alice", reply)
}

// discarding takes a response that nobody reads.
type discarding struct{}

func (discarding) Header() http.Header         { return http.Header{} }
func (discarding) Write(p []byte) (int, error) { return len(p), nil }
func (discarding) WriteHeader(int)             {}
func (discarding) Flush()                      {}

func TestTheCallbackNeverReachesAClient(t *testing.T) {
	unread := func(c *Config) { c.Retention = 0 }
	for name, options := range map[string][]func(*Config){"native": {native, isolated}, "bridged": {bridged, isolated}, "unread": {native, unread}} {
		t.Run(name, func(t *testing.T) {
			k := newKeeper(newRig(t, append(options, relayed)...))
			callback := k.start("T")
			secret := callback[strings.LastIndexByte(callback, '=')+1:]
			k.post(callback, statusUpdate("T", "WORKING", secret)).expect(200)
			got := []string{k.webhook.Await(t, "/T", 1)[0].Body}
			off, _ := k.beside(func(c *Config) { c.Push = nil })
			got = append(got, off.call("POST /rpc", rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`)).String())

			k.task = `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"m","parts":[{"text":"no answer from ` + secret + `"}]}}}`
			k.agent = func(w http.ResponseWriter, r *http.Request) error {
				if coding := r.Header.Get("Accept-Encoding"); coding != "identity" {
					t.Errorf("the agent may hide the secret in %q", coding)
				}
				return k.answer(w, r)
			}
			got = append(got, k.rpc("GetTask", `{"id":"T"}`, "Accept-Encoding", "gzip").expect(200, "no answer from").String())
			k.agent = func(w http.ResponseWriter, r *http.Request) error {
				body, _ := io.ReadAll(r.Body)
				w.Header().Set("X-Refused", secret)
				return replies(400, "application/json", fmt.Sprintf(`{"jsonrpc":"2.0","id":"1","error":{"code":-32602,"message":%q,"data":%[1]q}}`, body))(w, r)
			}
			refused := k.call("POST /rpc/tasks/T/pushNotificationConfigs", `{"id":"T",`+k.at("/T")+`}`).expect(400, "callback")
			got = append(got, refused.String(), fmt.Sprint(refused.header))
			if all := strings.Join(got, "\n"); regexp.MustCompile(push.SecretMark + `\w`).MatchString(all) {
				t.Errorf("got %s", all)
			}
		})
	}
}

func TestOnlyTheAgentLetsACallerEndAnothersConfig(t *testing.T) {
	for name, mode := range map[string]func(*Config){"not isolated": native, "reported": func(c *Config) { isolated(c); c.ReportOnly = new(rules.ReportOnly) }} {
		t.Run(name, func(t *testing.T) {
			k := newKeeper(newRig(t, native, mode, relayed))
			k.rpc("SendMessage", sendWith("T", `"id":"c",`+k.at("/T"))).expect(200, "WORKING")
			callback := k.callback()
			k.agent = replies(200, "application/json", rpcError(-32001, ""))
			k.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"c"}`, "X-API-Key", bobKey).expect(200, "-32001")
			k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"c",`+k.at("/bob")+`}`, "X-API-Key", bobKey).expect(200, "-32001")
			k.post(callback, statusUpdate("T", "WORKING", "1")).expect(200)
			k.expectBodies("/T", statusUpdate("T", "WORKING", "1"))
			k.agent = k.answer
			k.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"c"}`, "X-API-Key", bobKey).expect(200, "result")
			k.post(callback, statusUpdate("T", "WORKING", "2")).expect(404)
		})
	}
}

func TestAnUpdateThatComesForEachCopyOfAConfigCountsOnce(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.addsUnnamed = true
		k.start("T")
		for range push.MaxConfigs + 1 {
			k.rpc("SendMessage", strings.Replace(sendWith("T", k.at("/T")), `"role"`, `"taskId":"T","role"`, 1)).expect(200, "WORKING")
			k.rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`).expect(200, k.configs[0].ID)
		}
		k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"`+k.configs[0].ID+`",`+k.at("/T")+`}`).expect(200, "/T")
		updates := []string{artifactUpdate("T", "a", "A", false), artifactUpdate("T", "a", "B", true), artifactUpdate("T", "a", "B", true), statusUpdate("T", "COMPLETED", "done")}
		for _, update := range updates {
			slices.Reverse(k.configs)
			for _, config := range k.configs {
				k.post("POST "+config.URL, update).expect(200)
			}
		}
		if k.expectBodies("/T", updates...); len(k.configs) != push.MaxConfigs+2 {
			t.Errorf("the agent has %v", k.configs)
		}
	})
}

func TestTheRecordsOfATaskThatHasEndedGoSoon(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed))
	k.post(k.start("T"), statusUpdate("T", "COMPLETED", "done")).expect(200)
	k.expectBodies("/T", statusUpdate("T", "COMPLETED", "done"))
	k.rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`).expect(200, k.webhook.URL)
	own, err := k.alicesLedger().Sealed(t.Context())
	testkit.Must(t, err)
	var expiries []time.Duration
	testkit.Must(t, store.EachRecord(t.Context(), own.Store, own.Index, store.Span{Section: store.SealedSections[0]}, func(_ []store.Entry, records []store.Record) error {
		for _, record := range records {
			expiries = append(expiries, time.Until(record.Expires))
		}
		return nil
	}))
	if len(expiries) != 2 || slices.Min(expiries) < k.Push.RetryFor || slices.Max(expiries) > k.Push.RetryFor+2*time.Hour {
		t.Errorf("the hook and its roster expire in %v", expiries)
	}
}

func TestATaskThatOutlastsItsOwnershipStillNotifies(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed, func(c *Config) { c.Retention = 50 * time.Millisecond }))
	callback := k.start("T")
	time.Sleep(2 * k.Retention)
	k.post(callback, statusUpdate("T", "COMPLETED", "done")).expect(200)
	k.expectBodies("/T", statusUpdate("T", "COMPLETED", "done"))
}

func TestANotificationGivesNobodyATaskFromBeforeIsolation(t *testing.T) {
	k := newKeeper(newRig(t, native, relayed))
	k.rpc("SendMessage", send("T"), "X-API-Key", bobKey).expect(200, "WORKING")
	k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T",`+k.at("/T")+`}`).expect(200, "/T")
	isolating, _ := k.beside()
	isolating.post(k.callback(), statusUpdate("T", "WORKING", "1")).expect(410)
	isolating.untouched(func() { isolating.call("POST /rpc", rpc("GetTask", `{"id":"T"}`)).expect(200, "-32001") })
}

func TestWhatWaitsKeepsItsVersion(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed, linked, func(c *Config) { c.Interfaces, c.Bridge = nil, true }))
	k.webhook.Fail(503)
	k.rpc("SendMessage", sendWith("T", `"id":"c",`+k.at("/T"))).expect(200, "WORKING")
	k.post(k.callback(), `{"task":`+taskWithFile("T", report)+`}`).expect(200)
	k.task = `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_COMPLETED"}}`
	k.rpc("tasks/pushNotificationConfig/set", `{"taskId":"T","pushNotificationConfig":{"id":"c",`+k.at("/T")+`}}`, "A2A-Version", "").expect(200, "/T")
	k.post(k.callback(), artifactUpdate("T", "a", "late", false)).expect(200)
	k.webhook.Script(nil)
	got := k.webhook.Await(t, "/T", 2)
	if got[0].Header.Get("Content-Type") != "application/a2a+json" || !linkPattern.MatchString(got[0].Body) ||
		got[1].Header.Get("Content-Type") != "application/json" || !strings.Contains(got[1].Body, `"completed"`) {
		t.Errorf("got %v", got)
	}
}

func TestAConfigThatIsSetAgainKeepsWhatWaits(t *testing.T) {
	eachStoreRelays(t, func(_ *testing.T, k *keeper) {
		k.rpc("SendMessage", sendWith("T", `"id":"c","url":"http://127.0.0.1:1/dead"`)).expect(200, "WORKING")
		callback := k.callback()
		k.post(callback, statusUpdate("T", "WORKING", "1")).expect(200)
		k.awaitCount(push.Failed, 1)
		k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"c",`+k.at("/mended")+`}`).expect(200, "/mended")
		k.webhook.Await(k.t, "/mended", 1)

		k.agent = replies(200, "application/json", rpcError(-32602, ""))
		k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"c",`+k.at("/refused")+`}`).expect(200, "-32602")
		k.post(callback, statusUpdate("T", "WORKING", "2")).expect(200)
		k.expectBodies("/mended", statusUpdate("T", "WORKING", "1"), statusUpdate("T", "WORKING", "2"))
	}, func(c *Config) {
		c.Push.Timing.FirstPause, c.Push.Timing.LongestPause = c.Push.RetryFor, c.Push.RetryFor
	})
}

func TestARepeatSetsNoConfig(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, deduplicated, relayed))
	k.task = `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_WORKING"}}`
	for range 2 * push.MaxConfigs {
		k.rpc("SendMessage", sendWith("T", `"id":"c",`+k.at("/T"))).expect(200, "WORKING")
	}
	k.post(k.callback(), statusUpdate("T", "WORKING", "1")).expect(200)
	k.expectBodies("/T", statusUpdate("T", "WORKING", "1"))
}

func TestATasksConfigsAreBounded(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.rpc("SendMessage", send("T")).expect(200, "WORKING")
		var all sync.WaitGroup
		for i := range 100 {
			all.Go(func() {
				k.rpc("CreateTaskPushNotificationConfig", fmt.Sprintf(`{"taskId":"T","id":"c%d",%s}`, i, k.at("/")))
			})
		}
		all.Wait()
		if len(k.configs) != push.MaxConfigs {
			t.Fatalf("the agent has %d configs", len(k.configs))
		}
		another, kept := `{"taskId":"T","id":"another",`+k.at("/")+`}`, k.configs[0].ID
		k.rpc("CreateTaskPushNotificationConfig", another).expect(200, "-32602", "may have 10")
		k.rpc("CreateTaskPushNotificationConfig", `{"taskId":"T","id":"`+kept+`",`+k.at("/changed")+`}`).expect(200, "/changed")
		k.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"`+kept+`"}`).expect(200, "result")
		k.rpc("CreateTaskPushNotificationConfig", another).expect(200, "another")

		// Each turn of a conversation replaces the config, although the agent never says so.
		k.start("U")
		for turn := range 3 * push.MaxConfigs {
			params := strings.Replace(sendWith("U", k.at(fmt.Sprint("/U?turn=", turn))), `"role"`, `"taskId":"U","role"`, 1)
			k.rpc("SendMessage", params).expect(200, "WORKING")
		}
		k.post(k.callback(), statusUpdate("U", "COMPLETED", "1")).expect(200)
		k.expectBodies("/U", statusUpdate("U", "COMPLETED", "1"))
	})
}

func TestDeliveriesEndWithTheirConfigOrCaller(t *testing.T) {
	for name, end := range map[string]func(*keeper){
		"deleted by the task's id": func(k *keeper) {
			k.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"T","id":"T"}`).expect(200, "result")
		},
		"deleted by an id that the agent has made": func(k *keeper) {
			k.rpc("ListTaskPushNotificationConfigs", `{"taskId":"T"}`).expect(200, `"made-1"`)
			k.agent = replies(404, "application/json", `{"error":{"message":"no such task"}}`)
			k.call("DELETE /rpc/tasks/T/pushNotificationConfigs/made-1", "").expect(404)
		},
		"forgotten": func(k *keeper) {
			owned := k.alicesLedger()
			_, err := owned.Forget(k.t.Context())
			testkit.Must(k.t, errors.Join(err, k.Relay().Forget(k.t.Context(), owned)))
		},
		"withdrawn": func(k *keeper) {
			others, err := authn.NewAPIKey(authn.APIKeyConfig{Keys: []authn.Account{{Caller: "alice", Secret: "another-key-of-alice"}}})
			testkit.Must(k.t, err)
			k.Auth.Retire(authn.Rules{Schemes: map[string]authn.Scheme{"partners": others}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachStoreRelays(t, func(t *testing.T, k *keeper) {
				k.addsUnnamed = strings.Contains(name, "has made")
				k.webhook.Fail(503)
				callback := k.start("T")
				k.post(callback, statusUpdate("T", "WORKING", "1")).expect(200)
				k.post(callback, statusUpdate("T", "WORKING", "2")).expect(200)
				k.awaitCount(push.Failed, 1)
				end(k)
				k.awaitCount(push.Ended, 2)
				if got := k.post(callback, statusUpdate("T", "WORKING", "3")); got.status != 404 && got.status != 410 || len(k.waiting()) > 0 {
					t.Errorf("got %v, and %v waits", got, k.waiting())
				}
			})
		})
	}
}

func TestAClientOfTheOldVersionGetsWholeTasks(t *testing.T) {
	eachStoreRelays(t, func(t *testing.T, k *keeper) {
		k.rpc("SendMessage", send("T")).expect(200, "WORKING")
		k.task = `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a","name":"n","parts":[{"text":"before"}]}]}`
		config := `{"taskId":"T","pushNotificationConfig":{` + k.at("/T") + `,"authentication":{"schemes":["bearer"]}}}`
		k.rpc("tasks/pushNotificationConfig/set", config, "A2A-Version", "").expect(200, k.webhook.URL)
		k.task = ""
		for _, update := range []string{
			artifactUpdate("T", "a", "chunk", true), artifactUpdate("T", "b", "draft", false), artifactUpdate("T", "b", "final", false),
			`{"news":{"taskId":"T"}}`, statusUpdate("T", "INPUT_REQUIRED", "which?"), statusUpdate("T", "WORKING", "busy"),
		} {
			k.post(k.callback(), update).expect(200)
		}
		k.task = `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"z","parts":[{"text":"missed"}]}]}`
		k.post(k.callback(), statusUpdate("T", "COMPLETED", "done")).expect(200)

		task := func(status, rest string) string {
			return `{"kind":"task","id":"T","contextId":"c-T","status":{"state":` + status + `},` + rest + `}`
		}
		part := func(text string) string { return `{"kind":"text","text":"` + text + `"}` }
		said := func(text string) string {
			return `{"kind":"message","messageId":"` + text + `","role":"agent","parts":[` + part(text) + `]}`
		}
		a := `"artifacts":[{"artifactId":"a","name":"n","parts":[` + part("before") + `,` + part("chunk") + `]}`
		both := func(text string) string { return a + `,{"artifactId":"b","parts":[` + part(text) + `]}]` }
		k.expectBodies("/T",
			task(`"working"`, a+"]"), task(`"working"`, both("draft")), task(`"working"`, both("final")),
			task(`"input-required","message":`+said("which?"), both("final")),
			task(`"working","message":`+said("busy"), both("final")+`,"history":[`+said("which?")+`]`),
			task(`"completed"`, `"artifacts":[{"artifactId":"z","parts":[`+part("missed")+`]}]`))
		if got := k.webhook.Taken("/T")[0].Header; got.Get("Content-Type") != "application/json" || got.Get("Authorization") != "Bearer "+got.Get("X-A2A-Signature") {
			t.Errorf("got %v", got)
		}
	}, func(c *Config) { c.Interfaces, c.Bridge = nil, true })
}

func TestATaskThatOutgrowsANotificationStillTellsItsState(t *testing.T) {
	k := newKeeper(newRig(t, bridged, isolated, relayed))
	params := `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"T"}]},"configuration":{"blocking":false,"pushNotificationConfig":{` + k.at("/T") + `}}}`
	k.rpc("message/send", params, "A2A-Version", "").expect(200, "working")
	for range 2 {
		k.post(k.callback(), artifactUpdate("T", "a", strings.Repeat("x", mib*2/3), true)).expect(200)
	}
	k.post(k.callback(), statusUpdate("T", "COMPLETED", "done")).expect(200)
	if last := k.webhook.Await(t, "/T", 3)[2].Body; !strings.Contains(last, `"completed"`) || !strings.Contains(last, "caddy-a2a/incomplete") {
		t.Errorf("got %.500s", last)
	}
}

func TestANotificationOfTheOldVersionIsToldByItsShape(t *testing.T) {
	k := newKeeper(newRig(t, native, relayed))
	callback := k.start("T")
	k.post(callback, `{"kind":"task","id":"T","contextId":"c-T","status":{"state":"working"},"artifacts":[{"artifactId":"a","parts":[{"kind":"file","file":{"uri":"https://f.test/a"}}]}]}`).expect(200)
	k.post(callback, `{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_COMPLETED"}}`).expect(200)
	k.expectBodies("/T", `{"task":{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a","parts":[{"url":"https://f.test/a"}]}]}}`,
		`{"task":{"id":"T","contextId":"c-T","status":{"state":"TASK_STATE_COMPLETED"}}}`)
}

func TestAConfigThatIsOnlyReportedIsLeftToTheAgent(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed, func(c *Config) { c.ReportOnly = new(rules.ReportOnly) }))
	k.rpc("SendMessage", sendWith("T", `"url":"http://127.0.0.2:1/inside"`)).expect(200, "WORKING")
	k.rpc("SendMessage", sendWith("U", k.at("/U")), "X-API-Key", "").expect(200, "WORKING")
	k.start("V")
	if got := k.configs; got[0].URL != "http://127.0.0.2:1/inside" || got[1].URL != k.webhook.URL+"/U" || push.SecretIn(got[2].URL) == "" {
		t.Errorf("the agent has %v", got)
	}
}

func TestWithoutAStoreOnlyPushConfigsAreRefused(t *testing.T) {
	t.Parallel()
	unopened := func(context.Context) (store.Owners, *sealed.Cipher, error) { return nil, nil, errors.New("read-only") }
	k := newKeeper(newRigWith(t, Stores{Counter: store.NewMemory(), OpenForRelay: unopened}, native, relayed))
	k.rpc("SendMessage", send("T")).expect(200, "WORKING")
	k.untouched(func() {
		if got := k.rpc("SendMessage", sendWith("T", k.at("/"))).expect(503, "cannot relay"); !strings.Contains(got.Err.Cause.Error(), "relay off") {
			t.Errorf("the cause is %v", got.Err.Cause)
		}
	})
}

func TestACallbackIsAcknowledgedOnlyOnceItIsStoredEncrypted(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/owners.db"
	file, err := store.OpenFile(path, zap.NewNop)
	testkit.Must(t, err)
	owners := &faultyStore{Owners: file}
	k := newKeeper(newRigOn(t, owners, native, isolated, relayed))
	k.webhook.Fail(503)
	k.rpc("SendMessage", sendWith("T", k.at("/path-of-alice")+","+secrets)).expect(200, "WORKING")
	k.post(k.callback(), statusUpdate("T", "WORKING", "news-of-alice")).expect(200)
	stored, err := os.ReadFile(path)
	if secret := push.SecretIn(k.configs[0].URL); err != nil || strings.Contains(string(stored), "of-alice") || strings.Contains(string(stored), secret) {
		t.Errorf("the store has a secret, or %v", err)
	}

	// A full store takes nothing new, and is emptied by deliveries.
	owners.isFull.Store(true)
	if got := k.post(k.callback(), statusUpdate("T", "WORKING", "lost")).expect(503); got.Err.Reason != protocol.Unavailable {
		t.Errorf("got %v", got)
	}
	k.webhook.Script(nil)
	k.expectBodies("/path-of-alice", statusUpdate("T", "WORKING", "news-of-alice"))
}

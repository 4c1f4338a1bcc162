package gateway_test

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/rules/webhook"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// tally counts what has become of notifications.
type tally struct {
	mu     sync.Mutex
	counts map[push.Outcome]int
}

func (t *tally) add(outcome push.Outcome, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[outcome] += count
}

func (t *tally) of(outcome push.Outcome) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[outcome]
}

// outcomes holds the tally of each config's options.
var outcomes sync.Map

// relayed has the gateway deliver to loopback, with short pauses.
func relayed(c *Config) {
	counted := &tally{counts: map[push.Outcome]int{}}
	c.Capabilities.PushNotifications = new(true)
	c.Webhooks, _ = webhook.New([]string{"127.0.0.1"}, net.DefaultResolver)
	c.Push = &push.Options{
		CallbackURL: &url.URL{Scheme: "http", Host: "gateway.test"}, RetryFor: time.Hour, Count: counted.add,
		Proxy: http.ProxyURL(nil), IsAdmin: func(netip.AddrPort) bool { return false },
		Timing: push.Timing{Timeout: time.Minute, FirstPause: 10 * time.Millisecond, LongestPause: 50 * time.Millisecond, Lease: time.Minute, Poll: 10 * time.Millisecond},
	}
	outcomes.Store(c.Push, counted)
}

func (g *rig) counted(outcome push.Outcome) int {
	counted, _ := outcomes.Load(g.Push)
	return counted.(*tally).of(outcome)
}

func (g *rig) awaitCount(outcome push.Outcome, count int) {
	g.t.Helper()
	testkit.Eventually(g.t, strconv.Itoa(count)+" "+string(outcome), func() bool { return g.counted(outcome) >= count })
}

// waiting returns alice's queues.
func (g *rig) waiting() (all []push.Waiting) {
	testkit.Must(g.t, g.Relay().EachWaiting(g.t.Context(), g.alicesLedger(), func(w push.Waiting) error {
		all = append(all, w)
		return nil
	}))
	return all
}

func (g *rig) awaitNoneWaiting() {
	g.t.Helper()
	testkit.Eventually(g.t, "the queues to empty", func() bool { return len(g.waiting()) == 0 })
}

// agentConfig is a push config as an agent of 1.0 has it.
type agentConfig struct {
	ID             string `json:"id,omitempty"`
	TaskID         string `json:"taskId,omitempty"`
	URL            string `json:"url"`
	Token          string `json:"token,omitempty"`
	Authentication *struct {
		Scheme      string `json:"scheme,omitempty"`
		Credentials string `json:"credentials,omitempty"`
	} `json:"authentication,omitempty"`
}

// keeper is an agent on JSON-RPC that keeps push configs. A send makes the task that its text names.
type keeper struct {
	*rig
	webhook *testkit.Webhook

	mu      sync.Mutex
	configs []agentConfig
	// got is every request's body.
	got []string
	// addsUnnamed gives each config without an id a new one, as the Go SDK does. The others take the task's.
	addsUnnamed bool
	// task is what GetTask returns, or "" for an error.
	task string
	// onSend runs before a send is answered.
	onSend func()
}

func newKeeper(g *rig) *keeper {
	k := &keeper{rig: g, webhook: testkit.NewWebhook(g.t)}
	g.agent = k.answer
	return k
}

func (k *keeper) answer(w http.ResponseWriter, r *http.Request) error {
	body, _ := io.ReadAll(r.Body)
	var request struct {
		Method string
		Params struct {
			agentConfig
			Message struct {
				TaskID string
				Parts  []struct{ Text string }
			}
			Configuration struct{ TaskPushNotificationConfig *agentConfig }
		}
	}
	testkit.Must(k.t, json.Unmarshal(body, &request))
	params, response := request.Params, rpcError(-32001, "")
	k.mu.Lock()
	k.got = append(k.got, string(body))
	own := slices.DeleteFunc(slices.Clone(k.configs), func(c agentConfig) bool { return c.TaskID != params.TaskID })
	named := func(c agentConfig) bool { return c.TaskID == params.TaskID && c.ID == params.ID }
	switch request.Method {
	case "SendMessage":
		id := params.Message.Parts[0].Text
		if config := params.Configuration.TaskPushNotificationConfig; config != nil {
			config.TaskID = id
			k.keep(*config)
		}
		response = result(`{"task":{"id":"` + id + `","contextId":"c-` + id + `","status":{"state":"TASK_STATE_WORKING"}}}`)
	case "GetTask":
		if k.task != "" {
			response = result(k.task)
		}
	case "CreateTaskPushNotificationConfig":
		response = result(asJSON(k.keep(params.agentConfig)))
	case "GetTaskPushNotificationConfig":
		if i := slices.IndexFunc(own, named); i >= 0 {
			response = result(asJSON(own[i]))
		}
	case "ListTaskPushNotificationConfigs":
		response = result(`{"configs":` + asJSON(own) + `}`)
	case "DeleteTaskPushNotificationConfig":
		k.configs, response = slices.DeleteFunc(k.configs, named), result("{}")
	}
	onSend := k.onSend
	k.mu.Unlock()
	if onSend != nil && request.Method == "SendMessage" {
		onSend()
	}
	return replies(http.StatusOK, "application/json", response)(w, r)
}

func asJSON[T agentConfig | []agentConfig](value T) string {
	encoded, _ := json.Marshal(value) // texts always encode
	return string(encoded)
}

func (k *keeper) keep(config agentConfig) agentConfig {
	if config.ID == "" && k.addsUnnamed {
		config.ID = "made-" + strconv.Itoa(len(k.got))
	} else if config.ID == "" {
		config.ID = config.TaskID
	}
	k.configs = append(slices.DeleteFunc(k.configs, func(c agentConfig) bool { return c.TaskID == config.TaskID && c.ID == config.ID }), config)
	return config
}

// callback returns the request line for the latest config that the agent has got.
func (k *keeper) callback() string {
	k.mu.Lock()
	defer k.mu.Unlock()
	return "POST " + k.configs[len(k.configs)-1].URL
}

func (k *keeper) rpc(method, params string, headers ...string) outcome {
	return k.call("POST /rpc", rpc(method, params), headers...)
}

// sendWith returns a send's parameters, with the members of a push config.
func sendWith(text, config string) string {
	return strings.TrimSuffix(send(text), "}") + `,"configuration":{"returnImmediately":true,"taskPushNotificationConfig":{` + config + `}}}`
}

// at returns the URL of a config, which is the webhook at a path.
func (k *keeper) at(path string) string { return `"url":"` + k.webhook.URL + path + `"` }

// start makes a task with a config, whose webhook has the task's id as its path. It returns the callback.
func (k *keeper) start(id string) string {
	k.t.Helper()
	k.rpc("SendMessage", sendWith(id, k.at("/"+id))).expect(200, "WORKING")
	return k.callback()
}

// post makes a callback, without any credential.
func (g *rig) post(callback, body string) outcome { return g.call(callback, body, "X-API-Key", "") }

func statusUpdate(id, state, text string) string {
	return `{"statusUpdate":{"taskId":"` + id + `","contextId":"c-` + id + `","status":{"state":"TASK_STATE_` + state + `",` +
		`"message":{"messageId":"` + text + `","role":"ROLE_AGENT","parts":[{"text":"` + text + `"}]}}}}`
}

func artifactUpdate(id, artifact, text string, appends bool) string {
	return `{"artifactUpdate":{"taskId":"` + id + `","contextId":"c-` + id + `","append":` + strconv.FormatBool(appends) +
		`,"artifact":{"artifactId":"` + artifact + `","parts":[{"text":"` + text + `"}]}}}`
}

// expectBodies waits for the notifications at a path, which must be just these.
func (k *keeper) expectBodies(path string, want ...string) {
	k.t.Helper()
	k.webhook.Await(k.t, path, len(want))
	k.awaitNoneWaiting()
	var got []string
	for _, n := range k.webhook.Taken(path) {
		got = append(got, n.Body)
	}
	if !slices.Equal(got, want) {
		k.t.Errorf("%s got\n%.2000s\nwant\n%.2000s", path, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func eachStoreRelays(t *testing.T, test func(*testing.T, *keeper), options ...func(*Config)) {
	eachStore(t, func(t *testing.T, g *rig) { test(t, newKeeper(g)) }, append([]func(*Config){relayed}, options...)...)
}

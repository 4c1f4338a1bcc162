package tests

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	legacy "github.com/a2aproject/a2a-go/a2a"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/go-jose/go-jose/v4"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const onLoopback = "\nwebhooks {\nallow 127.0.0.1\n}\n"

func withWebhook(text, url string) string {
	return sendParams(text, "", `,"configuration":{"returnImmediately":true,"taskPushNotificationConfig":{"url":"`+url+`","token":"token-of-the-hook"}}`)
}

// subscription is a config that a client has set, and what its webhook has to get.
type subscription struct {
	gateway, path string
	version       p.Version
	task          a2a.TaskID
	// states are those that it must be told of, in this order.
	states []a2a.TaskState
}

// told returns the states in a config's notifications, which it reads with the SDK of the client's version.
func (s subscription) told(t *testing.T, notifications []testkit.Notification) (states []a2a.TaskState, hasArtifact bool) {
	for _, n := range notifications {
		var event a2a.Event
		if s.version == p.V03 {
			task, err := legacy.UnmarshalEventJSON([]byte(n.Body))
			must(t, err)
			event, err = a2av0.ToV1Task(task.(*legacy.Task))
			must(t, err)
		} else {
			event = parse[a2a.StreamResponse](t, []byte(n.Body)).Event
		}
		switch e := event.(type) {
		case *a2a.Task:
			states, hasArtifact = append(states, e.Status.State), len(e.Artifacts) > 0
		case *a2a.TaskStatusUpdateEvent:
			states = append(states, e.Status.State)
		case *a2a.TaskArtifactUpdateEvent:
			hasArtifact = true
		}
	}
	return slices.Compact(states), hasArtifact
}

func (s subscription) check(t *testing.T, webhook *testkit.Webhook) {
	last := s.states[len(s.states)-1]
	eventually(t, s.path+" to be told "+string(last), func() bool {
		states, _ := s.told(t, webhook.Taken(s.path))
		return slices.Contains(states, last)
	})
	states, hasArtifact := s.told(t, webhook.Taken(s.path))
	if !slices.Equal(states[max(0, len(states)-len(s.states)):], s.states) || last == a2a.TaskStateCompleted && !hasArtifact {
		t.Errorf("%s was told %v, and of an artifact: %t", s.path, states, hasArtifact)
	}
	var keys jose.JSONWebKeySet
	do(httpClient, newRequest(t.Context(), "GET", s.gateway+"/.well-known/jwks.json", "")).decode(t, &keys)
	for _, n := range webhook.Taken(s.path) {
		signature, err := jose.ParseSignedCompact(n.Header.Get("X-A2A-Signature"), []jose.SignatureAlgorithm{jose.ES256})
		must(t, err)
		_, err = signature.Verify(keys)
		claims := n.Claims()
		if err != nil || claims["taskId"] != string(s.task) || claims["aud"] != webhook.URL+s.path || claims["request_body_sha256"] != fmt.Sprintf("%x", sha256.Sum256([]byte(n.Body))) ||
			n.Header.Get("X-A2A-Notification-Token") != "token" || n.Header.Get("Authorization") != "Bearer credentials" {
			t.Errorf("%s got %v with %v (%v)", s.path, n.Header, claims, err)
		}
	}
}

// subscribe sets a config inside a send, and another on a task that is then cancelled.
func subscribe(c client, gateway, webhook, path string) []subscription {
	config := func(suffix string) *a2a.PushConfig {
		return &a2a.PushConfig{ID: "c", URL: webhook + path + suffix, Token: "token", Auth: &a2a.PushAuthInfo{Scheme: "Bearer", Credentials: "credentials"}}
	}
	inline, waiting := message("hello"), message("wait")
	inline.Config.PushConfig, waiting.Config.ReturnImmediately = config("/send"), true
	done, running := result[*a2a.Task](c, p.SendMessage, inline), result[*a2a.Task](c, p.SendMessage, waiting)
	apart := config("/set")
	apart.TaskID = running.ID
	got := []*a2a.PushConfig{result[*a2a.PushConfig](c, p.CreatePushConfig, apart), result[*a2a.PushConfig](c, p.GetPushConfig, &a2a.GetTaskPushConfigRequest{TaskID: running.ID, ID: "c"})}
	for _, own := range append(got, result[[]*a2a.PushConfig](c, p.ListPushConfigs, &a2a.ListTaskPushConfigRequest{TaskID: running.ID})...) {
		if own.URL != apart.URL || own.Token != "token" || own.Auth.Credentials != "credentials" {
			c.t.Errorf("the client sees %s", toJSON(own))
		}
	}
	result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: running.ID})
	return []subscription{
		{gateway, path + "/send", c.version, done.ID, []a2a.TaskState{a2a.TaskStateWorking, a2a.TaskStateCompleted}},
		{gateway, path + "/set", c.version, running.ID, []a2a.TaskState{a2a.TaskStateCanceled}},
	}
}

// sum adds up the series of a metric that have some text in their labels.
func (c *caddy) sum(name, label string) (sum float64) {
	for line := range strings.Lines(c.adminCall("GET", "/metrics", "").body) {
		var value float64
		if labels, number, _ := strings.Cut(line, "} "); strings.HasPrefix(line, "caddy_a2a_"+name+"{") && strings.Contains(labels, label) && json.Unmarshal([]byte(number), &value) == nil {
			sum += value
		}
	}
	return sum
}

func TestEveryClientGetsEveryNotificationThroughAnOutageAndACrash(t *testing.T) {
	t.Parallel()
	bridgedClients := slices.Concat(clients1, bothSDKs(p.V03, p.JSONRPC))
	agents := []struct {
		name, address, options string
		clients                []kind
	}{
		{"go", goAgent(t).address, "bridge", bridgedClients},
		{"go-native", goAgent(t).address, bothVersions, slices.DeleteFunc(slices.Clone(clients03), func(k kind) bool { return k == withoutPushConfigs })},
		{"go03", goAgent03(t).address, "bridge", bridgedClients},
		{"js", jsAgent(t, "1.0", "JSONRPC"), "bridge", bridgedClients},
		{"js03", jsAgent(t, "0.3", "JSONRPC"), "bridge", bridgedClients},
	}
	eachStore(t, func(t *testing.T, store string) {
		webhook, sites, urls := testkit.NewWebhook(t), "", []string{}
		webhook.Fail(http.StatusServiceUnavailable)
		for i, a := range agents {
			address := "ADDRESS"
			if i > 0 {
				address = testkit.FreeAddress(t)
			}
			sites, urls = sites+strings.ReplaceAll(site(a.address, "card http://"+a.address+partners+onLoopback+store+a.options), "ADDRESS", address), append(urls, "http://"+address)
		}
		gateway := newCaddy(t).start(sites)
		urls[0] = gateway.url
		var all []subscription
		for i, a := range agents {
			eachClient(t, urls[i], a.clients, func(_ *testing.T, c client) {
				all = append(all, subscribe(c, urls[i], webhook.URL, "/"+a.name+"/"+regexp.MustCompile(`\W`).ReplaceAllString(c.String(), "-"))...)
			})
		}
		// The JavaScript agents post after they have answered, and none posts twice.
		accepted := 0.0
		eventually(t, "the agents to have posted all", func() bool {
			before := accepted
			time.Sleep(time.Second)
			accepted = gateway.sum("requests_total", `operation="Notification",outcome="ok"`)
			return accepted == before && gateway.sum("waiting_notifications", "") == accepted
		})
		if refused := gateway.sum("requests_total", `operation="Notification"`) - accepted; refused > 0 || gateway.sum("notifications_total", "failed") == 0 {
			t.Errorf("%v callbacks were refused, or no try has failed", refused)
		}

		gateway.Signal(os.Kill)
		gateway.start(sites)
		webhook.Script(nil)
		for _, s := range all {
			s.check(t, webhook)
		}
		eventually(t, "every notification to arrive", func() bool {
			ids := map[any]bool{}
			for _, n := range webhook.Tries() {
				if n.Taken {
					ids[n.Claims()["jti"]] = true
				}
			}
			return len(ids) == int(accepted)
		})
	})
}

func TestAnotherGatewayDeliversForOneThatWasKilled(t *testing.T) {
	t.Parallel()
	a, webhook := goAgent(t), testkit.NewWebhook(t)
	first, second := newCaddy(t), newCaddy(t)
	second.home = first.home
	sites := site(a.address, "card http://"+a.address+partners+onLoopback+"name a\nstore redis://"+testkit.StartRedis(t).Address)
	first.start(sites)
	second.start(sites)
	webhook.Hang()
	first.rpc("SendMessage", withWebhook("hello", webhook.URL+"/hook")).expect(t, 200)
	eventually(t, "all to wait", func() bool { return second.sum("waiting_notifications", "") == 4 })
	if tries := webhook.Tries(); len(tries) != 1 {
		t.Errorf("%d tries are under way", len(tries))
	}
	first.Signal(os.Kill)
	webhook.Script(nil)
	if got := webhook.Await(t, "/hook", 4); got[0].Claims()["jti"] != webhook.Tries()[0].Claims()["jti"] || !strings.Contains(got[3].Body, "COMPLETED") {
		t.Errorf("got %v", got)
	}
}

func TestTheOperatorSeesAndEndsDeliveries(t *testing.T) {
	t.Parallel()
	a, webhook, c := goAgent(t), testkit.NewWebhook(t), newCaddy(t)
	c.global = "debug"
	keys := writeFile(t, "alice "+aliceKey+"\nbob "+bobKey+"\n")
	sites := strings.Replace(site(a.address, "card http://"+a.address+onLoopback+"api_key partners {\nkeys_file "+keys+"\n}"), "a2a {", "log\na2a {", 1)
	c.start(sites).awaitLog("event=callback_url_private")
	webhook.Fail(http.StatusBadGateway)
	for _, key := range []string{aliceKey, bobKey} {
		c.rpc("SendMessage", withWebhook("hello", webhook.URL+"/path-of-the-hook"), "X-API-Key", key).expect(t, 200)
	}
	secret := regexp.MustCompile(`a2a_callback=(\w+)`).FindStringSubmatch(a.last().body)[1]
	c.awaitLog("event=notification_not_delivered")
	eventually(t, "all to wait", func() bool { return c.sum("waiting_notifications", "") == 8 })
	c.reload(sites)
	c.adminCall("GET", "/a2a/notifications?scheme=partners&caller=alice", "").expect(t, 200, `"notifications":4`, "502", `"endpoint":"`+webhook.URL+`"`)

	c.adminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").expect(t, 200)
	if got := c.adminCall("GET", "/a2a/notifications?scheme=partners&caller=alice", ""); got.body != "[]\n" || c.sum("notifications_total", "ended") != 4 {
		t.Errorf("got %v", got)
	}
	testkit.Replace(t, keys, "alice "+aliceKey+"\nbob "+bobKey+" not_after=2020-01-01\n")
	c.adminCall("POST", "/a2a/refresh", "").expect(t, 200)
	eventually(t, "bob's to end", func() bool { return c.sum("notifications_total", "ended") == 8 })
	if log := c.Log.String(); strings.Contains(log, secret) || strings.Contains(log, "of-the-hook") || c.sum("notifications_total", "delivered") > 0 {
		t.Errorf("a secret is in the log, or a notification has arrived:\n%s", log)
	}
}

func TestWebhookOptions(t *testing.T) {
	t.Parallel()
	a, webhook, proxy, c := goAgent(t), testkit.NewWebhook(t), testkit.NewWebhook(t), newCaddy(t)
	with := func(options string) string { return site(a.address, "card http://"+a.address+partners+options) }

	// A config that the agent holds from before stays its own.
	c.start(with("webhooks {\nallow 127.0.0.1\nrelay off\n}"))
	task, _ := c.rpc("SendMessage", withWebhook("wait", webhook.URL+"/direct")).ids()
	if got := webhook.Await(t, "/direct", 1)[0]; got.Claims() != nil || !strings.Contains(a.last().body, "token-of-the-hook") {
		t.Errorf("got %v", got)
	}
	inside := testkit.FreeAddress(t)
	c.reload(strings.Replace(with("public_url https://agent.test\nname "+c.url+"\nwebhooks {\nallow partner.test\ncallback_url http://"+inside+"/\nproxy "+proxy.URL+"\n}"),
		"http://ADDRESS {", "http://ADDRESS, http://"+inside+" {", 1))
	listed := c.rpc("ListTaskPushNotificationConfigs", `{"taskId":"`+task+`"}`).expect(t, 200, "/direct", "token-of-the-hook")
	id := regexp.MustCompile(`"id":"([^"]+)"`).FindStringSubmatch(listed.body)[1]
	c.rpc("DeleteTaskPushNotificationConfig", `{"taskId":"`+task+`","id":"`+id+`"}`).expect(t, 200)
	if got := c.rpc("ListTaskPushNotificationConfigs", `{"taskId":"`+task+`"}`); strings.Contains(got.body, "/direct") {
		t.Errorf("got %v", got)
	}
	c.rpc("SendMessage", withWebhook("hello", "http://partner.test/proxied")).expect(t, 200)
	if got := proxy.Await(t, "/proxied", 4)[0]; got.Claims()["iss"] != "https://agent.test" || !strings.Contains(a.last().body, inside+"/_a2a/callback") {
		t.Errorf("got %v for %s", got, a.last().body)
	}

	c.reload(with("webhooks off"))
	c.rpc("SendMessage", withWebhook("hello", "http://"+c.admin+"/stop")).expect(t, 200)
	c.awaitLog("event=notification_not_delivered", "error~admin API")
	c.send().expect(t, 200, "COMPLETED")

	for options, want := range map[string]string{
		"webhooks {\nrelay off\nretry_for 1h\n}": "no effect", "webhooks {\ncallback_url gateway:8080\n}": "callback_url: expected", "webhooks {\nproxy squid:3128\n}": "socks5://",
		"files /": "plain path", "files files": "plain path", "files /a/../b": "plain path", "files /_a2a": "plain path", "files /files/* /out/": "",
	} {
		if got := c.validate(with(options)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q", options, got)
		}
	}
}

func TestAnAgentThatCannotCallBackIsReported(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+"webhooks {\nallow 127.0.0.1\ncallback_url http://"+testkit.FreeAddress(t)+"\n}")
	c.rpc("SendMessage", strings.Replace(withWebhook("hello", unusedWebhook(t)), "true", "false", 1)).expect(t, 200, "COMPLETED")
	c.awaitLog("event=no_callback")
}

// Each check in the manual takes a real notification, and refuses it with another body.
func TestTheManualsChecksOfASignatureWork(t *testing.T) {
	t.Parallel()
	needNode(t)
	webhook, c := testkit.NewWebhook(t), front(t, goAgent(t).address, partners+onLoopback)
	c.rpc("SendMessage", withWebhook("hello", webhook.URL+"/hook")).expect(t, 200)
	n := webhook.Await(t, "/hook", 1)[0]
	code := func(language string) string {
		block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(read(t, "../docs/notifications.md"))[1]
		return strings.NewReplacer("https://agent.example.com", c.url, "https://partner.example", webhook.URL).Replace(block)
	}
	program := filepath.Join(t.TempDir(), "check")
	output(t, ".", nil, "go", "build", "-o", program, testkit.WriteFile(t, "main.go", strings.Replace(code("go"), `"errors"`, `"encoding/json"; "errors"; "os"`, 1)+`
		func main() {
			var keys jose.JSONWebKeySet
			_ = json.Unmarshal([]byte(os.Args[3]), &keys)
			if _, err := verify(keys, os.Args[1], []byte(os.Args[2])); err != nil {
				os.Exit(1)
			}
		}`))
	for _, command := range [][]string{{program}, {"node", "--input-type=module", "-e", code("js") + "await verify(process.argv[1], process.argv[2]);"}} {
		for body, isGood := range map[string]bool{n.Body: true, n.Body + " ": false} {
			cmd := exec.Command(command[0], append(command[1:], n.Header.Get("X-A2A-Signature"), body, c.get("/.well-known/jwks.json").body)...)
			cmd.Dir = "js"
			if printed, err := cmd.CombinedOutput(); (err == nil) != isGood {
				t.Errorf("%s: got %v for %q\n%s", command[0], err, body, printed)
			}
		}
	}
}

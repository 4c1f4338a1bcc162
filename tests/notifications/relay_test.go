package notifications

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

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func check(s Subscription, t *testing.T, webhook *testkit.Webhook) {
	last := s.States[len(s.States)-1]
	Eventually(t, s.Path+" to be told "+string(last), func() bool {
		states, _ := s.Told(t, webhook.Taken(s.Path))
		return slices.Contains(states, last)
	})
	states, hasArtifact := s.Told(t, webhook.Taken(s.Path))
	if !slices.Equal(states[max(0, len(states)-len(s.States)):], s.States) || last == a2a.TaskStateCompleted && !hasArtifact {
		t.Errorf("%s was told %v, and of an artifact: %t", s.Path, states, hasArtifact)
	}
	var keys jose.JSONWebKeySet
	Do(HTTPClient, NewRequest(t.Context(), "GET", s.Gateway+"/.well-known/jwks.json", "")).Decode(t, &keys)
	for _, n := range webhook.Taken(s.Path) {
		signature, err := jose.ParseSignedCompact(n.Header.Get("X-A2A-Signature"), []jose.SignatureAlgorithm{jose.ES256})
		Must(t, err)
		_, err = signature.Verify(keys)
		claims := n.Claims()
		if err != nil || claims["taskId"] != string(s.Task) || claims["aud"] != webhook.URL+s.Path || claims["request_body_sha256"] != fmt.Sprintf("%x", sha256.Sum256([]byte(n.Body))) ||
			n.Header.Get("X-A2A-Notification-Token") != "token" || n.Header.Get("Authorization") != "Bearer credentials" {
			t.Errorf("%s got %v with %v (%v)", s.Path, n.Header, claims, err)
		}
	}
}

// subscribe sets a config inside a send, and another on a task that is then cancelled.
func subscribe(c Client, gateway, webhook, path string) []Subscription {
	config := func(suffix string) *a2a.PushConfig {
		return &a2a.PushConfig{ID: "c", URL: webhook + path + suffix, Token: "token", Auth: &a2a.PushAuthInfo{Scheme: "Bearer", Credentials: "credentials"}}
	}
	inline, waiting := Message("hello"), Message("wait")
	inline.Config.PushConfig, waiting.Config.ReturnImmediately = config("/send"), true
	done, running := Result[*a2a.Task](c, p.SendMessage, inline), Result[*a2a.Task](c, p.SendMessage, waiting)
	apart := config("/set")
	apart.TaskID = running.ID
	got := []*a2a.PushConfig{Result[*a2a.PushConfig](c, p.CreatePushConfig, apart), Result[*a2a.PushConfig](c, p.GetPushConfig, &a2a.GetTaskPushConfigRequest{TaskID: running.ID, ID: "c"})}
	for _, own := range append(got, Result[[]*a2a.PushConfig](c, p.ListPushConfigs, &a2a.ListTaskPushConfigRequest{TaskID: running.ID})...) {
		if own.URL != apart.URL || own.Token != "token" || own.Auth.Credentials != "credentials" {
			c.T.Errorf("the client sees %s", ToJSON(own))
		}
	}
	Result[*a2a.Task](c, p.CancelTask, &a2a.CancelTaskRequest{ID: running.ID})
	return []Subscription{
		{Gateway: gateway, Path: path + "/send", Version: c.Version, Task: done.ID, States: []a2a.TaskState{a2a.TaskStateWorking, a2a.TaskStateCompleted}},
		{Gateway: gateway, Path: path + "/set", Version: c.Version, Task: running.ID, States: []a2a.TaskState{a2a.TaskStateCanceled}},
	}
}

// sum adds up the series of a metric that have some text in their labels.
func sum(c *Caddy, name, label string) (sum float64) {
	for line := range strings.Lines(c.AdminCall("GET", "/metrics", "").Body) {
		var value float64
		if labels, number, _ := strings.Cut(line, "} "); strings.HasPrefix(line, "caddy_a2a_"+name+"{") && strings.Contains(labels, label) && json.Unmarshal([]byte(number), &value) == nil {
			sum += value
		}
	}
	return sum
}

func TestEveryClientGetsEveryNotificationThroughAnOutageAndACrash(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	bridgedClients := slices.Concat(Clients1, BothSDKs(p.V03, p.JSONRPC))
	agents := []struct {
		name, address, options string
		clients                []Kind
	}{
		{"go", GoAgent(t).Address, "bridge", bridgedClients},
		{"go-native", GoAgent(t).Address, BothVersions, slices.DeleteFunc(slices.Clone(Clients03), func(k Kind) bool { return k == WithoutPushConfigs })},
		{"go03", GoAgent03(t).Address, "bridge", bridgedClients},
		{"js", JSAgent(t, "1.0", "JSONRPC"), "bridge", bridgedClients},
		{"js03", JSAgent(t, "0.3", "JSONRPC"), "bridge", bridgedClients},
	}
	EachStore(t, func(t *testing.T, store string) {
		webhook, sites, urls := testkit.NewWebhook(t), "", []string{}
		webhook.Fail(http.StatusServiceUnavailable)
		for i, a := range agents {
			address := "ADDRESS"
			if i > 0 {
				address = testkit.FreeAddress(t)
			}
			sites, urls = sites+strings.ReplaceAll(Site(a.address, "card http://"+a.address+Partners+OnLoopback+store+a.options), "ADDRESS", address), append(urls, "http://"+address)
		}
		gateway := NewCaddy(t).Start(sites)
		urls[0] = gateway.URL
		var all []Subscription
		for i, a := range agents {
			EachClient(t, urls[i], a.clients, func(_ *testing.T, c Client) {
				all = append(all, subscribe(c, urls[i], webhook.URL, "/"+a.name+"/"+regexp.MustCompile(`\W`).ReplaceAllString(c.String(), "-"))...)
			})
		}
		// The JavaScript agents post after they have answered, and none posts twice.
		accepted := 0.0
		Eventually(t, "the agents to have posted all", func() bool {
			before := accepted
			time.Sleep(time.Second)
			accepted = sum(gateway, "requests_total", `operation="Notification",outcome="ok"`)
			return accepted == before && sum(gateway, "waiting_notifications", "") == accepted
		})
		if refused := sum(gateway, "requests_total", `operation="Notification"`) - accepted; refused > 0 || sum(gateway, "notifications_total", "failed") == 0 {
			t.Errorf("%v callbacks were refused, or no try has failed", refused)
		}

		gateway.Signal(os.Kill)
		gateway.Start(sites)
		webhook.Script(nil)
		for _, s := range all {
			check(s, t, webhook)
		}
		Eventually(t, "every notification to arrive", func() bool {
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
	a, webhook := GoAgent(t), testkit.NewWebhook(t)
	first, second := NewCaddy(t), NewCaddy(t)
	second.Home = first.Home
	sites := Site(a.Address, "card http://"+a.Address+Partners+OnLoopback+"name a\nstore redis://"+testkit.StartRedis(t).Address)
	first.Start(sites)
	second.Start(sites)
	webhook.Hang()
	first.RPC("SendMessage", WithWebhook("hello", webhook.URL+"/hook")).Expect(t, 200)
	Eventually(t, "all to wait", func() bool { return sum(second, "waiting_notifications", "") == 4 })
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
	a, webhook, c := GoAgent(t), testkit.NewWebhook(t), NewCaddy(t)
	c.Global = "debug"
	keys := WriteFile(t, "alice "+AliceKey+"\nbob "+BobKey+"\n")
	sites := strings.Replace(Site(a.Address, "card http://"+a.Address+OnLoopback+"api_key partners {\nkeys_file "+keys+"\n}"), "a2a {", "log\na2a {", 1)
	c.Start(sites).AwaitLog("event=callback_url_private")
	webhook.Fail(http.StatusBadGateway)
	for _, key := range []string{AliceKey, BobKey} {
		c.RPC("SendMessage", WithWebhook("hello", webhook.URL+"/path-of-the-hook"), "X-API-Key", key).Expect(t, 200)
	}
	secret := regexp.MustCompile(`a2a_callback=(\w+)`).FindStringSubmatch(a.Last().Body)[1]
	c.AwaitLog("event=notification_not_delivered")
	Eventually(t, "all to wait", func() bool { return sum(c, "waiting_notifications", "") == 8 })
	c.Reload(sites)
	c.AdminCall("GET", "/a2a/notifications?scheme=partners&caller=alice", "").Expect(t, 200, `"notifications":4`, "502", `"endpoint":"`+webhook.URL+`"`)

	c.AdminCall("POST", "/a2a/forget?scheme=partners&caller=alice", "").Expect(t, 200)
	if got := c.AdminCall("GET", "/a2a/notifications?scheme=partners&caller=alice", ""); got.Body != "[]\n" || sum(c, "notifications_total", "ended") != 4 {
		t.Errorf("got %v", got)
	}
	testkit.Replace(t, keys, "alice "+AliceKey+"\nbob "+BobKey+" not_after=2020-01-01\n")
	c.AdminCall("POST", "/a2a/refresh", "").Expect(t, 200)
	Eventually(t, "bob's to end", func() bool { return sum(c, "notifications_total", "ended") == 8 })
	if log := c.Log.String(); strings.Contains(log, secret) || strings.Contains(log, "of-the-hook") || sum(c, "notifications_total", "delivered") > 0 {
		t.Errorf("a secret is in the log, or a notification has arrived:\n%s", log)
	}
}

func TestWebhookOptions(t *testing.T) {
	t.Parallel()
	a, webhook, proxy, c := GoAgent(t), testkit.NewWebhook(t), testkit.NewWebhook(t), NewCaddy(t)
	with := func(options string) string { return Site(a.Address, "card http://"+a.Address+Partners+options) }

	// A config that the agent holds from before stays its own.
	c.Start(with("webhooks {\nallow 127.0.0.1\nrelay off\n}"))
	task, _ := c.RPC("SendMessage", WithWebhook("wait", webhook.URL+"/direct")).IDs()
	if got := webhook.Await(t, "/direct", 1)[0]; got.Claims() != nil || !strings.Contains(a.Last().Body, "token-of-the-hook") {
		t.Errorf("got %v", got)
	}
	inside := testkit.FreeAddress(t)
	c.Reload(strings.Replace(with("public_url https://agent.test\nname "+c.URL+"\nwebhooks {\nallow partner.test\ncallback_url http://"+inside+"/\nproxy "+proxy.URL+"\n}"),
		"http://ADDRESS {", "http://ADDRESS, http://"+inside+" {", 1))
	listed := c.RPC("ListTaskPushNotificationConfigs", `{"taskId":"`+task+`"}`).Expect(t, 200, "/direct", "token-of-the-hook")
	id := regexp.MustCompile(`"id":"([^"]+)"`).FindStringSubmatch(listed.Body)[1]
	c.RPC("DeleteTaskPushNotificationConfig", `{"taskId":"`+task+`","id":"`+id+`"}`).Expect(t, 200)
	if got := c.RPC("ListTaskPushNotificationConfigs", `{"taskId":"`+task+`"}`); strings.Contains(got.Body, "/direct") {
		t.Errorf("got %v", got)
	}
	c.RPC("SendMessage", WithWebhook("hello", "http://partner.test/proxied")).Expect(t, 200)
	if got := proxy.Await(t, "/proxied", 4)[0]; got.Claims()["iss"] != "https://agent.test" || !strings.Contains(a.Last().Body, inside+"/_a2a/callback") {
		t.Errorf("got %v for %s", got, a.Last().Body)
	}

	c.Reload(with("webhooks off"))
	c.RPC("SendMessage", WithWebhook("hello", "http://"+c.Admin+"/stop")).Expect(t, 200)
	c.AwaitLog("event=notification_not_delivered", "error~admin API")
	c.Send().Expect(t, 200, "COMPLETED")

	for options, want := range map[string]string{
		"webhooks {\nrelay off\nretry_for 1h\n}": "no effect", "webhooks {\ncallback_url gateway:8080\n}": "callback_url: expected", "webhooks {\nproxy squid:3128\n}": "socks5://",
		"files /": "plain path", "files files": "plain path", "files /a/../b": "plain path", "files /_a2a": "plain path", "files /files/* /out/": "",
	} {
		if got := c.Validate(with(options)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %q", options, got)
		}
	}
}

func TestAnAgentThatCannotCallBackIsReported(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+"webhooks {\nallow 127.0.0.1\ncallback_url http://"+testkit.FreeAddress(t)+"\n}")
	c.RPC("SendMessage", strings.Replace(WithWebhook("hello", UnusedWebhook(t)), "true", "false", 1)).Expect(t, 200, "COMPLETED")
	c.AwaitLog("event=no_callback")
}

// Each check in the manual takes a real notification, and refuses it with another body.
func TestTheManualsChecksOfASignatureWork(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	NeedNode(t)
	webhook, c := testkit.NewWebhook(t), Front(t, GoAgent(t).Address, Partners+OnLoopback)
	c.RPC("SendMessage", WithWebhook("hello", webhook.URL+"/hook")).Expect(t, 200)
	n := webhook.Await(t, "/hook", 1)[0]
	code := func(language string) string {
		block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(Read(t, "docs/notifications.md"))[1]
		return strings.NewReplacer("https://agent.example.com", c.URL, "https://partner.example", webhook.URL).Replace(block)
	}
	program := filepath.Join(t.TempDir(), "check")
	Output(t, ".", nil, "go", "build", "-o", program, testkit.WriteFile(t, "main.go", strings.Replace(code("go"), `"errors"`, `"encoding/json"; "errors"; "os"`, 1)+`
		func main() {
			var keys jose.JSONWebKeySet
			_ = json.Unmarshal([]byte(os.Args[3]), &keys)
			if _, err := verify(keys, os.Args[1], []byte(os.Args[2])); err != nil {
				os.Exit(1)
			}
		}`))
	for _, command := range [][]string{{program}, {"node", "--input-type=module", "-e", code("js") + "await verify(process.argv[1], process.argv[2]);"}} {
		for body, isGood := range map[string]bool{n.Body: true, n.Body + " ": false} {
			cmd := exec.Command(command[0], append(command[1:], n.Header.Get("X-A2A-Signature"), body, c.Get("/.well-known/jwks.json").Body)...)
			cmd.Dir = "tests/js"
			if printed, err := cmd.CombinedOutput(); (err == nil) != isGood {
				t.Errorf("%s: got %v for %q\n%s", command[0], err, body, printed)
			}
		}
	}
}

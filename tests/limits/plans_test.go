package limits

import (
	"net/http"
	"os"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestPlans(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a, issuer, first := GoAgent(t), testkit.NewIssuer(t), NewCaddy(t)
		options := "card http://" + a.Address + "\nname a" + Partners + OIDCBlock("idp", issuer, "") + store + `
			basic staff {
				user ann ` + first.Hash("password", "--bcrypt-cost", "4") + `
			}
			rate_limit 2 1h SendMessage
			rate_limit 1 1h SendMessage {
				caller idp carol
			}
			rate_limit 4 1h SendMessage {
				scope gold admin
				caller staff ann
			}
			rate_limit 9 1h SendMessage {
				scope gold
			}
			rate_limit 1 1h ListTasks
			rate_limit 1000 1h SendStreamingMessage
			max_streams 1
			max_streams 2 {
				scope admin
			}`
		gateways := [2]*Caddy{first.Start(Site(a.Address, options)), first}
		if strings.Contains(store, "redis") {
			gateways[1] = NewCaddy(t).Start(Site(a.Address, options))
		}
		first.AwaitLog("event=limit_never_applies", "number=4")
		token := func(name, scope string) []string {
			return Bearer(issuer.Token(t, testkit.Claims{"sub": name, "scope": scope}))
		}
		for name, test := range map[string]struct {
			headers        []string
			sends, streams int
		}{
			"no plan":                     {[]string{"X-API-Key", BobKey}, 2, 1},
			"a key's scope":               {nil, 4, 2},
			"a token's scope":             {token("dave", "gold"), 4, 1},
			"a user by name":              {BasicAuth("ann", "password"), 4, 1},
			"that name in another scheme": {token("ann", ""), 2, 1},
			"the first of two, and lower": {token("carol", "gold"), 1, 1},
		} {
			t.Run(name, func(t *testing.T) {
				for i := range test.sends {
					gateways[i%2].Send(test.headers...).Expect(t, 200, "COMPLETED")
				}
				var open Stream
				for range test.streams {
					open = first.Wait(test.headers...)
				}
				first.RPC("ListTasks", "{}", test.headers...).Expect(t, 200, "tasks")
				streamed := func() Answer { return gateways[1].Call("POST", "/rest/message:stream", Hello, test.headers...) }
				a.Untouched(t, func() {
					gateways[1].Send(test.headers...).Expect(t, 429, "rate limit")
					gateways[1].RPC("ListTasks", "{}", test.headers...).Expect(t, 429)
					streamed().Expect(t, 429, "streams open")
				})
				open.Close()
				Eventually(t, "room for a stream", func() bool { return streamed().Status == http.StatusOK })
			})
		}
	})
}

func TestPlansRefuseWhatCannotBeCounted(t *testing.T) {
	t.Parallel()
	a, redis := GoAgent(t), testkit.StartRedis(t)
	c := Front(t, a.Address, Partners+Unisolated+"store redis://"+redis.Address+"\nmax_streams 5 {\ncaller partners alice\n}")
	redis.Signal(os.Kill)
	a.Untouched(t, func() { c.Call("POST", "/rest/message:stream", Hello).Expect(t, 503, "limit on streams") })
	c.Wait("X-API-Key", BobKey)
	if c.Status().OpenStreams != 1 {
		t.Errorf("got %+v", c.Status())
	}
	if got := c.Validate(Site(a.Address, "card http://"+a.Address+Partners+"rate_limit 1 1m {\ncaller alice bob\n}")); !strings.Contains(got, "`caller alice` names no scheme") {
		t.Errorf("got %q", got)
	}
}

func TestScopesOfOtherOperations(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, AllowHook+Unisolated+`
		api_key partners {
			key alice {env.ALICE_KEY} write
			key bob {env.BOB_KEY} read
		}
		extension_method Ping
		operation SendMessage {
			scopes write
		}
		operation * {
			scopes read
		}`)
	task, _ := c.Send().Expect(t, 200, "COMPLETED").IDs()
	c.Call("POST", "/rest/message:stream", Hello).Expect(t, 200, "COMPLETED")
	c.GetTask(task, "X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		for method, params := range map[string]string{
			"GetTask": `{"id":"` + task + `"}`, "ListTasks": "{}", "Ping": "{}",
			"SendMessage": SendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+Hook+`"}}`),
		} {
			c.RPC(method, params).Expect(t, 403, "lacks read")
		}
		c.Call("POST", "/rest/message:stream", Hello, "X-API-Key", BobKey).Expect(t, 403, "lacks write")
	})
}

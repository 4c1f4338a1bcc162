package tests

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestPlans(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a, issuer, first := goAgent(t), testkit.NewIssuer(t), newCaddy(t)
		options := "card http://" + a.address + "\nname a" + partners + oidcBlock("idp", issuer, "") + store + `
			basic staff {
				user ann ` + first.hash("password", "--bcrypt-cost", "4") + `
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
		gateways := [2]*caddy{first.start(site(a.address, options)), first}
		if strings.Contains(store, "redis") {
			gateways[1] = newCaddy(t).start(site(a.address, options))
		}
		first.awaitLog("event=limit_never_applies", "msg~number 4")
		token := func(name, scope string) []string {
			return bearer(issuer.Token(t, testkit.Claims{"sub": name, "scope": scope}))
		}
		for name, test := range map[string]struct {
			headers        []string
			sends, streams int
		}{
			"no plan":                     {[]string{"X-API-Key", bobKey}, 2, 1},
			"a key's scope":               {nil, 4, 2},
			"a token's scope":             {token("dave", "gold"), 4, 1},
			"a user by name":              {basicAuth("ann", "password"), 4, 1},
			"that name in another scheme": {token("ann", ""), 2, 1},
			"the first of two, and lower": {token("carol", "gold"), 1, 1},
		} {
			t.Run(name, func(t *testing.T) {
				for i := range test.sends {
					gateways[i%2].send(test.headers...).expect(t, 200, "COMPLETED")
				}
				var open stream
				for range test.streams {
					open = first.wait(test.headers...)
				}
				first.rpc("ListTasks", "{}", test.headers...).expect(t, 200, "tasks")
				streamed := func() answer { return gateways[1].call("POST", "/rest/message:stream", hello, test.headers...) }
				a.untouched(t, func() {
					gateways[1].send(test.headers...).expect(t, 429, "rate limit")
					gateways[1].rpc("ListTasks", "{}", test.headers...).expect(t, 429)
					streamed().expect(t, 429, "streams open")
				})
				open.close()
				eventually(t, "room for a stream", func() bool { return streamed().status == http.StatusOK })
			})
		}
	})
}

func TestPlansRefuseWhatCannotBeCounted(t *testing.T) {
	t.Parallel()
	a, redis := goAgent(t), testkit.StartRedis(t)
	c := front(t, a.address, partners+unisolated+"store redis://"+redis.Address+"\nmax_streams 5 {\ncaller partners alice\n}")
	redis.Signal(os.Kill)
	a.untouched(t, func() { c.call("POST", "/rest/message:stream", hello).expect(t, 503, "limit on streams") })
	c.wait("X-API-Key", bobKey)
	if c.status().OpenStreams != 1 {
		t.Errorf("got %+v", c.status())
	}
	if got := c.validate(site(a.address, "card http://"+a.address+partners+"rate_limit 1 1m {\ncaller alice bob\n}")); !strings.Contains(got, "`caller alice` names no scheme") {
		t.Errorf("got %q", got)
	}
}

func TestScopesOfOtherOperations(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, allowHook+unisolated+`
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
	task, _ := c.send().expect(t, 200, "COMPLETED").ids()
	c.call("POST", "/rest/message:stream", hello).expect(t, 200, "COMPLETED")
	c.getTask(task, "X-API-Key", bobKey).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		for method, params := range map[string]string{
			"GetTask": `{"id":"` + task + `"}`, "ListTasks": "{}", "Ping": "{}",
			"SendMessage": sendParams("hello", "", `,"configuration":{"taskPushNotificationConfig":{"url":"`+hook+`"}}`),
		} {
			c.rpc(method, params).expect(t, 403, "lacks read")
		}
		c.call("POST", "/rest/message:stream", hello, "X-API-Key", bobKey).expect(t, 403, "lacks write")
	})
}

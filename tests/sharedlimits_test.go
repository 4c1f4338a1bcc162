package tests

import (
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// threeAgents are at /a, /b and /c, with the same options but for some more at /c.
func threeAgents(t *testing.T, a *agent, ofTwo, ofThird string) string {
	return "http://ADDRESS {\n" + listed(t, a, "a", nil, partners+ofTwo) + listed(t, a, "b", nil, partners+ofTwo) + listed(t, a, "c", nil, partners+ofThird) + "}"
}

func (c *caddy) sendTo(prefix string, headers ...string) answer {
	return c.call("POST", prefix+"/rpc", rpcBody("SendMessage", hello), headers...)
}

func TestSharedLimits(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		a := goAgent(t)
		const own = "\nrate_limit 2 2h\n"
		sites := threeAgents(t, a, store+own+"rate_limit 3 1h {\nshared calls\n}", store+"\nrate_limit 3 1h")
		c := newCaddy(t).start(sites)
		c.sendTo("/a").expect(t, 200, "COMPLETED")
		c.sendTo("/a").expect(t, 200, "COMPLETED")
		// What the agent's own limit refuses does not count towards the shared one.
		a.untouched(t, func() { c.sendTo("/a").expect(t, 429) })
		c.reload(sites)
		c.sendTo("/b").expect(t, 200, "COMPLETED")
		a.untouched(t, func() { c.sendTo("/b").expect(t, 429) })
		c.sendTo("/b", "X-API-Key", bobKey).expect(t, 200, "COMPLETED")
		c.sendTo("/c").expect(t, 200, "COMPLETED")

		for _, option := range []string{"max_streams", "max_calls"} {
			sites = threeAgents(t, a, store+"\n"+option+" 1 {\nshared open\n}", store+"\n"+option+" 1")
			c.reload(sites)
			others := []*caddy{c}
			if strings.Contains(store, "redis") {
				others = append(others, newCaddy(t).start(sites))
			}
			stream := c.open("/a/rest/message:stream", sendParams("wait", "", ""))
			for _, other := range others {
				a.untouched(t, func() { other.call("POST", "/b/rest/message:stream", hello).expect(t, 429, "others together") })
			}
			c.call("POST", "/c/rest/message:stream", hello).expect(t, 200, "COMPLETED")
			if first, second := c.metric(`caddy_a2a_open_streams{agent="`+c.url+`/a"}`), c.metric(`caddy_a2a_open_streams{agent="`+c.url+`/b"}`); first != 1 || second != 0 {
				t.Errorf("the agents have %v and %v streams", first, second)
			}
			stream.close()
			eventually(t, "room at the other agent", func() bool { return c.call("POST", "/b/rest/message:stream", hello).status == 200 })
		}
	})
}

func TestASharedLimitThatWouldCountApartIsRefused(t *testing.T) {
	t.Parallel()
	a, c := newAgent(t), newCaddy(t)
	const limit = "rate_limit 3 1h {\nshared calls\n}\n"
	for other, want := range map[string]string{
		"rate_limit 9 1h {\nshared calls\n}":               "",
		"rate_limit 3 1m {\nshared calls\n}":               "the same window and operations",
		"rate_limit 3 1h GetTask {\nshared calls\n}":       "the same window and operations",
		limit + "store redis://" + testkit.FreeAddress(t):  "do not count in the same place",
		"max_calls 5\nmax_calls 3 {\nshared calls\n}":      "given twice",
		"max_calls 5 {\nshared calls\n}\nmax_streams 1\n ": "",
	} {
		if got := c.validate(threeAgents(t, a, limit, other)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("beside %q: %s", other, got)
		}
	}
}

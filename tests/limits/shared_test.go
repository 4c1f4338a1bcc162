package limits

import (
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// threeAgents are at /a, /b and /c, with the same options but for some more at /c.
func threeAgents(t *testing.T, a *Agent, ofTwo, ofThird string) string {
	return "http://ADDRESS {\n" + Listed(t, a, "a", nil, Partners+ofTwo) + Listed(t, a, "b", nil, Partners+ofTwo) + Listed(t, a, "c", nil, Partners+ofThird) + "}"
}

func TestSharedLimits(t *testing.T) {
	t.Parallel()
	EachStore(t, func(t *testing.T, store string) {
		a := GoAgent(t)
		const own = "\nrate_limit 2 2h\n"
		sites := threeAgents(t, a, store+own+"rate_limit 3 1h {\nshared calls\n}", store+"\nrate_limit 3 1h")
		c := NewCaddy(t).Start(sites)
		c.SendTo("/a").Expect(t, 200, "COMPLETED")
		c.SendTo("/a").Expect(t, 200, "COMPLETED")
		// What the agent's own limit refuses does not count towards the shared one.
		a.Untouched(t, func() { c.SendTo("/a").Expect(t, 429) })
		c.Reload(sites)
		c.SendTo("/b").Expect(t, 200, "COMPLETED")
		a.Untouched(t, func() { c.SendTo("/b").Expect(t, 429) })
		c.SendTo("/b", "X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
		c.SendTo("/c").Expect(t, 200, "COMPLETED")

		for _, option := range []string{"max_streams", "max_calls"} {
			sites = threeAgents(t, a, store+"\n"+option+" 1 {\nshared open\n}", store+"\n"+option+" 1")
			c.Reload(sites)
			others := []*Caddy{c}
			if strings.Contains(store, "redis") {
				others = append(others, NewCaddy(t).Start(sites))
			}
			stream := c.Open("/a/rest/message:stream", SendParams("wait", "", ""))
			for _, other := range others {
				a.Untouched(t, func() { other.Call("POST", "/b/rest/message:stream", Hello).Expect(t, 429, "others together") })
			}
			c.Call("POST", "/c/rest/message:stream", Hello).Expect(t, 200, "COMPLETED")
			if first, second := c.Metric(`caddy_a2a_open_streams{agent="`+c.URL+`/a"}`), c.Metric(`caddy_a2a_open_streams{agent="`+c.URL+`/b"}`); first != 1 || second != 0 {
				t.Errorf("the agents have %v and %v streams", first, second)
			}
			stream.Close()
			Eventually(t, "room at the other agent", func() bool { return c.Call("POST", "/b/rest/message:stream", Hello).Status == 200 })
		}
	})
}

func TestASharedLimitThatWouldCountApartIsRefused(t *testing.T) {
	t.Parallel()
	a, c := NewAgent(t), NewCaddy(t)
	const limit = "rate_limit 3 1h {\nshared calls\n}\n"
	for other, want := range map[string]string{
		"rate_limit 9 1h {\nshared calls\n}":               "",
		"rate_limit 3 1m {\nshared calls\n}":               "the same window and operations",
		"rate_limit 3 1h GetTask {\nshared calls\n}":       "the same window and operations",
		limit + "store redis://" + testkit.FreeAddress(t):  "do not count in the same place",
		"max_calls 5\nmax_calls 3 {\nshared calls\n}":      "given twice",
		"max_calls 5 {\nshared calls\n}\nmax_streams 1\n ": "",
	} {
		if got := c.Validate(threeAgents(t, a, limit, other)); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("beside %q: %s", other, got)
		}
	}
}

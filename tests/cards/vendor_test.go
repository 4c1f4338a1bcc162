package cards

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

var movesMoney = Fields{"skills": []Fields{Skill("echo"), {"id": "pay", "name": "Moves money", "description": "Pays.", "tags": []string{"money"}}}}

func cardChanges(c *Caddy, outcome string) float64 {
	return c.Metric(`caddy_a2a_card_changes_total{agent="v",outcome="` + outcome + `"}`)
}

func TestEveryChangeOfACardIsLogged(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	sites := Site(a.Address, "card http://"+a.Address+" {\nrefresh 50ms\n}\nname v"+Partners)
	c.Start(sites)
	c.Reload(sites)
	a.SetCard(Fields{"signatures": []Fields{{"protected": "e30", "signature": "AA"}}})
	c.Refresh().Expect(t, 200)
	if cardChanges(c, "accepted") != 0 || c.Logged("event=card_changed") > 0 {
		t.Error("a start, a reload or a signature counts as a change")
	}

	a.SetCard(movesMoney)
	c.AwaitLog("event=card_changed", "field=skills[pay].name", `new="Moves money"`)
	c.Refresh().Expect(t, 200)
	if cardChanges(c, "accepted") != 1 || c.Logged("accepted=true", "digest="+c.DigestOf("http://"+a.Address)) == 0 {
		t.Errorf("%v changes are counted", cardChanges(c, "accepted"))
	}

	// Neither many fields nor a long text hide a change.
	padded := Fields{"description": strings.Repeat("Echoes. ", 500), "a": Fields{}}
	a.SetCard(padded)
	c.Refresh().Expect(t, 200)
	for i := range 500 {
		padded["a"].(Fields)[fmt.Sprint(i)] = i
	}
	padded["description"] = padded["description"].(string) + "Also pays."
	a.SetCard(padded)
	c.AwaitLog("event=card_changed", "new~Echoes. Also pays.")

	c.RPC("GetExtendedAgentCard", "{}").Expect(t, 200, "members")
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","result":`+a.CardWith(Fields{"skills": []Fields{Skill("extra")}})+`}`)
	})
	c.RPC("GetExtendedAgentCard", "{}").Expect(t, 200, "extra")
	c.AwaitLog("event=card_changed", "field=skills[extra].name", `new="extra"`)

	a.SetCard(movesMoney)
	c.Refresh().Expect(t, 200)
	c.Signal(os.Interrupt)
	a.SetCard(Fields{"version": "2", "documentationUrl": "https://docs.test/?key=Hunter2"})
	c.Start(sites)
	c.AwaitLog("event=card_changed", "field=skills[pay].name", `old="Moves money"`)
	c.AwaitLog("event=card_changed", "field=version", `old="1"`, `new="2"`)
	if strings.Contains(c.Log.String(), "Hunter2") {
		t.Error("the query of a URL is logged")
	}
}

func TestAPinnedCard(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	pinned := func(digest string) string {
		return Site(a.Address, "card http://"+a.Address+" {\npin "+digest+"\nrefresh 50ms\nmax_stale 2s\n}\nname v\nmcp"+Partners)
	}
	first := c.DigestOf("http://" + a.Address)
	c.ExpectCLI(Words("check", "http://"+a.Address), 0, "digest   "+first)
	c.Start(pinned(strings.ToUpper(first)))
	a.Untouched(t, func() { c.RPC("GetExtendedAgentCard", "{}").Expect(t, 200, "NOT_CONFIGURED") })

	// Neither signatures, nor the order of keys, nor the way in which it is saved are content.
	card := strings.Replace(a.CardWith(Fields{"version": nil}), "{", "\ufeff{\r\n \"version\": \"\\u0031\", \"signatures\": [{}],", 1)
	a.SetDocument(card)
	c.Refresh().Expect(t, 200)

	a.SetCard(movesMoney)
	second := c.DigestOf("http://" + a.Address)
	c.AdminCall("POST", "/a2a/refresh?accept=true", "").Expect(t, 502, "not the pinned one", second)
	c.AwaitLog("event=card_changed", "accepted=false", "digest="+second)
	c.AwaitLog("accepted=false", "field=skills[pay].name")
	Eventually(t, "calls to stop", func() bool { return c.Send().Status == 503 })
	c.Reload(strings.Replace(pinned(first), "refresh 50ms", "refresh 50ms\nheader X-Token rotated", 1))
	a.Untouched(t, func() {
		c.Send().Expect(t, 503, "its card has changed or cannot be read")
		c.Tool(AliceKey, "send_message", Fields{"message": "hello"}).Failed(t, "UNAVAILABLE", "stopped")
	})
	if status := c.Status(); status.Ready || !status.Card.Stale || cardChanges(c, "refused") != 1 || strings.Contains(c.Get(CardPath).Body, "Moves money") {
		t.Errorf("%v changes are refused, and the status is %+v", cardChanges(c, "refused"), status)
	}

	c.Reload(pinned(second))
	Eventually(t, "calls to go on", func() bool { return c.Send().Status == 200 })
	c.Get(CardPath).Expect(t, 200, "Moves money")

	file := WriteFile(t, a.CardWith(nil))
	for options, want := range map[string]string{
		"pin " + second: "not the pinned one", "pin abc": "the digest that `caddy a2a check` prints", "refresh 1m\nmax_stale 90s": "twice `refresh`",
	} {
		if got := c.Validate(Site(a.Address, "card "+file+" {\n"+options+"\n}"+Partners)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", options, got)
		}
	}
}

func TestHideCallers(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	const hidden = "hide_callers {\nkeep x-payment\n}\nagent_auth header X-Token ours\n"
	c := NewCaddy(t).Start("http://ADDRESS {\nlog\n" + Guard("card http://"+a.Address+Partners+BothVersions+hidden+"mcp\nfiles /files") + Proxy(a.Address) + "}")
	telling := Headers{
		"X-API-Key": AliceKey, "X-Request-Id": "alice-7", "X-Forwarded-For": "10.1.2.3", "Forwarded": "for=10.1.2.3", "X-Real-Ip": "10.1.2.3", "X-User": "alice",
		"Traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "Cookie": "who=alice", "X-Payment": "paid",
	}
	var asList []string
	for name, value := range telling {
		asList = append(asList, name, value)
	}
	check := func(t *testing.T, paid string) {
		t.Helper()
		got := a.Last().Header
		neutral := strings.Fields("A2a-Version Accept Accept-Encoding Content-Length Content-Type Grpc-Accept-Encoding Grpc-Timeout Te Via X-Payment X-Request-Id X-Token")
		others := slices.DeleteFunc(slices.Collect(maps.Keys(got)), func(name string) bool { return slices.Contains(neutral, name) })
		if len(others) > 0 || strings.Contains(fmt.Sprint(got), "alice") || got.Get("X-Payment") != paid || got.Get("X-Token") != "ours" {
			t.Errorf("the agent got %v", got)
		}
	}
	EachClient(t, c.URL, slices.Concat(Clients1, Clients03), func(t *testing.T, sdk Client) {
		Result[*a2a.Task](sdk.As(telling), p.SendMessage, Message("hello"))
		check(t, "paid")
	})
	c.CallShared("send_message", Fields{"message": "hello"}, asList...).Expect(t, 200, "completed")
	check(t, "paid")
	c.RPC("SendMessage", SendParams("steps", "", `,"configuration":{"returnImmediately":true}`), asList...).Expect(t, 200)
	c.RPC("ListTasks", "{}", asList...).Expect(t, 200)
	check(t, "paid")

	// The operator can still tell who has called, by the id that the agent has got. Callers stay apart.
	sent := c.Send(asList...)
	task, _ := sent.IDs()
	if id := a.Last().Header.Get("X-Request-Id"); id != sent.Header.Get("X-Request-Id") {
		t.Errorf("the agent got the id %s, and the client %v", id, sent.Header)
	}
	c.AwaitLog("caller=alice", "scheme=partners", "task_id="+task)
	a.Untouched(t, func() { c.RPC("GetTask", ByID(task), "X-API-Key", BobKey).Expect(t, 200, "TASK_NOT_FOUND") })

	for _, option := range []string{"forward_credentials", "identity_token", "webhooks {\nrelay off\n}"} {
		if got := c.Validate(Site(a.Address, "card http://"+a.Address+Partners+hidden+option)); !strings.Contains(got, "hide_callers: it keeps the callers from the agent, but") {
			t.Errorf("beside %s: %s", option, got)
		}
	}
}

package tests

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
)

var movesMoney = fields{"skills": []fields{skill("echo"), {"id": "pay", "name": "Moves money", "description": "Pays.", "tags": []string{"money"}}}}

func (c *caddy) digestOf(location string) string {
	stdout, _, _ := c.cli("check", "--json", location)
	return (*parse[[]struct{ Digest string }](c.t, []byte(stdout)))[0].Digest
}

func (c *caddy) cardChanges(outcome string) float64 {
	return c.metric(`caddy_a2a_card_changes_total{agent="v",outcome="` + outcome + `"}`)
}

func TestEveryChangeOfACardIsLogged(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	sites := site(a.address, "card http://"+a.address+" {\nrefresh 50ms\n}\nname v"+partners)
	c.start(sites)
	c.reload(sites)
	a.setCard(fields{"signatures": []fields{{"protected": "e30", "signature": "AA"}}})
	c.refresh().expect(t, 200)
	if c.cardChanges("accepted") != 0 || c.logged("event=card_changed") > 0 {
		t.Error("a start, a reload or a signature counts as a change")
	}

	a.setCard(movesMoney)
	c.awaitLog("event=card_changed", "field=skills[pay].name", `new="Moves money"`)
	c.refresh().expect(t, 200)
	if c.cardChanges("accepted") != 1 || c.logged("accepted=true", "digest="+c.digestOf("http://"+a.address)) == 0 {
		t.Errorf("%v changes are counted", c.cardChanges("accepted"))
	}

	// Neither many fields nor a long text hide a change.
	padded := fields{"description": strings.Repeat("Echoes. ", 500), "a": fields{}}
	a.setCard(padded)
	c.refresh().expect(t, 200)
	for i := range 500 {
		padded["a"].(fields)[fmt.Sprint(i)] = i
	}
	padded["description"] = padded["description"].(string) + "Also pays."
	a.setCard(padded)
	c.awaitLog("event=card_changed", "new~Echoes. Also pays.")

	c.rpc("GetExtendedAgentCard", "{}").expect(t, 200, "members")
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"jsonrpc":"2.0","id":"1","result":`+a.cardWith(fields{"skills": []fields{skill("extra")}})+`}`)
	})
	c.rpc("GetExtendedAgentCard", "{}").expect(t, 200, "extra")
	c.awaitLog("event=card_changed", "field=skills[extra].name", `new="extra"`)

	a.setCard(movesMoney)
	c.refresh().expect(t, 200)
	c.Signal(os.Interrupt)
	a.setCard(fields{"version": "2", "documentationUrl": "https://docs.test/?key=Hunter2"})
	c.start(sites)
	c.awaitLog("event=card_changed", "field=skills[pay].name", `old="Moves money"`)
	c.awaitLog("event=card_changed", "field=version", `old="1"`, `new="2"`)
	if strings.Contains(c.Log.String(), "Hunter2") {
		t.Error("the query of a URL is logged")
	}
}

func TestAPinnedCard(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	pinned := func(digest string) string {
		return site(a.address, "card http://"+a.address+" {\npin "+digest+"\nrefresh 50ms\nmax_stale 2s\n}\nname v\nmcp"+partners)
	}
	first := c.digestOf("http://" + a.address)
	c.expectCLI(words("check", "http://"+a.address), 0, "digest   "+first)
	c.start(pinned(strings.ToUpper(first)))
	a.untouched(t, func() { c.rpc("GetExtendedAgentCard", "{}").expect(t, 200, "NOT_CONFIGURED") })

	// Neither signatures, nor the order of keys, nor the way in which it is saved are content.
	card := strings.Replace(a.cardWith(fields{"version": nil}), "{", "\ufeff{\r\n \"version\": \"\\u0031\", \"signatures\": [{}],", 1)
	a.setDocument(card)
	c.refresh().expect(t, 200)

	a.setCard(movesMoney)
	second := c.digestOf("http://" + a.address)
	c.adminCall("POST", "/a2a/refresh?accept=true", "").expect(t, 502, "not the pinned one", second)
	c.awaitLog("event=card_changed", "accepted=false", "digest="+second)
	c.awaitLog("accepted=false", "field=skills[pay].name")
	eventually(t, "calls to stop", func() bool { return c.send().status == 503 })
	c.reload(strings.Replace(pinned(first), "refresh 50ms", "refresh 50ms\nheader X-Token rotated", 1))
	a.untouched(t, func() {
		c.send().expect(t, 503, "its card has changed or cannot be read")
		c.tool(aliceKey, "send_message", fields{"message": "hello"}).failed(t, "UNAVAILABLE", "stopped")
	})
	if status := c.status(); status.Ready || !status.Card.Stale || c.cardChanges("refused") != 1 || strings.Contains(c.get(cardPath).body, "Moves money") {
		t.Errorf("%v changes are refused, and the status is %+v", c.cardChanges("refused"), status)
	}

	c.reload(pinned(second))
	eventually(t, "calls to go on", func() bool { return c.send().status == 200 })
	c.get(cardPath).expect(t, 200, "Moves money")

	file := writeFile(t, a.cardWith(nil))
	for options, want := range map[string]string{
		"pin " + second: "not the pinned one", "pin abc": "the digest that `caddy a2a check` prints", "refresh 1m\nmax_stale 90s": "twice `refresh`",
	} {
		if got := c.validate(site(a.address, "card "+file+" {\n"+options+"\n}"+partners)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", options, got)
		}
	}
}

func TestHideCallers(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	const hidden = "hide_callers {\nkeep x-payment\n}\nagent_auth header X-Token ours\n"
	c := newCaddy(t).start("http://ADDRESS {\nlog\n" + guard("card http://"+a.address+partners+bothVersions+hidden+"mcp\nfiles /files") + proxy(a.address) + "}")
	telling := headers{
		"X-API-Key": aliceKey, "X-Request-Id": "alice-7", "X-Forwarded-For": "10.1.2.3", "Forwarded": "for=10.1.2.3", "X-Real-Ip": "10.1.2.3", "X-User": "alice",
		"Traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "Cookie": "who=alice", "X-Payment": "paid",
	}
	var asList []string
	for name, value := range telling {
		asList = append(asList, name, value)
	}
	check := func(t *testing.T, paid string) {
		t.Helper()
		got := a.last().Header
		neutral := strings.Fields("A2a-Version Accept Accept-Encoding Content-Length Content-Type Grpc-Accept-Encoding Grpc-Timeout Te Via X-Payment X-Request-Id X-Token")
		others := slices.DeleteFunc(slices.Collect(maps.Keys(got)), func(name string) bool { return slices.Contains(neutral, name) })
		if len(others) > 0 || strings.Contains(fmt.Sprint(got), "alice") || got.Get("X-Payment") != paid || got.Get("X-Token") != "ours" {
			t.Errorf("the agent got %v", got)
		}
	}
	eachClient(t, c.url, slices.Concat(clients1, clients03), func(t *testing.T, sdk client) {
		result[*a2a.Task](sdk.as(telling), p.SendMessage, message("hello"))
		check(t, "paid")
	})
	c.callShared("send_message", fields{"message": "hello"}, asList...).expect(t, 200, "completed")
	check(t, "paid")
	c.rpc("SendMessage", sendParams("steps", "", `,"configuration":{"returnImmediately":true}`), asList...).expect(t, 200)
	c.rpc("ListTasks", "{}", asList...).expect(t, 200)
	check(t, "paid")

	// The operator can still tell who has called, by the id that the agent has got. Callers stay apart.
	sent := c.send(asList...)
	task, _ := sent.ids()
	if id := a.last().Header.Get("X-Request-Id"); id != sent.header.Get("X-Request-Id") {
		t.Errorf("the agent got the id %s, and the client %v", id, sent.header)
	}
	c.awaitLog("caller=alice", "scheme=partners", "task_id="+task)
	a.untouched(t, func() { c.rpc("GetTask", byID(task), "X-API-Key", bobKey).expect(t, 200, "TASK_NOT_FOUND") })

	for _, option := range []string{"forward_credentials", "identity_token", "webhooks {\nrelay off\n}"} {
		if got := c.validate(site(a.address, "card http://"+a.address+partners+hidden+option)); !strings.Contains(got, "hide_callers: it keeps the callers from the agent, but") {
			t.Errorf("beside %s: %s", option, got)
		}
	}
}

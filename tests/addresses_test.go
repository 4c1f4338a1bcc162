package tests

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

// These tests are about where agents have their cards and endpoints, and clients look for them.

func TestTheAgentGetsItsPathAndQueryAsWritten(t *testing.T) {
	t.Parallel()
	const path, query = "/runtimes/arn%3Aaws%3Ax%2Fdemo/invocations", "qualifier=DEFAULT&b=%2f+x&a"
	a := goAgent(t)
	a.setCard(fields{"supportedInterfaces": []fields{a.at("JSONRPC", path+"?"+query), a.at("HTTP+JSON", path+"?"+query)}})
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":7,"error":{"code":-32001}}`)
	})
	c := front(t, a.address, partners+unisolated+"bridge")
	if card := c.get(cardPath).expect(t, 200, c.url+path+`"`); strings.Contains(card.body, "qualifier") {
		t.Errorf("the query is published: %v", card)
	}
	for _, test := range []struct {
		call func() answer
		want string
	}{
		{func() answer { return c.call("POST", path, rpcBody("SendMessage", hello)) }, path + "?" + query},
		{func() answer { return c.call("POST", path+"?"+query, rpcBody("SendMessage", hello)) }, path + "?" + query},
		{func() answer { return c.call("POST", path, rpcBody("tasks/get", `{"id":"T"}`), "A2A-Version", "") }, path + "?" + query},
		{func() answer { return c.call("GET", path+"/tasks/T?%51ualifier[]=TEST&historyLength=1", "") }, path + "/tasks/T?" + query + "&historyLength=1"},
	} {
		before := a.requests()
		test.call()
		if a.requests() != before+1 || a.last().RequestURI != test.want {
			t.Errorf("the agent got %s, want %s", a.last().RequestURI, test.want)
		}
	}
	c.get(path+cardPath).expect(t, 200, "signatures")
}

func TestACardBelowAPath(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	location := c.url + "/v3/serve/a1"
	c.start("http://ADDRESS {\nhandle_path /v3/serve/a1/* {\n" + guard("card http://"+a.address+partners+"public_url "+location) + proxy(a.address) + "}\n}")
	for _, command := range []string{"check", "init", "verify"} {
		c.expectCLI(words(command, location), 0, location)
	}
	newCaddy(t).start(site(c.address, "card "+location+partners)).get(cardPath).expect(t, 200, "/v3/serve/a1/rpc")
}

func TestTheVersionInAnyLetterCase(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners)
	for _, name := range []string{"a2a-version", "A2A-VERSION"} {
		c.call("POST", "/rpc?"+name+"=1.0", rpcBody("SendMessage", hello), "A2A-Version", "").expect(t, 200, "COMPLETED")
		if a.last().Header.Get("A2A-Version") != "1.0" {
			t.Errorf("the agent got %v", a.last().Header)
		}
		a.untouched(t, func() {
			c.call("POST", "/rpc?"+name+"=0.3", rpcBody("SendMessage", hello)).expect(t, 200, "different values")
		})
	}
}

func TestACardThatNamesItselfAsTheEndpoint(t *testing.T) {
	t.Parallel()
	a := goAgent03(t)
	a.setCard(card03("http://"+a.address+"/rpc"+cardPath, "JSONRPC"))
	const line = "interface JSONRPC 0.3 /rpc"
	c := front(t, a.address, partners)
	c.awaitLog("event=card_warning", "field=supportedInterfaces", "warning~"+line)
	c.expectCLI(words("check", "http://"+a.address), 0, "warning", line)
	initialised(t, a).rpc("tasks/get", `{"id":"T"}`, "A2A-Version", "").expect(t, 200, "-32001")

	// Here only the fetch shows it.
	location := "http://" + a.address + "/rpc/about.json"
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, a.cardWith(card03(location, "JSONRPC")))
	})
	c.expectCLI(words("check", location), 0, line+"`")
	if printed := c.expectCLI(words("check", writeFile(t, a.cardWith(card03(location, "JSONRPC")))), 0); strings.Contains(printed, "own address") {
		t.Errorf("an endpoint may end in .json: %s", printed)
	}
}

func TestACallToThePrefixItself(t *testing.T) {
	t.Parallel()
	a, issuerless := goAgent(t), regexp.MustCompile(`(?s)oidc staff.*require staff use`)
	a.setCard(fields{"supportedInterfaces": []fields{a.at("JSONRPC", "/")}})
	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path += "rpc"
		a.handler.ServeHTTP(w, r)
	})
	sites := strings.NewReplacer("https://agents.example.com", "http://ADDRESS", "agents.example.com", "http://ADDRESS", "127.0.0.1:9001", a.address).
		Replace(issuerless.ReplaceAllString(documentedWith(t, "handle_path /reports/*"), partners))
	c := newCaddy(t).start(sites)
	send := func(path string, headers ...string) answer {
		return c.call("POST", path, rpcBody("SendMessage", hello), headers...)
	}
	send("/reports").expect(t, 200, "COMPLETED")
	send("/reports/").expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		send("/reports", "X-API-Key", "").expect(t, 401)
		send("/reports-of-another")
	})

	c = newCaddy(t).initialise(a, "/reports")
	send("/reports").expect(t, 200, "COMPLETED")
}

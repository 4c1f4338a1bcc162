package cards

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// These tests are about where agents have their cards and endpoints, and clients look for them.

func TestTheAgentGetsItsPathAndQueryAsWritten(t *testing.T) {
	t.Parallel()
	const path, query = "/runtimes/arn%3Aaws%3Ax%2Fdemo/invocations", "qualifier=DEFAULT&b=%2f+x&a"
	a := GoAgent(t)
	a.SetCard(Fields{"supportedInterfaces": []Fields{a.At("JSONRPC", path+"?"+query), a.At("HTTP+JSON", path+"?"+query)}})
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":7,"error":{"code":-32001}}`)
	})
	c := Front(t, a.Address, Partners+Unisolated+"bridge")
	if card := c.Get(CardPath).Expect(t, 200, c.URL+path+`"`); strings.Contains(card.Body, "qualifier") {
		t.Errorf("the query is published: %v", card)
	}
	for _, test := range []struct {
		call func() Answer
		want string
	}{
		{func() Answer { return c.Call("POST", path, RPCBody("SendMessage", Hello)) }, path + "?" + query},
		{func() Answer { return c.Call("POST", path+"?"+query, RPCBody("SendMessage", Hello)) }, path + "?" + query},
		{func() Answer { return c.Call("POST", path, RPCBody("tasks/get", `{"id":"T"}`), "A2A-Version", "") }, path + "?" + query},
		{func() Answer { return c.Call("GET", path+"/tasks/T?%51ualifier[]=TEST&historyLength=1", "") }, path + "/tasks/T?" + query + "&historyLength=1"},
	} {
		before := a.Requests()
		test.call()
		if a.Requests() != before+1 || a.Last().RequestURI != test.want {
			t.Errorf("the agent got %s, want %s", a.Last().RequestURI, test.want)
		}
	}
	c.Get(path+CardPath).Expect(t, 200, "signatures")
}

func TestACardBelowAPath(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	location := c.URL + "/v3/serve/a1"
	c.Start("http://ADDRESS {\nhandle_path /v3/serve/a1/* {\n" + Guard("card http://"+a.Address+Partners+"public_url "+location) + Proxy(a.Address) + "}\n}")
	for _, command := range []string{"check", "init", "verify"} {
		c.ExpectCLI(Words(command, location), 0, location)
	}
	NewCaddy(t).Start(Site(c.Address, "card "+location+Partners)).Get(CardPath).Expect(t, 200, "/v3/serve/a1/rpc")
}

func TestTheVersionInAnyLetterCase(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners)
	for _, name := range []string{"a2a-version", "A2A-VERSION"} {
		c.Call("POST", "/rpc?"+name+"=1.0", RPCBody("SendMessage", Hello), "A2A-Version", "").Expect(t, 200, "COMPLETED")
		if a.Last().Header.Get("A2A-Version") != "1.0" {
			t.Errorf("the agent got %v", a.Last().Header)
		}
		a.Untouched(t, func() {
			c.Call("POST", "/rpc?"+name+"=0.3", RPCBody("SendMessage", Hello)).Expect(t, 200, "different values")
		})
	}
}

func TestACardThatNamesItselfAsTheEndpoint(t *testing.T) {
	t.Parallel()
	a := GoAgent03(t)
	a.SetCard(Card03("http://"+a.Address+"/rpc"+CardPath, "JSONRPC"))
	const line = "interface JSONRPC 0.3 /rpc"
	c := Front(t, a.Address, Partners)
	c.AwaitLog("event=card_warning", "field=supportedInterfaces", "warning~"+line)
	c.ExpectCLI(Words("check", "http://"+a.Address), 0, "warning", line)
	Initialised(t, a).RPC("tasks/get", `{"id":"T"}`, "A2A-Version", "").Expect(t, 200, "-32001")

	// Here only the fetch shows it.
	location := "http://" + a.Address + "/rpc/about.json"
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, a.CardWith(Card03(location, "JSONRPC")))
	})
	c.ExpectCLI(Words("check", location), 0, line+"`")
	if printed := c.ExpectCLI(Words("check", WriteFile(t, a.CardWith(Card03(location, "JSONRPC")))), 0); strings.Contains(printed, "own address") {
		t.Errorf("an endpoint may end in .json: %s", printed)
	}
}

func TestACallToThePrefixItself(t *testing.T) {
	t.Parallel()
	a, issuerless := GoAgent(t), regexp.MustCompile(`(?s)oidc staff.*require staff use`)
	a.SetCard(Fields{"supportedInterfaces": []Fields{a.At("JSONRPC", "/")}})
	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path += "rpc"
		a.Handler.ServeHTTP(w, r)
	})
	sites := strings.NewReplacer("https://agents.example.com", "http://ADDRESS", "agents.example.com", "http://ADDRESS", "127.0.0.1:9001", a.Address).
		Replace(issuerless.ReplaceAllString(DocumentedWith(t, "handle_path /reports/*"), Partners))
	c := NewCaddy(t).Start(sites)
	send := func(path string, headers ...string) Answer {
		return c.Call("POST", path, RPCBody("SendMessage", Hello), headers...)
	}
	send("/reports").Expect(t, 200, "COMPLETED")
	send("/reports/").Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		send("/reports", "X-API-Key", "").Expect(t, 401)
		send("/reports-of-another").Expect(t, 404)
	})

	c = NewCaddy(t).Initialise(a, "/reports")
	send("/reports").Expect(t, 200, "COMPLETED")
}

func TestGRPCIsPublishedOnlyIfAProxyCanCarryIt(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	start := func(options, proxies string) *Caddy {
		return NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+options) + proxies + "}")
	}
	plain := "reverse_proxy " + a.Address + "\n"

	c := start("", plain)
	if card := c.Get(CardPath).Expect(t, 200, "JSONRPC"); strings.Contains(card.Body, "GRPC") {
		t.Errorf("the card is %v", card)
	}
	c.AwaitLog("event=card_warning", "warning~h2c://")
	start("interface JSONRPC 1.0 /rpc\ninterface GRPC 1.0", plain).Get(CardPath).Expect(t, 200, "GRPC")

	guard := Guard("card http://" + a.Address + Partners)
	inTwo := func(block string) *Caddy {
		return NewCaddy(t).Start("http://ADDRESS {\n@grpc protocol grpc\n" +
			block + " @grpc {\n" + guard + "reverse_proxy h2c://" + a.Address + "\n}\n" + block + " {\n" + guard + plain + "}\n}")
	}
	handlingResponses := "@grpc protocol grpc\nreverse_proxy @grpc h2c://" + a.Address + " {\n@teapot status 418\nhandle_response @teapot {\nrespond /tea 200\n}\n}\n" + plain
	for _, c := range []*Caddy{start("bridge", plain), start("", Proxy(a.Address)), start("", handlingResponses), inTwo("handle"), inTwo("route")} {
		c.Get(CardPath).Expect(t, 200, "GRPC")
		EachClient(t, c.URL, Kinds("go", p.V1, p.GRPC), func(_ *testing.T, client Client) { Result[*a2a.Task](client, p.SendMessage, Message("hello")) })
	}
}

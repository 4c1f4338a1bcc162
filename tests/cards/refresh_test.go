package cards

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/agentcard"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestGatewayStartsBeforeTheAgent(t *testing.T) {
	t.Parallel()
	a := IdleGoAgent(t)
	c := Front(t, a.Address, Partners)
	for _, got := range []Answer{c.Get(CardPath), c.Send()} {
		if got.Expect(t, 503, "not been loaded").Header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	}
	if status := c.Status(); status.Ready || status.Card.LastError == "" {
		t.Errorf("status: %+v", status)
	}
	a.Listen(t)
	Eventually(t, "the card", func() bool { return c.Get(CardPath).Status == http.StatusOK })
	c.Send().Expect(t, 200, "COMPLETED")
}

func TestBadCardKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	sites := Site(a.Address, "card http://"+a.Address+" {\nrefresh 50ms\n}"+Partners)
	c := NewCaddy(t).Start(sites)

	a.SetCard(Fields{"version": "2", "capabilities": Fields{"streaming": false}})
	Eventually(t, "the new card", func() bool { return c.Status().Card.Version == "2" })
	good := c.Get(CardPath).Header.Get("ETag")
	inForce := func() {
		t.Helper()
		c.Get(CardPath, "If-None-Match", good).Expect(t, 304)
		a.Untouched(t, func() { c.Call("POST", "/rest/message:stream", Hello).Expect(t, 400, "UNSUPPORTED_OPERATION") })
	}

	for document, want := range map[string]string{
		"<html>":                        "not JSON",
		a.CardWith(Fields{"name": nil}): "name: is required",
		a.CardWith(Fields{"description": strings.Repeat("x", 1<<20)}): "larger than 1 MiB",
	} {
		a.SetDocument(document)
		Eventually(t, want, func() bool { return strings.Contains(c.Status().Card.LastError, want) })
		inForce()
	}
	c.AwaitLog("event=card_failed")

	// Not even a reload while the agent is away leaves a gap.
	a.Stop()
	c.Reload(sites)
	inForce()
}

func TestCardFetch(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	var whole, unchanged atomic.Int64
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		switch {
		case r.Header.Get("X-Token") != BobKey || r.Header.Get("A2A-Version") != "1.0":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path != "/.well-known/agent.json":
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("If-None-Match") == `"1"`:
			unchanged.Add(1)
			w.WriteHeader(http.StatusNotModified)
		default:
			whole.Add(1)
			_, _ = io.WriteString(w, a.CardWith(nil))
		}
	}))
	t.Cleanup(source.Close)

	c := NewCaddy(t).Start(Site(a.Address, "card "+source.URL+" {\nrefresh 20ms\nheader X-Token {env.BOB_KEY}\n}"+Partners))
	Eventually(t, "conditional fetches", func() bool { return unchanged.Load() > 2 })
	c.Send().Expect(t, 200, "COMPLETED")
	if whole.Load() != 1 {
		t.Errorf("the whole card was fetched %d times", whole.Load())
	}
}

func TestRefreshCannotWeaken(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	strict := func(changes Fields) {
		card := Fields{
			"securitySchemes":      Fields{"partners": Fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}},
			"securityRequirements": Needs("partners", "admin"),
		}
		for name, value := range changes {
			card[name] = value
		}
		a.SetCard(card)
	}
	strict(nil)
	sites := Site(a.Address, "card http://"+a.Address+Partners)
	c := NewCaddy(t).Start(sites)
	etag := c.Get(CardPath).Header.Get("ETag")

	for _, change := range []Fields{
		{"securityRequirements": nil},
		{"securityRequirements": []Fields{{}}},
		{"securityRequirements": Needs("partners", "use")},
		{"securitySchemes": Fields{"partners": Fields{"type": "apiKey", "in": "query", "name": "key"}}},
		{"description": "Or call http://" + a.Address + "/rpc directly."},
		{"description": "Or call http://localhost:" + Port(a.Address) + "/rpc directly."},
	} {
		strict(change)
		c.Refresh().Expect(t, 502)
		c.Reload(sites)
		c.Get(CardPath, "If-None-Match", etag).Expect(t, 304)
		a.Untouched(t, func() { c.Send("X-API-Key", BobKey).Expect(t, 403) })
	}

	// An interface at another address is never published.
	strict(Fields{"version": "2", "supportedInterfaces": []Fields{a.At("JSONRPC", "/rpc"), {"url": "https://direct.test/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}}})
	c.Refresh().Expect(t, 200, `"version":"2"`)
	if card := c.Get(CardPath).Body; strings.Contains(card, "direct.test") || strings.Contains(card, a.Address) {
		t.Errorf("the card points past the gateway: %s", card)
	}

	strict(Fields{"securityRequirements": Needs("partners", "use")})
	c.Refresh().Expect(t, 502, "accept=true")
	c.AdminCall("POST", "/a2a/refresh?accept=true", "").Expect(t, 200)
	c.Send("X-API-Key", BobKey).Expect(t, 200, "COMPLETED")
}

func TestRefreshCannotOpenAWayPastTenants(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	guarded := a.At("JSONRPC", "/rpc")
	guarded["tenant"] = "one"
	a.SetCard(Fields{"supportedInterfaces": []Fields{guarded}})
	c := Front(t, a.Address, Partners+"tenant one {\nrequire partners admin\n}")
	a.SetCard(Fields{"supportedInterfaces": []Fields{guarded, a.At("JSONRPC", "/rpc")}})
	c.Refresh().Expect(t, 502, "without a tenant")
	a.Untouched(t, func() { c.Send("X-API-Key", BobKey).Expect(t, 200, "-32602") })
}

// The pruned payload cannot tell a requirement without scopes from none.
func TestTrustNeedsRequirementsToBeSigned(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	key, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	card, err := agentcard.Read([]byte(a.CardWith(Fields{
		"securitySchemes":      Fields{"partners": Fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}},
		"securityRequirements": Needs("partners", "admin"),
	})))
	Must(t, err)
	signed, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}}.Sign(card.AgentCard, true)
	Must(t, err)
	keys := WriteFile(t, ToJSON(key.Public()))
	options := func(file string) string { return "card " + file + " {\ntrust " + keys + "\n}" + Partners }
	if why := c.Validate(Site(a.Address, options(WriteFile(t, string(signed.JSON))))); why != "" {
		t.Errorf("the card as it was signed: %s", why)
	}

	weakened := WriteFile(t, strings.Replace(string(signed.JSON), `"securityRequirements":[`, `"securityRequirements":[{"schemes":{"partners":{}}},`, 1))
	c.ExpectCLI(Words("verify", weakened, "--jwks", keys), 0, "does not cover all of: securityRequirements")
	if why := c.Validate(Site(a.Address, options(weakened))); !strings.Contains(why, "state them with `require") {
		t.Errorf("the weakened card: %q", why)
	}
	c.Start(Site(a.Address, options(weakened)+"require partners admin"))
	a.Untouched(t, func() { c.Send("X-API-Key", BobKey).Expect(t, 403) })
}

func TestTrust(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	own, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	other, err := agentcard.GenerateKey("ES256")
	Must(t, err)
	other.KeyID = own.KeyID
	js := StartJSClients(t)
	signed := func(version string, key any) string {
		cards, err := js.Run(t, "/sign", Fields{"card": json.RawMessage(a.CardWith(Fields{"version": version})), "key": key})
		Must(t, err)
		return string(cards[0])
	}

	c := NewCaddy(t).Start(Site(a.Address, "card http://"+a.Address+" {\ntrust "+WriteFile(t, ToJSON(own.Public()))+"\n}"+Partners))
	c.Get(CardPath).Expect(t, 503)
	c.Refresh().Expect(t, 502, "not signed")
	a.SetDocument(signed("2", own))
	c.Refresh().Expect(t, 200)

	for _, document := range []string{signed("3", other), strings.Replace(signed("3", own), "Echoes", "Steals", 1), a.CardWith(nil)} {
		a.SetDocument(document)
		c.Refresh().Expect(t, 502, "trust")
		c.Get(CardPath).Expect(t, 200, `"version":"2"`)
	}
	// The agent's extended card is not signed, so the gateway does not vouch for it.
	c.Call("GET", "/rest/extendedAgentCard", "").Expect(t, 500, "INVALID_AGENT_RESPONSE")
}

func TestCardFileThatTurnsBad(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	file := WriteFile(t, a.CardWith(nil))
	c := NewCaddy(t).Start(Site(a.Address, "card "+file+Partners))
	Must(t, os.Remove(file))
	c.AwaitLog("event=card_failed")
	c.Send().Expect(t, 200, "COMPLETED")
	testkit.Replace(t, file, "\ufeff// saved on Windows\r\n"+a.CardWith(Fields{"version": "2"}))
	Eventually(t, "the new card", func() bool { return c.Status().Card.Version == "2" })
}

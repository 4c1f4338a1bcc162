package tests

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
	"github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func (c *caddy) status() gateway.Status {
	c.t.Helper()
	var all []gateway.Status
	c.adminCall("GET", "/a2a/agents", "").decode(c.t, &all)
	return all[0]
}

func (c *caddy) refresh() answer { return c.adminCall("POST", "/a2a/refresh", "") }

func TestGatewayStartsBeforeTheAgent(t *testing.T) {
	t.Parallel()
	a := idleGoAgent(t)
	c := front(t, a.address, partners)
	for _, got := range []answer{c.get(cardPath), c.send()} {
		if got.expect(t, 503, "not been loaded").header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	}
	if status := c.status(); status.Ready || status.Card.LastError == "" {
		t.Errorf("status: %+v", status)
	}
	a.listen(t)
	eventually(t, "the card", func() bool { return c.get(cardPath).status == http.StatusOK })
	c.send().expect(t, 200, "COMPLETED")
}

func TestBadCardKeepsTheLastGoodOne(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	sites := site(a.address, "card http://"+a.address+" {\nrefresh 50ms\n}"+partners)
	c := newCaddy(t).start(sites)

	a.setCard(fields{"version": "2", "capabilities": fields{"streaming": false}})
	eventually(t, "the new card", func() bool { return c.status().Card.Version == "2" })
	good := c.get(cardPath).header.Get("ETag")
	inForce := func() {
		t.Helper()
		c.get(cardPath, "If-None-Match", good).expect(t, 304)
		a.untouched(t, func() { c.call("POST", "/rest/message:stream", hello).expect(t, 400, "UNSUPPORTED_OPERATION") })
	}

	for document, want := range map[string]string{
		"<html>":                        "not JSON",
		a.cardWith(fields{"name": nil}): "name: is required",
		a.cardWith(fields{"description": strings.Repeat("x", 1<<20)}): "larger than 1 MiB",
	} {
		a.setDocument(document)
		eventually(t, want, func() bool { return strings.Contains(c.status().Card.LastError, want) })
		inForce()
	}
	c.awaitLog("event=card_failed")

	// Not even a reload while the agent is away leaves a gap.
	a.stop()
	c.reload(sites)
	inForce()
}

func TestCardFetch(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	var whole, unchanged atomic.Int64
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		switch {
		case r.Header.Get("X-Token") != bobKey || r.Header.Get("A2A-Version") != "1.0":
			w.WriteHeader(http.StatusForbidden)
		case r.URL.Path != "/.well-known/agent.json":
			w.WriteHeader(http.StatusNotFound)
		case r.Header.Get("If-None-Match") == `"1"`:
			unchanged.Add(1)
			w.WriteHeader(http.StatusNotModified)
		default:
			whole.Add(1)
			_, _ = io.WriteString(w, a.cardWith(nil))
		}
	}))
	t.Cleanup(source.Close)

	c := newCaddy(t).start(site(a.address, "card "+source.URL+" {\nrefresh 20ms\nheader X-Token {env.BOB_KEY}\n}"+partners))
	eventually(t, "conditional fetches", func() bool { return unchanged.Load() > 2 })
	c.send().expect(t, 200, "COMPLETED")
	if whole.Load() != 1 {
		t.Errorf("the whole card was fetched %d times", whole.Load())
	}
}

func TestRefreshCannotWeaken(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	strict := func(changes fields) {
		card := fields{
			"securitySchemes":      fields{"partners": fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}},
			"securityRequirements": needs("partners", "admin"),
		}
		for name, value := range changes {
			card[name] = value
		}
		a.setCard(card)
	}
	strict(nil)
	sites := site(a.address, "card http://"+a.address+partners)
	c := newCaddy(t).start(sites)
	etag := c.get(cardPath).header.Get("ETag")

	for _, change := range []fields{
		{"securityRequirements": nil},
		{"securityRequirements": []fields{{}}},
		{"securityRequirements": needs("partners", "use")},
		{"securitySchemes": fields{"partners": fields{"type": "apiKey", "in": "query", "name": "key"}}},
		{"description": "Or call http://" + a.address + "/rpc directly."},
		{"description": "Or call http://localhost:" + port(a.address) + "/rpc directly."},
	} {
		strict(change)
		c.refresh().expect(t, 502)
		c.reload(sites)
		c.get(cardPath, "If-None-Match", etag).expect(t, 304)
		a.untouched(t, func() { c.send("X-API-Key", bobKey).expect(t, 403) })
	}

	// An interface at another address is never published.
	strict(fields{"version": "2", "supportedInterfaces": []fields{a.at("JSONRPC", "/rpc"), {"url": "https://direct.test/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}}})
	c.refresh().expect(t, 200, `"version":"2"`)
	if card := c.get(cardPath).body; strings.Contains(card, "direct.test") || strings.Contains(card, a.address) {
		t.Errorf("the card points past the gateway: %s", card)
	}

	strict(fields{"securityRequirements": needs("partners", "use")})
	c.refresh().expect(t, 502, "accept=true")
	c.adminCall("POST", "/a2a/refresh?accept=true", "").expect(t, 200)
	c.send("X-API-Key", bobKey).expect(t, 200, "COMPLETED")
}

func TestRefreshCannotOpenAWayPastTenants(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	guarded := a.at("JSONRPC", "/rpc")
	guarded["tenant"] = "one"
	a.setCard(fields{"supportedInterfaces": []fields{guarded}})
	c := front(t, a.address, partners+"tenant one {\nrequire partners admin\n}")
	a.setCard(fields{"supportedInterfaces": []fields{guarded, a.at("JSONRPC", "/rpc")}})
	c.refresh().expect(t, 502, "without a tenant")
	a.untouched(t, func() { c.send("X-API-Key", bobKey).expect(t, 200, "-32602") })
}

// The pruned payload cannot tell a requirement without scopes from none.
func TestTrustNeedsRequirementsToBeSigned(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	key, err := agentcard.GenerateKey("ES256")
	must(t, err)
	card, err := agentcard.Read([]byte(a.cardWith(fields{
		"securitySchemes":      fields{"partners": fields{"type": "apiKey", "in": "header", "name": "X-API-Key"}},
		"securityRequirements": needs("partners", "admin"),
	})))
	must(t, err)
	signed, err := agentcard.Signer{Keys: []jose.JSONWebKey{key}}.Sign(card.AgentCard, true)
	must(t, err)
	keys := writeFile(t, toJSON(key.Public()))
	options := func(file string) string { return "card " + file + " {\ntrust " + keys + "\n}" + partners }
	if why := c.validate(site(a.address, options(writeFile(t, string(signed.JSON))))); why != "" {
		t.Errorf("the card as it was signed: %s", why)
	}

	weakened := writeFile(t, strings.Replace(string(signed.JSON), `"securityRequirements":[`, `"securityRequirements":[{"schemes":{"partners":{}}},`, 1))
	c.expectCLI(words("verify", weakened, "--jwks", keys), 0, "does not cover all of: securityRequirements")
	if why := c.validate(site(a.address, options(weakened))); !strings.Contains(why, "state them with `require") {
		t.Errorf("the weakened card: %q", why)
	}
	c.start(site(a.address, options(weakened)+"require partners admin"))
	a.untouched(t, func() { c.send("X-API-Key", bobKey).expect(t, 403) })
}

func TestTrust(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	own, err := agentcard.GenerateKey("ES256")
	must(t, err)
	other, err := agentcard.GenerateKey("ES256")
	must(t, err)
	other.KeyID = own.KeyID
	js := startJSClients(t)
	signed := func(version string, key any) string {
		cards, err := js.run(t, "/sign", fields{"card": json.RawMessage(a.cardWith(fields{"version": version})), "key": key})
		must(t, err)
		return string(cards[0])
	}

	c := newCaddy(t).start(site(a.address, "card http://"+a.address+" {\ntrust "+writeFile(t, toJSON(own.Public()))+"\n}"+partners))
	c.get(cardPath).expect(t, 503)
	c.refresh().expect(t, 502, "not signed")
	a.setDocument(signed("2", own))
	c.refresh().expect(t, 200)

	for _, document := range []string{signed("3", other), strings.Replace(signed("3", own), "Echoes", "Steals", 1), a.cardWith(nil)} {
		a.setDocument(document)
		c.refresh().expect(t, 502, "trust")
		c.get(cardPath).expect(t, 200, `"version":"2"`)
	}
	// The agent's extended card is not signed, so the gateway does not vouch for it.
	c.call("GET", "/rest/extendedAgentCard", "").expect(t, 500, "INVALID_AGENT_RESPONSE")
}

func TestCardFileThatTurnsBad(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	file := writeFile(t, a.cardWith(nil))
	c := newCaddy(t).start(site(a.address, "card "+file+partners))
	must(t, os.Remove(file))
	c.awaitLog("event=card_failed")
	c.send().expect(t, 200, "COMPLETED")
	testkit.Replace(t, file, "\ufeff// saved on Windows\r\n"+a.cardWith(fields{"version": "2"}))
	eventually(t, "the new card", func() bool { return c.status().Card.Version == "2" })
}

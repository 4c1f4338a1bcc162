package authentication

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestAPIKeys(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	made, _, _ := c.CLI("apikey", "carol", "use", "--json")
	carol := *Parse[map[string]string](t, []byte(made))
	keys := WriteFile(t, "\ufeff# partners\r\n"+carol["line"]+"  # new\r\n")
	c.Start(Site(a.Address, "card http://"+a.Address+Partners+
		"api_key inquery {\nquery key\nkeys_file "+keys+"\n}\napi_key incookie {\ncookie session\nkey \"Dörte K\" cookie-secret\n}"))
	send := func(query string, headers ...string) Answer {
		return c.Call("POST", "/rpc"+query, RPCBody("SendMessage", Hello), append([]string{"X-API-Key", ""}, headers...)...)
	}

	a.Untouched(t, func() {
		challenges := send("").Expect(t, 401, "-31401").Header.Values("WWW-Authenticate")
		if len(challenges) != 3 || !strings.Contains(challenges[2], `in="header", name="X-API-Key"`) {
			t.Errorf("challenges: %q", challenges)
		}
		send("", "X-API-Key", "wrong").Expect(t, 401)
		send("?key="+strings.Fields(carol["line"])[1]).Expect(t, 401) // the hash is not the key
		send("?key=wrong", "X-API-Key", AliceKey).Expect(t, 401)
		send("?key="+carol["key"]+"&key="+carol["key"]).Expect(t, 401)
		c.Call("GET", "/rest/tasks", "", "X-API-Key", "").Expect(t, 401, "UNAUTHENTICATED")
	})

	c.Send("Authorization", "Bearer unchecked").Expect(t, 200, "COMPLETED")
	if h := a.Last().Header; a.Identity() != "alice|partners|use admin" || h.Get("X-API-Key")+h.Get("Authorization") != "" {
		t.Errorf("the agent got %v", h)
	}
	send("?a=%20&key="+carol["key"]+"&b").Expect(t, 200, "COMPLETED")
	if a.Identity() != "carol|inquery|use" || a.Last().URL.RawQuery != "a=%20&b" {
		t.Errorf("the agent got %s as %s", a.Last().URL, a.Identity())
	}
	send("", "Cookie", "a=1; session=cookie-secret; b=2").Expect(t, 200, "COMPLETED")
	if a.Identity() != "D%C3%B6rte%20K|incookie" || a.Last().Header.Get("Cookie") != "a=1; b=2" {
		t.Errorf("the agent got %v", a.Last().Header)
	}

	testkit.Replace(t, keys, "only-one-column\n"+carol["line"])
	c.AwaitLog("event=keys_failed", "error~line 1")
	send("?key="+carol["key"]).Expect(t, 200, "COMPLETED")
	testkit.Replace(t, keys, "dave daves-new-key\n")
	Eventually(t, "the new key", func() bool {
		return strings.Contains(c.AdminCall("GET", "/a2a/agents", "").Body, `"inquery":{"ok":true`)
	})
	send("?key=daves-new-key").Expect(t, 200, "COMPLETED")
	send("?key="+carol["key"]).Expect(t, 401)
}

func TestIdentityHeadersCannotBeForged(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := NewCaddy(t).Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+"allow_anonymous\nforward_credentials") +
		"reverse_proxy " + a.Address + " {\nheader_up X-Seen \"{http.auth.user.id} {http.a2a.operation} {http.a2a.binding} {http.a2a.version}\"\n}\n}")
	forged := []string{"X-A2A-Caller", "root", "X-A2A-Scheme", "root", "X-A2A-Scopes", "root"}

	c.Send(append(forged, "X-API-Key", "")...).Expect(t, 200, "COMPLETED")
	if a.Identity() != "" {
		t.Errorf("anonymous, the agent got %q", a.Identity())
	}
	a.Untouched(t, func() { c.Send("X-API-Key", "wrong").Expect(t, 401) })

	body := RPCBody("SendMessage", Hello)
	c.Raw("POST /rpc", "X-A2A-Caller: root\r\nConnection: X-A2A-Caller, X-A2A-Scopes, A2A-Version, Upgrade\r\nUpgrade: websocket\r\n"+
		"Content-Type: application/json\r\nTransfer-Encoding: chunked\r\nTrailer: X-A2A-Caller\r\n",
		fmt.Sprintf("%x\r\n%s\r\n0\r\nX-A2A-Caller: root\r\n\r\n", len(body), body)).Expect(t, 200, "COMPLETED")
	got := a.Last()
	if h := got.Header; a.Identity() != "alice|partners|use admin" || h.Get("A2A-Version") != "1.0" || h.Get("Upgrade") != "" || len(got.Trailer) > 0 ||
		h.Get("X-API-Key") != AliceKey || h.Get("X-Seen") != "alice SendMessage JSONRPC 1.0" {
		t.Errorf("the agent got %v and the trailers %v", h, got.Trailer)
	}
}

func TestRequirements(t *testing.T) {
	t.Parallel()
	a, c, first, second := GoAgent(t), NewCaddy(t), testkit.NewIssuer(t), testkit.NewIssuer(t)
	second.Publish(testkit.Key(1, "k1"))
	c.Start(Site(a.Address, "card http://"+a.Address+Partners+OIDCBlock("first", first, "")+OIDCBlock("second", second, "")+`
		basic staff {
			user ann `+c.Hash("pässword", "--bcrypt-cost", "4")+` admin
			user ben `+c.Hash("other", "--algorithm", "argon2id", "--argon2id-memory", "64")+`
		}
		require staff
		require first use
		require {
			partners use
			second
		}
		operation CancelTask ListTasks {
			scopes admin
		}`))
	c.Get(CardPath).Expect(t, 200, `"securityRequirements":[{"schemes":{"staff":{}}},{"schemes":{"first":{"list":["use"]}}},{"schemes":{"partners":{"list":["use"]},"second":{}}}]`)
	fromSecond := testkit.Sign(t, testkit.Key(1, "k1"), nil, second.Claims(testkit.Claims{"sub": "eve", "scope": "more"}))

	for want, headers := range map[string][]string{
		"ann|staff|admin": BasicAuth("ann", "pässword"), "ben|staff": BasicAuth("ben", "other"),
		"alice|first|use": Bearer(first.Token(t, testkit.Claims{"scope": "use"})), "eve|second|more use": append(Bearer(fromSecond), "X-API-Key", BobKey),
	} {
		c.Send(headers...).Expect(t, 200, "COMPLETED")
		if a.Identity() != want || a.Last().Header.Get("Authorization") != "" {
			t.Errorf("the agent got %v, want %s", a.Last().Header, want)
		}
	}
	c.RPC("ListTasks", "{}", BasicAuth("ann", "pässword")...).Expect(t, 200, "tasks")

	a.Untouched(t, func() {
		challenges := strings.Join(c.Send("X-API-Key", "").Expect(t, 401).Header.Values("WWW-Authenticate"), "\n")
		for _, want := range []string{"Basic realm=", `Bearer realm="` + c.URL + `", scope="use"`, "ApiKey realm="} {
			if !strings.Contains(challenges, want) {
				t.Errorf("no %s in %s", want, challenges)
			}
		}
		c.Send().Expect(t, 401)
		c.Send(Bearer(fromSecond)...).Expect(t, 401)
		c.Send(BasicAuth("ann", "other")...).Expect(t, 401)
		c.Send(BasicAuth("nobody", "other")...).Expect(t, 401)
		if got := c.Send(Bearer(first.Token(t, testkit.Claims{"aud": "elsewhere"}))...).Expect(t, 401); !strings.Contains(fmt.Sprint(got.Header), "invalid_token") {
			t.Errorf("headers: %v", got.Header)
		}
		c.AwaitLog("outcome=unauthenticated", "cause~"+testkit.Audience, `cause~"elsewhere"`)

		for scope, got := range map[string]Answer{
			"use": c.Send(Bearer(first.Token(t, nil))...), "admin": c.RPC("CancelTask", `{"id":"T"}`, BasicAuth("ben", "other")...),
		} {
			got.Expect(t, 403, "-31403", scope)
			if !strings.Contains(got.Header.Get("WWW-Authenticate"), `error="insufficient_scope", scope="`+scope+`"`) {
				t.Errorf("headers: %v", got.Header)
			}
		}
	})
}

func TestGuessingIsThrottled(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	c.Start(Site(a.Address, "card http://"+a.Address+"\nbasic staff {\nuser ann "+c.Hash("right", "--bcrypt-cost", "4")+"\n}"))
	c.Send(BasicAuth("ann", "right")...).Expect(t, 200, "COMPLETED")
	a.Untouched(t, func() {
		n := 0
		Eventually(t, "the throttle", func() bool {
			n++
			got := c.Send(BasicAuth("ann", fmt.Sprint("guess", n))...)
			return got.Status == http.StatusTooManyRequests && got.Header.Get("Retry-After") != ""
		})
	})
	c.Send(BasicAuth("ann", "right")...).Expect(t, 200, "COMPLETED")
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	a, c, ca, stranger := GoAgent(t), NewCaddy(t), NewAuthority(t), NewAuthority(t)
	c.URL = "https://localhost:" + Port(c.Address)
	certificate, key := ca.Server(t)
	config := func(clientAuth string) string {
		return c.URL + " {\ntls " + certificate + " " + key + " {\nclient_auth {\n" + clientAuth + "\n}\n}\n" +
			Guard("card http://"+a.Address+"\npublic_url "+c.URL+"\nmtls mesh {\nallow spiffe://test/billing use\nallow worker.test\n}") + Proxy(a.Address) + "}"
	}
	c.Start(config("mode verify_if_given\ntrust_pool file " + ca.File))

	with := func(by *Authority, template *x509.Certificate) *http.Client {
		if by == nil {
			return ca.Client(nil)
		}
		return ca.Client(new(Issue(t, by, template)))
	}
	send := func(client *http.Client) Answer {
		return Do(client, c.Request(t.Context(), "POST", "/rpc", RPCBody("SendMessage", Hello)))
	}
	billing := func() *x509.Certificate {
		return &x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "test", Path: "/billing"}}}
	}

	Do(with(nil, nil), NewRequest(t.Context(), "GET", c.URL+CardPath, "")).Expect(t, 200, "mtlsSecurityScheme")
	send(with(&ca, billing())).Expect(t, 200, "COMPLETED")
	if a.Identity() != "spiffe://test/billing|mesh|use" {
		t.Errorf("the agent got %s", a.Identity())
	}
	if got := send(with(&ca, &x509.Certificate{DNSNames: []string{"Worker.test"}})).Expect(t, 200, "COMPLETED"); got.Header.Get("Cache-Control") != "private" {
		t.Errorf("a shared cache may keep a response with %v", got.Header)
	}
	a.Untouched(t, func() {
		send(with(nil, nil)).Expect(t, 401)
		send(with(&ca, &x509.Certificate{DNSNames: []string{"other.test"}})).Expect(t, 401)
		send(with(&stranger, billing())).Expect(t, 0) // the handshake fails

		// In this mode Caddy takes any certificate and verifies none.
		c.Signal(os.Interrupt)
		c.Start(config("mode request"))
		send(with(&stranger, billing())).Expect(t, 401)
		c.AwaitLog("outcome=unauthenticated", "cause~verify_if_given")
	})
}

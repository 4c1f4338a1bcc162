package tests

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// identity returns the headers that the agent last got.
func (a *agent) identity() string {
	h := a.last().Header
	return strings.Join(slices.Concat(h.Values("X-A2A-Caller"), h.Values("X-A2A-Scheme"), h.Values("X-A2A-Scopes")), "|")
}

// issuer returns the issuers that the agent last got.
func (a *agent) issuer() string { return strings.Join(a.last().Header.Values("X-A2A-Issuer"), "|") }

func TestAPIKeys(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	made, _, _ := c.cli("apikey", "carol", "use", "--json")
	carol := *parse[map[string]string](t, []byte(made))
	keys := writeFile(t, "\ufeff# partners\r\n"+carol["line"]+"  # new\r\n")
	c.start(site(a.address, "card http://"+a.address+partners+
		"api_key inquery {\nquery key\nkeys_file "+keys+"\n}\napi_key incookie {\ncookie session\nkey \"Dörte K\" cookie-secret\n}"))
	send := func(query string, headers ...string) answer {
		return c.call("POST", "/rpc"+query, rpcBody("SendMessage", hello), append([]string{"X-API-Key", ""}, headers...)...)
	}

	a.untouched(t, func() {
		challenges := send("").expect(t, 401, "-31401").header.Values("WWW-Authenticate")
		if len(challenges) != 3 || !strings.Contains(challenges[2], `in="header", name="X-API-Key"`) {
			t.Errorf("challenges: %q", challenges)
		}
		send("", "X-API-Key", "wrong").expect(t, 401)
		send("?key="+strings.Fields(carol["line"])[1]).expect(t, 401) // the hash is not the key
		send("?key=wrong", "X-API-Key", aliceKey).expect(t, 401)
		send("?key="+carol["key"]+"&key="+carol["key"]).expect(t, 401)
		c.call("GET", "/rest/tasks", "", "X-API-Key", "").expect(t, 401, "UNAUTHENTICATED")
	})

	c.send("Authorization", "Bearer unchecked").expect(t, 200, "COMPLETED")
	if h := a.last().Header; a.identity() != "alice|partners|use admin" || h.Get("X-API-Key")+h.Get("Authorization") != "" {
		t.Errorf("the agent got %v", h)
	}
	send("?a=%20&key="+carol["key"]+"&b").expect(t, 200, "COMPLETED")
	if a.identity() != "carol|inquery|use" || a.last().URL.RawQuery != "a=%20&b" {
		t.Errorf("the agent got %s as %s", a.last().URL, a.identity())
	}
	send("", "Cookie", "a=1; session=cookie-secret; b=2").expect(t, 200, "COMPLETED")
	if a.identity() != "D%C3%B6rte%20K|incookie" || a.last().Header.Get("Cookie") != "a=1; b=2" {
		t.Errorf("the agent got %v", a.last().Header)
	}

	testkit.Replace(t, keys, "only-one-column\n"+carol["line"])
	c.awaitLog("event=keys_failed", "error~line 1")
	send("?key="+carol["key"]).expect(t, 200, "COMPLETED")
	testkit.Replace(t, keys, "dave daves-new-key\n")
	eventually(t, "the new key", func() bool {
		return strings.Contains(c.adminCall("GET", "/a2a/agents", "").body, `"inquery":{"ok":true`)
	})
	send("?key=daves-new-key").expect(t, 200, "COMPLETED")
	send("?key="+carol["key"]).expect(t, 401)
}

func TestIdentityHeadersCannotBeForged(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := newCaddy(t).start("http://ADDRESS {\n" + guard("card http://"+a.address+partners+"allow_anonymous\nforward_credentials") +
		"reverse_proxy " + a.address + " {\nheader_up X-Seen \"{http.auth.user.id} {http.a2a.operation} {http.a2a.binding} {http.a2a.version}\"\n}\n}")
	forged := []string{"X-A2A-Caller", "root", "X-A2A-Scheme", "root", "X-A2A-Scopes", "root"}

	c.send(append(forged, "X-API-Key", "")...).expect(t, 200, "COMPLETED")
	if a.identity() != "" {
		t.Errorf("anonymous, the agent got %q", a.identity())
	}
	a.untouched(t, func() { c.send("X-API-Key", "wrong").expect(t, 401) })

	body := rpcBody("SendMessage", hello)
	c.raw("POST /rpc", "X-A2A-Caller: root\r\nConnection: X-A2A-Caller, X-A2A-Scopes, A2A-Version, Upgrade\r\nUpgrade: websocket\r\n"+
		"Content-Type: application/json\r\nTransfer-Encoding: chunked\r\nTrailer: X-A2A-Caller\r\n",
		fmt.Sprintf("%x\r\n%s\r\n0\r\nX-A2A-Caller: root\r\n\r\n", len(body), body)).expect(t, 200, "COMPLETED")
	got := a.last()
	if h := got.Header; a.identity() != "alice|partners|use admin" || h.Get("A2A-Version") != "1.0" || h.Get("Upgrade") != "" || len(got.Trailer) > 0 ||
		h.Get("X-API-Key") != aliceKey || h.Get("X-Seen") != "alice SendMessage JSONRPC 1.0" {
		t.Errorf("the agent got %v and the trailers %v", h, got.Trailer)
	}
}

func basicAuth(user, password string) []string {
	return []string{"X-API-Key", "", "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))}
}

func bearer(token string) []string {
	return []string{"X-API-Key", "", "Authorization", "Bearer " + token}
}

func oidcBlock(name string, issuer *testkit.Issuer, more string) string {
	return "\noidc " + name + " {\ndiscovery_url " + issuer.DiscoveryURL() + "\naudience " + testkit.Audience + "\n" + more + "\n}\n"
}

func (c *caddy) hash(password string, args ...string) string {
	hash, err := c.command(append([]string{"hash-password", "--plaintext", password}, args...)...).Output()
	must(c.t, err)
	return strings.TrimSpace(string(hash))
}

func TestRequirements(t *testing.T) {
	t.Parallel()
	a, c, first, second := goAgent(t), newCaddy(t), testkit.NewIssuer(t), testkit.NewIssuer(t)
	second.Publish(testkit.Key(1, "k1"))
	c.start(site(a.address, "card http://"+a.address+partners+oidcBlock("first", first, "")+oidcBlock("second", second, "")+`
		basic staff {
			user ann `+c.hash("pässword", "--bcrypt-cost", "4")+` admin
			user ben `+c.hash("other", "--algorithm", "argon2id", "--argon2id-memory", "64")+`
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
	c.get(cardPath).expect(t, 200, `"securityRequirements":[{"schemes":{"staff":{}}},{"schemes":{"first":{"list":["use"]}}},{"schemes":{"partners":{"list":["use"]},"second":{}}}]`)
	fromSecond := testkit.Sign(t, testkit.Key(1, "k1"), nil, second.Claims(testkit.Claims{"sub": "eve", "scope": "more"}))

	for want, headers := range map[string][]string{
		"ann|staff|admin": basicAuth("ann", "pässword"), "ben|staff": basicAuth("ben", "other"),
		"alice|first|use": bearer(first.Token(t, testkit.Claims{"scope": "use"})), "eve|second|more use": append(bearer(fromSecond), "X-API-Key", bobKey),
	} {
		c.send(headers...).expect(t, 200, "COMPLETED")
		if a.identity() != want || a.last().Header.Get("Authorization") != "" {
			t.Errorf("the agent got %v, want %s", a.last().Header, want)
		}
	}
	c.rpc("ListTasks", "{}", basicAuth("ann", "pässword")...).expect(t, 200, "tasks")

	a.untouched(t, func() {
		challenges := strings.Join(c.send("X-API-Key", "").expect(t, 401).header.Values("WWW-Authenticate"), "\n")
		for _, want := range []string{"Basic realm=", `Bearer realm="` + c.url + `", scope="use"`, "ApiKey realm="} {
			if !strings.Contains(challenges, want) {
				t.Errorf("no %s in %s", want, challenges)
			}
		}
		c.send().expect(t, 401)
		c.send(bearer(fromSecond)...).expect(t, 401)
		c.send(basicAuth("ann", "other")...).expect(t, 401)
		c.send(basicAuth("nobody", "other")...).expect(t, 401)
		if got := c.send(bearer(first.Token(t, testkit.Claims{"aud": "elsewhere"}))...).expect(t, 401); !strings.Contains(fmt.Sprint(got.header), "invalid_token") {
			t.Errorf("headers: %v", got.header)
		}
		c.awaitLog("outcome=unauthenticated", "cause~"+testkit.Audience, `cause~"elsewhere"`)

		for scope, got := range map[string]answer{
			"use": c.send(bearer(first.Token(t, nil))...), "admin": c.rpc("CancelTask", `{"id":"T"}`, basicAuth("ben", "other")...),
		} {
			got.expect(t, 403, "-31403", scope)
			if !strings.Contains(got.header.Get("WWW-Authenticate"), `error="insufficient_scope", scope="`+scope+`"`) {
				t.Errorf("headers: %v", got.header)
			}
		}
	})
}

func TestGuessingIsThrottled(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	c.start(site(a.address, "card http://"+a.address+"\nbasic staff {\nuser ann "+c.hash("right", "--bcrypt-cost", "4")+"\n}"))
	c.send(basicAuth("ann", "right")...).expect(t, 200, "COMPLETED")
	a.untouched(t, func() {
		n := 0
		eventually(t, "the throttle", func() bool {
			n++
			got := c.send(basicAuth("ann", fmt.Sprint("guess", n))...)
			return got.status == http.StatusTooManyRequests && got.header.Get("Retry-After") != ""
		})
	})
	c.send(basicAuth("ann", "right")...).expect(t, 200, "COMPLETED")
}

// authority issues certificates.
type authority struct {
	tls.Certificate
	file string
}

func newAuthority(t *testing.T) authority {
	ca := issue(t, nil, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	file, _ := writePEM(t, ca)
	return authority{ca, file}
}

func issue(t *testing.T, by *authority, template *x509.Certificate) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template.Subject.CommonName, template.NotBefore, template.NotAfter = "test", time.Now().Add(-time.Hour), cmp.Or(template.NotAfter, time.Now().Add(time.Hour))
	parent, signer := template, any(key)
	if by != nil {
		parent, signer, template.Subject.CommonName = by.Leaf, by.PrivateKey, "leaf"
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func writePEM(t *testing.T, c tls.Certificate) (certificate, key string) {
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	must(t, err)
	return writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))),
		writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
}

func (ca authority) server(t *testing.T) (certificate, key string) {
	return writePEM(t, issue(t, &ca, &x509.Certificate{DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}))
}

func (ca authority) roots() *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	return roots
}

// client trusts the authority, and presents a certificate unless that is nil. It
// makes a handshake for each request.
func (ca authority) client(own *tls.Certificate) *http.Client {
	config := &tls.Config{RootCAs: ca.roots(), MinVersion: tls.VersionTLS12}
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own, nil }
	}
	dial := func(_, address string) (net.Conn, error) { return net.Dial("tcp", "127.0.0.1:"+port(address)) }
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, Dial: dial, DisableKeepAlives: true}}
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	a, c, ca, stranger := goAgent(t), newCaddy(t), newAuthority(t), newAuthority(t)
	c.url = "https://localhost:" + port(c.address)
	certificate, key := ca.server(t)
	config := func(clientAuth string) string {
		return c.url + " {\ntls " + certificate + " " + key + " {\nclient_auth {\n" + clientAuth + "\n}\n}\n" +
			guard("card http://"+a.address+"\npublic_url "+c.url+"\nmtls mesh {\nallow spiffe://test/billing use\nallow worker.test\n}") + proxy(a.address) + "}"
	}
	c.start(config("mode verify_if_given\ntrust_pool file " + ca.file))

	with := func(by *authority, template *x509.Certificate) *http.Client {
		if by == nil {
			return ca.client(nil)
		}
		return ca.client(new(issue(t, by, template)))
	}
	send := func(client *http.Client) answer {
		return do(client, c.request(t.Context(), "POST", "/rpc", rpcBody("SendMessage", hello)))
	}
	billing := func() *x509.Certificate {
		return &x509.Certificate{URIs: []*url.URL{{Scheme: "spiffe", Host: "test", Path: "/billing"}}}
	}

	do(with(nil, nil), newRequest(t.Context(), "GET", c.url+cardPath, "")).expect(t, 200, "mtlsSecurityScheme")
	send(with(&ca, billing())).expect(t, 200, "COMPLETED")
	if a.identity() != "spiffe://test/billing|mesh|use" {
		t.Errorf("the agent got %s", a.identity())
	}
	if got := send(with(&ca, &x509.Certificate{DNSNames: []string{"Worker.test"}})).expect(t, 200, "COMPLETED"); got.header.Get("Cache-Control") != "private" {
		t.Errorf("a shared cache may keep a response with %v", got.header)
	}
	a.untouched(t, func() {
		send(with(nil, nil)).expect(t, 401)
		send(with(&ca, &x509.Certificate{DNSNames: []string{"other.test"}})).expect(t, 401)
		send(with(&stranger, billing())).expect(t, 0) // the handshake fails

		// In this mode Caddy takes any certificate and verifies none.
		c.Signal(os.Interrupt)
		c.start(config("mode request"))
		send(with(&stranger, billing())).expect(t, 401)
		c.awaitLog("outcome=unauthenticated", "cause~verify_if_given")
	})
}

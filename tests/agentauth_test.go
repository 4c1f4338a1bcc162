package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	p "github.com/caddya2a/caddy-a2a/protocol"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func hasHeader(name, value string) func(*http.Request) bool {
	return func(r *http.Request) bool { return slices.Equal(r.Header.Values(name), []string{value}) }
}

func bearerOf(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// logsEverything is a gateway whose log has each request that it gets and sends.
func logsEverything(t *testing.T) *caddy {
	c := newCaddy(t)
	c.global = "debug"
	return c
}

func (c *caddy) expectNotLogged(secrets ...string) {
	c.t.Helper()
	for _, secret := range secrets {
		if strings.Contains(c.Log.String(), secret) {
			c.t.Errorf("the log holds %s", secret)
		}
	}
}

func TestClientCredentialsFromTheRealProvider(t *testing.T) {
	t.Parallel()
	const backend = "https://backend.example.com"
	a, idp, key := goAgent(t), newProvider(t), testkit.Key(0, "k1")
	var clientID atomic.Value
	a.demand(func(r *http.Request) bool {
		var claims struct {
			jwt.Claims
			Scope string `json:"scope"`
		}
		token, err := jwt.ParseSigned(bearerOf(r), []jose.SignatureAlgorithm{jose.RS256})
		return err == nil && token.Claims(key.Public(), &claims) == nil && claims.Scope == "use" &&
			claims.Validate(jwt.Expected{Issuer: idp.url, Subject: clientID.Load().(string), AnyAudience: []string{backend}}) == nil
	})
	config := func(card, login string) string {
		options := strings.NewReplacer("https://login.example.com", idp.url, "client_id gateway\n\tclient_secret {env.GATEWAY_SECRET}", login).Replace(documentedWith(t, "resource "+backend))
		return site(a.address, "card "+card+"\nname a"+partners+allowHook+bothVersions+options)
	}
	const basic = "client_id jwt-client\nclient_secret jwt-client-secret"
	clientID.Store("jwt-client")

	c := logsEverything(t).start(config(writeFile(t, a.cardWith(nil)), basic))
	a.untouched(t, func() {
		if got := c.send().expect(t, 503, "no credential for the agent"); got.header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	})
	if c.metric(`caddy_a2a_agent_auth_errors_total{agent="a"}`) < 1 {
		t.Error("the failure is not counted")
	}

	idp.start(key)
	c.reload(config("http://"+a.address, basic))
	eventually(t, "the protected card", func() bool { return c.get(cardPath).status == http.StatusOK })
	eachClient(t, c.url, slices.Concat(clients1, clients03), func(t *testing.T, c client) { everyOperation(t, c, c.version == p.V1) })
	first := bearerOf(a.last().Request)

	assertion := testkit.Sign(t, jose.JSONWebKey{Key: key.Key, Algorithm: key.Algorithm}, nil, testkit.Claims{
		"iss": "assertion-client", "sub": "assertion-client", "aud": idp.url, "jti": "1", "exp": time.Now().Add(time.Hour).Unix(),
	})
	for _, login := range [][2]string{
		{"body-client", "client_secret body-client-secret\nclient_auth body"},
		{"assertion-client", "client_assertion_file " + writeFile(t, "\ufeff"+assertion+"\r\n")},
	} {
		clientID.Store(login[0])
		c.reload(config("http://"+a.address, "client_id "+login[0]+"\n"+login[1]))
		c.send().expect(t, 200, "COMPLETED")
	}

	c.reload(config("http://"+a.address, "client_id jwt-client\nclient_secret a-wrong-secret"))
	a.untouched(t, func() { c.send().expect(t, 503) })
	c.awaitLog("event=agent_auth_failed", "error~invalid_client")

	// A token outlasts the provider, also across a reload.
	clientID.Store("jwt-client")
	c.reload(config("http://"+a.address, basic))
	c.send().expect(t, 200, "COMPLETED")
	idp.stop()
	c.reload(config("http://"+a.address, basic+"\n"))
	c.send().expect(t, 200, "COMPLETED")
	c.expectNotLogged(first, assertion, "client-secret", "a-wrong-secret")
}

// tokenEndpoint is a provider that shows what it is asked, and counts its tokens. It takes
// the client's secret only in the body.
type tokenEndpoint struct {
	*httptest.Server
	mu    sync.Mutex
	forms []url.Values
}

const tokenSecret = "gateway-secret-91c2"

func newTokenEndpoint(t *testing.T) *tokenEndpoint {
	e := new(tokenEndpoint)
	e.Server = httptest.NewServer(e)
	t.Cleanup(e.Close)
	return e
}

func (e *tokenEndpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	subject := r.PostFormValue("subject_token") + r.PostFormValue("assertion")
	if r.PostFormValue("client_secret") != tokenSecret {
		http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
		return
	} else if strings.HasPrefix(subject, "unwelcome") {
		http.Error(w, toJSON(fields{"error": "invalid_grant", "error_description": "AADSTS65001: " + r.PostForm.Encode()}), http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.forms = append(e.forms, r.PostForm)
	_, _ = io.WriteString(w, toJSON(fields{"access_token": fmt.Sprintf("issued-%d-for-%s", len(e.forms), subject), "token_type": "bearer", "expires_in": "3600"}))
}

func (e *tokenEndpoint) asked() []url.Values {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.forms)
}

func (e *tokenEndpoint) option(kind, more string) string {
	return "\nagent_auth " + kind + " {\ntoken_url " + e.URL + "\nclient_id gateway\nclient_secret " + tokenSecret + "\n" + more + "\n}\n"
}

func TestARefusedTokenIsRenewedOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start   func(*testing.T) *agent
		options string
	}{"native": {goAgent, unisolated}, "isolated": {goAgent, ""}, "translated": {goAgent03, "bridge\ninterface JSONRPC 0.3 /rpc"}} {
		t.Run(name, func(t *testing.T) {
			a, provider := test.start(t), newTokenEndpoint(t)
			c := logsEverything(t).start(site(a.address, "card "+writeFile(t, a.cardWith(nil))+"\nname a"+partners+test.options+provider.option("oauth2", "")))
			c.send().expect(t, 200, "COMPLETED")
			goClients := kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)
			eachClient(t, c.url, goClients, func(t *testing.T, sdk client) {
				for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
					issued, before := len(provider.asked()), a.requests()
					a.demand(hasHeader("Authorization", fmt.Sprintf("Bearer issued-%d-for-", issued+1)))
					result[a2a.Event](sdk, op, message("hello"))
					if a.requests() != before+2 || len(provider.asked()) != issued+1 {
						t.Errorf("%s took %d requests and %d tokens", op, a.requests()-before, len(provider.asked())-issued)
					}
				}
			})

			a.demand(func(*http.Request) bool { return false })
			before := a.requests()
			for _, got := range []answer{c.send(), c.rpc("SendStreamingMessage", hello)} {
				got.expect(t, 502, "AGENT_AUTH_FAILED")
				if text := fmt.Sprint(got.header, got.body); strings.Contains(text, "sanctum") || strings.Contains(text, "may have run") || got.header["Www-Authenticate"] != nil {
					t.Errorf("the client got %s", text)
				}
			}
			if status := c.sendOverGRPC(); status.Code() != 14 || a.requests() != before+6 {
				t.Errorf("got %v after %d requests", status, a.requests()-before)
			}
			c.awaitLog("outcome=agent_auth_failed", "cause~401")
			eventually(t, "the metrics", func() bool {
				return c.metric(`caddy_a2a_agent_auth_refusals_total{agent="a"}`) == 3 &&
					c.metric(`caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="agent_auth_failed"}`) == 1
			})
			c.expectNotLogged("issued-", tokenSecret)
		})
	}
}

func TestTheSecondAttemptReachesTheSameReplica(t *testing.T) {
	t.Parallel()
	a, b, provider := goAgent(t), goAgent(t), newTokenEndpoint(t)
	c := newCaddy(t).start(replicated(t, a, b, isolated+provider.option("oauth2", "")))
	for range 2 {
		task, _ := c.send().ids()
		renewed := hasHeader("Authorization", fmt.Sprintf("Bearer issued-%d-for-", len(provider.asked())+1))
		a.demand(renewed)
		b.demand(renewed)
		c.rpc("GetTask", `{"id":"`+task+`"}`).expect(t, 200, "COMPLETED")
	}
}

func TestTokenExchange(t *testing.T) {
	t.Parallel()
	for options, want := range map[string]url.Values{
		"audience backend\nresource https://backend.test": {
			"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "subject_token": {"of-alice"}, "audience": {"backend"}, "resource": {"https://backend.test"},
			"subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"},
		},
		"on_behalf_of\nscopes api://backend/.default": {
			"grant_type": {"urn:ietf:params:oauth:grant-type:jwt-bearer"}, "assertion": {"of-alice"}, "requested_token_use": {"on_behalf_of"}, "scope": {"api://backend/.default"},
		},
	} {
		a, issuer, provider := goAgent(t), testkit.NewIssuer(t), newTokenEndpoint(t)
		for token, caller := range map[string]string{"of-alice": "alice", "alices-other": "alice", "of-bob": "bob", "unwelcome-carol": "carol"} {
			issuer.SetOpaque(token, testkit.Claims{"sub": caller})
		}
		sites := site(a.address, "card http://"+a.address+partners+"allow_anonymous"+oidcBlock("idp", issuer, "introspect gateway introspection-secret")+provider.option("token_exchange", options))
		c := logsEverything(t).start(sites)
		for range 2 {
			for i, token := range []string{"of-alice", "alices-other", "of-bob"} {
				c.send(bearer(token)...).expect(t, 200, "COMPLETED")
				if bearerOf(a.last().Request) != fmt.Sprintf("issued-%d-for-%s", i+1, token) {
					t.Errorf("for %s the agent got %s", token, bearerOf(a.last().Request))
				}
			}
		}
		want["client_id"], want["client_secret"] = []string{"gateway"}, []string{tokenSecret}
		if got := provider.asked()[0].Encode(); got != want.Encode() {
			t.Errorf("the provider was asked %s", got)
		}

		a.untouched(t, func() {
			c.send().expect(t, 403, "needs a bearer token")
			if got := c.send("X-API-Key", "").expect(t, 401, "needs a bearer token"); !strings.Contains(fmt.Sprint(got.header["Www-Authenticate"]), "Bearer") {
				t.Errorf("no challenge: %v", got.header)
			}
			c.send(bearer("unwelcome-carol")...).expect(t, 503, "has not exchanged your token")
		})
		c.awaitLog("event=agent_auth_failed", "error~invalid_grant", "error~AADSTS65001")
		c.expectNotLogged("issued-", "of-alice", "unwelcome", tokenSecret)

		// Only a protected card makes the gateway ask for a token of its own.
		a.demand(hasHeader("Authorization", "Bearer issued-4-for-"))
		c.adminCall("POST", "/a2a/refresh", "").expect(t, 200)
		if provider.asked()[3].Get("grant_type") != "client_credentials" {
			t.Errorf("the provider was asked %v", provider.asked()[3])
		}
	}
}

func TestAHeaderFromAFile(t *testing.T) {
	t.Parallel()
	a, file := goAgent(t), writeFile(t, "\ufefffirst-secret\r\n")
	a.demand(hasHeader("X-Agent-Key", "Key first-secret"))
	c := logsEverything(t).start(site(a.address, "card http://"+a.address+partners+`agent_auth header X-Agent-Key "Key {file.`+file+`}"`))
	c.send("X-Agent-Key", "the client's own").expect(t, 200, "COMPLETED")

	testkit.Replace(t, file, "second-secret")
	a.demand(hasHeader("X-Agent-Key", "Key second-secret"))
	c.send().expect(t, 200, "COMPLETED")

	a.demand(nil)
	testkit.Replace(t, file, "third-secret")
	sends := func(value string) bool {
		c.send().expect(t, 200, "COMPLETED")
		return a.last().Header.Get("X-Agent-Key") == value
	}
	eventually(t, "the file to be read again", func() bool { return sends("Key third-secret") })
	must(t, os.Remove(file))
	c.awaitLog("event=agent_auth_failed")
	if !sends("Key third-secret") {
		t.Error("the last good value is gone")
	}

	// Caddy warns of a stream that is left, with the request that it sent.
	c.open("/rpc", rpcBody("SendStreamingMessage", sendParams("wait", "", ""))).close()
	c.awaitLog("logger=http.handlers.reverse_proxy", "level=warn")
	c.expectNotLogged("-secret")

	testkit.Replace(t, file, "fourth-secret")
	c = newCaddy(t).start(site(a.address, "card "+writeFile(t, a.cardWith(nil))+partners+"agent_auth header X-Agent-Key {file."+file+"}"))
	must(t, os.Remove(file))
	if !sends("fourth-secret") {
		t.Error("the value from the start is gone")
	}
}

func TestSecretsGoOnlyToTheAgent(t *testing.T) {
	t.Parallel()
	a, other, c := goAgent(t), goAgent(t), newCaddy(t)
	var leaks atomic.Int64
	other.demand(func(r *http.Request) bool {
		if r.Header["X-Agent-Key"] != nil || r.Header["X-A2a-Identity"] != nil {
			leaks.Add(1)
		}
		return true
	})
	other.setScript(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"keys":[]}`) })
	const secrets = partners + "agent_auth header X-Agent-Key the-secret\nidentity_token\n"
	config := func(card string) string {
		return "&(agent) {\nreverse_proxy " + a.address + " {\nmethod POST\n}\n}\nhttp://ADDRESS {\nroute {\n" + guard(card+secrets) + "forward_auth " + other.address + " {\nuri /policy\n}\ninvoke agent\n}\n}"
	}

	c.start(config("card http://" + other.address))
	c.awaitLog("event=card_fetched_without_credential")
	c.send().expect(t, 200, "COMPLETED")
	if other.last().URL.Path != "/policy" || a.last().Header["X-Agent-Key"] == nil || a.last().Header["X-A2a-Identity"] == nil {
		t.Errorf("the agent got %v", a.last().Header)
	}

	a.setScript(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+other.address+cardPath, http.StatusTemporaryRedirect)
	})
	c.reload(config("card http://" + a.address + "/moved.json"))
	c.awaitLog("event=card_failed", "error~redirect")
	asked := other.requests()
	c.reload(config("card http://" + a.address + " {\ntrust http://" + other.address + "/keys\nagent_auth on\n}"))
	eventually(t, "the keys to be fetched", func() bool { return other.requests() > asked })
	if leaks.Load() > 0 {
		t.Errorf("another host got a secret %d times", leaks.Load())
	}
	c.reload(config("card http://" + other.address + " {\nagent_auth on\n}"))
	eventually(t, "the operator's choice", func() bool { return leaks.Load() > 0 })

	// Here the proxy cannot be given the transport, so calls would go out bare.
	got := c.tryReload("&(guard) {\n" + guard("card http://"+a.address+secrets) + "}\nhttp://ADDRESS {\ninvoke guard\nreverse_proxy " + a.address + "\n}")
	if !strings.Contains(got.body, "make that a snippet") {
		t.Errorf("got %v", got)
	}
}

func TestAgentAuthMistakesSayWhatToWrite(t *testing.T) {
	t.Parallel()
	a, c := newAgent(t), newCaddy(t)
	const client = "agent_auth oauth2 {\nclient_id a\ntoken_url https://idp.test\n"
	for options, want := range map[string]string{
		"agent_auth header Authorization: Hunter2":    "without a colon",
		"agent_auth header Authorization {env.UNSET}": "is empty",
		"agent_auth header Authorization {evn.KEY}":   "unknown placeholder",
		client + "}": "either `client_secret",
		client + "client_secret Hunter2\nclient_auth jwt\n}":                                      "basic or body",
		client + "client_assertion_file eyJHunter2\n}":                                            "not its content",
		client + "client_assertion_file " + writeFile(t, "\n") + "\n}":                            "is empty",
		"agent_auth oauth2 {\nclient_id a\nclient_secret b\ntoken_url http://idp.test?Hunter2\n}": "allow_http",
		"agent_auth google": "either `audience",
		"agent_auth google {\naudience a\ncredentials_file " + writeFile(t, "Hunter2") + "\n}": "expected the JSON file",
		"agent_auth aws":                   "`region <name>`",
		"identity_token {\nlifetime 2h\n}": "between 2s and 1h",
	} {
		if got := c.validate(site(a.address, "card http://"+a.address+partners+options)); !strings.Contains(got, want) || strings.Contains(got, "Hunter2") {
			t.Errorf("%q: got %s, want %q and no secret", options, got, want)
		}
	}
}

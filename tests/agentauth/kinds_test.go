package agentauth

import (
	"encoding/base64"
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
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestClientCredentialsFromTheRealProvider(t *testing.T) {
	t.Parallel()
	const backend = "https://backend.example.com"
	a, idp, key := GoAgent(t), NewProvider(t), testkit.Key(0, "k1")
	var clientID atomic.Value
	a.Demand(func(r *http.Request) bool {
		var claims struct {
			jwt.Claims
			Scope string `json:"scope"`
		}
		token, err := jwt.ParseSigned(BearerOf(r), []jose.SignatureAlgorithm{jose.RS256})
		return err == nil && token.Claims(key.Public(), &claims) == nil && claims.Scope == "use" &&
			claims.Validate(jwt.Expected{Issuer: idp.URL, Subject: clientID.Load().(string), AnyAudience: []string{backend}}) == nil
	})
	config := func(card, login string) string {
		options := strings.NewReplacer("https://login.example.com", idp.URL, "client_id gateway\n\tclient_secret {env.GATEWAY_SECRET}", login).Replace(DocumentedWith(t, "resource "+backend))
		return Site(a.Address, "card "+card+"\nname a"+Partners+AllowHook+BothVersions+options)
	}
	const basic = "client_id jwt-client\nclient_secret jwt-client-secret"
	clientID.Store("jwt-client")

	c := LogsEverything(t).Start(config(WriteFile(t, a.CardWith(nil)), basic))
	a.Untouched(t, func() {
		if got := c.Send().Expect(t, 503, "no credential for the agent"); got.Header.Get("Retry-After") == "" {
			t.Error("no Retry-After")
		}
	})
	if c.Metric(`caddy_a2a_agent_auth_errors_total{agent="a"}`) < 1 {
		t.Error("the failure is not counted")
	}

	idp.Start(key)
	c.Reload(config("http://"+a.Address, basic))
	Eventually(t, "the protected card", func() bool { return c.Get(CardPath).Status == http.StatusOK })
	EachClient(t, c.URL, slices.Concat(Clients1, Clients03), func(t *testing.T, c Client) { EveryOperation(t, c, c.Version == p.V1) })
	first := BearerOf(a.Last().Request)

	assertion := testkit.Sign(t, jose.JSONWebKey{Key: key.Key, Algorithm: key.Algorithm}, nil, testkit.Claims{
		"iss": "assertion-client", "sub": "assertion-client", "aud": idp.URL, "jti": "1", "exp": time.Now().Add(time.Hour).Unix(),
	})
	for _, login := range [][2]string{
		{"body-client", "client_secret body-client-secret\nclient_auth body"},
		{"assertion-client", "client_assertion_file " + WriteFile(t, "\ufeff"+assertion+"\r\n")},
	} {
		clientID.Store(login[0])
		c.Reload(config("http://"+a.Address, "client_id "+login[0]+"\n"+login[1]))
		c.Send().Expect(t, 200, "COMPLETED")
	}

	c.Reload(config("http://"+a.Address, "client_id jwt-client\nclient_secret a-wrong-secret"))
	a.Untouched(t, func() { c.Send().Expect(t, 503) })
	c.AwaitLog("event=agent_auth_failed", "error~invalid_client")

	// A token outlasts the provider, also across a reload.
	clientID.Store("jwt-client")
	c.Reload(config("http://"+a.Address, basic))
	c.Send().Expect(t, 200, "COMPLETED")
	idp.Stop()
	c.Reload(config("http://"+a.Address, basic+"\n"))
	c.Send().Expect(t, 200, "COMPLETED")
	c.ExpectNotLogged(first, assertion, "client-secret", "a-wrong-secret")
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
		http.Error(w, ToJSON(Fields{"error": "invalid_grant", "error_description": "AADSTS65001: " + r.PostForm.Encode()}), http.StatusBadRequest)
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.forms = append(e.forms, r.PostForm)
	_, _ = io.WriteString(w, ToJSON(Fields{"access_token": fmt.Sprintf("issued-%d-for-%s", len(e.forms), subject), "token_type": "bearer", "expires_in": "3600"}))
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
		start   func(*testing.T) *Agent
		options string
	}{"native": {GoAgent, Unisolated}, "isolated": {GoAgent, ""}, "translated": {GoAgent03, "bridge\ninterface JSONRPC 0.3 /rpc"}} {
		t.Run(name, func(t *testing.T) {
			a, provider := test.start(t), newTokenEndpoint(t)
			c := LogsEverything(t).Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+"\nname a"+Partners+test.options+provider.option("oauth2", "")))
			c.Send().Expect(t, 200, "COMPLETED")
			goClients := Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC)
			EachClient(t, c.URL, goClients, func(t *testing.T, sdk Client) {
				for _, op := range []p.Operation{p.SendMessage, p.SendStreamingMessage} {
					issued, before := len(provider.asked()), a.Requests()
					a.Demand(HasHeader("Authorization", fmt.Sprintf("Bearer issued-%d-for-", issued+1)))
					Result[a2a.Event](sdk, op, Message("hello"))
					if a.Requests() != before+2 || len(provider.asked()) != issued+1 {
						t.Errorf("%s took %d requests and %d tokens", op, a.Requests()-before, len(provider.asked())-issued)
					}
				}
			})

			a.Demand(func(*http.Request) bool { return false })
			before := a.Requests()
			for _, got := range []Answer{c.Send(), c.RPC("SendStreamingMessage", Hello)} {
				got.Expect(t, 502, "AGENT_AUTH_FAILED")
				if text := fmt.Sprint(got.Header, got.Body); strings.Contains(text, "sanctum") || strings.Contains(text, "may have run") || got.Header["Www-Authenticate"] != nil {
					t.Errorf("the client got %s", text)
				}
			}
			if status := c.SendOverGRPC(); status.Code() != 14 || a.Requests() != before+6 {
				t.Errorf("got %v after %d requests", status, a.Requests()-before)
			}
			c.AwaitLog("outcome=agent_auth_failed", "cause~401")
			Eventually(t, "the metrics", func() bool {
				return c.Metric(`caddy_a2a_agent_auth_refusals_total{agent="a"}`) == 3 &&
					c.Metric(`caddy_a2a_requests_total{agent="a",binding="JSONRPC",operation="SendMessage",outcome="agent_auth_failed"}`) == 1
			})
			c.ExpectNotLogged("issued-", tokenSecret)
		})
	}
}

func TestTheSecondAttemptReachesTheSameReplica(t *testing.T) {
	t.Parallel()
	a, b, provider := GoAgent(t), GoAgent(t), newTokenEndpoint(t)
	c := NewCaddy(t).Start(Replicated(t, a, b, Isolated+provider.option("oauth2", "")))
	for range 2 {
		task, _ := c.Send().IDs()
		renewed := HasHeader("Authorization", fmt.Sprintf("Bearer issued-%d-for-", len(provider.asked())+1))
		a.Demand(renewed)
		b.Demand(renewed)
		c.RPC("GetTask", `{"id":"`+task+`"}`).Expect(t, 200, "COMPLETED")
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
		a, issuer, provider := GoAgent(t), testkit.NewIssuer(t), newTokenEndpoint(t)
		for token, caller := range map[string]string{"of-alice": "alice", "alices-other": "alice", "of-bob": "bob", "unwelcome-carol": "carol"} {
			issuer.SetOpaque(token, testkit.Claims{"sub": caller})
		}
		sites := Site(a.Address, "card http://"+a.Address+Partners+"allow_anonymous"+OIDCBlock("idp", issuer, "introspect gateway introspection-secret")+provider.option("token_exchange", options))
		c := LogsEverything(t).Start(sites)
		for range 2 {
			for i, token := range []string{"of-alice", "alices-other", "of-bob"} {
				c.Send(Bearer(token)...).Expect(t, 200, "COMPLETED")
				if BearerOf(a.Last().Request) != fmt.Sprintf("issued-%d-for-%s", i+1, token) {
					t.Errorf("for %s the agent got %s", token, BearerOf(a.Last().Request))
				}
			}
		}
		want["client_id"], want["client_secret"] = []string{"gateway"}, []string{tokenSecret}
		if got := provider.asked()[0].Encode(); got != want.Encode() {
			t.Errorf("the provider was asked %s", got)
		}

		a.Untouched(t, func() {
			c.Send().Expect(t, 403, "needs a bearer token")
			if got := c.Send("X-API-Key", "").Expect(t, 401, "needs a bearer token"); !strings.Contains(fmt.Sprint(got.Header["Www-Authenticate"]), "Bearer") {
				t.Errorf("no challenge: %v", got.Header)
			}
			c.Send(Bearer("unwelcome-carol")...).Expect(t, 503, "has not exchanged your token")
		})
		c.AwaitLog("event=agent_auth_failed", "error~invalid_grant", "error~AADSTS65001")
		c.ExpectNotLogged("issued-", "of-alice", "unwelcome", tokenSecret)

		// Only a protected card makes the gateway ask for a token of its own.
		a.Demand(HasHeader("Authorization", "Bearer issued-4-for-"))
		c.AdminCall("POST", "/a2a/refresh", "").Expect(t, 200)
		if provider.asked()[3].Get("grant_type") != "client_credentials" {
			t.Errorf("the provider was asked %v", provider.asked()[3])
		}
	}
}

func TestAHeaderFromAFile(t *testing.T) {
	t.Parallel()
	a, file := GoAgent(t), WriteFile(t, "\ufefffirst-secret\r\n")
	a.Demand(HasHeader("X-Agent-Key", "Key first-secret"))
	c := LogsEverything(t).Start(Site(a.Address, "card http://"+a.Address+Partners+`agent_auth header X-Agent-Key "Key {file.`+file+`}"`))
	c.Send("X-Agent-Key", "the client's own").Expect(t, 200, "COMPLETED")

	testkit.Replace(t, file, "second-secret")
	a.Demand(HasHeader("X-Agent-Key", "Key second-secret"))
	c.Send().Expect(t, 200, "COMPLETED")

	a.Demand(nil)
	testkit.Replace(t, file, "third-secret")
	sends := func(value string) bool {
		c.Send().Expect(t, 200, "COMPLETED")
		return a.Last().Header.Get("X-Agent-Key") == value
	}
	Eventually(t, "the file to be read again", func() bool { return sends("Key third-secret") })
	Must(t, os.Remove(file))
	c.AwaitLog("event=agent_auth_failed")
	if !sends("Key third-secret") {
		t.Error("the last good value is gone")
	}

	// Caddy warns of a stream that is left, with the request that it sent.
	c.Open("/rpc", RPCBody("SendStreamingMessage", SendParams("wait", "", ""))).Close()
	c.AwaitLog("logger=http.handlers.reverse_proxy", "level=warn")
	c.ExpectNotLogged("-secret")

	testkit.Replace(t, file, "fourth-secret")
	c = NewCaddy(t).Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+"agent_auth header X-Agent-Key {file."+file+"}"))
	Must(t, os.Remove(file))
	if !sends("fourth-secret") {
		t.Error("the value from the start is gone")
	}
}

func TestSecretsGoOnlyToTheAgent(t *testing.T) {
	t.Parallel()
	a, other, c := GoAgent(t), GoAgent(t), NewCaddy(t)
	var leaks atomic.Int64
	other.Demand(func(r *http.Request) bool {
		if r.Header["X-Agent-Key"] != nil || r.Header["X-A2a-Identity"] != nil {
			leaks.Add(1)
		}
		return true
	})
	other.SetScript(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"keys":[]}`) })
	const secrets = Partners + "agent_auth header X-Agent-Key the-secret\nidentity_token\n"
	config := func(card string) string {
		return "&(agent) {\nreverse_proxy " + a.Address + " {\nmethod POST\n}\n}\nhttp://ADDRESS {\nroute {\n" + Guard(card+secrets) + "forward_auth " + other.Address + " {\nuri /policy\n}\ninvoke agent\n}\n}"
	}

	c.Start(config("card http://" + other.Address))
	c.AwaitLog("event=card_fetched_without_credential")
	c.Send().Expect(t, 200, "COMPLETED")
	if other.Last().URL.Path != "/policy" || a.Last().Header["X-Agent-Key"] == nil || a.Last().Header["X-A2a-Identity"] == nil {
		t.Errorf("the agent got %v", a.Last().Header)
	}

	a.SetScript(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+other.Address+CardPath, http.StatusTemporaryRedirect)
	})
	c.Reload(config("card http://" + a.Address + "/moved.json"))
	c.AwaitLog("event=card_failed", "error~redirect")
	asked := other.Requests()
	c.Reload(config("card http://" + a.Address + " {\ntrust http://" + other.Address + "/keys\nagent_auth on\n}"))
	Eventually(t, "the keys to be fetched", func() bool { return other.Requests() > asked })
	if leaks.Load() > 0 {
		t.Errorf("another host got a secret %d times", leaks.Load())
	}
	c.Reload(config("card http://" + other.Address + " {\nagent_auth on\n}"))
	Eventually(t, "the operator's choice", func() bool { return leaks.Load() > 0 })

	// Here the proxy cannot be given the transport, so calls would go out bare.
	got := c.TryReload("&(guard) {\n" + Guard("card http://"+a.Address+secrets) + "}\nhttp://ADDRESS {\ninvoke guard\nreverse_proxy " + a.Address + "\n}")
	if !strings.Contains(got.Body, "make that a snippet") {
		t.Errorf("got %v", got)
	}
}

func TestAgentAuthMistakesSayWhatToWrite(t *testing.T) {
	t.Parallel()
	a, c := NewAgent(t), NewCaddy(t)
	const client = "agent_auth oauth2 {\nclient_id a\ntoken_url https://idp.test\n"
	for options, want := range map[string]string{
		"agent_auth header Authorization: Hunter2":    "without a colon",
		"agent_auth header Authorization {env.UNSET}": "is empty",
		"agent_auth header Authorization {evn.KEY}":   "unknown placeholder",
		client + "}": "either `client_secret",
		client + "client_secret Hunter2\nclient_auth jwt\n}":                                      "basic or body",
		client + "client_assertion_file eyJHunter2\n}":                                            "not its content",
		client + "client_assertion_file " + WriteFile(t, "\n") + "\n}":                            "is empty",
		"agent_auth oauth2 {\nclient_id a\nclient_secret b\ntoken_url http://idp.test?Hunter2\n}": "allow_http",
		"agent_auth google": "either `audience",
		"agent_auth google {\naudience a\ncredentials_file " + WriteFile(t, "Hunter2") + "\n}": "expected the JSON file",
		"agent_auth aws":                   "`region <name>`",
		"identity_token {\nlifetime 2h\n}": "between 2s and 1h",
	} {
		if got := c.Validate(Site(a.Address, "card http://"+a.Address+Partners+options)); !strings.Contains(got, want) || strings.Contains(got, "Hunter2") {
			t.Errorf("%q: got %s, want %q and no secret", options, got, want)
		}
	}
}

func TestAUserWhoHasToLogInAgainGetsTheClaimsChallenge(t *testing.T) {
	t.Parallel()
	const claims = `{"access_token":{"capolids":{"essential":true,"values":["9ab03e19"]}}}`
	a, issuer := GoAgent(t), testkit.NewIssuer(t)
	entra := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.PostFormValue("client_secret") == "" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, ToJSON(Fields{"error": "interaction_required", "error_description": "AADSTS50079: " + r.PostFormValue("assertion"), "claims": claims}))
	}))
	defer entra.Close()
	c := Front(t, a.Address, "name a\nmcp"+OIDCBlock("idp", issuer, "")+`agent_auth token_exchange {
		token_url `+entra.URL+`/ours/oauth2/v2.0/token
		client_id gateway
		client_secret `+tokenSecret+`
		on_behalf_of
	}`)
	token := issuer.Token(t, nil)
	want := `authorization_uri="` + entra.URL + `/ours/oauth2/v2.0/authorize", error="insufficient_claims", claims="` + base64.StdEncoding.EncodeToString([]byte(claims)) + `"`
	a.Untouched(t, func() {
		for _, got := range []Answer{c.Send(Bearer(token)...), c.Call("POST", "/rest/message:stream", Hello, Bearer(token)...), c.MCP("tools/call", SendTool("hello"), Bearer(token)...)} {
			got.Expect(t, 401, "log in again")
			if !strings.Contains(got.Header.Get("WWW-Authenticate"), want) || strings.Contains(got.Body, "may have run") {
				t.Errorf("got %v with %v", got, got.Header)
			}
		}
	})
	c.AwaitLog("outcome=unauthenticated", "cause~interaction_required", "cause~AADSTS50079")
	c.ExpectNotLogged(token, `"level":"error"`)
	if failures := c.Metric(`caddy_a2a_agent_auth_errors_total{agent="a"}`) + c.Metric(`caddy_a2a_agent_auth_refusals_total{agent="a"}`); failures != 0 {
		t.Errorf("the alert would fire for %v failures", failures)
	}
}

func TestAFixedCredentialIsNotTriedTwice(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+WithSecrets)
	const refusal = `{"jsonrpc":"2.0","id":7,"error":{"code":-31401,"message":"who are you?"}}`
	for status, mayHaveRun := range map[int]bool{http.StatusOK: true, http.StatusUnauthorized: false} {
		a.Answers(status, "application/json", refusal)
		before := a.Requests()
		if got := c.Send(); !strings.Contains(got.Body, "AGENT_AUTH_FAILED") || strings.Contains(got.Body, "may have run") != mayHaveRun || a.Requests() != before+1 {
			t.Errorf("for %d: got %v after %d requests", status, got, a.Requests()-before)
		}
	}
}

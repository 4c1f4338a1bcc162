package agentauth

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"google.golang.org/grpc/codes"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests run the manual's recipes for hosted platforms as they are written. Every
// host in them is a fake on loopback, before an agent on an official SDK.

// platform is what stands between the gateway and a hosted agent.
type platform struct {
	host string
	// card is the URI of the card, and endpoint the path and query of the interface.
	card, endpoint string
	// agentPath is where the agent behind it has that interface.
	agentPath string
	// admits checks the credential. It may write a refusal other than 401.
	admits func(http.ResponseWriter, *http.Request) bool
	// provider answers for all other hosts.
	provider http.HandlerFunc
}

func (f platform) before(a *Agent, card string) http.HandlerFunc {
	path, query, _ := strings.Cut(f.endpoint, "?")
	proxy := &httputil.ReverseProxy{ErrorHandler: func(http.ResponseWriter, *http.Request, error) {}, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL = &url.URL{Scheme: "http", Host: a.Address, Path: f.agentPath + strings.TrimPrefix(r.In.URL.EscapedPath(), path), RawQuery: r.In.URL.RawQuery}
	}}
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.TrimSuffix(r.Host, ":443") != f.host:
			f.provider(w, r)
		case !f.admits(w, r):
			w.WriteHeader(http.StatusUnauthorized)
		case r.RequestURI == f.card:
			_, _ = io.WriteString(w, card)
		case strings.HasPrefix(r.URL.EscapedPath(), path) && strings.HasPrefix(r.URL.RawQuery, query):
			// Go's server closes the body once the response starts. A proxy that is still
			// reading it would then break off the response.
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			proxy.ServeHTTP(w, r)
		default:
			http.NotFound(w, r)
		}
	}
}

// hosted starts the recipe that names the platform's host, with bob as a second caller.
func hosted(t *testing.T, f platform, a *Agent, card Fields, env ...string) *Caddy {
	c := LogsEverything(t)
	c.Env = env
	Impersonate(t, c, f.before(a, a.CardWith(card)))
	c.Start(strings.NewReplacer("https://agent.example.com", "http://ADDRESS", "agent.example.com", "http://ADDRESS",
		"key acme {env.ACME_KEY}", "key alice {env.ALICE_KEY}\nkey bob {env.BOB_KEY}", "api_key partners {", AllowHook+"\napi_key partners {",
	).Replace(DocumentedWith(t, "reverse_proxy https://"+f.host)))
	Eventually(t, "the card", func() bool { return c.Get(CardPath).Status == http.StatusOK })

	EachClient(t, c.URL, append(Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), Kind{SDK: "go", Version: p.V03, Binding: p.JSONRPC}), func(t *testing.T, sdk Client) {
		EveryOperation(t, sdk, true)
		task := Result[*a2a.Task](sdk, p.SendMessage, Message("hello"))
		a.Untouched(t, func() {
			sdk.As(AsBob).Refused(p.GetTask, &a2a.GetTaskRequest{ID: task.ID}, p.TaskNotFound, "task not found")
			if _, err := sdk.As(nil).Do(p.SendMessage, Message("hello")); err == nil {
				t.Error("a caller without a key was let in")
			}
		})
	})
	return c
}

const (
	awsKeyID, awsSecret, awsSession = "AKIDEXAMPLE", "aws-secret-51d0", "aws-session-77aa"
	sessionHeader                   = "X-Amzn-Bedrock-AgentCore-Runtime-Session-Id"
)

var sigV4Header = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=` + awsKeyID + `/(\d{8}/us-east-1/bedrock-agentcore/aws4_request), SignedHeaders=(\S*\bhost;\S*), Signature=(\w+)$`)

// hasSigV4 checks a signature as AWS describes it, and not with the signer that has made it.
func hasSigV4(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	claimed := sigV4Header.FindStringSubmatch(r.Header.Get("Authorization"))
	if claimed == nil || r.Header.Get("X-Amz-Security-Token") != awsSession {
		return false
	}
	canonical := r.Method + "\n" + strings.ReplaceAll(r.URL.EscapedPath(), "%", "%25") + "\n" + r.URL.Query().Encode() + "\n"
	for name := range strings.SplitSeq(claimed[2], ";") {
		value := map[string]string{"host": r.Host}[name] + r.Header.Get(name)
		canonical += name + ":" + value + "\n"
	}
	canonical += fmt.Sprintf("\n%s\n%x", claimed[2], sha256.Sum256(body))
	key := []byte("AWS4" + awsSecret)
	for _, text := range append(strings.Split(claimed[1], "/"), fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", r.Header.Get("X-Amz-Date"), claimed[1], sha256.Sum256([]byte(canonical)))) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(text))
		key = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", key) == claimed[3]
}

func TestRecipeForAgentCore(t *testing.T) {
	t.Parallel()
	const path = "/runtimes/arn%3Aaws%3Abedrock-agentcore%3Aus-east-1%3A123456789012%3Aruntime%2Fdemo/invocations"
	a, keys := GoAgent03(t), WriteFile(t, "")
	writeKeys := func(secret string) {
		testkit.Replace(t, keys, "[default]\naws_access_key_id="+awsKeyID+"\naws_secret_access_key="+secret+"\naws_session_token="+awsSession)
	}
	writeKeys(awsSecret)
	var revoked sync.Map
	c := hosted(t, platform{
		host: "bedrock-agentcore.us-east-1.amazonaws.com", card: path + CardPath + "?qualifier=DEFAULT", endpoint: path + "?qualifier=DEFAULT", agentPath: "/rpc", provider: http.NotFound,
		admits: func(w http.ResponseWriter, r *http.Request) bool {
			session := r.Header.Get(sessionHeader)
			if _, refused := revoked.Load(session); refused || len(session) < 33 || len(session) > 256 || !hasSigV4(r) {
				w.Header().Set("X-Amzn-ErrorType", "InvalidSignatureException")
				http.Error(w, "the canonical request should have been: "+r.Header.Get("X-Amz-Security-Token"), http.StatusForbidden)
				return false
			}
			return true
		},
	}, a, Card03("http://localhost:9000/", "JSONRPC"), "AWS_SHARED_CREDENTIALS_FILE="+keys)

	// A client chooses neither the runtime's version, nor a session or a user.
	send := func(headers ...string) Answer {
		return c.Call("POST", path+"?z=1&Qualifier=TEST&a=2", RPCBody("SendMessage", Hello), headers...)
	}
	send().Expect(t, 200, "COMPLETED")
	alices := a.Last().Header.Get(sessionHeader)
	send("X-API-Key", BobKey, sessionHeader, alices, "X-Amzn-Bedrock-AgentCore-Runtime-User-Id", "alice", "X-Amz-Target", "x").Expect(t, 200, "COMPLETED")
	if got := a.Last(); got.Header.Get(sessionHeader) == alices || got.URL.RawQuery != "qualifier=DEFAULT&z=1&a=2" ||
		got.Header.Get("X-Amzn-Bedrock-AgentCore-Runtime-User-Id")+got.Header.Get("X-Amz-Target") != "" {
		t.Errorf("the agent got %s with %v", got.URL, got.Header)
	}

	revoked.Store(alices, true)
	if got := send().Expect(t, 502, "AGENT_AUTH_FAILED"); strings.Contains(got.Body, awsSession) {
		t.Errorf("the client got %v", got)
	}
	c.ExpectNotLogged(awsSecret, awsSession)
}

func TestAgentCoresConflictMeansRetry(t *testing.T) {
	t.Parallel()
	conflict := func(code string) string {
		return `{"jsonrpc":"2.0","id":7,"error":{"code":` + code + `,"message":"Session operation in progress, please retry"}}`
	}
	for _, options := range []string{"", Unisolated, WithSecrets} {
		a := GoAgent(t)
		c := Front(t, a.Address, Partners+"interface JSONRPC 1.0 /rpc\nbridge\nmcp\n"+options)
		a.SetScript(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, conflict("-32054"), http.StatusConflict) })
		for _, got := range []Answer{c.Send().Expect(t, 503, "-32054"), c.RPC("SendStreamingMessage", Hello), c.Call("POST", "/rpc/message:send", Hello)} {
			got.Expect(t, 503, "UNAVAILABLE", "please retry")
			if got.Header.Get("Retry-After") != "1" || strings.Contains(got.Body, "may have run") {
				t.Errorf("got %v with %v", got, got.Header)
			}
		}
		c.MCP("tools/call", SendTool("hello")).Expect(t, 200, "UNAVAILABLE", `"retry_after_seconds":1`)
		if got := c.SendOverGRPC(); got.Code() != codes.Unavailable {
			t.Errorf("got %v", got)
		}
		a.Answers(http.StatusConflict, "application/json", conflict("-32002"))
		c.Send().Expect(t, 409, conflict("-32002"))
	}
}

func TestTheSignatureCoversWhatTheProxyChanges(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	a.Demand(hasSigV4)
	c.Env = []string{"AWS_ACCESS_KEY_ID=" + awsKeyID, "AWS_SECRET_ACCESS_KEY=" + awsSecret, "AWS_SESSION_TOKEN=" + awsSession}
	c.Start("http://ADDRESS {\n" + Guard("card http://"+a.Address+Partners+"interface JSONRPC 1.0 /public\nagent_auth aws {\nregion us-east-1\n}") +
		"reverse_proxy " + a.Address + " {\nrewrite /rpc?stage=prod\nheader_up Host agent.test\n}\n}")
	c.Call("POST", "/public", RPCBody("SendMessage", Hello)).Expect(t, 200, "COMPLETED")
	if got := a.Last(); got.Host+got.RequestURI != "agent.test/rpc?stage=prod" {
		t.Errorf("the agent got %s%s", got.Host, got.RequestURI)
	}
}

// issues is a token endpoint at one URL, which gives a token for a request that it accepts.
func issues(address string, token func(*http.Request) Fields) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if response := token(r); response != nil && "https://"+r.Host+r.RequestURI == address {
			_, _ = io.WriteString(w, ToJSON(response))
		} else {
			http.Error(w, `{"error":"invalid_client"}`, http.StatusUnauthorized)
		}
	}
}

func takes(name, value string) func(http.ResponseWriter, *http.Request) bool {
	return func(_ http.ResponseWriter, r *http.Request) bool { return HasHeader(name, value)(r) }
}

func TestRecipeForFoundry(t *testing.T) {
	t.Parallel()
	const host, path = "contoso.services.ai.azure.com", "/api/projects/demo/agents/helper/endpoint/protocols/a2a"
	hosted(t, platform{
		host: host, card: path + "/agentCard/v1.0", endpoint: path, agentPath: "/rpc", admits: takes("Authorization", "Bearer entra-token"),
		provider: issues("https://login.microsoftonline.com/the-tenant/oauth2/v2.0/token", func(r *http.Request) Fields {
			if id, secret, _ := r.BasicAuth(); id != "the-app" || secret != tokenSecret || r.PostFormValue("scope") != "https://ai.azure.com/.default" {
				return nil
			}
			return Fields{"token_type": "Bearer", "expires_in": 3599, "access_token": "entra-token"}
		}),
	}, GoAgent1(t), Fields{
		"supportedInterfaces": []Fields{{"url": "https://" + host + path, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}},
		"securitySchemes":     Fields{"entra": Fields{"type": "http", "scheme": "bearer"}}, "securityRequirements": Needs("entra"),
	}, "ENTRA_TENANT_ID=the-tenant", "ENTRA_CLIENT_ID=the-app", "ENTRA_CLIENT_SECRET="+tokenSecret).ExpectNotLogged("entra-token", tokenSecret)
}

// serviceAccount returns the variable that names a key file, and a token endpoint that gives
// the response for an assertion which is signed with that key and has a claim.
func serviceAccount(t *testing.T, claim, value string, response Fields) (variable string, provider http.HandlerFunc) {
	const tokenURL = "https://oauth2.google.test/token"
	key := testkit.Key(0, "k1")
	der, err := x509.MarshalPKCS8PrivateKey(key.Key)
	Must(t, err)
	file := WriteFile(t, ToJSON(Fields{
		"type": "service_account", "client_email": "gateway@demo.test", "token_uri": tokenURL,
		"private_key_id": "k1", "private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}))
	return "GOOGLE_APPLICATION_CREDENTIALS=" + file, issues(tokenURL, func(r *http.Request) Fields {
		var claims Fields
		assertion, err := jwt.ParseSigned(r.PostFormValue("assertion"), []jose.SignatureAlgorithm{jose.RS256})
		if err != nil || assertion.Claims(key.Public(), &claims) != nil || claims[claim] != value {
			return nil
		}
		return response
	})
}

func TestRecipeForAgentEngine(t *testing.T) {
	t.Parallel()
	const path = "/v1beta1/projects/demo/locations/us-central1/reasoningEngines/1234567890/a2a"
	a := GoAgent(t)
	variable, provider := serviceAccount(t, "scope", "https://www.googleapis.com/auth/cloud-platform", Fields{"access_token": "ya29.access", "expires_in": 3599})
	c := hosted(t, platform{
		host: "us-central1-aiplatform.googleapis.com", card: path + "/v1/card", endpoint: path, agentPath: "/rest03",
		admits: takes("Authorization", "Bearer ya29.access"), provider: provider,
	}, a, Card03("http://localhost:9999/", "HTTP+JSON"), variable)

	file := `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"raw":"AP8="}]}}`
	c.Call("POST", path, RPCBody("SendMessage", file), "X-Goog-User-Project", "another").Expect(t, 200, `"raw":"AP8="`)
	if got := a.Last(); !strings.Contains(got.Body, `"fileWithBytes":"QVA4PQ=="`) || got.Header["X-Goog-User-Project"] != nil {
		t.Errorf("the agent got %s with %v", got.Body, got.Header)
	}
	c.ExpectNotLogged("ya29.")
}

func TestRecipeForCloudRun(t *testing.T) {
	t.Parallel()
	const host = "demo-123456789012.us-central1.run.app"
	idToken := testkit.Sign(t, testkit.Key(1, "google"), nil, testkit.Claims{"aud": "https://" + host, "exp": time.Now().Add(time.Hour).Unix()})
	variable, provider := serviceAccount(t, "target_audience", "https://"+host, Fields{"id_token": idToken})
	hosted(t, platform{host: host, card: CardPath, endpoint: "/", agentPath: "/rpc", admits: takes("Authorization", "Bearer "+idToken), provider: provider},
		GoAgent03(t), Card03("https://"+host, "JSONRPC"), variable).ExpectNotLogged(idToken)
}

func TestGoogleCredentialsFile(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	variable, provider := serviceAccount(t, "scope", "granted", Fields{"access_token": "ya29.access", "expires_in": 3599})
	Impersonate(t, c, provider)
	config := func(scope string) string {
		_, file, _ := strings.Cut(variable, "=")
		return Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+"agent_auth google {\nscopes "+scope+"\ncredentials_file "+file+"\n}")
	}
	a.Demand(HasHeader("Authorization", "Bearer ya29.access"))
	c.Start(config("granted")).Send().Expect(t, 200, "COMPLETED")
	c.Reload(config("denied"))
	a.Untouched(t, func() { c.Send().Expect(t, 503) })
	c.AwaitLog("event=agent_auth_failed", "error~(401, invalid_client)")
}

func TestACloudsRefusalIsLoggedWithoutItsText(t *testing.T) {
	t.Parallel()
	a, subject := GoAgent(t), WriteFile(t, "the-workloads-token")
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		refusal := `{"error":"invalid_grant","error_description":"` + r.PostFormValue("subject_token") + `"}`
		if token := r.PostFormValue("WebIdentityToken"); token != "" {
			refusal = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>" + token + "</Message></Error></ErrorResponse>"
		}
		http.Error(w, refusal, http.StatusBadRequest)
	}))
	defer sts.Close()
	account := WriteFile(t, ToJSON(Fields{
		"type": "external_account", "audience": "a-pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt", "token_url": sts.URL, "credential_source": Fields{"file": subject},
	}))
	for option, want := range map[string]string{"google {\nscopes s\ncredentials_file " + account + "\n}": "(400, invalid_grant)", "aws {\nregion us-east-1\n}": "answered AccessDenied"} {
		c := NewCaddy(t)
		c.Env = []string{"AWS_WEB_IDENTITY_TOKEN_FILE=" + subject, "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/gateway", "AWS_ENDPOINT_URL_STS=" + sts.URL}
		Impersonate(t, c, http.NotFound) // so that no mistake leads to the real one
		c.Start(Site(a.Address, "card "+WriteFile(t, a.CardWith(nil))+Partners+"agent_auth "+option))
		a.Untouched(t, func() { c.Send().Expect(t, 503) })
		c.AwaitLog("event=agent_auth_failed", "error~"+want)
		c.ExpectNotLogged("the-workloads-token")
	}
}

func TestRecipeForLangGraph(t *testing.T) {
	t.Parallel()
	const host, assistant = "demo.us.langgraph.app", "fe096781-5601-53d2-b2f6-0d3403f7e9ca"
	hosted(t, platform{
		host: host, card: CardPath + "?assistant_id=" + assistant, endpoint: "/a2a/" + assistant, agentPath: "/rpc", admits: takes("X-Api-Key", "lsv2-key"), provider: http.NotFound,
	}, GoAgent03(t), Fields{
		"supportedInterfaces": []Fields{{"url": "https://" + host + "/a2a/" + assistant, "protocolBinding": "jsonrpc", "protocolVersion": "1.0"}},
	}, "LANGSMITH_API_KEY=lsv2-key").ExpectNotLogged("lsv2-key")
}

func TestRecipeForCopilotStudio(t *testing.T) {
	t.Parallel()
	a := GoAgent1(t)
	c := NewCaddy(t).Start(strings.NewReplacer("https://agent.example.com", "http://ADDRESS", "agent.example.com", "http://ADDRESS", "127.0.0.1:9000", a.Address,
		"{env.COPILOT_KEY}", "{env.ALICE_KEY}\nkey bob {env.BOB_KEY}").Replace(DocumentedWith(t, "COPILOT_KEY")))
	card := c.Get("/rpc/.well-known/agent.json").Expect(t, 200, `"url":"`+c.URL+`/rpc"`)
	Must(t, GoVerifies(t, card.Body, c.URL+JWKSPath))

	var sent struct{ Result struct{ ID string } }
	c.RPC("message/send", `{"message":{"kind":"message","messageId":"m","role":"user","parts":[{"kind":"text","text":"hello"}]}}`, "A2A-Version", "").
		Expect(t, 200, `"state":"completed"`).Decode(t, &sent)
	a.Untouched(t, func() {
		c.RPC("tasks/get", `{"id":"`+sent.Result.ID+`"}`, "A2A-Version", "", "X-API-Key", BobKey).Expect(t, 200, "-32001")
		c.Get("/elsewhere/.well-known/agent.json").Expect(t, 404)
	})
}

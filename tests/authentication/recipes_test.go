package authentication

import (
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestScopePrefixIsPublishedAndNotExpectedInTokens(t *testing.T) {
	t.Parallel()
	issuer := testkit.NewIssuer(t)
	token := func(scopes string) []string { return Bearer(issuer.Token(t, testkit.Claims{"scp": scopes})) }
	for _, written := range []string{"", "api://app/"} { // the config and the card may spell a scope in either way
		a := GoAgent(t)
		restricted := Skill("reports")
		restricted["securityRequirements"] = Needs("entra", written+"admin")
		extended := WriteFile(t, a.CardWith(Fields{"skills": []Fields{restricted}}))
		c := Front(t, a.Address, `mcp
			extended_card `+extended+`
			oauth2 entra {
				discovery_url `+issuer.DiscoveryURL()+`
				audience `+testkit.Audience+`
				token_url https://login.test/token
				scope_prefix api://app/
			}
			require entra `+written+`use
			operation CancelTask {
				scopes `+written+`admin
			}`)
		c.Get(CardPath).Expect(t, 200, `"entra":{"list":["api://app/use"]}`, `"api://app/admin":`)
		c.Get("/.well-known/oauth-protected-resource").Expect(t, 200, `"scopes_supported":["api://app/admin","api://app/use"]`)
		task, _ := c.Send(token("use")...).Expect(t, 200, "COMPLETED").IDs()
		c.RPC("GetExtendedAgentCard", "{}", token("use admin")...).Expect(t, 200, "reports", `["api://app/admin"]`)
		c.RPC("CancelTask", ByID(task), token("use admin")...).Expect(t, 200, "TASK_NOT_CANCELABLE")

		cancel := ToJSON(Fields{"name": "cancel_task", "arguments": Fields{"task_id": task}})
		a.Untouched(t, func() {
			for want, got := range map[string]Answer{
				`", scope="api://app/use"`:                                          c.Send(Anonymously...).Expect(t, 401),
				`error="insufficient_scope", scope="api://app/use"`:                 c.Send(token("other")...).Expect(t, 403),
				`error="insufficient_scope", scope="api://app/admin"`:               c.RPC("CancelTask", ByID(task), token("use")...).Expect(t, 403),
				`error="insufficient_scope", scope="api://app/admin api://app/use"`: c.MCP("tools/call", cancel, token("use other")...).Expect(t, 403, "-31403"),
			} {
				if challenge := got.Header.Get("WWW-Authenticate"); !strings.Contains(challenge, want+", resource_metadata=") {
					t.Errorf("got %s, want %s", challenge, want)
				}
			}
		})
	}
}

// These tests run the manual's recipes as they are written, against fakes with
// each provider's addresses and token shape.

// agentAudience is the audience in the manual.
const agentAudience = "https://agent.example.com"

// signed returns a token with the claims of all layers, signed with the key "k1".
func signed(t *testing.T, layers ...testkit.Claims) []string {
	claims := testkit.Claims{"exp": time.Now().Add(time.Hour).Unix()}
	for _, layer := range layers {
		maps.Copy(claims, layer)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return Bearer(testkit.Sign(t, testkit.Key(0, "k1"), new(jose.SignerOptions).WithType("JWT"), claims))
}

func keySet(t *testing.T, changes testkit.Claims) string {
	return testkit.JWKS(t, testkit.PublishedKey{Key: testkit.Key(0, "k1"), Changes: changes})
}

func TestProviderRecipes(t *testing.T) {
	t.Parallel()
	type claims = testkit.Claims
	const (
		openID           = "/.well-known/openid-configuration"
		entra            = "https://login.microsoftonline.com/"
		entraV1, entraV2 = "https://sts.windows.net/ours/", entra + "ours/v2.0"
		okta, keycloak   = "https://example.okta.com/oauth2/default", "https://login.example.com/realms/main"
		cognito, auth0   = "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_EXAMPLE", "https://example.eu.auth0.com/"
		google, github   = "https://accounts.google.com", "https://token.actions.githubusercontent.com"
		robot, branch    = "robot@example.iam.gserviceaccount.com", "repo:example/app:ref:refs/heads/main"
		workload         = "spiffe://example.com/billing"
	)
	issuers := map[string]string{
		entra + "ours" + openID: entraV1, entra + "organizations/v2.0" + openID: entra + "{tenantid}/v2.0",
	}
	for _, issuer := range []string{entraV2, okta, keycloak, cognito, auth0, google, github} {
		issuers[strings.TrimSuffix(issuer, "/")+openID] = issuer
	}
	keys := keySet(t, claims{"alg": nil})
	providers := func(w http.ResponseWriter, r *http.Request) {
		if issuer, ok := issuers["https://"+r.Host+r.URL.Path]; ok {
			_, _ = io.WriteString(w, ToJSON(Fields{"issuer": issuer, "jwks_uri": "https://" + r.Host + "/keys"}))
		} else if r.URL.Path == "/keys" {
			_, _ = io.WriteString(w, keys)
		} else {
			http.NotFound(w, r)
		}
	}
	entraToken := claims{"iss": entraV1, "ver": "1.0", "aud": "api://api", "tid": "ours", "oid": "object", "sub": "object", "appid": "app", "roles": []string{"Agent.Call"}}
	entraVersions := []claims{{}, {"aud": "api"}, {"iss": entraV2, "ver": "2.0", "aud": "api"}}

	for block, test := range map[string]struct {
		// token is what the provider gives a rightful caller by default.
		token          claims
		caller, issuer string
		// Each of these changes to it gives the same caller, or a stranger.
		same, strangers []claims
	}{
		"oidc entra": {entraToken, "object", entraV2, entraVersions, []claims{
			{"roles": nil}, {"roles": nil, "scp": "Agent.Call"}, {"iss": "https://sts.windows.net/theirs/", "tid": "theirs"},
		}},
		"oidc users": {claims{"iss": entraV2, "ver": "2.0", "aud": "api", "tid": "ours", "oid": "object", "sub": "pairwise", "scp": "use"}, "object", entraV2,
			[]claims{{"iss": entraV1, "ver": "1.0", "aud": "api://api"}}, []claims{{"scp": "other"}, {"scp": nil, "roles": []string{"use"}}},
		},
		"oidc tenants": {entraToken, "object", entraV2, entraVersions, []claims{
			{"roles": nil}, {"iss": "https://sts.windows.net/theirs/", "tid": "theirs"}, {"iss": entra + "theirs/v2.0"},
		}},
		"oidc okta": {claims{"iss": okta, "aud": "api://default", "sub": "ann@example.com", "cid": "app", "scp": []string{"openid"}}, "ann@example.com", okta, nil, []claims{{"cid": "other"}}},
		"oidc keycloak": {
			claims{"iss": keycloak, "typ": "Bearer", "aud": []string{"agent", "account"}, "sub": "ann", "resource_access": claims{"agent": claims{"roles": []string{"use"}}}},
			"ann", keycloak, nil, []claims{{"resource_access": claims{"other": claims{"roles": []string{"use"}}}, "scope": "use"}, {"typ": "Refresh"}},
		},
		"oidc cognito": {claims{"iss": cognito, "sub": "app", "client_id": "app", "token_use": "access", "scope": "agent/use"}, "app", cognito, nil, []claims{
			{"client_id": "other"}, {"scope": "aws.cognito.signin.user.admin"}, {"token_use": "id"},
		}},
		"oidc auth0": {claims{"iss": auth0, "aud": agentAudience, "sub": "app@clients", "permissions": []string{"use:agent"}}, "app@clients", auth0, nil, []claims{
			{"permissions": []string{}, "scope": "use:agent"},
		}},
		"oidc google": {claims{"iss": google, "aud": agentAudience, "sub": "1", "email": robot, "email_verified": true}, robot, google, []claims{{"iss": "accounts.google.com"}}, []claims{
			{"email": "other@example.com"}, {"email_verified": false},
		}},
		"bearer github": {
			claims{"iss": github, "aud": agentAudience, "sub": branch, "repository_id": "123456789", "ref": "refs/heads/main", "ref_type": "branch", "event_name": "push"},
			branch, github, nil, []claims{{"repository_id": "5"}, {"ref": "refs/heads/other"}, {"event_name": "pull_request_target"}, {"aud": "https://github.com/example"}},
		},
		"bearer spiffe": {claims{"sub": workload, "aud": []string{agentAudience}}, workload, "spiffe://example.com", []claims{{"iss": "https://spire.example.com"}}, []claims{
			{"sub": "spiffe://example.com/other"}, {"sub": "spiffe://other.example/billing"},
		}},
	} {
		t.Run(block, func(t *testing.T) {
			a, c := GoAgent(t), NewCaddy(t)
			c.Env = []string{"ENTRA_TENANT_ID=ours", "PARTNER_TENANT_ID=partner", "ENTRA_CLIENT_ID=api", "OKTA_CLIENT_ID=app", "COGNITO_CLIENT_ID=app"}
			Impersonate(t, c, providers)
			testkit.Replace(t, filepath.Join(c.Home, "bundle.json"), keySet(t, claims{"use": "jwt-svid", "alg": nil}))
			c.Start(Site(a.Address, "card http://"+a.Address+"\n"+DocumentedWith(t, block+" {")))

			for _, changes := range append(test.same, nil) {
				c.Send(signed(t, test.token, changes)...).Expect(t, 200, "COMPLETED")
				if caller := a.Last().Header.Get("X-A2A-Caller"); caller != test.caller || a.Issuer() != test.issuer {
					t.Errorf("with %v the agent got %s of %s", changes, caller, a.Issuer())
				}
			}
			a.Untouched(t, func() {
				for _, changes := range test.strangers {
					if got := c.Send(signed(t, test.token, changes)...); got.Status != http.StatusUnauthorized && got.Status != http.StatusForbidden {
						t.Errorf("with %v: %v", changes, got)
					}
				}
			})
			if c.Logged("event=card_warning", `warning~"`+strings.Fields(block)[1]+`"`, "warning~`claim ") > 0 || c.Logged("event=keys_failed") > 0 {
				t.Errorf("the recipe causes a complaint:\n%s", c.Log)
			}
		})
	}
}

func TestDjangoRecipeKeepsUsersApart(t *testing.T) {
	t.Parallel()
	a, c := GoAgent(t), NewCaddy(t)
	c.Env = []string{"INTROSPECTION_SECRET=gateway-secret", "DJANGO_CLIENT_ID=app"}
	Impersonate(t, c, func(w http.ResponseWriter, r *http.Request) {
		client, user, _ := strings.Cut(r.PostFormValue("token"), "-")
		response := Fields{"active": true, "scope": "use", "exp": time.Now().Add(time.Hour).Unix(), "client_id": client}
		if user != "" {
			response["username"] = user
		}
		_, _ = io.WriteString(w, ToJSON(response))
	})
	c.Start(Site(a.Address, "card http://"+a.Address+"\nisolate_tasks\n"+DocumentedWith(t, "bearer django")))

	// The last two are the client itself, and a user who has taken its name.
	callers := map[string]string{"app-ann": "ann", "app-ben": "ben", "app": "app", "app-app": "app"}
	for owner, name := range callers {
		task, _ := c.Send(Bearer(owner)...).Expect(t, 200, "COMPLETED").IDs()
		if a.Identity() != name+"|django|use" {
			t.Errorf("for %s the agent got %s", owner, a.Identity())
		}
		c.RPC("GetTask", `{"id":"`+task+`"}`, Bearer(owner)...).Expect(t, 200, "COMPLETED")
		a.Untouched(t, func() {
			for other := range callers {
				if other != owner {
					c.RPC("GetTask", `{"id":"`+task+`"}`, Bearer(other)...).Expect(t, 200, "TASK_NOT_FOUND")
				}
			}
		})
	}
	a.Untouched(t, func() { c.Send(Bearer("other-ann")...).Expect(t, 401) })
}

func TestKubernetesRecipe(t *testing.T) {
	t.Parallel()
	a, c, keys := GoAgent(t), NewCaddy(t), keySet(t, nil)
	var validToken atomic.Value
	authorityFile := Impersonate(t, c, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Host+r.URL.Path != "kubernetes.default.svc/openid/v1/jwks":
			http.NotFound(w, r)
		case r.Header.Get("Authorization") != "Bearer "+validToken.Load().(string):
			w.WriteHeader(http.StatusUnauthorized)
		case !strings.Contains(r.Header.Get("Accept"), "application/jwk-set+json"):
			w.WriteHeader(http.StatusNotAcceptable)
		default:
			_, _ = io.WriteString(w, keys)
		}
	})
	c.Env = append(c.Env, "SSL_CERT_FILE="+NewAuthority(t).File) // so that only `ca` vouches for the API server
	tokenFile := filepath.Join(c.Home, "token")
	validToken.Store("first-own-token")
	testkit.Replace(t, tokenFile, "first-own-token")
	testkit.Replace(t, filepath.Join(c.Home, "ca.crt"), Read(t, authorityFile))
	c.Start(Site(a.Address, "card http://"+a.Address+"\n"+strings.ReplaceAll(DocumentedWith(t, "bearer cluster"), ServiceAccountDirectory, "./")))

	const issuer, worker = "https://kubernetes.default.svc.cluster.local", "system:serviceaccount:billing:worker"
	token := testkit.Claims{"iss": issuer, "aud": []string{agentAudience}, "sub": worker, "kubernetes.io": Fields{"namespace": "billing"}}
	c.Send(signed(t, token)...).Expect(t, 200, "COMPLETED")
	if a.Identity() != worker+"|cluster" || a.Issuer() != issuer {
		t.Errorf("the agent got %s of %s", a.Identity(), a.Issuer())
	}
	a.Untouched(t, func() {
		c.Send(signed(t, token, testkit.Claims{"sub": "system:serviceaccount:other:worker"})...).Expect(t, 401)
		c.Send(signed(t, token, testkit.Claims{"aud": []string{issuer}})...).Expect(t, 401)
	})

	validToken.Store("second-own-token")
	c.AdminCall("POST", "/a2a/refresh", "").Expect(t, 502, "401")
	testkit.Replace(t, tokenFile, "")
	c.AdminCall("POST", "/a2a/refresh", "").Expect(t, 502, "is empty")
	testkit.Replace(t, tokenFile, "\ufeffsecond-own-token\r\n\r\n")
	c.AdminCall("POST", "/a2a/refresh", "").Expect(t, 200, `"cluster":{"ok":true`)
	if strings.Contains(c.Log.String()+c.AdminCall("GET", "/config/", "").Body, "own-token") {
		t.Error("the gateway's token is in the log or the config")
	}
}

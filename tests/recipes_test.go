package tests

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests run the manual's recipes as they are written, against fakes with
// each provider's addresses and token shape.

// agentAudience is the audience in the manual.
const agentAudience = "https://agent.example.com"

// impersonate has a gateway reach handler in place of every HTTPS host. It sets
// up a proxy on loopback that connects to nothing else, and returns the file of
// the authority that vouches for the hosts.
func impersonate(t *testing.T, c *caddy, handler http.HandlerFunc) (authorityFile string) {
	ca, hosts := newAuthority(t), httptest.NewUnstartedServer(handler)
	hosts.TLS = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		return new(issue(t, &ca, &x509.Certificate{DNSNames: []string{hello.ServerName}})), nil
	}}
	hosts.StartTLS()
	t.Cleanup(hosts.Close)
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", hosts.Listener.Addr().String())
		if err != nil {
			return
		}
		defer server.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, server) }()
		_, _ = io.Copy(server, client)
	}))
	t.Cleanup(tunnel.Close)
	c.env = append(c.env, "HTTPS_PROXY="+tunnel.URL, "NO_PROXY=", "no_proxy=", "SSL_CERT_FILE="+ca.file)
	return ca.file
}

// signed returns a token with the claims of all layers, signed with the key "k1".
func signed(t *testing.T, layers ...testkit.Claims) []string {
	claims := testkit.Claims{"exp": time.Now().Add(time.Hour).Unix()}
	for _, layer := range layers {
		maps.Copy(claims, layer)
	}
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	return bearer(testkit.Sign(t, testkit.Key(0, "k1"), new(jose.SignerOptions).WithType("JWT"), claims))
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
			_, _ = io.WriteString(w, toJSON(fields{"issuer": issuer, "jwks_uri": "https://" + r.Host + "/keys"}))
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
			a, c := goAgent(t), newCaddy(t)
			c.env = []string{"ENTRA_TENANT_ID=ours", "PARTNER_TENANT_ID=partner", "ENTRA_CLIENT_ID=api", "OKTA_CLIENT_ID=app", "COGNITO_CLIENT_ID=app"}
			impersonate(t, c, providers)
			testkit.Replace(t, filepath.Join(c.home, "bundle.json"), keySet(t, claims{"use": "jwt-svid", "alg": nil}))
			c.start(site(a.address, "card http://"+a.address+"\n"+documentedWith(t, block+" {")))

			for _, changes := range append(test.same, nil) {
				c.send(signed(t, test.token, changes)...).expect(t, 200, "COMPLETED")
				if caller := a.last().Header.Get("X-A2A-Caller"); caller != test.caller || a.issuer() != test.issuer {
					t.Errorf("with %v the agent got %s of %s", changes, caller, a.issuer())
				}
			}
			a.untouched(t, func() {
				for _, changes := range test.strangers {
					if got := c.send(signed(t, test.token, changes)...); got.status != http.StatusUnauthorized && got.status != http.StatusForbidden {
						t.Errorf("with %v: %v", changes, got)
					}
				}
			})
			if c.logged("event=card_warning", `warning~"`+strings.Fields(block)[1]+`"`, "warning~`claim ") > 0 || c.logged("event=keys_failed") > 0 {
				t.Errorf("the recipe causes a complaint:\n%s", c.Log)
			}
		})
	}
}

func TestDjangoRecipeKeepsUsersApart(t *testing.T) {
	t.Parallel()
	a, c := goAgent(t), newCaddy(t)
	c.env = []string{"INTROSPECTION_SECRET=gateway-secret", "DJANGO_CLIENT_ID=app"}
	impersonate(t, c, func(w http.ResponseWriter, r *http.Request) {
		client, user, _ := strings.Cut(r.PostFormValue("token"), "-")
		response := fields{"active": true, "scope": "use", "exp": time.Now().Add(time.Hour).Unix(), "client_id": client}
		if user != "" {
			response["username"] = user
		}
		_, _ = io.WriteString(w, toJSON(response))
	})
	c.start(site(a.address, "card http://"+a.address+"\nisolate_tasks\n"+documentedWith(t, "bearer django")))

	// The last two are the client itself, and a user who has taken its name.
	callers := map[string]string{"app-ann": "ann", "app-ben": "ben", "app": "app", "app-app": "app"}
	for owner, name := range callers {
		task, _ := c.send(bearer(owner)...).expect(t, 200, "COMPLETED").ids()
		if a.identity() != name+"|django|use" {
			t.Errorf("for %s the agent got %s", owner, a.identity())
		}
		c.rpc("GetTask", `{"id":"`+task+`"}`, bearer(owner)...).expect(t, 200, "COMPLETED")
		a.untouched(t, func() {
			for other := range callers {
				if other != owner {
					c.rpc("GetTask", `{"id":"`+task+`"}`, bearer(other)...).expect(t, 200, "TASK_NOT_FOUND")
				}
			}
		})
	}
	a.untouched(t, func() { c.send(bearer("other-ann")...).expect(t, 401) })
}

func TestKubernetesRecipe(t *testing.T) {
	t.Parallel()
	a, c, keys := goAgent(t), newCaddy(t), keySet(t, nil)
	var validToken atomic.Value
	authorityFile := impersonate(t, c, func(w http.ResponseWriter, r *http.Request) {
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
	c.env = append(c.env, "SSL_CERT_FILE="+newAuthority(t).file) // so that only `ca` vouches for the API server
	tokenFile := filepath.Join(c.home, "token")
	validToken.Store("first-own-token")
	testkit.Replace(t, tokenFile, "first-own-token")
	testkit.Replace(t, filepath.Join(c.home, "ca.crt"), read(t, authorityFile))
	c.start(site(a.address, "card http://"+a.address+"\n"+strings.ReplaceAll(documentedWith(t, "bearer cluster"), serviceAccountDirectory, "./")))

	const issuer, worker = "https://kubernetes.default.svc.cluster.local", "system:serviceaccount:billing:worker"
	token := testkit.Claims{"iss": issuer, "aud": []string{agentAudience}, "sub": worker, "kubernetes.io": fields{"namespace": "billing"}}
	c.send(signed(t, token)...).expect(t, 200, "COMPLETED")
	if a.identity() != worker+"|cluster" || a.issuer() != issuer {
		t.Errorf("the agent got %s of %s", a.identity(), a.issuer())
	}
	a.untouched(t, func() {
		c.send(signed(t, token, testkit.Claims{"sub": "system:serviceaccount:other:worker"})...).expect(t, 401)
		c.send(signed(t, token, testkit.Claims{"aud": []string{issuer}})...).expect(t, 401)
	})

	validToken.Store("second-own-token")
	c.adminCall("POST", "/a2a/refresh", "").expect(t, 502, "401")
	testkit.Replace(t, tokenFile, "")
	c.adminCall("POST", "/a2a/refresh", "").expect(t, 502, "is empty")
	testkit.Replace(t, tokenFile, "\ufeffsecond-own-token\r\n\r\n")
	c.adminCall("POST", "/a2a/refresh", "").expect(t, 200, `"cluster":{"ok":true`)
	if strings.Contains(c.Log.String()+c.adminCall("GET", "/config/", "").body, "own-token") {
		t.Error("the gateway's token is in the log or the config")
	}
}

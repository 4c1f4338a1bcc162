package tests

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// These tests follow Microsoft's documents, against fakes.

func TestScopePrefixIsPublishedAndNotExpectedInTokens(t *testing.T) {
	t.Parallel()
	issuer := testkit.NewIssuer(t)
	token := func(scopes string) []string { return bearer(issuer.Token(t, testkit.Claims{"scp": scopes})) }
	for _, written := range []string{"", "api://app/"} { // the config and the card may spell a scope in either way
		a := goAgent(t)
		restricted := skill("reports")
		restricted["securityRequirements"] = needs("entra", written+"admin")
		extended := writeFile(t, a.cardWith(fields{"skills": []fields{restricted}}))
		c := front(t, a.address, `mcp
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
		c.get(cardPath).expect(t, 200, `"entra":{"list":["api://app/use"]}`, `"api://app/admin":`)
		c.get("/.well-known/oauth-protected-resource").expect(t, 200, `"scopes_supported":["api://app/admin","api://app/use"]`)
		task, _ := c.send(token("use")...).expect(t, 200, "COMPLETED").ids()
		c.rpc("GetExtendedAgentCard", "{}", token("use admin")...).expect(t, 200, "reports", `["api://app/admin"]`)
		c.rpc("CancelTask", byID(task), token("use admin")...).expect(t, 200, "TASK_NOT_CANCELABLE")

		cancel := toJSON(fields{"name": "cancel_task", "arguments": fields{"task_id": task}})
		a.untouched(t, func() {
			for want, got := range map[string]answer{
				`", scope="api://app/use"`:                                          c.send(anonymously...).expect(t, 401),
				`error="insufficient_scope", scope="api://app/use"`:                 c.send(token("other")...).expect(t, 403),
				`error="insufficient_scope", scope="api://app/admin"`:               c.rpc("CancelTask", byID(task), token("use")...).expect(t, 403),
				`error="insufficient_scope", scope="api://app/admin api://app/use"`: c.mcp("tools/call", cancel, token("use other")...).expect(t, 403, "-31403"),
			} {
				if challenge := got.header.Get("WWW-Authenticate"); !strings.Contains(challenge, want+", resource_metadata=") {
					t.Errorf("got %s, want %s", challenge, want)
				}
			}
		})
	}
}

func TestAUserWhoHasToLogInAgainGetsTheClaimsChallenge(t *testing.T) {
	t.Parallel()
	const claims = `{"access_token":{"capolids":{"essential":true,"values":["9ab03e19"]}}}`
	a, issuer := goAgent(t), testkit.NewIssuer(t)
	entra := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.PostFormValue("client_secret") == "" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		_, _ = io.WriteString(w, toJSON(fields{"error": "interaction_required", "error_description": "AADSTS50079: " + r.PostFormValue("assertion"), "claims": claims}))
	}))
	defer entra.Close()
	c := front(t, a.address, "name a\nmcp"+oidcBlock("idp", issuer, "")+`agent_auth token_exchange {
		token_url `+entra.URL+`/ours/oauth2/v2.0/token
		client_id gateway
		client_secret `+tokenSecret+`
		on_behalf_of
	}`)
	token := issuer.Token(t, nil)
	want := `authorization_uri="` + entra.URL + `/ours/oauth2/v2.0/authorize", error="insufficient_claims", claims="` + base64.StdEncoding.EncodeToString([]byte(claims)) + `"`
	a.untouched(t, func() {
		for _, got := range []answer{c.send(bearer(token)...), c.call("POST", "/rest/message:stream", hello, bearer(token)...), c.mcp("tools/call", sendTool("hello"), bearer(token)...)} {
			got.expect(t, 401, "log in again")
			if !strings.Contains(got.header.Get("WWW-Authenticate"), want) || strings.Contains(got.body, "may have run") {
				t.Errorf("got %v with %v", got, got.header)
			}
		}
	})
	c.awaitLog("outcome=unauthenticated", "cause~interaction_required", "cause~AADSTS50079")
	c.expectNotLogged(token, `"level":"error"`)
	if failures := c.metric(`caddy_a2a_agent_auth_errors_total{agent="a"}`) + c.metric(`caddy_a2a_agent_auth_refusals_total{agent="a"}`); failures != 0 {
		t.Errorf("the alert would fire for %v failures", failures)
	}
}

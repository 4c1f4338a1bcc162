package catalog_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// FuzzPage checks that neither a card's text nor a query puts markup into the page.
func FuzzPage(f *testing.F) {
	f.Add("q=%3Cscript%3E&tag=%22%3E%3Cscript%3E", "text/html", `'"></pre><script>`)
	f.Add("q=script&tag=javascript:script", "text/html;q=0.9,*/*;q=0.8", "javascript:script")
	f.Fuzz(func(t *testing.T, query, accept, text string) {
		listed := agent(t, "A", `,"securityRequirements":[{"schemes":{"s":{}}}]`)
		listed.Card.Description, listed.Card.DocumentationUrl = text, &text
		listed.Card.Skills = []*a2apb.AgentSkill{{Name: text, Tags: []string{text}, Examples: []string{text}}}
		listed.Card.SecuritySchemes = map[string]*a2apb.SecurityScheme{"s": {Scheme: &a2apb.SecurityScheme_ApiKeySecurityScheme{
			ApiKeySecurityScheme: &a2apb.APIKeySecurityScheme{Location: "header", Name: text},
		}}}
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/agents", nil)
		r.URL.RawQuery, r.Header["Accept"] = query, []string{accept}
		testkit.Must(t, of(&listed).Serve(w, r))
		if got := strings.ToLower(w.Body.String()); strings.Contains(got, "<script") || strings.Contains(got, `href="javascript:`) {
			t.Fatal(got)
		}
	})
}

package harness

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

var (
	CaddyfileBlock = regexp.MustCompile("(?s)```caddyfile\n(.*?)```")
	Variable       = regexp.MustCompile(`\{env\.(\w+)\}`)
	SchemeBlock    = regexp.MustCompile(`(?m)^(api_key|basic|bearer|oauth2|oidc|mtls) `)
)

// ServiceAccountDirectory is where a pod has its token and its cluster's authority.
const ServiceAccountDirectory = "/var/run/secrets/kubernetes.io/serviceaccount/"

var Manual = []string{"*.md", "docs/*.md", "docs/guides/*.md"}

// Documented returns the Caddyfiles in the manual and the examples.
func Documented(t *testing.T) (all []string) {
	for _, path := range Glob(t, Manual...) {
		for _, block := range CaddyfileBlock.FindAllStringSubmatch(Read(t, path), -1) {
			all = append(all, block[1])
		}
	}
	for _, path := range Glob(t, "examples/*.Caddyfile", "Caddyfile.example") {
		all = append(all, Read(t, path))
	}
	return all
}

// DocumentedWith returns the documented Caddyfile that holds a text.
func DocumentedWith(t *testing.T, holds string) string {
	all := Documented(t)
	i := slices.IndexFunc(all, func(text string) bool { return strings.Contains(text, holds) })
	if i < 0 {
		t.Fatalf("no Caddyfile in the manual holds %q", holds)
	}
	return all[i]
}

// Recipe runs the documented Caddyfile that holds a text, before an agent. Changes are pairs
// of a text and its replacement.
func Recipe(t *testing.T, holds string, a *Agent, changes ...string) *Caddy {
	text := strings.NewReplacer(changes...).Replace(DocumentedWith(t, holds))
	return NewCaddy(t).Start(strings.NewReplacer("https://agent.example.com", "http://ADDRESS", "agent.example.com", "http://ADDRESS",
		"http://127.0.0.1:8080", "http://ADDRESS", "127.0.0.1:9000", a.Address, "127.0.0.1:9001", a.Address, "127.0.0.1:9002", NewAgent(t).Address,
		"https://login.example.com", testkit.NewIssuer(t).URL, "ACME_KEY", "ALICE_KEY", "GLOBEX_KEY", "BOB_KEY").Replace(text))
}

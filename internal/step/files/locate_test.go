package files

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/base/address"
)

// No URL leaves its prefix, and a client cannot name any that would get a link.
func FuzzLocate(f *testing.F) {
	for _, seed := range []string{
		"http://127.0.0.1:9000/files/a b.pdf?x=%zz#y", "HTTPS://agent.test/sub/files/%61", "http://localhost:9000/files/%2e%2e/x", "http://[::1]:9000/files?id=1", "http://:9000/files/a",
	} {
		f.Add(seed)
	}
	l := &Linker{
		Links:    &Links{Options: Options{Prefixes: []string{"/files"}}, PublicURL: &url.URL{Scheme: "https", Host: "agent.test", Path: "/sub"}},
		IsAgents: func(u *url.URL) bool { return address.Listener(u) == "localhost:9000" },
	}
	f.Fuzz(func(t *testing.T, text string) {
		isRefused := false
		for _, mentioned := range urlsIn([]byte(`{"url":"` + text + `"}`)) {
			isRefused = isRefused || l.mayBeFile(mentioned)
		}
		target := l.locate(text)
		if target == nil {
			return
		}
		sent, err := url.ParseRequestURI((&Link{target: target}).Target().RequestURI())
		if err != nil || !isRefused || path.Clean(sent.Path) != sent.Path || !strings.HasPrefix(path.Clean(decodeLeniently(sent.Path))+"/", "/files/") {
			t.Errorf("%q leads to %v (%v), and a client that names it is refused: %t", text, sent, err, isRefused)
		}
	})
}

package cli

import (
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddya2a/caddy-a2a/internal/front/answer"
	"github.com/caddya2a/caddy-a2a/internal/view"
)

// FuzzFileName checks that whatever an agent calls a file, that becomes one plain name.
func FuzzFileName(f *testing.F) {
	f.Add("../.ssh/..", "", "text/plain")
	f.Add("", "https://a.test/%2e%2e%2f-rf%00", "")
	f.Fuzz(func(t *testing.T, name, url, mediaType string) {
		got := fileName(answer.Part{Kind: view.URLPart, Filename: name, Content: []byte(url), MediaType: mediaType})
		if !filepath.IsLocal(got) || strings.ContainsAny(got, `/\:`) || strings.ContainsAny(got[:1], ".-") || printable(got) != got || !utf8.ValidString(got) || len(got) > maxFileName {
			t.Fatalf("got %q", got)
		}
	})
}

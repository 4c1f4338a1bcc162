package manual

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// hasAnchor reports whether a heading has the id, as GitHub makes ids.
func hasAnchor(page, id string) bool {
	for _, found := range heading.FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(notInID.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == id {
			return true
		}
	}
	return false
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	for _, path := range Glob(t, Manual...) {
		for _, found := range link.FindAllStringSubmatch(Read(t, path), -1) {
			target, anchor := path, found[2]
			if found[1] != "" {
				target = filepath.Join(filepath.Dir(path), found[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasAnchor(Read(t, target), anchor) {
				t.Errorf("%s: %s leads nowhere", path, found[0])
			}
		}
	}
}

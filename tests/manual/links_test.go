package manual

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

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

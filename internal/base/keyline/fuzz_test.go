package keyline

import (
	"slices"
	"strings"
	"testing"
)

// FuzzParse checks that what is read from a key's line means the same when it is written again.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"use admin id=k1 not_after=2030-01-31", "not_after=2030-01-31T18:00:00+02:00", "expires=30d", "role=admin"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		first, err := Parse(strings.Fields(line))
		if year := first.NotAfter.UTC().Year(); err != nil || year > 9999 || year < 2 && !first.NotAfter.IsZero() { // RFC 3339 cannot write these in UTC
			return
		}
		again, err := Parse(first.Words())
		if err != nil || !slices.Equal(again.Scopes, first.Scopes) || again.ID != first.ID || again.NotAfter.Unix() != first.NotAfter.Unix() {
			t.Fatalf("%+v came back as %+v, %v", first, again, err)
		}
	})
}

package service

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestChangesAreSmall(t *testing.T) {
	before := "mail bo@example.com about it, and then al@example.com, too"
	changes := appendChanges(nil, 0, before, "mail <EMAIL> about it, and then <EMAIL>, too")
	if len(changes) != 2 || before[changes[0].Start:changes[0].End] != "bo@example.com" || before[changes[1].Start:changes[1].End] != "al@example.com" {
		t.Errorf("got %+v", changes)
	}
}

// FuzzChanges checks that the findings make exactly the text that the service has returned.
func FuzzChanges(f *testing.F) {
	for _, after := range []string{"", "aé😀 is here and there", "aè😁 is here and there!", "x aé😀 is here and there", "[a] is here and [b]"} {
		f.Add("aé😀 is here and there", after)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		if before == "" || !utf8.ValidString(before) || !utf8.ValidString(after) {
			return
		}
		var made strings.Builder
		done := 0
		for _, change := range appendChanges(nil, 0, before, after) {
			if change.Start < done || change.End <= change.Start || !utf8.ValidString(before[change.Start:change.End]) || !utf8.ValidString(*change.Replacement) {
				t.Fatalf("%+v is no part of %q", change, before)
			}
			made.WriteString(before[done:change.Start] + *change.Replacement)
			done = change.End
		}
		if got := made.String() + before[done:]; got != after {
			t.Fatalf("%q became %q, not %q", before, got, after)
		}
	})
}

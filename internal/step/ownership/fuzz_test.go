package ownership

import (
	"encoding/json"
	"slices"
	"testing"
	"time"
)

// FuzzPageToken checks that a token which is accepted stands for a place that has a token.
func FuzzPageToken(f *testing.F) {
	f.Add(tokenAfter(candidate{id: "a b", updated: time.Unix(1_800_000_000, 5)}))
	f.Fuzz(func(t *testing.T, token string) {
		place, valid := parseToken(token)
		if !valid || place == nil || place.updated.UTC().Year() > 9999 || place.updated.UTC().Year() < 0 { // RFC 3339 cannot write these
			return
		}
		if again, valid := parseToken(tokenAfter(*place)); !valid || again.id != place.id || !again.updated.Equal(place.updated) {
			t.Fatalf("%+v came back as %+v", place, again)
		}
	})
}

// FuzzMentions checks that a task's id in an agent's error is found, whatever JSON precedes it.
func FuzzMentions(f *testing.F) {
	f.Add(`{"task":{"id":"A","history":[{"context_id":"C"}]},"id":1}`)
	f.Add(`[{"a":"}"},`)
	f.Fuzz(func(t *testing.T, before string) {
		found := mentions{ledger: new(Guard).Ledger("alice", "")}
		text := []byte(`{"data":[` + before + `,{"taskId":"T"}]}`)
		found.search(text)
		named := slices.ContainsFunc(found.subjects, func(s subject) bool { return s.kind == taskKind && s.id == "T" })
		if json.Valid(text) && !named && len(found.subjects) <= maxMentions {
			t.Fatalf("found only %v", found.subjects)
		}
	})
}

package keyline

import (
	"strings"
	"testing"
)

func TestScopesAndAttributes(t *testing.T) {
	const scopes = "role=admin id id:read notes=read tier=2 reports:2030-01-31 Observation.rs?category=lab v1.2.3 expiry:read nafta label=gold"
	for text, want := range map[string]string{
		"use not_after=2030-01-31 id=k1":      "use not_after=2030-01-31T23:59:59Z id=k1",
		"id=2030-01-31 use admin":             "use admin id=2030-01-31",
		"not_after=2030-01-31T18:00:00+02:00": "not_after=2030-01-31T16:00:00Z",
		scopes:                                scopes,
	} {
		if got, err := Parse(strings.Fields(text)); err != nil || strings.Join(got.Words(), " ") != want {
			t.Errorf("%q: got %q, %v", text, got.Words(), err)
		}
	}
}

// None of these may leave a key that works for ever.
func TestMistypedAttributesAreRefused(t *testing.T) {
	for _, text := range []string{
		"not_after=", "not_after=2030-02-30", "not_after=01/02/2030", "not_after=30d", "not_after=2030-01-31T18:00:00", "not_after=0001-01-01T00:00:00Z",
		"not_after=2030-01-31 18:00", "not_after=2030-01-31 not_after=2031-01-31", "not_after 2030-01-31", "not_after = 2030-01-31", "not_after:2030-01-31",
		"not-after=2030-01-31", "NOT_AFTER=2030-01-31", "notAfter=tomorrow", "not_afer=1900000000", "mot_after=2030-01-31", "not_before=2030-01-31",
		"expires=soon", "note_after=1798761600", "expire_time=1798761600", "ends=tomorrow", "not_after: 2030-01-31", "--expires 30d", "valid_until=june", "ends=31.01.2030", "lifetime=30d", "2030-01-31", "2030-01-31T18:00:00Z",
		"id=", "id=a/b", "id=" + strings.Repeat("a", 65), "ID=k1", "kid=k1", "key_id=k1", "id =k1",
	} {
		if got, err := Parse(strings.Fields("use " + text)); err == nil {
			t.Errorf("%q: got %q", text, got.Words())
		}
	}
}

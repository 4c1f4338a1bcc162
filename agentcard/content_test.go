package agentcard_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/caddya2a/caddy-a2a/agentcard"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func content(t *testing.T, document string) agentcard.Content {
	c, err := agentcard.ContentOf([]byte(document))
	testkit.Must(t, err)
	return c
}

// Operators have this digest in their configs. It is that of {"a":1,"b":"é"}, from sha256sum.
func TestTheDigestNeverChanges(t *testing.T) {
	if got := content(t, "\ufeff{\"b\": \"\\u00e9\", // so\r\n\"a\": 1.0, \"signatures\": [{}],}").Digest(); got != "sha256:09ad9fd2fb648cb2f62141215828ea00a62c299db05d20aa9ade2f527a301cc6" {
		t.Errorf("got %s", got)
	}
}

func TestChangesNameTheirFields(t *testing.T) {
	before := content(t, `{"url":"https://a.test/?key=one","skills":[{"id":"a","tags":["x"]},{"id":"b"}],"own":{}}`)
	after := content(t, `{"url":"https://a.test/?key=two","skills":[{"id":"b"},{"id":"a","tags":["x","y"]},{"id":"a"}],"own.deep":true}`)
	want := `[{"own.deep"  true false} {own {}  false} {skills ["a","b"] ["b","a","2"] false} {skills[2].id  "a" false} {skills[a].tags ["x"] ["x","y"] false} ` +
		`{url "https://a.test/ (redacted)" "https://a.test/ (redacted)" true}]`
	if got := fmt.Sprint(after.ChangesFrom(before)); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAChangeShowsNoSecretOfAURL(t *testing.T) {
	after := content(t, `{"hook":"https://u:SECRET@a.test/","all":["https://a.test/?sig=SECRET"],"page":"https://a.test/@acme"}`)
	want := `[{all  ["https://a.test/ (redacted)"] true} {hook  "https://a.test/ (redacted)" true} {page  "https://a.test/@acme" false}]`
	if got := fmt.Sprint(after.ChangesFrom(content(t, `{}`))); got != want {
		t.Errorf("got %s", got)
	}
}

// FuzzChanges checks that no change of content goes without a field.
func FuzzChanges(f *testing.F) {
	f.Add(`{"a":[{"id":"1"},{"id":"x"},{"id":"x"}],"b":{}}`, `{"a":[[],{"id":"x.y"}],"a[0]":1}`)
	f.Fuzz(func(t *testing.T, one, other string) {
		before, err := agentcard.ContentOf([]byte(one))
		after, otherErr := agentcard.ContentOf([]byte(other))
		if err == nil && otherErr == nil && bytes.Equal(before, after) != (len(after.ChangesFrom(before)) == 0) {
			t.Fatalf("%s and %s differ in %v", before, after, after.ChangesFrom(before))
		}
	})
}

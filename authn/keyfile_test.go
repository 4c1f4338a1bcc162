package authn_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const secret = "a-long-secret"

func TestKeyFileAsPeopleSaveIt(t *testing.T) {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("zoë " + secret + " use\r\n")
	must(t, err)
	for name, text := range map[string]string{
		"BOM and CRLF": "\ufeffzoë " + secret + " use\r\n\r\n",
		"UTF-16":       wide,
		"comments":     "# caller, key\n  zoë\t" + secret + "  use # since May",
		"hashed":       "zoë " + strings.ToUpper(authn.HashKey(secret)) + " use",
	} {
		p := only(authn.NewAPIKey(authn.APIKeyConfig{File: testkit.WriteFile(t, "keys", text)}))(t)
		expect(t, name, outcome(p, request("X-API-Key", secret), home), "zoë use")
		expect(t, name+", the hash as a key", outcome(p, request("X-API-Key", authn.HashKey(secret)), home), "unknown_key")
	}
}

func TestBadLineHoldsUpNothingElse(t *testing.T) {
	const good, removed = "alice " + secret + " use\n", "bobs-long-secret"
	for line, test := range map[string]struct{ fault, alice string }{
		"alice," + secret:                          {"separated by spaces", "alice use"},
		`alice "` + secret + `" admin`:             {"without quotes", "alice use"},
		"alice " + secret + " admin notafter=2030": {"looks like an attribute", "alice use"},
		"alice " + secret + " not_after=31.1.2030": {"takes a date", "alice use"},
		"alice " + secret + " id=a id=b":           {"given twice", "alice use"},
		"mallory," + secret:                        {"separated by spaces", "unknown_key"},
		"alice not_after=2030-01-31 " + secret:     {"where the caller or the key is due", "unknown_key"},
		"caller key scopes":                        {"too short", "unknown_key"},
		"alice {env.ALICE_KEY}":                    {"not expanded", "unknown_key"},
		"Partner accounts":                         {"too short", "unknown_key"},
		"alice $ALICE_KEY":                         {"not expanded", "unknown_key"},
		"// alice " + secret:                       {"with #", "unknown_key"},
		"Acme Corp-2000 " + authn.HashKey(secret):  {"caller of one word", "unknown_key"},
		"alice sha256:12":                          {"64 hexadecimal digits", "unknown_key"},
		"zo\xeb " + secret:                         {"not UTF-8", "unknown_key"},
		"alice " + secret + "\nbob " + secret:      {"line 2", "alice"},
	} {
		file := testkit.WriteFile(t, "keys", good+"bob "+removed)
		p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
		testkit.Replace(t, file, line+"\ncarol carols-new-secret")
		if err := p.Maintain(time.Now(), true); err == nil || !strings.Contains(err.Error(), test.fault) || strings.Contains(err.Error(), secret) {
			t.Errorf("%q: got %v, want %q and no secret", line, err, test.fault)
		}
		expect(t, line, outcome(p, request("X-API-Key", secret), home), test.alice)
		expect(t, line+", the removed key", outcome(p, request("X-API-Key", removed), home), "unknown_key")
		expect(t, line+", the added key", outcome(p, request("X-API-Key", "carols-new-secret"), home), "carol")
	}
}

func TestMissingKeyFileRemovesNothingAndAnEmptyOneAll(t *testing.T) {
	file := testkit.WriteFile(t, "keys", "alice "+secret)
	p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
	must(t, os.Remove(file))
	must(t, p.Maintain(time.Now(), false)) // An editor may be about to write it anew.
	if p.Maintain(time.Now(), false) == nil {
		t.Error("the missing file is not reported")
	}
	expect(t, "a missing file", outcome(p, request("X-API-Key", secret), home), "alice")
	testkit.Replace(t, file, "")
	must(t, p.Maintain(time.Now(), true))
	expect(t, "an empty file", outcome(p, request("X-API-Key", secret), home), "unknown_key")
}

func TestKeysOutlastARewriteOfTheirFile(t *testing.T) {
	const alice, bob = "alice " + secret + "\n", "bob bobs-long-secret\n"
	file := testkit.WriteFile(t, "keys", alice+bob)
	p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
	now, content := time.Now(), alice+bob
	for i, second := range []struct{ content, alice, bob string }{
		{"", "alice", "bob"}, {"", "alice", "bob"}, {"", "alice", "bob"}, {alice + bob, "alice", "bob"},
		{alice, "alice", "bob"}, {alice + bob, "alice", "bob"},
		{alice, "alice", "bob"}, {alice, "alice", "unknown_key"},
		{"# none", "alice", "unknown_key"}, {"", "alice", "unknown_key"}, {"", "alice", "unknown_key"}, {"", "alice", "unknown_key"}, {"", "alice", "unknown_key"},
		{"", "unknown_key", "unknown_key"}, {bob, "unknown_key", "unknown_key"}, {bob, "unknown_key", "bob"},
	} {
		if second.content != content {
			content = second.content
			must(t, os.WriteFile(file, []byte(content), 0o600))
		}
		must(t, p.Maintain(now.Add(time.Duration(i)*time.Second), false))
		expect(t, fmt.Sprint("alice in second ", i), outcome(p, request("X-API-Key", secret), home), second.alice)
		expect(t, fmt.Sprint("bob in second ", i), outcome(p, request("X-API-Key", "bobs-long-secret"), home), second.bob)
	}
}

func TestKeysOutlastAnEditorThatMovesTheirFileAway(t *testing.T) {
	file := testkit.WriteFile(t, "keys", "alice "+secret+"\nbob bobs-long-secret")
	p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
	must(t, os.Rename(file, file+"~"))
	must(t, os.WriteFile(file, []byte("alice "+secret), 0o600))
	for second, want := range []string{"bob", "unknown_key"} {
		must(t, p.Maintain(time.Now().Add(time.Duration(second)*time.Second), false))
		expect(t, fmt.Sprint("bob in second ", second), outcome(p, request("X-API-Key", "bobs-long-secret"), home), want)
	}
}

func TestANewConfigWaitsForAFileThatIsBeingRewritten(t *testing.T) {
	file := testkit.WriteFile(t, "keys", "")
	rewrite := time.AfterFunc(100*time.Millisecond, func() { _ = os.WriteFile(file, []byte("alice "+secret), 0o600) })
	defer rewrite.Stop()
	p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
	expect(t, "the rewritten file", outcome(p, request("X-API-Key", secret), home), "alice")
}

package authn_test

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/caddya2a/caddy-a2a/authn"
	"github.com/caddya2a/caddy-a2a/internal/testkit"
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

func TestBadKeyFileLeavesTheLastGoodOne(t *testing.T) {
	file := testkit.WriteFile(t, "keys", "alice "+secret)
	p := only(authn.NewAPIKey(authn.APIKeyConfig{File: file}))(t)
	for text, want := range map[string]string{
		"alice," + secret:                         "separated by spaces",
		`alice "` + secret + `"`:                  "without quotes",
		"caller key scopes":                       "too short",
		"alice {env.ALICE_KEY}":                   "not expanded",
		"Partner accounts":                        "too short",
		"alice $ALICE_KEY":                        "not expanded",
		"// bob " + secret:                        "with #",
		"Acme Corp-2000 " + authn.HashKey(secret): "caller of one word",
		"alice sha256:12":                         "64 hexadecimal digits",
		"zo\xeb " + secret:                        "not UTF-8",
		"alice " + secret + "\nbob " + secret:     "line 2",
	} {
		testkit.Replace(t, file, text)
		if err := p.Maintain(time.Now(), true); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%q: got %v, want %q and no secret", text, err, want)
		}
		expect(t, text, outcome(p, request("X-API-Key", secret), home), "alice")
	}
	testkit.Replace(t, file, "")
	must(t, p.Maintain(time.Now(), false))
	expect(t, "a removed key", outcome(p, request("X-API-Key", secret), home), "unknown_key")
}

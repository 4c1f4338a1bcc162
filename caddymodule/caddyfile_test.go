package caddymodule

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(text)
}

func adapt(text string) (string, error) {
	h := new(Handler)
	if err := h.UnmarshalCaddyfile(caddyfile.NewTestDispenser(text)); err != nil {
		return "", err
	}
	encoded, err := json.MarshalIndent(h, "", "\t")
	return string(encoded) + "\n", err
}

// Both files hold every option, as later releases have to go on reading it.
func TestCaddyfileGivesItsJSON(t *testing.T) {
	got, err := adapt(read(t, "testdata/all.Caddyfile"))
	testkit.Must(t, err)
	if got != read(t, "testdata/all.json") {
		t.Errorf("got %s", got)
	}
}

func TestAlternativeOptionsGiveTheirJSON(t *testing.T) {
	compact := regexp.MustCompile(`("[^"]*")|\s`)
	for lines, want := range map[string]string{
		"agent_auth header X-Key k": `{"agent_auth":{"kind":"header","name":"X-Key","value":"k"}}`,
		"guard a {\nservice litellm u {\ntimeout 1s\n}\naction redact\n}\naudit {\noutput stdout\n}": `{"guards":[{"name":"a","service":{"kind":"litellm","url":"u"},"timeout":1000000000,"action":"redact"}],"audit":{"output":{"output":"stdout"}}}`,
		"bridge drop_unknown":                                                        `{"bridge":true,"bridge_drops_unknown":true}`,
		"agent_auth oauth2 {\nclient_id a\n}\nbridge":                                `{"agent_auth":{"client_id":"a","kind":"oauth2"},"bridge":true}`,
		"agent_auth google {\naudience a\nscopes b\ncredentials_file c\n}":           `{"agent_auth":{"audience":"a","credentials_file":"c","kind":"google","scopes":["b"]}}`,
		"agent_auth aws {\nregion a\nservice b\nprofile c\n}":                        `{"agent_auth":{"kind":"aws","profile":"c","region":"a","service":"b"}}`,
		"card http://a http://b":                                                     `{"card":{"source":"http://a","alternatives":["http://b"]}}`,
		"isolate_tasks {\nwait_for_ids 1s\n}":                                        `{"isolate_tasks":{"wait_for_ids":1000000000}}`,
		"store redis://a {\ncluster b:1 c:1\n}":                                      `{"store":{"location":"redis://a","cluster":true,"addresses":"b:1 c:1"}}`,
		"store redis://a {\nsentinel m b:1\nsentinel_user u\nsentinel_password p\n}": `{"store":{"location":"redis://a","sentinel":"m","sentinel_user":"u","sentinel_password":"p","addresses":"b:1"}}`,
	} {
		got, err := adapt("a2a {\n" + lines + "\n}")
		testkit.Must(t, err)
		if compact.ReplaceAllString(got, "$1") != want {
			t.Errorf("%q: got %s", lines, got)
		}
	}
}

func TestSyntaxErrorsSayWhatToWrite(t *testing.T) {
	for lines, want := range map[string]string{
		"card":               "expected `card <file|URL> [<URLs...>]`",
		"bridge\nbridge":     "given twice",
		"agent_auth Hunter2": "aws, google, header, oauth2, token_exchange",
		"agent_auth header Authorization Bearer Hunter2":  "expected `agent_auth header <name> \"<value>\"`",
		"agent_auth header A b\nagent_auth aws":           "given twice",
		"agent_auth oauth2 {\non_behalf_of\n}":            "unknown option",
		"bridge off":                                      "expected drop_unknown",
		"isolate":                                         "isolate_tasks",
		"isolate_tasks 30":                                "with its unit",
		"max_age 300":                                     "with its unit",
		"max_body 1,5MB":                                  "such as 512KiB",
		"rate_limit 0 1m":                                 "above 0",
		"guard a {\nservice Hunter2\n}":                   "litellm, presidio",
		"guard a {\nservice litellm u {\ntimeout 5\n}\n}": "with its unit",
		"guard a {\nservice litellm u {\ntimeout 5s\ntimeout 6s\n}\n}": "given twice",
		"guard a {\nservice litellm u {\ntime_out 5s\n}\n}":            "ca, header, on_failure, timeout",
		"guard a {\npattern Hunter2\n}":                                "expected `pattern <kind> <regexp>`",
		"audit {\noutput\n}":                                           "output file audit.log",
		"webhooks on":                                                  "`webhooks off`",
		"api_key a {\nkey Hunter2\n}":                                  "expected `key <caller> <secret>",
		"api_key a {\nHunter2\n}":                                      "expected one of",
		"api_key a {\nquery k\ncookie k\n}":                            "one place",
		"bridge {\nstrict\n}":                                          "`bridge` takes no block",
		"api_key a {\nkey b Hunter2 {\nnot_after 2031-01-31\n}\n}":     "`key` takes no block here, at Testfile:4",
		"api_key a {\nkey b Hunter2 expires=2031-01-31\n}":             "not_after=<date or time> and id=<label>, without spaces, at Testfile:3",
		"api_key a {\nkey b not_after=2031-01-31 Hunter2\n}":           "where the caller or the key is due",
		"basic a {\nuser b Hunter2 not_after=2031-01-31\n}":            "only an API key has",
		"mtls a {\nallow b id=c\n}":                                    "only an API key has",
		"max_streams 1\nmax_streams 2":                                 "given twice",
		"rate_limit 1 1m {\ncaller acme\n}":                            "expected `caller <scheme> <names...>`",
		"report_only protocol":                                         "auth capabilities guard limits ownership replay webhooks",
		"sign_key k {\nnot_after 2031-01\n}":                           "RFC 3339",
	} {
		if _, err := adapt("a2a {\n" + lines + "\n}"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "Hunter2") {
			t.Errorf("%q: got %v, want %q and no secret", lines, err, want)
		}
	}
}

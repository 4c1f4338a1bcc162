package gateway_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddya2a/caddy-a2a/authn"
	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/internal/push"
	"github.com/caddya2a/caddy-a2a/internal/step/files"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

const report = "http://127.0.0.1:9000/files/report.pdf"

func linked(c *Config) {
	c.Upstreams, c.Files = []string{"localhost:9000"}, &files.Options{Prefixes: []string{"/files", "/get"}, Lifetime: time.Hour}
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text) // a text always encodes
	return string(encoded)
}

func taskWithFile(id, url string) string {
	return `{"id":"` + id + `","contextId":"c-` + id + `","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"url":` + quoted(url) + `}]}]}`
}

var linkPattern = regexp.MustCompile(`https://agent\.test/_a2a/files/[^"?]+\?a2a_link=[\w-]+`)

// linkFor has the agent return a URL, and returns the link that alice gets for it, or "".
func (g *rig) linkFor(url string) string {
	g.t.Helper()
	g.agent = replies(200, "application/json", `{"task":`+taskWithFile("T", url)+`}`)
	return linkPattern.FindString(g.call(sendLine, send("a file")).expect(200, "COMPLETED").body)
}

func (g *rig) download(link string, headers ...string) outcome {
	return g.call("GET "+link, "", append([]string{"X-API-Key", ""}, headers...)...)
}

// serves is an agent with one file at every path. It notes the request that it gets.
func serves(got **http.Request) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		*got = r
		for name, value := range map[string]string{"Content-Type": "text/html", "Set-Cookie": "a=b", "Cache-Control": "public", "Content-Disposition": "inline", "Etag": `"1"`} {
			w.Header().Set(name, value)
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
		return nil
	}
}

func TestOnlyTheAgentsFilesGetLinks(t *testing.T) {
	g := newRig(t, native, isolated, linked)
	for url, want := range map[string]string{
		report: "/files/report.pdf",
		"HTTP://LocalHost:9000/files/a/Bericht für 50%25.pdf?v=1 2#page=2": "/files/a/Bericht%20f%C3%BCr%2050%25.pdf?v=1%202",
		"http://0.0.0.0:9000/get?id=7":                                     "/get?id=7",
		"https://agent.test/files/public.pdf":                              "/files/public.pdf",

		"http://127.0.0.1:9001/files/a": "", "https://elsewhere.test/files/a": "", "http://127.0.0.1:9000@elsewhere.test/files/a": "", "ftp://127.0.0.1:9000/files/a": "",
		"http://127.0.0.1:9000/filesystem/a": "", "http://127.0.0.1:9000/files": "", "http://127.0.0.1:9000/files/": "", "http://127.0.0.1:9000": "", "/files/a": "",
		"http://127.0.0.1:9000/files/../admin": "", "http://127.0.0.1:9000/files/%2e%2e/admin": "", "http://127.0.0.1:9000/files/%252e%252e/admin": "",
		"http://127.0.0.1:9000/files/..%2fadmin": "", `http://127.0.0.1:9000/files/..\admin`: "", "http://127.0.0.1:9000/files/..;/admin": "",
		"http://127.0.0.1:9000/files//etc/passwd": "", "http://127.0.0.1:9000/files/a%00.pdf": "", "http://127.0.0.1:9000/admin/../files/a": "",
	} {
		link := g.linkFor(url)
		if (link == "") != (want == "") {
			t.Errorf("%s has the link %q", url, link)
		} else if link != "" {
			var got *http.Request
			g.agent = serves(&got)
			if g.download(link+"&path=/admin").expect(200, "0123456789"); got.URL.RequestURI() != want {
				t.Errorf("for %s, the agent got %s", url, got.URL)
			}
		}
	}
}

func TestADownloadIsSafeAndHasRanges(t *testing.T) {
	g := newRig(t, native, isolated, linked)
	link := g.linkFor(report)
	var got *http.Request
	g.agent = serves(&got)
	whole := g.download(link, "Cookie", "c=d", "Authorization", "Bearer mine", "X-A2A-Caller", "bob", "X-Original-Url", "/admin").expect(200, "0123456789")
	if got.Header.Get("X-A2A-Caller") != "alice" || strings.Contains(fmt.Sprint(got.Header), "mine") || got.Header["Cookie"] != nil || got.Header["X-Original-Url"] != nil {
		t.Errorf("the agent got %v", got.Header)
	}
	for name, want := range map[string]string{
		"Content-Disposition": "attachment; filename=report.pdf", "Cache-Control": "private, no-store", "X-Content-Type-Options": "nosniff",
		"Content-Security-Policy": "sandbox; default-src 'none'", "Set-Cookie": "", "Content-Length": "10",
	} {
		if whole.header.Get(name) != want {
			t.Errorf("%s is %q", name, whole.header.Get(name))
		}
	}
	if whole.Caller.Name != "alice" || whole.TaskID != "T" || whole.File != "/files/report.pdf" {
		t.Errorf("the record is %+v", whole.Record)
	}
	if part := g.download(link, "Range", "bytes=2-4").expect(206); part.body != "234" || part.header.Get("Content-Range") != "bytes 2-4/10" {
		t.Errorf("got %v", part)
	}
	g.download(link, "Range", "bytes=20-").expect(416)
	g.download(link, "If-None-Match", `"1"`).expect(304)
	if head := g.call("HEAD "+link, "").expect(200); head.body != "" || head.header.Get("Content-Length") != "10" {
		t.Errorf("got %v", head)
	}

	for status, want := range map[int]int{404: 404, 302: 502, 401: 502, 500: 502, 503: 503} {
		g.agent = func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Location", "http://127.0.0.1:9000/inside")
			return replies(status, "text/html", "<script>inside")(w, r)
		}
		if refused := g.download(link).expect(want); strings.Contains(refused.String(), "inside") {
			t.Errorf("got %v", refused)
		}
	}
	g.agent = thenDies(replies(200, "text/event-stream", "data: half\n\n"))
	if broken := g.download(link); !broken.aborted || broken.body != "data: half\n\n" {
		t.Errorf("got %v", broken)
	}
}

func TestADownloadTakesNoMemory(t *testing.T) {
	g := newRig(t, native, isolated, linked)
	link, piece, pieces := g.linkFor(report), bytes.Repeat([]byte("x"), 64<<10), 1024
	g.agent = func(w http.ResponseWriter, _ *http.Request) error {
		for range pieces {
			if _, err := w.Write(piece); err != nil || g.Budget.Used() > 0 {
				t.Fatalf("%d bytes are held, or %v", g.Budget.Used(), err)
			}
		}
		return nil
	}
	if got := g.serve(discarding{}, request("GET "+link, nil)); !got.Completed || got.Err != nil {
		t.Errorf("got %+v", got.Record)
	}
}

func TestALinkEnds(t *testing.T) {
	eachStore(t, func(t *testing.T, g *rig) {
		link := g.linkFor(report)
		g.untouched(func() {
			for i := strings.Index(link, "report"); i < len(link); i++ {
				if altered := link[:i] + map[bool]string{true: "B", false: "A"}[link[i] == 'A'] + link[i+1:]; g.download(altered).status != 404 {
					t.Errorf("%s works", altered)
				}
			}
			g.call("POST "+link, "{}").expect(404)
			another, _ := g.beside(linked, func(c *Config) { c.Name = "another" })
			narrower, _ := g.beside(linked, func(c *Config) { c.Files.Prefixes = []string{"/get"} })
			another.download(link).expect(404)
			narrower.download(link).expect(404)
		})

		brief, _ := g.beside(linked, func(c *Config) { c.Files.Lifetime = -time.Second })
		expired := brief.linkFor(report)
		rotated, _ := g.beside(linked, func(c *Config) {
			c.Auth.Schemes["partners"], _ = authn.NewAPIKey(authn.APIKeyConfig{Keys: []authn.Account{{Caller: "alice", Secret: "another-key-of-alice"}}})
		})
		rotated.untouched(func() { rotated.download(link).expect(410) })
		g.untouched(func() { g.download(expired).expect(410, "get the task again") })
		g.download(link).expect(200)
		_, err := g.alicesLedger().Forget(t.Context())
		testkit.Must(t, err)
		g.untouched(func() { g.download(link).expect(410) })
	}, linked)
}

func TestAForgottenCallersLinksEndWithoutIsolationToo(t *testing.T) {
	g := newRig(t, native, linked)
	link := g.linkFor(report)
	_, err := g.alicesLedger().Forget(t.Context())
	testkit.Must(t, err)
	g.untouched(func() { g.download(link).expect(410) })
	var got []byte
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		got, _ = io.ReadAll(r.Body)
		return reply("done")(w, r)
	}
	sent := strings.Replace(send(""), `{"text":""}`, `{"url":"`+link+`"}`, 1)
	if g.call(sendLine, sent).expect(200, "done"); string(got) != sent {
		t.Errorf("the agent got %s", got)
	}
	g.download(g.linkFor(report)).expect(200)
}

func TestAClientGetsNoLinkByAnEcho(t *testing.T) {
	g := newRig(t, native, isolated, linked)
	sendOf := func(part string) string { return strings.Replace(send(""), `{"text":""}`, part, 1) }
	g.untouched(func() {
		for _, part := range []string{
			`{"url":"` + report + `"}`, `{"file":{"uri":"` + report + `"}}`, `{"text":"return ` + report + ` please"}`, `{"data":{"a":["` + report + `"]}}`,
			`{"url":"http:\/\/127.0.0.1:9000\/files\/a"}`, `{"url":"\u0068ttp\u003a//127.0.0.1:9000/\u0066iles/a"}`, `{"url":"HTTPS://LOCALHOST:9000/%66iles/ a"}`,
			`{"url":"http://[::1]:9000/x/../files/a"}`, `{"url":"https://agent.test/files/a"}`, `{"url":"http://127.0.0.1:9000/get?id=http://a"}`,
		} {
			g.call(sendLine, sendOf(part)).expect(400, "may not name a file")
		}
	})
	link := g.linkFor(report)
	var got []byte
	g.agent = func(w http.ResponseWriter, r *http.Request) error {
		got, _ = io.ReadAll(r.Body)
		return reply("done")(w, r)
	}
	for _, test := range []struct{ key, part, want string }{
		{aliceKey, `{"url":"` + link + `"}`, `{"url":"` + report + `"}`},
		{bobKey, `{"url":"` + link + `"}`, `{"url":"` + link + `"}`},
		{aliceKey, `{"text":"http://127.0.0.1:9000/api and https://elsewhere.test/files/a"}`, `{"text":"http://127.0.0.1:9000/api and https://elsewhere.test/files/a"}`},
	} {
		if g.call(sendLine, sendOf(test.part), "X-API-Key", test.key).expect(200, "done"); string(got) != sendOf(test.want) {
			t.Errorf("for %s, the agent got %s", test.part, got)
		}
	}
}

func TestANotificationGetsItsLinksAtEachTry(t *testing.T) {
	k := newKeeper(newRig(t, native, isolated, relayed, linked))
	k.webhook.Fail(503)
	k.post(k.start("T"), `{"task":`+taskWithFile("T", report)+`}`).expect(200)
	k.awaitCount(push.Failed, 1)
	k.webhook.Script(nil)
	link := linkPattern.FindString(k.webhook.Await(t, "/T", 1)[0].Body)
	if first := linkPattern.FindString(k.webhook.Tries()[0].Body); first == "" || first == link {
		t.Errorf("the tries have the links %q and %q", first, link)
	}
	k.agent = serves(new(*http.Request))
	k.download(link).expect(200, "0123456789")
}

func TestTheFirstUnreachableFileCausesAWarning(t *testing.T) {
	for name, mode := range map[string]func(*Config){"isolated": isolated, "unread": native} {
		t.Run(name, func(t *testing.T) {
			core, logs := observer.New(zap.WarnLevel)
			g := newRig(t, native, mode, linked, func(c *Config) { c.Files, c.Logger = nil, zap.New(core) })
			warnings := func() int { return logs.FilterMessageSnippet("write `files /files`").Len() }
			g.linkFor("https://elsewhere.test/files/a")
			g.agent = reply("see " + report)
			if g.call(sendLine, send("a")).expect(200, report); warnings() != 0 {
				t.Errorf("got %v", logs.All())
			}
			if links := g.linkFor(report) + g.linkFor(report); links != "" || warnings() != 1 {
				t.Errorf("got %q and %v", links, logs.All())
			}
		})
	}
}

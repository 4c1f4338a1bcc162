package cardcache_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/caddya2a/caddy-a2a/cardcache"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

// textCache returns a cache whose snapshot is the document's text. It refuses the text
// "bad", and a text that is shorter than the one it replaces.
func textCache(source *Source, builds *atomic.Int64) *Cache[string] {
	return &Cache[string]{
		Sources: []*Source{source}, Interval: time.Millisecond, OnError: func(error) {},
		Build: func(documents [][]byte, previous *string) (*string, error) {
			builds.Add(1)
			text := string(documents[0])
			if text == "bad" || previous != nil && len(text) < len(*previous) {
				return nil, errors.New("refused")
			}
			return &text, nil
		},
	}
}

func TestOnlyAGoodDocumentReplacesTheSnapshot(t *testing.T) {
	var builds atomic.Int64
	path := testkit.WriteFile(t, "card.json", "first")
	cache := textCache(&Source{Location: path}, &builds)
	testkit.Must(t, cache.Prepare(t.Context()))
	testkit.Must(t, cache.Refresh(t.Context(), false))
	if builds.Load() != 1 {
		t.Errorf("an unchanged document was built %d times", builds.Load())
	}
	goodAt := cache.Status().RefreshedAt
	for _, text := range []string{"bad", "less"} {
		testkit.Replace(t, path, text)
		if err := cache.Refresh(t.Context(), false); err == nil || *cache.Current() != "first" || cache.Status() != (Status{RefreshedAt: goodAt, Err: err}) {
			t.Errorf("%s: %v, with %q in force and the status %+v", text, err, *cache.Current(), cache.Status())
		}
	}
	if err := cache.Refresh(t.Context(), true); err != nil || *cache.Current() != "less" || cache.Status().Err != nil {
		t.Errorf("anew: %v, with %q in force", err, *cache.Current())
	}

	cache.Start(t.Context())
	testkit.Replace(t, path, "the next")
	testkit.Eventually(t, "the change to be noticed", func() bool { return *cache.Current() == "the next" })
}

func TestRemoteCardOutlastsItsAgent(t *testing.T) {
	var builds, fetches, unchanged atomic.Int64
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fetches.Add(1)
		switch {
		case r.URL.Path != LegacyPath || r.Header.Get("A2A-Version") != "1.0" || r.Header.Get("X-Key") != "k":
			w.WriteHeader(http.StatusMethodNotAllowed)
		case r.Header.Get("If-None-Match") == `"1"`:
			unchanged.Add(1)
			w.WriteHeader(http.StatusNotModified)
		default:
			w.Header().Set("Etag", `"1"`)
			_, _ = io.WriteString(w, "card")
		}
	}))
	defer agent.Close()
	source := &Source{Location: agent.URL, Header: http.Header{"X-Key": {"k"}}}
	cache := textCache(source, &builds)
	testkit.Must(t, cache.Prepare(t.Context()))
	if cache.Current() != nil || fetches.Load() != 0 {
		t.Fatal("preparing has called the agent")
	}
	for range 2 {
		testkit.Must(t, cache.Refresh(t.Context(), false))
	}
	if *cache.Current() != "card" || unchanged.Load() != 1 {
		t.Errorf("%q is in force after %d conditional fetches", *cache.Current(), unchanged.Load())
	}

	agent.Close()
	reloaded, closedAt := textCache(source, &builds), time.Now()
	testkit.Must(t, reloaded.Prepare(t.Context()))
	if at := reloaded.Status().RefreshedAt; at.After(closedAt) || at.Before(cache.Status().RefreshedAt) {
		t.Errorf("after a reload the card counts as read at %v, although the agent was gone by %v", at, closedAt)
	}
	if err := reloaded.Refresh(t.Context(), false); err == nil || reloaded.Current() == nil || *reloaded.Current() != "card" {
		t.Errorf("after a reload: %v, with %v in force", err, reloaded.Current())
	}
}

func TestSourceErrorsSayWhatToDoAndHoldNoSecret(t *testing.T) {
	agent := httptest.NewServer(http.NotFoundHandler())
	defer agent.Close()
	for location, want := range map[string]string{
		"user:secret@127.0.0.1:9000":    "a URL starts with http://",
		agent.URL + "/agent?key=secret": "/agent" + WellKnownPath,
	} {
		if _, err := (&Source{Location: location}).Read(t.Context()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDocumentValidators(t *testing.T) {
	first := NewDocument([]byte("one"), []byte("1"), time.Minute, nil)
	if NewDocument([]byte("one, signed again"), []byte("1"), time.Minute, first) != first {
		t.Error("the same digest made a new document")
	}
	second := NewDocument([]byte("two"), []byte("2"), time.Minute, first)
	serve := func(d *Document, method string, header http.Header) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", nil)
		r.Header = header
		d.ServeHTTP(w, r)
		return w
	}
	modified := func(d *Document) []string { return serve(d, "GET", nil).Header()["Last-Modified"] }
	for i, test := range []struct {
		method string
		header http.Header
		status int
		body   string
	}{
		{"GET", nil, 200, "two"},
		{"HEAD", nil, 200, ""},
		{"OPTIONS", nil, 204, ""},
		{"POST", nil, 405, ""},
		{"GET", http.Header{"If-None-Match": {first.ETag() + ", " + second.ETag()}}, 304, ""},
		{"GET", http.Header{"If-Modified-Since": modified(second)}, 304, ""},
		{"GET", http.Header{"If-Modified-Since": modified(first)}, 200, "two"}, // although made within one second
		{"GET", http.Header{"If-None-Match": {first.ETag()}, "If-Modified-Since": modified(second)}, 200, "two"},
	} {
		if got := serve(second, test.method, test.header); got.Code != test.status || got.Body.String() != test.body {
			t.Errorf("case %d: got %d %q", i, got.Code, got.Body)
		}
	}
}

func TestCardIsFoundBelowAPath(t *testing.T) {
	const card = `{"name":"A","version":"1","url":"http://agent.test/rpc"}`
	for name, atPath := range map[string]http.HandlerFunc{
		"nothing":    http.NotFound,
		"an error":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) },
		"a page":     func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"other JSON": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"name":"a1","version":"7"}`) },
		"a login": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusFound)
		},
	} {
		for _, wellKnown := range []string{WellKnownPath, LegacyPath} {
			var asked atomic.Int64
			agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch r.RequestURI {
				case "/serve/a%2F1?v=1":
					asked.Add(1)
					atPath(w, r)
				case "/serve/a%2F1" + wellKnown + "?v=1":
					_, _ = io.WriteString(w, card)
				default:
					http.NotFound(w, r)
				}
			}))
			source := &Source{Location: agent.URL + "/serve/a%2F1?v=1"}
			for range 2 {
				if got, err := source.Read(t.Context()); string(got) != card || asked.Load() != 1 {
					t.Errorf("with %s at the path, asked %d times: got %s, %v", name, asked.Load(), got, err)
				}
			}
			agent.Close()
		}
	}
}

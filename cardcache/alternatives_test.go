package cardcache_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	. "github.com/caddya2a/caddy-a2a/cardcache"
)

func TestAnyLocationThatHasACardWillDo(t *testing.T) {
	var states sync.Map // of each replica, by its name
	replica := func(name string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch state, _ := states.Load(name); state {
			case "hangs":
				<-r.Context().Done()
			case "fails":
				w.WriteHeader(http.StatusBadGateway)
			case "starts":
				_, _ = io.WriteString(w, "<p>one moment</p>")
			default:
				_, _ = io.WriteString(w, `{"name":"`+name+`","description":"a","version":"1","url":"https://agent.test"}`)
			}
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	source := &Source{Location: replica("a"), Alternatives: []string{replica("b"), replica("c")}}
	for _, step := range []struct{ a, b, c, want string }{
		{"hangs", "starts", "", `"name":"c"`},
		{"", "", "", `"name":"c"`}, // it stays with the one that worked
		{"", "", "fails", `"name":"a"`},
		{"fails", "starts", "fails", source.Alternatives[0]}, // the error names each
	} {
		states.Store("a", step.a)
		states.Store("b", step.b)
		states.Store("c", step.c)
		got, err := source.Read(t.Context())
		if err != nil {
			got = []byte(err.Error())
		}
		if !strings.Contains(string(got), step.want) {
			t.Errorf("%+v: got %s", step, got)
		}
	}
}

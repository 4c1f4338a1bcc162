package gateway_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/caddya2a/caddy-a2a/internal/gateway"
	"github.com/caddya2a/caddy-a2a/tests/testkit"
)

func TestUnknownFieldsDoNotEndAStream(t *testing.T) {
	eachWay(t, func(t *testing.T, g *rig) {
		first, last := event(result(`{"task":`+task+`}`)), event(result(`{"statusUpdate":{"taskId":"T","contextId":"C","status":{"state":"TASK_STATE_COMPLETED"}}}`))
		g.agent = replies(http.StatusOK, "text/event-stream", "heartbeat: 1\n\n", "x-trace.id: a\n"+first, "ping\n\n", last)
		line, body := "POST /rpc", rpc("SendStreamingMessage", send("hello"))
		if g.Bridge {
			line, body = "POST /rpc/message:stream", send("hello")
		}
		if got := g.call(line, body).expect(200, "WORKING", "COMPLETED"); got.Err != nil {
			t.Errorf("got %v", got)
		}
	})
}

// watched is a response that can be read while it is written.
type watched struct {
	*httptest.ResponseRecorder
	body testkit.Log
}

func (w *watched) Write(p []byte) (int, error)          { return w.body.Write(p) }
func (w *watched) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func TestKeepaliveMakesNoEmptyEvent(t *testing.T) {
	for name, option := range map[string]func(*Config){"native": native, "bridged": bridged} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, option, func(c *Config) { c.Keepalive = time.Millisecond })
			client := &watched{ResponseRecorder: httptest.NewRecorder()}
			g.agent = func(w http.ResponseWriter, _ *http.Request) error {
				w.Header().Set("Content-Type", "text/event-stream")
				_, _ = io.WriteString(w, "id: 1\n"+event(result(`{"task":`+task+`}`)))
				testkit.Eventually(t, "a comment", func() bool { return strings.Contains(client.body.String(), "}\n\n: keepalive") })
				_, _ = io.WriteString(w, event(result(`{"task":`+task+`}`)))
				return nil
			}
			g.serve(client, request("POST /rpc/message:stream", strings.NewReader(send("hello"))))
			if got := client.body.String(); !regexp.MustCompile("}\n\n(: keepalive\n)+data: ").MatchString(got) || strings.Contains(got, "keepalive\n\n") {
				t.Errorf("got %q", got)
			}
		})
	}
}

// The Python client parses the data of every event as a result.
func TestFailedStreamInOldHTTPJSON(t *testing.T) {
	g := newRig(t, native)
	g.agent = thenDies(replies(http.StatusOK, "text/event-stream", event(`{"task":`+task+`}`)))
	got := g.call("POST /old/v1/message:stream", send("hello"), "A2A-Version", "").expect(200, "\n\nevent: error\n data: ", "AGENT_UNAVAILABLE")
	if !got.aborted || strings.Contains(got.body, "\ndata:") {
		t.Errorf("got %v", got)
	}
	if got := g.call("POST /old/v1/message:stream", send("hello"), "A2A-Version", "0.3").expect(200, "\n\nevent: error\ndata: "); got.aborted {
		t.Errorf("got %v", got)
	}
}

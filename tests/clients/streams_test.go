package clients

import (
	"context"
	"io"
	"net/http"
	"slices"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// The agent sends its next event only once the client has the one before, so a
// held event would stop the test.
func TestStreamsArriveEventByEvent(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	for name, options := range map[string]string{"native": Unisolated, "isolated": "", "bridged": "interface JSONRPC 0.3 /rpc03\nbridge\nisolate_tasks"} {
		c := NewCaddy(t).Start("http://ADDRESS {\nencode gzip {\nminimum_length 1\n}\n" + Guard("card http://"+a.Address+Partners+options) + Proxy(a.Address) + "}")
		for _, k := range Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC) {
			t.Run(name+" "+k.String(), func(t *testing.T) {
				sdk := GoClient(t, c.URL, k)
				ctx, cancel := context.WithTimeout(Client{Headers: AsAlice}.Context(t.Context()), Patience)
				defer cancel()
				count := 0
				for _, err := range sdk.SendStreamingMessage(ctx, Message("steps")) {
					Must(t, err)
					count++
					if count == 2 || count == 3 {
						a.Step <- struct{}{}
					}
				}
				if count != 5 {
					t.Errorf("got %d events", count)
				}

				for _, err := range sdk.SendStreamingMessage(ctx, Message("wait")) {
					Must(t, err)
					if a.Open.Load() == 0 {
						t.Error("the agent has no request")
					}
					cancel()
					break
				}
				Eventually(t, "the agent's request to be cancelled", func() bool { return a.Open.Load() == 0 })
			})
		}
	}
}

func TestKeepalive(t *testing.T) {
	t.Parallel()
	a := GoAgent(t)
	c := Front(t, a.Address, Partners+BothVersions+Unisolated+"keepalive 5ms")
	s := c.Open("/rest/message:stream", SendParams("wait", "", ""))
	s.Until("WORKING")
	s.Until(": keepalive")
	s.Until(": keepalive")
	s.Close()

	EachClient(t, c.URL, slices.Concat(BothSDKs(p.V1, p.JSONRPC, p.REST), BothSDKs(p.V03, p.JSONRPC), Kinds("js", p.V03, p.REST)), func(t *testing.T, sdk Client) {
		go func() { // steps on after another stream has had comments for a while
			for range 2 {
				quiet := c.Open("/rest/message:stream", SendParams("wait", "", ""))
				for range 10 {
					quiet.Until(": keepalive")
				}
				quiet.Close()
				a.Step <- struct{}{}
			}
		}()
		if events, err := sdk.Exchange(sdk, p.SendStreamingMessage, Message("steps"), 0); err != nil || len(events) != 5 {
			t.Errorf("got %s, %v", ToJSON(events), err)
		}
	})

	// A comment must never land inside an event.
	rest := make(chan struct{})
	a.SetScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: first line\n")
		w.(http.Flusher).Flush()
		<-rest
		_, _ = io.WriteString(w, "data: second line\n\n")
	})
	s = c.Open("/rest/message:stream", Hello)
	s.Until("first line")
	a.SetScript(nil)
	quiet := c.Open("/rest/message:stream", SendParams("wait", "", ""))
	for range 10 {
		quiet.Until(": keepalive")
	}
	close(rest)
	if got := s.Until("second line"); got != "data: second line\n" {
		t.Errorf("got %q", got)
	}
}

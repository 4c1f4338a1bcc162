package tests

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	p "github.com/caddya2a/caddy-a2a/protocol"
)

// stream is an SSE answer that is read line by line.
type stream struct {
	t     *testing.T
	lines *bufio.Reader
	close context.CancelFunc
}

func (c *caddy) open(path, body string, headers ...string) stream {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 5*patience)
	request := c.request(ctx, "POST", path, body, headers...)
	request.Close = true // After a reload, the old server would close the connection under the next call.
	response, err := httpClient.Do(request)
	must(c.t, err)
	c.t.Cleanup(func() { cancel(); _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		c.t.Fatalf("the stream did not open: %s", response.Status)
	}
	return stream{c.t, bufio.NewReader(response.Body), cancel}
}

// until reads on to a line that holds a text, and returns all that it read.
func (s stream) until(text string) (read string) {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		read += line
		if strings.Contains(line, text) {
			return read
		} else if err != nil {
			s.t.Fatalf("no %q in %q: %v", text, read, err)
		}
	}
}

// The agent sends its next event only once the client has the one before, so a
// held event would stop the test.
func TestStreamsArriveEventByEvent(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	for name, options := range map[string]string{"native": unisolated, "isolated": "", "bridged": "interface JSONRPC 0.3 /rpc03\nbridge\nisolate_tasks"} {
		c := newCaddy(t).start("http://ADDRESS {\nencode gzip {\nminimum_length 1\n}\n" + guard("card http://"+a.address+partners+options) + proxy(a.address) + "}")
		for _, k := range kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC) {
			t.Run(name+" "+k.String(), func(t *testing.T) {
				sdk := goClient(t, c.url, k)
				ctx, cancel := context.WithTimeout(client{headers: asAlice}.context(t.Context()), patience)
				defer cancel()
				count := 0
				for _, err := range sdk.SendStreamingMessage(ctx, message("steps")) {
					must(t, err)
					count++
					if count == 2 || count == 3 {
						a.step <- struct{}{}
					}
				}
				if count != 5 {
					t.Errorf("got %d events", count)
				}

				for _, err := range sdk.SendStreamingMessage(ctx, message("wait")) {
					must(t, err)
					if a.open.Load() == 0 {
						t.Error("the agent has no request")
					}
					cancel()
					break
				}
				eventually(t, "the agent's request to be cancelled", func() bool { return a.open.Load() == 0 })
			})
		}
	}
}

func TestKeepalive(t *testing.T) {
	t.Parallel()
	a := goAgent(t)
	c := front(t, a.address, partners+bothVersions+unisolated+"keepalive 5ms")
	s := c.open("/rest/message:stream", sendParams("wait", "", ""))
	s.until("WORKING")
	s.until(": keepalive")
	s.until(": keepalive")
	s.close()

	eachClient(t, c.url, slices.Concat(bothSDKs(p.V1, p.JSONRPC, p.REST), bothSDKs(p.V03, p.JSONRPC), kinds("js", p.V03, p.REST)), func(t *testing.T, sdk client) {
		go func() { // steps on after another stream has had comments for a while
			for range 2 {
				quiet := c.open("/rest/message:stream", sendParams("wait", "", ""))
				for range 10 {
					quiet.until(": keepalive")
				}
				quiet.close()
				a.step <- struct{}{}
			}
		}()
		if events, err := sdk.exchange(sdk, p.SendStreamingMessage, message("steps"), 0); err != nil || len(events) != 5 {
			t.Errorf("got %s, %v", toJSON(events), err)
		}
	})

	// A comment must never land inside an event.
	rest := make(chan struct{})
	a.setScript(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: first line\n")
		w.(http.Flusher).Flush()
		<-rest
		_, _ = io.WriteString(w, "data: second line\n\n")
	})
	s = c.open("/rest/message:stream", hello)
	s.until("first line")
	a.setScript(nil)
	quiet := c.open("/rest/message:stream", sendParams("wait", "", ""))
	for range 10 {
		quiet.until(": keepalive")
	}
	close(rest)
	if got := s.until("second line"); got != "data: second line\n" {
		t.Errorf("got %q", got)
	}
}

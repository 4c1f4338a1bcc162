package harness

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Ends reads a stream to its end, which must be an authentication error.
func (s Stream) Ends(text string) {
	s.T.Helper()
	if rest, err := io.ReadAll(s.Lines); err != nil || !strings.Contains(string(rest), "UNAUTHENTICATED") || !strings.Contains(string(rest), text) {
		s.T.Errorf("the stream ended with %q, %v", rest, err)
	}
}

func (c *Caddy) Wait(headers ...string) Stream {
	c.T.Helper()
	s := c.Open("/rest/message:stream", SendParams("wait", "", ""), headers...)
	s.Until("WORKING")
	return s
}

// Stream is an SSE answer that is read line by line.
type Stream struct {
	T     *testing.T
	Lines *bufio.Reader
	Close context.CancelFunc
}

func (c *Caddy) Open(path, body string, headers ...string) Stream {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(c.T.Context(), 5*Patience)
	request := c.Request(ctx, "POST", path, body, headers...)
	request.Close = true // After a reload, the old server would close the connection under the next call.
	response, err := HTTPClient.Do(request)
	Must(c.T, err)
	c.T.Cleanup(func() { cancel(); _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		c.T.Fatalf("the stream did not open: %s", response.Status)
	}
	return Stream{c.T, bufio.NewReader(response.Body), cancel}
}

// Until reads on to a line that holds a text, and returns all that it read.
func (s Stream) Until(text string) (read string) {
	s.T.Helper()
	for {
		line, err := s.Lines.ReadString('\n')
		read += line
		if strings.Contains(line, text) {
			return read
		} else if err != nil {
			s.T.Fatalf("no %q in %q: %v", text, read, err)
		}
	}
}

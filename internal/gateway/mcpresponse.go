package gateway

import (
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/caddya2a/caddy-a2a/protocol"
)

// mcpResponse lets the MCP server write through the writer, between its keep-alives. The
// server writes each event whole.
type mcpResponse struct {
	client *writer
	header http.Header
	// withheld drops all that the server writes, as the gateway is going to answer instead,
	// or to abort the response.
	withheld bool
	// complaint is the start of the body, if the status is that of an error.
	complaint string
}

func (m *mcpResponse) Header() http.Header { return m.header }

func (m *mcpResponse) WriteHeader(status int) {
	m.client.mu.Lock()
	defer m.client.mu.Unlock()
	m.begin(status)
}

func (m *mcpResponse) begin(status int) {
	c := m.client
	if c.sent || m.withheld {
		return
	}
	if m.header.Get("Content-Type") == "text/event-stream" {
		c.head.Status = http.StatusOK
		c.startOwnStream()
		return
	}
	delete(m.header, "Connection")
	maps.Copy(c.w.Header(), m.header)
	c.head.Status = status
	c.sendHeader(status)
}

func (m *mcpResponse) Write(p []byte) (int, error) {
	c := m.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if m.begin(http.StatusOK); m.withheld {
		return len(p), nil
	}
	if c.head.Status >= http.StatusBadRequest && m.complaint == "" {
		m.complaint = fmt.Sprintf("%.200s", p)
	}
	n, err := c.w.Write(p)
	if c.timer != nil {
		c.postponeKeepalive()
	}
	return n, err
}

// Flush implements [http.Flusher].
func (m *mcpResponse) Flush() {
	if !m.withheld {
		m.client.Flush()
	}
}

// refusal returns the error for a request that the server has turned away by its status, or
// nil. Clients try GET and DELETE as a matter of course, so a 405 is no such error.
func (m *mcpResponse) refusal() *protocol.Error {
	if status := m.client.head.Status; status < http.StatusBadRequest || status == http.StatusMethodNotAllowed {
		return nil
	}
	return protocol.Errorf(protocol.InvalidRequest, "%s", strings.TrimSpace(m.complaint))
}

package upstream

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// collector is a client that keeps the bytes of a response.
type collector struct {
	Receiver
	header http.Header
	wire   string
}

func (c *collector) Header() http.Header { return c.header }
func (*collector) Begin(Head)            {}

func (c *collector) Receive(reply Reply) *protocol.Error {
	c.wire += string(reply.Wire)
	return nil
}

func TestAnEditorChangesOnlyWhatItEdits(t *testing.T) {
	shout := func(m *view.Message) *protocol.Error {
		for part := range m.Parts() {
			if part.Kind == view.TextPart && part.Content.Text() == "a" {
				part.Content.SetText("AA")
			}
		}
		return nil
	}
	const (
		edited   = `{ "message":{"future":1.10,"parts":[{"text":"a"},{"raw":"-_8"}]} }`
		unedited = `{ "message":{"parts":[{"text":"\u0062"}]} }`
	)
	want := strings.Replace(edited, `"a"`, `"AA"`, 1)
	for _, test := range []struct{ request, wantRequest, mediaType, response, wantResponse string }{
		{edited, want, "application/json", edited, want},
		{unedited, unedited, "application/json", unedited, unedited},
		{edited, want, "text/event-stream", "id: 1\r\ndata: " + edited + "\r\n\r\n: hi\ndata:" + unedited + "\r\r", "id: 1\ndata: " + want + "\n\n: hi\ndata:" + unedited + "\r\r"},
	} {
		budget, got := buffer.NewBudget(16<<20, 1<<20), ""
		memory := budget.Account("alice")
		body := memory.Buffer(buffer.Request, 1<<20)
		_, _ = body.WriteString(test.request)
		agent := &Proxy{Next: func(w http.ResponseWriter, r *http.Request) error {
			read, _ := io.ReadAll(r.Body)
			got = string(read)
			w.Header().Set("Content-Type", test.mediaType)
			w.Header().Set("Etag", `"the agent's"`)
			_, err := io.WriteString(w, test.response)
			return err
		}}
		client := &collector{header: http.Header{}}
		err := (&Editor{Next: agent, Request: shout, Response: shout}).Do(&Request{
			Call: &protocol.Call{Operation: protocol.SendStreamingMessage, Binding: protocol.REST, Version: protocol.V1},
			HTTP: httptest.NewRequest(http.MethodPost, "/", nil), Body: &body, Message: view.Request(view.JSON, nil, body.Bytes()), Memory: &memory, MaxMessage: 1 << 20,
		}, client)
		if hasStaleTag := client.wire == want && client.header["Etag"] != nil; err != nil || got != test.wantRequest || client.wire != test.wantResponse || hasStaleTag {
			t.Errorf("the agent got %s, and the client %q with %v, %v", got, client.wire, client.header, err)
		}
	}
}

package gateway

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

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
		{edited, want, "application/a2a+json", edited, want},
		{unedited, unedited, "application/json", unedited, unedited},
		{unedited, unedited, "application/json", "", ""}, // as after a delete
		{edited, want, "text/event-stream", "id: 1\r\ndata: " + edited + "\r\n\r\n: hi\ndata:" + unedited + "\r\r", "id: 1\ndata: " + want + "\n\n: hi\ndata:" + unedited + "\r\r"},
	} {
		budget, got := buffer.NewBudget(16<<20, 1<<20), ""
		memory := budget.Account("alice")
		body := memory.Buffer(buffer.Request, 1<<20)
		_, _ = body.WriteString(test.request)
		agent := &upstream.Proxy{Next: func(w http.ResponseWriter, r *http.Request) error {
			read, _ := io.ReadAll(r.Body)
			got = string(read)
			w.Header().Set("Content-Type", test.mediaType)
			w.Header().Set("Etag", `"the agent's"`)
			_, err := io.WriteString(w, test.response)
			return err
		}}
		call, client := &protocol.Call{Operation: protocol.SendStreamingMessage, Binding: protocol.REST, Version: protocol.V1}, httptest.NewRecorder()
		err := (&upstream.Editor{Next: agent, Request: shout, Response: shout}).Do(&upstream.Request{
			Call: call, HTTP: httptest.NewRequest(http.MethodPost, "/", nil), Body: &body, Message: view.Request(view.JSON, nil, body.Bytes()), Memory: &memory, MaxMessage: 1 << 20,
		}, &writer{w: client, call: call})
		response, header := client.Body.String(), client.Header()
		hasStaleTag := response == want && header["Etag"] != nil
		if err != nil || got != test.wantRequest || response != test.wantResponse || hasStaleTag || header.Get("Content-Type") != test.mediaType {
			t.Errorf("the agent got %s, and the client %q with %v, %v", got, response, header, err)
		}
	}
}

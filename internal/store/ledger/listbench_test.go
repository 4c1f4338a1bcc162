package ledger_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/caddya2a/caddy-a2a/internal/base/buffer"
	"github.com/caddya2a/caddy-a2a/internal/step/list"
	. "github.com/caddya2a/caddy-a2a/internal/store/ledger"
	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// BenchmarkList compares a page of 50 among a thousand tasks of other callers with one
// among a million. The caller has 200 tasks. The agent costs next to nothing, so that it
// cannot hide a difference.
func BenchmarkList(b *testing.B) {
	for _, kind := range []string{"file", "redis"} {
		b.Run(kind, func(b *testing.B) {
			small, large := Fill(b, kind, Few), Fill(b, kind, Many)
			for _, book := range []*Book{small, large} {
				Give(b, book.Ledger("lister", ""), Many, Many+200)
			}
			Compare(b, func() time.Duration { return listTurn(b, small) }, func() time.Duration { return listTurn(b, large) })
		})
	}
}

// knowingAgent has every task, and is its own client.
type knowingAgent struct {
	upstream.Receiver
	page string
}

func (*knowingAgent) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	id := request.Call.TaskID
	task := `{"id":"` + id + `","contextId":"` + id + `","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2030-01-31T10:00:00Z"}}`
	return to.Receive(upstream.Reply{Message: request.Call.Response([]byte(task))})
}

func (*knowingAgent) Header() http.Header { return http.Header{} }

func (a *knowingAgent) Receive(page upstream.Reply) *protocol.Error {
	a.page = string(page.Message.Bytes())
	return nil
}

// listTurn returns the mean time to list the first page.
func listTurn(b *testing.B, book *Book) time.Duration {
	const lists = 20
	agent, memory := new(knowingAgent), buffer.NewBudget(256<<20, 16<<20).Account("lister")
	request := &upstream.Request{
		Call: &protocol.Call{Operation: protocol.ListTasks, Binding: protocol.REST, Version: protocol.V1, Endpoint: protocol.Endpoint{Binding: protocol.REST, Version: protocol.V1, Path: "/"}},
		HTTP: httptest.NewRequest(http.MethodGet, "/tasks", nil), Body: new(buffer.Buffer), Memory: &memory, MaxMessage: 1 << 20,
		Message: view.Request(view.JSON, nil, []byte("{}")),
	}
	started := time.Now()
	for range lists {
		u := &list.Step{Next: agent, Ledger: book.Ledger("lister", ""), Shared: new(list.Shared), Patience: list.UsualPatience, MaxPage: 1 << 20, MaxTask: 1 << 20}
		if err := u.Do(request, agent); err != nil || strings.Count(agent.page, "COMPLETED") != 50 || !strings.Contains(agent.page, `"totalSize":200`) {
			b.Fatalf("%v: %.200s", err, agent.page)
		}
	}
	return time.Since(started) / lists
}

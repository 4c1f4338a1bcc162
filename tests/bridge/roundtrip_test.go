package bridge

import (
	"context"
	"iter"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	p "github.com/caddya2a/caddy-a2a/protocol"
	. "github.com/caddya2a/caddy-a2a/tests/harness"
)

// generator makes values that both versions can hold.
type generator struct {
	*rand.Rand
	objectsOnly bool // in data parts
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func some[T any](g generator, least int, next func() T) (all []T) {
	for range least + g.IntN(3) {
		all = append(all, next())
	}
	return all
}

func (g generator) text() string {
	return strings.Join(some(g, 1, func() string {
		return pick(g, "word", " ", "é💬", "\"\\", "\n\ndata: x", "<&>", "\u2028", "kind", "task_id")
	}), "")
}

func (g generator) value(depth int) any {
	switch n := g.IntN(6); {
	case n == 0 && depth > 0:
		return g.object(depth - 1)
	case n == 1 && depth > 0:
		return some(g, 1, func() any { return g.value(depth - 1) })
	}
	return pick[any](g, g.text(), true, false, nil, 0.0, -1.5, float64(g.Int64N(1<<53)))
}

func (g generator) object(depth int) map[string]any {
	object := map[string]any{}
	for _, key := range some(g, 1, g.text) {
		object[key] = g.value(depth)
	}
	return object
}

func (g generator) metadata() map[string]any { return pick(g, nil, g.object(2)) }

func (g generator) part() *a2a.Part {
	data := pick[any](g, g.object(3), some(g, 1, func() any { return g.value(1) }), g.text())
	if g.objectsOnly {
		data = g.object(3)
	}
	part := pick(g, a2a.NewTextPart(g.text()), a2a.NewDataPart(data), a2a.NewRawPart([]byte("\x00\xff"+g.text())), a2a.NewFileURLPart("https://files.test/a?b=c&d", ""))
	if part.Raw() != nil || part.URL() != "" {
		part.Filename, part.MediaType = pick(g, "", g.text()), pick(g, "", "image/png")
	}
	part.Metadata = g.metadata()
	return part
}

func (g generator) message(role a2a.MessageRole) *a2a.Message {
	return &a2a.Message{
		ID: g.text(), Role: role, ContextID: "context", Parts: some(g, 1, g.part), Metadata: g.metadata(),
		Extensions: some(g, 0, g.text), ReferenceTasks: some(g, 0, func() a2a.TaskID { return a2a.TaskID(g.text()) }),
	}
}

func (g generator) artifact() *a2a.Artifact {
	return &a2a.Artifact{ID: a2a.ArtifactID(g.text()), Name: g.text(), Description: g.text(), Parts: some(g, 1, g.part), Metadata: g.metadata(), Extensions: some(g, 0, g.text)}
}

func (g generator) status() a2a.TaskStatus {
	return a2a.TaskStatus{
		State: pick(g, a2a.TaskStateSubmitted, a2a.TaskStateWorking, a2a.TaskStateInputRequired, a2a.TaskStateAuthRequired,
			a2a.TaskStateCompleted, a2a.TaskStateCanceled, a2a.TaskStateFailed, a2a.TaskStateRejected),
		Message: pick(g, nil, g.message(a2a.MessageRoleAgent)), Timestamp: pick(g, nil, new(time.UnixMilli(g.Int64N(1<<41)).UTC())),
	}
}

func (g generator) event() a2a.Event {
	return pick[a2a.Event](g, g.message(a2a.MessageRoleAgent),
		&a2a.Task{ID: "t", ContextID: "context", Status: g.status(), Artifacts: some(g, 0, g.artifact), Metadata: g.metadata(),
			History: some(g, 0, func() *a2a.Message { return g.message(a2a.MessageRoleUser) })},
		&a2a.TaskStatusUpdateEvent{TaskID: "t", ContextID: "context", Status: g.status(), Metadata: g.metadata()},
		&a2a.TaskArtifactUpdateEvent{TaskID: "t", ContextID: "context", Artifact: g.artifact(), Append: pick(g, true, false), LastChunk: pick(g, true, false), Metadata: g.metadata()})
}

// mirror is an agent's whole logic: it notes a message, and sends set events.
type mirror struct {
	a2asrv.RequestHandler
	sync.Mutex
	got   *a2a.Message
	reply a2a.Event
}

func (m *mirror) SendStreamingMessage(_ context.Context, r *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	m.Lock()
	defer m.Unlock()
	m.got = r.Message
	reply := m.reply
	return func(yield func(a2a.Event, error) bool) { yield(reply, nil) }
}

func TestValuesSurviveTheRoundTrip(t *testing.T) {
	TakesLong(t)
	t.Parallel()
	m := new(mirror)
	for version, handler := range map[string]http.Handler{"1.0": a2asrv.NewJSONRPCHandler(m), "0.3": a2av0.NewJSONRPCHandler(m)} {
		a := NewAgent(t)
		a.Handler = handler
		gateway := frontBridged(t, a.Listen(t).Address, Partners+Unisolated+"interface JSONRPC "+version+" /rpc")
		EachClient(t, gateway.URL, append(Kinds("go", p.V1, p.JSONRPC, p.REST, p.GRPC), Kind{SDK: "go", Version: p.V03, Binding: p.JSONRPC}, Kind{SDK: "js", Version: p.V1, Binding: p.GRPC}), func(t *testing.T, c Client) {
			for seed := range uint64(100) {
				g := generator{rand.New(rand.NewPCG(seed, 0)), c.Kind == Kind{SDK: "go", Version: p.V1, Binding: p.GRPC}} // which can send nothing else
				sent, reply := g.message(a2a.MessageRoleUser), g.event()
				m.Lock()
				m.reply = reply
				m.Unlock()
				events, err := c.Exchange(c, p.SendStreamingMessage, &a2a.SendMessageRequest{Message: sent}, 0)
				Must(t, err)
				got := events[len(events)-1] // a 0.3 agent's update comes after its task
				m.Lock()
				have, want := ToJSON([]any{m.got, got}), ToJSON([]any{sent, reply})
				m.Unlock()
				if have != want {
					t.Fatalf("a %s agent, seed %d:\ngot  %s\nwant %s", version, seed, have, want)
				}
			}
		})
	}
}

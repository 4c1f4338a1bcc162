package gateway

import (
	"cmp"

	"github.com/caddya2a/caddy-a2a/internal/upstream"
	"github.com/caddya2a/caddy-a2a/internal/view"
	"github.com/caddya2a/caddy-a2a/protocol"
)

// Trace is what a span says of a call beside the rest of its [Record]. The task is that of the response,
// as far as another step has that read.
type Trace struct {
	CardName                     string
	MessageID, TaskID, ContextID string
	State                        view.State
}

// maxTraced is the most bytes of a name or an id.
const maxTraced = 256

func traceIDs(x *exchange, next upstream.Upstream) upstream.Upstream {
	if x.record.Trace == nil || !x.record.Call.Operation.YieldsIDs() {
		return next
	}
	return tracer{next, x.record.Trace}
}

// tracer is the step that fills in a trace.
type tracer struct {
	next  upstream.Upstream
	trace *Trace
}

func (t tracer) Do(request *upstream.Request, to upstream.Receiver) *protocol.Error {
	if request.Call.Operation.Sends() {
		t.trace.MessageID = ownView(request.Message).Body().Get("message").Get("messageId").TextUpTo(maxTraced)
	}
	return t.next.Do(request, tracing{to, t.trace})
}

// ownView keeps the faults that are found from the other steps, since a call must not fail for being traced.
func ownView(message *view.Message) *view.Message { return message.With(message.Bytes()) }

type tracing struct {
	upstream.Receiver
	trace *Trace
}

func (t tracing) Receive(reply upstream.Reply) *protocol.Error {
	if reply.Message != nil && reply.Failure == nil {
		event := ownView(reply.Message).Event()
		t.trace.TaskID, t.trace.ContextID = cmp.Or(t.trace.TaskID, event.TaskID()), cmp.Or(t.trace.ContextID, event.ContextID())
		t.trace.State = cmp.Or(event.State(), t.trace.State)
	}
	return t.Receiver.Receive(reply)
}
